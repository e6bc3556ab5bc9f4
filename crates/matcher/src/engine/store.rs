//! An engine's filters, and the partitions that hold their clauses.

use alloc::{boxed::Box, vec::Vec};
use core::{mem, slice};

use super::group::{Candidate, Group};
use super::heap::{Slab, prefetch, vec_bytes};
use super::interface::FilterId;
use super::message::Message;
use super::partition::{Partition, Partitions, Place};
use super::plan::Plan;
use super::vocabulary::Vocabulary;
use crate::filter::program::{Node, Program};
use crate::{Filter, HeaderRef};

/// [`Engine`](crate::Engine) documents its methods.
#[derive(Default)]
pub(super) struct Store<G: Group> {
    vocabulary: Vocabulary,
    records: Slab<Record>,
    /// The places of the filters that have several clauses, or none.
    lists: Slab<Box<[Place]>>,
    partitions: Partitions<G>,
    scratch: G::Scratch,
    candidates: Vec<Candidate>,
    /// Counts the messages, so that a message need not clear the marks of the last.
    message: u32,
    /// The bytes of the programs and of the lists.
    record_bytes: usize,
    pub last_work: usize,
}

struct Record {
    program: Program,
    places: Places,
    /// The last message for which this filter was decided.
    decided: u32,
}

/// Where a filter's clauses are, in the order of its plan, and whether that plan is exact.
enum Places {
    One { place: Place, exact: bool },
    Many { list: u32, exact: bool },
}

impl Places {
    fn all<'a>(&'a mut self, lists: &'a mut Slab<Box<[Place]>>) -> &'a mut [Place] {
        match self {
            Self::One { place, .. } => slice::from_mut(place),
            Self::Many { list, .. } => lists.get_mut(*list).map_or(&mut [], |list| list),
        }
    }

    fn is_exact(&self) -> bool {
        matches!(self, Self::One { exact: true, .. } | Self::Many { exact: true, .. })
    }
}

impl<G: Group> Store<G> {
    pub fn insert(&mut self, filter: &Filter) -> FilterId {
        let program = self.vocabulary.adopt(filter);
        let id = FilterId(self.records.next_id());
        let Plan { clauses, exact } =
            Plan::of(&program, &|name| self.vocabulary.names.attribute(name));
        // A message may satisfy several clauses, and the filter must be reported once.
        let sure = exact && clauses.len() == 1;
        let store = |clause| self.partitions.insert(id, clause, sure);
        let places: Vec<Place> = clauses.into_iter().filter_map(store).collect();
        let places = match places[..] {
            [place] => Places::One { place, exact },
            _ => {
                self.record_bytes += size_of_val(&places[..]);
                Places::Many { list: self.lists.insert(places[..].into()), exact }
            }
        };
        self.record_bytes += program.heap_bytes();
        FilterId(self.records.insert(Record { program, places, decided: 0 }))
    }

    pub fn remove(&mut self, id: FilterId) -> bool {
        let Some(mut record) = self.records.remove(id.0) else { return false };
        self.record_bytes -= record.program.heap_bytes();
        let places = record.places.all(&mut self.lists).to_vec();
        if let Places::Many { list, .. } = record.places {
            self.lists.remove(list);
            self.record_bytes -= size_of_val(&places[..]);
        }
        let plan = Plan::of(&record.program, &|name| self.vocabulary.names.attribute(name));
        for (&place, clause) in places.iter().zip(plan.clauses) {
            self.partitions.remove(place, clause);
        }
        for place in places {
            self.partitions.tidy(place, |filter, old, new| {
                let Some(record) = self.records.get_mut(filter.0) else { return };
                let places = record.places.all(&mut self.lists);
                if let Some(place) = places.iter_mut().find(|place| **place == old) {
                    *place = new;
                }
            });
        }
        self.vocabulary.release(&record.program);
        true
    }

    #[inline]
    pub fn matches(&mut self, header: HeaderRef<'_>, found: &mut Vec<FilterId>) {
        found.clear();
        self.message = self.message.checked_add(1).unwrap_or_else(|| {
            self.records.values_mut().for_each(|record| record.decided = 0);
            1
        });
        let (mut work, nodes_cost) = (0, 1 + header.as_bytes().len() / 64);
        let mut visit = |message: &Message<'_>, partition: &Partition<G>, is_sure| {
            let loose = partition.loose.iter().flatten();
            self.candidates.extend(loose.map(|&id| Candidate { id, passed: false }));
            // Each group's candidates are decided before the next group's, which bounds their number.
            let mut groups = partition.groups.iter();
            loop {
                if let Some(group) = groups.next() {
                    let (scratch, candidates) = (&mut self.scratch, &mut self.candidates);
                    work += group.matches(message, is_sure, scratch, found, candidates);
                }
                work += self.candidates.len();
                work += nodes_cost
                    * decide(&self.candidates, &mut self.records, message, self.message, found);
                self.candidates.clear();
                if groups.len() == 0 {
                    break;
                }
            }
        };
        let mut finding = 0;
        self.vocabulary.read(header, |message| {
            finding = message.collected()
                + self
                    .partitions
                    .visit(message, |partition, is_sure| visit(message, partition, is_sure));
        });
        self.last_work = work + finding;
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn memory(&self) -> usize {
        self.vocabulary.heap_bytes()
            + self.records.heap_bytes()
            + self.lists.heap_bytes()
            + self.record_bytes
            + self.partitions.heap_bytes()
            + G::scratch_bytes(&self.scratch)
            + vec_bytes(&self.candidates)
    }
}

/// Adds the candidates that match to `found`, and returns how many nodes that may have evaluated.
#[inline]
fn decide(
    candidates: &[Candidate],
    records: &mut Slab<Record>,
    message: &Message<'_>,
    number: u32,
    found: &mut Vec<FilterId>,
) -> usize {
    let mut nodes = 0;
    for batch in candidates.chunks(64) {
        if batch.len() > 1 {
            let records = batch.iter().filter_map(|candidate| records.get(candidate.id.0));
            prefetch(records.clone().map(|record| record.decided.into()));
            let nodes = records
                .flat_map(|record| [record.program.nodes.first(), record.program.nodes.last()]);
            prefetch(nodes.map(|node| matches!(node, Some(Node::All { .. })).into()));
        }
        for &Candidate { id, passed } in batch {
            let Some(record) = records.get_mut(id.0) else { continue };
            if mem::replace(&mut record.decided, number) == number {
                continue;
            }
            let is_sure = passed && record.places.is_exact();
            nodes += if is_sure { 0 } else { record.program.nodes.len() };
            if is_sure || record.program.holds(message) {
                found.push(id);
            }
        }
    }
    nodes
}

/// Makes an [`Engine`](crate::Engine) of a type whose one field is a [`Store`].
macro_rules! engine {
    ($name:ident) => {
        impl $name {
            /// An engine with no filters.
            pub fn new() -> Self {
                Self::default()
            }
        }

        impl $crate::engine::interface::sealed::Sealed for $name {}

        impl $crate::Engine for $name {
            fn insert(&mut self, filter: &$crate::Filter) -> $crate::FilterId {
                self.0.insert(filter)
            }

            fn remove(&mut self, id: $crate::FilterId) -> bool {
                self.0.remove(id)
            }

            fn matches(
                &mut self,
                header: $crate::HeaderRef<'_>,
                found: &mut alloc::vec::Vec<$crate::FilterId>,
            ) {
                self.0.matches(header, found);
            }

            fn last_work(&self) -> usize {
                self.0.last_work
            }

            fn len(&self) -> usize {
                self.0.len()
            }

            fn memory(&self) -> usize {
                self.0.memory()
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let mut shown = f.debug_struct(stringify!($name));
                shown.field("len", &self.0.len()).finish_non_exhaustive()
            }
        }
    };
}

pub(super) use engine;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Header, engine::index::Table};

    #[test]
    fn a_filter_is_found_again_when_the_count_of_messages_starts_afresh() {
        let (mut store, mut found) = (Store::<Table>::default(), Vec::new());
        let id = store.insert(&"x != 1".parse().unwrap());
        for count in [0, u32::MAX, u32::MAX] {
            store.message = count;
            store.matches(Header::new().with("x", 2).unwrap().view(), &mut found);
            assert_eq!(found, [id]);
        }
    }
}
