//! A submitted pipeline keeps a running sum, on workers that die and whose hosts mishandle its frames.
//!
//! Each message counts once, and each result is published once and in order.

use std::{convert::Infallible, error::Error, time::Duration};

use cloister_client::{Profile, Session, SystemKind};
use cloister_host::host_code::{Port, PortEvent};
use cloister_lua::{Budget, Script, wire};
use cloister_pipeline::handshake::{MANDATE, Mandate};
use cloister_pubsub::{Event, Header, Router, Subscriber};
use cloister_pubsub_enclave::{
    pipelines::protocol::{Authority, Reply, Request, State, Submission, Terms, digest},
    protocol::Reply as RouterReply,
};
use cloister_runtime::codec::{decode, encode};
use cloister_simulator::{SECRET, Site, System, below, chance, has_faults, note, pause, reach};
use cloister_worker_enclave::{
    Worker,
    pipelines::Definition,
    protocol::{FromCarrier, FromHost, ToCarrier, ToHost},
};
use serde_bytes::Bytes;
use tokio::time::{sleep, timeout};

use crate::pubsub::{integer, options, publisher, subscriber};

pub fn worker_system() -> System {
    System::of::<Worker>().with_roles(&["analyst"]).with_kind(SystemKind::Stateless)
}

pub async fn run() {
    let mut options = options(if chance(25) { 2 } else { 1 });
    options.stateless = vec![worker_system()];
    let mut site = Site::start(cloister_pubsub::system(), options).await;
    let rack = site.grant("rack", &["worker"]);
    for _ in 0..=below(2) {
        let router = rack.clone();
        site.serve_stateless("worker", &rack, move |port| carry(port, router.clone()));
    }
    let ann = site.grant("ann", &["analyst", "subscriber", "publisher"]);
    submit(&ann).await.expect("the pipeline can be submitted");
    let (mut feed, mut results) =
        (publisher(&ann).await, subscriber(&ann, "sum > 0", Default::default()).await);

    let (mut sums, pace) = (vec![0], site.fault_time_ms() / 2);
    site.under_faults(async {
        for round in (0..10).take_while(|round| *round == 0 || has_faults()) {
            for _ in 0..=below(3) {
                let amount = 1 + below(1000) as i64;
                sums.push(sums[sums.len() - 1] + amount);
                let header = Header::new()
                    .with("amount", amount)
                    .and_then(|header| header.with("note", SECRET));
                feed.feed(&header.unwrap(), b"").await.expect("it can publish");
            }
            feed.flush().await.expect("it can publish");
            note(format_args!("round {round} brings the sum to {}", sums[sums.len() - 1]));
            pause(pace).await;
        }
    })
    .await;

    sums.push(sums[sums.len() - 1] + 1);
    for (place, expected) in sums.iter().enumerate().skip(1) {
        // The last result comes from the stored checkpoint, and after any that would be repeated.
        if place == sums.len() - 1 {
            site.restart();
            let header = Header::new().with("amount", expected - sums[place - 1]);
            feed.publish(&header.unwrap(), b"").await.expect("it can publish");
        }
        match next_result(&mut results, &ann).await {
            Some(sum) => assert_eq!(sum, *expected, "a result is wrong, missing or repeated"),
            None => {
                return assert!(site.has_lost_messages(), "there is a gap in a log that is whole");
            }
        }
    }
}

/// `None` at a gap in the results, or once the pipeline has stopped at a gap in its input.
async fn next_result(results: &mut Subscriber, analyst: &Profile) -> Option<i64> {
    loop {
        match timeout(Duration::from_secs(10), results.next())
            .await
            .map(|event| event.expect("it can receive"))
        {
            Ok(Event::Message(result)) => return Some(integer(&result, "sum")),
            Ok(_) => return None,
            Err(_) => {}
        }
        if let Ok(RouterReply::Pipelines(Reply::Listed(listed))) =
            Session::<Router>::new(analyst).call(&Request::List.into()).await
            && let State::Ended(_) = &listed[0].state
        {
            reach("a pipeline stops at a gap");
            return None;
        }
    }
}

/// Does what `cloister stream submit` does, whose client has threads of its own.
async fn submit(analyst: &Profile) -> Result<(), Box<dyn Error>> {
    let source = format!(
        "Rx.Observable.fromInput()
          :scan(function(sum, row) return sum + row.amount end, 0)
          :map(function(sum) return {{ sum = sum, note = '{SECRET}' }} end)
          :publish()"
    );
    let mut params = Vec::new();
    wire::put_table(&mut params, wire::TABLE, 0, 0);
    let script = Script { name: "sum.lua".into(), source: source.into(), hash_seed: 1 };
    let budget = Budget { instructions: 1_000_000, memory: 8 << 20 };
    let definition = encode(&Definition { script, params, budget, lookups: Vec::new() });
    let session = Session::<Router>::open(analyst).await?;
    let router = session.service_keys().await?[0];
    let submission = Submission {
        terms: Terms {
            name: "sum".into(),
            filter: "amount > 0".into(),
            allows_gaps: false,
            layout: Default::default(),
        },
        authority: Authority {
            mandate: Mandate { router, statement: analyst.sign(MANDATE, &router.0)? },
            policy: serde_json::to_string(&analyst.policy("worker")?)?,
        },
        digest: digest(&definition),
        replace: false,
        reset: false,
    };
    session
        .call(&Request::Upload { name: "sum".into(), offset: 0, bytes: definition.into() }.into())
        .await?;
    session.call(&Request::Submit(submission.into()).into()).await?;
    Ok(())
}

/// A worker's host: offers its enclave to the router, and carries the frames of one lease at a time.
async fn carry(port: Port, profile: Profile) {
    let router = Session::<Router>::new(&profile);
    port.receive().await;
    for slot in 1.. {
        let carrier = Carrier { port: &port, slot };
        let Err(ended) = carrier.lease(&router).await;
        if !ended.is::<cloister_client::Error>() {
            note(format_args!("a worker's lease ends: {ended}"));
        }
        carrier.tell(FromCarrier::Close).await;
        sleep(Duration::from_millis(300)).await;
    }
}

struct Carrier<'a> {
    port: &'a Port,
    slot: u64,
}

impl Carrier<'_> {
    async fn lease(&self, router: &Session<Router>) -> Result<Infallible, Box<dyn Error>> {
        let router = router.connection().await?;
        self.tell(FromCarrier::Open).await;
        let message = self.receive().await;
        let Ok(ToHost::Pipeline { message: ToCarrier::Offer(offer), .. }) = decode(&message) else {
            return Err("the enclave makes no offer".into());
        };
        let mut replies =
            router.start(&Request::Offer { address: "worker.test:1".into(), offer }.into())?;
        let Some(RouterReply::Pipelines(Reply::Accepted { pipeline, acceptance })) =
            replies.next().await?
        else {
            return Err("the offer is not taken".into());
        };
        note("a worker takes the pipeline");
        self.tell(FromCarrier::Accepted(acceptance)).await;
        let inbound = async {
            while let Some(RouterReply::Pipelines(Reply::Frame(frame))) = replies.next().await? {
                for _ in 0..copies() {
                    self.tell(FromCarrier::Frame(Bytes::new(&frame))).await;
                }
            }
            Err("the router takes the pipeline back".into())
        };
        let outbound = async {
            while let Ok(ToHost::Pipeline { message: ToCarrier::Frame(frame), .. }) =
                decode(&self.receive().await)
            {
                for _ in 0..copies() {
                    router
                        .call(&Request::Frame { pipeline, frame: frame.to_vec().into() }.into())
                        .await?;
                }
                self.tell(FromCarrier::Passed).await;
            }
            Err("the enclave gives the pipeline up".into())
        };
        tokio::select! { ended = inbound => ended, ended = outbound => ended }
    }

    async fn tell(&self, message: FromCarrier<'_>) {
        let _ = self.port.send(encode(&FromHost::Pipeline { slot: self.slot, message })).await;
    }

    /// The enclave's next message for this slot.
    async fn receive(&self) -> Vec<u8> {
        loop {
            match self.port.receive().await {
                Some(PortEvent::Message(message)) if matches!(decode(&message), Ok(ToHost::Pipeline { slot, .. }) if slot == self.slot) =>
                {
                    return message;
                }
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }
}

/// How often the host passes a frame on.
fn copies() -> u64 {
    if !has_faults() || chance(95) {
        return 1;
    }
    reach("fault: a pipeline's frame lost or repeated");
    2 * below(2)
}
