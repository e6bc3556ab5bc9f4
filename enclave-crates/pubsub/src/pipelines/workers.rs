//! The workers that have offered to run a pipeline, and those that hold one. None of this is stored.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, BTreeSet},
    string::String,
};

use cloister_pipeline::{Link, notes::Notes};
use cloister_runtime::{Call, capabilities::statement::Offer};

use super::{protocol::PipelineId, state::Position};
use crate::scope::Scope;

#[derive(Default)]
pub struct Workers {
    pub offers: BTreeMap<Call, Offered>,
    pub leases: BTreeMap<PipelineId, Lease>,
    pub attempts: BTreeMap<PipelineId, Attempts>,
}

/// A worker, by its grant and by the address that its host has named.
#[derive(Clone, PartialEq)]
pub struct WorkerName {
    pub name: String,
    pub issued_us: u64,
    pub address: String,
}

pub struct Offered {
    pub worker: WorkerName,
    pub offer: Box<Offer>,
    pub since_ms: u64,
    /// The pipelines for which it has been turned down.
    pub refused: BTreeSet<PipelineId>,
}

/// One worker's right to run a pipeline. It ends with the call, and its link's keys go with it.
pub struct Lease {
    pub call: Call,
    pub worker: WorkerName,
    pub link: Link,
    /// The analyst's name and scope.
    pub analyst: String,
    pub scope: Scope,
    /// The inbox from which the pipeline is fed.
    pub inbox: String,
    /// How many pieces of the definition and the checkpoint have been sent. It is `None` after the last.
    pub handed_over: Option<usize>,
    /// The position after the last batch.
    pub position: Position,
    /// The batches that the worker has yet to process.
    pub unprocessed: usize,
    /// It has been told that the pipeline must fail, so no batch follows.
    pub is_failing: bool,
    /// When the last batch was sent, and when the worker last sent a frame or owed none.
    pub sent_ms: u64,
    pub heard_ms: u64,
    /// What the router adds to the log with the next commit.
    pub notes: Notes,
}

/// What has been tried for one pipeline.
#[derive(Default)]
pub struct Attempts {
    /// Why the last worker was turned down.
    pub problem: Option<String>,
    /// Who last got it, or was to get it, and when.
    pub last_lease: Option<(WorkerName, u64)>,
    /// The number after the last result that was sent to the message log, and when that was.
    pub stored: (u64, u64),
}

impl Workers {
    pub fn load(&self, worker: &WorkerName) -> usize {
        self.leases.values().filter(|lease| lease.worker == *worker).count()
    }

    /// Gives all offers another chance at a pipeline whose authority has changed.
    pub fn reconsider(&mut self, id: PipelineId) {
        self.offers.values_mut().for_each(|offered| _ = offered.refused.remove(&id));
        self.attempts.entry(id).or_default().problem = None;
    }
}
