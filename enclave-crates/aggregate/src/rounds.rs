//! One group's sums, open and closed, and the noise budget that it has spent.

use alloc::{
    collections::{BTreeMap, VecDeque},
    string::String,
};

use serde::{Deserialize, Serialize};

use crate::{
    contribution::{Release, Withheld},
    rules::Rules,
};

#[derive(Clone)]
pub(crate) struct Rounds {
    pub name: String,
    /// In the order of their rounds.
    pub sums: VecDeque<RoundSum>,
    /// How many noisy sums were released in each of the budget's spans.
    pub spent: BTreeMap<u32, u32>,
    /// The rounds before this one are forgotten. It only rises, so none of them opens again.
    pub floor: u32,
}

/// One round, in 20 bytes. It is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[repr(C, packed(4))]
pub(crate) struct RoundSum {
    round: u32,
    /// Little-endian.
    parties: [u8; 3],
    pub state: State,
    /// Exact while it is open, and then the answer.
    #[serde(with = "postcard::fixint::le")]
    pub sum: i64,
    /// That of the noise in a released sum. A snapshot stores it beside the round.
    #[serde(skip)]
    pub deviation: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum State {
    Open,
    Released,
    TooFew,
    OverBudget,
}

impl RoundSum {
    pub fn parties(&self) -> u32 {
        let [a, b, c] = self.parties;
        u32::from_le_bytes([a, b, c, 0])
    }

    /// With the deviation that it has if it was closed under `rules`.
    pub fn under(self, rules: &Rules) -> Self {
        let noise = rules.noise.as_ref().filter(|_| self.state == State::Released);
        Self { deviation: noise.map_or(0, |noise| noise.deviation), ..self }
    }

    pub fn release(&self) -> Option<Release> {
        let sum = match self.state {
            State::Open => return None,
            State::Released => Ok(self.sum),
            State::TooFew => Err(Withheld::TooFew),
            State::OverBudget => Err(Withheld::OverBudget),
        };
        Some(Release { parties: self.parties(), sum, deviation: self.deviation })
    }
}

impl Rounds {
    pub fn new(name: String) -> Self {
        Self { name, sums: VecDeque::new(), spent: BTreeMap::new(), floor: 0 }
    }

    /// `None` for a round that is forgotten.
    pub fn get(&self, round: u32) -> Option<RoundSum> {
        match self.find(round) {
            Ok(index) => self.sums.get(index).copied(),
            Err(_) if round < self.floor => None,
            Err(_) => {
                Some(RoundSum { round, parties: [0; 3], state: State::Open, sum: 0, deviation: 0 })
            }
        }
    }

    /// Rounds mostly have no holes, so counting back from the last one saves the search.
    fn find(&self, round: u32) -> Result<usize, usize> {
        let behind = self.sums.back().and_then(|last| last.round.checked_sub(round));
        let guess = behind.and_then(|behind| self.sums.len().checked_sub(behind as usize + 1));
        match guess.filter(|index| self.sums.get(*index).is_some_and(|sum| sum.round == round)) {
            Some(index) => Ok(index),
            None => self.sums.binary_search_by_key(&round, |entry| entry.round),
        }
    }

    /// Says whether the round was open.
    pub fn add(&mut self, round: u32, value: u32, rules: &Rules) -> bool {
        let Some(entry) = self.get(round).filter(|entry| entry.state == State::Open) else {
            return false;
        };
        let [parties @ .., _] = (entry.parties() + 1).to_le_bytes();
        let value = rules.noise.as_ref().map_or(value, |noise| value.min(noise.clip));
        self.put(RoundSum { parties, sum: entry.sum + i64::from(value), ..entry }, rules);
        true
    }

    pub fn close(&mut self, round: u32, state: State, sum: i64, rules: &Rules) {
        let Some(entry) = self.get(round) else { return };
        if let (State::Released, Some(noise)) = (state, &rules.noise) {
            *self.spent.entry(noise.span_of(round)).or_default() += 1;
        }
        self.put(RoundSum { state, sum, ..entry }.under(rules), rules);
    }

    pub fn put(&mut self, entry: RoundSum, rules: &Rules) {
        match self.find(entry.round) {
            Ok(index) => self.sums.get_mut(index).into_iter().for_each(|place| *place = entry),
            Err(index) => {
                let length = self.sums.len();
                if length == self.sums.capacity() {
                    let room = (rules.kept_rounds as usize).saturating_sub(length);
                    self.sums.reserve_exact((length / 2).min(room) + 1);
                }
                self.sums.insert(index, entry);
                self.trim(rules);
            }
        }
    }

    /// Forgets all but the latest rounds that the rules keep.
    pub fn trim(&mut self, rules: &Rules) {
        let Some(excess) = self.sums.len().checked_sub(rules.kept_rounds as usize) else { return };
        self.sums.drain(..excess);
        self.sums.shrink_to(rules.kept_rounds as usize + 1);
        self.floor = self.sums.front().map_or(self.floor, |oldest| oldest.round);
        if let (1.., Some(noise)) = (excess, &rules.noise) {
            self.spent = self.spent.split_off(&noise.span_of(self.floor));
        }
    }
}
