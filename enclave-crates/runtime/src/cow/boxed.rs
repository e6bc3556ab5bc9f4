//! One value that its clones share.

use alloc::sync::Arc;
use core::ops::{Deref, DerefMut};

/// A box whose value is copied when it is changed while a clone shares it.
#[derive(Clone, Debug, Default)]
pub struct CowBox<T>(Arc<T>);

impl<T> CowBox<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }

    /// The value, or a copy if a clone shares it.
    pub fn into_inner(self) -> T
    where
        T: Clone,
    {
        Arc::unwrap_or_clone(self.0)
    }
}

impl<T> Deref for CowBox<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for CowBox<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}
