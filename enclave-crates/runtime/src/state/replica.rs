//! What a replica knows about the shared log, and whether it has the turn to write.

use core::mem;

use cloister_boundary::{Action, ActionWriter};

use super::chain::Chain;
use crate::wire::protocol::{Head, Mark};

#[derive(Default)]
pub(super) struct Replica {
    pub turn: Turn,
    /// The newest head that the witness, or without one the store, has confirmed.
    pub confirmed: Head,
    /// The newest record that the store has said it has.
    pub stored: Option<Mark>,
    /// The store has not been read to its end for a while.
    pub must_look: bool,
    /// The last request to the host was for a turn, so waiting reads go first next time.
    pub has_asked: bool,
    /// The arriving records do not follow this memory, so it must be reloaded once all have come.
    pub has_diverged: bool,
    pub must_reload: bool,
}

/// Why records are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// To reach the witness's head. Later records may never be confirmed, so they are left.
    Witnessed(Head),
    /// To reach the store's head, where there is no witness.
    Check,
    /// To keep up while idle, and to find what a replica stored just before it died.
    Look,
    Turn,
}

impl Replica {
    pub fn new(chain: &Chain, has_witness: bool) -> Self {
        let confirmed = if has_witness { Head::default() } else { chain.head };
        Self { confirmed, stored: chain.mark(), ..Self::default() }
    }
}

/// The right to commit. Turns only save work: a host that gives two at once makes one replica read
/// the log again, and cannot make the log fork.
#[derive(Default)]
pub(super) struct Turn {
    pub stage: Stage,
    /// The service asked for a turn, or to keep this one, when it last ran.
    pub is_wanted: bool,
    pub is_kept: bool,
    /// A commit was refused since this was last taken.
    pub has_refused: bool,
    /// A piece of a snapshot has been written in this turn.
    pub has_piece: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Others,
    /// New work may begin. This lasts for one call, so that a busy replica lets others write.
    Open,
    /// Work that has begun goes on.
    Kept,
    /// What was done is being written.
    Ending,
}

impl Turn {
    pub fn is_awaited(&self) -> bool {
        self.is_wanted && self.stage == Stage::Others
    }

    /// Whether others should write before the next piece of a snapshot.
    pub fn is_used(&self) -> bool {
        self.has_piece && self.stage == Stage::Ending
    }

    pub fn end(&mut self, actions: &mut ActionWriter) {
        self.has_piece = false;
        if mem::take(&mut self.stage) != Stage::Others {
            actions.push(&Action::EndTurn);
        }
    }
}
