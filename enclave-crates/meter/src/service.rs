//! Checks who asks, and passes each request to the part that answers it.

use alloc::{format, string::String, vec::Vec};

use cloister_aggregate::{Aggregating, Aggregator, Commit};
use cloister_runtime::{
    Answer, Capabilities, Effect, HttpRequest, Outbox, Peer, Refusal, Service, Settings,
    configuration::Configuration,
};

use crate::{
    billing::ledger::Ledger,
    cosem::{self, GetRequests},
    https,
    limits::Limits,
    metering::{Caller, Change, Metering, Step},
    protocol::{METER, Outcome, REFUSALS, Reply, Request},
    settings,
};

impl Metering {
    /// All that [`Service::handle`] does once it knows the caller. With a [`Commit`] of its own, a
    /// test or benchmark can so drive the service without connections.
    pub fn answer(
        &mut self,
        caller: &Caller<'_>,
        request: Request,
        out: &mut impl Commit<Self>,
    ) -> Result<Reply, Refusal> {
        if let (Some(own), true) = (&caller.grant.scope, request.role() != METER)
            && !matches!(&request, Request::Totals { area, .. } if area.trim() == own.trim())
        {
            return Err(Refusal::forbidden(format!(
                "this grant is only for the totals of the area `{own}`"
            )));
        }
        if self.format1.is_some() {
            out.commit(self, Change(Step::Upgraded))?;
        }
        match request {
            Request::Readings(readings) => {
                self.add_readings(caller, readings.into_iter().map(Ok).collect(), out)
            }
            Request::Push { message, options } => {
                self.add_readings(caller, cosem::pushed(&message, &options)?, out)
            }
            Request::GetRequests => Ok(self.get_requests.reply()),
            Request::GetResponses { edition, messages, options } => {
                let reading = self.get_requests.answered(edition, &messages, &options)?;
                self.add_readings(caller, [reading].into(), out)
            }
            Request::SetGetRequests(requests) => {
                let get_requests = self.get_requests.next(requests, &self.limits)?;
                out.commit(self, Change(Step::GetRequests(get_requests)))
                    .map(|()| self.get_requests.reply())
            }
            Request::Tariff { tariff, period } => {
                self.set_tariff(tariff, period, out).map(|()| self.periods())
            }
            Request::Withdraw { from } => self.withdraw(from, out).map(|()| self.periods()),
            Request::Periods => Ok(self.periods()),
            Request::Totals { area, start, slots } => {
                self.close_slots(area.trim(), start, slots, caller.now, out)
            }
            Request::Bills { time, from } => self.bills(time, from, caller.now, out),
            Request::Close { meter, at } => self.close(&meter, at, caller.now, out),
            Request::Prices { from } => Ok(self.prices(from)),
            Request::OwnBills => Ok(self.own_bills(caller)),
        }
    }
}

impl Service for Metering {
    const SYSTEM: &'static str = "meter";
    const CAPABILITIES: Capabilities<Self> = Capabilities::NONE.issuer(METER);
    type Request = Request;
    type Reply = Reply;
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        let limits = Limits::read(settings)?;
        Ok(Self {
            totals: Aggregator::new(limits.rules()?)?,
            ledger: Ledger::default(),
            format1: None,
            get_requests: GetRequests::standard(&limits),
            refused: Default::default(),
            last_outcome: Outcome::Skipped,
            limits,
        })
    }

    fn check(configuration: &Configuration) -> Result<(), Refusal> {
        if configuration.simulated || configuration.present_witness().is_some() {
            return Ok(());
        }
        Err(Refusal::invalid(
            "`meter` needs a witness: without one the host can roll it back, ask for a total twice and subtract; \
             make the deployment with `cloister init --witness PROFILE`",
        ))
    }

    fn check_setting(name: &str, old: &Settings, new: &Settings) -> Result<Effect, Refusal> {
        settings::effect(name, &Limits::read(old)?, &Limits::read(new)?)
    }

    fn reconfigure(&mut self, fresh: Self) {
        self.adopt(fresh);
    }

    fn handle(
        &mut self,
        from: &Peer,
        request: Request,
        out: &mut Outbox<'_, Self>,
    ) -> Result<Answer<Reply>, Refusal> {
        let (grant, key) = (from.grant(request.role())?, from.key().unwrap_or_default());
        let caller = Caller { grant, key, now: (out.now_ms() / 1000) as i64 };
        self.answer(&caller, request, out).map(Answer::Now)
    }

    fn apply(&mut self, Change(step): Change) {
        match step {
            Step::Totals(change) => self.totals.apply(change),
            Step::Format1(step) => {
                self.format1.get_or_insert_default().apply(step, &self.totals, &self.limits)
            }
            Step::GetRequests(get_requests) => self.get_requests = get_requests,
            Step::Refused { kind, count } => {
                self.refused.get_mut(usize::from(kind)).into_iter().for_each(|sum| *sum += count)
            }
            Step::Upgraded => self.upgrade(),
            Step::Ledger(step) => self.ledger.apply(step, &self.totals, &self.limits),
            Step::Read(party, reading) => {
                self.last_outcome = self.read(party, reading);
                if let Some(kind) = self.last_outcome.kind() {
                    self.apply(Change(Step::Refused { kind, count: 1 }));
                }
            }
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        let refused = (0..).zip(self.refused).map(|(kind, count)| Step::Refused { kind, count });
        let own = refused.chain([Step::GetRequests(self.get_requests.clone())]).map(Change);
        // The ledger is empty while there is an old state, so that one's steps can follow its own.
        let old = self.format1.iter().flat_map(|old| old.upgraded(&self.totals, &self.limits));
        let ledger = self.ledger.snapshot().chain(old).map(Change::from);
        let totals = self.totals.snapshot().map(Change::from);
        own.chain(totals).chain([Change(Step::Upgraded)]).chain(ledger)
    }

    fn copy_for_snapshot(&self, fresh: Self) -> Option<Self> {
        self.format1.is_none().then(|| Self {
            totals: self.totals.clone(),
            ledger: self.ledger.clone(),
            get_requests: self.get_requests.clone(),
            refused: self.refused,
            ..fresh
        })
    }

    fn metrics(&self) -> Vec<(&'static str, u64)> {
        let old = self.format1.as_ref().map(|old| old.progress.unbilled);
        let others = [
            ("meter_enrolled", self.totals.parties().into()),
            ("meter_unbilled_total", old.unwrap_or(self.ledger.written_off.readings)),
        ];
        REFUSALS.into_iter().zip(self.refused).chain(others).collect()
    }

    fn route(request: &HttpRequest) -> Result<Request, Refusal> {
        https::route(request)
    }

    fn render(reply: &Reply) -> String {
        https::render(reply)
    }
}

impl Aggregating for Metering {
    fn aggregator(&self) -> &Aggregator {
        &self.totals
    }
}
