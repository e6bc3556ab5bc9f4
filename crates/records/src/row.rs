//! A row of typed cells, borrowed from the table's buffers.

use std::fmt;

use crate::column::Column;
use crate::split::{Record, Span};
use crate::writer::without_text_mark;

/// One row of a [`Table`](crate::Table), with a cell for each column.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(crate) columns: &'a [Column],
    pub(crate) source: &'a str,
    pub(crate) record: &'a Record,
    pub(crate) values: &'a Values,
    pub(crate) is_json: bool,
    /// Only CSV and TSV mark text with an apostrophe.
    pub(crate) is_delimited: bool,
}

/// A typed value. It displays in a plain form, and as nothing when missing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    /// An empty cell, a JSON `null`, or a word such as `NA` in a column that is not text.
    Missing,
    /// True or false.
    Bool(bool),
    /// A number written without fraction or exponent.
    Int(i64),
    /// Such a number above [`i64::MAX`].
    UInt(u64),
    /// Any other number.
    Decimal(Decimal<'a>),
    /// `2024-02-01`, or `2024-02-01T13:30:00` with the fraction and zone that the file gives:
    /// `2024-02-01T13:30:00.25Z`, `2024-02-01T13:30:00+01:00`.
    Date(&'a str),
    /// Any other text.
    Text(&'a str),
    /// A JSON object or array, as valid JSON without white space. It may be of any depth.
    Nested(&'a str),
}

/// A cell of a row with its column's name, or a member of a JSON object.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Field<'a> {
    /// The name as this row spells it. No other field of the row has exactly the same.
    pub name: &'a str,
    /// The typed value.
    pub cell: Cell<'a>,
    /// The value as [`Row::written`] gives it.
    pub written: &'a str,
    /// Its place among the table's columns. Only the first 16,384 keys of a JSON file have one.
    pub column: Option<usize>,
}

/// A decimal number, both as a float and exactly.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Decimal<'a> {
    value: f64,
    text: &'a str,
}

impl<'a> Decimal<'a> {
    /// The nearest float, which is always finite.
    #[inline]
    pub fn value(self) -> f64 {
        self.value
    }

    /// The exact value as `-?DIGITS(.DIGITS)?` with no needless zero: `$1,419.50` is `1419.5`,
    /// `45.0` is `45` and `1e-3` is `0.001`.
    pub fn text(self) -> &'a str {
        self.text
    }
}

impl<'a> Row<'a> {
    /// The line on which the row starts, counted from 1 as an editor does. In Parquet, its number.
    #[inline]
    pub fn line(&self) -> u64 {
        self.record.line
    }

    /// The table's columns as of this row. Columns are only ever appended.
    #[inline]
    pub fn columns(&self) -> &'a [Column] {
        self.columns
    }

    /// Whether this is a JSON object, whose keys may differ from those of every other row.
    #[inline]
    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// What the row holds, in its own order. Unlike [`cells`](Self::cells), this spends no time on
    /// the keys that only other rows have.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Field<'a>> + use<'a> {
        let row = *self;
        (0..row.values.slots.len()).map(move |position| {
            let (name, column) = match row.values.members.get(position) {
                Some(member) => (row.record.text(row.source, member.name), member.column),
                None => (row.columns[position].name(), Some(position)),
            };
            Field { name, cell: row.cell_at(position), written: row.written_at(position), column }
        })
    }

    /// The cell of the column at `index`; missing if there is no such column. A JSON object may
    /// spell the key in another case, unless case tells two keys of this table apart.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Cell<'a> {
        self.cell_at(self.position(index, true))
    }

    /// The cells in column order.
    #[inline]
    pub fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'a>> + use<'a> {
        let row = *self;
        (0..row.columns.len()).map(move |index| row.cell_at(row.position(index, false)))
    }

    /// A cell as the file has it, whatever its type, less its quotes, the spaces round it, and the
    /// apostrophe that keeps a spreadsheet from taking it for a formula.
    #[inline]
    pub fn written(&self, index: usize) -> &'a str {
        self.written_at(self.position(index, true))
    }

    /// Where in this row a column's cell is. It is past the end if there is none.
    #[inline(always)]
    fn position(&self, index: usize, in_any_case: bool) -> usize {
        if !self.is_json {
            return index;
        }
        let find = || {
            let (positions, row) = (&self.values.positions, self.values.row);
            positions.get(index)?.own.in_row(row).or_else(|| {
                let family = self.columns[index].family;
                let may_differ = in_any_case && !self.columns[family].is_cased;
                positions[family].family.in_row(row).filter(|_| may_differ)
            })
        };
        find().unwrap_or(usize::MAX)
    }

    #[inline(always)]
    fn cell_at(&self, index: usize) -> Cell<'a> {
        match self.values.slots.get(index).copied().unwrap_or(Slot::Missing) {
            Slot::Missing => Cell::Missing,
            Slot::Bool(value) => Cell::Bool(value),
            Slot::Int(value) => Cell::Int(value),
            Slot::UInt(value) => Cell::UInt(value),
            Slot::Decimal(value, place) => {
                Cell::Decimal(Decimal { value, text: self.plain_form(index, place) })
            }
            Slot::Date(place) => Cell::Date(self.plain_form(index, place)),
            Slot::Text => Cell::Text(self.written_at(index)),
            Slot::Nested => Cell::Nested(self.written_at(index)),
        }
    }

    #[inline(always)]
    fn written_at(&self, index: usize) -> &'a str {
        let cell = self.record.cell(self.source, index);
        if self.is_delimited { without_text_mark(cell) } else { cell }
    }

    #[inline(always)]
    fn plain_form(&self, index: usize, place: Place) -> &'a str {
        match place {
            Place::Written { len } => {
                self.written_at(index).get(..len as usize).unwrap_or_default()
            }
            Place::Rewritten { start, end } => &self.values.rewritten[start as usize..end as usize],
        }
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.fields().map(|field| (field.name, field.cell))).finish()
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.pad(""),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::UInt(value) => value.fmt(f),
            Self::Decimal(number) => f.pad(number.text),
            Self::Date(text) | Self::Text(text) | Self::Nested(text) => f.pad(text),
        }
    }
}

/// The typed cells of the current row. The buffers are reused from row to row.
#[derive(Default)]
pub(crate) struct Values {
    pub slots: Vec<Slot>,
    /// The plain form of the numbers and dates that the file spells another way.
    pub rewritten: String,
    /// The key of each slot, if the row is a JSON object.
    pub members: Vec<Member>,
    /// For each column of a JSON file, where it was last met. Nothing here is cleared between rows,
    /// since that would take time for every key that there has been.
    pub positions: Vec<Positions>,
    /// Counts JSON objects from 1.
    pub row: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub name: Span,
    pub column: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Positions {
    pub own: Position,
    /// On the first of the columns that differ only in case: where any of them was last met.
    pub family: Position,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    pub row: u64,
    pub index: usize,
}

impl Position {
    pub fn in_row(self, row: u64) -> Option<usize> {
        (self.row == row).then_some(self.index)
    }
}

/// A [`Cell`] that borrows nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Slot {
    Missing,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Decimal(f64, Place),
    Date(Place),
    Text,
    Nested,
}

/// Where a cell's plain form is. The limits on rows and columns keep offsets far below 2^32.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Written { len: u32 },
    Rewritten { start: u32, end: u32 },
}

impl Place {
    /// From `start` to the end of `rewritten`.
    pub fn tail(rewritten: &str, start: usize) -> Self {
        Self::Rewritten { start: start as u32, end: rewritten.len() as u32 }
    }
}
