//! The runtime of every Cloister service. **Trusted:** it runs inside the enclave.
//!
//! Implement [`Service`], and the runtime puts attested TLS, grants, a sealed log, recovery and
//! rollback protection around it. The same crate then runs in an SGX enclave, or unprotected on the
//! `native` backend of `cloister-host`. The tutorial in the repository's `docs/` builds one.
//!
//! - **To write a service,** use the items at the top level, [`capabilities`], [`cow`] and [`codec`].
//! - **To run one,** a host uses [`hosting`], [`platform`] and [`configuration`].
//! - **To call one,** a client uses [`protocol`] and [`tls`], and for the owner's and the share
//!   holders' tasks [`approval`], [`change`] and [`recovery`].

#![no_std]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

extern crate alloc;

// The layers, from the top. Each imports only from those below it.

// Starting, serving, joining and recovering.
mod lifecycle;

// What the author of a service sees: `Service`, `Outbox` and the capabilities.
mod service;

// TLS, admission by grant, frames, HTTP and outbound connections.
mod network;

// The sealed log, snapshots, the witness and replicas.
mod state;

// The attested configuration, the root key and its recovery kit.
mod identity;

// The reasons for which an enclave stops.
mod failure;

// SGX, and its native stand-in.
pub mod platform;

// Encodings, frames and refusals.
mod wire;

// Copy-on-write collections.
pub mod cow;

pub use cloister_attest::{Grant, names, normalise_name};
pub use identity::{
    approval,
    change::{self, Effect},
    configuration, recovery,
    settings::Settings,
};
pub use network::{
    http::{self, request::HttpRequest},
    peer::{Call, Peer},
    tls,
};
pub use platform::heap;
pub use service::{
    capabilities,
    definition::{Answer, Capabilities, Service},
    outbox::Outbox,
};
pub use state::witness;
pub use wire::{
    codec, protocol,
    refusal::{Refusal, RefusalKind},
    report::Tally,
};

/// What a host needs to run a service: the [`Runtime`](hosting::Runtime) around it, and the checks
/// of its configuration. `cloister-host` does the rest.
pub mod hosting {
    pub use cloister_boundary::Enclave;

    pub use crate::{
        lifecycle::runtime::Runtime,
        network::peer::SOURCE_BITS,
        service::changes::{check, check_change},
    };
}
