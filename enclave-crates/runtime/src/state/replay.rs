//! Rebuilds the state from the records that the host hands back, and checks each one.

use alloc::vec::Vec;

use cloister_seal::Key;
use zeroize::Zeroizing;

use super::{
    chain::{self, Chain, Part, Record},
    machine::{State, StateMachine},
};
use crate::{
    failure::Failure,
    identity::root::Unsealed,
    wire::protocol::{Head, Mark},
};

/// A log being read.
pub(crate) struct Replay<S> {
    /// The candidate keys. Only those that include the key of the last record are kept.
    roots: Vec<Unsealed>,
    /// The generation and the log key of the last record.
    key: Option<(u32, Key)>,
    chain: Chain,
    state: State<S>,
    has_snapshot: bool,
    /// A head to look out for, and whether the log has passed through it.
    sought: Option<Head>,
    found: bool,
}

/// A log that was read to its end.
pub(crate) struct Replayed<S> {
    /// The key of the last record.
    pub key: Unsealed,
    /// Later keys, under which nothing in this log is written, the latest first. The host may have
    /// paired them with an old or forged log, so they must never be handed over or written under.
    pub newer: Vec<Unsealed>,
    pub(super) chain: Chain,
    pub state: State<S>,
    /// The sought head is this log's head or one of its ancestors.
    pub found: bool,
}

impl<S: StateMachine> Replay<S> {
    pub fn new(roots: Vec<Unsealed>, state: State<S>, sought: Option<Head>) -> Self {
        Self {
            roots,
            key: None,
            chain: Chain::default(),
            state,
            has_snapshot: false,
            sought,
            found: false,
        }
    }

    /// The position to load next; 0 asks for the first record that is kept.
    pub fn next_position(&self) -> u64 {
        if self.chain.head.position == 0 { 0 } else { self.chain.head.position + 1 }
    }

    pub fn record(&mut self, position: u64, sealed: &[u8]) -> Result<(), Failure> {
        let is_first = self.chain.head.position == 0;
        if !is_first && position != self.next_position() {
            return Err(Failure::BrokenChain(position));
        }
        let plaintext = self.open(position, sealed)?;
        let unreadable = |error| Failure::Unreadable(position, error);
        let record = Record::decode(&plaintext).map_err(unreadable)?;
        if !is_first && record.previous != self.chain.head.hash {
            return Err(Failure::BrokenChain(position));
        }
        match (&record.part, self.has_snapshot) {
            (Part::Changes, true) => self.state.replay(record.entries).map_err(unreadable)?,
            // A later snapshot, whole or cut short by a crash, adds nothing to the state.
            (Part::Snapshot { .. }, true) => {}
            (Part::Snapshot { first, last }, false) if first.is_some() == is_first => {
                if let Some(runs) = first {
                    self.chain.runs.0 = runs.clone();
                }
                self.state.replay(record.entries).map_err(unreadable)?;
                self.chain.snapshot_bytes += sealed.len();
                self.has_snapshot = *last;
            }
            // The snapshot's last pieces hold these changes again.
            (Part::Changes, false) if !is_first => {}
            (_, false) => return Err(Failure::NoSnapshot),
        }
        self.chain.advance(position, &record, sealed);
        self.found |= self.sought == Some(self.chain.head);
        Ok(())
    }

    /// Opens a record under the key of the one before, or under a later key.
    fn open(&mut self, position: u64, sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>, Failure> {
        let mut failure = Failure::NoKey;
        if let Some((_, key)) = &self.key {
            match chain::open(key, position, sealed) {
                Ok(plaintext) => return Ok(plaintext),
                Err(error) => failure = error,
            }
        }
        let least = self.key.as_ref().map_or(0, |(generation, _)| generation + 1);
        let mut candidates = self.roots.iter().flat_map(|Unsealed { root, .. }| {
            (least..=root.generation()).rev().map(move |generation| (root, generation))
        });
        let found = candidates.find_map(|(root, generation)| {
            let opened = chain::open(&root.log_key_of(generation)?, position, sealed);
            Some((root.as_of(generation), opened.map_err(|error| failure = error).ok()?))
        });
        drop(candidates);
        let (root, plaintext) = found.ok_or(failure)?;
        let root = root?;
        self.roots.retain(|candidate| candidate.root.includes(&root));
        self.key = Some((root.generation(), root.log_key));
        Ok(plaintext)
    }

    pub fn finish(self) -> Result<Replayed<S>, Failure> {
        let Self { mut roots, key, chain, state, has_snapshot, found, .. } = self;
        let (Some(first), Some((generation, _))) = (roots.first(), key) else {
            return Err(Failure::NoLog);
        };
        if !has_snapshot {
            return Err(Failure::NoSnapshot);
        }
        let key = Unsealed { root: first.root.as_of(generation)?, ..*first };
        roots.retain(|candidate| candidate.root.generation() > generation);
        Ok(Replayed { key, newer: roots, chain, state, found })
    }
}

impl<S> Replayed<S> {
    pub fn head(&self) -> Head {
        self.chain.head
    }

    /// Whether the record at `mark` is in this log; `None` if it is too old to tell.
    pub fn holds(&self, mark: Mark) -> Option<bool> {
        self.chain.holds(mark)
    }

    pub fn epoch(&self) -> u64 {
        self.chain.epoch
    }

    /// Whether nothing but the first record of this epoch has been written. Only then may the
    /// witness not have heard of the epoch yet.
    pub fn is_at_epoch_start(&self, start: Head) -> bool {
        self.chain.head.position <= start.position.saturating_add(1)
    }
}
