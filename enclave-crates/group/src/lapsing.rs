//! Leaves members whose grants have ended out of later keys, and lets them back in.
//!
//! A lapsed member stays on each group's list, under a stand-in generation whose key nobody has. So
//! removals and revocations reach them as they reach anyone, and a renewal need only put their own
//! generation back. No head is given as the newest until every group is in line.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::{
    mem,
    ops::Bound::{Excluded, Included, Unbounded},
};

use cloister_runtime::{Refusal, capabilities::binding::Claim, cow::CowSet};
use cloister_seal::Bytes32;

use crate::{
    enrolling::Swept,
    group::Group,
    job::Job,
    metadata::{Action, Author, Summary},
    names::{Member, STAND_IN, Writer, is_lapsed},
    state::{Change, Lapses, State},
};

/// How many of a name's lapses are remembered.
const REMEMBERED: usize = 32;

impl State {
    /// The change that makes `name` lapse or come back, unless it has already.
    pub fn lapse(&self, name: &str, is_lapsed: bool) -> Option<Change> {
        let mut lapses = self.lapses.get(name.as_bytes()).cloned().unwrap_or_default();
        if mem::replace(&mut lapses.is_lapsed, is_lapsed) == is_lapsed {
            return None;
        }
        if is_lapsed {
            // If there is no randomness, the record with this change cannot be sealed either.
            lapses.salts.insert(0, cloister_seal::random().unwrap_or_default());
            lapses.salts.truncate(REMEMBERED);
        }
        Some(Change::Lapses { name: Vec::from(name).into(), lapses })
    }

    /// The generation under which `group` is to list `name`.
    pub fn generation_in(&self, group: &Summary, name: &[u8]) -> u64 {
        match self.lapses.get(name) {
            Some(Lapses { is_lapsed: true, salts }) if !salts.is_empty() => {
                self.stand_in(group, name, &salts[0])
            }
            _ => self.generation(name),
        }
    }

    /// It differs for each lapse, holder and group, so that its key opens nothing else.
    fn stand_in(&self, group: &Summary, name: &[u8], salt: &[u8; 8]) -> u64 {
        let (generation, incarnation) =
            (self.generation(name).to_le_bytes(), group.key.incarnation().to_le_bytes());
        let parts = [&salt[..], &generation, &incarnation, group.group.as_bytes()];
        let hash = Bytes32::hash("cloister group stand-in 1", &parts);
        STAND_IN + u64::from_le_bytes(hash.0.first_chunk().copied().unwrap_or_default()) % STAND_IN
    }

    /// Allows the key of a stand-in from a lapse that is over, to a holder who is still in the group.
    /// An era that ended during the lapse opens with no other.
    pub fn check_stand_in(
        &self,
        holder: &Author,
        group: &Group,
        generation: u64,
    ) -> Result<(), Refusal> {
        let name = holder.name.as_bytes();
        let was_own = self.lapses.get(name).is_some_and(|Lapses { is_lapsed, salts }| {
            !is_lapsed
                && salts.iter().any(|salt| self.stand_in(&group.summary, name, salt) == generation)
        });
        match was_own && self.claim(holder) == Claim::Holder && group.generation_of(name).is_some()
        {
            true => Ok(()),
            false => Err(Refusal::not_found("this holder has no claim to that key")),
        }
    }
}

/// How far the groups have been brought into line. After a start it begins again, which does no harm.
#[derive(Default)]
pub(crate) struct LapseSweeper {
    /// The count of lapses and renewals at which it began.
    edits: u64,
    after: String,
    /// The version being looked at, by the hash of its log, and the next of its partitions.
    log: Bytes32,
    index: usize,
    lapsed: Found,
    renewed: Found,
}

type Found = Option<Writer>;

impl LapseSweeper {
    /// Looks at one partition, if any name is unsettled. A group is passed only once it is in line.
    pub fn next(&mut self, state: &State) -> Option<Swept> {
        state.unsettled.iter().next()?;
        if self.edits != state.lapse_edits {
            *self = Self { edits: state.lapse_edits, ..Self::default() };
        }
        let later = (Excluded(self.after.as_str()), Unbounded);
        let Some((name, group)) = state.groups.range::<str, _>(later).next() else {
            return Some(Swept::All(Box::new(Change::Settled)));
        };
        if mem::replace(&mut self.log, group.summary.log) != group.summary.log {
            (self.index, self.lapsed, self.renewed) = (0, None, None);
        }
        if self.index < group.partitions.len() {
            self.look(state, group);
            self.index += 1;
            return Some(Swept::Passed);
        }
        self.index = 0;
        let (action, names) = match (self.lapsed.take(), self.renewed.take()) {
            (Some(names), _) => (Action::Lapse, names),
            (None, Some(names)) => (Action::Renew, names),
            (None, None) => {
                self.after.clone_from(name);
                return Some(Swept::Passed);
            }
        };
        Some(Swept::Needs(Job::new(name.clone(), action, None, names.finish()).into()))
    }

    fn look(&mut self, state: &State, group: &Group) {
        let Some(partition) = group.partitions.get(self.index) else { return };
        if !has_any_in(&state.unsettled, group, self.index) {
            return;
        }
        partition.members().for_each(|Member { name, generation: held }| {
            if !state.unsettled.contains(name) {
                return;
            }
            let generation = state.generation_in(&group.summary, name);
            if generation != held {
                let found =
                    if is_lapsed(generation) { &mut self.lapsed } else { &mut self.renewed };
                found.get_or_insert_default().push(Member { name, generation });
            }
        });
    }
}

/// Whether one of `names` falls in the range of the group's partition `index`.
fn has_any_in(names: &CowSet<Vec<u8>>, group: &Group, index: usize) -> bool {
    let start = group.partitions.get(index).filter(|_| index > 0);
    let start = start.map_or(Unbounded, |partition| Included(&partition.bound[..]));
    names
        .range::<[u8], _>((start, Unbounded))
        .next()
        .is_some_and(|name| group.locate(name) == index)
}
