//! `cloister dataset`: a provider's tables.

use std::path::PathBuf;

use cloister_cleanroom::{Column, Dataset, Room};
use cloister_cli::{
    flags::ProfileFlags,
    output::{Format, counted},
};
use cloister_records::{Table, TableFlags};
use serde_json::json;
use tracing::{info, warn};

use super::{connect, party_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// As a provider: seal a table and store it, in place of any dataset of that name
    ///
    /// Every analyst can see the names and types of its columns.
    Put {
        /// What analysts call it, after your name and a slash
        name: String,
        /// CSV, TSV, JSON Lines or Parquet; `-` is stdin
        file: PathBuf,
        #[command(flatten)]
        profile: ProfileFlags,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        table: Box<TableFlags>,
    },
    /// List datasets with their columns: all for an analyst, and its own for a provider
    Ls {
        #[command(flatten)]
        profile: ProfileFlags,
        #[command(flatten)]
        format: Format,
    },
    /// As a provider: delete a dataset, which ends all use of it
    Rm {
        /// The name that it was put under
        name: String,
        #[command(flatten)]
        profile: ProfileFlags,
    },
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Put { name, file, profile, format, table } => {
            let room = connect(&profile).await?;
            let table = Table::open(file, &table.options())?;
            tell_trust(&room)?;
            let (before, new) = (room.datasets().await?, room.put(&name, table).await?);
            print(&new, &format)?;
            if before.iter().any(|old| old.provider == new.provider && old.name == new.name) {
                info!(
                    "it takes the place of the earlier version, whose jobs must be proposed again"
                );
            }
            info!(
                "analysts see these columns; tell the other parties that you are {}",
                room.party()
            );
        }
        Command::Ls { profile, format } => {
            let datasets = connect(&profile).await?.datasets().await?;
            datasets.iter().try_for_each(|dataset| print(dataset, &format))?;
        }
        Command::Rm { name, profile } => {
            connect(&profile).await?.remove_dataset(&name).await?;
            info!("removed the dataset {name}");
        }
    }
    Ok(())
}

/// Says who could get at a dataset's key, apart from the jobs that its provider approves.
fn tell_trust(room: &Room) -> anyhow::Result<()> {
    let configuration = room.profile().configuration("cleanroom")?;
    if configuration.simulated {
        warn!("this deployment is simulated: whoever runs a server can read the dataset");
    } else if let Some(recovery) = configuration.recovery {
        let (threshold, holders) = (recovery.threshold, recovery.holders.len());
        info!(
            "any {threshold} of this clean room's {holders} share holders can recover its keys; \
             `cloister attest fetch` shows who they are"
        );
    }
    Ok(())
}

fn print(dataset: &Dataset, format: &Format) -> std::io::Result<()> {
    let Dataset { provider, name, version, columns, rows, .. } = dataset;
    // Another party has chosen these names.
    let in_words =
        |Column { name, kind }: &Column| format!("{} {}", name.escape_debug(), kind.name());
    let in_json = |Column { name, kind }: &Column| json!({ "name": name, "type": kind.name() });
    let size = rows.map(|rows| format!(", {}", counted(rows, "row"))).unwrap_or_default();
    let words = Vec::from_iter(columns.iter().map(in_words)).join(", ");
    format.print(
        format_args!("{}/{name}, version {version:.16}{size}: {words}", provider.name),
        json!({
            "provider": party_json(provider), "name": name, "version": version, "rows": rows,
            "columns": Vec::from_iter(columns.iter().map(in_json)),
        }),
    )
}
