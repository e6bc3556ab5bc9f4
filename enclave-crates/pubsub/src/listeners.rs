//! Those who have an inbox open, and the index of their filters.
//!
//! Only an inbox with a listener is in the index, so one that is abandoned costs a message nothing.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, VecDeque, btree_map::IntoValues},
    vec::Vec,
};
use core::mem;

use cloister_matcher::{Filter, FilterId, HeaderRef};
use cloister_runtime::{Call, Refusal};

use crate::{
    audiences::{AudienceId, Audiences, ListenerId},
    inbox::{Inbox, Slot, Subscription},
    log::{
        place::{Clock, Serial},
        reader::Reader,
    },
    protocol::GapCause,
    queue::{Queue, QueueMemory},
    registry::FirstGrant,
    scope::Scope,
    settings::Matcher,
};

/// The filters that one poll puts in the index, by their memory, and those that it takes out.
pub const INDEXED_BYTES: usize = 1 << 20;
const UNINDEXED_FILTERS: usize = 4096;

#[derive(Default)]
pub struct Listeners {
    all: Vec<Option<Listener>>,
    free: Vec<ListenerId>,
    by_call: BTreeMap<Call, ListenerId>,
    audiences: Audiences,
    /// For the listeners that are added from now on.
    pub matcher: Matcher,
    /// Listeners whose filters are not all in the index yet.
    pub arriving: VecDeque<ListenerId>,
    /// Listeners that have left, and whose filters are still in the index. Their ids are not free.
    leaving: Vec<(ListenerId, AudienceId, IntoValues<u32, FilterId>)>,
    /// The listeners that may have something to send, in turn.
    pub due: VecDeque<ListenerId>,
    /// The same for those that the router's own code reads, and those of them that were put out.
    pub due_own: VecDeque<ListenerId>,
    pub evicted_own: VecDeque<(Slot, Refusal)>,
    /// Those of them whose next delivery is not final yet.
    pub held: Vec<ListenerId>,
    pub memory: QueueMemory,
    /// The last turn left deliveries unsent.
    pub is_backed_up: bool,
    /// When cursors were last saved and places reported.
    pub swept_ms: u64,
    /// Work space for the message being routed.
    pub reached: Vec<ListenerId>,
    pub scratch: Vec<u8>,
}

/// Who takes a listener's deliveries.
#[derive(Clone, Copy, PartialEq)]
pub enum Consumer {
    /// A client of the router's own protocol.
    Client(Call),
    /// A stream of server-sent events, where what is sent counts as acknowledged.
    Events(Call),
    /// The router's own code, for a client of another protocol.
    Own,
}

pub struct Listener {
    pub slot: Slot,
    pub consumer: Consumer,
    /// See [`Position::run`](crate::protocol::Position::run).
    pub run: u64,
    /// When it was opened, and the last envelope that its router had sealed by then.
    pub opened_ms: u64,
    pub opened_after: Serial,
    /// The number by which its client is known again, if it has one.
    pub client: Option<u64>,
    audience: AudienceId,
    indexed: BTreeMap<u32, FilterId>,
    /// The first of its inbox's subscriptions that may not be in the index.
    unindexed: Option<u32>,
    /// The subscriptions that the message being routed matches.
    pub matched: Vec<u32>,
    pub queue: Queue,
    /// `None` while the live reader serves it.
    pub reader: Option<Box<Reader>>,
    /// Set if its client has chosen where to begin.
    pub floor: Option<FirstGrant>,
    /// Its client is still bringing its filters.
    pub is_paused: bool,
    /// False from when its queue had to be emptied until its client has room again.
    pub wants_more: bool,
    /// The last gap that the router's own code has read past, until that has been told.
    pub passed_gap: Option<GapCause>,
    pub is_due: bool,
    /// Its client waits to hear that it has been sent all of these publications.
    pub awaited: Option<Box<Clock>>,
    /// It may be told its place. Reports must not pile up at a client that does not read.
    pub is_report_due: bool,
    pub has_acknowledged: bool,
    pub reported: Clock,
    /// When its cursor was last saved, and the number of its next delivery then.
    pub saved: (u64, u64),
}

impl Consumer {
    pub fn call(self) -> Option<Call> {
        match self {
            Self::Client(call) | Self::Events(call) => Some(call),
            Self::Own => None,
        }
    }
}

impl Listener {
    /// Whether it has all its filters, so that the log can be read for it.
    pub fn is_ready(&self) -> bool {
        !self.is_paused && self.unindexed.is_none()
    }
}

impl Listeners {
    #[inline]
    pub fn get(&self, id: ListenerId) -> Option<&Listener> {
        self.all.get(id as usize)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, id: ListenerId) -> Option<&mut Listener> {
        self.all.get_mut(id as usize)?.as_mut()
    }

    pub fn of_call(&self, call: Call) -> Option<ListenerId> {
        self.by_call.get(&call).copied()
    }

    pub fn ids(&self) -> Vec<ListenerId> {
        (0..).zip(&self.all).filter_map(|(id, own)| own.as_ref().map(|_| id)).collect()
    }

    pub fn count(&self) -> usize {
        self.all.len() - self.free.len() - self.leaving.len()
    }

    pub fn index_memory(&self) -> usize {
        self.audiences.memory()
    }

    /// Whether the index holds the filters of all listeners, and no others.
    pub fn is_tidy(&self) -> bool {
        self.leaving.is_empty() && self.arriving.is_empty()
    }

    /// `None` for a scope that allows nothing. Its filters go into the index bit by bit.
    pub fn add(&mut self, slot: Slot, consumer: Consumer, scope: Scope) -> Option<ListenerId> {
        let audience = self.audiences.join(scope, self.matcher)?;
        let id = self.free.pop().unwrap_or_else(|| {
            self.all.push(None);
            self.all.len() as ListenerId - 1
        });
        self.all[id as usize] = Some(Listener {
            slot,
            consumer,
            run: 0,
            opened_ms: 0,
            opened_after: Serial::default(),
            client: None,
            audience,
            indexed: BTreeMap::new(),
            unindexed: Some(0),
            matched: Vec::new(),
            queue: Queue::new(self.memory.clone()),
            reader: None,
            floor: None,
            is_paused: false,
            wants_more: true,
            passed_gap: None,
            is_due: false,
            awaited: None,
            is_report_due: false,
            has_acknowledged: true,
            reported: Clock::default(),
            saved: (0, 0),
        });
        self.by_call.extend(consumer.call().map(|call| (call, id)));
        self.arriving.push_back(id);
        Some(id)
    }

    pub fn remove(&mut self, id: ListenerId) -> Option<Listener> {
        let mut listener = self.all.get_mut(id as usize)?.take()?;
        listener.consumer.call().map(|call| self.by_call.remove(&call));
        for list in [&mut self.due, &mut self.due_own, &mut self.arriving] {
            list.retain(|other| *other != id);
        }
        self.leaving.push((id, listener.audience, mem::take(&mut listener.indexed).into_values()));
        Some(listener)
    }

    #[inline]
    pub fn mark_due(&mut self, id: ListenerId) {
        if let Some(Some(listener)) = self.all.get_mut(id as usize)
            && !mem::replace(&mut listener.is_due, true)
        {
            match listener.consumer {
                Consumer::Own => self.due_own.push_back(id),
                _ => self.due.push_back(id),
            }
        }
    }

    /// The open publication has become final, so those who could not take it may have now.
    pub fn release_held(&mut self) {
        while let Some(id) = self.held.pop() {
            self.mark_due(id);
        }
    }

    /// Puts one of a listener's subscriptions in the index, unless it is there.
    pub fn index(&mut self, id: ListenerId, (own_id, subscription): (u32, &Subscription)) {
        if let Some(Some(listener)) = self.all.get_mut(id as usize)
            && !listener.indexed.contains_key(&own_id)
            && let Some(filter) = subscription.parse()
            && let Some(place) = self.audiences.insert(listener.audience, &filter, (id, own_id))
        {
            listener.indexed.insert(own_id, place);
        }
    }

    pub fn unindex(&mut self, id: ListenerId, own_id: u32) {
        if let Some(Some(listener)) = self.all.get_mut(id as usize)
            && let Some(place) = listener.indexed.remove(&own_id)
        {
            listener.matched.shrink_to(listener.indexed.len());
            self.audiences.remove(listener.audience, place);
        }
    }

    /// Goes on indexing a listener that has arrived, while `room` lasts. Returns whether it is done.
    pub fn index_more(&mut self, id: ListenerId, inbox: &Inbox, room: &mut usize) -> bool {
        let Some(first) = self.get(id).and_then(|listener| listener.unindexed) else { return true };
        let mut rest = inbox.subscriptions.range(first..).peekable();
        while let Some((own_id, subscription)) = rest.next_if(|_| *room > 0) {
            *room = room.saturating_sub(subscription.bytes as usize);
            self.index(id, (*own_id, subscription));
        }
        let unindexed = rest.next().map(|(own_id, _)| *own_id);
        self.get_mut(id).into_iter().for_each(|listener| listener.unindexed = unindexed);
        unindexed.is_none()
    }

    /// Takes some filters of listeners that have left out of the index. Returns whether none is left.
    pub fn unindex_more(&mut self) -> bool {
        for _ in 0..UNINDEXED_FILTERS {
            let Some((id, audience, filters)) = self.leaving.last_mut() else { break };
            if let Some(filter) = filters.next() {
                self.audiences.remove(*audience, filter);
            } else {
                self.audiences.leave(*audience);
                self.free.push(*id);
                self.leaving.pop();
            }
        }
        self.leaving.is_empty()
    }

    /// Notes in each listener which of its subscriptions match, and lists in `reached` the listeners
    /// that have any. Returns the work that this took.
    #[inline]
    pub fn find_matches(&mut self, header: HeaderRef<'_>, reached: &mut Vec<ListenerId>) -> usize {
        self.audiences.matches(header, |id, own_id| {
            if let Some(Some(listener)) = self.all.get_mut(id as usize) {
                if listener.matched.is_empty() {
                    reached.push(id);
                }
                listener.matched.push(own_id);
            }
        })
    }

    /// The same for one listener, by the index unless all its `filters` are given.
    #[inline]
    pub fn find_matches_of(
        &mut self,
        id: ListenerId,
        filters: Option<&[(u32, Filter)]>,
        header: HeaderRef<'_>,
    ) -> usize {
        let Some(Some(Listener { audience, matched, .. })) = self.all.get_mut(id as usize) else {
            return 0;
        };
        match filters {
            _ if !self.audiences.allows(*audience, header) => 0,
            Some(filters) => {
                let matching = filters.iter().filter(|(_, filter)| filter.matches(header));
                matched.extend(matching.map(|(own_id, _)| *own_id));
                filters.iter().map(|(_, filter)| filter.work_on(header)).sum()
            }
            None => self.audiences.matches_within(*audience, header, |found, own_id| {
                matched.extend((found == id).then_some(own_id))
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::{format, vec};

    use cloister_matcher::Header;

    use super::*;
    use crate::log::reader::WORK;

    #[test]
    fn a_long_filter_on_a_long_header_ends_a_readers_turn() {
        let (mut listeners, mut header) = (Listeners::default(), Header::new());
        let id = listeners.add(0, Consumer::Own, Scope::Everything).unwrap();
        let filters = [(0, vec!["x < 0"; 400].join(" OR ").parse().unwrap())];
        let mut work = |length| {
            header.clear();
            let json = format!(r#"{{"x":[{}]}}"#, vec!["1"; length].join(","));
            header.push_payload(json.as_bytes()).unwrap();
            listeners.find_matches_of(id, Some(&filters), header.view())
        };
        assert!(work(1) < WORK / 100 && work(10_000) > WORK);
    }
}
