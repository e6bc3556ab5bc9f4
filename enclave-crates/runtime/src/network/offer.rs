//! A key exchange with one attested enclave, through parties that need not be trusted.

use alloc::vec::Vec;
use core::fmt;

use cloister_attest::{Policy, VerifiedEvidence};
use cloister_seal::{Bytes32, Key, KeyExchange, SealError};
use serde::{Deserialize, Serialize};

use super::{statement::Statement, tls::Credentials};
use crate::wire::refusal::Refusal;

/// The start of a fresh key exchange, signed by an attested enclave for one purpose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    #[serde(with = "serde_bytes")]
    key: Vec<u8>,
    statement: Statement,
}

/// What an enclave keeps of its [`Offer`]. It takes one answer at most.
pub struct OfferSecret {
    purpose: &'static str,
    exchange: KeyExchange,
}

/// What both ends know once an [`Offer`] has been answered, and nobody else does.
#[derive(Debug)]
pub struct Agreement {
    transcript: Bytes32,
    secret: Key,
}

impl Offer {
    pub(crate) fn new(
        signer: &Credentials,
        purpose: &'static str,
    ) -> Result<(Self, OfferSecret), Refusal> {
        let exchange = KeyExchange::new().map_err(failed)?;
        let statement = Statement::new(signer, purpose, exchange.offer())?;
        Ok((Self { key: exchange.offer().into(), statement }, OfferSecret { purpose, exchange }))
    }

    /// What the enclave that made it has proved, if `policy` accepts that at this time.
    pub fn evidence(
        &self,
        policy: &Policy,
        now_ms: u64,
        purpose: &str,
    ) -> Result<VerifiedEvidence, Refusal> {
        self.statement.evidence(policy, now_ms, purpose, &self.key)
    }

    /// Gives the answer to send back and what it agrees on, if `policy` accepts the enclave. An old
    /// offer can be answered again, but no enclave then knows the new keys.
    pub fn answer(
        &self,
        policy: &Policy,
        now_ms: u64,
        purpose: &str,
    ) -> Result<(Vec<u8>, Agreement), Refusal> {
        self.evidence(policy, now_ms, purpose)?;
        let (answer, shared) = KeyExchange::answer(&self.key).map_err(failed)?;
        let agreement = Agreement::new(purpose, self.name(), &answer, &shared);
        Ok((answer, agreement))
    }

    /// Tells it from all other offers. It is no secret.
    pub fn name(&self) -> Bytes32 {
        name_of(&self.key)
    }

    /// How many bytes it takes.
    pub fn size(&self) -> usize {
        self.key.len() + self.statement.size()
    }
}

impl OfferSecret {
    /// The [name](Offer::name) of its offer.
    pub fn name(&self) -> Bytes32 {
        name_of(self.exchange.offer())
    }

    /// What `answer` agrees on. Anyone can answer an offer, so this shows nothing about who did.
    pub fn complete(self, answer: &[u8]) -> Result<Agreement, Refusal> {
        let name = self.name();
        let shared = self.exchange.complete(answer).map_err(failed)?;
        Ok(Agreement::new(self.purpose, name, answer, &shared))
    }
}

impl fmt::Debug for OfferSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OfferSecret").finish_non_exhaustive()
    }
}

impl Agreement {
    fn new(purpose: &str, offer: Bytes32, answer: &[u8], shared: &[u8]) -> Self {
        let transcript =
            Bytes32::hash("cloister agreement 1", &[purpose.as_bytes(), &offer.0, answer]);
        let material = zeroize::Zeroizing::new([shared, &transcript.0].concat());
        Self { transcript, secret: Key::derive(&material, "cloister agreement 1") }
    }

    /// A key for one use, such as one direction. The two ends get the same only if neither the offer
    /// nor the answer was altered.
    pub fn key(&self, name: &str) -> Key {
        Key::derive(self.secret.expose(), name)
    }

    /// A hash of the purpose, the offer and the answer. Whoever answered can sign it, to show who they are.
    pub fn transcript(&self) -> Bytes32 {
        self.transcript
    }
}

fn name_of(key: &[u8]) -> Bytes32 {
    Bytes32::hash("cloister offer 1", &[key])
}

fn failed(error: SealError) -> Refusal {
    match error {
        SealError::Randomness => Refusal::unavailable("no key could be made"),
        _ => Refusal::invalid("the other end's key is not valid"),
    }
}
