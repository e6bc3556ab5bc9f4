//! One group as the enclave keeps it.

use alloc::{boxed::Box, collections::VecDeque, rc::Rc, vec::Vec};
use core::cell::Cell;

use cloister_runtime::{Refusal, codec::encode};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use crate::{
    metadata::{self, Head, KeyId, Page, Place, SLOT, Signed, Signer, Summary, Wrap},
    names::{Member, Names},
    sizing::Usage,
};

/// What a group, a partition and an object count for beyond their names or bytes. The first two
/// include their share of the two heads that are kept for publishing.
pub(crate) const GROUP_COST: usize = 12 << 10;
pub(crate) const PARTITION_COST: usize = 1280;
const OBJECT_COST: usize = 160;
/// A key, with the room that its list may have spare.
pub(crate) const KEY_COST: usize = 36;

#[derive(Clone, Default)]
pub(crate) struct Group {
    pub summary: Summary,
    /// The generation of the root key whose master key made its partitions, and that signs for it.
    pub root: u32,
    /// The bytes of the longest name that it has ever held.
    pub longest: u8,
    pub partitions: Vec<Rc<Partition>>,
    /// `None` if an administrator has fixed the size of its partitions.
    pub usage: Option<Usage>,
    /// Members' requests for its head that this replica has not yet added to the usage.
    pub requests: Cell<u32>,
    /// Those of the present era.
    pub keys: Keys,
    /// What the store must get, and the state cannot give again. Oldest first.
    pub backlog: VecDeque<Object>,
    pub backlog_bytes: usize,
    /// How many objects have left the backlog.
    pub trimmed: usize,
    /// The newest version that the host says is in the store.
    pub published: u64,
}

/// On the heap, so that moving a partition leaves no copy behind.
pub(crate) type Secret = Box<Zeroizing<[u8; 32]>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Partition {
    /// Where its range of names begins. The first partition's has no meaning.
    pub(crate) bound: ByteBuf,
    /// The version that made it. It never changes: a new one, with a fresh k, takes its place.
    pub(crate) version: u64,
    /// P and bk. Nothing needs k again, so it is not kept.
    pub(crate) product: Secret,
    pub(crate) key: Secret,
    pub(crate) public: metadata::Partition,
    pub(crate) hash: Bytes32,
    /// The last key that was wrapped for it, by number.
    #[serde(skip)]
    pub(crate) wrapped: Cell<Option<(u64, Wrap)>>,
    /// The last publication that included it.
    #[serde(skip)]
    pub(crate) sent_in: Cell<u64>,
    /// How many of its members are lapsed.
    #[serde(skip)]
    pub(crate) lapsed: u32,
}

/// Something for the store, made by `version`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Object {
    pub(crate) version: u64,
    pub(crate) place: Place,
    pub(crate) bytes: ByteBuf,
}

impl Object {
    pub(crate) fn new(version: u64, place: Place, bytes: Vec<u8>) -> Self {
        Self { version, place, bytes: bytes.into() }
    }

    pub(crate) fn cost(&self) -> usize {
        OBJECT_COST + self.bytes.len()
    }
}

impl Partition {
    pub(crate) fn members(&self) -> &Names {
        &self.public.members
    }

    pub(crate) fn object(&self) -> Object {
        Object::new(self.version, Place::Partition(self.hash), encode(&self.public))
    }
}

impl Group {
    /// Which partition's range holds `name`.
    pub fn locate(&self, name: &[u8]) -> usize {
        let later = self.partitions.get(1..).unwrap_or_default();
        later.partition_point(|partition| &partition.bound[..] <= name)
    }

    pub fn generation_of(&self, name: &[u8]) -> Option<u64> {
        self.partitions.get(self.locate(name))?.members().search(name).1
    }

    /// Counts a request for the head towards the usage, if a member made it and lacks the newest.
    pub fn count_request(&self, name: &str, known: Option<Bytes32>) {
        if self.usage.is_some()
            && known != Some(self.summary.log)
            && self.generation_of(name.as_bytes()).is_some()
        {
            self.requests.update(|requests| requests.saturating_add(1));
        }
    }

    /// What it counts for against the limit on all groups.
    pub fn cost(&self) -> usize {
        let names = self.partitions.iter().map(|partition| partition.members().packed_len());
        let keys = self.keys.0.len() / 32 + self.summary.members as usize;
        GROUP_COST + names.sum::<usize>() + PARTITION_COST * self.partitions.len() + KEY_COST * keys
    }

    /// Forgets what the store has taken, and says how many bytes that frees.
    pub fn trim(&mut self, published: u64) -> usize {
        self.published = self.published.max(published);
        let before = self.backlog_bytes;
        while let Some(object) = self.backlog.pop_front_if(|object| object.version <= published) {
            self.backlog_bytes -= object.cost();
            self.trimmed += 1;
        }
        before - self.backlog_bytes
    }

    /// The signed head. After a change that keeps the key, only new partitions need a wrap.
    pub fn head(&self, signer: Signer<'_>) -> Result<Vec<u8>, Refusal> {
        let Summary { key: id, salt, .. } = self.summary;
        let key = self.key(id.number)?;
        let mut slots = Vec::with_capacity(SLOT * self.partitions.len());
        for partition in &self.partitions {
            let wrap = match partition.wrapped.get() {
                Some((number, wrap)) if number == id.number => wrap,
                _ => metadata::wrap(&partition.key, &salt, key).ok_or_else(failure)?,
            };
            partition.wrapped.set(Some((id.number, wrap)));
            slots.extend_from_slice(&partition.hash.0);
            slots.extend_from_slice(&wrap);
        }
        let bounds = self.partitions.iter().skip(1);
        let head = Head {
            summary: self.summary.clone(),
            earlier: self.earlier(id, key)?,
            bounds: Names::of(bounds.map(|later| Member { name: &later.bound, generation: 0 })),
            slots: slots.into(),
        };
        Ok(head.sign(signer))
    }

    /// The page of the chain that `key` opens. All keys before that one are in this group.
    pub fn page(&self, id: KeyId, key: &[u8; 32], signer: Signer<'_>) -> Result<Vec<u8>, Refusal> {
        let group = self.summary.group.clone();
        Ok(Page { group, key: id, check: metadata::hash(key), earlier: self.earlier(id, key)? }
            .sign(signer))
    }

    pub fn key(&self, number: u64) -> Result<&[u8; 32], Refusal> {
        let index = number.checked_sub(self.summary.key.era).ok_or_else(failure)?;
        self.keys.0.as_chunks().0.get(index as usize).ok_or_else(failure)
    }

    fn earlier(&self, id: KeyId, key: &[u8; 32]) -> Result<ByteBuf, Refusal> {
        let at = |number: u64| 32 * number.saturating_sub(id.era) as usize;
        let earlier = self.keys.0.get(at(id.reach())..at(id.number)).ok_or_else(failure)?;
        metadata::seal_earlier(key, earlier).map_err(|_| failure())
    }
}

/// Group keys, end to end.
#[derive(Clone, Default)]
pub(crate) struct Keys(pub Zeroizing<Vec<u8>>);

impl Keys {
    /// A vector that grew by itself would leave its old contents in the heap.
    pub fn extend(&mut self, keys: &[u8]) {
        let needed = self.0.len() + keys.len();
        if needed > self.0.capacity() {
            let mut larger = Zeroizing::new(Vec::with_capacity(needed + needed / 8));
            larger.extend_from_slice(&self.0);
            self.0 = larger;
        }
        self.0.extend_from_slice(keys);
    }
}

pub(crate) fn failure() -> Refusal {
    Refusal::unavailable("the service could not make or seal a key")
}
