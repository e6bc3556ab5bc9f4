//! A state folder as the store of a server.

use std::path::Path;
use std::sync::Arc;

use super::files::{self, KIT, Keys, LOG};
use super::folder::{Folder, KeyFolder};
use super::log::Log;
use super::socket::BackupSocket;
use super::{Append, Contents, Page, Put, Store, staging};
use crate::HostError;

/// It holds the folder's lock, and serves backups.
pub(crate) struct ServedFolder {
    // Declared first, so that backups end before the folder is released.
    socket: Option<BackupSocket>,
    folder: Arc<Folder>,
}

impl ServedFolder {
    pub fn open(path: &Path) -> Result<Self, HostError> {
        files::create_folder(path)?;
        let lock = staging::lock(path)?;
        // Bound before the slow check of the log, so that a backup waits instead of failing.
        let socket = BackupSocket::bind(path)
            .inspect_err(|error| tracing::warn!("no backups while this server runs: {error}"));
        Ok(Self { socket: socket.ok(), folder: Arc::new(Folder::open(path, lock)?) })
    }
}

impl Store for ServedFolder {
    fn contents(&mut self) -> Result<Contents, HostError> {
        KeyFolder(self.folder.path.clone()).contents()
    }

    fn load(&mut self, from: u64) -> Result<Page, HostError> {
        self.folder.log().as_ref().map_or(Ok(Page::default()), |log| log.records()?.page(from))
    }

    fn append(&mut self, appends: &[Append]) -> Result<(), HostError> {
        let missing = || HostError::Boundary("it appends to a log that it has not created".into());
        self.folder.log().as_mut().ok_or_else(missing)?.append(appends)
    }

    fn put(&mut self, put: &Put) -> Result<(), HostError> {
        let (path, mut log) = (&self.folder.path, self.folder.log());
        let Put::Create { sealed_key, record } = put else {
            return KeyFolder(path.clone()).put(put);
        };
        if files::exists(&path.join(LOG))? {
            return Err(HostError::Boundary("it creates a state where there is one".into()));
        }
        if files::exists(&path.join(KIT))? {
            // A new service would replace the kit, which may be all that is left of the old one.
            return Err(HostError::OrphanedKit(path.into()));
        }
        let keys = Keys { sealed: vec![("first".into(), sealed_key.clone())], kit: None };
        let first = Append { position: 1, record: record.clone(), keep_from: 0 };
        staging::install(path, &keys, |log| log.append(&[first]))?;
        *log = Some(Log::open(&path.join(LOG))?);
        Ok(())
    }

    fn accepted(&mut self) -> Result<(), HostError> {
        if let Some(socket) = &mut self.socket {
            socket.serve(&self.folder);
        }
        Ok(())
    }

    fn tidy(&mut self) -> Result<bool, HostError> {
        self.folder.tidy()
    }

    fn idle(&mut self) -> Result<(), HostError> {
        self.folder.log().as_mut().map_or(Ok(()), Log::sync_receipt)
    }
}
