//! The store's thread. It works in order, and commits the appends that wait as one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::mailbox::{Answer, Generation, Mailbox};
use super::metrics::Metrics;
use cloister_client::Backoff;

use super::launch::{Purpose, StateSource};
use crate::backup::replay::Replay;
use crate::store::folder::KeyFolder;
use crate::store::guard::{Guarded, Served};
use crate::store::served_folder::ServedFolder;
use crate::store::{Change, Outages, Store, postgres};
use crate::{HostError, backup};

/// How long the store must have had no work before it syncs what no acknowledgement waits for.
const IDLE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) enum Job {
    /// Tell this new enclave what there is. All later answers are for it.
    Begin(Generation),
    Load(u64),
    Follow {
        from: u64,
        turn: bool,
    },
    EndTurn,
    Write(Change),
    Accepted,
}

/// Dropping this finishes the jobs given so far, and closes the store.
pub(super) struct Storing {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

struct OutageReport {
    metrics: Arc<Metrics>,
    is_stopping: Arc<AtomicBool>,
}

impl Outages for OutageReport {
    fn note(&self, is_failing: bool) {
        self.metrics.database_failing.set(is_failing.into());
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }
}

impl Storing {
    pub fn start(
        source: StateSource,
        served: Option<Served>,
        purpose: &Purpose,
        mailbox: &Mailbox,
        metrics: Arc<Metrics>,
    ) -> Result<Self, HostError> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let mut store: Box<dyn Store> = match (source, purpose) {
            (StateSource::Backup(stream, keys), _) => {
                Box::new(Replay::open(stream)?.with_keys(keys))
            }
            (StateSource::Folder(path), Purpose::Serve) => Box::new(ServedFolder::open(&path)?),
            (StateSource::Folder(path), Purpose::Verify) => {
                Box::new(Replay::of(|to| backup::backup_without_messages(path, to))?)
            }
            (StateSource::Folder(path), _) => Box::new(KeyFolder(path)),
            (StateSource::Database(database), Purpose::Serve) => {
                let report =
                    OutageReport { metrics: metrics.clone(), is_stopping: is_stopping.clone() };
                postgres::open(database, Box::new(report))?
            }
            (StateSource::Database(database), Purpose::Verify) => {
                Box::new(Replay::of(move |to| postgres::backup(&database, to))?)
            }
            (StateSource::Database(database), _) => Box::new(KeyFolder(database.folder)),
        };
        if let Some(served) = served {
            store = Box::new(Guarded::new(store, served)?);
        }
        let (jobs, queue) = mpsc::channel();
        let thread =
            mailbox.spawn_thread("store", move |mailbox| work(store, &queue, mailbox, &metrics))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), is_stopping })
    }

    pub fn give(&self, job: Job) {
        // If the thread has ended, it has reported why.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
    }
}

impl Drop for Storing {
    fn drop(&mut self) {
        self.jobs = None;
        self.is_stopping.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn work(
    mut store: Box<dyn Store>,
    queue: &Receiver<Job>,
    mailbox: &Mailbox,
    metrics: &Metrics,
) -> Result<(), HostError> {
    let (mut generation, mut waiting, mut is_untidy) = (0, VecDeque::new(), false);
    loop {
        while is_untidy && waiting.is_empty() {
            match queue.try_recv() {
                Ok(job) => waiting.push_back(job),
                Err(_) => is_untidy = store.tidy()?,
            }
        }
        let job = match waiting.pop_front().or_else(|| queue.recv_timeout(IDLE).ok()) {
            Some(job) => job,
            None => {
                store.idle()?;
                let Ok(job) = queue.recv() else { return Ok(()) };
                job
            }
        };
        let began = Instant::now();
        let written = match job {
            Job::Begin(next) => {
                generation = next;
                mailbox
                    .answer(generation, Answer::Contents(with_descriptors(|| store.contents())?));
                continue;
            }
            Job::Load(from) => {
                mailbox.answer(generation, Answer::Loaded(store.load(from)?));
                continue;
            }
            Job::Follow { from, turn } => {
                mailbox.answer(generation, Answer::Followed(store.follow(from, turn)?));
                continue;
            }
            Job::EndTurn => {
                store.end_turn();
                continue;
            }
            Job::Write(Change::Extend(extend)) => {
                if !store.extend(&extend)? {
                    mailbox.answer(generation, Answer::Overtaken);
                    continue;
                }
                metrics.store_bytes.add(extend.append.record.len());
                1
            }
            Job::Accepted => {
                store.accepted()?;
                continue;
            }
            Job::Write(Change::Put(put)) => with_descriptors(|| store.put(&put)).map(|()| 1)?,
            Job::Write(Change::Append(first)) => {
                waiting.extend(queue.try_iter());
                let mut appends = vec![first];
                while let Some(Job::Write(Change::Append(next))) =
                    waiting.pop_front_if(|job| matches!(job, Job::Write(Change::Append(_))))
                {
                    appends.push(next);
                }
                with_descriptors(|| store.append(&appends))?;
                metrics.store_bytes.add(appends.iter().map(|append| append.record.len()).sum());
                appends.len()
            }
        };
        metrics.store_writes.add(written);
        metrics.store_commits.add(1);
        metrics.store_micros.add(began.elapsed().as_micros() as usize);
        mailbox.answer(generation, Answer::Stored(written));
        is_untidy = store.tidy()?;
    }
}

/// Waits out a flood of connections that has taken every file descriptor.
fn with_descriptors<T>(work: impl FnMut() -> Result<T, HostError>) -> Result<T, HostError> {
    let backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(100));
    backoff
        .with_patience(Duration::from_secs(30))
        .retry_blocking(work, HostError::lacks_descriptors)
}
