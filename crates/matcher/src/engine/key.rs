//! Keys: values squeezed into 48 bits without ever putting two of one kind in the wrong order.
//!
//! An even key stands for exactly one value. An odd key stands for all the values between its neighbours,
//! so only a tie on an odd key needs the values themselves.

use crate::scalar::{Kind, Number, Scalar};
use crate::time::{Instant, PICOS};

pub(super) const BITS: u32 = 48;
/// Above the key of every value.
pub(super) const MAX: u64 = (1 << BITS) - 1;

/// The tagged key of a missing value, which is of no kind. It is even, since it leaves no doubt.
pub(super) const MISSING: u64 = u64::MAX - 1;
/// The tagged key of an attribute that may have several values, which is of no kind either.
pub(super) const SEVERAL: u64 = u64::MAX;

/// A key with its kind in the bits above it.
#[inline]
pub(super) fn tagged(kind: Kind, key: u64) -> u64 {
    (kind as u64) << BITS | key
}

#[inline]
pub(super) fn of(value: Scalar<'_>) -> u64 {
    match value {
        Scalar::Number(number) => of_number(number),
        Scalar::Text(text) => of_text(text),
        Scalar::Time(Instant { seconds, picos }) => {
            const STEP: u64 = PICOS / 256;
            seconds << 9 | (picos / STEP) << 1 | u64::from(picos % STEP != 0)
        }
        Scalar::Bool(truth) => 2 * u64::from(truth),
    }
}

/// The numbers that share their top bits have four keys. The even ones are for the first of them, and for
/// the one with four decimal places: prices and readings often equal a limit, and few are round in binary.
#[inline(always)]
pub(super) fn of_number(Number { nearest, rest }: Number) -> u64 {
    const SHIFT: u32 = 64 - BITS + 2;
    const ZERO: u64 = 1 << 63;
    /// Adding this to a smaller float rounds away its fraction.
    const WHOLE: f64 = (1_u64 << 52) as f64;
    // The sign is hard to predict, so this negates without a branch.
    let sign = (nearest >> 63).wrapping_sub(1);
    let signed = |word: u64| (word ^ sign).wrapping_sub(sign);
    let size = signed(nearest ^ ZERO) - u64::from((signed(rest as u64) as i64) < 0);
    let (first, mut key) = (size >> SHIFT << SHIFT, size >> SHIFT << 2);
    if size != first || rest != 0 {
        // Any number that depends on `first` alone would keep the order, so rounding does no harm.
        let decimal = ((f64::from_bits(first) * 1e4 + WHOLE - WHOLE) / 1e4).to_bits();
        key += 1 + u64::from(size >= decimal) + u64::from(size + u64::from(rest != 0) > decimal);
    }
    (ZERO >> (64 - BITS)).wrapping_add(signed(key))
}

/// The top bits of `word`, made odd if anything is lost or there is `more` beyond it.
#[inline]
fn shorten(word: u64, more: bool) -> u64 {
    word >> (64 - BITS) | u64::from(more || word << BITS != 0)
}

/// Ranges of text are mostly of codes and starts of dates, so digits and their punctuation get four bits each and a whole date
/// fits. Codes rise with the bytes, none starts another, and none is all zeros like the padding.
#[inline]
fn of_text(text: &[u8]) -> u64 {
    let (mut word, mut used) = (0, 0);
    for &byte in text {
        if used >= BITS {
            return shorten(word, true);
        }
        let (code, width) = match byte {
            ..b'-' => (u64::from(byte) + 1, 10),
            b'-'..=b':' => (u64::from(byte - b'-') + 1, 4),
            _ => (0xf00 | u64::from(byte), 12),
        };
        used += width;
        word |= code << (64 - used);
    }
    shorten(word, false)
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn keys_of_numbers_keep_their_order_and_those_of_prices_are_even_and_unique() {
        let prices = (-30_000..30_000).map(|n| f64::from(n * 37) / 100.0);
        let mut numbers = Vec::new();
        for x in prices.clone().chain([1e-300, 0.00005, 1e15, -1e300, f64::MAX, f64::MIN]) {
            let near = [x, x.next_up(), x.next_down(), x * (1.0 + 2e-11), x * (1.0 - 2e-11)];
            numbers.extend(near.into_iter().filter(|x| x.is_finite()).map(Number::float));
        }
        for n in -3..3 {
            numbers.extend([1 << 60, -1 << 60, 10_i128.pow(18)].map(|big| Number::wide(big + n)));
        }
        numbers.sort();
        numbers.dedup();
        for (at, &[a, b]) in numbers.array_windows().enumerate() {
            let (low, high) = (of_number(a), of_number(b));
            assert!(high < MAX && (low < high || low == high && low % 2 == 1), "number {at}");
        }
        prices.for_each(|x| assert_eq!(of_number(Number::float(x)) % 2, 0, "{x}"));
    }

    #[test]
    fn keys_of_text_keep_its_order_and_even_ones_are_unique() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes = b"\0\0\x01,--0::;\x80\xf4";
        let mut text = || (0..rng.usize(..14)).map(|_| bytes[rng.usize(..bytes.len())]).collect();
        let mut texts: Vec<Vec<u8>> = (0..100_000).map(|_| text()).collect();
        texts.sort();
        texts.dedup();
        for [a, b] in texts.array_windows() {
            let (low, high) = (of_text(a), of_text(b));
            assert!(high < MAX && (low < high || low == high && low % 2 == 1), "{a:?} and {b:?}");
        }
        assert_eq!(of_text(b"2018-02-07") % 2, 0);
    }
}
