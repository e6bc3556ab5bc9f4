//! The latest queries, packed, with nothing about who asked or when.

use alloc::{collections::VecDeque, string::String, vec::Vec};

use cloister_runtime::cow::CowBox;

use crate::limits::{MAX_DECOY, MAX_HISTORY_BYTES};

/// The queries in a block: few enough that an offset in it fits in 16 bits.
const BLOCK: usize = 128;
/// What a block takes beyond its text: its offsets, the allocator's share, and its box with a place
/// in a queue.
const BLOCK_OVERHEAD: usize = 2 * BLOCK + 32 + 2 * size_of::<Block>();
/// Leaves room for the spare capacity of the block that is being filled.
const MAX_BYTES: usize = MAX_HISTORY_BYTES - 2 * BLOCK * MAX_DECOY;

/// A sliding window: past its capacity, or its share of the heap, the oldest queries go.
#[derive(Clone)]
pub struct History {
    capacity: usize,
    /// All but the last are full.
    blocks: VecDeque<CowBox<Block>>,
    /// How many at the start of the first block have left the window.
    gone: usize,
    len: usize,
    bytes: usize,
}

#[derive(Clone)]
struct Block {
    text: String,
    ends: Vec<u16>,
}

impl History {
    /// An empty history of at most `capacity` queries.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, blocks: VecDeque::new(), gone: 0, len: 0, bytes: 0 }
    }

    /// How many queries it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a query, and drops the oldest ones if there is no room.
    pub fn push(&mut self, query: &str) {
        self.push_and_report(query, |_| ());
    }

    /// The same, and shows `dropped` each query that does not stay.
    pub(super) fn push_and_report(&mut self, query: &str, mut dropped: impl FnMut(&str)) {
        if self.blocks.back().is_none_or(|block| block.ends.len() == BLOCK) {
            let block = Block { text: String::new(), ends: Vec::with_capacity(BLOCK) };
            self.blocks.push_back(CowBox::new(block));
            self.bytes += BLOCK_OVERHEAD;
        }
        let Some(block) = self.blocks.back_mut().filter(|_| query.len() <= MAX_DECOY) else {
            return dropped(query);
        };
        let block = &mut **block;
        block.text.push_str(query);
        block.ends.push(block.text.len() as u16);
        if block.ends.len() == BLOCK {
            // A copy, since shrinking in place would leave the heap full of holes.
            block.text = block.text.as_str().into();
        }
        (self.len, self.bytes) = (self.len + 1, self.bytes + query.len());
        self.trim(dropped);
    }

    /// Takes on the capacity of `other`, and drops the oldest queries beyond it.
    pub(super) fn resize_like(&mut self, other: &Self, dropped: impl FnMut(&str)) {
        self.capacity = other.capacity;
        self.trim(dropped);
    }

    fn trim(&mut self, mut dropped: impl FnMut(&str)) {
        while self.len > self.capacity || self.bytes > MAX_BYTES {
            self.get(0).map(&mut dropped);
            (self.len, self.gone) = (self.len - 1, self.gone + 1);
            if let Some(block) = self.blocks.pop_front_if(|_| self.gone == BLOCK) {
                (self.gone, self.bytes) = (0, self.bytes - block.text.len() - BLOCK_OVERHEAD);
            }
        }
    }

    /// The query at `index`. The oldest is at 0.
    pub fn get(&self, index: usize) -> Option<&str> {
        let place = index.checked_add(self.gone)?;
        let (block, slot) = (self.blocks.get(place / BLOCK)?, place % BLOCK);
        let start = slot.checked_sub(1).and_then(|before| block.ends.get(before)).unwrap_or(&0);
        block.text.get(usize::from(*start)..usize::from(*block.ends.get(slot)?))
    }
}
