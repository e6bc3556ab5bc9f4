//! The log of encrypted records, in a redb file.
//!
//! A commit takes one sync. After a crash, redb falls back to the commit before if the last one
//! fails its checksums, and cannot know whether that one was torn or was damaged later. The
//! folder's [`Receipt`] can, since it is written between the sync and the acknowledgement.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use redb::backends::FileBackend;
use redb::{
    Builder, CompactionError, CompactionMode, Database, DatabaseError, ReadOnlyDatabase,
    ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, Table, TableDefinition,
};

use super::overlay::Overlay;
use super::receipt::{Receipt, RecordId};
use super::{Append, DELETION_BYTES, DELETION_COST, MAX_RECORD, Page, files};
use crate::HostError;

const FORMAT: TableDefinition<&str, u64> = TableDefinition::new("cloister");
const RECORDS: TableDefinition<u64, &[u8]> = TableDefinition::new("records");
const VERSION: u64 = 1;
/// Names the first record of the log in [`FORMAT`]. Those before it are dropped, and wait to be deleted.
const FIRST: &str = "first";
/// Shrinking moves all records while writes wait, so a larger log only reuses its free room.
const SHRINKABLE_BYTES: usize = 8 << 20;
/// The log is read once, in order, so a larger cache would buy nothing.
const CACHE_BYTES: usize = 8 << 20;

/// An open log. It does not change its file before the first write, unless a crash left that
/// needing repair.
pub(crate) struct Log {
    path: PathBuf,
    handle: Handle,
    receipt: Receipt,
    /// The first position of the log as this run has stored it, and whether earlier records remain.
    first: u64,
    has_dropped: bool,
    /// Bytes of the records deleted since the file last shrank.
    deleted: u64,
}

enum Handle {
    Closed,
    Reading(ReadOnlyDatabase),
    Writing(Database),
}

/// The records of one moment.
pub(crate) struct Records {
    path: PathBuf,
    table: ReadOnlyTable<u64, &'static [u8]>,
    first: u64,
}

impl Log {
    pub fn create(path: &Path) -> Result<Self, HostError> {
        let file = files::private().create_new(true).open(path);
        let file = file.map_err(HostError::file("create", path))?;
        let database = attempt("write", path, || {
            let database = builder().create_with_backend(FileBackend::new(file))?;
            let transaction = database.begin_write()?;
            transaction.open_table(FORMAT)?.insert("version", VERSION)?;
            transaction.open_table(RECORDS)?;
            transaction.commit()?;
            Ok(database)
        })?;
        Ok(Self::with(path, Handle::Writing(database)))
    }

    /// Opens a log, and checks every page of it and that it has lost no acknowledged record.
    pub fn open(path: &Path) -> Result<Self, HostError> {
        let mut builder = builder();
        builder.set_check_integrity_on_open(true);
        let clean = attempt("read", path, || match builder.open_read_only(path) {
            Err(DatabaseError::RepairAborted) => Ok(None),
            opened => Ok(Some(opened?)),
        })?;
        if let Some(database) = clean {
            return Self::with(path, Handle::Reading(database)).checked();
        }
        // A repair overwrites a damaged commit, so it is first tried in memory.
        let trial =
            attempt("read", path, || Ok(builder.create_with_backend(Overlay::open(path)?)?))?;
        Self::with(path, Handle::Writing(trial)).checked()?;
        let repaired = attempt("write", path, || Ok(builder.open(path)?))?;
        Ok(Self::with(path, Handle::Writing(repaired)))
    }

    fn with(path: &Path, handle: Handle) -> Self {
        let receipt = Receipt::in_folder(path.parent().unwrap_or(path));
        Self { path: path.into(), handle, receipt, first: 0, has_dropped: false, deleted: 0 }
    }

    fn checked(self) -> Result<Self, HostError> {
        let path = &self.path;
        let version = attempt("read", path, || {
            Ok(self.begin_read()?.open_table(FORMAT)?.get("version")?.map(|value| value.value()))
        })?;
        match version {
            Some(VERSION) => {}
            Some(other) => {
                return Err(damaged(path, format!("its format, {other}, needs a newer release")));
            }
            None => return Err(damaged(path, "it is not a Cloister log")),
        }
        let acknowledged = self.receipt.read()?.unwrap_or_default().position;
        if self.newest()?.position < acknowledged {
            let reason =
                format!("it is damaged: record {acknowledged} was acknowledged, and is lost");
            return Err(damaged(path, reason));
        }
        Ok(self)
    }

    pub fn newest(&self) -> Result<RecordId, HostError> {
        let records = self.records()?;
        attempt("read", &self.path, || {
            let last = records.table.last()?;
            Ok(last
                .map(|(at, record)| RecordId::of(at.value(), record.value()))
                .unwrap_or_default())
        })
    }

    pub fn records(&self) -> Result<Records, HostError> {
        attempt("read", &self.path, || {
            let transaction = self.begin_read()?;
            let first = first_position(&transaction.open_table(FORMAT)?)?;
            Ok(Records { path: self.path.clone(), table: transaction.open_table(RECORDS)?, first })
        })
    }

    /// Opens the file for writing. No [`Records`] from before may be alive.
    pub fn make_writable(&mut self) -> Result<&mut Database, HostError> {
        if !matches!(self.handle, Handle::Writing(_)) {
            self.handle = Handle::Closed;
            let opened = attempt("write", &self.path, || Ok(builder().open(&self.path)?))?;
            self.handle = Handle::Writing(opened);
        }
        match &mut self.handle {
            Handle::Writing(database) => Ok(database),
            _ => Err(damaged(&self.path, "it is closed")),
        }
    }

    /// Takes one transaction and one sync.
    pub fn append(&mut self, appends: &[Append]) -> Result<(), HostError> {
        let path = self.path.clone();
        // A lack of descriptors must show before the commit, which cannot be repeated.
        self.receipt.open()?;
        let (known, mut deleted) = (self.first, None);
        let database = self.make_writable()?;
        let misplaced = attempt("write", &path, || {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(RECORDS)?;
            let mut last = table.last()?.map(|(position, _)| position.value());
            for &Append { position, ref record, keep_from } in appends {
                let follows = last.is_none_or(|last| last.checked_add(1) == Some(position));
                if !follows || keep_from > position {
                    return Ok(Some(position));
                }
                table.insert(position, record.as_slice())?;
                last = Some(position);
            }
            let keep_from = appends.iter().map(|append| append.keep_from).fold(1, u64::max);
            // The first append of a run also finds what an earlier run had no time to delete.
            if keep_from > known {
                let mut format = transaction.open_table(FORMAT)?;
                let first = first_position(&format)?.max(keep_from);
                format.insert(FIRST, first)?;
                deleted = Some((first, delete_some(&mut table, first)?));
            }
            drop(table);
            transaction.commit()?;
            Ok(None)
        })?;
        if let Some((first, (bytes, has_dropped))) = deleted {
            (self.first, self.has_dropped) = (first, has_dropped);
            self.deleted += bytes;
        }
        if let Some(position) = misplaced {
            let reason = format!("its record {position} does not continue the log");
            return Err(HostError::Boundary(reason));
        }
        let last = appends.last().map(|last| RecordId::of(last.position, &last.record));
        last.map_or(Ok(()), |last| self.receipt.write(last))
    }

    pub fn sync_receipt(&mut self) -> Result<(), HostError> {
        self.receipt.sync()
    }

    /// Deletes some dropped records, or else shrinks the file. Says whether more is left to do.
    pub fn tidy(&mut self) -> Result<bool, HostError> {
        let (Handle::Writing(database), true) = (&self.handle, self.has_dropped) else {
            return self.shrink().map(|()| false);
        };
        let (bytes, has_dropped) = attempt("write", &self.path, || {
            let transaction = database.begin_write()?;
            let deleted = delete_some(&mut transaction.open_table(RECORDS)?, self.first)?;
            transaction.commit()?;
            Ok(deleted)
        })?;
        (self.deleted, self.has_dropped) = (self.deleted + bytes, has_dropped);
        Ok(true)
    }

    /// Gives the room of deleted records back to the disk, once it is worth the moving of the
    /// rest. While a backup reads, that is put off.
    fn shrink(&mut self) -> Result<(), HostError> {
        let length = || self.path.metadata().map_err(HostError::file("read", &self.path));
        if self.deleted == 0 || self.deleted < length()?.len() / 16 {
            return Ok(());
        }
        let mut kept = 0;
        self.records()?.visit(0, |_, record| {
            kept += record.len();
            Ok(kept <= SHRINKABLE_BYTES)
        })?;
        if let (Handle::Writing(database), ..=SHRINKABLE_BYTES) = (&mut self.handle, kept)
            && !attempt("write", &self.path, || match database.compact(CompactionMode::Balanced) {
                Err(CompactionError::TransactionInProgress) => Ok(false),
                compacted => Ok(compacted.map(|_| true)?),
            })?
        {
            return Ok(());
        }
        self.deleted = 0;
        Ok(())
    }

    pub fn close(mut self) -> Result<(), HostError> {
        self.receipt.sync()?;
        attempt("write", &self.path, || match self.handle {
            Handle::Writing(database) => Ok(database.close()?),
            _ => Ok(()),
        })
    }

    fn begin_read(&self) -> Result<ReadTransaction, redb::Error> {
        match &self.handle {
            Handle::Reading(database) => Ok(database.begin_read()?),
            Handle::Writing(database) => Ok(database.begin_read()?),
            Handle::Closed => Err(redb::Error::DatabaseClosed),
        }
    }
}

impl Records {
    /// Shows `visit` each record from this position, for as long as it answers true.
    pub fn visit(
        &self,
        from: u64,
        mut visit: impl FnMut(u64, &[u8]) -> Result<bool, HostError>,
    ) -> Result<(), HostError> {
        attempt("read", &self.path, || {
            for entry in self.table.range(from.max(self.first)..)? {
                let (position, record) = entry?;
                if record.value().len() > MAX_RECORD {
                    return Ok(Err(damaged(&self.path, "a record is larger than any can be")));
                }
                match visit(position.value(), record.value()) {
                    Ok(true) => {}
                    ended => return Ok(ended.map(drop)),
                }
            }
            Ok(Ok(()))
        })?
    }

    pub fn page(&self, from: u64) -> Result<Page, HostError> {
        let mut page = Page::default();
        self.visit(from, |position, record| Ok(page.offer(position, record)))?;
        Ok(page)
    }
}

fn first_position(format: &impl ReadableTable<&'static str, u64>) -> Result<u64, redb::Error> {
    Ok(format.get(FIRST)?.map_or(0, |first| first.value()))
}

/// Deletes the oldest records before `first`. Gives their size, and whether any such remain.
fn delete_some(table: &mut Table<u64, &[u8]>, first: u64) -> Result<(u64, bool), redb::Error> {
    let (mut end, mut cost, mut bytes) = (first, 0, 0);
    for entry in table.range(..first)? {
        let (position, record) = entry?;
        if cost >= DELETION_BYTES {
            end = position.value();
            break;
        }
        cost += record.value().len() + DELETION_COST;
        bytes += record.value().len() as u64 + 16;
    }
    table.retain_in(..end, |_, _| false)?;
    Ok((bytes, end < first))
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn damaged(path: &Path, reason: impl Into<String>) -> HostError {
    HostError::DamagedLog { path: path.into(), reason: reason.into() }
}

/// Runs redb, which may panic on a file that changes under it, and names its failures.
fn attempt<T>(
    action: &'static str,
    path: &Path,
    work: impl FnOnce() -> Result<T, redb::Error>,
) -> Result<T, HostError> {
    use std::io::ErrorKind::{InvalidData, UnexpectedEof};

    use redb::Error::{DatabaseAlreadyOpen, Io, TableDoesNotExist};
    let result = catch_unwind(AssertUnwindSafe(work));
    result.map_err(|_| damaged(path, "it is damaged"))?.map_err(|error| match error {
        Io(cause) if matches!(cause.kind(), InvalidData | UnexpectedEof) => {
            damaged(path, format!("it is cut short, or not a Cloister log ({cause})"))
        }
        Io(cause) => HostError::file(action, path)(cause),
        DatabaseAlreadyOpen => HostError::FolderInUse(path.parent().unwrap_or(path).into()),
        TableDoesNotExist(_) => damaged(path, "it is not a Cloister log"),
        other => damaged(path, format!("it is damaged ({other})")),
    })
}
