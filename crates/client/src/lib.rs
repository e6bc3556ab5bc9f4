//! Profiles and attested connections to Cloister services.
//!
//! None of this runs in an enclave. It runs on the machines of clients and owners, who rely on it to
//! check evidence; a host uses it too, to read its deployment and to reach its witness.
//!
//! An [`Owner`] makes a [`Deployment`] and issues a [`Profile`] to each client. A [`Connection`]
//! opened with that profile has checked the enclave's evidence before it sends a byte, and a
//! [`Session`] makes such connections again when they end.
//!
//! ```no_run
//! # use cloister_client::{Connection, Error, Profile};
//! # async fn ask<S: cloister_runtime::Service>(request: S::Request) -> Result<S::Reply, Error> {
//! let profile = Profile::load("alice.profile")?;
//! let connection = Connection::<S>::open(&profile).await?;
//! connection.call(&request).await
//! # }
//! ```

#![forbid(unsafe_code)]

mod calls;
pub mod change;
mod change_words;
mod clock;
mod connection;
mod deployment;
mod deployment_error;
pub mod description;
mod epoch;
mod error;
pub mod files;
mod grant_refusal;
pub mod handshake;
mod holder;
#[cfg(feature = "http")]
mod http;
mod key_file;
mod keyring;
mod keys;
mod known_changes;
mod name_list;
pub mod network;
mod next_key;
mod nodes;
mod owner;
mod passphrase;
mod profile;
mod renewal;
mod renewal_file;
mod retry;
mod seen;
mod session;
mod status;
mod sync;

pub use cloister_attest::{Grant, Rejection, VerifiedEvidence};
pub use cloister_runtime::{Refusal, RefusalKind};
pub use connection::{Connection, Replies};
pub use deployment::{
    CONFIGURATION_FILE, Deployment, InitOptions, OWNER_KEY, SystemOptions, WITNESS_PROFILE,
};
pub use deployment_error::DeploymentError;
pub use description::SystemKind;
pub use error::{Error, PassphraseError};
pub use grant_refusal::GrantRefusal;
pub use holder::{HolderKey, UnlockError};
#[cfg(feature = "http")]
pub use http::http_builder;
pub use key_file::change_passphrase;
pub use keyring::Keyring;
pub use keys::{KeyRequest, certificate_pem};
pub use name_list::{NameListError, read_name, read_name_column, read_names};
pub use owner::{
    GrantOptions, GrantRules, GrantState, IssuedGrant, Owner, ProfileFile, ProfileOptions,
    ProposedGrant, RenewOptions, Renewals, RotateOptions, Rotation,
};
pub use passphrase::Passphrase;
pub use profile::Profile;
pub use renewal_file::accept_renewal;
pub use retry::Backoff;
pub use session::Session;
pub use status::{AttestedNode, NodeStatus};
pub use sync::{Difference, SyncOptions, SyncRefusal};
