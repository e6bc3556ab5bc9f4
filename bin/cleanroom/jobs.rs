//! `cloister job`: proposing, approving and running jobs in a clean room.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use cloister_attest::time::rfc3339;
use cloister_cleanroom::{
    Error, Job, NewJob, Room, RunOptions, SignedEntry, Status, Verdict, limits,
};
use cloister_cli::{
    flags::{BackendFlags, ProfileFlags, refuse_joined_names},
    output::{Format, line},
};
use cloister_compute::{Cluster, Script};
use serde_json::json;
use tracing::info;

use super::{connect, party_json, review};
use crate::compute::{
    ProgramFlags, count, interruptible,
    mapreduce::EngineFlags,
    observer,
    results::{Destination, ResultFlags},
    seconds,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// As an analyst: run a script here, on made-up rows with the datasets' columns
    Try {
        #[command(flatten)]
        script: ScriptArgs,
        /// How many rows each input has
        #[arg(long, value_name = "N", default_value_t = 1000,
            value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
        rows: u32,
        #[command(flatten)]
        results: ResultFlags,
        #[command(flatten)]
        backend: BackendFlags,
    },
    /// As an analyst: ask the datasets' providers to approve a job, and print its id
    Propose {
        #[command(flatten)]
        script: ScriptArgs,
        /// Who gets the result; may repeat [default: you]
        #[arg(long, value_name = "NAME")]
        to: Vec<String>,
        /// How often it may run
        #[arg(long, value_name = "N", default_value_t = 1,
            value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::RUNS)))]
        runs: u32,
        /// Withhold each key of the last step that has fewer values than this
        #[arg(long, value_name = "N", default_value_t = 10,
            value_parser = clap::value_parser!(u32).range(1..))]
        min_group: u32,
        #[command(flatten)]
        format: Format,
    },
    /// List the jobs that concern you
    Ls {
        #[command(flatten)]
        profile: ProfileFlags,
        #[command(flatten)]
        format: Format,
    },
    /// Show a job's script, parameters, inputs, recipients and approvals
    Show {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        format: Format,
    },
    /// As a provider: show a job, and if you agree, let it read your datasets
    Approve {
        #[command(flatten)]
        job: JobArgs,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
    /// As a provider: turn a job down, or withdraw your approval
    #[command(visible_alias = "withdraw")]
    Reject(JobArgs),
    /// As its analyst: run an approved job, and print `key<TAB>value` lines sorted by key
    Run(Box<RunArgs>),
    /// As a recipient: print the result of a job's last run that finished
    Result {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        results: ResultFlags,
    },
    /// As a provider: print the signed log of every proposal, approval and run on your data
    Log {
        #[command(flatten)]
        profile: ProfileFlags,
        #[command(flatten)]
        format: Format,
    },
    /// As its analyst: remove a job and its result
    Rm(JobArgs),
}

#[derive(clap::Args)]
pub struct ScriptArgs {
    /// Defines map(key, row, input) and reduce(key, values), which emit with push(key, value)
    #[arg(value_name = "JOB.lua")]
    script: PathBuf,
    /// A dataset whose NAME map is told; may repeat
    #[arg(long, value_name = "NAME=PROVIDER/DATASET", value_parser = input, required = true)]
    input: Vec<(String, String)>,
    /// A column that the script names may be a number in one dataset and text in another
    #[arg(long)]
    allow_mixed_types: bool,
    #[command(flatten)]
    program: ProgramFlags,
    #[command(flatten)]
    profile: ProfileFlags,
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// The job's id, or its first four digits or more
    id: String,
    #[command(flatten)]
    profile: ProfileFlags,
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    job: JobArgs,
    /// How many workers to use; each does nothing else meanwhile [default: all that are idle]
    #[arg(long, value_name = "N", value_parser = count())]
    workers: Option<usize>,
    /// How long to wait for enough workers, or for a chunk that does not arrive
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    wait: Duration,
    #[command(flatten)]
    results: ResultFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

impl ScriptArgs {
    async fn open(self) -> anyhow::Result<(Room, NewJob)> {
        let mut job = NewJob::new(Script::load(&self.script)?);
        (job.options, job.inputs) = (self.program.options(), self.input);
        job.allow_mixed_types = self.allow_mixed_types;
        Ok((connect(&self.profile).await?, job))
    }
}

impl JobArgs {
    async fn open(&self) -> anyhow::Result<(Room, Job)> {
        let room = connect(&self.profile).await?;
        let job = room.job(&self.id).await?;
        Ok((room, job))
    }
}

pub async fn run(command: Command, dir: &Path) -> anyhow::Result<()> {
    match command {
        Command::Try { script, rows, results, backend } => {
            let (room, mut job) = script.open().await?;
            let (datasets, destination) = (room.datasets().await?, results.open([])?);
            job.options.observer = observer(None);
            let cluster = Arc::new(Cluster::local(backend.options(dir)?)?);
            let shared = cluster.clone();
            let trial = tokio::task::spawn_blocking(move || job.try_on(&shared, &datasets, rows));
            destination.write(interruptible(&cluster, trial).await???).await?;
            info!(
                "these rows were made up; a real run also withholds the keys that --min-group says"
            );
        }
        Command::Propose { script, to, runs, min_group, format } => {
            refuse_joined_names(&to);
            let (room, mut job) = script.open().await?;
            (job.recipients, job.runs, job.min_group) = (to, runs, min_group);
            let job = room.propose(&job).await?;
            format.print(format_args!("{:.32}", job.proposal.id()), review::as_json(&job))?;
        }
        Command::Ls { profile, format } => {
            for job in connect(&profile).await?.jobs().await? {
                let status = job.status.to_string();
                format.print(
                    format_args!("{:.32}\t{}\t{}\t{status}", job.id, job.analyst, job.script),
                    json!({ "job": job.id, "analyst": job.analyst, "script": job.script, "status": status }),
                )?;
            }
        }
        Command::Show { job, format } => match job.open().await? {
            (_, job) if format.json => line(review::as_json(&job))?,
            (room, job) => review::show(&job, &room)?,
        },
        Command::Approve { job, yes } => approve(job, yes).await?,
        Command::Reject(job) => {
            let (room, job) = job.open().await?;
            room.reject(job.proposal.id()).await?;
            let had_approved = job.verdicts.contains(&(room.party().clone(), Verdict::Approved));
            let done = if had_approved { "withdrew your approval of" } else { "rejected" };
            info!("{done} job {:.32}", job.proposal.id());
        }
        Command::Run(args) => run_job(*args).await?,
        Command::Result { job, results } => {
            let (room, job) = job.open().await?;
            deliver(&room, &job, results.open([])?).await?;
        }
        Command::Log { profile, format } => print_log(&connect(&profile).await?, &format).await?,
        Command::Rm(job) => {
            let (room, job) = job.open().await?;
            room.remove_job(job.proposal.id()).await?;
            info!("removed job {:.32}", job.proposal.id());
        }
    }
    Ok(())
}

/// Entries are marked as read only once all are printed.
async fn print_log(room: &Room, format: &Format) -> anyhow::Result<()> {
    let mut last = 0;
    for SignedEntry { entry, message, signature, key, .. } in room.log().await? {
        let (number, time) = (entry.number, rfc3339(entry.time_ms / 1000));
        format.print(
            format_args!("{number}\t{time}\t{:.32}\t{}\t{}", entry.job, entry.by.name, entry.event),
            json!({
                "number": number, "time": time, "job": entry.job, "by": party_json(&entry.by),
                "event": entry.event.to_string(), "message": hex::encode(message),
                "signature": hex::encode(signature), "service_key": key,
            }),
        )?;
        last = number;
    }
    Ok(room.mark_read(last).await?)
}

async fn approve(args: JobArgs, is_sure: bool) -> anyhow::Result<()> {
    let (room, job) = args.open().await?;
    if let Status::Changed(_) | Status::Deleted(_) = job.status {
        anyhow::bail!("job {:.32} can no longer be approved: {}", job.proposal.id(), job.status);
    }
    // Anyone else is not asked, and gets the clean room's refusal.
    if job.proposal.providers().contains(&room.party()) {
        // A closed pipe must not pass for an approval.
        review::show(&job, &room)
            .map_err(|error| anyhow::anyhow!("cannot show the job: {error}"))?;
        let policy = room.profile().policy("worker")?;
        info!("workers that may get your key: {}", review::workers(&policy));
        info!("they must have security version {} or later", review::least_version(&policy, &job));
        if !is_sure {
            review::ask().await?;
        }
    }
    room.approve(job.proposal.id()).await?;
    info!("approved job {:.32}", job.proposal.id());
    Ok(())
}

async fn run_job(args: RunArgs) -> anyhow::Result<()> {
    let spark = args.engine.spark();
    let (room, job) = args.job.open().await?;
    let destination = args.results.open([])?;
    let mut cluster = Cluster::connect(room.profile())?;
    if let Some(spark) = spark {
        cluster = cluster.with_spark(spark);
    }
    let (cluster, id, mut options) = (Arc::new(cluster), job.proposal.id(), RunOptions::default());
    (options.workers, options.wait, options.observer) =
        (args.workers, args.wait, observer(Some("chunks")));
    let outcome = interruptible(&cluster, room.run(id, &cluster, &options)).await?;
    drop(options);
    if let Err(Error::Compute(cloister_compute::Error::Script(_))) = outcome {
        info!("that has used up a run; `cloister job try` shows a script's errors in full");
    } else if outcome.is_err()
        && room.job(&id.to_string()).await.is_ok_and(|job| job.status == Status::Unfinished)
    {
        info!("the run is not used up: `cloister job run` takes it up again");
    }
    outcome?;
    if job.proposal.recipients.contains(room.party()) {
        return deliver(&room, &job, destination).await;
    }
    info!("the job's recipients can now fetch its result with `cloister job result`");
    Ok(())
}

async fn deliver(room: &Room, job: &Job, destination: Destination) -> anyhow::Result<()> {
    destination.write(room.result(job.proposal.id()).await?).await?;
    if let least @ 2.. = job.proposal.program.min_group {
        info!("any key with fewer than {least} values is withheld");
    }
    Ok(())
}

fn input(text: &str) -> Result<(String, String), &'static str> {
    let input =
        text.split_once('=').filter(|(name, dataset)| !name.is_empty() && dataset.contains('/'));
    input.map(|(name, dataset)| (name.into(), dataset.into())).ok_or("write NAME=PROVIDER/DATASET")
}
