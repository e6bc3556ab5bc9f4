//! Proposing a job, reading it, and saying yes or no.

use alloc::{
    collections::BTreeSet,
    format,
    string::{String, ToString},
    vec::Vec,
};

use cloister_attest::Policy;
use cloister_runtime::{Refusal, heap::scaled, normalise_name};
use cloister_seal::Bytes32;

use crate::{
    CleanRoom, Party,
    limits::{ANALYST_JOBS, ID_DIGITS, JOBS, POLICY_BYTES, SPLITS, WORKER_VERSION},
    log::{Addition, Event},
    proposal::{Draft, Input, Proposal},
    protocol::{Job, PROVIDER, Reply, Status, Summary, Verdict},
    service::{Caller, Out},
    state::{Change, Decision, Progress, StoredJob, hindered, unknown_job},
};

impl CleanRoom {
    pub(crate) fn propose(
        &mut self,
        caller: &Caller<'_>,
        draft: Draft,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        draft.check()?;
        let own = self.state.jobs.values().filter(|job| job.proposal.analyst == caller.party);
        let (most_own, most) = (scaled(ANALYST_JOBS), scaled(JOBS));
        if own.count() >= most_own || self.state.jobs.len() >= most {
            return Err(Refusal::limit(format!(
                "an analyst may have {most_own} jobs, and a clean room {most}; remove some with `cloister job rm`"
            )));
        }
        let mut proposal = self.resolve(caller, draft)?;
        self.check_logs(&proposal, Addition::Proposal(&caller.party))?;
        let id = self.choose_id(&mut proposal)?;
        let progress = Progress { proposed_ms: caller.at.now_ms, ..Progress::default() };
        out.commit(self, Change::Job(id, Some(proposal.into())))?;
        out.commit(self, Change::Progress(id, progress.into()))?;
        self.log(caller, id, proposed, out)?;
        Ok(self.view(caller, self.state.job(id, &caller.party)?))
    }

    /// Puts keys to the names, and versions to the datasets.
    fn resolve(&self, caller: &Caller<'_>, draft: Draft) -> Result<Proposal, Refusal> {
        let Draft { program, inputs: named, recipients, runs } = draft;
        let (mut inputs, mut splits) = (Vec::<Input>::new(), 0);
        for (name, provider, dataset) in named {
            let provider = self.holder(&provider)?;
            let found =
                self.state.accounts.get(&provider).and_then(|own| own.datasets.get(&dataset));
            let Some((version, manifest)) = found else {
                return Err(Refusal::not_found(format!(
                    "there is no dataset {}/{dataset}; see `cloister dataset ls`",
                    provider.name
                )));
            };
            if inputs.iter().any(|input| input.provider == provider && input.dataset == dataset) {
                return Err(Refusal::invalid(format!(
                    "{}/{dataset} is given twice, so each row would count twice towards --min-group; \
                     to join it with itself, have `map` push both sides",
                    provider.name
                )));
            }
            splits += manifest.splits.len();
            inputs.push(Input { name, provider, dataset, version: *version });
        }
        if splits > SPLITS {
            let limit =
                format!("a job's inputs may have {SPLITS} splits together, which hold 64 GiB");
            return Err(Refusal::limit(limit));
        }
        let recipients = recipients.iter().map(|name| self.holder(name));
        let recipients = Vec::from_iter(recipients.collect::<Result<BTreeSet<_>, _>>()?);
        let analyst = caller.party.clone();
        Ok(Proposal { salt: [0; 16], analyst, program, inputs, recipients, runs })
    }

    fn holder(&self, name: &str) -> Result<Party, Refusal> {
        let name = normalise_name(name).map_err(|error| Refusal::invalid(error.to_string()))?;
        match Vec::from_iter(self.state.holders(&name))[..] {
            [party] => Ok(party.clone()),
            [] => Err(Refusal::not_found(format!(
                "`{name}` has not used this clean room; any command, such as `cloister job ls`, makes a party known"
            ))),
            _ => Err(Refusal::conflict(format!(
                "several keys have the name `{name}`; the owner must revoke it, and grant it to one"
            ))),
        }
    }

    /// People name a job by its first digits. No job that a provider may remember has the same ones, or an
    /// analyst could put another in its place between `show` and `approve`.
    fn choose_id(&self, proposal: &mut Proposal) -> Result<Bytes32, Refusal> {
        let start = |id: &Bytes32| [id.0[0], id.0[1]];
        let accounts =
            proposal.providers().into_iter().filter_map(|one| self.state.accounts.get(one));
        let logged = accounts.flat_map(|account| &account.log.entries).map(|entry| &entry.job);
        let taken: BTreeSet<_> = logged.chain(self.state.jobs.keys()).map(start).collect();
        for _ in 0..64 {
            let Ok(salt) = cloister_seal::random() else { break };
            proposal.salt = salt;
            if let Some(id) = Some(proposal.id()).filter(|id| !taken.contains(&start(id))) {
                return Ok(id);
            }
        }
        Err(Refusal::unavailable("no id could be found for the job; try again"))
    }

    pub(crate) fn show(&self, caller: &Caller<'_>, digits: &str) -> Result<Reply, Refusal> {
        if !(ID_DIGITS..=64).contains(&digits.len())
            || !digits.bytes().all(|c| c.is_ascii_hexdigit())
        {
            let rule =
                format!("a job's id is hexadecimal; give its first {ID_DIGITS} digits or more");
            return Err(Refusal::invalid(rule));
        }
        let digits = digits.to_ascii_lowercase();
        let found = self.state.jobs.iter().find(|(id, job)| {
            id.to_string().starts_with(&digits) && job.proposal.concerns(&caller.party)
        });
        found.map(|(_, job)| self.view(caller, job)).ok_or_else(|| unknown_job(&digits))
    }

    fn view(&self, caller: &Caller<'_>, job: &StoredJob) -> Reply {
        let verdicts = job.verdicts(caller.at).map(|(party, verdict)| (party.clone(), verdict));
        let view = Job {
            proposal: job.proposal.clone(),
            verdicts: verdicts.collect(),
            runs_used: job.progress.runs_used,
            worker_version: WORKER_VERSION,
            status: self.status(caller, job),
        };
        Reply::Job(view.into())
    }

    pub(crate) fn jobs(&self, caller: &Caller<'_>) -> Reply {
        let own = self.state.jobs.iter().filter(|(_, job)| job.proposal.concerns(&caller.party));
        let mut own = Vec::from_iter(own);
        own.sort_by_key(|(_, job)| job.progress.proposed_ms);
        let summaries = own.into_iter().map(|(id, job)| Summary {
            id: *id,
            analyst: job.proposal.analyst.name.clone(),
            script: job.proposal.program.name.clone(),
            status: self.status(caller, job),
        });
        Reply::Jobs(summaries.collect())
    }

    /// Of several providers that have yet to approve, each is shown its own name.
    fn status(&self, caller: &Caller<'_>, job: &StoredJob) -> Status {
        let is_due = job.verdicts(caller.at).any(|said| said == (&caller.party, Verdict::Pending));
        match self.state.status(job, caller.at) {
            Status::Waiting(_) if is_due => Status::Waiting(caller.party.name.clone()),
            status => status,
        }
    }

    pub(crate) fn approve(
        &mut self,
        caller: &Caller<'_>,
        id: Bytes32,
        policy: String,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        let job = self.job_to_decide(caller, id)?;
        for input in &job.proposal.inputs {
            self.state.input(input).map_err(|status| hindered(id, &status))?;
        }
        if policy.len() > POLICY_BYTES || serde_json::from_str::<Policy>(&policy).is_err() {
            let rule = format!("a trust policy is up to {} KiB of JSON", POLICY_BYTES >> 10);
            return Err(Refusal::invalid(rule));
        }
        let is_new = job.verdict(&caller.party, caller.at) != Verdict::Approved;
        if is_new {
            self.check_logs(&job.proposal, Addition::Approval(&caller.party))?;
        }
        let grant = caller.peer.grant(PROVIDER)?;
        let (epoch, issued_us, expires) = (caller.at.epoch, grant.issued_us, grant.expires);
        out.commit(self, Change::Policy(caller.party.clone(), policy))?;
        let approval = Decision::Approved { epoch, issued_us, expires };
        self.decide(caller, id, approval, is_new.then_some(Event::Approved), out)
    }

    pub(crate) fn reject(
        &mut self,
        caller: &Caller<'_>,
        id: Bytes32,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        let event = match self.job_to_decide(caller, id)?.verdict(&caller.party, caller.at) {
            Verdict::Pending => Some(Event::Rejected),
            Verdict::Approved => Some(Event::Withdrawn),
            Verdict::Rejected => None,
        };
        self.decide(caller, id, Decision::Rejected, event, out)
    }

    fn job_to_decide(&self, caller: &Caller<'_>, id: Bytes32) -> Result<&StoredJob, Refusal> {
        let job = Some(self.state.job(id, &caller.party)?);
        job.filter(|job| job.proposal.providers().contains(&&caller.party))
            .ok_or_else(|| Refusal::forbidden(format!("job {id:.32} reads none of your datasets")))
    }

    fn decide(
        &mut self,
        caller: &Caller<'_>,
        id: Bytes32,
        decision: Decision,
        event: Option<Event>,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        let mut progress = self.state.job(id, &caller.party)?.progress.clone();
        progress.decisions.insert(caller.party.clone(), decision);
        out.commit(self, Change::Progress(id, progress.into()))?;
        if let Some(event) = event {
            self.log(caller, id, |_, _| event.clone(), out)?;
        }
        Ok(Reply::Done)
    }

    pub(crate) fn remove_job(
        &mut self,
        caller: &Caller<'_>,
        id: Bytes32,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        let outcome = self.own_job(caller, id)?.progress.outcome.as_ref();
        let stored = outcome.map(|outcome| outcome.stored);
        self.log(caller, id, |_, _| Event::Removed, out)?;
        out.commit(self, Change::Job(id, None))?;
        Ok(Reply::Removed(stored))
    }

    pub(crate) fn own_job(&self, caller: &Caller<'_>, id: Bytes32) -> Result<&StoredJob, Refusal> {
        let job = self.state.job(id, &caller.party)?;
        match &job.proposal.analyst {
            analyst if *analyst == caller.party => Ok(job),
            Party { name, .. } => Err(Refusal::forbidden(format!(
                "only `{name}`, who proposed job {id:.32}, may run or remove it"
            ))),
        }
    }
}

fn proposed(proposal: &Proposal, provider: &Party) -> Event {
    let own = proposal.inputs.iter().filter(|input| input.provider == *provider);
    let mut datasets = Vec::from_iter(own.map(|input| &*input.dataset)).join(", ");
    datasets.truncate(200);
    datasets.shrink_to_fit();
    Event::Proposed { script: proposal.program.name.clone(), datasets }
}
