//! The durable state: parties, groups and their rounds, and the changes that build it.

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};

use cloister_runtime::{Refusal, cow::CowBox, heap::scaled};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use crate::{
    contribution::{Contribution, Group, Party, Verdict},
    limits::{MAX_KEPT, MAX_KEPT_IN_ALL, MAX_VALUE},
    roster::{Earlier, KeyTag, PartyState, Roster},
    rounds::{RoundSum, Rounds, State},
    rules::Rules,
};

/// Up to 1,200,000 parties, and as many groups as keep 12,000,000 rounds, but at most 65,535.
///
/// A clone shares most of its memory, as
/// [`Service::copy_for_snapshot`](cloister_runtime::Service::copy_for_snapshot) wants.
#[derive(Clone)]
pub struct Aggregator {
    pub(crate) rules: Rules,
    pub(crate) roster: Roster,
    pub(crate) groups: Vec<CowBox<Rounds>>,
    by_name: BTreeMap<String, Group>,
}

/// One durable step of an [`Aggregator`], for the service's own `Change` to hold.
#[derive(Serialize, Deserialize)]
pub struct Change(pub(crate) Step);

/// It is stored, so new variants go last.
#[derive(Serialize, Deserialize)]
pub(crate) enum Step {
    Enrolled {
        name: String,
        key: KeyTag,
    },
    GroupAdded {
        name: String,
    },
    Counted(Contribution),
    Closed {
        group: Group,
        round: u32,
        state: State,
        #[serde(with = "postcard::fixint::le")]
        sum: i64,
    },
    /// Only snapshots hold this variant and those after it.
    Party {
        name: String,
        state: PartyState,
    },
    RoundSum(Group, RoundSum),
    Spent {
        group: Group,
        span: u32,
        releases: u32,
    },
    /// A released round with its deviation. The first release stored those as `RoundSum`, when the
    /// noise could not yet change.
    Released(Group, RoundSum, u32),
    /// The group has forgotten the rounds before this one.
    Floor(Group, u32),
    /// The most rounds that each group keeps.
    Kept(u32),
}

impl Aggregator {
    /// The empty state.
    pub fn new(rules: Rules) -> Result<Self, Refusal> {
        if !(1..=MAX_KEPT).contains(&rules.kept_rounds) {
            return Err(Refusal::invalid(format!("a group keeps from 1 to {MAX_KEPT} rounds")));
        }
        Ok(Self { rules, roster: Roster::default(), groups: Vec::new(), by_name: BTreeMap::new() })
    }

    /// The group of this name, if there is one yet.
    pub fn group(&self, name: &str) -> Option<Group> {
        self.by_name.get(name).copied()
    }

    /// The group's name.
    pub fn group_name(&self, group: Group) -> &str {
        self.groups.get(usize::from(group.0)).map_or("", |rounds| &rounds.name)
    }

    /// What would come of a contribution.
    pub fn judge(&self, &Contribution { party, group, round, value }: &Contribution) -> Verdict {
        let is_open =
            || self.round_sum(group, round).is_some_and(|entry| entry.state == State::Open);
        match self.roster.recent(party).earlier(round) {
            _ if value > MAX_VALUE => Verdict::TooLarge,
            Earlier::Value(earlier) if earlier == value => Verdict::Repeated,
            Earlier::Value(_) => Verdict::Conflicting,
            Earlier::Unknown => Verdict::Stale,
            Earlier::Nothing if is_open() => Verdict::Counted,
            Earlier::Nothing => Verdict::Closed,
        }
    }

    /// For [`Service::apply`](cloister_runtime::Service::apply).
    pub fn apply(&mut self, Change(step): Change) {
        let Self { rules, roster, groups, by_name } = self;
        let mut within = |group: Group, change: &dyn Fn(&mut Rounds)| {
            groups.get_mut(usize::from(group.0)).into_iter().for_each(|rounds| change(rounds))
        };
        match step {
            Step::Enrolled { name, key } => roster.enrol(&name, key),
            Step::GroupAdded { name } => {
                by_name.insert(name.clone(), Group(groups.len() as u16));
                groups.push(CowBox::new(Rounds::new(name)));
            }
            Step::Counted(Contribution { party, group, round, value }) => {
                roster.note(party, round, value);
                within(group, &|rounds| _ = rounds.add(round, value, rules));
            }
            Step::Closed { group, round, state, sum } => {
                within(group, &|rounds| rounds.close(round, state, sum, rules))
            }
            Step::Party { name, state } => roster.restore(&name, state),
            Step::RoundSum(group, entry) => {
                within(group, &|rounds| rounds.put(entry.under(rules), rules))
            }
            Step::Released(group, mut entry, deviation) => {
                entry.deviation = deviation;
                within(group, &|rounds| rounds.put(entry, rules))
            }
            Step::Spent { group, span, releases } => {
                within(group, &|rounds| rounds.spent.extend([(span, releases)]))
            }
            Step::Floor(group, round) => {
                within(group, &|rounds| rounds.floor = rounds.floor.max(round))
            }
            Step::Kept(rounds) => rules.kept_rounds = rules.kept_rounds.min(rounds),
        }
    }

    /// Adds a value to a round, if that is open, for a service that itself sees to it that a party
    /// counts once. Call it only from [`Service::apply`](cloister_runtime::Service::apply).
    pub fn add(&mut self, group: Group, round: u32, value: u32) -> bool {
        let rounds = self.groups.get_mut(usize::from(group.0));
        rounds.is_some_and(|rounds| rounds.add(round, value.min(MAX_VALUE), &self.rules))
    }

    /// Forgets every party's latest values, when a service has come to use [`add`](Self::add) alone.
    /// Call it only from [`Service::apply`](cloister_runtime::Service::apply).
    pub fn forget_values(&mut self) {
        self.roster.forget_recent();
    }

    /// Puts other rules in force, for a service whose settings have changed. Sums that were released
    /// stay as they are, and a round that was forgotten never opens again.
    ///
    /// If there are more groups than the new rules would allow, each keeps only its share of the
    /// 12,000,000 rounds.
    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
        let share = MAX_KEPT_IN_ALL / self.groups.len().max(1) as u32;
        self.rules.kept_rounds = self.rules.kept_rounds.min(share);
        self.groups.iter_mut().for_each(|rounds| rounds.trim(&self.rules));
    }

    /// For [`Service::snapshot`](cloister_runtime::Service::snapshot).
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let parties = self.roster.all().map(|(name, state)| Step::Party { name, state });
        let groups = self.groups.iter().enumerate().flat_map(|(index, rounds)| {
            let group = Group(index as u16);
            let sums = rounds.sums.iter().map(move |entry| match entry.state {
                State::Released => Step::Released(group, *entry, entry.deviation),
                _ => Step::RoundSum(group, *entry),
            });
            let spent = rounds.spent.iter();
            let spent = spent.map(move |(&span, &releases)| Step::Spent { group, span, releases });
            let added = Step::GroupAdded { name: rounds.name.clone() };
            [added].into_iter().chain(sums).chain(spent).chain([Step::Floor(group, rounds.floor)])
        });
        [Step::Kept(self.rules.kept_rounds)].into_iter().chain(parties).chain(groups).map(Change)
    }

    pub(crate) fn round_sum(&self, group: Group, round: u32) -> Option<RoundSum> {
        self.groups.get(usize::from(group.0))?.get(round)
    }

    pub(crate) fn max_groups(&self) -> usize {
        (scaled(MAX_KEPT_IN_ALL as usize) / self.rules.kept_rounds as usize).min(u16::MAX.into())
    }

    /// How many parties there are, replaced ones included.
    pub fn parties(&self) -> u32 {
        self.roster.len()
    }

    /// The name in the party's grant.
    pub fn name(&self, party: Party) -> &str {
        self.roster.name(party)
    }

    /// The parties that have had this name, from the first to the present one.
    pub fn named(&self, name: &str) -> Vec<Party> {
        let mut parties: Vec<_> = self.roster.named(name).collect();
        parties.sort_unstable();
        parties
    }

    /// The party that now has this name, if it has this [key](cloister_runtime::Peer::key).
    pub fn holder(&self, name: &str, key: Bytes32) -> Option<Party> {
        self.roster.holder(name, key.0.first_chunk()?)
    }

    /// The party that has, or had, this name with this [key](cloister_runtime::Peer::key). Unlike
    /// [`Aggregating::party`](crate::Aggregating::party), it enrols nobody.
    pub fn find(&self, name: &str, key: Bytes32) -> Option<Party> {
        self.roster.named(name).find(|party| key.0.starts_with(&self.roster.key(*party)))
    }

    /// The latest round to which the party has contributed, or 0.
    pub fn newest(&self, party: Party) -> u32 {
        self.roster.recent(party).newest
    }

    /// Whether the party's name has since gone to another key, so that it can contribute no more.
    pub fn is_replaced(&self, party: Party) -> bool {
        self.roster.is_replaced(party)
    }

    /// The party's value for one of its latest rounds. A service must not reveal it.
    pub fn value(&self, party: Party, round: u32) -> Option<u32> {
        match self.roster.recent(party).earlier(round) {
            Earlier::Value(value) => Some(value),
            _ => None,
        }
    }
}
