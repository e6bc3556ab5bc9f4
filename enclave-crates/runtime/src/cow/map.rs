//! An ordered map in chunks that its clones share.

use alloc::{
    collections::{BTreeMap, btree_map},
    vec::Vec,
};
use core::{
    borrow::Borrow,
    iter::{Chain, FlatMap},
    mem,
    ops::{
        Bound::{Excluded, Included, Unbounded},
        DerefMut, Index, RangeBounds,
    },
};

use super::boxed::CowBox;

/// The most entries in a chunk, and the fewest in any but the first. Without the second limit,
/// removals could leave a whole chunk's memory behind each entry.
const MOST: usize = 128;
const FEWEST: usize = 32;

type Chunk<K, V> = CowBox<BTreeMap<K, V>>;

/// A [`BTreeMap`] whose clone copies one key in every 32 or more, and no value.
///
/// The first change after a clone copies up to 128 neighbouring entries. So put large values in a
/// [`CowBox`].
#[derive(Clone, Debug)]
pub struct CowMap<K, V> {
    first: Chunk<K, V>,
    /// By the least key that each may hold.
    later: BTreeMap<K, Chunk<K, V>>,
    len: usize,
}

/// Entries of a [`CowMap`], in the order of their keys.
#[derive(Clone)]
pub struct Range<'a, K, V>(Chunks<'a, K, V>);

type Chunks<'a, K, V> = Chain<Chain<Part<'a, K, V>, Whole<'a, K, V>>, Part<'a, K, V>>;
type Part<'a, K, V> = btree_map::Range<'a, K, V>;
type Whole<'a, K, V> = FlatMap<Part<'a, K, Chunk<K, V>>, btree_map::Iter<'a, K, V>, Open<'a, K, V>>;
type Open<'a, K, V> = fn((&'a K, &'a Chunk<K, V>)) -> btree_map::Iter<'a, K, V>;

impl<K: Ord + Clone, V: Clone> CowMap<K, V> {
    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The value at `key`.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.chunk(key).get(key)
    }

    /// The same, with the key as it is stored.
    pub fn get_key_value<Q: Ord + ?Sized>(&self, key: &Q) -> Option<(&K, &V)>
    where
        K: Borrow<Q>,
    {
        self.chunk(key).get_key_value(key)
    }

    /// Whether it has a value at `key`.
    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    /// The value at `key`, to be changed.
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        chunk_mut(&mut self.first, &mut self.later, key).get_mut(key)
    }

    /// The same. If there is none, `new` makes it.
    pub fn get_or_insert_with(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        self.make_room(&key);
        chunk_mut(&mut self.first, &mut self.later, &key).entry(key).or_insert_with(|| {
            self.len += 1;
            new()
        })
    }

    /// Sets the value at `key`, and returns the one that was there.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.make_room(&key);
        let old = chunk_mut(&mut self.first, &mut self.later, &key).insert(key, value);
        self.len += usize::from(old.is_none());
        old
    }

    /// Takes the value at `key` out.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.remove_entry(key).map(|(_, value)| value)
    }

    /// The same, with the key as it was stored.
    pub fn remove_entry<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<(K, V)>
    where
        K: Borrow<Q>,
    {
        let found = self.later.range_mut::<Q, _>((Unbounded, Included(key))).next_back();
        let (least, chunk) = found.map_or((None, &mut self.first), |(at, own)| (Some(at), own));
        let removed = chunk.remove_entry(key)?;
        self.len -= 1;
        if let Some(least) = least.filter(|_| chunk.len() < FEWEST).cloned() {
            let rest = mem::take(&mut **chunk);
            self.later.remove::<K>(&least);
            self.len -= rest.len();
            self.extend(rest);
        }
        Some(removed)
    }

    /// Takes out the entries that `is_meant` picks.
    pub fn extract_if(&mut self, is_meant: impl Fn(&V) -> bool) -> impl Iterator<Item = (K, V)> {
        let keys = self.iter().filter(|(_, value)| is_meant(value)).map(|(key, _)| key.clone());
        Vec::from_iter(keys).into_iter().filter_map(|key| self.remove_entry(&key))
    }

    /// The entries whose keys are within `bounds`.
    pub fn range<Q: Ord + ?Sized, R: RangeBounds<Q>>(&self, bounds: R) -> Range<'_, K, V>
    where
        K: Borrow<Q>,
    {
        let bounds = (bounds.start_bound(), bounds.end_bound());
        let (head, after) = match bounds.0 {
            Included(key) | Excluded(key) => (self.chunk(key), Excluded(key)),
            Unbounded => (&*self.first, Unbounded),
        };
        let until = if let Excluded(key) = bounds.1 { Included(key) } else { bounds.1 };
        let mut between = self.later.range::<Q, _>((after, until));
        let tail = between.next_back().map(|(_, chunk)| chunk.range::<Q, _>(bounds));
        let whole = between.flat_map((|(_, chunk)| chunk.iter()) as Open<'_, K, V>);
        Range(head.range::<Q, _>(bounds).chain(whole).chain(tail.unwrap_or_default()))
    }

    /// All entries.
    pub fn iter(&self) -> Range<'_, K, V> {
        self.range::<K, _>(..)
    }

    /// All keys, in order.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> + Clone {
        self.iter().map(|(key, _)| key)
    }

    /// All values, in the order of their keys.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// The same, to be changed. It copies all that a clone shares.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        let chunks = [&mut self.first].into_iter().chain(self.later.values_mut());
        chunks.flat_map(|chunk| chunk.values_mut())
    }

    fn chunk<Q: Ord + ?Sized>(&self, key: &Q) -> &BTreeMap<K, V>
    where
        K: Borrow<Q>,
    {
        let found = self.later.range::<Q, _>((Unbounded, Included(key))).next_back();
        found.map_or(&self.first, |(_, chunk)| chunk)
    }

    /// Halves the chunk of `key` if it is full.
    fn make_room(&mut self, key: &K) {
        let chunk = chunk_mut(&mut self.first, &mut self.later, key);
        if chunk.len() >= MOST
            && let Some(middle) = chunk.keys().nth(MOST / 2).cloned()
        {
            let upper = CowBox::new(chunk.split_off(&middle));
            self.later.insert(middle, upper);
        }
    }
}

fn chunk_mut<'a, K: Ord + Clone + Borrow<Q>, V: Clone, Q: Ord + ?Sized>(
    first: &'a mut Chunk<K, V>,
    later: &'a mut BTreeMap<K, Chunk<K, V>>,
    key: &Q,
) -> &'a mut BTreeMap<K, V> {
    let found = later.range_mut::<Q, _>((Unbounded, Included(key))).next_back();
    found.map_or(first, |(_, chunk)| chunk).deref_mut()
}

impl<K, V> Default for CowMap<K, V> {
    fn default() -> Self {
        Self { first: CowBox::default(), later: BTreeMap::new(), len: 0 }
    }
}

impl<K: Ord + Clone, V: Clone> Extend<(K, V)> for CowMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| drop(self.insert(key, value)));
    }
}

impl<K: Ord + Clone, V: Clone> FromIterator<(K, V)> for CowMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}

impl<K: Ord + Clone + Borrow<Q>, V: Clone, Q: Ord + ?Sized> Index<&Q> for CowMap<K, V> {
    type Output = V;

    fn index(&self, key: &Q) -> &V {
        &self.chunk(key)[key]
    }
}

impl<'a, K: Ord + Clone, V: Clone> IntoIterator for &'a CowMap<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = Range<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, K, V> Iterator for Range<'a, K, V> {
    type Item = (&'a K, &'a V);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl<K, V> DoubleEndedIterator for Range<'_, K, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.next_back()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_and_each_of_its_clones_agree_with_a_plain_one_as_it_grows_and_shrinks() {
        let (mut map, mut plain) = (CowMap::default(), BTreeMap::new());
        let (mut clones, mut seed) = (Vec::new(), 1u64);
        for step in 0..60_000u64 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (key, is_growing) = ((seed >> 33) % 3000, step / 10_000 % 2 == 0);
            match (seed >> 60, is_growing) {
                (0, _) => {
                    *map.get_or_insert_with(key, || 7) += 1;
                    *plain.entry(key).or_insert(7) += 1;
                }
                (1, _) => {
                    let values = map.get_mut(&key).into_iter().chain(plain.get_mut(&key));
                    values.for_each(|value| *value = step);
                }
                (4.., true) => assert_eq!(map.insert(key, step), plain.insert(key, step)),
                _ => assert_eq!(map.remove(&key), plain.remove(&key)),
            }
            assert_eq!((map.len(), map.get(&key)), (plain.len(), plain.get(&key)));
            if step % 200 == 0 {
                clones.push((map.clone(), plain.clone()));
                assert!(map.later.values().all(|own| (FEWEST..=MOST).contains(&own.len())));
                let edge = map.later.keys().next().copied().unwrap_or(key);
                for (from, to) in [(key, key), (key, key + 700), (edge, edge), (0, edge)] {
                    assert!(map.range(from..to).eq(plain.range(from..to)));
                    assert!(map.range(from..=to).rev().eq(plain.range(from..=to).rev()));
                    let after = (Excluded(from), Unbounded);
                    assert!(map.range(after).eq(plain.range(after)));
                }
            }
        }
        let odd = |value: &u64| value % 2 == 1;
        assert!(map.extract_if(odd).eq(plain.extract_if(.., |_, value| odd(value))));
        map.values_mut().chain(plain.values_mut()).for_each(|value| *value += 1);
        clones.push((map, plain));
        assert!(clones.iter().all(|(map, plain)| map.iter().eq(plain)));
    }
}
