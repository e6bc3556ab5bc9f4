//! A group of clauses in which each is the child of one that covers it, if there is one.
//!
//! A clause covers another if each of its ranges contains one of the other's. One parent is enough to
//! rule a clause out, and further edges would take more time to follow than they save.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{array, iter, mem};

use crate::FilterId;
use crate::engine::group::{Candidate, Group};
use crate::engine::heap::{Slab, reserve, trim, vec_bytes};
use crate::engine::key;
use crate::engine::message::Message;
use crate::engine::range::{Range, Test, kinds};

/// The most clauses in a forest.
const MAX_SLOTS: usize = 8192;
/// A change stops looking for what covers what after this many steps. A missing edge costs only time.
const STEPS: usize = 4 * MAX_SLOTS;
/// To compare two clauses' attributes is one step, and to compare their tests this many.
const COMPARISON_STEPS: usize = 32;
const EDGE_TESTS: usize = 4;

#[derive(Default)]
pub(super) struct Forest {
    /// By slot.
    vertices: Slab<Vertex>,
    roots: Vec<Edge>,
    /// The bytes of all tests and edges.
    bytes: usize,
}

struct Vertex {
    /// The tests that do not fit in its edge.
    more: Box<[Test]>,
    children: Vec<Edge>,
    filter: FilterId,
    sure: bool,
    /// The kinds of value that it tests.
    kinds: u8,
    /// `None` for a root.
    parent: Option<u16>,
    /// Where its edge is among its parent's.
    position: u16,
}

/// It holds the first tests of its vertex, so that a vertex which fails is seldom read.
#[derive(Clone, Copy)]
struct Edge {
    tests: [Test; EDGE_TESTS],
    /// How many of the tests are the clause's. The others always pass.
    len: u8,
    to: u16,
    /// A bit for each attribute that the clause tests, which several attributes may share.
    attributes: u64,
}

impl Forest {
    /// All the tests of a clause, in the order of their axes.
    fn tests<'a>(&'a self, edge: &'a Edge) -> impl Iterator<Item = &'a Test> {
        let vertex = iter::once(edge.to).filter_map(|slot| self.vertices.get(slot.into()));
        edge.tests.iter().take(edge.len.into()).chain(vertex.flat_map(|vertex| &vertex.more))
    }

    /// It is false once the steps have run out.
    fn covers(&self, wide: &Edge, narrow: &Edge, steps: &mut usize) -> bool {
        let may_cover = *steps > 0 && wide.attributes & !narrow.attributes == 0;
        *steps = steps.saturating_sub(if may_cover { COMPARISON_STEPS } else { 1 });
        may_cover && {
            let mut narrow = self.tests(narrow);
            self.tests(wide).all(|wide| narrow.any(|narrow| wide.contains(narrow)))
        }
    }

    /// Goes down from `parent` for as long as a child covers `edge`. It stops at an equal clause, so
    /// that copies of one make no chain, and then leaves no steps.
    fn narrowest(&self, mut parent: Option<u16>, edge: &Edge, steps: &mut usize) -> Option<u16> {
        while *steps > 0
            && let Some(wide) =
                self.children(parent).iter().find(|own| self.covers(own, edge, steps))
        {
            parent = Some(wide.to);
            if self.covers(edge, wide, steps) {
                *steps = 0;
            }
        }
        parent
    }

    /// Reports the vertices that pass all their tests, and tries no child of one that does not. Returns
    /// the work that this took. `queue` must have room for one more than all.
    fn descend(
        &self,
        queue: &mut [u16],
        passes: impl Fn(&Test) -> bool,
        mut report: impl FnMut(&Vertex),
    ) -> usize {
        let (mut edges, mut next, mut len, mut work) = (&self.roots[..], 0, 0, 0);
        loop {
            // Whether a test passes is hard to predict, so nothing here branches on it.
            for edge in edges {
                queue[len] = edge.to;
                len += usize::from(edge.tests.iter().fold(true, |all, test| all & passes(test)));
            }
            work += edges.len();
            let slot = queue[..len].get(next);
            let Some(vertex) = slot.and_then(|&slot| self.vertices.get(slot.into())) else {
                return work;
            };
            (next, edges, work) = (next + 1, &[], work + 1 + vertex.more.len());
            if vertex.more.iter().all(&passes) {
                edges = &vertex.children;
                report(vertex);
            }
        }
    }

    fn children(&self, parent: Option<u16>) -> &[Edge] {
        match parent {
            Some(slot) => self.vertices.get(slot.into()).map_or(&[], |vertex| &vertex.children),
            None => &self.roots,
        }
    }

    /// Changes a list of edges, and keeps the count of bytes.
    fn edit<T>(
        &mut self,
        parent: Option<u16>,
        change: impl FnOnce(&mut Vec<Edge>) -> T,
    ) -> Option<T> {
        let edges = match parent {
            Some(slot) => &mut self.vertices.get_mut(slot.into())?.children,
            None => &mut self.roots,
        };
        self.bytes -= vec_bytes(edges);
        let result = change(edges);
        trim(edges);
        self.bytes += vec_bytes(edges);
        Some(result)
    }

    fn link(&mut self, parent: Option<u16>, edge: Edge) {
        let position = self.children(parent).len() as u16;
        self.edit(parent, |edges| {
            reserve(edges, 1);
            edges.push(edge);
        });
        if let Some(vertex) = self.vertices.get_mut(edge.to.into()) {
            (vertex.parent, vertex.position) = (parent, position);
        }
    }

    /// The parent's last edge takes the place of the one that goes.
    fn unlink(&mut self, parent: Option<u16>, position: u16) {
        self.edit(parent, |edges| edges.swap_remove(position.into()));
        let moved = self.children(parent).get(usize::from(position)).map(|edge| edge.to);
        if let Some(vertex) = moved.and_then(|slot| self.vertices.get_mut(slot.into())) {
            vertex.position = position;
        }
    }
}

impl Group for Forest {
    /// The vertices that a message has reached.
    type Scratch = Vec<u16>;

    fn len(&self) -> usize {
        self.vertices.len()
    }

    fn is_full(&self) -> bool {
        self.len() == MAX_SLOTS
    }

    fn heap_bytes(&self) -> usize {
        self.vertices.heap_bytes() + self.bytes
    }

    fn scratch_bytes(queue: &Vec<u16>) -> usize {
        vec_bytes(queue)
    }

    fn insert(&mut self, filter: FilterId, ranges: &[Range], sure: bool) -> u16 {
        let more: Box<[Test]> = ranges.iter().skip(EDGE_TESTS).map(Test::new).collect();
        self.bytes += size_of_val(&*more);
        let (children, kinds) = (Vec::new(), kinds(ranges));
        let vertex = Vertex { more, children, filter, sure, kinds, parent: None, position: 0 };
        let edge = Edge {
            tests: array::from_fn(|at| ranges.get(at).map_or(Test::ALWAYS, Test::new)),
            len: ranges.len().min(EDGE_TESTS) as u8,
            to: self.vertices.insert(vertex) as u16,
            attributes: ranges.iter().fold(0, |bits, own| bits | 1 << (own.axis.attribute % 64)),
        };
        let mut steps = STEPS;
        let parent = self.narrowest(None, &edge, &mut steps);
        let siblings = self.children(parent).iter().enumerate().rev().take(steps);
        let covered = siblings.filter(|(_, other)| self.covers(&edge, other, &mut steps));
        let covered: Vec<_> = covered.map(|(position, child)| (position, *child)).collect();
        for (position, child) in covered {
            self.unlink(parent, position as u16);
            self.link(Some(edge.to), child);
        }
        self.link(parent, edge);
        edge.to
    }

    fn remove(&mut self, slot: u16, _: &[Range]) {
        let Some(vertex) = self.vertices.remove(slot.into()) else { return };
        self.bytes -= size_of_val(&*vertex.more) + vec_bytes(&vertex.children);
        self.unlink(vertex.parent, vertex.position);
        let mut steps = STEPS;
        for child in vertex.children {
            let parent = self.narrowest(vertex.parent, &child, &mut steps);
            self.link(parent, child);
        }
    }

    fn compact(&mut self, mut moved: impl FnMut(FilterId, u16, u16)) {
        if self.len() * 4 >= self.vertices.span() {
            return;
        }
        let mut before = mem::take(&mut self.vertices);
        let mut new_slots = vec![0; before.span()];
        for (old, new) in (0..).zip(&mut new_slots) {
            let Some(vertex) = before.remove(old.into()) else { continue };
            let filter = vertex.filter;
            *new = self.vertices.insert(vertex) as u16;
            moved(filter, old, *new);
        }
        let renumber = |slot: &mut u16| *slot = new_slots[usize::from(*slot)];
        self.roots.iter_mut().for_each(|edge| renumber(&mut edge.to));
        for vertex in self.vertices.values_mut() {
            vertex.parent.iter_mut().for_each(renumber);
            vertex.children.iter_mut().for_each(|edge| renumber(&mut edge.to));
        }
    }

    fn matches(
        &self,
        message: &Message<'_>,
        is_sure: bool,
        queue: &mut Vec<u16>,
        found: &mut Vec<FilterId>,
        candidates: &mut Vec<Candidate>,
    ) -> usize {
        if queue.len() <= self.len() {
            queue.resize(self.len() + 1, 0);
        }
        let keys = message.keys();
        let mut report = |vertex: &Vertex| {
            let edge = || &self.children(vertex.parent)[usize::from(vertex.position)];
            let is_settled = || self.tests(edge()).all(|test| test.is_sure(test.key(keys)));
            let passed = is_sure && (message.is_exact(vertex.kinds) || is_settled());
            match passed && vertex.sure {
                true => found.push(vertex.filter),
                false => candidates.push(Candidate { id: vertex.filter, passed }),
            }
        };
        // Keys cannot rule out an attribute that has several values.
        let may_pass = |test: &Test| test.passes(test.key(keys)) | (test.key(keys) == key::SEVERAL);
        match message.has_several {
            true => self.descend(queue, may_pass, &mut report),
            false => self.descend(queue, move |test| test.passes(test.key(keys)), &mut report),
        }
    }
}
