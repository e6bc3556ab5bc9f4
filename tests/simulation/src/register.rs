//! The runtime by itself: one value that several clients read and swap, at one server or at replicas.
//!
//! All answers must fit one order of the calls, in which a revoked name is served nothing.

use std::convert::Infallible;

use cloister_runtime::{Answer, Capabilities, Effect, Outbox, Peer, Refusal, Service, Settings};
use cloister_simulator::{
    History, SECRET, Session, Site, SiteOptions, System, below, chance, has_faults, pause, persist,
    reach,
};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Register {
    swaps: u64,
    value: u64,
    /// The last three swaps' paddings, each of which begins with its value. Large ones bring snapshots of several records about.
    paddings: Vec<ByteBuf>,
}

#[derive(Serialize, Deserialize)]
enum Change {
    Value { swaps: u64, value: u64 },
    Padding(ByteBuf),
}

impl Service for Register {
    const SYSTEM: &'static str = "register";
    const CAPABILITIES: Capabilities<Self> = Capabilities::NONE.replicas(Self::apply);
    /// A new value and its padding, or `None` to read.
    type Request = Option<(u64, ByteBuf)>;
    /// The number of swaps, the value, and the start of each padding, before the request.
    type Reply = (u64, u64, Vec<u8>);
    type Change = Change;

    fn new(_: &Settings) -> Result<Self, Refusal> {
        Ok(Self::default())
    }

    fn check_setting(_: &str, _: &Settings, _: &Settings) -> Result<Effect, Refusal> {
        Ok(Effect::Weaker)
    }

    fn handle(
        &mut self,
        from: &Peer,
        request: Self::Request,
        out: &mut Outbox<Self>,
    ) -> Result<Answer<Self::Reply>, Refusal> {
        from.grant("member")?;
        let before =
            (self.swaps, self.value, self.paddings.iter().map(|padding| padding[0]).collect());
        if let Some((value, padding)) = request {
            out.commit(self, Change::Value { swaps: self.swaps + 1, value })?;
            out.commit(self, Change::Padding(padding))?;
        }
        Ok(Answer::Now(before))
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Value { swaps, value } => (self.swaps, self.value) = (swaps, value),
            Change::Padding(padding) => {
                self.paddings.truncate(2);
                self.paddings.insert(0, padding);
            }
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        let paddings = self.paddings.iter().rev().cloned().map(Change::Padding);
        paddings.chain([Change::Value { swaps: self.swaps, value: self.value }])
    }
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Read(&'static str),
    Swap(&'static str, u8),
    RevokeBob,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Model {
    swaps: u64,
    /// All values so far would do, but fewer states make the search quicker.
    last_three: Vec<u8>,
    is_bob_revoked: bool,
}

impl Model {
    fn apply(&mut self, call: &Call) -> Option<(u64, u64, Vec<u8>)> {
        let value = self.last_three.first().map_or(0, |value| u64::from(*value));
        let before = (self.swaps, value, self.last_three.clone());
        match *call {
            Call::Read("bob") | Call::Swap("bob", _) if self.is_bob_revoked => return None,
            Call::Read(_) => {}
            Call::Swap(_, value) => {
                self.swaps += 1;
                self.last_three =
                    [value].into_iter().chain(self.last_three.drain(..).take(2)).collect();
            }
            Call::RevokeBob => {
                self.is_bob_revoked = true;
                return None;
            }
        }
        Some(before)
    }
}

pub async fn run(servers: usize) {
    let mut options = SiteOptions::default();
    (options.servers, options.has_witness) = (servers, chance(85));
    options.changes = vec![("colour".into(), vec!["red".into(), "green".into()])];
    let site = Site::start(System::of::<Register>(), options).await;
    let (history, padding) =
        (History::default(), SECRET.repeat(if chance(4) { 20_000 } else { 1 }));
    let call = async |session: &Session<Register>, call| {
        let request = match call {
            Call::Swap(_, value) => {
                Some((value.into(), [&[value], padding.as_bytes()].concat().into()))
            }
            _ => None,
        };
        let connection = session.connection().await?;
        let answer =
            history.record(call, async { connection.call(&request).await.map(Some) }).await;
        answer.inspect_err(|error| session.disconnect_after(error))
    };
    let clients =
        ["alice", "bob", "carol"].map(|name| (name, Session::new(&site.grant(name, &["member"]))));
    let pace = site.fault_time_ms() / 2;
    let work = clients.iter().zip(1..).map(async |((name, session), number)| {
        for value in (20 * number..).take(12).take_while(|_| has_faults()) {
            let _ =
                call(session, if chance(50) { Call::Swap(name, value) } else { Call::Read(name) })
                    .await;
            pause(pace).await;
        }
    });
    let revocation = async {
        if chance(50) {
            pause(pace * below(4)).await;
            let revoke = async {
                Ok::<_, Infallible>(
                    persist(async || site.owner().revoke("bob").await.map(|_| None)).await,
                )
            };
            let _ = history.record(Call::RevokeBob, revoke).await;
            reach("operation: a revocation");
            // Through the connection that it has, and then through a new one.
            for _ in 0..2 {
                let _ = call(&clients[1].1, Call::Read("bob")).await;
            }
        }
    };
    site.under_faults(async { tokio::join!(join_all(work), revocation) }).await;

    persist(async || call(&clients[0].1, Call::Swap("alice", 1)).await).await;
    site.restart();
    persist(async || call(&clients[2].1, Call::Read("carol")).await).await;
    let _ = call(&clients[1].1, Call::Read("bob")).await;
    history.check(Model::default(), Model::apply);
}
