//! The confidential pub/sub router. **Trusted:** it runs inside the enclave.
//!
//! Clients speak its [`protocol`], [`json`] over HTTPS, or MQTT. Its host keeps every publication in a
//! sealed message log. `cloister-pubsub` has the client, and the host code of a cluster.

#![no_std]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

extern crate alloc;

mod audiences;
mod change;
mod delivering;
mod demand;
mod event_id;
pub mod hiring;
mod https;
mod inbox;
pub mod json;
pub mod limits;
mod listeners;
mod listening;
#[allow(missing_docs, reason = "each variant and struct describes its own fields")]
mod log;
mod managing;
mod mqtt;
#[allow(missing_docs, reason = "each variant and struct describes its own fields")]
pub mod pipelines;
#[allow(missing_docs, reason = "each variant and struct describes its own fields")]
pub mod protocol;
mod publishing;
mod queue;
mod recent;
mod registry;
mod router;
mod scope;
mod service;
pub mod settings;
mod shared_clock;

pub use log::place;
pub use recent::Recent;
pub use router::Router;

cloister_runtime::enclave!(Router);
