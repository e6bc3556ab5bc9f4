//! What keeps the clean room within its heap of 1 GiB, and its messages within a frame.
//!
//! In a smaller heap, those on parties, datasets' bytes, jobs and runs under way are
//! [`scaled`](cloister_runtime::heap::scaled). When full they take about 720 MiB, half of it for logs.

/// The providers and analysts, each with one key.
pub const PARTIES: usize = 256;
/// The name of a dataset, an input or a parameter.
pub const NAME_BYTES: usize = 64;
/// The datasets of one provider.
pub const DATASETS: usize = 256;
/// What is kept of one provider's datasets: their columns, and 40 bytes for each split.
pub const PROVIDER_BYTES: usize = 8 << 20;
/// The same for all providers.
pub const ROOM_BYTES: usize = 96 << 20;
/// The splits of a dataset, and of all inputs of a job. Nearly all have 4 MiB.
pub const SPLITS: usize = 16_384;
/// The columns of a dataset.
pub const COLUMNS: usize = 4096;
/// The name of a column.
pub const COLUMN_BYTES: usize = 256;
/// The names of a dataset's columns together, and those that workers are told of a job's.
pub const COLUMNS_BYTES: usize = 128 << 10;
/// The jobs of one analyst.
pub const ANALYST_JOBS: usize = 64;
/// The jobs of all analysts.
pub const JOBS: usize = 512;
/// A script, which each provider has to read.
pub const SCRIPT_BYTES: usize = 64 << 10;
/// The parameters of a job.
pub const PARAMS: usize = 64;
/// The text of one parameter.
pub const PARAM_BYTES: usize = 1 << 10;
/// The inputs of a job, and its recipients.
pub const INPUTS: usize = 16;
/// The runs of a job.
pub const RUNS: u32 = 1000;
/// How often one run may be started. Each start lets hosts time the work again.
pub const STARTS: u32 = 8;
/// The orders for one share in one start.
pub const ORDERS: u32 = 32;
/// The orders of one start whose receipts have not come. A withdrawal cannot call these back.
pub const OPEN_ORDERS: usize = 512;
/// The chunks of one partition.
pub const PARTITION_CHUNKS: usize = 65_536;
/// The runs that are under way at a time.
pub const RUNNING: usize = 8;
/// Those of one analyst.
pub const ANALYST_RUNNING: usize = 4;
/// The entries that a provider's log keeps. Only those that it has marked as read are dropped.
pub const LOG_ENTRIES: usize = 2048;
/// One party's proposals that are unread in another's log, and likewise its approvals.
pub const UNREAD_OF_PARTY: usize = 128;
/// A provider's trust policy for workers, as JSON.
pub const POLICY_BYTES: usize = 32 << 10;
/// The fewest digits that name a job.
pub const ID_DIGITS: usize = 4;
/// The lowest security version of a worker that is given keys, whatever the providers' profiles say.
/// It rises with the `version` of the worker's enclave.
pub const WORKER_VERSION: u16 = 1;
/// The `product` of the worker's enclave. No other enclave of its signer is given keys.
pub const WORKER_PRODUCT: u16 = 3;
