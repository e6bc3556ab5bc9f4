//! Finds parties by the hash of their name, with one read of memory.

use alloc::{vec, vec::Vec};

use crate::limits::MAX_PARTIES;

/// The low bits of a place hold one more than a party's number, and the rest are bits of its hash.
const NUMBER: u32 = (MAX_PARTIES + 1).next_power_of_two() - 1;

/// A hash table with linear probing. A general one keeps its control bytes apart from its values,
/// which costs a second cache miss, and cache misses are most of the cost of a large roster.
#[derive(Clone, Default)]
pub(crate) struct Index(Vec<u32>);

impl Index {
    /// All the parties with this hash, and seldom another.
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = u32> {
        let places = self.probes(hash).map_while(|at| self.0.get(at).filter(|place| **place != 0));
        let alike = places.filter(move |place| (**place ^ hash as u32) & !NUMBER == 0);
        alike.map(|place| (place & NUMBER) - 1)
    }

    /// Adds the next party. `hash_of` gives the hash of that one and of each earlier one.
    pub fn push(&mut self, number: u32, hash_of: impl Fn(u32) -> u64) {
        let is_full = self.0.len() * 4 <= (number as usize + 1) * 5;
        if is_full {
            self.0 = vec![0; number as usize * 7 / 4 + 16];
        }
        for number in if is_full { 0 } else { number }..=number {
            let hash = hash_of(number);
            let free = self.probes(hash).find(|at| self.0.get(*at) == Some(&0));
            if let Some(place) = free.and_then(|at| self.0.get_mut(at)) {
                *place = hash as u32 & !NUMBER | (number + 1);
            }
        }
    }

    fn probes(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let first = (((hash >> 32) * self.0.len() as u64) >> 32) as usize;
        (first..self.0.len()).chain(0..first)
    }
}
