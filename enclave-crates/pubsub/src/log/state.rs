//! What one router knows of its log: how far it has read and written, and whether it can serve.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, VecDeque},
    format,
    string::String,
    vec::Vec,
};
use core::iter;

use cloister_runtime::{
    Answer, Call, Outbox, Peer, Refusal, Service, capabilities::message_log::Order, codec::encode,
};

use super::{
    envelope::{Body, Details, Envelope, Header},
    outgoing::{Confirming, Kept, Sending},
    place::{Clock, Place, Serial},
    reader::Reader,
    revocations::Revocations,
    segments::{Segment, Segments, is_complete},
};
use crate::{
    audiences::ListenerId,
    change::Step,
    hiring::{ANALYST, WORKER},
    protocol::{PUBLISHER, Reply, SUBSCRIBER},
    recent::Recent,
    settings::RouterSettings,
};

/// How often a cluster's router sends a heartbeat: normally, and while it lacks a revocation.
pub(super) const BEAT_MS: (u64, u64) = (5_000, 1_000);
/// The origins in one change of a snapshot.
const SNAPSHOT_ORIGINS: usize = 2048;

#[derive(Default)]
pub(crate) struct Log {
    pub settings: RouterSettings,
    /// The run and the place that the state holds, and when that was written.
    pub(super) logged: (u64, Place),
    pub(super) logged_ms: u64,
    pub revocations: Revocations,
    pub segments: Segments,
    /// How far the log holds each publisher's messages, and what the state lacks of that.
    pub streams: Recent,
    pub(super) unlogged_streams: BTreeMap<u128, u64>,
    /// See [`Step::Upgraded`] and [`Step::Rotated`].
    pub(super) upgraded_ms: Option<u64>,
    pub(super) rotations: Vec<(u32, Clock)>,
    /// For how long it has had a key of a later generation than those, and when that was last counted.
    pub(super) rotated_ms: Option<(u64, u64)>,
    /// The newest revocations that others have mentioned, whether or not it has them.
    pub named: Clock,
    pub sharing: Sharing,
    pub sending: Sending,
    pub confirming: Confirming,
    pub live: Reader,
    /// What a single router's open publication adds to the segments, and whether it begins one.
    pub(super) routing: Option<(Segment, bool)>,
    /// The newest envelope of any kind from each router, and when the last one came.
    pub newest_read: Clock,
    pub(super) last_read_ms: u64,
    /// Whether a cluster's router has caught up with what the stream held at its start.
    pub(super) is_open: bool,
    /// Why the store is out of reach.
    pub(super) down: Option<String>,
    /// What waits until an envelope with this number has been read back.
    pub(super) waiters: Vec<(Call, u64, Waiter)>,
    /// The listeners that have a reader of their own, and its id.
    pub(super) behind: VecDeque<(ListenerId, u64)>,
    pub(super) last_reader: u64,
    pub(super) last_turn: u64,
    /// The newest publication at a single router's start, until the host has been asked to show it.
    pub(super) unproven: Option<Serial>,
    /// How often it has met publications that the host has lost or altered.
    pub damage_count: u64,
    pub bytes_taken: u64,
}

/// How far the routers of a cluster have told each other of their named inboxes.
#[derive(Default)]
pub(crate) struct Sharing {
    /// See [`Step::Shared`].
    pub(super) shared: Clock,
    /// The newest changes that it has applied, even after some that it missed.
    pub(super) applied: Clock,
    /// The newest changes that others have mentioned, and since when it has lacked some of them.
    pub(super) named: Clock,
    pub(super) lacking_ms: Option<u64>,
    pub(super) asked_ms: u64,
    /// Its own packed changes that are yet to be sealed.
    pub(super) unsealed: Vec<u8>,
    /// It has made such a change since its last poll ended.
    pub is_fresh: bool,
    /// The copy that it is sending: the next page, and the last thing that it has copied.
    pub(super) copying: Option<(u64, Copied)>,
    /// The number of the envelope with the last page that it sent.
    pub(super) copied: u64,
    /// The next page of the copy that it is taking from each router.
    pub(super) next_pages: BTreeMap<u8, u64>,
}

/// A copy has the inboxes, and then the state of MQTT.
pub(super) enum Copied {
    Inboxes(crate::protocol::Cursor),
    Mqtt(crate::mqtt::Copied),
}

pub(crate) enum Waiter {
    Reply(Reply),
    Sync,
    /// A listener, and the run of its queue.
    Drain(ListenerId, u64),
    /// The reply to a publication, which also waits until no listener is behind these.
    Listeners(Box<Clock>, Reply),
    /// An MQTT client that resumes a session.
    Connect,
}

impl Log {
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.settings.router.is_some()
    }

    /// A single router counts as the first, which it becomes in a cluster.
    pub fn router(&self) -> u8 {
        self.settings.router.unwrap_or(1)
    }

    /// The publications that it has routed, or has begun to. A subscription applies after them.
    pub fn now(&self) -> Clock {
        let mut now = self.live.place.publications;
        if let Some((router, serial)) = self.live.open.as_ref().map(|open| open.envelope.id()) {
            now.raise(router, serial);
        }
        now
    }

    /// How much of the log follows `place`, in the store's sequence numbers.
    pub fn length_after(&self, place: &Place) -> u64 {
        let live = &self.live.place;
        let length = live.sequence.checked_sub(place.sequence).unwrap_or(live.sequence);
        match place.publications.covers(&live.publications) {
            true => 0,
            false if self.is_shared() => length,
            false => length.min(self.segments.bytes()),
        }
    }

    pub fn reconfigure(&mut self, settings: RouterSettings) {
        if core::mem::replace(&mut self.settings, settings).router != settings.router {
            // It has become a cluster's first router, and starts afresh from the head in its state.
            (self.sending, self.segments, self.routing, self.down) = Default::default();
        }
    }

    pub fn apply(&mut self, step: Step) {
        match step {
            Step::Reached(run, place) => self.logged = (run, place),
            Step::Revoked(page) => self.revocations.apply(page),
            Step::Extended(segment) => self.segments.set(segment),
            Step::Expired(last) => self.segments.expire(last),
            Step::Numbered(streams) => {
                streams.into_iter().for_each(|(origin, next)| self.streams.raise(origin, next));
            }
            Step::Shared(shared) => self.sharing.shared = shared,
            Step::Upgraded(time_ms) => self.upgraded_ms = Some(time_ms),
            Step::Rotated(generation, last) => self.rotations.push((generation, last)),
        }
    }

    /// All that [`snapshot`](Self::snapshot) reads.
    pub fn copy(&self) -> Self {
        Self {
            logged: self.logged,
            revocations: self.revocations.clone(),
            segments: self.segments.clone(),
            streams: self.streams.clone(),
            upgraded_ms: self.upgraded_ms,
            rotations: self.rotations.clone(),
            sharing: Sharing { shared: self.sharing.shared, ..Sharing::default() },
            ..Self::default()
        }
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Step> {
        let has_run = self.logged.0 > 0;
        let head = [
            Step::Reached(self.logged.0, self.logged.1),
            Step::Expired(self.segments.expired),
            Step::Shared(self.sharing.shared),
        ];
        let mut streams = self.streams.iter();
        let numbered = iter::from_fn(move || {
            let some: Vec<_> = streams.by_ref().take(SNAPSHOT_ORIGINS).collect();
            (!some.is_empty()).then_some(Step::Numbered(some))
        });
        (head.into_iter().filter(move |_| has_run))
            .chain(self.upgraded_ms.map(Step::Upgraded))
            .chain(
                self.rotations.iter().map(|(generation, last)| Step::Rotated(*generation, *last)),
            )
            .chain(self.segments.iter().map(Step::Extended))
            .chain(self.revocations.snapshot().map(Step::Revoked))
            .chain(numbered)
    }

    /// The earliest generation of the root key under which a router may still seal.
    pub fn oldest_generation(&self) -> u32 {
        self.rotations.last().map_or(0, |(generation, _)| *generation)
    }

    /// Whoever has a root key that was replaced could seal this. Such a key counts only for the
    /// publications from before its replacement, which subscribers may still have to read.
    pub(super) fn has_replaced_key(&self, envelope: &Envelope) -> bool {
        self.rotations.iter().any(|(generation, last)| {
            let is_earlier = last.includes(envelope.id()) && last.covers(&envelope.header.after);
            envelope.generation < *generation && !(envelope.is_publication() && is_earlier)
        })
    }

    /// Refuses a grant that was revoked at another router. The runtime knows only the revocations
    /// that the owner brought to this one.
    pub fn admit(&self, from: &Peer) -> Result<(), Refusal> {
        let roles = [PUBLISHER, SUBSCRIBER, ANALYST, WORKER];
        let grant =
            roles.iter().filter(|_| self.is_shared()).find_map(|role| from.grant(role).ok());
        match grant {
            Some(grant) if self.is_revoked(&grant.name, grant.issued_us) => {
                let message = format!("the grant of `{}` was revoked by the owner", grant.name);
                Err(Refusal::forbidden(message))
            }
            _ => Ok(()),
        }
    }

    pub fn is_revoked(&self, name: &str, issued_us: u64) -> bool {
        self.revocations.void(name, issued_us, self.known())
    }

    pub fn known(&self) -> &Clock {
        &self.revocations.known
    }

    pub(super) fn is_lacking(&self) -> bool {
        !self.known().covers(&self.named)
    }

    pub fn unavailable(&self, why: &str) -> Refusal {
        Refusal::unavailable(match self.settings.router {
            Some(router) => format!("router {router} {why}"),
            None => format!("the router {why}"),
        })
    }

    /// A single router whose disk is full still serves its subscribers.
    pub fn check_stream(&self) -> Result<(), Refusal> {
        let cut_off = |why| self.unavailable(&format!("is cut off from its cluster: {why}"));
        self.down.as_ref().filter(|_| self.is_shared()).map(cut_off).map_or(Ok(()), Err)
    }

    /// Refuses a request while the stream is out of reach or a revocation is missing.
    pub fn check(&self, revocations: &Clock) -> Result<(), Refusal> {
        self.check_stream()?;
        match self.is_lacking() || !self.known().covers(revocations) {
            true => Err(self.unavailable("waits for another router to tell it of a revocation")),
            false => Ok(()),
        }
    }

    /// Refuses a request that needs an answer at once, unless the router has caught up. A single
    /// router always has.
    pub fn check_serving(&self) -> Result<(), Refusal> {
        self.check(&Clock::default())?;
        match self.is_shared() && !self.is_open {
            true => Err(self.unavailable("is still reading what it has missed")),
            false => Ok(()),
        }
    }

    /// Refuses a request that depends on what other routers know of inboxes and names.
    pub fn check_informed(&self) -> Result<(), Refusal> {
        self.check_serving()?;
        match self.sharing.lacking_ms {
            Some(_) => {
                Err(self.unavailable("waits for another router to send it the named inboxes"))
            }
            None => Ok(()),
        }
    }

    /// Has the host warn its operator, less and less often.
    pub(super) fn note_damage(&mut self, out: &mut Outbox<'_, impl Service>) {
        self.damage_count += 1;
        if self.damage_count.is_power_of_two() {
            let _ = out.host().send(encode(&Order::Damaged));
        }
    }

    pub fn behind_count(&self) -> usize {
        self.behind.len()
    }

    /// Has `waiter` wait until the router has read all that is in the log now. A single router has
    /// confirmed only what it has read.
    pub fn wait(&mut self, call: Call, waiter: Waiter) -> Result<Answer<Reply>, Refusal> {
        self.check_stream()?;
        let number = if self.is_shared() { self.sending.last.number.saturating_add(1) } else { 0 };
        self.waiters.push((call, number, waiter));
        Ok(Answer::Later)
    }

    pub fn abandon(&mut self, call: Call) {
        self.waiters.retain(|(asking, ..)| *asking != call);
    }

    /// The number of its own newest envelope of this run that is in the log and has been routed.
    pub fn read_back(&self) -> u64 {
        let newest_read = self.newest_read.of(self.router());
        if newest_read.run == self.sending.last.run { newest_read.number } else { 0 }
    }

    /// Seals an envelope that holds no publication, for the host to store.
    pub(super) fn send(
        &mut self,
        body: Body,
        content: &[u8],
        out: &mut Outbox<'_, impl Service>,
    ) -> Result<Serial, Refusal> {
        self.store(body, Details::default(), (content, &[]), out)
    }

    /// Seals an envelope, for the host to store. It fills in the times and clocks of `details`.
    pub fn store(
        &mut self,
        body: Body,
        details: Details,
        (messages, properties): (&[u8], &[u8]),
        out: &mut Outbox<'_, impl Service>,
    ) -> Result<Serial, Refusal> {
        let (router, is_shared, now_ms) = (self.router(), self.is_shared(), out.now_ms());
        let (sending, mut after) = (&mut self.sending, self.live.place.publications);
        after.merge(&sending.promised);
        let serial = Serial { number: sending.last.number.saturating_add(1), ..sending.last };
        let header = Header { router, serial, after, revocations: self.revocations.known, body };
        let published_ms = Some(out.witnessed_ms().unwrap_or(now_ms));
        let details =
            Details { published_ms, sealed_ms: now_ms, shared: self.sharing.shared, ..details };
        let (envelope, frame) =
            Envelope::seal(out.keys(), (header, details), messages, properties)?;

        let length = frame.len() as u64;
        let segment = sending.segment.filter(|(bytes, begun_ms)| {
            !is_complete(*bytes, now_ms.abs_diff(*begun_ms), &self.settings)
        });
        let ((bytes, begun_ms), begins_segment) =
            (segment.unwrap_or((0, now_ms)), segment.is_none());
        let order = Order::Store { number: serial.number, begins_segment, frame: &frame };
        sending.unsent.push_back(encode(&order));
        (sending.last, sending.sent_ms) = (serial, now_ms);
        sending.segment = Some((bytes + length, begun_ms));
        if envelope.is_publication() {
            sending.promised.raise(router, serial);
        }
        if !is_shared {
            sending.kept.push_back(Kept { envelope, begins_segment, length, next: 0 });
        }
        Ok(serial)
    }

    pub(super) fn beat_if_due(&mut self, out: &mut Outbox<'_, impl Service>) {
        let Sending { last: Serial { number: last, .. }, last_beat, sent_ms, beat_ms, .. } =
            self.sending;
        let (is_lacking, now_ms) = (self.is_lacking(), out.now_ms());
        let is_awaited = self.waiters.iter().any(|(_, number, _)| *number > last);
        let is_due = last_beat == 0
            || is_awaited && self.read_back() >= last_beat
            || now_ms.abs_diff(sent_ms) >= BEAT_MS.0
            || is_lacking && now_ms.abs_diff(beat_ms) >= BEAT_MS.1;
        if is_due
            && self.sending.is_flushed()
            && let Ok(serial) = self.send(Body::Beat { is_lacking }, &[], out)
        {
            (self.sending.last_beat, self.sending.beat_ms) = (serial.number, now_ms);
        }
    }
}
