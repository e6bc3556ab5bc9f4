//! Where an enclave's sealed keys and encrypted log are kept.

pub(crate) mod files;
pub(crate) mod folder;
pub(crate) mod guard;
pub(crate) mod log;
mod overlay;
#[cfg_attr(not(feature = "postgres"), path = "store/no_postgres.rs")]
pub(crate) mod postgres;
pub(crate) mod receipt;
pub(crate) mod served_folder;
pub(crate) mod socket;
pub(crate) mod staging;

use std::path::PathBuf;

use cloister_boundary::{MAX_INPUT, Write};

use crate::HostError;

/// The largest record or file: one that still fits in a batch of events.
pub(crate) const MAX_RECORD: usize = MAX_INPUT - 64;
/// About how many bytes of records answer one `Load`.
const PAGE_BYTES: usize = 1 << 20;
/// How many bytes of dropped records are deleted at a time, since writes wait meanwhile, and what a
/// record counts for beyond its bytes.
const DELETION_BYTES: usize = 4 << 20;
const DELETION_COST: usize = 768;

/// The state of one service. A write returns only once it is durable.
pub(crate) trait Store: Send {
    /// What an enclave is told when it starts.
    fn contents(&mut self) -> Result<Contents, HostError>;
    /// The next records from this position.
    fn load(&mut self, from: u64) -> Result<Page, HostError>;
    /// Adds records, all or none.
    fn append(&mut self, appends: &[Append]) -> Result<(), HostError>;
    /// Makes any other change.
    fn put(&mut self, put: &Put) -> Result<(), HostError>;
    /// For a replica: the next records and the newest one's hash. With `turn` it first gets the
    /// turn to write, and gives `None` if that takes long.
    fn follow(&mut self, _from: u64, _turn: bool) -> Result<Option<(Page, [u8; 32])>, HostError> {
        Err(no_replica())
    }
    /// For a replica: adds the record, unless another has come first.
    fn extend(&mut self, _: &Extend) -> Result<bool, HostError> {
        Err(no_replica())
    }
    /// Lets other replicas write.
    fn end_turn(&mut self) {}
    /// The enclave has accepted this state.
    fn accepted(&mut self) -> Result<(), HostError> {
        Ok(())
    }
    /// Does a short step of housekeeping, after writes have been acknowledged. Says whether more is left.
    fn tidy(&mut self) -> Result<bool, HostError> {
        Ok(false)
    }
    /// Syncs what no acknowledgement waits for. It is called when work pauses, and at the end.
    fn idle(&mut self) -> Result<(), HostError> {
        Ok(())
    }
}

fn no_replica() -> HostError {
    HostError::Boundary("it acts as a replica, and was not started as one".into())
}

/// A service's state in a database that replicas share.
#[derive(Clone)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) struct Database {
    pub url: String,
    /// Tells its rows from those of other systems and deployments.
    pub service: String,
    /// This machine's state folder, for its own sealed keys.
    pub folder: PathBuf,
}

/// What a store that waits for a server has to do with the rest of the host.
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) trait Outages: Send {
    /// One begins or ends.
    fn note(&self, is_failing: bool);
    /// Whether to give up waiting.
    fn is_stopping(&self) -> bool;
}

/// What a store holds.
#[derive(Debug)]
pub(crate) struct Contents {
    pub sealed_keys: Vec<Vec<u8>>,
    pub has_log: bool,
}

/// The answer to one `Load`.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub records: Vec<(u64, Vec<u8>)>,
    pub more: bool,
    bytes: usize,
}

impl Page {
    /// Adds a record if there is room. If not, notes that more remain.
    pub fn offer(&mut self, position: u64, record: &[u8]) -> bool {
        self.bytes += record.len() + 16;
        self.more = self.bytes > PAGE_BYTES && !self.records.is_empty();
        if !self.more {
            self.records.push((position, record.into()));
        }
        !self.more
    }
}

/// A [`Write`] that owns its bytes.
#[derive(Debug)]
pub(crate) enum Change {
    Append(Append),
    Extend(Extend),
    Put(Put),
}

/// See [`Write::Extend`].
#[derive(Debug)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) struct Extend {
    pub previous: [u8; 32],
    pub append: Append,
}

/// See [`Write::Append`].
#[derive(Debug)]
pub(crate) struct Append {
    pub position: u64,
    pub record: Vec<u8>,
    pub keep_from: u64,
}

/// Each other kind of [`Write`].
#[derive(Debug)]
pub(crate) enum Put {
    Create { sealed_key: Vec<u8>, record: Vec<u8> },
    SealedKey { name: String, sealed_key: Vec<u8> },
    RecoveryKit(Vec<u8>),
}

impl TryFrom<Write<'_>> for Change {
    type Error = HostError;

    fn try_from(write: Write<'_>) -> Result<Self, HostError> {
        let own = |bytes: &[u8]| match bytes.len() {
            0..=MAX_RECORD => Ok(bytes.to_vec()),
            length => Err(HostError::Boundary(format!("it stores {length} bytes in one piece"))),
        };
        Ok(match write {
            Write::Append { position, record, keep_from } => {
                Self::Append(Append { position, record: own(record)?, keep_from })
            }
            Write::Extend { previous, position, record, keep_from } => {
                let append = Append { position, record: own(record)?, keep_from };
                Self::Extend(Extend { previous, append })
            }
            Write::Create { sealed_key, record } => {
                Self::Put(Put::Create { sealed_key: own(sealed_key)?, record: own(record)? })
            }
            Write::SealedKey { name, sealed_key } => {
                let hexadecimal = name.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
                if !hexadecimal || !(1..=128).contains(&name.len()) {
                    return Err(HostError::Boundary("a key's name is not hexadecimal".into()));
                }
                Self::Put(Put::SealedKey { name: name.into(), sealed_key: own(sealed_key)? })
            }
            Write::RecoveryKit(kit) => Self::Put(Put::RecoveryKit(own(kit)?)),
        })
    }
}
