//! Group keys that their administrators cannot read. This crate is the part outside the enclave: the
//! clients run on their users' own machines, and [`serve`] runs on the untrusted host.
//!
//! An [`Admin`] says who is in a group. An enclave makes the group's keys, and publishes them to a
//! store under identity-based broadcast encryption. A [`Member`] encrypts with the newest key, and
//! decrypts from the store alone. An [`Auditor`] checks who is in a group, and who put them there.
//! All three need a tokio runtime.
//!
//! ```no_run
//! use cloister_group::{Admin, GroupOptions, HeadFrom, Member, Profile};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let mut admin = Admin::new(&Profile::load("admin.profile")?);
//! admin.create("design", ["alice", "bob"], &GroupOptions::default()).await?;
//!
//! let mut alice = Member::new(&Profile::load("alice.profile")?)?;
//! let mut file = Vec::new();
//! alice.key("design", HeadFrom::Service).await?.encrypt(&b"the plan"[..], &mut file)?;
//!
//! let mut bob = Member::new(&Profile::load("bob.profile")?)?;
//! bob.decrypt(&file[..], std::io::stdout()).await?;
//! # Ok(()) }
//! ```
//!
//! [`serve`] and [`sandbox`] run the service in your own process.

#![forbid(unsafe_code)]

mod admin;
mod auditor;
mod backup;
mod error;
mod file;
mod folder;
mod hosting;
mod keyring;
mod member;
mod metadata;
mod reencrypt;
pub mod trace;

pub use admin::{Admin, GroupOptions, Outcome, Synced};
pub use auditor::{Action, Auditor, GroupListing, LogEntry};
pub use cloister_client::{Difference, Profile, Refusal, RefusalKind, SyncOptions, SyncRefusal};
pub use cloister_group_enclave::protocol::{ADAPTIVE, ADMIN, MEMBER};
pub use error::Error;
pub use file::GroupKey;
pub use hosting::{sandbox, serve, system};
pub use member::Member;
pub use metadata::HeadFrom;
pub use reencrypt::{Reencrypted, files_under};

const SYSTEM: &str = <cloister_group_enclave::KeyService as cloister_runtime::Service>::SYSTEM;

type Session = cloister_client::Session<cloister_group_enclave::KeyService>;

fn random<const N: usize>() -> Result<[u8; N], Error> {
    cloister_seal::random().map_err(Error::Seal)
}
