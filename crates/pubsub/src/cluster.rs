//! Makes a deployment's router a cluster of routers on NATS JetStream.

use std::time::Duration;

use cloister_client::{
    Deployment,
    description::{Nats, REMOVED},
};
use cloister_pubsub_enclave::settings::{RETENTION, RETENTION_SIZE, RouterSettings};
use cloister_runtime::{Settings, configuration::ROUTER};

use crate::session::SYSTEM;

/// What a cluster is to be. Where one exists, what is left out stays as it is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClusterOptions {
    /// Where clients reach each router, as `HOST:PORT`. Their order numbers them from 1, so a router
    /// that is removed leaves [`REMOVED`] in its place.
    pub routers: Vec<String>,
    /// The server with JetStream, as `nats://HOST:PORT`. A new cluster needs it.
    pub nats: Option<String>,
    /// How long a subscriber may be away. By default it is the setting `retention`.
    pub retention: Option<Duration>,
}

/// Why a cluster cannot be set up or served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The deployment cannot be read or changed so.
    #[error(transparent)]
    Deployment(#[from] cloister_client::Error),
    /// This build lacks the feature `nats`.
    #[error(
        "a cluster needs NATS, which this build lacks; install it with `cargo install --locked --path . --features nats`"
    )]
    NotBuilt,
    /// A new cluster was given no NATS server.
    #[error("a new cluster needs --nats nats://HOST:PORT")]
    NatsMissing,
    /// NATS has no such address, cannot be reached, or refuses.
    #[cfg(feature = "nats")]
    #[error(transparent)]
    Nats(#[from] cloister_nats::Error),
    /// A setting has a value that the router would refuse.
    #[error(transparent)]
    Setting(#[from] crate::Refusal),
    /// A retention was given, and the attested settings have one.
    #[error(
        "the retention is an attested setting here; change it with `cloister config propose --set pubsub.retention=…`"
    )]
    RetentionIsSetting,
    /// Two routers were given this address.
    #[error("two routers cannot share {0}")]
    SharedAddress(String),
    /// `cloister.toml` has a cluster's setting without its stream, or the reverse.
    #[error(
        "cloister.toml describes a cluster only in part; run `cloister pubsub cluster` with --nats, and give each server the new file"
    )]
    Incomplete,
}

/// Writes the cluster into `cloister.toml`, and returns its retention. Call it again to add routers
/// at the end, to remove one, or to change an address or the retention.
///
/// Being a cluster is attested. So a router that has state or grants stays single until a change of
/// its configuration sets `router` to 1; it then takes its inboxes and messages along.
///
/// ```no_run
/// use cloister_pubsub::cluster::{ClusterOptions, configure};
///
/// let mut options = ClusterOptions::default();
/// options.routers = vec!["10.0.0.1:7400".into(), "10.0.0.2:7400".into()];
/// options.nats = Some("nats://10.0.0.3:4222".into());
/// configure(&mut cloister_client::Deployment::load(".")?, &options)?;
/// # Ok::<(), cloister_pubsub::cluster::Error>(())
/// ```
pub fn configure(deployment: &mut Deployment, options: &ClusterOptions) -> Result<Duration, Error> {
    let section = deployment.description().system(SYSTEM)?.clone();
    let url = options.nats.clone().or(section.nats.as_ref().map(|nats| nats.url.clone()));
    let url = url.ok_or(Error::NatsMissing)?;
    check_url(&url)?;
    let is_new = deployment.description().router(SYSTEM).is_none();
    let has_grants = deployment.dir().join("grants.log").metadata().is_ok_and(|log| log.len() > 0);
    let is_in_use = has_grants || deployment.state_dir(SYSTEM).exists();
    for (index, address) in options.routers.iter().enumerate() {
        if address != REMOVED && options.routers[..index].contains(address) {
            return Err(Error::SharedAddress(address.clone()));
        }
    }
    let earlier = section.nats.map(|nats| Duration::from_secs(nats.retention_seconds));
    let settings = deployment.description().configuration(SYSTEM)?.settings;
    let attested = Duration::from_secs(RouterSettings::parse(&settings)?.retention_seconds);
    let retention = match settings.get(RETENTION) {
        Some(_) if options.retention.is_some() => return Err(Error::RetentionIsSetting),
        Some(_) => attested,
        None => options.retention.or(earlier).unwrap_or(attested),
    };
    deployment.set_addresses(SYSTEM, &options.routers)?;
    deployment.edit(SYSTEM, "nats", &Nats { url, retention_seconds: retention.as_secs() })?;
    if is_new && !is_in_use && deployment.description().history(SYSTEM)?.changes().is_empty() {
        let settings: Settings = section.settings.iter().chain([(ROUTER, "1")]).collect();
        deployment.edit(SYSTEM, "settings", &settings)?;
    }
    Ok(retention)
}

/// A cluster's stream.
#[derive(Clone, PartialEq)]
pub(crate) struct SharedLog {
    pub url: String,
    /// The name that all routers give it.
    pub name: String,
    pub age: Duration,
    pub bytes: u64,
    /// Whether `bytes` is a setting, and not the default.
    pub is_size_set: bool,
}

impl SharedLog {
    /// `None` for a single router.
    pub fn of(deployment: &Deployment) -> Result<Option<Self>, Error> {
        let description = deployment.description();
        let configuration = description.configuration(SYSTEM)?;
        let first = configuration.cluster().find(|node| node.router() == Some(1));
        let Some(first) = first else { return Ok(None) };
        let nats = description.system(SYSTEM)?.nats.as_ref();
        let nats = nats.filter(|nats| nats.retention_seconds > 0).ok_or(Error::Incomplete)?;
        check_url(&nats.url)?;
        let settings = RouterSettings::parse(&configuration.settings)?;
        let is_attested = configuration.settings.get(RETENTION).is_some();
        let seconds = if is_attested { settings.retention_seconds } else { nats.retention_seconds };
        Ok(Some(Self {
            url: nats.url.clone(),
            name: format!("pubsub-{:.16}", first.lineage()),
            age: Duration::from_secs(seconds),
            bytes: settings.retention_bytes,
            is_size_set: configuration.settings.get(RETENTION_SIZE).is_some(),
        }))
    }
}

#[cfg(feature = "nats")]
fn check_url(url: &str) -> Result<(), Error> {
    url.parse::<cloister_nats::Address>().map(drop).map_err(|error| Error::Nats(error.into()))
}

#[cfg(not(feature = "nats"))]
fn check_url(_: &str) -> Result<(), Error> {
    Err(Error::NotBuilt)
}
