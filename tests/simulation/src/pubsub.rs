//! Publishers and subscribers at one router or a cluster.
//!
//! A subscriber gets each publisher's matching messages once and in order. It misses none, unless the
//! message log was harmed and it is told of a gap. A revoked name gets nothing published afterwards.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use cloister_pubsub::{
    Event, Header, Profile, Publisher, PublisherOptions, Subscriber, SubscriberOptions, Value,
};
use cloister_simulator::{
    SECRET, Site, SiteOptions, below, chance, has_faults, note, pause, persist, reach,
};
use futures_util::future::join_all;
use tokio::{sync::watch, time::sleep};

/// Each publisher numbers its messages from 0, and subscribers ask for those that 3 does not divide.
fn is_wanted(number: i64) -> bool {
    number % 3 != 0
}

/// What one subscriber has been given.
#[derive(Default)]
struct Received {
    /// For each publisher.
    numbers: [Vec<i64>; 2],
    has_gap: bool,
    /// For each publisher, whether a gap has been told since its last message.
    is_excused: [bool; 2],
}

impl Received {
    fn take(&mut self, name: &str, event: Event) {
        match event {
            Event::Message(message) => {
                let [from, number] = ["from", "number"].map(|name| integer(&message, name));
                note(format_args!("{name} gets message {number} of publisher {from}"));
                let numbers = &mut self.numbers[from as usize];
                assert!(
                    numbers.last() < Some(&number),
                    "{name} gets a message twice or out of order"
                );
                assert!(
                    is_wanted(number) && message.payload() == SECRET.as_bytes(),
                    "{name} gets a wrong message"
                );
                let due =
                    (numbers.last().map_or(0, |last| last + 1)..).find(|next| is_wanted(*next));
                let is_excused = std::mem::take(&mut self.is_excused[from as usize]);
                assert!(
                    is_excused || due == Some(number),
                    "{name} has missed a message, and was not told"
                );
                numbers.push(number);
            }
            Event::Gap { cause, .. } => {
                note(format_args!("{name} is told of a gap: {cause}"));
                reach("a subscriber is told of a gap");
                (self.has_gap, self.is_excused) = (true, [true; 2]);
            }
            other => panic!("{name} gets {other:?}"),
        }
    }

    fn check(&self, name: &str, published: [i64; 2], site: &Site) {
        assert!(
            !self.has_gap || site.has_lost_messages(),
            "{name} is told of a gap in a log that is whole"
        );
        for (from, count) in published.into_iter().enumerate() {
            let last = (0..count).rfind(|number| is_wanted(*number));
            let is_complete = self.is_excused[from] || self.numbers[from].last().copied() == last;
            assert!(is_complete, "{name} has missed the last messages, and was not told");
        }
    }
}

pub fn integer(message: &cloister_pubsub::Message, name: &str) -> i64 {
    match message.header().get(name) {
        Some(Value::Integer(number)) => number as i64,
        _ => panic!("a message lacks `{name}`"),
    }
}

/// It never gives up, so any error of its own ends the run.
pub async fn publisher(profile: &Profile) -> Publisher {
    let mut options = PublisherOptions::default();
    options.patience = Duration::MAX;
    persist(async || Publisher::connect_with(profile, &options).await).await
}

/// The same for a subscriber.
pub async fn subscriber(
    profile: &Profile,
    filter: &str,
    mut options: SubscriberOptions,
) -> Subscriber {
    options.patience = Duration::MAX;
    let mut subscriber = persist(async || Subscriber::connect_with(profile, &options).await).await;
    subscriber.subscribe(&filter.parse().unwrap()).await.expect("it can subscribe");
    subscriber
}

pub fn options(routers: usize) -> SiteOptions {
    let mut options = SiteOptions::default();
    (options.servers, options.has_witness) = (routers, chance(85));
    options.changes = vec![("retention".into(), vec!["30d".into(), "60d".into()])];
    options.settings.set("retention", Some("30d"));
    options
}

pub async fn run(routers: usize) {
    const FILTER: &str = "wanted = true";
    let site = Site::start(cloister_pubsub::system(), options(routers)).await;
    let [alice, bob] = ["alice", "bob"].map(|name| site.grant(name, &["subscriber"]));
    let mut inbox = SubscriberOptions::default();
    inbox.inbox = chance(50).then(|| "desk".into());
    let mut subscribers = (
        subscriber(&alice, FILTER, inbox).await,
        subscriber(&bob, FILTER, Default::default()).await,
    );
    let mut from_start = SubscriberOptions::default();
    from_start.position = subscribers.1.position();
    let mut publishers = Vec::new();
    for name in ["exchange", "plant"].into_iter().take(1 + below(2) as usize) {
        publishers.push(publisher(&site.grant(name, &["publisher"])).await);
    }

    let (sent, sent_at_revocation) = (RefCell::new([0; 2]), Cell::new(None));
    let (pace, is_over) = (site.fault_time_ms() / 2, watch::Sender::new(false));
    let publishing = publishers.iter_mut().enumerate().map(async |(from, publisher)| {
        for _ in (0..10).take_while(|_| has_faults()) {
            for _ in 0..=below(3) {
                let number = sent.borrow()[from];
                sent.borrow_mut()[from] += 1;
                let header = Header::new().with("from", from as i64).and_then(|header| {
                    header.with("number", number)?.with("wanted", is_wanted(number))
                });
                publisher.feed(&header.unwrap(), SECRET.as_bytes()).await.expect("it can publish");
            }
            // A flush that is given up leaves its batch under way beside the next.
            tokio::select! {
                flushed = publisher.flush() => flushed.expect("it can publish"),
                () = pause(pace), if chance(30) => continue,
            }
            note(format_args!("publisher {from} has {} confirmed", publisher.published()));
            pause(pace).await;
        }
        publisher.flush().await.expect("it can publish");
    });
    let (mut of_alice, mut of_bob, is_revoking) =
        (Received::default(), Received::default(), chance(40));
    let revocation = async {
        if is_revoking {
            pause(pace * 2).await;
            persist(async || site.owner().revoke("bob").await).await;
            note("bob is revoked");
            reach("operation: a revocation");
            sent_at_revocation.set(Some(*sent.borrow()));
        }
    };
    let listen = async |name, subscriber: &mut Subscriber, received: &mut Received| {
        let mut is_over = is_over.subscribe();
        loop {
            tokio::select! {
                event = subscriber.next() => received.take(name, event?),
                _ = is_over.wait_for(|is_over| *is_over) => break,
            }
        }
        drain(name, subscriber, received).await
    };
    let work = async {
        site.under_faults(async { tokio::join!(join_all(publishing), revocation) }).await;
        // A router learns of what it has missed from the others' next heartbeats.
        sleep(Duration::from_secs(if site.has_lost_messages() { 12 } else { 0 })).await;
        is_over.send_replace(true);
    };
    let ((), alices, bobs) = tokio::join!(
        work,
        listen("alice", &mut subscribers.0, &mut of_alice),
        listen("bob", &mut subscribers.1, &mut of_bob)
    );
    let sent = *sent.borrow();
    alices.expect("alice can receive");
    of_alice.check("alice", sent, &site);
    if let Some(limits) = sent_at_revocation.get() {
        let error = bobs.expect_err("bob is served after his revocation").to_string();
        assert!(error.contains("revoked"), "bob is not told of his revocation: {error}");
        let is_before =
            of_bob.numbers.iter().zip(limits).all(|(numbers, limit)| numbers.last() < Some(&limit));
        assert!(is_before, "bob gets a message that was published after his revocation");
    } else {
        bobs.expect("bob can receive");
        of_bob.check("bob", sent, &site);
    }

    site.restart();
    let mut again = Received::default();
    drain("a later reader", &mut subscriber(&alice, FILTER, from_start).await, &mut again)
        .await
        .expect("it can receive");
    again.check("a later reader", sent, &site);
}

async fn drain(
    name: &str,
    subscriber: &mut Subscriber,
    received: &mut Received,
) -> Result<(), cloister_pubsub::Error> {
    while let Some(event) = subscriber.next_queued().await? {
        received.take(name, event);
    }
    Ok(())
}
