//! Converts the cells of one column to values, and words the error for a cell that does not fit.

use crate::date::{self, Orders, ParsedDate};
use crate::error::{Excerpt, flag, type_flag};
use crate::evidence::{Evidence, Sort};
use crate::number::{self, Reading, Spelling};
use crate::row::{Place, Slot};
use crate::shape::{Numeral, Shape, boolean, is_no_value};
use crate::split::trim;
use crate::{Column, ColumnType, DateOrder, DecimalMark, Error, ErrorKind, Options};

/// How a column writes numbers and dates, as far as is known. The first cell that shows a decimal
/// mark or a date order fixes it for the rest.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rule {
    /// An option set the column's type.
    pub forced: bool,
    pub mark: Option<DecimalMark>,
    pub orders: Orders,
    /// Some cell was written as only a number is, so no later one is taken for an identifier.
    pub has_quantities: bool,
    /// While a column is text on the strength of one word, how many more cells are checked. The
    /// word itself may be one of them.
    pub unproven: u8,
}

/// The decimal marks and date orders seen anywhere in the file. They settle a column whose own
/// cells are all ambiguous.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FileConventions {
    /// Semicolons go with decimal commas, so `1.234` may well be over a thousand.
    semicolons: bool,
    points: bool,
    commas: bool,
    orders: Orders,
}

impl FileConventions {
    pub fn new(delimiter: u8) -> Self {
        Self { semicolons: delimiter == b';', points: false, commas: false, orders: Orders::NONE }
    }

    pub fn learn(&mut self, rule: &Rule) {
        self.points |= rule.mark == Some(DecimalMark::Point);
        self.commas |= rule.mark == Some(DecimalMark::Comma);
        if rule.orders.is_settled() {
            self.orders = self.orders.or(rule.orders);
        }
    }

    /// The mark under which to read `1,234` or `1.234`, if the file leaves no real doubt.
    fn mark_for(&self, cell: &str) -> Option<DecimalMark> {
        let as_programs_write = !self.semicolons && cell.contains('.');
        match (self.points, self.commas) {
            (true, false) if !self.semicolons || cell.contains('.') => Some(DecimalMark::Point),
            (false, true) if !as_programs_write => Some(DecimalMark::Comma),
            (_, false) if as_programs_write => Some(DecimalMark::Point),
            (_, false) if !self.semicolons && cell.contains(['$', '£']) => {
                Some(DecimalMark::Point)
            }
            _ => None,
        }
    }
}

impl Rule {
    pub fn new(column: &Column, options: &Options) -> Self {
        let orders = options.date_order.map_or(Orders::ANY, Orders::only);
        let forced = column.kind.is_some();
        Self { forced, mark: options.decimal, orders, has_quantities: false, unproven: 0 }
    }

    /// Whether every cell that is not empty is text, whatever it holds.
    #[inline(always)]
    pub fn takes_any_text(&self, column: &Column) -> bool {
        column.kind == Some(ColumnType::Text) && self.unproven == 0
    }

    /// Reads a cell. A plain form that differs from the cell is appended to `out`.
    #[inline(always)]
    pub fn read(
        &mut self,
        cell: &str,
        column: &mut Column,
        conventions: &mut FileConventions,
        out: &mut String,
    ) -> Result<Slot, Error> {
        let as_written = Place::Written { len: cell.len() as u32 };
        match column.kind {
            _ if cell.is_empty() => return Ok(Slot::Missing),
            _ if self.takes_any_text(column) => return Ok(Slot::Text),
            Some(kind @ (ColumnType::Integer | ColumnType::Number)) => {
                let has_points =
                    kind == ColumnType::Number && self.mark == Some(DecimalMark::Point);
                match number::plain(cell) {
                    Some(slot) if has_points || matches!(slot, Slot::Int(_)) => return Ok(slot),
                    _ => {}
                }
            }
            Some(ColumnType::Date) if date::is_iso_day(cell.as_bytes()) => {
                return Ok(Slot::Date(as_written));
            }
            Some(ColumnType::Date) if date::is_iso_time(cell.as_bytes()) => {
                let start = out.len();
                out.extend([&cell[..10], "T", &cell[11..]]);
                return Ok(Slot::Date(Place::tail(out, start)));
            }
            _ => {}
        }
        self.read_unusual(trim(cell), column, conventions, out)
            .map_err(|e| e.in_column(column.name()))
    }

    #[inline(never)]
    fn read_unusual(
        &mut self,
        cell: &str,
        column: &mut Column,
        conventions: &mut FileConventions,
        out: &mut String,
    ) -> Result<Slot, Error> {
        let kind = match column.kind {
            Some(ColumnType::Text) => return self.second_text(cell, column),
            _ if is_no_value(cell) => return Ok(Slot::Missing),
            Some(kind) => kind,
            None => self.first_kind(cell, column)?,
        };
        match *column.kind.insert(kind) {
            ColumnType::Text => Ok(Slot::Text),
            ColumnType::Date => self.date(cell, column, conventions, out),
            ColumnType::Integer | ColumnType::Number => self.number(cell, column, conventions, out),
            ColumnType::Bool => boolean(cell, self.forced)
                .map(Slot::Bool)
                .ok_or_else(|| self.misfit(cell, "is neither true nor false", column)),
        }
    }

    /// The type of a column whose first value is `cell`.
    fn first_kind(&mut self, cell: &str, column: &Column) -> Result<ColumnType, Error> {
        let (mut evidence, mut options) = (Evidence::default(), Options::default());
        evidence.add(Sort::of(cell, &Shape::of(cell)), 0, cell);
        options.decimal = self.mark;
        options.date_order = self.orders.iter().next().filter(|_| self.orders.is_settled());
        (self.has_quantities, self.unproven) =
            (evidence.shows_quantities(), evidence.is_one_word().into());
        Ok(evidence.kind(column.name(), &options)?.unwrap_or(ColumnType::Text))
    }

    /// A slow source may start with a stray word, and go on with the numbers that were meant.
    fn second_text(&mut self, cell: &str, column: &Column) -> Result<Slot, Error> {
        self.unproven -= 1;
        if !matches!(number::plain(cell), Some(Slot::Decimal(..))) {
            return Ok(Slot::Text);
        }
        let message = format!(
            "{} is a number, but the word above it made the column text; pass --missing with that \
             word, or {}",
            Excerpt(cell),
            type_flag(column.name(), "text")
        );
        Err(Error::new(ErrorKind::Type, message))
    }

    fn number(
        &mut self,
        cell: &str,
        column: &mut Column,
        conventions: &mut FileConventions,
        out: &mut String,
    ) -> Result<Slot, Error> {
        if !self.forced && !self.has_quantities {
            match Reading::of(cell).map(|reading| Numeral::of(cell, reading)) {
                Some(Numeral::Phone | Numeral::Parts) => {
                    return Err(identifier(cell, "looks like an identifier", column));
                }
                Some(Numeral::Quantity | Numeral::Decimal) => self.has_quantities = true,
                _ => {}
            }
        }
        if self.mark.is_none() {
            self.mark = match Reading::of(cell) {
                Some(Reading::Only(mark, _)) => Some(mark),
                Some(Reading::Either(_)) => {
                    Some(conventions.mark_for(cell).ok_or_else(|| ambiguous_number(cell, column))?)
                }
                _ => None,
            };
            conventions.learn(self);
        }
        let mark = self.mark.unwrap_or(DecimalMark::Point);
        let Some(spelling) = Spelling::parse(cell, mark) else {
            let fault = match (Reading::of(cell), mark) {
                (None, _) => "is not a number",
                (_, DecimalMark::Point) => "is not a number with a decimal point (see --decimal)",
                (_, DecimalMark::Comma) => "is not a number with a decimal comma (see --decimal)",
            };
            return Err(self.misfit(cell, fault, column));
        };
        let start = out.len();
        let slot = spelling.read(out).ok_or_else(|| self.misfit(cell, "is too large", column))?;
        let doubt = match slot {
            _ if self.forced => None,
            _ if spelling.is_zero_padded() => Some("would lose its leading zero as a number"),
            Slot::Decimal(..)
                if spelling.is_whole() && column.kind == Some(ColumnType::Integer) =>
            {
                Some("has more digits than a 64-bit integer")
            }
            _ => None,
        };
        if let Some(doubt) = doubt {
            return Err(identifier(cell, doubt, column));
        }
        if matches!(slot, Slot::Decimal(..)) && column.kind == Some(ColumnType::Integer) {
            if self.forced {
                return number::integer(&out[start..])
                    .ok_or_else(|| self.misfit(cell, "is not a 64-bit integer", column));
            }
            column.kind = Some(ColumnType::Number);
        }
        Ok(slot)
    }

    fn date(
        &mut self,
        cell: &str,
        column: &Column,
        conventions: &mut FileConventions,
        out: &mut String,
    ) -> Result<Slot, Error> {
        let parsed = ParsedDate::parse(cell)
            .or_else(|| ParsedDate::parse_compact(cell))
            .ok_or_else(|| self.misfit(cell, "is not a date", column))?;
        let mut orders = self.orders.and(parsed.orders());
        if orders == Orders::NONE {
            let expected: Vec<_> = self.orders.iter().map(order_word).collect();
            let fault = format!("is not a {} date (see --date-order)", expected.join(" or "));
            return Err(self.misfit(cell, &fault, column));
        }
        let day = match parsed.agreed_day(orders) {
            Some(day) => day,
            None => {
                let doubt = orders;
                let day_first = Orders::only(DateOrder::DayFirst);
                orders =
                    orders.and(if parsed.is_dotted() { day_first } else { conventions.orders });
                parsed
                    .agreed_day(orders)
                    .ok_or_else(|| ambiguous_date(cell, &parsed, doubt, column))?
            }
        };
        self.orders = orders;
        conventions.learn(self);
        let start = out.len();
        parsed.write(day, out);
        Ok(Slot::Date(Place::tail(out, start)))
    }

    #[cold]
    fn misfit(&self, cell: &str, fault: &str, column: &Column) -> Error {
        let as_missing = flag("--missing", cell);
        let (cell, as_text) = (Excerpt(cell), type_flag(column.name(), "text"));
        let kind = column.kind.unwrap_or(ColumnType::Text);
        let origin = if self.forced { "as stated" } else { "going by its other cells" };
        let message = format!(
            "{cell} {fault}, but the column's type is {kind}, {origin}; correct the cell, or pass \
             {as_missing} or {as_text}"
        );
        Error::new(ErrorKind::Type, message)
    }
}

fn identifier(cell: &str, doubt: &str, column: &Column) -> Error {
    let [text, number] = ["text", "number"].map(|kind| type_flag(column.name(), kind));
    Error::new(ErrorKind::Type, format!("{} {doubt}; pass {text} or {number}", Excerpt(cell)))
}

fn order_word(order: DateOrder) -> &'static str {
    match order {
        DateOrder::DayFirst => "dmy",
        DateOrder::MonthFirst => "mdy",
        DateOrder::YearFirst => "ymd",
    }
}

fn ambiguous_number(cell: &str, column: &Column) -> Error {
    let marks = [(DecimalMark::Point, "point"), (DecimalMark::Comma, "comma")];
    let choices = marks.into_iter().filter_map(|(mark, word)| {
        let mut value = String::new();
        Spelling::parse(cell, mark)?.read(&mut value)?;
        Some(format!("--decimal {word} for {value}"))
    });
    ambiguous(cell, choices, column)
}

fn ambiguous_date(cell: &str, parsed: &ParsedDate<'_>, orders: Orders, column: &Column) -> Error {
    let choices = orders.iter().filter_map(|order| {
        Some(format!("--date-order {} for {}", order_word(order), parsed.day(order)?))
    });
    ambiguous(cell, choices, column)
}

fn ambiguous(cell: &str, choices: impl Iterator<Item = String>, column: &Column) -> Error {
    let choices = choices.collect::<Vec<_>>().join(", ");
    let (cell, as_text) = (Excerpt(cell), type_flag(column.name(), "text"));
    Error::new(ErrorKind::Ambiguous, format!("{cell} is ambiguous; pass {choices}, or {as_text}"))
}
