//! The durable state, its changes, and what follows from it for a job.

use alloc::{boxed::Box, collections::BTreeMap, format, string::String, vec::Vec};

use cloister_jobs::confined::Secret;
use cloister_runtime::{Refusal, cow::CowBox};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use crate::{
    Party,
    dataset::Manifest,
    limits::STARTS,
    log::{Entry, Log},
    proposal::{Input, Proposal},
    protocol::{Outcome, Status, Verdict},
};

#[derive(Clone, Default)]
pub struct State {
    pub accounts: BTreeMap<Party, CowBox<Account>>,
    pub jobs: BTreeMap<Bytes32, CowBox<StoredJob>>,
}

#[derive(Clone, Default)]
pub struct Account {
    /// Its name does not lead to it. It keeps all that it has, for when its key has a grant again.
    pub is_revoked: bool,
    /// Its trust policy for workers, as JSON.
    pub policy: String,
    /// Each with its version.
    pub datasets: BTreeMap<String, (Bytes32, Manifest)>,
    pub log: Log,
    /// What its next [request](crate::protocol::Request) for a change must quote.
    pub revision: u64,
}

#[derive(Clone)]
pub struct StoredJob {
    pub proposal: Proposal,
    pub progress: Progress,
}

/// All of a job that changes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub proposed_ms: u64,
    pub decisions: BTreeMap<Party, Decision>,
    pub runs_used: u32,
    /// The key of the run that has not ended, and how often that has been started.
    pub open: Option<(Secret, u32)>,
    pub outcome: Option<Outcome>,
}

/// Variants are only ever appended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    Rejected,
    /// It counts only in its epoch, since a restored backup may lack its withdrawal, and only while
    /// the grant lasts with which its provider could withdraw it.
    Approved {
        epoch: u64,
        issued_us: u64,
        expires: u64,
    },
}

/// One step of the state. Variants are only ever appended.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Admitted(Party),
    Revoked(Party),
    Policy(Party, String),
    Dataset(Party, String, Option<Box<Manifest>>),
    Job(Bytes32, Option<Box<Proposal>>),
    Progress(Bytes32, Box<Progress>),
    Logged(Party, Box<Entry>),
    Read(Party, u64),
    Revision(Party, u64),
}

/// When a request came.
#[derive(Clone, Copy)]
pub struct Moment {
    pub epoch: u64,
    pub now_ms: u64,
}

impl State {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Admitted(party) => self.account(party).is_revoked = false,
            Change::Revoked(party) => self.revoke(party),
            Change::Policy(party, policy) => self.account(party).policy = policy,
            Change::Dataset(party, name, manifest) => self.replace_dataset(party, name, manifest),
            Change::Job(id, Some(proposal)) => {
                let job = StoredJob { proposal: *proposal, progress: Progress::default() };
                self.jobs.insert(id, CowBox::new(job));
            }
            Change::Job(id, None) => _ = self.jobs.remove(&id),
            Change::Progress(id, progress) => {
                if let Some(job) = self.jobs.get_mut(&id) {
                    job.progress = *progress;
                }
            }
            Change::Logged(party, entry) => self.account(party).log.add(*entry),
            Change::Read(party, number) => self.account(party).log.read = number,
            Change::Revision(party, revision) => self.account(party).revision = revision,
        }
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let accounts = self.accounts.iter().flat_map(|(party, account)| {
            let datasets = account.datasets.iter().map(|(name, (_, manifest))| {
                Change::Dataset(party.clone(), name.clone(), Some(manifest.clone().into()))
            });
            let entries = account.log.entries.iter();
            [Change::Policy(party.clone(), account.policy.clone())]
                .into_iter()
                .chain(datasets)
                .chain(entries.map(|entry| Change::Logged(party.clone(), entry.clone().into())))
                .chain([Change::Read(party.clone(), account.log.read)])
                .chain([Change::Revision(party.clone(), account.revision)])
                .chain(account.is_revoked.then(|| Change::Revoked(party.clone())))
        });
        accounts.chain(self.jobs.iter().flat_map(|(id, job)| {
            let (proposal, progress) = (job.proposal.clone().into(), job.progress.clone().into());
            [Change::Job(*id, Some(proposal)), Change::Progress(*id, progress)]
        }))
    }

    fn account(&mut self, party: Party) -> &mut Account {
        self.accounts.entry(party).or_default()
    }

    /// Approvals end for good with the version that they were for, even if that is put again.
    fn replace_dataset(&mut self, party: Party, name: String, manifest: Option<Box<Manifest>>) {
        let new = manifest.map(|manifest| (manifest.version(), *manifest));
        let version = new.as_ref().map(|(version, _)| *version);
        let is_gone = |input: &Input| {
            input.provider == party && input.dataset == name && Some(input.version) != version
        };
        for job in self.jobs.values_mut().filter(|job| job.proposal.inputs.iter().any(is_gone)) {
            job.progress.decisions.retain(|_, said| *said == Decision::Rejected);
        }
        let datasets = &mut self.account(party).datasets;
        match new {
            Some(new) => _ = datasets.insert(name, new),
            None => _ = datasets.remove(&name),
        }
    }

    /// A party that cannot connect can neither withdraw its approvals nor remove its jobs.
    fn revoke(&mut self, party: Party) {
        self.jobs.retain(|_, job| job.proposal.analyst != party);
        for job in self.jobs.values_mut() {
            job.progress.decisions.retain(|by, said| *by != party || *said == Decision::Rejected);
        }
        let account = self.account(party.clone());
        account.is_revoked = true;
        if account.datasets.is_empty() && account.log.entries.is_empty() {
            self.accounts.remove(&party);
        }
    }

    /// The parties that have this name now.
    pub fn holders<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Party> {
        let accounts = self.accounts.iter().filter(|(_, account)| !account.is_revoked);
        accounts.map(|(party, _)| party).filter(move |party| party.name == name)
    }

    /// A job that concerns `party`. Any other is as good as unknown.
    pub fn job(&self, id: Bytes32, party: &Party) -> Result<&StoredJob, Refusal> {
        let job = self.jobs.get(&id).filter(|job| job.proposal.concerns(party));
        Ok(job.ok_or_else(|| unknown_job(&format!("{id:.32}")))?)
    }

    /// The dataset that was proposed, or else what has become of it.
    pub fn input(&self, input: &Input) -> Result<&Manifest, Status> {
        let account = self.accounts.get(&input.provider);
        let name = || format!("{}/{}", input.provider.name, input.dataset);
        match account.and_then(|account| account.datasets.get(&input.dataset)) {
            Some((version, manifest)) if *version == input.version => Ok(manifest),
            Some(_) => Err(Status::Changed(name())),
            None => Err(Status::Deleted(name())),
        }
    }

    /// The job's datasets, if they are as proposed and all their providers approve.
    pub fn approved_inputs(&self, job: &StoredJob, at: Moment) -> Result<Vec<&Manifest>, Status> {
        let inputs = job.proposal.inputs.iter().map(|input| self.input(input));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let first = |verdict| {
            let found = job.verdicts(at).find(|(_, said)| *said == verdict);
            found.map(|(party, _)| party.name.clone())
        };
        let rejected = first(Verdict::Rejected).map(Status::Rejected);
        rejected.or(first(Verdict::Pending).map(Status::Waiting)).map_or(Ok(inputs), Err)
    }

    pub fn status(&self, job: &StoredJob, at: Moment) -> Status {
        let is_open = job.resumable().is_some();
        match self.approved_inputs(job, at) {
            _ if !is_open && job.progress.runs_used >= job.proposal.runs => Status::UsedUp,
            Err(status) => status,
            Ok(_) if is_open => Status::Unfinished,
            Ok(_) => Status::Ready,
        }
    }
}

impl StoredJob {
    pub fn verdicts(&self, at: Moment) -> impl Iterator<Item = (&Party, Verdict)> {
        self.proposal.providers().into_iter().map(move |party| (party, self.verdict(party, at)))
    }

    pub fn verdict(&self, party: &Party, at: Moment) -> Verdict {
        match self.progress.decisions.get(party) {
            Some(Decision::Rejected) => Verdict::Rejected,
            Some(&Decision::Approved { epoch, expires, .. })
                if epoch == at.epoch && at.now_ms / 1000 < expires =>
            {
                Verdict::Approved
            }
            _ => Verdict::Pending,
        }
    }

    /// The run that has not ended, if it may be started again.
    pub fn resumable(&self) -> Option<&(Secret, u32)> {
        self.progress.open.as_ref().filter(|(_, starts)| *starts < STARTS)
    }
}

pub fn unknown_job(digits: &str) -> Refusal {
    Refusal::not_found(format!("there is no job {digits} that concerns you; see `cloister job ls`"))
}

/// Why something cannot be done with a job in this status.
pub fn hindered(id: Bytes32, status: &Status) -> Refusal {
    let remedy = match status {
        Status::Changed(_) | Status::UsedUp => "; propose it again",
        _ => "",
    };
    Refusal::conflict(format!("job {id:.32}: {status}{remedy}"))
}
