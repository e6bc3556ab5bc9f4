//! Lends each pipeline to one worker at a time.

use alloc::{boxed::Box, format, string::String, vec::Vec};

use cloister_attest::Policy;
use cloister_pipeline::{handshake::Acceptance, notes::Notes};
use cloister_runtime::{
    Call, Grant, Refusal, RefusalKind, capabilities::statement::Offer, codec::decode,
};

use super::{
    protocol::{PipelineId, Reply},
    state::{Position, Step},
    workers::{Lease, Offered, WorkerName},
};
use crate::{
    hiring::check_address,
    inbox::Lifetime,
    listeners::Consumer,
    log::place::Clock,
    router::{Out, Router},
    scope::Scope,
};

/// The most offers that wait, in all and of one name, and the most that one takes.
const OFFERS: (usize, usize) = (256, 128);
const OFFER_BYTES: usize = 64 << 10;
/// An offer is made afresh after this long, since its evidence ages.
const OFFER_MS: u64 = 300_000;
/// A worker that owes an answer for this long loses its lease.
const SILENCE_MS: u64 = 30_000;
/// The least time from one lease of a pipeline to the next, so that one which no worker can hold
/// does not keep them all busy.
const RETRY_MS: u64 = 1_000;

impl Router {
    pub(super) fn take_offer(
        &mut self,
        (call, grant): (Call, &Grant),
        (address, offer): (String, Box<Offer>),
        now_ms: u64,
    ) -> Result<(), Refusal> {
        check_address(&address)?;
        let offers = &mut self.workers.offers;
        let own = offers.values().filter(|other| other.worker.name == grant.name).count();
        if offer.size() > OFFER_BYTES {
            return Err(Refusal::limit("an offer may take 64 KiB"));
        } else if offers.len() >= OFFERS.0 || own >= OFFERS.1 {
            return Err(Refusal::unavailable("enough workers are waiting for pipelines"));
        }
        let worker = WorkerName { name: grant.name.clone(), issued_us: grant.issued_us, address };
        offers
            .insert(call, Offered { worker, offer, since_ms: now_ms, refused: Default::default() });
        Ok(())
    }

    /// Ends the offer or the lease of a call that nobody waits for any more.
    pub(crate) fn abandon_lease(&mut self, call: Call, out: &mut Out<'_>) {
        self.workers.offers.remove(&call);
        if let Some((&id, _)) = self.workers.leases.iter().find(|(_, lease)| lease.call == call) {
            self.end_lease(id, Refusal::unavailable("the worker has left"), out);
        }
    }

    /// From now on no frame of that worker opens, so nothing that it has not committed counts.
    pub(super) fn end_lease(&mut self, id: PipelineId, why: Refusal, out: &mut Out<'_>) {
        let Some(lease) = self.workers.leases.remove(&id) else { return };
        out.refuse(lease.call, why);
        if let Some(slot) = self.registry.find(&lease.analyst, &lease.inbox) {
            self.leave(slot, out);
        }
    }

    /// Ends the leases and the offers that may not go on. A worker's host is not told why.
    pub(super) fn sweep_workers(&mut self, out: &mut Out<'_>) {
        let now_ms = out.now_ms();
        let is_revoked = |worker: &WorkerName| self.log.is_revoked(&worker.name, worker.issued_us);
        let stale = self.workers.offers.extract_if(.., |_, offered| {
            now_ms.abs_diff(offered.since_ms) >= OFFER_MS || is_revoked(&offered.worker)
        });
        stale.for_each(|(call, _)| out.reply(call, &Reply::Done.into()));
        let is_over = |(id, lease): &(&PipelineId, &Lease)| {
            let pipeline = self.pipelines.all.get(*id);
            let inbox = self.registry.named(&lease.analyst, &lease.inbox);
            pipeline.is_none_or(|own| own.ending.is_some() || own.is_expired(now_ms))
                || inbox
                    .is_none_or(|inbox| inbox.listener.is_none() || inbox.subscription_count() == 0)
                || now_ms.abs_diff(lease.heard_ms) >= SILENCE_MS
                || is_revoked(&lease.worker)
        };
        for id in Vec::from_iter(self.workers.leases.iter().filter(is_over).map(|(id, _)| *id)) {
            self.end_lease(id, Refusal::unavailable("the lease has ended"), out);
        }
        self.workers.attempts.retain(|id, _| self.pipelines.all.contains_key(id));
    }

    /// Tries the best offer that is left for a pipeline with no worker. Returns whether there was one.
    pub(super) fn try_to_lend(&mut self, id: PipelineId, out: &mut Out<'_>) -> bool {
        let (workers, now_ms) = (&self.workers, out.now_ms());
        let last = workers.attempts.get(&id).and_then(|tried| tried.last_lease.as_ref());
        let pipeline = self.pipelines.all.get(&id);
        if pipeline.is_none_or(|own| own.ending.is_some() || own.is_expired(now_ms))
            || last.is_some_and(|(_, began_ms)| now_ms.abs_diff(*began_ms) < RETRY_MS)
        {
            return false;
        }
        // The worker that had it last comes last, in case it lost the lease through a fault of its own.
        let offers = workers.offers.iter().filter(|(_, offered)| !offered.refused.contains(&id));
        let best = offers.min_by_key(|(_, Offered { worker, since_ms, .. })| {
            (last.is_some_and(|(last, _)| last == worker), workers.load(worker), *since_ms)
        });
        let Some((&call, _)) = best else { return false };
        let Some(mut offered) = self.workers.offers.remove(&call) else { return false };
        let outcome = self.lend(id, call, &offered, out);
        let attempts = self.workers.attempts.entry(id).or_default();
        attempts.problem = outcome.as_ref().err().map(|why| format!("{:.500}", why.message()));
        match outcome.as_ref().map_err(Refusal::kind) {
            Err(RefusalKind::Forbidden) => _ = offered.refused.insert(id),
            _ => attempts.last_lease = Some((offered.worker.clone(), now_ms)),
        }
        if outcome.is_err() {
            self.workers.offers.insert(call, offered);
        }
        true
    }

    /// The analyst's grant is checked again for each lease. A change of owner ends all connections,
    /// and so all leases.
    fn lend(
        &mut self,
        id: PipelineId,
        call: Call,
        Offered { worker, offer, .. }: &Offered,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let unreadable = || Refusal::invalid("the pipeline cannot be read");
        let (pipeline, now_ms) =
            (self.pipelines.all.get(&id).ok_or_else(unreadable)?, out.now_ms());
        let authority = &pipeline.permit.authority;
        let grant = authority.mandate.grant(out)?;
        let policy: Policy = serde_json::from_str(&authority.policy).map_err(|_| unreadable())?;
        let accepted = Acceptance::new(offer, (&authority.mandate, &policy), out.keys(), now_ms);
        let (acceptance, link) = accepted.map_err(|refusal| {
            Refusal::forbidden(format!("the worker `{}` is not trusted: {refusal}", worker.name))
        })?;
        let position: Position = decode(&pipeline.position).map_err(|_| unreadable())?;
        // No client can choose a name with a colon.
        let inbox = format!("pipeline:{}", pipeline.terms.name);
        let (filters, scope) = ([pipeline.terms.filter.clone()].into(), Scope::of(&grant)?);
        if pipeline.has_staged() {
            self.step_pipeline(id, Step::Unstaged, out)?;
        }

        let from = Some(position.cursor);
        let listener =
            self.open(&grant, (&inbox, Lifetime::Call), (Consumer::Own, None), from, out)?;
        let slot = self.listeners.get(listener).ok_or_else(unreadable)?.slot;
        self.replace_filters(slot, filters, Some(Clock::default()), out)
            .inspect_err(|_| self.detach(listener, out))?;
        out.item(call, &Reply::Accepted { pipeline: id, acceptance: acceptance.into() }.into());
        let lease = Lease {
            call,
            worker: worker.clone(),
            link,
            analyst: grant.name,
            scope,
            inbox,
            handed_over: Some(0),
            position,
            unprocessed: 0,
            is_failing: false,
            sent_ms: 0,
            heard_ms: now_ms,
            notes: Notes::default(),
        };
        self.workers.leases.insert(id, lease);
        Ok(())
    }
}
