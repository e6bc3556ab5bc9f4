//! Finds an id by its key, nearly always with one cache miss.
//!
//! Subscribers choose the keys, so they can make the hashes collide. What does not fit its bucket goes
//! to an ordered map, so a lookup is at worst about as slow as that map alone would be.

use alloc::{borrow::ToOwned, collections::BTreeMap, vec, vec::Vec};
use core::mem;

use super::heap::{map_bytes, vec_bytes};

const SLOTS: usize = 7;

pub(super) trait Key: Ord + ToOwned<Owned: Ord> {
    /// Its high bits choose the bucket.
    fn tag(&self) -> u32;
}

/// It does not hold the keys of most ids, so each method takes a function that gives them.
pub(super) struct IdMap<K: Key + ?Sized> {
    buckets: Vec<Bucket>,
    spilled: BTreeMap<K::Owned, u32>,
    len: usize,
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct Bucket {
    /// Tags and ids, of which the first `used` count.
    slots: [(u32, u32); SLOTS],
    used: u32,
    /// How many of its keys are in the ordered map.
    spilled: u32,
}

impl<K: Key + ?Sized> Default for IdMap<K> {
    fn default() -> Self {
        Self { buckets: Vec::new(), spilled: BTreeMap::new(), len: 0 }
    }
}

impl<K: Key + ?Sized> IdMap<K> {
    #[inline]
    pub fn get<'k>(&self, key: &K, key_of: impl Fn(u32) -> Option<&'k K>) -> Option<u32>
    where
        K: 'k,
    {
        let tag = key.tag();
        let bucket = self.buckets.get(self.place(tag))?;
        // Which slot has the tag is hard to predict, so all are compared without a branch.
        let bit = |at: usize| u32::from(bucket.slots[at].0 == tag) << at;
        let mut tagged = (0..SLOTS).fold(0, |bits, at| bits | bit(at)) & ((1 << bucket.used) - 1);
        while let Some(&(_, id)) = bucket.slots.get(tagged.trailing_zeros() as usize) {
            if key_of(id) == Some(key) {
                return Some(id);
            }
            tagged &= tagged - 1;
        }
        if bucket.spilled > 0 { self.spilled.get(key).copied() } else { None }
    }

    /// Adds a key that it does not have.
    pub fn insert<'k>(&mut self, key: &K, id: u32, key_of: impl Fn(u32) -> Option<&'k K>)
    where
        K: 'k,
    {
        self.len += 1;
        self.resize(key_of);
        self.put(key, id);
    }

    /// Removes a key that it has under this id.
    pub fn remove<'k>(&mut self, key: &K, id: u32, key_of: impl Fn(u32) -> Option<&'k K>)
    where
        K: 'k,
    {
        let place = self.place(key.tag());
        let Some(bucket) = self.buckets.get_mut(place) else { return };
        if let Some(at) = bucket.slots().iter().position(|(_, own)| *own == id) {
            bucket.used -= 1;
            bucket.slots.swap(at, bucket.used as usize);
        } else if self.spilled.remove(key).is_some() {
            bucket.spilled -= 1;
        }
        self.len -= 1;
        self.resize(key_of);
    }

    /// Without what the spilled keys point to.
    pub fn heap_bytes(&self) -> usize {
        vec_bytes(&self.buckets) + map_bytes(&self.spilled)
    }

    #[inline]
    fn place(&self, tag: u32) -> usize {
        ((u64::from(tag) * self.buckets.len() as u64) >> 32) as usize
    }

    fn put(&mut self, key: &K, id: u32) {
        let tag = key.tag();
        let place = self.place(tag);
        let Some(bucket) = self.buckets.get_mut(place) else { return };
        match bucket.slots.get_mut(bucket.used as usize) {
            Some(slot) => (*slot, bucket.used) = ((tag, id), bucket.used + 1),
            None => {
                bucket.spilled += 1;
                self.spilled.insert(key.to_owned(), id);
            }
        }
    }

    /// Keeps between one and four ids in the average bucket.
    fn resize<'k>(&mut self, key_of: impl Fn(u32) -> Option<&'k K>)
    where
        K: 'k,
    {
        if (self.buckets.len()..=4 * self.buckets.len()).contains(&self.len) {
            return;
        }
        let old = mem::replace(&mut self.buckets, vec![Bucket::default(); self.len.div_ceil(2)]);
        let ids = old.iter().flat_map(Bucket::slots).map(|(_, id)| *id);
        for id in ids.chain(mem::take(&mut self.spilled).into_values()) {
            key_of(id).into_iter().for_each(|key| self.put(key, id));
        }
    }
}

impl Bucket {
    #[inline]
    fn slots(&self) -> &[(u32, u32)] {
        self.slots.get(..self.used as usize).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The odd keys all collide.
    impl Key for u32 {
        fn tag(&self) -> u32 {
            if self % 2 == 1 { 7 } else { self.wrapping_mul(0x9e37_79b9) }
        }
    }

    #[test]
    fn it_agrees_with_a_list_while_it_grows_and_shrinks_though_half_the_keys_collide() {
        let (keys, mut random) = (Vec::from_iter(0..2000_u32), fastrand::Rng::with_seed(1));
        let (mut map, mut has) = (IdMap::<u32>::default(), [false; 2000]);
        let key_of = |id| keys.get(id as usize);
        for share in [0.9, 0.1, 1.0, 0.0] {
            for key in (0..2000).map(|step| step * 7 % 2000) {
                let is_wanted = random.f64() < share;
                match (mem::replace(&mut has[key as usize], is_wanted), is_wanted) {
                    (false, true) => map.insert(&key, key, key_of),
                    (true, false) => map.remove(&key, key, key_of),
                    _ => {}
                }
            }
            for key in &keys {
                assert_eq!(map.get(key, key_of), has[*key as usize].then_some(*key));
            }
        }
        assert!(map.buckets.is_empty() && map.spilled.is_empty());
    }
}
