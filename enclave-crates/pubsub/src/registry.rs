//! The durable state: every name's inboxes, and when the name was first granted.

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use core::{
    iter,
    ops::Bound::{Excluded, Included, Unbounded},
};

use cloister_matcher::Filter;
use cloister_runtime::names::present_name;
use cloister_runtime::{Refusal, cow::CowMap};

use crate::{
    audiences::ListenerId,
    change::Change,
    demand::{Demand, SUBSCRIPTION_BYTES},
    inbox::{Inbox, Lifetime, Slot, Subscription},
    limits::NAMES,
    log::place::{Clock, Cursor},
    protocol,
    shared_clock::SharedClock,
};

/// The text in one change of a snapshot.
const SNAPSHOT_BYTES: usize = 64 << 10;
/// A clock that subscriptions or names share.
const CLOCK_BYTES: usize = size_of::<Clock>() + 40;
/// An account with its name.
const ACCOUNT_BYTES: usize = 384;

#[derive(Clone, Default)]
pub struct Registry {
    pub accounts: CowMap<String, Account>,
    inboxes: Vec<Option<Inbox>>,
    free: Vec<Slot>,
    /// What all names hold, by the estimate that shares are counted in.
    pub total: Demand,
    /// The memory of the subscriptions, without the index.
    bytes: usize,
    /// Changes that come with no publication between them share one.
    latest: SharedClock,
    /// Subscriptions that have gone while their inbox has a listener, and must leave the index.
    pub dropped: Vec<(ListenerId, u32)>,
}

/// What one grant's name holds.
#[derive(Clone, Default)]
pub struct Account {
    pub inboxes: BTreeMap<String, Slot>,
    pub held: Demand,
    first_grant: Option<FirstGrant>,
}

/// A name may read a publication that is not in `seen`, or is not older than `issued_us`. The first
/// needs no clock, and the second lets a name read what lay between its grant and its first visit.
#[derive(Clone)]
pub struct FirstGrant {
    pub issued_us: u64,
    pub seen: SharedClock,
}

impl Registry {
    pub fn find(&self, holder: &str, inbox: &str) -> Option<Slot> {
        self.accounts.get(holder)?.inboxes.get(inbox).copied()
    }

    pub fn named(&self, holder: &str, inbox: &str) -> Option<&Inbox> {
        self.get(self.find(holder, inbox)?)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Inbox> {
        self.inboxes.get(slot as usize)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut Inbox> {
        self.inboxes.get_mut(slot as usize)?.as_mut()
    }

    pub fn held_by(&self, holder: &str) -> impl Iterator<Item = (Slot, &Inbox)> {
        let slots = self.accounts.get(holder).into_iter().flat_map(|own| own.inboxes.values());
        slots.filter_map(|&slot| Some((slot, self.get(slot)?)))
    }

    pub fn first_grant(&self, holder: &str) -> Option<&FirstGrant> {
        self.accounts.get(holder)?.first_grant.as_ref()
    }

    pub fn check_room_for_name(&self) -> Result<(), Refusal> {
        if self.accounts.len() < NAMES {
            return Ok(());
        }
        Err(Refusal::limit(format!(
            "the router is full: it holds {NAMES} subscribers' names; revoke those that have left"
        )))
    }

    /// Without the index.
    pub fn memory(&self) -> usize {
        self.bytes
            + self.total.inboxes * Demand::INBOX.bytes
            + self.latest.others() * CLOCK_BYTES
            + self.accounts.len() * ACCOUNT_BYTES
    }

    /// An inbox that a change closes must have no listener.
    pub fn apply(&mut self, mut change: Change) {
        // The first release stored names in any Unicode spelling.
        if let Change::Opened { holder, .. }
        | Change::Subscribed { holder, .. }
        | Change::Unsubscribed { holder, .. }
        | Change::Closed { holder, .. } = &mut change
        {
            *holder = present_name(holder).into();
        }
        let start = Clock::default();
        match change {
            Change::Opened { holder, inbox, permanent: true, .. } => {
                self.open(holder, inbox, Lifetime::Permanent);
            }
            Change::Subscribed { holder, inbox, filters } => {
                self.add(self.find(&holder, &inbox), &start, filters);
            }
            Change::Added { holder, inbox, since, filters } => {
                self.add(self.find(&holder, &inbox), &since, filters);
            }
            Change::Unsubscribed { holder, inbox, ids } => {
                self.remove(self.find(&holder, &inbox), &start, ids);
            }
            Change::Removed { holder, inbox, until, ids } => {
                self.remove(self.find(&holder, &inbox), &until, ids);
            }
            Change::Moved { holder, inbox, cursor } => {
                self.find(&holder, &inbox).into_iter().for_each(|slot| self.move_to(slot, *cursor));
            }
            Change::Closed { holder, inbox } => {
                self.find(&holder, &inbox).into_iter().for_each(|slot| self.close(slot));
            }
            Change::Granted { holder, mut issued_us, mut seen } => {
                let account = self.accounts.get_or_insert_with(holder, Account::default);
                if let Some(earlier) = account.first_grant.take() {
                    issued_us = issued_us.min(earlier.issued_us);
                    seen.lower(&earlier.seen);
                }
                account.first_grant =
                    Some(FirstGrant { issued_us, seen: self.latest.share(&seen) });
            }
            Change::Forgotten { holder } => {
                let slots: Vec<_> = self.held_by(&holder).map(|(slot, _)| slot).collect();
                slots.into_iter().for_each(|slot| self.close(slot));
                self.accounts.remove(&holder);
            }
            _ => {}
        }
    }

    /// Makes the inbox, unless it is there.
    pub fn open(&mut self, holder: String, name: String, lifetime: Lifetime) -> Slot {
        if let Some(slot) = self.find(&holder, &name) {
            return slot;
        }
        let slot = self.free.pop().unwrap_or_else(|| {
            self.inboxes.push(None);
            self.inboxes.len() as Slot - 1
        });
        let account = self.accounts.get_or_insert_with(holder.clone(), Account::default);
        account.inboxes.insert(name.clone(), slot);
        (account.held, self.total) =
            (account.held.and(Demand::INBOX), self.total.and(Demand::INBOX));
        self.inboxes[slot as usize] = Some(Inbox {
            holder,
            name,
            lifetime,
            subscriptions: CowMap::default(),
            removed: CowMap::default(),
            newest_since: Clock::default(),
            unused_id: 0,
            cursor: Cursor::default(),
            listener: None,
        });
        slot
    }

    fn add(&mut self, slot: Option<Slot>, since: &Clock, filters: Vec<(u32, String)>) {
        let Some(slot) = slot else { return };
        for (id, filter) in filters {
            let Some(inbox) = self.get(slot) else { return };
            // Another router of a cluster may have forgotten a removed subscription, and reused its id.
            let is_reused = inbox.removed.get(&id).is_some_and(|until| since.covers(until));
            match inbox.subscriptions.get(&id) {
                Some(present) if *present.filter == *filter && !is_reused => continue,
                Some(_) => self.forget(slot, id),
                None => {}
            }
            let Some(Some(inbox)) = self.inboxes.get_mut(slot as usize) else { return };
            let demand = Demand::subscription(&filter, Filter::parse_stored(&filter).ok().as_ref());
            if let Some(account) = self.accounts.get_mut(&inbox.holder) {
                (account.held, self.total) = (account.held.and(demand), self.total.and(demand));
            }
            self.bytes += SUBSCRIPTION_BYTES + filter.len();
            inbox.unused_id = inbox.unused_id.max(u64::from(id) + 1);
            inbox.newest_since.merge(since);
            let (bytes, work) = (demand.bytes as u32, demand.work as u32);
            let since = self.latest.share(since);
            inbox
                .subscriptions
                .insert(id, Subscription { filter: filter.into(), since, bytes, work });
        }
    }

    fn remove(&mut self, slot: Option<Slot>, until: &Clock, ids: Vec<u32>) {
        let Some(slot) = slot else { return };
        for id in ids {
            let Some(Some(inbox)) = self.inboxes.get_mut(slot as usize) else { return };
            let Some(own) = inbox.subscriptions.get(&id).filter(|_| inbox.has_subscription(id))
            else {
                continue;
            };
            if own.since.covers(until) || inbox.cursor.place.publications.covers(until) {
                self.forget(slot, id);
            } else {
                inbox.removed.insert(id, self.latest.share(until));
            }
        }
    }

    pub fn move_to(&mut self, slot: Slot, cursor: Cursor) {
        let Some(inbox) = self.get_mut(slot) else { return };
        inbox.cursor = cursor;
        let passed =
            inbox.removed.iter().filter(|(_, until)| cursor.place.publications.covers(until));
        for id in passed.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.forget(slot, id);
        }
    }

    fn forget(&mut self, slot: Slot, id: u32) {
        let Some(Some(inbox)) = self.inboxes.get_mut(slot as usize) else { return };
        let Some(subscription) = inbox.subscriptions.remove(&id) else { return };
        let demand = subscription.demand();
        if let Some(account) = self.accounts.get_mut(&inbox.holder) {
            (account.held, self.total) = (account.held.without(demand), self.total.without(demand));
        }
        self.bytes -= SUBSCRIPTION_BYTES + subscription.filter.len();
        self.dropped.extend(inbox.listener.map(|listener| (listener, id)));
        inbox.removed.remove(&id);
    }

    pub fn close(&mut self, slot: Slot) {
        let Some(inbox) = self.inboxes.get_mut(slot as usize).and_then(Option::take) else {
            return;
        };
        let mut demand = Demand::INBOX;
        for subscription in inbox.subscriptions.values() {
            demand = demand.and(subscription.demand());
            self.bytes -= SUBSCRIPTION_BYTES + subscription.filter.len();
        }
        if let Some(account) = self.accounts.get_mut(&inbox.holder) {
            (account.held, self.total) = (account.held.without(demand), self.total.without(demand));
            account.inboxes.remove(&inbox.name);
            if account.inboxes.is_empty() && account.first_grant.is_none() {
                self.accounts.remove(&inbox.holder);
            }
        }
        self.free.push(slot);
    }

    /// The changes that build all that follows `after`; the default stands for the start. A change
    /// after which one can stop comes with the place to go on from.
    pub fn changes_after(
        &self,
        after: protocol::Cursor,
    ) -> impl Iterator<Item = (Option<protocol::Cursor>, Change)> {
        let accounts = self.accounts.range::<str, _>((Included(after.holder.as_str()), Unbounded));
        accounts.flat_map(move |(holder, account)| {
            let begun = Some(after.clone()).filter(|after| after.holder == *holder);
            let granted = account.first_grant.as_ref().map(|first| {
                let (issued_us, seen) = (first.issued_us, (*first.seen).into());
                let reached = protocol::Cursor { holder: holder.clone(), ..Default::default() };
                let change = Change::Granted { holder: holder.clone(), issued_us, seen };
                (begun.is_none().then_some(reached), change)
            });
            let first = begun.as_ref().map_or("", |begun| &begun.inbox);
            let slots = account.inboxes.range::<str, _>((Included(first), Unbounded));
            let inboxes = slots.filter_map(|(_, slot)| self.get(*slot));
            let durable = inboxes.filter(|inbox| inbox.lifetime == Lifetime::Permanent);
            granted.into_iter().chain(durable.flat_map(move |inbox| {
                let begun = begun.as_ref().filter(|begun| begun.inbox == inbox.name);
                changes_of(inbox, begun.and_then(|begun| begun.id))
            }))
        })
    }
}

/// The changes that build an inbox, with its subscriptions after this one.
fn changes_of(
    inbox: &Inbox,
    after: Option<u32>,
) -> impl Iterator<Item = (Option<protocol::Cursor>, Change)> {
    let names = || (inbox.holder.clone(), inbox.name.clone());
    let reached = move |id| {
        let (holder, inbox) = names();
        Some(protocol::Cursor { holder, inbox, id })
    };
    let ((holder, name), cursor) = (names(), inbox.cursor.into());
    let moved = Change::Moved { holder: holder.clone(), inbox: name.clone(), cursor };
    let opened = Change::Opened { holder, inbox: name, permanent: true, scope: None };
    let mut rest =
        inbox.subscriptions.range((after.map_or(Unbounded, Excluded), Unbounded)).peekable();
    let subscriptions = iter::from_fn(move || {
        let (first_id, first) = *rest.peek()?;
        let (until, mut filters, mut bytes) = (inbox.removed.get(first_id), Vec::new(), 0);
        while let Some((id, own)) = rest.next_if(|(id, own)| {
            bytes < SNAPSHOT_BYTES && own.since == first.since && inbox.removed.get(id) == until
        }) {
            bytes += own.filter.len() + 8;
            filters.push((*id, String::from(&*own.filter)));
        }
        let ((holder, name), end) = (names(), reached(filters.last().map(|(id, _)| *id)));
        let removed = until.map(|until| {
            let (ids, until) = (filters.iter().map(|(id, _)| *id).collect(), (**until).into());
            (
                end.clone(),
                Change::Removed { holder: holder.clone(), inbox: name.clone(), until, ids },
            )
        });
        let added = Change::Added { holder, inbox: name, since: (*first.since).into(), filters };
        Some([(end.filter(|_| removed.is_none()), added)].into_iter().chain(removed))
    });
    let head = [(None, opened), (reached(None), moved)];
    head.into_iter().filter(move |_| after.is_none()).chain(subscriptions.flatten())
}

#[cfg(test)]
mod tests {
    use alloc::boxed::Box;

    use super::*;

    #[test]
    fn a_router_remembers_100_000_names() {
        let mut registry = Registry::default();
        for number in 0..100_000 {
            registry.check_room_for_name().unwrap();
            let holder = format!("n{number}");
            registry.apply(Change::Granted { holder, issued_us: 1, seen: Box::default() });
        }
        assert!(registry.check_room_for_name().unwrap_err().message().contains("100000"));
        registry.apply(Change::Forgotten { holder: "n7".into() });
        registry.check_room_for_name().unwrap();
    }
}
