//! Sorts more entries than fit in memory by their keys' bytes, and keeps equal keys in the order in
//! which they came: sorted runs, then a merge. The caller stores the runs.

use alloc::vec::Vec;
use core::{mem, ops::Range};

use crate::batch::Entry;

/// Entries that have yet to be sorted.
#[derive(Default)]
pub struct Unsorted {
    bytes: Vec<u8>,
    /// The start of each entry's key, and where the entry is.
    index: Vec<(u64, u32)>,
}

#[inline]
fn start_of(key: &[u8]) -> u64 {
    u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut start = [0; 8];
        start.iter_mut().zip(key).for_each(|(to, from)| *to = *from);
        start
    }))
}

impl Unsorted {
    /// Adds an entry.
    #[inline]
    pub fn add(&mut self, entry: Entry<'_>) {
        self.index.push((start_of(entry.key), self.bytes.len() as u32));
        entry.put(&mut self.bytes);
    }

    /// The memory that the entries take.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.index.len() * size_of::<(u64, u32)>()
    }

    /// Takes the entries out in order, in pieces of at most this size or of one entry.
    pub fn sort(&mut self, piece_bytes: usize) -> Vec<Vec<u8>> {
        let Self { bytes, index } = self;
        let key = |at: u32| Entry::take(&mut &bytes[at as usize..]).map(|entry| entry.key);
        index.sort_by_key(|(start, _)| *start);
        for alike in index.chunk_by_mut(|a, b| a.0 == b.0) {
            alike.sort_by_key(|(_, at)| key(*at));
        }
        let room = || Vec::with_capacity(bytes.len().min(piece_bytes));
        let (mut pieces, mut piece) = (Vec::new(), room());
        for (_, at) in index.drain(..) {
            let (from, mut rest) = (&bytes[at as usize..], &bytes[at as usize..]);
            Entry::take(&mut rest);
            let entry = &from[..from.len() - rest.len()];
            // A merge has room for one piece of each run only if none is larger.
            if piece.len() + entry.len() > piece_bytes && !piece.is_empty() {
                pieces.push(mem::replace(&mut piece, room()));
            }
            piece.extend_from_slice(entry);
        }
        bytes.clear();
        pieces.extend((!piece.is_empty()).then_some(piece));
        pieces
    }
}

/// One sorted run, of which a piece is in memory.
#[derive(Default)]
pub struct Run {
    piece: Vec<u8>,
    /// The run's first entry that has not been taken. The next one follows its value.
    number: u64,
    key: Range<usize>,
    value: Range<usize>,
    loaded: u32,
    pieces: u32,
}

impl Run {
    /// A run that has been stored in this many pieces.
    pub fn spilled(pieces: u32) -> Self {
        Self { pieces, ..Self::default() }
    }

    /// A run that is in memory.
    pub fn kept(piece: Vec<u8>) -> Self {
        Self { piece, ..Self::default() }
    }

    #[inline]
    fn key(&self) -> &[u8] {
        &self.piece[self.key.clone()]
    }

    /// Moves on to the piece's next entry, if it has one, and gives the start of that key.
    #[inline]
    fn advance(&mut self) -> Option<u64> {
        let entry = Entry::take(&mut &self.piece[self.value.end..])?;
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - self.piece.as_ptr().addr();
            start..start + part.len()
        };
        (self.number, self.key, self.value) = (entry.number, place(entry.key), place(entry.value));
        Some(start_of(entry.key))
    }
}

/// Reads runs as one. Of equal keys, the earlier run's comes first.
#[derive(Default)]
pub struct Merge {
    runs: Vec<Run>,
    /// The start of each run's key with that run, the least last.
    heads: Vec<(u64, usize)>,
    /// The runs that have yet to move on to their next entry.
    behind: Vec<usize>,
    held: usize,
}

/// What a merge has next.
pub enum Next<'a> {
    /// The least entry, until [`Merge::pop`] is called.
    Entry(Entry<'a>),
    /// It needs a run's piece with this sequence number, through [`Merge::supply`].
    Load(u32, u32),
    /// All entries have been taken.
    End,
}

impl Merge {
    /// Merges runs, which are in the order in which they were made.
    pub fn new(runs: Vec<Run>) -> Self {
        Self { behind: (0..runs.len()).collect(), runs, ..Self::default() }
    }

    /// The size of the stored pieces that are in memory.
    pub fn held(&self) -> usize {
        self.held
    }

    /// Takes the piece that it asked for.
    pub fn supply(&mut self, piece: Vec<u8>) {
        if let Some(run) = self.behind.last().and_then(|number| self.runs.get_mut(*number)) {
            self.held = self.held - run.piece.len() + piece.len();
            (run.piece, run.value, run.loaded) = (piece, 0..0, run.loaded + 1);
        }
    }

    /// Says what comes next.
    #[inline]
    pub fn peek(&mut self) -> Next<'_> {
        while let Some(&number) = self.behind.last() {
            let run = &mut self.runs[number];
            match run.advance() {
                Some(start) => self.insert(start, number),
                None if run.loaded < run.pieces => return Next::Load(number as u32, run.loaded),
                None => {}
            }
            self.behind.pop();
        }
        let Some(run) = self.heads.last().map(|(_, run)| &self.runs[*run]) else {
            return Next::End;
        };
        Next::Entry(Entry {
            number: run.number,
            key: run.key(),
            value: &run.piece[run.value.clone()],
        })
    }

    /// Takes the entry that [`peek`](Self::peek) gave.
    #[inline]
    pub fn pop(&mut self) {
        self.behind.extend(self.heads.pop().map(|(_, run)| run));
    }

    #[inline]
    fn insert(&mut self, start: u64, run: usize) {
        let whole = |run: usize| (self.runs[run].key(), run);
        let is_later = |&(other_start, other): &(u64, usize)| {
            other_start > start || other_start == start && whole(other) > whole(run)
        };
        let place = match self.heads.last().is_none_or(is_later) {
            true => self.heads.len(),
            false => self.heads.partition_point(is_later),
        };
        self.heads.insert(place, (start, run));
    }
}
