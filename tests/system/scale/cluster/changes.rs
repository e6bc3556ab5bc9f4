//! A change of the configuration must reach every router.

use super::Cluster;
use crate::config::approved;

#[test]
#[ignore = "needs nats-server"]
fn a_change_is_applied_again_until_every_router_has_it() {
    let mut cluster = Cluster::start(2);
    let list = |cluster: &Cluster, router| {
        format!("pubsub subscriptions list {}", cluster.flags_at("alice", router))
    };
    cluster.kill(2);
    approved(&cluster.owner, "--allow-status OutOfDate", &[]);
    cluster.owner.refused("config apply change.toml", "not yet in force in pubsub (router 2)");
    cluster.owner.run(&list(&cluster, 1));
    cluster.restart(2);
    cluster.owner.refused(&list(&cluster, 2), "has not reached it yet");
    cluster.owner.refused("state rotate pubsub", "has reached only some routers");
    cluster.owner.run("config apply change.toml");
    cluster.owner.run(&list(&cluster, 2));
}
