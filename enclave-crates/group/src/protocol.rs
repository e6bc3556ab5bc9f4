//! What clients and the host say to the service, and what it says to them. Only ever append.

#![allow(missing_docs, reason = "each variant and struct describes its own fields")]

use alloc::{string::String, vec::Vec};

use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use crate::{
    metadata::{Place, Summary},
    names::Names,
};

/// The role that changes groups. Its scope, if it has one, lists their names.
pub const ADMIN: &str = "admin";
/// The role that gets an identity's key.
pub const MEMBER: &str = "member";
/// In place of a partition size, it lets the service choose one, and change it as the group is used.
pub const ADAPTIVE: u32 = 0;
/// What the answer to [`Request::Head`] is signed for.
pub const NEWEST: &str = "cloister group newest head 1";

/// What a client asks.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes one new version, once `parts` lists have followed the first under `ticket`. The names
    /// rise throughout. It is answered when the store has taken that version, or failed to.
    Change { group: String, verb: Verb, names: Names, parts: u32, ticket: u128 },
    /// A further list of names for the change that has this `ticket`.
    Part { ticket: u128, names: Names },
    /// Asks for a head that is in the store, and holds every change acknowledged so far. `known` is
    /// the log's hash in one that the client has.
    Head { group: String, nonce: Bytes32, known: Option<Bytes32> },
    /// Asks for the key of the grant's name under the first master key. With `rebind` it takes the
    /// name from another key.
    Enrol { rebind: bool },
    /// Asks for that key under the master key of this generation of the root key.
    Key { root: u32 },
    /// Asks for the key of a generation that stood in for the grant's name while it was lapsed.
    StandInKey { group: String, root: u32, generation: u64 },
    /// Asks for the groups after this name: those in an administrator's scope, and a member's own.
    Groups { after: String },
    /// Asks for the names in a group's partitions from this one on, lapsed or not.
    Members { group: String, from: u32 },
    /// Deletes a group with its keys. It is answered when the store is rid of it too.
    Delete { group: String },
    /// Like `Change`, for a client that sends names as people write them and cannot pack them.
    Edit { group: String, edit: Edit, names: Vec<String> },
    /// Asks for some of a group's members that follow this name, lapsed or not.
    Page { group: String, after: String },
}

/// What a [`Request::Edit`] does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// A removal is refused if a name is not a member.
    Verb(Verb),
    /// Makes the group equal to the names. `force` allows none, and the removal of over half.
    Sync { force: bool, dry_run: bool },
}

/// What a change does with a group's members or key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Verb {
    Create {
        partition_size: u32,
        has_history: bool,
    },
    Add,
    Remove,
    Rekey,
    /// Adds the names, and removes those marked as [leaving](crate::names::LEAVING), if the group's
    /// log still has this hash.
    Sync {
        log: Bytes32,
    },
    /// Like `Rekey`, with this size from now on.
    Resize {
        partition_size: u32,
    },
}

/// What the service answers.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The change is durable.
    Changed(Outcome),
    /// The list of names was accepted.
    Taken,
    /// The head unless it is the known one, and a signature of [`newest`].
    Head { head: Option<ByteBuf>, signature: ByteBuf },
    /// The member's private key for this generation of their name.
    Key { generation: u64, key: Zeroizing<Vec<u8>> },
    /// Some groups. If there may be more, they come after `last`.
    Groups { groups: Vec<Listed>, last: Option<String> },
    /// The names in some partitions of the version with this log.
    Members { version: u64, log: Bytes32, lists: Vec<Names>, is_last: bool },
    /// The group is gone from the service and the store.
    Deleted,
    /// The edit is in the store, unless it was a dry run. A sync gives who came and who is
    /// [leaving](crate::names::LEAVING).
    Edited { outcome: Outcome, difference: Option<Names> },
    /// Names with whether each is lapsed. If there may be more, they come after `last`.
    Page { version: u64, members: Vec<(String, bool)>, last: Option<String> },
}

/// A group in a listing. Its members include the lapsed ones.
#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub group: String,
    pub version: u64,
    pub members: u32,
    pub lapsed: u32,
    pub has_history: bool,
    pub partition_size: u32,
    /// The service chooses that size.
    pub adapts: bool,
}

/// The message by which the service states that, after `nonce` was drawn, its newest head had this
/// `log`.
pub fn newest(nonce: &Bytes32, log: &Bytes32) -> Vec<u8> {
    [nonce.0, log.0].concat()
}

/// The group after a change, and how many names the change affected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub version: u64,
    pub members: u32,
    pub partitions: u32,
    pub changed: u32,
    /// Names that were as asked already, and the first few of them.
    pub skipped: u32,
    pub skipped_names: Vec<String>,
    pub repartitioned: bool,
    /// The host's unverified reason why the change, which is durable, is not in the store.
    pub unpublished: Option<String>,
}

/// What the service asks its host code to publish. A publication is a `Begin`, some objects and a
/// `Head`, with no other publication between them.
#[derive(Serialize, Deserialize)]
pub enum ToHost {
    /// It builds on the version `base`. With 0, as after a start, it repeats all that the service has.
    Begin { group: String, base: u64 },
    /// It never changes once it is written.
    Object { place: Place, bytes: ByteBuf },
    /// To be written last.
    Head(ByteBuf),
    /// All of a deleted group is to go, and all of earlier ones with its name. It may come at any time,
    /// and that group's publication then stays unfinished.
    Erase { group: String, incarnation: u32 },
    /// Takes the place of `Begin` for a group whose incarnation is not 0.
    BeginLater { group: String, incarnation: u32, base: u64 },
}

/// The host code's report on a group's publication. The next one begins only after it.
#[derive(Serialize, Deserialize)]
pub enum FromHost {
    /// The store has every object and the head.
    Published { group: String },
    /// The publication failed. With `needs_all`, the store has lost the version that it builds on.
    Failed { group: String, reason: String, needs_all: bool },
    /// The deleted group is gone from the store, unless there is a reason why not.
    Erased { group: String, incarnation: u32, failure: Option<String> },
}

impl Outcome {
    pub(crate) fn of(summary: &Summary, partitions: usize) -> Self {
        let Summary { version, members, .. } = *summary;
        Self { version, members, partitions: partitions as u32, ..Self::default() }
    }
}
