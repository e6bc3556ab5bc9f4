//! Draws decoys, and decides what goes into the history.
//!
//! An engine that keeps logs knows which queries it has seen before. So a decoy is a seen one about
//! as often as a real query is. That choice must never depend on whether the true query is known
//! here: the engine can search too, and would learn which query of a set the history took in.

use alloc::{
    collections::{BTreeMap, VecDeque},
    string::String,
    vec::Vec,
};
use core::{cell::OnceCell, mem};

use cloister_runtime::Refusal;
use cloister_seal::Bytes32;

use super::{
    counts::Counts,
    history::History,
    lexicon::Lexicon,
    maker::Maker,
    sets::{Set, Sets},
};
use crate::{
    limits::{MAX_CARRIED, MAX_DECOYS, SMALLEST_HISTORY, SMALLEST_SHARE},
    query::Query,
    random::{self, Random, shuffle},
};

/// Queries are stored in shuffled batches, so that their order says little about their time. A
/// batch is stored after one second if it has this many, and otherwise after ten.
const BATCH: usize = 32;
const MAX_WAITING: usize = 4096;
const BATCH_MS: u64 = 1000;
const MAX_DELAY_MS: u64 = 10_000;
/// How many draws one decoy may take.
const DRAWS: usize = 64;
/// How many patterns one made decoy may try.
const PATTERNS: usize = 8;
/// How many past queries give the patterns and the words for one search's made decoys.
const SAMPLE: usize = 200;
/// About as many queries as there are sets, whose made decoys are sent again as those queries are.
const RECENT: usize = 40_000;
/// Each kind of decoy, seen and unseen, has at least this chance, out of `SAMPLE`.
const LEAST_CHANCE: usize = SAMPLE / 4;

/// The past queries from which decoys are drawn.
pub struct Decoys {
    /// Seeds, and the queries of users who attested this service and its share holders.
    stored: Window,
    /// The queries that a relay has carried for other relays. Their users did not choose this
    /// relay, and its owner may be able to recover the root key, so they must never reach the log.
    /// They only serve to make decoys.
    carried: Window,
    /// How much of the history one source may fill, in percent.
    share: usize,
    waiting: Vec<String>,
    /// When the first search since the last batch came, whether or not its query is kept.
    waiting_since_ms: Option<u64>,
    sets: Sets,
    /// The sets whose made decoys are sent again, the oldest first. The last `unbatched` of them must
    /// wait until their true queries are stored, so that all of a search's queries return from then on.
    returning: VecDeque<Bytes32>,
    unbatched: usize,
    /// How many queries have been stored since the first set. Earlier ones went with no made decoys.
    since_first_set: usize,
    /// Counts both windows, and the made decoys of the sets.
    counts: Counts,
    lexicon: OnceCell<Lexicon>,
}

struct Window {
    history: History,
    /// How many queries each source has added in this cycle through the history, and in the last.
    /// The two cycles cover the whole window, without recording whose query is which.
    added: [BTreeMap<u16, usize>; 2],
    added_in_cycle: usize,
}

impl Decoys {
    /// An empty history of at most `capacity` queries, of which one source may fill `share`
    /// percent.
    pub fn new(capacity: usize, share: usize) -> Self {
        Self {
            stored: Window::new(capacity),
            carried: Window::new(capacity.min(MAX_CARRIED)),
            share,
            waiting: Vec::new(),
            waiting_since_ms: None,
            sets: Sets::default(),
            returning: VecDeque::new(),
            unbatched: 0,
            since_first_set: 0,
            counts: Counts::default(),
            lexicon: OnceCell::new(),
        }
    }

    /// Takes on the capacity and the share of `fresh`.
    pub(crate) fn reconfigure(&mut self, fresh: &Self) {
        self.stored.history.resize_like(&fresh.stored.history, |query| self.counts.remove(query));
        self.carried.history.resize_like(&fresh.carried.history, |query| self.counts.remove(query));
        self.share = fresh.share;
    }

    /// Gives `fresh` all that is in the log.
    pub(crate) fn copy_to(&self, fresh: &mut Self) {
        fresh.stored.history = self.stored.history.clone();
        (fresh.sets, fresh.since_first_set) = (self.sets.clone(), self.since_first_set);
    }

    /// The part of the history that is in the log.
    pub fn stored(&self) -> &History {
        &self.stored.history
    }

    /// How many queries a decoy is drawn from.
    pub fn count(&self) -> usize {
        self.stored.history.len() + self.carried.history.len()
    }

    /// The decoys for `query`: those that it had before with this `secret`, whatever is `wanted` now,
    /// or else `wanted` new ones. Without the secret, anyone could test which query of a set was true.
    ///
    /// The set counts as sent only once it has been given to [`keep`](Self::keep).
    pub fn draw(
        &self,
        query: &Query,
        secret: Option<&Bytes32>,
        wanted: usize,
    ) -> Result<Set, Refusal> {
        let key = match secret {
            Some(secret) => Bytes32::hash("cloister search query", &[&secret.0, query.as_bytes()]),
            None if wanted == 0 => Bytes32([0; 32]),
            None => Bytes32(random::bytes()?),
        };
        let mut set = Set { key, lines: String::new(), made: 0, is_within_share: false };
        if let Some(earlier) = self.sets.get(&key) {
            set = earlier.clone();
        } else if wanted > 0 {
            let random = &mut Random::default();
            let sample = self.sample(random)?;
            let past = self.draw_past(query, self.past_wanted(&sample, wanted, random)?, random)?;
            let made = self.make(query, sample, wanted - past.len(), random)?;
            set.made = made.len() as u8;
            set.lines = [made, past].concat().join("\n");
        }
        Ok(set)
    }

    fn sample(&self, random: &mut Random) -> Result<Vec<&str>, Refusal> {
        let (stored, carried) = (&self.stored.history, &self.carried.history);
        let mut sample = Vec::new();
        for _ in 0..SAMPLE {
            let index = random.below(self.count())?;
            sample.extend(stored.get(index).or_else(|| carried.get(index - stored.len())));
        }
        Ok(sample)
    }

    /// How many of `wanted` decoys should be queries that the engine has seen. Each is one with the
    /// chance that a past query is a repeated one, but two or more decoys are never all of one kind.
    fn past_wanted(
        &self,
        sample: &[&str],
        wanted: usize,
        random: &mut Random,
    ) -> Result<usize, Refusal> {
        let repeated = sample.iter().filter(|past| self.counts.of_query(past) > 1).count();
        let chance = repeated.clamp(LEAST_CHANCE, SAMPLE - LEAST_CHANCE);
        let mut seen = 0;
        for _ in 0..wanted {
            seen += usize::from(random.below(SAMPLE)? < chance);
        }
        Ok(if wanted > 1 { seen.clamp(1, wanted - 1) } else { seen })
    }

    /// Up to `wanted` queries that the engine has seen, or that the owner has seeded.
    fn draw_past(
        &self,
        query: &str,
        wanted: usize,
        random: &mut Random,
    ) -> Result<Vec<String>, Refusal> {
        let mut past = Vec::<String>::new();
        for draw in 0..DRAWS * wanted {
            let is_fit = |decoy: &&str| {
                let is_alike = is_question(decoy) == is_question(query);
                (is_alike || draw >= DRAWS * wanted / 2)
                    && *decoy != query
                    && past.iter().all(|other| other != decoy)
            };
            past.extend(self.choose_past(random)?.filter(is_fit).map(String::from));
            if past.len() == wanted {
                break;
            }
        }
        Ok(past)
    }

    /// One such query, at random. It may find none although there are some.
    fn choose_past(&self, random: &mut Random) -> Result<Option<&str>, Refusal> {
        let (stored, early) = (&self.stored.history, self.before_first_set());
        let index = random.below(stored.len())?;
        let is_common = |query: &&str| index < early || self.counts.of_query(query) > 1;
        if let Some(query) = stored.get(index).filter(is_common) {
            return Ok(Some(query));
        }
        // If only true queries ever came back as decoys, each that did would show which query of its
        // first search was true. So a made decoy comes back as often as a query that was asked once.
        let (recent, places) = ((stored.len() - early).min(RECENT), usize::from(MAX_DECOYS));
        let sets = self.returning.len().saturating_sub(self.unbatched);
        let number = random.below(recent + sets * places)?;
        Ok(match number.checked_sub(recent) {
            None => stored.get(stored.len() - 1 - number),
            Some(place) => {
                let key = self.returning.get(place / places).filter(|_| sets > 0);
                key.and_then(|key| self.sets.get(key)?.made().nth(place % places))
            }
        })
    }

    /// `wanted` queries that the engine has not seen.
    fn make(
        &self,
        query: &Query,
        mut sample: Vec<&str>,
        wanted: usize,
        random: &mut Random,
    ) -> Result<Vec<String>, Refusal> {
        let maker = Maker::new(&sample, &self.counts, self.lexicon.get_or_init(Lexicon::new));
        // A new query is more like those that were asked once than like the popular ones, and a
        // question is more like other questions.
        sample.sort_by_cached_key(|past| {
            (self.counts.of_query(past) > 1, is_question(past) != is_question(query))
        });
        let mut patterns =
            sample.iter().take(PATTERNS * wanted).filter(|_| self.count() >= SMALLEST_HISTORY);
        let mut made = Vec::new();
        for _ in 0..DRAWS * wanted {
            let text = match patterns.next() {
                Some(pattern) => maker.make(pattern, random)?,
                None => maker.make_without_pattern(random)?,
            };
            // A habit of closing with a question mark, or of not doing so, must not mark the true one.
            let mark = if is_question(query) { "?" } else { "" };
            let decoy = Query::new(&[text.trim_end_matches('?'), mark].concat()).ok();
            let is_fit = |decoy: &Query| {
                decoy.is_reusable() && decoy != query && self.counts.of_query(decoy) == 0
            };
            made.extend(
                decoy.filter(is_fit).map(String::from).filter(|decoy| !made.contains(decoy)),
            );
            if made.len() == wanted {
                break;
            }
        }
        Ok(made)
    }

    /// Notes a search that is about to be sent, and keeps its query for the next batch unless it is a
    /// repeat, is not fit to be a decoy, or `source` has had its share. Returns whether it is new and
    /// within the share.
    pub fn offer(&mut self, query: &Query, set: &mut Set, source: u16, now_ms: u64) -> bool {
        self.waiting_since_ms.get_or_insert(now_ms);
        if self.sets.get(&set.key).is_some() {
            return false;
        }
        set.is_within_share = self.allow(source);
        if set.is_within_share && self.waiting.len() < MAX_WAITING && query.is_reusable() {
            self.waiting.push(query.clone().into());
        }
        set.is_within_share
    }

    /// Remembers the decoys of a search, for when it is repeated.
    pub fn keep(&mut self, set: Set) {
        if set.is_within_share && self.sets.get(&set.key).is_none() {
            if self.returning.len() == RECENT {
                self.returning.pop_front();
            }
            self.returning.push_back(set.key);
            self.unbatched += 1;
        }
        self.sets.insert(set, &mut self.counts);
    }

    /// The sets that it remembers, in an order that [`keep`](Self::keep) restores.
    pub fn sets(&self) -> impl Iterator<Item = &Set> {
        self.sets.iter()
    }

    /// How many of the stored queries came before the first set.
    pub(crate) fn before_first_set(&self) -> usize {
        self.stored.history.len().saturating_sub(self.since_first_set)
    }

    /// Whether `source` may add a query to the stored history, which then counts against its share.
    pub fn allow(&mut self, source: u16) -> bool {
        self.stored.allow(source, self.allowance())
    }

    /// Keeps a peer's query in memory, unless it is not fit to be a decoy or `source` has had its share.
    pub fn carry(&mut self, source: u16, query: &Query) {
        if query.is_reusable() && self.carried.allow(source, self.allowance()) {
            self.carried.push(query, &mut self.counts);
        }
    }

    fn allowance(&self) -> usize {
        match self.share {
            100 => usize::MAX,
            share => (self.count() * share / 100).max(SMALLEST_SHARE),
        }
    }

    /// The queries to store now, if a batch is due. It is due even if no query was kept, so that the
    /// host cannot tell.
    pub fn batch(&mut self, now_ms: u64) -> Option<Vec<String>> {
        let timeout_ms = if self.waiting.len() >= BATCH { BATCH_MS } else { MAX_DELAY_MS };
        if now_ms.abs_diff(self.waiting_since_ms?) < timeout_ms {
            return None;
        }
        shuffle(&mut self.waiting).ok()?;
        self.waiting_since_ms = None;
        Some(mem::take(&mut self.waiting))
    }

    /// Adds stored queries to the history.
    pub fn remember(&mut self, queries: &[String]) {
        self.unbatched = 0;
        self.since_first_set += self.sets.iter().next().map_or(0, |_| queries.len());
        queries.iter().for_each(|query| self.stored.push(query, &mut self.counts));
    }
}

fn is_question(query: &str) -> bool {
    query.ends_with('?')
}

impl Window {
    fn new(capacity: usize) -> Self {
        Self { history: History::new(capacity), added: Default::default(), added_in_cycle: 0 }
    }

    fn allow(&mut self, source: u16, allowance: usize) -> bool {
        let allowed =
            self.added.iter().filter_map(|cycle| cycle.get(&source)).sum::<usize>() < allowance;
        if allowed {
            *self.added[0].entry(source).or_default() += 1;
        }
        allowed
    }

    fn push(&mut self, query: &str, counts: &mut Counts) {
        let before = self.history.len();
        counts.add(query);
        self.history.push_and_report(query, |dropped| counts.remove(dropped));
        // Only a query that pushes another out counts towards the end of the cycle.
        self.added_in_cycle += (before + 1).saturating_sub(self.history.len());
        if self.added_in_cycle >= self.history.len().max(1) {
            self.added = [BTreeMap::new(), mem::take(&mut self.added[0])];
            self.added_in_cycle = 0;
        }
    }
}
