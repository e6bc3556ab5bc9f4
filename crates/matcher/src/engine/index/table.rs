//! A set of clauses whose ranges are all tested at once, a bit for each clause.

use alloc::{vec, vec::Vec};
use core::{array, mem};

use super::bitmap::{self, Selector, ones};
use super::column::{Column, MAX_RANGES, Probe};
use super::list::List;
use crate::FilterId;
use crate::engine::group::{Candidate, Group};
use crate::engine::heap::{prefetch, reserve, trim, vec_bytes};
use crate::engine::message::Message;
use crate::engine::range::{Axis, Range};

/// The most clauses in a table. Larger tables match faster and are slower to change.
const MAX_SLOTS: usize = 32_768;
/// A table with this many listed ranges takes no more clauses, since a change moves half of them.
const MAX_LISTED: usize = 8192;

/// How many columns' bitmaps are merged in one pass.
const MERGED: usize = 4;

#[derive(Default)]
pub(in crate::engine) struct Table {
    /// For the axes that have many ranges, sorted.
    columns: Vec<Column>,
    /// The ranges on other axes.
    list: List,
    /// By slot: the filter whose clause is there.
    filters: Vec<[FilterId; 64]>,
    /// The slots in use. Every bitmap of the table has this length.
    used: Vec<u64>,
    /// The slots whose filter needs a closer look even when every range is passed.
    unsure: Vec<u64>,
    len: usize,
    column_bytes: usize,
}

/// Work space for matching.
#[derive(Default)]
pub(in crate::engine) struct Scratch {
    bitmaps: Vec<u64>,
    probes: Vec<Probe>,
    selector: Selector,
}

impl Group for Table {
    type Scratch = Scratch;

    fn len(&self) -> usize {
        self.len
    }

    fn is_full(&self) -> bool {
        self.len == MAX_SLOTS
            || self.list.len() >= MAX_LISTED
            || self.len >= MAX_RANGES && self.columns.iter().any(|own| own.len() >= MAX_RANGES)
    }

    fn scratch_bytes(Scratch { bitmaps, probes, selector }: &Scratch) -> usize {
        vec_bytes(bitmaps) + vec_bytes(probes) + selector.heap_bytes()
    }

    fn heap_bytes(&self) -> usize {
        vec_bytes(&self.columns)
            + self.list.heap_bytes()
            + vec_bytes(&self.filters)
            + vec_bytes(&self.used)
            + vec_bytes(&self.unsure)
            + self.column_bytes
    }

    fn insert(&mut self, filter: FilterId, ranges: &[Range], sure: bool) -> u16 {
        if self.len == self.used.len() * 64 {
            let words = (self.used.len() + 1 + self.used.len() / 4).min(MAX_SLOTS / 64);
            for bitmap in [&mut self.used, &mut self.unsure] {
                bitmap.reserve_exact(words - bitmap.len());
                bitmap.resize(words, 0);
            }
            self.filters.reserve_exact(words - self.filters.len());
            self.filters.resize(words, [filter; 64]);
            self.rebuild(|slot| slot);
        }
        let word = self.used.iter().position(|&word| word != u64::MAX).unwrap_or_default();
        let slot = word * 64 + self.used[word].trailing_ones() as usize;
        self.filters.as_flattened_mut()[slot] = filter;
        let slot = slot as u16;
        self.len += 1;
        bitmap::add(&mut self.used, slot);
        bitmap::add_if(&mut self.unsure, slot, !sure);
        let mut listed = Vec::new();
        for range in ranges {
            match self.column_for(range.axis) {
                Ok(at) => self.change(at, |column| column.insert(slot, range)),
                Err(_) => listed.push(*range),
            }
        }
        self.list.insert(slot, &listed);
        for Range { axis, .. } in listed {
            if self.list.count(axis) >= self.column_threshold() {
                let ranges = self.list.take(axis);
                self.store(axis, &ranges);
            }
        }
        slot
    }

    fn remove(&mut self, slot: u16, ranges: &[Range]) {
        self.len -= 1;
        bitmap::toggle(&mut self.used, slot);
        if bitmap::contains(&self.unsure, slot) {
            bitmap::toggle(&mut self.unsure, slot);
        }
        self.list.remove(slot);
        for range in ranges {
            let Ok(at) = self.column_for(range.axis) else { continue };
            self.change(at, |column| column.remove(slot, range));
            if self.columns[at].is_sparse() || self.columns[at].len() < self.column_threshold() / 2
            {
                let column = self.columns.remove(at);
                self.column_bytes -= column.heap_bytes();
                self.store(column.axis, &column.ranges());
                trim(&mut self.columns);
            }
        }
    }

    fn compact(&mut self, mut moved: impl FnMut(FilterId, u16, u16)) {
        if self.len == 0 {
            *self = Self::default();
        }
        if self.used.len() <= 1 || self.len * 4 >= self.used.len() * 64 {
            return;
        }
        let words = self.len.div_ceil(64);
        let used = mem::replace(&mut self.used, vec![0; words]);
        let unsure = mem::replace(&mut self.unsure, vec![0; words]);
        let filters = mem::replace(&mut self.filters, vec![[FilterId::from(0); 64]; words]);
        let mut new_slots = vec![0; used.len() * 64];
        for (old, new) in bitmap::slots(&used).zip(0..) {
            let filter = filters.as_flattened()[usize::from(old)];
            new_slots[usize::from(old)] = new;
            self.filters.as_flattened_mut()[usize::from(new)] = filter;
            bitmap::add(&mut self.used, new);
            bitmap::add_if(&mut self.unsure, new, bitmap::contains(&unsure, old));
            moved(filter, old, new);
        }
        self.rebuild(|slot| new_slots[usize::from(slot)]);
    }

    fn matches(
        &self,
        message: &Message<'_>,
        is_sure: bool,
        Scratch { bitmaps, probes, selector }: &mut Scratch,
        found: &mut Vec<FilterId>,
        candidates: &mut Vec<Candidate>,
    ) -> usize {
        // A small table is rarely in the cache, and is read from end to end.
        prefetch(self.used.first().into_iter().chain(self.unsure.first()).copied());
        prefetch(self.columns.iter().map(|column| column.axis.attribute.into()));
        // Bitmaps grow in steps and fill from the start, so their last words are often unused.
        let Some(last) = self.used.iter().rposition(|&word| word != 0) else { return 1 };
        let words = last + 1;
        if bitmaps.len() < 3 * words {
            bitmaps.resize(3 * words, 0);
        }
        let (results, spare) = bitmaps[..3 * words].split_at_mut(2 * words);
        results.fill(0);
        let (failed, doubtful) = results.split_at_mut(words);
        if !is_sure {
            doubtful.fill(u64::MAX);
        }
        if !self.columns.is_empty() {
            self.fail_in_columns(message, probes, [failed, doubtful, spare]);
        }
        self.list.fail(message, failed, doubtful);

        let (used, unsure, passed) = (&self.used[..words], &self.unsure[..words], failed);
        let mut any_unsure = 0;
        for at in 0..words {
            passed[at] = used[at] & !passed[at];
            any_unsure |= passed[at] & (unsure[at] | doubtful[at]);
        }
        for at in 0..if any_unsure == 0 { 0 } else { words } {
            let (unsure, filters) = (passed[at] & (unsure[at] | doubtful[at]), &self.filters[at]);
            for bit in ones(unsure) {
                candidates
                    .push(Candidate { id: filters[bit], passed: doubtful[at] >> bit & 1 == 0 });
            }
            passed[at] &= !unsure;
        }
        selector.select(&self.filters, passed, found);
        (1 + self.columns.len()) * (1 + self.used.len() / 16) + self.list.len() / 4
    }
}

impl Table {
    /// The number of ranges at which an axis is worth a column. It loses it at half as many.
    fn column_threshold(&self) -> usize {
        32 + self.used.len() / 2
    }

    /// Fits the columns to the length of the bitmaps. `renumber` must keep the order of slots.
    fn rebuild(&mut self, renumber: impl Fn(u16) -> u16) {
        self.list.renumber(&renumber);
        self.column_bytes = 0;
        for column in mem::take(&mut self.columns) {
            let mut ranges = column.ranges();
            ranges.iter_mut().for_each(|(slot, _)| *slot = renumber(*slot));
            self.store(column.axis, &ranges);
        }
    }

    /// Keeps all the ranges of an axis in the way that suits their number.
    fn store(&mut self, axis: Axis, ranges: &[(u16, Range)]) {
        if ranges.len() < self.column_threshold() / 2 {
            self.list.extend(ranges);
        } else if let Err(at) = self.column_for(axis) {
            let column = Column::new(axis, ranges, self.used.len());
            self.column_bytes += column.heap_bytes();
            reserve(&mut self.columns, 1);
            self.columns.insert(at, column);
        }
    }

    fn column_for(&self, axis: Axis) -> Result<usize, usize> {
        self.columns.binary_search_by_key(&axis, |column| column.axis)
    }

    fn change(&mut self, at: usize, change: impl FnOnce(&mut Column)) {
        let column = &mut self.columns[at];
        self.column_bytes -= column.heap_bytes();
        change(column);
        self.column_bytes += column.heap_bytes();
    }

    /// Adds to `failed` the slots that fail in some column, and to `doubtful` those for which keys
    /// cannot tell. Each step is made for all columns, so that their cache misses overlap.
    #[inline]
    fn fail_in_columns(
        &self,
        message: &Message<'_>,
        probes: &mut Vec<Probe>,
        [failed, doubtful, spare]: [&mut [u64]; 3],
    ) {
        let (keys, words) = (message.keys(), failed.len());
        prefetch(self.columns.iter().map(Column::words_to_probe));
        probes.clear();
        probes.extend(self.columns.iter().map(|column| column.probe(column.axis.key(keys))));
        let probed = || self.columns.iter().zip(probes.iter());
        prefetch(probed().map(|(column, probe)| column.words_at(probe)));
        // A small table is rarely in the cache, and is read from end to end.
        let lines = |ids: &[FilterId; 64]| ids[0].0 ^ ids[16].0 ^ ids[32].0 ^ ids[48].0;
        prefetch(self.filters.iter().take(12).map(|ids| lines(ids).into()));
        if message.has_several && self.columns.iter().any(|own| own.axis.has_several(keys)) {
            for (column, probe) in probed() {
                if column.axis.has_several(keys) {
                    let Axis { attribute, kind } = column.axis;
                    column.fail_all(message.span(attribute, kind), spare, doubtful);
                } else {
                    spare.copy_from_slice(column.failing_in_block(probe, words));
                    column.fail_at_ends(probe, failed, doubtful);
                }
                failed.iter_mut().zip(&*spare).for_each(|(failed, more)| *failed |= more);
            }
            return;
        }
        for (columns, probes) in self.columns.chunks(MERGED).zip(probes.chunks(MERGED)) {
            // A short chunk repeats its last bitmap.
            let [a, b, c, d]: [_; MERGED] = array::from_fn(|at| {
                let at = at.min(columns.len() - 1);
                columns[at].failing_in_block(&probes[at], words)
            });
            for (at, failed) in failed[..words].iter_mut().enumerate() {
                *failed |= a[at] | b[at] | c[at] | d[at];
            }
        }
        probed().for_each(|(column, probe)| column.fail_at_ends(probe, failed, doubtful));
    }
}
