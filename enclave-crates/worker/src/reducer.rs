//! Sorts a partition, spilling what does not fit, and calls `reduce` or `merge` for each of its keys.

use alloc::{collections::VecDeque, format, vec::Vec};
use core::mem;

use cloister_lua::{Call, Cause, Failure, Form, Function, Lua, Page, Push, Returned, Role, wire};

use crate::{
    batch::{Entry, padded},
    chunk::{JobKey, Kind, Label, TaskId},
    job::Job,
    limits::{MERGE_BYTES, SORT_BYTES},
    order::{OTHER_KEY, OUTPUT, OWN_KEY, REDUCING, UNNAMED, Work},
    outputs::{OutgoingChunk, Outputs},
    partitioner::Partitioner,
    progress::{BadChunk, Halt, Need, Progress},
    sort_key,
    sorter::{Merge, Next, Run, Unsorted},
    task_state::{TaskState, check_pushed, key_seed},
    values::{PagePlace, PageSource, Values},
};

/// The size of a stored piece of a run. The merge holds one for each run.
const PIECE_BYTES: usize = 128 << 10;
/// The runs that a merge has room for.
const RUNS: usize = 384;
/// The pages of a key's values are spilled as if they were this run.
const PAGES: u32 = u32::MAX;
/// The most of a key's values that is held for a function that cannot tell whether they are paged.
const HELD_BYTES: usize = 1 << 20;
/// A call's budget is renewed with each page, for this many passes over its values.
const PASSES: u32 = 8;
/// Values that a call pushes in a row under one key share an entry, up to this size.
const BUNDLE_BYTES: usize = 15 << 10;

pub struct Reducer {
    lua: Lua,
    function: Function,
    /// If what is pushed goes on to `merge`.
    shuffle: Option<Shuffle>,
    /// In the last step of a confined job, the fewest values with which a key is not withheld.
    min_group: Option<u64>,
    limit: usize,
    unsorted: Unsorted,
    runs: Vec<Run>,
    merge: Option<Merge>,
    values: Values,
    /// The most that a key's values take, encoded, if they are to fit in Lua all at once.
    fitting_bytes: usize,
    /// The call that has paused, if one has.
    call: Option<Paused>,
    /// The run and the sequence number of the spill that has been asked for, and then its contents.
    wanted: Option<(u32, u32)>,
    page: Vec<u8>,
    bundle: Vec<u8>,
}

#[derive(Default)]
struct Paused {
    page: Option<PagePlace>,
    loads: u32,
    has_pushed: bool,
    is_named: bool,
}

struct Shuffle {
    partitioner: Partitioner,
    key: Vec<u8>,
}

/// Where spills go.
pub struct Spills<'a> {
    pub task: TaskId,
    pub key: &'a JobKey,
    /// Each is then a batch, whose header is the padding.
    pub is_padded: bool,
    pub outbox: &'a mut VecDeque<OutgoingChunk>,
}

impl Reducer {
    pub fn new(job: &Job, params: &[u8], work: Work) -> Result<Self, Halt> {
        let shuffle = match work {
            Work::ReduceForMerge { partitions } => Some(Shuffle {
                partitioner: Partitioner::new(&job.key, "cloister merge 1", partitions),
                key: Vec::new(),
            }),
            _ => None,
        };
        let confinement = job.confinement.as_ref().filter(|_| shuffle.is_none());
        let mut lua = job.load(params, Role::Job)?.0;
        let function = if matches!(work, Work::Merge) { Function::Merge } else { Function::Reduce };
        // In Lua, values take up to about twenty times their encoded size.
        let fitting_bytes = job.budget.memory as usize / 32;
        // A spill shows the host a key's size, so a confined job spills only what it must.
        let spills_early = job.confinement.is_none()
            && lua.call(Call::new(function, Form::Usage, &[]))? != Returned::False;
        Ok(Self {
            min_group: confinement.map(|confinement| confinement.min_group.into()),
            lua,
            function,
            shuffle,
            limit: SORT_BYTES.min(job.budget.memory as usize / 4),
            unsorted: Unsorted::default(),
            runs: Vec::new(),
            merge: None,
            values: Values::new(fitting_bytes.min(if spills_early {
                HELD_BYTES
            } else {
                usize::MAX
            })),
            fitting_bytes,
            call: None,
            wanted: None,
            page: Vec::new(),
            bundle: Vec::new(),
        })
    }

    pub fn loaded(&mut self, id: TaskId, label: Label, piece: Vec<u8>) -> Result<(), BadChunk> {
        match (self.wanted.take(), &mut self.merge) {
            (Some((run, sequence)), Some(merge))
                if label == id.label(Kind::Spill, run, sequence) =>
            {
                if run == PAGES {
                    self.page = piece
                } else {
                    merge.supply(piece)
                }
                Ok(())
            }
            _ => Err(BadChunk),
        }
    }

    pub fn step(&mut self, state: &mut TaskState, mut spills: Spills<'_>) -> Progress {
        if let Some(batch) = &mut state.batch {
            while let Some(entry) = batch.next_entry() {
                self.unsorted.add(entry);
                state.receipt.records += 1;
                if self.unsorted.size() > self.run_bytes() {
                    return self.spill(&mut spills);
                }
            }
            if !batch.rest().is_empty() {
                return Err(Halt::BadChunk);
            }
            state.batch = None;
        }
        match self.merge {
            None if !state.is_last => Ok(Some(Need::Chunk)),
            None if !self.runs.is_empty() && self.unsorted.size() > 0 => self.spill(&mut spills),
            None => {
                let whole = mem::take(&mut self.unsorted).sort(usize::MAX);
                self.runs.extend(whole.into_iter().map(Run::kept));
                self.merge = Some(Merge::new(mem::take(&mut self.runs)));
                Ok(Some(Need::Time))
            }
            Some(_) => self.reduce(state, &mut spills),
        }
    }

    /// A run takes no more memory than the merge will need anyway, or 1 MiB.
    #[inline]
    fn run_bytes(&self) -> usize {
        (self.runs.len() * PIECE_BYTES).max(1 << 20).min(self.limit)
    }

    fn spill(&mut self, spills: &mut Spills<'_>) -> Progress {
        if self.runs.len() == RUNS {
            return Err(too_large());
        }
        let (run, pieces) = (self.runs.len() as u32, self.unsorted.sort(PIECE_BYTES));
        self.runs.push(Run::spilled(pieces.len() as u32));
        (0..).zip(pieces).try_for_each(|(sequence, piece)| spills.add(run, sequence, &piece))?;
        Ok(Some(Need::Time))
    }

    fn load(&mut self, run: u32, sequence: u32) -> Progress {
        self.wanted = Some((run, sequence));
        Ok(Some(Need::Load(run, sequence)))
    }

    fn reduce(&mut self, state: &mut TaskState, spills: &mut Spills<'_>) -> Progress {
        state.begin_slice(&self.lua);
        while state.has_time(&self.lua) {
            if self.call.is_none() {
                let merge = self.merge.as_mut().filter(|merge| merge.held() <= MERGE_BYTES);
                let merge = merge.ok_or_else(too_large)?;
                let is_complete = match merge.peek() {
                    Next::Load(run, sequence) => return self.load(run, sequence),
                    Next::End if self.values.count == 0 => return Ok(None),
                    Next::End => true,
                    Next::Entry(entry) => {
                        // For `merge`, the key is followed by bytes that order its values.
                        let key = wire::take_value(&mut &*entry.key).ok_or(Halt::BadChunk)?;
                        let is_other = self.values.count > 0 && key != self.values.key;
                        if !is_other {
                            self.values.add(key, entry);
                            merge.pop();
                        }
                        is_other
                    }
                };
                if self.values.is_due(is_complete) {
                    self.values.spill(|sequence, page| spills.add(PAGES, sequence, page))?;
                    return Ok(Some(Need::Time));
                } else if !is_complete {
                    continue;
                }
                let size = self.values.count.saturating_add(self.values.combined);
                if self.min_group.is_some_and(|least| size < least) {
                    self.values.clear();
                    continue;
                }
            }
            self.run(state).map_err(|failure| Halt::at_key(failure, &self.values.key))?;
            if let Some(Paused { page: Some(page), .. }) = &self.call
                && let PageSource::Spilled(sequence) = page.source
            {
                return self.load(PAGES, sequence);
            }
        }
        Ok(Some(Need::Time))
    }

    /// Begins the key's call or goes on with it, until it returns or pauses.
    fn run(&mut self, state: &mut TaskState) -> Result<(), Failure> {
        let (mut call, returned) = match self.call.take() {
            None => (Paused::default(), self.begin(u64::from(state.id.stage) ^ state.salt)?),
            Some(mut call) => {
                let page = call.page.take().map(|PagePlace { source, first, count }| {
                    call.loads = call.loads.saturating_add(1);
                    let renews_budget = call.loads / PASSES < self.values.pages();
                    let values = match source {
                        PageSource::Spilled(_) => &self.page,
                        PageSource::Held(part) => &self.values.bytes[part],
                    };
                    Page { first, count, values, renews_budget }
                });
                (call, self.lua.resume(page.unwrap_or_default())?)
            }
        };
        call.has_pushed |= self.lua.emitted().next().is_some();
        let (reducing, outputs) = (&self.values.key[..], &mut state.outputs);
        match &mut self.shuffle {
            Some(shuffle) => for_each_bundle(&self.lua, &mut self.bundle, |bundle| {
                shuffle.pass_on(bundle, reducing, outputs)
            }),
            None if self.min_group.is_some() => {
                for (_, key, value) in self.lua.emitted() {
                    let number = if key == reducing { OWN_KEY } else { UNNAMED };
                    outputs.add(OUTPUT, Entry { number, key, value });
                }
            }
            None => for_each_bundle(&self.lua, &mut self.bundle, |bundle| {
                put_results(bundle, reducing, &mut call.is_named, outputs)
            }),
        }
        match returned {
            Returned::OutputFull => self.call = Some(call),
            Returned::NeedsValue(place) => {
                self.call = Some(Paused { page: self.values.find(place), ..call });
            }
            _ => {
                let name = if self.function == Function::Merge { "merge" } else { "reduce" };
                check_pushed(call.has_pushed, name, returned)?;
                self.values.clear();
            }
        }
        Ok(())
    }

    fn begin(&mut self, seed: u64) -> Result<Returned, Failure> {
        let Values { key, count, size, bytes, .. } = &self.values;
        let fits = [if *size <= self.fitting_bytes { wire::TRUE } else { wire::FALSE }];
        let (form, bytes) = if self.values.pages() > 0 {
            (Form::Paged, &fits[..])
        } else {
            (Form::List, &bytes[..])
        };
        self.lua.call(Call {
            push: Push::Streamed,
            key,
            number: *count as i64,
            record: key_seed(key) ^ seed,
            ..Call::new(self.function, form, bytes)
        })
    }
}

impl Shuffle {
    /// Each key is followed by the one that is being reduced, so that `merge` gets its values in an
    /// order that does not depend on the partitions.
    fn pass_on(&mut self, bundle: Entry<'_>, reducing: &[u8], outputs: &mut Outputs) {
        self.key.clear();
        self.key.extend_from_slice(bundle.key);
        // A chunk has room for little besides the largest record.
        sort_key::put(&mut self.key, reducing);
        self.key.truncate(bundle.key.len() + (256 << 10));
        outputs.add(self.partitioner.of(bundle.key), Entry { key: &self.key, ..bundle });
    }
}

impl Spills<'_> {
    fn add(&mut self, run: u32, sequence: u32, piece: &[u8]) -> Result<(), Halt> {
        let batch = self.is_padded.then(|| padded(Form::List, piece));
        let label = self.task.label(Kind::Spill, run, sequence);
        let chunk = self.key.seal(label, batch.as_deref().unwrap_or(piece));
        let chunk = chunk.or(Err(Halt::BadChunk))?;
        self.outbox.push_back(OutgoingChunk { spill: Some((run, sequence)), chunk });
        Ok(())
    }
}

/// Gives `each` what the call has pushed, as entries that count their values.
fn for_each_bundle(lua: &Lua, bundle: &mut Vec<u8>, mut each: impl FnMut(Entry<'_>)) {
    let (mut pushed, mut number) = (lua.emitted().peekable(), 0);
    while let Some((_, key, value)) = pushed.next() {
        bundle.extend_from_slice(value);
        number += 1;
        let is_joined = |(_, next, value): &(u32, &[u8], &[u8])| {
            *next == key && bundle.len() + value.len() <= BUNDLE_BYTES
        };
        if !pushed.peek().is_some_and(is_joined) {
            each(Entry { number: mem::take(&mut number), key, value: bundle });
            bundle.clear();
        }
    }
}

fn put_results(bundle: Entry<'_>, reducing: &[u8], is_named: &mut bool, outputs: &mut Outputs) {
    let number = if bundle.key == reducing { OWN_KEY } else { OTHER_KEY };
    if number == OTHER_KEY && !mem::replace(is_named, true) {
        outputs.add(OUTPUT, Entry { number: REDUCING, key: reducing, value: &[] });
    }
    outputs.add(OUTPUT, Entry { number, ..bundle });
}

fn too_large() -> Halt {
    let remedy = "define combine(key, values) to shrink them at the mappers";
    Failure::new(Cause::Memory, format!("a partition has too many values to merge; {remedy}"))
        .into()
}
