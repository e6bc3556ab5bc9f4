//! Who may do what, what an approval covers, and the log.

use std::time::Duration;

use cloister_cleanroom::{ANALYST, NewJob, PROVIDER, Room, RunOptions, Status};
use cloister_client::GrantOptions;
use cloister_compute::Script;
use cloister_runtime::capabilities::keys::is_signed;

use super::{BOTH, OVERLAP, Rig, job, log, party, patients, refused, result, table};
use crate::support::wait_until_async;

#[tokio::test]
async fn a_job_runs_only_once_all_have_approved_and_as_often_as_they_have() {
    let mut rig = Rig::new(2).await;
    let mut twice = job(OVERLAP);
    twice.runs = 2;
    let id = rig.propose(&twice).await;
    refused(rig.run(id).await, "`north` has not approved it");
    assert_eq!(rig.south.jobs().await.unwrap()[0].status, Status::Waiting("south".into()));
    rig.north.approve(id).await.unwrap();
    rig.south.reject(id).await.unwrap();
    refused(rig.run(id).await, "`south` has rejected it");
    rig.south.approve(id).await.unwrap();
    for _ in 0..2 {
        assert_eq!(rig.run(id).await.unwrap(), BOTH);
    }
    refused(rig.run(id).await, "all its runs are used");
    rig.south.approve(id).await.unwrap();
    refused(rig.run(id).await, "all its runs are used");
    // The very same job is another proposal.
    refused(rig.run(rig.propose(&twice).await).await, "has not approved it");

    assert_eq!(rig.stored("results").len(), 1);
    rig.north.reject(id).await.unwrap();
    refused(rig.ann.result(id).await, "`north` has rejected it");
    rig.ann.remove_job(id).await.unwrap();
    assert!(rig.stored("results").is_empty());
    let proposed = "ann proposed job.lua on patients";
    let runs =
        ["ann started run 1", "ann finished run 1", "ann started run 2", "ann finished run 2"];
    let start = [proposed, "north approved", "south rejected", "south approved"];
    let end = [proposed, "north withdrew its approval", "ann removed the job"];
    rig.local.sandbox().restart().unwrap();
    wait_until_async("the clean room is back", async || rig.south.jobs().await.is_ok()).await;
    assert_eq!(log(&rig.south).await, [&start[..], &runs, &end].concat());

    let signed = rig.south.log().await.unwrap().remove(1);
    let key = rig.south.profile().service_key("cleanroom").unwrap().unwrap();
    let is_genuine =
        |message: &[u8]| is_signed(&key, "cleanroom log 1", message, &signed.signature);
    assert!(is_genuine(&signed.entry.message(rig.south.party())));
    assert!(!is_genuine(&signed.entry.message(rig.north.party())));
}

#[tokio::test]
async fn the_id_that_is_approved_covers_every_term() {
    let rig = Rig::new(0).await;
    let proposal = rig.ann.propose(&job(OVERLAP)).await.unwrap().proposal;
    let changes: [fn(&mut cloister_cleanroom::Proposal); 8] = [
        |to| to.program.source.push(' '),
        |to| _ = to.program.params.insert("n".into(), cloister_cleanroom::Param::Integer(1)),
        |to| to.program.min_group = 1,
        |to| to.program.memory /= 2,
        |to| to.inputs.swap(0, 1),
        |to| to.inputs[0].version.0[0] ^= 1,
        |to| to.recipients[0].key.0[0] ^= 1,
        |to| to.runs += 1,
    ];
    for change in changes {
        let mut other = proposal.clone();
        change(&mut other);
        refused(rig.north.approve(other.id()).await, "there is no job");
    }
    rig.north.approve(proposal.id()).await.unwrap();
}

#[tokio::test]
async fn a_dataset_that_is_put_again_or_deleted_ends_its_jobs_and_leaves_the_store() {
    let mut rig = Rig::new(1).await;
    let (id, objects) = (rig.approved(&job(OVERLAP)).await, rig.stored("datasets").len());
    rig.south.put("patients", table(patients(10_659..13_000))).await.unwrap();
    assert_eq!(rig.stored("datasets").len(), objects);
    refused(
        rig.run(id).await,
        "south/patients has changed since it was proposed; propose it again",
    );
    refused(rig.north.approve(id).await, "south/patients has changed");

    let id = rig.approved(&job(OVERLAP)).await;
    assert_eq!(rig.run(id).await.unwrap(), BOTH);
    rig.north.remove_dataset("patients").await.unwrap();
    refused(rig.ann.result(id).await, "north/patients has been removed");
    refused(rig.ann.propose(&job(OVERLAP)).await, "there is no dataset north/patients");
    refused(rig.north.remove_dataset("patients").await, "you have no dataset `patients`");

    // A file that breaks off replaces nothing, and leaves nothing behind.
    let broken = patients(0..30_000) + "patient-0,\"old\n";
    refused(rig.south.put("patients", table(broken)).await, "line 30002");
    assert_eq!(rig.stored("datasets").len(), 1);
    assert_eq!(rig.south.datasets().await.unwrap()[0].rows, Some(2341));
}

#[tokio::test]
async fn each_party_can_do_only_its_own_part() {
    let rig = Rig::new(1).await;
    let (bob, west) =
        (party(&rig.local, "bob", ANALYST).await, party(&rig.local, "west", PROVIDER).await);
    let mut for_others = job(OVERLAP);
    for_others.recipients = vec!["North".into(), "west".into()];
    let id = rig.approved(&for_others).await;
    refused(rig.ann.put("own", table(patients(0..1))).await, "lacks the role `provider`");
    refused(rig.ann.approve(id).await, "lacks the role `provider`");
    refused(rig.ann.log().await, "lacks the role `provider`");
    refused(rig.north.propose(&for_others).await, "lacks the role `analyst`");
    refused(
        rig.north.run(id, &rig.cluster, &RunOptions::default()).await,
        "lacks the role `analyst`",
    );
    refused(rig.north.remove_dataset("south/patients").await, "cannot be a dataset of yours");
    refused(west.approve(id).await, "reads none of your datasets");
    refused(bob.job(&id.to_string()).await, "there is no job");
    refused(bob.remove_job(id).await, "there is no job");
    refused(rig.ann.job("3f9").await, "first 4 digits or more");
    refused(
        Room::connect(&rig.local.grant("rack", &["worker"]).unwrap()).await,
        "`provider` or `analyst`",
    );
    assert!(bob.jobs().await.unwrap().is_empty() && west.datasets().await.unwrap().is_empty());
    assert!(log(&west).await.is_empty());
    let listed = bob.datasets().await.unwrap();
    let columns = listed[0].columns.iter().map(|column| (&*column.name, column.kind.name()));
    assert_eq!(
        (listed[0].rows, Vec::from_iter(columns)),
        (None, vec![("id", "text"), ("age", "integer")])
    );

    refused(rig.run(id).await, "you are not a recipient");
    refused(rig.south.result(id).await, "you are not a recipient");
    for recipient in [&rig.north, &west] {
        assert_eq!(result(recipient, id).await.unwrap(), BOTH);
    }
    for_others.recipients = vec!["nobody".into()];
    refused(rig.ann.propose(&for_others).await, "`nobody` has not used this clean room");
}

#[tokio::test]
async fn a_new_grant_of_a_name_gets_nothing_and_destroys_nothing() {
    let rig = Rig::new(0).await;
    let id = rig.approved(&job(OVERLAP)).await;
    let impostor = rig.local.grant("north", &[PROVIDER]).unwrap();
    refused(Room::connect(&impostor).await, "the name `north` belongs to the key");

    // The owner revokes the name, and takes it with a key of its own.
    rig.local.owner().revoke("north").await.unwrap();
    let impostor = party(&rig.local, "north", PROVIDER).await;
    assert!(impostor.datasets().await.unwrap().is_empty() && log(&impostor).await.is_empty());
    refused(impostor.approve(id).await, "there is no job");
    refused(impostor.remove_dataset("patients").await, "you have no dataset");
    refused(rig.run(id).await, "`north` has not approved it");
    impostor.put("patients", table(patients(0..1))).await.unwrap();
    let shown = rig.south.job(&rig.propose(&job(OVERLAP)).await.to_string()).await.unwrap();
    assert_ne!(shown.proposal.inputs[0].provider.key, rig.north.party().key);
}

#[tokio::test]
async fn an_approval_ends_with_the_grant_that_could_withdraw_it() {
    let rig = Rig::new(0).await;
    // A grant may end before it has been used, so each try has a longer one.
    for seconds in (1..10).map(|power| 1 << power) {
        let (name, mut brief) = (format!("brief{seconds}"), GrantOptions::new(&[PROVIDER]));
        brief.lifetime = Duration::from_secs(seconds);
        let approved = async {
            let provider = Room::connect(&rig.local.owner().grant(&name, &brief)?).await?;
            provider.put("rows", table(patients(0..1))).await?;
            let job =
                NewJob::new(Script::new("job.lua", OVERLAP)).input("a", &format!("{name}/rows"));
            let id = rig.ann.propose(&job).await?.proposal.id();
            provider.approve(id).await.map(|()| id.to_string())
        };
        let Ok(id) = approved.await else { continue };
        let lapsed =
            async || rig.ann.job(&id).await.unwrap().status == Status::Waiting(name.clone());
        return wait_until_async("the approval lapses", lapsed).await;
    }
    panic!("no approval was made");
}
