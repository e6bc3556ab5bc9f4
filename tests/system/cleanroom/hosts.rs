//! Hosts and a store that look, meddle, or run other enclaves.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloister_attest::{Measurement, Policy};
use cloister_cleanroom::{
    CleanRoom, RunOptions, Status,
    limits::{WORKER_PRODUCT, WORKER_VERSION},
};
use cloister_cleanroom_enclave::protocol::{Reply, Request};
use cloister_client::Connection;
use cloister_compute::{ServerOptions, Worker, WorkerOptions};
use cloister_jobs::chunk::Kind;
use cloister_runtime::platform::NativePlatform;
use futures_util::future::join_all;

use super::{
    BOTH, OVERLAP, Rig, job, refused, result, revision,
    scheduler::{Start, applicant},
};
use crate::{
    compute::hostile::{Trick, meddle},
    support::options,
};

#[tokio::test]
async fn no_host_and_no_store_sees_a_row_the_script_or_the_result() {
    let (mut options, seen) = (options(), Arc::new(Mutex::new(Vec::new())));
    let tap = seen.clone();
    options.hooks.tap =
        Some(Arc::new(move |_, bytes| tap.lock().unwrap().extend_from_slice(bytes)));
    let mut rig = Rig::with(options, 2).await;
    let mut job = job("function map(_, row) print(row.id) push(params.label, row.id) end
        function reduce(label, ids) push(label, #ids) end");
    job.options.set_param("label", "everyone-together");
    assert_eq!(rig.run(rig.approved(&job).await).await.unwrap(), "everyone-together\t14341\n");
    let mut seen = seen.lock().unwrap().clone();
    assert!(seen.len() > 500_000);
    for kind in ["datasets", "results"] {
        seen.extend(rig.stored(kind).iter().flat_map(|path| fs::read(path).unwrap()));
    }
    let seen = String::from_utf8_lossy(&seen);
    assert!(
        !["patient-", "function map", "everyone-together"]
            .iter()
            .any(|secret| seen.contains(secret))
    );
}

#[tokio::test]
async fn a_store_that_drops_swaps_or_alters_an_object_is_named_and_costs_no_run() {
    let mut rig = Rig::new(1).await;
    let (id, objects) = (rig.approved(&job(OVERLAP)).await, rig.stored("datasets"));
    let second = objects.iter().find(|path| path.ends_with("1")).unwrap();
    let (genuine, first) =
        (fs::read(second).unwrap(), fs::read(second.with_file_name("0")).unwrap());
    for lie in [None, Some(&first[..]), Some(&genuine[1..])] {
        lie.map_or_else(|| fs::remove_file(second), |bytes| fs::write(second, bytes)).unwrap();
        refused(
            rig.run(id).await,
            "split 1 of north/patients is missing from the store, or altered",
        );
    }
    fs::write(second, genuine).unwrap();
    assert_eq!(rig.run(id).await.unwrap(), BOTH);
    fs::write(&rig.stored("results")[0], [1]).unwrap();
    refused(rig.ann.result(id).await, "the result is missing from the store, or altered");
}

#[tokio::test]
async fn a_worker_s_host_that_drops_repeats_swaps_or_alters_a_chunk_never_changes_the_result() {
    // One key gets all rows, and so its reducer spills.
    let mut spilling = job("function map(_, row) push('rows', row.id:rep(3)) end
        function reduce(key, ids) push(key, #ids) end");
    spilling.options.memory = 2 << 20;
    let mut options = RunOptions::default();
    options.wait = Duration::from_secs(10);
    let against = async |kind| {
        let rig = Rig::new(0).await;
        let profile = rig.local.grant("meddler", &["worker"]).unwrap();
        for trick in [Trick::Drop, Trick::Repeat, Trick::Swap, Trick::Alter] {
            let (id, host) = (rig.approved(&spilling).await, meddle(profile.clone(), kind, trick));
            // A lie that shows only at the next worker ends the start, and the run is then taken up again.
            while let Err(error) = rig.ann.run(id, &rig.cluster, &options).await {
                let status = rig.ann.job(&id.to_string()).await.unwrap().status;
                assert_ne!(status, Status::UsedUp, "{kind:?} {trick:?}: {error}");
            }
            assert_eq!(result(&rig.ann, id).await.unwrap(), "rows\t14341\n", "{kind:?} {trick:?}");
            assert_eq!(rig.runs_used(id).await, 1);
            let seen = tokio::task::spawn_blocking(host).await.unwrap();
            assert!(seen.len() >= 2, "{kind:?} {trick:?} was not played");
        }
    };
    join_all([Kind::Order, Kind::Input, Kind::Output, Kind::Spill, Kind::Receipt].map(against))
        .await;
}

#[tokio::test]
async fn no_key_goes_to_a_worker_that_a_provider_or_the_clean_room_does_not_trust() {
    for fault in ["is simulated", "has another signer", "is superseded"] {
        let rig = Rig::with(ServerOptions::default(), 0).await;
        let (mut options, mut platform) = (WorkerOptions::default(), NativePlatform::new("worker"));
        // Every profile accepts its measurement, as if the owner had written that into them.
        match fault {
            "has another signer" => platform.identity.mrsigner = Measurement([6; 32]),
            "is superseded" => platform.identity.version = WORKER_VERSION - 1,
            _ => {}
        }
        options.server.hooks.platform = Some(Arc::new(move || Box::new(platform.clone())));
        let _worker =
            Worker::start(&rig.local.grant("rack", &["worker"]).unwrap(), &options).unwrap();
        let id = rig.approved(&job(OVERLAP)).await;
        if fault == "is simulated" {
            let mut policy: Policy = rig.south.profile().policy("worker").unwrap();
            policy.allow_simulated = false;
            let policy = serde_json::to_string(&policy).unwrap();
            let south = Connection::<CleanRoom>::open(rig.south.profile()).await.unwrap();
            let approve = Request::Approve { job: id, policy, revision: revision(&south).await };
            assert!(matches!(south.call(&approve).await, Ok(Reply::Done)));
        }
        let start = Start::new(&rig, id).await.unwrap();
        let (worker, _advert) = applicant(rig.ann.profile(), start.number).await;
        refused(start.admit(&worker).await, "the clean room or a provider does not trust it");
        assert_eq!(rig.runs_used(id).await, 0);
    }
}

#[test]
fn the_clean_room_demands_the_product_and_the_present_security_version_of_the_worker() {
    let manifest = include_str!("../../../enclave-crates/worker/Cargo.toml");
    let manifest: toml::Table = toml::from_str(manifest).unwrap();
    let enclave = &manifest["package"]["metadata"]["cloister"];
    assert_eq!(enclave["product"].as_integer(), Some(WORKER_PRODUCT.into()));
    assert_eq!(enclave["version"].as_integer(), Some(WORKER_VERSION.into()));
}
