//! The revocations of a whole cluster. Each router numbers those that the owner brought to it, so
//! that a clock says which of them another router has.

use alloc::{format, string::String, vec, vec::Vec};
use core::{
    iter,
    ops::Bound::{Excluded, Included},
};

use cloister_runtime::{Refusal, configuration::MAX_ROUTERS, cow::CowMap, names::present_name};
use serde::{Deserialize, Serialize};

use super::place::{Clock, Serial};
use crate::limits::CLUSTER_REVOCATIONS;

const PAGE_ENTRIES: usize = 1024;

#[derive(Clone, Default)]
pub struct Revocations {
    /// It holds every revocation up to these, and none after.
    pub known: Clock,
    entries: CowMap<(u8, Serial), (String, u64)>,
    /// For each name, until when its grants are void, and by which entry.
    names: CowMap<String, Vec<(u64, u8, Serial)>>,
}

/// All revocations of one router from after `after` up to the last of them. It is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Page {
    router: u8,
    after: Serial,
    entries: Vec<(Serial, String, u64)>,
}

impl Revocations {
    /// Whether one of the revocations up to `within` voids the grant that `name` got at this time.
    pub fn void(&self, name: &str, issued_us: u64, within: &Clock) -> bool {
        let mut own = self.names.get(name).into_iter().flatten();
        own.any(|&(until_us, router, serial)| issued_us <= until_us && serial <= within.of(router))
    }

    /// The time up to which the grants of `name` are void.
    pub fn until_us(&self, name: &str) -> u64 {
        self.names
            .get(name)
            .into_iter()
            .flatten()
            .map(|(until_us, ..)| *until_us)
            .max()
            .unwrap_or(0)
    }

    pub fn has_any_of(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// The next revocation of `router`, which is in this run.
    pub fn next(&self, router: u8, run: u64, name: &str, issued_us: u64) -> Result<Page, Refusal> {
        if self.entries.len() >= CLUSTER_REVOCATIONS {
            let message = format!("a cluster keeps at most {CLUSTER_REVOCATIONS} revocations");
            return Err(Refusal::limit(message));
        }
        let after = self.known.of(router);
        let serial = Serial { run: run.max(after.run), number: after.number.saturating_add(1) };
        Ok(Page { router, after, entries: vec![(serial, name.into(), issued_us)] })
    }

    /// The names that `page` would add. A page adds none if the revocations before it are missing.
    pub fn new_names<'a>(&self, page: &'a Page) -> Vec<&'a str> {
        let entries = page.entries.iter().filter(|_| page.after <= self.known.of(page.router));
        let new =
            entries.filter(|(serial, ..)| !self.entries.contains_key(&(page.router, *serial)));
        new.map(|(_, name, _)| name.as_str()).collect()
    }

    pub fn apply(&mut self, Page { router, entries, .. }: Page) {
        for (serial, name, issued_us) in entries {
            if self.entries.insert((router, serial), (name.clone(), issued_us)).is_none() {
                self.names
                    .get_or_insert_with(present_name(&name).into(), Vec::new)
                    .push((issued_us, router, serial));
            }
            self.known.raise(router, serial);
        }
    }

    /// The first page of each router that someone who has `theirs` lacks.
    pub fn beyond(&self, theirs: &Clock) -> Vec<Page> {
        (1..=MAX_ROUTERS as u8).filter_map(|router| self.page(router, theirs.of(router))).collect()
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Page> {
        (1..=MAX_ROUTERS as u8).flat_map(|router| self.pages(router, Serial::default()))
    }

    /// All of one router's that come after this one.
    pub fn pages(&self, router: u8, after: Serial) -> impl Iterator<Item = Page> {
        let first = self.page(router, after);
        iter::successors(first, move |page| self.page(router, page.entries.last()?.0))
    }

    fn page(&self, router: u8, after: Serial) -> Option<Page> {
        let last = Some(self.known.of(router)).filter(|last| *last > after)?;
        let range = self.entries.range((Excluded((router, after)), Included((router, last))));
        let entries = range.map(|((_, serial), (name, until))| (*serial, name.clone(), *until));
        Some(Page { router, after, entries: entries.take(PAGE_ENTRIES).collect() })
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn a_cluster_keeps_revocations_up_to_its_limit_and_hands_them_on_without_a_hole() {
        let mut first = Revocations::default();
        for number in 0..CLUSTER_REVOCATIONS {
            let page = first.next(1 + number as u8 % 2, 7, &format!("n{number}"), 5).unwrap();
            first.apply(page);
        }
        let refusal = first.next(1, 7, "more", 5).err().unwrap();
        assert!(refusal.to_string().contains("at most 100000 revocations"));

        let mut second = Revocations::default();
        assert!(second.new_names(&first.snapshot().nth(1).unwrap()).is_empty());
        while second.known != first.known {
            for page in first.beyond(&second.known) {
                assert_eq!(second.new_names(&page).len(), page.entries.len());
                second.apply(page);
            }
        }
        assert!(second.entries.iter().eq(&first.entries));
        assert_eq!(first.snapshot().map(|page| page.entries.len()).sum::<usize>(), 100_000);
        let known = second.known;
        assert!(second.void("n9", 5, &known) && !second.void("n9", 6, &known));
        assert!(!second.void("n9", 5, &Clock::default()));
    }
}
