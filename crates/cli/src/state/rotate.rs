//! `cloister state rotate`: the owner has a running service replace its root key.

use std::{path::Path, time::Duration};

use cloister_attest::time::rfc3339;
use cloister_client::{Owner, RotateOptions, Rotation};
use serde_json::{Value, json};
use tracing::warn;

use crate::{flags::duration, output::Format};

#[derive(clap::Args)]
pub struct Args {
    /// The system whose key to replace
    system: String,
    /// For how long clients that saved the old CA still accept the service, such as 12h; 0 ends that now
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = overlap)]
    ca_overlap: Duration,
    /// Go on without the replicas that cannot be reached, which then lack the new key
    #[arg(long)]
    skip_unreachable: bool,
    /// Reach the service here, not where cloister.toml says: HOST:PORT or https://HOST:PORT
    #[arg(long, value_name = "ADDR")]
    address: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub async fn run(self, dir: &Path) -> anyhow::Result<()> {
        let mut options = RotateOptions::default();
        (options.ca_overlap, options.skip_unreachable) = (self.ca_overlap, self.skip_unreachable);
        options.address = self.address;
        let (system, rotation) =
            (&self.system, Owner::load(dir)?.rotate(&self.system, &options).await?);
        Ok(self.format.print(describe(system, &rotation, true), to_json(system, &rotation))?)
    }
}

pub(crate) fn to_json(system: &str, rotation: &Rotation) -> Value {
    json!({
        "system": system, "generation": rotation.generation, "service_key": rotation.service_key,
        "ca_overlap_until": rfc3339(rotation.ca_overlap_until),
        "secrets_to_replace": rotation.secrets_to_replace, "skipped": rotation.skipped,
        "has_old_witness": rotation.has_old_witness,
    })
}

/// What a rotation did, and what is left to do. It warns of what still has the old key.
pub(crate) fn describe(system: &str, rotation: &Rotation, is_new: bool) -> String {
    for address in &rotation.skipped {
        warn!(
            "{address} lacks the new key; see \"Rotate keys\" in the operations guide before it serves"
        );
    }
    if rotation.has_old_witness {
        warn!(
            "the witness is of an older release, and still accepts the old key; upgrade it, and restart `{system}`"
        );
    }
    let Rotation { generation, service_key, ca_overlap_until, .. } = rotation;
    let which = if is_new { "a new root key" } else { "this root key" };
    let mut lines = vec![
        format!("{system} has {which}: generation {generation}, service key {service_key:.16}"),
        format!(
            "a saved CA works until {}; save the new one with `cloister attest fetch --save-ca`",
            rfc3339(*ca_overlap_until)
        ),
        "make a new backup, and have each spare machine join again".into(),
    ];
    lines.extend(rotation.secrets_to_replace.iter().cloned());
    lines.join("\n")
}

fn overlap(text: &str) -> anyhow::Result<Duration> {
    match text.trim_end_matches(['s', 'm', 'h', 'd', 'w', 'y']) {
        "0" => Ok(Duration::ZERO),
        _ => duration(text),
    }
}
