//! Sets of a table's slots, a bit for each.

use alloc::vec::Vec;
use core::mem;

use crate::FilterId;
use crate::engine::heap::vec_bytes;

#[inline]
pub(super) fn contains(bitmap: &[u64], slot: u16) -> bool {
    bitmap.get(usize::from(slot / 64)).is_some_and(|word| word >> (slot % 64) & 1 == 1)
}

/// Adds the slot if `condition` holds, without a branch on it.
#[inline]
pub(super) fn add_if(bitmap: &mut [u64], slot: u16, condition: bool) {
    if let Some(word) = bitmap.get_mut(usize::from(slot / 64)) {
        *word |= u64::from(condition) << (slot % 64);
    }
}

#[inline]
pub(super) fn add(bitmap: &mut [u64], slot: u16) {
    add_if(bitmap, slot, true);
}

pub(super) fn remove(bitmap: &mut [u64], slot: u16) {
    if let Some(word) = bitmap.get_mut(usize::from(slot / 64)) {
        *word &= !(1 << (slot % 64));
    }
}

#[inline]
pub(super) fn toggle(bitmap: &mut [u64], slot: u16) {
    if let Some(word) = bitmap.get_mut(usize::from(slot / 64)) {
        *word ^= 1 << (slot % 64);
    }
}

/// The positions of the bits that are set in a word.
#[inline]
pub(super) fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let position = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(position)
    })
}

pub(super) fn slots(bitmap: &[u64]) -> impl Iterator<Item = u16> {
    bitmap
        .iter()
        .enumerate()
        .flat_map(|(at, &word)| ones(word).map(move |bit| (at * 64 + bit) as u16))
}

/// Lists the filters that a bitmap selects.
///
/// A loop over each word's bits would be mispredicted at nearly every word. This goes round the words that
/// still have bits and takes a few from each, with no branch that depends on them.
#[derive(Default)]
pub(super) struct Selector {
    /// Words, their positions in the bitmap, and how many bits they have.
    pending: Vec<(u64, u32, u32)>,
}

impl Selector {
    const STEP: u32 = 6;

    #[inline(never)]
    pub fn select(
        &mut self,
        filters: &[[FilterId; 64]],
        bitmap: &[u64],
        found: &mut Vec<FilterId>,
    ) {
        if self.pending.len() < bitmap.len() {
            self.pending.resize(bitmap.len(), (0, 0, 0));
        }
        let pending = &mut self.pending[..];
        let (mut waiting, mut len, mut total) = (0, found.len(), found.len());
        for (at, &word) in (0..).zip(bitmap) {
            pending[waiting] = (word, at, 0);
            waiting += usize::from(word != 0);
        }
        for (word, _, count) in &mut pending[..waiting] {
            *count = word.count_ones();
            total += *count as usize;
        }
        found.resize(total + Self::STEP as usize, FilterId::from(0));
        let selected = &mut found[..];
        while waiting > 0 {
            for turn in 0..mem::take(&mut waiting) {
                let (mut word, at, count) = pending[turn];
                let filters = &filters[at as usize];
                // What is written beyond `len` is overwritten or cut off.
                for place in &mut selected[len..][..Self::STEP as usize] {
                    *place = filters[(word | 1 << 63).trailing_zeros() as usize];
                    word &= word.wrapping_sub(1);
                }
                len += count.min(Self::STEP) as usize;
                pending[waiting] = (word, at, count.wrapping_sub(Self::STEP));
                waiting += usize::from(count > Self::STEP);
            }
        }
        found.truncate(total);
    }

    pub fn heap_bytes(&self) -> usize {
        vec_bytes(&self.pending)
    }
}
