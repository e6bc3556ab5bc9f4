//! The contents of `cloister.toml`. A profile is the same, with a grant added.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use cloister_attest::{Grant, Measurement, Policy, Ppid, PublicKey, TcbStatus, read_grant};
use cloister_runtime::{
    Settings,
    change::{Change, Edit},
    configuration::{Configuration, Epoch, FormerOwner, MAX_ROUTERS, Pins, ROUTER, Recovery},
};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{deployment_error::DeploymentError, error::Error, files, known_changes};

/// Stands in place of the address of a router that has been removed, so that the others keep their numbers.
pub const REMOVED: &str = "none";

/// A deployment: what is attested, and where and whom clients are to trust.
///
/// Its attested fields keep the values that `init` gave them, and each system lists its changes.
/// [`configuration`](Self::configuration) gives the present values.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub(crate) version: u32,
    pub(crate) owner: PublicKey,
    pub(crate) created: u64,
    /// Simulated enclaves may hold the root key.
    pub simulated: bool,
    /// The folder or S3 bucket for files and group metadata. It is not attested.
    pub store: Option<String>,
    pub(crate) witness: Option<Bytes32>,
    pub(crate) recovery: Option<Recovery>,
    pub(crate) platform: Platform,
    /// Where the host gets collateral. It is not attested.
    pub collateral: Option<Collateral>,
    /// By name.
    pub systems: BTreeMap<String, SystemSection>,
    pub(crate) grant: Option<StoredGrant>,
    /// Every platform is accepted, because no secret is sent.
    #[serde(skip)]
    pub(crate) allows_every_platform: bool,
}

/// The platforms to which a root key may move.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Platform {
    pub statuses: Vec<TcbStatus>,
    pub advisories: Option<Vec<String>>,
    pub min_evaluation: Option<u32>,
}

/// What a system that was added later began with, in place of the deployment's first values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Origin {
    pub owner: PublicKey,
    pub created: u64,
    pub witness: Option<Bytes32>,
    pub recovery: Option<Recovery>,
    pub platform: Platform,
}

/// A PCCS, or Intel's PCS if there is no `url`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Collateral {
    /// The service's base address.
    pub url: Option<String>,
    /// The certificate of a PCCS that signs its own.
    pub ca_file: Option<PathBuf>,
    /// Where to turn if that PCCS lacks what is needed: by default Intel's PCS, and with `"none"` nowhere.
    pub fallback_url: Option<String>,
}

/// One system of a deployment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SystemSection {
    /// As the system declared it. Only files of the first release lack it.
    pub(crate) kind: Option<SystemKind>,
    /// `HOST:PORT`, or `https://HOST:PORT` for the server's second port.
    pub address: String,
    /// Those of further replicas, or of a cluster's routers from the second on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_addresses: Vec<String>,
    /// The roles that mean something here. With none listed, any may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    /// The only service key to accept. A profile has it if the owner had seen the service, and so
    /// refuses a blank twin even at first contact.
    pub service_key: Option<Bytes32>,
    /// Attested: those that the system began with. [`Description::configuration`] has the present ones.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    /// Attested: the only machines on which it could run at first. With none listed, any could.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) machines: Vec<Ppid>,
    /// In a profile: the weakest settings that its holder accepts, where the system has such.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub accepts: Settings,
    /// The `postgres://` URL of the state that replicas share. It is not attested, and profiles lack it.
    pub state: Option<String>,
    /// Attested.
    pub epoch: Option<Epoch>,
    /// Attested: in a cluster, each router's own, by its number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub epochs: BTreeMap<String, Epoch>,
    /// What carries a cluster's publications. It is not attested, and profiles leave it out.
    pub nats: Option<Nats>,
    /// Which enclaves a client accepts.
    pub trust: Policy,
    pub(crate) origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) changes: Vec<Change>,
}

/// Whether a system keeps state, and in how many logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SystemKind {
    /// It has one log, which the deployment's witness and share holders guard.
    #[default]
    Stateful,
    /// The same, until the setting `router` makes it a cluster whose members have a log each.
    Clusterable,
    /// It keeps nothing, so its enclaves have no witness or share holders, and it cannot hold a
    /// revocation. Another system must decide who reaches it.
    Stateless,
    /// It is a witness, where the chain of witnesses ends: `init` asks for no guard of its state.
    Witness,
}

impl SystemKind {
    /// The first release wrote no kind into its files, and went by these names.
    fn in_first_release(system: &str) -> Self {
        match system {
            "pubsub" => Self::Clusterable,
            "worker" => Self::Stateless,
            "witness" => Self::Witness,
            _ => Self::Stateful,
        }
    }
}

/// A stream on NATS JetStream.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nats {
    /// With no credentials.
    pub url: String,
    /// How long the stream keeps a publication.
    pub retention_seconds: u64,
}

/// PEM, so that curl can take the whole profile as its client certificate.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredGrant {
    pub certificate: String,
    pub key: Option<Zeroizing<String>>,
    /// Beside the profile, for a key that never left the client's machine.
    pub key_file: Option<PathBuf>,
}

impl Description {
    pub(crate) fn read(path: &Path, what: &str) -> Result<Self, Error> {
        let mut description: Self = files::read_toml(path, what)?;
        for (name, system) in &mut description.systems {
            system.kind.get_or_insert(SystemKind::in_first_release(name));
        }
        description.check().map_err(|reason| Error::malformed(path, reason))?;
        for name in description.systems.keys().cloned().collect::<Vec<_>>() {
            description.extend(&name, known_changes::read(path, &name)?)?;
        }
        Ok(description)
    }

    /// Takes `changes` as the history of `system` if they go on from the one known, and says whether
    /// they did. Their signatures must have been checked.
    pub(crate) fn extend(&mut self, system: &str, changes: Vec<Change>) -> Result<bool, Error> {
        let Some(next) = changes.get(self.system(system)?.changes.len()) else { return Ok(false) };
        let follows = next.previous == self.history(system)?.last_change();
        if follows {
            self.system_mut(system)?.changes = changes;
        }
        Ok(follows)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        for (name, system) in &self.systems {
            system.check(name, self.first_router(name))?;
            let history = self.history(name)?;
            history.check().map_err(DeploymentError::Configuration)?;
            let mut previous = history.first().last_change();
            for change in &system.changes {
                if std::mem::replace(&mut previous, change.digest()) != change.previous {
                    return Err(DeploymentError::BrokenHistory { system: name.clone() }.into());
                }
            }
        }
        Ok(())
    }

    /// The number of the router at `address`, if `system` is a cluster.
    pub fn router(&self, system: &str) -> Option<u8> {
        self.configuration(system).ok()?.router().filter(|_| self.systems[system].can_cluster())
    }

    /// The number that the router began with. A single router that became a cluster's first has none,
    /// and so keeps its files and its epoch.
    pub(crate) fn first_router(&self, system: &str) -> Option<u8> {
        self.first_configuration(system)
            .ok()?
            .router()
            .filter(|_| self.systems[system].can_cluster())
    }

    /// The deployment as if `system` had only the address with this index.
    pub(crate) fn node(&self, system: &str, index: usize) -> Result<Self, Error> {
        let (mut node, first) = (self.clone(), self.router(system));
        let section = node.system_mut(system)?;
        let address = section.addresses().nth(index).cloned();
        section.address = address.ok_or_else(|| {
            let count = section.addresses().count();
            DeploymentError::UnknownNode { system: system.into(), number: index + 1, count }
        })?;
        if section.address == REMOVED {
            return Err(DeploymentError::RemovedRouter(index + 1).into());
        }
        section.more_addresses.clear();
        if let Some(first) = first.filter(|_| index > 0) {
            let number = (usize::from(first) + index).to_string();
            section.settings.set(ROUTER, Some(&number));
            section.epoch = None;
        }
        Ok(node)
    }

    /// The store's URL.
    pub fn store(&self) -> Result<&str, Error> {
        Ok(self.store.as_deref().ok_or(DeploymentError::NoStore)?)
    }

    /// A grant from an owner, or from a system's independent issuer, and its holder's key. Whether
    /// an earlier owner's grant still counts is for each service to say.
    pub(crate) fn read_grant(&self, certificate: &[u8]) -> Result<(Grant, PublicKey), Error> {
        let signed_in = |name: &String| {
            let present = self.history(name).ok()?;
            let former = present.former_owners().iter().map(|owner| owner.key);
            let mut keys = self.issuer(name).into_iter().chain([present.owner]).chain(former);
            keys.find_map(|key| read_grant(certificate, &key).ok())
        };
        read_grant(certificate, &self.owner)
            .or_else(|error| self.systems.keys().find_map(signed_in).ok_or(error))
            .map_err(Error::NotAGrant)
    }

    /// The earlier owners of every system.
    pub(crate) fn former_owners(&self) -> Vec<FormerOwner> {
        let systems = self.systems.keys().flat_map(|name| self.history(name));
        systems.flat_map(|present| present.former_owners().to_vec()).collect()
    }

    /// Whether `key` is the present owner's. Until a change has reached all systems, there are two.
    pub fn is_owner(&self, key: &PublicKey) -> bool {
        self.systems
            .keys()
            .any(|name| self.history(name).is_ok_and(|present| present.owner == *key))
    }

    pub(crate) fn issuer(&self, system: &str) -> Option<PublicKey> {
        self.configuration(system).ok()?.issuer().ok()?
    }

    /// The section of one system.
    pub fn system(&self, name: &str) -> Result<&SystemSection, Error> {
        self.systems.get(name).ok_or_else(|| self.no_system(name))
    }

    pub(crate) fn system_mut(&mut self, name: &str) -> Result<&mut SystemSection, Error> {
        let missing = self.no_system(name);
        self.systems.get_mut(name).ok_or(missing)
    }

    fn no_system(&self, name: &str) -> Error {
        let known = self.systems.keys().cloned().collect();
        DeploymentError::UnknownSystem { name: name.into(), known }.into()
    }

    /// What the enclave of `system` must attest, after the changes that are known here.
    pub fn configuration(&self, system: &str) -> Result<Configuration, Error> {
        self.configuration_after(system, &self.system(system)?.changes)
    }

    /// The enclaves of a stateless system are many, and each has its configuration from a profile.
    /// So they attest changes only as far as the last new owner, and need no restart for others.
    pub(crate) fn configuration_after(
        &self,
        system: &str,
        mut changes: &[Change],
    ) -> Result<Configuration, Error> {
        let mut configuration = self.first_configuration(system)?;
        if !self.system(system)?.keeps_state() {
            let concerns_it =
                |edit: &Edit| matches!(edit, Edit::Owner { .. } | Edit::Setting { .. });
            let last = changes.iter().rposition(|change| change.edits.iter().any(concerns_it));
            changes = &changes[..last.map_or(0, |last| last + 1)];
            configuration.recovery.take_if(|_| changes.is_empty());
        }
        changes.iter().for_each(|change| configuration.push(change.clone()));
        Ok(configuration)
    }

    /// The configuration of `system` after all its changes, by whose rules the next is approved.
    pub fn history(&self, system: &str) -> Result<Configuration, Error> {
        let mut configuration = self.first_configuration(system)?;
        self.system(system)?.changes.iter().for_each(|change| configuration.push(change.clone()));
        Ok(configuration)
    }

    /// What the first change of `system` follows.
    pub(crate) fn first_configuration(&self, system: &str) -> Result<Configuration, Error> {
        let section = self.system(system)?;
        let Origin { owner, created, witness, recovery, platform } =
            section.origin.clone().unwrap_or_else(|| Origin {
                owner: self.owner,
                created: self.created,
                witness: self.witness,
                recovery: self.recovery.clone(),
                platform: self.platform.clone(),
            });
        let mut configuration = Configuration {
            system: system.into(),
            owner,
            created,
            simulated: self.simulated,
            statuses: platform.statuses.iter().map(ToString::to_string).collect(),
            advisories: platform.advisories.map(|ids| ids.into_iter().collect()),
            pins: Pins {
                machines: section.machines.iter().copied().collect(),
                min_evaluation: platform.min_evaluation.unwrap_or(0),
                next_evaluation: None,
            },
            recovery,
            witness: witness.filter(|_| section.keeps_state()),
            settings: section.settings.clone(),
            epoch: section.epoch.clone(),
            history: Default::default(),
        };
        if let Some(router) = configuration.router().filter(|_| section.can_cluster()) {
            configuration.epoch = section.epochs.get(&router.to_string()).cloned();
        }
        Ok(configuration)
    }

    /// The system's trust policy, for an enclave that runs with `configuration`. It has that
    /// configuration's machines and floor, so it follows the approved changes of those.
    pub fn policy(&self, configuration: &Configuration) -> Result<Policy, Error> {
        let section = self.system(&configuration.system)?;
        let mut policy = section.trust.clone();
        policy.configuration = Some(Measurement(configuration.hash().0));
        match section.keeps_state() {
            true => configuration.pins.tighten(&mut policy),
            // It does not attest its latest changes, but they bind it too.
            false => self.history(&configuration.system)?.pins.tighten(&mut policy),
        }
        if self.allows_every_platform {
            policy.allow_every_platform();
        }
        Ok(policy)
    }
}

impl SystemSection {
    fn check(&self, name: &str, router: Option<u8>) -> Result<(), Error> {
        let mut addresses = self.addresses().filter(|own| !self.can_cluster() || *own != REMOVED);
        addresses.try_for_each(|address| host_and_port(address).map(drop))?;
        // The name becomes a folder and a file.
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let fault = if !(1..=32).contains(&name.len()) || !name.bytes().all(is_plain) {
            DeploymentError::SystemName(name.into())
        } else if self.trust.configuration.is_some() {
            DeploymentError::ConfigurationInPolicy { system: name.into() }
        } else if self.first_address() == REMOVED {
            DeploymentError::NoAddress
        } else if self.more_addresses.len() >= MAX_ROUTERS {
            DeploymentError::TooManyAddresses { system: name.into() }
        } else if router > Some(1) && !self.more_addresses.is_empty() {
            DeploymentError::RouterSetting
        } else if router.is_some() && self.epoch.is_some() {
            DeploymentError::ClusterEpoch
        } else {
            return Ok(());
        };
        Err(fault.into())
    }

    /// The first address that is not a [removed](REMOVED) router's.
    pub fn first_address(&self) -> &str {
        self.addresses().find(|address| *address != REMOVED).unwrap_or(&self.address)
    }

    /// `address`, and then `more_addresses`.
    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        [&self.address].into_iter().chain(&self.more_addresses)
    }

    /// Keeps the epoch of `router`, or of the whole system, and says under which key of the file.
    pub(crate) fn begin_epoch(
        &mut self,
        router: Option<u8>,
        epoch: Epoch,
    ) -> Result<(&'static str, toml::Value), Error> {
        let (key, value) = match router {
            None => ("epoch", toml::Value::try_from(self.epoch.insert(epoch))),
            Some(router) => {
                self.epochs.insert(router.to_string(), epoch);
                ("epochs", toml::Value::try_from(&self.epochs))
            }
        };
        Ok((key, value.map_err(Error::internal)?))
    }

    /// False for a [stateless](SystemKind::Stateless) system.
    pub fn keeps_state(&self) -> bool {
        self.kind != Some(SystemKind::Stateless)
    }

    pub(crate) fn can_cluster(&self) -> bool {
        self.kind == Some(SystemKind::Clusterable)
    }

    /// The host, without brackets, and the port of the first address.
    pub fn host_and_port(&self) -> Result<(&str, u16), Error> {
        host_and_port(self.first_address())
    }
}

fn host_and_port(address: &str) -> Result<(&str, u16), Error> {
    let bare = address.strip_prefix("https://").unwrap_or(address).trim_end_matches('/');
    let parts = bare
        .rsplit_once(':')
        .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    let parts = parts.filter(|(host, _)| !host.is_empty() && !host.contains(['/', ' ']));
    parts.ok_or_else(|| DeploymentError::Address(address.into()).into())
}
