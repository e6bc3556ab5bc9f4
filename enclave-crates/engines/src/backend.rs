//! The part of a service that a proxy and a relay have in common: engine, key and history.

use alloc::{format, string::String, vec::Vec};
use core::ops::Range;

use cloister_runtime::{Peer, Refusal};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{
    Decoys, Options, Query, Search, Set,
    client::EngineClient,
    limits::{MAX_DECOY, MAX_KEY, MAX_SEED_BATCH},
    protocol::{Padded, Reply, Status},
};

/// The engine, its API key and the history of queries.
pub struct Backend<T> {
    /// Sends queries to the engine.
    pub client: EngineClient<T>,
    /// The history, from which decoys are drawn.
    pub decoys: Decoys,
    /// The role that may do what the owner may.
    role: &'static str,
}

/// A stored change of a [`Backend`]. Variants are only ever appended.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Adds queries to the history.
    Remember(Vec<String>),
    /// Sets or removes the engine's API key.
    Key(Option<Zeroizing<String>>),
    /// Adds users' queries to the history. The padding hides their lengths from the host.
    Batch(Padded<Vec<String>>),
    /// Remembers the decoys of a search. Their length would show which of its queries is missing.
    Sent(Padded<Set>),
}

/// A batch of queries is padded to a multiple of this.
const BATCH_SIZE: usize = 8 << 10;

impl<T> Backend<T> {
    /// An empty backend, which the owner and the holders of `role` administer.
    pub fn new(options: Options, role: &'static str) -> Self {
        Self {
            client: EngineClient::new(options.engine, options.timeout_ms, options.rate),
            decoys: Decoys::new(options.history, options.client_share),
            role,
        }
    }

    /// For [`Service::secrets_to_replace`](cloister_runtime::Service::secrets_to_replace).
    pub fn secrets_to_replace(&self) -> Vec<String> {
        let advice = "replace the engine's API key with `cloister search key`, and delete the old one at the engine";
        self.client.key.iter().map(|_| advice.into()).collect()
    }

    /// Takes on the settings of `fresh`, and keeps the history.
    pub fn reconfigure(&mut self, fresh: Self) {
        self.decoys.reconfigure(&fresh.decoys);
        self.client.reconfigure(fresh.client);
    }

    /// Refuses anyone but the owner and the administrators.
    pub fn check_administrator(&self, from: &Peer) -> Result<(), Refusal> {
        from.owner().or_else(|_| from.grant(self.role).map(drop))
    }

    /// The change and the reply for an administrator's seed queries. Those that are not fit to be
    /// decoys are left out.
    pub fn seed(&self, from: &Peer, queries: &[String]) -> Result<(Change, Reply), Refusal> {
        self.check_administrator(from)?;
        if queries.len() > MAX_SEED_BATCH {
            return Err(Refusal::limit(format!("one request may seed {MAX_SEED_BATCH} queries")));
        }
        let queries = queries.iter().filter_map(|text| Query::new(text).ok());
        let fit: Vec<String> = queries.filter(Query::is_reusable).map(String::from).collect();
        let reply = Reply::Seeded(fit.len() as u64);
        Ok((Change::Remember(fit), reply))
    }

    /// The change and the reply for an administrator's new API key.
    pub fn set_key(
        &self,
        from: &Peer,
        key: Option<Zeroizing<String>>,
    ) -> Result<(Change, Reply), Refusal> {
        self.check_administrator(from)?;
        // It becomes the value of a header.
        let is_fit = |key: &str| {
            (1..=MAX_KEY).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match key.as_deref().is_none_or(|key| is_fit(key)) {
            true => Ok((Change::Key(key), Reply::Done)),
            false => Err(Refusal::invalid(format!(
                "an API key is 1 to {MAX_KEY} ASCII characters, with no space"
            ))),
        }
    }

    /// Notes a search that is about to be sent. Returns whether its query may be remembered, and the
    /// change that must be committed first, so that a repeat gets the same decoys even after a crash.
    pub fn begin(&mut self, from: &Peer, search: &Search, now_ms: u64) -> (bool, Option<Change>) {
        let mut set = search.set.clone();
        let remember = self.decoys.offer(search.query(), &mut set, from.call().source(), now_ms);
        let decoys = search.queries.len() - 1;
        let size = 64 + decoys * (MAX_DECOY + 1);
        (remember, (decoys > 0).then_some(Change::Sent(Padded { value: set, size })))
    }

    /// The change that stores the latest queries, when that is due.
    pub fn batch(&mut self, now_ms: u64) -> Option<Change> {
        let value = self.decoys.batch(now_ms)?;
        let size = value.iter().map(|query| query.len() + 2).sum::<usize>() + 2;
        Some(Change::Batch(Padded { value, size: size.next_multiple_of(BATCH_SIZE) }))
    }

    /// The reply to a request for the status.
    pub fn status(&self, peers: Vec<String>) -> Reply {
        let (remembered, has_key) = (self.decoys.count() as u64, self.client.key.is_some());
        Reply::Status(Status { remembered, has_key, peers })
    }

    /// For [`Service::apply`](cloister_runtime::Service::apply).
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Remember(queries) | Change::Batch(Padded { value: queries, .. }) => {
                self.decoys.remember(&queries)
            }
            Change::Sent(set) => self.decoys.keep(set.value),
            Change::Key(key) => self.client.key = key,
        }
    }

    /// For [`Service::copy_for_snapshot`](cloister_runtime::Service::copy_for_snapshot).
    pub fn copy_to(&self, fresh: &mut Self) {
        fresh.client.key = self.client.key.clone();
        self.decoys.copy_to(&mut fresh.decoys);
    }

    /// For [`Service::snapshot`](cloister_runtime::Service::snapshot).
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        const PIECE: usize = 512;
        let history = self.decoys.stored();
        let pieces = move |range: Range<usize>| {
            range.clone().step_by(PIECE).map(move |start| {
                let piece = (start..range.end).take(PIECE).filter_map(|index| history.get(index));
                Change::Remember(piece.map(String::from).collect())
            })
        };
        let sets =
            self.decoys.sets().map(|set| Change::Sent(Padded { value: set.clone(), size: 0 }));
        // The order says which queries came before the first set.
        let early = self.decoys.before_first_set();
        let key = [Change::Key(self.client.key.clone())];
        key.into_iter().chain(pieces(0..early)).chain(sets).chain(pieces(early..history.len()))
    }
}
