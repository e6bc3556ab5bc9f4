//! Each limit, just past its edge.

use cloister_cleanroom::{
    ANALYST, CleanRoom, Column, ColumnKind, NewJob, PROVIDER, Room, limits::*,
};
use cloister_cleanroom_enclave::{
    dataset::Manifest,
    protocol::{Reply, Request},
};
use cloister_client::{Connection, Error, GrantOptions};
use cloister_compute::Script;
use cloister_jobs::{
    chunk::{Kind, TaskId},
    confined::Secret,
    custody,
};
use futures_util::future::join_all;

use super::{OVERLAP, Rig, job, log, party, patients, refused, revision, scheduler::Start, table};

/// Describes a dataset that is not in the store.
async fn put(
    room: &Connection<CleanRoom>,
    name: &str,
    columns: usize,
    splits: usize,
) -> Result<Reply, Error> {
    let columns = vec![Column { name: "c".repeat(32), kind: ColumnKind::Any }; columns];
    let (secret, splits) = (Secret::generate().unwrap(), vec![Default::default(); splits]);
    let manifest = Manifest { secret, columns, has_header: true, splits }.into();
    room.call(&Request::Put { name: name.into(), manifest, revision: revision(room).await }).await
}

#[tokio::test]
async fn datasets_have_limits() {
    let rig = Rig::new(0).await;
    let north = Connection::open(rig.north.profile()).await.unwrap();
    assert!(put(&north, &"n".repeat(NAME_BYTES), COLUMNS, SPLITS).await.is_ok());
    refused(put(&north, &"n".repeat(NAME_BYTES + 1), 1, 1).await, "up to 64 letters");
    refused(put(&north, "wide", COLUMNS + 1, 1).await, "may have 4096 columns");
    refused(put(&north, "long", 1, SPLITS + 1).await, "may have 16384 splits");
    refused(
        rig.north.put("named", table("c".repeat(COLUMN_BYTES + 1) + "\n1\n")).await,
        "256 bytes each",
    );
    let longest = job(OVERLAP).input("c", &format!("north/{}", "n".repeat(NAME_BYTES)));
    refused(rig.ann.propose(&longest).await, "16384 splits together");
    for number in 0..6 {
        assert!(put(&north, &format!("large{number}"), COLUMNS, SPLITS).await.is_ok());
    }
    refused(put(&north, "large", COLUMNS, SPLITS).await, "8 MiB for a provider");

    let south = Connection::open(rig.south.profile()).await.unwrap();
    for number in 1..DATASETS {
        put(&south, &number.to_string(), 1, 1).await.unwrap();
    }
    refused(put(&south, "more", 1, 1).await, "may have 256 datasets");
    assert!(put(&south, "patients", 1, 1).await.is_ok());
    assert_eq!(rig.ann.datasets().await.unwrap().len(), 8 + DATASETS);
}

#[tokio::test]
async fn a_proposal_has_limits() {
    let rig = Rig::new(0).await;
    for number in 2..=INPUTS {
        rig.north.put(&number.to_string(), table(patients(0..1))).await.unwrap();
    }
    type PastEdge = fn(usize) -> NewJob;
    let limits: [(PastEdge, &str); 5] = [
        (
            |over| job(&(OVERLAP.to_owned() + &" ".repeat(SCRIPT_BYTES + over - OVERLAP.len()))),
            "a script of 64 KiB",
        ),
        (
            |over| {
                (2..INPUTS + over)
                    .fold(job(OVERLAP), |job, n| job.input("c", &format!("north/{n}")))
            },
            "to 16 inputs",
        ),
        (|over| with(|job| job.runs = RUNS + over as u32), "to 1000 runs"),
        (
            |over| with(|job| job.options.set_param("p", &"x".repeat(PARAM_BYTES + over))),
            "1024 bytes each",
        ),
        (
            |over| {
                with(|job| {
                    (0..PARAMS + over).for_each(|n| job.options.set_param(&format!("p{n}"), "1"))
                })
            },
            "64 parameters",
        ),
    ];
    for (job, limit) in limits {
        rig.propose(&job(0)).await;
        refused(rig.ann.propose(&job(1)).await, limit);
    }
}

fn with(change: impl FnOnce(&mut NewJob)) -> NewJob {
    let mut job = job(OVERLAP);
    change(&mut job);
    job
}

#[tokio::test]
async fn one_analyst_cannot_fill_the_clean_room_or_a_log() {
    let rig = Rig::new(0).await;
    let (job, mut digits) = (job(OVERLAP), std::collections::BTreeSet::new());
    for _ in 0..UNREAD_OF_PARTY / ANALYST_JOBS {
        let ids = join_all((0..ANALYST_JOBS).map(|_| rig.propose(&job))).await;
        refused(rig.ann.propose(&job).await, "an analyst may have 64 jobs");
        assert!(ids.iter().all(|id| digits.insert(format!("{id:.4}"))));
        assert!(
            join_all(ids.iter().map(|id| rig.ann.remove_job(*id))).await.iter().all(Result::is_ok)
        );
    }
    refused(rig.ann.propose(&job).await, "`north` has 128 of your proposals unread");

    // Nor can another provider, by approving and withdrawing. It takes seven more parties to fill it.
    let bob = party(&rig.local, "bob", ANALYST).await;
    for number in 1..=7 {
        let provider = party(&rig.local, &format!("p{number}"), PROVIDER).await;
        provider.put("rows", table(patients(0..1))).await.unwrap();
        let shared = NewJob::new(Script::new("job.lua", OVERLAP)).input("a", "north/patients");
        let shared = shared.input("b", &format!("p{number}/rows"));
        let id = bob.propose(&shared).await.unwrap().proposal.id();
        let room = Connection::<CleanRoom>::open(provider.profile()).await.unwrap();
        for _ in 0..2 {
            let revisions = (revision(&room).await..).step_by(2).take(UNREAD_OF_PARTY / 2);
            let decisions = revisions.flat_map(|revision| {
                let policy = "{}".into();
                [Request::Approve { job: id, policy, revision }, Request::Reject { job: id }]
            });
            let calls = Vec::from_iter(decisions.map(|request| room.start(&request).unwrap()));
            join_all(calls.into_iter().map(async |mut call| call.next().await.is_ok())).await;
        }
        let full = if number < 7 { "128 of your approvals" } else { "2048 entries" };
        refused(provider.approve(id).await, &format!("`north` has {full} unread"));
    }

    // Pages that were sent may not have arrived, so fetching them frees nothing.
    let entries = rig.north.log().await.unwrap();
    assert!(entries.len() >= LOG_ENTRIES && entries[0].entry.number == 1);
    refused(bob.propose(&job).await, "`north` has 2048 entries unread");
    let last = entries.len() as u64;
    refused(rig.north.mark_read(last + 1).await, "your log has no entry");
    rig.north.mark_read(last).await.unwrap();
    rig.south.mark_read(log(&rig.south).await.len() as u64).await.unwrap();
    rig.propose(&job).await;
    assert_eq!(log(&rig.north).await.len(), LOG_ENTRIES);
}

#[tokio::test]
async fn an_analyst_runs_four_jobs_at_a_time() {
    let (rig, mut starts) = (Rig::new(0).await, Vec::new());
    for _ in 0..ANALYST_RUNNING {
        starts.push(Start::new(&rig, rig.approved(&job(OVERLAP)).await).await.unwrap());
    }
    refused(Start::new(&rig, rig.approved(&job(OVERLAP)).await).await, "4 of one analyst");
}

#[tokio::test]
async fn a_clean_room_has_256_parties() {
    let rig = Rig::new(0).await;
    let names = Vec::from_iter((3..=PARTIES).map(|number| format!("p{number}")));
    let mut profiles =
        rig.local.owner().grant_each(&names, &GrantOptions::new(&[ANALYST])).unwrap();
    let last = profiles.pop().unwrap();
    for some in profiles.chunks(16) {
        assert!(join_all(some.iter().map(Room::connect)).await.iter().all(Result::is_ok));
    }
    refused(Room::connect(&last).await, "a clean room may have 256 parties");
    // Those who are in go on, and one who is revoked with nothing to keep makes room.
    rig.approved(&job(OVERLAP)).await;
    rig.local.owner().revoke("p3").await.unwrap();
    Room::connect(&last).await.unwrap();
}

#[tokio::test]
async fn a_clean_room_has_512_jobs_and_runs_eight() {
    let (rig, job, mut starts) = (Rig::new(0).await, job(OVERLAP), Vec::new());
    for number in 0..=RUNNING {
        let analyst = party(&rig.local, &format!("a{number}"), ANALYST).await;
        let count = JOBS / (RUNNING + 1) + if number == 0 { JOBS % (RUNNING + 1) } else { 0 };
        let jobs = join_all((0..count).map(|_| analyst.propose(&job))).await;
        let id = Vec::from_iter(jobs.into_iter().map(Result::unwrap))[0].proposal.id();
        for provider in [&rig.north, &rig.south] {
            provider.approve(id).await.unwrap();
        }
        starts.push(Start::by(analyst.profile(), id).await);
    }
    refused(starts.pop().unwrap(), "a clean room runs 8 jobs at a time");
    assert!(starts.iter().all(Result::is_ok));
    assert_eq!(rig.north.jobs().await.unwrap().len(), JOBS);
    refused(rig.ann.propose(&job).await, "and a clean room 512");
}

#[tokio::test]
async fn the_lists_of_all_datasets_take_96_mib() {
    let rig = Rig::new(0).await;
    // Each of these takes a little over 1 MiB, so seven fit a provider, and 95 the clean room.
    let (mut outcomes, mut rooms) = (Vec::new(), Vec::new());
    for number in 0..ROOM_BYTES >> 20 {
        if number % 7 == 0 {
            let profile = rig.local.grant(&format!("p{number}"), &[PROVIDER]).unwrap();
            rooms.push(Connection::open(&profile).await.unwrap());
        }
        outcomes
            .push(put(&rooms[number / 7], &number.to_string(), COLUMNS, SPLITS).await.map(drop));
    }
    refused(outcomes.pop().unwrap(), "and 96 MiB in all");
    assert!(outcomes.iter().all(Result::is_ok));
    assert!(put(&rooms[0], "0", COLUMNS, SPLITS).await.is_ok(), "one can still be replaced");
}

#[tokio::test]
async fn a_partition_has_65_536_chunks() {
    let rig = Rig::new(0).await;
    let start = Start::new(&rig, rig.approved(&job(OVERLAP)).await).await.unwrap();
    // The longest label that a run can have, since the request must also fit a frame.
    let task = TaskId { stage: 1, number: SPLITS as u64, attempt: SPLITS as u32 * ORDERS };
    let order = |count| {
        let inputs = vec![task.label(Kind::Output, 31, PARTITION_CHUNKS as u32); count];
        start.ask(custody::Request::Order { task, turn: (0, 0), inputs })
    };
    refused(order(PARTITION_CHUNKS).await, "no worker has loaded the script");
    refused(order(PARTITION_CHUNKS + 1).await, "a partition may have 65536 chunks");
}
