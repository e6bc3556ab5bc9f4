//! Development tasks, run as `cargo xtask TASK`.

mod dist;
mod notices;
mod packages;
mod report;
mod simulate;
mod topics;
mod workspace;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

const USAGE: &str = "\
Usage: cargo xtask check-enclaves [CRATE]
       cargo xtask check-packages
       cargo xtask dist [--binary FILE] [--out DIR]
       cargo xtask report
       cargo xtask simulate [--seeds N] [--first SEED] [--scenario NAME]
       cargo xtask simulate --seed SEED
       cargo xtask topics [--check]

check-enclaves links each enclave crate without std or the SDK, and scans it for instructions that
fault in SGX. It prints the libraries, which it leaves in target/freestanding.

check-packages runs `cargo package` on every crate that can be published, and checks that what the
packages hold compiles with no other file of this checkout.

dist builds the command with every engine, or takes the one given, and packs it with its man pages,
completions, systemd unit, manual and licences. It prints the archive, by default in target/dist.

report puts the results of `cargo bench`, with plots, and the size of each enclave's code into
docs/performance. A section with no result in target/bench keeps its figures.

simulate runs the fault simulator with N seeds, by default 100 from 0, and prints which faults and
states they reached. With --seed it replays one run, and prints its trace.

topics derives the built-in topics of `cloister search` from the WordNet in $WNSEARCHDIR, or else
from that of Debian's wordnet-base. With --check it only says whether they are up to date.";

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["check-enclaves"] => check_enclaves(None),
        ["check-enclaves", name] if !name.starts_with('-') => check_enclaves(Some(name)),
        ["check-packages"] => packages::check(),
        ["dist"] => dist::run(None, None),
        ["dist", "--binary", binary] => dist::run(Some(binary), None),
        ["dist", "--out", out] => dist::run(None, Some(out)),
        ["dist", "--binary", binary, "--out", out] | ["dist", "--out", out, "--binary", binary] => {
            dist::run(Some(binary), Some(out))
        }
        ["report"] => report::run(),
        ["simulate", ref flags @ ..] if let Some(variables) = simulate::variables(flags) => {
            simulate::run(variables)
        }
        ["topics"] => topics(false),
        ["topics", "--check"] => topics(true),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let outcome = outcome.inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn check_enclaves(wanted: Option<&str>) -> Result<()> {
    for library in cloister_build::check_enclaves(Path::new("."), wanted)? {
        println!("ok {}", library.display());
    }
    Ok(())
}

fn topics(check: bool) -> Result<()> {
    let wordnet = std::env::var_os("WNSEARCHDIR").unwrap_or("/usr/share/wordnet".into());
    topics::run(Path::new(&wordnet), check)
}
