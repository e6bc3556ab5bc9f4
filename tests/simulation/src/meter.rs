//! Meters send two periods' readings, in any order and again after errors, while the supplier closes
//! slots and the first period.
//!
//! Every watt-hour is billed once, and a total or a bill that was given never changes.

use cloister_client::GrantOptions;
use cloister_meter::{Meter, Outcome, Reading, Supplier};
use cloister_simulator::{Site, SiteOptions, below, chance, note, pause, persist, reach};
use futures_util::future::join_all;

/// 1 February 2024.
const START: i64 = 1_706_745_600;
const SLOT: i64 = 1800;
const PERIOD_SLOTS: usize = 28 * 48;
const SECOND_START: i64 = START + PERIOD_SLOTS as i64 * SLOT;
/// In each period. The rule on bills needs 12.
const READINGS: i64 = 14;

pub async fn run() {
    let mut options = SiteOptions::default();
    options.settings.set("min-meters", Some("2"));
    options.settings.set("noise", Some("on"));
    options.changes = vec![("kept-slots".into(), vec!["4000".into(), "5000".into()])];
    let site = Site::start(cloister_meter::system(), options).await;
    let supplier = Supplier::connect(&site.grant("supplier", &["supplier"])).await.unwrap();
    for start in [START, SECOND_START] {
        supplier.set_tariff(start, &[Some(2_450); PERIOD_SLOTS]).await.unwrap();
    }
    let mut grant = GrantOptions::new(&["meter"]);
    grant.scope = Some("camden".into());
    grant.accepts.set("min-meters", Some("2"));
    let mut homes = Vec::new();
    for name in ["home1", "home2"] {
        homes.push((
            name,
            Meter::connect(&site.owner().grant(name, &grant).unwrap()).await.unwrap(),
        ));
    }

    let pace = site.fault_time_ms() / 2;
    let sending = homes.iter().map(async |(name, meter)| {
        let times = [START, SECOND_START]
            .into_iter()
            .flat_map(|start| (0..READINGS).map(move |slot| start + slot * SLOT));
        let mut unsent = Vec::from_iter(times.map(|time| (time, 1 + below(3000) as i64)));
        let used: i64 = unsent.iter().map(|(_, wh)| wh).sum();
        while !unsent.is_empty() {
            let batch = Vec::from_iter((0..(1 + below(8)).min(unsent.len() as u64)).map(|_| {
                let (time, wh) =
                    unsent.remove(if chance(80) { 0 } else { below(unsent.len() as u64) as usize });
                Reading::interval(time, wh)
            }));
            send(name, meter, &batch).await;
            pause(pace).await;
        }
        used
    });
    let totals =
        async || persist(async || supplier.totals("camden", START..START + 4 * SLOT).await).await;
    let bills = async |start| persist(async || supplier.bills(start).await).await;
    let closing = async {
        pause(pace * 2).await;
        let first_totals = totals().await;
        pause(pace * 2).await;
        note("the supplier closes the first period");
        (first_totals, bills(START).await)
    };
    let (used, (first_totals, first_bills)) =
        site.under_faults(async { tokio::join!(join_all(sending), closing) }).await;

    site.restart();
    assert_eq!(totals().await, first_totals, "a total has changed");
    assert_eq!(bills(START).await, first_bills, "a bill has changed");
    if first_totals.iter().any(|total| total.wh.is_ok()) {
        reach("a total is given during faults");
    }
    let all = [first_bills, bills(SECOND_START).await].concat();
    for charge in all.iter().filter_map(|bill| bill.charge.ok()) {
        assert_eq!(
            charge.pence as u64,
            (charge.wh * 2_450 + 50_000) / 100_000,
            "a bill has the wrong amount"
        );
    }
    for ((name, _), used) in homes.iter().zip(used) {
        let own = all.iter().filter(|bill| bill.meter == *name);
        let billed: u64 = own.filter_map(|bill| bill.charge.ok()).map(|charge| charge.wh).sum();
        assert_eq!(billed as i64, used, "the bills of {name} do not add up to its readings");
    }
}

/// Sends new readings until they have an outcome, and sometimes once more.
async fn send(name: &str, meter: &Meter, batch: &[Reading]) {
    let mut attempts = 0;
    let outcomes = persist(async || {
        attempts += 1;
        meter.send(batch).await
    })
    .await;
    note(format_args!("{name} sends {} readings: {:?}", batch.len(), outcomes[0]));
    let are_all = |outcomes: &[Outcome], outcome| outcomes == vec![outcome; batch.len()];
    if attempts > 1 && are_all(&outcomes, Outcome::Repeated) {
        reach("a reading's answer is lost");
    } else {
        assert!(are_all(&outcomes, Outcome::Counted), "new readings are {outcomes:?}");
    }
    if chance(25) {
        let outcomes = persist(async || meter.send(batch).await).await;
        assert!(are_all(&outcomes, Outcome::Repeated), "repeated readings are {outcomes:?}");
    }
}
