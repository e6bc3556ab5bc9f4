//! The bytes of a header's attributes, which `docs/filters.md` describes.

use alloc::vec::Vec;

use crate::json_number;
use crate::name;
use crate::scalar::{Item, Number, Scalar};

pub(crate) const VERSION: u8 = 1;

pub(crate) const FALSE: u8 = 0;
pub(crate) const TRUE: u8 = 1;
pub(crate) const SIGNED: u8 = 2;
pub(crate) const UNSIGNED: u8 = 3;
pub(crate) const FLOAT: u8 = 4;
pub(crate) const TEXT: u8 = 5;
pub(crate) const NULL: u8 = 6;
pub(crate) const LONG_TEXT: u8 = 7;
/// A JSON number that no integer or float would be written as, such as `1.50`.
pub(crate) const SPELT: u8 = 8;
pub(crate) const ARRAY: u8 = 9;
pub(crate) const OBJECT: u8 = 10;

/// One encoded value, with its name if it has one.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub name: &'a [u8],
    pub tag: u8,
    pub body: &'a [u8],
}

impl<'a> Field<'a> {
    /// Takes a value off the start of `bytes`.
    #[inline(always)]
    fn split(name: &'a [u8], bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&tag, rest) = bytes.split_first()?;
        let (body, rest) = match tag {
            SIGNED | UNSIGNED | FLOAT => rest.split_at_checked(8)?,
            TEXT => {
                let (len, rest) = rest.split_first_chunk()?;
                rest.split_at_checked(u16::from_le_bytes(*len).into())?
            }
            FALSE | TRUE | NULL => (&[][..], rest),
            LONG_TEXT..=OBJECT => split_long(rest)?,
            _ => return None,
        };
        Some((Self { name, tag, body }, rest))
    }

    pub fn name(self) -> &'a str {
        str::from_utf8(self.name).unwrap_or_default()
    }

    pub fn text(self) -> &'a str {
        str::from_utf8(self.body).unwrap_or_default()
    }

    #[inline]
    pub fn word(self) -> u64 {
        self.body.first_chunk().map_or(0, |word| u64::from_le_bytes(*word))
    }

    /// The finite float that is nearest to a [`SPELT`] number.
    pub fn nearest(self) -> f64 {
        self.text().parse::<f64>().unwrap_or_default().clamp(f64::MIN, f64::MAX)
    }

    /// Whether the field is well formed, with at most `depth` levels of arrays and objects.
    #[inline]
    pub fn is_valid(self, depth: usize) -> bool {
        name::is_utf8(self.name)
            && match self.tag {
                FLOAT => f64::from_bits(self.word()).is_finite(),
                // Each integer and each text has one encoding.
                UNSIGNED => i64::try_from(self.word()).is_err(),
                TEXT => name::is_utf8(self.body),
                LONG_TEXT..=OBJECT => self.is_valid_long(depth),
                _ => true,
            }
    }

    fn is_valid_long(self, depth: usize) -> bool {
        match self.tag {
            LONG_TEXT => self.body.len() > u16::MAX.into() && name::is_utf8(self.body),
            SPELT => json_number::split(self.body).is_some_and(|(_, rest)| rest.is_empty()),
            _ if depth == 0 => false,
            tag => {
                let mut rest = self.body;
                while !rest.is_empty() {
                    let next =
                        if tag == ARRAY { Self::split(&[], rest) } else { split_named(rest) };
                    match next {
                        Some((field, after)) if field.is_valid(depth - 1) => rest = after,
                        _ => return false,
                    }
                }
                true
            }
        }
    }

    /// What a predicate sees in the value. An array's elements are for the caller to visit.
    #[inline(always)]
    pub fn item(self) -> Item<'a> {
        Item::Scalar(match self.tag {
            SIGNED => Scalar::Number(Number::signed(self.word() as i64)),
            UNSIGNED => Scalar::Number(Number::wide(self.word().into())),
            FLOAT => Scalar::Number(Number::float(f64::from_bits(self.word()))),
            SPELT => Scalar::Number(Number::float(self.nearest())),
            TEXT | LONG_TEXT => Scalar::Text(self.body),
            FALSE | TRUE => Scalar::Bool(self.tag == TRUE),
            NULL => return Item::Missing,
            ARRAY => return Item::Empty,
            _ => return Item::Opaque,
        })
    }
}

/// The members of a header or an object that are still to be read.
#[derive(Clone)]
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// If the next member is an ordinary number: its name, its value and the members after it.
    #[inline(always)]
    pub fn split_number(&self) -> Option<(&'a [u8], Number, Self)> {
        let (&len, rest) = self.0.split_first().filter(|&(&len, _)| len > 0)?;
        let (name, rest) = rest.split_at_checked(len.into())?;
        let (&[tag, word @ ..], rest) = rest.split_first_chunk::<9>()?;
        let number = match (tag, i64::from_le_bytes(word)) {
            (FLOAT, _) => f64::from_le_bytes(word),
            (SIGNED, whole) if whole.unsigned_abs() <= 1 << 53 => whole as f64,
            _ => return None,
        };
        Some((name, Number::float(number), Self(rest)))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        let field;
        (field, self.0) = split_named(self.0)?;
        Some(field)
    }
}

/// The elements of an array that are still to be read.
#[derive(Clone)]
pub(crate) struct Elements<'a>(pub &'a [u8]);

impl<'a> Iterator for Elements<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let field;
        (field, self.0) = Field::split(&[], self.0)?;
        Some(field)
    }
}

#[inline(always)]
fn split_named(bytes: &[u8]) -> Option<(Field<'_>, &[u8])> {
    let (name, rest) = match bytes.split_first()? {
        (0, rest) => split_long(rest).filter(|(name, _)| short_len(name).is_none())?,
        (&len, rest) => rest.split_at_checked(len.into())?,
    };
    Field::split(name, rest)
}

#[inline]
fn split_long(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*len) as usize)
}

#[inline]
fn short_len(name: &[u8]) -> Option<u8> {
    u8::try_from(name.len()).ok().filter(|&len| len > 0)
}

#[inline]
pub(crate) fn put_name(out: &mut Vec<u8>, name: &[u8]) {
    match short_len(name) {
        Some(len) => {
            out.push(len);
            out.extend_from_slice(name);
        }
        None => put_long(out, 0, name),
    }
}

#[inline]
pub(crate) fn put_word(out: &mut Vec<u8>, tag: u8, word: u64) {
    out.push(tag);
    out.extend_from_slice(&word.to_le_bytes());
}

#[inline]
pub(crate) fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    let Ok(len) = u16::try_from(text.len()) else { return put_long(out, LONG_TEXT, text) };
    out.push(TEXT);
    out.extend_from_slice(&len.to_le_bytes());
    out.extend_from_slice(text);
}

/// Writes a tag, a length of four bytes, and the body.
pub(crate) fn put_long(out: &mut Vec<u8>, tag: u8, body: &[u8]) {
    out.push(tag);
    out.extend_from_slice(&(body.len() as u32).to_le_bytes());
    out.extend_from_slice(body);
}
