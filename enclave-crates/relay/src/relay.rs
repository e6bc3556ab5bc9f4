//! A relay as a service. It is the entry for its own users, and an exit for its peers'.

use alloc::{format, string::String, vec, vec::Vec};

use cloister_engines::{
    Backend, Failure, Options, Query, Search,
    limits::{MAX_PEERS, MAX_SEARCHES},
    protocol::{Outcome, Padded, Question, Reply, Request},
};
use cloister_runtime::{
    Answer, Call, Capabilities, Effect, HttpRequest, Outbox, Peer, Refusal, Service, Settings,
    capabilities::mesh::LinkEvent,
};

use crate::{
    change::Change,
    entry::Entry,
    peers::{Peers, check_address},
};

/// The role that may seed the history, set the API key and name seeds, as the owner may.
pub const ROLE: &str = "relay-admin";
/// Queries a minute. An engine soon blocks an address that asks much more.
const DEFAULT_RATE: usize = 60;
/// How many answers of the engine, and of peers, one call reads.
const ANSWERS_PER_CALL: usize = 32;

/// A search relay, for a host to run.
pub struct Relay {
    backend: Backend<Call>,
    peers: Peers,
    entry: Entry,
}

type Out<'a> = Outbox<'a, Relay>;

impl Service for Relay {
    const SYSTEM: &'static str = "relay";
    const CAPABILITIES: Capabilities<Self> =
        Capabilities::NONE.mesh(|relay: &Self| relay.backend.client.engine.hash);
    type Request = Request;
    type Reply = Reply;
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        let mut options = Options::new(Self::SYSTEM, settings, &[])?;
        options.rate.get_or_insert(DEFAULT_RATE);
        let entry = Entry::new(options.timeout_ms);
        Ok(Self { backend: Backend::new(options, ROLE), peers: Peers::default(), entry })
    }

    fn check_setting(name: &str, old: &Settings, new: &Settings) -> Result<Effect, Refusal> {
        Ok(Options::effect(name, old, new))
    }

    fn reconfigure(&mut self, fresh: Self) {
        if self.backend.client.engine.hash != fresh.backend.client.engine.hash {
            self.peers.leave();
        }
        self.backend.reconfigure(fresh.backend);
        self.entry.reconfigure(&fresh.entry);
    }

    fn handle(
        &mut self,
        from: &Peer,
        request: Request,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        let (change, reply) = match request {
            Request::Search { query, decoys, secret } => {
                let format = self.backend.client.engine.format;
                let search =
                    Search::new(from, &query, decoys, secret, &self.backend.decoys, format)?;
                let answer = search.answer();
                self.begin(from, search, out);
                return Ok(answer);
            }
            Request::Forward { query, remember, timeout_ms } => {
                return self.exit(from, query.value, remember, timeout_ms, out);
            }
            Request::Gossip(addresses) => {
                out.mesh().verify(from)?;
                self.peers.learn(addresses);
                return Ok(Answer::Now(Reply::Gossip(self.peers.gossip())));
            }
            Request::Status => return Ok(Answer::Now(self.backend.status(self.peers.addresses()))),
            Request::Seed(queries) => self.backend.seed(from, &queries)?,
            Request::Key(key) => self.backend.set_key(from, key)?,
            Request::Join { own, seeds } => return self.join(from, own, seeds, out),
        };
        out.commit(self, Change::Backend(change)).map(|()| Answer::Now(reply))
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Backend(change) => self.backend.apply(change),
            Change::Join { own, seeds } => self.peers.join(own, seeds),
            Change::Met(addresses) => self.peers.met(addresses),
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.peers.snapshot().chain(self.backend.snapshot().map(Change::Backend))
    }

    fn copy_for_snapshot(&self, mut fresh: Self) -> Option<Self> {
        self.peers.snapshot().for_each(|change| fresh.apply(change));
        self.backend.copy_to(&mut fresh.backend);
        Some(fresh)
    }

    fn abandoned(&mut self, call: Call, out: &mut Out<'_>) {
        self.entry.cancel(call, out);
        self.backend.client.cancel(|own| *own == call, out);
        out.wake_at(0);
    }

    fn poll(&mut self, out: &mut Out<'_>) {
        // If the log has no room, the relay merely goes without these.
        if let Some(batch) = self.backend.batch(out.now_ms()) {
            let _ = out.commit(self, Change::Backend(batch));
        }
        if let Some(change) = self.peers.unsaved(out.now_ms()) {
            let _ = out.commit(self, change);
        }
        if (0..ANSWERS_PER_CALL).all(|_| self.answer_peer(out))
            | (0..ANSWERS_PER_CALL).all(|_| self.take_link_event(out))
        {
            // What has arrived is read before any peer is judged slow.
            return out.wake_at(0);
        }
        for link in self.entry.overdue(out.now_ms()) {
            self.peers.ban(link, out);
            self.entry.lost(link, &self.peers, out);
        }
        for link in self.peers.maintain(|link| self.entry.uses(link), out) {
            self.entry.lost(link, &self.peers, out);
        }
    }

    fn secrets_to_replace(&self) -> Vec<String> {
        self.backend.secrets_to_replace()
    }

    /// Only what the traffic shows the host anyway.
    fn metrics(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("relay_searches_total", self.entry.begun),
            ("relay_searches_open", self.entry.open() as u64),
            ("relay_engine_queries_total", self.backend.client.sent),
            ("relay_peers", self.peers.live().count() as u64),
        ]
    }

    fn route(request: &HttpRequest) -> Result<Request, Refusal> {
        cloister_engines::route(request)
    }

    fn render(reply: &Reply) -> String {
        cloister_engines::render(reply)
    }
}

impl Relay {
    fn begin(&mut self, from: &Peer, search: Search, out: &mut Out<'_>) {
        if self.entry.open() >= MAX_SEARCHES {
            return search.fail(Failure::Busy, out);
        }
        let (remember, change) = self.backend.begin(from, &search, out.now_ms());
        match change.map_or(Ok(()), |change| out.commit(self, Change::Backend(change))) {
            Ok(()) => self.entry.begin(search, remember, &self.peers, out),
            Err(_) => search.fail(Failure::Busy, out),
        }
    }

    /// Asks the engine for a peer, with no way to tell whether this is a decoy.
    fn exit(
        &mut self,
        from: &Peer,
        question: Question,
        remember: bool,
        timeout_ms: u64,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        out.mesh().verify(from)?;
        let (query, now_ms) = (Query::verbatim(&question.text), out.now_ms());
        // An entry sends only what fits, so no user can bring this about.
        let query = query.ok_or_else(|| Refusal::invalid("this is not a query"))?;
        if let Err(failure) = self.backend.client.admit(1, question.page, now_ms) {
            return Ok(Answer::Now(Reply::Forwarded(Padded::answer(Outcome::unsent(failure)))));
        }
        if remember {
            self.backend.decoys.carry(from.call().source(), &query);
        }
        self.backend.client.ask(from.call(), question, true, timeout_ms, now_ms);
        Ok(Answer::Stream)
    }

    fn join(
        &mut self,
        from: &Peer,
        own: String,
        seeds: Vec<String>,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        self.backend.check_administrator(from)?;
        if seeds.len() > MAX_PEERS {
            return Err(Refusal::limit(format!("a relay takes at most {MAX_PEERS} seeds")));
        }
        seeds.iter().chain([&own]).try_for_each(|address| check_address(address))?;
        out.commit(self, Change::Join { own, seeds }).map(|()| Answer::Now(Reply::Done))
    }

    /// Passes on one answer of the engine, if there is one.
    fn answer_peer(&mut self, out: &mut Out<'_>) -> bool {
        let Some((call, outcome)) = self.backend.client.next(out) else { return false };
        out.reply(call, &Reply::Forwarded(Padded::answer(outcome)));
        true
    }

    /// Takes one thing that happened on a link to a peer, if there is one.
    fn take_link_event(&mut self, out: &mut Out<'_>) -> bool {
        let Some((link, event)) = out.mesh().next_event() else { return false };
        match event {
            LinkEvent::Attested(key) => self.peers.attested(link, key, out),
            LinkEvent::Reply(call, reply) => match reply.ok() {
                Some(Reply::Gossip(addresses)) => self.peers.answered(link, addresses),
                Some(Reply::Forwarded(answer)) => {
                    self.entry.answered(call, answer.value, &self.peers, out)
                }
                // It does not accept this relay.
                _ => {
                    self.peers.ban(link, out);
                    self.entry.lost(link, &self.peers, out);
                }
            },
            LinkEvent::Distrusted => self.peers.ban(link, out),
            LinkEvent::Lost => {
                self.peers.lost(link, out);
                self.entry.lost(link, &self.peers, out);
            }
        }
        true
    }
}
