//! The parties and their latest contributions. A party takes about 32 bytes and its name, and 52
//! more once it has contributed.

use alloc::{string::String, vec::Vec};

use cloister_runtime::{capabilities::binding::Binding, cow::CowBox, names::present_name};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use crate::{contribution::Party, index::Index, limits::RECENT, pages::Pages};

const NAME_PAGE: usize = 4096;
/// Stands for a round that belongs to the name's earlier key.
const BARRED: [u8; 3] = [0xff; 3];

/// 96 bits of the hash of a party's key. It counts only together with the name, so whoever forges it
/// must aim at one party.
pub(crate) type KeyTag = [u8; 12];

#[derive(Clone, Default)]
pub(crate) struct Roster {
    entries: Pages<Entry>,
    count: u32,
    /// Each name behind its length.
    names: Vec<CowBox<Vec<u8>>>,
    by_name: CowBox<Index>,
    recent: Pages<Recent>,
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
struct Entry {
    name_at: u32,
    name_hash: [u8; 8],
    key: KeyTag,
    is_replaced: bool,
}

/// All that is kept of a party but its name. It is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PartyState {
    key: KeyTag,
    recent: Recent,
    /// The name has gone to another key.
    is_replaced: bool,
}

/// A party's latest contributions. It is stored.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recent {
    pub newest: u32,
    /// By round, modulo their number: 0 for none, or one more than the value.
    values: [[u8; 3]; RECENT],
}

/// What a party has contributed in a round.
pub(crate) enum Earlier {
    Nothing,
    Value(u32),
    Unknown,
}

impl Recent {
    pub fn earlier(&self, round: u32) -> Earlier {
        match self.values.get(round as usize % RECENT) {
            _ if round > self.newest => Earlier::Nothing,
            _ if self.newest - round >= RECENT as u32 => Earlier::Unknown,
            None | Some(&BARRED) => Earlier::Unknown,
            Some([0, 0, 0]) => Earlier::Nothing,
            Some(&[a, b, c]) => Earlier::Value(u32::from_le_bytes([a, b, c, 0]) - 1),
        }
    }

    fn note(&mut self, round: u32, value: u32) {
        let skipped = (self.newest..round).rev().take(RECENT).map(|before| (before + 1, 0));
        for (round, mark) in skipped.chain([(round, value.saturating_add(1))]) {
            let [bytes @ .., _] = mark.to_le_bytes();
            if let Some(place) = self.values.get_mut(round as usize % RECENT) {
                *place = bytes;
            }
        }
        self.newest = self.newest.max(round);
    }
}

impl Roster {
    pub fn len(&self) -> u32 {
        self.count
    }

    pub fn recent(&self, party: Party) -> Recent {
        self.recent.get(party.index())
    }

    pub fn forget_recent(&mut self) {
        self.recent = Pages::default();
    }

    pub fn key(&self, party: Party) -> KeyTag {
        self.entries.get(party.index()).key
    }

    pub fn is_replaced(&self, party: Party) -> bool {
        self.entries.get(party.index()).is_replaced
    }

    pub fn name(&self, party: Party) -> &str {
        let at = self.entries.get(party.index()).name_at as usize;
        let read = || {
            let page = self.names.get(at / NAME_PAGE)?;
            let (length, rest) = page.get(at % NAME_PAGE..)?.split_first()?;
            str::from_utf8(rest.get(..usize::from(*length))?).ok()
        };
        read().unwrap_or_default()
    }

    /// The party that holds `name` with `key`. Reading the name itself would be one more cache miss,
    /// and only the holder of this very key could gain by a name with the same hash.
    pub fn holder(&self, name: &str, key: &KeyTag) -> Option<Party> {
        let hash = hash(name);
        self.by_name.candidates(hash).map(Party).find(|party| {
            let entry = self.entries.get(party.index());
            entry.name_hash == hash.to_le_bytes() && entry.key == *key && !entry.is_replaced
        })
    }

    /// Every party that has had `name` in any Unicode spelling, in no order.
    pub fn named(&self, name: &str) -> impl Iterator<Item = Party> {
        let candidates = self.by_name.candidates(hash(name)).map(Party);
        let name = present_name(name);
        candidates.filter(move |party| present_name(self.name(*party)) == name)
    }

    /// `name` as its present holder has it, which the first release may have stored in another form.
    pub fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        let holder = self.named(name).find(|party| !self.is_replaced(*party));
        holder.map_or(name, |party| self.name(party))
    }

    /// The binding of `name` as it concerns `key`.
    ///
    /// Every replaced party stays in the roster, so any key that ever lost the name is displaced.
    pub fn binding(&self, name: &str, key: &KeyTag) -> Binding<KeyTag> {
        let mut binding = Binding { holder: None, displaced: None, issued_us: 0 };
        for entry in self.named(name).map(|party| self.entries.get(party.index())) {
            if !entry.is_replaced {
                binding.holder = Some(entry.key);
            } else if entry.key == *key {
                binding.displaced = Some(entry.key);
            }
        }
        binding
    }

    /// Adds a party, in the place of any that has its name. Whoever issues grants can issue a name to
    /// itself, so the new party learns nothing of the old one's values, not even by guessing them;
    /// and it begins after the old one's rounds, so that none counts twice.
    pub fn enrol(&mut self, name: &str, key: KeyTag) {
        let mut state = PartyState { key, recent: Recent::default(), is_replaced: false };
        // In a log of the first release, another spelling was another meter, and must stay one.
        let holder = self.named(name).find(|&old| !self.is_replaced(old) && self.name(old) == name);
        if let Some(old) = holder {
            self.entries.update(old.index(), |old| old.is_replaced = true);
            if self.recent(old) != Recent::default() {
                state.recent = Recent { values: [BARRED; RECENT], ..self.recent(old) };
            }
        }
        self.restore(name, state);
    }

    pub fn restore(&mut self, own_name: &str, state: PartyState) {
        let bytes = [&[own_name.len() as u8], own_name.as_bytes()].concat();
        if self.names.last().is_none_or(|page| page.len() + bytes.len() > NAME_PAGE) {
            self.names.push(CowBox::new(Vec::with_capacity(NAME_PAGE)));
        }
        let pages = self.names.len();
        let Some(page) = self.names.last_mut() else { return };
        let name_at = ((pages - 1) * NAME_PAGE + page.len()) as u32;
        page.extend(bytes);
        let (PartyState { key, recent, is_replaced }, index) = (state, self.count as usize);
        let name_hash = hash(own_name).to_le_bytes();
        self.entries.update(index, |entry| *entry = Entry { name_at, name_hash, key, is_replaced });
        if recent != Recent::default() {
            self.recent.update(index, |place| *place = recent);
        }
        let hash_of = |number| u64::from_le_bytes(self.entries.get(number as usize).name_hash);
        self.by_name.push(self.count, hash_of);
        self.count += 1;
    }

    pub fn note(&mut self, party: Party, round: u32, value: u32) {
        self.recent.update(party.index(), |recent| recent.note(round, value));
    }

    pub fn all(&self) -> impl Iterator<Item = (String, PartyState)> {
        (0..self.count).map(Party).map(|party| {
            let Entry { key, is_replaced, .. } = self.entries.get(party.index());
            (self.name(party).into(), PartyState { key, recent: self.recent(party), is_replaced })
        })
    }
}

fn hash(name: &str) -> u64 {
    let hash = Bytes32::hash("party", &[present_name(name).as_bytes()]);
    hash.0.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_party_that_was_stored_in_another_spelling_is_found_and_can_be_replaced() {
        let (composed, decomposed) = ("zo\u{eb}", "zoe\u{308}");
        let [first, second] = [1, 2].map(|byte| KeyTag::default().map(|_| byte));
        let mut roster = Roster::default();
        roster.enrol(decomposed, first);
        assert_eq!(roster.holder(composed, &first), Some(Party(0)));

        roster.enrol(&String::from(roster.spelling(composed)), second);
        assert_eq!(roster.holder(composed, &second), Some(Party(1)));
        assert_eq!(roster.binding(composed, &first).displaced, Some(first));
    }
}
