//! Everything that decides a service's behaviour.
//!
//! A [`Configuration`] is the one that `init` made, and the approved [changes](crate::change) since.
//! The enclave seals the root key to the first, keeps the changes in its log, and attests the hash of
//! both. A client builds the same value from its profile and compares hashes.

use alloc::{
    boxed::Box,
    collections::BTreeSet,
    string::{String, ToString},
    vec::Vec,
};

use cloister_attest::{Identity, Measurement, Policy, PublicKey, Signer, TcbStatus};
use cloister_seal::Bytes32;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    change::{Change, Edit},
    platforms::{are_machines_within, is_within},
    settings::Settings,
};
pub use super::{
    holders::{MAX_HOLDERS, Recovery},
    platforms::{MAX_MACHINES, Pins, accepted_advisories},
};
use crate::wire::{codec, protocol::Head};

/// The most changes of one service.
pub const MAX_CHANGES: usize = 200;
/// The most bytes that the edits of those changes take together. With every signature, a history
/// then still fits in one frame.
pub const MAX_EDITS: usize = 128 << 10;
/// The setting that names an independent issuer of grants.
pub const ISSUER: &str = "issuer";
/// The setting that makes a service a [cluster](crate::capabilities::cluster), and says which of its
/// routers this is.
pub const ROUTER: &str = "router";
/// The most routers in a cluster.
pub const MAX_ROUTERS: usize = 16;

/// The attested configuration of one system in one deployment. Its fields have their present values.
///
/// Serde leaves out the pins and the history, which the first release lacked. [`encode`](Self::encode)
/// and [`decode`](Self::decode) keep them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Configuration {
    /// [`Service::SYSTEM`](crate::Service::SYSTEM).
    pub system: String,
    /// Issues grants and approves new enclaves.
    pub owner: PublicKey,
    /// When the owner made the deployment, in seconds since 1970: the first floor under the clock.
    pub created: u64,
    /// Simulated enclaves may hold the root key, so nothing is protected.
    pub simulated: bool,
    /// The TCB statuses, by Intel's names, of the platforms to which the root key may move.
    pub statuses: BTreeSet<String>,
    /// The advisories that those platforms may have; see [`accepted_advisories`].
    pub advisories: Option<BTreeSet<String>>,
    /// The machines to which it may move, and the floor for their collateral.
    #[serde(skip)]
    pub pins: Pins,
    /// Who can restore the root key, and must approve a change.
    pub recovery: Option<Recovery>,
    /// The service key of the witness.
    pub witness: Option<Bytes32>,
    /// The system's own settings.
    pub settings: Settings,
    /// The last deliberate break in the service's history.
    pub epoch: Option<Epoch>,
    /// How the fields got their present values.
    #[serde(skip)]
    pub history: History,
}

/// A configuration's first values, and the changes since. The default is that of a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// `None` until the first change. It has no epoch.
    first: Option<Box<Configuration>>,
    changes: Vec<Change>,
    former_owners: Vec<FormerOwner>,
    last_exposure: usize,
}

/// An owner whom a change has replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FormerOwner {
    /// Its key.
    pub key: PublicKey,
    /// When its successor was proposed, in microseconds since 1970. No later grant of its counts.
    pub until_us: u64,
    /// Whether its earlier grants count.
    pub are_grants_kept: bool,
}

/// A return to an older state, or the loss of the witness. It changes what the root key is sealed to,
/// so that must come from the share holders again, and every client must accept it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Epoch {
    /// From 1, and higher than every earlier epoch's.
    pub number: u64,
    /// The one state from which this epoch may begin.
    pub start: Head,
    /// Takes the place of the deployment's witness.
    pub witness: Option<Bytes32>,
    /// The digest of the last change before it. Going back undoes none of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "write_as_text", deserialize_with = "read_as_text")]
    pub after: Option<Bytes32>,
}

// The binary form of an epoch is hashed, and must stay as it was before services could change.
fn write_as_text<S: Serializer>(after: &Option<Bytes32>, to: S) -> Result<S::Ok, S::Error> {
    if to.is_human_readable() { after.serialize(to) } else { to.serialize_unit() }
}

fn read_as_text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Bytes32>, D::Error> {
    if from.is_human_readable() { Option::deserialize(from) } else { Ok(None) }
}

impl Epoch {
    /// The value of [`EPOCH_CLAIM`](crate::protocol::EPOCH_CLAIM).
    pub fn to_claim(&self) -> Vec<u8> {
        [&codec::encode(self)[..], self.after.as_ref().map_or(&[], |after| &after.0)].concat()
    }

    /// The reverse of [`to_claim`](Self::to_claim).
    pub fn from_claim(claim: &[u8]) -> Option<Self> {
        let (epoch, after) = codec::take(codec::body(claim).ok()?).ok()?;
        Some(Self { after: after.try_into().ok().map(Bytes32), ..epoch })
    }
}

impl Configuration {
    /// Refuses what cannot work.
    pub fn check(&self) -> Result<(), &'static str> {
        self.recovery.as_ref().map_or(Ok(()), Recovery::check)?;
        match &self.epoch {
            _ if self.pins.machines.len() > MAX_MACHINES => {
                Err("at most 256 machines may be listed")
            }
            Some(epoch) if epoch.number == 0 => Err("epochs are numbered from 1"),
            _ => Ok(()),
        }
    }

    /// The key in the setting [`ISSUER`].
    pub fn issuer(&self) -> Result<Option<PublicKey>, &'static str> {
        match self.settings.get(ISSUER).map(str::parse).transpose() {
            Ok(key) if key == Some(self.owner) => Err("`issuer` is the owner's own key"),
            key => key.or(Err("`issuer` must be the `key` in a file from `cloister request`")),
        }
    }

    /// This router's number in its cluster, from 1. It is part of the lineage, so each router has
    /// its own sealed key, its own standing at the witness and its own marks in clients. It means
    /// something only for a service that has the cluster capability.
    pub fn router(&self) -> Option<u8> {
        let text = self.settings.get(ROUTER)?;
        (1..=MAX_ROUTERS as u8).find(|number| number.to_string() == text)
    }

    /// This configuration, and in a cluster that of each other router in its first epoch.
    pub fn cluster(&self) -> impl Iterator<Item = Self> {
        let others = (1..=MAX_ROUTERS as u8)
            .filter(|number| self.router().is_some_and(|own| own != *number))
            .map(|number| self.of_router(number));
        [self.clone()].into_iter().chain(others)
    }

    fn of_router(&self, number: u8) -> Self {
        let (mut other, text) = (Self { epoch: None, ..self.clone() }, number.to_string());
        other.settings.set(ROUTER, Some(&text));
        // A single service that became a cluster's first router began with no number.
        let sets_router =
            |edit: &Edit| matches!(edit, Edit::Setting { name, .. } if name == ROUTER);
        let was_single = number == 1 && edits(self.changes()).any(sets_router);
        if let Some(first) = &mut other.history.first {
            first.settings.set(ROUTER, Some(&*text).filter(|_| !was_single));
        }
        other
    }

    /// The changes so far, oldest first.
    pub fn changes(&self) -> &[Change] {
        &self.history.changes
    }

    /// The configuration before any change, in the present epoch.
    pub fn first(&self) -> Self {
        let first = self.history.first.as_deref().unwrap_or(self);
        Self { epoch: self.epoch.clone(), ..first.clone() }
    }

    /// What the next change must name as [`previous`](Change::previous). All routers of a cluster
    /// have one history, so it does not depend on the router or the epoch.
    pub fn last_change(&self) -> Bytes32 {
        self.changes().last().map(Change::digest).unwrap_or_else(|| {
            let mut first = Self { epoch: None, ..self.clone() };
            if first.router().is_some() {
                first.settings.set(ROUTER, None);
            }
            Bytes32::hash("cloister first change 1", &[&first.fields()])
        })
    }

    /// Makes a change that has been checked before. [`after`](Self::after) checks one.
    pub fn push(&mut self, change: Change) {
        if self.history.first.is_none() {
            self.history.first = Some(Box::new(Self { epoch: None, ..self.clone() }));
        }
        for edit in &change.edits {
            if self.exposes_root_key(edit) {
                self.history.last_exposure = self.changes().len() + 1;
            }
            self.edit(edit, change.at_us);
        }
        self.history.changes.push(change);
    }

    /// A host can run an old copy of the state by the old rules, and they may give the root key away.
    fn exposes_root_key(&self, edit: &Edit) -> bool {
        match edit {
            Edit::Holders(new) => self.recovery.as_ref().is_none_or(|old| new.shuts_out(old)),
            Edit::Owner { key, .. } => *key != self.owner,
            Edit::Platforms { statuses, advisories } => {
                !is_within((&self.statuses, &self.advisories), (statuses, advisories))
            }
            Edit::Machines(machines) => !are_machines_within(&self.pins.machines, machines),
            Edit::Witness(_) => true,
            // A new key would be of no use until the period of grace is over.
            Edit::MinEvaluation(_)
            | Edit::Setting { .. }
            | Edit::Build(_)
            | Edit::AddSystem { .. }
            | Edit::RemoveSystem(_) => false,
        }
    }

    fn edit(&mut self, edit: &Edit, at_us: u64) {
        match edit {
            Edit::Setting { name, .. } if name == ROUTER && self.router().is_some() => {}
            Edit::Setting { name, value } => self.settings.set(name, value.as_deref()),
            Edit::Holders(new) => self.recovery = Some(new.clone()),
            Edit::Witness(key) => self.witness = Some(*key),
            Edit::Platforms { statuses, advisories } => {
                (self.statuses, self.advisories) = (statuses.clone(), advisories.clone())
            }
            Edit::Machines(machines) => self.pins.machines = machines.clone(),
            Edit::MinEvaluation(next) => self.pins.set_floor(*next, at_us / 1_000_000),
            Edit::Owner { key, keep_grants } => {
                let former = &mut self.history.former_owners;
                let old = core::mem::replace(&mut self.owner, *key);
                former.push(FormerOwner { key: old, until_us: at_us, are_grants_kept: true });
                former.retain(|owner| owner.key != *key);
                former.iter_mut().for_each(|owner| owner.are_grants_kept &= keep_grants);
            }
            Edit::Build(_) | Edit::AddSystem { .. } | Edit::RemoveSystem(_) => {}
        }
    }

    /// The earlier owners, oldest first.
    pub fn former_owners(&self) -> &[FormerOwner] {
        &self.history.former_owners
    }

    /// The number, from 1, of the last change that took the way to the root key from someone, or 0.
    /// A root key from before it must be replaced.
    pub fn last_exposure(&self) -> usize {
        self.history.last_exposure
    }

    /// Whether a change has let this build be given the root key.
    pub fn approves_build(&self, build: Measurement) -> bool {
        edits(self.changes()).any(|edit| *edit == Edit::Build(build))
    }

    /// Whether this history is that of `earlier`, or goes on from it.
    pub fn extends(&self, earlier: &Self) -> bool {
        let next = self.changes().get(earlier.changes().len());
        next.map_or_else(|| self.last_change(), |next| next.previous) == earlier.last_change()
    }

    /// The bytes that the host passes to the enclave.
    pub fn encode(&self) -> Vec<u8> {
        let first = self.first();
        let rest = (self.change_before_epoch(), self.changes(), &first.pins);
        let mut bytes = codec::encode(&first);
        if rest != (None, &[], &Pins::default()) {
            bytes.extend(&codec::encode(&rest)[1..]);
        }
        bytes
    }

    /// What is hashed of the fields. With no pins, it is as in the first release.
    fn fields(&self) -> Vec<u8> {
        match self.pins == Pins::default() {
            true => codec::encode(self),
            false => codec::encode(&(self, &self.pins)),
        }
    }

    /// What the certificate attests.
    pub fn hash(&self) -> Bytes32 {
        match self.changes().last() {
            Some(last) => {
                Bytes32::hash("cloister changed 1", &[&self.origin().0, &last.digest().0])
            }
            None => self.origin(),
        }
    }

    /// What the root key is sealed to: the first configuration and the epoch. No change alters it.
    pub fn origin(&self) -> Bytes32 {
        let first = if self.changes().is_empty() { self.fields() } else { self.first().fields() };
        match self.change_before_epoch() {
            Some(change) => Bytes32::hash("cloister configuration", &[&first, &change.0]),
            None => Bytes32::hash("cloister configuration", &[&first]),
        }
    }

    /// Names the service through all its changes and epochs.
    pub fn lineage(&self) -> Bytes32 {
        match self.epoch {
            Some(_) => Self { epoch: None, ..self.first() }.origin(),
            None => self.origin(),
        }
    }

    fn change_before_epoch(&self) -> Option<Bytes32> {
        self.epoch.as_ref()?.after
    }

    /// How many of the changes were made before this epoch began.
    pub(crate) fn changes_before_epoch(&self) -> usize {
        let Some(last) = self.change_before_epoch() else { return 0 };
        self.changes().iter().take_while(|change| change.previous != last).count()
    }

    pub(crate) fn has_changes_before_epoch(&self) -> bool {
        self.changes()[..self.changes_before_epoch()].last().map(Change::digest)
            == self.change_before_epoch()
    }

    /// 0 until the first break.
    pub fn epoch_number(&self) -> u64 {
        self.epoch.as_ref().map_or(0, |epoch| epoch.number)
    }

    /// What share holders and clients agree to. The number alone would leave the start and the
    /// witness to the host, so the name also holds 128 bits of the hash.
    pub fn epoch_name(&self) -> String {
        alloc::format!("{}-{:.32}", self.epoch_number(), self.origin())
    }

    /// The present witness. An epoch or a change can replace a witness, but never remove it.
    pub fn present_witness(&self) -> Option<Bytes32> {
        self.witness_after(self.changes().len())
    }

    /// The witness after the first `count` changes, or at the start of the epoch if that is later.
    pub(crate) fn witness_after(&self, count: usize) -> Option<Bytes32> {
        let (earlier, later) = self.changes().split_at(self.changes_before_epoch());
        let later = &later[..count.saturating_sub(earlier.len()).min(later.len())];
        let first = self.history.first.as_deref().unwrap_or(self).witness;
        let of_epoch = self.epoch.as_ref().and_then(|epoch| epoch.witness);
        witnesses(later).last().or(of_epoch).or(witnesses(earlier).last()).or(first)
    }

    pub(super) fn has_had_witness(&self, key: &Bytes32) -> bool {
        let first = self.first();
        let begun = first.witness.into_iter().chain(first.present_witness());
        begun.chain(witnesses(self.changes())).any(|witness| witness == *key)
    }

    /// Whether a root key held under `earlier` may move to this configuration.
    pub fn continues(&self, earlier: &Self) -> bool {
        let keeps_witness = self.present_witness().is_some() || earlier.present_witness().is_none();
        let is_later = self.epoch_number() > earlier.epoch_number() && keeps_witness;
        self.lineage() == earlier.lineage()
            && self.extends(earlier)
            && (self.epoch == earlier.epoch || is_later)
    }

    /// A policy for the platforms that this configuration accepts. It names no enclave.
    pub fn platforms(&self) -> Policy {
        let mut policy = Policy::default();
        policy.statuses =
            self.statuses.iter().filter_map(|name| name.parse::<TcbStatus>().ok()).collect();
        policy.advisories = accepted_advisories(self.advisories.as_ref()).into_iter().collect();
        self.pins.tighten(&mut policy);
        policy
    }

    /// Which enclaves may share a root key with `own`: those of its signer and product from
    /// `min_version`, with this configuration, on a platform that it accepts.
    pub fn family(&self, own: &Identity, min_version: u16) -> Policy {
        let mut policy = self.platforms();
        policy.signer = Some(Signer::new(own.mrsigner, own.product, min_version));
        policy.configuration = Some(Measurement(self.hash().0));
        policy.allow_debug = own.debug;
        policy.allow_simulated = self.simulated;
        policy
    }
}

fn edits(changes: &[Change]) -> impl Iterator<Item = &Edit> {
    changes.iter().flat_map(|change| &change.edits)
}

fn witnesses(changes: &[Change]) -> impl Iterator<Item = Bytes32> {
    edits(changes).filter_map(|edit| if let Edit::Witness(key) = edit { Some(*key) } else { None })
}
