//! Writes CSV in which text stays text in a spreadsheet, and reads back unchanged.

use std::io::{self, Write};

use serde_json::Value;

/// Writes rows as CSV.
///
/// A spreadsheet runs a cell that begins with `=`, `+`, `-` or `@` as a formula, so such text gets
/// an apostrophe in front. [`Table`](crate::Table) takes it off again. Numbers stay as they are.
///
/// ```
/// use serde_json::json;
///
/// let mut csv = Vec::new();
/// let mut writer = cloister_records::CsvWriter::new(&mut csv, &["meter", "wh"])?;
/// writer.write_row([&json!("=1+1"), &json!(-5)])?;
/// assert_eq!(csv, b"meter,wh\n'=1+1,-5\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct CsvWriter<W> {
    out: W,
}

impl<W: Write> CsvWriter<W> {
    /// Writes the header. Nothing is buffered here, so give it a buffered writer.
    pub fn new(out: W, columns: &[&str]) -> io::Result<Self> {
        let mut writer = Self { out };
        writer.write_row(&columns.iter().copied().map(Value::from).collect::<Vec<_>>())?;
        Ok(writer)
    }

    /// Writes one row. `null` is an empty cell, and an array or object is the text of its JSON.
    pub fn write_row<'a>(&mut self, cells: impl IntoIterator<Item = &'a Value>) -> io::Result<()> {
        for (index, cell) in cells.into_iter().enumerate() {
            if index > 0 {
                self.out.write_all(b",")?;
            }
            match cell {
                Value::Null => {}
                Value::Bool(_) | Value::Number(_) => write!(self.out, "{cell}")?,
                Value::String(text) => write_text(&mut self.out, text)?,
                Value::Array(_) | Value::Object(_) => write_text(&mut self.out, &cell.to_string())?,
            }
        }
        self.out.write_all(b"\n")
    }
}

pub(crate) fn write_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    let mark = if needs_text_mark(text) { "'" } else { "" };
    // Some spreadsheets split cells at semicolons or tabs, and readers trim what is not quoted.
    let is_special = |byte| matches!(byte, b',' | b';' | b'\t' | b'"' | b'\n' | b'\r');
    if text.bytes().any(is_special) || text.trim().len() < text.len() {
        write!(out, "\"{mark}{}\"", text.replace('"', "\"\""))
    } else {
        out.write_all(mark.as_bytes())?;
        out.write_all(text.as_bytes())
    }
}

/// A cell without the apostrophe that [`CsvWriter`] puts before text that looks like a formula.
///
/// ```
/// assert_eq!(cloister_records::without_text_mark("'=1+1"), "=1+1");
/// assert_eq!(cloister_records::without_text_mark("'t Zandt"), "'t Zandt");
/// ```
#[inline(always)]
pub fn without_text_mark(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_text_mark(text)).unwrap_or(cell)
}

/// Text that only looks marked is marked too, so that reading takes off none of its own apostrophes.
fn needs_text_mark(text: &str) -> bool {
    // East Asian spreadsheets also take the full-width forms.
    text.trim_start_matches('\'')
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}
