//! The ranges that a table's clauses have on one axis, arranged to find all that fail at once.
//!
//! The axis is cut into blocks, each with a few ends of ranges. A block has a bitmap of the clauses that
//! fail throughout it. So a message takes its block's bitmap, and adds the ends there that it is beyond.

use alloc::{vec, vec::Vec};
use core::ops;

use super::bitmap;
use crate::engine::heap::{reserve, trim, vec_bytes};
use crate::engine::key;
use crate::engine::range::{Axis, Range};

/// The most ranges in a column, since a change moves half of their ends.
pub(super) const MAX_RANGES: usize = 8192;

pub(super) struct Column {
    pub axis: Axis,
    /// The number of ranges. No slot has two.
    len: u16,
    /// The length of a bitmap.
    words: u16,
    blocks: u16,
    /// One allocation, so that a match reads few pages. It holds a [`Start`] for each block and one
    /// after the last; the bitmap of the slots that have a range; each block's bitmap; and each block's
    /// [`End`]s, sorted.
    data: Vec<u64>,
}

/// A key, and below it the number of ends in earlier blocks. None of those has a greater key, and no
/// other has a lesser one.
type Start = u64;

/// From the top: [`STOP`] or not, a key, and the slot whose range begins or stops at that key. In this
/// order, the ends that a message fails lie side by side.
type End = u64;

/// Marks the first key above a range.
const STOP: End = 1 << 63;
const SLOT_BITS: u32 = 63 - key::BITS;

fn start(key: u64, earlier: usize) -> Start {
    key << 16 | earlier as u64
}

fn key_of(end: End) -> u64 {
    (end & !STOP) >> SLOT_BITS
}

#[inline]
fn slot_of(end: End) -> u16 {
    (end % (1 << SLOT_BITS)) as u16
}

/// Where a range begins and stops, unless that is beyond all values.
fn ends_of(range: &Range, slot: u16) -> impl Iterator<Item = End> {
    let end = |key: u64| key << SLOT_BITS | u64::from(slot);
    let stop = (range.high < key::MAX).then(|| STOP | end(range.high + 1));
    (range.low > 0).then(|| end(range.low)).into_iter().chain(stop)
}

/// Where a message is in a column, as positions in its data.
#[derive(Clone, Copy, Default)]
pub(super) struct Probe {
    key: u64,
    block: u32,
    bitmap: u32,
    ends: [u32; 2],
}

impl Column {
    pub fn new(axis: Axis, ranges: &[(u16, Range)], words: usize) -> Self {
        let mut ends: Vec<End> =
            ranges.iter().flat_map(|(slot, range)| ends_of(range, *slot)).collect();
        ends.sort_unstable_by_key(|&end| key_of(end));
        let blocks = ends.len().div_ceil(block_len(words)).max(1);
        let mut data = Vec::with_capacity((blocks + 1) * (1 + words) + ends.len());
        data.resize(blocks + 1 + words, 0);
        let (mut failing, count) = (vec![0; words], ends.len());
        for (slot, range) in ranges {
            bitmap::add(&mut data[blocks + 1..], *slot);
            bitmap::add_if(&mut failing, *slot, range.low > 0);
        }
        for at in 0..blocks {
            let first = at * count / blocks;
            let block = &mut ends[first..(at + 1) * count / blocks];
            data[at] = if at == 0 { 0 } else { start(key_of(block[0]), first) };
            block.sort_unstable();
            let (lows, stops) = block.split_at(block.partition_point(|&end| end < STOP));
            lows.iter().for_each(|&end| bitmap::remove(&mut failing, slot_of(end)));
            data.extend_from_slice(&failing);
            stops.iter().for_each(|&end| bitmap::add(&mut failing, slot_of(end)));
        }
        data[blocks] = start(key::MAX, count);
        data.extend_from_slice(&ends);
        Self { axis, len: ranges.len() as u16, words: words as u16, blocks: blocks as u16, data }
    }

    /// What [`new`](Self::new) needs to make this column again.
    pub fn ranges(&self) -> Vec<(u16, Range)> {
        let whole = Range { axis: self.axis, low: 0, high: key::MAX };
        let mut ranges: Vec<_> = bitmap::slots(self.members()).map(|slot| (slot, whole)).collect();
        for &end in &self.data[self.ends(0).start..] {
            match ranges.binary_search_by_key(&slot_of(end), |&(slot, _)| slot) {
                Ok(at) if end < STOP => ranges[at].1.low = key_of(end),
                Ok(at) => ranges[at].1.high = key_of(end) - 1,
                Err(_) => {}
            }
        }
        ranges
    }

    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// Whether removals have left the blocks mostly empty.
    pub fn is_sparse(&self) -> bool {
        (self.blocks() - 1) * block_len(self.words.into()) > 4 * self.len()
    }

    pub fn heap_bytes(&self) -> usize {
        vec_bytes(&self.data)
    }

    #[inline]
    fn blocks(&self) -> usize {
        self.blocks.into()
    }

    /// Where a bitmap begins. The members have the first, and block 0 the second.
    #[inline]
    fn bitmap(&self, number: usize) -> usize {
        self.blocks() + 1 + number * usize::from(self.words)
    }

    fn members(&self) -> &[u64] {
        &self.data[self.bitmap(0)..self.bitmap(1)]
    }

    #[inline]
    fn ends(&self, block: usize) -> ops::Range<usize> {
        let place = |start: Start| self.bitmap(self.blocks() + 1) + usize::from(start as u16);
        place(self.data[block])..place(self.data[block + 1])
    }

    /// The last block that may have an end at this key.
    #[inline]
    fn block_of(&self, key: u64) -> usize {
        self.data[1..self.blocks()].partition_point(|&own| own <= start(key, 0xffff))
    }

    /// All the blocks that may have an end from one key to another.
    fn blocks_of(&self, [from, to]: [u64; 2]) -> ops::RangeInclusive<usize> {
        from.checked_sub(1).map_or(0, |before| self.block_of(before))..=self.block_of(to)
    }

    fn slots_with_ends(&self, [from, to]: [u64; 2]) -> impl Iterator<Item = u16> {
        let ends = self.blocks_of([from, to]).flat_map(|block| &self.data[self.ends(block)]);
        ends.filter(move |&&end| (from..=to).contains(&key_of(end))).map(|&end| slot_of(end))
    }

    /// Adds a range for a slot that has none.
    pub fn insert(&mut self, slot: u16, range: &Range) {
        self.len += 1;
        self.toggle(0..1, slot);
        for end in ends_of(range, slot) {
            let block = self.block_of(key_of(end));
            let ends = self.ends(block);
            let place = ends.start + self.data[ends.clone()].partition_point(|&own| own < end);
            reserve(&mut self.data, 1);
            self.data.insert(place, end);
            self.account_for(end, block, 1);
            if ends.len() >= 2 * block_len(self.words.into()) {
                self.split(block);
            }
        }
    }

    /// Removes the range that the slot has.
    pub fn remove(&mut self, slot: u16, range: &Range) {
        self.len -= 1;
        self.toggle(0..1, slot);
        for end in ends_of(range, slot) {
            let found = self.blocks_of([key_of(end); 2]).find_map(|block| {
                let ends = self.ends(block);
                Some((block, ends.start + self.data[ends].binary_search(&end).ok()?))
            });
            let Some((block, place)) = found else { continue };
            self.data.remove(place);
            self.account_for(end, block, -1);
        }
        trim(&mut self.data);
    }

    /// Brings the other blocks up to date when an end has come to a block or left it.
    fn account_for(&mut self, end: End, block: usize, change: i64) {
        let blocks = self.blocks();
        for start in &mut self.data[block + 1..=blocks] {
            *start = start.wrapping_add_signed(change);
        }
        self.toggle(if end < STOP { 1..block + 1 } else { block + 2..blocks + 1 }, slot_of(end));
    }

    fn toggle(&mut self, bitmaps: ops::Range<usize>, slot: u16) {
        let words = self.bitmap(bitmaps.start)..self.bitmap(bitmaps.end);
        for bitmap in self.data[words].chunks_exact_mut(self.words.into()) {
            bitmap::toggle(bitmap, slot);
        }
    }

    fn split(&mut self, block: usize) {
        let (ends, bitmap) = (self.ends(block), self.bitmap(block + 1)..self.bitmap(block + 2));
        let earlier = usize::from(self.data[block] as u16) + ends.len() / 2;
        let mut upper_bitmap = self.data[bitmap.clone()].to_vec();
        let (bitmaps, ends) = self.data[..ends.end].split_at_mut(ends.start);
        ends.sort_unstable_by_key(|&end| key_of(end));
        let (lower, upper) = ends.split_at_mut(ends.len() / 2);
        let upper_start = start(key_of(upper[0]), earlier);
        for &end in lower.iter().filter(|&&end| end >= STOP) {
            bitmap::add(&mut upper_bitmap, slot_of(end));
        }
        for &end in upper.iter().filter(|&&end| end < STOP) {
            bitmap::add(&mut bitmaps[bitmap.clone()], slot_of(end));
        }
        lower.sort_unstable();
        upper.sort_unstable();
        reserve(&mut self.data, 1 + upper_bitmap.len());
        self.data.splice(bitmap.end..bitmap.end, upper_bitmap);
        self.data.insert(block + 1, upper_start);
        self.blocks += 1;
    }

    /// Reads words from what `probe` will search.
    #[inline]
    pub fn words_to_probe(&self) -> u64 {
        self.data[0] ^ self.data[self.blocks() / 2] ^ self.data[self.blocks()]
    }

    /// A key above [`key::MAX`] stands for no value, which fails every range.
    #[inline]
    pub fn probe(&self, key: u64) -> Probe {
        let (has_value, key) = (key <= key::MAX, key.min(key::MAX - 1));
        let block = self.block_of(key);
        let (bitmap, ends) = (self.bitmap((block + 1) * usize::from(has_value)), self.ends(block));
        let ends = [ends.start as u32, ends.end as u32];
        Probe { key, block: block as u32, bitmap: bitmap as u32, ends }
    }

    /// Reads words from what the next two methods will read.
    #[inline]
    pub fn words_at(&self, &Probe { bitmap, ends: [first, end], .. }: &Probe) -> u64 {
        let (bitmap, first, end) = (bitmap as usize, first as usize, end as usize);
        // A block may have no ends, so this starts one word early.
        let ends = &self.data[first - 1..end];
        let lines = match ends.len() {
            len @ ..=24 => ends[0] ^ ends[len / 2] ^ ends[len - 1],
            _ => ends.iter().step_by(8).fold(0, |sum, word| sum ^ word),
        };
        lines ^ self.data[bitmap] ^ self.data[bitmap + usize::from(self.words).min(9) - 1]
    }

    /// The first words of the bitmap of the slots that fail throughout the message's block.
    #[inline]
    pub fn failing_in_block(&self, probe: &Probe, words: usize) -> &[u64] {
        &self.data[probe.bitmap as usize..][..words]
    }

    /// Adds the other slots that fail to `failed`, and those for which keys cannot tell to `doubtful`.
    #[inline]
    pub fn fail_at_ends(&self, probe: &Probe, failed: &mut [u64], doubtful: &mut [u64]) {
        let &Probe { key, block, ends: [first, end], .. } = probe;
        let (ends, above) = (&self.data[first as usize..end as usize], (key + 1) << SLOT_BITS);
        let from = ends.partition_point(|&end| end < above);
        let failing = ends[from..].iter().take_while(|&&end| end < STOP | above);
        let to = from + failing.map(|&end| bitmap::add(failed, slot_of(end))).count();
        if key % 2 == 1 {
            // Ranges that begin at an odd key, or stop just after it, count as passed and in doubt.
            let is_tied = ends[..from].last().is_some_and(|&end| key_of(end) == key)
                | ends.get(to).is_some_and(|&end| key_of(end) == key + 1)
                | (self.data[block as usize] >> 16 == key)
                | (self.data[block as usize + 1] >> 16 == key + 1);
            if is_tied {
                self.doubt(key, doubtful);
            }
        }
    }

    #[cold]
    fn doubt(&self, key: u64, doubtful: &mut [u64]) {
        self.slots_with_ends([key, key + 1]).for_each(|slot| bitmap::add(doubtful, slot));
    }

    /// Sets `failing` to the slots that fail for each of several values, whose keys have this span.
    /// All others are in doubt.
    #[cold]
    pub fn fail_all(&self, span: Option<[u64; 2]>, failing: &mut [u64], doubtful: &mut [u64]) {
        let probe = self.probe(span.map_or(key::MISSING, |[least, _]| least));
        failing.copy_from_slice(self.failing_in_block(&probe, failing.len()));
        let Some(span) = span else { return };
        self.fail_at_ends(&probe, failing, doubtful);
        for keys in [span, [key::MAX; 2]] {
            self.slots_with_ends(keys).for_each(|slot| bitmap::remove(failing, slot));
        }
        doubtful.iter_mut().zip(self.members()).for_each(|(doubtful, own)| *doubtful |= own);
    }
}

/// How many ends a new block gets; it is split at twice as many. The number grows with the bitmaps, to
/// keep their share of the memory.
fn block_len(words: usize) -> usize {
    4 + 5 * words.isqrt()
}
