//! A group, its members and its files, and who can open which.

use alloc::{boxed::Box, rc::Rc, string::String};

use cloister_runtime::cow::{CowMap, CowSet};
use cloister_seal::Key;
use serde::{Deserialize, Serialize};

use crate::{
    ObjectId,
    object::Content,
    protocol::{Digest, Rights, Secret},
};

#[derive(Clone, Default)]
pub struct Group {
    pub linear: bool,
    /// Envelopes have a multiple of this many entries.
    pub pad: u32,
    /// The service keeps the key of every file, and writes files again for an administrator.
    pub keeps_keys: bool,
    /// Counts the changes to the readers and their keys.
    pub epoch: u64,
    /// Envelopes of earlier epochs need resharing. A lapse does not move this, since a lapsed reader
    /// keeps its files.
    pub stale_before: u64,
    /// The epoch in which the newest envelope was made.
    pub written: u64,
    /// Counts the changes of membership, each of which may have several entries in the log.
    pub version: u64,
    /// The number of the last entry in the log.
    pub logged: u64,
    pub members: CowMap<Rc<str>, Member>,
    /// Lapsed ones included.
    pub readers: usize,
    /// Each with a hash of its name in NFC, by which any spelling finds it.
    pub files: CowSet<([u8; 16], ObjectId)>,
}

#[derive(Clone)]
pub struct Member {
    /// The user's key, repeated here so that making an envelope needs no look-ups.
    pub key: Rc<Key>,
    /// The epoch from which on that key has been in the envelopes.
    pub reads_since: Option<u64>,
    pub writes: bool,
    /// A reader's last lapse.
    pub gap: Option<Box<Gap>>,
}

/// The epochs in which a reader was left out of new content.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    pub from: u64,
    /// `u64::MAX` until the reader is renewed.
    pub until: u64,
    /// The same two for one span that covers all of the reader's earlier lapses.
    pub earlier: Option<(u64, u64)>,
}

#[derive(Clone)]
pub struct File {
    pub group: Rc<str>,
    pub name: String,
    /// The newest version that may have been signed.
    pub issued: u64,
    /// The newest version that the uploader has reported as stored.
    pub stored: Option<Stored>,
    /// A later version than that, if the group keeps its keys. The store may have either.
    pub signed: Option<Box<Stored>>,
    /// `None` if the first release wrote the newest version.
    pub origin: Option<Origin>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    pub version: u64,
    pub epoch: u64,
    pub content: Content,
    /// Kept if the group keeps its keys, or the file is small enough to be read for an HTTPS client.
    pub key: Option<Secret>,
}

/// The write that gave a file its newest content. Later versions only reshare that.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    pub version: u64,
    pub epoch: u64,
    /// What the writer gave.
    pub digest: Option<Digest>,
    pub source: [u8; 8],
    /// A hash of the object's name under the writer's key.
    pub writer: Option<[u8; 16]>,
}

/// What decides who is in an envelope.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epochs {
    /// When the content was first written.
    pub content: u64,
    /// When the envelope was made.
    pub envelope: u64,
}

impl Group {
    /// Notes a change after which all files need resharing, and gives the new epoch.
    pub fn outdate_files(&mut self) -> u64 {
        self.epoch += 1;
        self.stale_before = self.epoch;
        self.epoch
    }

    /// Notes that a reader has lapsed or been renewed. If nothing was written in between, the two
    /// cancel out, so a clock that jumps to and fro changes nobody's files.
    pub fn set_lapsed(&mut self, name: &str, is_lapsed: bool) -> Option<()> {
        let member = self.members.get_mut(name).filter(|member| member.reads_since.is_some())?;
        self.epoch += 1;
        member.gap = match member.gap.as_deref() {
            Some(&gap) if is_lapsed && self.written < gap.until => {
                Some(Gap { until: u64::MAX, ..gap })
            }
            last if is_lapsed => {
                Some(Gap { from: self.epoch, until: u64::MAX, earlier: last.and_then(Gap::span) })
            }
            Some(&gap) if self.written >= gap.from => {
                self.stale_before = self.epoch;
                Some(Gap { until: self.epoch, ..gap })
            }
            Some(&Gap { earlier: earlier @ Some(_), .. }) => {
                Some(Gap { from: 0, until: 0, earlier })
            }
            _ => None,
        }
        .map(Box::new);
        Some(())
    }

    /// Whether new content would have a reader.
    pub fn has_reader(&self) -> bool {
        let now = Epochs { content: self.epoch, envelope: self.epoch };
        self.members.values().any(|member| member.is_in(now))
    }
}

impl Member {
    pub fn rights(&self) -> Rights {
        Rights { reader: self.reads_since.is_some(), writer: self.writes }
    }

    /// Whether such an envelope has this member's key. A lapsed reader is left out only of content
    /// that was written after the lapse.
    pub fn is_in(&self, epochs: Epochs) -> bool {
        let is_left_out = |gap: &Gap| gap.from <= epochs.content && epochs.envelope < gap.until;
        self.reads_since.is_some_and(|since| since <= epochs.envelope)
            && !self.gap.as_deref().is_some_and(is_left_out)
    }

    /// Like [`is_in`](Self::is_in), but false if an earlier lapse may have left the member out.
    pub fn is_surely_in(&self, epochs: Epochs) -> bool {
        let earlier = self.gap.as_deref().and_then(|gap| gap.earlier);
        self.is_in(epochs)
            && earlier.is_none_or(|(from, until)| epochs.content < from || until <= epochs.envelope)
    }
}

impl Gap {
    /// Covers this lapse and the earlier ones.
    fn span(&self) -> Option<(u64, u64)> {
        let own = (self.from < self.until).then_some((self.from, self.until));
        own.into_iter().chain(self.earlier).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

impl Origin {
    pub fn unknown(version: u64, epoch: u64) -> Self {
        Self { version, epoch, digest: None, source: [0; 8], writer: None }
    }
}

impl File {
    pub fn origin(&self) -> Origin {
        let epoch = self.stored.as_ref().map_or(0, |stored| stored.epoch);
        self.origin.unwrap_or(Origin::unknown(self.issued, epoch))
    }

    /// Those of the stored version.
    pub fn epochs(&self) -> Option<Epochs> {
        let envelope = self.stored.as_ref()?.epoch;
        Some(Epochs { content: self.origin().epoch.min(envelope), envelope })
    }

    /// Whether `member` can open the stored version.
    pub fn opens_for(&self, member: &Member) -> bool {
        self.epochs().is_some_and(|epochs| member.is_in(epochs))
    }
}
