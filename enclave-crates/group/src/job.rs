//! Makes one version of one group, in steps that each do a little work and give a few changes.

use alloc::{format, string::String, vec, vec::Vec};
use core::mem;

use cloister_ibbe::{MasterKey, PublicKey};
use cloister_runtime::{Refusal, codec::encode, heap::scaled};
use cloister_seal::{Bytes32, Key, random};

use crate::{
    group::{GROUP_COST, Group, KEY_COST, Object, PARTITION_COST, failure},
    limits::{self, check},
    merge::Merge,
    metadata::{self, Action, Author, Entry, KeyId, PAGE, Place, Signed, Signer, Summary},
    names::Names,
    plan::Plan,
    protocol::{ADAPTIVE, Outcome, Verb},
    sizing::{FIRST_SIZE, Layout, Usage},
    state::{Change, Commit, State},
};

/// Work is counted in rough microseconds.
const POWER_WORK: usize = 200;
const PARTITION_WORK: usize = 1000;
const POWERS_A_STEP: usize = 16;

/// Only one runs at a time, so its group does not change under it and no change is lost.
pub(crate) struct Job {
    pub group: String,
    /// What [`Reply::Edited`](crate::protocol::Reply::Edited) needs, if that is to answer it.
    pub is_edit: bool,
    pub difference: Option<Names>,
    action: Action,
    author: Option<Author>,
    /// The empty group that a creation starts from.
    blank: Option<Group>,
    /// The partition size that the administrator sets with this change.
    asked_size: Option<u32>,
    merge: Merge,
    plan: Option<Plan>,
    /// The hashes of the log's parts so far.
    parts: Vec<Bytes32>,
}

/// What a job needs beyond the state.
pub(crate) struct Tools<'a> {
    pub master: &'a MasterKey,
    pub signer: Signer<'a>,
    pub now_ms: u64,
}

#[derive(Default)]
pub(crate) struct Step {
    pub changes: Vec<Change>,
    pub work: usize,
    /// Comes with the last.
    pub outcome: Option<Outcome>,
}

impl Job {
    pub fn new(group: String, action: Action, author: Option<Author>, names: Vec<Names>) -> Self {
        let (merge, (is_edit, difference, blank, asked_size, plan, parts)) =
            (Merge::new(names), Default::default());
        Self { group, is_edit, difference, action, author, blank, asked_size, merge, plan, parts }
    }

    /// What an administrator asked for, if the state allows it.
    pub fn asked(
        state: &State,
        group: String,
        verb: Verb,
        author: Author,
        names: Vec<Names>,
    ) -> Result<Self, Refusal> {
        let job = |action| {
            let names = state.respell(names, action, state.groups.get(&group));
            Self::new(group.clone(), action, Some(author), names)
        };
        let checked = |size: u32| {
            check(size as usize, limits::PARTITION_SIZE, "members in a partition")
                .map(|()| Some(size))
        };
        match verb {
            Verb::Create { .. } if state.groups.contains_key(&group) => {
                Err(Refusal::conflict(format!("the group `{group}` exists already")))
            }
            Verb::Create { partition_size, has_history } => {
                let asked_size = checked(partition_size)?;
                check(state.groups.len() + state.deleted.len() + 1, limits::GROUPS, "groups")?;
                let summary = Summary {
                    group: group.clone(),
                    partition_size: FIRST_SIZE,
                    has_history,
                    key: KeyId::before(state.incarnation),
                    ..Summary::default()
                };
                Ok(Self {
                    blank: Some(Group { summary, ..Group::default() }),
                    asked_size,
                    ..job(Action::Create)
                })
            }
            Verb::Add => Ok(job(Action::Add)),
            Verb::Remove => Ok(job(Action::Remove)),
            Verb::Rekey => Ok(job(Action::Rekey)),
            Verb::Resize { partition_size } => {
                Ok(Self { asked_size: checked(partition_size)?, ..job(Action::Rekey) })
            }
            Verb::Sync { log }
                if state.groups.get(&group).is_some_and(|own| own.summary.log != log) =>
            {
                Err(Refusal::conflict(format!("`{group}` keeps changing; try again")))
            }
            Verb::Sync { .. } => Ok(job(Action::Sync)),
        }
    }

    pub fn is_by(&self, name: &str) -> bool {
        self.author.as_ref().is_some_and(|author| author.name == name)
    }

    /// The changes of each step must be applied before the next.
    pub fn step(&mut self, state: &State, tools: &Tools<'_>) -> Result<Step, Refusal> {
        let blank = self.blank.take();
        let step = match blank.as_ref().or_else(|| state.groups.get(&self.group)) {
            Some(group) => self.step_in(group, state, tools),
            None => Err(no_group(&self.group)),
        };
        self.blank = blank;
        step
    }

    fn step_in(
        &mut self,
        group: &Group,
        state: &State,
        tools: &Tools<'_>,
    ) -> Result<Step, Refusal> {
        let version = group.summary.version + 1;
        if !self.merge.is_done() {
            let read = self.merge.step(self.action, group, state, tools.master);
            // The partitions are checked once they are planned.
            self.check_growth(group, state, 0)?;
            let parts = mem::take(&mut self.merge.log.full).into_iter().map(|names| {
                let bytes = encode(&names);
                let hash = metadata::hash(&bytes);
                self.parts.push(hash);
                Change::Object(Object::new(version, Place::Names(hash), bytes))
            });
            return Ok(Step { changes: parts.collect(), work: 10 + read / 8, outcome: None });
        }
        if self.merge.changed == 0
            && !matches!(self.action, Action::Create | Action::Rekey | Action::Rotate)
        {
            let outcome = self.outcome(&group.summary, group.partitions.len());
            return Ok(Step { outcome: Some(outcome), ..Step::default() });
        }
        let Some(plan) = &mut self.plan else {
            let runs = mem::take(&mut self.merge.runs);
            let plan = Plan::new(self.action, group, runs, self.members(group), |present| {
                self.size(group, state, present)
            });
            self.check_growth(group, state, plan.partitions)?;
            self.plan = Some(plan);
            return Ok(Step::default());
        };
        if let Some(step) = lengthen_public_key(state, plan.size, tools.master) {
            return Ok(step);
        }
        match plan.next(group, version, tools.master)? {
            Some(partition) => Ok(Step {
                work: PARTITION_WORK + partition.members().len() / 4,
                changes: vec![Change::Partition(partition)],
                outcome: None,
            }),
            None => self.commit(group, state, tools),
        }
    }

    /// How many the group has with the names merged so far.
    fn members(&self, group: &Group) -> usize {
        (group.summary.members as usize + self.merge.came).saturating_sub(self.merge.went)
    }

    /// The group's usage with this change, unless its partition size is to be fixed.
    fn usage(&self, group: &Group) -> Option<Usage> {
        let before = match self.asked_size {
            Some(ADAPTIVE) => group.usage.unwrap_or_default(),
            Some(_) => return None,
            None => group.usage?,
        };
        Some(before.after_change(group.requests.get()))
    }

    /// The size of the new version's partitions.
    fn size(&self, group: &Group, state: &State, present: Layout) -> usize {
        let Some(usage) = self.usage(group) else {
            return self.asked_size.map_or(present.size, |size| size as usize);
        };
        // All writers wait for the changes that the service makes by itself, so those move no group.
        if self.author.is_none() || self.action == Action::Rebind {
            return present.size;
        }
        let spare = scaled(limits::ADAPTING_BYTES).saturating_sub(state.group_bytes);
        let affordable = present.partitions + spare / PARTITION_COST;
        let most = affordable.min(self.most_partitions(group) / 2);
        usage.best_size(self.members(group), present, most)
    }

    fn most_partitions(&self, group: &Group) -> usize {
        limits::partitions(group.longest.max(self.merge.longest).into())
    }

    fn check_growth(&self, group: &Group, state: &State, partitions: usize) -> Result<(), Refusal> {
        if self.merge.came == 0
            && !matches!(self.action, Action::Create | Action::Add | Action::Rekey)
        {
            return Ok(());
        }
        check(self.members(group), limits::MEMBERS, "members in a group")?;
        check(
            partitions,
            self.most_partitions(group),
            "partitions in a group with names this long; `rekey --partition-size auto` makes them larger",
        )?;
        let growth = self.merge.growth()
            + KEY_COST * (self.merge.changed + 1)
            + PARTITION_COST * partitions.saturating_sub(group.partitions.len())
            + GROUP_COST * usize::from(self.action == Action::Create);
        check(
            state.group_bytes + growth,
            scaled(limits::GROUP_BYTES),
            "bytes of memory for all groups",
        )
    }

    /// Draws the new key if there is to be one, writes the log entry, and makes the draft count.
    fn commit(&mut self, group: &Group, state: &State, tools: &Tools<'_>) -> Result<Step, Refusal> {
        let Plan { splices, partitions, repartitions, size, .. } =
            self.plan.take().unwrap_or_default();
        let (mut summary, mut changes) = (group.summary.clone(), Vec::new());
        summary.version += 1;
        summary.members = self.members(group) as u32;
        let object = |place, bytes| Change::Object(Object::new(summary.version, place, bytes));
        // A rebound name has a new holder, who is a newcomer like any other.
        let has_newcomer = self.merge.came > 0 || self.action == Action::Rebind;
        let ends_era = !summary.has_history && has_newcomer && self.action != Action::Create;
        let only_admits = matches!(self.action, Action::Add | Action::Renew | Action::Sync)
            && self.merge.went == 0;
        if !only_admits || ends_era {
            let number = summary.key.number + 1;
            let begins_era = ends_era || self.action == Action::Create;
            let id = KeyId { era: if begins_era { number } else { summary.key.era }, number };
            let key = Key::generate().map_err(|_| failure())?;
            if ends_era {
                changes.push(object(Place::Era(summary.key.era), group.head(tools.signer)?));
            } else if number % PAGE == 0 {
                let page = group.page(id, key.expose(), tools.signer)?;
                changes.push(object(Place::Page(number), page));
            }
            changes.push(Change::Keys(key.expose().to_vec().into()));
            (summary.key, summary.salt) = (id, Bytes32(random().map_err(|_| failure())?));
        }
        let entry = Entry {
            group: summary.group.clone(),
            version: summary.version,
            previous: summary.log,
            time_ms: tools.now_ms,
            action: self.action,
            author: self.author.take(),
            key: summary.key,
            members: summary.members,
            partitions: partitions as u32,
            parts: mem::take(&mut self.parts),
            names: mem::take(&mut self.merge.log).finish().pop().unwrap_or_default(),
        };
        let entry = entry.sign(tools.signer);
        summary.log = metadata::hash(&entry);
        changes.push(object(Place::Entry(summary.version), entry));
        if matches!(self.action, Action::Create | Action::Rotate)
            || size != summary.partition_size as usize
        {
            let bytes = public_key(state, state.root, size).ok_or_else(failure)?;
            let hash = metadata::hash(bytes);
            if self.action != Action::Create {
                changes.push(object(Place::PublicKey(hash), bytes.into()));
                // The heads of ended eras need the old one, which the store may not have yet.
                if !summary.has_history && group.published == 0 {
                    let old = public_key(state, group.root, summary.partition_size as usize);
                    let place = Place::PublicKey(summary.public_key);
                    changes.push(object(place, old.ok_or_else(failure)?.into()));
                }
            }
            (summary.public_key, summary.partition_size) = (hash, size as u32);
        }
        changes.extend(self.usage(group).map(Change::Usage));
        group.requests.set(0);
        let outcome = Outcome { repartitioned: repartitions, ..self.outcome(&summary, partitions) };
        let (longest, published) = (group.longest.max(self.merge.longest), group.published);
        changes.push(Change::Commit(Commit { summary, longest, splices, published }));
        Ok(Step { changes, work: 100 + partitions * usize::from(ends_era), outcome: Some(outcome) })
    }

    fn outcome(&mut self, summary: &Summary, partitions: usize) -> Outcome {
        Outcome {
            changed: self.merge.changed as u32,
            skipped: self.merge.skipped as u32,
            skipped_names: mem::take(&mut self.merge.skipped_names),
            ..Outcome::of(summary, partitions)
        }
    }
}

/// The encoded public key of generation `root` for partitions of this size, once it is long enough.
pub(crate) fn public_key(state: &State, root: u32, size: usize) -> Option<&[u8]> {
    state.public_keys.get(&root)?.get(..PublicKey::encoded_len(size))
}

fn lengthen_public_key(state: &State, size: usize, master: &MasterKey) -> Option<Step> {
    public_key(state, state.root, size).is_none().then(|| {
        let [least, next] = [0, 1].map(PublicKey::encoded_len);
        let bytes = match state.public_keys.get(&state.root).map_or(0, Vec::len).checked_sub(least)
        {
            Some(powers) => {
                let from = powers / (next - least);
                let to = (from + POWERS_A_STEP).min(size);
                master.public_key_extension(from, to)
            }
            None => master.public_key(0).to_bytes(),
        };
        let changes = vec![Change::PublicKey(bytes.into())];
        Step { changes, work: POWERS_A_STEP * POWER_WORK, outcome: None }
    })
}

pub(crate) fn no_group(group: &str) -> Refusal {
    Refusal::not_found(format!("there is no group `{group}`"))
}
