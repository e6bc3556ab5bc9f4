//! A state folder: locked and with its log open, or only its keys for a run beside a server.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::files::{self, KIT, Keys, LOG, Lock};
use super::log::{Log, Records};
use super::receipt::{Receipt, RecordId};
use super::{Append, Contents, Page, Put, Store};
use crate::HostError;

/// A locked folder with its log open.
pub(crate) struct Folder {
    pub path: PathBuf,
    log: Mutex<Option<Log>>,
    _lock: Lock,
}

impl Folder {
    pub fn open(path: &Path, lock: Lock) -> Result<Self, HostError> {
        let log = files::exists(&path.join(LOG))?.then(|| Log::open(&path.join(LOG)));
        Ok(Self { path: path.into(), log: Mutex::new(log.transpose()?), _lock: lock })
    }

    /// The state of one moment. If writes may follow, say so: a log that was opened read-only
    /// cannot be reopened under a reader.
    pub fn snapshot(&self, writes_follow: bool) -> Result<(Keys, Records), HostError> {
        let mut log = self.log();
        let log = log.as_mut().ok_or_else(|| HostError::NoState(self.path.clone()))?;
        if writes_follow {
            log.make_writable()?;
        }
        Ok((Keys::read(&self.path)?, log.records()?))
    }

    /// See [`Log::tidy`].
    pub fn tidy(&self) -> Result<bool, HostError> {
        self.log().as_mut().map_or(Ok(false), Log::tidy)
    }

    pub fn log(&self) -> MutexGuard<'_, Option<Log>> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The newest record that a locked folder has or had, if it has any trace of one.
pub(crate) fn newest(folder: &Path) -> Result<Option<RecordId>, HostError> {
    let (log, acknowledged) = (folder.join(LOG), Receipt::in_folder(folder).read()?);
    if !files::exists(&log)? {
        return Ok(acknowledged);
    }
    match Log::open(&log).and_then(|log| log.newest()) {
        Err(HostError::DamagedLog { .. }) => {
            Ok(acknowledged.filter(|id| id.position > 0).or(Some(RecordId::UNKNOWN)))
        }
        newest => newest.map(Some),
    }
}

/// The store of a run that joins or recovers. It takes no lock and never opens the log.
pub(crate) struct KeyFolder(pub PathBuf);

impl KeyFolder {
    fn refusal() -> HostError {
        HostError::Boundary("it uses the log in a run that may only add keys".into())
    }
}

impl Store for KeyFolder {
    fn contents(&mut self) -> Result<Contents, HostError> {
        let sealed_keys = Keys::read(&self.0)?.into_sealed();
        Ok(Contents { sealed_keys, has_log: files::exists(&self.0.join(LOG))? })
    }

    fn load(&mut self, _: u64) -> Result<Page, HostError> {
        Err(Self::refusal())
    }

    fn append(&mut self, _: &[Append]) -> Result<(), HostError> {
        Err(Self::refusal())
    }

    fn put(&mut self, put: &Put) -> Result<(), HostError> {
        match put {
            Put::SealedKey { name, sealed_key } => files::write_key(&self.0, name, sealed_key),
            Put::RecoveryKit(kit) => files::write(&self.0.join(KIT), kit),
            Put::Create { .. } => Err(Self::refusal()),
        }
    }
}
