//! `cloister revoke`: voids a name's grants in the live services.

use std::path::Path;

use cloister_client::Error;
use cloister_host::System;
use serde_json::json;

use crate::{
    flags::{GrantorFlags, usage, with_rules},
    output::Format,
};

/// As the owner: void a client's grants in the live services
///
/// It fails unless every system and router that could serve the name holds the revocation.
#[derive(clap::Args)]
pub struct Args {
    /// The client's name
    name: String,
    /// Tell only this system; may repeat [default: each in which the name has had a role]
    #[arg(long, value_name = "NAME")]
    system: Vec<String>,
    /// Reach the one system here, not where cloister.toml says
    #[arg(long, value_name = "ADDR")]
    address: Option<String>,
    #[command(flatten)]
    grantor: GrantorFlags,
    #[command(flatten)]
    format: Format,
}

/// Runs `revoke` for the deployment in `dir`, under the rules that `systems` declare.
pub async fn run(args: Args, dir: &Path, systems: &[System]) -> anyhow::Result<()> {
    let owner = with_rules(args.grantor.load(dir)?, systems);
    let outcome = match (args.address.as_deref(), &args.system[..]) {
        (None, []) => owner.revoke(&args.name).await,
        (Some(_), [] | [_, _, ..]) => usage("--address needs one --system"),
        (address, systems) => owner.revoke_in(&args.name, systems, address).await,
    };
    let revoked = match &outcome {
        Ok(revoked) | Err(Error::NotRevoked { revoked, .. }) => &revoked[..],
        Err(_) => &[],
    };
    let printed = revoked.iter().try_for_each(|system| {
        let words = format!("revoked {} in {system}", args.name);
        args.format.print(words, json!({ "name": args.name, "system": system }))
    });
    // A closed pipe counts as success, so it must not hide a failed revocation.
    outcome?;
    Ok(printed?)
}
