//! An inbox: filters, and a cursor in the message log.

use alloc::{boxed::Box, string::String, vec::Vec};

use cloister_matcher::Filter;
use cloister_runtime::cow::CowMap;

use crate::{
    audiences::ListenerId,
    demand::Demand,
    log::place::{Clock, Cursor, Serial},
    shared_clock::SharedClock,
};

/// An inbox's place in the registry. Another may take it once that inbox has gone.
pub type Slot = u32;

#[derive(Clone)]
pub struct Inbox {
    /// The name in its holder's grant.
    pub holder: String,
    pub name: String,
    pub lifetime: Lifetime,
    /// With those that were removed, for as long as its backlog may have messages for them.
    pub subscriptions: CowMap<u32, Subscription>,
    /// The ids of those, and the last publications to which each applies.
    pub removed: CowMap<u32, SharedClock>,
    /// Every subscription applies to the publications after these, unless it was removed.
    pub newest_since: Clock,
    /// Above every id that a delivery may name.
    pub unused_id: u64,
    /// It has dealt with all before this.
    pub cursor: Cursor,
    pub listener: Option<ListenerId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// Until it is removed.
    Permanent,
    /// As long as its one listener. It is not in the state.
    Call,
}

#[derive(Clone)]
pub struct Subscription {
    pub filter: Box<str>,
    /// It applies to the publications after these.
    pub since: SharedClock,
    pub bytes: u32,
    pub work: u32,
}

impl Subscription {
    /// `None` if this build cannot parse what an earlier one stored.
    pub fn parse(&self) -> Option<Filter> {
        Filter::parse_stored(&self.filter).ok()
    }

    pub fn demand(&self) -> Demand {
        Demand {
            inboxes: 0,
            subscriptions: 1,
            bytes: self.bytes as usize,
            work: self.work as usize,
        }
    }
}

impl Inbox {
    /// How many subscriptions it has, without those that were removed.
    pub fn subscription_count(&self) -> usize {
        self.subscriptions.len() - self.removed.len()
    }

    pub fn has_subscription(&self, id: u32) -> bool {
        self.subscriptions.contains_key(&id) && !self.removed.contains_key(&id)
    }

    /// Keeps the subscriptions that it had when this envelope was published. So what an inbox gets
    /// does not depend on how far behind it is.
    #[inline]
    pub fn keep_applying(&self, ids: &mut Vec<u32>, envelope: (u8, Serial)) {
        if !self.removed.is_empty() || self.newest_since.includes(envelope) {
            ids.retain(|id| {
                self.subscriptions.get(id).is_some_and(|own| !own.since.includes(envelope))
                    && self.removed.get(id).is_none_or(|until| until.includes(envelope))
            });
        }
    }
}
