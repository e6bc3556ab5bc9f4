//! What an administrator does: the store, groups and their members.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use cloister_cli::{
    flags::{ProfileFlags, refuse_joined_names, usage},
    output::{Format, counted},
    sync::SyncFlags,
};
use cloister_share::{Admin, Credentials, Error, GroupOptions, Rights};
use serde_json::json;
use tracing::info;

use super::SYSTEM;

/// With no --profile, these commands act as the owner.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    profile: ProfileFlags,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Subcommand)]
pub enum StoreCommand {
    /// Attest the service, and give it the store and the credentials to write there
    Set(StoreArgs),
}

#[derive(clap::Args)]
pub struct StoreArgs {
    /// A folder, or s3://BUCKET/PREFIX?endpoint=URL&region=NAME
    url: String,
    /// An S3 key that may get, put, list, delete and abort uploads, as in ~/.aws/credentials; `-` is stdin
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// Do not first write and delete a small object from this machine
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct CreateArgs {
    group: String,
    /// Pad envelopes to a multiple of N readers, to hide how many there are
    #[arg(long, value_name = "N")]
    pad: Option<u32>,
    /// Make envelopes with no labels: a fifth smaller, but opened by trial
    #[arg(long)]
    linear: bool,
    /// Have the enclave keep the files' keys, so that an administrator can reshare them, and thus
    /// give them to any reader of its choice
    #[arg(long)]
    keep_keys: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ChangeArgs {
    group: String,
    #[arg(value_name = "NAME", required_unless_present = "file")]
    names: Vec<String>,
    /// A file with one name a line; `-` is stdin
    #[arg(long = "names", value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    rights: RightsFlags,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    input: cloister_records::EncodingFlag,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    #[command(flatten)]
    change: ChangeArgs,
    /// Go on even if that leaves files that no reader can open
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
struct RightsFlags {
    /// The right to read
    #[arg(long)]
    reader: bool,
    /// The right to write
    #[arg(long)]
    writer: bool,
}

#[derive(clap::Args)]
pub struct SyncArgs {
    group: String,
    #[command(flatten)]
    list: SyncFlags,
    #[command(flatten)]
    rights: RightsFlags,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    group: String,
    /// Confirm that the group and its files are to go for good
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct RebindArgs {
    name: String,
    /// Go on even if that leaves files that no reader can open
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    common: Common,
}

impl Common {
    pub async fn admin(&self, dir: &Path) -> anyhow::Result<Admin> {
        Ok(Admin::connect(&self.profile.load_or_owner(SYSTEM, dir)?).await?)
    }
}

impl ChangeArgs {
    fn names(&self) -> anyhow::Result<Vec<String>> {
        let listed = self
            .file
            .as_ref()
            .map(|file| cloister_client::read_names(file, self.input.encoding))
            .transpose()?;
        Ok(self.names.iter().cloned().chain(listed.unwrap_or_default()).collect())
    }

    fn print(&self, verb: &str, changed: u64) -> std::io::Result<()> {
        let group = &self.group;
        let words = format!("{verb} {} in {group}", counted(changed, "name"));
        self.common.format.print(words, json!({ "group": group, "changed": changed }))
    }
}

impl RightsFlags {
    fn get(&self) -> Option<Rights> {
        match (self.reader, self.writer) {
            (true, true) => Some(Rights::ReadAndWrite),
            (true, false) => Some(Rights::Read),
            (false, true) => Some(Rights::Write),
            (false, false) => None,
        }
    }
}

pub async fn store(StoreCommand::Set(args): StoreCommand, dir: &Path) -> anyhow::Result<()> {
    let url = args.url.parse::<cloister_objects::Location>()?.to_string();
    if url.starts_with("s3://") != args.credentials.is_some() {
        usage("a store on S3 needs --credentials FILE, and a folder takes none");
    }
    let credentials = args.credentials.as_ref().map(Credentials::load).transpose()?;
    let admin = args.common.admin(dir).await?;
    let set = match args.no_check {
        true => admin.set_store_unchecked(&url, credentials.as_ref()).await,
        false => admin.set_store(&url, credentials.as_ref()).await,
    };
    set.map_err(|error| match error {
        Error::TrialWrite(_) => anyhow!("{error}\n--no-check skips the trial"),
        other => other.into(),
    })?;
    Ok(args.common.format.print(format!("files now go to {url}"), json!({ "store": url }))?)
}

pub async fn create(args: CreateArgs, dir: &Path) -> anyhow::Result<()> {
    let mut options = GroupOptions::default();
    (options.linear, options.pad, options.keep_keys) = (args.linear, args.pad, args.keep_keys);
    args.common.admin(dir).await?.create(&args.group, &options).await?;
    Ok(args
        .common
        .format
        .print(format!("created {}", args.group), json!({ "group": args.group }))?)
}

pub async fn add(args: ChangeArgs, dir: &Path) -> anyhow::Result<()> {
    let Some(rights) = args.rights.get() else { usage("this needs --reader, --writer or both") };
    refuse_joined_names(&args.names);
    let names = args.names()?;
    let changed = args.common.admin(dir).await?.add(&args.group, &names, rights).await?;
    Ok(args.print("gave rights to", changed)?)
}

pub async fn remove(
    RemoveArgs { change: args, force }: RemoveArgs,
    dir: &Path,
) -> anyhow::Result<()> {
    let (names, rights) = (args.names()?, args.rights.get().unwrap_or(Rights::ReadAndWrite));
    let admin = args.common.admin(dir).await?;
    let changed = match force {
        true => admin.force_remove(&args.group, &names, rights).await?,
        false => admin.remove(&args.group, &names, rights).await?,
    };
    args.print("took rights from", changed)?;
    if changed > 0 && rights.reads() {
        info!("a removed reader can open the files written so far, until `cloister share reshare`");
    }
    Ok(())
}

pub async fn sync(args: SyncArgs, dir: &Path) -> anyhow::Result<()> {
    let (names, options) = (args.list.names()?, args.list.options());
    let (admin, rights) =
        (args.common.admin(dir).await?, args.rights.get().unwrap_or(Rights::Read));
    let (difference, version) = admin.sync(&args.group, &names, rights, &options).await?;
    args.list.print(&args.common.format, &args.group, &difference, Some(version))?;
    if !difference.is_empty() && !options.dry_run && rights.reads() {
        info!("the files written so far keep their readers, until `cloister share reshare`");
    }
    Ok(())
}

pub async fn delete(args: DeleteArgs, dir: &Path) -> anyhow::Result<()> {
    let group = &args.group;
    if !args.yes {
        usage(&format!("this deletes {group} and all of its files for good; add --yes to do that"));
    }
    let files = args.common.admin(dir).await?.delete(group).await?;
    let words = format!("deleted {group} and its {}", counted(files, "file"));
    Ok(args.common.format.print(words, json!({ "group": group, "deleted": files }))?)
}

pub async fn rebind(args: RebindArgs, dir: &Path) -> anyhow::Result<()> {
    let admin = args.common.admin(dir).await?;
    let generation = match args.force {
        true => admin.force_rebind(&args.name).await?,
        false => admin.rebind(&args.name).await?,
    };
    let words =
        format!("generation {generation} of {} goes to the next grant that is used", args.name);
    Ok(args.common.format.print(words, json!({ "name": args.name, "generation": generation }))?)
}
