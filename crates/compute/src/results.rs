//! A job's results, sorted by key. What does not fit a few megabytes waits sealed in a temporary file.

use std::{
    fmt,
    io::{BufWriter, Write},
    iter, mem,
};

use cloister_lua::wire;
use cloister_records::{TableFormat, TableWriter};
use cloister_worker_enclave::{
    batch::{Batch, Entry},
    chunk::{JobKey, Kind, TaskId},
    order::{OTHER_KEY, REDUCING, UNNAMED},
    sort_key,
    sorter::{Merge, Next, Run, Unsorted},
};

use crate::{
    Error, Value,
    chunk::{Chunk, ChunkData, Spool},
    encoded::Encoded,
};

/// How much is sorted at a time.
const RUN_BYTES: usize = 4 << 20;
/// This many runs of one size are merged into one. A piece of each then takes as much memory as a run.
const MERGED_RUNS: usize = 128;

/// All that the last step of a job pushed, in the order of the keys. Results under one key are in the
/// order of the keys that were being reduced, and then of their pushes.
///
/// They can be read any number of times, and take little memory however many there are.
pub struct Results {
    key: JobKey,
    /// All runs but the last, which is kept. An entry's value is an encoded key and its next values.
    stored: Vec<StoredRun>,
    kept: Vec<u8>,
}

struct StoredRun {
    pieces: Vec<ChunkData>,
    /// How many times its entries have been merged.
    level: u32,
}

/// A place in the results.
struct Cursor<'a> {
    key: &'a JobKey,
    stored: &'a [StoredRun],
    merge: Merge,
    /// How much of the present entry's values has been read.
    taken: usize,
}

/// Takes the chunks of results, those of one partition in order, and sorts them.
pub(crate) struct Collector {
    results: Results,
    unsorted: Unsorted,
    run_bytes: usize,
    spool: Spool,
    /// How many pieces have been stored.
    pieces: u64,
    /// The sort key of the key that was being reduced.
    reducing: Vec<u8>,
}

impl Collector {
    pub fn new(key: &JobKey) -> Self {
        let results = Results { key: key.clone(), stored: Vec::new(), kept: Vec::new() };
        Self {
            results,
            unsorted: Unsorted::default(),
            run_bytes: RUN_BYTES,
            spool: Spool::on_disk(),
            pieces: 0,
            reducing: Vec::new(),
        }
    }

    pub fn add(&mut self, chunk: &Chunk) -> Result<(), Error> {
        self.add_batch(chunk.open(&self.results.key)?)
    }

    pub fn add_batch(&mut self, mut batch: Batch) -> Result<(), Error> {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        while let Some(entry) = batch.next_entry() {
            key.clear();
            put_sort_key(&mut key, entry.key).ok_or(Error::PROTOCOL)?;
            match entry.number {
                REDUCING => {
                    mem::swap(&mut self.reducing, &mut key);
                    continue;
                }
                OTHER_KEY => {
                    key.push(if self.reducing < key { 0 } else { 2 });
                    key.extend_from_slice(&self.reducing);
                }
                UNNAMED => {
                    key.push(2);
                    Value::decode(entry.value).ok_or(Error::PROTOCOL)?.put_sort_key(&mut key);
                }
                _ => key.push(1),
            }
            value.clear();
            [entry.key, entry.value].into_iter().for_each(|part| value.extend_from_slice(part));
            self.unsorted.add(Entry { number: entry.key.len() as u64, key: &key, value: &value });
            if self.unsorted.size() > self.run_bytes {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<(), Error> {
        let mut run = StoredRun { pieces: self.store()?, level: 0 };
        loop {
            let (stored, level) = (&mut self.results.stored, run.level);
            stored.push(run);
            let first = stored.len().checked_sub(MERGED_RUNS);
            let Some(first) = first.filter(|first| stored[*first].level == level) else {
                return Ok(());
            };
            let runs = stored.split_off(first);
            run = StoredRun { pieces: self.merge(&runs)?, level: level + 1 };
        }
    }

    fn merge(&mut self, runs: &[StoredRun]) -> Result<Vec<ChunkData>, Error> {
        // A file goes with its last run, so runs that end at different times share none.
        self.spool = Spool::on_disk();
        let (key, mut pieces) = (self.results.key.clone(), Vec::new());
        let mut cursor = Cursor::new(&key, runs, Vec::new());
        while cursor.with_entry(|entry| self.unsorted.add(entry))?.is_some() {
            cursor.merge.pop();
            if self.unsorted.size() > self.run_bytes {
                pieces.extend(self.store()?);
            }
        }
        pieces.extend(self.store()?);
        self.spool = Spool::on_disk();
        Ok(pieces)
    }

    /// Sorts the entries that wait, and stores them in pieces.
    fn store(&mut self) -> Result<Vec<ChunkData>, Error> {
        let pieces = self.unsorted.sort(self.run_bytes / MERGED_RUNS);
        let store = |piece: Vec<u8>| {
            self.pieces += 1;
            let task = TaskId { stage: u32::MAX, number: self.pieces, attempt: 0 };
            let sealed = self.results.key.seal(task.label(Kind::Spill, 0, 0), &piece)?;
            let mut data = ChunkData::Memory(sealed.into());
            self.spool.keep(&mut data).map(|()| data)
        };
        pieces.into_iter().map(store).collect()
    }

    pub fn finish(mut self) -> Results {
        Results { kept: self.unsorted.sort(usize::MAX).pop().unwrap_or_default(), ..self.results }
    }
}

impl Results {
    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = Result<(Value, Value), Error>> {
        let mut cursor = self.cursor();
        let decode = |key: Encoded<'_>, value: Encoded<'_>| {
            Value::decode(key.0).zip(Value::decode(value.0)).ok_or(Error::PROTOCOL)
        };
        iter::from_fn(move || cursor.with_next(decode).transpose())
    }

    /// Writes a line of `key<TAB>value` for each. A table is JSON, and in text a tab, newline, return or
    /// backslash is escaped.
    pub fn write_lines(&self, out: impl Write) -> Result<(), Error> {
        self.write(out, |line, key, value| {
            put_field(line, key, b'\t')?;
            put_field(line, value, b'\n')
        })
    }

    /// Writes a line of `{"key":…,"value":…}` for each.
    pub fn write_json(&self, out: impl Write) -> Result<(), Error> {
        self.write(out, |line, key, value| {
            for (start, part) in [(&br#"{"key":"#[..], key), (br#","value":"#, value)] {
                line.extend_from_slice(start);
                serde_json::to_writer(&mut *line, &part).ok()?;
            }
            line.extend_from_slice(b"}\n");
            Some(())
        })
    }

    /// Writes a table with the column `key`, and one for each field of the values, or `value`.
    pub fn write_table(&self, format: TableFormat, out: impl Write + Send) -> Result<(), Error> {
        let (mut table, mut texts) = (TableWriter::new(format)?, Vec::new());
        self.for_each(|key, value| {
            let mut fields = Vec::with_capacity(8);
            // An object with keys such as numbers has fields too, named as in its JSON.
            let renamed = match value.fields(&mut fields) {
                Some(()) => None,
                None => value.with_named_fields(),
            };
            if let Some(renamed) = &renamed {
                fields.clear();
                Encoded(renamed).fields(&mut fields);
            } else if fields.is_empty() {
                fields.push(("value", value));
            }
            // The other formats put their columns in order themselves.
            if format == TableFormat::JsonLines {
                fields.sort_unstable_by_key(|(name, _)| *name);
            }
            texts.resize_with(texts.len().max(fields.len() + 1), String::new);
            let (own, others) = texts.split_at_mut(1);
            let cells =
                fields.iter().zip(others).map(|((name, field), text)| (*name, field.cell(text)));
            Ok(table.push(key.cell(&mut own[0]), cells)?)
        })?;
        Ok(table.finish(out)?)
    }

    fn write(
        &self,
        out: impl Write,
        put: impl Fn(&mut Vec<u8>, Encoded<'_>, Encoded<'_>) -> Option<()>,
    ) -> Result<(), Error> {
        let (mut out, mut line) = (BufWriter::with_capacity(64 << 10, out), Vec::new());
        self.for_each(|key, value| {
            line.clear();
            put(&mut line, key, value).ok_or(Error::PROTOCOL)?;
            out.write_all(&line).map_err(Error::Print)
        })?;
        out.flush().map_err(Error::Print)
    }

    fn for_each(
        &self,
        mut each: impl FnMut(Encoded<'_>, Encoded<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut cursor = self.cursor();
        while cursor.with_next(&mut each)?.is_some() {}
        Ok(())
    }

    fn cursor(&self) -> Cursor<'_> {
        Cursor::new(&self.key, &self.stored, self.kept.clone())
    }
}

impl<'a> Cursor<'a> {
    fn new(key: &'a JobKey, stored: &'a [StoredRun], kept: Vec<u8>) -> Self {
        let runs = stored.iter().map(|run| Run::spilled(run.pieces.len() as u32));
        Self { key, stored, merge: Merge::new(runs.chain([Run::kept(kept)]).collect()), taken: 0 }
    }

    /// Reads the present entry, unless all have been taken.
    #[inline]
    fn with_entry<T>(&mut self, read: impl FnOnce(Entry<'_>) -> T) -> Result<Option<T>, Error> {
        loop {
            match self.merge.peek() {
                Next::End => return Ok(None),
                Next::Entry(entry) => return Ok(Some(read(entry))),
                Next::Load(run, sequence) => {
                    let piece = self.stored[run as usize].pieces[sequence as usize].read()?;
                    self.merge.supply(self.key.open(&piece)?.1);
                }
            }
        }
    }

    /// Reads the next key and value, and moves past them.
    #[inline]
    fn with_next<T>(
        &mut self,
        read: impl FnOnce(Encoded<'_>, Encoded<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let mut taken = self.taken;
        let outcome = self.with_entry(|entry| {
            let (key, values) = entry.value.split_at(entry.number as usize);
            let mut rest = &values[mem::take(&mut taken)..];
            let value = wire::take_value(&mut rest).ok_or(Error::PROTOCOL)?;
            taken = if rest.is_empty() { 0 } else { values.len() - rest.len() };
            read(Encoded(key), Encoded(value))
        })?;
        self.taken = taken;
        if taken == 0 {
            self.merge.pop();
        }
        outcome.transpose()
    }
}

impl fmt::Debug for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").finish_non_exhaustive()
    }
}

#[inline]
fn put_sort_key(to: &mut Vec<u8>, key: &[u8]) -> Option<()> {
    match key.first() {
        Some(&wire::JSON) => Value::decode(key)?.put_sort_key(to),
        _ => sort_key::put(to, key)?,
    }
    Some(())
}

fn put_field(line: &mut Vec<u8>, value: Encoded<'_>, end: u8) -> Option<()> {
    match (value.text(), value.0.first()) {
        (Some(text), _) => text.iter().for_each(|byte| match byte {
            b'\t' | b'\n' | b'\r' | b'\\' => line.extend(byte.escape_ascii()),
            _ => line.push(*byte),
        }),
        // JSON writes some floats differently.
        (_, Some(&wire::FLOAT)) => write!(line, "{}", Value::decode(value.0)?).ok()?,
        _ => serde_json::to_writer(&mut *line, &value).ok()?,
    }
    line.push(end);
    Some(())
}

#[cfg(test)]
mod tests {
    use cloister_lua::Form;
    use cloister_worker_enclave::{batch, order::OWN_KEY};

    use super::*;

    #[test]
    fn results_keep_their_order_in_few_runs_however_many_there_are() {
        let key = JobKey { job: [0; 16], key: cloister_seal::Key::generate().unwrap() };
        // Each entry is then a run.
        let mut collector = Collector { run_bytes: 0, ..Collector::new(&key) };
        let (mut bytes, mut expected) = (batch::begin(Form::Encoded, &[]), Vec::new());
        for n in 0..(MERGED_RUNS * MERGED_RUNS + 2 * MERGED_RUNS + 3) as i64 {
            let (key, values) = (Value::from(n * 7919 % 101), [2 * n, 2 * n + 1].map(Value::from));
            let value = &values.each_ref().map(Value::encode).concat();
            Entry { number: OWN_KEY, key: &key.encode(), value }.put(&mut bytes);
            expected.extend(values.map(|value| (key.clone(), value)));
        }
        collector.add_batch(Batch::open(bytes).unwrap()).unwrap();
        let results = collector.finish();
        assert!(results.stored.iter().map(|run| run.level).eq([2, 1, 1, 0, 0, 0]));
        expected.sort_by(|a, b| a.0.cmp(&b.0));
        assert!(results.iter().map(Result::unwrap).eq(expected));
    }
}
