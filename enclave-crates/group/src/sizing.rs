//! Chooses the size of a group's partitions from its members, its changes and its readers.
//!
//! Small partitions are quick to decrypt, and a change in one concerns few members. But they take
//! longer to make, and lengthen the head that every change writes and every reader fetches. The
//! service expects as much use ahead as it has lately seen, and moves to another size when that
//! would repay the move.

use serde::{Deserialize, Serialize};

use crate::limits;

/// What a group starts with. One that is created with thousands of members leaves it at once.
pub(crate) const FIRST_SIZE: u32 = 32;

/// Past this many changes and requests, both counts are halved, so that old use fades.
const REMEMBERED: u32 = 4096;
/// Members decrypt from the store, unseen. The service sees only a writer's request for the newest
/// key, and takes each for this many reads.
const READS_PER_REQUEST: f64 = 4.0;
/// What is expected of a group that nobody has used yet.
const LEAST_READS: f64 = 1.0;

// Costs in rough microseconds. Only their proportions matter.
const MAKE_PARTITION: f64 = 1500.0;
const MAKE_PER_MEMBER: f64 = 0.7;
const EDIT_PER_MEMBER: f64 = 0.15;
/// A member validates the public key once, and it grows with the partition size.
const VALIDATE_PER_MEMBER: f64 = 100.0;
/// One partition's part of the head, with its transfer.
const WRITE_SLOT: f64 = 1.5;
const READ_SLOT: f64 = 1.0;
/// A smaller gain than this is not worth a move, after which members may need a new public key.
const LEAST_GAIN: f64 = 50_000.0;

/// How a group has lately been used. It is stored with each version of a group that adapts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    changes: u32,
    /// Members' requests for a head that they did not have.
    requests: u32,
}

/// A way to hold a group's members after a change.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// The most members in a partition.
    pub size: usize,
    pub partitions: usize,
    /// How many of those the change would have to make.
    pub made: usize,
}

impl Usage {
    /// With one more change, and the requests that came before it.
    pub(crate) fn after_change(self, requests: u32) -> Self {
        let mut usage =
            Self { changes: self.changes + 1, requests: self.requests + requests.min(REMEMBERED) };
        while usage.changes + usage.requests > REMEMBERED {
            usage = Self { changes: usage.changes.div_ceil(2), requests: usage.requests / 2 };
        }
        usage
    }

    /// The size that costs least: the `present` one, or a power of two that needs at most
    /// `most_partitions`. The largest is always allowed.
    pub(crate) fn best_size(
        self,
        members: usize,
        present: Layout,
        most_partitions: usize,
    ) -> usize {
        let others = (1..=limits::PARTITION_SIZE.ilog2())
            .map(|power| Layout::packed(members, 1 << power))
            .filter(|other| {
                other.partitions <= most_partitions || other.size == limits::PARTITION_SIZE
            })
            .map(|other| (self.cost(members, other) + LEAST_GAIN, other.size));
        let staying = (self.cost(members, present), present.size);
        // The caller allows half of the limit, so that a group which has moved has room to grow.
        let staying = (present.partitions <= 2 * most_partitions).then_some(staying);
        let cheapest = staying.into_iter().chain(others).min_by(|a, b| a.0.total_cmp(&b.0));
        cheapest.map_or(present.size, |(_, size)| size)
    }

    /// Of making the layout, and of this much use of it, to the service and the members together.
    fn cost(self, members: usize, layout: Layout) -> f64 {
        let (partitions, made) = (layout.partitions as f64, layout.made as f64);
        let each = members as f64 / partitions.max(1.0);
        let changes = f64::from(self.changes);
        let reads = LEAST_READS + READS_PER_REQUEST * f64::from(self.requests);
        // A member keeps the partition's key, and decrypts again only after that has been renewed.
        let renewed = (made + changes) * each;
        let decryptions = reads * renewed / (reads + renewed);
        let first_readers = reads * members as f64 / (reads + members as f64);
        made * (MAKE_PARTITION + MAKE_PER_MEMBER * each)
            + changes * (EDIT_PER_MEMBER * each + WRITE_SLOT * partitions)
            + reads * READ_SLOT * partitions
            + decryptions * decryption(each as usize)
            + first_readers * VALIDATE_PER_MEMBER * layout.size as f64
    }
}

/// A fit to the benchmark's times for a partition with this many members.
fn decryption(members: usize) -> f64 {
    (1100 + 400 * members.isqrt() + 42 * members) as f64
}

impl Layout {
    /// All members, packed afresh. A large group gets one more partition for every 32, or else each
    /// of its first additions would split one.
    pub fn packed(members: usize, size: usize) -> Self {
        let least = members.div_ceil(size);
        let partitions = if size < 32 { least } else { least + least / 32 };
        Self { size, partitions, made: partitions }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(members: usize, size: usize) -> Layout {
        Layout { made: 1, ..Layout::packed(members, size) }
    }

    #[test]
    fn a_group_that_has_moved_stays_and_never_needs_too_many_partitions() {
        for members in [0, 1, 50, 10_000, 1_000_000, limits::MEMBERS] {
            for (changes, requests) in [(0, 0), (4000, 0), (2000, 2000), (1, 4000)] {
                let (usage, most) = (Usage { changes, requests }, limits::partitions(128) / 2);
                for present in [2, 32, limits::PARTITION_SIZE] {
                    let size = usage.best_size(members, settled(members, present), most);
                    assert!(Layout::packed(members, size).partitions <= 2 * most);
                    assert_eq!(usage.best_size(members, settled(members, size), most), size);
                }
            }
        }
    }

    #[test]
    fn old_use_fades() {
        let read = Usage::default().after_change(u32::MAX);
        assert!(read.requests >= REMEMBERED / 2);
        let changed = (0..30_000).fold(read, |usage, _| usage.after_change(0));
        assert!(changed.requests == 0 && changed.changes <= REMEMBERED);
    }
}
