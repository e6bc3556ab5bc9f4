//! Gives every replica or router of a service the next root key, before any of them uses it.
//!
//! Replicas share a log, which settles whose key counts. Routers do not, so a new key needs them all:
//! one that is away may be using the key of an earlier try, and the cluster would then have two.

use cloister_attest::PublicKey;
use cloister_runtime::{
    approval::Approval,
    codec::encode,
    configuration::Configuration,
    protocol::{Control, Rotate},
};
use cloister_seal::Bytes32;
use serde::de::DeserializeOwned;

use crate::{
    clock::now, connection::Connection, error::Error, handshake::attest_node, profile::Profile,
};

/// One enclave of a service. Its history is not checked here, since it may lack a key that has been
/// seen at another. It takes the next key only if that follows its own.
pub(crate) struct Node {
    pub profile: Profile,
    pub configuration: Configuration,
    /// The service keys that it has had, oldest first.
    pub keys: Vec<Bytes32>,
    connection: Connection,
}

impl Node {
    pub async fn reach(profile: Profile, system: &str) -> Result<Self, Error> {
        let attested = attest_node(&profile, system).await?;
        let (configuration, connection) =
            (attested.configuration.clone(), Connection::to_waiting(attested));
        Ok(Self { keys: connection.attested_keys().await?, profile, configuration, connection })
    }

    pub fn address(&self) -> &str {
        self.profile.address(&self.configuration.system)
    }

    /// Checks it as any client would, and has the profile remember its keys.
    pub async fn check_history(&self, has_switched: bool) -> Result<(), Error> {
        let checked = Connection::to_system(&self.profile, &self.configuration.system).await;
        checked.map(drop).map_err(stopped(self.address(), has_switched))
    }

    pub async fn step<R: DeserializeOwned>(&self, step: Rotate) -> Result<R, Error> {
        let has_switched = matches!(step, Rotate::Switch { .. });
        self.connection
            .control(Control::Rotate(step))
            .await
            .map_err(stopped(self.address(), has_switched))
    }
}

/// Has one of the `nodes` make a key and the others fetch it, and returns its service key. The one that
/// made it is then the first. `authorise` encodes each approval.
pub(crate) async fn distribute(
    nodes: &mut [Node],
    prepare: Rotate,
    authorise: impl Fn(Approval) -> Result<Vec<u8>, Error>,
) -> Result<Bytes32, Error> {
    // An unfinished rotation leaves some routers behind. They catch up by taking the next key.
    nodes.sort_by_key(|node| std::cmp::Reverse(node.keys.len()));
    let (first, others) = nodes.split_first().ok_or(Error::Protocol)?;
    for node in nodes.iter().filter(|node| node.keys == first.keys) {
        node.check_history(false).await?;
    }
    let service_key = first.step(prepare).await?;
    for node in others {
        let joiner = node.connection.evidence().public_key().unwrap_or_default();
        let joiner = PublicKey::from_spki(joiner).map_err(|_| Error::Protocol)?;
        let (configuration, at) = (node.configuration.hash(), now().as_secs());
        let approval = authorise(Approval { configuration, service_key, joiner, at })?.into();
        node.step::<()>(Rotate::Fetch { from: first.address().into(), approval }).await?;
    }
    Ok(service_key)
}

/// If the last change of `target` needs a new root key, distributes one among the `profiles`, with that
/// change as the authority. Returns whether it did. The one that must get the change first is then in front.
pub(crate) async fn prepare_for_change(
    profiles: &mut [Profile],
    target: &Configuration,
) -> Result<bool, Error> {
    let (system, count) = (&target.system, target.changes().len());
    let is_cluster = profiles.iter().any(|node| node.router(system).is_some());
    let needs_key = (is_cluster || profiles.len() > 1) && target.last_exposure() == count;
    let Some(change) = target.changes().last().filter(|_| needs_key) else { return Ok(false) };
    let (mut nodes, mut failure) = (Vec::new(), None);
    for profile in &*profiles {
        match Node::reach(profile.clone(), system).await {
            Ok(node) => nodes.push(node),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    if nodes.iter().any(|node| node.configuration.extends(target)) {
        return Ok(false);
    }
    // A replica that fails here fails again when it is sent the change, and is reported then.
    if let Some(failure) = failure.filter(|_| is_cluster) {
        return Err(failure);
    }
    nodes.retain(|node| node.configuration.last_change() == change.previous);
    // A change gives no key to a router that has missed a rotation. That takes the owner.
    let newest = nodes.iter().map(|node| node.keys.len()).max().unwrap_or(0);
    nodes.retain(|node| node.keys.len() == newest || !is_cluster);
    if nodes.is_empty() {
        return Ok(false);
    }
    let prepare = Rotate::Prepare { change: Some(encode(change).into()) };
    distribute(&mut nodes, prepare, |approval| Ok(approval.for_change(change))).await?;
    profiles.sort_by_key(|profile| profile.address(system) != nodes[0].address());
    Ok(true)
}

pub(crate) fn stopped(address: &str, has_switched: bool) -> impl Fn(Error) -> Error {
    move |cause| Error::NotRotated { address: address.into(), has_switched, cause: cause.into() }
}
