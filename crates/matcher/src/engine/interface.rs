//! What every engine offers.

use alloc::vec::Vec;

use crate::{Filter, HeaderRef};

/// A changing set of filters that finds those which a message matches.
///
/// It is implemented by [`Index`](crate::Index) and [`ContainmentDag`](crate::ContainmentDag),
/// and cannot be implemented elsewhere.
///
/// ```
/// use cloister_matcher::{Engine, Header, Index};
///
/// let mut engine: Box<dyn Engine> = Box::new(Index::new());
/// let hot = engine.insert(&"celsius > 30".parse()?);
/// let reading = Header::new().with("celsius", 31.5)?;
///
/// let mut found = Vec::new();
/// engine.matches(reading.view(), &mut found);
/// assert_eq!(found, [hot]);
///
/// assert!(engine.remove(hot));
/// engine.matches(reading.view(), &mut found);
/// assert!(found.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Engine: sealed::Sealed {
    /// Adds a filter. An equal filter that is added again gets an id of its own.
    fn insert(&mut self, filter: &Filter) -> FilterId;

    /// Removes a filter, and tells whether it was there. A later insert reuses its id.
    fn remove(&mut self, id: FilterId) -> bool;

    /// Replaces the contents of `found` with the filters that match, each once, in no particular
    /// order. Nothing is allocated once `found` and the engine's work space have grown to fit.
    fn matches(&mut self, header: HeaderRef<'_>, found: &mut Vec<FilterId>);

    /// Roughly how many predicates the last match had to test, in the units of
    /// [`Cost::work`](crate::Cost::work). A caller with no clock can use it to bound the work that it
    /// does in one turn.
    fn last_work(&self) -> usize;

    /// The number of filters.
    fn len(&self) -> usize;

    /// Whether there are no filters.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// An upper bound on the heap bytes that the engine holds, found in constant time.
    ///
    /// It leaves out the allocator's own overhead, and the old copy of a table while that grows.
    fn memory(&self) -> usize;
}

/// Names a filter within one engine.
///
/// Ids are dense: each is less than the most filters that the engine has held at once, so
/// [`index`](Self::index) suits a vector kept beside the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FilterId(pub(super) u32);

impl FilterId {
    /// The id as a position in a vector.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<FilterId> for u32 {
    fn from(id: FilterId) -> Self {
        id.0
    }
}

impl From<u32> for FilterId {
    fn from(id: u32) -> Self {
        Self(id)
    }
}

pub(super) mod sealed {
    pub trait Sealed {}
}
