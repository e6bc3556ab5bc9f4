//! Routers and NATS that are killed, and subscribers that are away or slow.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use cloister_pubsub::{GapCause, Publisher, PublisherOptions, RefusalKind};
use rustix::process::{Pid, Signal, kill_process};

use super::{Cluster, DEADLINE, in_time, notice, resume, serving};
use crate::{
    hold_up::serves_beside_crowds,
    pubsub::{Got, assert_refused, numbers, publisher, queued, send, subscriber, take},
    state::site::health,
    support::{Process, backend_flags, wait_until},
};

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_publication_that_is_sent_again_to_another_router_is_stored_once() {
    let mut cluster = Cluster::start(2);
    // The first router is frozen as it stores a publication, so it never confirms that.
    let first = Arc::new(OnceLock::new());
    let frozen = first.clone();
    cluster.intercept(1, move |stored| {
        if stored.len() > 2000 {
            kill_process(*frozen.wait(), Signal::STOP).unwrap();
        }
    });
    let id = cluster.routers[0].as_ref().unwrap().id();
    first.set(Pid::from_raw(id as i32).unwrap()).unwrap();
    cluster.kill(2);
    in_time(async {
        let mut publisher = publisher(&cluster.profile("feed")).await;
        cluster.restart(2);
        let alice = cluster.profile_at("alice", 2);
        let mut early = subscriber(&alice, "true").await;
        let late = async {
            assert_eq!(take(&mut early, 1).await, numbers(0..1));
            let late = subscriber(&alice, "true").await;
            cluster.kill(1);
            late
        };
        let (sent, mut late) = tokio::join!(send(&mut publisher, 0..1, 2000), late);
        sent.unwrap();
        assert_eq!((queued(&mut early).await, queued(&mut late).await), (vec![], vec![]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_position_within_a_backlog_of_many_publishers_repeats_nothing() {
    let cluster = Cluster::start(1);
    in_time(async {
        let (start, alice) = (cluster.position().await, cluster.profile("alice"));
        let feed = cluster.profile("feed");
        for first in (0..1100).step_by(20) {
            let once = async |n| send(&mut publisher(&feed).await, n..n + 1, 10).await;
            futures_util::future::try_join_all((first..first + 20).map(once)).await.unwrap();
        }
        let mut first = resume(&alice, &start).await;
        let mut got = take(&mut first, 1090).await;
        got.extend(queued(&mut resume(&alice, &first.position().unwrap()).await).await);
        assert_eq!(got.len(), 1100);
        assert!(numbers(0..1100).iter().all(|n| got.contains(n)));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_retention_changes_while_routers_run_and_a_subscriber_past_it_is_told_of_a_gap() {
    let cluster = Cluster::start(1);
    let (owner, router) = (&cluster.owner, cluster.routers[0].as_ref().unwrap());
    in_time(async {
        let before = cluster.position().await;
        cluster.publish(1, 0..10).await;
        let after = cluster.position().await;
        owner.run(&format!("pubsub cluster --retention 1s {}", cluster.addresses[0]));
        owner.give("cloister.toml", cluster.host(1));
        cluster.await_expiry().await;
        owner.run("config propose --set pubsub.retention=1d --out change.toml");
        owner.run("config apply change.toml");
        wait_until("NATS has both changes", || {
            router.stderr().matches("has the new retention").count() == 2
        });
        let profile = cluster.profile("alice");
        let (mut late, mut idle) =
            (resume(&profile, &before).await, resume(&profile, &after).await);
        assert_eq!(take(&mut late, 1).await, [Got::Gap(GapCause::Missing)]);
        // As long away, but it has missed nothing.
        assert_eq!(queued(&mut idle).await, []);
        cluster.publish(1, 10..20).await;
        assert_eq!(queued(&mut late).await, numbers(10..20));
        assert_eq!(queued(&mut idle).await, numbers(10..20));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_subscriber_that_does_not_read_holds_nobody_back_and_loses_nothing() {
    let cluster = Cluster::start(1);
    in_time(async {
        let mut slow = subscriber(&cluster.profile("alice"), "true").await;
        let mut feed = publisher(&cluster.profile("feed")).await;
        // Twice what its queue holds, and then messages near the largest size.
        send(&mut feed, 0..2400, 10 << 10).await.unwrap();
        send(&mut feed, 2400..2406, 511 << 10).await.unwrap();
        assert!(queued(&mut slow).await == numbers(0..2406));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn more_subscribers_than_a_router_reads_for_at_once_all_catch_up() {
    let cluster = Cluster::start(1);
    in_time(async {
        let (start, profile) = (cluster.position().await, cluster.profile("alice"));
        let mut feed = publisher(&cluster.profile("feed")).await;
        send(&mut feed, 0..300, 5000).await.unwrap();
        let mut late = Vec::new();
        for _ in 0..24 {
            late.push(resume(&profile, &start).await);
        }
        for got in futures_util::future::join_all(late.iter_mut().map(queued)).await {
            assert!(got == numbers(0..300), "{} events", got.len());
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn without_nats_clients_get_a_clear_error_in_bounded_time_and_go_on_when_it_is_back() {
    let mut cluster = Cluster::start(1);
    in_time(async {
        let mut alice = subscriber(&cluster.profile("alice"), "true").await;
        let mut options = PublisherOptions::default();
        options.patience = Duration::from_secs(2);
        let mut feed = Publisher::connect_with(&cluster.profile("feed"), &options).await.unwrap();
        send(&mut feed, 0..10, 10).await.unwrap();

        cluster.nats.kill();
        let (began, unreachable) =
            (Instant::now(), format!("cannot reach NATS at {}", cluster.nats.url()));
        assert_refused(send(&mut feed, 10..20, 10).await, RefusalKind::Unavailable, &unreachable);
        assert!(began.elapsed() < DEADLINE);
        cluster.owner.refused("pubsub sub --profile alice.profile --patience 1 true", &unreachable);

        cluster.nats.restart();
        while feed.flush().await.is_err() {}
        assert_eq!(queued(&mut alice).await, numbers(0..20));

        cluster.kill(1);
        cluster.nats.kill();
        cluster.host(1).refused(&format!("serve {}{}", serving(1), backend_flags()), &unreachable);
    })
    .await;
}

#[test]
#[ignore = "needs nats-server"]
fn a_clusters_router_serves_beside_idle_trickling_garbled_and_vanishing_peers() {
    let cluster = Cluster::start(2);
    let mut alice = Process::spawn(
        cluster.owner.command(&format!("pubsub sub {} true", cluster.flags_at("alice", 2))),
    );
    notice(&alice, "subscribed");
    let router = cluster.routers[0].as_ref().unwrap();
    serves_beside_crowds(router, &cluster.profile("feed"), "pubsub", |round| {
        cluster.owner.write("row.csv", format!("n,m\n{round},0\n"));
        cluster.owner.run(&format!("pubsub pub {} row.csv", cluster.flags_at("feed", 1)));
        assert_eq!(alice.line(), format!(r#"{{"n":{round},"m":0}}"#));
    });
}

#[test]
#[ignore = "needs nats-server"]
fn an_idle_router_is_unhealthy_for_as_long_as_nats_is_away() {
    let mut cluster = Cluster::start(2);
    let router = cluster.routers[0].take().unwrap();
    wait_until("it is healthy", || health(&router) == 200);
    cluster.nats.kill();
    assert_eq!(health(&router), 503);
    cluster.nats.restart();
    wait_until("it is healthy again", || health(&router) == 200);
}
