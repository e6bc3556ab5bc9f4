//! The router as a service: who may ask what, and the work that is done between requests.

use alloc::{format, string::String, vec, vec::Vec};
use core::ops::RangeInclusive;

use cloister_runtime::{
    Call, Capabilities, HttpRequest, Peer, Refusal, Service, Settings, Tally, change::Effect,
};

use crate::{
    change::Change,
    https,
    log::state::Waiter,
    mqtt,
    protocol::{PUBLISHER, Reply, Request, SUBSCRIBER},
    router::{Out, Outcome, Router},
    settings::RouterSettings,
};

impl Service for Router {
    const SYSTEM: &'static str = "pubsub";
    const TRUSTS_OWNER: bool = true;
    const CAPABILITIES: Capabilities<Self> = Capabilities::NONE
        .message_log(Self::take_report)
        .protocol("mqtt", Self::on_mqtt, mqtt::refuse_connect)
        .cluster(Self::announce, Self::sync_revocations);
    type Request = Request;
    type Reply = Reply;
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        let mut router = Self::default();
        router.log.settings = RouterSettings::parse(settings)?;
        router.listeners.matcher = router.log.settings.matcher;
        Ok(router)
    }

    /// The owner may know all that the router knows, so no setting gains it anything.
    fn check_setting(_: &str, _: &Settings, _: &Settings) -> Result<Effect, Refusal> {
        Ok(Effect::Harmless)
    }

    fn reconfigure(&mut self, fresh: Self) {
        self.listeners.matcher = fresh.listeners.matcher;
        self.log.reconfigure(fresh.log.settings);
    }

    fn handle(&mut self, from: &Peer, request: Request, out: &mut Out<'_>) -> Outcome {
        self.start(out)?;
        self.log.admit(from)?;
        let call = from.call();
        let publisher = || from.grant(PUBLISHER).map(|grant| (from, grant));
        let subscriber = || from.grant(SUBSCRIBER).map(|grant| (call, grant));
        match request {
            Request::Publish(publication) => self.publish(publisher()?, publication, out),
            Request::PublishOnce { key, messages } => {
                self.publish_once(publisher()?, &key, &messages, out)
            }
            Request::PublishAndWait { key, publication } => match key {
                Some(key) => self.publish_once(publisher()?, &key, &publication.messages, out),
                None => self.publish(publisher()?, publication, out),
            }
            .inspect(|_| self.wait_for_listeners(call)),
            Request::Sync => {
                from.owner().or_else(|_| subscriber().map(drop))?;
                self.log.wait(call, Waiter::Sync)
            }
            Request::Listen { inbox, opening, client } => {
                self.listen(subscriber()?, &inbox, opening, client, out)
            }
            Request::Follow { inbox, place } => {
                self.follow(subscriber()?, &inbox, (*place).into(), out)
            }
            Request::Watch { filters, inbox, from } => {
                self.watch(subscriber()?, filters, inbox, from.map(|from| *from), out)
            }
            Request::Subscribe { inbox, filters } => {
                self.subscribe(subscriber()?, &inbox, (filters, None), out)
            }
            Request::Restore { inbox, since, filters } => {
                self.subscribe(subscriber()?, &inbox, (filters, Some(*since)), out)
            }
            Request::Resume { inbox } => self.resume(subscriber()?.1, &inbox),
            Request::Acknowledge { inbox, position } => {
                self.acknowledge(subscriber()?.1, &inbox, position)
            }
            Request::Drain { inbox } => self.drain(subscriber()?, &inbox),
            Request::Leave { inbox, position } => {
                self.leave_at(subscriber()?, &inbox, position, out)
            }
            Request::List { selection, after } => Ok(self.list(selection.allowed(from)?, after)),
            Request::Remove { selection, ids } => {
                self.remove(call, selection.allowed(from)?, ids, out)
            }
            Request::Hiring(request) => {
                self.log.check_serving()?;
                self.job_board.handle(from, request, out)
            }
            Request::Pipelines(request) => self.handle_pipelines(from, request, out),
        }
    }

    fn apply(&mut self, change: Change) {
        if let Change::Forgotten { holder } = &change {
            self.pipelines.forget(holder);
        }
        match change {
            Change::Log(step) => self.log.apply(*step),
            Change::Mqtt(change) => self.mqtt.apply(*change),
            Change::Pipeline(change) => self.pipelines.apply(*change),
            change => self.registry.apply(change),
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        let inboxes = self.registry.changes_after(Default::default()).map(|(_, change)| change);
        let mqtt = self.mqtt.snapshot().map(|change| Change::Mqtt(change.into()));
        let pipelines = self.pipelines.snapshot().map(|change| Change::Pipeline(change.into()));
        inboxes.chain(self.log.snapshot().map(Change::from)).chain(mqtt).chain(pipelines)
    }

    fn copy_for_snapshot(&self, fresh: Self) -> Option<Self> {
        Some(Self {
            registry: self.registry.clone(),
            log: self.log.copy(),
            mqtt: self.mqtt.copy(),
            pipelines: self.pipelines.clone(),
            ..fresh
        })
    }

    fn size(&self) -> usize {
        self.registry.total.inboxes
            + self.registry.total.subscriptions
            + self.mqtt.size()
            + self.pipelines.all.len()
    }

    fn poll(&mut self, out: &mut Out<'_>) {
        self.update_index(out);
        self.poll_log(out);
        self.poll_mqtt(out);
        self.poll_pipelines(out);
        self.sweep_listeners(out);
        self.send_deliveries(out);
        self.flush_log(out);
        self.mqtt.held.close_round(self.log.sending.last);
    }

    fn abandoned(&mut self, call: Call, out: &mut Out<'_>) {
        self.job_board.abandon(call, out);
        self.abandon_lease(call, out);
        self.log.abandon(call);
        self.mqtt_abandoned(call, out);
        if let Some(id) = self.listeners.of_call(call) {
            self.detach(id, out);
        }
    }

    fn revoked(&mut self, name: &str, out: &mut Out<'_>) {
        let reason = Refusal::forbidden(format!("the owner has revoked `{name}`"));
        self.log.confirming.refuse(|publisher| publisher == name, &reason, out);
        self.evict_all_of(name, &reason, out);
        // A cluster's router has done this on hearing of the revocation, whose time it knows.
        if !self.log.is_shared() {
            let _ = self.mqtt_revoked(name, u64::MAX, out);
        }
        // A cluster's router may have heard of this long ago, and since seen a later grant.
        let is_later =
            |first: &crate::registry::FirstGrant| !self.log.is_revoked(name, first.issued_us);
        if !(self.log.is_shared() && self.registry.first_grant(name).is_some_and(is_later)) {
            // A request is sure to have room for this.
            let _ = out.commit(self, Change::Forgotten { holder: name.into() });
        }
    }

    fn grants_voided(&mut self, issued_us: RangeInclusive<u64>) {
        self.pipelines.void(&issued_us);
        self.mqtt.void(issued_us);
    }

    /// Nothing about messages, matches or filters: only what the traffic shows the host anyway.
    fn metrics(&self) -> Vec<(&'static str, u64)> {
        let mut metrics = vec![
            ("pubsub_listeners", self.listeners.count() as u64),
            ("pubsub_listeners_behind", self.log.behind_count() as u64),
            ("pubsub_pipelines", self.pipelines.all.len() as u64),
            ("pubsub_pipelines_running", self.workers.leases.len() as u64),
            ("pubsub_published_bytes_total", self.log.bytes_taken),
        ];
        if self.log.is_shared() {
            metrics.push(("pubsub_cluster_serving", self.log.check_serving().is_ok().into()));
        } else {
            metrics.extend([
                ("pubsub_log_bytes", self.log.segments.bytes()),
                ("pubsub_log_damaged_total", self.log.damage_count),
            ]);
        }
        metrics
    }

    fn report(&self, out: &Out<'_>) -> Vec<Tally> {
        [out.connected(), self.backlogs()].into_iter().chain(self.job_board.report()).collect()
    }

    fn route(request: &HttpRequest) -> Result<Request, Refusal> {
        https::route(request)
    }

    fn render(reply: &Reply) -> String {
        https::render(reply)
    }
}

impl Router {
    /// How much of the log each inbox has yet to go through, whether or not it matches.
    fn backlogs(&self) -> Tally {
        let inboxes =
            self.registry.accounts.keys().flat_map(|holder| self.registry.held_by(holder));
        let behind = inboxes.map(|(_, inbox)| {
            let cursor = inbox.listener.and_then(|id| self.cursor_of(id)).unwrap_or(inbox.cursor);
            (format!("{}/{}", inbox.holder, inbox.name), self.log.length_after(&cursor.place))
        });
        Tally::new("backlogs", if self.log.is_shared() { "stream message" } else { "byte" }, behind)
    }

    fn sync_revocations(&mut self, call: Call) -> Result<(), Refusal> {
        match self.log.is_shared() {
            true => self.log.wait(call, Waiter::Reply(Reply::Done)).map(drop),
            false => Err(Refusal::invalid("this router is not part of a cluster")),
        }
    }
}
