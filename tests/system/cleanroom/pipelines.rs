//! A job and a submitted pipeline that want the same worker.

use cloister_compute::{Pipeline, Pipelines, Profile, Script, Submission};
use cloister_worker_enclave::protocol::Request;
use tokio::task::spawn_blocking;

use super::{
    OVERLAP, Rig, job,
    scheduler::{Scheduler, applicant},
};
use crate::support::{Party, wait_until_async};

async fn set_pipeline(analyst: &Profile, is_submitted: bool) {
    let (analyst, script) =
        (analyst.clone(), Script::new("a.lua", "Rx.Observable.fromInput():publish()"));
    let change = move || match (Pipelines::connect(&analyst)?, is_submitted) {
        (all, true) => {
            all.submit(&Pipeline::new(script), &Submission::new("a", "n > 0".parse().unwrap()))
        }
        (all, false) => all.stop("a"),
    };
    spawn_blocking(change).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_worker_has_either_a_confined_job_or_a_pipeline() {
    let (rig, rack) = (Rig::new(0).await, Party::new());
    rig.local.grant("rack", &["worker"]).unwrap().save(rack.path("rack.profile")).unwrap();
    let host = rack.serve("worker --profile rack.profile");
    let bob = rig.local.grant("bob", &["analyst", "subscriber", "publisher"]).unwrap();
    let (worker, _advert) = applicant(&bob, [7; 16]).await;
    let has_pipeline = async || {
        let offer = worker.call(&Request::Offer { job: [7; 16] }).await;
        offer.is_err_and(|error| {
            error.to_string().contains("has other work, and that job must run alone")
        })
    };
    set_pipeline(&bob, true).await;
    wait_until_async("the pipeline keeps confined jobs out", has_pipeline).await;
    set_pipeline(&bob, false).await;

    // The worker made its offer for a further pipeline while it was still free to take one.
    let ann = Scheduler::new(&rig, rig.approved(&job(OVERLAP)).await).await;
    set_pipeline(&bob, true).await;
    let is_refused = async || host.stderr().contains("the enclave has given up a pipeline");
    wait_until_async("the job keeps the pipeline out", is_refused).await;
    drop(ann);
    wait_until_async("the pipeline runs after the job", has_pipeline).await;
}
