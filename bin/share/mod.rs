//! `cloister share`: manage groups, and write and read their files.

mod groups;
mod listing;
mod reading;
mod reshare;
mod writing;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::ensure;
use cloister_cli::{
    output::{Format, counted},
    progress::Bar,
    stop::Stop,
};
use cloister_share::{
    Credentials, FileInfo, Profile, Progress, Reader, ReaderOptions, Transferred, TreeProgress,
    printable,
};
use serde_json::{Value, json};
use tracing::warn;

const SYSTEM: &str = "share";
/// The time that an interrupted command has to remove what it left unfinished.
const CLEAN_UP: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub enum Command {
    /// As an administrator: say where the files go
    #[command(subcommand)]
    Store(groups::StoreCommand),
    /// As an administrator: make a group
    Create(groups::CreateArgs),
    /// As an administrator: let names read or write in a group; they need no grant yet
    Add(groups::ChangeArgs),
    /// As an administrator: take names out of a group, or with a flag take one right away
    Remove(groups::RemoveArgs),
    /// As an administrator: make a list the group's readers, or with flags the holders of those rights
    Sync(groups::SyncArgs),
    /// As an administrator: list a group's members
    Members(listing::GroupArgs),
    /// List all groups as an administrator, or my own as a member
    Groups(groups::Common),
    /// As an administrator: show a group's changes of membership
    Log(listing::GroupArgs),
    /// As an administrator: delete a group with all of its files
    Delete(groups::DeleteArgs),
    /// As an administrator: give a name a new key, for a new grant
    Rebind(groups::RebindArgs),
    /// Fetch my key now, so that `get` and `ls` need the service only after a rotation
    #[command(alias = "enroll")]
    Enrol(reading::EnrolArgs),
    /// Write a file, or with -r a folder, for a group's present readers
    Put(writing::PutArgs),
    /// Get a file from the store, or with --all a group's whole tree
    Get(reading::GetArgs),
    /// List the files in the store that I can read
    Ls(reading::ListArgs),
    /// Delete files of a group in which I write
    Rm(writing::RemoveArgs),
    /// Write files again whose readers have changed
    Reshare(reshare::ReshareArgs),
}

pub async fn run(command: Command, dir: &Path) -> anyhow::Result<()> {
    match command {
        Command::Store(command) => groups::store(command, dir).await,
        Command::Create(args) => groups::create(args, dir).await,
        Command::Add(args) => groups::add(args, dir).await,
        Command::Remove(args) => groups::remove(args, dir).await,
        Command::Sync(args) => groups::sync(args, dir).await,
        Command::Members(args) => listing::members(args, dir).await,
        Command::Groups(args) => listing::groups(args, dir).await,
        Command::Log(args) => listing::log(args, dir).await,
        Command::Delete(args) => groups::delete(args, dir).await,
        Command::Rebind(args) => groups::rebind(args, dir).await,
        Command::Enrol(args) => reading::enrol(args).await,
        Command::Put(args) => until_stopped(writing::put(args)).await,
        Command::Get(args) => until_stopped(reading::get(args)).await,
        Command::Ls(args) => reading::list(args).await,
        Command::Rm(args) => writing::remove(args).await,
        Command::Reshare(args) => until_stopped(reshare::reshare(args, dir)).await,
    }
}

/// On SIGINT or SIGTERM, drops `work`, so that it leaves no temporary file or upload behind.
async fn until_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut stop = Stop::catch()?;
    tokio::select! {
        outcome = work => return outcome,
        () = stop.asked() => {}
    }
    tokio::time::sleep(CLEAN_UP).await;
    anyhow::bail!("interrupted")
}

/// Where and as whom a reader reads.
#[derive(clap::Args)]
struct StoreFlags {
    /// Read from this store, not the service's or the profile's
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// My own key for S3 [default: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY]
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
}

impl StoreFlags {
    fn options(&self) -> anyhow::Result<ReaderOptions> {
        let mut options = ReaderOptions::default();
        options.credentials = self.credentials.as_ref().map(Credentials::load).transpose()?;
        options.store = self.store.clone();
        Ok(options)
    }

    async fn reader(&self, profile: &Profile, accept_older: bool) -> anyhow::Result<Reader> {
        let mut options = self.options()?;
        options.accept_older = accept_older;
        Ok(Reader::open_with(profile, &options).await?)
    }
}

/// A bar for one file, which goes when the last copy of this does.
fn progress(size: Option<u64>) -> Progress {
    let bar = Bar::bytes(size);
    Arc::new(move |bytes| bar.set(bytes))
}

/// The same for many files, and for the look through the store that may come first.
fn tree_progress() -> TreeProgress {
    let shown = Mutex::new(None::<(bool, Bar)>);
    Arc::new(move |tally| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        shown.take_if(|(counts_bytes, _)| *counts_bytes != tally.total_bytes.is_some());
        let (counts_bytes, bar) = shown.get_or_insert_with(|| match tally.total_bytes {
            Some(total) => (true, Bar::bytes(Some(total))),
            None => (false, Bar::items("objects looked at", Some(tally.total_files))),
        });
        if *counts_bytes {
            bar.set_note(format!("({} of {} files)", tally.files, tally.total_files));
        }
        bar.set(if *counts_bytes { tally.bytes } else { tally.files });
    })
}

/// Says what became of a folder's files, and fails unless all were moved or unchanged.
fn report(done: &Transferred, verb: &str, format: &Format) -> anyhow::Result<()> {
    let (mut failed, moved) = (Vec::new(), counted(done.files.len() as u64, "file"));
    for (name, error) in &done.failed {
        warn!("{}", printable(&format!("{name} was not {verb}: {error}")));
        failed.push(json!({ "name": name, "error": error.to_string() }));
    }
    let files = Vec::from_iter(done.files.iter().map(|file| describe(file).1));
    let json = json!({ "files": files, "unchanged": done.unchanged, "failed": failed });
    let printed = format.print(format!("{verb} {moved}, {} unchanged", done.unchanged), json);
    ensure!(failed.is_empty(), "{} could not be {verb}", counted(failed.len() as u64, "file"));
    Ok(printed?)
}

/// A file as a line of words, and as JSON.
fn describe(file: &FileInfo) -> (String, Value) {
    let FileInfo { object, group, name, version, size, .. } = file;
    let words = format!("{object}  v{version:<3} {size:>12}  {group}  {}", printable(name));
    let object = object.to_string();
    (
        words,
        json!({ "object": object, "group": group, "name": name, "version": version, "size": size }),
    )
}
