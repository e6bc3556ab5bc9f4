//! The proxy as a service: hides each query among past ones, and asks the engine itself.

use alloc::{collections::BTreeMap, string::String, vec, vec::Vec};

use cloister_engines::{
    Backend, Change, Failure, Options, Search,
    limits::MAX_SEARCHES,
    protocol::{Question, Reply, Request},
};
use cloister_runtime::{
    Answer, Call, Effect, HttpRequest, Outbox, Peer, Refusal, Service, Settings,
};

use crate::or;

/// The role that may seed the history and set the API key, as the owner may.
pub const ROLE: &str = "search-admin";
/// How many of the engine's answers one call reads.
const ANSWERS_PER_CALL: usize = 32;

/// The search proxy, for a host to run.
pub struct Proxy {
    /// Each query is for a search, and for one place in it or all of them.
    backend: Backend<(Call, Option<usize>)>,
    /// The engine understands OR.
    joins: bool,
    searches: BTreeMap<Call, Search>,
    begun: u64,
}

type Out<'a> = Outbox<'a, Proxy>;

impl Service for Proxy {
    const SYSTEM: &'static str = "search";
    type Request = Request;
    type Reply = Reply;
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        let backend = Backend::new(Options::new(Self::SYSTEM, settings, &["or"])?, ROLE);
        let joins = settings.get("or").map_or(Ok(false), str::parse);
        let joins = joins.map_err(|_| Refusal::invalid("`or` must be true or false"))?;
        Ok(Self { backend, joins, searches: BTreeMap::new(), begun: 0 })
    }

    fn check_setting(name: &str, old: &Settings, new: &Settings) -> Result<Effect, Refusal> {
        Ok(Options::effect(name, old, new))
    }

    fn reconfigure(&mut self, fresh: Self) {
        self.backend.reconfigure(fresh.backend);
        self.joins = fresh.joins;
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
            Request::Status => return Ok(Answer::Now(self.backend.status(Vec::new()))),
            Request::Seed(queries) => self.backend.seed(from, &queries)?,
            Request::Key(key) => self.backend.set_key(from, key)?,
            Request::Join { .. } | Request::Gossip(_) | Request::Forward { .. } => {
                return Err(Refusal::invalid("this is a proxy, and that request is for a relay"));
            }
        };
        out.commit(self, change).map(|()| Answer::Now(reply))
    }

    fn apply(&mut self, change: Change) {
        self.backend.apply(change);
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.backend.snapshot()
    }

    fn copy_for_snapshot(&self, mut fresh: Self) -> Option<Self> {
        self.backend.copy_to(&mut fresh.backend);
        Some(fresh)
    }

    /// The query and its decoys stop together, wherever each has got to.
    fn abandoned(&mut self, call: Call, out: &mut Out<'_>) {
        if self.searches.remove(&call).is_some() {
            self.backend.client.cancel(|(own, _)| *own == call, out);
            out.wake_at(0);
        }
    }

    fn poll(&mut self, out: &mut Out<'_>) {
        if let Some(batch) = self.backend.batch(out.now_ms()) {
            // If the log has no room, the history merely goes without these.
            let _ = out.commit(self, batch);
        }
        for _ in 0..ANSWERS_PER_CALL {
            let Some(((call, place), outcome)) = self.backend.client.next(out) else { return };
            let Some(search) = self.searches.get_mut(&call) else { continue };
            match place {
                Some(place) => {
                    if !search.settle(place, outcome) {
                        continue;
                    }
                }
                None => search.settle_all(outcome.page, or::filter),
            }
            if let Some(search) = self.searches.remove(&call) {
                search.finish(0, out);
            }
        }
        out.wake_at(0);
    }

    fn secrets_to_replace(&self) -> Vec<String> {
        self.backend.secrets_to_replace()
    }

    /// Only what the traffic shows the host anyway.
    fn metrics(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("search_searches_total", self.begun),
            ("search_searches_open", self.searches.len() as u64),
            ("search_engine_queries_total", self.backend.client.sent),
        ]
    }

    fn route(request: &HttpRequest) -> Result<Request, Refusal> {
        cloister_engines::route(request)
    }

    fn render(reply: &Reply) -> String {
        cloister_engines::render(reply)
    }
}

impl Proxy {
    fn begin(&mut self, from: &Peer, search: Search, out: &mut Out<'_>) {
        let (client, now_ms) = (&mut self.backend.client, out.now_ms());
        let joined = self.joins.then(|| or::join(&search.queries, client.engine.format)).flatten();
        let texts: Vec<_> = match joined {
            Some(joined) => vec![(None, joined)],
            None => (0..).map(Some).zip(search.queries.iter().cloned().map(String::from)).collect(),
        };
        // Either all the queries go or none, so a limit never leaves the true one with less cover.
        let admitted = match self.searches.len() {
            MAX_SEARCHES.. => Err(Failure::Busy),
            _ => client.admit(texts.len(), search.page, now_ms),
        };
        if let Err(failure) = admitted {
            return search.fail(failure, out);
        }
        if let (_, Some(change)) = self.backend.begin(from, &search, now_ms)
            && out.commit(self, change).is_err()
        {
            return search.fail(Failure::Busy, out);
        }
        self.begun += 1;
        for (place, text) in texts {
            let (client, question) =
                (&mut self.backend.client, Question { text, page: search.page });
            client.ask((search.call, place), question, search.is_padded, client.timeout_ms, now_ms);
        }
        self.searches.insert(search.call, search);
    }
}
