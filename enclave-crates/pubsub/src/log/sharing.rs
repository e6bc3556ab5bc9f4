//! Keeps the named inboxes the same at every router of a cluster.
//!
//! A router commits a change and then puts it in the stream, from which the others apply it. Every
//! envelope names the changes that its router has, so a router can tell that it has missed some,
//! because it is new or was away for longer than the retention. It then asks for a copy.

use alloc::vec::Vec;
use core::mem;

use cloister_runtime::{Answer, Call, Refusal};

use super::{
    envelope::{Body, Details, Envelope},
    place::Clock,
    state::{Copied, Waiter},
};
use crate::{
    change::{Change, Step},
    protocol::{Cursor, Reply, pack, unpack},
    router::{Out, Outcome, Router},
};

/// An envelope of changes ends once it has this much.
const ENVELOPE_BYTES: usize = 128 << 10;
/// How often a copy is asked for, and after how long without one the router goes on with what it has.
const ASKING_MS: u64 = 1_000;
const PATIENCE_MS: u64 = 30_000;

impl Router {
    /// Commits a change, which in a cluster the other routers apply too.
    pub(crate) fn commit_shared(
        &mut self,
        change: Change,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let mut packed = Vec::new();
        if self.log.is_shared() {
            pack(&mut packed, &change);
        }
        out.commit(self, change)?;
        self.log.sharing.is_fresh |= !packed.is_empty();
        self.log.sharing.unsealed.extend(packed);
        if self.log.sharing.unsealed.len() >= ENVELOPE_BYTES {
            self.seal_shared_changes(out);
        }
        Ok(())
    }

    /// Answers `call` once the other routers can have all changes so far.
    pub(crate) fn reply_when_shared(
        &mut self,
        call: Call,
        reply: Reply,
        out: &mut Out<'_>,
    ) -> Outcome {
        if !self.log.is_shared() {
            return Ok(Answer::Now(reply));
        }
        self.seal_shared_changes(out);
        // The change holds here, and the others get it when the stream is back.
        match self.log.check_stream() {
            Ok(()) => self.log.wait(call, Waiter::Reply(reply)),
            Err(_) => Ok(Answer::Now(reply)),
        }
    }

    /// What a router has from when it was single was never in the stream. It counts as a change that
    /// the other routers have missed, so they ask for a copy.
    pub(super) fn name_unshared_state(&mut self, out: &mut Out<'_>) -> Result<(), Refusal> {
        let mut shared = self.log.sharing.shared;
        let has_state = !self.registry.accounts.is_empty() || self.mqtt.snapshot().next().is_some();
        if self.log.is_shared() && shared == Clock::default() && has_state {
            shared.raise(self.log.router(), self.log.sending.last);
            self.commit_step(Step::Shared(shared), out)?;
        }
        Ok(())
    }

    pub(crate) fn seal_shared_changes(&mut self, out: &mut Out<'_>) {
        let changes = mem::take(&mut self.log.sharing.unsealed);
        if !changes.is_empty()
            && let Ok(serial) = self.log.send(Body::Changes, &changes, out)
        {
            let mut shared = self.log.sharing.shared;
            shared.raise(self.log.router(), serial);
            let _ = self.commit_step(Step::Shared(shared), out);
        }
    }

    /// Acts on what an envelope says about changes. Only a question that is new is answered.
    pub(super) fn take_shared(
        &mut self,
        envelope: &Envelope,
        is_question: bool,
        out: &mut Out<'_>,
    ) {
        let ((router, serial), theirs) = (envelope.id(), &envelope.details.shared);
        let (is_own, sharing) = (router == self.log.router(), &mut self.log.sharing);
        let (mut shared, is_lacking) = (sharing.shared, !sharing.shared.covers(&sharing.named));
        sharing.named.merge(theirs);
        match envelope.header.body {
            Body::Changes if serial > shared.of(router).max(sharing.applied.of(router)) => {
                sharing.applied.raise(router, serial);
                if theirs.of(router) <= shared.of(router) {
                    shared.raise(router, serial);
                }
                self.apply_shared(envelope.rest(), envelope, out);
            }
            // A router reads some publications again after a restart. Later changes may have undone
            // those of another's; it confirms its own only with a head that is past them.
            Body::Publication { .. }
                if !self.log.live.place.publications.includes(envelope.id())
                    && (is_own || serial > shared.of(router).max(sharing.applied.of(router))) =>
            {
                self.apply_shared(&envelope.details.changes, envelope, out);
            }
            Body::CopyWanted if is_question && !theirs.covers(&shared) => {
                sharing.copying.get_or_insert((0, Copied::Inboxes(Cursor::default())));
            }
            Body::Copy { page, is_last } if is_question && is_lacking => {
                let next = sharing.next_pages.entry(router).or_default();
                if page == 0 || page == *next {
                    *next = page + 1;
                    // The other routers are still there, so this one waits on.
                    sharing.lacking_ms = Some(out.now_ms());
                    if is_last {
                        shared.merge(theirs);
                    }
                    self.apply_shared(envelope.rest(), envelope, out);
                }
            }
            _ => {}
        }
        if shared != self.log.sharing.shared {
            let _ = self.commit_step(Step::Shared(shared), out);
        }
        let (sharing, now_ms) = (&mut self.log.sharing, out.now_ms());
        let is_lacking = !sharing.shared.covers(&sharing.named);
        sharing.lacking_ms = is_lacking.then(|| sharing.lacking_ms.unwrap_or(now_ms));
    }

    fn apply_shared(&mut self, mut changes: &[u8], envelope: &Envelope, out: &mut Out<'_>) {
        while let Some(change) = unpack::<Change>(&mut changes) {
            if self.prepare_for(&change, envelope, out) {
                // An envelope is smaller than the room that the state has for it.
                let _ = self
                    .with_listener(change, out, |router, change, out| out.commit(router, change));
            }
        }
    }

    /// Tells a listener here what another router's change means for it. Returns whether to apply it.
    fn prepare_for(&mut self, change: &Change, envelope: &Envelope, out: &mut Out<'_>) -> bool {
        if let Change::Granted { holder, issued_us, .. } = change {
            return !self.log.is_revoked(holder, *issued_us);
        }
        if let Change::Mqtt(change) = change {
            let is_copy = matches!(envelope.header.body, Body::Copy { .. });
            let is_revoked = |(name, issued_us)| self.log.is_revoked(name, issued_us);
            return !(change.grant().is_some_and(is_revoked)
                || is_copy && self.mqtt.is_ahead_of(change));
        }
        // The other router may not have known that the name is revoked.
        if change.holder().is_some_and(|holder| {
            self.log.revocations.has_any_of(holder) && self.registry.first_grant(holder).is_none()
        }) {
            return false;
        }
        let find = |holder, inbox| self.registry.named(holder, inbox);
        match change {
            Change::Listening { holder, inbox, client } => {
                // The later opening wins. The clocks say which that is, unless the other router had
                // heard of the opening here.
                let Details { shared, sealed_ms, .. } = &envelope.details;
                let is_earlier = |id: &_| {
                    self.listeners.get(*id).is_some_and(|own| {
                        own.opened_after < shared.of(self.log.router())
                            || own.opened_ms <= *sealed_ms
                    })
                };
                if let Some(id) =
                    find(holder, inbox).and_then(|own| own.listener).filter(is_earlier)
                {
                    self.replace_listener(id, inbox, *client, out);
                }
                false
            }
            Change::Moved { holder, inbox, cursor } => {
                find(holder, inbox).is_some_and(|own| cursor.is_after(&own.cursor))
            }
            _ => true,
        }
    }

    pub(super) fn poll_sharing(&mut self, out: &mut Out<'_>) {
        let (now_ms, log) = (out.now_ms(), &mut self.log);
        if !log.is_open || !log.sending.is_flushed() || log.down.is_some() {
            log.sharing.lacking_ms = log.sharing.lacking_ms.map(|_| now_ms);
            return;
        }
        match log.sharing.lacking_ms {
            Some(since_ms) if now_ms.abs_diff(since_ms) >= PATIENCE_MS => {
                let mut shared = log.sharing.shared;
                shared.merge(&log.sharing.named);
                log.sharing.lacking_ms = None;
                let _ = self.commit_step(Step::Shared(shared), out);
            }
            Some(_) if now_ms.abs_diff(log.sharing.asked_ms) >= ASKING_MS => {
                log.sharing.asked_ms = now_ms;
                let _ = log.send(Body::CopyWanted, &[], out);
            }
            _ => {}
        }
        self.send_copy(out);
    }

    /// Sends the next page of a copy, once the one before it has come back.
    fn send_copy(&mut self, out: &mut Out<'_>) {
        let is_ready = self.log.read_back() >= self.log.sharing.copied;
        let Some((page, after)) = self.log.sharing.copying.take_if(|_| is_ready) else { return };
        self.seal_shared_changes(out);
        let (mut changes, mut next) = (Vec::new(), None);
        let (inboxes, mqtt) = match after {
            Copied::Inboxes(after) => {
                (Some(self.registry.changes_after(after)), Default::default())
            }
            Copied::Mqtt(after) => (None, after),
        };
        let inboxes =
            inboxes.into_iter().flatten().map(|(at, change)| (at.map(Copied::Inboxes), change));
        let mqtt = self.mqtt.shared_after(&mqtt);
        let mqtt = mqtt.map(|(at, change)| (Some(Copied::Mqtt(at)), Change::Mqtt(change.into())));
        for (reached, change) in inboxes.chain(mqtt) {
            pack(&mut changes, &change);
            if let Some(reached) = reached.filter(|_| changes.len() >= ENVELOPE_BYTES) {
                next = Some((page + 1, reached));
                break;
            }
        }
        let body = Body::Copy { page, is_last: next.is_none() };
        if let Ok(serial) = self.log.send(body, &changes, out) {
            (self.log.sharing.copying, self.log.sharing.copied) = (next, serial.number);
        }
    }
}
