//! A provider's datasets and its log.

use alloc::{boxed::Box, format, string::String, vec::Vec};

use cloister_runtime::{Refusal, heap::scaled};
use cloister_seal::Bytes32;

use crate::{
    CleanRoom, Party,
    dataset::{Manifest, check_name},
    limits::{DATASETS, PROVIDER_BYTES, ROOM_BYTES},
    log::SIGNED,
    protocol::{ANALYST, Dataset, Reply, Stored},
    service::{Caller, Out},
    state::{Account, Change},
};

/// A page of datasets ends with the one that takes it past this size.
const PAGE_BYTES: usize = 512 << 10;
const PAGE_ENTRIES: usize = 256;

impl CleanRoom {
    pub(crate) fn put(
        &mut self,
        caller: &Caller<'_>,
        name: String,
        manifest: Box<Manifest>,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        check_name("a dataset", &name)?;
        manifest.check()?;
        let size = |account: &Account| -> usize {
            account.datasets.values().map(|(_, manifest)| manifest.size()).sum()
        };
        let (own, old) = (self.state.accounts.get(&caller.party), self.dataset(caller, &name));
        let after = |now: usize| now + manifest.size() - old.map_or(0, Manifest::size);
        if old.is_none() && own.is_some_and(|own| own.datasets.len() >= DATASETS) {
            return Err(Refusal::limit(format!("a provider may have {DATASETS} datasets")));
        } else if after(own.map_or(0, |own| size(own))) > scaled(PROVIDER_BYTES)
            || after(self.state.accounts.values().map(|any| size(any)).sum()) > scaled(ROOM_BYTES)
        {
            return Err(Refusal::limit(format!(
                "the lists of datasets' columns and splits may take {} MiB for a provider, and {} MiB in all",
                scaled(PROVIDER_BYTES) >> 20,
                scaled(ROOM_BYTES) >> 20
            )));
        }
        // A request that is repeated must not have the client delete what it has just put.
        let old = old.filter(|old| old.secret.id != manifest.secret.id).map(Stored::of);
        let new = listed((&caller.party, &name), (manifest.version(), &manifest), caller);
        out.commit(self, Change::Dataset(caller.party.clone(), name, Some(manifest)))?;
        Ok(Reply::Put(new, old))
    }

    pub(crate) fn remove_dataset(
        &mut self,
        caller: &Caller<'_>,
        name: String,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        check_name("a dataset", &name)?;
        let missing = || Refusal::not_found(format!("you have no dataset `{name}`"));
        let stored = self.dataset(caller, &name).map(Stored::of).ok_or_else(missing)?;
        out.commit(self, Change::Dataset(caller.party.clone(), name, None))?;
        Ok(Reply::Removed(Some(stored)))
    }

    pub(crate) fn datasets(&self, caller: &Caller<'_>, after: Option<(Party, String)>) -> Reply {
        let sees_all = caller.peer.grant(ANALYST).is_ok();
        let after = after.as_ref().map(|(party, name)| (party, name));
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (party, account) in &self.state.accounts {
            let is_seen = *party == caller.party || sees_all && !account.is_revoked;
            for (name, (version, manifest)) in &account.datasets {
                if is_seen && Some((party, name)) > after && bytes < PAGE_BYTES {
                    page.push(listed((party, name), (*version, manifest), caller));
                    bytes += manifest.size();
                }
            }
        }
        Reply::Datasets(page)
    }

    pub(crate) fn read_log(&self, caller: &Caller<'_>, after: u64, out: &mut Out<'_>) -> Reply {
        let Some(log) = self.state.accounts.get(&caller.party).map(|own| &own.log) else {
            return Reply::Log(Vec::new());
        };
        let page = log.entries.iter().filter(|entry| entry.number > after).take(PAGE_ENTRIES);
        let sign = |entry: &crate::log::Entry| {
            (entry.clone(), out.keys().sign(SIGNED, &entry.message(&caller.party)).into())
        };
        Reply::Log(page.map(sign).collect())
    }

    /// It is a request of its own, since a page that was sent may never have arrived or been shown.
    pub(crate) fn mark_read(
        &mut self,
        caller: &Caller<'_>,
        last: u64,
        out: &mut Out<'_>,
    ) -> Result<Reply, Refusal> {
        let log = self.state.accounts.get(&caller.party).map(|account| &account.log);
        let log = log.filter(|log| last < log.next_number());
        let missing = || Refusal::not_found(format!("your log has no entry {last}"));
        if last > log.ok_or_else(missing)?.read {
            out.commit(self, Change::Read(caller.party.clone(), last))?;
        }
        Ok(Reply::Done)
    }

    fn dataset(&self, caller: &Caller<'_>, name: &str) -> Option<&Manifest> {
        Some(&self.state.accounts.get(&caller.party)?.datasets.get(name)?.1)
    }
}

impl Stored {
    /// Where a dataset's splits are.
    pub fn of(manifest: &Manifest) -> Self {
        Self { id: manifest.secret.id, objects: manifest.splits.len() as u32 }
    }
}

fn listed(
    (provider, name): (&Party, &String),
    (version, manifest): (Bytes32, &Manifest),
    caller: &Caller<'_>,
) -> Dataset {
    let rows = || manifest.splits.iter().map(|(_, rows)| u64::from(*rows)).sum();
    Dataset {
        provider: provider.clone(),
        name: name.clone(),
        version,
        columns: manifest.columns.clone(),
        has_header: manifest.has_header,
        rows: (*provider == caller.party).then(rows),
    }
}
