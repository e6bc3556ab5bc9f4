//! The durable state, and the changes that build it.
//!
//! A version of any size is logged in small pieces, which collect in a draft that nobody sees. One
//! last change makes the draft a group's new version. A snapshot is the same pieces again.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    string::String,
    vec::Vec,
};
use core::mem;

use cloister_runtime::{
    capabilities::binding::Binding,
    cow::{CowMap, CowSet},
    names::Spellings,
};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use crate::{
    group::{Group, Keys, Object, Partition},
    metadata::{Author, Summary},
    names::is_lapsed,
    sizing::Usage,
};

#[derive(Clone, Default)]
pub(crate) struct State {
    /// The generation of the root key from which the master key comes. New versions use this one.
    pub root: u32,
    /// By generation, as far as groups need them. Each is encoded, for the largest partitions so far.
    /// That for smaller ones is a prefix.
    pub public_keys: BTreeMap<u32, Vec<u8>>,
    /// The groups that an earlier master key still opens.
    pub outdated: BTreeSet<String>,
    pub groups: CowMap<String, Group>,
    pub draft: Draft,
    /// The grant's key that each enrolled name is bound to, by the name's hash.
    pub holders: CowMap<Bytes32, Bytes32>,
    /// The key that each rebound name last lost. It is kept apart because few names have one.
    displaced: CowMap<Bytes32, Bytes32>,
    /// The generations that are not 0.
    pub generations: CowMap<Vec<u8>, u64>,
    /// The names that were stored in another spelling than NFC. Each is among the generations, if
    /// only with 0, so that a snapshot keeps it after it has left its last group.
    pub spellings: Spellings,
    /// Names that some groups may still hold with an older generation.
    pub sweeps: CowMap<String, Sweep>,
    /// Every name that has ever lapsed.
    pub lapses: CowMap<Vec<u8>, Lapses>,
    /// The names that have lapsed or come back, and that some groups may still hold as before.
    pub unsettled: CowSet<Vec<u8>>,
    /// Counts their changes in this run.
    pub lapse_edits: u64,
    /// That of the next new group, which is above that of every deleted one.
    pub incarnation: u32,
    /// The deleted groups that may still be in the store, each with its incarnation.
    pub deleted: BTreeSet<(String, u32)>,
    /// Of all groups.
    pub group_bytes: usize,
    pub backlog_bytes: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Draft {
    partitions: Vec<Rc<Partition>>,
    objects: Vec<Object>,
    keys: Keys,
    usage: Option<Usage>,
}

/// What becomes of a name's older generations.
#[derive(Clone, Serialize, Deserialize)]
pub enum Sweep {
    Revoke,
    Rebind(Author),
}

/// Whether a name is lapsed, and what the stand-ins of its latest lapses come from, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lapses {
    pub(crate) is_lapsed: bool,
    pub(crate) salts: Vec<[u8; 8]>,
}

/// From partition `start` on, `removed` give way to the next `added` of the draft.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Splice {
    pub(crate) start: u32,
    pub(crate) removed: u32,
    pub(crate) added: u32,
}

/// Makes the draft a version.
#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub(crate) summary: Summary,
    pub(crate) longest: u8,
    pub(crate) splices: Vec<Splice>,
    /// The newest version that the host has reported as published. It needs no record of its own.
    pub(crate) published: u64,
}

/// It is stored: only ever append.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Lengthens the public key.
    PublicKey(ByteBuf),
    /// These add to the draft.
    Partition(Partition),
    Object(Object),
    Keys(Zeroizing<Vec<u8>>),
    Commit(Commit),
    Discard,
    Published {
        group: String,
        version: u64,
    },
    Holder {
        name: Bytes32,
        key: Option<Bytes32>,
    },
    Generation {
        name: ByteBuf,
        generation: u64,
    },
    Sweep {
        name: String,
        sweep: Option<Sweep>,
    },
    /// From here on, versions are made with the master key of this generation.
    Master(u32),
    Lapses {
        name: ByteBuf,
        lapses: Lapses,
    },
    /// Every group is in line with the lapses so far.
    Settled,
    Delete {
        group: String,
        incarnation: u32,
    },
    /// The deleted group is gone from the store.
    Erased {
        group: String,
        incarnation: u32,
    },
    Incarnation(u32),
    /// Adds to the draft. A version without it has a fixed partition size.
    Usage(Usage),
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        let Self { partitions, objects, keys, usage } = self;
        partitions.is_empty() && objects.is_empty() && keys.0.is_empty() && usage.is_none()
    }
}

impl State {
    pub fn generation(&self, name: &[u8]) -> u64 {
        self.generations.get(name).copied().unwrap_or(0)
    }

    pub fn binding(&self, name: &Bytes32) -> Binding {
        let (holder, displaced) =
            (self.holders.get(name).copied(), self.displaced.get(name).copied());
        Binding { holder, displaced, issued_us: 0 }
    }

    /// A revocation has no `key`. It voids the grants themselves, so nothing need be remembered.
    fn bind(&mut self, name: Bytes32, key: Option<Bytes32>) {
        let mut binding = self.binding(&name);
        match key {
            Some(key) => binding.bind(key),
            None => binding = Binding::default(),
        }
        set(&mut self.holders, name, binding.holder);
        set(&mut self.displaced, name, binding.displaced);
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::PublicKey(bytes) => {
                self.public_keys.entry(self.root).or_default().extend_from_slice(&bytes)
            }
            Change::Master(root) => self.replace_master(root),
            Change::Partition(mut partition) => {
                let mut lapsed = 0;
                partition
                    .members()
                    .for_each(|member| lapsed += u32::from(is_lapsed(member.generation)));
                partition.lapsed = lapsed;
                partition.members().for_each_accented(|name| {
                    if self.spellings.add(name) {
                        self.generations.get_or_insert_with(name.into(), || 0);
                    }
                });
                self.draft.partitions.push(partition.into());
            }
            Change::Object(object) => self.draft.objects.push(object),
            Change::Keys(keys) => self.draft.keys.extend(&keys),
            Change::Usage(usage) => self.draft.usage = Some(usage),
            Change::Commit(commit) => self.commit(commit),
            Change::Discard => self.draft = Draft::default(),
            Change::Published { group, version } => drop(self.trim(&group, version)),
            Change::Holder { name, key } => self.bind(name, key),
            Change::Generation { name, generation } => {
                self.spellings.add(str::from_utf8(&name).unwrap_or_default());
                set(&mut self.generations, name.into_vec(), Some(generation));
            }
            Change::Sweep { name, sweep } => set(&mut self.sweeps, name, sweep),
            Change::Lapses { name, lapses } => {
                self.unsettled.insert(name.to_vec());
                self.lapses.insert(name.into_vec(), lapses);
                self.lapse_edits += 1;
            }
            Change::Settled => self.unsettled = CowSet::default(),
            Change::Delete { group, incarnation } => self.delete(group, incarnation),
            Change::Erased { group, incarnation } => _ = self.deleted.remove(&(group, incarnation)),
            Change::Incarnation(next) => self.incarnation = next,
        }
    }

    fn delete(&mut self, name: String, incarnation: u32) {
        // In a snapshot, the name may belong to a later group.
        if self
            .groups
            .get(&name)
            .is_some_and(|group| group.summary.key.incarnation() == incarnation)
            && let Some(group) = self.groups.remove(&name)
        {
            self.group_bytes -= group.cost();
            self.backlog_bytes -= group.backlog_bytes;
            self.outdated.remove(&name);
        }
        self.incarnation = self.incarnation.max(incarnation.saturating_add(1));
        self.deleted.insert((name, incarnation));
    }

    fn replace_master(&mut self, root: u32) {
        let in_use: BTreeSet<_> = self.groups.values().map(|group| group.root).collect();
        self.public_keys.retain(|root, _| in_use.contains(root));
        (self.root, self.outdated) = (root, self.groups.keys().cloned().collect());
    }

    /// Need not be logged: without it, a later start only publishes some objects again.
    pub fn trim(&mut self, group: &str, published: u64) -> usize {
        let freed = self.groups.get_mut(group).map_or(0, |group| group.trim(published));
        self.backlog_bytes -= freed;
        freed
    }

    fn commit(&mut self, Commit { summary, longest, splices, published }: Commit) {
        let Draft { partitions, mut objects, keys, usage } = mem::take(&mut self.draft);
        self.group_bytes -= self.groups.get(&summary.group).map_or(0, Group::cost);
        let group = self.groups.get_or_insert_with(summary.group.clone(), Group::default);
        self.backlog_bytes -= group.backlog_bytes;
        group.trim(published);

        let (mut old, mut new) =
            (mem::take(&mut group.partitions).into_iter(), partitions.into_iter());
        let removed: usize = splices.iter().map(|splice| splice.removed as usize).sum();
        group.partitions.reserve_exact((old.len() + new.len()).saturating_sub(removed));
        let mut at = 0;
        for Splice { start, removed, added } in splices {
            group.partitions.extend(old.by_ref().take(start.saturating_sub(at) as usize));
            for retired in old.by_ref().take(removed as usize) {
                // The last head of an era may need it.
                if !summary.has_history && retired.version > group.published {
                    objects.push(Object { version: summary.version, ..retired.object() });
                }
            }
            group.partitions.extend(new.by_ref().take(added as usize));
            at = start.saturating_add(removed);
        }
        group.partitions.extend(old);

        if summary.key.era != group.summary.key.era {
            group.keys = Keys::default();
        }
        group.keys.extend(&keys.0);
        group.backlog_bytes += objects.iter().map(Object::cost).sum::<usize>();
        group.backlog.extend(objects);
        self.outdated.remove(&summary.group);
        (group.summary, group.longest, group.root) = (summary, longest, self.root);
        group.usage = usage;
        self.group_bytes += group.cost();
        self.backlog_bytes += group.backlog_bytes;
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let earlier = self.public_keys.keys().copied().filter(|root| *root < self.root);
        let masters = earlier.chain([self.root]).flat_map(move |root| {
            let public_key = self.public_keys.get(&root).cloned().unwrap_or_default();
            let groups = self.groups.values().filter(move |group| group.root == root);
            let master = (root > 0).then_some(Change::Master(root)).into_iter();
            master.chain([Change::PublicKey(public_key.into())]).chain(groups.flat_map(whole))
        });
        // Binding each displaced key first lets the present holder displace it again.
        let keys = self.displaced.iter().chain(&self.holders);
        let holders = keys.map(|(name, key)| Change::Holder { name: *name, key: Some(*key) });
        let generations = self.generations.iter().map(|(name, generation)| Change::Generation {
            name: name.clone().into(),
            generation: *generation,
        });
        let sweeps = self
            .sweeps
            .iter()
            .map(|(name, sweep)| Change::Sweep { name: name.clone(), sweep: Some(sweep.clone()) });
        let lapses = move |is_unsettled| {
            let lapses = self
                .lapses
                .iter()
                .filter(move |(name, _)| self.unsettled.contains(*name) == is_unsettled);
            lapses.map(|(name, lapses)| Change::Lapses {
                name: name.clone().into(),
                lapses: lapses.clone(),
            })
        };
        let deleted = self.deleted.iter().cloned();
        let deleted = deleted.map(|(group, incarnation)| Change::Delete { group, incarnation });
        let Draft { partitions, objects, keys, usage } = &self.draft;
        masters
            .chain(holders)
            .chain(generations)
            .chain(sweeps)
            .chain(lapses(false).chain([Change::Settled]).chain(lapses(true)))
            .chain(deleted.chain([Change::Incarnation(self.incarnation)]))
            .chain(pieces(partitions, objects, keys, *usage))
    }
}

fn whole(group: &Group) -> impl Iterator<Item = Change> {
    let commit = Commit {
        summary: group.summary.clone(),
        longest: group.longest,
        splices: [Splice { start: 0, removed: 0, added: group.partitions.len() as u32 }].into(),
        published: group.published,
    };
    pieces(&group.partitions, &group.backlog, &group.keys, group.usage)
        .chain([Change::Commit(commit)])
}

fn pieces<'a>(
    partitions: &'a [Rc<Partition>],
    objects: impl IntoIterator<Item = &'a Object>,
    keys: &'a Keys,
    usage: Option<Usage>,
) -> impl Iterator<Item = Change> {
    let keys = keys.0.chunks(64 << 10).map(|keys| Change::Keys(keys.to_vec().into()));
    let objects = objects.into_iter().cloned().map(Change::Object);
    let partitions = partitions.iter().map(|own| Change::Partition(Partition::clone(own)));
    partitions.chain(objects).chain(keys).chain(usage.map(Change::Usage))
}

fn set<K: Ord + Clone, V: Clone>(map: &mut CowMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
