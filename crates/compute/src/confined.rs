//! Jobs whose client has no key: sealing their inputs, scheduling them, and opening their results.

use std::{collections::BTreeSet, fmt, sync::Arc, task::Poll, time::Duration};

use cloister_jobs::{
    chunk::{JobId, JobKey, TaskId},
    confined::{FailureKind, Param, Program, Secret},
};
use cloister_lua::{Lua, Pool, Returned, Role, wire};
use cloister_records::{Cell, Table};
use cloister_worker_enclave::{
    batch::{self, Entry},
    limits::POOL_BYTES,
    order::{HASH, ITERATE, Work},
};

use crate::{
    Cluster, Custodian, Error, Job, Limit, Observer, Options, Results, Script, ScriptError, Value,
    chunk::{Chunk, ChunkData},
    custody::Custody,
    pool::WorkerPool,
    results::Collector,
    rows::Layout,
    script::{check_count, encode_params},
    spark::SparkRun,
    splits::{Split, Splits, split_bytes},
};

/// A MapReduce job that this process only schedules. Its [`Custodian`] gives workers the code and the
/// keys, writes their orders and checks their receipts. The clean room is built on it.
#[non_exhaustive]
pub struct ConfinedJob {
    /// How many workers to use, from 1 to 64; by default all that apply. Each does nothing else meanwhile.
    pub workers: Option<usize>,
    /// As [`Options::wait`].
    pub wait: Duration,
    /// Hears of progress, which is counted in chunks, since the number of records is secret.
    pub observer: Observer,
    script: String,
    custody: Custody,
}

impl ConfinedJob {
    /// The job that `custodian` knows by this number. Errors call its script `script`.
    pub fn new(job: JobId, script: &str, custodian: Arc<dyn Custodian>) -> Self {
        let Options { wait, observer, .. } = Options::default();
        let custody = Custody { job, custodian };
        Self { workers: None, wait, observer, script: script.into(), custody }
    }

    /// Runs the job, and gives `keep` each sealed chunk of its results, in order.
    ///
    /// `splits` has those of all its inputs, in order: each one's number in its input, and a function that
    /// fetches it. That may block, and is called for each worker that is given the split.
    pub fn run<F: Fn() -> Result<Vec<u8>, Error> + Send + Sync + 'static>(
        &self,
        cluster: &Cluster,
        splits: Vec<(u64, F)>,
        mut keep: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        check_count("workers", self.workers)?;
        let mut job = Job::new(Script::new(&self.script, ""));
        (job.mappers, job.reducers) = (self.workers, self.workers);
        (job.options.wait, job.options.observer) = (self.wait, self.observer.clone());
        let hire = |is_for_leases| {
            let (script, custody) = (&job.script, Some(&self.custody));
            WorkerPool::start(
                cluster,
                script,
                &job.options,
                &Arc::default(),
                is_for_leases,
                custody,
            )
        };
        let mut pool = hire(false)?;
        pool.hire(&job.demand())?;
        let shuffles = job.shuffles(pool.load(Work::Check, &Arc::default())?.defined);
        let split = |number, data| {
            let chunk = Chunk { label: TaskId::split(number), data };
            Split { chunk, records: 1, source: "".into(), input: 0, clock: None }
        };
        let mut splits = splits.into_iter();
        let keep = &mut |chunk: &Chunk| keep(&chunk.data.read()?);
        if let Some(spark) = &cluster.spark {
            drop(pool);
            let pool = hire(true)?;
            let fetched = splits
                .map(move |(number, fetch)| Ok(split(number, ChunkData::Memory(fetch()?.into()))));
            let splits = Splits::sealed(fetched, &pool)?;
            let mut run = SparkRun::start(&job, cluster, spark, pool, splits, shuffles)?;
            return run.round(0, &Value::Nil, keep);
        }
        let stored = |(number, fetch)| Ok(split(number, ChunkData::Stored(Arc::new(fetch))));
        let next = || Poll::Ready(splits.next().map(stored));
        job.round(&mut pool, 0, shuffles, &Value::Nil, next, keep)
    }
}

impl fmt::Debug for ConfinedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfinedJob").field("script", &self.script).finish_non_exhaustive()
    }
}

impl Job {
    /// This job's script, parameters and budgets, for a custodian. It runs the script's top level
    /// here, to refuse what could not run confined.
    pub fn program(&self, min_group: u32) -> Result<Program, Error> {
        let (script, options) = (&self.script, &self.options);
        script.check_size()?;
        let param = |(name, value): (&String, &Value)| {
            let value = match value {
                Value::Bool(truth) => Param::Bool(*truth),
                Value::Integer(n) => Param::Integer(*n),
                Value::Float(x) => Param::Float(*x),
                Value::Text(text) => Param::Text(String::from_utf8(text.clone()).ok()?),
                _ => return None,
            };
            Some((name.clone(), value))
        };
        let params = options.params.iter().map(param).collect::<Option<_>>();
        let params = params.filter(|_| options.lookups.is_empty()).ok_or(Limit::Confined)?;
        let (encoded, pool) = (encode_params(&options.params())?, Pool::new(POOL_BYTES));
        let stopped = |failure| Error::Script(ScriptError::of(script.name(), failure).into());
        match Lua::start(&script.0, &encoded, Role::Job, options.budget(), &pool)
            .map_err(stopped)?
        {
            (_, Returned::Integer(defined)) if defined as u8 & ITERATE != 0 => {
                let error = ScriptError::confined(script.name(), FailureKind::Iterates, None);
                Err(Error::Script(error.into()))
            }
            (_, Returned::Integer(defined)) if defined as u8 & HASH != 0 => {
                let message = "this job cannot have `hash`, which would let the hosts see which keys go where; \
                               the result is the same without it";
                Err(Error::Script(ScriptError::new(script.name(), None, message.into()).into()))
            }
            _ => Ok(Program {
                name: script.name().into(),
                source: String::from_utf8_lossy(&script.0.source).into(),
                params,
                instructions: options.instructions,
                memory: options.memory,
                min_group,
            }),
        }
    }
}

/// What [`seal_table`] has seen of a table, beyond its columns' types.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableShape {
    /// Whether the rows have the columns of a header, as those of JSON do not.
    pub has_header: bool,
    /// The columns in which a script finds tables, though their type is text.
    pub nested: BTreeSet<String>,
}

/// Cuts a table into the sealed splits of a confined job's input, and gives `keep` each with its number
/// of rows.
pub fn seal_table<E: From<Error>>(
    table: &mut Table,
    key: &JobKey,
    mut keep: impl FnMut(Vec<u8>, u64) -> Result<(), E>,
) -> Result<TableShape, E> {
    let (name, mut layout, mut start) = (table.name().to_owned(), None, Vec::new());
    let (mut bytes, mut row_key, mut cells) = (Vec::new(), Vec::new(), Vec::new());
    let (mut number, mut rows, mut count, mut nested) = (0, 0, 0, BTreeSet::new());
    let mut flush = |bytes: &[u8], number, rows| {
        keep(key.seal(TaskId::split(number), bytes).map_err(Error::from)?, rows)
    };
    while let Some(row) = table.next_row().map_err(Error::from)? {
        let layout = layout.get_or_insert_with(|| {
            let layout = Layout::of(&row);
            let (form, header) = layout.start(&row);
            start = batch::begin(form, &header);
            bytes.clone_from(&start);
            layout
        });
        for field in row.fields().filter(|field| matches!(field.cell, Cell::Nested(_))) {
            if !nested.contains(field.name) {
                nested.insert(field.name.to_owned());
            }
        }
        cells.clear();
        layout.put(&mut cells, &row, &name).map_err(Error::from)?;
        if cells.len() > wire::RECORD_BYTES {
            return Err(Error::from(Limit::Record { input: name, line: row.line() }).into());
        } else if rows > 0 && bytes.len() + cells.len() > split_bytes(number) {
            flush(&bytes, number, rows)?;
            (number, rows) = (number + 1, 0);
            bytes.clone_from(&start);
        }
        (rows, count) = (rows + 1, count + 1);
        row_key.clear();
        wire::put_integer(&mut row_key, count);
        Entry { number: row.line(), key: &row_key, value: &cells }.put(&mut bytes);
    }
    if rows > 0 {
        flush(&bytes, number, rows)?;
    }
    Ok(TableShape { has_header: !matches!(layout, Some(Layout::Json)), nested })
}

/// Opens and sorts the chunks of a confined job's results.
pub struct ResultReader(Collector);

impl ResultReader {
    /// With no chunks yet.
    pub fn new() -> Result<Self, Error> {
        Ok(Self(Collector::new(&Secret::generate()?.job_key()?)))
    }

    /// Takes the next chunk, with its key.
    pub fn add(&mut self, key: &JobKey, chunk: &[u8]) -> Result<(), Error> {
        let (_, contents) = key.open(chunk).or(Err(Error::DamagedChunk))?;
        self.0.add_batch(batch::Batch::open(contents).ok_or(Error::DamagedChunk)?)
    }

    /// All that the chunks held.
    pub fn finish(self) -> Results {
        self.0.finish()
    }
}

impl fmt::Debug for ResultReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResultReader").finish_non_exhaustive()
    }
}
