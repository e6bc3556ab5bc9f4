//! What analysts and workers' hosts say to the router about pipelines. Variants are only ever appended.

use alloc::{boxed::Box, string::String, vec::Vec};

use cloister_pipeline::{
    handshake::{Acceptance, Mandate},
    messages::Ending,
    notes::Note,
};
use cloister_runtime::capabilities::statement::Offer;
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Identifies a pipeline for its whole life, and tells a worker's host nothing about it.
pub type PipelineId = [u8; 16];

/// What a client asks. Unless it says otherwise, the answer is [`Reply::Done`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The bytes from `offset` on of the definition that is about to be submitted under `name`.
    Upload { name: String, offset: u64, bytes: ByteBuf },
    /// Starts a pipeline with the definition that was uploaded.
    Submit(Box<Submission>),
    /// Has all of the caller's pipelines run under the caller's grant. Answered with [`Reply::Listed`].
    Renew(Box<Authority>),
    /// Answered with [`Reply::Listed`]: the caller's pipelines, or for the owner everyone's.
    List,
    /// Answered with [`Reply::Log`].
    Log { name: String },
    /// Removes a pipeline. Only the owner may name another `analyst`.
    Stop { analyst: Option<String>, name: String },
    /// Offers a worker. Answered with a stream: [`Reply::Accepted`] once there is a pipeline for it, and
    /// then [`Reply::Frame`]s. The lease lasts as long as the call.
    Offer { address: String, offer: Box<Offer> },
    /// The next frame from the worker that holds a lease.
    Frame { pipeline: PipelineId, frame: ByteBuf },
}

/// What the router answers.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The request has taken effect, or an offer has waited so long that a fresh one is due.
    Done,
    /// In the order of their analysts and names.
    Listed(Vec<Status>),
    /// Oldest first.
    Log(Vec<Note>),
    /// The lease begins.
    Accepted { pipeline: PipelineId, acceptance: Box<Acceptance> },
    /// The next frame for the worker.
    Frame(ByteBuf),
}

/// A new pipeline, or new code for one.
#[derive(Serialize, Deserialize)]
pub struct Submission {
    pub terms: Terms,
    pub authority: Authority,
    /// The [`digest`] of the definition.
    pub digest: Bytes32,
    /// It may take the place of a pipeline of the same name, and go on from that one's position.
    pub replace: bool,
    /// It does so without that one's checkpoint.
    pub reset: bool,
}

/// What the router knows of a pipeline's code. It is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub name: String,
    /// Which messages it reads.
    pub filter: String,
    /// It goes on when messages have been lost.
    pub allows_gaps: bool,
    /// A hash of its stateful operators. Pipelines can share a checkpoint if theirs are equal.
    pub layout: Bytes32,
}

/// In whose name a pipeline runs, and on which workers. It is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    pub mandate: Mandate,
    /// The analyst's trust policy for workers, as JSON.
    pub policy: String,
}

/// A pipeline as it is listed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The name in the grant of whoever submitted it.
    pub analyst: String,
    /// The name under which it was submitted.
    pub name: String,
    /// Which messages it reads; of a long filter, the start.
    pub filter: String,
    /// What it is doing.
    pub state: State,
    /// How many messages it has read, up to its last checkpoint.
    pub read: u64,
    /// How many results it has published.
    pub published: u64,
    /// How many values it has left out. Its log has the reasons.
    pub skipped: u64,
    /// When the grant under which it runs ends, in seconds since 1970.
    pub expires: u64,
}

/// What a pipeline is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum State {
    /// No worker has it. If one was turned down, `problem` says why.
    Waiting { problem: Option<String> },
    /// A worker with a grant of this name has it, and says that it is at this address.
    Running { worker: String, address: String },
    /// It waits for its analyst to renew the grant.
    Expired,
    /// It has ended by itself.
    Ended(Ending),
}

/// Ties a submission to what was uploaded.
pub fn digest(definition: &[u8]) -> Bytes32 {
    Bytes32::hash("pipeline definition 1", &[definition])
}
