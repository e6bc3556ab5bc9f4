//! `cloister pubsub replay`.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::bail;
use cloister_cli::{
    flags::{BackendFlags, ProfileFlags, usage},
    output::Format,
};
use cloister_host::Sandbox;
use cloister_pubsub::{
    MATCHER, PUBLISHER, Router, SUBSCRIBER,
    replay::{FilterFile, replay},
    tables::Tables,
};
use serde_json::json;

use super::{SYSTEM, Stop, progress};

#[derive(clap::Args)]
#[command(
    after_help = "With no --profile it starts a router of its own. A profile needs both roles."
)]
pub struct Args {
    /// One filter a line; blank and `#` lines are skipped
    #[arg(long, value_name = "FILE")]
    filters: PathBuf,
    /// The tables to publish; `-` is stdin
    #[arg(value_name = "EVENTS", required = true)]
    events: Vec<PathBuf>,
    /// The engine of the router that it starts; `index` by default
    #[arg(long, value_parser = ["index", "dag"])]
    matcher: Option<String>,
    #[command(flatten)]
    profile: ProfileFlags,
    #[command(flatten)]
    backend: BackendFlags,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: cloister_records::TableFlags,
}

pub async fn run(args: Args, dir: &Path) -> anyhow::Result<()> {
    if args.events.iter().chain([&args.filters]).filter(|path| path.as_os_str() == "-").count() > 1
    {
        usage("only one input can be `-`");
    }
    let has_router = args.profile.profile.is_some() || args.profile.address.is_some();
    if has_router && args.matcher.is_some() {
        usage(
            "--matcher is only for a router that `replay` starts; a running one has the setting `pubsub.matcher`",
        );
    }
    let filters = FilterFile::read(&args.filters)?;
    let events = Tables { paths: args.events, options: args.input.options(), ..Tables::default() };
    events.check()?;

    let mut stop = Stop::catch()?;
    let sandbox;
    let (publisher, subscribers) = if has_router {
        let profile = args.profile.load(SYSTEM)?;
        (profile.clone(), vec![profile])
    } else {
        let mut options = args.backend.options(dir)?;
        let mut init = Sandbox::init_for(SYSTEM, &mut options)?;
        init.systems[0].settings.set(MATCHER, args.matcher.as_deref());
        sandbox = Sandbox::start_with::<Router>(&init, options, |_| Ok(()))?;
        let subscriber = |number| sandbox.grant(&format!("reader{number}"), &[SUBSCRIBER], None);
        let subscribers = (0..filters.names_needed()).map(subscriber).collect::<Result<_, _>>()?;
        (sandbox.grant("feed", &[PUBLISHER], None)?, subscribers)
    };
    let mut report = progress();
    let counts = tokio::select! {
        counts = replay(&filters, &events, &publisher, &subscribers, &mut report) => counts?,
        () = stop.asked() => bail!("interrupted"),
    };
    drop(report);

    let mut out = BufWriter::new(io::stdout().lock());
    if args.format.json {
        for (line, matches) in counts {
            writeln!(out, "{}", json!({ "line": line, "matches": matches }))?;
        }
    } else {
        let mut csv = cloister_records::CsvWriter::new(&mut out, &["line", "matches"])?;
        for (line, matches) in counts {
            csv.write_row(&[json!(line), json!(matches)])?;
        }
    }
    Ok(out.flush()?)
}
