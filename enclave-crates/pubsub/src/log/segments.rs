//! What a single router's log must hold, and what has left its retention.
//!
//! The enclave keeps this list, and not the host. So a publication that is missing has either expired
//! by the attested settings, or was lost or altered by the host.

use alloc::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::place::Serial;
use crate::settings::RouterSettings;

/// A segment spans at most this fraction of the retention, by which the log may exceed it.
const PARTS: u64 = 16;
const SEGMENT_BYTES: u64 = 64 << 20;
/// A very large retention gets larger segments, and not more than this many.
const MOST_SEGMENTS: u64 = 4096;
/// A clock that jumps ahead by mistake deletes nothing if it is put right within this time.
const GRACE_MS: u64 = 3_600_000;
/// The router is polled each second, so a longer step of its clock is a jump.
const LONGEST_STEP_MS: u64 = 5_000;

#[derive(Clone, Default)]
pub struct Segments {
    kept: VecDeque<Segment>,
    bytes: u64,
    /// The newest publication that has left the retention.
    pub expired: Serial,
    /// The first of the oldest segment that the state does not yet have as it is.
    unlogged: Option<Serial>,
    /// For how long the oldest segment has been seen to be too old, and when that was last checked.
    overdue_ms: u64,
    checked_ms: u64,
}

/// Publications of one run that the host deletes together. It is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Segment {
    pub first: Serial,
    pub last: Serial,
    /// The host's sequence numbers of the last, and after it.
    pub last_at: u64,
    pub next: u64,
    pub bytes: u64,
    pub newest_ms: u64,
}

/// Whether a segment that has this size and age should take no more.
pub fn is_complete(bytes: u64, age_ms: u64, settings: &RouterSettings) -> bool {
    let limit = settings.retention_bytes;
    bytes >= (limit / PARTS).min(SEGMENT_BYTES).max(limit / MOST_SEGMENTS)
        || age_ms >= settings.retention_ms() / PARTS
}

impl Segments {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn newest(&self) -> Option<Segment> {
        self.kept.back().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = Segment> {
        self.kept.iter().copied()
    }

    /// Whether this publication was confirmed, and has not expired. One that a kill left on the disk
    /// unconfirmed is void, since its publisher sends it again.
    pub fn holds(&self, serial: Serial) -> bool {
        let at = self.kept.partition_point(|segment| segment.last < serial);
        self.kept.get(at).is_some_and(|segment| segment.first <= serial)
    }

    /// Adds one publication, given as a segment of its own.
    pub fn add(&mut self, publication: Segment, begins_segment: bool) {
        let last = self.kept.back().filter(|last| last.last.run == publication.first.run);
        let segment = match last.filter(|_| !begins_segment) {
            Some(last) => Segment {
                first: last.first,
                bytes: last.bytes + publication.bytes,
                newest_ms: last.newest_ms.max(publication.newest_ms),
                ..publication
            },
            None => publication,
        };
        self.unlogged.get_or_insert(segment.first);
        self.set(segment);
    }

    /// Adds a segment, or replaces it by what it has grown to.
    pub fn set(&mut self, segment: Segment) {
        let at = self.kept.partition_point(|kept| kept.first < segment.first);
        self.bytes += segment.bytes;
        match self.kept.get_mut(at) {
            Some(kept) => self.bytes -= core::mem::replace(kept, segment).bytes,
            None => self.kept.push_back(segment),
        }
    }

    /// The segments that have changed since this was last called.
    pub fn take_unlogged(&mut self) -> impl Iterator<Item = Segment> {
        let first = self.unlogged.take();
        let at = self.kept.partition_point(|kept| first.is_none_or(|first| kept.first < first));
        self.kept.range(at..).copied()
    }

    pub fn expire(&mut self, last: Serial) {
        self.expired = last;
        while let Some(segment) = self.kept.pop_front_if(|segment| segment.last <= last) {
            self.bytes -= segment.bytes;
        }
    }

    /// The newest segment that can go while the rest still holds the retention's size.
    pub fn beyond_size(&self, settings: &RouterSettings) -> Option<Segment> {
        let mut rest = self.bytes;
        let can_go = |segment: &Segment| {
            rest -= segment.bytes;
            rest >= settings.retention_bytes
        };
        self.iter().take_while(can_go).last()
    }

    /// The newest segment that is older than the retention, as all before it are.
    pub fn beyond_age(&self, now_ms: u64, settings: &RouterSettings) -> Option<Segment> {
        let is_old =
            |segment: &Segment| now_ms.saturating_sub(segment.newest_ms) >= settings.retention_ms();
        self.iter().take_while(is_old).last()
    }

    /// Whether the oldest segment has been too old for long enough to believe the clock.
    pub fn is_overdue(&mut self, now_ms: u64, settings: &RouterSettings) -> bool {
        let step_ms = now_ms.saturating_sub(core::mem::replace(&mut self.checked_ms, now_ms));
        let is_old = self.beyond_age(now_ms, settings).is_some();
        let step_ms = if step_ms <= LONGEST_STEP_MS { step_ms } else { 0 };
        self.overdue_ms = if is_old { self.overdue_ms + step_ms } else { 0 };
        is_old && self.overdue_ms >= GRACE_MS.min(settings.retention_ms() / PARTS)
    }
}
