//! Lua's values as bytes. `c/values.h` reads and writes the same format.
//!
//! A value is a tag and what the tag calls for. Numbers are LEB128, and signed ones are zigzagged.

use alloc::vec::Vec;

/// The tag of `nil`.
pub const NIL: u8 = 0;
/// The tag of `false`.
pub const FALSE: u8 = 1;
/// The tag of `true`.
pub const TRUE: u8 = 2;
/// A signed number.
pub const INT: u8 = 3;
/// Eight bytes, little-endian.
pub const FLOAT: u8 = 4;
/// A length and the bytes.
pub const STRING: u8 = 5;
/// Two counts, the items from 1 on (some may be nil), and the other keys with their values.
pub const TABLE: u8 = 6;
/// An [`OBJECT`] whose keys match in any case.
pub const ROW: u8 = 7;
/// A key that is a table or a boolean, as a string of JSON.
pub const JSON: u8 = 8;
/// A table that was a JSON object. A key whose value is nil was `null` there.
pub const OBJECT: u8 = 10;
/// A table that was a JSON array: its length if it has a `null` and otherwise 0, and then as a [`TABLE`].
pub const ARRAY: u8 = 11;
/// A [`ROW`] of a table with a header, in which reading an unknown column is an error.
pub const RECORD: u8 = 12;

/// How deep tables may be nested.
pub const DEPTH: usize = 100;
/// The most that a key and its value take.
pub const RECORD_BYTES: usize = 4 << 20;

/// Appends an unsigned number, with no tag.
#[inline]
pub fn put_number(to: &mut Vec<u8>, mut n: u64) {
    while n > 127 {
        to.push(n as u8 | 128);
        n >>= 7;
    }
    to.push(n as u8);
}

/// Appends a length and the bytes, with no tag.
#[inline]
pub fn put_bytes(to: &mut Vec<u8>, bytes: &[u8]) {
    put_number(to, bytes.len() as u64);
    to.extend_from_slice(bytes);
}

/// Appends an [`INT`].
#[inline(always)]
pub fn put_integer(to: &mut Vec<u8>, n: i64) {
    put_tagged(to, INT, (n << 1 ^ n >> 63) as u64);
}

/// Most numbers are small, and are then appended in one step with their tags.
#[inline(always)]
fn put_tagged(to: &mut Vec<u8>, tag: u8, n: u64) {
    match n {
        ..0x80 => to.extend_from_slice(&[tag, n as u8]),
        0x80..0x4000 => to.extend_from_slice(&[tag, n as u8 | 128, (n >> 7) as u8]),
        _ => {
            to.push(tag);
            put_number(to, n);
        }
    }
}

/// Appends a [`FLOAT`].
#[inline]
pub fn put_float(to: &mut Vec<u8>, x: f64) {
    to.push(FLOAT);
    to.extend_from_slice(&x.to_le_bytes());
}

/// Appends a [`STRING`].
#[inline(always)]
pub fn put_text(to: &mut Vec<u8>, text: &[u8]) {
    put_tagged(to, STRING, text.len() as u64);
    to.extend_from_slice(text);
}

/// The head of a [`TABLE`], a [`ROW`] or an [`OBJECT`].
pub fn put_table(to: &mut Vec<u8>, tag: u8, items: usize, pairs: usize) {
    to.push(tag);
    put_number(to, items as u64);
    put_number(to, pairs as u64);
}

/// The head of an [`ARRAY`].
pub fn put_array(to: &mut Vec<u8>, length: usize, items: usize, pairs: usize) {
    to.push(ARRAY);
    [length, items, pairs].into_iter().for_each(|count| put_number(to, count as u64));
}

/// Takes what [`put_number`] wrote from the front of `from`.
#[inline]
pub fn take_number(from: &mut &[u8]) -> Option<u64> {
    let mut n = 0;
    for shift in (0..64).step_by(7) {
        let byte = *from.split_off_first()?;
        n |= u64::from(byte & 127) << shift;
        if byte < 128 {
            return Some(n);
        }
    }
    None
}

/// Takes what [`put_bytes`] wrote from the front of `from`.
#[inline]
pub fn take_bytes<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = usize::try_from(take_number(from)?).ok()?;
    from.split_off(..size)
}

/// Takes the number that follows the tag [`INT`].
#[inline]
pub fn take_signed(from: &mut &[u8]) -> Option<i64> {
    take_number(from).map(|n| (n >> 1) as i64 ^ -((n & 1) as i64))
}

/// Takes the number that follows the tag [`FLOAT`].
#[inline]
pub fn take_float(from: &mut &[u8]) -> Option<f64> {
    Some(f64::from_le_bytes(from.split_off(..8)?.try_into().ok()?))
}

/// Takes the bytes of one whole value from the front of `from`.
#[inline]
pub fn take_value<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (start, mut due) = (*from, 1_u64);
    while due > 0 {
        due -= 1;
        match *from.split_off_first()? {
            NIL | FALSE | TRUE => {}
            INT => _ = take_number(from)?,
            FLOAT => _ = take_float(from)?,
            STRING | JSON => _ = take_bytes(from)?,
            tag @ (TABLE | ROW | OBJECT | ARRAY | RECORD) => {
                if tag == ARRAY {
                    take_number(from)?;
                }
                let (items, pairs) = (take_number(from)?, take_number(from)?);
                due = due.checked_add(items)?.checked_add(pairs.checked_mul(2)?)?;
            }
            _ => return None,
        }
    }
    start.get(..start.len() - from.len())
}

/// Takes `NAME:LINE: MESSAGE` apart.
pub fn split_place(error: &str) -> Option<(&str, u32, &str)> {
    error.match_indices(": ").find_map(|(at, _)| {
        let (name, line) = error.get(..at)?.rsplit_once(':')?;
        Some((name, line.parse().ok()?, error.get(at + 2..)?))
    })
}

/// Whether two names of columns differ only in case.
pub fn same_name(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() || a.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    let (Ok(a), Ok(b)) = (str::from_utf8(a), str::from_utf8(b)) else { return false };
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}
