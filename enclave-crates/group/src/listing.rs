//! Lists the groups, and one group's members, a page at a time.

use alloc::{string::String, vec::Vec};
use core::ops::Bound::{Excluded, Unbounded};

use crate::{
    group::Group,
    names::{Member, is_lapsed},
    protocol::{Listed, Reply},
    state::State,
};

/// How many groups one page looks at, and how many bytes of names it holds. Any one partition fits.
const GROUPS_A_PAGE: usize = 1000;
const PAGE_BYTES: usize = 800 << 10;
/// How many names a page holds that spells them out.
const NAMES_A_PAGE: usize = 1000;

impl State {
    /// The groups after this name that are to be shown.
    pub fn list(&self, after: &str, is_shown: impl Fn(&Group) -> bool) -> Reply {
        let mut later = self.groups.range::<str, _>((Excluded(after), Unbounded));
        let page: Vec<_> = later.by_ref().take(GROUPS_A_PAGE).collect();
        let last = later.next().and(page.last()).map(|(name, _)| (*name).clone());
        let groups = page.iter().filter(|(_, group)| is_shown(group)).map(|(name, group)| Listed {
            group: (*name).clone(),
            version: group.summary.version,
            members: group.summary.members,
            lapsed: group.partitions.iter().map(|partition| partition.lapsed).sum(),
            has_history: group.summary.has_history,
            partition_size: group.summary.partition_size,
            adapts: group.usage.is_some(),
        });
        Reply::Groups { groups: groups.collect(), last }
    }
}

impl Group {
    /// The first members whose names follow `after`.
    pub fn page_after(&self, after: &str) -> Reply {
        let mut members = Vec::new();
        for partition in self.partitions.iter().skip(self.locate(after.as_bytes())) {
            partition.members().for_each(|Member { name, generation }| {
                if name > after.as_bytes() && members.len() < NAMES_A_PAGE {
                    members.push((String::from_utf8_lossy(name).into(), is_lapsed(generation)));
                }
            });
            if members.len() == NAMES_A_PAGE {
                break;
            }
        }
        let last = members.get(NAMES_A_PAGE - 1).map(|(name, _): &(String, _)| name.clone());
        Reply::Page { version: self.summary.version, members, last }
    }

    /// The members of the partitions from this one on.
    pub fn list(&self, from: u32) -> Reply {
        let (rest, mut bytes) = (self.partitions.get(from as usize..).unwrap_or_default(), 0);
        let lists = rest.iter().map(|partition| partition.members()).take_while(|names| {
            bytes += 8 + names.packed_len();
            bytes <= PAGE_BYTES
        });
        let lists: Vec<_> = lists.cloned().collect();
        let is_last = lists.len() == rest.len();
        Reply::Members { version: self.summary.version, log: self.summary.log, lists, is_last }
    }
}
