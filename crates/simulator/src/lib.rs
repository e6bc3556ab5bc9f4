//! Runs services and their clients under faults, in one thread, where a seed decides everything.
//! **It is for tests only,** on Linux, and protects nothing.
//!
//! The enclave code, the clients, the owner's commands and a system's host code are the real ones. The
//! network, the clocks, the disk, PostgreSQL, JetStream and the object store are models. Time passes
//! only while everything waits, so a minute of time-outs takes a few milliseconds.
//!
//! A test gives [`check`] some seeds and a scenario. The scenario starts a [`Site`], uses it
//! [under faults](Site::under_faults), and asserts what must hold.
//!
//! ```no_run
//! use cloister_simulator::{Session, Site, SiteOptions, System, check, persist};
//!
//! # fn test<Maximum: cloister_runtime::Service<Request = u64, Reply = u64>>() {
//! check(0..100, async || {
//!     let site = Site::start(System::of::<Maximum>(), SiteOptions::default()).await;
//!     let alice = Session::<Maximum>::new(&site.grant("alice", &["member"]));
//!     site.under_faults(persist(async || alice.call(&7).await)).await;
//!     assert_eq!(persist(async || alice.call(&0).await).await, 7);
//! });
//! # }
//! ```
//!
//! Whatever a scenario asserts, a run also fails if anything panics, if a host or a store handles
//! [`SECRET`], or if it has not ended 20 simulated minutes after it began.

mod bucket;
mod disk;
mod events;
mod faults;
mod history;
mod machine;
mod message_log;
mod network;
mod operations;
mod os;
mod process;
mod run;
mod seeds;
mod server;
mod site;
mod storing;
mod witnessing;

pub use cloister_client::Session;
pub use cloister_host::System;
pub use history::History;
pub use run::{SECRET, below, chance, has_faults, note, pause, persist, pick, reach, seed};
pub use seeds::{Report, check};
pub use site::{Site, SiteOptions};
