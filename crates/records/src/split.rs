//! Splits delimited text into cells.
//!
//! `csv-core` reads malformed quoting without complaint: it drops the quotes of
//! `"War Games" Tour`, lets an unclosed quote swallow the rest of the file, and does not see a
//! quote after a space.

use std::ops::Range;

use crate::input::{Input, Step, Wait, count_lines};
use crate::{Error, ErrorKind};

/// As many as a spreadsheet has.
pub(crate) const MAX_COLUMNS: usize = 16_384;
/// The delimiter of a table with one column, whose cells are whole lines.
pub(crate) const NO_DELIMITER: u8 = b'\n';

/// The untyped cells of one row, as places in the row's source text.
#[derive(Default)]
pub(crate) struct Record {
    pub line: u64,
    pub spans: Vec<Span>,
    /// The cells whose escapes had to be removed.
    pub unescaped: String,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: u32,
    end: u32,
    unescaped: bool,
}

impl Span {
    /// `part` must be a slice of `source`.
    #[inline]
    pub fn of(part: &str, source: &str) -> Self {
        let start = part.as_ptr().addr() - source.as_ptr().addr();
        Self { start: start as u32, end: (start + part.len()) as u32, unescaped: false }
    }

    pub fn end(self) -> usize {
        self.end as usize
    }

    /// Its place in the row's source, unless its escapes were removed.
    #[inline(always)]
    pub fn in_source(self) -> Option<Range<usize>> {
        (!self.unescaped).then_some(self.start as usize..self.end as usize)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[inline(always)]
    pub fn within(self, text: &str) -> &str {
        text.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

impl Record {
    /// The cell at `index`, which is empty if there is none.
    #[inline(always)]
    pub fn cell<'a>(&'a self, source: &'a str, index: usize) -> &'a str {
        self.spans.get(index).map_or("", |&span| self.text(source, span))
    }

    #[inline]
    pub fn cells<'a>(&'a self, source: &'a str) -> impl Iterator<Item = &'a str> {
        self.spans.iter().map(move |&span| self.text(source, span))
    }

    #[inline(always)]
    pub fn text<'a>(&'a self, source: &'a str, span: Span) -> &'a str {
        span.within(if span.unescaped { &self.unescaped } else { source })
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        self.spans.iter().all(|span| span.is_empty())
    }

    #[inline]
    pub fn clear(&mut self, line: u64) {
        self.line = line;
        self.spans.clear();
        self.unescaped.clear();
    }

    /// Keeps a copy of a cell that is not a slice of the source.
    pub fn store(&mut self, write: impl FnOnce(&mut String)) -> Span {
        let start = self.unescaped.len() as u32;
        write(&mut self.unescaped);
        Span { start, end: self.unescaped.len() as u32, unescaped: true }
    }

    /// Takes the next row that is not blank. Its source is then [`Input::taken`].
    pub fn read(&mut self, input: &mut Input, delimiter: u8, wait: Wait) -> Result<Step, Error> {
        loop {
            self.clear(input.line());
            if let Some((len, lines)) = self.split(input.rest(), delimiter, input.is_complete())? {
                input.take(len, lines)?;
                if !self.is_blank() {
                    return Ok(Step::Found);
                }
            } else {
                match input.fill(wait)? {
                    Step::Found => {}
                    stop => return Ok(stop),
                }
            }
        }
    }

    /// Splits the row at the start of `text`, and gives its length in bytes and in lines, or
    /// `None` if its end has not arrived.
    #[inline]
    fn split(
        &mut self,
        text: &str,
        delimiter: u8,
        complete: bool,
    ) -> Result<Option<(usize, u64)>, Error> {
        let bytes = text.as_bytes();
        let (mut start, mut lines, mut ends) = (0, 1, CellEnds::new(bytes, 0, delimiter));
        loop {
            let Some(mut end) = ends.next() else { return Ok(None) };
            if is_ordinary(bytes[start]) && (end == start || is_ordinary(bytes[end - 1])) {
                self.spans.push(Span { start: start as u32, end: end as u32, unescaped: false });
            } else {
                let line = self.line + lines - 1;
                let cell = self.unusual_cell(text, start, end, delimiter, complete);
                let Some(cell_end) = cell.map_err(|error| error.at_line(line))? else {
                    return Ok(None);
                };
                if cell_end != end {
                    lines += count_lines(&text[start..cell_end]);
                    (end, ends) = (cell_end, CellEnds::new(bytes, cell_end + 1, delimiter));
                }
            }
            if bytes[end] == b'\n' {
                return Ok(Some((end + 1, lines)));
            }
            if self.spans.len() > MAX_COLUMNS {
                return Err(too_many_columns().at_line(self.line));
            }
            start = end + 1;
        }
    }

    /// Adds a cell that may be padded or quoted, and gives its true end.
    #[inline(never)]
    fn unusual_cell(
        &mut self,
        text: &str,
        start: usize,
        end: usize,
        delimiter: u8,
        complete: bool,
    ) -> Result<Option<usize>, Error> {
        let bare = Span::of(trim(&text[start..end]), text);
        // Exports write ="007" to keep a spreadsheet from dropping the zeros.
        let is_formula = |cell: &str| cell.starts_with("=\"") && cell.matches('"').count() == 2;
        let open = match bare.within(text) {
            cell if cell.starts_with('"') => bare.start as usize + 1,
            cell if cell.ends_with('"') && is_formula(cell) => bare.start as usize + 2,
            _ => {
                self.spans.push(bare);
                return Ok(Some(end));
            }
        };
        let (close, escaped) = closing_quote(text, open);
        let inner = &text[open..close.unwrap_or(text.len())];
        // Most tab-separated files know no quoting. There, a quote that does not wrap one cell is
        // part of the text.
        let lenient = matches!(delimiter, b'\t' | NO_DELIMITER);
        let runs_into_next_row = delimiter == b'\t' && inner.contains('\n') && inner.contains('\t');
        let fault = match close {
            _ if runs_into_next_row => "",
            None if !complete => return Ok(None),
            None => "opens a quote that is never closed",
            Some(close) => {
                let is_end = |byte| byte == delimiter || byte == b'\n';
                let Some(gap) = text[close + 1..].bytes().position(is_end) else { return Ok(None) };
                let end = close + 1 + gap;
                if trim(&text[close + 1..end]).is_empty() {
                    let span = match inner {
                        _ if escaped => self.store(|out| unescape(inner, out)),
                        _ if trim(inner).is_empty() => Span::default(),
                        _ => Span::of(inner, text),
                    };
                    self.spans.push(span);
                    return Ok(Some(end));
                } else if inner.contains('\n') {
                    "opens a quote that is not closed at the end of a cell"
                } else {
                    "goes on after its closing quote"
                }
            }
        };
        if lenient {
            self.spans.push(bare);
            return Ok(Some(end));
        }
        Err(Error::format(format!(
            "cell {} {fault}; put quotes round the whole cell, and write a quote inside it as \"\"",
            self.spans.len() + 1
        )))
    }
}

pub(crate) fn too_many_columns() -> Error {
    Error::new(ErrorKind::Limit, format!("there are more than {MAX_COLUMNS} columns, the limit"))
}

/// The places of delimiters and line ends. Cells are too short for `memchr` to pay, so this looks at
/// 64 bytes at a time.
struct CellEnds<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// A bit for each one that is left in the 64 bytes from `start` on.
    found: u64,
    start: usize,
}

impl<'a> CellEnds<'a> {
    #[inline(always)]
    fn new(bytes: &'a [u8], start: usize, delimiter: u8) -> Self {
        Self { bytes, delimiter, found: find_ends(&bytes[start..], delimiter), start }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.found == 0 {
            self.start += 64;
            self.found = find_ends(self.bytes.get(self.start..)?, self.delimiter);
        }
        let end = self.start + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        Some(end)
    }
}

/// A bit for each delimiter or line end among the first 64 bytes.
#[inline]
fn find_ends(bytes: &[u8], delimiter: u8) -> u64 {
    let mut flags = [0; 64];
    let flag = |(flag, &byte): (&mut u8, &u8)| *flag = u8::from(byte == delimiter || byte == b'\n');
    match bytes.first_chunk::<64>() {
        // With a known length, this becomes a few vector instructions.
        Some(block) => flags.iter_mut().zip(block).for_each(flag),
        None => flags.iter_mut().zip(bytes).for_each(flag),
    }
    // The product gathers the lowest bits of eight bytes in its highest byte.
    let gather =
        |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |found, word| found << 8 | gather(word))
}

/// Whether a cell that starts or ends with this byte is sure to be neither padded nor quoted.
#[inline]
fn is_ordinary(byte: u8) -> bool {
    (b'#'..=b'~').contains(&byte) && byte != b'='
}

/// The first quote from `start` on that is not doubled, and whether a doubled one came before it.
fn closing_quote(text: &str, mut start: usize) -> (Option<usize>, bool) {
    let (bytes, mut escaped) = (text.as_bytes(), false);
    while let Some(at) = memchr::memchr(b'"', &bytes[start..]).map(|at| start + at) {
        if bytes.get(at + 1) != Some(&b'"') {
            return (Some(at), escaped);
        }
        (start, escaped) = (at + 2, true);
    }
    (None, escaped)
}

fn unescape(inner: &str, out: &mut String) {
    for (index, part) in inner.split("\"\"").enumerate() {
        if index > 0 {
            out.push('"');
        }
        out.push_str(part);
    }
}

/// Removes spaces, the two zero-width spaces that come with text copied from web pages, and DOS's
/// end-of-file character.
pub(crate) fn trim(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a'))
}
