//! What a client tells a worker to do, and what the worker certifies that it did. Both are sealed.
//! Variants are only ever appended.

use alloc::vec::Vec;

pub use cloister_jobs::{OUTPUT, Phase, Shuffles};
use cloister_lua::Failure;
use serde::{Deserialize, Serialize};

use crate::chunk::{Label, LabelDigest};

/// The bit of [`Receipt::defined`] for a job that defines `combine`.
pub const COMBINE: u8 = 1;
/// The bit for `hash`.
pub const HASH: u8 = 2;
/// The bit for `iterate`.
pub const ITERATE: u8 = 4;
/// The bit for `merge`.
pub const MERGE: u8 = 8;

/// The partition that holds a window stage's late rows.
pub const LATE: u32 = 1;
/// The partition that holds a stage's checkpoint.
pub const STATE: u32 = 2;

/// The number of a reducer's entry that has one or more results under the key being reduced.
pub const OWN_KEY: u64 = 0;
/// The number of one with results under another key.
pub const OTHER_KEY: u64 = 1;
/// The number of an entry that names the key being reduced. It comes before the results under other
/// keys, and decides their order.
pub const REDUCING: u64 = 2;
/// The number of a confined job's result under another key. The key being reduced is no result, so it
/// is not named, and the value decides the order.
pub const UNNAMED: u64 = 3;

/// One share of the work.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The hire that is meant, and how many orders it had before. No order can be used twice.
    pub turn: (u64, u64),
    /// What to do with the inputs.
    pub work: Work,
    /// The script's `params`, as an encoded table.
    #[serde(with = "serde_bytes")]
    pub params: Vec<u8>,
    /// The chunks that follow, in order.
    pub inputs: Vec<Label>,
    /// If all inputs have headers, the encoded list of their columns, and otherwise empty.
    #[serde(with = "serde_bytes")]
    pub columns: Vec<u8>,
}

/// The kinds of order.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Work {
    /// Only loads a MapReduce job.
    Check,
    /// Maps a split.
    Map {
        /// How many partitions the shuffle has.
        partitions: u32,
        /// Which of the named inputs the split is from, counted from 1, or 0 if it has no name.
        input: u32,
    },
    /// Reduces a partition.
    Reduce,
    /// Loads a pipeline, and puts out the list of its stages.
    Plan,
    /// Passes a batch through a stage that has no state.
    Transform,
    /// Passes a batch through one lane of a stage that has. With several lanes, each key that is put
    /// out is the index of its cause and a list: two numbers that order it, and the key itself.
    Fold {
        /// Which of the stage's workers this is, from 0.
        lane: u32,
        /// How many workers divide the stage's keys.
        lanes: u32,
        /// Starts afresh, from the checkpoint in this many of the first inputs.
        start: Option<u32>,
        /// What to do after the batch.
        then: Then,
        /// Set if the input is a live feed.
        clock: Option<Clock>,
    },
    /// Reduces a partition, and shuffles what was pushed for `merge`.
    ReduceForMerge {
        /// How many partitions that shuffle has.
        partitions: u32,
    },
    /// Calls `merge` for each key in a partition of that shuffle.
    Merge,
}

impl Work {
    /// The work of a share of a step. `input` is that of the split, if it is one.
    pub fn of(shuffles: Shuffles, phase: Phase, input: u32) -> Self {
        match phase {
            Phase::Map => Self::Map { partitions: shuffles.partitions, input },
            Phase::Reduce if shuffles.has_merge => {
                Self::ReduceForMerge { partitions: Shuffles::PARTITIONS }
            }
            Phase::Reduce => Self::Reduce,
            Phase::Merge => Self::Merge,
        }
    }
}

/// When a batch of a live feed was read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Clock {
    /// By the client's clock, in milliseconds since 1970.
    pub now_ms: u64,
    /// No message was waiting then.
    pub is_quiet: bool,
}

/// What a stage does after a batch.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Then {
    /// Keeps its state for the next batch.
    Wait,
    /// Puts out a checkpoint, unless its state has a function or a metatable, or is too large.
    Save,
    /// Puts out its last results, since the input has ended.
    Finish,
}

/// What a worker certifies about one order.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The chunks that it took.
    pub inputs: LabelDigest,
    /// How many of their entries it processed.
    pub records: u64,
    /// For each partition, how many chunks and entries it put out.
    pub outputs: Vec<(u32, u64)>,
    /// After [`Work::Check`], the optional functions that the job defines, such as [`COMBINE`].
    pub defined: u8,
    /// The stage wants no more rows.
    pub is_satisfied: bool,
    /// The script's failure, if there was one.
    pub stop: Option<Stop>,
    /// The lines that the script printed, and then zeros that hide their length.
    #[serde(with = "serde_bytes")]
    pub printed: Vec<u8>,
}

/// Where and why the script failed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    /// The cause, and the line of the script.
    pub failure: Failure,
    /// What `record` holds.
    pub during: During,
    /// How many records the task had done.
    pub index: u64,
    /// The record's line in the input, or 0.
    pub line: u64,
    /// The record or the key, encoded; empty if there is none, or it is too large to show.
    #[serde(with = "serde_bytes")]
    pub record: Vec<u8>,
}

/// What a script was working on when it failed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum During {
    /// Neither a record nor a key.
    Nothing,
    /// A record of the input.
    Record,
    /// A key that was being combined, hashed or reduced.
    Key,
}
