//! Whole histories, one operation at a time, each waited for until it is in the store.

use cloister_group::{
    Auditor,
    trace::{Operation, Trace},
};

use crate::{
    baselines::Hybrid,
    report::{self, Table, count, time},
    rig::{GROUP, Rig, people},
};

pub const MEMBERS: usize = 10_000;

pub async fn run(is_full: bool) {
    let (hybrid, length) = (Hybrid::measure(), if is_full { usize::MAX } else { 250 });
    report::baseline("hybrid encryption");
    let people = people(2 * MEMBERS);
    let mut table = Table::new(&[
        "trace",
        "operations",
        "members, first to last",
        "repartitions",
        "in the enclave",
        "end to end",
        "hybrid's wraps",
    ]);
    for (name, first, mut trace) in all(&people) {
        trace.0.truncate(length);
        report::progress(&format!("{name}: {} operations", trace.0.len()));
        let (mut rig, mut replayed) = (Rig::start(1000).await, None);
        rig.create(&people[..first]).await;
        let mut auditor = Auditor::new(&rig.profile).unwrap();
        let cost = rig.time(1, async |rig| {
            replayed =
                Some(trace.replay(GROUP, &mut rig.admin, &mut auditor, || ()).await.unwrap());
        });
        let (cost, replayed) = (cost.await, replayed.unwrap());
        assert_eq!(replayed.skipped, 0);
        let wraps = trace.0.iter().scan(first, |members, operation| {
            *members = if operation.is_add { *members + 1 } else { *members - 1 };
            Some(if operation.is_add { 1 } else { *members })
        });
        table.row([
            name,
            count(trace.0.len()),
            format!("{} to {}", count(first), count(replayed.members as usize)),
            replayed.repartitions.to_string(),
            time(cost.enclave),
            time(cost.whole),
            time(hybrid.seconds * wraps.sum::<usize>() as f64),
        ]);
    }
    table.print(if is_full { "Whole traces" } else { "The beginning of each trace" });
}

/// Each trace with its name, and how many of the people are members before it.
pub fn all(people: &[String]) -> Vec<(String, usize, Trace)> {
    let mut traces = Vec::new();
    match report::shared("membership/rails.csv.gz") {
        Some(rails) => {
            report::real("the authors of Rails, in the first trace");
            traces.push(("Rails".into(), 0, Trace::read(&rails, &Default::default()).unwrap()));
        }
        None => report::not_measured("the authors of Rails: that trace is in `../shared`"),
    }
    for percent in [0, 25, 50, 75, 100] {
        traces.push((format!("{percent}% revocations"), MEMBERS, synthetic(people, percent)));
    }
    traces
}

/// 10,000 operations on a group of the first 10,000 people.
fn synthetic(people: &[String], percent: usize) -> Trace {
    let (mut members, mut newcomers) = (people[..MEMBERS].to_vec(), people[MEMBERS..].iter());
    let mut random = fastrand::Rng::with_seed(percent as u64);
    let operation = |_| match random.usize(..100) < percent {
        true => {
            Operation { is_add: false, name: members.swap_remove(random.usize(..members.len())) }
        }
        false => {
            members.extend(newcomers.next().cloned());
            Operation { is_add: true, name: members.last().unwrap().clone() }
        }
    };
    Trace((0..MEMBERS).map(operation).collect())
}
