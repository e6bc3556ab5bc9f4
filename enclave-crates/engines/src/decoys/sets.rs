//! The decoys of recent searches. If a repeated query got others, it would be the only one that the
//! engine saw both times.

use alloc::string::String;

use cloister_runtime::cow::CowMap;
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use super::counts::Counts;
use crate::{limits::MAX_SET_BYTES, query::Query};

/// What a set takes beyond its text, in two maps whose nodes may be half empty.
const SET_OVERHEAD: usize = 256;

/// The decoys of one user's query. It does not hold the query.
#[derive(Clone, Serialize, Deserialize)]
pub struct Set {
    /// A hash of the user's secret and the query.
    pub(super) key: Bytes32,
    /// One decoy on each line. The first `made` of them were made for this set.
    pub(super) lines: String,
    pub(super) made: u8,
    /// Its user's address had not yet filled its share of the history.
    pub(super) is_within_share: bool,
}

#[derive(Clone, Default)]
pub struct Sets {
    /// Those beyond their user's share, and those within it. A flood from one address fills only the first.
    queues: [Queue; 2],
    /// The queue and the number of each set.
    places: CowMap<Bytes32, (bool, u64)>,
    added: u64,
}

#[derive(Clone, Default)]
struct Queue {
    /// By number, the least recently used first.
    sets: CowMap<u64, Set>,
    bytes: usize,
}

impl Set {
    /// The decoys.
    pub fn decoys(&self) -> impl Iterator<Item = Query> {
        self.lines.lines().filter_map(Query::verbatim)
    }

    pub(super) fn made(&self) -> impl Iterator<Item = &str> {
        self.lines.lines().take(self.made.into())
    }

    fn bytes(&self) -> usize {
        self.lines.len() + SET_OVERHEAD
    }
}

impl Sets {
    pub fn get(&self, key: &Bytes32) -> Option<&Set> {
        let (queue, number) = self.places.get(key)?;
        self.queues[usize::from(*queue)].sets.get(number)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Set> {
        self.queues.iter().flat_map(|queue| queue.sets.values())
    }

    /// Adds a set, or marks it as just used, and drops the oldest if there is no room.
    pub fn insert(&mut self, set: Set, counts: &mut Counts) {
        set.made().for_each(|decoy| counts.add(decoy));
        self.remove(set.key, counts);
        self.added += 1;
        let which = usize::from(set.is_within_share);
        self.places.insert(set.key, (set.is_within_share, self.added));
        let queue = &mut self.queues[which];
        queue.bytes += set.bytes();
        queue.sets.insert(self.added, set);
        while self.queues[which].bytes > MAX_SET_BYTES
            && let Some((_, oldest)) = self.queues[which].sets.iter().next()
        {
            self.remove(oldest.key, counts);
        }
    }

    fn remove(&mut self, key: Bytes32, counts: &mut Counts) {
        let Some((queue, number)) = self.places.remove(&key) else { return };
        let queue = &mut self.queues[usize::from(queue)];
        if let Some(set) = queue.sets.remove(&number) {
            queue.bytes -= set.bytes();
            set.made().for_each(|decoy| counts.remove(decoy));
        }
    }
}
