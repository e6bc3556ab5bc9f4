//! What a filter costs an index, judged from the filter alone.

use super::plan::Plan;
use crate::filter::program::{Node, Tree};
use crate::{Filter, TOPIC};

/// What a filter costs an [`Index`](crate::Index), as an estimate for quotas.
///
/// It depends on the filter alone. The real growth of an index depends on the filters that it has
/// already, so charging that would tell one subscriber about the others.
///
/// ```
/// use cloister_matcher::Cost;
///
/// let lookup = Cost::of(&"symbol = 'HAL'".parse()?);
/// assert!(Cost::of(&"title LIKE '%merger%'".parse()?).work > lookup.work);
/// # Ok::<(), cloister_matcher::ParseError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Bytes of heap.
    pub bytes: usize,
    /// Predicates to test for a message that the index cannot rule out.
    pub work: usize,
}

/// A test that reads a whole text, or every element of an array, counts as this many predicates.
const SCAN_WORK: usize = 16;

impl Cost {
    /// The cost of `filter`.
    pub fn of(filter: &Filter) -> Self {
        let program = filter.program();
        let Plan { clauses, exact } = Plan::of(program, &|attribute| attribute);
        let tests: usize =
            clauses.iter().map(|clause| clause.equalities.len() + clause.ranges.len()).sum();
        let keyed = clauses.iter().filter(|clause| !clause.equalities.is_empty()).count();
        let names: usize = filter.attributes().map(|name| 16 + name.len()).sum();
        let bytes = 64
            + program.heap_bytes()
            + 2 * program.pool.len()
            + names
            + 24 * (clauses.len() + tests)
            + 64 * keyed;

        let evaluation = if exact { 0 } else { program.nodes.len() + program.pool.len() / 16 };
        // A message reaches only the clauses under its own values.
        let work = 1 + (clauses.len() - keyed) + keyed / 16 + tests.saturating_sub(keyed) / 4;
        Self { bytes, work: work + evaluation + SCAN_WORK * scans(filter, program.root()) }
    }
}

/// How many of the tests in `tree` cannot be answered by looking a value up among sorted ones.
fn scans(filter: &Filter, tree: Tree<'_>) -> usize {
    match (tree.node.attribute(), tree.node) {
        (None, _) => tree.operands.map(|operand| scans(filter, operand)).sum(),
        // A message has only one topic.
        (Some(name), _)
            if matches!(tree.tests(), [Node::Topic { .. }])
                && filter.name(name) == TOPIC.as_bytes() =>
        {
            0
        }
        _ if filter.program().is_stepwise(tree.tests()) => 0,
        (_, Node::In { .. }) => 1,
        _ => tree.tests().len(),
    }
}
