//! Secret Lua on secret data: MapReduce jobs and stream pipelines, run by attested workers.
//!
//! None of this crate runs in an enclave. [`Job`], [`Pipeline`] and [`Cluster`] run on **the analyst's
//! own machine**, which holds the code, the data and the key. [`Worker`] and [`run_spark_task`] run on
//! **untrusted hosts**, and handle only sealed chunks.
//!
//! A [`Job`] or a [`Pipeline`] is a [`Script`] with its [`Options`]. It runs on a [`Cluster`]: the
//! [`Worker`]s that have joined a router, or some in this process. Workers get the code only after
//! attestation and the data only sealed, and their receipts show that each input counted once.
//!
//! ```no_run
//! use cloister_compute::{Cluster, Input, Job, Profile, Script};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::connect(&Profile::load("analyst.profile")?)?;
//! let job = Job::new(Script::load("wordcount.lua")?);
//! for (word, count) in job.run(&cluster, [Input::file("book.txt")])? {
//!     println!("{word}\t{count}");
//! }
//! # Ok(()) }
//! ```
//!
//! [`Pipelines`] leaves a pipeline at the router instead, where it runs with no client.
//!
//! Those calls block, since they run Lua and read files. From async code, use `spawn_blocking`.

#![forbid(unsafe_code)]

mod activity;
mod background;
mod chunk;
mod client_lua;
mod cluster;
mod confined;
mod custody;
mod encoded;
mod error;
mod input;
mod jetstream;
mod job;
mod mapreduce;
mod pool;
mod receipts;
mod results;
mod rows;
mod script;
mod script_error;
mod sources;
mod spark;
mod splits;
mod stream;
mod submitted;
mod subscription;
pub mod transport;
mod value;
mod worker;

pub use activity::{Activity, Observer};
pub use cloister_client::Profile;
pub use cloister_host::{Backend, ServerOptions};
pub use cloister_lua::Frame;
pub use cloister_pipeline::{
    messages::Ending,
    notes::{Note, NoteKind},
};
pub use cloister_pubsub::Filter;
pub use cloister_pubsub_enclave::hiring::{ANALYST, WORKER};
pub use cloister_pubsub_enclave::pipelines::protocol::{
    State as PipelineState, Status as PipelineStatus,
};
pub use cloister_records::{Encoding, Options as TableOptions, TableFormat};
pub use cloister_worker_enclave::limits;
pub use cluster::Cluster;
pub use confined::{ConfinedJob, ResultReader, TableShape, seal_table};
pub use custody::Custodian;
pub use error::{ChunkFault, DriverFailure, Error, JetStreamError, Limit, SparkError};
pub use input::{Input, InputKind, Lookup};
pub use jetstream::JetStream;
pub use job::Job;
pub use results::Results;
pub use script::{Options, Script};
pub use script_error::{ScriptError, ScriptErrorKind};
pub use spark::{Spark, run_spark_task};
pub use stream::{Pipeline, Summary};
pub use submitted::{Pipelines, Submission};
pub use value::{Table, Value};
pub use worker::{Worker, WorkerOptions, worker_system};
