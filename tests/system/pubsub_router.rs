//! The router on a simulated clock and a measured heap: limits and the log's format.

use cloister_pubsub::{Header, HeaderRef, Refusal, Router};
use cloister_pubsub_enclave::{
    hiring,
    protocol::{
        Item, Message, Numbering, Opening, Position, Publication, Reply, Request, Stamp, pack,
        unpack,
    },
};
use cloister_runtime::{Service, Settings, codec::exactly};

use crate::{
    pubsub::Got,
    testnet::{Client, Disk, Host, Received, Site},
};

pub struct Rig {
    pub site: Site,
    pub host: Host<Router>,
}

/// A publication with a message of this size for each number.
pub fn publication(
    numbers: std::ops::Range<u64>,
    size: usize,
    numbering: Option<Numbering>,
) -> Request {
    let mut messages = Vec::new();
    for n in numbers {
        let header = Header::new().with("n", n).unwrap();
        pack(&mut messages, &Message { header: header.as_bytes(), payload: &vec![0; size] });
    }
    Request::Publish(Publication { numbering, messages })
}

impl Rig {
    pub fn new(percent_per_name: &str) -> Self {
        Self::with(&[("percent-per-name", percent_per_name)])
    }

    fn with(settings: &[(&str, &str)]) -> Self {
        let mut site = Site::new::<Router>();
        site.configuration.settings = settings.iter().copied().collect();
        Self { host: site.serve(Disk::default()), site }
    }

    /// As after a kill.
    pub fn restart(&mut self) {
        let now_ms = self.host.now_ms();
        self.host = self.site.serve(self.host.disk.clone());
        self.host.set_clock(now_ms);
    }

    pub fn connect(&mut self, name: &str, role: &str) -> Client<Router> {
        self.host.connect(Some(self.site.grant(name, role)))
    }

    /// The first answer to a request, if one comes before time passes.
    pub fn ask(
        &mut self,
        client: &mut Client<Router>,
        request: &Request,
    ) -> Option<Result<Reply, Refusal>> {
        let asked = client.send(request);
        client.receive(&mut self.host).into_iter().find_map(|received| match received {
            Received::Reply(call, reply) | Received::Item(call, reply) if call == asked => {
                Some(Ok(reply))
            }
            Received::Refused(call, refusal) if call == asked => Some(Err(refusal)),
            _ => None,
        })
    }

    fn listen(&mut self, name: &str, inbox: &str) -> Client<Router> {
        let mut client = self.connect(name, "subscriber");
        let request = Request::Listen { inbox: inbox.into(), opening: Opening::First, client: 0 };
        assert!(matches!(self.ask(&mut client, &request), Some(Ok(Reply::Listening { .. }))));
        client
    }

    /// Opens an inbox of Alice's with this filter.
    pub fn subscribe(&mut self, inbox: &str, filter: &str) -> Client<Router> {
        let mut client = self.listen("alice", inbox);
        let request = Request::Subscribe { inbox: inbox.into(), filters: vec![(1, filter.into())] };
        self.ask(&mut client, &request).unwrap().unwrap();
        client
    }

    pub fn leave(&mut self, mut client: Client<Router>) {
        client.send_frame(&cloister_runtime::protocol::ClientFrame::Cancel(1));
        client.exchange(&mut self.host);
    }

    pub fn publish(&mut self, numbers: std::ops::Range<u64>, size: usize) {
        let mut feed = self.connect("feed", "publisher");
        for n in numbers {
            let reply = self.ask(&mut feed, &publication(n..n + 1, size, None));
            assert!(matches!(reply, Some(Ok(Reply::Published(1)))));
        }
    }

    /// All that waits in an inbox of Alice's. Nothing drops repeats here, as a real client would.
    pub fn drain(&mut self, inbox: &str) -> Vec<Got> {
        let (mut client, mut got, inbox) =
            (self.connect("alice", "subscriber"), vec![], || inbox.into());
        client.send(&Request::Listen { inbox: inbox(), opening: Opening::Again, client: 0 });
        client.send(&Request::Drain { inbox: inbox() });
        let (mut run, mut is_drained) = (0, false);
        while !is_drained {
            let received = client.receive(&mut self.host);
            assert!(!received.is_empty(), "the inbox stalls after {} events", got.len());
            for received in received {
                match received {
                    Received::Item(_, Reply::Listening { position, .. }) => run = position.run,
                    Received::Item(_, Reply::Deliveries(items)) => got.extend(messages(&items)),
                    Received::Item(_, Reply::Reached(progress)) => {
                        got.extend(progress.gap.map(Got::Gap));
                        is_drained |= progress.is_drained;
                    }
                    _ => {}
                }
            }
            let position = Position { run, next: got.len() as u64 };
            client.send(&Request::Acknowledge { inbox: inbox(), position });
        }
        self.leave(client);
        got
    }

    /// Subscribes to `filter(0)`, `filter(1)` and so on until that is refused.
    fn fill(&mut self, name: &str, batch: u32, filter: impl Fn(u32) -> String) -> (u32, Refusal) {
        let mut client = self.listen(name, "desk");
        let mut count = 0;
        loop {
            let filters = (count..count + batch).map(|id| (id, filter(id))).collect();
            match self
                .ask(&mut client, &Request::Subscribe { inbox: "desk".into(), filters })
                .unwrap()
            {
                Ok(_) => count += batch,
                Err(refusal) => return (count, refusal),
            }
        }
    }
}

fn messages(mut items: &[u8]) -> impl Iterator<Item = Got> {
    std::iter::from_fn(move || {
        let Item::Delivery { stamped, .. } = unpack(&mut items)? else { panic!("many ids") };
        match HeaderRef::parse(Stamp::open(stamped).unwrap().1.header).unwrap().get("n") {
            Some(cloister_pubsub::Value::Integer(n)) => Some(Got::N(n as u64)),
            other => panic!("n is {other:?}"),
        }
    })
}

/// Takes far more memory in the index than as text.
fn long_list(id: u32) -> String {
    let values: Vec<_> = (0..50).map(|value| (50 * id + value).to_string()).collect();
    format!("a IN ({}) and b > {id}", values.join(","))
}

#[test]
fn a_name_gets_its_share_of_subscriptions_and_memory_and_others_go_on() {
    let mut rig = Rig::new("1");
    let (count, refusal) = rig.fill("alice", 1000, |id| format!("n = {id}"));
    assert!(
        count == 10_000 && refusal.message().contains("may have 10485 subscriptions"),
        "{refusal}"
    );
    let before = rig.host.heap;
    let (count, refusal) = rig.fill("bob", 10, long_list);
    assert!(count > 0 && refusal.message().contains("may have 6 MiB of filters"), "{refusal}");
    assert!(rig.host.heap - before < 8 << 20, "{}", rig.host.heap - before);
    assert!(Router::new(&Settings::from_iter([("percent-per-name", "0")])).is_err());
}

#[test]
fn a_router_with_the_dag_delivers_the_same_and_keeps_a_name_within_its_share() {
    let mut rig = Rig::with(&[("percent-per-name", "1"), ("matcher", "dag")]);
    for (inbox, filter) in [("a", "n > 1"), ("b", "n < 2"), ("c", "n > 2"), ("d", "n > 3")] {
        let client = rig.subscribe(inbox, filter);
        rig.leave(client);
    }
    rig.publish(0..5, 1);
    rig.restart();
    assert_eq!(rig.drain("c"), [Got::N(3), Got::N(4)]);
    let before = rig.host.heap;
    let (count, refusal) = rig.fill("bob", 10, long_list);
    assert!(count > 0 && refusal.message().contains("may have 6 MiB of filters"), "{refusal}");
    assert!(rig.host.heap - before < 8 << 20, "{}", rig.host.heap - before);
    let refusal = Router::new(&Settings::from_iter([("matcher", "scan")])).err().unwrap();
    assert!(refusal.message().contains("`index` or `dag`"), "{refusal}");
}

#[test]
#[ignore = "needs a minute and 1 GiB of memory"]
fn a_million_filters_fit_and_a_full_router_stays_within_its_heap() {
    let typical = |id: u32| {
        let (symbol, low) = (id % 208, f64::from(id % 9973) / 50.0);
        format!("symbol = 'S{symbol}' and close between {low} and {} and volume > {id}", low + 5.0)
    };
    let kinds: [(&dyn Fn(u32) -> String, _, _); 2] =
        [(&typical, 1000, 1_000_000), (&long_list, 100, 1000)];
    for (filter, batch, least) in kinds {
        let mut rig = Rig::new("100");
        let (count, refusal) = rig.fill("alice", batch, filter);
        let peak = rig.host.peak_heap >> 20;
        println!("{count} filters, a peak of {peak} MiB: {refusal}");
        // What is left of 1 GiB beside the runtime and the queues.
        assert!(count >= least && peak < 720);
    }
}

#[test]
fn the_first_format_of_the_log_stays_readable() {
    let [opened, subscribed, unsubscribed, other, closed]: [&[u8]; 5] = [
        b"\x00\x03ann\x04desk\x01\x01\x05n > 0",
        b"\x01\x03ann\x04desk\x03\x01\x05n = 1\x02\x05n = 2\x03\x02??",
        b"\x02\x03ann\x04desk\x01\x02",
        b"\x00\x03bob\x03tmp\x00\x00",
        b"\x03\x03bob\x03tmp",
    ];
    let mut router = Router::new(&Settings::default()).unwrap();
    for change in [opened, subscribed, unsubscribed, other, closed] {
        router.apply(exactly(change).unwrap());
    }
    let mut snapshot = Vec::new();
    router.snapshot().for_each(|change| pack(&mut snapshot, &change));
    // The cursor and the time of the subscriptions are the start of the log. A filter that this build
    // cannot parse is kept all the same.
    let expected: [&[u8]; 6] = [
        b"\x00\x03ann\x04desk\x01\x00",
        b"\x07\x03ann\x04desk",
        &[0; 8 + 1 + 32 + 32 + 1],
        b"\x05\x03ann\x04desk",
        &[0; 32],
        b"\x02\x01\x05n = 1\x03\x02??",
    ];
    assert_eq!(snapshot, expected.concat());
}

impl Rig {
    /// Makes requests that stay open, 256 on a connection, and gives the refusals.
    fn hold_open(&mut self, name: &str, role: &str, requests: &[Request]) -> Vec<String> {
        let mut refusals = Vec::new();
        for batch in requests.chunks(256) {
            let mut client = self.connect(name, role);
            batch.iter().for_each(|request| _ = client.send(request));
            for received in client.receive(&mut self.host) {
                if let Received::Refused(_, refusal) | Received::Goodbye(refusal) = received {
                    refusals.push(refusal.to_string());
                }
            }
        }
        refusals
    }

    /// Checks that `names` names get `each` requests taken, and the next name none.
    #[track_caller]
    fn assert_full(
        &mut self,
        role: &str,
        [names, each]: [usize; 2],
        reason: &str,
        request: impl Fn(usize) -> Request,
    ) {
        for name in 0..names {
            let requests: Vec<_> = (name * each..(name + 1) * each).map(&request).collect();
            assert_eq!(self.hold_open(&format!("n{name}"), role, &requests), [""; 0]);
        }
        let refusals = self.hold_open("last", role, &[request(names * each)]);
        assert!(refusals.concat().contains(reason), "{refusals:?}");
    }
}

#[test]
fn a_router_holds_16_384_inboxes_with_names_of_64_bytes() {
    let listen = |inbox| Request::Listen { inbox, opening: Opening::First, client: 0 };
    let mut rig = Rig::new("25");
    let refusals = rig.hold_open("alice", "subscriber", &[listen("i".repeat(65))]);
    assert!(refusals.concat().contains("1 to 64 bytes"), "{refusals:?}");
    rig.assert_full("subscriber", [4, 4096], "16384 inboxes", |n| listen(format!("{n:064}")));
    let refusals =
        rig.hold_open("n0", "subscriber", &[listen("more".into()), listen("a b".into())]);
    assert!(refusals[0].contains("one name may have 4096 inboxes"), "{refusals:?}");
    assert!(refusals[1].contains("letters, digits"), "{refusals:?}");
}

#[test]
fn a_router_holds_1_048_576_subscriptions() {
    let mut rig = Rig::new("50");
    for name in ["alice", "bob"] {
        assert_eq!(rig.fill(name, 2048, |_| "true".into()).0, 1 << 19);
    }
    let (count, refusal) = rig.fill("carol", 1, |_| "true".into());
    assert!(count == 0 && refusal.message().contains("1048576 subscriptions"), "{refusal}");
}

#[test]
fn a_router_lists_1_024_adverts_and_2_048_workers_of_all_names() {
    let advertise =
        |job| Request::Hiring(hiring::Request::Advertise { job: (job as u128).to_le_bytes() });
    Rig::new("25").assert_full("analyst", [16, 64], "lists 1024 jobs", advertise);
    Rig::new("25").assert_full("worker", [2, 1024], "lists 2048 workers", |_| {
        Request::Hiring(hiring::Request::Watch)
    });
}

#[test]
pub fn publications_wait_within_32_mib_and_half_of_it_for_one_name() {
    let mut rig = Rig::new("25");
    rig.host.hold_orders = true;
    let request = publication(0..1, 400_000, None);
    let waiting = ["a", "b", "c"].map(|name| {
        let mut waiting = 0;
        loop {
            let mut publisher = rig.connect(name, "publisher");
            match rig.ask(&mut publisher, &request) {
                Some(Err(refusal)) if refusal.message().contains("32 MiB") => break waiting,
                Some(_) => panic!("it was answered"),
                None => waiting += 1,
            }
            assert!(waiting < 100);
        }
    });
    // Each counts 8 KiB more than its size, and the one that crosses a limit is still taken.
    assert_eq!(waiting, [42, 41, 0]);
}

#[test]
fn a_posted_value_may_be_nested_32_deep() {
    let mut rig = Rig::new("25");
    for (depth, answer) in [(32, r#"{"published":1}"#), (33, "at most 32 deep")] {
        let body = format!(r#"{{"a": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        let post =
            format!("POST /publish HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let mut feed = rig.host.connect_https(Some(rig.site.grant("feed", "publisher")));
        let response = feed.converse(&mut rig.host, &post);
        assert!(response.contains(answer), "{response}");
    }
}

#[test]
fn a_request_may_have_2_048_filters_of_128_kib_and_an_address_of_300_bytes() {
    let mut rig = Rig::new("25");
    let text = |size: usize| format!("a='{}'", "x".repeat(size - 4));
    for over in [0, 1] {
        let watch = |filters| Request::Watch { filters, inbox: None, from: None };
        let many = watch(vec!["true".into(); 2048 + over]);
        let long = watch(vec![text(65_000), text(65_000), text(1072 + over)]);
        let apply = Request::Hiring(hiring::Request::Apply {
            job: [0; 16],
            address: "a".repeat(300 + over),
        });
        for (role, request, reason) in [
            ("subscriber", many, "2048 filters"),
            ("subscriber", long, "131072 bytes"),
            ("worker", apply, "300 bytes"),
        ] {
            let refusals = rig.hold_open("alice", role, &[request]);
            assert_eq!(refusals.len(), over, "{refusals:?}");
            assert!(refusals.iter().all(|refusal| refusal.contains(reason)), "{refusals:?}");
        }
    }
}
