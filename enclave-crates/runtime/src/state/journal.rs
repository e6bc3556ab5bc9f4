//! Group commit. One round at a time stores the waiting changes and has the witness confirm the
//! head; the service's output is held back until that round is over.

use alloc::vec::Vec;
use core::mem;

use cloister_boundary::{Action, ActionWriter, Write};
use cloister_seal::{Bytes32, random};
use serde::{Serialize, de::DeserializeOwned};
use serde_bytes::Bytes;
use zeroize::Zeroizing;

use super::{
    chain::{Chain, Part},
    compaction::{Compaction, Piece},
    machine::{Entry, MAX_ENTRIES, State, StateMachine, Unwritable},
    replay::Replayed,
    replica::{Goal, Replica, Stage, Turn},
    witness::{Standing, Witness, mismatch},
};
use crate::{
    failure::Failure,
    identity::{context::Context, root::Root},
    wire::{
        protocol::{Head, Mark},
        refusal::Refusal,
    },
};

/// A record is closed once its entries take this many bytes.
const FULL_RECORD: usize = (512 << 10) - 64;

/// The writing end of the log.
pub(crate) struct Journal {
    pub(super) root: Root,
    /// The key that a rotation has prepared.
    pub next: Option<Root>,
    /// The service key of the root key that this run has made, until the log is under that.
    pub prepared: Option<Bytes32>,
    /// The last change of the one history under which `next` may be taken into use. It is `None` for
    /// a key from the disk, which the host may have paired with an old or forged log.
    pub next_for: Option<Bytes32>,
    /// Whether the service may open with `next`, because no change has to come first.
    pub is_next_open: bool,
    /// The service key under whose root the head is sealed, and the position and the round of the
    /// first such record of this run.
    pub(super) head_key: Bytes32,
    pub(super) key_since: u64,
    pub(super) key_round: u64,
    pub(super) compaction: Compaction,
    pub(super) chain: Chain,
    pub witness: Option<Witness>,
    /// `None` if no other enclave writes this log.
    pub(super) replica: Option<Replica>,
    /// The time in the witness's last statement.
    witness_ms: u64,
    run: u64,
    /// Entries for the next record.
    waiting: Vec<u8>,
    /// The next round must write a record, or must at least ask the witness.
    pub(super) must_write: bool,
    pub(super) must_check: bool,
    pub(super) step: Step,
    pub rounds_begun: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Idle,
    Storing,
    Witnessing,
    /// A replica reads what others have written.
    Following(Goal),
}

impl Step {
    pub fn is_round(self) -> bool {
        !matches!(self, Self::Idle | Self::Following(Goal::Look | Goal::Turn))
    }
}

impl Journal {
    /// Begins a new log with a snapshot of `state`, as its first round.
    pub fn create<S: StateMachine>(
        context: &Context,
        root: Root,
        state: &State<S>,
        witness: Option<Witness>,
        actions: &mut ActionWriter,
    ) -> Result<Self, Failure> {
        let mut journal = Self::new(context, root, Chain::default(), witness)?;
        let mut entries = Zeroizing::new(Vec::new());
        for entry in state.snapshot() {
            let room = MAX_ENTRIES.saturating_sub(entries.len());
            entry.write(&mut entries, room).or(Err(Failure::UnwritableSnapshot))?;
        }
        let part = Part::Snapshot { first: Some([].into()), last: true };
        let record = journal.chain.append(&journal.root.log_key, journal.run, part, &entries)?;
        let sealed_key = journal.root.seal(context)?;
        actions.push(&Action::Store(Write::Create {
            sealed_key: Bytes::new(&sealed_key),
            record: Bytes::new(&record),
        }));
        (journal.step, journal.rounds_begun) = (Step::Storing, 1);
        Ok(journal)
    }

    /// Goes on with a log that was read and checked.
    pub fn resume<S>(
        context: &Context,
        log: Replayed<S>,
        witness: Option<Witness>,
    ) -> Result<(Self, State<S>), Failure> {
        Ok((Self::new(context, log.key.root, log.chain, witness)?, log.state))
    }

    fn new(
        context: &Context,
        root: Root,
        mut chain: Chain,
        witness: Option<Witness>,
    ) -> Result<Self, Failure> {
        let epoch = context.configuration.epoch_number();
        chain.floor_ms = chain.floor_ms.max(context.configuration.created.saturating_mul(1000));
        Ok(Self {
            must_write: mem::replace(&mut chain.epoch, epoch) != epoch,
            must_check: false,
            // Text formats keep integers in 63 bits, and clients remember this one in a file.
            run: u64::from_le_bytes(random()?) >> 1,
            replica: context.is_replica.then(|| Replica::new(&chain, witness.is_some())),
            head_key: root.service_key(),
            key_since: 0,
            key_round: 0,
            next: None,
            prepared: None,
            next_for: None,
            is_next_open: false,
            compaction: Compaction::default(),
            root,
            chain,
            witness,
            witness_ms: 0,
            waiting: Vec::new(),
            step: Step::Idle,
            rounds_begun: 0,
        })
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    pub fn head(&self) -> Head {
        self.chain.head
    }

    /// The position of a record that a client has seen and this log cannot show.
    pub fn missing(&self, seen: &[Mark]) -> Option<u64> {
        let newest = seen.iter().map(|mark| mark.position).max();
        // A host could restart the enclave until a mark is too old to check. So such a mark counts as
        // missing, unless a witness confirms the history or the client has a newer mark.
        let is_witnessed = self.witness.as_ref().is_some_and(|witness| witness.is_agreed);
        let is_excused = |mark: &Mark| is_witnessed || Some(mark.position) != newest;
        let missing =
            seen.iter().filter(|mark| !self.chain.holds(**mark).unwrap_or(is_excused(mark)));
        missing.map(|mark| mark.position).max()
    }

    /// The latest time that the owner or the witness has signed.
    pub fn signed_ms(&self) -> u64 {
        self.chain.floor_ms.max(self.witness_ms)
    }

    /// Raises the earliest time that the enclave believes, for the next record to store. That time
    /// never falls again, so it rises only as far as both the signer's and the host's clock agree.
    pub fn raise_floor(&mut self, signed_ms: u64, host_ms: u64) {
        self.chain.floor_ms = self.chain.floor_ms.max(signed_ms.min(host_ms));
    }

    /// Queues a change for the next record, and returns it as it reads back from there.
    pub fn add<C: Serialize + DeserializeOwned>(
        &mut self,
        entry: Entry<C>,
    ) -> Result<Entry<C>, Refusal> {
        if !self.may_commit() {
            return Err(Refusal::unavailable("another replica is writing; try again"));
        }
        self.add_without_turn(entry)
    }

    /// For the first record of an epoch, which a replica writes before anyone has a turn.
    pub fn add_without_turn<C: Serialize + DeserializeOwned>(
        &mut self,
        entry: Entry<C>,
    ) -> Result<Entry<C>, Refusal> {
        let room = MAX_ENTRIES.saturating_sub(self.waiting.len());
        let entry = entry.write(&mut self.waiting, room).map_err(|error| match error {
            Unwritable::TooLarge => {
                Refusal::limit("one request may change at most 1.5 MiB of state")
            }
            Unwritable::Unreadable => {
                Refusal::invalid("the service made a change that postcard cannot read back")
            }
        })?;
        self.must_write = true;
        Ok(entry)
    }

    /// Has the next round write a record even if nothing else changes.
    pub fn touch(&mut self) {
        self.must_write = true;
    }

    /// Whether the next record can take another request's changes.
    pub fn has_room(&self) -> bool {
        self.waiting.len() < FULL_RECORD
    }

    /// Returns the round that must end before any output so far may leave, and the place in the
    /// log that the output reflects. With a witness that round has not begun yet, so its check proves
    /// that no other copy had moved on when the answer was computed. A replica makes that check
    /// before it takes a request, and here waits only for a head that is not yet confirmed.
    pub fn gate(&mut self) -> (u64, Mark) {
        self.must_check = match &self.replica {
            Some(replica) => {
                self.must_check || !self.step.is_round() && replica.confirmed != self.chain.head
            }
            None => self.witness.is_some(),
        };
        let next = Mark { run: self.run, position: self.chain.head.position + 1 };
        (self.last_round(), self.chain.mark().filter(|_| !self.must_write).unwrap_or(next))
    }

    /// The last round that the pending changes and checks need.
    pub fn last_round(&self) -> u64 {
        self.rounds_begun + u64::from(self.must_write || self.must_check)
    }

    pub fn rounds_over(&self) -> u64 {
        self.rounds_begun - u64::from(self.step.is_round())
    }

    /// Begins the next round if one is wanted and none is under way.
    pub fn begin_round(&mut self, actions: &mut ActionWriter) -> Result<(), Failure> {
        if self.step != Step::Idle {
            return Ok(());
        }
        if self.must_write {
            let entries = Zeroizing::new(mem::take(&mut self.waiting));
            self.compaction.changed(&entries);
            self.write(Part::Changes, &entries, actions)?;
        } else if mem::take(&mut self.must_check) {
            self.rounds_begun += 1;
            match self.witness {
                Some(_) => self.check(actions)?,
                None => self.read_on(Goal::Check, actions),
            }
        }
        Ok(())
    }

    /// Whether a piece of a snapshot is to be written before any further request is taken. Pieces and
    /// changes take turns, and a replica writes one piece each time that it has the turn.
    pub fn wants_piece(&mut self, size: usize) -> bool {
        let is_due = self.compaction.is_due(&self.chain, size);
        if self.is_compacting() {
            self.take_turn(false);
        }
        let is_turn_used = self.turn().is_some_and(|turn| turn.is_used());
        self.has_turn()
            && self.compaction.own.as_ref().map_or(is_due, |own| {
                own.is_behind() || own.round <= self.rounds_over() && !is_turn_used
            })
    }

    /// Whether this run has a snapshot to finish.
    pub fn has_snapshot(&self) -> bool {
        self.compaction.own.is_some()
    }

    /// The same, or one that it must begin.
    pub fn is_compacting(&self) -> bool {
        self.has_snapshot() || self.compaction.is_forced
    }

    /// Begins a snapshot of a state of this `size`. Its copy may come to take `reserved` bytes of heap.
    pub fn begin_snapshot(&mut self, size: usize, reserved: Option<usize>) {
        self.compaction.begin(&self.chain, size, reserved);
    }

    /// Whether all changes so far are written, so that a piece of a snapshot can be next.
    pub fn is_settled(&self) -> bool {
        self.step == Step::Idle && self.waiting.is_empty()
    }

    /// Whether all changes so far are written, and confirmed as the newest.
    pub fn is_confirmed(&self) -> bool {
        self.is_settled()
            && !self.must_write
            && self.replica.as_ref().is_none_or(|replica| replica.confirmed == self.chain.head)
    }

    /// Has `witness` confirm the rounds from now on, unless it does so already. None may be under way.
    pub fn use_witness(&mut self, witness: Option<Witness>) {
        if self.witness.as_ref().map(|own| own.key) != witness.as_ref().map(|new| new.key) {
            self.witness = witness;
            self.replica.iter_mut().for_each(|replica| replica.confirmed = Head::default());
        }
    }

    /// Writes the next piece of a snapshot as a round of its own. Returns whether another must follow
    /// before any request is taken.
    pub fn write_piece(
        &mut self,
        piece: Piece,
        actions: &mut ActionWriter,
    ) -> Result<bool, Failure> {
        let Some(mut own) = self.compaction.own.take() else { return Ok(false) };
        let (part, entries) = own.prepare(piece, &self.chain);
        let is_last = matches!(part, Part::Snapshot { last: true, .. });
        own.written(self.write(part, &entries, actions)?, self.rounds_begun);
        let is_behind = own.is_behind();
        self.compaction.own = Some(own);
        self.turn().into_iter().for_each(|turn| turn.has_piece = true);
        if is_last {
            self.compaction.finish(&mut self.chain);
            // The older records go with the next one, which follows only once this is witnessed.
            self.must_write = true;
        }
        Ok(is_behind && !is_last)
    }

    fn write(
        &mut self,
        part: Part,
        entries: &[u8],
        actions: &mut ActionWriter,
    ) -> Result<usize, Failure> {
        let previous = self.chain.head.hash.0;
        let sealed = self.chain.append(&self.root.log_key, self.run, part, entries)?;
        let (position, record, keep_from) =
            (self.chain.head.position, Bytes::new(&sealed), self.compaction.keep_from);
        actions.push(&Action::Store(match self.replica {
            Some(_) => Write::Extend { previous, position, record, keep_from },
            None => Write::Append { position, record, keep_from },
        }));
        (self.step, self.must_write, self.must_check) = (Step::Storing, false, false);
        self.rounds_begun += 1;
        self.note_key();
        Ok(sealed.len())
    }

    /// The round's record is durable. The witness comes second, so after a crash the disk may be
    /// ahead of it but never behind.
    pub fn stored(&mut self, actions: &mut ActionWriter) -> Result<(), Failure> {
        match self.step {
            Step::Storing => {
                self.note_stored();
                self.check(actions)
            }
            _ => Err(Failure::Host("it confirmed a write that was not asked for")),
        }
    }

    pub fn is_storing(&self) -> bool {
        self.step == Step::Storing
    }

    pub(super) fn check(&mut self, actions: &mut ActionWriter) -> Result<(), Failure> {
        let standing = self.standing();
        self.step = match &mut self.witness {
            Some(witness) => {
                witness.confirm(standing, &self.root, actions).map(|()| Step::Witnessing)?
            }
            None => Step::Idle,
        };
        Ok(())
    }

    pub fn witnessed(
        &mut self,
        statement: &[u8],
        host_ms: u64,
        actions: &mut ActionWriter,
    ) -> Result<(), Failure> {
        let witness = self.witness.as_mut().ok_or(Failure::FalseWitness)?;
        let is_first_answer = witness.standing.is_none();
        let now_ms = witness.answered(statement)?;
        let (theirs, has_declined) = (witness.standing, witness.has_declined_key());
        let own = self.standing();
        let same_service =
            theirs.filter(|theirs| theirs.epoch == own.epoch && self.knows_key(theirs.service_key));
        match same_service {
            _ if has_declined => {
                actions.push(&Action::Notice(
                    "the witness is of an older release, and still knows this service by a replaced key; \
                     upgrade the witness, and then restart this server",
                ));
                self.check(actions)?;
            }
            Some(theirs) if self.replica.is_some() => self.meet(theirs.head, actions)?,
            Some(theirs) if theirs.head == own.head => self.step = Step::Idle,
            // A change has named the same witness by its new key, so it knows the service already.
            Some(theirs) if is_first_answer && self.chain.before_head() == Some(theirs.head) => {
                self.check(actions)?
            }
            _ => {
                let is_own = theirs.is_some_and(|theirs| self.knows_key(theirs.service_key));
                return Err(mismatch(theirs, &own, is_own));
            }
        }
        self.witness_ms = now_ms;
        self.raise_floor(now_ms, host_ms);
        Ok(())
    }

    pub(super) fn read_on(&mut self, goal: Goal, actions: &mut ActionWriter) {
        self.step = Step::Following(goal);
        actions.push(&Action::Follow { from: self.chain.head.position + 1, turn: false });
    }

    fn note_stored(&mut self) {
        let Some(replica) = &mut self.replica else { return };
        replica.stored = self.chain.mark();
        match &mut self.witness {
            None => replica.confirmed = self.chain.head,
            // The last writer has most likely advanced the witness to its record. It is safe to advance
            // from any ancestor, and a wrong guess only costs a second question.
            Some(witness) => {
                if let (Some(standing), Some(before)) =
                    (&mut witness.standing, self.chain.before_head())
                    && standing.epoch == self.chain.epoch
                {
                    standing.head = before;
                }
            }
        }
    }

    /// Continues a replica's round after the witness has reported `head` as the newest record.
    fn meet(&mut self, head: Head, actions: &mut ActionWriter) -> Result<(), Failure> {
        let Some(replica) = &mut self.replica else { return Ok(()) };
        if head == self.chain.head {
            (replica.confirmed, self.step) = (head, Step::Idle);
        } else if head.position > self.chain.head.position {
            self.read_on(Goal::Witnessed(head), actions);
        } else if self.chain.recent.contains(&head) {
            self.check(actions)?;
        } else {
            replica.must_reload = true;
        }
        Ok(())
    }

    pub(super) fn turn(&mut self) -> Option<&mut Turn> {
        self.replica.as_mut().map(|replica| &mut replica.turn)
    }

    /// Whether a change may be made now. If not, a turn is asked for.
    pub fn may_commit(&mut self) -> bool {
        self.turn().is_none_or(|turn| {
            let may = matches!(turn.stage, Stage::Open | Stage::Kept);
            turn.is_wanted |= !may;
            turn.has_refused |= !may;
            may
        })
    }

    fn standing(&self) -> Standing {
        Standing { service_key: self.head_key, epoch: self.chain.epoch, head: self.chain.head }
    }
}
