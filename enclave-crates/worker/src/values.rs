//! Collects one key's values in pages, which a call may ask for one by one. If there are too many to
//! hold, the pages are spilled.

use alloc::vec::Vec;
use core::ops::Range;

use crate::batch::{COMBINED_SHIFT, Entry};

/// A page ends with the entry that takes it past this size.
const PAGE_BYTES: usize = 32 << 10;
/// A key is spilled in steps of about this size, since each is in memory twice until it has left.
const SPILL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Values {
    /// The most that is not spilled.
    limit: usize,
    pub key: Vec<u8>,
    pub count: u64,
    /// How many more there were before `combine`.
    pub combined: u64,
    /// What they take, encoded.
    pub size: usize,
    /// The values that have not been spilled, and where each whole page of them ends.
    pub bytes: Vec<u8>,
    ends: Vec<usize>,
    /// For each page of this key, how many values it and those before it have.
    counts: Vec<u64>,
    /// The sequence numbers of this key's first page and of the next to be spilled. None is used twice.
    first: u32,
    next: u32,
}

/// Where to find a value.
pub struct PagePlace {
    pub source: PageSource,
    /// The place of the page's first value, from 1, and how many it has.
    pub first: u64,
    pub count: u64,
}

pub enum PageSource {
    /// The spill with this sequence number.
    Spilled(u32),
    /// This part of [`Values::bytes`].
    Held(Range<usize>),
}

impl Values {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, key: &[u8], entry: Entry<'_>) {
        if self.count == 0 {
            self.key.clear();
            self.key.extend_from_slice(key);
        }
        self.bytes.extend_from_slice(entry.value);
        self.size += entry.value.len();
        self.count = self.count.saturating_add(entry.number % (1 << COMBINED_SHIFT));
        self.combined = self.combined.saturating_add(entry.number >> COMBINED_SHIFT);
        if self.bytes.len() >= self.ends.last().unwrap_or(&0) + PAGE_BYTES {
            self.end_page();
        }
    }

    fn end_page(&mut self) {
        self.ends.push(self.bytes.len());
        self.counts.push(self.count);
    }

    /// How many pages have been spilled.
    #[inline]
    pub fn pages(&self) -> u32 {
        self.next - self.first
    }

    /// Whether pages should be spilled now. The last may be short, once the key `is_complete`.
    #[inline]
    pub fn is_due(&self, is_complete: bool) -> bool {
        // One value is never spilled, since that would save nothing.
        self.bytes.len() > self.limit && self.count > 1
            || self.pages() > 0 && self.bytes.len() > if is_complete { 0 } else { SPILL_BYTES }
    }

    /// Gives the first pages with their sequence numbers to `store`, and forgets their values.
    pub fn spill<E>(
        &mut self,
        mut store: impl FnMut(u32, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.ends.last() != Some(&self.bytes.len()) {
            self.end_page();
        }
        let due = self.ends.len().min(self.ends.partition_point(|end| *end < SPILL_BYTES) + 1);
        let mut start = 0;
        for end in self.ends.drain(..due) {
            store(self.next, &self.bytes[start..end])?;
            (start, self.next) = (end, self.next + 1);
        }
        self.bytes.drain(..start);
        self.ends.iter_mut().for_each(|end| *end -= start);
        Ok(())
    }

    /// The page with the value at this place, from 1.
    pub fn find(&self, place: u64) -> Option<PagePlace> {
        let page = self.counts.partition_point(|count| *count < place);
        let before = page.checked_sub(1).map_or(0, |earlier| self.counts[earlier]);
        let last = self.counts.get(page).copied().unwrap_or(self.count);
        let source = if self.pages() == 0 {
            let start = page.checked_sub(1).map_or(0, |earlier| self.ends[earlier]);
            PageSource::Held(start..self.ends.get(page).copied().unwrap_or(self.bytes.len()))
        } else {
            PageSource::Spilled(self.first + page as u32)
        };
        (place <= last).then(|| PagePlace { source, first: before + 1, count: last - before })
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.count, self.combined, self.size, self.first) = (0, 0, 0, self.next);
        self.bytes.clear();
        self.ends.clear();
        self.counts.clear();
    }
}
