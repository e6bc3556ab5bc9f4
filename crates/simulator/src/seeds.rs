//! Runs a scenario once for each seed, and reports on the runs.
//!
//! Each run has a process to itself, in which the test runs again. Libraries keep counters for the
//! life of a process, and tokio's decide the order of `select!`, so only a fresh one repeats exactly.

use std::{
    collections::BTreeMap,
    env, fmt, fs,
    hash::Hasher,
    panic,
    path::Path,
    process::{Command, Output, exit},
    sync::Mutex,
    thread,
    time::Duration,
};

use tokio::{runtime, task::LocalSet, time::timeout};

use crate::{os, run};

/// Has a test replay one seed.
const REPLAY: &str = "CLOISTER_SEED";
/// Tells a test that its process is one run's.
const RUN: &str = "CLOISTER_SIMULATOR_RUN";
const SIMULATED_LIMIT: Duration = Duration::from_secs(20 * 60);
/// A run takes a fraction of a second, unless a task loops without waiting.
const REAL_LIMIT: Duration = Duration::from_secs(300);
/// No more seeds are tried after this many have failed.
const MAX_FAILURES: usize = 20;
const SHOWN_LINES: usize = 40;

/// What the runs of [`check`] came across.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Each run's seed, and a hash of every byte that its hosts and stores handled.
    pub runs: Vec<(u64, u64)>,
    /// How many runs had each fault, and [reached](crate::reach) each state.
    pub reached: BTreeMap<String, u64>,
}

/// Runs `scenario` once for each seed, on all cores, and prints the report. Call it once, from a `#[test]`.
///
/// With `CLOISTER_SEED=N` in the environment it runs only that seed, and prints the whole trace.
///
/// # Panics
/// If a run fails. The message has the seed, the cause and the end of the trace.
pub fn check(
    seeds: impl IntoIterator<Item = u64>,
    scenario: impl AsyncFnOnce() + Send + 'static,
) -> Report {
    let number = |name| env::var(name).ok().map(|seed| seed.parse().expect("a seed is a number"));
    if let Some(seed) = number(RUN) {
        run_and_exit(seed, scenario);
    }
    let test = thread::current().name().expect("only a #[test] can call `check`").to_owned();
    let replayed = number(REPLAY);
    let seeds = replayed.map_or_else(|| Vec::from_iter(seeds), |seed| vec![seed]);
    let (seeds, outcomes) = (Mutex::new(seeds.into_iter()), Mutex::new(Outcomes::default()));
    let next = || {
        seeds
            .lock()
            .unwrap()
            .next()
            .filter(|_| outcomes.lock().unwrap().failures.len() < MAX_FAILURES)
    };
    let work = || {
        while let Some(seed) = next() {
            let mut command = Command::new(env::current_exe().expect("the test has a program"));
            command
                .args(["--exact", &test, "--include-ignored", "--nocapture"])
                .env(RUN, seed.to_string());
            // The object store's client would read credentials from these.
            env::vars_os()
                .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
                .for_each(|(name, _)| _ = command.env_remove(name));
            let output = command.output().expect("the test can run again");
            if replayed.is_some() {
                print!("{}", String::from_utf8_lossy(&output.stderr));
            }
            outcomes.lock().unwrap().add(seed, &output);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from))
            .for_each(|_| _ = scope.spawn(work))
    });
    let Outcomes { mut report, failures } = outcomes.into_inner().unwrap();
    report.runs.sort_unstable();
    println!("{report}");
    if let Some((first, trace)) = failures.first_key_value() {
        let causes = failures.iter().map(|(seed, trace)| {
            format!("seed {seed}: {}\n", trace.last().map_or("", |cause| cause))
        });
        let shown = if replayed.is_some() { 0 } else { SHOWN_LINES.min(trace.len()) };
        let end = trace[trace.len() - shown..].join("\n");
        panic!("{end}\n\n{}replay one with {REPLAY}={first}", String::from_iter(causes));
    }
    report
}

#[derive(Default)]
struct Outcomes {
    report: Report,
    /// The trace of each seed that failed. Its last line is the cause.
    failures: BTreeMap<u64, Vec<String>>,
}

impl Outcomes {
    fn add(&mut self, seed: u64, output: &Output) {
        let mut fingerprint = None;
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            match line.split_once('\t') {
                Some(("reached", state)) => {
                    *self.report.reached.entry(state.into()).or_default() += 1
                }
                Some(("fingerprint", hash)) => fingerprint = hash.parse().ok(),
                _ => {}
            }
        }
        self.report.runs.push((seed, fingerprint.unwrap_or(0)));
        if !output.status.success() || fingerprint.is_none() {
            let mut trace =
                Vec::from_iter(String::from_utf8_lossy(&output.stderr).lines().map(String::from));
            trace.extend(
                fingerprint
                    .is_none()
                    .then(|| format!("the run gave no result ({})", output.status)),
            );
            self.failures.insert(seed, trace);
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:7} runs", self.runs.len())?;
        self.reached.iter().try_for_each(|(state, runs)| write!(f, "\n{runs:7} {state}"))
    }
}

fn run_and_exit(seed: u64, scenario: impl AsyncFnOnce() + Send + 'static) -> ! {
    // Clients sync their files, which takes no time in memory.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
    let folder = folder.expect("there is a temporary folder").keep();
    let own = folder.clone();
    // tokio would catch a task's panic, and go on.
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(|place| format!(" ({}:{})", place.file(), place.line()));
        let cause = panic.payload_as_str().unwrap_or("it panicked").replace('\n', "; ");
        finish(&own, Some(cause + &place.unwrap_or_default()))
    }));
    let run = move || {
        run::begin(seed, folder.clone());
        let runtime = runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_start(|| panic!("`spawn_blocking` cannot be simulated"))
            .build();
        LocalSet::new().block_on(&runtime.expect("tokio starts"), async {
            os::start_clock();
            let ended = timeout(SIMULATED_LIMIT, scenario()).await;
            finish(
                &folder,
                ended.err().map(|_| "no progress, though the faults have stopped".into()),
            )
        })
    };
    // A new thread has drawn no keys for its hash maps yet.
    thread::Builder::new().stack_size(32 << 20).spawn(run).expect("a thread starts");
    thread::sleep(REAL_LIMIT);
    panic!("a task loops without waiting");
}

fn finish(folder: &Path, failure: Option<String>) -> ! {
    let _ = fs::remove_dir_all(folder);
    if let Some(run) = run::end() {
        run.trace.iter().for_each(|line| eprintln!("{line}"));
        println!("\nfingerprint\t{}", run.fingerprint.finish());
        run.reached.iter().for_each(|state| println!("reached\t{state}"));
    }
    failure.iter().for_each(|cause| eprintln!("{cause}"));
    exit(failure.is_some().into())
}
