//! `cloister group create`, `add`, `remove`, `sync`, `rekey` and `delete`.

use std::path::PathBuf;

use anyhow::ensure;
use cloister_cli::{
    flags::{refuse_joined_names, usage},
    output::counted,
    sync::SyncFlags,
};
use cloister_group::{Admin, GroupOptions, Outcome};
use serde_json::json;

use super::Target;

#[derive(clap::Args)]
#[group(id = "names-args")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// People's names, as on their grants; they need none yet
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also take the names in this file, one a line; `-` is stdin
    #[arg(long, value_name = "FILE")]
    members: Option<PathBuf>,
    #[command(flatten)]
    input: cloister_records::EncodingFlag,
}

#[derive(clap::Args)]
pub struct CreateArgs {
    #[command(flatten)]
    names: Args,
    /// Keep newcomers from all that was written before they joined; adding then makes a new key
    #[arg(long)]
    no_history: bool,
    /// The most members in a partition, up to 4096; `auto` follows the group's size and use
    #[arg(long, value_name = "N", default_value = "auto", value_parser = super::partition_size)]
    partition_size: u32,
}

#[derive(clap::Args)]
pub struct RekeyArgs {
    #[command(flatten)]
    target: Target,
    /// Change the most members in a partition, to a number up to 4096 or to `auto`
    #[arg(long, value_name = "N", value_parser = super::partition_size)]
    partition_size: Option<u32>,
}

#[derive(clap::Args)]
pub struct SyncArgs {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    list: SyncFlags,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    target: Target,
    /// Confirm that all files which are encrypted to the group may be lost
    #[arg(long)]
    yes: bool,
}

impl Args {
    fn names(&self) -> anyhow::Result<Vec<String>> {
        refuse_joined_names(&self.names);
        let listed = self
            .members
            .as_ref()
            .map(|file| cloister_client::read_names(file, self.input.encoding))
            .transpose()?;
        Ok(listed.into_iter().flatten().chain(self.names.iter().cloned()).collect())
    }

    fn some_names(&self) -> anyhow::Result<Vec<String>> {
        if self.names.is_empty() && self.members.is_none() {
            usage("give at least one NAME, or --members FILE");
        }
        self.names()
    }
}

pub async fn create(args: CreateArgs) -> anyhow::Result<()> {
    let (target, mut options) = (&args.names.target, GroupOptions::default());
    (options.partition_size, options.history) = (args.partition_size, !args.no_history);
    let outcome = target.admin()?.create(&target.group, args.names.names()?, &options).await?;
    target.report("created", &outcome)
}

pub async fn add(args: Args) -> anyhow::Result<()> {
    let outcome = args.target.admin()?.add(&args.target.group, args.some_names()?).await?;
    if outcome.skipped > 0 {
        tracing::info!("already in the group: {}", skipped(&outcome));
    }
    args.target.report(&format!("added {} to", outcome.changed), &outcome)
}

pub async fn remove(args: Args) -> anyhow::Result<()> {
    let outcome = args.target.admin()?.remove(&args.target.group, args.some_names()?).await?;
    let printed = args.target.report(&format!("removed {} from", outcome.changed), &outcome);
    // Someone whose name was misspelt still has the key.
    ensure!(outcome.skipped == 0, "not in the group: {}; check the spelling", skipped(&outcome));
    printed
}

pub async fn rekey(RekeyArgs { target, partition_size }: RekeyArgs) -> anyhow::Result<()> {
    let outcome = match partition_size {
        Some(size) => target.admin()?.resize(&target.group, size).await?,
        None => target.admin()?.rekey(&target.group).await?,
    };
    target.report("rekeyed", &outcome)
}

pub async fn sync(SyncArgs { target, list }: SyncArgs) -> anyhow::Result<()> {
    let done = target.admin()?.sync(&target.group, list.names()?, &list.options()).await?;
    Ok(list.print(&target.client.format, &target.group, &done.difference, Some(done.version))?)
}

pub async fn delete(DeleteArgs { target, yes }: DeleteArgs) -> anyhow::Result<()> {
    let group = &target.group;
    if !yes {
        usage(&format!(
            "nobody could open the files of `{group}` any more; pass --yes to delete it"
        ));
    }
    target.admin()?.delete(group).await?;
    Ok(target
        .client
        .format
        .print(format!("deleted {group}"), json!({ "group": group, "deleted": true }))?)
}

fn skipped(outcome: &Outcome) -> String {
    match outcome.skipped - outcome.skipped_names.len() as u64 {
        0 => outcome.skipped_names.join(", "),
        more => format!("{} and {more} more", outcome.skipped_names.join(", ")),
    }
}

impl Target {
    fn admin(&self) -> anyhow::Result<Admin> {
        Ok(Admin::new(&self.client.load()?))
    }

    fn report(&self, did: &str, outcome: &Outcome) -> anyhow::Result<()> {
        let Outcome { version, members, partitions, changed, skipped, repartitioned, .. } =
            *outcome;
        let words = format!(
            "{did} {}: version {version}, {} in {}{}",
            self.group,
            counted(members, "member"),
            counted(partitions, "partition"),
            if repartitioned { ", repartitioned" } else { "" }
        );
        let json = json!({
            "group": self.group, "version": version, "members": members, "partitions": partitions,
            "changed": changed, "skipped": skipped, "repartitioned": repartitioned,
        });
        Ok(self.client.format.print(words, json)?)
    }
}
