//! How a replica keeps up with a log that others write too.
//!
//! A round ends with this replica's head confirmed as the newest: by the witness, or with none by
//! the store. Others' records are applied only to a memory that has no change of its own. If a record
//! does not fit, the replica drops its memory and reads the log again with all the checks of a start.

use core::mem;

use cloister_boundary::{Action, ActionWriter};

use super::{
    chain::{Part, Record},
    journal::{Journal, Step},
    machine::{State, StateMachine},
    replica::{Goal, Stage},
};
use crate::{
    failure::Failure,
    wire::protocol::{Head, Mark},
};

impl Journal {
    /// Asks the host for the next write, check or turn. `has_arrivals` says that requests wait for a check.
    pub fn begin_step(
        &mut self,
        has_arrivals: bool,
        is_compacting: bool,
        actions: &mut ActionWriter,
    ) -> Result<(), Failure> {
        if let Some(replica) = &mut self.replica
            && self.step == Step::Idle
            && !(self.must_write || self.must_check)
        {
            if replica.turn.stage == Stage::Ending && !is_compacting {
                replica.turn.end(actions);
            }
            let has_asked = mem::take(&mut replica.has_asked);
            if replica.must_look && replica.turn.stage == Stage::Others {
                replica.has_asked = has_asked;
                self.read_on(Goal::Look, actions);
            } else if replica.turn.is_awaited() && !(has_asked && has_arrivals) {
                replica.has_asked = true;
                self.step = Step::Following(Goal::Turn);
                actions.push(&Action::Follow { from: self.chain.head.position + 1, turn: true });
            } else {
                self.must_check = has_arrivals;
            }
        } else if self.replica.is_none() && self.step == Step::Idle {
            self.must_check |= has_arrivals;
        }
        self.begin_round(actions)
    }

    pub fn is_replica(&self) -> bool {
        self.replica.is_some()
    }

    /// Asks for a round, so that a witness states the time.
    pub fn ask_time(&mut self) {
        self.must_check |= self.witness.is_some();
    }

    /// Asks that the shared log be read to its end soon.
    pub fn look(&mut self) {
        self.replica.iter_mut().for_each(|replica| replica.must_look = true);
    }

    pub fn is_idle(&self) -> bool {
        self.step == Step::Idle
    }

    /// Ends the step under way, once all that waited for it has been taken back.
    pub fn abandon_step(&mut self) {
        self.step = Step::Idle;
    }

    pub fn must_reload(&self) -> bool {
        self.replica.as_ref().is_some_and(|replica| replica.must_reload)
    }

    /// The record that the log must still have, if no witness says which is the newest.
    pub fn floor_mark(&self) -> Option<Mark> {
        self.replica.as_ref().filter(|_| self.witness.is_none())?.stored
    }

    /// The record that is on its way to the store.
    pub fn unstored_mark(&self) -> Option<Mark> {
        self.chain.mark().filter(|_| self.is_storing())
    }

    /// Takes another replica's record, and says whether it revoked a name. There is no `state`
    /// while a piece of a snapshot is due.
    pub fn follow<S: StateMachine>(
        &mut self,
        state: Option<&mut State<S>>,
        position: u64,
        sealed: &[u8],
        actions: &mut ActionWriter,
    ) -> Result<bool, Failure> {
        let (Step::Following(goal), Some(replica)) = (self.step, &mut self.replica) else {
            return Err(Failure::Host("it passed a record that was not asked for"));
        };
        let Head { position: own, hash } = self.chain.head;
        if replica.has_diverged || matches!(goal, Goal::Witnessed(head) if own >= head.position) {
            return Ok(false);
        }
        let is_clean = !self.must_write && replica.turn.stage != Stage::Kept;
        let Some(state) = state.filter(|_| is_clean && position == own + 1) else {
            replica.has_diverged = true;
            return Ok(false);
        };
        let (plaintext, switched) = self.open_followed(position, sealed)?;
        let Some(replica) = &mut self.replica else { return Ok(false) };
        let unreadable = |error| Failure::Unreadable(position, error);
        let record = Record::decode(&plaintext).map_err(unreadable)?;
        if record.previous != hash {
            replica.has_diverged = true;
            return Ok(false);
        }
        replica.turn.end(actions);
        let configured = self.chain.epoch;
        self.chain.advance(position, &record, sealed);
        if self.chain.epoch != configured {
            return Err(Failure::LaterEpoch { state: self.chain.epoch, configured });
        }
        if let Some(root) = switched {
            (self.head_key, self.key_since, self.root) = (root.service_key(), position, root);
            self.compaction.has_old_key_records = false;
        }
        replica.stored = self.chain.mark();
        if self.witness.is_none() {
            replica.confirmed = self.chain.head;
        }
        self.compaction.followed(&mut self.chain, &record.part, record.entries, sealed.len());
        match record.part {
            Part::Changes => state.follow(record.entries).map_err(unreadable),
            // Another replica's snapshot adds nothing to the state.
            Part::Snapshot { .. } => Ok(false),
        }
    }

    /// The records that were asked for have come. `last` is the hash of the store's newest.
    pub fn followed(
        &mut self,
        more: bool,
        last: [u8; 32],
        actions: &mut ActionWriter,
    ) -> Result<(), Failure> {
        let (Step::Following(goal), Some(replica)) = (self.step, &mut self.replica) else {
            return Err(Failure::Host("it ended records that were not asked for"));
        };
        let own = self.chain.head;
        match goal {
            _ if replica.has_diverged => replica.must_reload = true,
            Goal::Witnessed(head) if head == own => {
                (replica.confirmed, self.step) = (head, Step::Idle)
            }
            Goal::Witnessed(head) if !more || own.position >= head.position => {
                replica.must_reload = true
            }
            _ if more => self.read_on(goal, actions),
            _ if last != own.hash.0 => replica.must_reload = true,
            _ => {
                (self.step, replica.must_look) = (Step::Idle, false);
                self.must_check |= goal == Goal::Look && replica.confirmed != own;
                if goal == Goal::Turn {
                    replica.turn.stage = Stage::Open;
                }
            }
        }
        Ok(())
    }

    /// Another replica still has the turn.
    pub fn denied(&mut self) -> Result<(), Failure> {
        if self.step != Step::Following(Goal::Turn) {
            return Err(Failure::Host("it denied a turn that was not asked for"));
        }
        self.step = Step::Idle;
        Ok(())
    }

    /// Whether a commit was refused for lack of a turn since the last call. It clears that flag.
    pub fn has_refused(&mut self) -> bool {
        self.turn().is_some_and(|turn| mem::take(&mut turn.has_refused))
    }

    pub fn take_turn(&mut self, is_prepared: bool) -> bool {
        self.turn().is_none_or(|turn| {
            let may = turn.stage == Stage::Open && is_prepared;
            turn.is_wanted |= !may;
            may
        })
    }

    pub fn keep_turn(&mut self) {
        self.turn().into_iter().for_each(|turn| turn.is_kept = true);
    }

    pub fn has_turn(&self) -> bool {
        self.replica.as_ref().is_none_or(|replica| replica.turn.stage != Stage::Others)
    }

    /// Clears the wish for a turn. The service is about to run, and will ask again if it needs one.
    pub fn begin_work(&mut self) {
        self.turn().into_iter().for_each(|turn| (turn.is_wanted, turn.is_kept) = (false, false));
    }

    /// Lets other replicas write while this one waits for something else.
    pub fn pass_turn(&mut self) {
        if let Some(turn) = self.turn().filter(|turn| turn.stage != Stage::Kept) {
            turn.is_wanted = false;
            self.end_work();
        }
    }

    pub fn end_work(&mut self) {
        if let Some(turn) = self.turn()
            && matches!(turn.stage, Stage::Open | Stage::Kept)
        {
            turn.stage = if turn.is_kept { Stage::Kept } else { Stage::Ending };
        }
    }
}
