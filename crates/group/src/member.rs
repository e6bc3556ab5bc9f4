//! Finds a group's keys for a member. The member's own key opens its partition's key, that opens the
//! group's newest key, and that opens the earlier ones.

use std::{
    collections::BTreeMap,
    fmt,
    io::{Read, Write},
    sync::Arc,
};

use cloister_group_enclave::{
    metadata::{self, KeyId, Page, Partition, Place, group_name, open_earlier, unwrap},
    names::{is_lapsed, ordinal},
    protocol::{MEMBER, Reply, Request},
};
use cloister_ibbe::{Identity, PublicKey, UserKey};
use cloister_seal::{Bytes32, Key};
use tokio::task::spawn_blocking;
use zeroize::Zeroizing;

use crate::{
    Error, GroupKey, HeadFrom, Profile, Refusal, RefusalKind,
    file::{Kind, Label},
    keyring::Checkpoint,
    metadata::{Folder, MetadataReader, SignedHead, forged, misplaced},
};

/// How many group keys are held in memory, and how many public keys beside the profile.
const GROUP_KEYS: usize = 16_384;
const PUBLIC_KEYS: usize = 4;

/// Encrypts and decrypts. Its profile needs the role `member`, and read access to the store.
///
/// Its key is fetched at first use, which binds its name to this grant's key. That key and the
/// newest versions seen are kept in `PROFILE.group.keys`, so decrypting needs no service after that.
pub struct Member {
    metadata: MetadataReader,
    name: String,
    keys: BTreeMap<Label, Key>,
    public: Option<(Bytes32, Arc<PublicKey>)>,
}

impl Member {
    /// Reads what is kept beside the profile, and touches neither service nor store.
    pub fn new(profile: &Profile) -> Result<Self, Error> {
        Self::reading(MetadataReader::new, profile)
    }

    /// A member who reads the history that a restore has set aside at `url`, for
    /// [`reencrypt_undone`](Self::reencrypt_undone). It gives no key to encrypt with.
    pub fn of_undone_history(profile: &Profile, url: &str) -> Result<Self, Error> {
        let mut member =
            Self::reading(|profile| MetadataReader::with_store(profile, url), profile)?;
        member.metadata.is_undone = true;
        Ok(member)
    }

    fn reading(
        metadata: impl FnOnce(&Profile) -> Result<MetadataReader, Error>,
        profile: &Profile,
    ) -> Result<Self, Error> {
        let grant = profile.grant().filter(|grant| grant.roles.iter().any(|role| role == MEMBER));
        let name = grant.ok_or(Error::NoMemberRole)?.name.clone();
        Ok(Self { metadata: metadata(profile)?, name, keys: BTreeMap::new(), public: None })
    }

    /// Fetches this member's key now, and returns its generation. It is refused if the name is
    /// bound to the key of another grant.
    pub async fn enrol(&mut self) -> Result<u32, Error> {
        self.fetch_key(false).await
    }

    /// Like [`enrol`](Self::enrol), but takes the name from any other grant. That raises the
    /// generation, and each of the name's groups logs it and gets a new key.
    pub async fn rebind(&mut self) -> Result<u32, Error> {
        self.fetch_key(true).await
    }

    /// The group's newest key, to encrypt with.
    pub async fn key(&mut self, group: &str, from: HeadFrom) -> Result<GroupKey, Error> {
        let group = group_name(group)?;
        if self.metadata.is_undone {
            return Err(Refusal::invalid("a history that was undone has no newest key").into());
        }
        let head = self.metadata.head(&group, from).await?;
        let label = Label { group, id: head.summary.key };
        let key = match self.keys.get(&label) {
            Some(key) => key.clone(),
            None => self
                .unlock(&head, false)
                .await?
                .ok_or_else(|| self.not_a_member(&label.group, false))?,
        };
        self.cache(label.clone(), key.clone());
        Ok(GroupKey { label, key })
    }

    /// Decrypts a file from [`GroupKey::encrypt`] in constant memory, blocking on `input` and
    /// `output`. Only authenticated bytes are written, but they are the whole file only if this
    /// succeeds.
    pub async fn decrypt(&mut self, mut input: impl Read, output: impl Write) -> Result<(), Error> {
        let label = Label::read(Kind::File, &mut input)?;
        self.key_for(label, HeadFrom::Store).await?.decrypt(input, output)
    }

    /// Decrypts a payload that was [sealed](GroupKey::seal) to `group`. Only the first under each
    /// key needs the store. The service is asked before it is refused for want of a key.
    pub async fn open(&mut self, group: &str, mut sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let label = Label::read(Kind::Payload, &mut sealed)?;
        if label.group != group_name(group)? {
            return Err(Kind::Payload.damaged(&format!("is for the group `{}`", label.group)));
        }
        let key = match self.key_for(label.clone(), HeadFrom::Store).await {
            // The caller drops a message that it cannot open, so ask the service in case the store lags.
            Err(Error::NotAMember { .. } | Error::UnknownKey { .. }) => {
                self.key_for(label, HeadFrom::Service).await
            }
            found => found,
        };
        key?.open(sealed)
    }

    async fn fetch_key(&mut self, rebind: bool) -> Result<u32, Error> {
        let mut generation = self.keep_key(Request::Enrol { rebind }, 0).await?;
        let root = self.metadata.attested_keys().await?.len() as u32 - 1;
        if root > 0 {
            generation = self.keep_key(Request::Key { root }, root).await?;
        }
        Ok(ordinal(generation).into())
    }

    /// Makes a request for the member's key under the master key of generation `root`.
    async fn keep_key(&mut self, request: Request, root: u32) -> Result<u64, Error> {
        let reply = self.metadata.session.call_idempotent(&request).await?;
        let Reply::Key { generation, key } = reply else { return Err(Error::PROTOCOL) };
        let service =
            *self.metadata.attested_keys().await?.get(root as usize).ok_or(Error::PROTOCOL)?;
        let MetadataReader { keyring, profile, .. } = &mut self.metadata;
        keyring.update(profile, |keyring| {
            drop(keyring.user_keys.insert((service, generation), key.clone()))
        });
        Ok(generation)
    }

    pub(crate) async fn key_for(
        &mut self,
        label: Label,
        mut from: HeadFrom,
    ) -> Result<GroupKey, Error> {
        if let Some(key) = self.keys.get(&label) {
            return Ok(GroupKey { key: key.clone(), label });
        }
        let Label { group, id: wanted } = &label;
        let unknown = || Error::UnknownKey { group: group.clone() };

        let (folder, mut lapsed) =
            (Folder { name: group, incarnation: wanted.incarnation() }, None);
        let (head, key) = loop {
            let (head, has_ended) = match self.metadata.head(group, from).await {
                Ok(head) if folder.incarnation < head.summary.key.incarnation() => {
                    return Err(Error::Deleted { group: group.clone() });
                }
                Ok(head) if wanted.era >= head.summary.key.era => (head, false),
                Ok(_) => (self.metadata.era(folder, wanted.era).await?, true),
                // An era that ended before a rotation keeps its last head, which a known key signed.
                Err(error @ Error::UnknownSigner { .. }) => {
                    (self.metadata.era(folder, wanted.era).await.or(Err(error))?, true)
                }
                Err(error) => return Err(lapsed.unwrap_or(error)),
            };
            if wanted.era != head.summary.key.era || wanted.number > head.summary.key.number {
                return Err(unknown());
            }
            match self.unlock(&head, has_ended).await {
                Ok(Some(key)) => break (head, key),
                // Right after a rebinding, the store may not show it yet.
                Ok(None) if !has_ended && from == HeadFrom::Store => from = HeadFrom::Service,
                // Showing the service a grant that it has not heard of ends a lapse.
                Err(error @ Error::Lapsed { .. }) if !has_ended && from == HeadFrom::Store => {
                    (from, lapsed) = (HeadFrom::Service, Some(error));
                }
                Ok(None) | Err(Error::NotAMember { .. }) => {
                    return Err(self.not_a_member(group, has_ended));
                }
                Err(error) => return Err(error),
            }
        };
        let key = self.follow_chain(&head, key, wanted.number).await?;
        self.cache(label.clone(), key.clone());
        Ok(GroupKey { label, key })
    }

    /// From the head's key back to an earlier one of its era.
    async fn follow_chain(
        &mut self,
        head: &SignedHead,
        mut key: Key,
        wanted: u64,
    ) -> Result<Key, Error> {
        let (group, mut id) = (Folder::of(&head.summary), head.summary.key);
        while id.number > wanted {
            let (place, page);
            let sealed = if id == head.summary.key {
                place = Place::Head;
                &head.earlier
            } else {
                place = Place::Page(id.number);
                let bytes = self.metadata.require(group, place).await?;
                page = self.metadata.signed::<Page>(group, place, &bytes).await?.0;
                &page.earlier
            };
            let earlier = open_earlier(&key, sealed).map_err(|_| misplaced(group, place))?;
            let next = wanted.max(id.reach());
            key = earlier
                .get((next - id.reach()) as usize)
                .ok_or_else(|| misplaced(group, place))?
                .clone();
            for (key, number) in earlier.into_iter().zip(id.reach()..) {
                self.cache(Label { group: group.name.into(), id: KeyId { number, ..id } }, key);
            }
            id.number = next;
        }
        Ok(key)
    }

    /// The head's key. `None` if it is for a generation of this name that another grant held.
    async fn unlock(&mut self, head: &SignedHead, has_ended: bool) -> Result<Option<Key>, Error> {
        let (group, folder) = (&head.summary.group, Folder::of(&head.summary));
        let slots = head.slots_of(&self.name);
        let seen = self.metadata.keyring.groups.get(group).and_then(|seen| seen.broadcast.as_ref());
        let cached = seen.and_then(|(partition, cached)| {
            let (_, wrap) = slots.iter().find(|(hash, _)| hash == partition)?;
            unwrap(cached, &head.summary.salt, wrap)
        });
        if cached.is_some() {
            return Ok(cached);
        }
        let mut is_listed = false;
        for (hash, wrap) in slots {
            let partition: Partition =
                self.metadata.decoded(folder, Place::Partition, hash).await?;
            let own = partition.members.called(&self.name);
            is_listed |= !own.is_empty();
            let user = match own.iter().find(|(generation, _)| is_lapsed(*generation)) {
                Some(stand_in) if has_ended => self.stand_in_key(head, stand_in).await?,
                Some(_) => {
                    return Err(Error::Lapsed { group: group.clone(), name: self.name.clone() });
                }
                None => self.user_key(head.signer, &own).await?,
            };
            if let Some(user) = user {
                return self.unlock_partition(head, (hash, wrap), partition, user).await.map(Some);
            }
        }
        if is_listed { Ok(None) } else { Err(self.not_a_member(group, false)) }
    }

    async fn unlock_partition(
        &mut self,
        head: &SignedHead,
        (hash, wrap): (Bytes32, &[u8]),
        partition: Partition,
        user: UserKey,
    ) -> Result<Key, Error> {
        let (group, folder) = (&head.summary.group, Folder::of(&head.summary));
        let public = self.public_key(head).await?;
        let broadcast = compute(move || partition.broadcast_key(&public, &user)).await?;
        let broadcast = broadcast.map_err(|error| forged(folder, Place::Partition(hash), error))?;
        let key =
            unwrap(broadcast.expose(), &head.summary.salt, wrap).ok_or(Error::DamagedKeyring)?;
        let MetadataReader { keyring, profile, .. } = &mut self.metadata;
        // Cache only the newest head's partition key. An old era's would evict the one in daily use.
        if keyring.seen(group).head == Checkpoint::of(&head.summary) {
            let entry = (hash, Zeroizing::new(*broadcast.expose()));
            keyring.update(profile, |keyring| keyring.seen(group).broadcast = Some(entry.clone()));
        }
        Ok(key)
    }

    /// The member's key for one of these generations and identities, fetched if none is kept.
    async fn user_key(
        &mut self,
        service: Bytes32,
        wanted: &[(u64, Identity)],
    ) -> Result<Option<UserKey>, Error> {
        if !wanted.is_empty() && self.kept_key(service, wanted)?.is_none() {
            self.metadata.attested_keys().await?;
            let root = self.metadata.generation_of(service);
            let request =
                if root == 0 { Request::Enrol { rebind: false } } else { Request::Key { root } };
            self.keep_key(request, root).await?;
        }
        self.kept_key(service, wanted)
    }

    /// The key for an era that ended while this member was lapsed, if the service still owes it.
    async fn stand_in_key(
        &mut self,
        head: &SignedHead,
        stand_in: &(u64, Identity),
    ) -> Result<Option<UserKey>, Error> {
        let wanted = std::slice::from_ref(stand_in);
        if self.kept_key(head.signer, wanted)?.is_none() {
            self.metadata.attested_keys().await?;
            let (group, root) =
                (head.summary.group.clone(), self.metadata.generation_of(head.signer));
            match self
                .keep_key(Request::StandInKey { group, root, generation: stand_in.0 }, root)
                .await
            {
                Err(Error::Refused(refusal)) if refusal.kind() == RefusalKind::NotFound => {}
                kept => _ = kept?,
            }
        }
        self.kept_key(head.signer, wanted)
    }

    fn kept_key(
        &self,
        service: Bytes32,
        wanted: &[(u64, Identity)],
    ) -> Result<Option<UserKey>, Error> {
        for (generation, identity) in wanted {
            if let Some(key) = self.metadata.keyring.user_keys.get(&(service, *generation)) {
                let key = UserKey::from_bytes(key).map_err(|_| Error::DamagedKeyring)?;
                if key.identity() == *identity {
                    return Ok(Some(key));
                }
            }
        }
        Ok(None)
    }

    /// Validating its points takes longer than a decryption, so that is done once. A key that was
    /// kept for larger partitions begins with this one, and serves as well.
    async fn public_key(&mut self, head: &SignedHead) -> Result<Arc<PublicKey>, Error> {
        let (group, hash) = (Folder::of(&head.summary), head.summary.public_key);
        if let Some((_, public)) = self.public.as_ref().filter(|(held, _)| *held == hash) {
            return Ok(public.clone());
        }
        let length = PublicKey::encoded_len(head.summary.partition_size as usize);
        let kept = self.metadata.keyring.public_keys.iter().find_map(|(_, bytes)| {
            let kept = PublicKey::from_validated(bytes).ok()?;
            (metadata::hash(kept.to_bytes().get(..length)?) == hash).then_some(kept)
        });
        let public = match kept {
            Some(public) => public,
            None => {
                let place = Place::PublicKey(hash);
                let bytes = match self.metadata.hashed(group, place, hash).await {
                    Err(error) => self
                        .metadata
                        .hashed(group, Place::FirstPublicKey, hash)
                        .await
                        .or(Err(error)),
                    outcome => outcome,
                }?;
                let public = compute(move || PublicKey::from_bytes(&bytes)).await?;
                let public = public.map_err(|error| forged(group, place, error))?;
                let (bytes, MetadataReader { keyring, profile, .. }) =
                    (public.to_validated(), &mut self.metadata);
                keyring.update(profile, |keyring| {
                    keyring.public_keys.retain(|(other, _)| *other != hash);
                    keyring.public_keys.insert(0, (hash, bytes.clone().into()));
                    keyring.public_keys.truncate(PUBLIC_KEYS);
                });
                public
            }
        };
        Ok(self.public.insert((hash, public.into())).1.clone())
    }

    fn cache(&mut self, label: Label, key: Key) {
        if self.keys.len() >= GROUP_KEYS {
            self.keys.clear();
        }
        self.keys.insert(label, key);
    }

    fn not_a_member(&self, group: &str, then: bool) -> Error {
        Error::NotAMember { group: group.into(), name: self.name.clone(), then }
    }
}

/// Does tens of milliseconds of work without holding up the runtime's other tasks.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|_| Error::Interrupted)
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("name", &self.name).finish_non_exhaustive()
    }
}
