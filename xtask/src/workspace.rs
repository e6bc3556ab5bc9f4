//! What cargo knows of the workspace, and running programs in it.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::Deserialize;

use crate::Result;

/// The workspace round the current folder, with all features on.
#[derive(Deserialize)]
pub struct Workspace {
    #[serde(rename = "workspace_root")]
    pub root: PathBuf,
    #[serde(rename = "target_directory")]
    pub target: PathBuf,
    /// Its own, and all that they depend on.
    pub packages: Vec<Package>,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub license: Option<String>,
    pub manifest_path: PathBuf,
    pub metadata: serde_json::Value,
    /// None for the workspace's own.
    pub source: Option<String>,
    /// The registries that may take it, if not all.
    pub publish: Option<Vec<String>>,
}

impl Workspace {
    pub fn read() -> Result<Self> {
        let arguments = "metadata --format-version=1 --locked --all-features --filter-platform";
        Ok(serde_json::from_str(&output(cargo(arguments).arg("host-tuple"))?)?)
    }
}

/// The cargo that runs this task, with these words as its first arguments.
pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(arguments.split(' '));
    // `cargo run` has set these for this task. ring's build script watches them, so ring and all that
    // uses it would be built again, now and at the next plain `cargo`.
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_own =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    names.filter(is_own).for_each(|name| _ = command.env_remove(name));
    command
}

/// Runs a program that must succeed, and gives its stdout.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program} ended with {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
