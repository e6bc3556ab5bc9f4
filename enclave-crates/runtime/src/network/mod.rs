//! An enclave's connections: TLS, admission by grant, frames and HTTP, outbound connections, and the
//! channel to the host's own code.

pub mod admission;
mod arrivals;
mod connection;
pub mod connections;
pub mod framing;
pub mod host_channel;
pub mod http;
mod key_exchange;
pub mod offer;
pub mod outbound;
mod own_protocol;
pub mod peer;
mod queue;
mod replica;
pub mod requests;
mod session;
pub mod statement;
pub mod tls;
