//! Pub/sub against its host: frames that are tampered with, and all that the host can read.

use std::{
    fs,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use cloister_host::Sandbox;
use cloister_pubsub::{
    Event, Header, Profile, Publisher, PublisherOptions, Router, Subscriber, SubscriberOptions,
};
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    pubsub::{Got, filter, grant, numbers, publisher, queued, router, send, subscriber, take},
    support::options,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Alter,
    Replay,
    Reorder,
    Drop,
    /// From its first large record on, nothing comes back on the first connection.
    Mute,
}

const TAMPERING: [Fault; 4] = [Fault::Alter, Fault::Replay, Fault::Reorder, Fault::Drop];
/// Only records of messages are this long.
const LARGE: usize = 8000;
const MESSAGES: u64 = 3000;

/// A relay to the router that spoils the 20th large TLS record of each of its first connections.
struct Relay {
    /// The client's profile, redirected through the relay.
    profile: Profile,
    connections: Arc<AtomicUsize>,
}

impl Relay {
    async fn start(router: &Sandbox, profile: &Profile, fault: Fault, spoilt: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("https://{}", listener.local_addr().unwrap());
        let (target, connections) =
            (router.server().https_address(), Arc::<AtomicUsize>::default());
        let counted = connections.clone();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let Ok(mut host) = TcpStream::connect(target).await else { continue };
                let fault = (counted.fetch_add(1, SeqCst) < spoilt).then_some(fault);
                tokio::spawn(async move {
                    let ((from_client, to_client), (from_host, to_host)) =
                        (client.split(), host.split());
                    let large = AtomicUsize::new(0);
                    tokio::select! {
                        _ = pass(from_client, to_host, fault, &large) => {}
                        _ = pass(from_host, to_client, fault, &large) => {}
                    }
                });
            }
        });
        Self { profile: profile.clone().with_address("pubsub", &address).unwrap(), connections }
    }
}

async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    fault: Option<Fault>,
    large: &AtomicUsize,
) -> io::Result<()> {
    let mut has_large = false;
    loop {
        let mut record = read_record(&mut from).await?;
        has_large |= record.len() > LARGE;
        let is_due = record.len() > LARGE && large.fetch_add(1, SeqCst) == 19;
        match fault {
            Some(Fault::Mute) if !has_large && large.load(SeqCst) > 0 => continue,
            Some(Fault::Alter) if is_due => record[LARGE / 2] ^= 1,
            Some(Fault::Replay) if is_due => to.write_all(&record).await?,
            Some(Fault::Reorder) if is_due => to.write_all(&read_record(&mut from).await?).await?,
            Some(Fault::Drop) if is_due => continue,
            _ => {}
        }
        to.write_all(&record).await?;
    }
}

async fn read_record(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut record = vec![0; 5];
    from.read_exact(&mut record).await?;
    record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
    from.read_exact(&mut record[5..]).await?;
    Ok(record)
}

#[tokio::test]
async fn a_subscriber_detects_tampering_before_it_yields_anything_wrong() {
    let router = router();
    let alice = grant(&router, "alice", None);
    for fault in TAMPERING {
        let relay = Relay::start(&router, &alice, fault, 1).await;
        let mut options = SubscriberOptions::default();
        options.patience = Duration::ZERO;
        let mut subscriber = Subscriber::connect_with(&relay.profile, &options).await.unwrap();
        subscriber.subscribe(&filter("true")).await.unwrap();
        send(&mut publisher(&alice).await, 0..MESSAGES, 500).await.unwrap();

        let mut got = Vec::new();
        let error = loop {
            match subscriber.next_queued().await {
                Ok(event) => got.push(Got::from(event.expect("the fault went unnoticed"))),
                Err(error) => break error,
            }
        };
        assert!(error.to_string().contains("tampered"), "{fault:?}: {error}");
        assert_eq!(got, numbers(0..got.len() as u64), "{fault:?}");
    }
}

#[tokio::test]
async fn the_router_detects_tampering_before_it_routes_anything_wrong() {
    let router = router();
    let alice = grant(&router, "alice", None);
    let mut subscriber = subscriber(&alice, "true").await;
    for fault in TAMPERING {
        let relay = Relay::start(&router, &alice, fault, 1).await;
        let mut options = PublisherOptions::default();
        options.patience = Duration::ZERO;
        let mut publisher = Publisher::connect_with(&relay.profile, &options).await.unwrap();
        assert!(send(&mut publisher, 0..MESSAGES, 500).await.is_err(), "{fault:?}");
        // This is stored after all that the router had taken and not confirmed.
        send(&mut crate::pubsub::publisher(&alice).await, MESSAGES..MESSAGES + 1, 0).await.unwrap();
        let mut got = queued(&mut subscriber).await;
        assert_eq!(got.pop(), Some(Got::N(MESSAGES)));
        assert!((publisher.published()..MESSAGES / 2).contains(&(got.len() as u64)), "{fault:?}");
        assert_eq!(got, numbers(0..got.len() as u64), "{fault:?}");
    }
}

#[tokio::test]
async fn what_is_sent_again_after_a_restart_is_not_received_again() {
    let mut router = router();
    let alice = grant(&router, "alice", None);
    let relay = Relay::start(&router, &alice, Fault::Mute, 1).await;
    let mut subscriber = subscriber(&alice, "true").await;
    let mut publisher = publisher(&relay.profile).await;
    let (sent, ()) = tokio::join!(send(&mut publisher, 0..100, 500), async {
        assert_eq!(take(&mut subscriber, 100).await, numbers(0..100));
        router.restart().unwrap();
    });
    sent.unwrap();
    send(&mut publisher, 100..101, 0).await.unwrap();
    assert_eq!(queued(&mut subscriber).await, [Got::N(100)]);
    assert!(relay.connections.load(SeqCst) > 1);
}

fn contains(bytes: &[u8], word: &[u8]) -> bool {
    bytes.windows(word.len()).any(|window| window == word)
}

fn read_all(folder: &Path, bytes: &mut Vec<u8>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        bytes.extend(entry.path().as_os_str().as_encoded_bytes());
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => read_all(&entry.path(), bytes),
            kind if kind.is_file() => bytes.extend(fs::read(entry.path()).unwrap()),
            _ => {}
        }
    }
}

#[tokio::test]
async fn no_plaintext_crosses_the_boundary_or_reaches_the_disk_or_the_metrics() {
    let (mut options, tapped) = (options(), Arc::<Mutex<[Vec<u8>; 2]>>::default());
    let tap = tapped.clone();
    options.hooks.tap = Some(Arc::new(move |direction, bytes| {
        tap.lock().unwrap()[direction as usize].extend_from_slice(bytes);
    }));
    let mut router = Sandbox::start::<Router>(options).unwrap();
    let price = 1_234.567_891_f64;
    let header = Header::new()
        .with("secret_attribute", "secret_value")
        .unwrap()
        .with("price", price)
        .unwrap();
    let profile = grant(&router, "secret_customer", Some("price > 0 or secret_scope = 1"));
    let mut options = SubscriberOptions::default();
    options.inbox = Some("secret_inbox".into());
    let mut subscriber = Subscriber::connect_with(&profile, &options).await.unwrap();
    subscriber.subscribe(&filter("secret_attribute != 'secret_constant'")).await.unwrap();
    let mut publisher = publisher(&profile).await;
    for _ in 0..2 {
        router.restart().unwrap();
        publisher.publish(&header, b"secret_payload").await.unwrap();
        let Ok(Event::Message(message)) = subscriber.next().await else { panic!("no message") };
        assert_eq!((message.header(), message.payload()), (header.view(), &b"secret_payload"[..]));
    }
    router.owner().revoke("secret_customer").await.unwrap();

    let mut metrics = Vec::new();
    while !contains(&metrics, b"pubsub_listeners") {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut stream = TcpStream::connect(router.server().metrics_address()).await.unwrap();
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
            .await
            .unwrap();
        stream.read_to_end(&mut metrics).await.unwrap();
    }
    let (mut disk, mut crossed) = (Vec::new(), Default::default());
    let look = |dir: &Path| {
        read_all(&dir.join("state"), &mut disk);
        crossed = tapped.lock().unwrap().clone();
    };
    router.restart_after(look).unwrap();
    let [events, actions]: [Vec<u8>; 2] = crossed;
    assert!(contains(&disk, b"cloister messages 1"));

    // The search does find what is public, and the stored records are among what it searched.
    assert!(contains(&events, b"pubsub") && contains(&actions, b"pubsub_listeners"));
    let mut stored = cloister_boundary::ActionReader::default();
    stored.feed(&actions);
    let mut last_record = None;
    while let Some(action) = stored.next_action().unwrap() {
        if let cloister_boundary::Action::Store(cloister_boundary::Write::Append {
            record, ..
        }) = action
        {
            last_record = Some(record.to_vec());
        }
    }
    assert!(contains(&disk, &last_record.unwrap()));
    for word in [b"secret_".as_slice(), &price.to_le_bytes()] {
        assert!(contains(header.as_bytes(), word));
        for (place, bytes) in
            [("events", &events), ("actions", &actions), ("metrics", &metrics), ("disk", &disk)]
        {
            assert!(!contains(bytes, word), "{word:?} is in the {place}");
        }
    }
}
