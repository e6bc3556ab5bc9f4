//! The routers of a cluster get a new root key together, and lose no message over it.

use std::sync::{Arc, Mutex};

use cloister_client::handshake::attest;

use super::{Cluster, in_time, resume, serving};
use crate::{
    config::approved,
    pubsub::{numbers, publisher, send, subscriber, take},
    thief::Thief,
};

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_cluster_rotates_while_serving_and_the_old_key_opens_no_later_envelope() {
    let mut cluster = Cluster::start(2);
    let stored = Arc::new(Mutex::new(Vec::<Vec<u8>>::new()));
    let tap = stored.clone();
    cluster.intercept(2, move |message| tap.lock().unwrap().push(message.clone()));
    in_time(async {
        let (start, mut alice) =
            (cluster.position().await, subscriber(&cluster.profile("alice"), "true").await);
        cluster.publish(2, 0..1).await;
        let before = std::mem::take(&mut *stored.lock().unwrap());
        cluster.owner.run("state rotate pubsub");
        cluster.publish(1, 1..2).await;
        stored.lock().unwrap().clear();
        cluster.publish(2, 2..3).await;
        assert_eq!(take(&mut alice, 3).await, numbers(0..3));

        // Only the `native` backend's sealed key can be taken.
        if crate::support::enclaves().is_none() {
            let key = Thief::of(&cluster.host(1).path(""), "pubsub").secret("pubsub cluster");
            let opens =
                |frame: &Vec<u8>| key.open(b"cloister pubsub envelope 2", &frame[17..]).is_ok();
            assert!(before.iter().any(opens) && !stored.lock().unwrap().iter().any(opens));
        }
        (1..=2).for_each(|router| cluster.restart(router));
        let mut late = resume(&cluster.profile_at("alice", 2), &start).await;
        assert_eq!(take(&mut late, 3).await, numbers(0..3));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_router_that_missed_the_key_of_a_change_serves_only_after_a_rotation() {
    let mut cluster = Cluster::start(3);
    // With the most share holders, the change that the routers show each other is at its largest.
    let keygen = |number| cluster.owner.run(&format!("state keygen --out holder-{number}.key"));
    let holders: Vec<_> = (0..32).map(keygen).collect();
    approved(
        &cluster.owner,
        &format!("--holder {} --threshold 1", holders.join(" --holder ")),
        &[],
    );
    in_time(async {
        let start = cluster.position().await;
        cluster.kill(3);
        cluster.list_without(&[3]);
        cluster.owner.run("config apply change.toml");
        cluster.publish(2, 0..1).await;

        cluster.list_without(&[]);
        cluster.restart(3);
        // The second time it attests the change, and still has no key.
        for _ in 0..2 {
            cluster.owner.refused("config apply change.toml", "cloister state rotate pubsub");
        }
        cluster.owner.run("state rotate pubsub");
        cluster.owner.run("config apply change.toml");
        cluster.publish(3, 1..2).await;
        let mut alice = resume(&cluster.profile_at("alice", 3), &start).await;
        assert_eq!(take(&mut alice, 2).await, numbers(0..2));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn no_key_is_made_while_a_router_is_away_unless_that_router_is_removed() {
    let mut cluster = Cluster::start(3);
    let holder = cluster.owner.run("state keygen --out holder.key");
    approved(&cluster.owner, &format!("--holder {holder} --threshold 1"), &[]);
    let key_at_2 = async |cluster: &Cluster| {
        attest(&cluster.profile_at("alice", 2), "pubsub").await.unwrap().service_key().unwrap()
    };
    let first_key = key_at_2(&cluster).await;
    cluster.kill(1);
    cluster.owner.refused("state rotate pubsub", "the old key is still in use");
    cluster.owner.refused("state rotate pubsub --skip-unreachable", "a router cannot be skipped");
    cluster.owner.refused("config apply change.toml", "remove a router that is lost");
    assert_eq!(key_at_2(&cluster).await, first_key);

    cluster.owner.refused("pubsub cluster none none none", "at least one address");
    for removed in [&[1, 2][..], &[2, 3]] {
        assert!(cluster.list_without(removed).contains("a cluster of 1 router;"));
    }
    assert!(cluster.list_without(&[1]).contains("a cluster of 2 routers"));
    cluster.owner.refused(&format!("serve {}", serving(1)), "router 1 has been removed");
    cluster.owner.run("config apply change.toml");
    assert_ne!(key_at_2(&cluster).await, first_key);
    for command in ["state rotate pubsub", "revoke feed", "status"] {
        cluster.owner.run(command);
    }
    cluster.owner.run("grant bob --role publisher --out bob.profile");
    in_time(async {
        let mut alice = subscriber(&cluster.profile("alice"), "true").await;
        send(&mut publisher(&cluster.profile("bob")).await, 0..2, 10).await.unwrap();
        assert_eq!(take(&mut alice, 2).await, numbers(0..2));
    })
    .await;
}
