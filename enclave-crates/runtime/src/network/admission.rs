//! Decides from a peer's certificate who it is.

use alloc::format;

use cloister_attest::{
    Grant, PublicKey,
    certificate::{CONFIGURATION_CLAIM, unverified_claim},
    read_grant,
};
use cloister_seal::Bytes32;

use super::peer::Member;
use crate::{
    identity::configuration::{Configuration, FormerOwner},
    wire::{codec, refusal::Refusal},
};

/// The keys whose grants the service accepts.
pub(crate) struct Issuers<'a> {
    owner: PublicKey,
    former_owners: &'a [FormerOwner],
    /// An independent issuer, and the one role that it grants in the owner's place.
    issuer: Option<(PublicKey, &'static str)>,
}

impl<'a> Issuers<'a> {
    pub fn owner(configuration: &'a Configuration) -> Self {
        let former_owners = configuration.former_owners();
        Self { owner: configuration.owner, former_owners, issuer: None }
    }

    pub fn of(
        configuration: &'a Configuration,
        issued_role: Option<&'static str>,
    ) -> Result<Self, Refusal> {
        let issuer = match issued_role {
            Some(role) => configuration.issuer().map_err(Refusal::invalid)?.map(|key| (key, role)),
            None => None,
        };
        Ok(Self { issuer, ..Self::owner(configuration) })
    }

    /// The holder of the grant in `certificate`. Another enclave's certificate is no grant, but is
    /// let in as anonymous: its evidence is checked if it asks for the root key.
    pub fn admit(&self, certificate: &[u8], now_ms: u64) -> Result<Option<Member>, Refusal> {
        // Where there is an issuer, it has signed nearly all grants, so its key is tried first.
        let issued = self.issuer.and_then(|(issuer, role)| {
            let (mut grant, holder) = read_grant(certificate, &issuer).ok()?;
            grant.roles.retain(|held| held == role);
            Some(Member { is_issuer: holder == issuer, ..member(grant, &holder) })
        });
        let member = match issued.ok_or_else(|| read_grant(certificate, &self.owner)) {
            Ok(member) => member,
            Err(Ok((grant, holder))) => {
                self.check_owners(&grant)?;
                Member { is_owner: holder == self.owner, ..member(grant, &holder) }
            }
            Err(_) if unverified_claim(certificate, CONFIGURATION_CLAIM).is_some() => {
                return Ok(None);
            }
            Err(Err(error)) => self.admit_former(certificate).ok_or_else(|| {
                Refusal::forbidden(format!(
                    "the client certificate is not a grant for this service: {error}"
                ))
            })??,
        };
        expiry(&member.grant, now_ms).map_or(Ok(Some(member)), Err)
    }

    /// `None` unless an earlier owner signed the grant. Such a grant never makes its holder the owner.
    fn admit_former(&self, certificate: &[u8]) -> Option<Result<Member, Refusal>> {
        self.former_owners.iter().rev().find_map(|owner| {
            let (grant, holder) = read_grant(certificate, &owner.key).ok()?;
            Some(if holder == owner.key {
                Err(Refusal::forbidden("this key is no longer the owner's"))
            } else if owner.are_grants_kept && grant.issued_us <= owner.until_us {
                self.check_owners(&grant).map(|()| member(grant, &holder))
            } else {
                Err(Refusal::forbidden(format!(
                    "the grant of `{}` is from an earlier owner, and is void; ask the present one for another",
                    grant.name
                )))
            })
        })
    }

    fn check_owners(&self, grant: &Grant) -> Result<(), Refusal> {
        match self.issuer {
            Some((_, role)) if grant.roles.iter().any(|held| held == role) => {
                Err(Refusal::forbidden(format!(
                    "only the independent issuer can grant the role `{role}` here, and this grant is the owner's"
                )))
            }
            _ => Ok(()),
        }
    }
}

fn member(grant: Grant, holder: &PublicKey) -> Member {
    Member { grant, is_owner: false, is_issuer: false, key: key_hash(holder) }
}

/// What [`Peer::key`](crate::Peer::key) gives for this key. Its first 32 digits are the key's
/// *fingerprint*, which `cloister request` prints.
pub fn key_hash(key: &PublicKey) -> Bytes32 {
    Bytes32::hash("cloister grant key 1", &[&codec::encode(key)])
}

/// The refusal for a grant that has expired.
pub(crate) fn expiry(grant: &Grant, now_ms: u64) -> Option<Refusal> {
    let expired = || {
        Refusal::forbidden(format!(
            "the grant of `{}` has expired; ask the owner for a new one",
            grant.name
        ))
    };
    (now_ms / 1000 > grant.expires).then(expired)
}

pub(crate) fn revocation(grant: &Grant) -> Refusal {
    Refusal::forbidden(format!("the grant of `{}` was revoked by the owner", grant.name))
}
