//! `cloister group ls`, `members`, `log`, `watch` and `forget`.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Write},
    time::Duration,
};

use cloister_attest::time::rfc3339;
use cloister_cli::{
    output::{self, Format, some_of},
    stop::Stop,
};
use cloister_group::{Action, Auditor, GroupListing, HeadFrom, LogEntry};
use serde_json::json;
use tracing::info;

use super::{Client, Freshness, Target};

#[derive(clap::Args)]
pub struct MembersArgs {
    #[command(flatten)]
    target: Target,
    /// Print those whose grants have expired instead; they are back once they are renewed
    #[arg(long)]
    lapsed: bool,
    #[command(flatten)]
    freshness: Freshness,
}

#[derive(clap::Args)]
pub struct LogArgs {
    #[command(flatten)]
    target: Target,
    /// Only the entries after this version
    #[arg(long, value_name = "VERSION", default_value_t = 0)]
    after: u64,
    #[command(flatten)]
    freshness: Freshness,
}

#[derive(clap::Args)]
pub struct WatchArgs {
    #[command(flatten)]
    target: Target,
    /// Begin after this version [default: the one in the store]
    #[arg(long, value_name = "VERSION")]
    after: Option<u64>,
    /// Stop after this many changes
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// How often to look at the store
    #[arg(long, value_name = "SECONDS", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    interval: u64,
}

pub async fn ls(client: Client) -> anyhow::Result<()> {
    let groups = Auditor::new(&client.load()?)?.groups().await?;
    let mut rows = vec![["GROUP", "VERSION", "MEMBERS", "LAPSED", "HISTORY"].map(String::from)];
    for GroupListing { name, version, members, lapsed, history, partition_size, adapts, .. } in
        groups
    {
        if client.format.json {
            output::line(json!({
                "group": name, "version": version, "members": members, "lapsed": lapsed, "history": history,
                "partition_size": partition_size, "adapts": adapts,
            }))?;
        } else {
            let [version, members, lapsed] =
                [version, members, lapsed].map(|count| count.to_string());
            rows.push([name, version, members, lapsed, if history { "yes" } else { "no" }.into()]);
        }
    }
    Ok(if rows.len() > 1 { output::table(&rows) } else { Ok(()) }?)
}

pub async fn members(
    MembersArgs { target, lapsed: wants_lapsed, freshness }: MembersArgs,
) -> anyhow::Result<()> {
    let mut auditor = Auditor::new(&target.client.load()?)?;
    let found = auditor.members_and_lapsed(&target.group, freshness.from()).await;
    let (members, lapsed) = found.map_err(|error| freshness.explain(error))?;
    if !wants_lapsed && !lapsed.is_empty() {
        info!("lapsed until their grants are renewed: {}", some_of(lapsed.iter(), lapsed.len()));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for name in if wants_lapsed { lapsed } else { members } {
        match target.client.format.json {
            true => writeln!(out, "{}", json!({ "name": name }))?,
            false => writeln!(out, "{name}")?,
        }
    }
    Ok(out.flush()?)
}

pub async fn log(LogArgs { target, after, freshness }: LogArgs) -> anyhow::Result<()> {
    let entries =
        Auditor::new(&target.client.load()?)?.log(&target.group, after, freshness.from()).await;
    let entries = entries.map_err(|error| freshness.explain(error))?;
    print(&entries, &target.client.format)?;
    if let Some(LogEntry { version, hash, .. }) = entries.last() {
        info!("signed and unbroken up to version {version}, whose hash is {hash}");
    }
    Ok(())
}

pub async fn watch(args: WatchArgs) -> anyhow::Result<()> {
    let (Target { group, client }, interval) = (&args.target, Duration::from_secs(args.interval));
    let mut auditor = Auditor::new(&client.load()?)?;
    let newest = auditor.version(group, HeadFrom::Store).await?;
    let (mut after, mut left) = (args.after.unwrap_or(newest), args.count.unwrap_or(usize::MAX));
    let mut stop = Stop::catch()?;
    info!("watching {group} after version {after}");
    let follow = async {
        while left > 0 {
            let mut entries = auditor.watch(group, after, interval).await?;
            entries.truncate(left);
            print(&entries, &client.format)?;
            (after, left) = (after + entries.len() as u64, left - entries.len());
        }
        Ok(())
    };
    tokio::select! { outcome = follow => outcome, () = stop.asked() => Ok(()) }
}

pub fn forget(client: Client) -> anyhow::Result<()> {
    Auditor::new(&client.load()?)?.forget()?;
    Ok(client.format.print("forgot the versions seen", json!({ "forgotten": true }))?)
}

/// Every name gets a line of its own, so that none can hide in a long list or pass for two.
fn print(entries: &[LogEntry], format: &Format) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for entry in entries {
        let LogEntry { version, action, by, by_key, names, key, members, partitions, hash, .. } =
            entry;
        let time = rfc3339(entry.time_ms / 1000);
        if format.json {
            let json = json!({
                "version": version, "time": time, "action": action.to_string(), "by": by, "by_key": by_key,
                "names": names, "key": key, "members": members, "partitions": partitions, "hash": hash,
                "generations": entry.generations, "removed": entry.removed, "lapsed": entry.lapsed,
            });
            writeln!(out, "{json}")?;
            continue;
        }
        let by =
            by.as_deref().unwrap_or(if *action == Action::Lapse { "(expiry)" } else { "(owner)" });
        let action = if *action == Action::Sync { Action::Add } else { *action };
        let came = names.iter().map(|name| (action, name.as_str()));
        let went = entry.removed.iter().map(|name| (Action::Remove, name.as_str()));
        let nobody = (names.is_empty() && entry.removed.is_empty()).then_some((action, ""));
        let lapsed = BTreeSet::from_iter(entry.lapsed.iter().map(String::as_str));
        for (action, name) in came.chain(went).chain(nobody) {
            let remark = match entry.generations.get(name) {
                Some(count) => format!("\tgeneration {count}"),
                None if lapsed.contains(name) => "\tlapsed".into(),
                None => String::new(),
            };
            writeln!(out, "{version}\t{time}\t{by}\t{action}\t{name}{remark}")?;
        }
    }
    out.flush()
}
