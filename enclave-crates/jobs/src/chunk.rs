//! Sealed chunks: a label in the clear, by which a carrier may route, and bytes that open only with it.

use alloc::vec::Vec;
use core::mem;

use cloister_runtime::codec::{encode, take};
use cloister_seal::{Bytes32, Key, SealError};
use serde::{Deserialize, Serialize};

/// Chosen at random by the client. It is no secret.
pub type JobId = [u8; 16];

/// Seals and opens the chunks of one job.
#[derive(Clone)]
pub struct JobKey {
    /// The job, which each chunk names.
    pub job: JobId,
    /// Known only to the client or the custodian, and to the enclaves that are hired.
    pub key: Key,
}

/// A chunk's place in its job. No two chunks have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// What the chunk holds.
    pub kind: Kind,
    /// The attempt that it belongs to.
    pub task: TaskId,
    /// Which of the task's outputs it is part of.
    pub partition: u32,
    /// Its place in that partition, from 0.
    pub sequence: u32,
}

/// One attempt at one share of one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskId {
    /// A pipeline's stage; for a job, what [`Phase::stage`](crate::Phase::stage) gives.
    pub stage: u32,
    /// The split, the partition or the batch.
    pub number: u64,
    /// Differs each time that the client gives out the share.
    pub attempt: u32,
}

/// What a chunk holds. Variants are only ever appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// An order.
    Order,
    /// A batch from the client.
    Input,
    /// A batch from a worker.
    Output,
    /// Part of a reducer's sorted run, which is its partition.
    Spill,
    /// What a worker certifies about an order.
    Receipt,
}

impl TaskId {
    /// The label of the split with this number.
    pub fn split(number: u64) -> Label {
        Self { stage: 0, number, attempt: 0 }.label(Kind::Input, 0, 0)
    }

    /// The label of one of this task's chunks.
    pub fn label(self, kind: Kind, partition: u32, sequence: u32) -> Label {
        Label { kind, task: self, partition, sequence }
    }
}

impl JobKey {
    /// Makes a chunk.
    pub fn seal(&self, label: Label, plaintext: &[u8]) -> Result<Vec<u8>, SealError> {
        let head = encode(&(self.job, label));
        self.key.seal_behind(&head, &head, plaintext)
    }

    /// Gives a chunk's label and contents, if it is genuine and of this job.
    pub fn open(&self, chunk: &[u8]) -> Result<(Label, Vec<u8>), SealError> {
        let (job, label, sealed) = split(chunk).ok_or(SealError::Forged)?;
        if job != self.job {
            return Err(SealError::Forged);
        }
        let head = &chunk[..chunk.len() - sealed.len()];
        Ok((label, mem::take(&mut *self.key.open(head, sealed)?)))
    }
}

/// What a chunk claims to be, and its sealed part.
pub fn split(chunk: &[u8]) -> Option<(JobId, Label, &[u8])> {
    let ((1u8, job, label), sealed) = take(chunk).ok()? else { return None };
    Some((job, label, sealed))
}

/// A hash of a sequence of labels.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelDigest(Bytes32);

impl LabelDigest {
    /// The digest of the sequence with one more chunk.
    #[must_use]
    pub fn and(self, label: Label) -> Self {
        Self(Bytes32::hash("cloister chunks 1", &[&self.0.0, &encode(&label)]))
    }
}
