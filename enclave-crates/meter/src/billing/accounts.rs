//! Holds every account in its stored encoding, in which what a meter does not use takes no room.
//!
//! Energy is encoded at a fixed width, so an account's size shows nothing of it.

use alloc::{boxed::Box, vec::Vec};

use cloister_aggregate::{Group, Pages, Party};

use super::account::Account;

#[derive(Clone, Default)]
pub(crate) struct Accounts {
    /// Pages are small, since a reading that comes during a snapshot copies its whole page.
    encoded: Pages<Box<[u8]>, 16>,
    /// How many there are.
    pub count: u32,
    /// How many bytes their encodings take.
    pub bytes: usize,
    /// The account that changed last, whose encoding is out of date. It stays decoded, so that a
    /// batch of readings pays for one encoding.
    current: Option<(Party, Account)>,
    buffer: Vec<u8>,
}

impl Accounts {
    pub fn get(&self, party: Party) -> Option<Account> {
        self.current(party).cloned().or_else(|| self.decode(party))
    }

    pub fn area(&self, party: Party) -> Option<Group> {
        self.current(party).map(|account| account.area).or_else(|| self.decode(party))
    }

    pub fn iter(&self) -> impl Iterator<Item = Account> {
        (0..self.count).filter_map(|index| self.get(Party::from_index(index)))
    }

    pub fn get_mut(&mut self, party: Party) -> Option<&mut Account> {
        if self.current(party).is_none() {
            self.make_current(party, self.decode(party)?);
        }
        self.current.as_mut().map(|(_, account)| account)
    }

    /// Adds the next party's account.
    pub fn push(&mut self, account: Account) {
        self.make_current(Party::from_index(self.count), account);
        self.count += 1;
    }

    fn current(&self, party: Party) -> Option<&Account> {
        self.current.as_ref().filter(|(own, _)| *own == party).map(|(_, account)| account)
    }

    fn decode<'a, T: serde::Deserialize<'a>>(&'a self, party: Party) -> Option<T> {
        postcard::from_bytes(self.encoded.borrow(party.index())?).ok()
    }

    fn make_current(&mut self, party: Party, account: Account) {
        let Some((party, account)) = self.current.replace((party, account)) else { return };
        let mut buffer = core::mem::take(&mut self.buffer);
        buffer.clear();
        // Encoding fails only for a sequence of unknown length, and an account has none.
        self.buffer = postcard::to_extend(&account, buffer).unwrap_or_default();
        self.encoded.update(party.index(), |place| {
            if place.len() == self.buffer.len() {
                place.copy_from_slice(&self.buffer);
            } else {
                self.bytes = self.bytes - place.len() + self.buffer.len();
                *place = self.buffer.as_slice().into();
            }
        });
    }
}
