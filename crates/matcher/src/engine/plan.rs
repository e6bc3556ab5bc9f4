//! Turns a filter into the clauses that the index stores: a disjunctive normal form of bounded size.
//!
//! A message that matches the filter satisfies at least one clause. Whatever the clauses cannot say, or
//! could say only at great length, is left out, and the plan is then not exact.

use alloc::{vec, vec::Vec};
use core::cmp::Ordering;

use super::range::Range;
use crate::filter::like;
use crate::filter::program::{Node, Op, Program, Quantifier, Tree};
use crate::scalar::{Kind, Scalar};

/// The most clauses that multiplying out one `AND` may make.
const MAX_PRODUCT: usize = 32;
/// The most tests in a clause.
const MAX_TESTS: usize = 24;
/// The most tests in a plan, besides one equality for each clause.
const MAX_PLAN_TESTS: usize = 1024;

pub(super) struct Plan<'p> {
    pub clauses: Vec<Clause<'p>>,
    /// Whether a message that satisfies a clause is sure to match the filter.
    pub exact: bool,
}

/// What a clause can be looked up by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookup<'p> {
    Value(Scalar<'p>),
    /// A pattern of topics. Finding it does not prove a match.
    Topic(&'p [u8]),
}

/// A conjunction of tests.
#[derive(Clone, Default)]
pub(super) struct Clause<'p> {
    pub equalities: Vec<(u32, Lookup<'p>)>,
    pub ranges: Vec<Range>,
}

impl<'p> Clause<'p> {
    fn len(&self) -> usize {
        self.equalities.len() + self.ranges.len()
    }

    fn extend(&mut self, other: &Self) {
        self.equalities.extend(&other.equalities);
        self.ranges.extend(&other.ranges);
    }

    /// One range on each axis, for all tests but the equalities that are `settled`.
    pub fn into_ranges(self, settled: impl Fn(u32, Lookup<'p>) -> bool) -> Vec<Range> {
        let mut ranges = self.ranges;
        let open =
            self.equalities.into_iter().filter(|&(attribute, value)| !settled(attribute, value));
        ranges.extend(open.map(|(attribute, lookup)| match lookup {
            Lookup::Value(value) => Range::only(attribute, value),
            Lookup::Topic(_) => Range::whole(attribute, Kind::Text),
        }));
        ranges.sort_unstable_by_key(|range| range.axis);
        ranges.dedup_by(|next, kept| {
            if next.axis == kept.axis {
                *kept = kept.intersect(*next);
            }
            next.axis == kept.axis
        });
        ranges
    }
}

impl<'p> Plan<'p> {
    /// The same program always gets the same plan, so a removal can find what an insert stored.
    /// `attribute` gives the attribute for each of the program's names.
    pub fn of(program: &'p Program, attribute: &dyn Fn(u32) -> u32) -> Self {
        let mut planner = Planner { program, attribute, exact: true, may_be_empty: false };
        let mut clauses = planner.clauses(program.root());
        if clauses.iter().map(Clause::len).sum::<usize>() > clauses.len() + MAX_PLAN_TESTS {
            planner.exact = false;
            for clause in &mut clauses {
                clause.equalities.drain(..clause.equalities.len().saturating_sub(1));
                clause.ranges.truncate(clause.equalities.is_empty().into());
            }
        }
        Self { clauses, exact: planner.exact }
    }
}

struct Planner<'p, 'f> {
    program: &'p Program,
    attribute: &'f dyn Fn(u32) -> u32,
    exact: bool,
    /// Whether the predicate in hand is true of an empty array, which has no value to look up.
    may_be_empty: bool,
}

impl<'p> Planner<'p, '_> {
    fn clauses(&mut self, tree: Tree<'p>) -> Vec<Clause<'p>> {
        if is_choice(tree) {
            return tree.operands.flat_map(|operand| self.clauses(operand)).collect();
        }
        let (mut common, mut choices) = (Clause::default(), Vec::new());
        self.gather(tree, &mut common, &mut choices);
        if common.len() == 0 && choices.len() == 1 {
            return choices.remove(0);
        }
        // Equalities narrow the search most, so they are kept first if the plan is too large.
        choices.sort_by_key(|choice| (!all_have_equality(choice), choice.len()));
        choices.iter().fold(vec![common], |clauses, choice| self.multiply(clauses, choice))
    }

    /// Sorts the parts of a conjunction into the tests that all clauses share, and the choices.
    fn gather(
        &mut self,
        tree: Tree<'p>,
        common: &mut Clause<'p>,
        choices: &mut Vec<Vec<Clause<'p>>>,
    ) {
        match tree.node {
            Node::All { .. } | Node::Each { .. } => {
                let outer = self.may_be_empty;
                self.may_be_empty |= tree.quantifier() == Quantifier::Every;
                tree.operands.for_each(|operand| self.gather(operand, common, choices));
                self.may_be_empty = outer;
            }
            _ if is_choice(tree) => choices.push(self.clauses(tree)),
            _ => self.add(tree, common),
        }
    }

    fn multiply(&mut self, clauses: Vec<Clause<'p>>, choice: &[Clause<'p>]) -> Vec<Clause<'p>> {
        // One long list adds no more than the filter's own size; it is worth that if it brings the
        // first equality.
        let brings_equality =
            clauses.len() == 1 && !all_have_equality(&clauses) && all_have_equality(choice);
        if clauses.len() * choice.len() > MAX_PRODUCT && !brings_equality {
            self.exact = false;
            return clauses;
        }
        let room = (MAX_PLAN_TESTS / choice.len().max(1)).min(MAX_TESTS);
        let pairs = clauses.iter().flat_map(|left| choice.iter().map(move |right| (left, right)));
        let product = pairs.map(|(left, right)| {
            if left.len() + right.len() > room {
                self.exact = false;
                return if brings_equality { right.clone() } else { left.clone() };
            }
            let mut both = left.clone();
            both.extend(right);
            both
        });
        product.collect()
    }

    /// Adds what a predicate demands to `clause`.
    fn add(&mut self, tree: Tree<'p>, clause: &mut Clause<'p>) {
        if clause.len() >= MAX_TESTS {
            self.exact = false;
            return;
        }
        let attribute = tree.node.attribute().map_or(0, self.attribute);
        match *tree.node {
            Node::Compare { op, ref constant, .. } => {
                let value = self.program.scalar(constant);
                let strict = !op.accepts(Ordering::Equal);
                match op {
                    Op::Equal if self.may_be_empty => {
                        clause.ranges.push(Range::only(attribute, value))
                    }
                    Op::Equal => clause.equalities.push((attribute, Lookup::Value(value))),
                    Op::Less | Op::AtMost => {
                        clause.ranges.push(Range::below(attribute, value, strict))
                    }
                    Op::Greater | Op::AtLeast => {
                        clause.ranges.push(Range::above(attribute, value, strict))
                    }
                    Op::Unequal => {
                        self.exact = false;
                        clause.ranges.push(Range::whole(attribute, value.stored_kind()));
                    }
                }
            }
            Node::Topic { negated: false, pattern, .. } if !self.may_be_empty => {
                self.exact = false;
                clause.equalities.push((attribute, Lookup::Topic(self.program.text(pattern))));
            }
            Node::Like { negated, pattern, .. } => {
                self.exact = false;
                let prefix = if negated { &[] } else { like::prefix(self.program.text(pattern)) };
                // No text has the byte 0xff, so all that starts with the prefix sorts below this.
                let beyond = [prefix, &[0xff]].concat();
                let from = Range::above(attribute, Scalar::Text(prefix), false);
                clause.ranges.push(from.intersect(Range::below(
                    attribute,
                    Scalar::Text(&beyond),
                    true,
                )));
            }
            _ => self.exact = false,
        }
    }
}

fn is_choice(tree: Tree<'_>) -> bool {
    matches!(tree.node, Node::Any { .. } | Node::In { negated: false, .. })
}

fn all_have_equality(clauses: &[Clause<'_>]) -> bool {
    clauses.iter().all(|clause| !clause.equalities.is_empty())
}
