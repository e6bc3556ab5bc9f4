//! What can be wrong with a deployment's description, or with a question about it.

use cloister_runtime::configuration::{MAX_ROUTERS, ROUTER};

/// Why a deployment cannot be as described, or lacks what was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum DeploymentError {
    /// It has no system of this name.
    #[error("the deployment has no system `{name}`; it has {}", known.join(", "))]
    UnknownSystem { name: String, known: Vec<String> },
    /// No system can have this name.
    #[error("`{0}` cannot name a system: use up to 32 of a-z, 0-9, `-` and `_`")]
    SystemName(String),
    /// This was given as a new share holder's key, and has no ML-KEM part.
    #[error(
        "{0} is only a fingerprint, or a key that a quantum computer could break; a new share holder must give \
         the whole public key from `cloister state keygen` of this release"
    )]
    ShortHolderKey(String),
    /// It names no object store.
    #[error(
        "no store is named; add `store = \"FOLDER\"` or `store = \"s3://BUCKET\"` at the top of the file"
    )]
    NoStore,
    /// This text is not a host.
    #[error("`{0}` is not a host name or an IP address; give it without scheme or port")]
    Host(String),
    /// This first port is 0, or too high.
    #[error("port {0} leaves no room for each system's ten ports")]
    Port(u16),
    /// This text is not an address.
    #[error("`{0}` is not an address: write HOST:PORT or https://HOST:PORT")]
    Address(String),
    /// A system was given no address.
    #[error("give at least one address")]
    NoAddress,
    /// A system was given too many.
    #[error("`{system}` may have at most {MAX_ROUTERS} addresses")]
    TooManyAddresses { system: String },
    /// A system has fewer replicas or routers than `number`.
    #[error("`{system}` has no address {number}: it lists {count}")]
    UnknownNode { system: String, number: usize, count: usize },
    /// The router with this number is no longer part of its cluster.
    #[error("router {0} has been removed from the cluster")]
    RemovedRouter(usize),
    /// A cluster's file is written for another router than the first.
    #[error("the setting `{ROUTER}` must be 1; each server gives its own number with --router")]
    RouterSetting,
    /// A cluster has one epoch for all its routers.
    #[error("each router of a cluster has its own epoch, in `epochs`")]
    ClusterEpoch,
    /// A change does not follow what comes before it.
    #[error(
        "the changes of `{system}` do not follow from its first configuration, so something attested was edited by hand; \
         undo that, and use `cloister config propose`"
    )]
    BrokenHistory {
        /// The system.
        system: String,
    },
    /// A trust policy states the hash of the configuration.
    #[error(
        "remove `configuration` from the trust policy of `{system}`: the hash follows from this file"
    )]
    ConfigurationInPolicy { system: String },
    /// No enclave would start with the attested fields, for this reason.
    #[error("{0}")]
    Configuration(&'static str),
}
