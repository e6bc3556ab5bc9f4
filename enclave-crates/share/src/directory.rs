//! The durable state: users and their keys, groups and their members, files and their versions.

use alloc::{boxed::Box, collections::VecDeque, rc::Rc, string::String, vec::Vec};

use cloister_runtime::{
    capabilities::binding::Binding,
    cow::{CowBox, CowMap, CowSet},
    names::{Spellings, nfc, present_name},
};
use cloister_seal::{Bytes32, Key};

use crate::{
    ObjectId,
    change::Change,
    group::{File, Gap, Group, Member},
    limits::DELETIONS,
    log::Log,
    protocol::{Action, LogEntry, Secret},
    store::Store,
};

#[derive(Clone, Default)]
pub struct Directory {
    pub store: Option<Rc<Store>>,
    pub users: CowMap<Rc<str>, User>,
    pub groups: CowMap<Rc<str>, Group>,
    pub files: CowMap<ObjectId, File>,
    pub memberships: usize,
    /// The users and groups whose names are not in NFC.
    pub spellings: Spellings,
    /// The names whose grants have run out, in NFC. They need not be users.
    pub lapsed: CowSet<String>,
    pub log: Log,
    /// Deleted objects that may still be in the store.
    pub erasing: CowSet<ObjectId>,
    /// The last objects to have left it, so that no reshare takes one for a file that a restore lost.
    pub erased: CowBox<VecDeque<ObjectId>>,
}

#[derive(Clone)]
pub struct User {
    pub key: Rc<Key>,
    /// 1, and one more for each rebinding.
    pub generation: u64,
    /// Whose grant may use the key.
    pub binding: Binding,
    pub groups: Vec<Rc<str>>,
}

impl Directory {
    pub fn member(&self, group: &str, name: &str) -> Option<&Member> {
        self.groups.get(group)?.members.get(name)
    }

    /// The users that are `name` in some spelling.
    pub fn users_called<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> + Clone {
        self.spellings.of(name).filter(|stored| self.users.contains_key(*stored))
    }

    pub fn is_lapsed(&self, user: &str) -> bool {
        self.lapsed.contains(&*present_name(user))
    }

    /// `None` if the change names what is not there, and so does nothing.
    pub fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::Store(store) => {
                // Files are not moved, so none may count as unchanged in the new store.
                if self.store.as_ref().is_none_or(|old| old.url != store.url) {
                    let origins = self.files.values_mut().filter_map(|file| file.origin.as_mut());
                    origins.for_each(|origin| origin.digest = None);
                }
                self.store = Some(store.into());
            }
            Change::User { name, key, generation, binding } => {
                self.set_user(name, Key::from_bytes(&*key).ok()?.into(), generation, binding)?;
            }
            Change::Bound { name, holder, issued_us } => {
                let binding = &mut self.users.get_mut(&*name)?.binding;
                binding.bind(holder);
                binding.issued_us = issued_us;
            }
            Change::Forgotten { name } => {
                for group in self.users.remove(&*name)?.groups {
                    let group = self.groups.get_mut(&group)?;
                    if group.members.remove(&*name)?.reads_since.is_some() {
                        group.outdate_files();
                        group.readers -= 1;
                    }
                    self.memberships -= 1;
                }
            }
            Change::Group { group, linear, pad, epoch } => {
                let new = Group { linear, pad, epoch, stale_before: epoch, ..Group::default() };
                self.spellings.add(&group);
                self.groups.get_or_insert_with(group.into(), || new);
            }
            Change::Member { group, name, reads_since, writes, epoch } => {
                let group = self.set_member(&group, &name, reads_since, writes)?;
                if epoch != group.epoch {
                    (group.epoch, group.stale_before) = (epoch, epoch);
                }
            }
            Change::Issued { object, group, name, version } => {
                let group = self.groups.get_key_value(&*group)?.0.clone();
                let held = self.groups.get_mut(&group)?;
                held.written = held.epoch;
                let file = self.files.get_or_insert_with(object, || {
                    held.files.insert((name_hash(&name), object));
                    File { group, name, issued: 0, stored: None, signed: None, origin: None }
                });
                file.issued = version;
            }
            Change::Stored { object, stored } => {
                let file = self.files.get_mut(&object)?;
                (file.stored, file.signed) = (Some(stored), None);
            }
            Change::Origin { object, origin } => self.files.get_mut(&object)?.origin = Some(origin),
            Change::Signed { object, signed } => {
                self.files.get_mut(&object)?.signed = Some(signed.into());
            }
            Change::KeepsKeys { group } => self.groups.get_mut(&*group)?.keeps_keys = true,
            Change::Counters { group, stale_before, written, version, logged } => {
                let group = self.groups.get_mut(&*group)?;
                (group.stale_before, group.written) = (stale_before, written);
                (group.version, group.logged) = (version, logged);
            }
            Change::Gap { group, name, gap } => {
                self.groups.get_mut(&*group)?.members.get_mut(&*name)?.gap = Some(gap.into());
            }
            Change::Lapsed { name, is_lapsed, time_ms } => {
                self.set_lapsed(name, is_lapsed, time_ms)?;
            }
            Change::Logged { group, entry } => {
                let shared = |name: &String| match self.users.get_key_value(&**name) {
                    Some((known, _)) => known.clone(),
                    None => name.as_str().into(),
                };
                let group = self.groups.get_key_value(&*group)?.0.clone();
                self.log.push(group.clone(), entry.map(shared));
                let group = self.groups.get_mut(&group)?;
                (group.version, group.logged) = (entry.version, entry.number);
            }
            Change::LoggedEverywhere { name, action, time_ms, by } => {
                self.log_everywhere(&name, action, time_ms, Some(by.into()))?;
            }
            Change::Deleted { object } => {
                self.erasing.insert(object);
                let file = self.files.remove(&object)?;
                self.groups.get_mut(&file.group)?.files.remove(&(name_hash(&file.name), object));
            }
            Change::GroupDeleted { group } => self.delete_group(&group)?,
            Change::Erased { object } => {
                self.erasing.remove(&object);
                if self.erased.len() >= DELETIONS {
                    self.erased.pop_front();
                }
                self.erased.push_back(object);
            }
            Change::Salt(_) => {}
        }
        Some(())
    }

    fn set_user(
        &mut self,
        name: String,
        key: Rc<Key>,
        generation: u64,
        binding: Binding,
    ) -> Option<()> {
        let Some(user) = self.users.get_mut(&*name) else {
            self.spellings.add(&name);
            self.users.insert(name.into(), User { key, generation, binding, groups: Vec::new() });
            return Some(());
        };
        (user.key, user.generation, user.binding) = (key, generation, binding);
        for group in &user.groups {
            let group = self.groups.get_mut(group)?;
            let reads = group.members.get(&*name)?.reads_since.is_some();
            let reads_since = reads.then(|| group.outdate_files());
            let member = group.members.get_mut(&*name)?;
            (member.key, member.reads_since) = (user.key.clone(), reads_since);
        }
        Some(())
    }

    fn set_member(
        &mut self,
        group: &str,
        name: &str,
        reads_since: Option<u64>,
        writes: bool,
    ) -> Option<&mut Group> {
        let is_lapsed = self.is_lapsed(name);
        // Each name is in memory once.
        let group_name = self.groups.get_key_value(group)?.0.clone();
        let name = self.users.get_key_value(name)?.0.clone();
        let (group, user) = (self.groups.get_mut(group)?, self.users.get_mut(&name)?);
        let before = group.members.remove(&name);
        let (was_member, stays) = (before.is_some(), reads_since.is_some() || writes);
        let reader = before.filter(|old| old.reads_since.is_some());
        group.readers += usize::from(reads_since.is_some());
        group.readers -= usize::from(reader.is_some());
        let gap = match reader {
            _ if reads_since.is_none() => None,
            Some(reader) => reader.gap,
            // A reader who is added while lapsed gets no file at all until the renewal.
            None => is_lapsed.then(|| Box::new(Gap { from: 0, until: u64::MAX, earlier: None })),
        };
        if stays {
            group.members.insert(name, Member { key: user.key.clone(), reads_since, writes, gap });
        }
        match (was_member, stays) {
            (false, true) => {
                user.groups.push(group_name);
                self.memberships += 1;
            }
            (true, false) => {
                user.leave(&group_name);
                self.memberships -= 1;
            }
            _ => {}
        }
        Some(group)
    }

    fn set_lapsed(&mut self, name: String, is_lapsed: bool, time_ms: u64) -> Option<()> {
        let users = Vec::from_iter(self.users_called(&name).map(String::from));
        let is_new = if is_lapsed { self.lapsed.insert(name) } else { self.lapsed.remove(&name) };
        for name in users.iter().filter(|_| is_new) {
            for group in &self.users.get(&**name)?.groups {
                self.groups.get_mut(group)?.set_lapsed(name, is_lapsed);
            }
            let action = if is_lapsed { Action::Lapse } else { Action::Renew };
            self.log_everywhere(name, action, time_ms, None)?;
        }
        Some(())
    }

    fn log_everywhere(
        &mut self,
        name: &str,
        action: Action,
        time_ms: u64,
        by: Option<Rc<str>>,
    ) -> Option<()> {
        let (name, user) = self.users.get_key_value(name)?;
        for group_name in &user.groups {
            let group = self.groups.get_mut(group_name)?;
            (group.version, group.logged) = (group.version + 1, group.logged + 1);
            let (number, version) = (group.logged, group.version);
            let (rights, name, by) =
                (group.members.get(name)?.rights(), Some(name.clone()), by.clone());
            let entry = LogEntry { number, version, time_ms, action, name, rights, by };
            self.log.push(group_name.clone(), entry);
        }
        Some(())
    }

    fn delete_group(&mut self, name: &str) -> Option<()> {
        let (name, group) = self.groups.remove_entry(name)?;
        self.log.forget(&name);
        for &(_, object) in group.files.iter() {
            self.files.remove(&object);
            self.erasing.insert(object);
        }
        self.memberships -= group.members.len();
        for member in group.members.keys() {
            self.users.get_mut(member)?.leave(&name);
        }
        Some(())
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let store = self.store.iter().map(|store| Change::Store(Store::clone(store)));
        // These come before the users, so that they add nothing to the log.
        let lapsed = (self.lapsed.iter()).map(|name| Change::Lapsed {
            name: name.clone(),
            is_lapsed: true,
            time_ms: 0,
        });
        let users = self.users.iter().map(|(name, user)| Change::User {
            name: String::from(&**name),
            key: Secret::new(*user.key.expose()),
            generation: user.generation,
            binding: user.binding,
        });
        let groups = self.groups.iter().flat_map(|(name, group)| group_changes(name, group));
        let log = self.log.all().map(|(group, entry)| Change::Logged { group, entry });
        let files = self.files.iter().flat_map(|(&object, file)| file_changes(object, file));
        let counters = self.groups.iter().map(|(group, held)| {
            let Group { stale_before, written, version, logged, .. } = *held;
            Change::Counters {
                group: String::from(&**group),
                stale_before,
                written,
                version,
                logged,
            }
        });
        let files = files.chain(counters);
        let erased = self.erased.iter().map(|&object| Change::Erased { object });
        let erasing = self.erasing.iter().map(|&object| Change::Deleted { object });
        let deletions = erased.chain(erasing);
        store.chain(lapsed).chain(users).chain(groups).chain(log).chain(files).chain(deletions)
    }
}

impl User {
    fn leave(&mut self, group: &Rc<str>) {
        self.groups.retain(|other| !Rc::ptr_eq(other, group));
        self.groups.shrink_to_fit();
    }
}

/// The same for all Unicode spellings of a file's name.
pub fn name_hash(name: &str) -> [u8; 16] {
    let hash = Bytes32::hash("cloister share name 1", &[nfc(name).as_bytes()]);
    hash.0.first_chunk().copied().unwrap_or_default()
}

fn group_changes(name: &str, held: &Group) -> impl Iterator<Item = Change> {
    let Group { linear, pad, keeps_keys, epoch, .. } = *held;
    let group = move || String::from(name);
    let members = held.members.iter().flat_map(move |(name, member)| {
        let (name, Member { reads_since, writes, .. }) = (|| String::from(&**name), member);
        let (reads_since, writes) = (*reads_since, *writes);
        let gap =
            member.gap.as_deref().map(|&gap| Change::Gap { group: group(), name: name(), gap });
        let member = Change::Member { group: group(), name: name(), reads_since, writes, epoch };
        [member].into_iter().chain(gap)
    });
    let first = [Change::Group { group: group(), linear, pad, epoch }];
    first.into_iter().chain(keeps_keys.then(|| Change::KeepsKeys { group: group() })).chain(members)
}

fn file_changes(object: ObjectId, file: &File) -> impl Iterator<Item = Change> {
    let (group, name) = (String::from(&*file.group), file.name.clone());
    let changes = [
        Some(Change::Issued { object, group, name, version: file.issued }),
        file.stored.clone().map(|stored| Change::Stored { object, stored }),
        file.signed.clone().map(|signed| Change::Signed { object, signed: *signed }),
        file.origin.map(|origin| Change::Origin { object, origin }),
    ];
    changes.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One of each change, as version 1 wrote them.
    const VERSION_1: [&str; 8] = [
        "00 06 73333a2f2f62 01 04 68747470 01 68 02 2f62 01 72 01 69 01 73 00",
        "01 01 61 K 01 00 00 00",
        "02 01 61 K 05",
        "04 01 67 00 08 00",
        "05 01 67 01 61 01 01 01 01",
        "06 07070707070707070707070707070707 01 67 01 66 03",
        "07 07070707070707070707070707070707 02 01 05 K 01 K",
        "03 01 61",
    ];

    fn read(text: &str) -> Change {
        let bytes = hex::decode(text.replace('K', &"09".repeat(32)).replace(' ', "")).unwrap();
        cloister_runtime::codec::exactly(&bytes).unwrap()
    }

    #[test]
    fn changes_of_version_1_build_the_same_state_directly_and_through_a_snapshot() {
        let (mut direct, mut copy) = (Directory::default(), Directory::default());
        VERSION_1[..7].iter().for_each(|text| direct.apply(read(text)).unwrap());
        direct.snapshot().for_each(|change| copy.apply(change).unwrap());
        for mut directory in [direct, copy] {
            assert_eq!(directory.store.as_ref().unwrap().url, "s3://b");
            assert_eq!(directory.users["a"].binding.holder, Some(Bytes32([9; 32])));
            let member = directory.member("g", "a").unwrap();
            assert_eq!((member.key.expose(), member.reads_since), (&[9; 32], Some(1)));
            let file = &directory.files[&"07".repeat(16).parse().unwrap()];
            let stored = file.stored.as_ref().unwrap();
            assert_eq!(
                (&*file.name, file.issued, stored.version, stored.content.size),
                ("f", 3, 2, 5)
            );

            directory.apply(read(VERSION_1[7])).unwrap();
            let group = &directory.groups["g"];
            assert_eq!((group.pad, group.epoch, group.readers, group.files.len()), (8, 2, 0, 1));
            assert_eq!((directory.users.len(), directory.memberships), (0, 0));
        }
    }
}
