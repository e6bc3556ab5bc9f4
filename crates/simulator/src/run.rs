//! The one run of this thread: its choices, its trace, and what it has reached.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fmt::Display,
    hash::{DefaultHasher, Hasher},
    path::PathBuf,
    time::Duration,
};

use tokio::time::sleep;

use crate::os;

/// Put this text in whatever must stay secret. A run fails if a host or a store ever handles it.
pub const SECRET: &str = "planted-secret";

pub(crate) struct Run {
    pub seed: u64,
    /// For the files of owners and clients.
    pub folder: PathBuf,
    pub has_faults: bool,
    pub trace: Vec<String>,
    pub reached: BTreeSet<String>,
    /// Of every byte that a host or a store has handled.
    pub fingerprint: DefaultHasher,
    random: fastrand::Rng,
}

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
}

pub(crate) fn begin(seed: u64, folder: PathBuf) {
    let mut random = fastrand::Rng::with_seed(seed);
    // Keys come from a generator of their own, so that one more of them changes no choice.
    os::take_over(random.u64(..));
    let (trace, reached, fingerprint) = Default::default();
    RUN.set(Some(Run { seed, folder, has_faults: false, trace, reached, fingerprint, random }));
}

pub(crate) fn end() -> Option<Run> {
    RUN.take()
}

pub(crate) fn with<T>(work: impl FnOnce(&mut Run) -> T) -> T {
    RUN.with_borrow_mut(|run| run.as_mut().map(work))
        .expect("only a scenario of `check` can do this")
}

/// The run's seed.
pub fn seed() -> u64 {
    with(|run| run.seed)
}

/// A number below `bound`, which the seed decides.
pub fn below(bound: u64) -> u64 {
    with(|run| run.random.u64(..bound))
}

/// True this many times in a hundred.
pub fn chance(percent: u64) -> bool {
    below(100) < percent
}

/// One of `choices`, which must not be empty.
pub fn pick<T>(choices: &[T]) -> &T {
    &choices[below(choices.len() as u64) as usize]
}

/// A time of up to `longest_ms`. Each order of magnitude is about as likely as any other.
pub(crate) fn span(longest_ms: u64) -> Duration {
    let bound = longest_ms >> below(longest_ms.max(1).ilog2().saturating_sub(1).max(1).into());
    Duration::from_millis(below(bound + 1))
}

/// Damages `bytes`, unless there are none.
pub(crate) fn flip_bit(bytes: &mut [u8]) {
    if !bytes.is_empty() {
        bytes[below(bytes.len() as u64) as usize] ^= 1 << below(8);
    }
}

/// Waits for up to `longest_ms`, and mostly for much less.
pub async fn pause(longest_ms: u64) {
    sleep(span(longest_ms)).await;
}

/// Whether [`Site::under_faults`](crate::Site::under_faults) is still making new faults.
pub fn has_faults() -> bool {
    with(|run| run.has_faults)
}

/// Adds a line to the trace.
pub fn note(line: impl Display) {
    let line = format!("{:8.3} {line}", os::elapsed().as_secs_f64());
    with(|run| run.trace.push(line));
}

/// Counts this run, in the [`Report`](crate::Report), among those that have reached `state`.
pub fn reach(state: impl Into<String>) {
    with(|run| run.reached.insert(state.into()));
}

/// Repeats `attempt` until it works, and puts its errors in the trace.
pub async fn persist<T, E: Display>(mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let (mut last, mut pause_ms) = (String::new(), 20);
    loop {
        match attempt().await.map_err(|error| error.to_string()) {
            Ok(outcome) => return outcome,
            Err(error) if error == last => {}
            Err(error) => {
                note(format_args!("will try again: {}", error.replace('\n', "; ")));
                last = error;
            }
        }
        sleep(Duration::from_millis(pause_ms + below(pause_ms))).await;
        pause_ms = (pause_ms * 2).min(5000);
    }
}

/// Takes bytes that `party` can read.
pub(crate) fn expose(party: &str, bytes: &[u8]) {
    assert!(memchr::memmem::find(bytes, SECRET.as_bytes()).is_none(), "{party} has seen a secret");
    with(|run| run.fingerprint.write(bytes));
}
