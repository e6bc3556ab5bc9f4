//! The filters of the inboxes that have a listener, in one index for each scope.
//!
//! A filter is never evaluated on a message outside its scope. Otherwise a subscriber could tell
//! from the router's speed whether a costly filter had matched what it may not receive.

use alloc::{boxed::Box, collections::BTreeMap, string::String, vec::Vec};

use cloister_matcher::{ContainmentDag, Engine, Filter, FilterId, HeaderRef, Index};

use crate::{scope::Scope, settings::Matcher};

/// An audience before it has filters, with its scope and the work space that its index makes.
const AUDIENCE_BYTES: usize = 16 << 10;

/// A listener's place in the table of listeners. Another may take it once that one's filters have
/// left the index.
pub type ListenerId = u32;

/// Names the audience of one scope for as long as an inbox has joined it.
#[derive(Clone, Copy, PartialEq)]
pub struct AudienceId(FilterId);

#[derive(Default)]
pub struct Audiences {
    /// Finds the audiences of a message. Its ids are their places in `audiences`.
    scopes: Index,
    audiences: Vec<Option<Audience>>,
    /// When the setting changes, those who join get new audiences, and the old ones end as they empty.
    by_scope: BTreeMap<(Option<String>, Matcher), AudienceId>,
    bytes: usize,
    reached: Vec<FilterId>,
    found: Vec<FilterId>,
}

struct Audience {
    scope: Scope,
    inboxes: usize,
    matcher: Matcher,
    index: Box<dyn Engine + Send + Sync>,
    /// For each filter of the index, its listener and its subscription.
    targets: Vec<(ListenerId, u32)>,
    /// What it counts for in the whole.
    bytes: usize,
}

impl Audiences {
    pub fn memory(&self) -> usize {
        self.bytes + self.scopes.memory()
    }

    /// `None` for a scope that allows nothing.
    pub fn join(&mut self, scope: Scope, matcher: Matcher) -> Option<AudienceId> {
        let key = (scope.text(), matcher);
        let id = match self.by_scope.get(&key) {
            Some(id) => *id,
            None => {
                let place = self.scopes.insert(&scope.filter()?);
                self.audiences.resize_with(self.audiences.len().max(place.index() + 1), || None);
                let index: Box<dyn Engine + Send + Sync> = match matcher {
                    Matcher::Index => Box::new(Index::new()),
                    Matcher::Dag => Box::new(ContainmentDag::new()),
                };
                self.audiences[place.index()] = Some(Audience {
                    scope,
                    inboxes: 0,
                    matcher,
                    index,
                    targets: Vec::new(),
                    bytes: 0,
                });
                *self.by_scope.entry(key).or_insert(AudienceId(place))
            }
        };
        self.change(id, |audience| audience.inboxes += 1).map(|()| id)
    }

    /// For an inbox whose filters have all been removed.
    pub fn leave(&mut self, id: AudienceId) {
        self.change(id, |audience| audience.inboxes -= 1);
        if let Some(audience) =
            self.audiences[id.0.index()].take_if(|audience| audience.inboxes == 0)
        {
            self.bytes -= audience.bytes;
            self.by_scope.remove(&(audience.scope.text(), audience.matcher));
            self.scopes.remove(id.0);
        }
    }

    pub fn insert(
        &mut self,
        id: AudienceId,
        filter: &Filter,
        target: (ListenerId, u32),
    ) -> Option<FilterId> {
        self.change(id, |Audience { index, targets, .. }| {
            let place = index.insert(filter);
            targets.resize(targets.len().max(place.index() + 1), (0, 0));
            targets[place.index()] = target;
            place
        })
    }

    pub fn remove(&mut self, id: AudienceId, filter: FilterId) {
        self.change(id, |audience| audience.index.remove(filter));
    }

    /// Whether the audience's scope allows the message.
    #[inline]
    pub fn allows(&self, id: AudienceId, header: HeaderRef<'_>) -> bool {
        let audience = self.audiences.get(id.0.index()).and_then(Option::as_ref);
        audience.is_some_and(|audience| audience.scope.allows(header))
    }

    /// Changes an audience, and keeps the totals.
    fn change<T>(&mut self, id: AudienceId, change: impl FnOnce(&mut Audience) -> T) -> Option<T> {
        let audience = self.audiences.get_mut(id.0.index())?.as_mut()?;
        self.bytes -= audience.bytes;
        let result = change(audience);
        let targets = audience.targets.capacity() * size_of::<(ListenerId, u32)>();
        audience.bytes = AUDIENCE_BYTES + audience.index.memory() + targets;
        self.bytes += audience.bytes;
        Some(result)
    }

    /// Gives `matched` the listener and subscription of each match. Returns the work that this took.
    #[inline]
    pub fn matches(
        &mut self,
        header: HeaderRef<'_>,
        mut matched: impl FnMut(ListenerId, u32),
    ) -> usize {
        // Most routers have no subscriber with a scope.
        if let (1, Some(((None, _), id))) = (self.by_scope.len(), self.by_scope.first_key_value()) {
            return self.matches_within(*id, header, matched);
        }
        self.scopes.matches(header, &mut self.reached);
        let mut work = self.scopes.last_work();
        for index in 0..self.reached.len() {
            work += self.matches_within(AudienceId(self.reached[index]), header, &mut matched);
        }
        work
    }

    /// The same for one audience, whose scope must allow the message.
    #[inline]
    pub fn matches_within(
        &mut self,
        AudienceId(place): AudienceId,
        header: HeaderRef<'_>,
        mut matched: impl FnMut(ListenerId, u32),
    ) -> usize {
        let Some(Some(Audience { index, targets, .. })) = self.audiences.get_mut(place.index())
        else {
            return 0;
        };
        index.matches(header, &mut self.found);
        self.found
            .iter()
            .filter_map(|filter| targets.get(filter.index()))
            .for_each(|&(listener, id)| matched(listener, id));
        1 + index.last_work() + self.found.len()
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use cloister_matcher::Header;

    use super::*;

    #[test]
    fn listeners_from_before_and_after_a_change_of_matcher_get_their_matches_each_by_its_own() {
        let (mut audiences, header) = (Audiences::default(), Header::new().with("x", 1).unwrap());
        let [old, new] = [(0, Matcher::Index), (1, Matcher::Dag)].map(|(listener, matcher)| {
            let audience = audiences.join(Scope::Everything, matcher).unwrap();
            // None covers another, so the DAG has to try them all.
            for n in 0..1000 {
                audiences.insert(
                    audience,
                    &format!("x BETWEEN {n} AND {n}.5").parse().unwrap(),
                    (listener, n),
                );
            }
            audience
        });
        let mut matched = Vec::new();
        audiences.matches(header.view(), |listener, id| matched.push((listener, id)));
        matched.sort_unstable();
        assert_eq!(matched, [(0, 1), (1, 1)]);
        let work = [old, new].map(|id| audiences.matches_within(id, header.view(), |_, _| ()));
        assert!(work[0] < 100 && work[1] > 900, "{work:?}");

        [old, new].into_iter().for_each(|audience| audiences.leave(audience));
        assert_eq!((audiences.bytes, audiences.by_scope.len()), (0, 0));
    }

    #[test]
    fn a_message_outside_the_scope_takes_the_same_work_whatever_the_filters_would_say() {
        let (mut audiences, text) = (Audiences::default(), "symbol = 'HAL'");
        let scope = Scope::Within(text.parse().unwrap(), text.into());
        let audience = audiences.join(scope, Matcher::Index).unwrap();
        let insert = |id| {
            let filter = format!("close > 150 and symbol like '%{id}%'").parse().unwrap();
            audiences.insert(audience, &filter, (0, id)).unwrap()
        };
        let filters: Vec<_> = (0..1000).map(insert).collect();
        let mut work = |symbol, close| {
            let header =
                Header::new().with("symbol", symbol).unwrap().with("close", close).unwrap();
            audiences.matches(header.view(), |_, _| panic!("no symbol has a digit"))
        };
        assert!(work("HAL", 200) > work("HAL", 100) + 1000);
        assert_eq!(work("IBM", 200), work("IBM", 100));

        filters.into_iter().for_each(|filter| audiences.remove(audience, filter));
        audiences.leave(audience);
        assert_eq!((audiences.bytes, audiences.scopes.len()), (0, 0));
    }
}
