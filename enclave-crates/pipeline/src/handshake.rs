//! How a worker and the router come to trust each other, and agree on the keys of a [`Link`].
//!
//! The worker [offers](Offer) a fresh key exchange, signed as an attested enclave. The router checks that
//! against the analyst's trust policy, and [accepts](Acceptance::new) with its answer, signed
//! with its service key. The analyst's [`Mandate`] tells the worker that this is the router's key.

use alloc::vec::Vec;

use cloister_attest::Policy;
use cloister_runtime::{
    Grant, Outbox, Refusal, Service,
    capabilities::{
        keys::{Keys, Succession, is_signed},
        statement::{Agreement, Offer, OfferSecret, Statement},
    },
};
use cloister_seal::{Bytes32, Key};
use serde::{Deserialize, Serialize};

use crate::link::Link;

/// The purpose for which an analyst signs a [`Mandate`].
pub const MANDATE: &str = "pipeline mandate 1";
/// The purpose for which a worker makes its [`Offer`] to run one pipeline.
pub const OFFER: &str = "pipeline offer 1";
const ACCEPTANCE: &str = "pipeline acceptance 1";

/// An analyst's word that a router may have workers run code in the analyst's name. It is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mandate {
    /// One of the router's service keys.
    pub router: Bytes32,
    /// The analyst's signature of that key.
    pub statement: Statement,
}

/// The router's answer to an offer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Acceptance {
    #[serde(with = "serde_bytes")]
    key: Vec<u8>,
    /// It is sealed, since a grant holds its analyst's name and scope.
    #[serde(with = "serde_bytes")]
    proof: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Proof {
    mandate: Mandate,
    succession: Succession,
    signature: Vec<u8>,
}

impl Mandate {
    /// The grant of whoever signed it, if that is valid now.
    pub fn grant(&self, out: &Outbox<'_, impl Service>) -> Result<Grant, Refusal> {
        out.statements().grant_of(&self.statement, MANDATE, &self.router.0)
    }
}

impl Acceptance {
    /// Opens a link to the enclave that made `offer`, if `policy` accepts it.
    pub fn new(
        offer: &Offer,
        (mandate, policy): (&Mandate, &Policy),
        keys: Keys<'_>,
        now_ms: u64,
    ) -> Result<(Self, Link), Refusal> {
        let (answer, agreement) = offer.answer(policy, now_ms, OFFER)?;
        let [to_worker, to_router] = link_keys(&agreement);
        let mut link = Link::new(to_worker, to_router);
        let proof = link.seal(&Proof {
            mandate: mandate.clone(),
            succession: keys.succession().clone(),
            signature: keys.sign(ACCEPTANCE, &agreement.transcript().0),
        })?;
        Ok((Self { key: answer, proof }, link))
    }

    /// The worker's end of the link, and the grant of the client who has vouched for the other.
    pub fn open(
        &self,
        secret: OfferSecret,
        out: &Outbox<'_, impl Service>,
    ) -> Result<(Link, Grant), Refusal> {
        let agreement = secret.complete(&self.key)?;
        let [to_worker, to_router] = link_keys(&agreement);
        let mut link = Link::new(to_router, to_worker);
        let Proof { mandate, succession, signature } = link.open(&self.proof)?;
        let grant = mandate.grant(out)?;
        if succession.contains(mandate.router)
            && succession.is_genuine()
            && is_signed(&succession.last(), ACCEPTANCE, &agreement.transcript().0, &signature)
        {
            return Ok((link, grant));
        }
        Err(Refusal::forbidden("the pipeline does not come from its analyst's router"))
    }
}

fn link_keys(agreement: &Agreement) -> [Key; 2] {
    ["to the worker", "to the router"].map(|direction| agreement.key(direction))
}
