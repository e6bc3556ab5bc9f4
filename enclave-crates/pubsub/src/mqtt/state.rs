//! All that the router holds for MQTT, and how the stored part of it changes.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, BTreeSet, VecDeque},
    string::String,
    vec::Vec,
};

use core::ops::{
    Bound::{Excluded, Unbounded},
    DerefMut, RangeInclusive,
};

use cloister_matcher::Header;
use cloister_mqtt::{QoS, Reason};
use cloister_runtime::{
    Call,
    cow::{CowBox, CowMap},
};

use super::{
    change::{Change, GroupId, Retained, Source, Subscription, Target, Terms, Will, WillId},
    client::{Client, Ending},
    held::HeldOutput,
    message::{SessionId, Stored},
    session::{Group, Session},
    usage::Usage,
};
use crate::{inbox::Slot, log::outgoing::Ticket};

#[derive(Default)]
pub struct Mqtt {
    pub(super) sessions: BTreeMap<SessionId, CowBox<Session>>,
    pub(super) groups: BTreeMap<GroupId, CowBox<Group>>,
    pub(super) retained: CowMap<Box<str>, Retained>,
    pub(super) wills: CowMap<WillId, WaitingWill>,
    /// For each time that grants were voided, when those had been issued.
    pub(super) voided: Vec<RangeInclusive<u64>>,
    pub(super) usage: Usage,
    /// A client is taken out of here while it is being served.
    pub(super) clients: BTreeMap<Call, Box<Client>>,
    pub(super) paused: BTreeMap<Call, Wait>,
    /// The connections whose CONNECT has waited for this router to read the stream to its end.
    pub(super) synced: BTreeSet<Call>,
    pub held: HeldOutput,
    /// The connections that have had their DISCONNECT and are not yet closed, and since when.
    pub(super) lingering: BTreeMap<Call, u64>,
    /// The connections whose sessions have ended, or have gone to another router.
    pub(super) displaced: Vec<(Call, Ending)>,
    /// Who listens to each inbox, and who may have something to send, in turn.
    pub(super) listeners: BTreeMap<Slot, Listener>,
    pub(super) due: BTreeSet<Listener>,
    pub(super) last_served: Option<Listener>,
    /// The publications that have not been answered, in order, and how many each session has.
    pub(super) batches: VecDeque<Batch>,
    pub(super) unsettled: BTreeMap<SessionId, usize>,
    /// How much those publications will add to the log of the state.
    pub(super) promised_bytes: usize,
    pub(super) swept_ms: u64,
    pub(super) next_sweep_ms: u64,
    /// Where the search for retained messages that have expired goes on.
    pub(super) swept_topic: Option<Box<str>>,
    /// Work space for one PUBLISH.
    pub(super) header: Header,
    pub(super) details: Vec<u8>,
}

/// How far a copy for another router has come: so many changes into a group or a session, or a topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Copied {
    Group(GroupId, usize),
    Session(SessionId, usize),
    Retained(Box<str>),
}

impl Default for Copied {
    fn default() -> Self {
        Self::Group(GroupId([0; 8]), 0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    Session(SessionId),
    Group(GroupId),
}

/// What follows a packet.
pub enum Step {
    Next,
    /// The packet was the last of this turn.
    Stop,
    /// The packet has not been taken, and comes again after the wait.
    Wait(Wait),
}

/// What a paused connection waits for.
pub enum Wait {
    /// The answers to all of the session's publications.
    Settled(SessionId),
    /// Room for another publication of this name and session.
    Room(String, SessionId),
    /// All that the stream held when its CONNECT came.
    Synced,
    /// The retaining of the messages that are being routed.
    Retained,
    /// Room among the output that is held.
    Output,
}

#[derive(Clone)]
pub struct WaitingWill {
    pub will: Will,
    pub stage: WillStage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WillStage {
    Connected,
    /// It was read from the log, so its connection ended with the router's last run.
    Restored,
    /// A client that resumes the session before this time cancels it.
    Delayed(u64),
    Due,
    Publishing,
}

/// The messages that one connection sent together, or one will.
pub struct Batch {
    pub session: SessionId,
    pub holder: String,
    pub issued_us: u64,
    pub call: Option<Call>,
    pub will: Option<WillId>,
    /// `None` if nothing went to the log, when `outcome` is known already.
    pub ticket: Option<Ticket>,
    pub outcome: Option<Result<(), Ending>>,
    /// The packet identifiers of its messages of QoS 1 and 2.
    pub ids: Vec<(u16, QoS)>,
    pub has_qos_0: bool,
    pub retained: Vec<Stored>,
    /// A last message that is not for the log, since it is refused or was there already.
    pub last: Option<(u16, QoS, Ending)>,
    pub promised_bytes: usize,
}

impl Batch {
    pub fn new(session: SessionId, (holder, issued_us): (&str, u64), call: Option<Call>) -> Self {
        Self {
            session,
            holder: holder.into(),
            issued_us,
            call,
            will: None,
            ticket: None,
            outcome: None,
            ids: Vec::new(),
            has_qos_0: false,
            retained: Vec::new(),
            last: None,
            promised_bytes: 0,
        }
    }
}

impl Will {
    pub fn footprint(&self) -> usize {
        self.message.footprint() + self.scope.as_ref().map_or(0, String::len)
    }
}

impl Mqtt {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Session(id, terms) => self.set_terms(id, terms, true),
            Change::Ended(id, turn) => {
                if self.sessions.get(&id).is_some_and(|session| session.terms.turn <= turn) {
                    self.end_session(id, Ending::taken_over());
                }
            }
            Change::Subscription { session, filter, subscription } => {
                self.set_subscription(session, filter, subscription);
            }
            Change::Owed { session, id, scan } => {
                self.change_session(session, |session| session.set_scan(id, Some(scan)));
            }
            Change::Progress(id, progress) => self.change_session(id, |session| {
                if progress.turn == session.terms.turn {
                    session.apply(progress);
                }
            }),
            Change::Group { id, holder, inbox, router } => {
                let group = &mut **self.groups.entry(id).or_default();
                (group.holder, group.inbox, group.router) = (holder, inbox, router);
                group.empty_ms = None;
                self.change_group(id, |_| ());
            }
            Change::Dealt(id, dealt) => self.change_group(id, |group| group.apply(dealt)),
            Change::GroupEnded(id) => self.end_group(id),
            Change::Retained(retained) => self.retain(retained),
            Change::Expired(topic) => self.drop_retained(&topic),
            Change::Will(id, will) => self.set_will(id, will),
            Change::Revoked(name, until_us) => self.forget(&name, until_us),
            Change::Received(id, turn, ids) => self.change_session(id, |session| {
                if turn == session.terms.turn {
                    session.received.extend(ids);
                }
            }),
        }
    }

    /// Drops the wills and retained messages of the grants so far that were issued at these times.
    /// Sessions stay for their names' new grants, since they do nothing by themselves.
    pub fn void(&mut self, issued_us: RangeInclusive<u64>) {
        let count = self.voided.len();
        self.drop_messages(
            |will| issued_us.contains(&will.issued_us),
            |kept| kept.voidings as usize <= count && issued_us.contains(&kept.issued_us),
        );
        let batches = self.batches.iter_mut().filter(|batch| issued_us.contains(&batch.issued_us));
        batches.for_each(|batch| batch.retained.clear());
        self.voided.push(issued_us);
    }

    pub fn note_synced(&mut self, call: Call) {
        self.synced.insert(call);
    }

    /// All that [`snapshot`](Self::snapshot) reads.
    pub fn copy(&self) -> Self {
        Self {
            sessions: self.sessions.clone(),
            groups: self.groups.clone(),
            retained: self.retained.clone(),
            wills: self.wills.clone(),
            ..Self::default()
        }
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let wills = self.wills.iter().map(|(id, left)| Change::Will(*id, Some(left.will.clone())));
        self.shared_after(&Copied::default()).map(|(_, change)| change).chain(wills)
    }

    /// The changes that build what all routers share, from after `start`, each with its place.
    pub fn shared_after(&self, start: &Copied) -> impl Iterator<Item = (Copied, Change)> + use<'_> {
        let (group, session, topic) = match start {
            Copied::Group(id, _) => (Some(*id), Some(SessionId([0; 8])), Unbounded),
            Copied::Session(id, _) => (None, Some(*id), Unbounded),
            Copied::Retained(topic) => (None, None, Excluded(&**topic)),
        };
        let groups = group.into_iter().flat_map(|id| self.groups.range(id..));
        let groups = groups.flat_map(|(&id, group)| {
            (1..).map(move |count| Copied::Group(id, count)).zip(group.snapshot(id))
        });
        let sessions = session.into_iter().flat_map(|id| self.sessions.range(id..));
        let sessions = sessions.filter(|(_, own)| own.is_durable).flat_map(|(&id, session)| {
            (1..).map(move |count| Copied::Session(id, count)).zip(session.snapshot(id))
        });
        let retained = self.retained.range::<str, _>((topic, Unbounded));
        let retained = retained
            .map(|(topic, kept)| (Copied::Retained(topic.clone()), Change::Retained(kept.clone())));
        let start = start.clone();
        groups.chain(sessions).chain(retained).skip_while(move |(place, _)| *place <= start)
    }

    /// Whether this part of another router's copy could only undo what has since happened here.
    pub fn is_ahead_of(&self, change: &Change) -> bool {
        let own = |id| self.sessions.get(id).filter(|session| session.was_here);
        match change {
            Change::Session(id, terms) => own(id).is_some_and(|own| own.terms.turn >= terms.turn),
            Change::Subscription { session, .. }
            | Change::Owed { session, .. }
            | Change::Progress(session, _) => own(session).is_some(),
            Change::Dealt(id, _) => self.groups.get(id).is_some_and(|group| group.slot.is_some()),
            _ => false,
        }
    }

    pub fn memory(&self) -> usize {
        self.usage.total()
    }

    /// For [`Service::size`](cloister_runtime::Service::size).
    pub fn size(&self) -> usize {
        self.retained.len()
    }

    pub(super) fn change_session(&mut self, id: SessionId, change: impl FnOnce(&mut Session)) {
        let Some(session) = self.sessions.get_mut(&id).map(DerefMut::deref_mut) else { return };
        change(session);
        let bytes = session.footprint();
        self.usage.charge(&session.terms.holder, &mut session.charged, bytes);
    }

    pub(super) fn change_group(&mut self, id: GroupId, change: impl FnOnce(&mut Group)) {
        let Some(group) = self.groups.get_mut(&id).map(DerefMut::deref_mut) else { return };
        change(group);
        let bytes = group.footprint();
        self.usage.charge(&group.holder, &mut group.charged, bytes);
    }

    pub(super) fn set_terms(&mut self, id: SessionId, terms: Terms, is_durable: bool) {
        match self.sessions.get(&id) {
            Some(old) if old.terms.turn > terms.turn => return,
            Some(old) if !old.is_durable => self.end_session(id, Ending::taken_over()),
            Some(old) if old.terms.turn < terms.turn => {
                self.displaced.extend(old.call.map(|call| (call, Ending::taken_over())));
                self.change_session(id, |session| (session.call, session.was_here) = (None, false));
            }
            _ => {}
        }
        let new = || CowBox::new(Session::new(terms.clone(), is_durable));
        self.sessions.entry(id).or_insert_with(new);
        self.change_session(id, |session| session.terms = terms);
    }

    fn end_session(&mut self, id: SessionId, ending: Ending) {
        let Some(session) = self.sessions.remove(&id) else { return };
        self.usage.change(&session.terms.holder, session.charged, 0);
        self.displaced.extend(session.call.map(|call| (call, ending)));
        for group in &session.groups {
            self.change_group(*group, |group| _ = group.members.remove(&id));
        }
        // The client may have a message of QoS 2, so the standard lets no other member get it.
        for (_, flight) in session.window.flights() {
            if let (Source::Group(group, number), QoS::ExactlyOnce) = (&flight.source, flight.qos) {
                self.finish_dealt(*group, *number);
            }
        }
    }

    /// Forgets a message that a shared subscription held.
    pub(super) fn finish_dealt(&mut self, id: GroupId, number: u64) {
        self.change_group(id, |group| {
            group.release(number);
            group.done.push(number);
        });
    }

    fn set_subscription(&mut self, id: SessionId, filter: String, new: Option<Subscription>) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let old = session.set_subscription(filter, new.clone());
        self.change_session(id, |_| ());
        if let Some(Subscription { target: Target::Group(group), .. }) = old {
            self.change_group(group, |group| _ = group.members.remove(&id));
        }
        if let Some(Subscription { target: Target::Group(group), options }) = new {
            self.change_group(group, |group| _ = group.members.insert(id, options));
        }
    }

    fn end_group(&mut self, id: GroupId) {
        let Some(group) = self.groups.remove(&id) else { return };
        self.usage.change(&group.holder, group.charged, 0);
        group.slot.map(|slot| self.listeners.remove(&slot));
    }

    fn retain(&mut self, retained: Retained) {
        let Retained { holder, issued_us, voidings, message } = &retained;
        if self.voided.iter().skip(*voidings as usize).any(|times| times.contains(issued_us)) {
            return;
        }
        let Some(topic) = message.view().map(|view| Box::<str>::from(view.topic())) else { return };
        // Two routers may apply each other's messages in different orders.
        if self
            .retained
            .get(&topic)
            .is_some_and(|old| old.message.published_ms > message.published_ms)
        {
            return;
        }
        self.drop_retained(&topic);
        if !message.payload.is_empty() {
            self.usage.change(holder, 0, message.footprint());
            self.retained.insert(topic, retained);
        }
    }

    fn drop_retained(&mut self, topic: &str) {
        if let Some(old) = self.retained.remove(topic) {
            self.usage.change(&old.holder, old.message.footprint(), 0);
        }
    }

    fn set_will(&mut self, id: WillId, will: Option<Will>) {
        if let Some(WaitingWill { will, .. }) = self.wills.remove(&id) {
            self.usage.change(&will.holder, will.footprint(), 0);
        }
        if let Some(will) = will {
            self.usage.change(&will.holder, 0, will.footprint());
            self.wills.insert(id, WaitingWill { will, stage: WillStage::Restored });
        }
    }

    fn forget(&mut self, name: &str, until_us: u64) {
        let is_revoked = |holder: &str, issued_us| holder == name && issued_us <= until_us;
        let sessions = self
            .sessions
            .iter()
            .filter(|(_, own)| is_revoked(&own.terms.holder, own.terms.issued_us));
        for id in Vec::from_iter(sessions.map(|(id, _)| *id)) {
            self.end_session(
                id,
                Ending::new(Reason::NotAuthorized, "the owner has revoked this grant"),
            );
        }
        let groups = self
            .groups
            .iter()
            .filter(|(_, group)| group.holder == name && group.members.is_empty());
        Vec::from_iter(groups.map(|(id, _)| *id)).into_iter().for_each(|id| self.end_group(id));
        self.drop_messages(
            |will| is_revoked(&will.holder, will.issued_us),
            |kept| is_revoked(&kept.holder, kept.issued_us),
        );
    }

    fn drop_messages(
        &mut self,
        will: impl Fn(&Will) -> bool,
        retained: impl Fn(&Retained) -> bool,
    ) {
        for (_, left) in self.wills.extract_if(|left| will(&left.will)) {
            self.usage.change(&left.will.holder, left.will.footprint(), 0);
        }
        for (_, kept) in self.retained.extract_if(retained) {
            self.usage.change(&kept.holder, kept.message.footprint(), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routers_keep_the_same_retained_messages_whenever_each_hears_that_grants_are_void() {
        let retained = |topic: &str, voidings| {
            let header = Header::new().with(cloister_matcher::TOPIC, topic).unwrap();
            let message = Stored::new(header.as_bytes(), b"x", &[], 0);
            Change::Retained(Retained { holder: "a".into(), issued_us: 5, voidings, message })
        };
        for is_early in [true, false] {
            let mut mqtt = Mqtt::default();
            is_early.then(|| mqtt.void(0..=9));
            mqtt.apply(retained("void", 0));
            mqtt.apply(retained("valid", 1));
            (!is_early).then(|| mqtt.void(0..=9));
            assert!(mqtt.retained.keys().map(|topic| &**topic).eq(["valid"]));
        }
    }

    #[test]
    fn a_copy_does_not_bring_back_a_released_identifier_unless_the_client_has_moved() {
        let id = SessionId([1; 8]);
        let router = |turn, is_awaited, was_here| {
            let (holder, client_id, mut mqtt) = ("a".into(), "c".into(), Mqtt::default());
            let terms = Terms { holder, issued_us: 1, client_id, expiry: 9, turn, left_ms: None };
            mqtt.apply(Change::Session(id, terms));
            mqtt.change_session(id, |session| {
                session.set_received(7, is_awaited);
                session.was_here = was_here;
            });
            mqtt
        };
        for (their_turn, is_taken) in [((5, 1), false), ((6, 2), true)] {
            let mut own = router((5, 1), false, true);
            for (_, change) in router(their_turn, true, false).shared_after(&Copied::default()) {
                if !own.is_ahead_of(&change) {
                    own.apply(change);
                }
            }
            assert_eq!(own.sessions[&id].received.contains(&7), is_taken);
        }
    }
}
