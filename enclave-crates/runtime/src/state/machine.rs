//! All that the log describes: the service, and the runtime's own durable state beside it.

use alloc::{string::String, vec::Vec};
use core::ops::{
    Bound::{Excluded, Unbounded},
    RangeInclusive,
};

use cloister_attest::{Grant, names::present_name};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use zeroize::Zeroizing;

use super::{
    authority::{Authority, Rollover},
    expiries::{Expiries, Expiry},
    witness::Witness,
};
use crate::{
    cow::CowMap,
    failure::Failure,
    identity::{
        change::{Change, Edit},
        configuration::Configuration,
        settings::Settings,
    },
    wire::codec::{self, Undecodable},
};

/// The most bytes that one record's entries, or one change, can take.
pub(super) const MAX_ENTRIES: usize = 2 << 20;

/// What the log needs of a service.
pub(crate) trait StateMachine: Sized + 'static {
    type Change: Serialize + DeserializeOwned;

    fn apply_own(&mut self, change: Self::Change);
    /// Applies a change that another replica has made.
    fn apply_followed(&mut self, change: Self::Change);
    fn apply_settings(&mut self, settings: &Settings);
    fn apply_voiding(&mut self, issued_us: RangeInclusive<u64>);
    fn changes(&self) -> impl Iterator<Item = Self::Change>;
    /// A copy that gives the same changes, if the service can make one quickly.
    fn copy(&self, settings: &Settings) -> Option<Self>;
}

/// One change in a record.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry<C> {
    Service(C),
    /// The PKCS #8 key that signs the service's certificates.
    Authority(Zeroizing<Vec<u8>>),
    Revoked {
        name: String,
        issued_us: u64,
    },
    /// Changes of the configuration, and the time by the enclave's clock.
    Changed {
        changes: Vec<Change>,
        now_us: u64,
    },
    Handover(Handover),
    /// The root key was rotated, and the CA with it.
    Rotated(Rollover),
    /// The root key is newer than every change so far.
    Unexposed,
    Expiry {
        name: String,
        expiry: Expiry,
    },
}

/// From the record at `position` on, the log is confirmed by the witness that the configuration
/// names after this many `changes`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub changes: usize,
    pub position: u64,
}

/// Why an entry was not written.
pub(super) enum Unwritable {
    TooLarge,
    Unreadable,
}

impl<C: Serialize + DeserializeOwned> Entry<C> {
    /// Appends the entry and reads it back, since some types serialise to what postcard cannot
    /// read, and a log with one of those would never open again.
    pub(super) fn write(self, entries: &mut Vec<u8>, room: usize) -> Result<Self, Unwritable> {
        let start = entries.len();
        codec::push_frame(entries, &self, room).or(Err(Unwritable::TooLarge))?;
        let read = codec::exactly(&entries[start + 4..]);
        read.inspect_err(|_| entries.truncate(start)).or(Err(Unwritable::Unreadable))
    }
}

/// The durable state.
pub(crate) struct State<S> {
    pub service: S,
    authority: Zeroizing<Vec<u8>>,
    rollover: Option<Rollover>,
    /// A change has shut out someone who can still get the present root key.
    pub is_exposed: bool,
    pub revocations: Revocations,
    pub expiries: Expiries,
    pub configuration: Configuration,
    pub handover: Handover,
    /// The last revoked name of which a cluster's service has been told in this run.
    pub announced: String,
}

/// For each revoked name, the time up to which its grants are void.
#[derive(Clone, Default)]
pub(crate) struct Revocations(CowMap<String, u64>);

impl Revocations {
    pub const LIMIT: usize = 200_000;

    pub fn covers(&self, grant: &Grant) -> bool {
        self.reach(&grant.name, grant.issued_us)
    }

    /// Whether the grants that `name` got at this time are void.
    pub fn reach(&self, name: &str, issued_us: u64) -> bool {
        self.0.get(name).is_some_and(|until| issued_us <= *until)
    }

    /// The revocation of the next name in order.
    pub fn after(&self, name: &str) -> Option<(String, u64)> {
        let mut later = self.0.range::<str, _>((Excluded(name), Unbounded));
        later.next().map(|(name, until)| (name.clone(), *until))
    }

    pub fn has_room_for(&self, name: &str) -> bool {
        self.0.len() < Self::LIMIT || self.0.contains_key(name)
    }
}

impl<S: StateMachine> State<S> {
    /// An empty state, before any change of `configuration`.
    pub fn new(service: S, configuration: &Configuration) -> Self {
        Self {
            service,
            authority: Zeroizing::default(),
            rollover: None,
            is_exposed: false,
            revocations: Revocations::default(),
            expiries: Expiries::default(),
            configuration: configuration.first(),
            handover: Handover::default(),
            announced: String::new(),
        }
    }

    /// A copy for a snapshot to read, which shares most of its memory.
    pub fn copy(&self) -> Option<Self> {
        Some(Self {
            service: self.service.copy(&self.configuration.settings)?,
            authority: self.authority.clone(),
            rollover: self.rollover.clone(),
            is_exposed: self.is_exposed,
            revocations: self.revocations.clone(),
            expiries: self.expiries.clone(),
            configuration: self.configuration.clone(),
            handover: self.handover,
            announced: String::new(),
        })
    }

    /// The key of the witness that confirms this log. It lags the configuration until the handover.
    pub fn witness_key(&self) -> Option<Bytes32> {
        self.configuration.witness_after(self.handover.changes)
    }

    pub fn witness(&self) -> Option<Witness> {
        self.witness_key().map(|key| Witness::new(key, &self.configuration))
    }

    /// The second at which the CA before the present one stops working.
    pub fn overlap_until(&self) -> u64 {
        self.rollover
            .as_ref()
            .and_then(|rollover| rollover.links.first())
            .map_or(0, |(_, until)| *until)
    }

    pub fn authority(&self) -> Result<Authority, Failure> {
        Authority::load(&self.authority, self.rollover.clone())
    }

    pub fn apply(&mut self, entry: Entry<S::Change>) {
        match entry {
            Entry::Service(change) => self.service.apply_own(change),
            Entry::Authority(key) => self.authority = key,
            Entry::Rotated(rollover) => self.rollover = Some(rollover),
            Entry::Revoked { name, issued_us } => {
                let until = self.revocations.0.get_or_insert_with(present_name(&name).into(), || 0);
                *until = issued_us.max(*until);
                self.expiries.remove(&name);
            }
            Entry::Expiry { name, expiry } => self.expiries.set(&name, expiry),
            Entry::Changed { changes, now_us } => {
                let settings = self.configuration.settings.clone();
                let before = self.configuration.changes().len();
                for change in changes {
                    self.limit_revocations(&change, now_us);
                    self.void_grants(&change);
                    self.configuration.push(change);
                }
                self.is_exposed |= self.configuration.last_exposure() > before;
                if self.configuration.settings != settings {
                    self.service.apply_settings(&self.configuration.settings);
                }
            }
            Entry::Unexposed => self.is_exposed = false,
            Entry::Handover(handover) => self.handover = handover,
        }
    }

    /// Whoever stole the last owner's key could have revoked names far into the future, or filled
    /// the list. Neither may bind the next owner. Grants that the change voids also end.
    fn limit_revocations(&mut self, change: &Change, now_us: u64) {
        let revoked = &mut self.revocations.0;
        for edit in &change.edits {
            let Edit::Owner { key, keep_grants } = edit else { continue };
            let now_us = now_us.max(change.at_us);
            if *key == self.configuration.owner {
                continue;
            } else if !keep_grants && self.configuration.issuer() == Ok(None) {
                *revoked = CowMap::default();
                self.expiries.end_all(now_us / 1_000_000);
            }
            revoked.remove("owner");
            revoked.values_mut().for_each(|until| *until = now_us.min(*until));
        }
    }

    /// Tells the service which grants `change` voids, if it does.
    fn void_grants(&mut self, change: &Change) {
        for edit in &change.edits {
            let Edit::Owner { key, keep_grants } = edit else { continue };
            let former = self.configuration.former_owners().iter();
            let kept = former.filter(|owner| owner.are_grants_kept).map(|owner| owner.until_us);
            let issued_us = match (*key != self.configuration.owner, keep_grants) {
                (true, false) => Some(0..=u64::MAX),
                (true, true) => Some(change.at_us.saturating_add(1)..=u64::MAX),
                (false, false) => kept.max().map(|until_us| 0..=until_us),
                (false, true) => None,
            };
            issued_us.into_iter().for_each(|issued_us| self.service.apply_voiding(issued_us));
        }
    }

    /// Applies the entries of one record.
    pub(super) fn replay(&mut self, entries: &[u8]) -> Result<(), Undecodable> {
        each_entry(entries, |entry| self.apply(entry))
    }

    /// Applies the entries of another replica's record, and says whether one was a revocation.
    pub(super) fn follow(&mut self, entries: &[u8]) -> Result<bool, Undecodable> {
        let mut has_revoked = false;
        each_entry(entries, |entry| match entry {
            Entry::Service(change) => self.service.apply_followed(change),
            own => {
                has_revoked |= matches!(own, Entry::Revoked { .. });
                self.apply(own);
            }
        })?;
        Ok(has_revoked)
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Entry<S::Change>> {
        let revoked = self.revocations.0.iter();
        let revoked = revoked
            .map(|(name, issued_us)| Entry::Revoked { name: name.clone(), issued_us: *issued_us });
        let changes = self.configuration.changes().to_vec();
        let changed = (!changes.is_empty())
            .then(|| [Entry::Changed { changes, now_us: 0 }, Entry::Handover(self.handover)]);
        let authority = Entry::Authority(self.authority.clone());
        let own = changed.into_iter().flatten().chain([authority]).chain(revoked);
        let own = own.chain(self.rollover.clone().map(Entry::Rotated));
        let is_mended = self.configuration.last_exposure() > 0 && !self.is_exposed;
        let own = own.chain(is_mended.then_some(Entry::Unexposed));
        let own =
            own.chain(self.expiries.iter().map(|(name, expiry)| Entry::Expiry { name, expiry }));
        own.chain(self.service.changes().map(Entry::Service))
    }
}

fn each_entry<C: DeserializeOwned>(
    mut entries: &[u8],
    mut take: impl FnMut(Entry<C>),
) -> Result<(), Undecodable> {
    while !entries.is_empty() {
        let (entry, rest) =
            codec::split_frame(entries, usize::MAX).ok().flatten().ok_or(Undecodable::Malformed)?;
        take(codec::exactly(entry)?);
        entries = rest;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_200_001st_name_cannot_be_revoked_but_an_earlier_one_can_again() {
        let mut revoked = Revocations((1..200_000).map(|n| (alloc::format!("{n}"), 1)).collect());
        assert!(revoked.has_room_for("last"));
        revoked.0.insert("last".into(), 1);
        assert!(!revoked.has_room_for("more") && revoked.has_room_for("last"));
    }
}
