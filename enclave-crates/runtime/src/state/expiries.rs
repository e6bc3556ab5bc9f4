//! When each name's grants end, and which names have lapsed.

use alloc::{rc::Rc, string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::cow::{CowMap, CowSet};

/// What a name counts for beyond its bytes.
const NAME_COST: usize = 144;

/// The last second of a name's longest grant, and whether the service has been told that it is over.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Expiry {
    pub is_lapsed: bool,
    pub expires: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Expiries {
    by_name: CowMap<Rc<str>, Expiry>,
    /// The next name to lapse is the first, and the lapsed one that ended latest is the last.
    ordered: CowSet<(Expiry, Rc<str>)>,
    bytes: usize,
}

impl Expiries {
    pub fn limit_bytes() -> usize {
        crate::platform::heap::scaled(256 << 20)
    }

    pub fn get(&self, name: &str) -> Option<Expiry> {
        self.by_name.get(name).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (String, Expiry)> {
        self.by_name.iter().map(|(name, expiry)| (String::from(&**name), *expiry))
    }

    pub fn has_room_for(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
            || self.bytes + NAME_COST + name.len() <= Self::limit_bytes()
    }

    pub fn set(&mut self, name: &str, expiry: Expiry) {
        self.remove(name);
        let name = Rc::<str>::from(name);
        self.bytes += NAME_COST + name.len();
        self.ordered.insert((expiry, name.clone()));
        self.by_name.insert(name, expiry);
    }

    pub fn remove(&mut self, name: &str) {
        if let Some((name, expiry)) = self.by_name.remove_entry(name) {
            self.bytes -= NAME_COST + name.len();
            self.ordered.remove(&(expiry, name));
        }
    }

    /// Ends every grant before the second `now`.
    pub fn end_all(&mut self, now: u64) {
        let later: Vec<_> = self.iter().filter(|(_, expiry)| expiry.expires >= now).collect();
        for (name, expiry) in later {
            self.set(&name, Expiry { expires: now.saturating_sub(1), ..expiry });
        }
    }

    /// The names that have not lapsed, though their grants ended before the second `now`.
    pub fn ended(&self, now: u64) -> impl Iterator<Item = (&str, u64)> {
        let due =
            self.ordered.iter().take_while(move |(own, _)| !own.is_lapsed && own.expires < now);
        due.map(|(expiry, name)| (&**name, expiry.expires))
    }

    /// The names that have lapsed, though their grants last until the second `now`.
    pub fn lapsed_early(&self, now: u64) -> impl Iterator<Item = (&str, u64)> {
        let latest = self.ordered.iter().rev();
        let early = latest.take_while(move |(own, _)| own.is_lapsed && own.expires >= now);
        early.map(|(expiry, name)| (&**name, expiry.expires))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_takes_renewals_and_no_new_name_until_one_goes() {
        let (mut table, expiry) = (Expiries::default(), Expiry { is_lapsed: false, expires: 1 });
        table.set("ann", expiry);
        table.bytes = (256 << 20) - NAME_COST - 2;
        assert!(
            table.has_room_for("bo") && table.has_room_for("ann") && !table.has_room_for("bob")
        );
        table.set("ann", Expiry { expires: 2, ..expiry });
        assert!(table.has_room_for("bo") && !table.has_room_for("bob"));
        table.remove("ann");
        assert!(table.has_room_for("bob"));
    }
}
