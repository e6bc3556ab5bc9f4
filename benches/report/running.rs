//! Runs the sections that the command line names, and writes a results file for each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};
use std::{env, fs, process};

use super::Targets;
use super::record::{Backend, Record, Size, VERSION};

pub(super) const BENCH: &str = env!("CARGO_CRATE_NAME");

/// Criterion's flags that are followed by a value.
const VALUED_FLAGS: &str = "-b --baseline --baseline-lenient -c --color --confidence-level --format \
    --load-baseline --measurement-time --noise-threshold --nresamples --output-format \
    --plotting-backend --profile-time --sample-size -s --save-baseline --significance-level \
    --warm-up-time";

/// Whether criterion has left out a measurement of the section that is running.
static IS_INCOMPLETE: AtomicBool = AtomicBool::new(false);

/// Runs those of `sections` that the command line names, or all if it names none or the benchmark.
/// One that panics is not recorded, and fails the benchmark once the others have run.
pub fn run(sections: &[&'static str], work: impl FnMut(&'static str, &mut Targets)) {
    run_with_criterion(&[], sections, work);
}

/// The same where the sections `timed` use [`measure`](super::measure). A name that is no section is
/// then criterion's filter for those.
pub fn run_with_criterion(
    timed: &[&'static str],
    others: &[&'static str],
    mut work: impl FnMut(&'static str, &mut Targets),
) {
    is_full();
    let (names, flags) = arguments();
    if !timed.is_empty() && names.len() > 1 && !flags.iter().any(|flag| flag == "--list") {
        run_each_alone(&names, &flags);
    }
    let (mut all, mut failed) = (Targets::default(), Vec::new());
    for section in chosen(timed, others, &names) {
        IS_INCOMPLETE.store(false, Relaxed);
        *record() = Record { bench: BENCH.into(), section: section.into(), ..Record::default() };
        println!("\n## {BENCH}: {section}");
        let (start, mut targets) = (Instant::now(), Targets::default());
        if catch_unwind(AssertUnwindSafe(|| work(section, &mut targets))).is_err() {
            failed.push(section);
            continue;
        }
        if is_incomplete() {
            progress("not recorded, as only a part was measured");
            continue;
        }
        let seconds = start.elapsed().as_secs();
        let paper = record().paper.clone();
        if !paper.is_empty() {
            println!("\nThe paper: {paper}");
        }
        progress(&format!("took {seconds} s"));
        all.0.extend(targets.0.iter().cloned());
        save(Record { seconds, targets: targets.0, ..record().clone() });
    }
    all.show();
    if !failed.is_empty() {
        eprintln!("error: these sections of {BENCH} failed: {}", failed.join(", "));
        process::exit(1);
    }
}

/// Runs a section that is `async`, on one thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Tells stderr what a long section is doing.
pub fn progress(what: &str) {
    let section = record().section.clone();
    eprintln!("[{BENCH} {section}] {what}");
}

/// The record of the section that is running.
pub(super) fn record() -> MutexGuard<'static, Record> {
    static RECORD: LazyLock<Mutex<Record>> = LazyLock::new(Mutex::default);
    RECORD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn is_full() -> bool {
    match env::var_os("CLOISTER_BENCH") {
        Some(size) if size == "full" => true,
        Some(size) if !size.is_empty() && size != "default" => {
            eprintln!("error: CLOISTER_BENCH is {size:?}; it may be `full` or `default`");
            process::exit(2)
        }
        _ => false,
    }
}

pub(super) fn is_incomplete() -> bool {
    IS_INCOMPLETE.load(Relaxed)
}

pub(super) fn set_incomplete() {
    IS_INCOMPLETE.store(true, Relaxed);
}

/// The names on the command line, and the flags with their values.
fn arguments() -> (Vec<String>, Vec<String>) {
    let mut is_value = false;
    env::args().skip(1).partition(|arg| {
        let is_name = !is_value && !arg.starts_with('-');
        is_value = VALUED_FLAGS.split(' ').any(|flag| flag == arg);
        is_name
    })
}

/// Criterion reads the command line itself and takes one name, so each gets a process of its own.
fn run_each_alone(names: &[String], flags: &[String]) -> ! {
    let program = env::current_exe().expect("the benchmark has a path");
    let fails = |name: &&String| {
        let status = process::Command::new(&program).arg(name).args(flags).status();
        !status.expect("the benchmark can start itself").success()
    };
    process::exit((names.iter().filter(fails).count() > 0).into())
}

/// `cargo bench -- NAME` passes the name to every benchmark, so one that lacks it is not an error.
fn chosen(timed: &[&'static str], others: &[&'static str], names: &[String]) -> Vec<&'static str> {
    let sections = [timed, others].concat();
    if env::args().any(|arg| arg == "--list") {
        sections.iter().for_each(|section| println!("{section}: benchmark"));
        return Vec::new();
    }
    let is_named = |section: &&str| names.iter().any(|name| name == section || name == BENCH);
    let chosen: Vec<_> =
        sections.iter().copied().filter(|s| names.is_empty() || is_named(s)).collect();
    if !chosen.is_empty() {
        return chosen;
    }
    eprintln!("{BENCH} has no section {}; it has: {}", names.join(" or "), sections.join(", "));
    if !timed.is_empty() {
        eprintln!("so this is criterion's filter for the measurements of: {}", timed.join(", "));
    }
    timed.into()
}

fn save(mut record: Record) {
    let size = if record.size == Size::Full { "CLOISTER_BENCH=full " } else { "" };
    let backend = match record.backend {
        Backend::Native => "",
        _ => "CLOISTER_ENCLAVES=enclaves/enclaves.toml ",
    };
    record.command = format!("{size}{backend}cargo bench --bench {BENCH} -- {}", record.section);
    record.ended = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    (record.version, record.machine) = (VERSION, machine());
    // The figures of an unoptimised build must not reach the report.
    let folder = if cfg!(debug_assertions) { "bench-unoptimised" } else { "bench" };
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(folder);
    let size = if record.size == Size::Full { "-full" } else { "" };
    let file = folder.join(format!("{BENCH}-{}{size}.json", record.section));
    fs::create_dir_all(&folder)
        .and_then(|()| fs::write(&file, serde_json::to_vec(&record)?))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", file.display()));
}

fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
        Some(value.trim().to_owned())
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or_else(|| env::consts::ARCH.into());
    let is_virtual =
        field("/proc/cpuinfo", "flags").is_some_and(|flags| flags.contains("hypervisor"));
    let kib =
        field("/proc/meminfo", "MemTotal").and_then(|kb| kb.strip_suffix(" kB")?.parse().ok());
    let memory = kib.map(|kib: f64| format!(", {:.0} GiB", kib / f64::from(1 << 20)));
    let kind = if is_virtual { "virtual " } else { "" };
    format!("{cores} {kind}cores of {cpu}{}", memory.unwrap_or_default())
}
