//! Takes envelopes from what the host fetches, and knows which of them are new.

use alloc::{collections::VecDeque, rc::Rc};
use core::{cell::Cell, mem};

use cloister_runtime::{
    Outbox, Service,
    capabilities::message_log::{CHUNK_BYTES, Chunk, Order},
    codec::{encode, split_frame},
};

use super::{
    envelope::{Body, Envelope, Header, Open},
    place::{Cursor, Mark, Place, Serial},
    revocations::Revocations,
};

/// The work of one turn, for the live reader and again for all others. A message, a match and a
/// predicate tested each count one.
pub const WORK: usize = 100_000;

/// A place in the log, with what has been fetched from there. The router has one live reader, and
/// one more for each listener that is behind it.
#[derive(Default)]
pub struct Reader {
    pub id: u64,
    /// The place just before `open`.
    pub place: Place,
    pub open: Option<Open>,
    /// When a listener's reader was made or last asked for more, by a count of all their turns.
    pub turn: u64,
    /// It has told of publications from before its name's first grant.
    pub has_withheld: bool,
    /// How much of a publication had been routed when it was put down.
    within: Option<((u8, Serial), u32)>,
    chunks: VecDeque<Chunk>,
    /// Within the first of them.
    offset: usize,
    /// While it waits for the host: the place of the live reader when it asked.
    asked_at: Option<Place>,
    /// The same, once the host has answered that nothing follows.
    ended_at: Option<Place>,
}

impl Reader {
    pub fn new(id: u64, Cursor { place, within }: Cursor) -> Self {
        Self { id, place, within, ..Self::default() }
    }

    pub fn cursor(&self) -> Cursor {
        match &self.open {
            Some(open) => open.mark.cursor(open.envelope.index),
            None => {
                let within = self.within.filter(|(id, _)| !self.place.publications.includes(*id));
                Cursor { place: self.place, within }
            }
        }
    }

    /// Whether it holds memory, or has asked for what will take some.
    pub fn is_busy(&self) -> bool {
        self.asked_at.is_some() || self.open.is_some() || !self.chunks.is_empty()
    }

    /// Asks the host for more, unless it holds this many chunks.
    pub fn fetch(&mut self, enough: usize, live: Place, out: &mut Outbox<'_, impl Service>) {
        if self.asked_at.is_none() && self.chunks.len() < enough {
            let from = self.chunks.back().map_or(self.place.sequence, |chunk| chunk.next);
            let order = encode(&Order::Fetch { reader: self.id, from });
            self.asked_at = out.host().send(order).ok().map(|()| live);
        }
    }

    pub fn fetched(&mut self, chunk: Chunk) {
        if let Some(live) = self.asked_at.take() {
            self.ended_at = chunk.frames.is_empty().then_some(live);
            self.chunks.push_back(chunk);
        }
    }

    /// A place that the log had reached, and that the host's last answer says it does not.
    pub fn take_missing_end(&mut self) -> Option<Place> {
        self.ended_at.take().filter(|end| !self.place.publications.covers(&end.publications))
    }

    /// Frees what it holds, to fetch that again later.
    pub fn release_buffers(&mut self) {
        self.within = self.cursor().within;
        (self.open, self.chunks, self.offset) = (None, VecDeque::new(), 0);
    }

    /// The next genuine envelope. Whatever else it meets counts as work, and is passed over.
    pub fn next(&mut self, work: &mut usize, out: &Outbox<'_, impl Service>) -> Option<Envelope> {
        while *work < WORK {
            let chunk = self.chunks.front()?;
            let rest = chunk.frames.get(self.offset..).unwrap_or_default();
            let Ok(Some((frame, after))) = split_frame(rest, CHUNK_BYTES) else {
                (self.place.sequence, self.offset) = (chunk.next, 0);
                self.chunks.pop_front();
                continue;
            };
            // It waits here even if it can open this. The others will soon ignore the key that it seals
            // under, so it must confirm nothing more until it has switched too.
            if Envelope::is_under_later_key(out.keys(), frame) {
                return None;
            }
            let envelope = Envelope::open(out.keys(), frame);
            (self.place.sequence, self.offset) = (chunk.first, chunk.frames.len() - after.len());
            *work += 64 + frame.len() / 64;
            if envelope.is_some() {
                return envelope;
            }
        }
        None
    }

    /// Whether a publication that comes before this envelope has not been read.
    pub fn has_gap_before(&self, header: &Header) -> bool {
        !self.place.publications.covers(&header.after)
    }

    /// Advances to the envelope, over any gap. A publication that must be routed becomes `open`.
    /// Anything else is passed at once, and is returned.
    pub fn enter(&mut self, mut envelope: Envelope, revocations: &Revocations) -> Option<Envelope> {
        let (place, header, id) = (&mut self.place, &envelope.header, envelope.id());
        place.publications.merge(&header.after);
        place.revocations.merge(&header.revocations);
        // A router that does not know of a revocation may still take the name's messages. The order
        // of the log decides, so that all readers agree, whenever they come to it.
        let is_wanted = matches!(&header.body, Body::Publication { publisher, issued_us, .. }
            if !place.publications.includes(id)
                && !revocations.void(publisher, *issued_us, &place.revocations));
        if !is_wanted {
            self.pass(&envelope);
            return Some(envelope);
        }
        if let Some((_, count)) = self.within.filter(|(begun, _)| *begun == id) {
            envelope.skip_to(count);
        }
        let published_ms = envelope.details.published_ms.unwrap_or_default();
        let mark =
            Mark { place: *place, envelope: Some(id), published_ms, is_final: Cell::new(true) };
        self.open = Some(Open { envelope, mark: Rc::new(mark) });
        None
    }

    pub fn pass(&mut self, envelope: &Envelope) {
        if envelope.is_publication() {
            self.place.publications.raise(envelope.header.router, envelope.header.serial);
        }
    }

    /// Goes on from a later place, and returns the one that it leaves.
    pub fn jump(&mut self, to: Place) -> Cursor {
        self.release_buffers();
        Cursor { place: mem::replace(&mut self.place, to), within: self.within }
    }
}
