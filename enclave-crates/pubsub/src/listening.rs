//! An inbox's life: opened, listened to, left, and closed.

use alloc::{format, string::String, vec::Vec};

use cloister_runtime::{Answer, Call, Grant, Refusal, heap::scaled};

use crate::{
    audiences::ListenerId,
    change::Change,
    demand::{Demand, check_filters},
    event_id,
    inbox::{Inbox, Lifetime, Slot},
    limits::{INBOX_NAME_BYTES, STATE_BYTES},
    listeners::{Consumer, INDEXED_BYTES},
    log::place::{Clock, Cursor},
    protocol::{Opening, Position, Reply},
    router::{Out, Outcome, Router},
    scope::Scope,
};

impl Router {
    /// Opens a named inbox for a client of the router's own protocol.
    pub(crate) fn listen(
        &mut self,
        (call, grant): (Call, &Grant),
        name: &str,
        opening: Opening,
        client: u64,
        out: &mut Out<'_>,
    ) -> Outcome {
        check_name(name)?;
        if matches!(opening, Opening::Again) {
            self.own_inbox(grant, name)?;
        }
        let consumer = (Consumer::Client(call), Some(client));
        let id = self.open(grant, (name, Lifetime::Permanent), consumer, None, out)?;
        self.greet(id, out)
    }

    /// Opens an unnamed inbox, whose client brings its place now and its filters next.
    pub(crate) fn follow(
        &mut self,
        (call, grant): (Call, &Grant),
        name: &str,
        from: Cursor,
        out: &mut Out<'_>,
    ) -> Outcome {
        check_name(name)?;
        // The name is random, so whoever gives it again is the same client.
        let consumer = (Consumer::Client(call), Some(0));
        let id = self.open(grant, (name, Lifetime::Call), consumer, Some(from), out)?;
        self.listeners.get_mut(id).into_iter().for_each(|listener| listener.is_paused = true);
        self.greet(id, out)
    }

    fn greet(&mut self, id: ListenerId, out: &mut Out<'_>) -> Outcome {
        if let Some(listener) = self.listeners.get(id)
            && let Some((call, inbox)) =
                listener.consumer.call().zip(self.registry.get(listener.slot))
        {
            let position = Position { run: listener.run, next: 0 };
            let (subscriptions, unused_id) = (inbox.subscription_count() as u64, inbox.unused_id);
            out.item(call, &Reply::Listening { position, subscriptions, unused_id });
        }
        Ok(Answer::Stream)
    }

    /// Opens an inbox for a stream of server-sent events. Filters replace those of a named one.
    pub(crate) fn watch(
        &mut self,
        (call, grant): (Call, &Grant),
        filters: Vec<String>,
        name: Option<String>,
        from: Option<Cursor>,
        out: &mut Out<'_>,
    ) -> Outcome {
        self.log.check_serving()?;
        check_filters(filters.iter().map(String::as_str))?;
        let (name, lifetime) = match name {
            Some(name) => (check_name(&name).map(|()| name)?, Lifetime::Permanent),
            // No client can choose a name with a colon.
            None => (format!("https:{:016x}", random()?), Lifetime::Call),
        };
        let present = self.registry.named(&grant.name, &name);
        if filters.is_empty() && present.is_none_or(|inbox| inbox.subscription_count() == 0) {
            let message = format!("the inbox `{name}` has no subscriptions; give a `filter=`");
            return Err(Refusal::invalid(message));
        }
        let id = self.open(grant, (&name, lifetime), (Consumer::Events(call), None), from, out)?;
        let Some(slot) = self.listeners.get(id).map(|listener| listener.slot) else {
            return Ok(Answer::Now(Reply::Done));
        };
        let since = from.filter(|_| lifetime == Lifetime::Call).map(|_| Clock::default());
        if let Err(refusal) = self.replace_filters(slot, filters, since, out) {
            self.detach(id, out);
            return self.close_if_empty(grant, &name, out).and(Err(refusal));
        }
        if let Some(inbox) = self.registry.get(slot) {
            out.item(call, &Reply::Events(event_id::line(&inbox.cursor)));
        }
        Ok(Answer::Stream)
    }

    /// Opens an inbox for the router's own code to read. Also says whether it was there already.
    pub(crate) fn open_inbox(
        &mut self,
        grant: &Grant,
        name: &str,
        lifetime: Lifetime,
        out: &mut Out<'_>,
    ) -> Result<(Slot, bool), Refusal> {
        self.start(out)?;
        let present = self.registry.named(&grant.name, name);
        let existed = present.is_some_and(|inbox| inbox.lifetime == Lifetime::Permanent);
        let id = self.open(grant, (name, lifetime), (Consumer::Own, None), None, out)?;
        Ok((self.listeners.get(id).map_or(0, |listener| listener.slot), existed))
    }

    /// Makes the inbox if it is not there, and gives it its one listener. That begins at `from`, or
    /// else at the inbox's cursor, which for a new one is the end of the log.
    pub(crate) fn open(
        &mut self,
        grant: &Grant,
        (name, lifetime): (&str, Lifetime),
        (consumer, client): (Consumer, Option<u64>),
        from: Option<Cursor>,
        out: &mut Out<'_>,
    ) -> Result<ListenerId, Refusal> {
        let (scope, run) = (Scope::of(grant)?, random()?);
        let from = from.map(|from| self.check_cursor(grant, from)).transpose()?;
        match lifetime {
            Lifetime::Permanent => self.log.check_informed()?,
            Lifetime::Call => self.log.check(&Clock::default())?,
        }
        self.note_grant(grant, out)?;
        let opened_after = self.log.sending.last;
        let slot = self.claim(grant, (name, lifetime), client, from, out)?;
        let refusal = || Refusal::forbidden("the scope of this grant allows nothing");
        let id = self.listeners.add(slot, consumer, scope).ok_or_else(refusal)?;
        let floor = self.registry.first_grant(&grant.name).filter(|_| lifetime == Lifetime::Call);
        if let Some(listener) = self.listeners.get_mut(id) {
            (listener.run, listener.floor, listener.opened_after) =
                (run, floor.cloned(), opened_after);
            (listener.opened_ms, listener.saved.0) = (out.now_ms(), out.now_ms());
            listener.client = client;
        }
        if let Some(inbox) = self.registry.get_mut(slot) {
            inbox.listener = Some(id);
            let cursor = inbox.cursor;
            self.leave_behind(id, cursor);
        }
        Ok(id)
    }

    /// Finds or makes an inbox, and puts its listener out, here and at any other router.
    fn claim(
        &mut self,
        grant: &Grant,
        (name, lifetime): (&str, Lifetime),
        client: Option<u64>,
        from: Option<Cursor>,
        out: &mut Out<'_>,
    ) -> Result<Slot, Refusal> {
        let present = self.registry.named(&grant.name, name);
        if lifetime == Lifetime::Call && present.is_some_and(|own| own.lifetime != lifetime) {
            return Err(Refusal::conflict(format!("`{name}` is a named inbox")));
        }
        if let Some(earlier) = present.and_then(|inbox| inbox.listener) {
            self.replace_listener(earlier, name, client, out);
        }
        let is_new = self.registry.find(&grant.name, name).is_none();
        if is_new {
            self.check_room(&grant.name, Demand::INBOX)?;
        }
        let (holder, inbox) = (grant.name.clone(), String::from(name));
        if lifetime == Lifetime::Permanent && (is_new || self.log.is_shared()) {
            let (holder, inbox) = (holder.clone(), inbox.clone());
            self.commit_shared(
                Change::Opened { holder, inbox, permanent: true, scope: None },
                out,
            )?;
        }
        if lifetime == Lifetime::Permanent && self.log.is_shared() {
            let (holder, inbox) = (holder.clone(), inbox.clone());
            self.commit_shared(Change::Listening { holder, inbox, client }, out)?;
        }
        let slot = self.registry.open(holder, inbox, lifetime);
        if let Some(cursor) = from.or(is_new.then_some(self.log.live.place.into())) {
            self.move_inbox(slot, cursor, out)?;
        }
        Ok(slot)
    }

    /// Puts a listener out, because `client` has opened its inbox.
    pub(crate) fn replace_listener(
        &mut self,
        id: ListenerId,
        inbox: &str,
        client: Option<u64>,
        out: &mut Out<'_>,
    ) {
        // A request that the client has given up on can arrive after its next one, so it must try again.
        let is_same =
            client.is_some() && self.listeners.get(id).is_some_and(|own| own.client == client);
        let reason = match is_same {
            true => Refusal::unavailable(format!(
                "the inbox `{inbox}` was opened on another connection"
            )),
            false => Refusal::conflict(format!("another client has opened the inbox `{inbox}`")),
        };
        self.evict(id, &reason, out);
    }

    /// Checks a cursor that a client has brought.
    fn check_cursor(&self, grant: &Grant, from: Cursor) -> Result<Cursor, Refusal> {
        let live = self.log.live.place;
        if from.place.service != live.service {
            return Err(Refusal::invalid("the position is from another cluster or router"));
        }
        if !self.log.is_shared() {
            // A position beyond the end is from before the router went back to a backup.
            let is_within = live.publications.covers(&from.place.publications);
            return Ok(if is_within { from } else { live.into() });
        }
        self.log.check(&from.place.revocations)?;
        if self.registry.first_grant(&grant.name).is_none() {
            self.log.check_informed()?;
        }
        Ok(from)
    }

    /// Remembers the earliest grant that a name has shown, so that a renewal loses it nothing.
    pub(crate) fn note_grant(&mut self, grant: &Grant, out: &mut Out<'_>) -> Result<(), Refusal> {
        match self.registry.first_grant(&grant.name) {
            Some(first) if first.issued_us <= grant.issued_us => return Ok(()),
            Some(_) => {}
            None => self.registry.check_room_for_name()?,
        }
        let (holder, seen) = (grant.name.clone(), self.log.live.place.publications.into());
        self.commit_shared(Change::Granted { holder, issued_us: grant.issued_us, seen }, out)
    }

    /// An inbox of this grant's name.
    pub(crate) fn own_inbox(&self, grant: &Grant, name: &str) -> Result<(Slot, &Inbox), Refusal> {
        check_name(name)?;
        let slot = self.registry.find(&grant.name, name);
        slot.and_then(|slot| Some((slot, self.registry.get(slot)?))).ok_or_else(|| {
            Refusal::not_found(format!(
                "the inbox `{name}` has gone: it was removed; subscribe again"
            ))
        })
    }

    pub(crate) fn move_inbox(
        &mut self,
        slot: Slot,
        cursor: Cursor,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        match self.registry.get(slot).filter(|inbox| inbox.cursor != cursor) {
            Some(Inbox { lifetime: Lifetime::Permanent, holder, name, .. }) => {
                let (holder, inbox, cursor) = (holder.clone(), name.clone(), cursor.into());
                self.commit_shared(Change::Moved { holder, inbox, cursor }, out)?;
            }
            Some(_) => self.registry.move_to(slot, cursor),
            None => {}
        }
        self.unindex_dropped();
        Ok(())
    }

    /// Ends the listening to an inbox, and keeps its cursor. An unnamed inbox goes.
    pub(crate) fn detach(&mut self, id: ListenerId, out: &mut Out<'_>) {
        // If the state has no room, the next listener sees a few messages again.
        if out.log_has_room() {
            self.save(id, out);
        }
        let Some(slot) = self.listeners.remove(id).map(|listener| listener.slot) else { return };
        let Some(inbox) = self.registry.get_mut(slot) else { return };
        inbox.listener = None;
        if inbox.lifetime == Lifetime::Call {
            self.registry.close(slot);
        }
    }

    /// Like [`detach`](Self::detach), for an inbox that the router's own code reads.
    pub(crate) fn leave(&mut self, slot: Slot, out: &mut Out<'_>) {
        if let Some(id) = self.registry.get(slot).and_then(|inbox| inbox.listener) {
            self.detach(id, out);
        }
    }

    /// Detaches a listener, and tells it why.
    pub(crate) fn evict(&mut self, id: ListenerId, reason: &Refusal, out: &mut Out<'_>) {
        let Some(listener) = self.listeners.get(id) else { return };
        match (listener.consumer.call(), listener.slot) {
            (Some(call), _) => out.refuse(call, reason.clone()),
            (None, slot) => self.listeners.evicted_own.push_back((slot, reason.clone())),
        }
        self.detach(id, out);
    }

    pub(crate) fn evict_all(&mut self, reason: &Refusal, out: &mut Out<'_>) {
        self.listeners.ids().into_iter().for_each(|id| self.evict(id, reason, out));
    }

    pub(crate) fn evict_all_of(&mut self, holder: &str, reason: &Refusal, out: &mut Out<'_>) {
        let ids: Vec<_> =
            self.registry.held_by(holder).filter_map(|(_, own)| own.listener).collect();
        ids.into_iter().for_each(|id| self.evict(id, reason, out));
    }

    /// The next inbox of the router's own code that has lost its listener, and why.
    pub(crate) fn next_evicted(&mut self) -> Option<(Slot, Refusal)> {
        self.listeners.evicted_own.pop_front()
    }

    /// Removes an inbox, and tells its listener why.
    pub(crate) fn close(
        &mut self,
        slot: Slot,
        reason: &Refusal,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        if let Some(id) = self.registry.get(slot).and_then(|inbox| inbox.listener) {
            self.evict(id, reason, out);
        }
        let Some(Inbox { holder, name, .. }) = self.registry.get(slot) else { return Ok(()) };
        self.commit_shared(Change::Closed { holder: holder.clone(), inbox: name.clone() }, out)
    }

    /// Removes an inbox that can get nothing, such as one whose client has failed to subscribe.
    pub(crate) fn close_if_empty(
        &mut self,
        grant: &Grant,
        name: &str,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        match self.own_inbox(grant, name) {
            Ok((slot, inbox)) if inbox.subscriptions.is_empty() => {
                self.close(slot, &Refusal::not_found("the inbox had no subscriptions"), out)
            }
            _ => Ok(()),
        }
    }

    /// Does one poll's share of keeping the index to the filters of those who listen.
    pub(crate) fn update_index(&mut self, out: &mut Out<'_>) {
        let (mut room, is_freed) = (INDEXED_BYTES, self.listeners.unindex_more());
        while room > 0
            && let Some(id) = self.listeners.arriving.pop_front()
        {
            let inbox = self.listeners.get(id).and_then(|own| self.registry.get(own.slot));
            if inbox.is_none_or(|inbox| self.listeners.index_more(id, inbox, &mut room)) {
                continue;
            }
            self.listeners.arriving.push_back(id);
            if self.registry.memory()
                + self.listeners.index_memory()
                + self.mqtt.memory()
                + self.pipelines.memory(None)
                > scaled(STATE_BYTES)
            {
                let refusal = match is_freed {
                    true => {
                        Refusal::limit("the router is full: its index has no room for this inbox")
                    }
                    false => Refusal::unavailable("the router is freeing memory; try again"),
                };
                self.evict(id, &refusal, out);
            }
        }
        if !self.listeners.is_tidy() {
            out.wake_at(0);
        }
    }

    pub(crate) fn unindex_dropped(&mut self) {
        for (id, own_id) in self.registry.dropped.drain(..) {
            self.listeners.unindex(id, own_id);
        }
    }
}

pub fn check_name(name: &str) -> Result<(), Refusal> {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
    if (1..=INBOX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "an inbox's name takes 1 to {INBOX_NAME_BYTES} bytes of letters, digits, `.`, `_` and `-`"
    )))
}

pub fn random() -> Result<u64, Refusal> {
    let bytes = cloister_seal::random().map_err(|error| Refusal::unavailable(format!("{error}")));
    bytes.map(u64::from_le_bytes)
}
