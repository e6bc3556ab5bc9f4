//! Creates groups and changes who is in them.

use std::{borrow::Cow, fmt, hint::black_box};

use cloister_attest::{Grant, normalise_name};
use cloister_group_enclave::{
    metadata::group_name,
    names::{LEAVING, Member, Names, Writer},
    protocol::{self, ADAPTIVE, Reply, Request, Verb},
};

use cloister_seal::Bytes32;

use crate::{
    Difference, Error, Profile, Refusal, RefusalKind, Session, SyncOptions, auditor::name_of,
    random,
};

/// How often a sync begins again because the group changed under it.
const ATTEMPTS: usize = 20;

/// Changes groups, and learns no key. Its profile needs the role `admin`, and no access to the store.
///
/// Each call makes at most one new version, however many names it has, and returns once members can
/// see it. Names are normalised, and need no grant yet. If the connection is lost, the change was
/// made whole or not at all, and repeating an addition or a removal does no harm.
pub struct Admin {
    session: Session,
}

/// How a group is created.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupOptions {
    /// The most members in a partition, up to 4,096. With [`ADAPTIVE`], the default, the service
    /// chooses. Larger partitions make the head smaller, and a member's first decryption slower.
    pub partition_size: u32,
    /// Whether newcomers can open what was written before they joined, as by default.
    pub history: bool,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self { partition_size: ADAPTIVE, history: true }
    }
}

/// What a change did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The group's version now. It is the same as before if every name was skipped.
    pub version: u64,
    /// How many members it has now, lapsed or not.
    pub members: u64,
    /// In how many partitions.
    pub partitions: u64,
    /// How many names were added or removed.
    pub changed: u64,
    /// How many were members already, or for a removal were not members.
    pub skipped: u64,
    /// The first 20 of those.
    pub skipped_names: Vec<String>,
    /// Whether all members were packed afresh, into fewer partitions or ones of another size.
    pub repartitioned: bool,
}

/// What [`Admin::sync`] did, or in a dry run would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Synced {
    /// Who came and who went.
    pub difference: Difference,
    /// The group's version now.
    pub version: u64,
}

impl Admin {
    /// It connects, and checks the service's attestation, at its first change.
    pub fn new(profile: &Profile) -> Self {
        Self { session: Session::new(profile) }
    }

    /// Makes a group, which may be empty.
    pub async fn create(
        &mut self,
        group: &str,
        names: impl IntoIterator<Item: AsRef<str>>,
        options: &GroupOptions,
    ) -> Result<Outcome, Error> {
        let GroupOptions { partition_size, history: has_history } = *options;
        self.change(group, Verb::Create { partition_size, has_history }, pack(names)?).await
    }

    /// Lets these names in. In a group without history that makes a new key.
    pub async fn add(
        &mut self,
        group: &str,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Outcome, Error> {
        self.change(group, Verb::Add, pack(names)?).await
    }

    /// Makes a new key that these names do not get. Check [`Outcome::skipped`] for misspelt ones.
    pub async fn remove(
        &mut self,
        group: &str,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Outcome, Error> {
        self.change(group, Verb::Remove, pack(names)?).await
    }

    /// Makes a new key, and packs the members into new partitions.
    pub async fn rekey(&mut self, group: &str) -> Result<Outcome, Error> {
        self.change(group, Verb::Rekey, Vec::new()).await
    }

    /// Like [`rekey`](Self::rekey), and sets the group's
    /// [`partition_size`](GroupOptions::partition_size) from now on.
    pub async fn resize(&mut self, group: &str, partition_size: u32) -> Result<Outcome, Error> {
        self.change(group, Verb::Resize { partition_size }, Vec::new()).await
    }

    /// Makes the group equal to `names` in one version, or in none if it is already. Lapsed members
    /// count as members. It refuses an empty list, or to remove over half, unless `options` force it.
    pub async fn sync(
        &mut self,
        group: &str,
        names: impl IntoIterator<Item: AsRef<str>>,
        options: &SyncOptions,
    ) -> Result<Synced, Error> {
        let (group, names, mut attempts) = (group_name(group)?, Vec::from_iter(names), 1..ATTEMPTS);
        loop {
            match self.try_sync(&group, &names, options).await {
                Err(Error::Refused(no))
                    if no.kind() == RefusalKind::Conflict && attempts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    /// Deletes the group with its keys and its log, from the service and the store. Nobody can open
    /// its files afterwards, unless they have kept a key. A new group may take its name.
    pub async fn delete(&mut self, group: &str) -> Result<(), Error> {
        match self.session.call(&Request::Delete { group: group_name(group)? }).await? {
            Reply::Deleted => Ok(()),
            _ => Err(Error::PROTOCOL),
        }
    }

    async fn try_sync(
        &mut self,
        group: &str,
        names: &[impl AsRef<str>],
        options: &SyncOptions,
    ) -> Result<Synced, Error> {
        let (version, log, members) = self.members(group).await?;
        let difference = Difference::between(members, names)?;
        difference.check(options)?;
        if options.dry_run {
            return Ok(Synced { difference, version });
        }
        let (came, went) = (difference.added.iter(), difference.removed.iter());
        let mut edits: Vec<_> =
            came.map(|name| (name, 0)).chain(went.map(|name| (name, LEAVING))).collect();
        edits.sort();
        let mut writer = Writer::default();
        edits.into_iter().for_each(|(name, generation)| {
            writer.push(Member { name: name.as_bytes(), generation })
        });
        // With no edits this still waits until the store has the version, which an earlier run may have left undone.
        let Outcome { version, .. } =
            self.change(group, Verb::Sync { log }, writer.finish()).await?;
        Ok(Synced { difference, version })
    }

    /// The newest version, the hash of its log, and its members.
    async fn members(&mut self, group: &str) -> Result<(u64, Bytes32, Vec<String>), Error> {
        let (mut names, mut from, mut first) = (Vec::new(), 0, None);
        loop {
            let reply = self
                .session
                .call_idempotent(&Request::Members { group: group.into(), from })
                .await?;
            let Reply::Members { version, log, lists, is_last } = reply else {
                return Err(Error::PROTOCOL);
            };
            if *first.get_or_insert(log) != log {
                return Err(
                    Refusal::conflict(format!("`{group}` keeps changing; try again")).into()
                );
            }
            lists.iter().for_each(|list| list.for_each(|member| names.push(name_of(member))));
            from += lists.len() as u32;
            if is_last {
                return Ok((version, log, names));
            }
        }
    }

    async fn change(
        &mut self,
        group: &str,
        verb: Verb,
        lists: Vec<Names>,
    ) -> Result<Outcome, Error> {
        let (group, ticket) = (group_name(group)?, u128::from_le_bytes(random()?));
        let mut lists = lists.into_iter();
        let (names, parts) = (lists.next().unwrap_or_default(), lists.len() as u32);
        let request = Request::Change { group: group.clone(), verb, names, parts, ticket };
        let mut replies = self.session.start(&request).await?;
        // A part that is refused or lost ends the change too, and that says why.
        let connection = replies.connection();
        let _parts: Vec<_> =
            lists.map(|names| connection.start(&Request::Part { ticket, names })).collect();
        match replies.next().await? {
            Some(Reply::Changed(protocol::Outcome {
                version, unpublished: Some(reason), ..
            })) => Err(Error::Unpublished { group, version, reason }),
            Some(Reply::Changed(outcome)) => Ok(Outcome {
                version: outcome.version,
                members: outcome.members.into(),
                partitions: outcome.partitions.into(),
                changed: outcome.changed.into(),
                skipped: outcome.skipped.into(),
                skipped_names: outcome.skipped_names,
                repartitioned: outcome.repartitioned,
            }),
            _ => Err(Error::PROTOCOL),
        }
    }
}

/// Normalised, sorted and without repeats.
fn pack(names: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Names>, Error> {
    // All in one buffer, with each name's start beside its place: most comparisons then stay in the cache.
    let (mut text, mut sorted) = (Vec::new(), Vec::new());
    for name in names {
        let name = normalised(name.as_ref())?;
        let start = std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0));
        sorted.push((u128::from_be_bytes(start), text.len(), name.len()));
        text.extend_from_slice(name.as_bytes());
    }
    let name = |&(_, at, length): &(u128, usize, usize)| &text[at..at + length];
    sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| name(a).cmp(name(b))));
    sorted.dedup_by(|a, b| a.0 == b.0 && name(a) == name(b));
    let mut writer = Writer::default();
    for batch in sorted.chunks(64) {
        // The names lie all over the buffer. Touching a batch first lets its cache misses overlap.
        let ends = batch.iter().map(|&(_, at, length)| text[at] ^ text[at + length - 1]);
        black_box(ends.fold(0u8, |all, byte| all ^ byte));
        batch.iter().for_each(|place| writer.push(Member { name: name(place), generation: 0 }));
    }
    Ok(writer.finish())
}

/// Never empty. Most names are plain lower-case ASCII already, and need no copy.
fn normalised(name: &str) -> Result<Cow<'_, str>, Error> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() & !byte.is_ascii_uppercase();
    if (1..=Grant::MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().fold(true, |all, byte| all & is_plain(byte))
    {
        return Ok(Cow::Borrowed(name));
    }
    normalise_name(name).map(Cow::Owned).map_err(|error| {
        Refusal::invalid(format!("`{:.40}`: {error}", name.escape_debug().to_string())).into()
    })
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
