//! Reads the inputs on a thread of its own, and cuts them into sealed splits.

use std::{
    mem,
    sync::{
        Arc, OnceLock,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TryRecvError},
    },
    task::Poll,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use cloister_lua::{Form, wire};
use cloister_records::{Lines, Table, TableSet};
use cloister_worker_enclave::{
    batch::{self, Entry},
    chunk::{JobKey, TaskId},
    limits::COLUMNS_BYTES,
    order::Clock,
};

use crate::{
    Error, Limit, Value,
    background::spawn_thread,
    chunk::Chunk,
    input::Origin,
    pool::WorkerPool,
    rows::Layout,
    sources::{Sources, Waiting},
    subscription::{self, LINGER, SubscriptionGuard, SubscriptionRows},
};

const HEADER_BYTES: usize = 256 << 10;

/// The size of a job's split with this number.
pub fn split_bytes(number: u64) -> usize {
    128 << 10 << (number / 2).min(5)
}

/// The most for a split of rows. Several are under way at a time, each in several copies, so with
/// larger ones memory would grow for longer. Only a huge input needs them, to keep its chunks few.
/// Text has them from the start, since `combine` saves less of a smaller one.
fn row_split_bytes(number: u64) -> usize {
    1 << 20 << (number / 1024).min(2)
}

/// A part of one input.
#[derive(Clone)]
pub struct Split {
    pub chunk: Chunk,
    pub records: u64,
    pub source: Arc<str>,
    /// The number of the input's name, or 0.
    pub input: u32,
    /// Only a subscription has one.
    pub clock: Option<Clock>,
}

/// What the splits are for, which decides their size.
#[derive(Clone, Copy, PartialEq)]
pub enum SplitFor {
    /// Splits grow from 128 KiB, so that small inputs are shared too. Records have keys.
    Job,
    /// Batches have 256 KiB, or what has come when the input pauses.
    Stream { allow_gaps: bool },
}

pub struct Splits {
    /// It is dropped first, which stops the thread.
    splits: Receiver<Option<Result<Split, Error>>>,
    _subscriptions: Vec<SubscriptionGuard>,
}

/// Reads one input, when its turn has come.
type Reading = Box<dyn FnOnce(&mut Splitter) -> Result<(), Error> + Send>;

impl Splits {
    pub fn read(sources: Sources, purpose: SplitFor, pool: &WorkerPool<'_>) -> Result<Self, Error> {
        let ((sender, splits), mut subscriptions) = (mpsc::sync_channel(1), Vec::new());
        let Sources { inputs, tables, .. } = sources;
        let prepare = |(input, source)| -> (u32, Reading) {
            let reading: Reading = match source {
                Waiting::Text(Origin::Path(path), encoding) => {
                    Box::new(move |to| to.text(Lines::open_encoded(path, encoding)?))
                }
                Waiting::Text(Origin::Reader(name, reader), _) => {
                    Box::new(move |to| to.text(Lines::from_reader(&name, reader)?))
                }
                Waiting::Table => {
                    Box::new(|to| to.tables.next().map_or(Ok(()), |table| to.table(table?)))
                }
                Waiting::Values(name, values) => Box::new(move |to| to.values(&name, values)),
                Waiting::Subscription(profile, filter) => {
                    let allow_gaps = purpose == SplitFor::Stream { allow_gaps: true };
                    let (guard, rows) =
                        subscription::start(pool.background(), *profile, filter, allow_gaps);
                    subscriptions.push(guard);
                    Box::new(move |to| to.subscription(rows))
                }
            };
            (input, reading)
        };
        let are_files =
            inputs.iter().all(|(_, one)| matches!(one, Waiting::Text(..) | Waiting::Table));
        let readings: Vec<_> = inputs.into_iter().map(prepare).collect();
        let mut splitter = Splitter {
            is_stream: purpose != SplitFor::Job,
            tables,
            columns: are_files.then(|| pool.columns.clone()),
            input: 0,
            key: pool.key.clone(),
            sender,
            wake: Box::new(pool.waker()),
            source: "".into(),
            start: Vec::new(),
            is_text: false,
            bytes: Vec::new(),
            records: 0,
            number: 0,
            began: Instant::now(),
            clock: None,
        };
        spawn_thread("cloister-input", move || {
            let outcome = readings.into_iter().try_for_each(|(input, read)| {
                splitter.flush()?;
                splitter.input = input;
                read(&mut splitter)
            });
            // The rows before a bad one count.
            let _ = splitter.flush().and_then(|()| splitter.send(outcome.err().map(Err)));
        })?;
        Ok(Self { splits, _subscriptions: subscriptions })
    }

    /// Fetches splits that are sealed already, a little ahead of the workers.
    pub fn sealed(
        all: impl Iterator<Item = Result<Split, Error>> + Send + 'static,
        pool: &WorkerPool<'_>,
    ) -> Result<Self, Error> {
        let ((sender, splits), wake) = (mpsc::sync_channel(1), pool.waker());
        spawn_thread("cloister-input", move || {
            let mut all = all.map(Some).chain([None]);
            while all.next().is_some_and(|split| sender.send(split).is_ok()) {
                wake();
            }
        })?;
        Ok(Self { splits, _subscriptions: Vec::new() })
    }

    /// It must not be called again after the end or an error.
    pub fn poll(&self) -> Poll<Option<Result<Split, Error>>> {
        match self.splits.try_recv() {
            Ok(split) => Poll::Ready(split),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => {
                Poll::Ready(Some(Err(Error::InputPanicked { input: "an input".into() })))
            }
        }
    }
}

struct Splitter {
    is_stream: bool,
    /// The inputs that are tables and have not been read. They share their columns' types.
    tables: TableSet,
    /// Where to tell the workers of all columns, until the first input has begun.
    columns: Option<Arc<OnceLock<Vec<u8>>>>,
    input: u32,
    key: JobKey,
    sender: SyncSender<Option<Result<Split, Error>>>,
    wake: Box<dyn Fn() + Send>,
    source: Arc<str>,
    /// How each batch of this input begins.
    start: Vec<u8>,
    is_text: bool,
    bytes: Vec<u8>,
    records: u64,
    number: u64,
    /// When the batch got its first record.
    began: Instant,
    clock: Option<Clock>,
}

impl Splitter {
    fn text(&mut self, mut lines: Lines) -> Result<(), Error> {
        self.begin(lines.name(), Form::Text, &[])?;
        while let Some(line) = lines.next_line()? {
            self.add(line.number, &[], line.text.as_bytes())?;
            if self.is_stream && lines.would_block() {
                self.flush_unless_ready(|left| lines.wait(left))?;
            }
        }
        Ok(())
    }

    fn table(&mut self, mut table: Table) -> Result<(), Error> {
        let (name, told) = (table.name().to_owned(), table.notices().len());
        table.notices().iter().for_each(|notice| tracing::warn!("{notice}"));
        let (mut key, mut cells, mut layout, mut count) = (Vec::new(), Vec::new(), None, 0);
        while let Some(row) = table.next_row()? {
            if layout.is_none() {
                let (form, header) = layout.insert(Layout::of(&row)).start(&row);
                self.begin(&name, form, &header)?;
            }
            count += 1;
            key.clear();
            wire::put_integer(&mut key, count);
            cells.clear();
            layout.iter().try_for_each(|layout| layout.put(&mut cells, &row, &name))?;
            self.add(row.line(), &key, &cells)?;
            if self.is_stream && table.would_block() {
                self.flush_unless_ready(|left| table.wait(left))?;
            }
        }
        table.notices()[told..].iter().for_each(|notice| tracing::warn!("{notice}"));
        Ok(())
    }

    fn values(
        &mut self,
        name: &str,
        values: Box<dyn Iterator<Item = Value> + Send>,
    ) -> Result<(), Error> {
        self.begin(name, Form::Encoded, &[])?;
        // The iterator may block while a batch is due.
        let (sender, encoded) = mpsc::sync_channel(256);
        let thread = spawn_thread("cloister-values", move || {
            let _ = values.map(|value| value.encode()).try_for_each(|value| sender.send(value));
        })?;
        for number in 1.. {
            let value = match self.time_left().map(|left| encoded.recv_timeout(left)) {
                Some(Ok(value)) => Some(value),
                Some(Err(RecvTimeoutError::Timeout)) => {
                    self.flush().map(|()| encoded.recv().ok())?
                }
                _ => encoded.recv().ok(),
            };
            let Some(value) = value else { break };
            self.add(number, &[], &value)?;
        }
        thread.join().or(Err(Error::InputPanicked { input: name.into() }))
    }

    fn subscription(&mut self, mut rows: SubscriptionRows) -> Result<(), Error> {
        self.begin("the subscription", Form::Encoded, &[])?;
        let mut number = 0;
        loop {
            let group = rows.next_group()?;
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            self.clock = Some(Clock { now_ms: now.as_millis() as u64, is_quiet: group.is_empty() });
            for row in group {
                number += 1;
                self.add(number, &[], &row)?;
            }
            self.flush()?;
            self.clock = None;
        }
    }

    fn begin(&mut self, name: &str, form: Form, header: &[u8]) -> Result<(), Error> {
        self.flush()?;
        if header.len() > HEADER_BYTES {
            return Err(Limit::Header { input: name.into() }.into());
        }
        if let Some((columns, names)) = self.columns.take().zip(self.tables.headers()) {
            let list = Value::from(crate::Table::list(names)).encode();
            if list.len() <= COLUMNS_BYTES {
                let _ = columns.set(list);
            }
        }
        (self.source, self.start) = (name.into(), batch::begin(form, header));
        self.is_text = form == Form::Text;
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, number: u64, key: &[u8], value: &[u8]) -> Result<(), Error> {
        let size = match (self.is_stream, self.is_text) {
            (true, _) => 256 << 10,
            (false, true) => split_bytes(self.number),
            (false, false) => split_bytes(self.number).min(row_split_bytes(self.number)),
        };
        if self.bytes.len() + value.len() > size {
            if value.len() > wire::RECORD_BYTES {
                return Err(Limit::Record { input: self.source.to_string(), line: number }.into());
            }
            self.flush()?;
        }
        if self.records == 0 {
            self.began = Instant::now();
            self.bytes.extend_from_slice(&self.start);
        }
        let key = if self.is_stream { &[wire::NIL] } else { key };
        Entry { number, key, value }.put(&mut self.bytes);
        self.records += 1;
        Ok(())
    }

    /// How much longer the batch may wait, if it must not wait for ever.
    fn time_left(&self) -> Option<Duration> {
        let is_due = self.is_stream && self.records > 0;
        is_due.then(|| LINGER.saturating_sub(self.began.elapsed()))
    }

    /// Sends the batch off, unless `wait` reports more input within the time that is left.
    fn flush_unless_ready(&mut self, wait: impl FnOnce(Duration) -> bool) -> Result<(), Error> {
        match self.time_left() {
            Some(left) if left.is_zero() || !wait(left) => self.flush(),
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        let records = mem::take(&mut self.records);
        if records == 0 && !self.clock.is_some_and(|clock| clock.is_quiet) {
            return Ok(());
        }
        let label = TaskId::split(self.number);
        let chunk = Chunk::new(label, self.key.seal(label, &self.bytes)?);
        self.bytes.clear();
        self.number += 1;
        self.send(Some(Ok(Split {
            chunk,
            records,
            source: self.source.clone(),
            input: self.input,
            clock: self.clock,
        })))
    }

    fn send(&self, split: Option<Result<Split, Error>>) -> Result<(), Error> {
        self.sender.send(split).map(|()| (self.wake)()).or(Err(Error::Interrupted))
    }
}
