//! The worker as a service: takes on jobs, and gives each a slice of work in turn.

use alloc::{collections::VecDeque, format, vec, vec::Vec};

use cloister_jobs::handover::{HANDOVER, Handover};
use cloister_lua::{Budget, Pool, Script};
use cloister_runtime::{
    Answer, Call, Capabilities, Outbox, Peer, Refusal, Service, Settings,
    capabilities::statement::OfferSecret,
    codec::{decode, encode},
};
use cloister_seal::Key;

use crate::{
    chunk::{JobId, JobKey},
    confinement::Confinement,
    hire::Hire,
    job::Job,
    limits::{INSTRUCTIONS, LEAST_MEMORY, SCRIPT_BYTES, jobs, pool_bytes},
    pipelines,
    protocol::{ANALYST, FromCarrier, FromHost, Reply, Request, ToHost},
};

/// The most jobs that the host may have applied for.
const EXPECTED: usize = 4096;
/// The most offers that wait for a custodian. The oldest makes room.
const OFFERS: usize = 8;

/// The worker service, for a host to run. It keeps nothing on disk.
pub struct Worker {
    /// The next to get a slice is first.
    hires: VecDeque<Hire>,
    expected: Vec<JobId>,
    offers: VecDeque<OfferSecret>,
    slots: u64,
    pool: Pool,
    pipelines: pipelines::Slots,
}

type Out<'a> = Outbox<'a, Worker>;

impl Service for Worker {
    const SYSTEM: &'static str = "worker";
    const TRUSTS_OWNER: bool = true;
    const CAPABILITIES: Capabilities<Self> =
        Capabilities::NONE.host_messages(Self::on_host_message);
    type Request = Request;
    type Reply = Reply;
    type Change = ();

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        settings.refuse_unknown(Self::SYSTEM, &[])?;
        let pool = Pool::new(pool_bytes());
        Ok(Self {
            hires: VecDeque::new(),
            expected: Vec::new(),
            offers: VecDeque::new(),
            slots: 0,
            pool,
            pipelines: Default::default(),
        })
    }

    fn handle(
        &mut self,
        from: &Peer,
        request: Request,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        from.grant(ANALYST)?;
        match request {
            Request::Hire { job, key, script, budget } => {
                let key = JobKey { job, key: Key::from_bytes(&*key).map_err(unavailable)? };
                self.hire(from.call(), key, (script, budget), None, out)
            }
            Request::Lookups { hire, bytes } => {
                let hire = self.hires.iter().find(|one| one.id == hire);
                hire.ok_or_else(|| Refusal::unavailable("that hire has ended"))?
                    .add_lookups(&bytes)?;
                Ok(Answer::Now(Reply::Working))
            }
            Request::Offer { job } => {
                self.check_room(job, true)?;
                let (offer, secret) = out.statements().offer(HANDOVER)?;
                self.offers.truncate(OFFERS - 1);
                self.offers.push_front(secret);
                Ok(Answer::Now(Reply::Offered(offer.into())))
            }
            Request::HireConfined(handover) => self.hire_confined(from.call(), &handover, out),
        }
    }

    fn poll(&mut self, out: &mut Out<'_>) {
        if self.pipelines.poll(out) {
            out.wake_at(0);
        }
        for _ in 0..self.hires.len() {
            self.hires.rotate_left(1);
            let Some(hire) = self.hires.back_mut() else { return };
            let call = hire.call;
            match hire.advance(out) {
                Ok(false) => continue,
                Ok(true) => {}
                Err(refusal) => self.dismiss(call, refusal, out),
            }
            return out.wake_at(0);
        }
    }

    fn abandoned(&mut self, call: Call, out: &mut Out<'_>) {
        if let Some(place) = self.hires.iter().position(|hire| hire.call == call)
            && let Some(hire) = self.hires.remove(place)
        {
            // This fails only if the host has long stopped listening.
            let _ = out.host().send(encode(&ToHost::Close { slot: hire.slot }));
        }
    }

    fn apply(&mut self, (): ()) {}

    fn snapshot(&self) -> impl Iterator<Item = ()> {
        core::iter::empty()
    }

    /// The host opens a slot for each job and pipeline, so these tell it nothing.
    fn metrics(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("worker_jobs", self.hires.len() as u64),
            ("worker_jobs_total", self.slots),
            ("worker_pipelines", self.pipelines.count() as u64),
        ]
    }
}

impl Worker {
    fn hire(
        &mut self,
        call: Call,
        key: JobKey,
        (script, budget): (Script, Budget),
        confinement: Option<Confinement>,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        if script.source.len() > SCRIPT_BYTES || script.name.len() > 59 {
            return Err(Refusal::limit(format!("a script may take {} KiB", SCRIPT_BYTES >> 10)));
        } else if !(1..=INSTRUCTIONS).contains(&budget.instructions) {
            let message = format!("a call may be given from 1 to {INSTRUCTIONS} instructions");
            return Err(Refusal::limit(message));
        } else if !(LEAST_MEMORY as u64..=pool_bytes() as u64).contains(&budget.memory) {
            let message =
                format!("an interpreter may be given from 1 to {} MiB", pool_bytes() >> 20);
            return Err(Refusal::limit(message));
        }
        self.check_room(key.job, confinement.is_some())?;
        let mut job = Job::new(key, script, budget, self.pool.clone());
        if confinement.as_ref().is_some_and(|own| !job.context.add_lookups(&own.directory)) {
            return Err(Refusal::unavailable("this worker has no room for the inputs' names"));
        }
        job.confinement = confinement;
        let id = u64::from_le_bytes(cloister_seal::random().map_err(unavailable)?);
        self.slots += 1;
        out.host().send(encode(&ToHost::Open { slot: self.slots }))?;
        self.hires.push_back(Hire::new(call, self.slots, id, job));
        Ok(Answer::Stream)
    }

    fn hire_confined(
        &mut self,
        call: Call,
        handover: &Handover,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        let place = self.offers.iter().position(|secret| handover.is_for(secret));
        let secret = place.and_then(|place| self.offers.remove(place));
        let secret = secret.ok_or_else(|| Refusal::unavailable("this worker has no such offer"))?;
        let terms = handover.open(secret)?;
        let key = terms.job.job_key().map_err(unavailable)?;
        let (confinement, script, budget) = Confinement::new(terms);
        self.hire(call, key, (script, budget), Some(confinement), out)
    }

    /// Only Lua's memory safety parts two scripts in one enclave, so a confined job runs alone.
    fn check_room(&self, job: JobId, is_confined: bool) -> Result<(), Refusal> {
        let reason = if !self.expected.contains(&job) {
            "has not applied for that job".into()
        } else if self.hires.iter().any(|hire| hire.job() == job) {
            "has that job already".into()
        } else if self.is_confined() {
            "has a job that must run alone".into()
        } else if is_confined && self.hires.len() + self.pipelines.count() > 0 {
            "has other work, and that job must run alone".into()
        } else if self.hires.len() == jobs() {
            format!("has {} jobs already", jobs())
        } else {
            return Ok(());
        };
        Err(Refusal::unavailable(format!("this worker {reason}")))
    }

    fn is_confined(&self) -> bool {
        self.hires.iter().any(Hire::is_confined)
    }

    fn on_host_message(&mut self, message: &[u8], out: &mut Out<'_>) {
        let Ok(message) = decode(message) else { return };
        let slot = match message {
            FromHost::Expect { job, is_expected } => {
                for hire in self.hires.iter_mut().filter(|hire| hire.job() == job) {
                    hire.withdrawn_ms =
                        hire.withdrawn_ms.or(Some(out.now_ms())).filter(|_| !is_expected);
                }
                self.expected.retain(|other| *other != job);
                self.expected
                    .extend((is_expected && self.expected.len() < EXPECTED).then_some(job));
                return;
            }
            FromHost::Pipeline { slot, message } => {
                let message = if self.is_confined() { FromCarrier::Close } else { message };
                return self.pipelines.on_host_message((slot, message), &self.pool, out);
            }
            FromHost::Opened { slot, .. }
            | FromHost::Failed { slot, .. }
            | FromHost::Piece { slot, .. }
            | FromHost::Took { slot, .. } => slot,
        };
        if let Some(hire) = self.hires.iter_mut().find(|hire| hire.slot == slot)
            && let Err(refusal) = hire.on_host_message(message, out)
        {
            let call = hire.call;
            self.dismiss(call, refusal, out);
        }
    }

    fn dismiss(&mut self, call: Call, refusal: Refusal, out: &mut Out<'_>) {
        self.abandoned(call, out);
        out.refuse(call, refusal);
    }
}

fn unavailable(error: cloister_seal::SealError) -> Refusal {
    Refusal::unavailable(format!("{error}"))
}
