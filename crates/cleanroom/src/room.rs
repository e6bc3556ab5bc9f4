//! A party's connection to the clean room, and what it can do with jobs short of running them.

use cloister_cleanroom_enclave::{
    CleanRoom, Party,
    log::{Entry, SIGNED},
    protocol::{Job, PROVIDER, Reply, Request, Summary},
};
use cloister_client::{Profile, Refusal, Session};
use cloister_runtime::capabilities::keys::is_signed;
use cloister_seal::Bytes32;

use crate::{
    Error, JobId,
    store::{Contents, discard},
};

/// A provider's or an analyst's connection to the clean room. After a lost connection, the next call
/// makes a new one.
#[derive(Clone, Debug)]
pub struct Room {
    pub(crate) session: Session<CleanRoom>,
    party: Party,
}

/// An entry of a provider's log, which anyone who has attested the clean room can check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignedEntry {
    /// What happened.
    pub entry: Entry,
    /// The entry with its provider, as it is signed for the purpose `cleanroom log 1`.
    pub message: Vec<u8>,
    /// What [`is_signed`] accepts for that.
    pub signature: Vec<u8>,
    /// The service key that made it.
    pub key: Bytes32,
}

impl Room {
    /// Attests the clean room. The profile needs the role `provider` or `analyst`.
    pub async fn connect(profile: &Profile) -> Result<Self, Error> {
        if has_role(profile, PROVIDER) && profile.has_key() && !profile.description().simulated {
            return Err(Error::OwnersKey);
        }
        let session = Session::open(profile).await?;
        let Reply::You(party) = session.call(&Request::Hello).await? else {
            return Err(Error::PROTOCOL);
        };
        Ok(Self { session, party })
    }

    /// Who this client is, with the fingerprint that the other parties see.
    pub fn party(&self) -> &Party {
        &self.party
    }

    /// The profile with which it connects.
    pub fn profile(&self) -> &Profile {
        self.session.profile()
    }

    /// The jobs that this party has proposed, must approve or gets the result of, oldest first.
    pub async fn jobs(&self) -> Result<Vec<Summary>, Error> {
        match self.call(Request::Jobs).await? {
            Reply::Jobs(jobs) => Ok(jobs),
            _ => Err(Error::PROTOCOL),
        }
    }

    /// The one of those whose id begins with these digits, of which there must be four or more.
    pub async fn job(&self, digits: &str) -> Result<Job, Error> {
        match self.call(Request::Show { digits: digits.trim().into() }).await? {
            Reply::Job(job) => Ok(*job),
            _ => Err(Error::PROTOCOL),
        }
    }

    /// Lets a job read this provider's datasets, on workers that its profile trusts. Take the id from
    /// the [`Proposal`](crate::Proposal) that was read: it is the hash of all of that.
    pub async fn approve(&self, job: JobId) -> Result<(), Error> {
        let policy = serde_json::to_string(&self.profile().policy("worker")?);
        let policy = policy.or(Err(Error::PROTOCOL))?;
        self.change(|revision| Request::Approve { job, policy: policy.clone(), revision })
            .await
            .map(drop)
    }

    /// Turns a job down, or withdraws its approval. Once this returns, no more of its work is ordered,
    /// and nobody is given its result. Workers may still carry out the orders that were written before.
    pub async fn reject(&self, job: JobId) -> Result<(), Error> {
        self.call(Request::Reject { job }).await.map(drop)
    }

    /// Removes one of this analyst's jobs, with its result.
    pub async fn remove_job(&self, job: JobId) -> Result<(), Error> {
        self.discard_removed(self.call(Request::RemoveJob { job }).await?, Contents::Result).await
    }

    /// This provider's log, oldest first. It has all that has not been [marked as read](Self::mark_read),
    /// and at least the newest 2,048 entries.
    pub async fn log(&self) -> Result<Vec<SignedEntry>, Error> {
        let (keys, mut log) = (self.session.service_keys().await?, Vec::<SignedEntry>::new());
        loop {
            let after = log.last().map_or(0, |last| last.entry.number);
            let page = match self.call(Request::Log { after }).await? {
                Reply::Log(page) if page.is_empty() => return Ok(log),
                Reply::Log(page) => page,
                _ => return Err(Error::PROTOCOL),
            };
            for (entry, signature) in page {
                let (message, number) = (entry.message(&self.party), entry.number);
                let key =
                    keys.iter().rev().find(|key| is_signed(key, SIGNED, &message, &signature));
                let key = *key.ok_or(Error::ForgedEntry { number })?;
                log.push(SignedEntry { entry, message, signature: signature.into_vec(), key });
            }
        }
    }

    /// Says that the log's entries up to this number have been shown or saved, so that they may make way
    /// for new ones. While too many are unread, the clean room refuses new work on this provider's data.
    pub async fn mark_read(&self, last: u64) -> Result<(), Error> {
        self.call(Request::MarkRead { last }).await.map(drop)
    }

    /// The clean room checks roles too, but only after what the client has to prepare.
    pub(crate) fn check_role(&self, role: &str) -> Result<(), Refusal> {
        let name = &self.party.name;
        match has_role(self.profile(), role) {
            true => Ok(()),
            false => Err(Refusal::forbidden(format!(
                "the grant of `{name}` lacks the role `{role}`; the owner can issue one with `cloister grant --role {role}`"
            ))),
        }
    }

    /// Makes a request that does no harm if it arrives twice.
    pub(crate) async fn call(&self, request: Request) -> Result<Reply, Error> {
        Ok(self.session.call_idempotent(&request).await?)
    }

    /// Makes a request that quotes this provider's revision. The first answer says what that is, and
    /// there is a further round only if another of the provider's changes has come between.
    pub(crate) async fn change(&self, request: impl Fn(u64) -> Request) -> Result<Reply, Error> {
        let mut quoted = 0;
        loop {
            match self.call(request(quoted)).await? {
                Reply::Stale { revision } => quoted = revision,
                reply => return Ok(reply),
            }
        }
    }

    pub(crate) async fn discard_removed(
        &self,
        reply: Reply,
        contents: Contents,
    ) -> Result<(), Error> {
        let Reply::Removed(stored) = reply else { return Err(Error::PROTOCOL) };
        discard(self.profile(), contents, stored).await;
        Ok(())
    }
}

fn has_role(profile: &Profile, role: &str) -> bool {
    profile.grant().is_some_and(|grant| grant.roles.iter().any(|held| held == role))
}
