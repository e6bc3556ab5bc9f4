//! Encodes the rows of tables as Lua's values.

use std::collections::HashMap;

use cloister_lua::{Form, wire};
use cloister_records::{Cell, Row};
use cloister_worker_enclave::rows::{Origin, Unfit, put_bool, put_json};

use crate::Limit;

/// How the rows of one table are sent.
pub enum Layout {
    /// The names go once, at the start of each batch.
    Cells,
    /// Each row has its names, and a key that was `null` has the value nil.
    Json,
    /// Each row has its names. A missing cell has the value nil where this says that another column
    /// differs only in case, so that the other is not found in its place.
    Rivals(Vec<bool>),
}

impl Layout {
    pub fn of(row: &Row<'_>) -> Self {
        match Self::with_names(row) {
            Self::Rivals(has_rival) if !has_rival.contains(&true) => Self::Cells,
            layout => layout,
        }
    }

    /// A layout whose rows need no header.
    pub fn with_names(row: &Row<'_>) -> Self {
        if row.is_json() {
            return Self::Json;
        }
        let mut counts = HashMap::<_, usize>::new();
        row.fields().for_each(|field| *counts.entry(field.name.to_lowercase()).or_default() += 1);
        Self::Rivals(row.fields().map(|field| counts[&field.name.to_lowercase()] > 1).collect())
    }

    /// The form and the header of a batch of such rows.
    pub fn start(&self, row: &Row<'_>) -> (Form, Vec<u8>) {
        let mut header = Vec::new();
        let Self::Cells = self else { return (Form::Encoded, header) };
        wire::put_number(&mut header, row.fields().len() as u64);
        row.fields().for_each(|field| wire::put_text(&mut header, field.name.as_bytes()));
        (Form::Cells, header)
    }

    /// Appends a row of the table that errors call `input`.
    #[inline]
    pub fn put(&self, to: &mut Vec<u8>, row: &Row<'_>, input: &str) -> Result<(), Limit> {
        self.put_cells(to, row).map_err(|(column, unfit)| {
            let (input, line, column) = (input.into(), row.line(), column.into());
            match unfit {
                Unfit::Integer(cell) => Limit::Integer { input, line, column, cell },
                Unfit::Depth => Limit::Depth { input, line, column },
            }
        })
    }

    /// An error has the name of the column.
    #[inline(never)]
    fn put_cells<'a>(&self, to: &mut Vec<u8>, row: &Row<'a>) -> Result<(), (&'a str, Unfit)> {
        if let Self::Cells = self {
            for (index, column) in row.columns().iter().enumerate() {
                put_cell(to, row.get(index)).map_err(|unfit| (column.name(), unfit))?;
            }
            return Ok(());
        }
        let is_sent = |at: usize, cell| match self {
            Self::Rivals(has_rival) => cell != Cell::Missing || has_rival[at],
            _ => true,
        };
        let count = match self {
            Self::Json => row.fields().len(),
            _ => row.fields().enumerate().filter(|(at, field)| is_sent(*at, field.cell)).count(),
        };
        wire::put_table(to, if row.is_json() { wire::ROW } else { wire::RECORD }, 0, count);
        for (_, field) in row.fields().enumerate().filter(|(at, field)| is_sent(*at, field.cell)) {
            wire::put_text(to, field.name.as_bytes());
            put_cell(to, field.cell).map_err(|unfit| (field.name, unfit))?;
        }
        Ok(())
    }
}

#[inline(always)]
fn put_cell(to: &mut Vec<u8>, cell: Cell<'_>) -> Result<(), Unfit> {
    match cell {
        Cell::Missing => to.push(wire::NIL),
        Cell::Bool(truth) => put_bool(to, truth),
        Cell::Int(n) => wire::put_integer(to, n),
        Cell::UInt(n) => return Err(Unfit::Integer(n.to_string())),
        Cell::Decimal(number) => wire::put_float(to, number.value()),
        Cell::Date(text) | Cell::Text(text) => wire::put_text(to, text.as_bytes()),
        Cell::Nested(json) => return put_json(to, json, Origin::Table, 1),
    }
    Ok(())
}
