//! The commands that every Cloister service has: `init`, `serve`, `status`, `config`, `state`, and
//! those for grants and keys. None of this runs in an enclave.
//!
//! One call of [`main`] gives a program all of them, beside its own:
//!
//! ```no_run
//! # use std::{path::Path, process::ExitCode};
//! use cloister_cli::{System, flags::ProfileFlags};
//!
//! #[derive(clap::Subcommand)]
//! enum Command {
//!     /// Show who this profile is for
//!     Whoami(ProfileFlags),
//! }
//!
//! # fn start<Auction: cloister_runtime::Service>() -> ExitCode {
//! let auction = System::of::<Auction>().with_roles(&["bidder"]);
//! cloister_cli::main(&[auction], async |Command::Whoami(flags), _: &Path| {
//!     println!("{:?}", flags.load("auction")?.grant());
//!     Ok(())
//! })
//! # }
//! ```
//!
//! A program that arranges its commands differently takes each from its module, and calls [`run`].

#![forbid(unsafe_code)]

pub mod config;
pub mod flags;
pub mod grant;
pub mod grants;
pub mod init;
pub mod output;
pub mod passphrase;
pub mod platforms;
pub mod progress;
pub mod revoke;
pub mod serve;
pub mod state;
pub mod status;
pub mod stop;
pub mod sync;

use std::{path::Path, process::ExitCode};

pub use anyhow::Result;
use clap::{Parser, Subcommand};
pub use cloister_host::System;

/// A Cloister service.
#[derive(Parser)]
#[command(name = "")]
struct Program<Own: Subcommand> {
    #[command(flatten)]
    dir: flags::DirFlag,
    #[command(subcommand)]
    command: Command<Own>,
}

#[derive(Subcommand)]
enum Command<Own: Subcommand> {
    #[command(flatten)]
    Own(Own),
    Init(init::Args),
    Serve(serve::Args),
    Request(grant::RequestArgs),
    Grant(grant::Args),
    #[command(subcommand)]
    Grants(grants::Command),
    Revoke(revoke::Args),
    Status(status::Args),
    Passphrase(passphrase::Args),
    #[command(subcommand)]
    Config(config::Command),
    #[command(subcommand)]
    State(state::Command),
}

/// The whole of a program for `systems`. It parses the command line, and passes the program's own
/// commands to `own` with the deployment's folder.
pub fn main<Own: Subcommand>(
    systems: &[System],
    own: impl AsyncFnOnce(Own, &Path) -> Result<()>,
) -> ExitCode {
    let Program { dir: flags::DirFlag { dir }, command } = Program::parse();
    run(async {
        match command {
            Command::Own(command) => own(command, &dir).await?,
            Command::Init(args) => init::run(args, &dir, systems).await?,
            Command::Serve(args) => serve::run(args, &dir, systems).await?,
            Command::Request(args) => grant::request(args, &dir)?,
            Command::Grant(args) => grant::run(args, &dir, systems).await?,
            Command::Grants(command) => grants::run(command, &dir, systems).await?,
            Command::Revoke(args) => revoke::run(args, &dir, systems).await?,
            Command::Status(args) => status::run(args, &dir).await?,
            Command::Passphrase(args) => passphrase::run(args)?,
            Command::Config(command) => config::run(command, &dir, systems).await?,
            Command::State(command) => state::run(command, &dir, systems).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Runs a command to its end, with notices on stderr. An error is printed, and gives status 1.
pub fn run(command: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    output::log_to_stderr();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command);
        // A thread that waits for stdin must not keep the command from ending.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| output::fail(&error))
}
