//! The service that makes group keys and shows them to no administrator. **Trusted:** it runs inside
//! the enclave.
//!
//! Clients and the host speak its [`protocol`], and members read the [`metadata`] that it publishes.
//! `cloister-group` does both.

#![no_std]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

extern crate alloc;

mod edits;
mod enrolling;
mod erasing;
mod group;
mod https;
mod job;
mod lapsing;
pub mod limits;
mod listing;
mod merge;
pub mod metadata;
pub mod names;
mod plan;
pub mod protocol;
mod publishing;
mod queue;
mod service;
mod sizing;
mod spellings;
mod state;
#[cfg(test)]
mod tests;

pub use service::KeyService;

cloister_runtime::enclave!(KeyService);
