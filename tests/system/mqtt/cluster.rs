//! Two routers in memory around one stream, where a test decides just when the first is lost.

use cloister_attest::PublicKey;
use cloister_boundary::{Event, Purpose, message_cost};
use cloister_pubsub::Router;
use cloister_pubsub_enclave::protocol::{Opening, Request};
use cloister_runtime::{
    approval::Approval,
    capabilities::message_log::{Chunk, LIVE, Order, Report},
    codec::{decode, encode},
    protocol::{Control, Rotated},
};
use serde_bytes::Bytes;

use super::{BOTH, Broker, Connect, Device, Packet, Publish};
use crate::{
    runtime::rotation::{fetch_with, prepare, switch},
    testnet::{CREATED, Disk, Host, Machine, Received, Site},
};

/// Routers count from 0 here.
struct Cluster {
    routers: [Broker; 2],
    stream: Vec<Vec<u8>>,
    /// How many more frames of each router reach the stream.
    quotas: [usize; 2],
    /// Whether each router is kept waiting for what it fetches.
    is_stalled: [bool; 2],
    /// Each router's fetches that have not been answered: the reader, and from where.
    fetches: [Vec<(u64, u64)>; 2],
}

impl Cluster {
    fn start() -> Self {
        let site = Site::new::<Router>().with_witness();
        let [first, second] = ["1", "2"].map(|router| {
            let mut site = site.clone();
            site.configuration.settings = [("router", router)].into_iter().collect();
            site
        });
        let mut first = Broker { host: serve(&first, Disk::default()), site: first };
        let joined = join(&second, &mut first.host);
        let routers = [first, Broker { host: serve(&second, joined), site: second }];
        let mut cluster = Self {
            routers,
            stream: vec![],
            quotas: [usize::MAX; 2],
            is_stalled: [false; 2],
            fetches: Default::default(),
        };
        cluster.settle();
        cluster
    }

    /// Runs the routers and the stream until nothing is left to do.
    fn settle(&mut self) {
        while self.carry(0) | self.carry(1) {}
    }

    /// Returns whether the router had any order, or got any answer.
    fn carry(&mut self, router: usize) -> bool {
        let (host, fetches) = (&mut self.routers[router].host, &mut self.fetches[router]);
        host.run();
        let mut is_busy = !host.told.is_empty();
        while let Some(order) = host.told.pop_front() {
            host.tell(&Event::Taken { cost: message_cost(&order) as u32 });
            match decode(&order).unwrap() {
                Order::Store { frame, .. } if self.quotas[router] > 0 => {
                    self.quotas[router] -= 1;
                    self.stream.push(frame.to_vec());
                }
                Order::Fetch { reader, from } => fetches.push((reader, from)),
                _ => {}
            }
        }
        if self.is_stalled[router] {
            return is_busy;
        }
        let next = self.stream.len() as u64;
        for (reader, first) in fetches.extract_if(.., |(id, from)| *id != LIVE || *from < next) {
            let chunk = Chunk { first, next, frames: self.stream[first as usize..].concat() };
            host.tell(&Event::Message(Bytes::new(&encode(&Report::Fetched { reader, chunk }))));
            is_busy = true;
        }
        is_busy
    }

    fn next(&mut self, router: usize, device: &mut Device) -> Option<Packet> {
        device.tls.exchange(&mut self.routers[router].host);
        self.settle();
        device.next(&mut self.routers[router])
    }

    /// Makes or resumes the kept session of this name.
    fn connect(&mut self, router: usize, name: &str) -> Device {
        let broker = &mut self.routers[router];
        let mut device =
            broker.dial(Some(broker.grant(name, &BOTH, None)), &Connect::kept("c", 600));
        assert!(matches!(self.next(router, &mut device), Some(Packet::ConnAck { code: 0, .. })));
        device
    }

    fn subscribe(&mut self, router: usize, name: &str) -> Device {
        let mut device = self.connect(router, name);
        device.send(&super::wire::subscribe(Some(&[]), &["t"], 2));
        assert_eq!(self.next(router, &mut device), Some(Packet::SubAck(vec![2])));
        device
    }

    /// Takes a publisher's handshake for the identifier 7 on from `stage`, as far as the router goes.
    /// The stage is the type of the packet that it waits for, or `None` at the end.
    fn publish(
        &mut self,
        router: usize,
        feed: &mut Device,
        payload: &str,
        stage: u8,
    ) -> Option<u8> {
        for kind in [5, 7].into_iter().filter(|kind| *kind >= stage) {
            match kind {
                5 => feed.send(
                    &Publish { id: 7, qos: 2, ..Publish::retained("t", payload) }.bytes(true),
                ),
                _ => feed.ack(6, 7),
            }
            match self.next(router, feed) {
                Some(Packet::Ack { kind: got, id: 7, code: 0 | 0x92 }) if got == kind => {}
                None => return Some(kind),
                other => panic!("{other:?}"),
            }
        }
        None
    }

    /// Answers all that comes, as the standard has a receiver of QoS 2 do.
    fn receive(&mut self, router: usize, device: &mut Device, receiver: &mut Receiver) {
        while let Some(packet) = self.next(router, device) {
            match packet {
                Packet::Publish(Publish { id, payload, .. }) => {
                    if !receiver.unreleased.contains(&id) {
                        receiver.unreleased.push(id);
                        receiver.payloads.push(payload);
                    }
                    device.ack(5, id);
                }
                Packet::Ack { kind: 6, id, .. } => {
                    receiver.unreleased.retain(|other| *other != id);
                    device.ack(7, id);
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

#[derive(Default)]
struct Receiver {
    unreleased: Vec<u16>,
    payloads: Vec<String>,
}

fn serve(site: &Site, disk: Disk) -> Host<Router> {
    let mut host = Host::new(site, Machine::default(), disk, Purpose::Serve);
    host.hold_orders = true;
    host.run();
    assert!(host.ready, "{:?}", host.end);
    host
}

/// The disk of a router that has the first one's root key.
fn join(site: &Site, first: &mut Host<Router>) -> Disk {
    let purpose = Purpose::Join { from: "first" };
    let mut host: Host<Router> = site.launch(Machine::default(), Disk::default(), purpose);
    let mut owner = site.connect_owner(&mut host);
    let approval = Approval {
        configuration: site.configuration.hash(),
        service_key: first.connect(None).service_key(),
        joiner: PublicKey::of_certificate(owner.certificate()).unwrap(),
        at: CREATED,
    };
    owner.send_control(Control::Approve(approval.sign(&site.owner).unwrap().into()));
    host.run();
    let (near, far) = (host.open(host.dialled.unwrap()), first.accept());
    for _ in 0..4 {
        host.run();
        far.borrow_mut().to_enclave.extend(near.borrow_mut().take());
        first.run();
        near.borrow_mut().to_enclave.extend(far.borrow_mut().take());
    }
    owner.answer::<u8>(&mut host).unwrap();
    host.disk
}

#[test]
fn a_publication_of_qos_2_is_published_once_and_retained_wherever_its_router_is_lost() {
    for frames in 0.. {
        let mut cluster = Cluster::start();
        let (mut alice, mut feed) = (cluster.subscribe(1, "alice"), cluster.connect(0, "feed"));
        cluster.quotas[0] = frames;
        let stage = cluster.publish(0, &mut feed, "once", 5);
        cluster.quotas[0] = 0;

        let (mut feed, mut receiver) = (cluster.connect(1, "feed"), Receiver::default());
        let during = cluster.subscribe(1, "during");
        assert_eq!(stage.and_then(|stage| cluster.publish(1, &mut feed, "once", stage)), None);
        for mut newcomer in [during, cluster.subscribe(1, "after")] {
            let mut receiver = Receiver::default();
            cluster.receive(1, &mut newcomer, &mut receiver);
            receiver.payloads.dedup();
            assert_eq!(receiver.payloads, ["once"], "lost after {frames} frames");
        }
        assert_eq!(cluster.publish(1, &mut feed, "next", 5), None);
        cluster.receive(1, &mut alice, &mut receiver);
        assert_eq!(receiver.payloads, ["once", "next"], "lost after {frames} frames");
        if stage.is_none() {
            return assert!(frames > 1);
        }
    }
}

#[test]
fn a_router_that_was_slow_does_not_change_a_session_that_has_left_it() {
    let (mut cluster, mut receiver) = (Cluster::start(), Receiver::default());
    let (mut alice, mut feed) = (cluster.subscribe(1, "alice"), cluster.connect(0, "feed"));
    cluster.is_stalled[0] = true;
    assert_eq!(cluster.publish(0, &mut feed, "a", 5), Some(5));
    let mut feed = cluster.connect(1, "feed");
    assert_eq!(cluster.publish(1, &mut feed, "a", 5), None);
    cluster.is_stalled[0] = false;
    cluster.settle();

    // Either router would take the identifier for a repeat if it still awaited its release.
    assert_eq!(cluster.publish(1, &mut feed, "b", 5), None);
    let mut feed = cluster.connect(0, "feed");
    assert_eq!(cluster.publish(0, &mut feed, "c", 5), None);
    cluster.receive(1, &mut alice, &mut receiver);
    assert_eq!(receiver.payloads, ["a", "b", "c"]);
}

#[test]
fn a_delivery_of_qos_2_arrives_once_wherever_its_router_is_lost() {
    for frames in 0.. {
        let (mut cluster, mut receiver) = (Cluster::start(), Receiver::default());
        let (mut alice, mut feed) = (cluster.subscribe(0, "alice"), cluster.connect(1, "feed"));
        cluster.quotas[0] = frames;
        for payload in ["a", "b"] {
            assert_eq!(cluster.publish(1, &mut feed, payload, 5), None);
            cluster.receive(0, &mut alice, &mut receiver);
        }
        let is_whole = std::mem::take(&mut cluster.quotas[0]) > 0;

        let mut alice = cluster.connect(1, "alice");
        assert_eq!(cluster.publish(1, &mut feed, "c", 5), None);
        cluster.receive(1, &mut alice, &mut receiver);
        assert_eq!(receiver.payloads, ["a", "b", "c"], "lost after {frames} frames");
        if is_whole {
            return assert!(frames > 2);
        }
    }
}

#[test]
fn a_router_that_is_yet_to_switch_confirms_nothing_that_the_others_might_ignore() {
    let mut cluster = Cluster::start();
    let mut feed = cluster.connect(1, "feed");
    let [first, second] = &mut cluster.routers;
    let (mut owner, key) = prepare(&first.site, &mut first.host);
    let site = &second.site;
    fetch_with(site, &mut second.host, &mut first.host, key, |own| own.sign(&site.owner).unwrap())
        .unwrap();
    owner.control::<Rotated>(&mut first.host, switch(key)).unwrap();
    // The jump brings a heartbeat under the new key, and must not end the minute for the old one.
    first.host.set_clock(CREATED * 1000 + 120_000);
    cluster.settle();
    let mut alice = cluster.subscribe(0, "alice");
    assert_eq!(cluster.publish(1, &mut feed, "a", 5), Some(5));
    assert!(matches!(cluster.next(0, &mut alice), Some(Packet::Publish(_))));

    let Broker { site, host } = &mut cluster.routers[1];
    site.connect_owner(host).control::<Rotated>(host, switch(key)).unwrap();
    assert!(cluster.next(1, &mut feed).is_some());
}

fn listen(client: u64) -> Request {
    Request::Listen { inbox: "desk".into(), opening: Opening::First, client }
}

#[test]
fn a_subscriber_is_told_to_try_again_when_a_request_that_it_gave_up_on_arrives_late() {
    for late_at in [0, 1] {
        let mut cluster = Cluster::start();
        let [mut live, _] = [0, late_at].map(|router| {
            let Broker { site, host } = &mut cluster.routers[router];
            let mut client = host.connect(Some(site.grant("alice", "subscriber")));
            client.send(&listen(7));
            client.exchange(host);
            cluster.settle();
            client
        });
        let received = live.receive(&mut cluster.routers[0].host);
        let Some(Received::Refused(_, why)) = received.last() else { panic!("it still listens") };
        assert_eq!(why.kind(), cloister_runtime::RefusalKind::Unavailable, "{why}");
    }
}

#[test]
fn an_inbox_has_one_listener_though_the_witness_s_time_is_old_or_a_clock_is_ahead() {
    // How far each router's clock is ahead of the witness's, and whether the second client comes
    // before its router has heard of the first.
    for (ahead_ms, is_sudden) in [([1000, 2000], true), ([3000, 1000], false)] {
        let mut cluster = Cluster::start();
        let mut clients = [0, 1].map(|router| {
            let Broker { site, host } = &mut cluster.routers[router];
            host.set_clock(CREATED * 1000 + ahead_ms[router]);
            let mut client = host.connect(Some(site.grant("alice", "subscriber")));
            client.send(&listen(router as u64));
            client.exchange(host);
            if !is_sudden {
                cluster.settle();
            }
            client
        });
        cluster.settle();
        let refused = [0, 1].map(|router| {
            let received = clients[router].receive(&mut cluster.routers[router].host);
            received.iter().any(|one| matches!(one, Received::Refused(_, why) if why.message().contains("another client")))
        });
        assert_eq!(refused, [true, false], "{ahead_ms:?}");
    }
}
