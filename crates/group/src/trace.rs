//! Replays a history of additions and removals, to see how the service would cope with it.
//!
//! ```no_run
//! use cloister_group::{GroupOptions, Profile, trace::Trace};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let trace = Trace::read("history.csv".as_ref(), &Default::default())?;
//! let admin = Profile::load("admin.profile")?;
//! let done = trace.replay_in_new_group(&admin, "trial", &GroupOptions::default(), || ()).await?;
//! println!("{} members after {:?}", done.members, done.time);
//! # Ok(()) }
//! ```

use std::{
    collections::BTreeSet,
    path::Path,
    time::{Duration, Instant},
};

use cloister_client::{NameListError, read_name};
use cloister_records::{Options, Table, TotalRows};

use crate::{Admin, Auditor, Error, GroupOptions, HeadFrom, Profile};

/// Operations, in order.
#[derive(Debug, Default)]
pub struct Trace(pub Vec<Operation>);

/// One row of a trace.
#[derive(Debug)]
pub struct Operation {
    /// Whether the name is added, and not removed.
    pub is_add: bool,
    /// The name, spelled as in grants.
    pub name: String,
}

/// What a trace did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Replayed {
    /// Additions that changed the group.
    pub added: u64,
    /// Removals that changed the group.
    pub removed: u64,
    /// Additions of names that were members already, and removals of names that were not.
    pub skipped: u64,
    /// How often the group was packed afresh.
    pub repartitions: u64,
    /// The most members at any time.
    pub peak: u64,
    /// The members at the end.
    pub members: u64,
    /// The partitions at the end.
    pub partitions: u64,
    /// The time that the operations took.
    pub time: Duration,
}

impl Trace {
    /// Reads the columns `op` and `user` of a table, all of it before anything is changed.
    pub fn read(path: &Path, options: &Options) -> Result<Self, TraceError> {
        let mut options = options.clone();
        options.is_text = Some(|_| true);
        options.totals = Some(TotalRows::Keep);
        let mut table = Table::open(path, &options)?;
        table.notices().iter().for_each(|notice| tracing::warn!("{notice}"));
        let column = |names: &[&str]| {
            let found = names.iter().find_map(|name| table.find(name));
            found.map_or_else(|| table.require(names[0]), Ok)
        };
        let op = column(&["op", "operation", "action"])?;
        let user = column(&["user", "member", "name", "email"])?;
        let (file, mut trace) = (table.name().to_owned(), Self::default());
        while let Some(row) = table.next_row()? {
            let place = || format!("{file}, line {}", row.line());
            let is_add = match row.written(op).trim().to_lowercase().as_str() {
                "add" => true,
                "remove" => false,
                other => {
                    return Err(TraceError::Operation { place: place(), found: other.into() });
                }
            };
            let name = read_name(row.written(user), place)?;
            trace.0.push(Operation { is_add, name });
        }
        if trace.0.is_empty() { Err(TraceError::Empty { file }) } else { Ok(trace) }
    }

    /// Creates an empty group, and [replays](Self::replay) the trace in it. The profile needs the
    /// role `admin`, and read access to the store.
    pub async fn replay_in_new_group(
        &self,
        profile: &Profile,
        group: &str,
        options: &GroupOptions,
        progress: impl FnMut(),
    ) -> Result<Replayed, TraceError> {
        let (mut admin, mut auditor) = (Admin::new(profile), Auditor::new(profile)?);
        admin.create(group, [""; 0], options).await?;
        self.replay(group, &mut admin, &mut auditor, progress).await
    }

    /// Makes each operation on its own, and waits until it is published. At the end, the members in
    /// the store must be those that the trace leaves. `progress` is called after each operation.
    pub async fn replay(
        &self,
        group: &str,
        admin: &mut Admin,
        auditor: &mut Auditor,
        mut progress: impl FnMut(),
    ) -> Result<Replayed, TraceError> {
        let mut expected = BTreeSet::from_iter(auditor.members(group, HeadFrom::Service).await?);
        let (began, mut done) = (Instant::now(), Replayed::default());
        for Operation { is_add, name } in &self.0 {
            let (outcome, count) = if *is_add {
                expected.insert(name.clone());
                (admin.add(group, [name]).await?, &mut done.added)
            } else {
                expected.remove(name);
                (admin.remove(group, [name]).await?, &mut done.removed)
            };
            *count += outcome.changed;
            done.skipped += outcome.skipped;
            done.repartitions += u64::from(outcome.repartitioned);
            (done.members, done.partitions) = (outcome.members, outcome.partitions);
            done.peak = done.peak.max(outcome.members);
            progress();
        }
        done.time = began.elapsed();
        match auditor.members(group, HeadFrom::Store).await?.iter().eq(&expected) {
            true => Ok(done),
            false => Err(TraceError::Diverged { group: group.into() }),
        }
    }
}

/// Why a trace could not be read or replayed. A `place` is a file and a line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum TraceError {
    #[error(transparent)]
    Unreadable(#[from] cloister_records::Error),
    #[error("{file} holds no operations")]
    Empty { file: String },
    #[error("{place}: the operation is {found:?}; write add or remove")]
    Operation { place: String, found: String },
    #[error(transparent)]
    Name(#[from] NameListError),
    #[error(transparent)]
    Group(#[from] Error),
    #[error(
        "the members of `{group}` are not those that the trace leaves; did someone else change it?"
    )]
    Diverged { group: String },
}
