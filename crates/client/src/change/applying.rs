//! Takes an approved change to every service that it concerns, and records it in `cloister.toml`.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use cloister_runtime::{
    Refusal,
    change::{Change, Edit},
    codec::encode,
    configuration::Configuration,
    protocol::{Control, MAX_ANONYMOUS_FRAME},
};

use tracing::warn;

use super::{
    error::ChangeError,
    proposal::{Proposal, ProposedChange},
};
use crate::{
    connection::Connection,
    deployment::{CONFIGURATION_FILE, Deployment, OWNER_KEY},
    error::Error,
    files::{self, Access},
    handshake::attest_node,
    known_changes::KnownChanges,
    next_key::prepare_for_change,
    owner::Owner,
    profile::Profile,
    retry::Backoff,
    seen::SeenServices,
};

/// How long a service may take from logging a change to attesting it.
const PATIENCE: Duration = Duration::from_secs(30);

/// How [`Proposal::apply`] treats each system.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ApplyOptions {
    /// Systems that do not run. The change is only recorded for them.
    pub deferred: Vec<String>,
}

/// What became of a change in one system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Applied {
    /// The running service attests it, and has it in its log.
    InForce,
    /// It is in `cloister.toml`. The service takes it when it starts with that file, or when the
    /// change is applied again.
    Deferred,
    /// The system keeps no state. Its enclaves take the change from the profiles issued from now on.
    InProfiles,
}

impl Proposal {
    /// Puts the change in force in each system, and records it in the folder's `cloister.toml`.
    /// The signatures are all the authority that this needs, and repeating it is harmless.
    ///
    /// A system that has never been used, and does not answer, is [deferred](Applied::Deferred).
    /// After any other failure the rest still get the change, and [`ChangeError::NotApplied`] names
    /// those that did not.
    pub async fn apply(
        &self,
        deployment: &mut Deployment,
        options: &ApplyOptions,
    ) -> Result<Vec<(String, Applied)>, ChangeError> {
        self.check_against(&deployment.description)?;
        for name in &options.deferred {
            deployment.description.system(name)?;
        }
        let approved = |ProposedChange { before, change }: ProposedChange<'_>| {
            let system = before.system.clone();
            before.after(change).map_err(ChangeError::refused(&system))
        };
        let targets = self.parts()?.into_iter().map(approved).collect::<Result<Vec<_>, _>>()?;
        let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
        for target in targets {
            let system = &target.system;
            let outcome = if !deployment.description.system(system)?.keeps_state() {
                Applied::InProfiles
            } else if options.deferred.contains(system) {
                Applied::Deferred
            } else {
                let mut failed = deliver(deployment, deployment.observer(), &target).await?;
                if let Some((_, refusal)) = failed.iter().find(|(_, error)| refuses_platform(error))
                {
                    warn!("{refusal}; a change is no secret, so it is sent all the same");
                    failed = deliver(deployment, on_every_platform(deployment), &target).await?;
                }
                let is_away = |(_, error): &(_, Error)| matches!(error, Error::Unreachable { .. });
                if failed.is_empty() {
                    Applied::InForce
                } else if failed.iter().all(is_away) && is_unused(deployment, system)? {
                    Applied::Deferred
                } else {
                    failures.extend(failed);
                    continue;
                }
            };
            record(deployment, &target)?;
            outcomes.push((target.system, outcome));
        }
        if !failures.is_empty() {
            outcomes.retain(|(_, outcome)| *outcome == Applied::InForce);
            let applied = outcomes.into_iter().map(|(system, _)| system).collect();
            return Err(ChangeError::NotApplied { applied, failures });
        }
        self.record_systems(deployment)?;
        Ok(outcomes)
    }

    /// Adds and removes the sections of systems, unless a later change may have undone that.
    fn record_systems(&self, deployment: &mut Deployment) -> Result<(), Error> {
        let (own, path) = (&deployment.description, deployment.dir().join(CONFIGURATION_FILE));
        let is_last = |(system, change): (&String, &Change)| {
            own.history(system).is_ok_and(|known| known.last_change() == change.digest())
        };
        if !self.changes.iter().all(is_last) {
            return Ok(());
        }
        let added = self.added.iter().filter(|(name, _)| !own.systems.contains_key(*name));
        for (name, section) in added {
            if own.store.is_none() && self.deployment.store.is_some() {
                files::set(&path, &[], "store", self.deployment.store.as_ref(), Access::Public)?;
            }
            files::set(&path, &["systems"], name, Some(section), Access::Public)?;
        }
        for edit in self.edits() {
            if let Edit::RemoveSystem(name) = edit {
                files::set(&path, &["systems"], name, None::<&()>, Access::Public)?;
            }
        }
        Deployment::load(deployment.dir()).map(|loaded| *deployment = loaded)
    }
}

impl Deployment {
    /// Connects with no grant, and remembers what it sees where the folder's owner or holder would.
    pub fn observer(&self) -> Profile {
        let file = self.dir().join(CONFIGURATION_FILE);
        let has_owner = self.dir().join(OWNER_KEY).exists();
        let seen =
            SeenServices::beside(&if has_owner { self.dir().join("owner") } else { file.clone() });
        let mut profile = Profile::new(self.description.clone(), seen);
        profile.path = Some(file);
        profile
    }
}

fn refuses_platform(error: &Error) -> bool {
    matches!(error, Error::Untrusted { rejection, .. } if rejection.is_of_platform())
}

/// Connects to a platform that the policy refuses. Nothing that it says is remembered.
fn on_every_platform(deployment: &Deployment) -> Profile {
    let mut description = deployment.description.clone();
    description.allows_every_platform = true;
    Profile::new(description, SeenServices::default())
}

/// Whether the owner, whose folder this is, has neither seen `system` nor granted any of its roles.
fn is_unused(deployment: &Deployment, system: &str) -> Result<bool, Error> {
    let serves = |role: &String| deployment.systems_with_role(role).any(|name| name == system);
    Ok(deployment.dir().join(OWNER_KEY).exists()
        && !deployment.state_dir(system).exists()
        && deployment.observer().service_key(system)?.is_none()
        && !deployment.grants()?.iter().any(|grant| grant.roles.iter().any(serves)))
}

/// Writes the history of `target` to `cloister.toml`, and has new profiles trust its platforms.
fn record(deployment: &mut Deployment, target: &Configuration) -> Result<(), Error> {
    let (system, known) = (&target.system, deployment.description.history(&target.system)?);
    if known.changes().len() > target.changes().len() {
        return deployment.edit(system, "changes", &known.changes());
    }
    let edits = target.changes().last().map_or(&[][..], |change| &change.edits);
    if edits.iter().any(|edit| matches!(edit, Edit::Platforms { .. })) {
        let mut trust = deployment.description.system(system)?.trust.clone();
        let platforms = target.platforms();
        (trust.statuses, trust.advisories) = (platforms.statuses, platforms.advisories);
        deployment.edit(system, "trust", &trust)?;
    }
    deployment.edit(system, "changes", &target.changes())
}

/// Brings every address of a system to `target`, and returns the places where that failed.
async fn deliver(
    deployment: &Deployment,
    mut profile: Profile,
    target: &Configuration,
) -> Result<Vec<(String, Error)>, Error> {
    let system = &target.system;
    // A large change needs the owner's grant. A service may have missed an earlier one.
    let is_large = |change| encode(change).len() + 64 > MAX_ANONYMOUS_FRAME;
    if target.changes().iter().any(is_large) {
        match Owner::load(deployment.dir()) {
            Ok(owner) => profile.credentials = owner.profile().credentials,
            Err(error) if target.changes().last().is_some_and(is_large) => return Err(error),
            Err(_) => {}
        }
    }
    let (mut nodes, is_cluster) = (profile.nodes(system)?, profile.router(system).is_some());
    let (count, mut failures) = (nodes.len(), Vec::new());
    for node in &mut nodes {
        // The service may lack changes that are known here, so the profile must begin with none.
        Arc::make_mut(&mut node.description).system_mut(system)?.changes.clear();
        (node.changes, node.path) = (KnownChanges::quiet(), None);
    }
    let everywhere = if is_cluster { format!("{system} (all routers)") } else { system.clone() };
    let has_new_key = match prepare_for_change(&mut nodes, target).await {
        Ok(has_new_key) => has_new_key,
        Err(error) => return Ok(vec![(everywhere, error)]),
    };
    for (index, node) in nodes.iter().enumerate() {
        let Err(error) = deliver_to(node, target).await else { continue };
        // Until the router that made the key has the change, the next try may make another key.
        if is_cluster && has_new_key && index == 0 {
            let attested = attest_node(node, system).await;
            if !attested.is_ok_and(|attested| attested.configuration.extends(target)) {
                return Ok(vec![(everywhere, error)]);
            }
        }
        let router = node.router(system).map(|router| format!("{system} (router {router})"));
        failures.push((router.unwrap_or(system.clone()), error));
    }
    // A replica that is away finds the change in the shared log.
    if !is_cluster && failures.len() < count {
        failures.retain(|(_, error)| !error.is_transient());
    }
    Ok(failures)
}

async fn deliver_to(node: &Profile, target: &Configuration) -> Result<(), Error> {
    let mut backoff =
        Backoff::new(Duration::from_millis(5), Duration::from_millis(500)).with_patience(PATIENCE);
    let mut has_sent = false;
    loop {
        let error = match send_next(node, target, &mut has_sent).await {
            Ok(true) => return Ok(()),
            Ok(false) => Refusal::unavailable(
                "the service has logged the change, but does not attest it yet",
            )
            .into(),
            Err(error) => error,
        };
        // A service ends its connections when it has changed, but goes on listening.
        let is_down = matches!(&error, Error::Unreachable { cause, .. } if cause.kind() == ErrorKind::ConnectionRefused);
        // A router switches before it attests the change, so one that has not will never by itself.
        let is_down = is_down
            || matches!(error, Error::Superseded { .. }) && node.router(&target.system).is_some();
        match backoff.next_pause().filter(|_| has_sent && error.is_transient() && !is_down) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return Err(error),
        }
    }
}

/// Says whether the service attests `target`. If not, it is sent the first change that it lacks.
async fn send_next(
    node: &Profile,
    target: &Configuration,
    has_sent: &mut bool,
) -> Result<bool, Error> {
    let attested = attest_node(node, &target.system).await?;
    let present = attested.configuration.clone();
    let connection = match attested.check_history(node).await {
        // Another router or replica has the change and its new key already. This one is yet to follow.
        Err(Error::Superseded { .. }) if !present.extends(target) => {
            Connection::to_waiting(attest_node(node, &target.system).await?)
        }
        outcome => outcome?,
    };
    if present.extends(target) {
        // A router that has restarted since it got the change's key attests the change, and does not serve.
        let is_keyed = node.router(&target.system).is_some() && target.last_exposure() > 0;
        if let Some(last) = target.changes().last().filter(|_| is_keyed) {
            connection.control::<()>(Control::Change(encode(last).into())).await?;
        }
        return Ok(true);
    }
    let next = target.changes().get(present.changes().len()).filter(|_| target.extends(&present));
    let next =
        next.ok_or_else(|| Refusal::conflict(ChangeError::Overtaken(present.system).to_string()))?;
    *has_sent = true;
    connection.control::<()>(Control::Change(encode(next).into())).await.map(|()| false)
}
