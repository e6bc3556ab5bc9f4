//! Messages that are signed with the key of a certificate, for parties that share no connection.
//!
//! An enclave signs with the TLS key that its quote attests. Unlike the [service key](super::keys),
//! that key is never stored, so the statement comes from the very enclave that the quote describes. A
//! client signs with the key of its grant, through `Profile::sign`. A statement does not show when it
//! was made, and whoever has seen it can show it again.
//!
//! ```
//! use cloister_attest::Policy;
//! use cloister_runtime::{Outbox, Refusal, Service, capabilities::statement::Statement};
//!
//! fn vouch(order: &[u8], client: &Statement, out: &Outbox<impl Service>) -> Result<Statement, Refusal> {
//!     let grant = out.statements().grant_of(client, "shop order 1", order)?;
//!     out.statements().sign("shop customer 1", grant.name.as_bytes())
//! }
//!
//! fn is_customer(name: &str, shop: &Statement, policy: &Policy, now_ms: u64) -> bool {
//!     shop.evidence(policy, now_ms, "shop customer 1", name.as_bytes()).is_ok()
//! }
//! ```
//!
//! An [`Offer`] is a statement of a fresh public key. Whoever answers it shares keys with that one enclave:
//!
//! ```
//! # use cloister_attest::Policy;
//! # use cloister_runtime::{Outbox, Refusal, Service};
//! # fn agree(out: &Outbox<impl Service>, policy: &Policy) -> Result<(), Refusal> {
//! let (offer, secret) = out.statements().offer("shop stock 1")?;
//! // Elsewhere, with no connection to the enclave:
//! let (answer, theirs) = offer.answer(policy, out.now_ms(), "shop stock 1")?;
//! // In the enclave again:
//! assert_eq!(secret.complete(&answer)?.key("prices").expose(), theirs.key("prices").expose());
//! # Ok(()) }
//! ```

use core::marker::PhantomData;

use cloister_attest::Grant;

pub use crate::network::{
    offer::{Agreement, Offer, OfferSecret},
    statement::Statement,
};
use crate::{
    identity::configuration::Configuration,
    network::{admission::Issuers, tls::Credentials},
    service::{definition::Service, outbox::Outbox},
    wire::refusal::Refusal,
};

/// Makes and checks statements, from [`Outbox::statements`].
pub struct Statements<'a, S> {
    attested: Option<&'a (Credentials, Configuration)>,
    now_ms: u64,
    service: PhantomData<S>,
}

impl<S> Outbox<'_, S> {
    /// Makes and checks statements. See [`statement`](crate::capabilities::statement).
    pub fn statements(&self) -> Statements<'_, S> {
        let attested = self.network.attested.as_ref();
        Statements { attested, now_ms: self.now_ms(), service: PhantomData }
    }
}

impl<S: Service> Statements<'_, S> {
    /// Signs `message` as this enclave. The statement is valid only for the same `purpose`.
    pub fn sign(&self, purpose: &str, message: &[u8]) -> Result<Statement, Refusal> {
        Statement::new(&self.attested()?.0, purpose, message)
    }

    /// Begins a key exchange as this enclave. The offer can be answered only for the same `purpose`.
    pub fn offer(&self, purpose: &'static str) -> Result<(Offer, OfferSecret), Refusal> {
        Offer::new(&self.attested()?.0, purpose)
    }

    /// The grant whose holder made `statement`, if it is this deployment's and has not expired.
    /// Revocations are not checked: a service that keeps a statement drops it in [`Service::revoked`].
    pub fn grant_of(
        &self,
        statement: &Statement,
        purpose: &str,
        message: &[u8],
    ) -> Result<Grant, Refusal> {
        let issuers = Issuers::of(&self.attested()?.1, S::CAPABILITIES.issued_role())?;
        let member = issuers.admit(statement.signer(purpose, message)?, self.now_ms)?;
        member
            .map(|member| member.grant)
            .ok_or_else(|| Refusal::forbidden("the signer has no grant"))
    }

    fn attested(&self) -> Result<&(Credentials, Configuration), Refusal> {
        self.attested.ok_or_else(|| Refusal::unavailable("the enclave has no certificate yet"))
    }
}
