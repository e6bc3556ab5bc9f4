//! Shared subscriptions. Each is one inbox, whose messages go to its connected members in turn.
//!
//! A group belongs to one grant's name, so that no other name can take its messages away. It keeps a
//! copy of each message in flight, since its members acknowledge them in any order.

use alloc::{format, string::String, vec::Vec};
use core::{
    mem,
    ops::Bound::{Excluded, Unbounded},
};

use cloister_mqtt::QoS;
use cloister_runtime::{Grant, Refusal};

use super::{
    change::{Change, Dealt, GroupId, Source},
    client::{Client, Sending},
    delivering::{Halt, SLICE},
    message::{SessionId, Stored, View},
    session::SESSION_BYTES,
    state::Listener,
};
use crate::{
    inbox::Lifetime,
    limits::{CLIENT_ID_BYTES, SHARED_WINDOW},
    router::{Out, Router},
};

/// How many messages a group deals out before the next listener has its turn.
const DEALS: usize = 512;
/// A session that is not kept is known only to its own router. So in a cluster a group that seems to
/// have no member waits this long for another router to take it up.
const EMPTY_MS: u64 = 30_000;

impl Router {
    /// The group for a topic filter `text`, which is made if need be.
    pub(super) fn open_group(
        &mut self,
        client: &Client,
        (share, text): (&str, &str),
        filter: String,
        out: &mut Out<'_>,
    ) -> Result<GroupId, Refusal> {
        if share.len() > CLIENT_ID_BYTES || share.contains(char::is_control) {
            return Err(Refusal::limit(format!(
                "a share name may take {CLIENT_ID_BYTES} bytes, with no control characters"
            )));
        }
        let holder = client.grant.name.clone();
        let id = GroupId(Self::mqtt_id(&holder, ["group", text, &filter], out));
        if !self.mqtt.groups.contains_key(&id) {
            self.mqtt.usage.check(&holder, SESSION_BYTES, self.log.settings.share)?;
            let inbox = format!("mqtt-share:{share}:{:016x}", u64::from_be_bytes(id.0));
            self.commit_mqtt(
                Change::Group { id, holder, inbox, router: Some(self.log.router()) },
                out,
            )?;
        }
        self.serve_group(id, &client.grant, out)?;
        let slot = self.mqtt.groups.get(&id).and_then(|group| group.slot);
        if let Some(slot) = slot.filter(|slot| {
            self.registry.get(*slot).is_some_and(|inbox| inbox.subscription_count() == 0)
        }) {
            self.add_filter(slot, filter, out)?;
        }
        Ok(id)
    }

    /// Makes this router the listener of the group's inbox, within the scope of `grant`.
    pub(super) fn serve_group(
        &mut self,
        id: GroupId,
        grant: &Grant,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        self.mqtt.due.insert(Listener::Group(id));
        let Some(group) = self.mqtt.groups.get(&id).filter(|group| group.slot.is_none()) else {
            return Ok(());
        };
        let (holder, inbox, router) =
            (group.holder.clone(), group.inbox.clone(), Some(self.log.router()));
        let (slot, _) = self.open_inbox(grant, &inbox, Lifetime::Permanent, out)?;
        self.note_evictions();
        self.mqtt.listeners.insert(slot, Listener::Group(id));
        let Some(group) = self.mqtt.groups.get_mut(&id) else { return Ok(()) };
        let group = &mut **group;
        (group.slot, group.returned) = (Some(slot), group.held.keys().copied().collect());
        let members = group.members.keys().filter_map(|member| self.mqtt.sessions.get(member));
        for (_, flight) in members.flat_map(|member| member.window.flights()) {
            if let Source::Group(from, number) = flight.source
                && from == id
            {
                group.returned.remove(&number);
            }
        }
        match group.router == router {
            true => Ok(()),
            false => self.commit_mqtt(Change::Group { id, holder, inbox, router }, out),
        }
    }

    /// Ends a group that has no member or no filter, lets go of one that has no member here, and takes
    /// up one that no router serves.
    pub(super) fn review_group(&mut self, id: GroupId, out: &mut Out<'_>) -> Result<(), Refusal> {
        self.save_dealt(id, Dealt::default(), out)?;
        let Some(group) = self.mqtt.groups.get_mut(&id) else { return Ok(()) };
        let (holder, inbox) = (group.holder.clone(), group.inbox.clone());
        if group.router.is_some_and(|router| router != self.log.router()) {
            return Ok(());
        }
        let (now_ms, is_single) = (out.now_ms(), !self.log.is_shared());
        group.empty_ms = group.members.is_empty().then(|| group.empty_ms.unwrap_or(now_ms));
        let is_unused =
            group.empty_ms.is_some_and(|since| is_single || now_ms.abs_diff(since) >= EMPTY_MS);
        let found = self.registry.named(&holder, &inbox);
        if is_unused || found.is_none_or(|inbox| inbox.subscription_count() == 0) {
            self.close_inbox(&holder, &inbox, out)?;
            return self.commit_mqtt(Change::GroupEnded(id), out);
        }
        let mut calls =
            group.members.keys().filter_map(|member| self.mqtt.sessions.get(member)?.call);
        if calls.clone().next().is_some() {
            let subscriber =
                |call| self.mqtt.clients.get(&call).filter(|c| c.may_subscribe.is_ok());
            let grant = calls.find_map(subscriber).map(|client| client.grant.clone());
            return grant.map_or(Ok(()), |grant| self.serve_group(id, &grant, out));
        }
        let was_served = group.router.is_some();
        if let Some(slot) = self.mqtt.groups.get_mut(&id).and_then(|group| group.slot.take()) {
            self.mqtt.listeners.remove(&slot);
            self.leave(slot, out);
        }
        match was_served {
            true => self.commit_mqtt(Change::Group { id, holder, inbox, router: None }, out),
            false => Ok(()),
        }
    }

    /// Gives the groups back the messages of QoS 1 that a member has left unacknowledged.
    pub(super) fn return_dealt(&mut self, id: SessionId) {
        let Some(session) = self.mqtt.sessions.get_mut(&id) else { return };
        let dealt = session.window.flights().filter_map(|(number, flight)| match flight.source {
            Source::Group(group, held) if flight.qos == QoS::AtLeastOnce => {
                Some((number, group, held))
            }
            _ => None,
        });
        for (number, group_id, held) in dealt.collect::<Vec<_>>() {
            session.window.abandon(number);
            session.unsaved.exists = true;
            if let Some(group) = self.mqtt.groups.get_mut(&group_id) {
                group.returned.insert(held);
                self.mqtt.due.insert(Listener::Group(group_id));
            }
        }
    }

    /// Stores what has been dealt, with what has been acknowledged since the last time.
    fn save_dealt(
        &mut self,
        id: GroupId,
        mut dealt: Dealt,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let Some(group) = self.mqtt.groups.get_mut(&id) else { return Ok(()) };
        (dealt.next_number, dealt.done) = (group.next_number, mem::take(&mut group.done));
        match dealt.sent_to.is_some() || !dealt.done.is_empty() {
            true => self.commit_mqtt(Change::Dealt(id, dealt), out),
            false => Ok(()),
        }
    }

    /// Deals out the messages that have come back, and then those of the inbox.
    pub(super) fn deal(&mut self, id: GroupId, work: &mut usize, out: &mut Out<'_>) -> Halt {
        let (mut dealt, mut served, mut newest, mut bytes) =
            (Dealt::default(), Vec::new(), None, 0);
        let Some(slot) = self.mqtt.groups.get(&id).and_then(|group| group.slot) else {
            return Halt::Idle;
        };
        let outcome = (0..DEALS).try_for_each(|_| {
            let group = self.mqtt.groups.get_mut(&id).ok_or(Halt::Idle)?;
            if *work == 0 || bytes >= SLICE {
                return Err(Halt::More);
            }
            *work -= 1;
            if let Some(&number) = group.returned.first() {
                let held = group.held.get(&number).cloned();
                let view = held.as_ref().and_then(|held| held.view());
                if !view.map_or(Ok(false), |view| {
                    self.deal_to_member(id, number, &view, &mut served, out)
                })? {
                    self.mqtt.finish_dealt(id, number);
                }
                self.mqtt.change_group(id, |group| _ = group.returned.remove(&number));
                bytes += held.map_or(0, |held| held.payload.len());
                return Ok(());
            }
            let (number, sent_to) = (group.next_number, group.sent_to);
            let delivery = self.peek(slot).ok_or(Halt::Idle)?;
            let (message, details, published_ms) =
                (delivery.open().1, delivery.properties(), delivery.published_ms());
            if !sent_to.is_some_and(|cursor| delivery.is_before(&cursor))
                && let Some(view) = View::new(message.header, message.payload, details)
            {
                if self.deal_to_member(id, number, &view, &mut served, out)? {
                    dealt.held.push((
                        number,
                        Stored::new(message.header, message.payload, details, published_ms),
                    ));
                    self.mqtt.change_group(id, |group| group.next_number += 1);
                }
                bytes += message.header.len() + message.payload.len() + details.len();
                dealt.sent_to = Some(delivery.cursor_after());
            }
            newest = Some(delivery.number);
            self.advance(slot);
            Ok(())
        });
        let saved = if newest.is_some() { self.save_dealt(id, dealt, out) } else { Ok(()) };
        match (&saved, newest) {
            (Ok(()), Some(newest)) => self.acknowledge_before(slot, newest + 1, out),
            (Ok(()), None) => {}
            // The inbox gives the same messages again to its next listener.
            (Err(_), _) => {
                self.mqtt.change_group(id, |group| group.slot = None);
                self.mqtt.listeners.remove(&slot);
                self.leave(slot, out);
            }
        }
        for call in served {
            match (self.mqtt.clients.remove(&call), &saved) {
                (Some(client), Ok(())) => self.put_back(client, out),
                (Some(client), Err(refusal)) => {
                    self.disconnect(client, refusal.clone().into(), out)
                }
                (None, _) => {}
            }
        }
        outcome.err().unwrap_or(Halt::More)
    }

    /// Sends a message to the next member that can take it. Returns whether it is now in flight.
    fn deal_to_member(
        &mut self,
        id: GroupId,
        number: u64,
        message: &View<'_>,
        served: &mut Vec<cloister_runtime::Call>,
        out: &mut Out<'_>,
    ) -> Result<bool, Halt> {
        let group = self.mqtt.groups.get_mut(&id).ok_or(Halt::Idle)?;
        let is_exhausted = self.mqtt.usage.is_exhausted(&group.holder, self.log.settings.share);
        let later = group.members.range((group.turn.map_or(Unbounded, Excluded), Unbounded));
        let earlier = group.members.iter().take_while(|(member, _)| Some(**member) <= group.turn);
        let (mut halt, mut has_listener) = (None, false);
        for (&member, options) in later.chain(earlier) {
            let Some(session) = self.mqtt.sessions.get_mut(&member) else { continue };
            let client = session.call.and_then(|call| self.mqtt.clients.get_mut(&call));
            let Some(client) = client.filter(|c| c.may_subscribe.is_ok() && c.ending.is_none())
            else {
                continue;
            };
            has_listener = true;
            let sending = Sending::of(message, member, [options]);
            let Some(sending) = sending.filter(|_| client.scope.allows(message.header)) else {
                continue;
            };
            let window = if is_exhausted { 0 } else { SHARED_WINDOW };
            if client.check_window(session, sending.qos, window).is_err() {
                halt = halt.or(Some(Halt::Idle));
            } else if !out.has_room(client.call)
                || !self.mqtt.held.has_room_for_messages(client.call)
            {
                halt = Some(Halt::NoRoom);
            } else {
                if client.connection.output.is_empty() {
                    served.push(client.call);
                }
                (group.turn, session.unsaved.exists) = (Some(member), true);
                let source = || Source::Group(id, number);
                return Ok(client.send(
                    &mut session.window,
                    (message, &sending),
                    source,
                    out.now_ms(),
                ));
            }
        }
        // A message that is outside the scope of every connected member is dropped.
        halt.or((!has_listener).then_some(Halt::Idle)).map_or(Ok(false), Err)
    }
}
