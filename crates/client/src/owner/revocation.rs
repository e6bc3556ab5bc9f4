//! Takes a revocation to every system and router that could serve the name.

use std::collections::BTreeSet;

use cloister_attest::Grant;
use cloister_runtime::protocol::{ClientFrame, Control};
use tracing::info;

use super::{
    grant_log::GrantLog,
    grantor::{Owner, client_name},
};
use crate::{
    clock::now, connection::Connection, error::Error, grant_refusal::GrantRefusal, profile::Profile,
};

/// Requests that wait together share one commit, and one question to the witness.
const BATCH: usize = 128;

/// A system or router that does not hold a revocation, and why.
type Failure = (String, Error);

impl Owner {
    /// Voids every grant that `name` has had so far, and returns the systems that were told.
    ///
    /// It succeeds only once the revocation is durable in every system of `cloister.toml` that has
    /// one of the name's roles, and in each router of a cluster. Otherwise the rest are still told,
    /// [`Error::NotRevoked`] names those that were not, and it must be called again. The
    /// exception is a system whose [essential role](crate::GrantRules::essential_role) nobody has had.
    pub async fn revoke(&self, name: &str) -> Result<Vec<String>, Error> {
        let systems = self.systems_of(client_name(name)?)?;
        match self.revoke_in(name, &systems, None).await {
            Err(Error::NotRevoked { name, revoked, failures }) => {
                match self.defer(&name, failures)? {
                    failures if failures.is_empty() => Ok(revoked),
                    failures => Err(Error::NotRevoked { name, revoked, failures }),
                }
            }
            outcome => outcome,
        }
    }

    /// Does what [`revoke`](Self::revoke) does, in these systems only.
    ///
    /// With an `address`, a system is looked for there. A cluster's routers are looked for there
    /// if they do not answer where `cloister.toml` says.
    pub async fn revoke_in(
        &self,
        name: &str,
        systems: &[String],
        address: Option<&str>,
    ) -> Result<Vec<String>, Error> {
        let name = client_name(name)?;
        for system in systems {
            self.deployment.description.system(system)?;
        }
        // The intent is durable first, so that no renewal can undo a revocation that is half done.
        let mut log = GrantLog::open(self.deployment.dir())?;
        let issued_us = log.next_time_us(&name, now());
        log.add_revocation(&name, issued_us, systems);
        log.commit()?;

        let request = Control::Revoke { name: name.clone(), issued_us, now: now().as_secs() };
        let (mut revoked, mut failures) = (Vec::new(), Vec::new());
        for system in systems {
            let failed = match self.deployment.description.router(system) {
                Some(_) => self.tell_cluster(system, address, &request).await?,
                None => {
                    let told = tell(&self.profile, system, address, &request).await;
                    told.err().map(|error| (system.clone(), error)).into_iter().collect()
                }
            };
            revoked.extend(failed.is_empty().then(|| system.clone()));
            failures.extend(failed);
        }
        if !revoked.is_empty() {
            let mut log = GrantLog::open(self.deployment.dir())?;
            log.confirm_revocation(&name, issued_us, &revoked);
            log.commit()?;
        }
        if failures.is_empty() {
            Ok(revoked)
        } else {
            Err(Error::NotRevoked { name, revoked, failures })
        }
    }

    /// Goes on with a `system` that went back to an older state, and repeats each revocation in
    /// `grants.log` that concerns it. Grants that were issued after a revocation stay valid,
    /// and are [reported](Self::report_grants) again.
    ///
    /// It accepts the named `epoch`, or with none forgets what the owner has seen of the service.
    /// `profile` is [the owner's](Self::profile). Returns the number of revoked names.
    pub async fn accept(
        &self,
        profile: &mut Profile,
        system: &str,
        epoch: Option<&str>,
    ) -> Result<usize, Error> {
        match epoch {
            Some(name) => profile.accept_epoch(system, name).await?,
            None => profile.forget(system)?,
        }
        let revocations = GrantLog::open(self.deployment.dir())?.revocations(system);
        let nodes = match profile.description.router(system) {
            Some(_) => profile.nodes(system)?,
            None => vec![profile.clone()],
        };
        // A router that fails must not keep the revocations from those after it.
        let mut outcome = Ok(());
        for node in &nodes {
            outcome = outcome.and(tell_all(node, system, &revocations).await);
        }
        outcome.and(self.repeat_reports(profile, system).await).map(|()| revocations.len())
    }

    /// The holders of those `grants` that a system with an independent issuer has revoked. The owner
    /// and the issuer keep a log each, so only that service knows the revocations of both.
    pub(super) async fn revoked_by_either(&self, grants: &[&Grant]) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        for system in self.systems_with_issuer() {
            let serves =
                |role: &String| self.deployment.systems_with_role(role).any(|own| own == system);
            let grants: Vec<_> =
                grants.iter().filter(|held| held.roles.iter().any(serves)).collect();
            if grants.is_empty() {
                continue;
            }
            let connection = Connection::to_system(&self.profile, system).await?;
            for batch in grants.chunks(BATCH) {
                let begin = |grant: &&&Grant| {
                    let (name, issued_us) = (grant.name.clone(), grant.issued_us);
                    let request = Control::IsRevoked { name, issued_us };
                    connection.calls.begin(|number| ClientFrame::Control(number, request), &())
                };
                let calls = batch.iter().map(begin).collect::<Result<Vec<_>, _>>()?;
                for (grant, mut call) in batch.iter().zip(calls) {
                    if call.next::<bool>().await?.ok_or(Error::Protocol)? {
                        names.push(grant.name.clone());
                    }
                }
            }
        }
        Ok(names)
    }

    /// Defers the revocation in each system that is not running and has nothing to protect yet.
    /// Returns the other failures.
    fn defer(&self, name: &str, mut failures: Vec<Failure>) -> Result<Vec<Failure>, Error> {
        // The log is locked, so no grant can come between the check and the entry.
        let mut log = GrantLog::open(self.deployment.dir())?;
        failures.retain(|(system, error)| {
            let is_new = |role: &&str| {
                let grants = log.histories().flat_map(|(_, history)| &history.grants);
                grants.flat_map(|grant| &grant.roles).all(|held| held != role)
            };
            let role = self.rules.get(system).and_then(|rules| rules.essential_role).filter(is_new);
            let (Some(role), Error::Unreachable { .. }) = (role, error) else { return true };
            log.defer_revocation(name, system, role);
            info!("`{system}` is not running and has no {role} yet; it is told when the first is granted");
            false
        });
        log.commit().map(|()| failures)
    }

    /// Delivers the deferred revocations that these roles wait for, to each system that is running.
    pub(super) async fn deliver_deferred(&self, roles: &BTreeSet<&String>) -> Result<(), Error> {
        for (system, revocations) in GrantLog::read(self.deployment.dir())?.deferred(roles) {
            match tell_all(&self.profile, &system, &revocations).await {
                // Issuing then fails, and says why the system is needed.
                Err(Error::Unreachable { .. }) => continue,
                outcome => outcome?,
            }
            let mut log = GrantLog::open(self.deployment.dir())?;
            for (name, issued_us) in revocations {
                log.confirm_revocation(&name, issued_us, std::slice::from_ref(&system));
            }
            log.commit()?;
        }
        Ok(())
    }

    fn systems_with_issuer(&self) -> impl Iterator<Item = &str> {
        let description = &self.deployment.description;
        description
            .systems
            .keys()
            .map(String::as_str)
            .filter(|name| description.issuer(name).is_some())
    }

    /// The systems in which `name` has ever had a role, or may have one from an issuer. Expired
    /// grants count, because a host with no witness can keep them alive.
    fn systems_of(&self, name: String) -> Result<Vec<String>, Error> {
        let log = GrantLog::open(self.deployment.dir())?;
        let Some(history) = log.history(&name).filter(|history| !history.grants.is_empty()) else {
            return Err(GrantRefusal::UnknownName { name }.into());
        };
        let roles = history.grants.iter().flat_map(|grant| &grant.roles);
        let systems = roles.flat_map(|role| self.deployment.systems_with_role(role));
        let systems: BTreeSet<_> = systems.chain(self.systems_with_issuer()).collect();
        if systems.is_empty() {
            return Err(GrantRefusal::NoSystem { name }.into());
        }
        Ok(systems.into_iter().map(String::from).collect())
    }

    async fn tell_cluster(
        &self,
        system: &str,
        address: Option<&str>,
        request: &Control,
    ) -> Result<Vec<Failure>, Error> {
        let (mut told, mut failures) = (Vec::new(), Vec::new());
        for node in self.profile.nodes(system)? {
            let mut outcome = tell(&node, system, None, request).await;
            if outcome.is_err() && address.is_some() {
                outcome = tell(&node, system, address, request).await.or(outcome);
            }
            let router = node.description.router(system).unwrap_or_default();
            match outcome {
                Ok(connection) => told.push(connection),
                Err(error) => failures.push((format!("{system} (router {router})"), error)),
            }
        }
        if !failures.is_empty() {
            // The others learn of it from the stream when they return, unless their host hides it.
            // That is worth waiting for, but is no success.
            let mut outcomes = Vec::new();
            for connection in told {
                outcomes.push(connection.control::<u8>(Control::SyncRevocations).await);
            }
            if let Some(Err(error)) = outcomes.into_iter().reduce(Result::or) {
                failures.push((format!("{system} (its stream)"), error));
            }
        }
        Ok(failures)
    }
}

async fn tell(
    profile: &Profile,
    system: &str,
    address: Option<&str>,
    request: &Control,
) -> Result<Connection, Error> {
    let connection = match address {
        Some(address) => {
            Connection::to_system(&profile.clone().with_address(system, address)?, system).await?
        }
        None => Connection::to_system(profile, system).await?,
    };
    connection.control::<()>(request.clone()).await.map(|()| connection)
}

async fn tell_all(
    profile: &Profile,
    system: &str,
    revocations: &[(String, u64)],
) -> Result<(), Error> {
    let connection = Connection::to_system(profile, system).await?;
    for batch in revocations.chunks(BATCH) {
        let begin = |(name, issued_us): (String, u64)| {
            let request = Control::Revoke { name, issued_us, now: now().as_secs() };
            connection.calls.begin(|number| ClientFrame::Control(number, request), &())
        };
        for mut call in batch.iter().cloned().map(begin).collect::<Result<Vec<_>, _>>()? {
            call.next::<()>().await?;
        }
    }
    Ok(())
}
