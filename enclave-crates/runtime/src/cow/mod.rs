//! Copy-on-write collections, for a state that is copied quickly and in little memory.
//!
//! A clone shares its contents with the original, and a later change copies only the part that it
//! touches. A service that keeps its large tables in these can implement
//! [`Service::copy_for_snapshot`](crate::Service::copy_for_snapshot) with a plain `clone`.
//!
//! ```
//! use cloister_runtime::cow::CowMap;
//!
//! let mut notes = CowMap::from_iter([("ann", 1), ("bob", 2)]);
//! let earlier = notes.clone();
//! notes.insert("ann", 3);
//! assert_eq!((notes["ann"], earlier["ann"]), (3, 1));
//! ```

mod boxed;
mod map;
mod set;

pub use boxed::CowBox;
pub use map::{CowMap, Range};
pub use set::CowSet;
