//! Engines, which match one message against many filters.
//!
//! Both turn a filter into a few clauses (`plan`) and sort those by one of their equalities
//! (`partition`); `store` holds it all. They differ in how a `group` of clauses makes its other tests.
//!
//! Subscribers choose the names and constants, so every map here is ordered, or falls back on one that
//! is: there is no hash to flood.

mod cost;
mod dag;
mod group;
mod heap;
mod id_map;
mod index;
mod interface;
mod interner;
mod key;
mod message;
mod names;
mod partition;
mod plan;
mod range;
mod store;
mod vocabulary;

pub use cost::Cost;
pub use dag::ContainmentDag;
pub use index::Index;
pub use interface::{Engine, FilterId};
