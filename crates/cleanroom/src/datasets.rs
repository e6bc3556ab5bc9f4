//! Sealing a provider's table into the store, and listing and removing datasets.

use std::collections::BTreeSet;

use cloister_cleanroom_enclave::{
    dataset::{Column, ColumnKind, Manifest, check_name},
    limits::SPLITS,
    protocol::{Dataset, PROVIDER, Reply, Request},
};
use cloister_compute::seal_table;
use cloister_jobs::confined::{Secret, chunk_hash};
use cloister_records::{ColumnType, Table};
use tokio::task::spawn_blocking;

use crate::{
    Error, Refusal, RefusalKind, Room,
    store::{Contents, Folder, Upload, discard},
};

impl Room {
    /// Seals a table on this machine, stores it, and gives its key to the clean room. Every analyst can
    /// then see the names and types of its columns.
    ///
    /// It takes the place of any dataset of this name, and so ends the jobs that were proposed on that.
    pub async fn put(&self, name: &str, table: Table) -> Result<Dataset, Error> {
        self.check_role(PROVIDER)?;
        let name = self.own_dataset(name)?;
        let secret = Secret::generate()?;
        let folder = Folder::open(self.profile(), Contents::Dataset, secret.id)?;
        let mut upload = folder.upload();
        let sealing = spawn_blocking(move || (seal(table, secret, &mut upload), upload.count));
        let (manifest, count) = sealing.await.map_err(Error::system("seal the table"))?;
        let (reply, may_be_kept) = match manifest {
            Ok(manifest) => {
                let put = |revision| Request::Put {
                    name: name.into(),
                    manifest: manifest.clone().into(),
                    revision,
                };
                let reply = self.change(put).await;
                // Any other refusal, as of an expired grant, may be of the repeat of a request that took effect.
                let refusal = reply.as_ref().err().and_then(Error::refusal).map(Refusal::kind);
                (reply, refusal != Some(RefusalKind::Limit))
            }
            Err(error) => (Err(error), false),
        };
        if !may_be_kept {
            folder.delete(count).await;
        }
        let Reply::Put(dataset, replaced) = reply? else { return Err(Error::PROTOCOL) };
        discard(self.profile(), Contents::Dataset, replaced).await;
        Ok(dataset)
    }

    /// All datasets for an analyst, and its own for a provider.
    pub async fn datasets(&self) -> Result<Vec<Dataset>, Error> {
        let mut all = Vec::<Dataset>::new();
        loop {
            let after = all.last().map(|last| (last.provider.clone(), last.name.clone()));
            match self.call(Request::Datasets { after }).await? {
                Reply::Datasets(page) if page.is_empty() => return Ok(all),
                Reply::Datasets(page) => all.extend(page),
                _ => return Err(Error::PROTOCOL),
            }
        }
    }

    /// Has the clean room drop a dataset's key, which ends all use of it, and deletes it from the store.
    pub async fn remove_dataset(&self, name: &str) -> Result<(), Error> {
        self.check_role(PROVIDER)?;
        let name = self.own_dataset(name)?;
        let remove = |revision| Request::RemoveDataset { name: name.into(), revision };
        self.discard_removed(self.change(remove).await?, Contents::Dataset).await
    }

    /// The name of one of this provider's datasets, which may be written as a listing shows it.
    fn own_dataset<'a>(&self, written: &'a str) -> Result<&'a str, Refusal> {
        let own = &self.party().name;
        let name = written.strip_prefix(&format!("{own}/")).unwrap_or(written);
        if name.contains('/') {
            return Err(Refusal::invalid(format!(
                "{written:?} cannot be a dataset of yours, which is written NAME or {own}/NAME"
            )));
        }
        check_name("a dataset", name).map(|()| name)
    }
}

fn seal(mut table: Table, secret: Secret, upload: &mut Upload) -> Result<Manifest, Error> {
    let key = secret.job_key()?;
    let mut manifest = Manifest {
        secret,
        columns: columns(&table, &BTreeSet::new()),
        has_header: true,
        splits: vec![],
    };
    manifest.check()?;
    let shape = seal_table(&mut table, &key, |split, rows| {
        manifest.splits.push((chunk_hash(&split), rows as u32));
        if manifest.splits.len() > SPLITS {
            manifest.check()?;
        }
        Ok::<_, Error>(upload.put(split)?)
    })?;
    table.notices().iter().for_each(|notice| tracing::warn!("{notice}"));
    // Later rows can widen a type, and JSON can add columns.
    (manifest.columns, manifest.has_header) = (columns(&table, &shape.nested), shape.has_header);
    Ok(manifest.check().map(|()| manifest)?)
}

fn columns(table: &Table, nested: &BTreeSet<String>) -> Vec<Column> {
    let columns = table.columns().iter().map(|column| {
        let kind = match column.kind().filter(|_| !nested.contains(column.name())) {
            Some(ColumnType::Bool) => ColumnKind::Bool,
            Some(ColumnType::Integer) => ColumnKind::Integer,
            Some(ColumnType::Number) => ColumnKind::Number,
            Some(ColumnType::Date) => ColumnKind::Date,
            Some(ColumnType::Text) => ColumnKind::Text,
            _ => ColumnKind::Any,
        };
        Column { name: column.name().into(), kind }
    });
    columns.collect()
}
