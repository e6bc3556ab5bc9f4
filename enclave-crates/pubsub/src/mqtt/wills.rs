//! Wills. Each is checked when it is left, stored, and published while its grant is still good.

use alloc::vec::Vec;

use cloister_matcher::Header;
use cloister_mqtt::Connect;
use cloister_runtime::{Grant, Refusal};

use super::{
    change::{Change, Will, WillId},
    client::Client,
    message::{Details, SessionId, Stored, fill_header},
    publishing::check_scope,
    state::{Batch, WillStage},
};
use crate::{
    publishing::Draft,
    router::{Out, Router},
    scope::Scope,
};

impl Router {
    /// Refuses a will that its client could not publish now.
    pub(super) fn check_will(
        &self,
        client: &Client,
        cloister_mqtt::Will { delay, message }: &cloister_mqtt::Will<'_>,
        connect: &Connect<'_>,
    ) -> Result<Will, Refusal> {
        client.may_publish.clone()?;
        let (mut header, mut details, grant) = (Header::new(), Vec::new(), &client.grant);
        fill_header(&mut header, message.topic, message.payload)?;
        Details::write(message, client.session, 0, &mut details);
        let will = Will {
            holder: grant.name.clone(),
            issued_us: grant.issued_us,
            expires: grant.expires,
            scope: grant.scope.clone(),
            delay: connect.session_expiry.min(*delay),
            message: Stored::new(header.as_bytes(), message.payload, &details, 0),
        };
        self.draft_will(client.session, &will, 0)?;
        self.mqtt.usage.check(&grant.name, will.footprint(), self.log.settings.share)?;
        Ok(will)
    }

    fn draft_will(
        &self,
        session: SessionId,
        will: &Will,
        now_ms: u64,
    ) -> Result<(Draft, Batch), Refusal> {
        let (mut draft, mut batch) =
            (Draft::default(), Batch::new(session, (&will.holder, will.issued_us), None));
        let grant =
            Grant::new(&will.holder, Vec::new(), will.scope.clone(), will.issued_us, will.expires);
        let (scope, mut message) =
            (Scope::of(&grant)?, Stored { published_ms: now_ms, ..will.message.clone() });
        Details::set_time(&mut message.details, now_ms);
        let view = message.view().ok_or_else(|| Refusal::invalid("the will cannot be read"))?;
        if view.details.is_some_and(|details| details.retain) {
            self.add_retained(&scope, message, &mut draft, &mut batch)?;
        } else {
            check_scope(&scope, view.header)?;
            draft.push(view.header, &message.payload, &message.details)?;
        }
        Ok((draft, batch))
    }

    pub(super) fn leave_will(
        &mut self,
        client: &mut Client,
        will: Option<Will>,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let Some(will) = will else { return Ok(()) };
        let last = self.wills_of(client.session).pop();
        let id = (client.session, last.map_or(0, |((_, number), _)| number + 1));
        self.commit_mqtt(Change::Will(id, Some(will)), out)?;
        self.set_will_stage(*client.will.insert(id), WillStage::Connected);
        Ok(())
    }

    fn wills_of(&self, session: SessionId) -> Vec<(WillId, WillStage)> {
        let wills = self.mqtt.wills.range((session, 0)..=(session, u64::MAX));
        wills.map(|(id, left)| (*id, left.stage)).collect()
    }

    fn set_will_stage(&mut self, id: WillId, stage: WillStage) {
        self.mqtt.wills.get_mut(&id).into_iter().for_each(|left| left.stage = stage);
    }

    /// Starts the delay of a will whose connection has ended.
    pub(super) fn delay_will(&mut self, id: WillId, now_ms: u64) {
        let Some(left) = self.mqtt.wills.get_mut(&id) else { return };
        let expiry = self.mqtt.sessions.get(&id.0).map_or(0, |session| session.terms.expiry);
        let due_ms = now_ms.saturating_add(u64::from(left.will.delay.min(expiry)) * 1000);
        left.stage = WillStage::Delayed(due_ms);
        self.mqtt.next_sweep_ms = self.mqtt.next_sweep_ms.min(due_ms);
    }

    /// A client has come back. If it `resumes` its session in time, that cancels the will of its last
    /// connection, which is otherwise published now.
    pub(super) fn close_wills(
        &mut self,
        session: SessionId,
        resumes: bool,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        for (id, _) in
            self.wills_of(session).into_iter().filter(|(_, stage)| *stage == WillStage::Restored)
        {
            self.delay_will(id, out.now_ms());
        }
        for (id, stage) in self.wills_of(session) {
            match stage {
                WillStage::Delayed(due_ms) if resumes && due_ms > out.now_ms() => {
                    self.commit_mqtt(Change::Will(id, None), out)?;
                }
                WillStage::Delayed(_) => self.publish_will(id, out),
                _ => {}
            }
        }
        Ok(())
    }

    /// Publishes the wills that are due, as far as there is room. Returns when the next one is.
    pub(super) fn sweep_wills(&mut self, out: &mut Out<'_>) -> u64 {
        let (now_ms, mut next_ms) = (out.now_ms(), u64::MAX);
        let waiting = self.mqtt.wills.iter().filter(|(_, left)| left.stage != WillStage::Connected);
        for (id, stage) in Vec::from_iter(waiting.map(|(id, left)| (*id, left.stage))) {
            let terms = self.mqtt.sessions.get(&id.0).map(|session| &session.terms);
            let is_back =
                terms.is_some_and(|t| t.turn.1 != self.log.router() && t.left_ms.is_none());
            match stage {
                _ if !out.log_has_room() => return now_ms,
                // Its client has gone on at another router while this one was down.
                WillStage::Restored if is_back => self.settle_will(id, true, out),
                WillStage::Restored => self.delay_will(id, now_ms),
                WillStage::Delayed(due_ms) if due_ms > now_ms && is_back => {
                    self.settle_will(id, true, out)
                }
                WillStage::Delayed(due_ms) if due_ms > now_ms && terms.is_some() => {
                    next_ms = next_ms.min(due_ms);
                }
                WillStage::Delayed(_) | WillStage::Due => self.publish_will(id, out),
                WillStage::Connected | WillStage::Publishing => {}
            }
        }
        next_ms
    }

    fn publish_will(&mut self, id: WillId, out: &mut Out<'_>) {
        self.set_will_stage(id, WillStage::Due);
        let (Some(left), now_ms) = (self.mqtt.wills.get(&id), out.now_ms()) else { return };
        if !self.has_room_to_publish(&left.will.holder, id.0) {
            return;
        }
        // A retained will takes the place in its holder's share that the will itself has.
        let will = left.will.clone();
        self.mqtt.usage.change(&will.holder, will.footprint(), 0);
        let drafted = self.draft_will(id.0, &will, now_ms).ok();
        self.mqtt.usage.change(&will.holder, 0, will.footprint());
        match drafted.filter(|_| now_ms / 1000 <= will.expires) {
            Some((draft, mut batch)) => {
                (batch.will, batch.promised_bytes) = (Some(id), batch.promised_bytes + 32);
                self.set_will_stage(id, WillStage::Publishing);
                self.submit(draft, batch, out);
            }
            None => self.settle_will(id, true, out),
        }
    }

    /// A will that is not `done` with is tried again at the next sweep.
    pub(super) fn settle_will(&mut self, id: WillId, done: bool, out: &mut Out<'_>) {
        if !done || self.commit_mqtt(Change::Will(id, None), out).is_err() {
            self.set_will_stage(id, WillStage::Due);
        }
    }
}
