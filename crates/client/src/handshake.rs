//! Opens TLS to an enclave, and goes on only if its certificate satisfies the trust policy.
//!
//! A [`Connection`](crate::Connection) does this by itself. Use this module to look at an enclave
//! whose service is not known to the program, or that still waits for its root key.
//!
//! ```no_run
//! # use cloister_client::{Error, Profile, handshake::attest};
//! # async fn show(profile: Profile) -> Result<(), Error> {
//! let attested = attest(&profile, "witness").await?;
//! println!("{:?} has the key {}", attested.evidence.identity(), attested.service_key()?);
//! attested.check_history(&profile).await?;
//! # Ok(()) }
//! ```

use std::{
    io::{self, ErrorKind},
    sync::{Arc, OnceLock},
    time::Duration,
};

use cloister_attest::{
    Policy, Rejection, VerifiedEvidence,
    certificate::{CONFIGURATION_CLAIM, unverified_claim},
};
use cloister_runtime::{
    change::Change,
    configuration::{Configuration, Epoch},
    protocol::{CHANGES_CLAIM, Control, EPOCH_CLAIM, SERVICE_CLAIM},
    tls::{Credentials, client_config, upgrade_config},
};
use cloister_seal::Bytes32;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{
    Error, Profile, Refusal,
    calls::Calls,
    clock::now,
    network::{Stream, connect},
    nodes::first_answer,
};

const TIMEOUT: Duration = Duration::from_secs(35);
/// How often a configuration may move on while a client connects.
const MAX_STEPS: usize = 4;

/// A TLS stream to an enclave that the profile trusts, on which no request has been made.
pub struct Attested {
    pub(crate) stream: TlsStream<Box<dyn Stream>>,
    /// What the certificate proved.
    pub evidence: VerifiedEvidence,
    /// What the enclave runs with.
    pub configuration: Configuration,
}

impl Attested {
    /// The long-lived key of the service, which an enclave without its root key does not have.
    pub fn service_key(&self) -> Result<Bytes32, Error> {
        service_key(&self.evidence)
    }

    /// The attested certificate first, and the service's CA last. The attested key signed the
    /// handshake that carried them, so it vouches for all.
    pub fn chain(&self) -> Vec<Vec<u8>> {
        self.stream
            .get_ref()
            .1
            .peer_certificates()
            .unwrap_or_default()
            .iter()
            .map(|der| der.to_vec())
            .collect()
    }
}

pub(crate) fn service_key(evidence: &VerifiedEvidence) -> Result<Bytes32, Error> {
    let key = evidence.claim(SERVICE_CLAIM).and_then(|key| key.try_into().ok());
    key.map(Bytes32).ok_or_else(|| {
        Refusal::unavailable("the enclave there is still waiting for its root key").into()
    })
}

/// Connects to `system` with the configuration that the profile knows, or with one that approved
/// changes lead to.
pub async fn attest(profile: &Profile, system: &str) -> Result<Attested, Error> {
    let attempt = |node| {
        let system = system.to_owned();
        async move { attest_node(&node, &system).await }
    };
    Ok(first_answer(profile.candidates(system)?, attempt).await?.1)
}

/// The same, at the first address alone.
pub(crate) async fn attest_node(profile: &Profile, system: &str) -> Result<Attested, Error> {
    follow(profile, system, false).await
}

/// Connects to `system` with the configuration that the profile knows, or with one that follows it
/// by approved changes. With `any_epoch` it may also be in a later epoch.
async fn follow(profile: &Profile, system: &str, any_epoch: bool) -> Result<Attested, Error> {
    let mut known = profile.configuration(system)?;
    let mut steps = 0..MAX_STEPS;
    let attested = loop {
        let Failed { error, other } = match handshake(profile, &known).await {
            Ok((stream, evidence)) => break Attested { stream, evidence, configuration: known },
            Err(failed) => failed,
        };
        let Some((certificate, _)) = other.zip(steps.next()) else { return Err(error) };
        let found = claimed_configuration(profile, &known, &certificate).await?;
        let found = found.filter(|found| found.hash() != known.hash());
        if known.changes().is_empty() && !profile.description.system(system)?.keeps_state() {
            // A stateless system attests the share holders only once it has a change.
            known = profile.description.first_configuration(system)?;
        }
        match found {
            Some(found) if !found.extends(&known) => {
                let (attested, seen) = (found.changes().len(), known.changes().len());
                return Err(Error::EarlierConfiguration { system: system.into(), attested, seen });
            }
            Some(found) if !found.continues(&known) => return Err(error),
            Some(found) if found.epoch != known.epoch && !any_epoch => {
                return Err(Error::NewEpoch { system: system.into(), epoch: found.epoch_name() });
            }
            Some(found) => known = found,
            None => return Err(error),
        }
    };
    if let Some((_, floor)) = profile.floor.as_ref().filter(|(name, _)| name == system) {
        let weak = |reason| Error::WeakSettings { system: system.into(), reason };
        floor(&attested.configuration.settings).map_err(weak)?;
    }
    Ok(attested)
}

/// The configuration whose hash is in `certificate`, if that is the profile's first one with another
/// epoch or other changes, and each change is approved.
async fn claimed_configuration(
    profile: &Profile,
    known: &Configuration,
    certificate: &[u8],
) -> Result<Option<Configuration>, Error> {
    let claim = |name| unverified_claim(certificate, name);
    let count = claim(CHANGES_CLAIM).and_then(|count| count.try_into().ok());
    let count = count.map_or(0, u32::from_le_bytes) as usize;
    let mut changes = Vec::<Change>::new();
    if count > 0 {
        // The enclave is not trusted yet, so it is shown no grant. The changes prove themselves.
        let section = profile.description.system(&known.system)?;
        let mut policy = section.trust.clone();
        policy.allow_every_platform();
        let opened = open(profile, &known.system, policy, None).await;
        let (calls, mut driver) = Calls::new();
        let stream = opened.map_err(|failed| failed.error)?.0;
        tokio::spawn(async move {
            let ended = driver.run(stream, None).await;
            driver.finish(ended);
        });
        changes = calls.control(Control::Changes).await?;
        changes.truncate(count);
    }
    let mut found = profile.description.configuration_after(&known.system, &changes)?;
    found.epoch = claim(EPOCH_CLAIM).and_then(|epoch| Epoch::from_claim(&epoch));
    if claim(CONFIGURATION_CLAIM).is_none_or(|hash| hash != found.hash().0) {
        return Ok(None);
    }
    let unapproved = |refusal| Error::UnapprovedChange { system: known.system.clone(), refusal };
    found.with_changes(found.changes()).map(Some).map_err(unapproved)
}

/// Connects to whichever of the profile's systems is at `address`. If none of them is, the error is
/// that of the system which the profile expects there, or else of its first.
pub async fn attest_any(profile: &Profile, address: &str) -> Result<Attested, Error> {
    let mut systems: Vec<_> = profile.description().systems.iter().collect();
    systems.sort_by_key(|(_, system)| system.address != address);
    let mut first_refusal = None;
    for (name, _) in systems {
        match attest(&profile.clone().with_address(name, address)?, name).await {
            Err(
                error @ Error::Untrusted {
                    rejection:
                        Rejection::Configuration { .. }
                        | Rejection::Measurement { .. }
                        | Rejection::Product { .. },
                    ..
                },
            ) => _ = first_refusal.get_or_insert(error),
            outcome => return outcome,
        }
    }
    Err(first_refusal.unwrap_or_else(|| Refusal::not_found("the profile names no system").into()))
}

/// Connects to `system` in the epoch with this name, which the profile need not know yet.
pub async fn attest_epoch(profile: &Profile, system: &str, name: &str) -> Result<Attested, Error> {
    let mut failure = None;
    for node in profile.nodes(system)? {
        match attest_node_in(&node, system, name).await {
            Ok(attested) => return Ok(attested),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or(Error::Protocol))
}

async fn attest_node_in(profile: &Profile, system: &str, name: &str) -> Result<Attested, Error> {
    let attested = follow(profile, system, true).await?;
    match attested.configuration.epoch_name() {
        actual if actual == name.trim() => Ok(attested),
        actual => Err(Error::WrongEpoch { system: system.into(), actual, expected: name.into() }),
    }
}

impl Profile {
    /// Remembers the changes of a service that this profile has not seen yet, and tells the user.
    pub(crate) fn learn(&self, present: &Configuration) -> Result<(), Error> {
        if !present.changes().is_empty() {
            let known = self.configuration(&present.system)?.changes().len();
            self.changes.learn(self.path.as_deref(), present, known);
        }
        Ok(())
    }
}

struct Failed {
    error: Error,
    /// The certificate, if a change that is not known here could explain its refusal.
    other: Option<Vec<u8>>,
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self { error, other: None }
    }
}

type Opened = Result<(TlsStream<Box<dyn Stream>>, VerifiedEvidence), Failed>;

async fn handshake(profile: &Profile, configuration: &Configuration) -> Opened {
    let policy = profile.description.policy(configuration)?;
    open(profile, &configuration.system, policy, profile.credentials.clone()).await
}

async fn open(
    profile: &Profile,
    system: &str,
    policy: Policy,
    grant: Option<Credentials>,
) -> Opened {
    let address = &profile.description.system(system)?.address;
    let verdict = Arc::new(OnceLock::new());
    let shared = verdict.clone();
    let check = move |certificate: &[u8]| {
        let evidence = policy.verify_certificate(certificate, now().as_secs());
        let accepted = evidence.is_ok();
        shared.set(evidence.map_err(|rejection| (rejection, certificate.to_vec()))).is_ok()
            && accepted
    };
    let config = if profile.is_for_upgrade { upgrade_config } else { client_config };
    let tls = TlsConnector::from(Arc::new(config(grant, check).map_err(Error::internal)?));
    // The enclave is known by its evidence, not by its name.
    let name = ServerName::try_from("cloister").map_err(Error::internal)?;
    let connected =
        timeout(TIMEOUT, async { tls.connect(name, connect(address).await?).await }).await;
    let connected = connected
        .unwrap_or_else(|_| Err(io::Error::new(ErrorKind::TimedOut, "it does not answer")));
    match (connected, verdict.get().cloned()) {
        (Ok(stream), Some(Ok(evidence))) => Ok((stream, evidence)),
        (_, Some(Err((rejection, certificate)))) => Err(Failed {
            other: matches!(
                rejection,
                Rejection::Configuration { .. }
                    | Rejection::Machine { .. }
                    | Rejection::Evaluation { .. }
            )
            .then_some(certificate),
            error: Error::Untrusted { address: address.into(), rejection },
        }),
        (Err(cause), _) => Err(Error::Unreachable {
            system: system.into(),
            address: address.into(),
            cause: explained(cause),
        }
        .into()),
        (Ok(_), None) => Err(Error::Protocol.into()),
    }
}

/// rustls calls an answer in another protocol a corrupt message, which would mislead.
fn explained(cause: io::Error) -> io::Error {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => io::Error::new(
            cause.kind(),
            "what listens there does not speak TLS: it is another program, or the first release (see \"Upgrading\" in the changelog)",
        ),
        _ => cause,
    }
}
