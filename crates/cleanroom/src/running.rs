//! Schedules one start of a run: carries sealed chunks between the store and the workers, and has no key.

use std::{
    pin::Pin,
    sync::{Arc, mpsc},
    time::Duration,
};

use cloister_cleanroom_enclave::{
    CleanRoom,
    proposal::Proposal,
    protocol::{Reply, Request},
};
use cloister_client::Connection;
use cloister_compute::{Cluster, ConfinedJob, Custodian, Observer, Options, limits::CHUNK_BYTES};
use cloister_jobs::{chunk, confined::chunk_hash, custody};
use cloister_seal::Bytes32;
use tokio::{runtime::Handle, task::spawn_blocking};

use crate::{
    Error, JobId, Room,
    results::ResultWriter,
    store::{Contents, Folder, discard},
};

type Fetched = Result<Vec<u8>, cloister_compute::Error>;

/// How a job is scheduled. None of it changes the result, so none of it needs approval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// How many workers to use, from 1 to 64; by default all that are idle.
    pub workers: Option<usize>,
    /// How long to wait for enough workers, or for a chunk that does not arrive; 30 seconds by default.
    pub wait: Duration,
    /// Hears of progress, which is counted in chunks.
    pub observer: Observer,
}

impl Default for RunOptions {
    fn default() -> Self {
        let Options { wait, observer, .. } = Options::default();
        Self { workers: None, wait, observer }
    }
}

impl Room {
    /// Runs one of this analyst's jobs on the workers of `cluster`, and leaves the result in the store for
    /// the job's recipients.
    ///
    /// It uses up a run, also if the script fails. After any other error, or if this future is dropped,
    /// the next call takes that same run up again.
    pub async fn run(
        &self,
        job: JobId,
        cluster: &Arc<Cluster>,
        options: &RunOptions,
    ) -> Result<(), Error> {
        let proposal = self.job(&job.to_string()).await?.proposal;
        let room = self.session.connection().await?;
        // The start lasts as long as this call.
        let mut call = room.start(&Request::Start { job })?;
        let Some(Reply::Started { start, inputs }) = call.next().await? else {
            return Err(Error::PROTOCOL);
        };
        let (failed, fetch_failure) = mpsc::channel();
        let splits = self.splits(&proposal, inputs, &failed)?;
        let custodian = Arc::new(Start { room: room.clone(), start });
        let mut confined = ConfinedJob::new(start, &proposal.program.name, custodian);
        let RunOptions { workers, wait, observer } = options.clone();
        (confined.workers, confined.wait, confined.observer) = (workers, wait, observer);
        let folder = Folder::open(self.profile(), Contents::Result, start)?;
        let (mut writer, cluster) = (ResultWriter::new(folder.upload()), cluster.clone());
        let running = spawn_blocking(move || {
            let outcome = confined.run(&cluster, splits, |chunk| writer.add(chunk));
            (outcome.and_then(|()| writer.finish()), writer.objects())
        });
        let (parts, objects) = running.await.map_err(Error::system("run the job"))?;
        let finished = match parts {
            Ok(parts) => match room.call(&Request::Finish { start, parts, objects }).await {
                // The result may have been accepted, and must then stay.
                Err(error) if error.is_transient() => return Err(error.into()),
                reply => reply.map_err(Error::from),
            },
            Err(error @ cloister_compute::Error::DamagedChunk) => {
                Err(fetch_failure.try_recv().unwrap_or(error.into()))
            }
            Err(error) => Err(error.into()),
        };
        if finished.is_err() {
            folder.delete(objects).await;
        }
        let Reply::Removed(earlier) = finished? else { return Err(Error::PROTOCOL) };
        discard(self.profile(), Contents::Result, earlier).await;
        Ok(())
    }

    /// The splits of all inputs. `failed` is sent the reason why one could not be had.
    fn splits(
        &self,
        proposal: &Proposal,
        inputs: Vec<(chunk::JobId, Vec<Bytes32>)>,
        failed: &mpsc::Sender<Error>,
    ) -> Result<Vec<(u64, impl Fn() -> Fetched + use<>)>, Error> {
        let mut all = Vec::new();
        for (input, (id, hashes)) in proposal.inputs.iter().zip(inputs) {
            let dataset = Arc::new(StoredDataset {
                name: format!("{}/{}", input.provider.name, input.dataset),
                folder: Folder::open(self.profile(), Contents::Dataset, id)?,
                runtime: Handle::current(),
            });
            for (number, hash) in hashes.into_iter().enumerate() {
                let (dataset, failed) = (dataset.clone(), failed.clone());
                all.push((number as u64, move || {
                    dataset.fetch(number, hash).map_err(|error| {
                        let _ = failed.send(error);
                        cloister_compute::Error::DamagedChunk
                    })
                }));
            }
        }
        Ok(all)
    }
}

struct StoredDataset {
    name: String,
    folder: Folder,
    runtime: Handle,
}

impl StoredDataset {
    /// Blocks until it has a split. A worker would refuse an altered one too, but could not say whose
    /// fault that is.
    fn fetch(&self, number: usize, hash: Bytes32) -> Result<Vec<u8>, Error> {
        let folder = self.folder.clone();
        // As a task, it ends with an error if the runtime stops first.
        let task = self.runtime.spawn(async move { folder.get(number, CHUNK_BYTES).await });
        let split = self.runtime.block_on(task).map_err(Error::system("fetch a split"))??;
        let damaged = || Error::DamagedDataset { dataset: self.name.clone(), number };
        split.filter(|split| chunk_hash(split) == hash).ok_or_else(damaged)
    }
}

/// The clean room as the custodian of one start.
struct Start {
    room: Connection<CleanRoom>,
    start: chunk::JobId,
}

impl Custodian for Start {
    fn ask(
        &self,
        request: custody::Request,
    ) -> Pin<Box<dyn Future<Output = Result<custody::Reply, cloister_client::Error>> + Send>> {
        let replies = self.room.start(&Request::Custody { start: self.start, request });
        Box::pin(async move {
            match replies?.next().await? {
                Some(Reply::Custody(reply)) => Ok(reply),
                _ => Err(cloister_client::Error::Protocol),
            }
        })
    }
}
