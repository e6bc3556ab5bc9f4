//! The clean room as a service: says who is calling, and passes each request on.

use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};
use core::ops::RangeInclusive;

use cloister_jobs::chunk::JobId;
use cloister_runtime::{
    Answer, Call, Outbox, Peer, Refusal, Service, Settings, configuration::Configuration,
    heap::scaled,
};
use cloister_seal::Bytes32;

use crate::{
    Party,
    limits::PARTIES,
    log::{Addition, Entry, Event},
    proposal::Proposal,
    protocol::{ANALYST, PROVIDER, Reply, Request},
    running::Start,
    state::{Change, Decision, Moment, State},
};

/// The clean room's service, for a host to run.
#[derive(Default)]
pub struct CleanRoom {
    pub(crate) state: State,
    /// The runs that are under way. They are not stored.
    pub(crate) starts: BTreeMap<JobId, Start>,
}

pub type Out<'a> = Outbox<'a, CleanRoom>;

/// Who has made a request, and when.
pub struct Caller<'a> {
    pub peer: &'a Peer,
    pub party: Party,
    pub at: Moment,
}

impl Service for CleanRoom {
    const SYSTEM: &'static str = "cleanroom";
    type Request = Request;
    type Reply = Reply;
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        settings.refuse_unknown(Self::SYSTEM, &[]).map(|()| Self::default())
    }

    fn check(configuration: &Configuration) -> Result<(), Refusal> {
        if configuration.simulated || configuration.present_witness().is_some() {
            return Ok(());
        }
        Err(Refusal::invalid(
            "`cleanroom` needs a witness: without one the host can roll it back, and so bring back an approval; \
             make the deployment with `cloister init --witness PROFILE`",
        ))
    }

    fn handle(
        &mut self,
        from: &Peer,
        request: Request,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        let caller = &self.admit(from, &request, out)?;
        if let Some(revision) = self.revise(caller, &request, out)? {
            return Ok(Answer::Now(Reply::Stale { revision }));
        }
        let reply = match request {
            Request::Hello => Ok(Reply::You(caller.party.clone())),
            Request::Put { name, manifest, .. } => self.put(caller, name, manifest, out),
            Request::RemoveDataset { name, .. } => self.remove_dataset(caller, name, out),
            Request::Datasets { after } => Ok(self.datasets(caller, after)),
            Request::Log { after } => Ok(self.read_log(caller, after, out)),
            Request::MarkRead { last } => self.mark_read(caller, last, out),
            Request::Propose(draft) => self.propose(caller, *draft, out),
            Request::Show { digits } => self.show(caller, &digits),
            Request::Jobs => Ok(self.jobs(caller)),
            Request::Approve { job, policy, .. } => self.approve(caller, job, policy, out),
            Request::Reject { job } => self.reject(caller, job, out),
            Request::RemoveJob { job } => self.remove_job(caller, job, out),
            Request::Start { job } => return self.start(caller, job, out).map(|()| Answer::Stream),
            Request::Custody { start, request } => {
                self.supervise(caller, start, request, out).map(Reply::Custody)
            }
            Request::Finish { start, parts, objects } => {
                self.finish(caller, start, parts, objects, out)
            }
            Request::Result { job } => self.result(caller, job),
        };
        reply.map(Answer::Now)
    }

    fn apply(&mut self, change: Change) {
        self.state.apply(change);
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.state.snapshot()
    }

    fn copy_for_snapshot(&self, fresh: Self) -> Option<Self> {
        Some(Self { state: self.state.clone(), ..fresh })
    }

    fn abandoned(&mut self, call: Call, _: &mut Out<'_>) {
        self.starts.retain(|_, start| start.call != call);
    }

    fn revoked(&mut self, name: &str, out: &mut Out<'_>) {
        for party in Vec::from_iter(self.state.holders(name).cloned()) {
            // A request always has room for these few bytes.
            let _ = out.commit(self, Change::Revoked(party));
        }
    }

    fn grants_voided(&mut self, voided: RangeInclusive<u64>) {
        for job in self.state.jobs.values_mut() {
            job.progress.decisions.retain(|_, decision| {
                !matches!(decision, Decision::Approved { issued_us, .. } if voided.contains(issued_us))
            });
        }
    }

    fn secrets_to_replace(&self) -> Vec<String> {
        let has_any = self.state.accounts.values().any(|account| !account.datasets.is_empty());
        let advice =
            "each dataset keeps its key until its provider runs `cloister dataset put` again";
        Vec::from_iter(has_any.then(|| advice.into()))
    }

    /// The host sees each analyst's connection anyway.
    fn metrics(&self) -> Vec<(&'static str, u64)> {
        vec![("cleanroom_runs", self.starts.len() as u64)]
    }
}

impl CleanRoom {
    /// Checks the caller's role, and that its name is not another key's.
    fn admit<'a>(
        &mut self,
        peer: &'a Peer,
        request: &Request,
        out: &mut Out<'_>,
    ) -> Result<Caller<'a>, Refusal> {
        use Request::*;
        let grant = match request {
            Put { .. }
            | RemoveDataset { .. }
            | Log { .. }
            | MarkRead { .. }
            | Approve { .. }
            | Reject { .. } => peer.grant(PROVIDER),
            Propose(_) | RemoveJob { .. } | Start { .. } | Custody { .. } | Finish { .. } => {
                peer.grant(ANALYST)
            }
            Hello | Datasets { .. } | Show { .. } | Jobs | Result { .. } => {
                peer.grant(ANALYST).or(peer.grant(PROVIDER)).map_err(|_| {
                    Refusal::forbidden(
                        "a clean room needs a grant with the role `provider` or `analyst`",
                    )
                })
            }
        }?;
        let party = Party { name: grant.name.clone(), key: peer.key().unwrap_or_default() };
        let is_revoked = self.state.accounts.get(&party).map(|account| account.is_revoked);
        if is_revoked.is_none() {
            if let Some(holder) = self.state.holders(&party.name).next() {
                return Err(Refusal::forbidden(format!(
                    "in this clean room, the name `{}` belongs to the key {:.32}, which is not yours; \
                     use that key's profile, or have the owner revoke the name and grant it again",
                    holder.name, holder.key
                )));
            } else if self.state.accounts.len() >= scaled(PARTIES) {
                let limit = format!("a clean room may have {} parties", scaled(PARTIES));
                return Err(Refusal::limit(limit));
            }
        }
        if is_revoked != Some(false) {
            out.commit(self, Change::Admitted(party.clone()))?;
        }
        let at = Moment { epoch: out.attested()?.0.epoch_number(), now_ms: out.now_ms() };
        Ok(Caller { peer, party, at })
    }

    /// Raises a provider's revision for a change, or gives it if the request quotes another. It rises
    /// whatever the answer will be, so that no copy of an answered request can take effect later.
    fn revise(
        &mut self,
        caller: &Caller<'_>,
        request: &Request,
        out: &mut Out<'_>,
    ) -> Result<Option<u64>, Refusal> {
        use Request::*;
        let now = self.state.accounts.get(&caller.party).map_or(0, |account| account.revision);
        let quoted = match request {
            Put { revision, .. } | RemoveDataset { revision, .. } | Approve { revision, .. } => {
                *revision
            }
            // A late one gives nothing away.
            Reject { .. } => now,
            _ => return Ok(None),
        };
        if quoted != now {
            return Ok(Some(now));
        }
        out.commit(self, Change::Revision(caller.party.clone(), now + 1)).map(|()| None)
    }

    /// Refuses unless the log of each of a job's providers has room.
    pub(crate) fn check_logs(
        &self,
        proposal: &Proposal,
        addition: Addition<'_>,
    ) -> Result<(), Refusal> {
        proposal.providers().into_iter().try_for_each(|provider| {
            let account = self.state.accounts.get(provider);
            account.map_or(Ok(()), |account| account.log.check_room(provider, addition))
        })
    }

    /// Tells each of a job's providers what the caller has done.
    pub(crate) fn log(
        &mut self,
        caller: &Caller<'_>,
        job: Bytes32,
        event: impl Fn(&Proposal, &Party) -> Event,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let proposal = &self.state.job(job, &caller.party)?.proposal;
        let entries = proposal.providers().into_iter().filter_map(|provider| {
            let number = self.state.accounts.get(provider)?.log.next_number();
            let (time_ms, by) = (caller.at.now_ms, caller.party.clone());
            let entry = Entry { number, time_ms, job, by, event: event(proposal, provider) };
            Some(Change::Logged(provider.clone(), entry.into()))
        });
        Vec::from_iter(entries).into_iter().try_for_each(|change| out.commit(self, change))
    }
}
