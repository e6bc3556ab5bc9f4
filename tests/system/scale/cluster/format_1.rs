//! A cluster of the first release goes on. Its files are in tests/fixtures/cluster-1.

use std::path::Path;

use cloister_nats::{Connection, Retention, Stream};

use super::{Cluster, DEADLINE, Nats, in_time};
use crate::{
    state::format_1::copy,
    support::{Party, ports, wait_until_async},
};

#[tokio::test]
#[ignore = "needs nats-server"]
async fn its_stream_positions_and_revocations_hold_and_a_new_grant_gets_none_of_it() {
    let (all, nats, port) = (Party::new(), Nats::synced(), ports());
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cluster-1");
    copy(&fixture, &all.path(""), port);
    for file in ["cloister.toml", "feed.profile", "alice.profile", "mallory.profile"] {
        let text = all.read(file).replace("nats://127.0.0.1:27622", &nats.url());
        all.write(file, text.replace(":27600", &format!(":{port}")));
    }
    in_time(async {
        let connection = Connection::open(&nats.url().parse().unwrap(), DEADLINE).await.unwrap();
        let stream = Stream::new(&connection, "pubsub-891c264fc6b93ca4").unwrap();
        stream.create(Retention::default()).await.unwrap();
        for line in all.read("stream.hex").lines() {
            stream.publish("sealed", &line[..64], hex::decode(line).unwrap().into()).await.unwrap();
        }
    })
    .await;
    let routers = vec![Some(all.start("serve pubsub --router 1"))];
    let cluster = Cluster { routers, hosts: vec![], addresses: vec![], owner: all, nats };
    let all = &cluster.owner;
    all.refused("pubsub sub --profile mallory.profile true", "revoked");
    all.run("pubsub sub --profile alice.profile --count 0 true");
    all.run("grant bob --role subscriber --out bob.profile");
    all.write("bob.position", all.read("start.position"));
    all.write("row.csv", "n,m\n6,0\n");
    all.run("pubsub pub --profile feed.profile row.csv");

    for (name, file, first) in [("alice", "start", 0), ("alice", "within", 2), ("bob", "bob", 6)] {
        let flags = format!("--profile {name}.profile --position {file}.position");
        let sub = format!("pubsub sub {flags} --count {} true", 7 - first);
        let output = all.command(&sub).output().unwrap();
        let rows: String = (first..7).map(|n| format!("{{\"n\":{n},\"m\":0}}\n")).collect();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), rows);
        assert_eq!(output.status.success(), name == "alice");
    }
    // The default limit on size would delete what a larger stream holds.
    let stream = cluster.stream().await;
    assert_eq!(stream.size_limit().await.unwrap(), None);
    all.run("config propose --set pubsub.retention-size=1GiB --out change.toml");
    all.run("config apply change.toml");
    let is_limited = async || stream.size_limit().await.unwrap() == Some(1 << 30);
    wait_until_async("NATS has the limit", is_limited).await;
}
