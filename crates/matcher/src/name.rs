//! Compares and hashes the names of attributes, with and without regard to case.

use alloc::string::String;

/// The lower case of a letter, unless that would change its length in UTF-8. So names of different
/// lengths always differ, and only ASCII folds to ASCII.
fn fold_char(c: char) -> char {
    let mut lower = c.to_lowercase();
    match (lower.next(), lower.next()) {
        (Some('ς'), _) => 'σ',
        (Some(lower), None) if lower.len_utf8() == c.len_utf8() => lower,
        _ => c,
    }
}

fn folded_chars(name: &[u8]) -> impl Iterator<Item = char> {
    str::from_utf8(name).unwrap_or_default().chars().map(fold_char)
}

/// Appends the spelling that all cases of `name` share.
pub(crate) fn fold(name: &[u8], folded: &mut String) {
    let start = folded.len();
    match str::from_utf8(name) {
        Ok(ascii) if ascii.is_ascii() => {
            folded.push_str(ascii);
            folded[start..].make_ascii_lowercase();
        }
        _ => folded.extend(folded_chars(name)),
    }
}

/// Whether two names, both UTF-8, differ at most in case.
#[inline]
pub(crate) fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && (a.eq_ignore_ascii_case(b) || !a.is_ascii() && folded_chars(a).eq(folded_chars(b)))
}

pub(crate) const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Mixes all of `bytes` into `seed`. Its high bits are the best, and it resists no attack.
#[inline]
pub(crate) fn hash(seed: u64, bytes: &[u8]) -> u64 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(SPREAD);
    let (words, rest) = bytes.as_chunks();
    let hash = words.iter().fold(seed, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    mix(hash, rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)))
}

/// The length of some bytes and both their ends, in words that compare without a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ends {
    len: usize,
    head: u64,
    tail: u64,
}

impl Ends {
    pub const EMPTY: Self = Self { len: 0, head: 0, tail: 0 };

    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        #[inline(always)]
        fn both<const N: usize>(bytes: &[u8]) -> [u64; 2] {
            [&bytes[..N], &bytes[bytes.len() - N..]].map(|end| {
                let mut word = [0; 8];
                word[..N].copy_from_slice(end);
                u64::from_le_bytes(word)
            })
        }
        let [head, tail] = match bytes.len() {
            8.. => both::<8>(bytes),
            4.. => both::<4>(bytes),
            2.. => both::<2>(bytes),
            1 => [bytes[0].into(), 0],
            0 => [0, 0],
        };
        Self { len: bytes.len(), head, tail }
    }

    /// Whether the ends meet, so that equal `Ends` mean equal bytes.
    #[inline]
    pub fn is_whole(self) -> bool {
        self.len <= 16
    }

    /// The same for all cases of an ASCII name. Its high bits are the best, and it resists no attack.
    #[inline]
    pub fn hash(self) -> u64 {
        const CASE: u64 = 0x2020_2020_2020_2020;
        ((self.head | CASE) ^ (self.tail | CASE).rotate_left(19) ^ self.len as u64)
            .wrapping_mul(SPREAD)
    }

    /// Whether either end has a dot or a byte beyond ASCII.
    #[inline]
    pub fn has_dot_or_non_ascii(self) -> bool {
        const ONES: u64 = u64::MAX / 255;
        // This turns dots into zeros, which are the only ASCII bytes to borrow when one is taken away.
        let borrows = |word: u64| (word ^ (ONES * b'.' as u64)).wrapping_sub(ONES);
        !self.is_ascii() || (borrows(self.head) | borrows(self.tail)) & (ONES << 7) != 0
    }

    #[inline]
    fn is_ascii(self) -> bool {
        (self.head | self.tail) & 0x8080_8080_8080_8080 == 0
    }
}

#[inline(always)]
pub(crate) fn is_utf8(bytes: &[u8]) -> bool {
    let ends = Ends::of(bytes);
    ends.is_whole() && ends.is_ascii() || str::from_utf8(bytes).is_ok()
}
