//! What every benchmark shares: running its sections, timing, and the tables, targets and plots
//! that a section prints and records for `cargo xtask report`.

#![allow(dead_code, reason = "each benchmark uses a part")]

#[path = "report/record.rs"]
mod record;
#[path = "report/running.rs"]
mod running;
#[path = "report/timing.rs"]
mod timing;

use std::path::PathBuf;
use std::time::Duration;

use cloister_host::{Backend, ServerOptions};
use running::record;
#[allow(unused_imports, reason = "each benchmark uses a part")]
pub use {
    running::{block_on, progress, run, run_with_criterion},
    timing::{cycle, measure, seconds},
};

/// Whether `CLOISTER_BENCH=full` asks for the long sizes. A section that never asks has one size.
pub fn is_full() -> bool {
    let is_full = running::is_full();
    record().size = if is_full { record::Size::Full } else { record::Size::Default };
    is_full
}

/// How long a rate is counted at a time.
pub fn spell() -> Duration {
    Duration::from_millis(if is_full() { 1000 } else { 500 })
}

/// A file or folder of `../shared/data`, if it is there.
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(path);
    path.exists().then_some(path)
}

/// Says that the section runs on real data, such as "256,623 daily quotes".
pub fn real(what: &str) {
    data(format!("real data ({what})"));
}

/// Says that the section runs on generated data, such as "quotes".
pub fn generated(what: &str) {
    data(format!("generated data ({what})"));
}

fn data(source: String) {
    let sources = &mut record().data;
    if !sources.contains(&source) {
        println!("\nOn {source}");
        sources.push(source);
    }
}

/// Says what the section is compared with in the same run, such as "a linear scan".
pub fn baseline(what: &str) {
    record().baseline = what.into();
}

/// Says what the paper found, where no single target holds the figure.
pub fn paper(found: &str) {
    record().paper = found.into();
}

/// An outside program, if it is installed. Debian keeps servers off an ordinary user's PATH.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// A sentence that goes with the section's tables.
pub fn note(text: &str) {
    println!("\n{text}");
    record().blocks.push(record::Block::Note(text.into()));
}

/// Says what could not be measured, and why: "NATS: `nats-server` is not installed".
pub fn not_measured(why: &str) {
    println!("\nNot measured: {why}");
    record().missing.push(why.into());
}

/// The `enclaves.toml` that `CLOISTER_ENCLAVES` names. A section that asks must run its servers on
/// the `sgx` backend if there is one; all others are recorded as `native`.
pub fn enclaves() -> Option<PathBuf> {
    let manifest = std::path::absolute(std::env::var_os("CLOISTER_ENCLAVES")?).unwrap();
    let listed = cloister_build::Manifest::read(&manifest)
        .unwrap_or_else(|error| panic!("CLOISTER_ENCLAVES: {error}"));
    record().backend = match listed.enclaves.values().any(|enclave| enclave.simulated) {
        true => record::Backend::Simulator,
        false => record::Backend::Hardware,
    };
    Some(manifest)
}

/// Whether [`enclaves`] chose enclaves that are built for hardware.
pub fn is_on_hardware() -> bool {
    record().backend == record::Backend::Hardware
}

/// For a server on the backend that [`enclaves`] chooses.
pub fn options() -> ServerOptions {
    let mut options = ServerOptions::default();
    if let Some(manifest) = enclaves() {
        (options.backend, options.enclaves) = (Backend::Sgx, Some(manifest));
    }
    options
}

pub fn median(figures: &[f64]) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// A number with three significant digits, or all its whole ones.
pub fn figure(x: f64) -> String {
    if x >= 999.5 && x.is_finite() {
        return count(x.round() as usize);
    }
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|&&limit| x < limit).count().min(2);
    format!("{x:.decimals$}")
}

/// A time in the unit that suits it.
pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) =
        units.into_iter().find(|&(scale, _)| seconds >= scale).unwrap_or((1e-9, "ns"));
    format!("{} {unit}", figure(seconds / scale))
}

/// A whole number with its thousands marked.
pub fn count(n: usize) -> String {
    let digits = n.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Bytes of memory, in MiB.
pub fn mebibytes(bytes: usize) -> String {
    format!("{} MiB", figure(bytes as f64 / f64::from(1 << 20)))
}

/// Rows of text, printed as a Markdown table with the first column on the left.
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self(vec![headings.iter().map(|&heading| heading.into()).collect()])
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut cells: Vec<String> = cells.into_iter().collect();
        assert!(cells.len() <= self.0[0].len(), "{cells:?} has more cells than there are headings");
        cells.resize(self.0[0].len(), String::new());
        self.0.push(cells);
    }

    /// Prints and records it, unless criterion has left out a measurement of the section.
    pub fn print(&self, title: &str) {
        if running::is_incomplete() {
            return;
        }
        self.show(title);
        record().blocks.push(record::Block::Table { title: title.into(), rows: self.0.clone() });
    }

    fn show(&self, title: &str) {
        let width = |column: usize| {
            self.0.iter().map(|row| row[column].chars().count()).fold(3, usize::max)
        };
        let widths: Vec<usize> = (0..self.0[0].len()).map(width).collect();
        let rule: Vec<String> = widths.iter().map(|&width| "-".repeat(width)).collect();
        println!("\n{title}\n");
        for row in [&self.0[0], &rule].into_iter().chain(&self.0[1..]) {
            print!("| {:<1$} |", row[0], widths[0]);
            for (cell, &width) in row.iter().zip(&widths).skip(1) {
                print!(" {cell:>width$} |");
            }
            println!();
        }
    }
}

/// Lines through measured points. The report draws it, with logarithmic axes where they suit.
pub struct Plot(record::Plot);

impl Plot {
    pub fn new(title: &str, x: &str, y: &str) -> Self {
        Self(record::Plot { title: title.into(), x: x.into(), y: y.into(), lines: Vec::new() })
    }

    pub fn point(&mut self, line: &str, x: f64, y: f64) {
        if running::is_incomplete() {
            return;
        }
        assert!(x.is_finite() && y.is_finite(), "{line} has the point ({x}, {y})");
        match self.0.lines.iter_mut().find(|(name, _)| name == line) {
            Some((_, points)) => points.push((x, y)),
            None => self.0.lines.push((line.into(), vec![(x, y)])),
        }
    }

    pub fn record(self) {
        record().blocks.push(record::Block::Plot(self.0));
    }
}

/// The targets that a section has measured. A miss is reported, and is not an error.
#[derive(Default)]
pub struct Targets(Vec<record::Target>);

impl Targets {
    pub fn at_least(&mut self, what: &str, wanted: f64, measured: f64) {
        self.add(what, '≥', wanted, measured, measured >= wanted);
    }

    pub fn at_most(&mut self, what: &str, wanted: f64, measured: f64) {
        self.add(what, '≤', wanted, measured, measured <= wanted);
    }

    /// Puts the paper's figure beside the last target.
    pub fn paper(&mut self, figure: &str) {
        self.0.last_mut().expect("a target comes first").paper = figure.into();
    }

    fn add(&mut self, what: &str, sign: char, wanted: f64, measured: f64, met: bool) {
        // A near miss must not be rounded into its target.
        let is_near = !met && figure(measured) == figure(wanted);
        let measured = if is_near { format!("{measured:.4}") } else { figure(measured) };
        let wanted = if wanted >= 1e3 { figure(wanted) } else { wanted.to_string() };
        let (what, wanted) = (what.into(), format!("{sign} {wanted}"));
        self.0.push(record::Target { what, wanted, measured, met, paper: String::new() });
    }

    fn show(&self) {
        let mut table = Table::new(&["target", "wanted", "measured", "result", "the paper"]);
        for target in self.0.iter().cloned() {
            let result = if target.met { "met" } else { "MISSED" };
            table.row([target.what, target.wanted, target.measured, result.into(), target.paper]);
        }
        if !self.0.is_empty() {
            table.show("Targets");
        }
    }
}
