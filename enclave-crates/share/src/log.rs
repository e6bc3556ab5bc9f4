//! The changes of membership in all groups, oldest first. Nothing about files is ever entered here.

use alloc::{collections::VecDeque, rc::Rc, string::String};

use cloister_runtime::cow::CowBox;

use crate::{limits::LOG_ENTRIES, protocol::LogEntry};

/// The entries in a block, which a clone shares.
const BLOCK: usize = 512;

type Entry = (Rc<str>, LogEntry<Rc<str>>);

#[derive(Clone, Default)]
pub struct Log {
    /// None is empty.
    blocks: VecDeque<CowBox<VecDeque<Entry>>>,
    len: usize,
}

impl Log {
    /// The oldest entry makes room if need be.
    pub fn push(&mut self, group: Rc<str>, mut entry: LogEntry<Rc<str>>) {
        if let Some((_, last)) = self.entries().next_back().filter(|(_, last)| last.by == entry.by)
        {
            // An administrator's name is in memory once for a whole batch.
            entry.by = last.by.clone();
        }
        if self.len >= LOG_ENTRIES {
            self.blocks.pop_front_if(|oldest| oldest.pop_front().is_some() && oldest.is_empty());
            self.len -= 1;
        }
        if self.blocks.back().is_none_or(|newest| newest.len() >= BLOCK) {
            self.blocks.push_back(CowBox::default());
        }
        if let Some(newest) = self.blocks.back_mut() {
            newest.push_back((group, entry));
            self.len += 1;
        }
    }

    pub fn forget(&mut self, group: &str) {
        let is_meant = |(of, _): &Entry| **of == *group;
        for block in self.blocks.iter_mut().filter(|block| block.iter().any(is_meant)) {
            block.retain(|entry| !is_meant(entry));
            block.shrink_to_fit();
        }
        self.blocks.retain(|block| !block.is_empty());
        self.len = self.blocks.iter().map(|block| block.len()).sum();
    }

    /// The group's entries that follow the one with this number.
    pub fn of(&self, group: &str, after: u64) -> impl Iterator<Item = LogEntry> {
        let is_asked = move |of: &str, number| number > after && of == group;
        let entries = self.entries().filter(move |(of, entry)| is_asked(of, entry.number));
        entries.map(|(_, entry)| entry.map(|name| String::from(&**name)))
    }

    /// Each with its group.
    pub fn all(&self) -> impl Iterator<Item = (String, LogEntry)> {
        let own = |name: &Rc<str>| String::from(&**name);
        self.entries().map(move |(group, entry)| (own(group), entry.map(own)))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.blocks.iter().flat_map(|block| block.iter())
    }
}
