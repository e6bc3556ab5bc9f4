//! Takes a service, with all its replicas or routers, to a new root key.

use std::time::Duration;

use cloister_runtime::{
    approval::Approval,
    protocol::{CA_OVERLAP_SECONDS, Rotate, Rotated},
};
use cloister_seal::Bytes32;

use super::grantor::Owner;
use crate::{
    Refusal,
    clock::now,
    error::Error,
    next_key::{Node, distribute, stopped},
};

/// How [`Owner::rotate`] goes about it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RotateOptions {
    /// For how long clients that saved the old CA still accept the service. It is 7 days by default.
    pub ca_overlap: Duration,
    /// Go on without the replicas that cannot be reached. A cluster's routers cannot be skipped.
    pub skip_unreachable: bool,
    /// Where a system with one address is, if not where `cloister.toml` says.
    pub address: Option<String>,
}

/// What a rotation did, and what it leaves to the owner.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rotation {
    /// How often the root key has now been rotated.
    pub generation: u32,
    /// The new service key.
    pub service_key: Bytes32,
    /// When the old CA stops working, in seconds since 1970.
    pub ca_overlap_until: u64,
    /// The secrets that the old root key exposed and that were made elsewhere, each in a sentence
    /// that says how to replace it.
    pub secrets_to_replace: Vec<String>,
    /// The addresses that were not reached, and so lack the new key.
    pub skipped: Vec<String>,
    /// The witness is of a release that cannot learn the new key, so the old one still counts there.
    pub has_old_witness: bool,
}

impl Default for RotateOptions {
    fn default() -> Self {
        Self {
            ca_overlap: Duration::from_secs(CA_OVERLAP_SECONDS),
            skip_unreachable: false,
            address: None,
        }
    }
}

impl Owner {
    /// Gives `system` a new root key, service key and CA, while it serves.
    ///
    /// Every replica or router gets the key before any uses it. After an error, or a crash at any
    /// point, the service has the old key or the new one, and this can be called again.
    pub async fn rotate(&self, system: &str, options: &RotateOptions) -> Result<Rotation, Error> {
        let is_cluster = self.profile.router(system).is_some();
        if is_cluster && options.skip_unreachable {
            let reason = "a router cannot be skipped, since it may be using a newer key that the others \
                          lack; start it, or remove it from the cluster if it is lost";
            return Err(Refusal::invalid(reason).into());
        }
        let (mut nodes, skipped) = self.reach_nodes(system, options).await?;
        // A router that lacks a change may hold that change's key, and take it after this one is made.
        let last_change = |node: &Node| node.configuration.last_change();
        if is_cluster && nodes.iter().any(|node| last_change(node) != last_change(&nodes[0])) {
            let reason =
                "a change has reached only some routers; run `cloister config apply` first";
            return Err(Refusal::conflict(reason).into());
        }
        let sign = |approval: Approval| approval.sign(&self.key).map_err(Error::internal);
        let service_key = distribute(&mut nodes, Rotate::Prepare { change: None }, sign).await?;
        let overlap_until = now().as_secs().saturating_add(options.ca_overlap.as_secs());
        let mut first = None;
        for node in &nodes {
            let step = Rotate::Switch { service_key, now: now().as_secs(), overlap_until };
            first.get_or_insert(node.step(step).await?);
            node.check_history(true).await?;
        }
        Ok(Rotation { skipped, ..Rotation::of(service_key, first.ok_or(Error::Protocol)?) })
    }

    /// What the last rotation of `system` leaves to the owner, as after a change that needed one.
    pub async fn last_rotation(&self, system: &str) -> Result<Rotation, Error> {
        let options = RotateOptions { skip_unreachable: true, ..RotateOptions::default() };
        let (nodes, skipped) = self.reach_nodes(system, &options).await?;
        let node = nodes.iter().max_by_key(|node| node.keys.len()).ok_or(Error::Protocol)?;
        node.check_history(true).await?;
        // A switch to the key that is in use changes nothing.
        let service_key = *node.keys.last().ok_or(Error::Protocol)?;
        let mut rotated = None;
        // The one that made the switch answers when the records under the old key are gone.
        for node in nodes.iter().filter(|other| other.keys == node.keys) {
            let step = Rotate::Switch { service_key, now: 0, overlap_until: 0 };
            rotated = Some(node.step(step).await?);
        }
        Ok(Rotation { skipped, ..Rotation::of(service_key, rotated.ok_or(Error::Protocol)?) })
    }

    /// The enclaves that answer, and the addresses that are skipped.
    async fn reach_nodes(
        &self,
        system: &str,
        options: &RotateOptions,
    ) -> Result<(Vec<Node>, Vec<String>), Error> {
        let section = self.profile.description.system(system)?;
        let profiles = match &options.address {
            _ if !section.keeps_state() => {
                let reason = format!("`{system}` keeps no state, and has new keys at each start");
                return Err(Refusal::invalid(reason).into());
            }
            Some(_) if !section.more_addresses.is_empty() => {
                let reason =
                    format!("`{system}` has several addresses; correct them in cloister.toml");
                return Err(Refusal::invalid(reason).into());
            }
            Some(address) => vec![self.profile().with_address(system, address)?],
            None => self.profile.nodes(system)?,
        };
        let (mut nodes, mut away) = (Vec::new(), Vec::new());
        for profile in profiles {
            let address = profile.address(system).to_owned();
            match Node::reach(profile, system).await {
                Ok(node) => nodes.push(node),
                Err(error @ Error::Unreachable { .. }) => away.push((address, error)),
                Err(error) => return Err(stopped(&address, false)(error)),
            }
        }
        if (nodes.is_empty() || !options.skip_unreachable)
            && let Some((address, error)) = away.pop()
        {
            return Err(stopped(&address, false)(error));
        }
        Ok((nodes, away.into_iter().map(|(address, _)| address).collect()))
    }
}

impl Rotation {
    fn of(service_key: Bytes32, rotated: Rotated) -> Self {
        let Rotated { generation, overlap_until, has_old_witness, secrets } = rotated;
        Self {
            generation,
            service_key,
            ca_overlap_until: overlap_until,
            secrets_to_replace: secrets,
            skipped: Vec::new(),
            has_old_witness,
        }
    }
}
