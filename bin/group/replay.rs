//! `cloister group replay`.

use std::path::{Path, PathBuf};

use anyhow::bail;
use cloister_cli::{flags::BackendFlags, output::counted, stop::Stop};
use cloister_group::{
    ADMIN, GroupOptions,
    trace::{Replayed, Trace},
};
use indicatif::ProgressBar;
use serde_json::json;

use super::Client;

#[derive(clap::Args)]
#[command(after_help = "With no --profile it starts a service and a store of its own.")]
pub struct Args {
    /// A table with the columns `op` (add or remove) and `user`; `-` is stdin
    #[arg(value_name = "TRACE")]
    trace: PathBuf,
    /// The group to create for it
    #[arg(long = "group", value_name = "GROUP", default_value = "replay")]
    name: String,
    /// As for `create`
    #[arg(long)]
    no_history: bool,
    /// As for `create`
    #[arg(long, value_name = "N", default_value = "auto", value_parser = super::partition_size)]
    partition_size: u32,
    #[command(flatten)]
    client: Client,
    #[command(flatten)]
    backend: BackendFlags,
    #[command(flatten)]
    input: cloister_records::TableFlags,
}

pub async fn run(args: Args, dir: &Path) -> anyhow::Result<()> {
    let trace = Trace::read(&args.trace, &args.input.options())?;
    let (sandbox, mut stop, flags);
    (stop, flags) = (Stop::catch()?, &args.client.profile);
    let profile = if flags.profile.is_some() || flags.address.is_some() {
        args.client.load()?
    } else {
        sandbox = cloister_group::sandbox(args.backend.options(dir)?)?;
        sandbox.grant("replay", &[ADMIN], None)?
    };
    let mut options = GroupOptions::default();
    (options.partition_size, options.history) = (args.partition_size, !args.no_history);

    let bar = ProgressBar::new(trace.0.len() as u64);
    let replay = trace.replay_in_new_group(&profile, &args.name, &options, || bar.inc(1));
    let replayed = tokio::select! {
        replayed = replay => replayed?,
        () = stop.asked() => bail!("interrupted"),
    };
    bar.finish_and_clear();
    let Replayed { added, removed, skipped, repartitions, peak, members, partitions, time, .. } =
        replayed;
    let words = format!(
        "{added} added, {removed} removed, {skipped} skipped, {}\n\
         at most {}; at the end {members} in {}, as the store confirms\n\
         {:.2} s, {:.2} ms an operation",
        counted(repartitions, "repartition"),
        counted(peak, "member"),
        counted(partitions, "partition"),
        time.as_secs_f64(),
        1000.0 * time.as_secs_f64() / trace.0.len() as f64,
    );
    let json = json!({
        "added": added, "removed": removed, "skipped": skipped, "repartitions": repartitions,
        "peak": peak, "members": members, "partitions": partitions, "seconds": time.as_secs_f64(),
    });
    Ok(args.client.format.print(words, json)?)
}
