//! A run that is cut short, or that its analyst says was, and is taken up again.

use cloister_cleanroom::{Status, limits};
use cloister_cleanroom_enclave::protocol::{Reply, Request};
use cloister_jobs::custody;

use super::{
    AGES, BOTH, OVERLAP, Rig, job, log, refused,
    scheduler::{Scheduler, Start, label, partitions},
};
use crate::support::wait_until_async;

#[tokio::test]
async fn an_abandoned_run_is_resumed_with_the_same_partitions_and_at_most_eight_times() {
    let rig = Rig::new(1).await;
    let id = rig.approved(&job(AGES)).await;
    drop(Start::new(&rig, id).await.unwrap());
    assert_eq!(rig.runs_used(id).await, 0);
    let mut seen = Vec::new();
    for _ in 0..limits::STARTS {
        let mut ann = Scheduler::new(&rig, id).await;
        let split = ann.start.splits[..1].to_vec();
        let outputs = ann.work(0, 0, &split).await.unwrap();
        seen.push(Vec::from_iter(
            outputs.iter().map(|chunk| (label(chunk).partition, chunk.len())),
        ));
    }
    assert!(seen.iter().all(|sizes| *sizes == seen[0]));
    refused(Start::new(&rig, id).await, "all its runs are used");
    let log = log(&rig.north).await;
    assert_eq!(log[3..], [vec!["ann started run 1"], vec!["ann resumed run 1"; 7]].concat());
}

#[tokio::test]
async fn a_lost_worker_or_a_restart_of_the_clean_room_costs_no_run() {
    let mut rig = Rig::new(1).await;
    let id = rig.approved(&job(OVERLAP)).await;
    let mut ann = Scheduler::new(&rig, id).await;
    ann.map().await;
    drop(ann);
    rig.local.sandbox().restart().unwrap();
    wait_until_async("the clean room is back", async || rig.ann.jobs().await.is_ok()).await;
    assert_eq!(rig.ann.jobs().await.unwrap()[0].status, Status::Unfinished);
    assert_eq!(rig.run(id).await.unwrap(), BOTH);
    assert_eq!(rig.runs_used(id).await, 1);
}

#[tokio::test]
async fn the_starts_of_one_run_give_one_result_between_them() {
    let rig = Rig::new(1).await;
    let noisy = "function map(_, row) push(row.age, 1) end
        function reduce(age, ones) push(age, #ones + math.random()) end";
    let id = rig.approved(&job(noisy)).await;
    let work = async || {
        let mut ann = Scheduler::new(&rig, id).await;
        let shuffled = partitions(&ann.map().await);
        let results = ann.step(1, shuffled).await;
        (ann, results)
    };
    // The first start has done all its work, and its analyst lets only the worker go.
    let (Scheduler { start: first, replies, .. }, unfinished) = work().await;
    drop(replies);
    let (second, results) = work().await;
    refused(first.finish(&unfinished).await, "has ended");
    refused(second.start.finish(&unfinished).await, "that the workers certified");
    second.start.finish(&results).await.unwrap();

    let Ok(Reply::Result(outcome)) = first.room.call(&Request::Result { job: id }).await else {
        panic!("no result")
    };
    let opens = |chunk: &Vec<u8>| {
        outcome.parts.iter().any(|(_, key)| key.job_key().unwrap().open(chunk).is_ok())
    };
    assert!(results.iter().all(opens) && !unfinished.iter().any(opens));
    refused(Start::new(&rig, id).await, "all its runs are used");
}

#[tokio::test]
async fn the_starts_of_one_run_tell_of_one_failure_between_them() {
    let rig = Rig::new(1).await;
    let failing = "function map(_, _, input)
          if input == 'a' then error() end
          error()
        end
        function reduce() end";
    let id = rig.approved(&job(failing)).await;
    // The receipts of the first and the last split, which name different lines.
    let fail = async || {
        let (mut ann, mut receipts) = (Scheduler::new(&rig, id).await, Vec::new());
        let splits = ann.start.splits.clone();
        for number in [0, splits.len() - 1] {
            let done = ann.work_unseen(0, number as u64, &splits[number..=number]).await;
            receipts.push(done.unwrap().1);
        }
        (ann.start, receipts)
    };
    let hand_in = async |start: &Start, receipt: &[u8]| {
        start.ask(custody::Request::Receipt(receipt.to_vec().into())).await
    };
    let ((first, kept_back), (second, receipts)) = (fail().await, fail().await);
    refused(hand_in(&first, &kept_back[0]).await, "has ended");
    assert!(matches!(hand_in(&second, &kept_back[0]).await, Ok(custody::Reply::NotCounted)));
    let Ok(custody::Reply::Failed(failure)) = hand_in(&second, &receipts[1]).await else {
        panic!("no failure")
    };
    assert_eq!(failure.line, Some(3));
    refused(hand_in(&second, &receipts[0]).await, "has ended");
    refused(Start::new(&rig, id).await, "all its runs are used");
    assert_eq!(
        log(&rig.north).await[3..],
        ["ann started run 1", "ann resumed run 1", "ann failed in run 1"]
    );
}
