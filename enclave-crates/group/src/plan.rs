//! The second stage of a change: decides which partitions give way to how many, and makes those.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use core::ops::Range;

use cloister_ibbe::{MasterKey, Receivers};
use cloister_runtime::{Refusal, codec::encode};
use serde_bytes::ByteArray;

use crate::{
    group::{Group, Partition, failure},
    metadata::{self, Action},
    names::{Names, Packer, Reader, shared},
    sizing::Layout,
    state::Splice,
};

/// The members that some neighbouring partitions are to have between them.
pub(crate) struct Run {
    replaces: Range<usize>,
    lists: VecDeque<Names>,
    count: usize,
    /// P for them all, if it is known.
    product: Option<Receivers>,
}

impl Run {
    pub fn new(replaces: Range<usize>, lists: Vec<Names>, product: Option<Receivers>) -> Self {
        Self { count: lists.iter().map(Names::len).sum(), replaces, lists: lists.into(), product }
    }

    /// Partitions that the change has not touched.
    fn untouched(group: &Group, range: Range<usize>) -> Self {
        let partitions = group.partitions.get(range.clone()).unwrap_or_default();
        Self::new(range, partitions.iter().map(|old| old.members().clone()).collect(), None)
    }

    /// Into how many partitions it is cut. That is never more than it had, if those can hold it.
    fn pieces(&self, size: usize) -> usize {
        let (had, packed) = (self.replaces.len(), Layout::packed(self.count, size).partitions);
        if self.count <= had * size { packed.min(had) } else { packed }
    }

    fn then(mut self, mut next: Self) -> Self {
        self.lists.append(&mut next.lists);
        let (replaces, count) = (self.replaces.start..next.replaces.end, self.count + next.count);
        Self { replaces, lists: self.lists, count, product: None }
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    pub splices: Vec<Splice>,
    /// How many partitions the group will have.
    pub partitions: usize,
    pub repartitions: bool,
    /// The most members in a partition, from this version on.
    pub size: usize,
    runs: VecDeque<Run>,
    /// The run being cut: its members, how many of them and of its pieces are left, and the name before the next.
    members: Reader,
    left: usize,
    pieces: usize,
    last: Vec<u8>,
}

impl Plan {
    /// For a group that will have `members`. `resize` is told what the change comes to at the
    /// present size, and gives the size to use.
    pub fn new(
        action: Action,
        group: &Group,
        edited: Vec<Run>,
        members: usize,
        resize: impl FnOnce(Layout) -> usize,
    ) -> Self {
        let made = |runs: &[Run], size| runs.iter().map(|run| run.pieces(size)).sum::<usize>();
        let after = |runs: &[Run], size| {
            let old = runs.iter().map(|run| run.replaces.len()).sum::<usize>();
            group.partitions.len() - old + made(runs, size)
        };
        let (mut runs, size) = (joined(edited), (group.summary.partition_size as usize).max(1));
        let edited = Layout { size, partitions: after(&runs, size), made: made(&runs, size) };
        let packed = Layout::packed(members, size);
        let renews_all = matches!(action, Action::Rekey | Action::Rotate);
        let is_sparse = packed.partitions < edited.partitions
            && match action {
                Action::Remove | Action::Revoke | Action::Sync => {
                    3 * packed.partitions <= 2 * edited.partitions
                }
                _ => renews_all,
            };
        let size = resize(if is_sparse || renews_all { packed } else { edited });
        let repartitions = is_sparse || size != edited.size && action != Action::Create;
        if repartitions || renews_all {
            let mut all = Run::untouched(group, 0..0);
            for run in runs {
                let between = Run::untouched(group, all.replaces.end..run.replaces.start);
                all = all.then(between).then(run);
            }
            let rest = Run::untouched(group, all.replaces.end..group.partitions.len());
            runs = [all.then(rest)].into();
        } else {
            runs = with_overflow_merged(runs, group, size);
        }
        let splices = runs.iter().map(|run| Splice {
            start: run.replaces.start as u32,
            removed: run.replaces.len() as u32,
            added: run.pieces(size) as u32,
        });
        let (splices, partitions) = (splices.collect(), after(&runs, size));
        runs.retain(|run| run.count > 0);
        Self { splices, partitions, repartitions, size, runs: runs.into(), ..Self::default() }
    }

    /// The next new partition, with a fresh k. Each run is cut into equal parts.
    pub fn next(
        &mut self,
        group: &Group,
        version: u64,
        master: &MasterKey,
    ) -> Result<Option<Partition>, Refusal> {
        let (bound, known) = if self.left > 0 {
            // The shortest prefix that tells it from the name before keeps the head small.
            let first = self.members.peek().map(|member| member.name).unwrap_or_default();
            (first.iter().take(shared(first.iter(), self.last.iter()) + 1).copied().collect(), None)
        } else if let Some(run) = self.runs.pop_front() {
            self.pieces = run.pieces(self.size);
            let Run { replaces, lists, count, product } = run;
            (self.members, self.left) = (Reader::new(lists), count);
            let bound = group.partitions.get(replaces.start).map(|old| old.bound.to_vec());
            (bound.unwrap_or_default(), product.filter(|_| self.pieces == 1))
        } else {
            return Ok(None);
        };
        let count = self.left.div_ceil(self.pieces);
        (self.left, self.pieces) = (self.left - count, self.pieces - 1);
        let (is_known, mut packer) = (known.is_some(), Packer::default());
        let mut product = known.unwrap_or_else(|| master.receivers([]));
        for _ in 0..count {
            let Some(member) = self.members.peek() else { break };
            if !is_known {
                master.include(&mut product, &member.identity());
            }
            packer.push(member);
            self.members.advance();
        }
        self.last = packer.last().into();
        let (header, key) = master.encrypt(&product).map_err(|_| failure())?;
        let public = metadata::Partition {
            header: ByteArray::new(header.to_bytes()),
            members: packer.take(),
        };
        Ok(Some(Partition {
            bound: Vec::into(bound),
            version,
            product: Box::new(product.to_bytes()),
            key: Box::new((*key.expose()).into()),
            hash: metadata::hash(&encode(&public)),
            public,
            wrapped: Default::default(),
            sent_in: Default::default(),
            lapsed: 0,
        }))
    }
}

/// Neighbours that both get a new key anyway may as well be packed together.
fn joined(edited: Vec<Run>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for run in edited {
        let run = match runs.pop_if(|last| last.replaces.end == run.replaces.start) {
            Some(last) => last.then(run),
            None => run,
        };
        runs.push(run);
    }
    runs
}

/// A run that overflows takes in its emptier neighbour, if that saves a partition. Splits alone
/// would leave so many half empty that every few removals would repartition the group.
fn with_overflow_merged(edited: Vec<Run>, group: &Group, size: usize) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for run in edited {
        let (Range { start, end }, needed) = (run.replaces.clone(), run.pieces(size));
        // Joined runs have a partition between them, which the earlier may have taken.
        let before = start
            .checked_sub(1)
            .filter(|_| runs.last().is_none_or(|last| last.replaces.end < start));
        let neighbours = before.into_iter().chain([end]);
        let emptier = neighbours
            .filter_map(|index| Some((group.partitions.get(index)?.members().len(), index)))
            .min()
            .filter(|(count, _)| needed > run.replaces.len() && run.count + count <= needed * size);
        runs.push(match emptier {
            Some((_, index)) if index < start => Run::untouched(group, index..start).then(run),
            Some(_) => run.then(Run::untouched(group, end..end + 1)),
            None => run,
        });
    }
    runs
}
