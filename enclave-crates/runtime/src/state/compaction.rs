//! When a snapshot is due, and how its pieces share the log with the changes that go on meanwhile.
//!
//! A snapshot holds the state as it was when its first piece was written, and then all changes that
//! were logged between its pieces, once more. So a start that begins with it passes over the records
//! of those changes, and reads the log only once.

use alloc::{collections::VecDeque, vec::Vec};

use zeroize::Zeroizing;

use super::chain::{Chain, Part};
use crate::platform::heap;

/// The most entries in a piece, unless one alone is larger. A store may round a record up to a
/// power of two, so this leaves room below one for the record's other fields.
pub(super) const PIECE: usize = 496 << 10;
/// A log smaller than this is not worth compacting.
const SMALL_LOG: usize = 1 << 20;
/// Changes may come to so much, and to one part in `PACE` of the pieces so far. That bounds the
/// memory in which they wait, and ensures that the snapshot ends.
const HEAD_START: usize = 256 << 10;
const PACE: usize = 4;
/// A replica gives up its snapshot, or its wait for another's, when others have logged so much more.
const STALLED: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Compaction {
    /// A snapshot is wanted whatever the size of the log.
    pub is_forced: bool,
    /// This run has switched to the present root key, and no whole snapshot has followed.
    pub has_old_key_records: bool,
    /// Where the newest whole snapshot begins, if this run wrote it.
    pub keep_from: u64,
    /// The service's greatest size since the last snapshot began.
    peak_size: usize,
    pub own: Option<Writing>,
    /// The sealed size of another replica's snapshot so far, and that of the log at its last piece.
    others: Option<(usize, usize)>,
}

/// A snapshot that this run has begun.
#[derive(Default)]
pub(super) struct Writing {
    start: u64,
    /// The size of the log before it, of its pieces so far, and of the state in them.
    earlier_bytes: usize,
    bytes: usize,
    state_bytes: usize,
    /// The entries that were logged meanwhile and are in no piece yet, and the size of all so far.
    changes: VecDeque<Zeroizing<Vec<u8>>>,
    changed_bytes: usize,
    /// The most heap that the copy of the state can come to take, while there is one.
    reserved: Option<usize>,
    /// The round of its latest piece.
    pub round: u64,
}

/// The next record of a snapshot.
pub(crate) enum Piece {
    State {
        entries: Zeroizing<Vec<u8>>,
        is_last: bool,
    },
    /// The changes that were logged meanwhile, once the state has been read to its end.
    Changes,
}

impl Compaction {
    /// Whether the log has outgrown a state of this `size`.
    pub fn is_due(&mut self, chain: &Chain, size: usize) -> bool {
        self.peak_size = self.peak_size.max(size);
        let Chain { kept_bytes, snapshot_bytes, .. } = *chain;
        self.is_forced
            || kept_bytes > SMALL_LOG
                && (kept_bytes > 2 * snapshot_bytes || size < self.peak_size / 2)
                && self.others.is_none_or(|(_, kept_then)| kept_bytes > kept_then + STALLED)
    }

    pub fn begin(&mut self, chain: &Chain, size: usize, reserved: Option<usize>) {
        let (start, earlier_bytes) = (chain.head.position + 1, chain.kept_bytes);
        self.own = Some(Writing { start, earlier_bytes, reserved, ..Writing::default() });
        (self.is_forced, self.peak_size, self.others) = (false, size, None);
    }

    /// Gives up any snapshot under way, and asks for a new one.
    pub fn restart(&mut self) {
        (self.own, self.is_forced) = (None, true);
    }

    /// Takes note of a record of changes.
    pub fn changed(&mut self, entries: &[u8]) {
        let Some(own) = &mut self.own else { return };
        own.changed_bytes += entries.len();
        match own.changes.back_mut() {
            Some(last) if last.len() + entries.len() <= PIECE => last.extend_from_slice(entries),
            _ => {
                let mut next = Zeroizing::new(Vec::with_capacity(entries.len().max(PIECE)));
                next.extend_from_slice(entries);
                own.changes.push_back(next);
            }
        }
    }

    /// Takes note of another replica's record, which `chain` ends with.
    pub fn followed(&mut self, chain: &mut Chain, part: &Part, entries: &[u8], sealed: usize) {
        let Part::Snapshot { first, last } = part else {
            self.changed(entries);
            // Others do not wait for this replica, so nothing else bounds its memory.
            if self.own.as_ref().is_some_and(|own| own.is_behind_by(STALLED)) {
                self.restart();
            }
            return;
        };
        if first.is_some() {
            // Pieces of two snapshots must never mix, so the later one wins.
            (self.own, self.others, self.peak_size) = (None, Some((0, 0)), 0);
            // The other may never finish. Only one replica has made the last switch, so only one insists.
            self.is_forced |= self.has_old_key_records;
        }
        self.others = self.others.map(|(bytes, _)| (bytes + sealed, chain.kept_bytes));
        if let Some((bytes, _)) = self.others.take_if(|_| *last) {
            (chain.snapshot_bytes, chain.kept_bytes) = (bytes, bytes);
        }
    }

    /// Takes note that the last piece of this run's snapshot has been written.
    pub fn finish(&mut self, chain: &mut Chain) {
        if let Some(Writing { start, earlier_bytes, state_bytes, .. }) = self.own.take() {
            (self.keep_from, chain.snapshot_bytes) = (start, state_bytes);
            self.has_old_key_records = false;
            chain.kept_bytes = chain.kept_bytes.saturating_sub(earlier_bytes);
        }
    }
}

impl Writing {
    /// Whether requests must wait for the next piece, or the memory could run out.
    pub fn is_behind(&self) -> bool {
        self.is_behind_by(0)
    }

    fn is_behind_by(&self, slack: usize) -> bool {
        self.changed_bytes > HEAD_START + self.bytes / PACE + slack
            || self.reserved.is_some_and(|bytes| !heap::has_room_for(bytes))
    }

    /// What the record of `piece` is, and its entries.
    pub fn prepare(&mut self, piece: Piece, chain: &Chain) -> (Part, Zeroizing<Vec<u8>>) {
        let first = (self.bytes == 0).then(|| chain.runs.0.clone());
        let (entries, is_read) = match piece {
            Piece::State { entries, is_last } => {
                self.state_bytes += entries.len();
                (entries, is_last)
            }
            Piece::Changes => (self.changes.pop_front().unwrap_or_default(), true),
        };
        self.reserved.take_if(|_| is_read);
        (Part::Snapshot { first, last: is_read && self.changes.is_empty() }, entries)
    }

    pub fn written(&mut self, sealed: usize, round: u64) {
        (self.bytes, self.round) = (self.bytes + sealed, round);
    }
}
