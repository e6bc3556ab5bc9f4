//! Each system's page, and the README, shows what really happens.

use std::{fs, os::unix::fs::symlink, path::Path};

use super::CHECKOUT;
use crate::transcript::{Terminal, listings};

const PUBSUB: &str = include_str!("../../../docs/pubsub.md");

#[test]
fn the_readme_s_transcript_runs_as_written() {
    let mut terminal = Terminal::new();
    // A subscriber in the background gets nothing from before it has subscribed.
    terminal.repeats = Some("pubsub pub");
    terminal.follow(&listings(include_str!("../../../README.md"))[..1]);
}

#[test]
fn the_transcript_of_pubsub_runs_as_written() {
    Terminal::new().follow(&listings(PUBSUB)[..2]);
}

#[test]
#[ignore = "needs curl"]
fn the_transcript_of_pubsub_over_https_runs_as_written() {
    let mut terminal = Terminal::new();
    terminal.repeats = Some("/publish");
    terminal.follow(&[listings(PUBSUB)[0], listings(PUBSUB.split_once("## HTTPS").unwrap().1)[0]]);
}

#[test]
fn the_transcripts_of_compute_and_lua_run_as_written() {
    let (compute, lua) =
        (include_str!("../../../docs/compute.md"), include_str!("../../../docs/lua.md"));
    let mut terminal = Terminal::new();
    symlink(Path::new(CHECKOUT).join("examples"), terminal.party.path("examples")).unwrap();
    for [before, after] in Vec::from_iter(lua.split("`:\n\n```lua\n")).array_windows() {
        terminal
            .party
            .write(before.rsplit_once('`').unwrap().1, after.split_once("```").unwrap().0);
    }
    terminal.follow(&[listings(compute), listings(lua)].concat());
}

#[test]
fn the_transcript_of_pipelines_runs_as_written() {
    let mut terminal = Terminal::new();
    symlink(Path::new(CHECKOUT).join("examples"), terminal.party.path("examples")).unwrap();
    terminal.follow(&listings(include_str!("../../../docs/pipelines.md")));
}

#[test]
fn the_transcript_of_filters_runs_as_written() {
    Terminal::new().follow(&listings(include_str!("../../../docs/filters.md")));
}

#[test]
fn the_transcript_of_grants_runs_as_written() {
    Terminal::new().follow(&listings(include_str!("../../../docs/grants.md")));
}

#[test]
fn the_transcript_of_changes_runs_as_written() {
    let mut terminal = Terminal::new();
    terminal.is_abridged = true;
    terminal.follow(&listings(include_str!("../../../docs/changes.md")));
}

#[test]
fn the_transcript_of_group_runs_as_written() {
    let mut terminal = Terminal::new();
    terminal.follow(&listings(include_str!("../../../docs/group.md")));
    assert!(!terminal.party.path("new.txt").exists());
}

#[test]
fn each_system_s_page_opens_with_a_transcript() {
    for system in ["pubsub", "compute", "group", "share", "meter", "search", "cleanroom"] {
        let page = fs::read_to_string(format!("{CHECKOUT}/docs/{system}.md")).unwrap();
        assert!(!listings(page.split_once("\n## ").unwrap().0).is_empty(), "{system}");
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let root = Path::new(CHECKOUT);
    let folders = ["docs", "docs/performance"].map(|name| fs::read_dir(root.join(name)).unwrap());
    let docs = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages =
        docs.chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root.join(name)));
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages.filter(|path| path.extension().is_some_and(|end| end == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        let targets = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            links += 1;
            if !file.exists() || !(heading.is_empty() || has_heading(&file, heading)) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(links > 50 && broken.is_empty(), "{broken:#?}");
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap();
    let mut headings = text.lines().filter(|line| line.starts_with('#')).map(|heading| {
        let heading = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    });
    text.contains(&format!("<a id=\"{anchor}\">")) || headings.any(|heading| heading == anchor)
}
