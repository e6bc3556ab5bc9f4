//! Two providers approve a job and withdraw again, while its analyst keeps trying to run it.
//!
//! The job's keys go to a worker only while both approvals may be in force.

use std::{cell::Cell, error::Error};

use cloister_cleanroom::{Program, Room};
use cloister_cleanroom_enclave::{
    CleanRoom,
    dataset::Manifest,
    proposal::Draft,
    protocol::{Reply, Request},
};
use cloister_client::{Profile, Session};
use cloister_host::host_code::Port;
use cloister_jobs::{chunk::JobId, confined::Secret, custody};
use cloister_runtime::codec::encode;
use cloister_seal::Bytes32;
use cloister_simulator::{
    SECRET, Site, SiteOptions, chance, has_faults, note, pause, persist, reach,
};
use cloister_worker_enclave::{Worker, protocol as worker};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::pipeline::worker_system;

const PROVIDERS: [&str; 2] = ["north", "south"];

/// What the manual says of one provider's approval.
#[derive(Clone, Copy)]
enum Approval {
    /// From when the provider first asks to approve.
    MayBeInForce,
    /// Since the job was proposed, or a withdrawal was acknowledged.
    NotSince(Instant),
}

pub async fn run() {
    let mut options = SiteOptions::default();
    options.stateless = vec![worker_system()];
    let mut site = Site::start(cloister_cleanroom::system(), options).await;
    let (ann, hire) = (site.grant("ann", &["analyst"]), Secret::generate().unwrap().id);
    site.serve_stateless("worker", &ann, move |port| expect(port, hire));
    let mut rooms = Vec::new();
    for name in PROVIDERS {
        let profile = site.grant(name, &["provider"]);
        rooms.push(Room::connect(&profile).await.unwrap());
        put_dataset(&profile).await;
    }
    let analyst = Analyst { room: Session::new(&ann), hire };
    let job = analyst.propose().await;

    let approvals = [(); 2].map(|()| Cell::new(Approval::NotSince(Instant::now())));
    let try_to_run = async || {
        let began = analyst.start(job).await?;
        note("a worker gets the job's keys");
        let is_missing = |approval: &Cell<_>| matches!(approval.get(), Approval::NotSince(since) if since < began);
        assert!(!approvals.iter().any(is_missing), "a job runs without all approvals");
        Ok::<_, Box<dyn Error>>(())
    };
    let decide = async |provider: usize, approves: bool| {
        note(format_args!(
            "{} begins to {}",
            PROVIDERS[provider],
            if approves { "approve" } else { "withdraw" }
        ));
        if approves {
            approvals[provider].set(Approval::MayBeInForce);
            rooms[provider].approve(job).await
        } else {
            rooms[provider].reject(job).await?;
            note(format_args!("{} has withdrawn", PROVIDERS[provider]));
            approvals[provider].set(Approval::NotSince(Instant::now()));
            Ok(())
        }
    };
    let pace = site.fault_time_ms();
    let deciding = (0..2).map(async |provider| {
        for _ in (0..5).take_while(|_| has_faults()) {
            // A provider that has given up on an answer goes on to its next decision.
            tokio::select! { _ = decide(provider, chance(65)) => {}, () = pause(60_000), if chance(30) => {} }
            pause(pace).await;
        }
    });
    let running = async {
        for _ in (0..8).take_while(|_| has_faults()) {
            reach(if try_to_run().await.is_ok() {
                "a job runs during faults"
            } else {
                "a job is refused during faults"
            });
            pause(pace).await;
        }
    };
    site.under_faults(async { tokio::join!(join_all(deciding), running) }).await;

    site.restart();
    persist(async || rooms[0].jobs().await).await;
    let _ = try_to_run().await;
    persist(async || {
        for provider in 0..2 {
            decide(provider, true).await?;
        }
        try_to_run().await
    })
    .await;
}

/// A dataset's rows never reach the clean room, so there need be none.
async fn put_dataset(provider: &Profile) {
    let manifest = Manifest {
        secret: Secret::generate().unwrap(),
        columns: Vec::new(),
        has_header: false,
        splits: vec![(Bytes32::default(), 1)],
    };
    let put = Request::Put { name: "patients".into(), manifest: manifest.into(), revision: 0 };
    assert!(matches!(Session::<CleanRoom>::new(provider).call(&put).await, Ok(Reply::Put(..))));
}

/// A worker's host lets its enclave be hired for this job.
async fn expect(port: Port, job: JobId) {
    port.receive().await;
    let _ = port.send(encode(&worker::FromHost::Expect { job, is_expected: true })).await;
}

/// Takes the first steps of `cloister job run`, whose client has threads of its own.
struct Analyst {
    room: Session<CleanRoom>,
    hire: JobId,
}

impl Analyst {
    async fn propose(&self) -> Bytes32 {
        let source = format!("function map() push('{SECRET}', 1) end function reduce() end");
        let program = Program {
            name: "job.lua".into(),
            source,
            params: Default::default(),
            instructions: 1000,
            memory: 8 << 20,
            min_group: 1,
        };
        let inputs = PROVIDERS.map(|name| (name.into(), name.into(), "patients".into())).into();
        let draft = Draft { program, inputs, recipients: vec!["ann".into()], runs: 10 };
        match self.room.call(&Request::Propose(draft.into())).await.unwrap() {
            Reply::Job(job) => job.proposal.id(),
            _ => panic!("a proposal is answered with its job"),
        }
    }

    /// Has the clean room give the job's keys to a worker, and returns when it was asked to.
    async fn start(&self, job: Bytes32) -> Result<Instant, Box<dyn Error>> {
        let mut started = self.room.start(&Request::Start { job }).await?;
        let Some(Reply::Started { start, .. }) = started.next().await? else {
            return Err("it does not start".into());
        };
        let worker = self.room.profile().for_instance("worker", "worker-1.test:7400")?;
        let worker = Session::<Worker>::new(&worker);
        let worker::Reply::Offered(offer) =
            worker.call(&worker::Request::Offer { job: self.hire }).await?
        else {
            return Err("the worker makes no offer".into());
        };
        // A withdrawal can come between the two steps.
        pause(200).await;
        let began = Instant::now();
        match self
            .room
            .call(&Request::Custody { start, request: custody::Request::Admit(offer) })
            .await?
        {
            Reply::Custody(custody::Reply::Handover(_)) => Ok(began),
            _ => Err("no keys are handed over".into()),
        }
    }
}
