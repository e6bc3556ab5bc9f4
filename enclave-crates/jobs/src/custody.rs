//! What the client of a confined job asks of its custodian. Variants are only ever appended.

use alloc::{boxed::Box, vec::Vec};

use cloister_runtime::capabilities::statement::Offer;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{
    chunk::{Label, TaskId},
    confined::Failure,
    handover::Handover,
};

/// One step of a run.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with [`Reply::Handover`], or refused as forbidden if the worker is not trusted.
    Admit(Box<Offer>),
    /// Answered with [`Reply::Order`], if the inputs are a whole split or a whole partition.
    Order {
        /// Its attempt must be higher than that of every earlier order.
        task: TaskId,
        /// As in the order.
        turn: (u64, u64),
        /// As in the order.
        inputs: Vec<Label>,
    },
    /// Hands in a sealed receipt. Answered with one of the other replies.
    Receipt(ByteBuf),
}

/// What the custodian answers.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The job's terms, for the worker.
    Handover(Box<Handover>),
    /// A sealed order.
    Order(ByteBuf),
    /// The receipt is in order. This says only what the client can see for itself.
    Counted {
        /// How many chunks were put out for each partition.
        chunks: Vec<u32>,
        /// Whether the script defines `merge`.
        has_merge: bool,
    },
    /// The receipt is altered or repeated, so the share must be done again.
    NotCounted,
    /// The script has failed, and the run is over.
    Failed(Failure),
}
