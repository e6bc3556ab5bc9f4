//! `cloister group`: manage groups, check them, and encrypt files to them.

mod audit;
mod files;
mod manage;
mod reencrypt;
mod replay;

use std::path::Path;

use cloister_cli::{flags::ProfileFlags, output::Format};
use cloister_group::HeadFrom;

const SYSTEM: &str = "group";

#[derive(clap::Subcommand)]
pub enum Command {
    /// As an administrator: make a group
    Create(manage::CreateArgs),
    /// As an administrator: let names in
    Add(manage::Args),
    /// As an administrator: make a new key that these names do not get
    Remove(manage::Args),
    /// As an administrator: make a group equal to a list, such as an export from HR
    Sync(manage::SyncArgs),
    /// As an administrator: make a new key, and renew every partition
    Rekey(manage::RekeyArgs),
    /// As an administrator: delete a group with its keys, so that nobody can open its files
    Delete(manage::DeleteArgs),
    /// List the groups that you manage or are in
    Ls(Client),
    /// Print a group's members, one a line
    Members(audit::MembersArgs),
    /// Check a group's signed log, and print it
    Log(audit::LogArgs),
    /// Print each change to a group as it reaches the store
    Watch(audit::WatchArgs),
    /// As a member: fetch your key now, and bind your name to this grant
    Enrol(files::EnrolArgs),
    /// As a member: encrypt a file to a group
    Encrypt(files::EncryptArgs),
    /// As a member: decrypt a file, from the store alone
    Decrypt(files::DecryptArgs),
    /// As a member: move encrypted files to their groups' newest keys, in place
    Reencrypt(reencrypt::Args),
    /// Forget the versions that this profile has seen, after the service went back to a backup
    Forget(Client),
    /// Make each addition and removal in a table, and time them
    Replay(replay::Args),
}

pub async fn run(command: Command, dir: &Path) -> anyhow::Result<()> {
    match command {
        Command::Create(args) => manage::create(args).await,
        Command::Add(args) => manage::add(args).await,
        Command::Remove(args) => manage::remove(args).await,
        Command::Rekey(args) => manage::rekey(args).await,
        Command::Sync(args) => manage::sync(args).await,
        Command::Delete(args) => manage::delete(args).await,
        Command::Ls(client) => audit::ls(client).await,
        Command::Members(args) => audit::members(args).await,
        Command::Log(args) => audit::log(args).await,
        Command::Watch(args) => audit::watch(args).await,
        Command::Enrol(args) => files::enrol(args).await,
        Command::Encrypt(args) => files::encrypt(args).await,
        Command::Decrypt(args) => files::decrypt(args).await,
        Command::Reencrypt(args) => reencrypt::run(args).await,
        Command::Forget(client) => audit::forget(client),
        Command::Replay(args) => replay::run(args, dir).await,
    }
}

#[derive(clap::Args)]
pub struct Client {
    #[command(flatten)]
    profile: ProfileFlags,
    #[command(flatten)]
    format: Format,
}

impl Client {
    fn load(&self) -> anyhow::Result<cloister_group::Profile> {
        self.profile.load(SYSTEM)
    }
}

#[derive(clap::Args)]
pub struct Target {
    /// The group's name
    #[arg(id = "group-name", value_name = "GROUP")]
    group: String,
    #[command(flatten)]
    client: Client,
}

/// Reads the value of `--partition-size`.
fn partition_size(text: &str) -> Result<u32, &'static str> {
    match text.parse() {
        Ok(size @ 1..) => Ok(size),
        _ if text.eq_ignore_ascii_case("auto") => Ok(cloister_group::ADAPTIVE),
        _ => Err("write a number of at least 1, or `auto`"),
    }
}

#[derive(clap::Args)]
struct Freshness {
    /// Do not ask the service for the newest version. The store can then hide changes, removals too
    #[arg(long)]
    trust_store: bool,
}

impl Freshness {
    fn from(&self) -> HeadFrom {
        if self.trust_store { HeadFrom::Store } else { HeadFrom::Service }
    }

    /// Adds the remedy to a service that is away.
    fn explain(&self, error: cloister_group::Error) -> anyhow::Error {
        match error {
            cloister_group::Error::Connection(cause)
                if cause.is_transient() && !self.trust_store =>
            {
                anyhow::anyhow!(
                    "{cause}\n--trust-store does without it, but lets the store hide changes"
                )
            }
            other => other.into(),
        }
    }
}
