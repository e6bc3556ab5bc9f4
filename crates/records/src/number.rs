//! Reads numbers exactly, in the spellings of programs, spreadsheets and accountants.

use std::ops::Range;

use crate::DecimalMark;
use crate::row::{Place, Slot};

const CURRENCIES: [char; 9] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺', '₪'];
const SPACES: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\u{2009}'];
/// Beyond what a float can hold, and a bound on the zeros that an exponent can add.
const MAX_EXPONENT: i32 = 400;

/// Reads `-123` and `-123.45`, which most cells are. Any other cell needs [`Spelling`].
#[inline(always)]
pub(crate) fn plain(cell: &str) -> Option<Slot> {
    const POWERS: [f64; 16] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let negative = cell.as_bytes().first() == Some(&b'-');
    let bytes = &cell.as_bytes()[usize::from(negative)..];
    let (mut digits, mut point) = (0_i64, bytes.len());
    for (at, &byte) in bytes.iter().enumerate() {
        if byte.is_ascii_digit() {
            digits = digits.wrapping_mul(10).wrapping_add(i64::from(byte - b'0'));
        } else if byte == b'.' && point == bytes.len() {
            point = at;
        } else {
            return None;
        }
    }
    if point == 0 || bytes.len() > 18 || (bytes[0] == b'0' && point > 1) {
        return None;
    }
    let signed = if negative { -digits } else { digits };
    if point == bytes.len() {
        return Some(Slot::Int(signed));
    }
    if bytes.len() > POWERS.len() || (negative && digits == 0) {
        return None;
    }
    let mut len = bytes.len();
    while bytes[len - 1] == b'0' {
        len -= 1;
    }
    len -= usize::from(len == point + 1);
    // Both operands are exact as floats, so the one division rounds correctly.
    let value = signed as f64 / POWERS[bytes.len() - point - 1];
    Some(Slot::Decimal(value, Place::Written { len: (len + usize::from(negative)) as u32 }))
}

/// Reads a cell of up to eight bytes in a row, if [`plain`] would make an integer of it. It takes all
/// digits at once, since a loop over so few spends most of its time on finding its end.
#[inline(always)]
pub(crate) fn short_integer(row: &[u8], cell: Range<usize>) -> Option<i64> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    if !(1..=8).contains(&cell.len()) {
        return None;
    }
    let from = cell.start.min(row.len().checked_sub(8)?);
    let word = u64::from_le_bytes(*row[from..].first_chunk()?) >> (8 * (cell.start - from));
    let sign = usize::from(word as u8 == b'-');
    let (word, len) = ((word >> (8 * sign)) ^ (ONES * u64::from(b'0')), cell.len() - sign);
    // This drops what follows the cell, and leaves zeros before its digits.
    let digits = word.checked_shl(64 - 8 * len as u32)?;
    let others = (digits | digits.wrapping_add(ONES * (128 - 10))) & (ONES << 7);
    if (others != 0) | ((word as u8 == 0) & (len > 1)) {
        return None;
    }
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let value = i64::from((fours.wrapping_mul(10_000) + (fours >> 32)) as u32);
    Some(if sign == 1 { -value } else { value })
}

/// The parts of a number under one decimal mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spelling<'a> {
    negative: bool,
    /// Digits, and any separators between their groups.
    whole: &'a str,
    fraction: Option<&'a str>,
    exponent: Option<i32>,
}

impl<'a> Spelling<'a> {
    pub fn parse(cell: &'a str, mark: DecimalMark) -> Option<Self> {
        let (negative, body) = strip_sign_and_currency(cell)?;
        let (body, exponent) = match body.split_once(['e', 'E']) {
            Some((body, exponent)) => (body, Some(exponent.parse::<i32>().ok()?)),
            None => (body, None),
        };
        let (point, grouping) = match mark {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
        };
        let (whole, fraction) = body.split_once(point).map_or((body, None), |p| (p.0, Some(p.1)));
        let fraction_digits = fraction.unwrap_or_default();
        let valid = (is_digits(whole) || (exponent.is_none() && is_grouped(whole, grouping)))
            && is_digits(fraction_digits)
            && whole.len() + fraction_digits.len() > 0
            && (mark == DecimalMark::Point || fraction != Some(""))
            && exponent.is_none_or(|e| (-MAX_EXPONENT..=MAX_EXPONENT).contains(&e));
        valid.then_some(Self { negative, whole, fraction, exponent })
    }

    /// Whether it starts with a zero that a number would lose, as `00123` and `0E12` do.
    pub fn is_zero_padded(&self) -> bool {
        let lone_zero = self.fraction.is_some() || self.exponent.is_none_or(|e| e <= 0);
        self.whole.starts_with('0') && (self.whole.len() > 1 || !lone_zero)
    }

    pub fn is_whole(&self) -> bool {
        self.fraction.is_none() && self.exponent.is_none()
    }

    /// The value, with its plain text appended to `out`; `None` if no float is near it.
    pub fn read(&self, out: &mut String) -> Option<Slot> {
        let start = out.len();
        self.write(out);
        let text = &out[start..];
        if let Some(slot) = integer(text).filter(|_| self.is_whole()) {
            return Some(slot);
        }
        let value = text.parse::<f64>().ok().filter(|value| value.is_finite())?;
        Some(Slot::Decimal(value, Place::tail(out, start)))
    }

    fn write(&self, out: &mut String) {
        let fraction = self.fraction.unwrap_or_default();
        let digits = || self.whole.bytes().filter(u8::is_ascii_digit).chain(fraction.bytes());
        let count = digits().count();
        let leading = digits().take_while(|&digit| digit == b'0').count();
        if leading == count {
            return out.push('0');
        }
        let significant = count - leading - digits().rev().take_while(|&d| d == b'0').count();
        // How many digits stand before the point, counted from the first significant one.
        let point = (count - fraction.len()) as isize - leading as isize
            + self.exponent.unwrap_or(0) as isize;
        let zeros = |count: isize| std::iter::repeat_n('0', count.max(0) as usize);
        if self.negative {
            out.push('-');
        }
        if point <= 0 {
            out.push_str("0.");
            out.extend(zeros(-point));
        }
        for (index, digit) in digits().skip(leading).take(significant).enumerate() {
            if point > 0 && index as isize == point {
                out.push('.');
            }
            out.push(char::from(digit));
        }
        out.extend(zeros(point - significant as isize));
    }
}

/// Plain digits as an integer, if they fit in 64 bits.
pub(crate) fn integer(text: &str) -> Option<Slot> {
    text.parse().map(Slot::Int).or_else(|_| text.parse().map(Slot::UInt)).ok()
}

/// What a cell says about its file's decimal mark.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Reading<'a> {
    /// `1234`: the same under both.
    Same(Spelling<'a>),
    /// `1,5` or `1,234.5`.
    Only(DecimalMark, Spelling<'a>),
    /// `1,234`: valid under both marks, with different values. This is its reading with a point.
    Either(Spelling<'a>),
}

impl<'a> Reading<'a> {
    pub fn of(cell: &'a str) -> Option<Self> {
        use DecimalMark::{Comma, Point};
        Some(match (Spelling::parse(cell, Point), Spelling::parse(cell, Comma)) {
            (Some(point), Some(comma)) if point == comma => Self::Same(point),
            (Some(point), Some(_)) => Self::Either(point),
            (Some(point), None) => Self::Only(Point, point),
            (None, Some(comma)) => Self::Only(Comma, comma),
            (None, None) => return None,
        })
    }

    pub fn spelling(self) -> Spelling<'a> {
        let (Self::Same(spelling) | Self::Only(_, spelling) | Self::Either(spelling)) = self;
        spelling
    }
}

/// Takes the digits out of `-$5`, `$-5`, `($5)`, `$ (5)` and `−5 €`.
fn strip_sign_and_currency(cell: &str) -> Option<(bool, &str)> {
    let (mut body, mut negative, mut currency) = (cell, None, false);
    loop {
        let bracketed = body.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        if let Some(rest) = body.strip_prefix(['-', '−', '+']).or(bracketed) {
            if negative.replace(!body.starts_with('+')).is_some() {
                return None;
            }
            body = rest;
        } else if let Some(rest) = body.strip_prefix(CURRENCIES).or(body.strip_suffix(CURRENCIES)) {
            if std::mem::replace(&mut currency, true) {
                return None;
            }
            body = rest.trim_matches(SPACES);
        } else {
            return Some((negative == Some(true), body));
        }
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `whole` is in groups of three (`1,234,567`, `1 234`, `1'234`) or in lakhs (`12,34,567`).
fn is_grouped(whole: &str, grouping: char) -> bool {
    let is_separator = |c: &char| *c == grouping || SPACES.contains(c) || matches!(c, '\'' | '’');
    let Some(separator) = whole.chars().find(is_separator) else { return false };
    let mut groups = whole.split(separator);
    let (Some(first), Some(last)) = (groups.next(), groups.next_back()) else { return false };
    let middle = |len| groups.clone().all(|group| group.len() == len);
    whole.split(separator).all(is_digits)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (middle(3) || (separator == ',' && first.len() < 3 && middle(2)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_short_integer_reads_as_any_other_wherever_it_is_in_its_row(
            before in "[0-9,-]{0,9}",
            cell in "-?[0-9]{0,4}[-+./: é]?[0-9]{0,5}",
            after in "[0-9,-]{0,9}",
        ) {
            let row = [&*before, &cell, &after].concat();
            let is_short = cell.len() <= 8 && row.len() >= 8;
            let expected = plain(&cell).filter(|slot| is_short && matches!(slot, Slot::Int(_)));
            let read = short_integer(row.as_bytes(), before.len()..before.len() + cell.len());
            prop_assert_eq!(read.map(Slot::Int), expected);
        }
    }
}
