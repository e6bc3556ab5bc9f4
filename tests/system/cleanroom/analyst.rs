//! An analyst who lies, alone or with a provider.

use cloister_cleanroom::{CleanRoom, PROVIDER, limits};
use cloister_cleanroom_enclave::{
    dataset::Manifest,
    protocol::{Reply, Request},
};
use cloister_client::Connection;
use cloister_compute::{Input, Job, Script};
use cloister_jobs::{
    chunk::TaskId,
    confined::{Secret, chunk_hash},
    custody,
};
use cloister_lua::{Budget, Form};
use cloister_worker_enclave::{batch, protocol as worker};

use super::{
    AGES, OVERLAP, Rig, job, party, refused,
    scheduler::{Scheduler, Start, applicant, partitions},
};

#[tokio::test]
async fn no_script_runs_on_a_split_or_partition_with_a_chunk_dropped_repeated_or_swapped() {
    let rig = Rig::new(1).await;
    let mut ann = Scheduler::new(&rig, rig.approved(&job(AGES)).await).await;
    let splits = ann.start.splits.clone();
    assert!(splits.len() >= 3);
    refused(ann.order(0, 0, &splits[1..2]).await, "that is not split 0");
    refused(ann.order(0, 0, &[splits[0].clone(), splits[0].clone()]).await, "that is not split 0");
    refused(ann.order(0, splits.len() as u64, &splits[..1]).await, "that is not split");
    let first = ann.work(0, 0, &splits[..1]).await.unwrap();
    refused(ann.order(1, 0, &partitions(&first)[0]).await, "split 1 was left out");

    let all = partitions(&ann.map().await);
    let (whole, other) = (&all[0], &all[1]);
    let (mut swapped, mut foreign) = (whole.clone(), whole.clone());
    swapped.swap(0, 1);
    foreign[1] = other[1].clone();
    let twice = [&partitions(&first)[0][..1], whole].concat();
    let repeated = [&whole[..], &whole[..1]].concat();
    for lie in [&whole[1..], &whole[..whole.len() - 1], &swapped, &foreign, &twice, &repeated] {
        refused(ann.order(1, 0, lie).await, "repeated or misplaced");
    }
    refused(ann.order(1 << 31, 0, whole).await, "the job has no such step");
    ann.attempt = 1;
    refused(ann.order(1, 0, whole).await, "an attempt is repeated");

    // With a genuine order, the worker itself refuses any other chunk.
    ann.attempt = 1000;
    let order = ann.order(1, 0, whole).await.unwrap();
    for chunk in [&order, &whole[1]] {
        ann.sender.send(chunk).await.unwrap();
    }
    assert!(ann.dismissal().await.to_string().contains("reordered or dropped"));
}

#[tokio::test]
async fn a_result_is_released_only_whole_and_only_for_the_attempts_that_counted() {
    let rig = Rig::new(1).await;
    let id = rig.approved(&job(AGES)).await;
    let mut ann = Scheduler::new(&rig, id).await;
    refused(ann.start.finish(&[]).await, "split 0 was left out");
    let shuffled = ann.map().await;
    let all = partitions(&shuffled);
    let (unseen, receipt) = ann.work_unseen(1, 0, &all[0]).await.unwrap();
    let results = ann.step(1, all.clone()).await;
    refused(ann.start.finish(&results[1..]).await, "missing, repeated or misplaced");
    refused(
        ann.start.finish(&[&unseen, &results[1..]].concat()).await,
        "that the workers certified",
    );
    refused(ann.start.finish(&shuffled[..1]).await, "that the workers certified");
    refused(rig.ann.result(id).await, "has finished");

    let mut altered = receipt.clone();
    *altered.last_mut().unwrap() ^= 1;
    for (receipt, counts) in [(altered, false), (receipt.clone(), true), (receipt, false)] {
        let reply = ann.start.ask(custody::Request::Receipt(receipt.into())).await.unwrap();
        assert_eq!(matches!(reply, custody::Reply::Counted { .. }), counts);
    }
    assert!(ann.start.finish(&results).await.is_ok());
    let Ok(Reply::Result(outcome)) = ann.start.room.call(&Request::Result { job: id }).await else {
        panic!("no result")
    };
    let opens = |chunk: &Vec<u8>| {
        outcome.parts.iter().any(|(_, key)| key.job_key().unwrap().open(chunk).is_ok())
    };
    assert!(results.iter().all(opens));
    assert!(![unseen, shuffled, ann.start.splits.clone()].concat().iter().any(opens));
    refused(ann.order(1, 0, &all[0]).await, "has ended");
}

#[tokio::test]
async fn a_provider_cannot_reseal_its_own_split_after_the_others_have_approved() {
    let mut rig = Rig::new(1).await;
    let (secret, spy) = (Secret::generate().unwrap(), party(&rig.local, "spy", PROVIDER).await);
    let seal = |id: &str| {
        let mut split = batch::begin(Form::Text, &[]);
        batch::Entry { number: 1, key: &[], value: id.as_bytes() }.put(&mut split);
        secret.job_key().unwrap().seal(TaskId::split(0), &split).unwrap()
    };
    let (approved, probe) = (seal("patient-1"), seal("patient-2"));
    let folder =
        rig.local.sandbox().dir().join("store/cleanroom/datasets").join(hex::encode(secret.id));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("0"), &approved).unwrap();
    let splits = vec![(chunk_hash(&approved), 1)];
    let manifest = Manifest { secret, columns: vec![], has_header: false, splits }.into();
    let room = Connection::<CleanRoom>::open(spy.profile()).await.unwrap();
    let put = Request::Put { name: "one".into(), manifest, revision: 0 };
    assert!(matches!(room.call(&put).await, Ok(Reply::Put(..))));
    let id =
        rig.approved(&job("function map() end function reduce() end").input("c", "spy/one")).await;
    spy.approve(id).await.unwrap();

    let mut ann = Scheduler::new(&rig, id).await;
    let last = ann.start.splits.len() as u64 - 1;
    ann.work(0, last, &[approved]).await.unwrap();
    let order = ann.order(0, last, std::slice::from_ref(&probe)).await.unwrap();
    for chunk in [order, probe] {
        ann.sender.send(&chunk).await.unwrap();
    }
    assert!(ann.dismissal().await.to_string().contains("a chunk was altered"));
}

#[tokio::test]
async fn a_withdrawal_or_a_deletion_stops_a_run_that_is_under_way() {
    let rig = Rig::new(1).await;
    let id = rig.approved(&job(AGES)).await;
    let mut ann = Scheduler::new(&rig, id).await;
    let all = partitions(&ann.map().await);
    let results = ann.step(1, all.clone()).await;
    let earlier = ann.order(1, 0, &all[0]).await.unwrap();
    rig.south.reject(id).await.unwrap();
    // A worker cannot know of the withdrawal, but its work no longer counts.
    let (_, receipt) = ann.carry(&earlier, &all[0]).await;
    refused(ann.start.ask(custody::Request::Receipt(receipt.into())).await, "has rejected it");
    refused(ann.order(1, 0, &all[0]).await, "`south` has rejected it");
    refused(ann.start.finish(&results).await, "`south` has rejected it");
    rig.south.approve(id).await.unwrap();
    rig.north.remove_dataset("patients").await.unwrap();
    refused(ann.start.finish(&results).await, "north/patients has been removed");
}

#[tokio::test]
async fn a_confined_job_has_its_worker_to_itself_and_reads_nothing_of_the_analyst_s() {
    let rig = Rig::new(1).await;
    let id = rig.approved(&job(OVERLAP)).await;
    let script = cloister_lua::Script { name: "other.lua".into(), source: vec![], hash_seed: 0 };
    let budget = Budget { instructions: 1000, memory: 1 << 20 };
    let ordinary = worker::Request::Hire { job: [7; 16], key: [0; 32].into(), script, budget };
    let (worker, _advert) = applicant(rig.ann.profile(), [7; 16]).await;

    // The other job may also come between the offer and the hire.
    let start = Start::new(&rig, id).await.unwrap();
    let _advert = applicant(rig.ann.profile(), start.number).await;
    let hire = start.admit(&worker).await.unwrap();
    let mut other = worker.start(&ordinary).unwrap();
    assert!(matches!(other.next().await, Ok(Some(worker::Reply::Hired { .. }))));
    refused(worker.call(&worker::Request::Offer { job: start.number }).await, "must run alone");
    refused(worker.call(&hire).await, "must run alone");
    refused(worker.call(&hire).await, "no such offer");
    drop(other);

    let ann = Scheduler::new(&rig, id).await;
    refused(worker.call(&ordinary).await, "has a job that must run alone");
    let lookups = worker::Request::Lookups { hire: ann.hire, bytes: vec![0] };
    refused(ann.worker.call(&lookups).await, "reads only what its custodian gives it");
    drop(ann);
    let job = Job::new(Script::new("job.lua", "function map(_, n) push(n, n) end reduce = map"));
    let cluster = rig.cluster.clone();
    let results =
        tokio::task::spawn_blocking(move || job.run(&cluster, [Input::values("one", [1_i64])]));
    assert_eq!(results.await.unwrap().unwrap().len(), 1);
}

#[tokio::test]
async fn a_share_is_given_out_32_times_and_every_receipt_has_one_size() {
    let rig = Rig::new(1).await;
    let source = "function map(_, row, input) if input == 'b' then error(row.id:rep(500)) end end
        function reduce() end";
    let mut ann = Scheduler::new(&rig, rig.approved(&job(source)).await).await;
    let splits = ann.start.splits.clone();
    let last = splits.len() - 1;
    let (_, good) = ann.work_unseen(0, 0, &splits[..1]).await.unwrap();
    let (_, bad) = ann.work_unseen(0, last as u64, &splits[last..]).await.unwrap();
    assert_eq!(good.len(), bad.len());
    for _ in 1..limits::ORDERS {
        ann.order(0, 0, &splits[..1]).await.unwrap();
    }
    refused(ann.order(0, 0, &splits[..1]).await, "split 0 may be given out 32 times");
}

#[tokio::test]
async fn an_analyst_can_hold_only_512_orders_without_their_receipts() {
    let rig = Rig::new(1).await;
    let mut ann = Scheduler::new(&rig, rig.approved(&job(AGES)).await).await;
    let all = partitions(&ann.map().await);
    let (_, receipt) = ann.work_unseen(1, 0, &all[0]).await.unwrap();
    for inputs in all.iter().cycle().take(limits::OPEN_ORDERS - 1) {
        ann.order(1, 0, inputs).await.unwrap();
    }
    refused(ann.order(1, 0, &all[0]).await, "512 orders may be without a receipt");
    ann.start.ask(custody::Request::Receipt(receipt.into())).await.unwrap();
    ann.order(1, 0, &all[0]).await.unwrap();
}

#[tokio::test]
async fn a_dataset_cannot_be_given_twice_to_make_its_rows_into_groups() {
    let rig = Rig::new(0).await;
    for (name, dataset) in [("a", "north/patients"), ("c", "North/patients")] {
        let twice = job(AGES).input(name, dataset);
        refused(rig.ann.propose(&twice).await, "north/patients is given twice");
    }
}
