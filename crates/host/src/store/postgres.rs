//! A log on PostgreSQL as the store of one of several replicas.
//!
//! The database has the log, the recovery kit, and the sealed keys from the state's creation or
//! restore. Keys that this machine got later are in its state folder.

mod connection;
mod tables;
mod transfer;

use std::time::Duration;

use cloister_client::Backoff;
use cloister_runtime::protocol::Head;
pub(crate) use transfer::{backup, holds_state, recovery_kit, restore};

use self::connection::{Failure, Server};
use self::tables::Tables;
use super::files::{self, KIT, Keys};
use super::folder::KeyFolder;
use super::{Append, Contents, Database, Extend, Outages, Page, Put, Store, staging};
use crate::HostError;

/// How long a database that cannot be reached is tried: at a start, and once the enclave serves.
const STARTING_PATIENCE: Duration = Duration::from_secs(10);
const SERVING_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

struct Replica {
    /// `None` until the next step connects.
    tables: Option<Tables>,
    server: Server,
    database: Database,
    outages: Box<dyn Outages>,
    patience: Duration,
}

pub(crate) fn open(
    database: Database,
    outages: Box<dyn Outages>,
) -> Result<Box<dyn Store>, HostError> {
    let server = Server::new(&database.url)?;
    let mut replica =
        Replica { tables: None, server, database, outages, patience: STARTING_PATIENCE };
    if !replica.retry(|tables, server| tables.syncs(server))? {
        let reason = "it runs with fsync off, so a power cut could lose any change; turn that on";
        return Err(replica.server.error(Failure::Permanent(reason.into())));
    }
    Ok(Box::new(replica))
}

impl Replica {
    /// Takes a step that does no harm if it is repeated.
    fn retry<T>(
        &mut self,
        mut step: impl FnMut(&mut Tables, &Server) -> Result<T, Failure>,
    ) -> Result<T, HostError> {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY).with_patience(self.patience);
        // The first failure may be only that of a session that was idle for long.
        let mut outcome = self.attempt(&mut step);
        loop {
            outcome = match outcome {
                Err(Failure::Transient(_)) if !self.outages.is_stopping() => {
                    self.attempt(&mut step)
                }
                _ => break,
            };
            let Err(Failure::Transient(reason)) = &outcome else { break };
            if backoff.failures() == 0 {
                let patience = self.patience;
                tracing::warn!(
                    "cannot reach the database, and will try for {patience:?}: {reason}"
                );
                self.outages.note(true);
            }
            if !backoff.wait_blocking() {
                break;
            }
        }
        if outcome.is_ok() && backoff.failures() > 0 {
            tracing::info!("the database answers again");
            self.outages.note(false);
        }
        outcome.map_err(|failure| self.server.error(failure))
    }

    /// A failure ends the session, and with it any turn.
    fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut Tables, &Server) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut tables = match self.tables.take() {
            Some(tables) => tables,
            None => {
                let tables = Tables::open(&self.server, &self.database.service)?;
                tables.begin_serving(&self.server).map(|()| tables)?
            }
        };
        step(&mut tables, &self.server).inspect(|_| self.tables = Some(tables))
    }

    fn create(&mut self, sealed_key: &[u8], record: &[u8]) -> Result<(), HostError> {
        let keys = Keys { sealed: vec![("first".into(), sealed_key.into())], kit: None };
        self.retry(|tables, server| match tables.keys(server)? {
            Some(present) if present.sealed == keys.sealed => Ok(()),
            Some(_) => Err(Failure::Permanent(
                "another replica has created the state meanwhile; start this one again".into(),
            )),
            None => {
                tables.run(server, "BEGIN")?;
                tables.insert(server, &[(1, record.into())])?;
                tables.install(server, &keys, Head::of(1, record))?;
                tables.run(server, "COMMIT")
            }
        })?;
        self.end_turn();
        Ok(())
    }
}

impl Store for Replica {
    fn contents(&mut self) -> Result<Contents, HostError> {
        self.end_turn();
        // Of replicas that start at once, the one with the turn creates the state.
        let shared = loop {
            let (has_turn, keys) = self.retry(|tables, server| match tables.keys(server)? {
                None => Ok((tables.take_turn(server)?, tables.keys(server)?)),
                keys => Ok((false, keys)),
            })?;
            if has_turn || keys.is_some() {
                break keys;
            }
        };
        let folder = self.database.folder.clone();
        let mut keys = Keys::read(&folder)?;
        let Some(shared) = shared else {
            let reason = if staging::holds_state(&folder)? {
                format!(
                    "it has no state of this service, and {} has; back that up with `state` left out of cloister.toml, and restore it with `state` set",
                    folder.display()
                )
            } else if !keys.sealed.is_empty() || keys.kit.is_some() {
                "it has no state of this service, whose keys this machine has; correct `state`, or restore a backup".into()
            } else {
                return Ok(Contents { sealed_keys: Vec::new(), has_log: false });
            };
            return Err(self.server.error(Failure::Permanent(reason)));
        };
        self.end_turn();
        keys.merge(shared);
        Ok(Contents { sealed_keys: keys.into_sealed(), has_log: true })
    }

    fn load(&mut self, from: u64) -> Result<Page, HostError> {
        self.retry(|tables, server| Ok(tables.page(server, from)?.0))
    }

    fn follow(&mut self, from: u64, turn: bool) -> Result<Option<(Page, [u8; 32])>, HostError> {
        self.retry(|tables, server| match !turn || tables.take_turn(server)? {
            true => tables.page(server, from).map(Some),
            false => Ok(None),
        })
    }

    fn end_turn(&mut self) {
        self.tables.take_if(|tables| tables.end_turn(&self.server).is_err());
    }

    fn extend(&mut self, extend: &Extend) -> Result<bool, HostError> {
        self.retry(|tables, server| tables.extend(server, extend))
    }

    fn append(&mut self, _: &[Append]) -> Result<(), HostError> {
        Err(HostError::Boundary("a replica appends without comparing".into()))
    }

    fn put(&mut self, put: &Put) -> Result<(), HostError> {
        match put {
            Put::Create { sealed_key, record } => self.create(sealed_key, record),
            Put::SealedKey { .. } => KeyFolder(self.database.folder.clone()).put(put),
            Put::RecoveryKit(kit) => {
                files::write(&self.database.folder.join(KIT), kit)?;
                self.retry(|tables, server| tables.set_kit(server, kit))
            }
        }
    }

    fn accepted(&mut self) -> Result<(), HostError> {
        self.patience = SERVING_PATIENCE;
        Ok(())
    }

    /// A failure ends the session, and the next write meets it or tries again.
    fn tidy(&mut self) -> Result<bool, HostError> {
        let outcome = self.tables.as_mut().map_or(Ok(false), |tables| tables.tidy(&self.server));
        self.tables.take_if(|_| outcome.is_err());
        Ok(outcome.unwrap_or(false))
    }
}
