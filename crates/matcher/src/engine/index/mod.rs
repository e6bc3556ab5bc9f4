//! The default engine. Its groups make their tests together on bitmaps (`table`), with a `column` for
//! each attribute that many clauses test and a `list` for the rest.

mod bitmap;
mod column;
mod list;
mod table;

pub(super) use table::Table;

use super::store::{Store, engine};

/// The default engine. It looks filters up by their equalities, and tests their ranges on bitmaps.
///
/// `=`, `IN`, `<`, `<=`, `>`, `>=`, `BETWEEN`, `MATCHES` and the fixed start of a `LIKE` pattern narrow
/// the search. Other predicates are evaluated for the filters that remain. See
/// [`Engine`](crate::Engine) for an example.
#[derive(Default)]
pub struct Index(Store<Table>);

engine!(Index);
