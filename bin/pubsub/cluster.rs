//! `cloister pubsub cluster`: makes the router a cluster.

use std::{path::Path, time::Duration};

use cloister_cli::{
    flags::{duration, usage},
    output::{Format, counted},
};
use cloister_client::{Deployment, description::REMOVED};
use cloister_pubsub::cluster::{ClusterOptions, Error, configure};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Where clients reach each router, as HOST:PORT. Their order numbers them from 1; `none` removes one
    #[arg(value_name = "ADDR", required = true)]
    addresses: Vec<String>,
    /// The server with JetStream, as nats://HOST:PORT; needed the first time
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// How long a subscriber may be away, in s, m, h, d, w or y [default: as before, or 7d]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    retention: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args, dir: &Path) -> anyhow::Result<()> {
    let mut options = ClusterOptions::default();
    (options.routers, options.nats, options.retention) =
        (args.addresses, args.nats, args.retention);
    let mut deployment = Deployment::load(dir)?;
    let retention = match configure(&mut deployment, &options) {
        Err(error @ Error::NatsMissing) => usage(&error.to_string()),
        outcome => outcome?,
    };
    let count = options.routers.iter().filter(|address| *address != REMOVED).count();
    let routers = counted(count as u64, "router");
    let is_cluster = deployment.description().router(super::SYSTEM).is_some();
    let words = match is_cluster {
        true => format!("pubsub is a cluster of {routers}; give each server cloister.toml"),
        false => format!(
            "pubsub is in use, so it becomes a cluster of {routers} by a change: give its server cloister.toml, \
             and run `cloister config propose --set pubsub.router=1`"
        ),
    };
    let json = json!({
        "routers": options.routers,
        "retention_seconds": retention.as_secs(),
        "needs_change": !is_cluster,
    });
    Ok(args.format.print(words, json)?)
}
