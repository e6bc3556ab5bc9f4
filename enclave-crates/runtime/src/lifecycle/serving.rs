//! The working life of an enclave: hands requests to the service, commits, compacts, answers.

use alloc::{collections::BTreeSet, vec::Vec};
use core::{marker::PhantomData, mem};

use cloister_boundary::{Action, Event, OUTPUT_SIZE, Write};
use cloister_seal::Bytes32;
use serde_bytes::Bytes;

use super::{
    backlog::{Backlog, PeerRequest},
    certifier::{Certifier, Subject},
    dispatch::serve,
    joining::Joining,
    opening::Opening,
    transfer::Transfers,
};
use crate::{
    failure::Failure,
    identity::{change::Change, context::Context, recovery::Kit},
    network::{admission, connections::Network, host_channel::HostChannel, peer::Call},
    platform::heap,
    service::{definition::Service, outbox::Outbox},
    state::{
        compaction::Piece,
        journal::Journal,
        machine::State,
        snapshot::{Progress, Snapshot},
    },
    wire::protocol::Mark,
};

/// For how many calls in a row the service is left idle while the host collects a long output.
const DRAINING_CALLS: u8 = 7;

pub(crate) struct Serving<S> {
    pub(super) journal: Journal,
    /// `None` while a snapshot reads it in place of a copy, or a replica reads the log again.
    pub(super) state: Option<State<S>>,
    pub(super) replica: Option<Replicating<S>>,
    pub(super) snapshot: Option<Snapshot<S>>,
    /// A piece of a snapshot is due, and requests wait until it is on its way.
    pub(super) compacting: bool,
    pub(super) certifier: Certifier,
    pub(super) changing: Changing,
    pub(super) rotation: Rotation,
    pub(super) is_kit_due: bool,
    /// How many writes outside the log the host has yet to confirm, before and after the record
    /// that it is storing.
    pub(super) writes_before: u64,
    pub(super) writes_after: u64,
    pub(super) transfers: Transfers,
    pub(super) host: HostChannel,
    /// The round whose end makes the input that arrived before it readable.
    pub(super) covering: Option<u64>,
    /// How many calls have only handed over output since the service last worked.
    draining: u8,
    /// The second at which grants were last checked for expiry.
    checked_at: u64,
    /// Metrics wait for a round like any other output, so that a stale copy reveals nothing.
    pub(super) metrics: Option<(u64, Vec<(&'static str, u64)>)>,
    pub(super) ready: bool,
    pub wake_at: Option<u64>,
}

/// How far the changes of the configuration have been carried through.
#[derive(Default)]
pub(super) struct Changing {
    /// The changes that the host passed at the start. Those that the log lacks are made first.
    pub given: Vec<Change>,
    /// How many the certificate attests, and requests are served under.
    pub done: usize,
    pub must_dismiss: bool,
}

/// A rotation of the root key, as far as it has come.
#[derive(Default)]
pub(super) struct Rotation {
    /// The service key of the next root key, if this run has fetched that.
    pub fetched: Option<Bytes32>,
    pub fetching: Option<Joining>,
    /// The owner's calls that wait for a fetched key to be stored, and for the switch to be over.
    pub sealing: Vec<Call>,
    pub switching: Vec<Call>,
}

/// What only a replica keeps.
pub(super) struct Replicating<S> {
    pub backlog: Backlog,
    pub has_revoked: bool,
    pub silent_seconds: u32,
    pub reloading: Option<Reloading<S>>,
    pub followed: u64,
    pub reloads: u64,
}

pub(super) struct Reloading<S> {
    pub opening: Opening<S>,
    /// Requests whose changes were dropped with the memory, and the record that held those changes.
    pub handled: Vec<PeerRequest>,
    pub overtaken: Option<Mark>,
}

impl<S> Replicating<S> {
    pub fn new() -> Self {
        Self {
            backlog: Backlog::default(),
            has_revoked: false,
            silent_seconds: 0,
            reloading: None,
            followed: 0,
            reloads: 0,
        }
    }
}

impl<S: Service> Serving<S> {
    pub fn new(
        context: &mut Context,
        journal: Journal,
        state: State<S>,
        network: &mut Network,
    ) -> Result<Self, Failure> {
        let given = context.configuration.changes().to_vec();
        context.configure(state.configuration.clone());
        network.arrived = context.is_replica.then(BTreeSet::new);
        let subject = Subject::new(state.authority()?, Some(journal.root()));
        let mut certifier = Certifier::new(subject, network);
        certifier.mesh = S::CAPABILITIES.mesh.map(|settings| settings(&state.service));
        Ok(Self {
            journal,
            state: Some(state),
            replica: context.is_replica.then(Replicating::new),
            snapshot: None,
            compacting: false,
            certifier,
            changing: Changing { given, ..Changing::default() },
            rotation: Rotation::default(),
            is_kit_due: false,
            writes_before: 0,
            writes_after: 0,
            transfers: Transfers::default(),
            host: if context.is_replica {
                HostChannel::for_replica()
            } else {
                HostChannel::default()
            },
            covering: None,
            draining: 0,
            checked_at: 0,
            metrics: None,
            ready: false,
            wake_at: None,
        })
    }

    pub fn event(
        &mut self,
        context: &Context,
        event: Event<'_>,
        network: &mut Network,
    ) -> Result<(), Failure> {
        match event {
            Event::Stored if self.writes_before > 0 => {
                self.writes_before -= 1;
                Ok(())
            }
            Event::Stored => {
                self.writes_before = mem::take(&mut self.writes_after);
                self.journal.stored(&mut network.actions)
            }
            Event::Witnessed { statement } => {
                self.journal.witnessed(statement, network.now_ms(), &mut network.actions)
            }
            Event::Attest { target } => {
                match self.certifier.attest(context, target.map(|target| &**target), network)? {
                    true => self.store_kit(context, network),
                    false => Ok(()),
                }
            }
            Event::Quote { quote, collateral } => {
                self.certifier.quoted(context, quote, collateral, network)?;
                self.store_kit(context, network)
            }
            Event::Message(message) => self.host.received(message),
            Event::Taken { cost } => {
                self.host.host_took(cost);
                Ok(())
            }
            _ => Err(Failure::Host("it passed an event that belongs to start-up")),
        }
    }

    /// The kit carries the certificate, so it is renewed with it.
    pub(super) fn store_kit(
        &mut self,
        context: &Context,
        network: &mut Network,
    ) -> Result<(), Failure> {
        // The context may lag the log, and name former share holders. So the kit waits for the state.
        self.is_kit_due = self.state.is_none();
        if let (Some(state), Some(certified)) = (&self.state, &self.certifier.current)
            && let Some(recovery) = &state.configuration.recovery
            && !state.is_exposed
        {
            let (maker, root) = (context.platform.identity().into(), self.journal.root());
            let kit =
                Kit::make(&state.configuration, recovery, maker, root, &certified.certificate)?;
            network.actions.push(&Action::Store(Write::RecoveryKit(Bytes::new(&kit))));
            self.count_side_write();
        }
        Ok(())
    }

    /// Seals the root key under the CPU's present security version.
    pub fn seal_again(&mut self, context: &Context, network: &mut Network) -> Result<(), Failure> {
        self.count_side_write();
        self.journal.root().store(context, &mut network.actions)
    }

    pub(super) fn count_side_write(&mut self) {
        match self.journal.is_storing() {
            true => self.writes_after += 1,
            false => self.writes_before += 1,
        }
    }

    /// Does one call's work. Returns whether there is more.
    pub fn turn(&mut self, context: &Context, network: &mut Network) -> Result<bool, Failure> {
        if !self.ready {
            self.ready = self.journal.is_settled()
                && self.state.is_some()
                && self.writes_before == 0
                && self.certifier.current.is_some()
                && !self.is_changing();
            if !self.ready {
                self.finish_rotation(context, network)?;
                if self.is_changing() {
                    self.journal.begin_step(false, false, &mut network.actions)?;
                }
                // A replica that reads the log again still has its connections.
                return Ok(self.replica.is_some() && network.flush(self.journal.rounds_over()));
            }
            network.actions.push(&Action::Ready);
        }
        let now_ms = network.now_ms().max(self.journal.signed_ms());
        if mem::replace(&mut self.checked_at, now_ms / 1000) != now_ms / 1000 {
            network.cut_off_if(|grant| admission::expiry(grant, now_ms));
            if self.state.iter().any(|state| state.expiries.ended(now_ms / 1000).next().is_some()) {
                self.journal.ask_time();
            }
        }
        // A request must be judged by a time that the witness stated after it arrived.
        if S::CAPABILITIES.lapsing.is_some() && self.journal.witness.is_some() {
            network.arrived.get_or_insert_default();
        }
        if let Some((_, metrics)) =
            self.metrics.take_if(|(round, _)| *round <= self.journal.rounds_over())
        {
            metrics
                .into_iter()
                .for_each(|(name, value)| network.actions.push(&Action::Counter { name, value }));
        }
        let rounds_begun = self.journal.rounds_begun;
        self.admit_arrivals(network);
        self.compact(network)?;
        // Each call hands over one buffer. If each also did background work, an answer behind a long
        // output would wait for all that work. The limit keeps steady output from stopping the service.
        let is_draining = network.actions.waiting() > OUTPUT_SIZE && self.draining < DRAINING_CALLS;
        self.draining = if is_draining { self.draining + 1 } else { 0 };
        if self.is_accepting()
            && !is_draining
            && let Some(state) = &mut self.state
        {
            self.wake_at = None;
            let mut out = Outbox {
                network,
                journal: &mut self.journal,
                host: &mut self.host,
                wake_at: &mut self.wake_at,
                service: PhantomData,
            };
            out.journal.begin_work();
            self.transfers.finish(&mut out);
            let backlog = self.replica.as_mut().map(|replica| &mut replica.backlog);
            serve(context, state, &mut self.transfers, backlog, &mut out);
            if self.rotate(context, network)? && !self.is_changing() {
                self.poll(network);
            }
            self.journal.end_work();
            let size = self.state.as_ref().map_or(0, |state| state.service.size());
            self.compacting = self.journal.wants_piece(size);
        }
        self.finish_rotation(context, network)?;
        network.hold_fresh(|| {
            let (round, mark) = self.journal.gate();
            (round, Some(mark))
        });
        self.host.hold_fresh(|| self.journal.gate().0);
        let has_arrivals = network.has_arrivals() || self.host.has_arrivals();
        self.journal.begin_step(has_arrivals, self.compacting, &mut network.actions)?;
        if self.journal.rounds_begun > rounds_begun {
            self.cover_arrivals(network);
        }
        self.host.flush(self.journal.rounds_over(), &mut network.actions);
        let more_to_send = network.flush(self.journal.rounds_over());
        let can_compact = self.compacting && self.journal.is_settled();
        let has_room = self.replica.as_ref().is_none_or(|replica| replica.backlog.has_room());
        let has_work = network.has_requests() && has_room
            || self.host.has_messages()
                && self.state.as_ref().is_none_or(|state| !state.is_exposed);
        Ok(is_draining || more_to_send || can_compact || self.is_accepting() && has_work)
    }

    fn poll(&mut self, network: &mut Network) {
        let Self { journal, host, wake_at, state, .. } = self;
        if let Some(state) = state.as_mut().filter(|state| !state.is_exposed) {
            state.service.poll(&mut Outbox {
                network,
                journal,
                host,
                wake_at,
                service: PhantomData,
            });
        }
    }

    /// Releases the input that waited for the last round, and enforces the revocations that it brought.
    fn admit_arrivals(&mut self, network: &mut Network) {
        if self.covering.take_if(|round| *round <= self.journal.rounds_over()).is_some() {
            network.clear_arrivals();
            self.host.clear_arrivals();
        }
        if let (Some(state), Some(replica)) = (&self.state, &mut self.replica)
            && mem::take(&mut replica.has_revoked)
        {
            let revocations = &state.revocations;
            network.cut_off_if(|grant| {
                revocations.covers(grant).then(|| admission::revocation(grant))
            });
        }
    }

    /// Notes that a round has begun after all the input so far arrived.
    fn cover_arrivals(&mut self, network: &mut Network) {
        self.covering = Some(self.journal.rounds_begun);
        network.cover_arrivals();
        self.host.cover_arrivals();
    }

    pub fn is_accepting(&self) -> bool {
        self.ready && !self.compacting && self.journal.has_room() && !self.is_changing()
    }

    pub(super) fn is_changing(&self) -> bool {
        let Changing { given, done, .. } = &self.changing;
        let count = self.state.as_ref().map(|state| state.configuration.changes().len());
        count.is_some_and(|count| count != *done || count < given.len())
    }

    fn compact(&mut self, network: &mut Network) -> Result<(), Failure> {
        self.snapshot.take_if(|_| !self.journal.has_snapshot());
        if !self.compacting || !self.journal.is_settled() {
            return Ok(());
        }
        if !self.journal.has_snapshot()
            && let Some(state) = &self.state
        {
            // At worst every part of the state changes while the copy is read.
            let reserved = heap::in_use();
            let copy = heap::has_room_for(reserved).then(|| state.copy()).flatten();
            self.journal.begin_snapshot(state.service.size(), copy.is_some().then_some(reserved));
            self.snapshot = copy.or_else(|| self.state.take()).map(Snapshot::new);
        }
        let piece = match &mut self.snapshot {
            Some(snapshot) => {
                let Progress { entries, state } = snapshot.next_piece()?;
                let is_last = state.is_some();
                self.snapshot.take_if(|_| is_last);
                // The state itself comes back, and a copy is dropped.
                self.state = self.state.take().or(state);
                Piece::State { entries: entries.into(), is_last }
            }
            None => Piece::Changes,
        };
        let is_behind = self.journal.write_piece(piece, &mut network.actions)?;
        self.compacting = is_behind || self.state.is_none();
        Ok(())
    }

    /// Called once a second. While the host's clock is behind the witness's, only a new statement moves
    /// the enclave's time on, and without one no timer of an idle service would fire.
    pub fn keep_time(&mut self, network: &Network) {
        if self.ready && network.now_ms() < self.journal.signed_ms() {
            self.journal.ask_time();
        }
    }

    /// Takes the figures for `/metrics`.
    pub fn measure(&mut self, network: &Network) {
        if let (None, Some(state)) = (&self.metrics, &self.state) {
            let mut metrics = state.service.metrics();
            metrics.extend([
                ("log_position", self.journal.head().position),
                ("tls_failures_total", network.broken),
            ]);
            if let Some(replica) = &self.replica {
                metrics.extend([
                    ("replica_followed_records_total", replica.followed),
                    ("replica_reloads_total", replica.reloads),
                ]);
            }
            self.metrics = Some((self.journal.last_round(), metrics));
        }
    }
}
