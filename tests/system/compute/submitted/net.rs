//! A router and workers on the simulated network. The test plays the workers' hosts.

use std::{collections::VecDeque, mem};

use cloister_attest::{Grant, Measurement, Policy};
use cloister_boundary::{Event, message_cost};
use cloister_lua::{Budget, Script, wire};
use cloister_matcher::{Header, HeaderRef};
use cloister_pipeline::{
    PIECE_BYTES,
    handshake::{MANDATE, Mandate},
    notes::Note,
};
use cloister_pubsub::Router;
use cloister_pubsub_enclave::{
    json::write_message,
    pipelines::protocol::{
        Authority, PipelineId, Reply, Request, Status, Submission, Terms, digest,
    },
    protocol::{self as router, Item, Message, Opening, Publication, Stamp, pack, unpack},
};
use cloister_runtime::{
    Refusal,
    capabilities::statement::Statement,
    codec::{decode, encode},
    protocol::ClientFrame,
    tls::Credentials,
};
use cloister_seal::Bytes32;
use cloister_worker_enclave::{
    Worker,
    pipelines::Definition,
    protocol::{FromCarrier, FromHost, ToCarrier, ToHost},
};
use serde_bytes::{ByteBuf, Bytes};
use serde_json::Value;

use crate::testnet::{CREATED, Client, DAY, Disk, Host, Machine, Received, Site};

pub const ROLES: [&str; 3] = ["analyst", "subscriber", "publisher"];

pub struct Net {
    pub site: Site,
    pub router: Host<Router>,
    pub carriers: Vec<Carrier>,
    /// The analyst `ann`.
    pub ann: Credentials,
    /// The configuration that she expects of workers.
    pub worker_site: Site,
}

/// A worker, and a host that offers it for one pipeline at a time.
pub struct Carrier {
    pub enclave: Host<Worker>,
    pub router: Client<Router>,
    slot: u64,
    offer_call: Option<u64>,
    pub pipeline: Option<PipelineId>,
    /// The enclave's frames wait here while the host withholds them.
    pub is_withholding: bool,
    pub frames: VecDeque<ByteBuf>,
    /// All that the host has carried.
    pub seen: Vec<u8>,
}

impl Net {
    /// `sink` has an inbox for all that has no attribute `n`.
    pub fn new(site: Site) -> Self {
        let mut worker_site = Site { witness: None, ..site.clone() };
        (worker_site.configuration.system, worker_site.configuration.witness) =
            ("worker".into(), None);
        worker_site.configuration.settings = Default::default();
        let (router, ann) = (site.serve(Disk::default()), site.issue(&grant("ann", &ROLES, None)));
        let mut net = Self { site, router, carriers: Vec::new(), ann, worker_site };
        let (mut sink, inbox) = (net.sink(), String::from("all"));
        let filters = vec![(1, "n IS NULL".into())];
        sink.send(&router::Request::Subscribe { inbox, filters });
        sink.receive(&mut net.router);
        sink.wire.borrow_mut().hung_up = true;
        net
    }

    /// With one worker, which runs these operators as the pipeline `p`.
    pub fn running(operators: &str) -> Self {
        let mut net = Self::new(Site::new::<Router>());
        net.submit(operators, |_| {}).unwrap();
        net.add_worker();
        net.settle();
        net
    }

    fn sink(&mut self) -> Client<Router> {
        let mut sink = self.router.connect(Some(self.site.grant("sink", "subscriber")));
        sink.send(&router::Request::Listen {
            inbox: "all".into(),
            opening: Opening::First,
            client: 0,
        });
        sink
    }

    pub fn add_worker(&mut self) {
        self.add_worker_in(self.worker_site.serve(Disk::default()));
    }

    pub fn add_worker_in(&mut self, mut enclave: Host<Worker>) {
        enclave.set_clock(self.router.now_ms());
        let mut carrier = Carrier {
            enclave,
            router: self.router.connect(Some(self.site.grant("rack", "worker"))),
            slot: 0,
            offer_call: None,
            pipeline: None,
            is_withholding: false,
            frames: VecDeque::new(),
            seen: Vec::new(),
        };
        carrier.reopen();
        self.carriers.push(carrier);
    }

    pub fn kill_worker(&mut self, place: usize) {
        self.carriers.remove(place).router.wire.borrow_mut().hung_up = true;
    }

    /// Only what is on the router's disk is left.
    pub fn kill_router(&mut self) {
        let now_ms = self.router.now_ms();
        self.router = self.site.serve(self.router.disk.clone());
        self.router.set_clock(now_ms);
        for carrier in &mut self.carriers {
            carrier.router = self.router.connect(Some(self.site.grant("rack", "worker")));
            carrier.reopen();
        }
    }

    /// Runs until nobody has more to do.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            let mut has_moved = self.router.step();
            for carrier in &mut self.carriers {
                has_moved |= carrier.enclave.step() | carrier.carry() | carrier.is_due();
            }
            let is_due = self.router.wake_at.is_some_and(|at| at <= self.router.now_ms());
            if !has_moved && !is_due {
                return;
            }
            self.advance(0);
        }
        panic!("the network never comes to rest");
    }

    pub fn advance(&mut self, ms: u64) {
        for carrier in self.carriers.iter_mut().filter(|_| ms > 0) {
            carrier.router.send_frame(&ClientFrame::Beat);
        }
        let is_due = |now_ms, at: Option<u64>| ms > 0 || at.is_some_and(|at| at <= now_ms);
        if is_due(self.router.now_ms(), self.router.wake_at) {
            self.router.wake_at = None;
            self.router.set_clock(self.router.now_ms() + ms);
        }
        for Carrier { enclave, .. } in &mut self.carriers {
            if is_due(enclave.now_ms(), enclave.wake_at) {
                enclave.wake_at = None;
                enclave.set_clock(enclave.now_ms() + ms);
            }
        }
    }

    /// Lets seconds pass.
    pub fn wait(&mut self, seconds: u64) {
        self.settle();
        for _ in 0..seconds {
            self.advance(1000);
            self.settle();
        }
    }

    pub fn ask(
        &mut self,
        who: &Credentials,
        request: router::Request,
    ) -> Result<router::Reply, Refusal> {
        let mut client = self.router.connect(Some(who.clone()));
        client.send(&request);
        let answer = client.receive(&mut self.router).into_iter().next();
        client.wire.borrow_mut().hung_up = true;
        match answer.expect("an answer") {
            Received::Reply(_, reply) | Received::Item(_, reply) => Ok(reply),
            Received::Refused(_, refusal) | Received::Goodbye(refusal) => Err(refusal),
        }
    }

    pub fn call(&mut self, request: Request) -> Result<Reply, Refusal> {
        match self.ask(&self.ann.clone(), request.into())? {
            router::Reply::Pipelines(reply) => Ok(reply),
            _ => panic!("another kind of reply"),
        }
    }

    pub fn authority(&mut self) -> Authority {
        let router = self.router.connect(None).service_key();
        let mut policy = Policy::default();
        policy.measurements.push(Machine::default().native.identity.mrenclave);
        policy.configuration = Some(Measurement(self.worker_site.configuration.hash().0));
        (policy.allow_simulated, policy.allow_debug) = (true, true);
        let statement = Statement::new(&self.ann, MANDATE, &router.0).unwrap();
        Authority {
            mandate: Mandate { router, statement },
            policy: serde_json::to_string(&policy).unwrap(),
        }
    }

    /// Submits the pipeline `p`, which reads all messages that have an attribute `n`.
    pub fn submit(
        &mut self,
        operators: &str,
        change: impl FnOnce(&mut Submission),
    ) -> Result<(), Refusal> {
        let source = format!("Rx.Observable.fromInput(){operators}:publish()").into();
        let mut params = Vec::new();
        wire::put_table(&mut params, wire::TABLE, 0, 0);
        let definition = encode(&Definition {
            script: Script { name: "p.lua".into(), source, hash_seed: 1 },
            params,
            budget: Budget { instructions: 20_000_000, memory: 64 << 20 },
            lookups: Vec::new(),
        });
        let (filter, layout) = ("n IS NOT NULL".into(), Bytes32::default());
        let terms = Terms { name: "p".into(), filter, allows_gaps: false, layout };
        let (authority, digest) = (self.authority(), digest(&definition));
        let mut submission = Submission { terms, authority, digest, replace: false, reset: false };
        change(&mut submission);
        for (number, piece) in definition.chunks(PIECE_BYTES).enumerate() {
            let (name, offset) = (submission.terms.name.clone(), (number * PIECE_BYTES) as u64);
            self.call(Request::Upload { name, offset, bytes: piece.to_vec().into() })?;
        }
        self.call(Request::Submit(submission.into())).map(drop)
    }

    /// Returns once the router has acknowledged the messages. No worker has moved meanwhile.
    pub fn send(&mut self, rows: impl IntoIterator<Item = Value>) {
        let mut messages = Vec::new();
        for row in rows {
            let mut header = Header::new();
            for (name, value) in row.as_object().unwrap() {
                header.push_json(name, &value.to_string()).unwrap();
            }
            pack(&mut messages, &Message { header: header.as_bytes(), payload: b"" });
        }
        let request = router::Request::Publish(Publication { numbering: None, messages });
        self.ask(&self.site.grant("feed", "publisher"), request).unwrap();
    }

    pub fn publish(&mut self, rows: impl IntoIterator<Item = Value>) {
        self.send(rows);
        self.settle();
    }

    /// All results so far as JSON, exactly as the message log has them.
    pub fn results(&mut self) -> Vec<Value> {
        self.stamped_results().into_iter().map(|(_, result)| result).collect()
    }

    pub fn stamped_results(&mut self) -> Vec<(Stamp, Value)> {
        let (mut sink, mut results) = (self.sink(), Vec::new());
        for received in sink.receive(&mut self.router) {
            let Received::Item(_, router::Reply::Deliveries(items)) = received else { continue };
            let mut items = &items[..];
            while let Some(Item::Delivery { stamped, .. }) = unpack(&mut items) {
                let ((stamp, message), mut json) = (Stamp::open(stamped).unwrap(), String::new());
                write_message(
                    &mut json,
                    HeaderRef::parse(message.header).unwrap(),
                    message.payload,
                );
                results.push((stamp, serde_json::from_str(&json).unwrap()));
            }
        }
        sink.wire.borrow_mut().hung_up = true;
        results
    }

    /// One field of each result.
    pub fn numbers(&mut self, field: &str) -> Vec<i64> {
        self.results().iter().map(|result| result[field].as_i64().unwrap()).collect()
    }

    pub fn statuses(&mut self) -> Vec<Status> {
        let Ok(Reply::Listed(statuses)) = self.call(Request::List) else { panic!("no list") };
        statuses
    }

    pub fn status(&mut self) -> Status {
        self.statuses().remove(0)
    }

    pub fn notes(&mut self) -> Vec<Note> {
        let Ok(Reply::Log(notes)) = self.call(Request::Log { name: "p".into() }) else {
            panic!("no log")
        };
        notes
    }

    /// The one entry of the log that has these words.
    #[track_caller]
    pub fn note(&mut self, words: &str) -> Note {
        let notes = self.notes();
        let found: Vec<_> = notes.iter().filter(|note| note.text.contains(words)).collect();
        assert_eq!(found.len(), 1, "`{words}` in {notes:#?}");
        found[0].clone()
    }
}

impl Carrier {
    pub fn tell(&mut self, message: FromCarrier<'_>) {
        let message = encode(&FromHost::Pipeline { slot: self.slot, message });
        self.seen.extend(&message);
        self.enclave.tell(&Event::Message(Bytes::new(&message)));
        self.enclave.step();
    }

    pub fn reopen(&mut self) {
        self.tell(FromCarrier::Close);
        (self.slot, self.offer_call, self.pipeline) = (self.slot + 1, None, None);
        self.frames.clear();
        self.tell(FromCarrier::Open);
    }

    fn is_due(&self) -> bool {
        self.enclave.wake_at.is_some_and(|at| at <= self.enclave.now_ms())
    }

    /// Passes on what waits at either end, and says whether there was anything.
    pub fn carry(&mut self) -> bool {
        let mut has_moved = self.router.read() || !self.enclave.told.is_empty();
        for told in mem::take(&mut self.enclave.told) {
            self.enclave.tell(&Event::Taken { cost: message_cost(&told) as u32 });
            self.seen.extend(&told);
            match decode(&told).unwrap() {
                ToHost::Pipeline { slot, .. } if slot != self.slot => {}
                ToHost::Pipeline { message: ToCarrier::Offer(offer), .. } => {
                    let request = Request::Offer { address: "worker:1".into(), offer };
                    self.offer_call = Some(self.router.send(&request.into()));
                }
                ToHost::Pipeline { message: ToCarrier::Frame(frame), .. } => {
                    self.frames.push_back(frame.to_vec().into());
                }
                _ => self.pipeline = None,
            }
        }
        while let Some(pipeline) = self.pipeline.filter(|_| !self.is_withholding)
            && let Some(frame) = self.frames.pop_front()
        {
            self.router.send(&Request::Frame { pipeline, frame }.into());
            self.tell(FromCarrier::Passed);
            has_moved = true;
        }
        for received in self.router.frames() {
            match received {
                Received::Item(call, router::Reply::Pipelines(reply))
                    if Some(call) == self.offer_call =>
                {
                    match reply {
                        Reply::Accepted { pipeline, acceptance } => {
                            self.pipeline = Some(pipeline);
                            self.tell(FromCarrier::Accepted(acceptance));
                        }
                        Reply::Frame(frame) => self.tell(FromCarrier::Frame(Bytes::new(&frame))),
                        _ => panic!("no item of a lease"),
                    }
                }
                Received::Reply(call, _) | Received::Refused(call, _)
                    if Some(call) == self.offer_call && !self.is_withholding =>
                {
                    self.reopen()
                }
                _ => {}
            }
        }
        has_moved
    }
}

/// It lasts for a day.
pub fn grant(name: &str, roles: &[&str], scope: Option<&str>) -> Grant {
    let roles = roles.iter().map(|role| role.to_string()).collect();
    Grant::new(name, roles, scope.map(Into::into), 1, CREATED + DAY)
}

/// Messages whose attribute `n` has these values.
pub fn numbered(numbers: impl IntoIterator<Item = i64>) -> Vec<Value> {
    numbers.into_iter().map(|n| serde_json::json!({ "n": n })).collect()
}
