//! Lists a group's members, and checks and follows its log.

use std::{collections::BTreeMap, fmt, time::Duration};

use cloister_attest::names::present_name;
use cloister_group_enclave::{
    metadata::{Action as Logged, Entry, Head, Partition, Place, group_name, hash},
    names::{LEAVING, Member, Names, is_lapsed, ordinal},
    protocol::{Reply, Request},
};
use cloister_seal::Bytes32;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    Error, HeadFrom, Profile,
    keyring::Checkpoint,
    metadata::{Folder, MetadataReader, forged, misplaced, verify},
};

/// How many objects are fetched at once.
const CONCURRENCY: usize = 16;

/// Reads what is public about a group, and checks it. Its profile needs the role `admin` or
/// `member`, and read access to the store.
pub struct Auditor {
    metadata: MetadataReader,
}

/// One version of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogEntry {
    /// The version that this entry made, counted from 1.
    pub version: u64,
    /// Milliseconds since 1970, by the host's clock.
    pub time_ms: u64,
    /// What happened.
    pub action: Action,
    /// The name on the grant that asked for it; `None` for a revocation, a rotation, a lapse and a renewal.
    pub by: Option<String>,
    /// The fingerprint of that grant's key, which tells two grants of one name apart.
    pub by_key: Option<String>,
    /// Those whom the action concerns, in order. For a sync they are those who came.
    pub names: Vec<String>,
    /// For a sync, those who went.
    pub removed: Vec<String>,
    /// Those of `names` who were lapsed when they came, and so got no key.
    pub lapsed: Vec<String>,
    /// The generation of each of those that has been rebound or revoked before, in any group or none.
    pub generations: BTreeMap<String, u32>,
    /// The number of the group's key afterwards, from 1.
    pub key: u64,
    /// How many members it had afterwards, lapsed or not.
    pub members: u64,
    /// How many partitions they were in.
    pub partitions: u64,
    /// The hash of this entry, which covers all before it. Two people who see the same hash see the
    /// same history.
    pub hash: String,
}

/// What made a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// An administrator made the group.
    Create,
    /// An administrator added names.
    Add,
    /// An administrator removed names.
    Remove,
    /// An administrator renewed every partition.
    Rekey,
    /// The owner revoked a name, which took it out of the group.
    Revoke,
    /// Another grant took a member's name.
    Rebind,
    /// The service replaced its master key, and so renewed every partition.
    Rotate,
    /// The grants of these members ended, so they do not get the new key.
    Lapse,
    /// These lapsed members are back.
    Renew,
    /// An administrator made the group equal to a list.
    Sync,
}

/// A group, as the service lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its name.
    pub name: String,
    /// Its newest version.
    pub version: u64,
    /// How many members it has, lapsed or not.
    pub members: u64,
    /// How many of them are lapsed.
    pub lapsed: u64,
    /// Whether newcomers can open what was written before they joined.
    pub history: bool,
    /// The most members in one of its partitions.
    pub partition_size: u32,
    /// Whether the service chooses that size, and changes it as the group is used.
    pub adapts: bool,
}

impl Auditor {
    /// Reads what is kept beside the profile, and touches neither service nor store.
    pub fn new(profile: &Profile) -> Result<Self, Error> {
        Ok(Self { metadata: MetadataReader::new(profile)? })
    }

    /// The group's newest version.
    pub async fn version(&mut self, group: &str, from: HeadFrom) -> Result<u64, Error> {
        Ok(self.metadata.head(&group_name(group)?, from).await?.summary.version)
    }

    /// The groups in an administrator's scope and those of a member, in order. It needs no store.
    pub async fn groups(&mut self) -> Result<Vec<GroupListing>, Error> {
        let (mut all, mut next) = (Vec::new(), Some(String::new()));
        while let Some(after) = next {
            let reply = self.metadata.session.call_idempotent(&Request::Groups { after }).await?;
            let Reply::Groups { groups, last } = reply else { return Err(Error::PROTOCOL) };
            all.extend(groups.into_iter().map(|own| GroupListing {
                name: own.group,
                version: own.version,
                members: own.members.into(),
                lapsed: own.lapsed.into(),
                history: own.has_history,
                partition_size: own.partition_size,
                adapts: own.adapts,
            }));
            next = last;
        }
        Ok(all)
    }

    /// Everyone who has the key of the newest version, in order.
    pub async fn members(&mut self, group: &str, from: HeadFrom) -> Result<Vec<String>, Error> {
        self.members_and_lapsed(group, from).await.map(|(members, _)| members)
    }

    /// Those, and the lapsed members, who get the key again when their grants are renewed.
    pub async fn members_and_lapsed(
        &mut self,
        group: &str,
        from: HeadFrom,
    ) -> Result<(Vec<String>, Vec<String>), Error> {
        let group = group_name(group)?;
        let head = self.metadata.head(&group, from).await?;
        let hashes: Vec<_> = head.slots().map(|(hash, _)| hash).collect();
        let fetch = |hash| {
            self.metadata.decoded::<Partition>(Folder::of(&head.summary), Place::Partition, hash)
        };
        let mut partitions = stream::iter(hashes).map(fetch).buffered(CONCURRENCY);
        let mut lists = [Vec::new(), Vec::new()];
        while let Some(partition) = partitions.try_next().await? {
            partition.members.for_each(|member| {
                lists[usize::from(is_lapsed(member.generation))].push(name_of(member))
            });
        }
        // A name that was stored in another spelling may belong elsewhere in the order.
        for names in &mut lists {
            names.sort();
            names.dedup();
        }
        Ok(lists.into())
    }

    /// The entries after version `after`, or all with 0. Each is signed, they form one chain up to
    /// the newest head, and that passes through what this profile has seen among them.
    pub async fn log(
        &mut self,
        group: &str,
        after: u64,
        from: HeadFrom,
    ) -> Result<Vec<LogEntry>, Error> {
        let group = group_name(group)?;
        let head = self.metadata.head(&group, from).await?;
        let seen = self.metadata.keyring.seen(&group).unchecked.clone();
        let entries = self.entries(&head, after, &seen).await?;
        let MetadataReader { keyring, profile, .. } = &mut self.metadata;
        let is_checked =
            |checkpoint: &Checkpoint| checkpoint.number() >= after && seen.contains(checkpoint);
        if seen.iter().any(is_checked) {
            keyring.update(profile, |keyring| {
                keyring.seen(&group).unchecked.retain(|checkpoint| !is_checked(checkpoint))
            });
        }
        Ok(entries)
    }

    /// Looks at the store once in each `interval` until it has entries after version `after`, and
    /// returns them, checked as by [`log`](Self::log). It needs no service. If the store is away,
    /// it warns once and goes on trying.
    pub async fn watch(
        &mut self,
        group: &str,
        after: u64,
        interval: Duration,
    ) -> Result<Vec<LogEntry>, Error> {
        let (name, mut has_warned) = (group_name(group)?, false);
        let before = self.metadata.keyring.seen(&name).head;
        loop {
            let outcome = self.log(group, after, HeadFrom::Store).await;
            if after > 0
                && before.version > 0
                && self.metadata.keyring.seen(&name).head.incarnation() > before.incarnation()
            {
                return Err(Error::Deleted { group: name });
            }
            match outcome {
                Ok(entries) if entries.is_empty() => has_warned = false,
                Err(error) if error.is_transient() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("{error}; trying again");
                    }
                }
                outcome => return outcome,
            }
            tokio::time::sleep(interval).await;
        }
    }

    /// Forgets the versions that this profile has seen, as is needed after the service has gone
    /// back to a backup. A member's keys stay.
    pub fn forget(&mut self) -> Result<(), Error> {
        let MetadataReader { keyring, profile, .. } = &mut self.metadata;
        keyring.try_update(profile, |keyring| keyring.groups.clear())
    }

    async fn entries(
        &mut self,
        head: &Head,
        after: u64,
        seen: &[Checkpoint],
    ) -> Result<Vec<LogEntry>, Error> {
        let (group, tip) = (Folder::of(&head.summary), head.summary.version);
        if after < tip {
            // The oldest entry may be signed by an earlier key than this client has heard of.
            let place = Place::Entry(after + 1);
            let oldest = self.metadata.require(group, place).await?;
            self.metadata.signed::<Entry>(group, place, &oldest).await?;
        }
        let keys = self.metadata.service_keys().await?.to_vec();
        let fetch = |version| self.entry(group, version, &keys);
        let mut fetched =
            stream::iter(after.saturating_add(1)..=tip).map(fetch).buffered(CONCURRENCY);
        let (mut entries, mut last) = (Vec::<LogEntry>::new(), None);
        while let Some((entry, previous, own)) = fetched.try_next().await? {
            let place = Place::Entry(entry.version);
            if last.is_some_and(|last| last != previous)
                || entry.version == tip && own != head.summary.log
            {
                return Err(forged(group, place, "it belongs to another history of the group"));
            }
            let differs = |checkpoint: &&Checkpoint| {
                checkpoint.number() + 1 == entry.version && checkpoint.log != previous
            };
            if let Some(checkpoint) = seen.iter().find(differs) {
                return Err(Error::WentBack {
                    group: group.name.into(),
                    seen: checkpoint.number(),
                    found: tip,
                });
            }
            entries.push(entry);
            last = Some(own);
        }
        Ok(entries)
    }

    /// An entry, the hash of the one before, and its own.
    async fn entry(
        &self,
        group: Folder<'_>,
        version: u64,
        keys: &[Bytes32],
    ) -> Result<(LogEntry, Bytes32, Bytes32), Error> {
        let place = Place::Entry(version);
        let bytes = self.metadata.require(group, place).await?;
        let (entry, _): (Entry, _) =
            verify(&bytes, keys).map_err(|why| forged(group, place, why))?;
        if (&entry.group[..], entry.key.incarnation(), entry.version)
            != (group.name, group.incarnation, version)
        {
            return Err(misplaced(group, place));
        }
        let (mut names, mut generations, mut lists) = (Vec::new(), BTreeMap::new(), Vec::new());
        for part in entry.parts {
            lists.push(self.metadata.decoded::<Names>(group, Place::Names, part).await?);
        }
        let (mut removed, mut lapsed) = (Vec::new(), Vec::new());
        let admits = matches!(entry.action, Logged::Create | Logged::Add | Logged::Sync);
        for list in lists.iter().chain([&entry.names]) {
            list.for_each(|member| {
                if member.generation == LEAVING {
                    return removed.push(name_of(member));
                }
                names.push(name_of(member));
                if ordinal(member.generation) > 0 {
                    generations.insert(name_of(member), ordinal(member.generation).into());
                } else if admits && is_lapsed(member.generation) {
                    lapsed.push(name_of(member));
                }
            });
        }
        let logged = LogEntry {
            version,
            time_ms: entry.time_ms,
            action: match entry.action {
                Logged::Create => Action::Create,
                Logged::Add => Action::Add,
                Logged::Remove => Action::Remove,
                Logged::Rekey => Action::Rekey,
                Logged::Revoke => Action::Revoke,
                Logged::Rebind => Action::Rebind,
                Logged::Rotate => Action::Rotate,
                Logged::Lapse => Action::Lapse,
                Logged::Renew => Action::Renew,
                Logged::Sync => Action::Sync,
            },
            by_key: entry.author.as_ref().map(|author| format!("{:.32}", author.key)),
            by: entry.author.map(|author| author.name),
            names,
            removed,
            lapsed,
            generations,
            key: entry.key.number % (1 << 32),
            members: entry.members.into(),
            partitions: entry.partitions.into(),
            hash: hash(&bytes).to_string(),
        };
        Ok((logged, entry.previous, hash(&bytes)))
    }
}

pub(crate) fn name_of(member: Member<'_>) -> String {
    present_name(&String::from_utf8_lossy(member.name)).into()
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Debug for Auditor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auditor").finish_non_exhaustive()
    }
}
