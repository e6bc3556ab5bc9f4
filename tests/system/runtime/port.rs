//! Messages between a service and its host's code keep their order, their window and the log's gate.

use std::cell::Cell;

use cloister_boundary::{Event, MAX_MESSAGE, OUTPUT_SIZE};
use cloister_client::{Deployment, InitOptions};
use cloister_host::{
    Sandbox, ServerOptions, System,
    host_code::{HostCode, Port, PortEvent},
};
use cloister_runtime::{Answer, Capabilities, Outbox, Peer, Refusal, Service, Settings};
use serde_bytes::Bytes;

use crate::testnet::{Disk, Host, Site};

/// Logs each message's length, and says the message back when the host has room.
#[derive(Default)]
struct Echo(std::collections::VecDeque<Vec<u8>>);

impl Echo {
    fn on_host_message(&mut self, message: &[u8], out: &mut Outbox<Self>) {
        out.commit(self, message.len()).unwrap();
        self.0.push_back(message.into());
    }
}

impl Service for Echo {
    const SYSTEM: &'static str = "echo";
    const CAPABILITIES: Capabilities<Self> =
        Capabilities::NONE.host_messages(Self::on_host_message);
    type Request = ();
    type Reply = ();
    type Change = usize;

    fn new(_: &Settings) -> Result<Self, Refusal> {
        Ok(Self::default())
    }

    fn handle(&mut self, _: &Peer, (): (), _: &mut Outbox<Self>) -> Result<Answer<()>, Refusal> {
        Ok(Answer::Now(()))
    }

    fn poll(&mut self, out: &mut Outbox<Self>) {
        while let Some(message) = self.0.pop_front_if(|_| out.host().has_room()) {
            out.host().send(message).unwrap();
        }
    }

    fn apply(&mut self, _: usize) {}

    fn snapshot(&self) -> impl Iterator<Item = usize> {
        std::iter::empty()
    }
}

#[test]
fn a_message_leaves_only_when_its_round_is_over_and_the_host_has_room() {
    let mut host: Host<Echo> = Site::new::<Echo>().with_witness().serve(Disk::default());
    (host.hold_writes, host.hold_witness) = (true, true);
    host.tell(&Event::Message(Bytes::new(b"first")));
    host.run();
    assert!(host.store());
    host.run();
    assert!(host.taken == 1 && host.told.is_empty());
    host.release();
    assert_eq!(host.told.pop_front().unwrap(), b"first");

    let large = vec![7; MAX_MESSAGE];
    for _ in 0..3 {
        host.tell(&Event::Message(Bytes::new(&large)));
        host.run();
    }
    assert_eq!(host.told.len(), 2);
    host.tell(&Event::Taken { cost: u32::MAX });
    host.run();
    assert_eq!(host.told.len(), 3);

    (0..2).for_each(|_| host.tell(&Event::Message(Bytes::new(&large))));
    host.run();
    host.assert_failed("more messages than the service has room for");
}

/// Says each message back, and counts its chances to do a slice of background work.
struct Busy;

thread_local!(static SLICES: Cell<usize> = const { Cell::new(0) });

impl Service for Busy {
    const SYSTEM: &'static str = "busy";
    const CAPABILITIES: Capabilities<Self> =
        Capabilities::NONE.host_messages(|_, message, out| out.host().send(message).unwrap());
    type Request = ();
    type Reply = ();
    type Change = ();

    fn new(_: &Settings) -> Result<Self, Refusal> {
        Ok(Self)
    }

    fn handle(&mut self, _: &Peer, (): (), _: &mut Outbox<Self>) -> Result<Answer<()>, Refusal> {
        Ok(Answer::Now(()))
    }

    fn poll(&mut self, _: &mut Outbox<Self>) {
        SLICES.set(SLICES.get() + 1);
    }

    fn apply(&mut self, (): ()) {}

    fn snapshot(&self) -> impl Iterator<Item = ()> {
        std::iter::empty()
    }
}

#[test]
fn a_long_output_does_not_wait_for_a_slice_of_work_with_each_buffer() {
    let mut host: Host<Busy> = Site::new::<Busy>().serve(Disk::default());
    host.tell(&Event::Message(Bytes::new(&vec![7; MAX_MESSAGE])));
    SLICES.set(0);
    let calls = std::iter::from_fn(|| host.step().then_some(())).count();
    assert!(host.told.len() == 1 && calls > MAX_MESSAGE / OUTPUT_SIZE);
    assert!((2..calls / 2).contains(&SLICES.get()), "{} in {calls} calls", SLICES.get());
}

/// Sends many windows' worth, and stops the server with what came back.
struct Talker;

impl HostCode for Talker {
    type Error = String;

    async fn open(deployment: &Deployment) -> Result<Self, String> {
        match deployment.description().store.as_deref() {
            Some("/refused") => Err("the store is refused".into()),
            _ => Ok(Self),
        }
    }

    async fn run(self, port: Port) -> Result<(), String> {
        assert_eq!(port.receive().await, Some(PortEvent::Started));
        let message = |number: usize| vec![number as u8; number * 10_000];
        let send = async {
            for number in 0..100 {
                port.send(message(number)).await.unwrap();
            }
        };
        let receive = async {
            for number in 0..100 {
                assert!(port.receive().await == Some(PortEvent::Message(message(number))));
            }
        };
        tokio::join!(send, receive);
        Err("all came back".into())
    }
}

#[test]
fn host_code_talks_to_its_service_and_its_failure_is_the_servers() {
    let system = System::of::<Echo>().with_host_code::<Talker>();
    let mut init = InitOptions::simulated(&[Echo::SYSTEM]);
    let dir = tempfile::tempdir().unwrap();
    let mut options = ServerOptions::default();
    options.listen = Some(([127, 0, 0, 1], 0).into());
    let deployment = Deployment::init(&dir, &init).unwrap();
    let server = cloister_host::Server::start_system(&system, &deployment, &options);
    assert_eq!(server.unwrap().wait().unwrap_err().to_string(), "all came back");

    init.store = Some("/refused".into());
    let refused = Sandbox::start_system(system, &init, options, |_| Ok(()));
    assert_eq!(refused.unwrap_err().to_string(), "the store is refused");
}
