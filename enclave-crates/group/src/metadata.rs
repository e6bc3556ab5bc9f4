//! What is published for a group, and where. The enclave writes it, and members read it.
//!
//! Each object is a version and postcard. Heads, log entries and pages of the chain end in the
//! service's signature. The others are named by a hash that one of those holds. A head is signed by
//! the service key of the generation whose master key made its partitions.

#![allow(missing_docs, reason = "each struct describes its own fields")]

use alloc::{format, string::String, vec::Vec};

use cloister_ibbe::{BroadcastKey, PublicKey, UserKey};
use cloister_runtime::{
    Refusal,
    capabilities::keys::is_signed,
    codec::{Undecodable, decode, encode},
    names::nfd,
};
use cloister_seal::{Bytes32, Key, SealError};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    hmac,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::{ByteArray, ByteBuf};
use zeroize::Zeroizing;

use crate::names::{Names, shared};

/// The longest name of a group, in bytes.
pub const GROUP_NAME_BYTES: usize = 64;
/// The group key under one partition's broadcast key, with its tag.
pub type Wrap = [u8; 48];
/// A partition's part of the head: its hash and its wrap.
pub const SLOT: usize = 32 + size_of::<Wrap>();
/// One page of the chain holds up to this many keys.
pub const PAGE: u64 = 128;
const SIGNATURE: usize = 64;

/// The one spelling of a group's name, which is also safe as a folder's.
pub fn group_name(name: &str) -> Result<String, Refusal> {
    let name = name.trim().to_ascii_lowercase();
    let is_valid = name.len() <= GROUP_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_valid.then_some(name).ok_or_else(|| {
        Refusal::invalid(format!(
            "a group's name has 1 to {GROUP_NAME_BYTES} of a-z, 0-9, `-`, `_` and `.`, and begins with a letter or a digit"
        ))
    })
}

/// Where an object is, within its group's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Head,
    /// Where format 1 has a group's only public key. It is read, and no longer written.
    FirstPublicKey,
    Partition(Bytes32),
    /// The log entry that made this version.
    Entry(u64),
    /// A part of a long entry's names.
    Names(Bytes32),
    /// The page of the chain that this key opens.
    Page(u64),
    /// The last head of the era that began with this key.
    Era(u64),
    /// The public key with this hash. There is one for each master key and partition size.
    PublicKey(Bytes32),
}

impl Place {
    /// The group's folder in the store.
    pub fn folder(group: &str) -> String {
        format!("groups/{group}")
    }

    /// The object's path in the store, for a group's first [incarnation](KeyId::incarnation).
    pub fn path(&self, group: &str) -> String {
        self.path_in(group, 0)
    }

    /// The object's path in the store. Incarnations share only the head, so that erasing one, however
    /// late, takes nothing from the next.
    pub fn path_in(&self, group: &str, incarnation: u32) -> String {
        let mut folder = Self::folder(group);
        if incarnation > 0 && *self != Self::Head {
            folder += &format!("/{incarnation}");
        }
        match self {
            Self::Head => format!("{folder}/head"),
            Self::FirstPublicKey => format!("{folder}/public-key"),
            Self::PublicKey(hash) => format!("{folder}/public-keys/{hash}"),
            Self::Partition(hash) => format!("{folder}/partitions/{hash}"),
            Self::Entry(version) => format!("{folder}/log/{version}"),
            Self::Names(hash) => format!("{folder}/names/{hash}"),
            Self::Page(key) => format!("{folder}/chain/{key}"),
            Self::Era(key) => format!("{folder}/eras/{key}"),
        }
    }
}

/// The hash by which an object is named and checked.
pub fn hash(object: &[u8]) -> Bytes32 {
    Bytes32::hash("cloister group object 1", &[object])
}

/// Names one of a group's keys. Keys count from 1, below the incarnation. An era is a run of keys of which each opens
/// those before it, and has the number of its first. A group with history has one era.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyId {
    pub era: u64,
    pub number: u64,
}

impl KeyId {
    /// What comes before the first key of a group with this incarnation.
    pub(crate) fn before(incarnation: u32) -> Self {
        Self { era: 0, number: u64::from(incarnation) << 32 }
    }

    /// Tells a group from every deleted one of its name, whose incarnation was lower.
    pub fn incarnation(&self) -> u32 {
        (self.number >> 32) as u32
    }

    /// The first of the earlier keys that this one opens directly.
    pub fn reach(&self) -> u64 {
        self.era.max(self.number.saturating_sub(1) / PAGE * PAGE)
    }
}

/// One version of a group, without its partitions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub group: String,
    /// From 1.
    pub version: u64,
    /// The hash of that version's log entry, and so of the group's whole history.
    pub log: Bytes32,
    pub public_key: Bytes32,
    pub partition_size: u32,
    pub has_history: bool,
    pub members: u32,
    pub key: KeyId,
    /// Drawn with the key, so that no two keys are wrapped with one keystream.
    pub salt: Bytes32,
}

/// The one object of a group that changes. Replacing it publishes a version.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    pub summary: Summary,
    /// The keys from [`KeyId::reach`] on, sealed under the present one.
    pub earlier: ByteBuf,
    /// Partitions hold ranges of the sorted names. These say where each but the first begins.
    pub bounds: Names,
    pub slots: ByteBuf,
}

impl Head {
    /// The hash and the wrap of each partition.
    pub fn slots(&self) -> impl ExactSizeIterator<Item = (Bytes32, &[u8])> {
        self.slots
            .as_chunks::<SLOT>()
            .0
            .iter()
            .map(|slot| (Bytes32(slot.first_chunk().copied().unwrap_or_default()), &slot[32..]))
    }

    /// The hash and the wrap of the one partition that can hold `name`.
    pub fn slot_of(&self, name: &str) -> Option<(Bytes32, &[u8])> {
        self.slots().nth(self.bounds.search(name.as_bytes()).0)
    }

    /// Those of the partitions that can hold `name` in any Unicode spelling, the likeliest first.
    pub fn slots_of(&self, name: &str) -> Vec<(Bytes32, &[u8])> {
        let (place, other) = (|name: &[u8]| self.bounds.search(name).0, nfd(name));
        let mut places = Vec::from([place(name.as_bytes())]);
        if other != name {
            // Every spelling begins as these two do, and no UTF-8 has the byte 0xff.
            let start = &name.as_bytes()[..shared(name.bytes(), other.bytes())];
            let (own, usual) = (places[0], place(other.as_bytes()));
            let rest = place(start)..=place(&[start, &[0xff]].concat());
            places.extend(
                [usual].into_iter().chain(rest.filter(|at| *at != usual)).filter(|at| *at != own),
            );
        }
        places.into_iter().filter_map(|place| self.slots().nth(place)).collect()
    }
}

/// Some members, and the header that carries a broadcast key to them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Partition {
    pub header: ByteArray<{ cloister_ibbe::Header::BYTES }>,
    pub members: Names,
}

impl Partition {
    /// The key that it carries to one of its members, which is the costly part of a first decryption.
    pub fn broadcast_key(
        &self,
        public: &PublicKey,
        user: &UserKey,
    ) -> Result<BroadcastKey, cloister_ibbe::Error> {
        let mut set = Vec::new();
        self.members.for_each(|member| set.push(member.identity()));
        public.decrypt(user, &set, &cloister_ibbe::Header::from_bytes(&self.header[..])?)
    }
}

/// Earlier keys that no longer fit the head.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub group: String,
    pub key: KeyId,
    /// A hash of that key, by which the host tells a page of another history from a repeat.
    pub check: Bytes32,
    pub earlier: ByteBuf,
}

/// The kind of change that made a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Create,
    Add,
    Remove,
    Rekey,
    Revoke,
    Rebind,
    /// The service's master key was replaced.
    Rotate,
    /// The grants of these members ended.
    Lapse,
    /// These lapsed members are back.
    Renew,
    /// These names came, but for those that are marked as [leaving](crate::names::LEAVING).
    Sync,
}

/// The grant that asked for a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Author {
    pub name: String,
    pub key: Bytes32,
}

/// One entry of a group's signed log, which records what made a version.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub group: String,
    pub version: u64,
    /// The hash of the entry before; zeros in the first.
    pub previous: Bytes32,
    pub time_ms: u64,
    pub action: Action,
    /// `None` unless an administrator or a new holder asked for it.
    pub author: Option<Author>,
    pub key: KeyId,
    pub members: u32,
    pub partitions: u32,
    /// The identities that came or went are those in these objects, and then those here.
    pub parts: Vec<Bytes32>,
    pub names: Names,
}

/// Why an object was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("the service did not sign it")]
    Unsigned,
    #[error(transparent)]
    Unreadable(#[from] Undecodable),
}

/// Signs a message for a purpose with the service key.
pub type Signer<'a> = &'a dyn Fn(&str, &[u8]) -> Vec<u8>;

/// An object that ends in a signature.
pub trait Signed: Serialize + DeserializeOwned {
    /// What the signature is for.
    const PURPOSE: &'static str;

    /// Encodes and signs the object.
    fn sign(&self, signer: Signer<'_>) -> Vec<u8> {
        let body = encode(self);
        [&body[..], &signer(Self::PURPOSE, &body)].concat()
    }

    /// Decodes the object, if the service signed it.
    fn verify(object: &[u8], service_key: &Bytes32) -> Result<Self, Rejected> {
        match object.split_last_chunk::<SIGNATURE>() {
            Some((body, signature)) if is_signed(service_key, Self::PURPOSE, body, signature) => {
                Ok(decode(body)?)
            }
            _ => Err(Rejected::Unsigned),
        }
    }

    /// Decodes the object without checking it. Only the host, which a forgery cannot harm, may use
    /// this.
    fn unverified(object: &[u8]) -> Option<Self> {
        decode(object.split_last_chunk::<SIGNATURE>()?.0).ok()
    }
}

impl Signed for Head {
    const PURPOSE: &'static str = "cloister group head 1";
}

impl Signed for Page {
    const PURPOSE: &'static str = "cloister group page 1";
}

impl Signed for Entry {
    const PURPOSE: &'static str = "cloister group entry 1";
}

pub(crate) fn wrap(broadcast: &[u8; 32], salt: &Bytes32, key: &[u8; 32]) -> Option<Wrap> {
    let mut wrap = [0; size_of::<Wrap>()];
    let (body, tag) = wrap.split_at_mut(key.len());
    body.copy_from_slice(key);
    let sealed = cipher(broadcast, salt)?.seal_in_place_separate_tag(nonce(), Aad::empty(), body);
    tag.copy_from_slice(sealed.ok()?.as_ref());
    Some(wrap)
}

/// The group key in a wrap, if this is its partition's broadcast key.
pub fn unwrap(broadcast: &[u8; 32], salt: &Bytes32, wrap: &[u8]) -> Option<Key> {
    let mut wrap = Zeroizing::new(Wrap::try_from(wrap).ok()?);
    let key = cipher(broadcast, salt)?.open_in_place(nonce(), Aad::empty(), wrap.as_mut());
    Key::from_bytes(key.ok()?).ok()
}

fn cipher(broadcast: &[u8; 32], salt: &Bytes32) -> Option<LessSafeKey> {
    let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, broadcast), &salt.0);
    UnboundKey::new(&AES_256_GCM, key.as_ref()).map(LessSafeKey::new).ok()
}

/// Each salt gives a key that only ever wraps one group key.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

const EARLIER: &[u8] = b"cloister group earlier keys 1";

pub(crate) fn seal_earlier(key: &[u8; 32], earlier: &[u8]) -> Result<ByteBuf, SealError> {
    Ok(Key::from_bytes(key)?.seal(EARLIER, earlier)?.into())
}

/// The keys that `key` opens directly, oldest first.
pub fn open_earlier(key: &Key, sealed: &[u8]) -> Result<Vec<Key>, SealError> {
    key.open(EARLIER, sealed)?.chunks(32).map(Key::from_bytes).collect()
}
