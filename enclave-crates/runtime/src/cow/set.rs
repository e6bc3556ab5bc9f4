//! An ordered set in chunks that its clones share.

use core::{borrow::Borrow, ops::RangeBounds};

use super::map::CowMap;

/// The keys of a [`CowMap`].
#[derive(Clone, Debug)]
pub struct CowSet<K>(CowMap<K, ()>);

impl<K: Ord + Clone> CowSet<K> {
    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has this one.
    pub fn contains<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.contains_key(key)
    }

    /// Adds `key`, and says whether it is new.
    pub fn insert(&mut self, key: K) -> bool {
        self.0.insert(key, ()).is_none()
    }

    /// Takes `key` out, and says whether it was there.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.remove(key).is_some()
    }

    /// All keys, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &K> + Clone {
        self.0.keys()
    }

    /// Those within `bounds`.
    pub fn range<Q: Ord + ?Sized, R: RangeBounds<Q>>(
        &self,
        bounds: R,
    ) -> impl DoubleEndedIterator<Item = &K>
    where
        K: Borrow<Q>,
    {
        self.0.range(bounds).map(|(key, ())| key)
    }
}

impl<K> Default for CowSet<K> {
    fn default() -> Self {
        Self(CowMap::default())
    }
}
