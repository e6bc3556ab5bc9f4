//! Named inboxes and first grants in a cluster, and a single router that becomes one.

use std::fs;

use cloister_pubsub::{GapCause, Profile, RefusalKind, Subscriber};

use super::{Cluster, in_time};
use crate::{
    pubsub::{
        Got, assert_refused, filter, leave_inbox, named, numbers, publisher, queued, resume, send,
        subscriber, take,
    },
    support::{Party, ports},
};

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_named_inbox_goes_on_at_any_router_and_has_one_client_among_them() {
    let mut cluster = Cluster::start(2);
    in_time(async {
        leave_inbox(&cluster.profile_at("alice", 1), "desk", "n < 25").await;
        cluster.publish(2, 0..10).await;
        let mut first = named(&cluster.profile_at("alice", 1), "desk").await.unwrap();
        assert_eq!(take(&mut first, 4).await, numbers(0..4));
        first.close().await.unwrap();
        cluster.kill(1);
        cluster.publish(2, 10..20).await;

        let mut second = named(&cluster.profile_at("alice", 2), "desk").await.unwrap();
        assert_eq!(queued(&mut second).await, numbers(4..20));
        second.replace_subscriptions([&filter("n > 27")]).await.unwrap();
        cluster.restart(1);
        let listed = cluster.owner.run("pubsub subscriptions list --json");
        assert!(listed.lines().count() == 1 && listed.contains(r#""listening":true"#), "{listed}");

        let mut third = named(&cluster.profile_at("alice", 1), "desk").await.unwrap();
        assert_refused(second.next().await, RefusalKind::Conflict, "another client");
        cluster.publish(2, 20..30).await;
        assert_eq!(queued(&mut third).await, numbers(28..30));
        let removed = cluster.owner.run("pubsub subscriptions remove alice");
        assert_eq!(removed, "removed 1 subscription and 1 inbox\n");
        assert_refused(third.next().await, RefusalKind::NotFound, "removed");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_router_that_has_missed_the_changes_gets_a_copy_of_the_inboxes() {
    let mut cluster = Cluster::start(2);
    in_time(async {
        cluster.kill(2);
        // These take several pages.
        let filters = Vec::from_iter((0..20_000).map(|n| filter(&format!("n = {}", 2 * n))));
        let mut desk = named(&cluster.profile_at("alice", 1), "desk").await.unwrap();
        desk.subscribe_all(&filters).await.unwrap();
        desk.close().await.unwrap();
        crate::scale::nats_carrier::remove_all(&cluster.stream().await).await;
        cluster.publish(1, 0..6).await;

        cluster.restart(2);
        let mut desk = named(&cluster.profile_at("alice", 2), "desk").await.unwrap();
        assert_eq!(desk.subscriptions().len(), 20_000);
        assert_eq!(queued(&mut desk).await, [0, 2, 4].map(Got::N));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_new_name_gets_no_history_and_a_renewed_one_gets_its_own_at_any_router() {
    let cluster = Cluster::start(2);
    in_time(async {
        let start = Subscriber::connect(&cluster.profile_at("alice", 1)).await.unwrap();
        let start = start.position().unwrap();
        cluster.publish(1, 0..5).await;
        cluster.owner.run("grant bob --role subscriber --out bob.profile");
        cluster.owner.run("grant alice --role subscriber --out renewed.profile");
        cluster.publish(2, 5..10).await;
        // This returns once the second router has read all that the first has stored.
        drop(Subscriber::connect(&cluster.profile_at("bob", 2)).await.unwrap());
        let read =
            async |name| queued(&mut resume(&cluster.profile_at(name, 2), &start).await).await;
        assert_eq!(read("renewed").await, numbers(0..10));
        assert_eq!(
            read("bob").await,
            [vec![Got::Gap(GapCause::BeforeGrant)], numbers(5..10)].concat()
        );
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_running_router_becomes_a_cluster_with_its_inboxes_messages_positions_and_revocations() {
    let owner = Party::owner("--system pubsub");
    for name in ["bob", "mallory"] {
        owner.run(&format!("grant {name} --role subscriber --out {name}.profile"));
    }
    let (host, single) = (Party::new(), owner.read("cloister.toml"));
    owner.give("cloister.toml", &host);
    let first = host.serve("pubsub");
    let addresses = vec![first.address.clone(), format!("127.0.0.1:{}", ports())];
    let (routers, hosts) = (vec![Some(first), None], vec![host, Party::new()]);
    let mut cluster = Cluster { routers, hosts, addresses, owner, nats: super::Nats::synced() };
    in_time(async {
        cluster.owner.run("grant feed --role publisher --out feed.profile");
        cluster.owner.run("revoke mallory");
        leave_inbox(&cluster.profile("bob"), "desk", "true").await;
        let mut live = subscriber(&cluster.profile("bob"), "true").await;
        cluster.publish(1, 0..10).await;
        assert_eq!(queued(&mut live).await, numbers(0..10));
        let position = live.position().unwrap();
        cluster.publish(1, 10..20).await;

        let (owner, routers) = (&cluster.owner, cluster.addresses.join(" "));
        let said = owner.run(&format!("pubsub cluster --nats {} {routers}", cluster.nats.url()));
        assert!(said.contains("--set pubsub.router=1") && owner.read("cloister.toml") != single);
        owner.give("cloister.toml", cluster.host(1));
        owner.run("config propose --set pubsub.router=1 --out change.toml");
        owner.run("config apply change.toml");
        cluster.publish(1, 20..30).await;
        assert_eq!(queued(&mut live).await, numbers(10..30));
        assert_eq!(cluster.host(1).path("state/pubsub/messages").read_dir().unwrap().count(), 0);

        owner.give("cloister.toml", cluster.host(2));
        owner.run("grant bob --role subscriber --out renewed.profile");
        let listed = format!("address = \"{}\"\n", cluster.addresses[0]);
        let both = format!("{listed}more_addresses = [\"{}\"]\n", cluster.addresses[1]);
        owner.write("mallory.profile", owner.read("mallory.profile").replace(&listed, &both));
        // With the change known, this profile takes the second address for a router's.
        owner.write(
            "mallory.profile.pubsub.changes",
            cluster.host(1).read("cloister.toml.pubsub.changes"),
        );
        owner.refused("pubsub sub --profile mallory.profile true", "revoked");
        cluster.join(2);
        cluster.restart(2);
        let bob = cluster.profile_at("renewed", 2);
        assert_eq!(queued(&mut named(&bob, "desk").await.unwrap()).await, numbers(0..30));
        cluster.kill(1);
        assert_eq!(queued(&mut resume(&bob, &position).await).await, numbers(10..30));
        cluster.owner.refused("pubsub sub --profile mallory.profile true", "revoked");
        cluster.list_without(&[1]);
        cluster.owner.run("revoke bob");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_publication_that_a_single_router_never_confirmed_stays_void_in_its_cluster() {
    let (owner, nats) = (Party::owner("--system pubsub"), super::Nats::synced());
    let [feed, lost, alice] = ["feed", "lost", "alice"].map(|name| {
        owner.run(&format!("grant {name} --role publisher --role subscriber --out {name}.profile"));
        Profile::load(owner.path(&format!("{name}.profile"))).unwrap()
    });
    in_time(async {
        let server = owner.serve("pubsub");
        leave_inbox(&alice, "desk", "true").await;
        send(&mut publisher(&feed).await, 0..5, 10).await.unwrap();
        // The disk is left as by a kill between storing a publication and committing it.
        owner.run("state backup pubsub --out before.backup");
        send(&mut publisher(&lost).await, 100..105, 10).await.unwrap();
        drop(server);
        owner.run("state restore pubsub before.backup --replace --allow-rollback");
        let messages = owner.path("state/pubsub/messages");
        fs::remove_dir_all(&messages).unwrap();
        fs::rename(owner.path("state/pubsub/replaced-1/messages"), messages).unwrap();

        let server = owner.serve("pubsub");
        owner.run(&format!("pubsub cluster --nats {} {}", nats.url(), server.address));
        owner.run("config propose --set pubsub.router=1 --out change.toml");
        owner.run("config apply change.toml");
        send(&mut publisher(&feed).await, 5..10, 10).await.unwrap();
        assert_eq!(queued(&mut named(&alice, "desk").await.unwrap()).await, numbers(0..10));
    })
    .await;
}
