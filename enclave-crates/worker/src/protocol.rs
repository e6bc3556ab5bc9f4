//! What a worker says to its clients over TLS, and to its host. Variants are only ever appended.

use alloc::{boxed::Box, vec::Vec};

use cloister_jobs::handover::Handover;
use cloister_lua::{Budget, Script};
use cloister_pipeline::handshake::Acceptance;
use cloister_runtime::capabilities::statement::Offer;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use zeroize::Zeroizing;

use crate::chunk::JobId;

/// The role that may hire.
pub const ANALYST: &str = "analyst";

/// What a client asks of a worker.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with a stream that begins with [`Reply::Hired`]. The worker forgets the job when the
    /// call ends.
    Hire {
        /// The job, for which the worker's host must have applied.
        job: JobId,
        /// The key that seals the job's chunks.
        key: Zeroizing<[u8; 32]>,
        /// The code.
        script: Script,
        /// What each of its interpreters may use.
        budget: Budget,
    },
    /// The next piece of a job's lookup tables, before its first order. Answered with [`Reply::Working`].
    Lookups {
        /// The number from [`Reply::Hired`], which only the hirer knows.
        hire: u64,
        /// What [`Context::add_lookups`](cloister_lua::Context::add_lookups) takes.
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Asks a worker that has nothing else to do for an offer to a confined job's custodian. Answered
    /// with [`Reply::Offered`].
    Offer {
        /// The job, for which the worker's host must have applied.
        job: JobId,
    },
    /// Like [`Hire`](Self::Hire), with the custodian's answer to that offer. The worker takes nothing
    /// else until the call ends.
    HireConfined(Box<Handover>),
}

/// What a worker tells the client that has hired it.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The worker is ready for orders.
    Hired {
        /// A random number that each [`Order`](crate::order::Order) must repeat.
        hire: u64,
        /// How to exchange chunks with the worker's host.
        access: ChunkAccess,
    },
    /// It has done some work since it last said so.
    Working,
    /// It has had nothing to do for a while. During a long call it says nothing at all.
    Waiting,
    /// The offer for a custodian.
    Offered(Box<Offer>),
}

/// How a client is let in at the port where a worker's host exchanges chunks. The host chooses it
/// for each hire, and the enclave passes it on over TLS.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ChunkAccess {
    /// The TCP port.
    pub port: u16,
    /// Admits only the hirer to the port for chunks. It protects no data: the job's key does that.
    pub secret: [u8; 32],
}

/// The run and the sequence number of a chunk that a reducer has spilled.
pub type SpillId = (u32, u32);

/// What the enclave asks of its host. The host keeps each hire's connections and spills in a `slot`,
/// whose number is used only once.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum ToHost<'a> {
    /// A hire begins. The host answers with [`FromHost::Opened`].
    Open { slot: u64 },
    /// The hire has ended.
    Close { slot: u64 },
    /// The next `bytes` of a chunk. It is for the client, unless it is a `spill` for the host to keep.
    Piece {
        slot: u64,
        spill: Option<SpillId>,
        is_last: bool,
        #[serde(borrow)]
        bytes: &'a Bytes,
    },
    /// Asks for a chunk that was spilled.
    Load { slot: u64, spill: SpillId },
    /// No spill so far is needed again.
    Forget { slot: u64 },
    /// The enclave has taken a chunk, which frees its [`cost`](crate::limits::cost) in the window.
    Took { slot: u64, cost: u32 },
    /// About a submitted pipeline. The host numbers these slots, apart from those of hires.
    Pipeline {
        slot: u64,
        #[serde(borrow)]
        message: ToCarrier<'a>,
    },
}

/// What a host tells its enclave.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum FromHost<'a> {
    /// The router lists this job, or no longer does. A worker has no list of revoked names, so it
    /// leaves it to the router to say who may hire.
    Expect { job: JobId, is_expected: bool },
    /// The host is ready for the hire's chunks.
    Opened { slot: u64, access: ChunkAccess },
    /// The host cannot go on with the hire.
    Failed { slot: u64, reason: &'a str },
    /// The next `bytes` of a chunk from the client, or of the spill that the enclave asked for.
    Piece {
        slot: u64,
        is_spill: bool,
        is_last: bool,
        #[serde(borrow)]
        bytes: &'a Bytes,
    },
    /// The host has sent a chunk on, which frees its [`cost`](crate::limits::cost) in the window.
    Took { slot: u64, cost: u32 },
    /// About a submitted pipeline.
    Pipeline {
        slot: u64,
        #[serde(borrow)]
        message: FromCarrier<'a>,
    },
}

/// What the enclave tells the host's task that carries a submitted pipeline.
#[derive(Serialize, Deserialize)]
pub enum ToCarrier<'a> {
    /// An offer for the router.
    Offer(Box<Offer>),
    /// The next frame for the router.
    Frame(#[serde(borrow)] &'a Bytes),
    /// The enclave has nothing in the slot any more.
    Closed,
}

/// What that task tells the enclave.
#[derive(Serialize, Deserialize)]
pub enum FromCarrier<'a> {
    /// Asks for an offer, which takes the place of any earlier one.
    Open,
    /// The router has a pipeline for that offer.
    Accepted(Box<Acceptance>),
    /// The router's next frame.
    Frame(#[serde(borrow)] &'a Bytes),
    /// The router has taken one of the enclave's frames.
    Passed,
    /// The offer or the lease has ended.
    Close,
}
