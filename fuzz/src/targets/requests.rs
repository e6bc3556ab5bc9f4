//! Requests of the binary protocol, inside TLS, from a client with every role. No service may stop
//! for them, and each must start again from the log that they leave.

use std::{cell::RefCell, collections::BTreeMap};

use cloister_cleanroom_enclave::{
    CleanRoom, dataset::Manifest, proposal::Draft, protocol as cleanroom,
};
use cloister_group_enclave::{
    KeyService,
    names::{Member, Names},
    protocol::{self as group, Verb},
};
use cloister_jobs::confined::{Program, Secret};
use cloister_matcher::Header;
use cloister_meter_enclave::{
    Metering, protocol as meter,
    rates::{Currency, Rate, Run, Tariff},
};
use cloister_pubsub_enclave::{
    Router,
    protocol::{self as pubsub, Message, Opening, Publication},
};
use cloister_runtime::{
    Grant, Service,
    codec::{encode, push_frame},
    protocol::ClientFrame,
    tls::Credentials,
};
use cloister_share_enclave::{Shield, protocol as share};
use cloister_witness_enclave::Witness;
use cloister_worker_enclave::Worker;
use serde::Serialize;

use crate::testnet::{CREATED, DAY, Disk, Received, Site};

const ROLES: [&str; 10] = [
    "admin",
    "analyst",
    "member",
    "meter",
    "provider",
    "publisher",
    "subscriber",
    "supplier",
    "witnessed",
    "worker",
];

thread_local! {
    static SITES: RefCell<BTreeMap<&'static str, (Site, Disk, Credentials)>> = RefCell::default();
}

/// The service's number, and then each request behind a length of one byte.
fn seed<R: Serialize>(service: u8, requests: &[R]) -> Vec<u8> {
    let framed = requests.iter().flat_map(|request| {
        let mut bytes = encode(request);
        // The length takes the place of the version.
        bytes[0] = u8::try_from(bytes.len() - 1).unwrap();
        bytes
    });
    [service].into_iter().chain(framed).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (g, inbox) = (|| "g".to_string(), || "inbox".to_string());
    let change = |verb, names: &[&str]| {
        let members = names.iter().map(|name| Member { name: name.as_bytes(), generation: 0 });
        group::Request::Change { group: g(), verb, names: Names::of(members), parts: 0, ticket: 1 }
    };
    let header = Header::new().with("a", 1).unwrap();
    let messages = encode(&Message { header: header.as_bytes(), payload: b"b" }).split_off(1);
    let rights = share::Rights { reader: true, writer: true };
    let target = share::Target::new("g", "n", share::Overwrite::Always);
    let start = CREATED as i64 / 86_400 * 86_400;
    vec![
        seed(
            0,
            &[
                pubsub::Request::Listen { inbox: inbox(), opening: Opening::First, client: 0 },
                pubsub::Request::Subscribe { inbox: inbox(), filters: vec![(1, "a < 2".into())] },
                pubsub::Request::Publish(Publication { numbering: None, messages }),
                cloister_pubsub_enclave::hiring::Request::Advertise { job: [1; 16] }.into(),
            ],
        ),
        seed(
            1,
            &[
                change(Verb::Create { partition_size: 2, has_history: true }, &["alice", "b", "c"]),
                change(Verb::Remove, &["b"]),
                change(Verb::Resize { partition_size: group::ADAPTIVE }, &[]),
                group::Request::Enrol { rebind: false },
            ],
        ),
        seed(
            2,
            &[
                share::Request::SetStore { url: "file:///store".into(), credentials: None },
                share::Request::Create { group: g(), linear: false, pad: 2, keeps_keys: false },
                share::Request::Add { group: g(), names: vec!["alice".into()], rights },
                share::Request::Enrol,
                share::Request::Put { target, content: vec![1, 2].into() },
                share::Request::Inventory { group: None, only_stale: false, after: None },
                share::Request::Delete { group: g(), names: vec!["n".into()] },
                share::Request::Log { group: g(), after: 0 },
                share::Request::DeleteGroup { group: g() },
            ],
        ),
        seed(
            3,
            &[
                meter::Request::Tariff {
                    tariff: Tariff {
                        currency: Currency::pounds(),
                        runs: vec![Run {
                            start,
                            end: None,
                            rate: Rate { import: 20_000_000, export: -5, standing: 1 },
                        }],
                    },
                    period: Some(start..start + 28 * 86_400),
                },
                meter::Request::Readings(
                    [0, 9_000, 1_800]
                        .map(|at| meter::Reading::register(start + at, at).with_export(at))
                        .into(),
                ),
                meter::Request::Close { meter: g(), at: start + 86_400 },
                meter::Request::OwnBills,
                meter::Request::Prices { from: start },
                meter::Request::Withdraw { from: start },
                meter::Request::Readings(vec![meter::Reading::interval(start, 100)]),
                meter::Request::Totals { area: g(), start, slots: 4 },
                meter::Request::Bills { time: start, from: 0 },
                meter::Request::Periods,
            ],
        ),
        seed(6, &clean_room()),
    ]
}

fn clean_room() -> [cleanroom::Request; 6] {
    use cleanroom::Request::*;
    let (name, alice) = (|| "d".to_string(), || "alice".to_string());
    let (secret, splits) = (Secret { id: [1; 16], key: [2; 32].into() }, vec![Default::default()]);
    let manifest = Manifest { secret, columns: Vec::new(), has_header: true, splits }.into();
    let (source, params) = Default::default();
    let program =
        Program { name: name(), source, params, instructions: 1, memory: 1 << 20, min_group: 1 };
    let (inputs, recipients) = (vec![(name(), alice(), name())], vec![alice()]);
    let draft = Draft { program, inputs, recipients, runs: 1 }.into();
    [
        Put { name: name(), manifest, revision: 0 },
        Propose(draft),
        Jobs,
        Log { after: 1 },
        MarkRead { last: 1 },
        RemoveDataset { name: name(), revision: 1 },
    ]
}

pub fn check(input: &[u8]) -> bool {
    match input {
        [0, requests @ ..] => converse::<Router>(requests),
        [1, requests @ ..] => converse::<KeyService>(requests),
        [2, requests @ ..] => converse::<Shield>(requests),
        [3, requests @ ..] => converse::<Metering>(requests),
        [4, requests @ ..] => converse::<Worker>(requests),
        [5, requests @ ..] => converse::<Witness>(requests),
        [6, requests @ ..] => converse::<CleanRoom>(requests),
        _ => false,
    }
}

fn converse<S: Service>(mut requests: &[u8]) -> bool {
    let (site, disk, grant) = SITES.with_borrow_mut(|sites| {
        let made = sites.entry(S::SYSTEM).or_insert_with(|| {
            let (site, roles) = (Site::new::<S>(), ROLES.map(String::from).into());
            let grant = site.issue(&Grant::new("alice", roles, None, 1, CREATED + DAY));
            let disk = site.serve::<S>(Disk::default()).disk;
            (site, disk, grant)
        });
        made.clone()
    });
    let mut host = site.serve::<S>(disk.clone());
    let (mut client, mut is_answered) = (host.connect(Some(grant.clone())), false);
    for call in 1..=16 {
        let Some(&length) = requests.split_off_first() else { break };
        let Some(request) = requests.split_off(..usize::from(length)) else { break };
        let mut frame = Vec::new();
        push_frame(&mut frame, &ClientFrame::Call(call), usize::MAX).ok();
        frame.extend_from_slice(request);
        let length = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&length.to_le_bytes());
        client.write(&frame);
        let received = client.receive(&mut host);
        is_answered |= received
            .iter()
            .any(|received| matches!(received, Received::Reply(..) | Received::Item(..)));
        // Without an answer, the connection's next request would wait for good.
        if received.is_empty() || client.is_closed() {
            client = host.connect(Some(grant.clone()));
        }
    }
    host.advance(3000);
    assert_eq!(host.end, None);
    assert!(host.peak_heap < 64 << 20, "it took {} bytes", host.peak_heap);
    if host.disk != disk {
        site.serve::<S>(host.disk);
    }
    is_answered
}
