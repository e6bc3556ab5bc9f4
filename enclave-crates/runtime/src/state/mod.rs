//! The sealed log: one hash chain of encrypted records, kept fresh by a witness and shared by
//! replicas.
//!
//! A snapshot is appended in pieces, like any other records. Once it is durable and witnessed, all
//! that came before it is dropped, so a log always begins with a whole snapshot.

pub mod authority;
mod chain;
pub mod compaction;
pub mod expiries;
mod following;
pub mod journal;
pub mod machine;
pub mod replay;
mod replica;
mod rotation;
mod runs;
pub mod snapshot;
pub mod witness;
