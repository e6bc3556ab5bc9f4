//! A message's values, laid out by the numbers of the attributes that an engine's filters name.

use alloc::{collections::BTreeMap, vec::Vec};
use core::cell::RefCell;

use super::heap::{reserve, vec_bytes};
use super::key;
use super::names::Names;
use crate::HeaderRef;
use crate::field::{self, Field};
use crate::filter::evaluate::Source;
use crate::filter::program::{Node, Program};
use crate::path::{self, Found, Keys, Search};
use crate::scalar::{Item, Kind, Number, Scalar};

/// The values of the current message. They borrow nothing, so that the buffers can be reused.
#[derive(Default)]
pub(super) struct Cells {
    /// By attribute.
    cells: Vec<Content>,
    /// By attribute: the tagged keys of its value, and of the instant that it spells.
    keys: Vec<[u64; 2]>,
    /// The attributes that the message has.
    present: Vec<u32>,
    /// The items of the attributes that have several.
    items: Vec<Stored>,
    /// The [kinds](Kind::bit_if) whose keys may not settle a test, as they are odd or stand for several values.
    rough_kinds: u8,
    has_several: bool,
}

/// The most items for which room is kept between messages. A router has thousands of engines, and
/// one long array must not enlarge them all.
const KEPT_ITEMS: usize = 256;

/// What each spelling finds in one long message that has keys of several spellings for a name.
#[derive(Default)]
pub(super) struct BySpelling {
    /// How often the header has been searched for it, and what was collected in the end.
    found: BTreeMap<u32, (usize, Option<Several>)>,
    items: Vec<Stored>,
}

/// Collecting a spelling's items takes about as long as this many searches for them.
const SEARCHES: usize = 16;
/// A header up to this size is always searched, which allocates nothing.
const SHORT_HEADER_BYTES: usize = 1024;
/// With more spellings or items than these, [`BySpelling`] starts afresh.
const MOST_SPELLINGS: usize = 4096;
const MOST_ITEMS: usize = 1 << 17;

impl BySpelling {
    /// `None` while searching the header is the cheaper way.
    fn collect(&mut self, header: HeaderRef<'_>, spelling: u32, name: &[u8]) -> Option<Several> {
        let is_full = self.found.len() >= MOST_SPELLINGS || self.items.len() >= MOST_ITEMS;
        if is_full && self.found.get(&spelling).is_none_or(|(_, several)| several.is_none()) {
            *self = Self::default();
        }
        let (searches, several) = self.found.entry(spelling).or_default();
        *searches += 1;
        if several.is_none() && *searches > SEARCHES {
            *several = Some(Several::collect(header, name, Keys::Best, &mut self.items));
        }
        *several
    }
}

#[derive(Clone, Copy)]
enum Content {
    /// No key fits the name.
    Nothing,
    One(Stored),
    Several(Several),
}

/// A part of `items`: the distinct values in order, and then one sample of each sort of item.
#[derive(Clone, Copy, Default)]
struct Several {
    start: u32,
    samples: u32,
    end: u32,
    has_empty: bool,
    /// Whether keys of several spellings fit the name, so that a filter may see only some items.
    has_rivals: bool,
}

#[derive(Clone, Copy)]
enum Stored {
    Number(Number),
    /// Where it is in the header.
    Text {
        start: u32,
        len: u32,
    },
    /// Text that is a time. Among sorted values it occurs both as this and as text.
    Time {
        start: u32,
        len: u32,
    },
    Bool(bool),
    Missing,
    Empty,
    Opaque,
}

impl Stored {
    /// Text must be a part of `header`.
    #[inline]
    fn new(item: Item<'_>, header: &[u8]) -> Self {
        match item {
            Item::Scalar(Scalar::Number(number)) => Self::Number(number),
            Item::Scalar(Scalar::Text(text)) => Self::Text {
                start: (text.as_ptr().addr() - header.as_ptr().addr()) as u32,
                len: text.len() as u32,
            },
            Item::Scalar(Scalar::Bool(truth)) => Self::Bool(truth),
            Item::Missing => Self::Missing,
            Item::Empty => Self::Empty,
            Item::Opaque | Item::Scalar(Scalar::Time(_)) => Self::Opaque,
        }
    }

    #[inline(always)]
    fn item(self, header: &[u8]) -> Item<'_> {
        match self {
            Self::Number(number) => Item::Scalar(Scalar::Number(number)),
            Self::Text { start, len } | Self::Time { start, len } => {
                let text = header.get(start as usize..(start + len) as usize);
                Item::Scalar(Scalar::Text(text.unwrap_or_default()))
            }
            Self::Bool(truth) => Item::Scalar(Scalar::Bool(truth)),
            Self::Missing => Item::Missing,
            Self::Empty => Item::Empty,
            Self::Opaque => Item::Opaque,
        }
    }

    /// What it sorts as.
    fn scalar(self, header: &[u8]) -> Option<Scalar<'_>> {
        let Item::Scalar(scalar) = self.item(header) else { return None };
        if let Self::Time { .. } = self { scalar.time() } else { Some(scalar) }
    }
}

impl Cells {
    pub fn make_room(&mut self, attributes: usize) {
        let more = attributes.saturating_sub(self.cells.len());
        reserve(&mut self.cells, more);
        reserve(&mut self.keys, more);
        self.cells.resize(self.cells.len() + more, Content::Nothing);
        self.keys.resize(self.cells.len(), [key::MISSING; 2]);
    }

    pub fn heap_bytes(&self) -> usize {
        vec_bytes(&self.cells)
            + vec_bytes(&self.keys)
            + vec_bytes(&self.present)
            + vec_bytes(&self.items)
    }

    /// Notes a value of the attribute.
    #[inline]
    pub fn set(&mut self, attribute: u32, value: Field<'_>, in_array: bool, header: &[u8]) {
        if in_array || value.tag == field::ARRAY {
            return self.set_several(attribute);
        }
        let (item, mut keys) = (value.item(), [key::MISSING; 2]);
        if let Item::Scalar(scalar) = item {
            let tagged = |scalar: Scalar<'_>| key::tagged(scalar.kind(), key::of(scalar));
            keys = [tagged(scalar), scalar.time().map_or(key::MISSING, tagged)];
            self.rough_kinds |= scalar.kind().bit_if(keys[0] % 2 == 1);
            self.rough_kinds |= Kind::Time.bit_if(keys[1] % 2 == 1);
        }
        if !self.set_first(attribute, Stored::new(item, header), keys) {
            self.set_several(attribute);
        }
    }

    /// Notes a number that is in no array, if it is the attribute's first value.
    #[inline(always)]
    pub fn set_first_number(&mut self, attribute: u32, number: Number) -> bool {
        let key = key::tagged(Kind::Number, key::of_number(number));
        self.rough_kinds |= Kind::Number.bit_if(key % 2 == 1);
        self.set_first(attribute, Stored::Number(number), [key, key::MISSING])
    }

    #[inline(always)]
    fn set_first(&mut self, attribute: u32, value: Stored, keys: [u64; 2]) -> bool {
        let at = attribute as usize;
        let (Some(cell @ Content::Nothing), Some(own)) =
            (self.cells.get_mut(at), self.keys.get_mut(at))
        else {
            return false;
        };
        (*cell, *own) = (Content::One(value), keys);
        self.present.push(attribute);
        true
    }

    #[cold]
    fn set_several(&mut self, attribute: u32) {
        let at = attribute as usize;
        let Some((cell, keys)) = self.cells.get_mut(at).zip(self.keys.get_mut(at)) else { return };
        self.present.extend(matches!(cell, Content::Nothing).then_some(attribute));
        (*cell, *keys) = (Content::Several(Several::default()), [key::SEVERAL; 2]);
        (self.rough_kinds, self.has_several) = (u8::MAX, true);
    }

    /// Collects the items of each attribute that may have several.
    #[inline]
    pub fn collect(&mut self, header: HeaderRef<'_>, names: &Names) {
        if !self.has_several {
            return;
        }
        for &attribute in &self.present {
            if let Some(Content::Several(several)) = self.cells.get_mut(attribute as usize) {
                *several =
                    Several::collect(header, names.folded(attribute), Keys::All, &mut self.items);
            }
        }
    }

    #[inline]
    pub fn view<'a>(
        &'a self,
        header: HeaderRef<'a>,
        names: &'a Names,
        by_spelling: &'a RefCell<Option<BySpelling>>,
    ) -> Message<'a> {
        let &Self { ref cells, ref items, ref present, rough_kinds, has_several, .. } = self;
        let keys =
            KeyTable(if cells.is_empty() { &[key::MISSING] } else { self.keys.as_flattened() });
        Message {
            header,
            names,
            cells,
            keys,
            items,
            by_spelling,
            present,
            rough_kinds,
            has_several,
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        for attribute in self.present.drain(..) {
            let at = attribute as usize;
            if let Some((cell, keys)) = self.cells.get_mut(at).zip(self.keys.get_mut(at)) {
                (*cell, *keys) = (Content::Nothing, [key::MISSING; 2]);
            }
        }
        (self.rough_kinds, self.has_several) = (0, false);
        self.items.clear();
        if self.items.capacity() > KEPT_ITEMS {
            self.items.shrink_to(KEPT_ITEMS);
        }
    }
}

impl Several {
    fn collect(header: HeaderRef<'_>, name: &[u8], keys: Keys, items: &mut Vec<Stored>) -> Self {
        let (bytes, start) = (header.as_bytes(), items.len());
        let mut samples = [None; 7];
        let mut keep = |item: Item<'_>| {
            let stored = Stored::new(item, bytes);
            let sort = match stored {
                Stored::Number(_) => 0,
                Stored::Text { start, len } if matches!(item, Item::Scalar(text) if text.time().is_some()) =>
                {
                    items.push(Stored::Time { start, len });
                    1
                }
                Stored::Text { .. } | Stored::Time { .. } => 2,
                Stored::Bool(_) => 3,
                Stored::Missing => 4,
                Stored::Opaque => 5,
                Stored::Empty => 6,
            };
            samples[sort] = Some(stored);
            items.extend(matches!(item, Item::Scalar(_)).then_some(stored));
            false
        };
        let mut visit = |found: Found<'_>| found.any_item(&mut |item| keep(item));
        let mut search = Search::new(keys, &mut visit);
        search.object(header.fields(), name);
        let has_rivals = search.has_rivals;

        // Each spelling of an instant is kept once as text, and one of them as the instant.
        items[start..].sort_unstable_by_key(|stored| stored.scalar(bytes));
        let mut distinct = start;
        for at in start..items.len() {
            if distinct == start || items[distinct - 1].scalar(bytes) != items[at].scalar(bytes) {
                items[distinct] = items[at];
                distinct += 1;
            }
        }
        items.truncate(distinct);
        items.extend(samples.iter().flatten());
        let (start, end, has_empty) = (start as u32, items.len() as u32, samples[6].is_some());
        Self { start, samples: distinct as u32, end, has_empty, has_rivals }
    }

    /// See [`Source::any`].
    fn any<'a, 'p>(
        self,
        items: &[Stored],
        bytes: &'a [u8],
        constants: impl FnOnce() -> Option<(&'p Program, &'p [Node])>,
        test: &mut dyn FnMut(Item<'a>) -> bool,
    ) -> bool {
        let sorted = items.get(self.start as usize..self.samples as usize).unwrap_or_default();
        let mut any_of = |items: &[Stored]| items.iter().any(|stored| test(stored.item(bytes)));
        let samples = items.get(self.samples as usize..self.end as usize);
        if any_of(samples.unwrap_or_default()) {
            return true;
        }
        // Of a long array, the values next to each constant stand for all the others.
        match (sorted.len() > 8).then(constants).flatten() {
            Some((program, nodes)) if nodes.len() < sorted.len() => {
                program.constants(nodes).any(|constant| {
                    let at = sorted.partition_point(|stored| stored.scalar(bytes) < Some(constant));
                    any_of(&sorted[at.saturating_sub(1)..sorted.len().min(at + 2)])
                })
            }
            _ => any_of(sorted),
        }
    }
}

/// The keys of a message's values. It has the place 0, and those of all the engine's attributes.
#[derive(Clone, Copy)]
pub(super) struct KeyTable<'a>(&'a [u64]);

impl KeyTable<'_> {
    /// Where an attribute's key is, if it is of this kind.
    #[inline]
    pub fn place(attribute: u32, kind: Kind) -> u32 {
        2 * attribute + u32::from(kind == Kind::Time)
    }

    pub fn attribute(place: u32) -> u32 {
        place / 2
    }

    /// A key with its kind, [`key::MISSING`] or [`key::SEVERAL`].
    #[inline]
    pub fn get(self, place: u32) -> u64 {
        self.0[place as usize]
    }
}

/// A header whose values can be found by attribute number.
pub(super) struct Message<'a> {
    header: HeaderRef<'a>,
    names: &'a Names,
    cells: &'a [Content],
    keys: KeyTable<'a>,
    items: &'a [Stored],
    by_spelling: &'a RefCell<Option<BySpelling>>,
    /// The attributes that it has and some filter names.
    pub present: &'a [u32],
    rough_kinds: u8,
    /// Whether some attribute may have several values.
    pub has_several: bool,
}

impl<'a> Message<'a> {
    #[inline]
    fn content(&self, attribute: u32) -> Content {
        self.cells.get(attribute as usize).copied().unwrap_or(Content::Nothing)
    }

    /// How many items had to be collected and sorted for the attributes that have several.
    #[inline]
    pub fn collected(&self) -> usize {
        self.items.len()
    }

    /// Whether its keys settle every test on these [kinds](Kind::bit_if) of value.
    #[inline]
    pub fn is_exact(&self, kinds: u8) -> bool {
        self.rough_kinds & kinds == 0
    }

    #[inline]
    pub fn keys(&self) -> KeyTable<'a> {
        self.keys
    }

    /// Gives `visit` each distinct value that an equality could find, and whether it is the
    /// attribute's only one.
    #[inline]
    pub fn values(&self, attribute: u32, mut visit: impl FnMut(Scalar<'a>, bool)) {
        let bytes = self.header.as_bytes();
        match self.content(attribute) {
            Content::Nothing => {}
            Content::One(stored) => {
                let Item::Scalar(value) = stored.item(bytes) else { return };
                visit(value, true);
                if self.keys.get(KeyTable::place(attribute, Kind::Time)) != key::MISSING {
                    value.time().into_iter().for_each(|time| visit(time, true));
                }
            }
            Content::Several(several) => {
                let values = self.sorted(several).iter().filter_map(|stored| stored.scalar(bytes));
                values.for_each(|value| visit(value, false));
            }
        }
    }

    fn sorted(&self, Several { start, samples, .. }: Several) -> &'a [Stored] {
        self.items.get(start as usize..samples as usize).unwrap_or_default()
    }

    /// For an attribute with several values: the least and the greatest key of a kind, if it has any.
    pub fn span(&self, attribute: u32, kind: Kind) -> Option<[u64; 2]> {
        let Content::Several(several) = self.content(attribute) else { return None };
        // `NOT x > 9` is true of an empty array, whatever its range.
        if several.has_empty {
            return Some([0, key::MAX]);
        }
        let (sorted, bytes) = (self.sorted(several), self.header.as_bytes());
        let kind_of = |stored: &Stored| match stored {
            Stored::Number(_) => Kind::Number,
            Stored::Text { .. } => Kind::Text,
            Stored::Time { .. } => Kind::Time,
            _ => Kind::Bool,
        };
        let sorted = &sorted[sorted.partition_point(|stored| kind_of(stored) < kind)..];
        let sorted = &sorted[..sorted.partition_point(|stored| kind_of(stored) == kind)];
        Some([key::of(sorted.first()?.scalar(bytes)?), key::of(sorted.last()?.scalar(bytes)?)])
    }
}

/// A program that an engine holds has the numbers of spellings for its attributes.
impl<'a> Source<'a> for Message<'a> {
    #[inline(always)]
    fn only(&self, spelling: u32) -> Option<Item<'a>> {
        match self.content(self.names.attribute(spelling)) {
            Content::Nothing => Some(Item::Missing),
            Content::One(stored) => Some(stored.item(self.header.as_bytes())),
            Content::Several(_) => None,
        }
    }

    fn any<'p>(
        &self,
        spelling: u32,
        keys: Keys,
        constants: impl FnOnce() -> Option<(&'p Program, &'p [Node])>,
        test: &mut dyn FnMut(Item<'a>) -> bool,
    ) -> bool {
        let (name, bytes) = (self.names.spelling(spelling), self.header.as_bytes());
        match self.content(self.names.attribute(spelling)) {
            Content::Several(several) if keys == Keys::All || !several.has_rivals => {
                return several.any(self.items, bytes, constants, test);
            }
            Content::Several(_) if bytes.len() > SHORT_HEADER_BYTES => {
                if let Ok(mut known) = self.by_spelling.try_borrow_mut()
                    && let known = known.get_or_insert_default()
                    && let Some(several) = known.collect(self.header, spelling, name)
                {
                    return several.any(&known.items, bytes, constants, test);
                }
            }
            _ => {}
        }
        path::any_item(self.header.fields(), name, keys, test)
    }
}
