//! What the router's state holds of pipelines.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, VecDeque},
    string::String,
    vec::Vec,
};
use core::{iter::once, mem, ops::RangeInclusive};

use cloister_pipeline::{
    PIECE_BYTES,
    messages::{Commit, Ending},
    notes::Notes,
};
use cloister_runtime::cow::CowBox;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::protocol::{Authority, PipelineId, Terms};
use crate::{log::place::Cursor, protocol::origin};

/// What a pipeline or an upload takes besides its definition, checkpoint and results.
pub const OVERHEAD_BYTES: usize = Notes::BYTES + (128 << 10);

#[derive(Clone, Default)]
pub struct Pipelines {
    pub all: BTreeMap<PipelineId, CowBox<Pipeline>>,
    /// The definitions that are being submitted, by analyst and name.
    pub uploads: BTreeMap<(String, String), CowBox<Upload>>,
}

/// Large values are kept in pieces, so that one never needs a second copy while it grows.
pub type Pieces = Vec<ByteBuf>;

#[derive(Clone, Default)]
pub struct Upload {
    pub pieces: Pieces,
    /// When it was first seen by a poll after its last piece. This is not stored.
    pub seen_ms: Option<u64>,
}

#[derive(Clone)]
pub struct Pipeline {
    pub analyst: String,
    pub terms: Terms,
    pub permit: Permit,
    pub definition: Pieces,
    pub checkpoint: Pieces,
    /// An encoded [`Position`].
    pub position: ByteBuf,
    pub read: u64,
    /// The results that have been committed and are not yet in the message log, and how many are.
    pub unpublished: VecDeque<Results>,
    pub published: u64,
    /// No result has this number or a higher one.
    pub next_number: u64,
    pub notes: Notes,
    pub ending: Option<Ending>,
    /// What the present worker has sent since its last commit.
    pub staged: (Pieces, Vec<Results>),
}

/// An [`Authority`], with the dates of the grant in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Permit {
    pub authority: Authority,
    pub issued_us: u64,
    pub expires: u64,
}

/// How far a pipeline has read.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    pub cursor: Cursor,
    /// In a cluster, the newest publishers' origins, each with the number of its next message.
    pub publishers: Vec<(u128, u64)>,
}

/// The packed messages of one envelope, and the number of the first.
#[derive(Clone, Serialize, Deserialize)]
pub struct Results {
    pub first: u64,
    pub count: u64,
    pub messages: ByteBuf,
}

/// A step of that state. It is stored, so variants are only ever appended.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Adds to an upload, or with `None` drops it.
    Uploaded {
        analyst: String,
        name: String,
        piece: Option<ByteBuf>,
    },
    /// Makes a pipeline of an upload, or gives one that upload as its new definition.
    Defined {
        id: PipelineId,
        analyst: String,
        terms: Terms,
        permit: Box<Permit>,
        reset: bool,
    },
    Of(PipelineId, Step),
    Removed(PipelineId),
}

/// A change of one pipeline. It is stored, so variants are only ever appended.
#[derive(Serialize, Deserialize)]
pub enum Step {
    Renewed(Box<Permit>),
    StagedCheckpoint(ByteBuf),
    StagedResults(Results),
    /// What was staged will never be committed.
    Unstaged,
    /// The staged results are to be published, and any staged checkpoint replaces the last one.
    Committed(Box<Commit>),
    /// The results before this number are in the message log.
    Published(u64),
    /// From a snapshot.
    Counted {
        published: u64,
        next_number: u64,
    },
}

impl Pipelines {
    pub fn find(&self, analyst: &str, name: &str) -> Option<(PipelineId, &Pipeline)> {
        self.of(analyst).find(|(_, pipeline)| pipeline.terms.name == name)
    }

    pub fn of(&self, analyst: &str) -> impl Iterator<Item = (PipelineId, &Pipeline)> {
        let all = self.all.iter().map(|(id, pipeline)| (*id, &**pipeline));
        all.filter(move |(_, pipeline)| pipeline.analyst == analyst)
    }

    /// The memory of all pipelines and uploads, or of one analyst's.
    pub fn memory(&self, analyst: Option<&str>) -> usize {
        let is_meant = |name: &str| analyst.is_none_or(|analyst| analyst == name);
        let pipelines = self.all.values().filter(|pipeline| is_meant(&pipeline.analyst));
        let uploads = self.uploads.iter().filter(|((analyst, _), _)| is_meant(analyst));
        let uploads = uploads.map(|(_, upload)| OVERHEAD_BYTES + memory(&upload.pieces));
        pipelines.map(|pipeline| pipeline.memory()).chain(uploads).sum()
    }

    /// Drops all that belongs to a name that was revoked.
    pub fn forget(&mut self, name: &str) {
        self.all.retain(|_, pipeline| pipeline.analyst != name);
        self.uploads.retain(|(analyst, _), _| analyst != name);
    }

    /// Such a grant may be a thief's, so renewing must not bring its code back to life.
    pub fn void(&mut self, issued_us: &RangeInclusive<u64>) {
        let reason = "a change of owner has voided the grant under which it ran, and its code may be a thief's; submit it with --reset, or with --replace if you trust its state";
        for pipeline in
            self.all.values_mut().filter(|own| issued_us.contains(&own.permit.issued_us))
        {
            pipeline.ending.get_or_insert_with(|| Ending::Failed(reason.into()));
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Uploaded { analyst, name, piece: Some(piece) } => {
                let upload = self.uploads.entry((analyst, name)).or_default();
                upload.pieces.push(piece);
                upload.seen_ms = None;
            }
            Change::Uploaded { analyst, name, piece: None } => {
                self.uploads.remove(&(analyst, name));
            }
            Change::Defined { id, analyst, terms, permit, reset } => {
                let upload = self.uploads.remove(&(analyst.clone(), terms.name.clone()));
                let mut pipeline =
                    Pipeline::new(analyst, terms, *permit, upload.unwrap_or_default().into_inner());
                if let Some(old) = self.all.remove(&id).map(CowBox::into_inner) {
                    pipeline.checkpoint = if reset { Pieces::new() } else { old.checkpoint };
                    (pipeline.position, pipeline.read) = (old.position, old.read);
                    (pipeline.unpublished, pipeline.published) = (old.unpublished, old.published);
                    (pipeline.notes, pipeline.next_number) = (old.notes, old.next_number);
                }
                self.all.insert(id, CowBox::new(pipeline));
            }
            Change::Of(id, step) => {
                if let Some(pipeline) = self.all.get_mut(&id) {
                    pipeline.apply(step);
                }
            }
            Change::Removed(id) => drop(self.all.remove(&id)),
        }
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let uploads = self.uploads.iter();
        let uploads =
            uploads.flat_map(|((analyst, name), own)| uploaded(analyst, name, &own.pieces));
        self.all.iter().flat_map(|(id, pipeline)| pipeline.snapshot(*id)).chain(uploads)
    }
}

impl Pipeline {
    fn new(analyst: String, terms: Terms, permit: Permit, upload: Upload) -> Self {
        Self {
            analyst,
            terms,
            permit,
            definition: upload.pieces,
            checkpoint: Pieces::new(),
            position: ByteBuf::new(),
            read: 0,
            unpublished: VecDeque::new(),
            published: 0,
            next_number: 0,
            notes: Notes::default(),
            ending: None,
            staged: Default::default(),
        }
    }

    /// The stream in which its results are numbered. No client can publish in it, since its stream
    /// is longer than a client's.
    pub fn origin(&self, id: PipelineId) -> u128 {
        origin(&self.analyst, &[&b"pipeline"[..], &id].concat())
    }

    pub fn is_expired(&self, now_ms: u64) -> bool {
        now_ms / 1000 > self.permit.expires
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.0.is_empty() || !self.staged.1.is_empty()
    }

    fn memory(&self) -> usize {
        let results = self.unpublished.iter().chain(&self.staged.1).map(|own| &own.messages);
        let pieces = self.definition.iter().chain(&self.checkpoint).chain(&self.staged.0);
        OVERHEAD_BYTES + memory(pieces.chain(results))
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Renewed(permit) => self.permit = *permit,
            Step::StagedCheckpoint(piece) => self.staged.0.push(piece),
            Step::StagedResults(results) => self.staged.1.push(results),
            Step::Unstaged => self.staged = Default::default(),
            Step::Committed(commit) => {
                let (checkpoint, results) = mem::take(&mut self.staged);
                if !checkpoint.is_empty() {
                    self.checkpoint = checkpoint;
                }
                self.next_number = results.last().map_or(self.next_number, Results::end);
                self.unpublished.extend(results);
                if let Some(position) = commit.position {
                    self.position = position;
                }
                self.read = self.read.saturating_add(commit.read);
                self.notes.append(commit.notes);
                self.ending = commit.ending;
            }
            Step::Published(next) => {
                while let Some(results) = self.unpublished.pop_front_if(|own| own.first < next) {
                    self.published += results.count;
                }
            }
            Step::Counted { published, next_number } => {
                (self.published, self.next_number) = (published, next_number)
            }
        }
    }

    /// What is staged belongs in it too, since the lease goes on after a snapshot.
    fn snapshot(&self, id: PipelineId) -> impl Iterator<Item = Change> {
        let (analyst, terms) = (self.analyst.clone(), self.terms.clone());
        let defined =
            Change::Defined { id, analyst, terms, permit: self.permit.clone().into(), reset: true };
        let commit = Commit {
            position: Some(self.position.clone()),
            read: self.read,
            notes: self.notes.clone(),
            ending: self.ending.clone(),
        };
        let steps =
            once(Step::Counted { published: self.published, next_number: self.next_number })
                .chain(staging(&self.checkpoint, &self.unpublished))
                .chain([Step::Committed(commit.into())])
                .chain(staging(&self.staged.0, &self.staged.1));
        uploaded(&self.analyst, &self.terms.name, &self.definition)
            .chain([defined])
            .chain(steps.map(move |step| Change::Of(id, step)))
    }
}

impl Results {
    /// The number after that of the last.
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count)
    }
}

pub fn length(pieces: &Pieces) -> usize {
    pieces.iter().map(|piece| piece.len()).sum()
}

/// Whether `piece` may follow `pieces`. Only the last may be short, which bounds their number.
pub fn fits(pieces: &Pieces, piece: &[u8], limit: usize) -> bool {
    let is_open = pieces.last().is_none_or(|last| last.len() == PIECE_BYTES);
    is_open && piece.len() <= PIECE_BYTES && length(pieces) + piece.len() <= limit
}

fn memory<'a>(pieces: impl IntoIterator<Item = &'a ByteBuf>) -> usize {
    pieces.into_iter().map(|piece| piece.len() + 256).sum()
}

fn uploaded(analyst: &str, name: &str, pieces: &Pieces) -> impl Iterator<Item = Change> {
    pieces.iter().map(|piece| Change::Uploaded {
        analyst: analyst.into(),
        name: name.into(),
        piece: Some(piece.clone()),
    })
}

fn staging<'a>(
    checkpoint: &'a Pieces,
    results: impl IntoIterator<Item = &'a Results>,
) -> impl Iterator<Item = Step> {
    let results = results.into_iter().cloned().map(Step::StagedResults);
    checkpoint.iter().cloned().map(Step::StagedCheckpoint).chain(results)
}
