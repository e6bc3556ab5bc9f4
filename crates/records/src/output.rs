//! Writes the results of a job as a table, whose columns are known only after the last row.

mod cell;
mod csv;
mod parquet;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

pub use self::cell::OutputCell;
use self::parquet::Kind;
use crate::split::{MAX_COLUMNS, too_many_columns};
use crate::{CsvWriter, Error, ErrorKind};

const BUFFER_BYTES: usize = 64 << 10;
const KEY: &str = "key";

/// A format in which a table can be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableFormat {
    /// As [`CsvWriter`] writes it.
    Csv,
    /// One object a line.
    JsonLines,
    /// Compressed with snappy. A column of nested or mixed values has Parquet's type JSON.
    Parquet,
}

impl TableFormat {
    /// The format that a file's name ends in, in any case.
    pub fn of(path: &Path) -> Result<Self, Error> {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        match ending.to_str() {
            Some("csv") => Ok(Self::Csv),
            Some("jsonl" | "ndjson") => Ok(Self::JsonLines),
            Some("parquet") => Ok(Self::Parquet),
            _ => {
                let message = "the name must end in .csv, .jsonl or .parquet";
                Err(Error::new(ErrorKind::Options, message).in_file(&path.display().to_string()))
            }
        }
    }
}

/// Collects results, and writes them as a table.
///
/// The first column is `key`, and the fields follow in alphabetical order. A field that is itself
/// called `key` becomes `value.key`. The rows wait in a temporary file, not in memory.
///
/// ```
/// use cloister_records::OutputCell::{Bool, Int, Text};
/// use cloister_records::{TableFormat, TableWriter};
///
/// let (mut table, mut csv) = (TableWriter::new(TableFormat::Csv)?, Vec::new());
/// table.push(Text("AA"), [("miles", Int(1089))])?;
/// table.push(Text("UA"), [("miles", Int(1400)), ("late", Bool(true))])?;
/// table.finish(&mut csv)?;
/// assert_eq!(csv, b"key,late,miles\nAA,,1089\nUA,true,1400\n");
/// # Ok::<(), cloister_records::Error>(())
/// ```
pub struct TableWriter {
    format: TableFormat,
    /// Lines of JSON or CSV. For Parquet, each row's length, and its cells after their columns.
    rows: BufWriter<File>,
    row: Vec<u8>,
    csv: csv::Lines,
    /// In the order of their first use, which begins with the key.
    columns: Vec<Column>,
    by_name: BTreeMap<String, usize>,
    /// Where each cell of the last row went. Most rows repeat their fields in order.
    last_columns: Vec<usize>,
    count: u64,
}

struct Column {
    name: String,
    kind: Kind,
    last_row: u64,
}

impl TableWriter {
    /// Makes the temporary file, which has no name and goes with this value.
    pub fn new(format: TableFormat) -> Result<Self, Error> {
        let rows = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile().map_err(no_space)?);
        let (row, csv, columns, by_name, last_columns) = Default::default();
        let mut table = Self { format, rows, row, csv, columns, by_name, last_columns, count: 0 };
        table.column(0, KEY)?;
        Ok(table)
    }

    /// Adds a row. A result that has no fields is given as the one field `value`.
    pub fn push<'a>(
        &mut self,
        key: OutputCell<'a>,
        fields: impl IntoIterator<Item = (&'a str, OutputCell<'a>)>,
    ) -> Result<(), Error> {
        let renamed = |(name, cell)| (if name == KEY { "value.key" } else { name }, cell);
        let cells = [(KEY, key)].into_iter().chain(fields.into_iter().map(renamed)).enumerate();
        self.row.clear();
        self.count += 1;
        if self.format == TableFormat::JsonLines {
            for (position, (name, cell)) in cells {
                self.row.push(if position == 0 { b'{' } else { b',' });
                OutputCell::Text(name).write_json(&mut self.row);
                self.row.push(b':');
                cell.write_json(&mut self.row);
            }
            self.row.extend(b"}\n");
        } else {
            for (position, (name, cell)) in cells {
                let index = self.column(position, name)?;
                let column = &mut self.columns[index];
                if std::mem::replace(&mut column.last_row, self.count) == self.count {
                    let error = Error::format("a result has this field twice; rename one");
                    return Err(error.in_column(name).in_file("the results"));
                }
                if self.format == TableFormat::Csv {
                    self.csv.set(index, cell);
                } else {
                    column.kind.add(cell);
                    self.row.extend((index as u16).to_le_bytes());
                    cell.encode(&mut self.row);
                }
            }
            if self.format == TableFormat::Csv {
                self.csv.end_row(&mut self.row, || order_of(&self.by_name));
            } else {
                self.rows.write_all(&self.row.len().to_le_bytes()).map_err(no_space)?;
            }
        }
        self.rows.write_all(&self.row).map_err(no_space)
    }

    #[inline]
    fn column(&mut self, position: usize, name: &str) -> Result<usize, Error> {
        match self.last_columns.get(position) {
            Some(&index) if self.columns[index].name == name => Ok(index),
            _ => self.other_column(position, name),
        }
    }

    fn other_column(&mut self, position: usize, name: &str) -> Result<usize, Error> {
        if !self.by_name.contains_key(name) {
            if self.columns.len() == MAX_COLUMNS {
                return Err(too_many_columns().in_file("the results"));
            }
            self.by_name.insert(name.into(), self.columns.len());
            self.columns.push(Column { name: name.into(), kind: Kind::Null, last_row: 0 });
        }
        self.last_columns.resize(self.last_columns.len().max(position + 1), 0);
        self.last_columns[position] = self.by_name[name];
        Ok(self.last_columns[position])
    }

    /// Writes the table. With no rows, its columns are `key` and `value`.
    pub fn finish(mut self, out: impl Write + Send) -> Result<(), Error> {
        if self.count == 0 {
            self.column(1, "value")?;
        }
        let mut rows = self.rows.into_inner().map_err(|error| no_space(error.into_error()))?;
        rows.rewind().map_err(no_space)?;
        let order = order_of(&self.by_name);
        let columns = order.iter().map(|&index| &self.columns[index]);
        let (names, kinds): (Vec<_>, Vec<_>) = columns.map(|of| (&*of.name, of.kind)).unzip();
        let mut rows = BufReader::with_capacity(BUFFER_BYTES, rows);
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        let write = || {
            match self.format {
                TableFormat::JsonLines => drop(io::copy(&mut rows, &mut out)?),
                TableFormat::Csv => {
                    CsvWriter::new(&mut out, &names)?;
                    self.csv.copy(rows, &mut out)?;
                }
                TableFormat::Parquet => {
                    let mut parquet = parquet::Writer::new(&mut out, &names, &kinds)?;
                    for_each_cell(rows, &order, |place, cell| parquet.write(place, cell))?;
                    parquet.finish()?;
                }
            }
            out.flush()
        };
        write()
            .map_err(|error| Error::new(ErrorKind::Io, format!("cannot write the table: {error}")))
    }
}

/// The columns from left to right.
fn order_of(by_name: &BTreeMap<String, usize>) -> Vec<usize> {
    [0].into_iter().chain(by_name.values().copied().filter(|&index| index > 0)).collect()
}

/// Gives the cells of each row for the columns in `order`, with their places in it.
fn for_each_cell(
    mut rows: impl BufRead,
    order: &[usize],
    mut take: impl FnMut(usize, OutputCell<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut row, mut length, mut starts) = (Vec::new(), [0; _], vec![None; order.len()]);
    while !rows.fill_buf()?.is_empty() {
        rows.read_exact(&mut length)?;
        row.resize(usize::from_le_bytes(length), 0);
        rows.read_exact(&mut row)?;
        let mut rest = &row[..];
        while let Some((index, after)) = rest.split_first_chunk() {
            starts[usize::from(u16::from_le_bytes(*index))] = Some(row.len() - after.len());
            rest = OutputCell::skip(after)?;
        }
        for (place, &index) in order.iter().enumerate() {
            let cell = starts[index].take().map(|start| OutputCell::decode(&row[start..]));
            take(place, cell.unwrap_or(Ok(OutputCell::Null))?)?;
        }
    }
    Ok(())
}

fn no_space(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    let message = format!(
        "cannot keep the results in {}: {error}; set TMPDIR to a folder with more room",
        folder.display()
    );
    Error::new(ErrorKind::Io, message)
}

impl fmt::Debug for TableWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableWriter").field("format", &self.format).finish_non_exhaustive()
    }
}
