//! Every limit of the service. A change may hold a second copy of its group and of its names while
//! it is made; with those and the runtime's 200 MiB, they fit a heap of 2 GiB.
//!
//! They are checked before a change is logged and never when it is read back, so they may change.
//! None stops a small removal or a revocation, except [`BACKLOG_BYTES`], which stops `encrypt` too.

use alloc::format;

use cloister_runtime::Refusal;

/// Groups in the service.
pub const GROUPS: usize = 10_000;
/// Members of one group, and names in one change.
pub const MEMBERS: usize = 4_000_000;
/// Members of one partition.
pub const PARTITION_SIZE: usize = 4096;
/// The part of a head that grows with the partitions. With the rest, it fits one message.
pub const HEAD_BYTES: usize = 1_000_000;
/// The memory of all groups, with a key set aside for each member's removal.
pub const GROUP_BYTES: usize = 384 << 20;
/// No group moves to more partitions if all groups would then take more than this.
pub const ADAPTING_BYTES: usize = GROUP_BYTES / 4;
/// Names that are bound to a grant's key.
pub const ENROLLED: usize = 2_000_000;
/// Names past their first generation. At this many, no further name may be rebound.
pub const RAISED: usize = 200_000;
/// The generation up to which a name may be rebound.
pub const GENERATIONS: usize = 60_000;
/// Waiting requests. At this many, a change of several lists is refused. Every other request holds
/// up its connection, so the runtime bounds those.
pub const WAITING: usize = 8192;
/// One name's changes that wait for more lists.
pub const UPLOADS_PER_NAME: usize = 16;
/// The bytes of packed names in all waiting changes.
pub const WAITING_BYTES: usize = 192 << 20;
/// The bytes of packed names in one administrator's waiting changes.
pub const WAITING_BYTES_PER_NAME: usize = 64 << 20;
/// A change of one list up to this size is taken even past those, so that nobody can block it.
pub const SMALL_CHANGE_BYTES: usize = 16 << 10;
/// Log entries and old heads that the store has not taken.
pub const BACKLOG_BYTES: usize = 64 << 20;

/// The most partitions in a group whose longest name has had this many bytes.
pub const fn partitions(longest_name: usize) -> usize {
    HEAD_BYTES / (crate::metadata::SLOT + 4 + longest_name)
}

/// Refuses `wanted` if it is over `limit`. `what` names the things that are counted.
pub(crate) fn check(wanted: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    match wanted > limit {
        true => Err(Refusal::limit(format!("there can be at most {limit} {what}"))),
        false => Ok(()),
    }
}
