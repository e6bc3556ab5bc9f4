//! A provider's log of all that concerns its data.

use alloc::{collections::VecDeque, format, string::String, vec::Vec};
use core::fmt;

use cloister_runtime::{Refusal, codec::encode};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use crate::{
    Party,
    limits::{LOG_ENTRIES, UNREAD_OF_PARTY},
};

/// The purpose for which the service key signs an [`Entry::message`].
pub const SIGNED: &str = "cleanroom log 1";

/// One thing that has happened to a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its place in the provider's log, from 1.
    pub number: u64,
    /// In milliseconds since 1970, by the host's clock, but never before the witness's.
    pub time_ms: u64,
    /// The job's id.
    pub job: Bytes32,
    /// Who did it.
    pub by: Party,
    /// What they did.
    pub event: Event,
}

/// What can happen to a job. Runs count from 1. Variants are only ever appended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Event {
    /// With the script's name, and the first 200 bytes of the list of this provider's datasets.
    Proposed { script: String, datasets: String },
    /// A provider has approved it.
    Approved,
    /// A provider has turned it down.
    Rejected,
    /// A provider has taken its approval back.
    Withdrawn,
    /// The keys have gone to a worker.
    Started { run: u32 },
    /// They have gone to a worker again, for a run that was cut short.
    Resumed { run: u32 },
    /// The recipients can have the result.
    Finished { run: u32 },
    /// The script has failed.
    Failed { run: u32 },
    /// The analyst has removed it.
    Removed,
}

impl Entry {
    /// What is signed for this entry in the log of `provider`.
    pub fn message(&self, provider: &Party) -> Vec<u8> {
        encode(&(provider, self))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proposed { script, datasets } => write!(f, "proposed {script} on {datasets}"),
            Self::Approved => f.write_str("approved"),
            Self::Rejected => f.write_str("rejected"),
            Self::Withdrawn => f.write_str("withdrew its approval"),
            Self::Started { run } => write!(f, "started run {run}"),
            Self::Resumed { run } => write!(f, "resumed run {run}"),
            Self::Finished { run } => write!(f, "finished run {run}"),
            Self::Failed { run } => write!(f, "failed in run {run}"),
            Self::Removed => f.write_str("removed the job"),
        }
    }
}

/// What a party is about to log, of the kinds that it could repeat until a log is full.
#[derive(Clone, Copy)]
pub(crate) enum Addition<'a> {
    Proposal(&'a Party),
    Approval(&'a Party),
    /// The providers have approved how many there may be.
    Run,
}

#[derive(Clone, Default)]
pub(crate) struct Log {
    pub entries: VecDeque<Entry>,
    /// The number of the last entry that the provider has marked as read.
    pub read: u64,
}

impl Log {
    pub fn next_number(&self) -> u64 {
        self.entries.back().map_or(1, |last| last.number + 1)
    }

    /// Nobody can push an entry out of the log before its provider has had it.
    pub fn add(&mut self, entry: Entry) {
        self.entries.push_back(entry);
        while self.entries.len() > LOG_ENTRIES
            && self.entries.front().is_some_and(|first| first.number <= self.read)
        {
            self.entries.pop_front();
        }
    }

    /// Refuses to begin anything that would be logged, if too much is unread. What ends something is
    /// never refused, and is bounded by the number of jobs.
    pub fn check_room(&self, provider: &Party, addition: Addition<'_>) -> Result<(), Refusal> {
        let unread = || self.entries.iter().filter(|entry| entry.number > self.read);
        let is_alike = |entry: &&Entry| match (addition, &entry.event) {
            (Addition::Proposal(by), Event::Proposed { .. }) => entry.by == *by,
            (Addition::Approval(by), Event::Approved) => entry.by == *by && by != provider,
            _ => false,
        };
        let full = if unread().count() >= LOG_ENTRIES {
            format!("{LOG_ENTRIES} entries")
        } else if unread().filter(is_alike).count() >= UNREAD_OF_PARTY {
            let is_proposal = matches!(addition, Addition::Proposal(_));
            let kind = if is_proposal { "proposals" } else { "approvals" };
            format!("{UNREAD_OF_PARTY} of your {kind}")
        } else {
            return Ok(());
        };
        let name = &provider.name;
        Err(Refusal::limit(format!(
            "`{name}` has {full} unread, and must run `cloister job log` first"
        )))
    }
}
