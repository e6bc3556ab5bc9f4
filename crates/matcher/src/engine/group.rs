//! The part in which the engines differ.

use alloc::vec::Vec;

use super::interface::FilterId;
use super::message::Message;
use super::range::Range;

/// A bounded set of clauses, each in a numbered slot, that finds those whose ranges a message is in.
pub(super) trait Group: Default {
    /// Work space for matching, which all the groups of an engine share.
    type Scratch: Default;

    fn len(&self) -> usize;

    fn is_full(&self) -> bool;

    fn heap_bytes(&self) -> usize;

    fn scratch_bytes(scratch: &Self::Scratch) -> usize;

    /// Adds a clause to a group that is not full, and returns its slot. The ranges are sorted by axis,
    /// with at most one on each. `sure` says that passing them is enough to report the filter.
    fn insert(&mut self, filter: FilterId, ranges: &[Range], sure: bool) -> u16;

    /// Removes the clause that was inserted with these ranges.
    fn remove(&mut self, slot: u16, ranges: &[Range]);

    /// If most slots are free, closes the gaps and tells `moved` each filter's old and new slot, in
    /// rising order. Otherwise one clause could keep a large group alive.
    fn compact(&mut self, moved: impl FnMut(FilterId, u16, u16));

    /// Adds the filters of the clauses that `message` satisfies to `found`, or to `candidates` if they
    /// need a closer look. All do unless the equality of the group's partition `is_sure` to hold.
    /// Returns roughly how many steps that took.
    fn matches(
        &self,
        message: &Message<'_>,
        is_sure: bool,
        scratch: &mut Self::Scratch,
        found: &mut Vec<FilterId>,
        candidates: &mut Vec<Candidate>,
    ) -> usize;
}

/// A filter that the current message may match.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub id: FilterId,
    /// Whether one of its clauses is known to be satisfied.
    pub passed: bool,
}
