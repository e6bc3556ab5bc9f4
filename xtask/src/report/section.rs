//! A section's record as Markdown.

use std::collections::BTreeMap;

use super::plot;
use super::record::{Backend, Block, Record, Target};
use crate::Result;

/// A folder of `docs`. The pages that show plots are in another, beside it.
pub const PLOTS: &str = "plots";

/// Adds its plots to `plots`, by file name.
pub fn render(name: &str, record: &Record, plots: &mut BTreeMap<String, String>) -> Result<String> {
    let (mut parts, mut drawn) = (vec![origin(record)?], 0);
    for block in &record.blocks {
        parts.push(match block {
            Block::Table { title, rows } => format!("{title}:\n\n{}", table(rows)),
            Block::Note(text) => text.clone(),
            Block::Plot(plot) => {
                drawn += 1;
                let file = format!("{}-{drawn}.svg", name.replace(' ', "-"));
                let link = format!("![{}](../{PLOTS}/{file})", plot.title);
                plots.insert(file, plot::draw(plot)?);
                link
            }
        });
    }
    if !record.targets.is_empty() {
        parts.push(measures(&record.targets));
    }
    parts.extend(record.missing.iter().map(|why| format!("**Not measured:** {why}.")));
    Ok(parts.join("\n\n"))
}

/// Where the figures come from, and what stands beside them.
fn origin(record: &Record) -> Result<String> {
    let ended = chrono::DateTime::from_timestamp(record.ended.try_into()?, 0);
    let day = ended.ok_or("a result has an impossible time")?.date_naive();
    let backend = match record.backend {
        Backend::Native => "the `native` backend",
        Backend::Simulator => "the `sgx` backend in Intel's simulator",
        Backend::Hardware => "the `sgx` backend on hardware",
    };
    let mut text = format!("> `{}`, {day}: {}; {backend}", record.command, record.machine);
    if !record.data.is_empty() {
        text += &format!("; {}", record.data.join(" and "));
    }
    text += ".";
    for (label, what) in [("Baseline", &record.baseline), ("The paper", &record.paper)] {
        if !what.is_empty() {
            text += &format!("\n> {label}: {what}.");
        }
    }
    Ok(text)
}

/// The manual gives what was measured for each target. Only the benchmark prints what was wanted.
fn measures(targets: &[Target]) -> String {
    let width = if targets.iter().all(|target| target.paper.is_empty()) { 2 } else { 3 };
    let cells = targets.iter().map(|target| [&*target.what, &target.measured, &target.paper]);
    let rows = [["measure", "result", "the paper"]].into_iter().chain(cells);
    table(&Vec::from_iter(rows.map(|row| row.map(String::from)[..width].to_vec())))
}

/// The first row has the headings. Columns of numbers are set to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    let Some((headings, body)) = rows.split_first() else { return String::new() };
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().map(|cell| cell.replace('|', "\\|")).collect();
        format!("| {} |", cells.join(" | "))
    };
    let align = |column: usize| {
        let mut cells = body.iter().filter_map(|row| row.get(column));
        if cells.any(|cell| cell.starts_with(|c: char| c.is_alphabetic() || "`[".contains(c))) {
            "---|"
        } else {
            "--:|"
        }
    };
    let rule = format!("|{}", String::from_iter((0..headings.len()).map(align)));
    Vec::from_iter([line(headings), rule].into_iter().chain(body.iter().map(line))).join("\n")
}
