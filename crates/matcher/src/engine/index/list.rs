//! The ranges of a table that are too few on their axis for a column, and are tested one by one.

use alloc::vec::Vec;

use super::bitmap;
use crate::engine::heap::{prefetch, reserve, trim, vec_bytes};
use crate::engine::key;
use crate::engine::message::Message;
use crate::engine::range::{Axis, Range, Test, kinds};

#[derive(Default)]
pub(super) struct List {
    /// Sorted by slot.
    entries: Vec<Entry>,
    /// The kinds of all the ranges that it has had.
    kinds: u8,
}

#[derive(Clone, Copy)]
struct Entry {
    test: Test,
    slot: u16,
}

impl List {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn heap_bytes(&self) -> usize {
        vec_bytes(&self.entries)
    }

    pub fn insert(&mut self, slot: u16, ranges: &[Range]) {
        self.kinds |= kinds(ranges);
        let at = self.entries.partition_point(|entry| entry.slot < slot);
        reserve(&mut self.entries, ranges.len());
        self.entries
            .splice(at..at, ranges.iter().map(|range| Entry { test: Test::new(range), slot }));
    }

    pub fn remove(&mut self, slot: u16) {
        let start = self.entries.partition_point(|entry| entry.slot < slot);
        let len = self.entries[start..].iter().take_while(|entry| entry.slot == slot).count();
        self.entries.drain(start..start + len);
        trim(&mut self.entries);
    }

    pub fn extend(&mut self, ranges: &[(u16, Range)]) {
        self.kinds |= kinds(ranges.iter().map(|(_, range)| range));
        reserve(&mut self.entries, ranges.len());
        self.entries
            .extend(ranges.iter().map(|&(slot, range)| Entry { test: Test::new(&range), slot }));
        self.entries.sort_by_key(|entry| entry.slot);
    }

    pub fn count(&self, axis: Axis) -> usize {
        self.entries.iter().filter(|entry| entry.test.is_on(axis)).count()
    }

    /// Removes the ranges on one axis.
    pub fn take(&mut self, axis: Axis) -> Vec<(u16, Range)> {
        let taken = self.entries.extract_if(.., |entry| entry.test.is_on(axis));
        let taken = taken.map(|entry| (entry.slot, entry.test.range())).collect();
        trim(&mut self.entries);
        taken
    }

    /// `renumber` must keep the order of slots.
    pub fn renumber(&mut self, renumber: impl Fn(u16) -> u16) {
        self.entries.iter_mut().for_each(|entry| entry.slot = renumber(entry.slot));
    }

    /// Adds to `failed` the slots with a range that the message is outside, and to `doubtful` those for
    /// which keys cannot tell.
    #[inline]
    pub fn fail(&self, message: &Message<'_>, failed: &mut [u64], doubtful: &mut [u64]) {
        prefetch(self.entries.iter().step_by(3).map(|entry| entry.slot.into()));
        let keys = message.keys();
        if message.is_exact(self.kinds) {
            return self.mark(failed, move |Entry { test, .. }| !test.passes(test.key(keys)));
        }
        self.mark(failed, |Entry { test, slot }| {
            let key = test.key(keys);
            if key == key::SEVERAL || test.is_at_an_end(key) {
                bitmap::add_if(doubtful, *slot, !test.is_sure(key));
                return key == key::SEVERAL && rules_out_all(test, message);
            }
            !test.passes(key)
        });
    }

    #[inline(never)]
    fn mark(&self, bitmap: &mut [u64], mut is_marked: impl FnMut(&Entry) -> bool) {
        let mut rest = &self.entries[..];
        while let Some(first) = rest.first() {
            // Collect each word's bits in a register, so that no entry waits for the previous store.
            let (last, mut bits) = (first.slot | 63, 0);
            while let Some((four @ [.., fourth], others)) = rest.split_first_chunk::<4>()
                && fourth.slot <= last
            {
                rest = others;
                four.iter().for_each(|one| bits |= u64::from(is_marked(one)) << (one.slot % 64));
            }
            while let Some((one, others)) = rest.split_first().filter(|(one, _)| one.slot <= last) {
                rest = others;
                bits |= u64::from(is_marked(one)) << (one.slot % 64);
            }
            bitmap[usize::from(last / 64)] |= bits;
        }
    }
}

/// For an attribute with several values.
#[cold]
fn rules_out_all(test: &Test, message: &Message<'_>) -> bool {
    let Range { axis, low, high } = test.range();
    let span = message.span(axis.attribute, axis.kind);
    span.is_none_or(|[least, greatest]| low != key::MAX && (low > greatest || high < least))
}
