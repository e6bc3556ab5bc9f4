//! Signatures by the service's attested key, and secrets that need not be stored.
//!
//! Both come from the root key, so they survive restarts, upgrades and recovery, and are the same in
//! every replica. A client finds the service key in the certificate that it has attested, and checks
//! a signature with [`is_signed`].
//!
//! A rotation replaces the root key, and so begins a new *generation* of both. Seal with
//! [`Keys::present_secret`], keep the [generation](Keys::generation) beside the ciphertext, and open
//! with [`Keys::secret_of`]. The generation can rise between any two calls of the service, and
//! [`Service::poll`](crate::Service::poll) follows when it has. Whoever has an old root key can
//! forge whatever that generation signed or sealed.
//!
//! ```
//! use cloister_runtime::{capabilities::keys::is_signed, codec};
//! # use cloister_runtime::{Answer, Outbox, Peer, Refusal, Service, Settings};
//!
//! const RECEIPT: &str = "notary receipt 1";
//!
//! #[derive(Default)]
//! struct Notary;
//!
//! impl Service for Notary {
//! #   const SYSTEM: &'static str = "notary";
//!     type Request = Vec<u8>;
//!     type Reply = (u64, Vec<u8>);
//! #   type Change = ();
//!
//!     fn handle(&mut self, from: &Peer, document: Vec<u8>, out: &mut Outbox<Self>)
//!         -> Result<Answer<Self::Reply>, Refusal>
//!     {
//!         from.grant("client")?;
//!         let now_ms = out.now_ms();
//!         let signature = out.keys().sign(RECEIPT, &codec::encode(&(now_ms, document)));
//!         Ok(Answer::Now((now_ms, signature)))
//!     }
//! #   fn new(_: &Settings) -> Result<Self, Refusal> { Ok(Self::default()) }
//! #   fn apply(&mut self, (): ()) {}
//! #   fn snapshot(&self) -> impl Iterator<Item = ()> { None.into_iter() }
//! }
//!
//! // Anyone who knows the service key can check a receipt.
//! fn is_genuine(key: &cloister_seal::Bytes32, document: &[u8], receipt: (u64, &[u8])) -> bool {
//!     is_signed(key, RECEIPT, &codec::encode(&(receipt.0, document)), receipt.1)
//! }
//! ```

use alloc::{format, vec::Vec};

use cloister_seal::{Bytes32, Key};

pub use crate::identity::succession::{MAX_ROTATIONS, Succession, is_signed};
use crate::{service::outbox::Outbox, state::journal::Journal};

/// The keys of a service, from [`Outbox::keys`].
#[derive(Clone, Copy)]
pub struct Keys<'a>(&'a Journal);

impl<S> Outbox<'_, S> {
    /// Signs and derives secrets. See [`keys`](crate::capabilities::keys).
    pub fn keys(&self) -> Keys<'_> {
        Keys(self.journal)
    }
}

impl<'a> Keys<'a> {
    /// How often the root key has been rotated.
    pub fn generation(self) -> u32 {
        self.0.root().generation()
    }

    /// The public Ed25519 key that the certificate attests, and that checks signatures.
    pub fn service_key(self) -> Bytes32 {
        self.0.root().service_key()
    }

    /// The service key of each generation.
    pub fn succession(self) -> &'a Succession {
        self.0.root().succession()
    }

    /// Signs `message`. The signature is valid only for the same `purpose`.
    ///
    /// The runtime signs with this key too, for purposes that begin with `cloister`. So `purpose`
    /// must be a constant of the service, and never text that a client chooses.
    pub fn sign(self, purpose: &str, message: &[u8]) -> Vec<u8> {
        self.0.root().sign(purpose, message)
    }

    /// Like [`sign`](Self::sign), with the key of this or an earlier generation.
    pub fn sign_as(self, generation: u32, purpose: &str, message: &[u8]) -> Option<Vec<u8>> {
        self.0.root().sign_as(generation, purpose, message)
    }

    /// A 256-bit secret that is the same whenever `purpose` is, until the next rotation.
    pub fn present_secret(self, purpose: &str) -> Key {
        derive(self.0.root().key(), purpose)
    }

    /// What [`present_secret`](Self::present_secret) gave in this or an earlier generation.
    pub fn secret_of(self, generation: u32, purpose: &str) -> Option<Key> {
        self.0.root().key_of(generation).map(|key| derive(key, purpose))
    }

    /// A 256-bit secret that is the same for the service's whole life. No rotation replaces it, so it
    /// suits names that must last, and not data that must stay secret after a break.
    pub fn secret(self, purpose: &str) -> Key {
        let root = self.0.root();
        derive(root.key_of(0).unwrap_or(root.key()), purpose)
    }

    /// Like [`secret_of`](Self::secret_of), but also for a generation that is only prepared here.
    /// Another enclave of a [`cluster`](super::cluster) may have switched to that already. Use it
    /// only to open what such an enclave has sealed.
    pub fn cluster_secret_of(self, generation: u32, purpose: &str) -> Option<Key> {
        let root = self.0.next_root().filter(|_| self.0.is_next_open).unwrap_or(self.0.root());
        root.key_of(generation).map(|key| derive(key, purpose))
    }
}

fn derive(root: &Key, purpose: &str) -> Key {
    Key::derive(root.expose(), &format!("cloister secret 1 {purpose}"))
}
