//! Tells rows of totals from data, since a total that is read as data doubles every sum.

use crate::row::Slot;
use crate::{Error, ErrorKind, TotalRows};

const LABELS: &[&str] = &[
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sub-total",
    "sub total",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "totaal",
    "totale",
    "totalt",
    "total général",
    "合计",
    "合計",
    "Итого",
];
/// These start a label for all rows together, as in `All items`.
const WHOLES: &[&str] = &["all", "alle", "overall", "combined"];
/// The parts of a total are often rounded one by one.
const TOLERANCE: f64 = 0.001;

/// What a row's label says about it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Label {
    Data,
    /// `Overall` or `All items`, which is so often data that only the row's numbers can tell.
    Whole,
    /// `Total sales`, `East Total` or `Sum`, but also `Total Recall`.
    Mention,
    /// `Total`, which is seldom anything else.
    Total,
}

impl Label {
    #[inline(always)]
    pub fn of(cell: &str) -> Self {
        match cell.as_bytes() {
            [b't' | b'T' | b'g' | b'G' | b's' | b'S' | b'*' | 0x80.., _, _, ..]
            | [b'(', b'a' | b'A', b'l' | b'L', b'l' | b'L', ..]
            | [b'a' | b'A', b'l' | b'L', b'l' | b'L', ..]
            | [b'o' | b'O', b'v' | b'V', ..]
            | [b'c' | b'C', b'o' | b'O', b'm' | b'M', b'b' | b'B', ..]
            | [.., b'a' | b'A', b'l' | b'L'] => Self::of_word(cell),
            _ => Self::Data,
        }
    }

    /// Whether the label marks a total in a row that is short, or among numbers or dates.
    #[inline]
    pub fn names_a_total(self) -> bool {
        self >= Self::Mention
    }

    fn of_word(cell: &str) -> Self {
        let cell = cell.trim_matches([':', '*', ' ']);
        let is_total = |word: &str| LABELS.iter().any(|label| label.eq_ignore_ascii_case(word));
        let ends = cell.split_once([' ', ':']).zip(cell.rsplit_once(' '));
        let start = cell.trim_start_matches('(').split([' ', ':', ')']).next().unwrap_or(cell);
        if is_total(cell) {
            Self::Total
        } else if cell.eq_ignore_ascii_case("sum")
            || ends.is_some_and(|((first, _), (_, last))| is_total(first) || is_total(last))
        {
            Self::Mention
        } else if WHOLES.iter().any(|word| word.eq_ignore_ascii_case(start)) {
            Self::Whole
        } else {
            Self::Data
        }
    }
}

/// The sums of the rows so far, with which a row is compared.
pub(crate) struct Totals {
    choice: Option<TotalRows>,
    rows: u64,
    sums: Vec<f64>,
    /// The sums when the last total was met, from which a subtotal counts.
    earlier: Vec<f64>,
    had_unlabelled: bool,
    /// The first row labelled `Total` that was read as data.
    doubtful: Option<u64>,
    /// The latest row, if it is such a one.
    latest: Option<u64>,
}

impl Totals {
    pub fn new(choice: Option<TotalRows>, width: usize) -> Self {
        let sums = vec![0.0; width];
        let choice = if width > 1 { choice } else { Some(TotalRows::Keep) };
        let earlier = sums.clone();
        Self { choice, rows: 0, sums, earlier, had_unlabelled: false, doubtful: None, latest: None }
    }

    #[inline]
    pub fn are_data(&self) -> bool {
        self.choice == Some(TotalRows::Keep)
    }

    /// Whether a row is a total. Any other is added to the sums.
    #[inline]
    pub fn is_total(&mut self, label: Label, slots: &[Slot], line: u64) -> bool {
        let has_numbers = || slots.iter().any(|slot| value(slot).is_some());
        self.latest = None;
        let is_total = match label {
            Label::Total if has_numbers() => {
                self.latest = Some(line);
                self.rows == 0 || self.adds_up(slots).0 > 0
            }
            Label::Total => false,
            Label::Data if slots[0] != Slot::Missing => false,
            Label::Data if std::mem::replace(&mut self.had_unlabelled, true) => false,
            Label::Data if slots.contains(&Slot::Text) => false,
            Label::Data | Label::Whole | Label::Mention => {
                let (sums, numbers) = self.adds_up(slots);
                self.rows > 1 && sums > 0 && 2 * sums >= numbers
            }
        };
        if !is_total {
            self.doubtful = self.doubtful.or(self.latest);
            self.rows += 1;
            for (sum, slot) in self.sums.iter_mut().zip(slots) {
                *sum += value(slot).unwrap_or(0.0);
            }
        }
        is_total
    }

    /// Passes over a total, if the user has said to.
    pub fn skip(&mut self, line: u64) -> Result<(), Error> {
        self.earlier.clone_from(&self.sums);
        self.had_unlabelled = false;
        if self.choice == Some(TotalRows::Skip) { Ok(()) } else { Err(question(line)) }
    }

    /// A last row that is labelled `Total` is one, whatever its numbers.
    pub fn end(&self) -> Result<(), Error> {
        self.latest.map_or(Ok(()), |line| Err(question(line)))
    }

    pub fn notice(&self) -> Option<Error> {
        let message = "this row is labelled as a total, but is not the sum of the rows above, so it \
                       is read as data; pass --totals keep if that is right, or else --totals skip";
        Some(Error::format(message).at_line(self.doubtful?))
    }

    /// How many of a row's numbers are sums of those above, and how many numbers it has. Zeros
    /// show nothing either way.
    fn adds_up(&self, slots: &[Slot]) -> (usize, usize) {
        let (mut sums, mut numbers) = (0, 0);
        for ((slot, sum), earlier) in slots.iter().zip(&self.sums).zip(&self.earlier) {
            let Some(value) = value(slot).filter(|&value| value != 0.0) else { continue };
            let is_near = |sum: f64| (sum - value).abs() <= TOLERANCE * value.abs();
            sums += usize::from(is_near(*sum) || is_near(sum - earlier));
            numbers += 1;
        }
        (sums, numbers)
    }
}

#[inline]
fn value(slot: &Slot) -> Option<f64> {
    match *slot {
        Slot::Int(value) => Some(value as f64),
        Slot::Decimal(value, _) => Some(value),
        _ => None,
    }
}

fn question(line: u64) -> Error {
    let message = "this row looks like a total of other rows; pass --totals skip to leave such rows \
                   out, or --totals keep to read them as data";
    Error::new(ErrorKind::Ambiguous, message).at_line(line)
}
