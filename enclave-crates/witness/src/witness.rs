//! The witness's state and its one request.

use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};

use cloister_runtime::{
    Answer, Outbox, Peer, Refusal, Service, Settings, Tally,
    codec::{decode, encode},
    cow::CowMap,
    witness::{Question, STATEMENT, SignedStatement, Standing, Statement},
};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use crate::protocol::{ROLE, Reply, Request};

/// A service is never forgotten, or its host could start it afresh. So their number is limited.
const MAX_SERVICES: usize = 100_000;
const MAX_SERVICES_PER_NAME: usize = 256;

/// The witness service, for a host to run. It holds every service's newest standing.
#[derive(Default)]
pub struct Witness {
    services: CowMap<Bytes32, Entry>,
    counts: BTreeMap<String, usize>,
}

#[derive(Clone)]
struct Entry {
    /// Whose grant first brought the service here.
    sponsor: String,
    standing: Standing,
}

/// A step of the witness's log.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// A service has advanced to this standing. `sponsor` is entry only from its first change.
    Advanced { service: Bytes32, standing: Standing, sponsor: String },
}

impl Service for Witness {
    const SYSTEM: &'static str = "witness";
    type Request = Request;
    type Reply = Reply;
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        settings.refuse_unknown(Self::SYSTEM, &[]).map(|()| Self::default())
    }

    fn handle(
        &mut self,
        from: &Peer,
        request: Request,
        out: &mut Outbox<'_, Self>,
    ) -> Result<Answer<Reply>, Refusal> {
        let sponsor = &from.grant(ROLE)?.name;
        let Request::Ask(question) = request;
        let question: Question = decode(&question)
            .map_err(|error| Refusal::invalid(format!("the question cannot be read: {error}")))?;
        if !question.is_whole() {
            return Err(Refusal::invalid("the question was altered on its way"));
        }
        let Question { service, nonce, .. } = question;
        let mut standing = self.services.get(&service).map(|entry| entry.standing);
        if let Some(next) = question.advances(standing.as_ref()) {
            if standing.is_none() {
                self.check_room(sponsor)?;
            }
            out.commit(
                self,
                Change::Advanced { service, standing: next, sponsor: sponsor.clone() },
            )?;
            standing = Some(next);
        }
        let statement = Statement { service, nonce, now_ms: out.now_ms(), standing };
        let signature = out.keys().sign(STATEMENT, &encode(&statement));
        let signed = SignedStatement { statement, signature }.encode(out.keys().succession());
        Ok(Answer::Now(Reply::Statement(signed.into())))
    }

    fn apply(&mut self, Change::Advanced { service, standing, sponsor }: Change) {
        let entry = self.services.get_or_insert_with(service, || {
            *self.counts.entry(sponsor.clone()).or_default() += 1;
            Entry { sponsor, standing }
        });
        entry.standing = standing;
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.services.iter().map(|(service, entry)| Change::Advanced {
            service: *service,
            standing: entry.standing,
            sponsor: entry.sponsor.clone(),
        })
    }

    fn copy_for_snapshot(&self, fresh: Self) -> Option<Self> {
        Some(Self { services: self.services.clone(), ..fresh })
    }

    fn report(&self, out: &Outbox<'_, Self>) -> Vec<Tally> {
        let counts = self.counts.iter().map(|(name, count)| (name, *count as u64));
        vec![out.connected(), Tally::new("witnessed", "service", counts)]
    }

    fn metrics(&self) -> Vec<(&'static str, u64)> {
        vec![("witness_services", self.services.len() as u64)]
    }
}

impl Witness {
    fn check_room(&self, sponsor: &str) -> Result<(), Refusal> {
        let sponsored = self.counts.get(sponsor).copied().unwrap_or(0);
        if sponsored < MAX_SERVICES_PER_NAME && self.services.len() < MAX_SERVICES {
            return Ok(());
        }
        Err(Refusal::limit(format!(
            "a witness keeps {MAX_SERVICES_PER_NAME} services for one grant's name, and {MAX_SERVICES} in all"
        )))
    }
}

#[cfg(test)]
mod tests {
    use cloister_runtime::protocol::Head;

    use super::*;

    #[test]
    fn a_witness_keeps_256_services_for_one_name_and_100_000_in_all() {
        let (mut witness, key) = (Witness::default(), Bytes32::default());
        let standing =
            Standing { service_key: key, epoch: 0, head: Head { position: 1, hash: key } };
        for number in 0..100_000_u32 {
            let service = Bytes32::hash("service", &[&number.to_le_bytes()]);
            let sponsor = format!("{}", number / 256);
            assert_eq!(witness.check_room(&sponsor), Ok(()));
            witness.apply(Change::Advanced { service, standing, sponsor: sponsor.clone() });
            let is_full = number % 256 == 255 || number == 99_999;
            assert_eq!(witness.check_room(&sponsor).is_err(), is_full);
        }
        assert!(witness.check_room("another").is_err());
    }
}
