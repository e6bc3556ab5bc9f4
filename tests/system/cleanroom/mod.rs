//! The clean room: approvals, what leaves a job, lying analysts and hosts, limits and the commands.

mod analyst;
mod approvals;
mod commands;
mod grants;
mod hosts;
mod late_requests;
mod limits;
mod padding;
mod pipelines;
mod resuming;
mod scheduler;
mod scripts;

use std::{fmt::Display, fs, io::Cursor, ops::Range, path::PathBuf, sync::Arc};

use cloister_cleanroom::{CleanRoom, Error, JobId, LocalRoom, NewJob, PROVIDER, Room, RunOptions};
use cloister_cleanroom_enclave::protocol::{Reply, Request};
use cloister_client::Connection;
use cloister_compute::{Cluster, Script, ServerOptions};
use cloister_records::{Options, Table};

use crate::support::options;

const OVERLAP: &str = include_str!("../../../examples/overlap.lua");
/// What that gives for the rig's datasets.
const BOTH: &str = "both\t1341\n";
const AGES: &str = "function map(_, row) push(row.age, 1) end
    function reduce(age, ones) push(age, #ones) end";

/// Two providers with a dataset `patients` each, of which north's has several splits, and an analyst.
struct Rig {
    north: Room,
    south: Room,
    ann: Room,
    cluster: Arc<Cluster>,
    local: LocalRoom,
}

impl Rig {
    async fn new(workers: usize) -> Self {
        Self::with(options(), workers).await
    }

    async fn with(options: ServerOptions, workers: usize) -> Self {
        let local = LocalRoom::start(options, workers).unwrap();
        let (north, south) =
            (party(&local, "north", PROVIDER).await, party(&local, "south", PROVIDER).await);
        north.put("patients", table(patients(0..12_000))).await.unwrap();
        south.put("patients", table(patients(10_659..13_000))).await.unwrap();
        let (profile, cluster) = local.analyst("ann").unwrap();
        Self { north, south, ann: Room::connect(&profile).await.unwrap(), cluster, local }
    }

    async fn propose(&self, job: &NewJob) -> JobId {
        self.ann.propose(job).await.unwrap().proposal.id()
    }

    async fn approved(&self, job: &NewJob) -> JobId {
        let id = self.propose(job).await;
        self.north.approve(id).await.unwrap();
        self.south.approve(id).await.unwrap();
        id
    }

    async fn run(&self, id: JobId) -> Result<String, Error> {
        self.ann.run(id, &self.cluster, &RunOptions::default()).await?;
        result(&self.ann, id).await
    }

    async fn runs_used(&self, id: JobId) -> u32 {
        self.ann.job(&id.to_string()).await.unwrap().runs_used
    }

    /// The files of the store's `datasets` or `results`.
    fn stored(&mut self, kind: &str) -> Vec<PathBuf> {
        let folder = self.local.sandbox().dir().join("store/cleanroom").join(kind);
        let list = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
        };
        list(folder).flat_map(list).collect()
    }
}

async fn party(local: &LocalRoom, name: &str, role: &str) -> Room {
    Room::connect(&local.grant(name, &[role]).unwrap()).await.unwrap()
}

/// What a provider's next change must quote.
async fn revision(provider: &Connection<CleanRoom>) -> u64 {
    let stale = Request::RemoveDataset { name: "none".into(), revision: u64::MAX };
    let Ok(Reply::Stale { revision }) = provider.call(&stale).await else { panic!("no revision") };
    revision
}

async fn result(recipient: &Room, id: JobId) -> Result<String, Error> {
    let mut lines = Vec::new();
    recipient.result(id).await?.write_lines(&mut lines).unwrap();
    Ok(String::from_utf8(lines).unwrap())
}

/// Who did what, by a provider's log.
async fn log(provider: &Room) -> Vec<String> {
    let log = provider.log().await.unwrap().into_iter();
    log.map(|signed| format!("{} {}", signed.entry.by.name, signed.entry.event)).collect()
}

fn patients(ids: Range<u32>) -> String {
    ids.fold("id,age\n".into(), |all, id| all + &format!("patient-{id},{}\n", id % 100))
}

fn table(text: String) -> Table {
    Table::from_reader("in.csv", Cursor::new(text), &Options::default()).unwrap()
}

fn job(source: &str) -> NewJob {
    let job = NewJob::new(Script::new("job.lua", source));
    job.input("a", "north/patients").input("b", "south/patients")
}

#[track_caller]
fn refused<T>(outcome: Result<T, impl Display>, reason: &str) {
    let error =
        outcome.err().unwrap_or_else(|| panic!("it was not refused with: {reason}")).to_string();
    assert!(error.contains(reason), "{error}");
}
