//! The `cloister` command: parses flags, calls a crate, prints.

mod attest;
mod cleanroom;
mod compute;
mod demo;
mod doctor;
mod enclave;
mod group;
mod manual;
mod meter;
mod pubsub;
mod search;
mod share;
mod systems;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use cloister_cli::{config, flags, grant, grants, init, passphrase, revoke, serve, state, status};

/// Services in Intel SGX enclaves, for machines whose operator must not see the data.
///
/// Start with `cloister demo`.
#[derive(Parser)]
#[command(name = "cloister", version)]
struct Cli {
    #[command(flatten)]
    dir: flags::DirFlag,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See a system at work, with no set-up
    Demo(demo::Args),
    Init(init::Args),
    /// Run one system; prints `ready ADDR`
    #[command(mut_arg("protocol", pubsub::mqtt_flag))]
    Serve {
        #[command(flatten)]
        args: serve::Args,
        #[command(flatten)]
        worker: compute::worker::Flags,
    },
    Request(grant::RequestArgs),
    Grant(grant::Args),
    #[command(subcommand)]
    Grants(grants::Command),
    Revoke(revoke::Args),
    Status(status::Args),
    Passphrase(passphrase::Args),
    /// Publish and subscribe through a router that its host cannot read
    #[command(subcommand)]
    Pubsub(pubsub::Command),
    /// Run a Lua MapReduce job on workers that see neither code nor data
    #[command(subcommand)]
    Mapreduce(compute::mapreduce::Command),
    /// Run a Lua stream pipeline on such workers
    #[command(subcommand)]
    Stream(compute::stream::Command),
    /// Keep tables in a clean room, for jobs that you approve
    #[command(subcommand)]
    Dataset(cleanroom::datasets::Command),
    /// Propose, approve and run jobs on several parties' datasets
    #[command(subcommand)]
    Job(cleanroom::jobs::Command),
    /// Keep files for groups whose keys their administrators cannot read
    #[command(subcommand)]
    Group(group::Command),
    /// Share files so that nobody can tell who wrote one or who reads it
    #[command(subcommand)]
    Share(share::Command),
    /// Total and bill smart meters without showing the supplier a reading
    #[command(subcommand)]
    Meter(meter::Command),
    /// Search the web so that the engine cannot tie a query to you
    #[command(subcommand)]
    Search(search::Command),
    #[command(subcommand)]
    Config(config::Command),
    #[command(subcommand)]
    State(state::Command),
    /// Check saved evidence, or attest a live service
    #[command(subcommand)]
    Attest(attest::Command),
    /// Build and sign enclaves, and trust them
    Enclave(enclave::Args),
    /// Try SGX on this machine, and say what to fix
    Doctor(doctor::Args),
    /// Print a shell's completions for this command
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// The folder, such as ~/.local/share/man/man1
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

fn main() -> ExitCode {
    let Cli { dir: flags::DirFlag { dir }, command } = Cli::parse();
    cloister_cli::run(run(command, &dir))
}

async fn run(command: Command, dir: &Path) -> anyhow::Result<ExitCode> {
    let systems = &systems::built_in();
    match command {
        Command::Demo(args) => demo::run(args, dir).await?,
        Command::Init(args) => init::run(args, dir, systems).await?,
        Command::Serve { args, worker } if worker.apply_to(&args) => {
            compute::worker::serve(args, worker, dir).await?
        }
        Command::Serve { args, .. } => serve::run(args, dir, systems).await?,
        Command::Request(args) => grant::request(args, dir)?,
        Command::Grant(args) => grant::run(args, dir, systems).await?,
        Command::Grants(command) => grants::run(command, dir, systems).await?,
        Command::Revoke(args) => revoke::run(args, dir, systems).await?,
        Command::Status(args) => status::run(args, dir).await?,
        Command::Passphrase(args) => passphrase::run(args)?,
        Command::Pubsub(command) => pubsub::run(command, dir).await?,
        Command::Mapreduce(command) => compute::mapreduce::run(command, dir).await?,
        Command::Stream(command) => compute::stream::run(command, dir).await?,
        Command::Dataset(command) => cleanroom::datasets::run(command).await?,
        Command::Job(command) => cleanroom::jobs::run(command, dir).await?,
        Command::Group(command) => group::run(command, dir).await?,
        Command::Share(command) => share::run(command, dir).await?,
        Command::Meter(command) => meter::run(command, dir).await?,
        Command::Search(command) => search::run(command, dir).await?,
        Command::Config(command) => config::run(command, dir, systems).await?,
        Command::State(command) => state::run(command, dir, systems).await?,
        Command::Attest(command) => return attest::run(command).await,
        Command::Enclave(args) => return enclave::run(args, dir),
        Command::Doctor(args) => return doctor::run(args, dir),
        Command::Completions { shell } => manual::completions(Cli::command(), shell)?,
        Command::Man { out } => manual::pages(Cli::command(), &out)?,
    }
    Ok(ExitCode::SUCCESS)
}
