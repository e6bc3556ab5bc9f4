//! How a custodian gives a job's [`Terms`] to one attested worker, through a client that cannot read them.
//!
//! The worker does not check who the custodian is, since a false one has only its own keys to give.

use alloc::string::ToString;

use cloister_attest::Policy;
use cloister_runtime::{
    Refusal,
    capabilities::statement::{Offer, OfferSecret},
    codec::{decode, encode},
};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use crate::confined::Terms;

/// The purpose for which a worker makes its [`Offer`] to a custodian.
pub const HANDOVER: &str = "confined job handover 1";
const TERMS: &str = "terms";

/// Terms that only the enclave that made one offer can open.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    offer: Bytes32,
    answer: ByteBuf,
    sealed: ByteBuf,
}

impl Handover {
    /// Seals `terms` for the enclave that made `offer`, if `policy` and all `others` accept it.
    pub fn new(
        offer: &Offer,
        (policy, others): (&Policy, &[Policy]),
        now_ms: u64,
        terms: &Terms,
    ) -> Result<Self, Refusal> {
        let (answer, agreement) = offer.answer(policy, now_ms, HANDOVER)?;
        for other in others {
            offer.evidence(other, now_ms, HANDOVER)?;
        }
        let sealed = agreement.key(TERMS).seal(&[], &Zeroizing::new(encode(terms)));
        let sealed = sealed.map_err(|error| Refusal::unavailable(error.to_string()))?;
        Ok(Self { offer: offer.name(), answer: answer.into(), sealed: sealed.into() })
    }

    /// Whether it claims to answer that offer.
    pub fn is_for(&self, secret: &OfferSecret) -> bool {
        self.offer == secret.name()
    }

    /// The terms, if it does answer that offer.
    pub fn open(&self, secret: OfferSecret) -> Result<Terms, Refusal> {
        let altered = |_| Refusal::invalid("the handover of the job's key was altered on its way");
        let terms = secret.complete(&self.answer)?.key(TERMS).open(&[], &self.sealed);
        decode(&terms.map_err(altered)?).map_err(|error| Refusal::invalid(error.to_string()))
    }
}
