//! Sorts clauses by an equality that they share, so that a message visits only those that it can match.

use alloc::collections::{BTreeMap, btree_map::Entry};
use alloc::vec::Vec;

use super::group::Group;
use super::heap::{Slab, map_bytes, reserve, trim, vec_bytes};
use super::id_map::{IdMap, Key};
use super::interface::FilterId;
use super::interner::Interner;
use super::message::Message;
use super::plan::{Clause, Lookup};
use super::range::Range;
use crate::filter::topic::Shape;
use crate::name::SPREAD;
use crate::scalar::Scalar;

#[derive(Default)]
pub(super) struct Partitions<G> {
    partitions: Slab<Partition<G>>,
    by_equality: IdMap<Equality>,
    /// The partition of the clauses that have no equality.
    rest: Option<u32>,
    /// By attribute: how many partitions have an equality on it.
    counts: Vec<u32>,
    /// For each attribute and shape: how many partitions have a pattern of topics like that.
    shapes: BTreeMap<(u32, Shape), u32>,
    long_texts: Interner,
    group_bytes: usize,
}

pub(super) struct Partition<G> {
    equality: Option<Equality>,
    /// Filters that are simply evaluated. Many equalities belong to one or two filters, for which a
    /// group would be a waste.
    pub loose: [Option<FilterId>; 2],
    pub groups: Vec<G>,
}

/// Where a clause is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    partition: u32,
    /// `LOOSE`, or a position in `groups`.
    group: u16,
    slot: u16,
}

const LOOSE: u16 = u16::MAX;

/// An attribute and a value, in words that compare quickly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Equality {
    word: u64,
    attribute: u32,
    form: u32,
}

impl Equality {
    const SHORT_TEXT: u32 = 1 << 16;
    const LONG_TEXT: u32 = 2 << 16;
    const BOOL: u32 = 3 << 16;
    const TIME: u32 = 4 << 16;
    const TOPIC: u32 = 5 << 16;

    #[inline]
    fn topic(attribute: u32, shape: Shape, text: &[u8]) -> Self {
        Self { word: shape.hash(text), attribute, form: Self::TOPIC | u32::from(shape.0) }
    }

    fn shape(self) -> Option<(u32, Shape)> {
        (self.form >> 16 == Self::TOPIC >> 16).then_some((self.attribute, Shape(self.form as u16)))
    }

    /// `None` if the value is long text that `intern` has no id for.
    #[inline]
    fn new(
        attribute: u32,
        lookup: Lookup<'_>,
        intern: impl FnOnce(&[u8]) -> Option<u32>,
    ) -> Option<Self> {
        let value = match lookup {
            Lookup::Value(value) => value,
            Lookup::Topic(pattern) => {
                return Some(Self::topic(attribute, Shape::of(pattern), pattern));
            }
        };
        let (word, form) = match value {
            Scalar::Number(number) => (number.nearest, (number.rest as u16).into()),
            Scalar::Text(text) if text.len() < 8 => {
                (text.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)), Self::SHORT_TEXT)
            }
            Scalar::Text(text) => (intern(text)?.into(), Self::LONG_TEXT),
            Scalar::Time(time) => {
                (time.seconds << 24 | time.picos >> 16, Self::TIME | u32::from(time.picos as u16))
            }
            Scalar::Bool(truth) => (truth.into(), Self::BOOL),
        };
        Some(Self { word, attribute, form })
    }
}

impl Key for Equality {
    #[inline]
    fn tag(&self) -> u32 {
        // Numbers often differ only in their high bits, which a product alone does not spread.
        let mix = |word: u64| (word ^ word >> 32).wrapping_mul(SPREAD);
        let kind = u64::from(self.attribute) << 32 | u64::from(self.form);
        (mix(mix(self.word) ^ kind) >> 32) as u32
    }
}

impl<G: Group> Partition<G> {
    fn len(&self) -> usize {
        self.loose.iter().flatten().count() + self.groups.iter().map(G::len).sum::<usize>()
    }
}

impl<G: Group> Partitions<G> {
    pub fn heap_bytes(&self) -> usize {
        self.partitions.heap_bytes()
            + self.by_equality.heap_bytes()
            + vec_bytes(&self.counts)
            + map_bytes(&self.shapes)
            + self.long_texts.heap_bytes()
            + self.group_bytes
    }

    /// Gives `visitor` the partitions in which a message may satisfy a clause, and whether their
    /// equality is sure to hold. Returns the number of lookups beyond one for each attribute.
    #[inline]
    pub fn visit(
        &self,
        message: &Message<'_>,
        mut visitor: impl FnMut(&Partition<G>, bool),
    ) -> usize {
        let mut visit = |id: Option<u32>, is_sure| {
            if let Some(partition) = id.and_then(|id| self.partitions.get(id)) {
                visitor(partition, is_sure);
            }
        };
        let mut lookups = 0;
        for &attribute in message.present {
            if self.counts.get(attribute as usize).is_none_or(|&count| count == 0) {
                continue;
            }
            message.values(attribute, |value, is_only| {
                visit(self.find(attribute, Lookup::Value(value)), is_only);
                lookups += usize::from(!is_only);
                if let Scalar::Text(topic) = value
                    && !self.shapes.is_empty()
                {
                    let shapes = (attribute, Shape(0))..=(attribute, Shape(u16::MAX));
                    for (&(_, shape), _) in self.shapes.range(shapes) {
                        let equality = Equality::topic(attribute, shape, topic);
                        visit(self.partition_of(equality), false);
                        lookups += 1 + topic.len() / 64;
                    }
                }
            });
        }
        visit(self.rest, true);
        lookups
    }

    #[inline]
    fn find(&self, attribute: u32, lookup: Lookup<'_>) -> Option<u32> {
        let equality = Equality::new(attribute, lookup, |text| self.long_texts.get(text))?;
        self.partition_of(equality)
    }

    #[inline]
    fn partition_of(&self, equality: Equality) -> Option<u32> {
        self.by_equality.get(&equality, |id| self.partitions.get(id)?.equality.as_ref())
    }

    fn open(&mut self, key: Option<(u32, Lookup<'_>)>) -> u32 {
        let equality = key.and_then(|(attribute, value)| {
            Equality::new(attribute, value, |text| Some(self.long_texts.acquire(text)))
        });
        let id =
            self.partitions.insert(Partition { equality, loose: [None; 2], groups: Vec::new() });
        match equality {
            Some(equality) => {
                self.by_equality
                    .insert(&equality, id, |id| self.partitions.get(id)?.equality.as_ref());
                let attribute = equality.attribute as usize;
                self.counts.resize(self.counts.len().max(attribute + 1), 0);
                self.counts[attribute] += 1;
                if let Some(shape) = equality.shape() {
                    *self.shapes.entry(shape).or_default() += 1;
                }
            }
            None => self.rest = Some(id),
        }
        id
    }

    fn close(&mut self, id: u32) {
        let Some(Partition { equality: Some(equality), .. }) = self.partitions.remove(id) else {
            self.rest = None;
            return;
        };
        self.by_equality.remove(&equality, id, |id| self.partitions.get(id)?.equality.as_ref());
        self.counts[equality.attribute as usize] -= 1;
        if let Some(Entry::Occupied(mut count)) =
            equality.shape().map(|shape| self.shapes.entry(shape))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if equality.form == Equality::LONG_TEXT {
            self.long_texts.release(equality.word as u32);
        }
    }

    /// Stores a clause under the equality that the fewest others are stored under.
    pub fn insert(&mut self, filter: FilterId, clause: Clause<'_>, sure: bool) -> Option<Place> {
        let options = clause.equalities.iter().map(|&key| (self.find(key.0, key.1), Some(key)));
        let crowd = |id: Option<u32>| id.and_then(|id| self.partitions.get(id)).map(Partition::len);
        let (id, key) = options.min_by_key(|&(id, _)| crowd(id)).unwrap_or((self.rest, None));
        let id = id.unwrap_or_else(|| self.open(key));
        let Partition { equality, loose, groups } = self.partitions.get_mut(id)?;
        if let Some((slot, free)) = (0..).zip(loose).find(|(_, place)| place.is_none()) {
            *free = Some(filter);
            return Some(Place { partition: id, group: LOOSE, slot });
        }
        let at = groups.iter().position(|group| !group.is_full()).unwrap_or_else(|| {
            self.group_bytes -= vec_bytes(groups);
            reserve(groups, 1);
            self.group_bytes += vec_bytes(groups);
            groups.push(G::default());
            groups.len() - 1
        });
        let ranges = open_ranges(clause, *equality, &self.long_texts);
        let group = groups.get_mut(at)?;
        self.group_bytes -= group.heap_bytes();
        let slot = group.insert(filter, &ranges, sure);
        self.group_bytes += group.heap_bytes();
        Some(Place { partition: id, group: at as u16, slot })
    }

    /// Removes the clause at `place`. Others stay where they are until `tidy` is called.
    pub fn remove(&mut self, place: Place, clause: Clause<'_>) {
        let Some(Partition { equality, loose, groups }) = self.partitions.get_mut(place.partition)
        else {
            return;
        };
        if place.group == LOOSE {
            loose[usize::from(place.slot)] = None;
        } else if let Some(group) = groups.get_mut(usize::from(place.group)) {
            let ranges = open_ranges(clause, *equality, &self.long_texts);
            self.group_bytes -= group.heap_bytes();
            group.remove(place.slot, &ranges);
            self.group_bytes += group.heap_bytes();
        }
    }

    /// Gives back the room that a removal at `place` left. `moved` learns of each clause's old and new
    /// place.
    pub fn tidy(&mut self, place: Place, mut moved: impl FnMut(FilterId, Place, Place)) {
        let Some(Partition { loose, groups, .. }) = self.partitions.get_mut(place.partition) else {
            return;
        };
        if let Some(group) = groups.get_mut(usize::from(place.group)) {
            self.group_bytes -= group.heap_bytes();
            group.compact(|id, old, new| {
                moved(id, Place { slot: old, ..place }, Place { slot: new, ..place })
            });
            self.group_bytes += group.heap_bytes();
        }
        self.group_bytes -= vec_bytes(groups);
        while let Some(group) = groups.pop_if(|group| group.len() == 0) {
            self.group_bytes -= group.heap_bytes();
        }
        trim(groups);
        self.group_bytes += vec_bytes(groups);
        if groups.is_empty() && loose.iter().all(Option::is_none) {
            self.close(place.partition);
        }
    }
}

/// The tests of a clause that the equality of its partition leaves to be made.
fn open_ranges(
    clause: Clause<'_>,
    equality: Option<Equality>,
    long_texts: &Interner,
) -> Vec<Range> {
    clause.into_ranges(|attribute, lookup| {
        equality.is_some()
            && equality == Equality::new(attribute, lookup, |text| long_texts.get(text))
    })
}
