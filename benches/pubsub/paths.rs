//! What a path costs the index, beside a flat name for the same value.

use std::cell::LazyCell;
use std::hint::black_box;
use std::time::Duration;

use cloister_matcher::{Engine, FilterId, Header, HeaderRef, Index};
use fastrand::Rng;

use crate::report::{self, Table, Targets, count, figure, time};

/// A message's JSON, and the names of its device, temperature and load. `D`, `T` and `L` are values.
const LAYOUTS: [(&str, [&str; 3]); 3] = [
    (
        r#"{"kind":"reading","id":"D","site":"north","temp":T,"load":L,"ok":true}"#,
        ["id", "temp", "load"],
    ),
    (
        r#"{"kind":"reading","device":{"id":"D","site":"north"},"sensor":{"temp":T,"load":L,"ok":true}}"#,
        ["device.id", "sensor.temp", "sensor.load"],
    ),
    (
        r#"{"kind":"reading","data":{"device":{"id":"D","site":"north"},"sensor":{"temp":T,"load":L,"ok":true}}}"#,
        ["data.device.id", "data.sensor.temp", "data.sensor.load"],
    ),
];

struct Trial {
    index: Index,
    headers: Vec<Header>,
}

impl Trial {
    /// Every layout gets the same values and the same conditions.
    fn new((json, [id, temp, load]): (&str, [&str; 3]), filters: usize) -> Self {
        let (mut rng, mut index, devices) = (Rng::with_seed(1), Index::new(), 1 + filters / 100);
        for n in 0..filters {
            let (device, low, most) = (rng.usize(..devices), rng.u32(..400), rng.u32(..100));
            let filter = match n % 5 {
                4 => format!("{temp} BETWEEN {low} AND {} AND {load} < {most}", low + 1),
                _ => format!("{id} = 'd{device}' AND {temp} > {low} AND {load} < {most}"),
            };
            index.insert(&filter.parse().expect("a valid filter"));
        }
        let header = |_| {
            let json = (json.replace('D', &format!("d{}", rng.usize(..devices))))
                .replace('T', &format!("{}.{}", rng.u32(..400), rng.u32(..10)))
                .replace('L', &rng.u32(..100).to_string());
            let mut header = Header::new();
            assert_eq!(header.push_payload(json.as_bytes()), Ok(true));
            header
        };
        Self { index, headers: (0..2000).map(header).collect() }
    }

    fn all_matches(&mut self) -> Vec<Vec<FilterId>> {
        let matches = |header: &Header| {
            let mut found = Vec::new();
            self.index.matches(header.view(), &mut found);
            found.sort_unstable();
            found
        };
        self.headers.iter().map(matches).collect()
    }

    fn routine(&mut self) -> impl FnMut(u64) -> Duration {
        let (Self { index, headers }, mut found) = (self, Vec::new());
        report::cycle(headers, move |header: &Header| {
            index.matches(HeaderRef::parse(header.as_bytes()).expect("a valid header"), &mut found);
            black_box(&found);
        })
    }
}

pub fn run(targets: &mut Targets) {
    report::generated("readings");
    report::baseline("the same values and conditions under flat names");
    let mut table =
        Table::new(&["filters", "mean matches", "flat names", "paths of two", "paths of three"]);
    for filters in [1, 1_000, 100_000] {
        let mut prepared = LazyCell::new(|| {
            let mut trials = LAYOUTS.map(|layout| Trial::new(layout, filters));
            let [flat, two, three] = trials.each_mut().map(Trial::all_matches);
            assert!(flat == two && flat == three, "the layouts have different matches");
            (trials, flat.iter().map(Vec::len).sum::<usize>() as f64 / flat.len() as f64)
        });
        let times = [(0, "flat"), (1, "two"), (2, "three")].map(|(at, layout)| {
            report::measure(&format!("{filters}/{layout}"), || prepared.0[at].routine())
        });
        let [Some(flat), Some(two), Some(three)] = times else { continue };
        let (times, mean) = ([flat, two, three], prepared.1);
        table.row([count(filters), figure(mean)].into_iter().chain(times.map(time)));
        let what = format!("paths over flat names, {} in the index", count(filters));
        targets.at_most(&what, 1.5, two.max(three) / flat);
    }
    table.print("Time to check and match one message of six values");
}
