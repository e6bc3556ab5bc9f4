//! Cloister's guarantees under seeded faults. `docs/fault-simulator.md` says how to run more seeds.
//!
//! Each scenario uses one system as its clients would, and holds what they are told against a model of
//! the manual. No model uses code of the product.

mod cleanroom;
mod membership;
mod meter;
mod pipeline;
mod pubsub;
mod register;

use std::{env, pin::Pin};

use cloister_simulator::{check, reach, seed};

type Scenario = fn() -> Pin<Box<dyn Future<Output = ()>>>;

/// A seed takes the scenario at its remainder.
const SCENARIOS: [(&str, Scenario); 10] = [
    ("register", || Box::pin(register::run(1))),
    ("replicas", || Box::pin(register::run(2))),
    ("replicas", || Box::pin(register::run(3))),
    ("router", || Box::pin(pubsub::run(1))),
    ("cluster", || Box::pin(pubsub::run(2))),
    ("cluster", || Box::pin(pubsub::run(3))),
    ("membership", || Box::pin(membership::run())),
    ("meter", || Box::pin(meter::run())),
    ("pipeline", || Box::pin(pipeline::run())),
    ("cleanroom", || Box::pin(cleanroom::run())),
];

/// Seeds that have found a fault in the product.
const FOUND: &[u64] = &[
    44,    // Two routers took different keys when a change was applied again.
    1168,  // The same, when a rotation was tried again without one router.
    1204,  // A router that had missed a change's key passed over the others' messages.
    1434,  // As 1168.
    1834,  // `config apply` succeeded though a router had lost the change's key.
    5415,  // A subscriber's own late request put it out of its inbox, as if it were another client.
    10054, // An idle router's timers stood still while its host's clock was behind the witness's.
    71105, // After a clock's jump, a router ignored what the others still sealed under the old key.
];

fn scenario_of(seed: u64) -> (&'static str, Scenario) {
    SCENARIOS[seed as usize % SCENARIOS.len()]
}

async fn scenario() {
    let (name, run) = scenario_of(seed());
    reach(format!("scenario: {name}"));
    run().await;
}

/// `cargo xtask simulate` chooses other seeds through the environment.
#[test]
fn every_guarantee_holds() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let only = env::var("CLOISTER_SCENARIO").ok();
    let is_wanted = |name: &str| only.as_ref().is_none_or(|only| only == name);
    assert!(SCENARIOS.iter().any(|(name, _)| is_wanted(name)), "there is no such scenario");
    let seeds = (number("CLOISTER_FIRST_SEED", 0)..).filter(|seed| is_wanted(scenario_of(*seed).0));
    check(seeds.take(number("CLOISTER_SEEDS", 100) as usize), scenario);
}

#[test]
fn a_seed_decides_every_byte() {
    let runs = check((0..SCENARIOS.len() as u64).flat_map(|seed| [seed; 2]), scenario).runs;
    let (pairs, _) = runs.as_chunks();
    assert_eq!(pairs.len(), SCENARIOS.len());
    assert!(pairs.iter().all(|[first, second]| first == second), "{runs:?}");
    assert!(pairs.windows(2).all(|two| two[0][0].1 != two[1][0].1), "{runs:?}");
}

#[test]
fn seeds_that_found_faults_pass() {
    check(FOUND.iter().copied(), scenario);
}
