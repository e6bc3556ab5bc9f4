//! Memory and time from 1,000 to 1,000,000 meters, in the service's steady state: two periods' bills
//! are held, a third is open, and every area keeps all the totals that it can.
//!
//! A million handshakes take minutes, so the state is built by calling the service directly. It is
//! then stored, and a real server starts from it and takes connections.

use std::{
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use cloister_aggregate::Commit;
use cloister_boundary::{Action, ActionReader, Write};
use cloister_client::Connection;
use cloister_host::{ServerOptions, testing::Direction};
use cloister_meter::{Currency, MICRO, Meter, Rate, Run, Tariff};
use cloister_meter_enclave::{
    Caller, Change, Metering,
    protocol::{Outcome, Reading, Reply, Request},
};
use cloister_runtime::{Answer, Grant, Outbox, Peer, Refusal, Service, Settings, codec};
use cloister_seal::Bytes32;

use crate::{
    gauge::{Gauge, PROTECTED},
    report::{self, Table, Targets, count, figure, mebibytes, median},
    site::{Fleet, PERIOD, ROUNDS, Site, prices, rate, tcp, time},
};

const SIZES: [usize; 4] = [1_000, 10_000, 100_000, 1_000_000];
const AREA: usize = 2_500;
/// The default of `kept-slots`.
const KEPT: usize = 3_000;

#[derive(Clone, Copy)]
struct Case {
    area: usize,
    /// How many readings a meter sends in each of the two closed periods.
    readings: usize,
    /// Otherwise the open period has a few readings at each price.
    is_whole_month: bool,
    is_half_hourly: bool,
    is_register: bool,
    has_export: bool,
    /// One in so many of the open period's readings never comes.
    missing: usize,
}

impl Case {
    const PLAIN: Self = Self {
        area: AREA,
        readings: 12,
        is_whole_month: false,
        is_half_hourly: false,
        is_register: false,
        has_export: false,
        missing: usize::MAX,
    };

    /// Three periods, and then one price until further notice.
    fn tariff(self) -> Tariff {
        let (bands, mut runs) = (prices(), Vec::new());
        for slot in 0..=3 * PERIOD {
            let band = i64::from(bands[slot % PERIOD].unwrap()) * MICRO / 100;
            let own = if self.is_half_hourly && slot >= 2 * PERIOD {
                (slot * 7_919 % 999) as i64
            } else {
                0
            };
            let rate =
                Rate { import: band + own * 10_000, export: own * 9_000, standing: 50 * MICRO };
            runs.push(Run {
                start: time(slot),
                end: (slot < 3 * PERIOD).then(|| time(slot + 1)),
                rate,
            });
        }
        Tariff { currency: Currency::pounds(), runs }
    }

    fn reading(self, slot: usize) -> Reading {
        let (reading, wh) = match self.is_register {
            true => (Reading::register as fn(i64, i64) -> Reading, 250 * slot as i64),
            false => (Reading::interval as _, 250),
        };
        let reading = reading(time(slot), wh);
        if self.has_export { reading.with_export(wh / 2) } else { reading }
    }
}

pub async fn run(targets: &mut Targets) {
    let (mut rows, mut running) = (Vec::new(), Vec::new());
    report::baseline("1,000 meters");
    for meters in SIZES {
        report::progress(&format!("{meters} meters"));
        let (service, bytes, [reading, closing]) = measure(meters, Case::PLAIN);
        let (gauge, start) = (Gauge::default(), LogStart::default());
        let site = Site::new("meter", None, start.on(gauge.on(Default::default())));
        store(&site, service).await;
        let began = Instant::now();
        let server = site.serve::<Metering>();
        rows.push((bytes, vec![reading, closing, began.elapsed().as_secs_f64()]));
        running.push((
            site.fleet("new", &tcp(&server), KEPT),
            Vec::new(),
            gauge,
            start,
            server,
            site,
        ));
    }
    for _ in 0..ROUNDS {
        for (fleet, rates, ..) in &mut running {
            rates.push(rate(fleet, Fleet::exchange).await);
        }
    }
    for ((fleet, _, _, start, ..), (_, times)) in running.iter().zip(&mut rows) {
        times.push(longest_wait(fleet, start).await);
    }

    let rates: Vec<_> = running.iter().map(|(_, rates, ..)| median(rates)).collect();
    let mut table = Table::new(&[
        "meters",
        "bytes each",
        "a reading",
        "closing a period",
        "start-up",
        "longest wait during a snapshot",
        "connections a second",
        "the server's peak heap",
        "÷ 93.5 MiB",
    ]);
    for (place, (bytes, times)) in rows.iter().enumerate() {
        let (times, peak) = (times.iter().copied().map(report::time), running[place].2.read().peak);
        let last = [figure(rates[place]), mebibytes(peak), figure(peak as f64 / PROTECTED as f64)];
        table.row([count(SIZES[place]), figure(*bytes)].into_iter().chain(times).chain(last));
    }
    table.print(&format!(
        "With names of 9 bytes, and areas of {} that keep {} totals",
        count(AREA),
        count(KEPT)
    ));
    targets.at_most("bytes a meter at 1,000,000", 512.0, rows[3].0);
    targets.at_most("time of a reading at 1,000,000 ÷ at 1,000", 1.5, rows[3].1[0] / rows[0].1[0]);
    targets.at_most("time of a whole exchange, likewise", 1.25, rates[0] / rates[3]);
    targets.at_most(
        "longest wait during a snapshot at 1,000,000, in ms",
        100.0,
        rows[3].1[3] * 1e3,
    );
}

/// The memory of other kinds of meter, each with a whole month of readings open. A million take too
/// long for that, and memory grows in step with the fleet, so this one is smaller.
pub fn memory(targets: &mut Targets) {
    const METERS: usize = 20_000;
    let month = Case { is_whole_month: true, ..Case::PLAIN };
    let half_hourly = Case { is_half_hourly: true, ..month };
    let cases = [
        ("three prices", month),
        ("half-hourly prices", half_hourly),
        ("the same, with one reading in 50 missing", Case { missing: 50, ..half_hourly }),
        ("the same, from registers", Case { missing: 50, is_register: true, ..half_hourly }),
        ("half-hourly prices, with export", Case { has_export: true, ..half_hourly }),
        ("the same, from registers", Case { has_export: true, is_register: true, ..half_hourly }),
        ("three prices, from registers", Case { is_register: true, ..month }),
        ("three prices, and every earlier bill carried", Case { readings: 5, ..month }),
        ("three prices, in areas of 1,000", Case { area: 1_000, ..month }),
    ];
    let mut table = Table::new(&["case", "bytes each"]);
    let bytes = cases.map(|(name, case)| {
        report::progress(name);
        let bytes = measure(METERS, case).1;
        table.row([name.into(), figure(bytes)]);
        bytes
    });
    table.print(&format!("{} meters with two periods' bills, and 28 days open", count(METERS)));
    let most = |bytes: &[f64]| bytes.iter().copied().fold(0.0, f64::max);
    targets.at_most("bytes a meter in the largest case", 512.0, most(&bytes));
}

/// The first position of a server's log, as its enclave last asked to have it.
#[derive(Clone, Default)]
struct LogStart(Arc<AtomicU64>);

impl LogStart {
    fn on(&self, mut options: ServerOptions) -> ServerOptions {
        let (start, tap) = (self.clone(), options.hooks.tap.take());
        let actions = Mutex::new(ActionReader::default());
        options.hooks.tap = Some(Arc::new(move |direction, bytes| {
            tap.iter().for_each(|tap| tap(direction, bytes));
            let mut actions = actions.lock().unwrap();
            actions.feed(if matches!(direction, Direction::FromEnclave) { bytes } else { &[] });
            while let Some(action) = actions.next_action().unwrap() {
                if let Action::Store(Write::Append { keep_from, .. }) = action {
                    start.0.store(keep_from, Relaxed);
                }
            }
        }));
        options
    }
}

/// Logs readings until a snapshot has been written and the older records have had time to go, and
/// gives the slowest answer.
async fn longest_wait(fleet: &Fleet, start: &LogStart) -> f64 {
    let (before, mut longest, mut later) = (start.0.load(Relaxed), 0f64, 0..300);
    for batch in 0.. {
        let (round, number) = (batch / fleet.profiles.len(), batch % fleet.profiles.len());
        let slots = (2 + round) * KEPT..(3 + round) * KEPT;
        let readings: Vec<_> = slots.map(|slot| Reading::interval(time(slot), 250)).collect();
        let began = Instant::now();
        Meter::connect(&fleet.profiles[number]).await.unwrap().send(&readings).await.unwrap();
        longest = longest.max(began.elapsed().as_secs_f64());
        if start.0.load(Relaxed) > before && later.next().is_none() {
            break;
        }
    }
    longest
}

/// The service, its heap for each meter at the peak, and the times from [`build`].
fn measure(meters: usize, case: Case) -> (Metering, f64, [f64; 2]) {
    let mut built = None;
    let memory = allocation_counter::measure(|| built = Some(build(meters, case)));
    let (service, times) = built.unwrap();
    (service, memory.bytes_max as f64 / meters as f64, times)
}

/// The service with two periods closed, and the seconds that it took for one reading of the third
/// and to close the first.
fn build(meters: usize, case: Case) -> (Metering, [f64; 2]) {
    let mut service = Metering::new(&Settings::default()).unwrap();
    let supplier = Grant::new("supplier", Vec::new(), None, 0, 0);
    let ask = |service: &mut Metering, grant: &Grant, request| {
        let caller = Caller { grant, key: Bytes32::default(), now: i64::MAX };
        service.answer(&caller, request, &mut Unlogged).unwrap()
    };
    for first in [0, PERIOD, 2 * PERIOD] {
        let period = Some(time(first)..time(first + PERIOD));
        ask(&mut service, &supplier, Request::Tariff { tariff: case.tariff(), period });
    }
    // Gives the seconds for each meter. With a stride they do not come in the order of their accounts.
    let send = |service: &mut Metering, slots: Range<usize>, stride: usize| {
        let began = Instant::now();
        for number in (0..meters).map(|index| index * stride % meters) {
            let area = Some((number / case.area).to_string());
            let grant = Grant::new(format!("m{number:08}"), Vec::new(), area, 0, 0);
            let comes =
                |slot: &usize| *slot < 2 * PERIOD || !(slot + number).is_multiple_of(case.missing);
            let readings = slots.clone().filter(comes).map(|slot| case.reading(slot));
            let reply = ask(service, &grant, Request::Readings(readings.collect()));
            let is_taken = |one: &Outcome| matches!(one, Outcome::Counted | Outcome::Baseline);
            assert!(matches!(reply, Reply::Outcomes(all) if all.iter().all(is_taken)));
        }
        began.elapsed().as_secs_f64() / meters as f64
    };
    let closing = [0, PERIOD].map(|first| {
        send(&mut service, first..first + case.readings + usize::from(case.is_register), 1);
        let began = Instant::now();
        let reply = ask(&mut service, &supplier, Request::Bills { time: time(first), from: 0 });
        let is_released = case.readings >= 12;
        assert!(
            matches!(reply, Reply::Bills { bills, .. } if bills[0].charge.is_ok() == is_released)
        );
        began.elapsed().as_secs_f64()
    });
    let until = 2 * PERIOD + if case.is_whole_month { PERIOD - ROUNDS } else { 25 };
    send(&mut service, 2 * PERIOD..until, 1);
    let reading = (until..until + ROUNDS).map(|slot| send(&mut service, slot..slot + 1, 7919));
    let reading = median(&reading.collect::<Vec<_>>());
    for area in 0..meters.div_ceil(case.area) {
        let totals = Request::Totals { area: area.to_string(), start: time(0), slots: KEPT as u32 };
        ask(&mut service, &supplier, totals);
    }
    (service, [reading, closing[0]])
}

struct Unlogged;

impl Commit<Metering> for Unlogged {
    fn commit(&mut self, service: &mut Metering, change: Change) -> Result<(), Refusal> {
        service.apply(change);
        Ok(())
    }
}

/// Writes the service's state to the site's log.
async fn store(site: &Site, service: Metering) {
    let server = site.serve::<Loader>();
    let connection = Connection::<Loader>::open(&site.profile("meter", "supplier", &tcp(&server)))
        .await
        .unwrap();
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for change in service.snapshot() {
        bytes += codec::encode(&change).len();
        batch.push(change);
        if bytes > 500_000 {
            connection.call(&std::mem::take(&mut batch)).await.unwrap();
            bytes = 0;
        }
    }
    connection.call(&batch).await.unwrap();
}

/// Commits whatever it is sent, under the real service's name.
struct Loader(Metering);

impl Service for Loader {
    const SYSTEM: &'static str = Metering::SYSTEM;
    type Request = Vec<Change>;
    type Reply = ();
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        Metering::new(settings).map(Self)
    }

    fn handle(
        &mut self,
        _: &Peer,
        changes: Vec<Change>,
        out: &mut Outbox<'_, Self>,
    ) -> Result<Answer<()>, Refusal> {
        changes.into_iter().try_for_each(|change| out.commit(self, change)).map(Answer::Now)
    }

    fn apply(&mut self, change: Change) {
        self.0.apply(change);
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.0.snapshot()
    }
}
