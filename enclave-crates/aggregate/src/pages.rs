//! An array that grows a page at a time.

use alloc::vec::Vec;

use cloister_runtime::cow::CowBox;

/// An array for what a service keeps of each [`Party`](crate::Party). Every index has a value, which
/// is the default until it is set.
///
/// It grows a page at a time, and a page in which nothing was set takes no memory. A `Vec` that
/// doubles would need up to three times its contents, and an enclave's heap is fixed. A clone shares
/// each page until that is changed.
#[derive(Clone, Default)]
pub struct Pages<T, const PAGE: usize = 128>(Vec<Option<CowBox<[T; PAGE]>>>);

impl<T: Clone + Default, const PAGE: usize> Pages<T, PAGE> {
    /// The value at `index`.
    pub fn get(&self, index: usize) -> T
    where
        T: Copy,
    {
        self.borrow(index).copied().unwrap_or_default()
    }

    /// The value at `index`, unless nothing on its page has been set.
    pub fn borrow(&self, index: usize) -> Option<&T> {
        self.0.get(index / PAGE)?.as_ref()?.get(index % PAGE)
    }

    /// Changes the value at `index`.
    pub fn update(&mut self, index: usize, change: impl FnOnce(&mut T)) {
        if self.0.len() <= index / PAGE {
            self.0.resize_with(index / PAGE + 1, || None);
        }
        let new = || CowBox::new(core::array::from_fn(|_| T::default()));
        if let Some(page) = self.0.get_mut(index / PAGE)
            && let Some(value) = page.get_or_insert_with(new).get_mut(index % PAGE)
        {
            change(value);
        }
    }
}
