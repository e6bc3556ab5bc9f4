//! Containers that waste little of an enclave's fixed heap, and functions that measure them.

use alloc::{collections::BTreeMap, vec::Vec};
use core::mem;

pub(super) fn vec_bytes<T>(vec: &Vec<T>) -> usize {
    vec.capacity() * size_of::<T>()
}

/// An upper bound. A node of the standard B-tree has room for 11 entries, and all but the root hold at
/// least 5; so at most one node in six is an inner one, which has 12 pointers more.
pub(super) fn map_bytes<K, V>(map: &BTreeMap<K, V>) -> usize {
    let node = 16 + 11 * (size_of::<K>() + size_of::<V>());
    let nodes = 1 + map.len() / 5;
    nodes * node + nodes.div_ceil(6) * 12 * size_of::<usize>()
}

/// Makes room for `more` items, growing by an eighth where `Vec` would double.
pub(super) fn reserve<T>(vec: &mut Vec<T>, more: usize) {
    if vec.capacity() - vec.len() < more {
        vec.reserve_exact(more.max(vec.len() / 8));
    }
}

/// Frees the spare capacity of a vector that is less than half full.
pub(super) fn trim<T>(vec: &mut Vec<T>) {
    if vec.len() * 2 < vec.capacity() {
        vec.shrink_to(vec.len() + vec.len() / 8);
    }
}

/// Reads words that will be needed soon. With no branch between them, their cache misses overlap.
#[inline]
pub(super) fn prefetch(words: impl Iterator<Item = u64>) {
    core::hint::black_box(words.fold(0, |sum, word| sum ^ word));
}

/// Values under dense ids, which are reused.
pub(super) struct Slab<T> {
    entries: Vec<Entry<T>>,
    /// The head of the list of free entries, which ends at `entries.len()`.
    free: u32,
    len: usize,
}

enum Entry<T> {
    Used(T),
    Free { next: u32 },
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), free: 0, len: 0 }
    }
}

impl<T> Slab<T> {
    /// The id that the next insert will return.
    pub fn next_id(&self) -> u32 {
        self.free
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let id = self.free;
        if let Some(entry) = self.entries.get_mut(id as usize) {
            if let Entry::Free { next } = mem::replace(entry, Entry::Used(value)) {
                self.free = next;
            }
        } else {
            reserve(&mut self.entries, 1);
            self.entries.push(Entry::Used(value));
            self.free += 1;
        }
        self.len += 1;
        id
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        self.get(id)?;
        let entry =
            mem::replace(self.entries.get_mut(id as usize)?, Entry::Free { next: self.free });
        self.free = id;
        self.len -= 1;
        if let Entry::Used(value) = entry { Some(value) } else { None }
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        if let Entry::Used(value) = self.entries.get(id as usize)? { Some(value) } else { None }
    }

    #[inline]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        if let Entry::Used(value) = self.entries.get_mut(id as usize)? { Some(value) } else { None }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Above every id that it has given out.
    pub fn span(&self) -> usize {
        self.entries.len()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let entries = self.entries.iter_mut();
        entries.filter_map(|entry| if let Entry::Used(value) = entry { Some(value) } else { None })
    }

    /// The slab's own bytes, without what its values point to.
    pub fn heap_bytes(&self) -> usize {
        vec_bytes(&self.entries)
    }
}
