//! Times work in this process with criterion, and gives the figure back for a section's tables.

use std::cell::RefCell;
use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};

use super::running::{self, BENCH};

/// Criterion takes no fewer samples, unless it only tests or profiles the work.
const LEAST_SAMPLES: usize = 10;

thread_local! {
    /// A section has dozens of measurements, so they are shorter than criterion's. Its flags come last,
    /// and override these.
    static CRITERION: RefCell<Criterion> = RefCell::new(
        Criterion::default()
            .warm_up_time(Duration::from_millis(200))
            .measurement_time(Duration::from_millis(600))
            .sample_size(LEAST_SAMPLES)
            .nresamples(10_000)
            .configure_from_args(),
    );
}

/// The seconds for one iteration: the median of criterion's samples of `BENCH/SECTION/name`.
///
/// `prepare` is not timed, and is called only if the command line selects the name. What it returns must
/// make a given number of iterations and tell how long they took; [`cycle`] suits most work.
///
/// It is `None` if criterion was told to skip, test or profile this. The section's tables would then have
/// gaps, so they are neither printed nor recorded.
pub fn measure<R: FnMut(u64) -> Duration>(name: &str, prepare: impl FnOnce() -> R) -> Option<f64> {
    let (mut prepare, mut routine, mut runs) = (Some(prepare), None, Vec::new());
    let section = format!("{BENCH}/{}", running::record().section);
    CRITERION.with_borrow_mut(|criterion| {
        let mut group = criterion.benchmark_group(section);
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            let routine = routine.get_or_insert_with(|| prepare.take().expect("called once")());
            bencher.iter_custom(|iterations| {
                let elapsed = routine(iterations);
                runs.push((iterations, elapsed.as_secs_f64() / iterations as f64));
                elapsed
            });
        });
    });
    // The samples are equally long, and follow the growing runs of the warm-up.
    let samples = runs.chunk_by(|a, b| a.0 == b.0).next_back().unwrap_or_default();
    if samples.len() < LEAST_SAMPLES {
        running::set_incomplete();
        return None;
    }
    Some(super::median(&Vec::from_iter(samples.iter().map(|&(_, seconds)| seconds))))
}

/// Like [`measure`], for work that needs nothing prepared. It is NaN where that gives `None`.
pub fn seconds<T>(name: &str, mut work: impl FnMut() -> T) -> f64 {
    measure(name, || cycle([()], move |()| drop(black_box(work())))).unwrap_or(f64::NAN)
}

/// For [`measure`]: each iteration gives `work` the next of the inputs, which go round.
pub fn cycle<T>(inputs: impl AsRef<[T]>, mut work: impl FnMut(&T)) -> impl FnMut(u64) -> Duration {
    let mut next = 0;
    move |iterations| {
        let (inputs, start) = (inputs.as_ref(), Instant::now());
        for _ in 0..iterations {
            work(&inputs[next]);
            next = if next + 1 == inputs.len() { 0 } else { next + 1 };
        }
        start.elapsed()
    }
}
