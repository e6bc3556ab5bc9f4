//! The sections that time the matcher alone.
//!
//! Engines are built one insert at a time, and timed from an encoded header to the list of ids. Nothing
//! is timed until it has given the scan's matches for every message that it is timed on.

use std::cell::LazyCell;
use std::hint::black_box;
use std::time::{Duration, Instant};

use cloister_matcher::{ContainmentDag, Engine, Filter, FilterId, Header, HeaderRef, Index};
use fastrand::Rng;

use crate::aspe::Aspe;
use crate::atree::Tree;
use crate::quotes::Quotes;
use crate::report::{self, Plot, Table, Targets, count, figure, time};
use crate::scan::Scan;
use crate::workload::{
    self, Conjunction, E80A1, E80A4, E100A1, Generator, Message, Schema, Workload,
};

const MESSAGES: usize = 2_000;
/// How many of the messages a matcher gets if it takes milliseconds for each.
const FEW_MESSAGES: usize = 200;
/// The number of filters at which most targets are stated.
const STATED: usize = 100_000;

/// A matcher to compare with. Filters are numbered in the order given, and `prepare` is not timed.
pub trait Baseline {
    type Input;

    fn prepare(&self, message: &Message) -> Self::Input;

    /// Appends the filters that match.
    fn matches(&self, input: &Self::Input, found: &mut Vec<u32>);
}

/// The messages and filters of a workload at one size.
struct Inputs<'q> {
    generator: Generator<'q>,
    schema: Schema<'q>,
    messages: Vec<Message>,
    headers: Vec<Header>,
    filters: Vec<Conjunction>,
    /// The scan's matches for each message.
    expected: Vec<Vec<u32>>,
}

/// An engine that holds a workload's filters.
struct Filled<E> {
    engine: E,
    /// For the inserts alone.
    seconds: f64,
    /// What the allocator saw it keep, for each filter.
    bytes: f64,
    allocations: f64,
}

impl<'q> Inputs<'q> {
    fn new(workload: Workload, quotes: &'q Quotes, size: usize) -> Self {
        let mut generator = Generator::new(workload, quotes);
        let (schema, mut messages) = (generator.schema(), generator.messages(MESSAGES));
        let filters = generator.conjunctions(size);
        messages.truncate(if size > STATED { FEW_MESSAGES } else { MESSAGES });
        let headers = messages.iter().map(|message| schema.header(message)).collect();
        let scan = Scan::new(&filters);
        let matches = |message| {
            let mut found = Vec::new();
            scan.matches(&scan.prepare(message), &mut found);
            found
        };
        let expected = messages.iter().map(matches).collect();
        Self { generator, schema, messages, headers, filters, expected }
    }

    fn mean_matches(&self) -> f64 {
        self.expected.iter().map(Vec::len).sum::<usize>() as f64 / self.expected.len() as f64
    }

    fn fill<E: Engine + Default>(&self) -> Filled<E> {
        let (mut engine, mut elapsed) = (E::default(), Duration::ZERO);
        let kept = allocation_counter::measure(|| {
            for filter in self.filters.iter().map(|filter| self.schema.filter(filter)) {
                let start = Instant::now();
                engine.insert(&filter);
                elapsed += start.elapsed();
            }
        });
        let (mut found, name) = (Vec::new(), std::any::type_name::<E>());
        for (message, (header, expected)) in self.headers.iter().zip(&self.expected).enumerate() {
            engine.matches(header.view(), &mut found);
            found.sort_unstable();
            let ids = found.iter().map(|&id| u32::from(id));
            assert!(ids.eq(expected.iter().copied()), "{name} differs on message {message}");
        }
        let [bytes, allocations] =
            [kept.bytes_current, kept.count_current].map(|n| n as f64 / self.filters.len() as f64);
        Filled { engine, seconds: elapsed.as_secs_f64(), bytes, allocations }
    }
}

/// The measurements of a workload at one size. Nothing is built until criterion selects one of them.
struct Trial<'q> {
    name: String,
    inputs: LazyCell<Inputs<'q>, Box<dyn FnOnce() -> Inputs<'q> + 'q>>,
}

impl<'q> Trial<'q> {
    fn new(workload: Workload, quotes: &'q Quotes, size: usize) -> Self {
        let inputs = Box::new(move || Inputs::new(workload, quotes, size));
        Self { name: format!("{}/{size}", workload.name), inputs: LazyCell::new(inputs) }
    }

    fn time_engine<E: Engine + Default>(&self, name: &str) -> Option<(f64, Filled<E>)> {
        let (mut filled, mut found) = (None, Vec::new());
        let seconds = report::measure(&format!("{}/{name}", self.name), || {
            let engine = &mut filled.insert(self.inputs.fill::<E>()).engine;
            report::cycle(&self.inputs.headers, move |header: &Header| {
                engine.matches(header.view(), &mut found);
                black_box(&found);
            })
        });
        seconds.zip(filled)
    }

    fn time_index(&self) -> Option<(f64, Filled<Index>)> {
        self.time_engine("index")
    }

    fn time_scan(&self) -> Option<f64> {
        self.time_baseline("scan", MESSAGES, |inputs| Scan::new(&inputs.filters))
    }

    fn time_baseline<'t, B: Baseline>(
        &'t self,
        name: &str,
        messages: usize,
        new: impl FnOnce(&'t Inputs<'q>) -> B,
    ) -> Option<f64> {
        report::measure(&format!("{}/{name}", self.name), || {
            let (baseline, mut found) = (new(&self.inputs), Vec::new());
            let messages = self.inputs.messages.iter().take(messages);
            let prepared: Vec<_> = messages.map(|message| baseline.prepare(message)).collect();
            for (message, input) in prepared.iter().enumerate() {
                found.clear();
                baseline.matches(input, &mut found);
                found.sort_unstable();
                assert_eq!(
                    found, self.inputs.expected[message],
                    "{name} differs on message {message}"
                );
            }
            report::cycle(prepared, move |input: &B::Input| {
                found.clear();
                baseline.matches(input, &mut found);
                black_box(&found);
            })
        })
    }

    /// The seconds for an insert and for a remove, in rounds that remove random filters and insert as
    /// many new ones, already parsed. `index` is filled if it is `None`.
    fn time_changes(&mut self, mut index: Option<Index>) -> [Option<f64>; 2] {
        const ROUND: u64 = 200;
        let mut rng = Rng::with_seed(5);
        [(0, "insert"), (1, "remove")].map(|(timed, name)| {
            report::measure(&format!("{}/{name}", self.name), || {
                let index = index.get_or_insert_with(|| self.inputs.fill().engine);
                let Inputs { generator, schema, .. } = &mut *self.inputs;
                let mut ids = Vec::from_iter((0..index.len() as u32).map(FilterId::from));
                rng.shuffle(&mut ids);
                let mut ids = ids.into_iter().cycle();
                move |changes| {
                    let round = |done: u64| {
                        let coming = generator.conjunctions(ROUND.min(changes - done) as usize);
                        let coming: Vec<Filter> =
                            coming.iter().map(|own| schema.filter(own)).collect();
                        let start = Instant::now();
                        ids.by_ref().take(coming.len()).for_each(|id| assert!(index.remove(id)));
                        let removing = start.elapsed();
                        coming.iter().for_each(|filter| _ = index.insert(filter));
                        [start.elapsed() - removing, removing][timed]
                    };
                    (0..changes).step_by(ROUND as usize).map(round).sum()
                }
            })
        })
    }
}

/// What the router pays for each message when there is next to nothing to match.
pub fn overhead() {
    report::generated("headers");
    let header =
        |n: u32| Header::new().with("symbol", "HAL")?.with("close", 45.07)?.with("volume", n);
    let headers: Vec<Header> = (0..10_000).map(|n| header(n).expect("a valid header")).collect();
    let mut table = Table::new(&["filter", "check and match"]);
    let filters = [
        ("true", "TRUE"),
        ("equality", "symbol = 'HAL'"),
        ("range", "symbol = 'HAL' and close < 50"),
    ];
    for (name, text) in filters {
        let (mut index, mut found) = (Index::new(), Vec::new());
        index.insert(&text.parse().expect("a valid filter"));
        let check_and_match = |header: &Header| {
            index.matches(HeaderRef::parse(header.as_bytes()).expect("a valid header"), &mut found);
            assert_eq!(found.len(), 1);
        };
        if let Some(seconds) = report::measure(name, || report::cycle(&headers, check_and_match)) {
            table.row([format!("`{text}`"), time(seconds)]);
        }
    }
    table.print("One filter, and an encoded header of three attributes");
}

/// Both engines and the scan, on every workload and size.
pub fn workloads(quotes: &Quotes, targets: &mut Targets) {
    let mut table = Table::new(&[
        "workload",
        "filters",
        "mean matches",
        "index",
        "DAG",
        "scan",
        "scan/index",
        "scan/DAG",
        "bytes",
    ]);
    report::baseline("a linear scan");
    let mut plot = Plot::new("Matching one message", "filters", "microseconds");
    let (mut least_index, mut least_dag, mut longest_fill) = (f64::MAX, f64::MAX, 0.0_f64);
    for workload in workload::ALL {
        for size in [1_000, 10_000, STATED] {
            let trial = Trial::new(workload, quotes, size);
            let times = (trial.time_index(), trial.time_scan(), trial.time_engine("dag"));
            let (Some((index, filled)), Some(scan), Some((dag, graph))) = times else { continue };
            let labels = [workload.name.into(), count(size), figure(trial.inputs.mean_matches())];
            let ratios = [scan / index, scan / dag, filled.bytes].map(figure);
            table.row(labels.into_iter().chain([index, dag, scan].map(time)).chain(ratios));
            if [E100A1.name, E80A1.name].contains(&workload.name) {
                for (line, seconds) in [("index", index), ("DAG", dag), ("scan", scan)] {
                    plot.point(&format!("{}, {line}", workload.name), size as f64, seconds * 1e6);
                }
                if size == STATED {
                    let what = format!("{}: scan/DAG at 100,000 filters", workload.name);
                    targets.at_least(&what, 2.0, scan / dag);
                }
            }
            if size == 1_000 {
                least_index = least_index.min(scan / index);
            } else if size == STATED {
                let Filled::<ContainmentDag> { seconds, .. } = graph;
                (least_dag, longest_fill) = (least_dag.min(scan / dag), longest_fill.max(seconds));
            }
        }
    }
    table.print("Time to match one message, and the index's bytes for each filter");
    plot.record();
    targets.at_least("scan/DAG at 100,000 filters, least of nine", 1.0, least_dag);
    targets.at_most("seconds to fill the DAG with those, most of nine", 10.0, longest_fill);
    targets.at_least("scan/index at 1,000 filters, least of nine", 1.0, least_index);
}

/// The index beside the scan and ASPE.
pub fn baselines(quotes: &Quotes, targets: &mut Targets) {
    let mut table = Table::new(&["workload", "mean matches", "index", "scan", "ASPE"]);
    report::baseline("a linear scan, and ASPE");
    for (workload, over_scan) in [(E100A1, 120.0), (E80A1, 55.0), (E80A4, 25.0)] {
        let trial = Trial::new(workload, quotes, STATED);
        let aspe = |inputs: &Inputs<'_>| Aspe::new(inputs.schema.attributes.len(), &inputs.filters);
        let times = (
            trial.time_index(),
            trial.time_scan(),
            trial.time_baseline("aspe", FEW_MESSAGES, aspe),
        );
        let (Some((index, _)), Some(scan), Some(aspe)) = times else { continue };
        let labels = [workload.name.into(), figure(trial.inputs.mean_matches())];
        table.row(labels.into_iter().chain([index, scan, aspe].map(time)));
        let what = |baseline| format!("{}: times faster than {baseline}", workload.name);
        targets.at_least(&what("the scan"), over_scan, scan / index);
        targets.at_least(&what("ASPE"), 100.0, aspe / index);
        targets.paper("about 10");
    }
    table.print("Time to match one message against 100,000 filters");
}

/// The index beside a-tree, which reads every filter at each insert: 100,000 take minutes.
pub fn a_tree(quotes: &Quotes, targets: &mut Targets) {
    report::baseline("the a-tree crate");
    let size = if report::is_full() { STATED } else { 10_000 };
    let mut table = Table::new(&["workload", "index", "a-tree", "a-tree ÷ index"]);
    for workload in [E100A1, E80A1, E80A4] {
        let trial = Trial::new(workload, quotes, size);
        let tree = trial.time_baseline("a-tree", FEW_MESSAGES / 2, |inputs| {
            report::progress("filling a-tree");
            Tree::new(&inputs.schema, &inputs.filters)
        });
        let (Some((index, _)), Some(tree)) = (trial.time_index(), tree) else { continue };
        table.row([workload.name.into(), time(index), time(tree), figure(tree / index)]);
        if size == STATED {
            let what = format!("{}: times faster than a-tree", workload.name);
            targets.at_least(&what, 200.0, tree / index);
        }
    }
    table.print(&format!("Time to match one message against {} filters", count(size)));
}

/// Memory, and the cost of changes, at 100,000 and 1,000,000 filters.
pub fn scale(quotes: &Quotes, targets: &mut Targets) {
    let mut table = Table::new(&[
        "filters",
        "mean matches",
        "index",
        "scan",
        "insert",
        "remove",
        "bytes",
        "by memory()",
        "allocations",
    ]);
    report::baseline("a linear scan");
    let results = [STATED, 1_000_000].map(|size| {
        let mut trial = Trial::new(E80A1, quotes, size);
        let (index, scan) = (trial.time_index(), trial.time_scan());
        let figures = index.as_ref().map(|(seconds, Filled { engine, bytes, allocations, .. })| {
            (*seconds, [*bytes, engine.memory() as f64 / size as f64, *allocations])
        });
        let [insert, remove] = trial.time_changes(index.map(|(_, filled)| filled.engine));
        let ((index, memory), changes) = (figures?, [insert?, remove?]);
        let times = [index, scan?].into_iter().chain(changes).map(time);
        let labels = [count(size), figure(trial.inputs.mean_matches())];
        table.row(labels.into_iter().chain(times).chain(memory.map(figure)));
        Some((memory[0], changes))
    });
    let [Some((bytes, small)), Some((_, large))] = results else { return };
    table.print("e80a1 as it grows; bytes and allocations are for each filter");
    targets.at_most("e80a1: bytes for each of 100,000 filters", 300.0, bytes);
    targets.paper("430");
    for (at, change) in ["insert", "remove"].into_iter().enumerate() {
        targets.at_most(
            &format!("e80a1: {change} at 1,000,000 over 100,000"),
            3.0,
            large[at] / small[at],
        );
    }
}
