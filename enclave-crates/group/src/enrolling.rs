//! Binds each name to one grant's key, and takes its older generations out of every group.
//!
//! A name can be in too many groups for one call. So a revocation or a rebinding logs a sweep, which
//! goes before all other work, and no head is given as the newest until it is over.

use alloc::{boxed::Box, format, string::String, vec, vec::Vec};
use core::ops::Bound::{Excluded, Unbounded};

use cloister_ibbe::MasterKey;
use cloister_runtime::{Refusal, capabilities::binding::Claim, heap::scaled};
use cloister_seal::Bytes32;

use crate::{
    job::Job,
    limits::{self, check},
    metadata::{Action, Author},
    names::{Member, Names, ordinal},
    protocol::Reply,
    state::{Change, State, Sweep},
};

impl State {
    /// What the key of this grant is to its name.
    pub fn claim(&self, holder: &Author) -> Claim {
        self.binding(&self.bound_as(&holder.name)).claim(&holder.key)
    }

    /// The holder's key, and at a first fetch the change that binds the name.
    pub fn enrol(
        &self,
        holder: &Author,
        master: &MasterKey,
    ) -> Result<(Option<Change>, Reply), Refusal> {
        match self.claim(holder) {
            Claim::Holder | Claim::Vacant => {}
            Claim::Rival => {
                return Err(Refusal::conflict(format!(
                    "`{}` is bound to the key of another grant; if that is not yours, someone else holds \
                     your name. `cloister group enrol --rebind` takes it, which each of its groups logs",
                    holder.name
                )));
            }
            Claim::Displaced => {
                return Err(Refusal::conflict(format!(
                    "`{}` was rebound, and is bound to the key of another grant; if that is not yours, \
                     someone else holds your name. To take it back, get a grant for a new key and run \
                     `cloister group enrol --rebind`",
                    holder.name
                )));
            }
        }
        let name = self.bound_as(&holder.name);
        let is_new = !self.holders.contains_key(&name);
        if is_new {
            check(self.holders.len() + 1, scaled(limits::ENROLLED), "enrolled names")?;
        }
        let generation = self.generation(holder.name.as_bytes());
        let key = master.user_key(&Member { name: holder.name.as_bytes(), generation }.identity());
        let binding = is_new.then_some(Change::Holder { name, key: Some(holder.key) });
        Ok((binding, Reply::Key { generation, key: key.to_bytes() }))
    }

    pub fn rebind(&self, holder: &Author) -> Result<[Change; 3], Refusal> {
        let generation = self.generation(holder.name.as_bytes());
        if generation == 0 {
            check(self.generations.len() + 1, limits::RAISED, "rebound or revoked names")?;
        }
        check(usize::from(ordinal(generation)) + 1, limits::GENERATIONS, "rebindings of one name")?;
        check(self.group_bytes, scaled(limits::GROUP_BYTES), "bytes of memory for all groups")?;
        Ok(self.raise(&holder.name, Some(holder.key), Sweep::Rebind(holder.clone())))
    }

    /// The revoked holder keeps the old generation's key, so a name that returns needs a new one.
    pub fn revoke(&self, name: &str) -> [Change; 3] {
        self.raise(name, None, Sweep::Revoke)
    }

    fn raise(&self, name: &str, key: Option<Bytes32>, sweep: Sweep) -> [Change; 3] {
        // A count alone would repeat after a restore, and give a new holder a key that an old one has.
        // If there is no randomness, the record with this change cannot be sealed either.
        let random = u64::from_le_bytes(cloister_seal::random().unwrap_or_default()) >> 16;
        let count = ordinal(self.generation(name.as_bytes())).saturating_add(1);
        let generation = u64::from(count) << 48 | random;
        [
            Change::Holder { name: self.bound_as(name), key },
            Change::Generation { name: Vec::from(name).into(), generation },
            Change::Sweep { name: name.into(), sweep: Some(sweep) },
        ]
    }
}

/// How far the sweep of one generation has come. After a start it begins again, which does no harm.
#[derive(Default)]
pub(crate) struct Sweeper {
    name: String,
    generation: u64,
    after: String,
}

pub(crate) enum Swept {
    /// A group or a partition has been looked at.
    Passed,
    Needs(Box<Job>),
    /// The sweep is over.
    All(Box<Change>),
}

impl Sweeper {
    /// Looks at one group, if there is a sweep. A group is passed only once it is in order.
    pub fn next(&mut self, state: &State) -> Option<Swept> {
        let (name, sweep) =
            state.sweeps.get_key_value(&self.name).or_else(|| state.sweeps.iter().next())?;
        let generation = state.generation(name.as_bytes());
        if (&self.name, self.generation) != (name, generation) {
            *self = Self { name: name.clone(), generation, after: String::new() };
        }
        let later = (Excluded(self.after.as_str()), Unbounded);
        let Some((group_name, group)) = state.groups.range::<str, _>(later).next() else {
            return Some(Swept::All(Change::Sweep { name: name.clone(), sweep: None }.into()));
        };
        let generation = match sweep {
            Sweep::Revoke => generation,
            Sweep::Rebind(_) => state.generation_in(&group.summary, name.as_bytes()),
        };
        if group.generation_of(name.as_bytes()).is_none_or(|held| held == generation) {
            self.after.clone_from(group_name);
            return Some(Swept::Passed);
        }
        let (action, author) = match sweep {
            Sweep::Revoke => (Action::Revoke, None),
            Sweep::Rebind(holder) => (Action::Rebind, Some(holder.clone())),
        };
        let names = vec![Names::of([Member { name: name.as_bytes(), generation }])];
        Some(Swept::Needs(Job::new(group_name.clone(), action, author, names).into()))
    }
}
