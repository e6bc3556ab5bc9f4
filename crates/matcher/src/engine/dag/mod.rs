//! The containment graph of SCBR (Pires et al., Middleware 2016).

mod forest;

use super::store::{Store, engine};

/// An engine that puts each filter below one that covers it, and skips all below one that fails.
///
/// Filters that share an equality have that as their common root. It does well when a few broad filters
/// cover many narrow ones; [`Index`](crate::Index) is faster on most loads.
///
/// ```
/// use cloister_matcher::{ContainmentDag, Engine, Header};
///
/// let mut dag = ContainmentDag::new();
/// let broad = dag.insert(&"x > 0".parse()?);
/// dag.insert(&"x > 0 AND y < 1".parse()?);
///
/// let mut found = Vec::new();
/// dag.matches(Header::new().with("x", 1)?.view(), &mut found);
/// assert_eq!(found, [broad]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct ContainmentDag(Store<forest::Forest>);

engine!(ContainmentDag);
