//! Makes lines of CSV before all columns are known, and widens the early ones afterwards.

use std::io::{self, BufRead, Write};
use std::mem;
use std::ops::Range;

use super::OutputCell;

/// Each line has a cell for each column that was known when it was made.
#[derive(Default)]
pub struct Lines {
    /// The text of the present row's cells, and where each column has its own.
    cells: Vec<u8>,
    places: Vec<Range<usize>>,
    /// The columns of the latest line, from left to right.
    order: Vec<usize>,
    /// The lines so far: how many in a row, and how many columns they have.
    parts: Vec<(u64, usize)>,
}

impl Lines {
    /// Gives the present row its cell in a column.
    #[inline]
    pub fn set(&mut self, column: usize, cell: OutputCell<'_>) {
        let start = self.cells.len();
        // Writing to a vector cannot fail.
        _ = cell.write_csv(&mut self.cells);
        if column >= self.places.len() {
            self.places.resize(column + 1, 0..0);
        }
        self.places[column] = start..self.cells.len();
    }

    /// Appends the row as a line. `order` is asked only if the row has a new column.
    #[inline]
    pub fn end_row(&mut self, line: &mut Vec<u8>, order: impl FnOnce() -> Vec<usize>) {
        match self.parts.last_mut() {
            Some((lines, columns)) if *columns == self.places.len() => *lines += 1,
            _ => {
                self.order = order();
                self.places.resize(self.order.len(), 0..0);
                self.parts.push((1, self.places.len()));
            }
        }
        for &column in &self.order {
            line.extend_from_slice(&self.cells[mem::take(&mut self.places[column])]);
            line.push(b',');
        }
        line.pop();
        line.push(b'\n');
        self.cells.clear();
    }

    /// Copies all lines, with empty cells for the columns that came after them.
    pub fn copy(&self, mut lines: impl BufRead, out: &mut impl Write) -> io::Result<()> {
        let mut line = Vec::new();
        for &(count, columns) in self.parts.iter().filter(|part| part.1 < self.order.len()) {
            for _ in 0..count {
                line.clear();
                let (mut quotes, mut seen) = (0, 0);
                while lines.read_until(b'\n', &mut line)? > 0 {
                    quotes += memchr::memchr_iter(b'"', &line[seen..]).count();
                    seen = line.len();
                    if quotes % 2 == 0 {
                        break;
                    }
                }
                line.pop();
                let mut is_quoted = false;
                let mut cells = line.split(|byte| {
                    is_quoted ^= *byte == b'"';
                    *byte == b',' && !is_quoted
                });
                for (place, &column) in self.order.iter().enumerate() {
                    if column < columns {
                        out.write_all(cells.next().unwrap_or_default())?;
                    }
                    out.write_all(if place + 1 == self.order.len() { b"\n" } else { b"," })?;
                }
            }
        }
        io::copy(&mut lines, out).map(drop)
    }
}
