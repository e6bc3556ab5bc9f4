//! What clients and the host say to the enclave, and it to them.

mod host;

use alloc::{format, string::String, vec::Vec};

use cloister_runtime::Refusal;
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

pub use self::host::{FromHost, Presigned, Step, Ticket, ToHost};
use crate::{
    ObjectId,
    limits::{WRITES, WRITES_PER_NAME},
    object::Content,
};

/// The role that sets the store, and manages groups and their members.
pub const ADMIN: &str = "admin";
/// The role that reads and writes files.
pub const MEMBER: &str = "member";

/// A key, zeroed when it is dropped.
pub type Secret = Zeroizing<[u8; 32]>;
/// A writer's hash of a file's plaintext. The service only compares it with others.
pub type Digest = [u8; 16];

/// What a client asks.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// From an administrator: where files go.
    SetStore { url: String, credentials: Option<Credentials> },
    /// From an administrator: makes a group, whose envelopes have a multiple of `pad` entries.
    Create { group: String, linear: bool, pad: u32, keeps_keys: bool },
    /// From an administrator: gives these names these rights.
    Add { group: String, names: Vec<String>, rights: Rights },
    /// From an administrator: takes these rights from these names. `force` lets it strand files.
    Remove { group: String, names: Vec<String>, rights: Rights, force: bool },
    /// From an administrator: a page of a group's members.
    Members { group: String, after: Option<String> },
    /// From an administrator: releases a name for another key. `force` lets it strand files.
    Rebind { name: String, force: bool },
    /// Binds the peer's name to its grant's key, and asks for the name's secret.
    Enrol,
    /// The files that the peer can read.
    Files { group: Option<String>, after: Option<ObjectId> },
    /// The files that the peer may reshare, or only those of them that need it.
    Inventory { group: Option<String>, only_stale: bool, after: Option<ObjectId> },
    /// The content of a small file.
    Read { object: ObjectId },
    /// A whole write through the shield.
    Put { target: Target, content: ByteBuf },
    /// In the binary protocol the answer is an item, and the write ends with the call.
    Begin { target: Target, size: Option<u64>, direct: bool },
    /// Gives a write up.
    Cancel { write: Ticket },
    /// Plaintext for the shield.
    Append { write: Ticket, offset: u64, content: ByteBuf },
    /// Has the shield sign and store the file.
    Finish { write: Ticket },
    /// Asks for the envelope and footer of a direct write. The answer is their first piece.
    Seal { write: Ticket, content: Content },
    /// Their next piece.
    Trailer { write: Ticket },
    /// Asks for a signed request to S3 for one step of a direct write.
    Presign { write: Ticket, step: Step },
    /// A slow direct write is still going on.
    Beat { write: Ticket },
    /// The store has taken a direct write.
    Stored { write: Ticket },
    /// Like `Enrol`, for the name's secret in every generation of the root key.
    Keys,
    /// The [fingerprints](crate::object::fingerprint) of the files that the peer can read.
    Fingerprints { after: Option<ObjectId> },
    /// Like `Read`, by the file's name.
    ReadNamed { group: String, name: String },
    /// From a writer: how these files stand. Each has its name, [`Target::exact`] and its digest.
    Compare { group: String, files: Vec<(String, bool, Digest)> },
    /// From a writer: deletes all of these files, or none. An object's name serves as its file's.
    Delete { group: String, names: Vec<String> },
    /// From an administrator: deletes a group with all its files.
    DeleteGroup { group: String },
    /// A page of all groups for an administrator, and of its own for a member.
    Groups { after: Option<String> },
    /// From an administrator: a page of a group's log, after the entry with this number.
    Log { group: String, after: u64 },
    /// From an administrator: gives and takes rights in one step.
    Change(Batch),
    /// From an administrator: makes these names the only ones that have these rights.
    Sync { group: String, names: Vec<String>, rights: Rights, force: bool, dry_run: bool },
    /// Which of these objects are neither files nor deleted ones. Deleted ones are erased again.
    Unknown { objects: Vec<ObjectId> },
    /// Has the service take note of a version that it signed and a restored backup has lost.
    Adopt { object: ObjectId, footer: ByteBuf, key: Secret },
    /// Has the service reshare a file whose key it keeps, from this version or the stored one.
    Rewrite { object: ObjectId, version: Option<u64> },
    /// From a writer: deletes all below these folders that it wrote or can read. Each must have some.
    DeleteFolders { group: String, folders: Vec<String> },
    /// From one who may reshare these files: the store lacks them, so none counts as unchanged.
    Missing { objects: Vec<ObjectId> },
}

/// What the service answers. A listing gives `next` if there is another page.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// How many names' rights changed.
    Changed(u64),
    Members {
        members: Vec<Listed>,
        version: u64,
        next: Option<String>,
    },
    Generation(u64),
    Enrolled {
        key: Secret,
        service_key: Bytes32,
        store: Option<String>,
    },
    Files {
        files: Vec<ListedFile>,
        next: Option<ObjectId>,
    },
    Inventory {
        store: Option<String>,
        files: Vec<Inventoried>,
        next: Option<ObjectId>,
    },
    Content {
        file: ListedFile,
        content: ByteBuf,
    },
    /// Only a direct writer gets the file's key.
    Begun {
        write: Ticket,
        object: ObjectId,
        key: Option<Secret>,
        store: Option<String>,
    },
    /// The size of the content so far.
    Appended(u64),
    Written {
        object: ObjectId,
        version: u64,
    },
    Trailer {
        piece: ByteBuf,
        more: bool,
    },
    Presigned(Presigned),
    /// Each with the service key of its generation, oldest first.
    Keys(Vec<(Secret, Bytes32)>),
    Fingerprints {
        files: Vec<(ObjectId, [u8; 16])>,
        next: Option<ObjectId>,
    },
    Compared(Vec<Standing>),
    /// These have left the store. `has_left` says that the folders hold other files too.
    Deleted {
        objects: Vec<ObjectId>,
        has_left: bool,
    },
    /// This many files of a group have left the store.
    GroupDeleted(u64),
    Groups {
        groups: Vec<ListedGroup>,
        next: Option<String>,
    },
    Log {
        entries: Vec<LogEntry>,
        next: Option<u64>,
    },
    /// With the group's version afterwards.
    Synced {
        added: Vec<String>,
        removed: Vec<String>,
        version: u64,
    },
    Unknown(Vec<ObjectId>),
    /// The file's name, which is a new one if another file has taken its own.
    Adopted(String),
    /// The store discarded the parts of this version, so the writer must send the file again.
    UploadLost {
        version: u64,
    },
}

/// The credentials with which the service signs requests to S3.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub access_key_id: String,
    pub secret_access_key: Zeroizing<String>,
    pub session_token: Option<Zeroizing<String>>,
}

/// What a member may do in a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights {
    pub reader: bool,
    pub writer: bool,
}

impl Rights {
    /// Both, as resharing needs.
    pub const BOTH: Self = Self { reader: true, writer: true };

    /// Whether these include all of `other`.
    pub fn has_all(self, other: Self) -> bool {
        (self.reader || !other.reader) && (self.writer || !other.writer)
    }

    /// Whether these include one of `other`.
    pub fn has_any(self, other: Self) -> bool {
        self.reader && other.reader || self.writer && other.writer
    }
}

/// One member in a listing.
#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub rights: Rights,
    pub generation: u64,
    pub enrolled: bool,
    pub lapsed: bool,
}

/// One group in a listing.
#[derive(Serialize, Deserialize)]
pub struct ListedGroup {
    pub name: String,
    /// The peer's own.
    pub rights: Rights,
    pub keeps_keys: bool,
    /// Only for an administrator.
    pub counts: Option<Counts>,
}

/// What an administrator sees of a group at a glance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Its members, lapsed ones included.
    pub members: u64,
    /// Those of them who have the right to read.
    pub readers: u64,
    /// Its files.
    pub files: u64,
}

/// Names that gain rights in a group, and names that lose the same.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Batch {
    pub group: String,
    pub add: Vec<String>,
    pub remove: Vec<String>,
    pub rights: Rights,
    /// Refuses the batch unless the group has this version.
    pub based_on: Option<u64>,
    /// Enters it in the log under that version, as the rest of a change that needs several batches.
    pub continues: bool,
    /// Lets it strand files.
    pub force: bool,
    /// Only checks it, and then takes as many names as fit a request.
    pub dry_run: bool,
}

/// The refusal of a [`Batch`] that is based on an earlier version.
pub fn changed_meanwhile() -> Refusal {
    Refusal::conflict("the group has changed meanwhile")
}

/// The refusals of a write that could begin once others have ended: of its name's, and of all.
pub fn too_many_writes() -> [Refusal; 2] {
    [
        Refusal::limit(format!("one name may have {WRITES_PER_NAME} writes under way")),
        Refusal::unavailable(format!("the service has its {WRITES} writes under way; try again")),
    ]
}

/// What the names of the files below `folder` begin with.
pub fn prefix(folder: &str) -> String {
    let parts = folder.split('/').filter(|part| !matches!(*part, "" | "."));
    parts.flat_map(|part| [part, "/"]).collect()
}

/// What happened to a group or to one of its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// The group was made.
    Create,
    /// The name was given rights.
    Add,
    /// The name lost rights.
    Remove,
    /// The name's grants ran out.
    Lapse,
    /// It has a valid grant again.
    Renew,
    /// It got a new key.
    Rebind,
    /// The owner revoked it, and so it left.
    Revoke,
}

/// One line of a group's log. It is stored for good.
#[derive(Clone, Serialize, Deserialize)]
pub struct LogEntry<N = String> {
    /// Counts the group's entries from 1.
    pub number: u64,
    /// The entries of one change have the same.
    pub version: u64,
    pub time_ms: u64,
    pub action: Action,
    pub name: Option<N>,
    /// Those that were given or taken, or else those that the name had.
    pub rights: Rights,
    /// The administrator, if one did it.
    pub by: Option<N>,
}

impl<N> LogEntry<N> {
    pub(crate) fn map<M>(&self, convert: impl Fn(&N) -> M) -> LogEntry<M> {
        let Self { number, version, time_ms, action, rights, .. } = *self;
        let (name, by) = (self.name.as_ref().map(&convert), self.by.as_ref().map(&convert));
        LogEntry { number, version, time_ms, action, name, rights, by }
    }
}

/// What one who may reshare a file is told of it.
#[derive(Serialize, Deserialize)]
pub struct Inventoried {
    pub object: ObjectId,
    pub group: String,
    /// Only for one who can open the file.
    pub name: Option<String>,
    /// The newest version that may have been signed.
    pub issued: u64,
    /// The newest version that is known to be stored, and the SHA-256 of its ciphertext.
    pub stored: Option<(u64, Bytes32)>,
    /// Whether that was written for other readers than the present ones.
    pub is_stale: bool,
}

/// How a writer's file stands to the group's file of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// The group has none.
    New,
    /// The group's has this digest, and is stored. The peer wrote it or can read it.
    Same,
    /// The peer wrote the newest content. This is the newest version that may have been signed, and
    /// that write's [`Target::source`].
    Own(u64, [u8; 8]),
    /// Someone else did, or the service does not know who.
    Other(u64),
}

/// One file in a listing.
#[derive(Serialize, Deserialize)]
pub struct ListedFile {
    pub object: ObjectId,
    pub group: String,
    pub name: String,
    pub version: u64,
    pub size: u64,
}

/// The file that a write is for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub group: String,
    pub name: String,
    pub overwrite: Overwrite,
    /// A file whose name is another Unicode spelling of this one is another file.
    pub exact: bool,
    /// Kept for a later [`Request::Compare`].
    pub digest: Option<Digest>,
    /// Kept likewise. It is the writer's own mark for where the file came from.
    pub source: [u8; 8],
}

impl Target {
    /// With no digest, for the name in any spelling.
    pub fn new(group: &str, name: &str, overwrite: Overwrite) -> Self {
        Self {
            group: group.into(),
            name: name.into(),
            overwrite,
            exact: false,
            digest: None,
            source: [0; 8],
        }
    }
}

/// What a write does if its group has a file of that name.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Overwrite {
    /// It is refused.
    Never,
    /// It overwrites the file, unless a later version than this has been signed.
    BasedOn(u64),
    /// It overwrites whatever version the file has.
    Always,
    /// It is this version of the file again, for the present readers. It is refused if the file has
    /// been deleted or has had other content since.
    Reshare(ObjectId, u64),
}

impl Overwrite {
    /// The choice of a writer who gave these options. A version is the stricter, so it wins.
    pub fn from_options(based_on: Option<u64>, replace: bool) -> Self {
        based_on.map_or(if replace { Self::Always } else { Self::Never }, Self::BasedOn)
    }
}
