//! The runs of an approved job: starting one, giving its keys to workers, and ending it.
//!
//! Nobody can check a claim that a worker was lost, so a run is never given back. It is used when its
//! key first leaves, and stays open until it finishes or fails. Starting it again uses the same key,
//! and so shows the hosts the same partitions and sizes.

use alloc::{collections::BTreeSet, format, string::String, vec::Vec};

use cloister_attest::{Policy, Signer};
use cloister_jobs::{
    chunk::JobId,
    confined::{ResultPart, Secret, Terms},
    custody,
    handover::Handover,
};
use cloister_runtime::{Call, Refusal, capabilities::statement::Offer, heap::scaled};
use cloister_seal::Bytes32;

use crate::{
    CleanRoom, Party,
    dataset::Manifest,
    limits::{ANALYST_RUNNING, COLUMNS_BYTES, RUNNING, WORKER_PRODUCT, WORKER_VERSION},
    log::{Addition, Event},
    protocol::{Outcome, Reply, Status, Stored},
    service::{Caller, Out},
    state::{Change, State, StoredJob, hindered},
    supervisor::{Supervisor, failed},
};

/// One start of a run.
pub struct Start {
    pub call: Call,
    job: Bytes32,
    analyst: Party,
    /// Whether the run's key has gone to a worker, and the start has so been counted.
    is_counted: bool,
    supervisor: Supervisor,
}

impl CleanRoom {
    pub(crate) fn start(
        &mut self,
        caller: &Caller<'_>,
        id: Bytes32,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let job = self.own_job(caller, id)?;
        let status = self.state.status(job, caller.at);
        let (Status::Ready | Status::Unfinished, Ok(datasets)) =
            (&status, self.state.approved_inputs(job, caller.at))
        else {
            return Err(hindered(id, &status));
        };
        self.check_logs(&job.proposal, Addition::Run)?;
        let others = || self.starts.values().filter(|start| start.job != id);
        let own = others().filter(|start| start.analyst == caller.party);
        let (most, most_own) = (scaled(RUNNING).max(2), scaled(ANALYST_RUNNING).max(1));
        if others().count() >= most || own.count() >= most_own {
            return Err(Refusal::limit(format!(
                "a clean room runs {most} jobs at a time, and {most_own} of one analyst"
            )));
        }
        let mut secret = Secret::generate().map_err(failed)?;
        if let Some((open, _)) = job.resumable() {
            secret.key.clone_from(&open.key);
        }
        let (number, call) = (secret.id, caller.peer.call());
        let inputs = datasets.into_iter().map(|dataset| {
            (dataset.secret.id, dataset.splits.iter().map(|(hash, _)| *hash).collect())
        });
        let inputs = inputs.collect();
        let (supervisor, analyst) = (Supervisor::new(secret)?, caller.party.clone());
        for (_, earlier) in self.starts.extract_if(.., |_, start| start.job == id) {
            out.refuse(earlier.call, Refusal::conflict("the job has been started again elsewhere"));
        }
        self.starts.insert(number, Start { call, job: id, analyst, is_counted: false, supervisor });
        out.item(call, &Reply::Started { start: number, inputs });
        Ok(())
    }

    pub(crate) fn supervise(
        &mut self,
        caller: &Caller<'_>,
        number: JobId,
        request: custody::Request,
        out: &mut Out<'_>,
    ) -> Result<custody::Reply, Refusal> {
        let start = self.starts.get_mut(&number).filter(|start| start.analyst == caller.party);
        let start = start.ok_or_else(ended)?;
        let (_, datasets) = approved(&self.state, caller, start.job)?;
        let reply = match request {
            custody::Request::Admit(offer) => return self.hand_over(caller, number, &offer, out),
            custody::Request::Order { task, turn, inputs } => {
                start.supervisor.order((task, turn, inputs), &datasets)?
            }
            custody::Request::Receipt(sealed) => start.supervisor.count(&sealed, &datasets),
        };
        if let custody::Reply::Failed(_) = reply {
            self.end_run(caller, number, None, out)?;
        }
        Ok(reply)
    }

    fn hand_over(
        &mut self,
        caller: &Caller<'_>,
        number: JobId,
        offer: &Offer,
        out: &mut Out<'_>,
    ) -> Result<custody::Reply, Refusal> {
        let start = self.starts.get(&number).ok_or_else(ended)?;
        let (job, datasets) = approved(&self.state, caller, start.job)?;
        let names = job.proposal.inputs.iter().map(|input| input.name.clone());
        let terms = Terms {
            job: start.supervisor.secret.clone(),
            program: job.proposal.program.clone(),
            inputs: names.zip(datasets.iter().map(|dataset| dataset.secret.clone())).collect(),
            columns: columns(&datasets),
        };
        let policies = (&own_policy(out)?, &self.policies(job)[..]);
        let handover = Handover::new(offer, policies, caller.at.now_ms, &terms);
        let handover = handover.map_err(|refusal| {
            Refusal::forbidden(format!("the clean room or a provider does not trust it: {refusal}"))
        })?;
        if !start.is_counted {
            let (id, mut progress) = (start.job, job.progress.clone());
            let starts = job.resumable().map_or(0, |(_, starts)| *starts);
            progress.runs_used += u32::from(starts == 0);
            progress.open = Some((terms.job, starts + 1));
            let run = progress.runs_used;
            let event = if starts == 0 { Event::Started { run } } else { Event::Resumed { run } };
            out.commit(self, Change::Progress(id, progress.into()))?;
            self.log(caller, id, |_, _| event.clone(), out)?;
            self.starts.get_mut(&number).ok_or_else(ended)?.is_counted = true;
        }
        Ok(custody::Reply::Handover(handover.into()))
    }

    /// The providers' policies for workers. One that cannot be read accepts none.
    fn policies(&self, job: &StoredJob) -> Vec<Policy> {
        let providers = job.proposal.providers().into_iter();
        let texts =
            providers.map(|party| self.state.accounts.get(party).map_or("", |own| &own.policy));
        let texts = BTreeSet::from_iter(texts).into_iter();
        texts.map(|text| serde_json::from_str(text).unwrap_or_default()).collect()
    }

    pub(crate) fn finish(
        &mut self,
        caller: &Caller<'_>,
        number: JobId,
        parts: Vec<ResultPart>,
        objects: u32,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        let start = self.starts.get(&number).filter(|start| start.analyst == caller.party);
        let start = start.ok_or_else(ended)?;
        let (job, _) = approved(&self.state, caller, start.job)?;
        let parts = start.supervisor.release(parts)?;
        if objects > parts.iter().map(|(part, _)| part.chunks).sum() {
            return Err(Refusal::invalid("a result has more objects than chunks"));
        }
        let earlier = job.progress.outcome.as_ref().map(|outcome| outcome.stored);
        let outcome = Outcome { stored: Stored { id: number, objects }, parts };
        self.end_run(caller, number, Some(outcome), out)?;
        Ok(Reply::Removed(earlier))
    }

    /// With no outcome, the script has failed.
    fn end_run(
        &mut self,
        caller: &Caller<'_>,
        number: JobId,
        outcome: Option<Outcome>,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let start = self.starts.remove(&number).ok_or_else(ended)?;
        out.reply(start.call, &Reply::Done);
        let mut progress = self.own_job(caller, start.job)?.progress.clone();
        let run = progress.runs_used;
        let event = if outcome.is_some() { Event::Finished { run } } else { Event::Failed { run } };
        (progress.open, progress.outcome) = (None, outcome.or(progress.outcome));
        out.commit(self, Change::Progress(start.job, progress.into()))?;
        self.log(caller, start.job, |_, _| event.clone(), out)
    }

    pub(crate) fn result(&self, caller: &Caller<'_>, id: Bytes32) -> Result<Reply, Refusal> {
        if !self.state.job(id, &caller.party)?.proposal.recipients.contains(&caller.party) {
            return Err(Refusal::forbidden(format!("you are not a recipient of job {id:.32}")));
        }
        let outcome = approved(&self.state, caller, id)?.0.progress.outcome.clone();
        let missing = || Refusal::not_found(format!("no run of job {id:.32} has finished"));
        outcome.map(Reply::Result).ok_or_else(missing)
    }
}

/// A job with its datasets. It is asked at every step, so that after a withdrawal no
/// order is written and no receipt counts.
fn approved<'a>(
    state: &'a State,
    caller: &Caller<'_>,
    id: Bytes32,
) -> Result<(&'a StoredJob, Vec<&'a Manifest>), Refusal> {
    let job = state.job(id, &caller.party)?;
    Ok((job, state.approved_inputs(job, caller.at).map_err(|status| hindered(id, &status))?))
}

/// The owner writes the providers' profiles. So whatever those say, a worker must be from this
/// enclave's own signer, not superseded, on a platform that would do for this enclave, and no less real
/// than it is.
fn own_policy(out: &Out<'_>) -> Result<Policy, Refusal> {
    let (configuration, own) = out.attested()?;
    let mut policy = configuration.family(&own, 0);
    // The native backend's enclaves have no product ids.
    let product = if own.product == 0 { 0 } else { WORKER_PRODUCT };
    policy.signer = Some(Signer::new(own.mrsigner, product, WORKER_VERSION));
    (policy.configuration, policy.machines) = (None, Vec::new());
    Ok(policy)
}

/// The names by which a worker tells a misspelt column from a missing cell, if all are known.
fn columns(datasets: &[&Manifest]) -> Vec<String> {
    let all = datasets.iter().flat_map(|dataset| &dataset.columns);
    let names = BTreeSet::from_iter(all.map(|column| &column.name));
    let is_known = datasets.iter().all(|dataset| dataset.has_header)
        && names.iter().map(|name| name.len() + 2).sum::<usize>() <= COLUMNS_BYTES;
    names.into_iter().filter(|_| is_known).cloned().collect()
}

fn ended() -> Refusal {
    Refusal::conflict("this start of the job has ended; run the job again")
}
