//! Keeps a name with one key, so that a second grant in that name cannot read what it owns.
//!
//! Whoever issues grants can issue any name to a key of their own. A service that keeps secrets
//! from them therefore follows one rule:
//!
//! 1. A name belongs to the first key that uses it.
//! 2. Another key gets the name only by a rebinding, in which the service gives it new secrets or a
//!    new account.
//! 3. The key that a rebinding displaced cannot take the name back.
//!
//! The service decides who may ask for a rebinding, and stores each [`Binding`] in its own changes.
//!
//! ```
//! use cloister_runtime::capabilities::binding::{Binding, Claim};
//!
//! // In a service, the keys come from `Peer::key`.
//! let (old, new) = ("old key", "new key");
//! let mut binding = Binding::default();
//! assert_eq!(binding.claim(&old), Claim::Vacant);
//! binding.bind(old);
//! assert_eq!((binding.claim(&old), binding.claim(&new)), (Claim::Holder, Claim::Rival));
//!
//! binding.bind(new);
//! assert_eq!((binding.claim(&old), binding.claim(&new)), (Claim::Displaced, Claim::Holder));
//! ```

use cloister_attest::Grant;
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

pub use crate::network::admission::key_hash;

/// Which key has a name. Its encoding is stable, so a service can store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding<K = Bytes32> {
    /// The key that has the name now.
    pub holder: Option<K>,
    /// The key that lost the name in the last rebinding.
    pub displaced: Option<K>,
    /// When the holder's newest grant was issued, in microseconds since 1970. A service that
    /// [releases](Self::release) names keeps this up to date; others leave it 0.
    pub issued_us: u64,
}

/// What a key is to a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// It has the name.
    Holder,
    /// No key has the name, so the service may bind this one.
    Vacant,
    /// Another key has the name. This one gets it only by a rebinding.
    Rival,
    /// It has lost the name, and the service must refuse it.
    Displaced,
}

impl<K: PartialEq> Binding<K> {
    /// What `key` is to this name.
    pub fn claim(&self, key: &K) -> Claim {
        match &self.holder {
            Some(holder) if holder == key => Claim::Holder,
            _ if self.displaced.as_ref() == Some(key) => Claim::Displaced,
            Some(_) => Claim::Rival,
            None => Claim::Vacant,
        }
    }

    /// Like [`claim`](Self::claim), but a released name is vacant only for a grant that is newer
    /// than its last holder's. So no earlier holder can be the first to use it again.
    pub fn claim_with(&self, key: &K, grant: &Grant) -> Claim {
        match self.claim(key) {
            Claim::Vacant if grant.issued_us <= self.issued_us => Claim::Displaced,
            claim => claim,
        }
    }

    /// Gives the name to `key`, which displaces any other holder.
    pub fn bind(&mut self, key: K) {
        if self.claim(&key) != Claim::Holder {
            self.release();
            self.holder = Some(key);
        }
    }

    /// Displaces the holder before the next one is known.
    pub fn release(&mut self) {
        if let Some(holder) = self.holder.take() {
            self.displaced = Some(holder);
        }
    }
}
