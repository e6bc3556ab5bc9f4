//! A session, and a shared subscription.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, BTreeSet},
    format,
    rc::Rc,
    string::String,
    vec::Vec,
};
use core::mem;

use cloister_mqtt::{Options, Window};
use cloister_runtime::Call;

use super::{
    change::{Change, Dealt, GroupId, Progress, Scan, Source, Subscription, Target, Terms},
    message::{SessionId, Stored},
    options::FilterOptions,
};
use crate::{inbox::Slot, log::place::Cursor};

/// A session or a group before it holds anything, with its names and its places in the tables.
pub const SESSION_BYTES: usize = 2048;
/// A subscription's places in the tables here, beyond its text.
pub const SUBSCRIPTION_BYTES: usize = 192;

#[derive(Clone)]
pub struct Session {
    pub terms: Terms,
    /// Whether it is in the log. One that ends with its first connection is not.
    pub is_durable: bool,
    /// Its connection to this router.
    pub call: Option<Call>,
    /// Its latest connection was to this router since it started, so no other knows more of it.
    pub was_here: bool,
    pub subscriptions: BTreeMap<Box<str>, Subscription>,
    /// The options for each filter of the inbox.
    pub options: FilterOptions,
    pub groups: BTreeSet<GroupId>,
    pub scans: BTreeMap<u32, Scan>,
    pub window: Window<Source>,
    pub sent_to: Option<Cursor>,
    /// The identifiers of the client's QoS 2 messages that await their PUBREL.
    pub received: BTreeSet<u16>,
    pub unsaved: Unsaved,
    /// The heap of the subscriptions and scans, and at most that of the topics in the window.
    bytes: usize,
    pub topic_bytes: usize,
    pub charged: usize,
}

/// What has changed since the last [`Progress`], apart from the window.
#[derive(Clone, Default)]
pub struct Unsaved {
    pub exists: bool,
    /// What has been sent would be wrong after a restart that lost these changes.
    pub is_urgent: bool,
    pub has_sent: bool,
    pub received: Vec<(u16, bool)>,
    pub scans: BTreeSet<u32>,
    /// When the last progress was saved.
    pub since_ms: u64,
}

impl Session {
    pub fn new(terms: Terms, is_durable: bool) -> Self {
        Self {
            terms,
            is_durable,
            call: None,
            was_here: false,
            subscriptions: BTreeMap::new(),
            options: FilterOptions::default(),
            groups: BTreeSet::new(),
            scans: BTreeMap::new(),
            window: Window::default(),
            sent_to: None,
            received: BTreeSet::new(),
            unsaved: Unsaved::default(),
            bytes: 0,
            topic_bytes: 0,
            charged: 0,
        }
    }

    pub fn has_expired(&self, now_ms: u64) -> bool {
        let Terms { expiry, left_ms, .. } = self.terms;
        let is_over = |left_ms| now_ms.saturating_sub(left_ms) / 1000 >= u64::from(expiry);
        expiry != u32::MAX && left_ms.is_some_and(is_over)
    }

    pub fn footprint(&self) -> usize {
        let traffic = self.window.footprint() + self.topic_bytes + 6 * self.received.len();
        SESSION_BYTES + self.bytes + traffic
    }

    /// Gives the subscription that this one replaces.
    pub fn set_subscription(
        &mut self,
        filter: String,
        new: Option<Subscription>,
    ) -> Option<Subscription> {
        let old = self.subscriptions.remove(&*filter);
        if let Some(old) = &old {
            self.bytes -= old.footprint(&filter);
            match &old.target {
                Target::Inbox(ids) => ids.iter().for_each(|id| {
                    self.options.remove(*id);
                    if new.as_ref().is_none_or(|new| new.target != old.target) {
                        self.set_scan(*id, None);
                    }
                }),
                Target::Group(group) => _ = self.groups.remove(group),
            }
        }
        if let Some(new) = new {
            self.bytes += new.footprint(&filter);
            match &new.target {
                Target::Inbox(ids) => {
                    ids.iter().for_each(|id| self.options.insert(*id, new.options))
                }
                Target::Group(group) => _ = self.groups.insert(*group),
            }
            self.subscriptions.insert(filter.into(), new);
        }
        old
    }

    pub fn set_scan(&mut self, id: u32, scan: Option<Scan>) {
        self.bytes += scan.as_ref().map_or(0, Scan::footprint);
        let old = match scan {
            Some(scan) => self.scans.insert(id, scan),
            None => self.scans.remove(&id),
        };
        self.bytes -= old.as_ref().map_or(0, Scan::footprint);
    }

    /// Moves a scan past a topic, or with `None` ends it.
    pub fn move_scan(&mut self, id: u32, after: Option<String>) {
        let scan = self.scans.get(&id).filter(|_| after.is_some());
        self.set_scan(id, scan.map(|scan| Scan { after, ..scan.clone() }));
    }

    pub fn set_received(&mut self, id: u16, is_awaited: bool) {
        _ = if is_awaited { self.received.insert(id) } else { self.received.remove(&id) };
    }

    /// The changes since the last call.
    pub fn progress(&mut self, now_ms: u64) -> Progress {
        let unsaved =
            mem::replace(&mut self.unsaved, Unsaved { since_ms: now_ms, ..Unsaved::default() });
        let scan = |id| (id, self.scans.get(&id).and_then(|scan| scan.after.clone()));
        Progress {
            turn: self.terms.turn,
            scans: unsaved.scans.into_iter().map(scan).collect(),
            window: self.window.update(),
            sent_to: self.sent_to.filter(|_| unsaved.has_sent),
            received: unsaved.received,
        }
    }

    pub fn apply(&mut self, progress: Progress) {
        self.window.apply(progress.window);
        self.sent_to = progress.sent_to.or(self.sent_to);
        progress
            .received
            .into_iter()
            .for_each(|(id, is_awaited)| self.set_received(id, is_awaited));
        progress.scans.into_iter().for_each(|(id, after)| self.move_scan(id, after));
        if self.call.is_none() {
            let bytes = |source: &Source| match source {
                Source::Retained(topic, _) => topic.len(),
                _ => 0,
            };
            self.topic_bytes = self.window.flights().map(|(_, flight)| bytes(&flight.source)).sum();
        }
    }

    pub fn snapshot(&self, session: SessionId) -> impl Iterator<Item = Change> {
        let progress = Progress {
            turn: self.terms.turn,
            window: self.window.snapshot(),
            sent_to: self.sent_to,
            received: self.received.iter().map(|id| (*id, true)).collect(),
            scans: Vec::new(),
        };
        let subscriptions = self.subscriptions.iter().map(move |(filter, subscription)| {
            let (filter, subscription) = (String::from(&**filter), Some(subscription.clone()));
            Change::Subscription { session, filter, subscription }
        });
        let scans = self.scans.iter();
        [Change::Session(session, self.terms.clone()), Change::Progress(session, progress)]
            .into_iter()
            .chain(subscriptions)
            .chain(scans.map(move |(&id, scan)| Change::Owed { session, id, scan: scan.clone() }))
    }
}

impl Terms {
    /// No native client can give an inbox a name with a colon.
    pub fn inbox(&self) -> String {
        format!("mqtt:{}", self.client_id)
    }
}

impl Subscription {
    fn footprint(&self, filter: &str) -> usize {
        let ids = if let Target::Inbox(ids) = &self.target { ids.len() } else { 0 };
        SUBSCRIPTION_BYTES + filter.len() + 40 * ids
    }
}

impl Scan {
    pub fn footprint(&self) -> usize {
        let after = self.after.as_ref().map_or(0, String::len);
        SUBSCRIPTION_BYTES + self.filter.len() + self.prefix.len() + after
    }
}

/// A shared subscription.
#[derive(Clone, Default)]
pub struct Group {
    pub holder: String,
    pub inbox: String,
    /// The router that listens to its inbox, and there the inbox's slot.
    pub router: Option<u8>,
    pub slot: Option<Slot>,
    pub members: BTreeMap<SessionId, Options>,
    /// The member that got the last message.
    pub turn: Option<SessionId>,
    /// Since when this router has seen no member, and no other router serve it.
    pub empty_ms: Option<u64>,
    pub sent_to: Option<Cursor>,
    pub next_number: u64,
    /// The messages that no member has acknowledged, and those of them that none has in flight.
    pub held: BTreeMap<u64, Rc<Stored>>,
    pub returned: BTreeSet<u64>,
    /// Those that have been acknowledged since the last [`Dealt`].
    pub done: Vec<u64>,
    bytes: usize,
    pub charged: usize,
}

impl Group {
    pub fn footprint(&self) -> usize {
        SESSION_BYTES + self.bytes
    }

    pub fn apply(&mut self, dealt: Dealt) {
        self.next_number = self.next_number.max(dealt.next_number);
        self.sent_to = dealt.sent_to.or(self.sent_to);
        for (number, message) in dealt.held {
            self.bytes += message.footprint();
            self.bytes -= self.held.insert(number, Rc::new(message)).map_or(0, |m| m.footprint());
        }
        dealt.done.into_iter().for_each(|number| self.release(number));
    }

    pub fn release(&mut self, number: u64) {
        self.bytes -= self.held.remove(&number).map_or(0, |message| message.footprint());
        self.returned.remove(&number);
    }

    pub fn snapshot(&self, id: GroupId) -> impl Iterator<Item = Change> {
        let (holder, inbox, router) = (self.holder.clone(), self.inbox.clone(), self.router);
        let dealt =
            Dealt { next_number: self.next_number, sent_to: self.sent_to, ..Dealt::default() };
        let held = self.held.iter().map(move |(number, message)| {
            let held = Vec::from([(*number, Stored::clone(message))]);
            Change::Dealt(id, Dealt { held, ..Dealt::default() })
        });
        [Change::Group { id, holder, inbox, router }, Change::Dealt(id, dealt)]
            .into_iter()
            .chain(held)
    }
}
