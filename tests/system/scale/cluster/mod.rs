//! Pub/sub as a cluster: real routers, each in a process and a folder of its own, and real NATS.

mod carrier;
mod changes;
mod commands;
mod faults;
mod format_1;
mod inboxes;
mod mqtt;
mod pipelines;
mod real_data;
mod revocation;
mod rotation;

use std::time::Duration;

use cloister_nats::{Connection, Stream};
use cloister_pubsub::{Position, Profile, Subscriber};

use super::{
    nats::Nats,
    nats_proxy::{Published, proxy},
};
use crate::{
    pubsub::{publisher, resume, send},
    support::{Party, Process, backend_flags, ports, wait_until, wait_until_async},
};

const DEADLINE: Duration = Duration::from_secs(120);

/// Routers count from 1, as they do for users.
struct Cluster {
    routers: Vec<Option<Process>>,
    hosts: Vec<Party>,
    addresses: Vec<String>,
    /// Also holds `feed.profile` for a publisher, and `alice.profile` for a subscriber.
    owner: Party,
    nats: Nats,
}

impl Cluster {
    fn start(count: usize) -> Self {
        Self::describe(Party::owner("--system pubsub"), count, "").run()
    }

    /// A cluster of which only NATS runs. The flags are for `pubsub cluster`.
    fn describe(owner: Party, count: usize, flags: &str) -> Self {
        let (nats, port) = (Nats::synced(), usize::from(ports()));
        let addresses: Vec<_> = (0..count).map(|n| format!("127.0.0.1:{}", port + 4 * n)).collect();
        owner.run(&format!("pubsub cluster --nats {} {flags} {}", nats.url(), addresses.join(" ")));
        owner.run("grant feed --role publisher --out feed.profile");
        owner.run("grant alice --role subscriber --out alice.profile");
        let hosts: Vec<_> = (0..count).map(|_| Party::new()).collect();
        hosts.iter().for_each(|host| owner.give("cloister.toml", host));
        Self { routers: (0..count).map(|_| None).collect(), hosts, addresses, owner, nats }
    }

    fn run(mut self) -> Self {
        self.restart(1);
        for router in 2..=self.hosts.len() {
            self.join(router);
            self.restart(router);
        }
        self
    }

    fn join(&self, router: usize) {
        let join = format!("state join pubsub --router {router}{}", backend_flags());
        let mut waiting = self.host(router).start(&join);
        self.owner.run(&format!("state approve pubsub {}", waiting.address));
        assert!(waiting.wait().success(), "{}", waiting.stderr());
    }

    /// Lists all routers but these in the owner's `cloister.toml`.
    fn list_without(&self, removed: &[usize]) -> String {
        let mut addresses = self.addresses.clone();
        removed.iter().for_each(|router| addresses[router - 1] = "none".into());
        self.owner.run(&format!("pubsub cluster {}", addresses.join(" ")))
    }

    fn host(&self, router: usize) -> &Party {
        &self.hosts[router - 1]
    }

    /// Restarts a router behind a proxy, which sees and may change each message that it stores.
    fn intercept(&mut self, router: usize, mut change: impl FnMut(&mut Vec<u8>) + Send + 'static) {
        let url = proxy(&self.nats, move |mut message: Published| {
            if message.subject.ends_with(".sealed") {
                change(&mut message.payload);
            }
            vec![message]
        });
        let (host, url) =
            (self.host(router), format!("{url}?monitor={}", self.nats.monitor_port()));
        host.write("cloister.toml", host.read("cloister.toml").replace(&self.nats.url(), &url));
        self.restart(router);
    }

    /// As `kill -9` does.
    fn kill(&mut self, router: usize) {
        self.routers[router - 1] = None;
    }

    fn restart(&mut self, router: usize) {
        self.kill(router);
        self.routers[router - 1] = Some(self.host(router).serve(&serving(router)));
    }

    fn profile(&self, name: &str) -> Profile {
        Profile::load(self.owner.path(&format!("{name}.profile"))).unwrap()
    }

    /// A profile that knows of this router alone.
    fn profile_at(&self, name: &str, router: usize) -> Profile {
        self.profile(name).with_address("pubsub", &self.addresses[router - 1]).unwrap()
    }

    /// The flags for a command that is to use this router alone.
    fn flags_at(&self, name: &str, router: usize) -> String {
        format!("--profile {name}.profile --address {}", self.addresses[router - 1])
    }

    /// Publishes a small message for each number, and waits for the acknowledgement.
    async fn publish(&self, router: usize, numbers: std::ops::Range<u64>) {
        let mut feed = publisher(&self.profile_at("feed", router)).await;
        send(&mut feed, numbers, 10).await.unwrap();
    }

    /// The end of the stream, for a subscriber that now goes away.
    async fn position(&self) -> Position {
        Subscriber::connect(&self.profile("alice")).await.unwrap().position().unwrap()
    }

    /// The stream, as the operator of NATS has it.
    async fn stream(&self) -> Stream {
        let address = self.nats.url().parse().unwrap();
        let connection = Connection::open(&address, DEADLINE).await.unwrap();
        let [name] = &self.nats.streams()[..] else { panic!("{:?}", self.nats.streams()) };
        Stream::new(&connection, name.strip_prefix("cloister-").unwrap()).unwrap()
    }

    /// Waits until all that the stream holds now has left its retention.
    async fn await_expiry(&self) {
        let stream = self.stream().await;
        let last = stream.bounds().await.unwrap().last;
        let has_expired = async || stream.bounds().await.unwrap().first > last;
        wait_until_async("the stream drops its messages", has_expired).await;
    }
}

/// What follows `serve`.
fn serving(router: usize) -> String {
    format!("pubsub --router {router}")
}

/// Fails a test that would hang.
async fn in_time(test: impl Future<Output = ()>) {
    tokio::time::timeout(3 * DEADLINE, test).await.expect("the test hangs");
}

/// Waits for these words on stderr, and gives the rest of their line.
#[track_caller]
fn notice(process: &Process, words: &str) -> String {
    let rest = || Some(process.stderr().split_once(words)?.1.split_once('\n')?.0.to_owned());
    wait_until(&format!("stderr says {words:?}"), || rest().is_some());
    rest().unwrap()
}
