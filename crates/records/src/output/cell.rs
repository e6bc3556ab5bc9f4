//! One value of a table that is being written, and its forms.

use std::io::{self, Write};

use crate::writer::write_text;

/// A value for a [`TableWriter`](crate::TableWriter).
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum OutputCell<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// Any other number. In CSV and JSON, one that is not finite is the text `inf`, `-inf` or `NaN`.
    Float(f64),
    /// Text.
    Text(&'a str),
    /// An array or an object, as valid JSON on one line.
    Json(&'a str),
}

impl<'a> OutputCell<'a> {
    pub(super) fn write_json(self, out: &mut Vec<u8>) {
        // Writing to a vector cannot fail.
        _ = match self {
            Self::Null => serde_json::to_writer(out, &()),
            Self::Bool(value) => serde_json::to_writer(out, &value),
            Self::Int(value) => serde_json::to_writer(out, &value),
            Self::Float(value) if value.is_finite() => serde_json::to_writer(out, &value),
            Self::Float(value) => serde_json::to_writer(out, &value.to_string()),
            Self::Text(text) => serde_json::to_writer(out, text),
            Self::Json(json) => return out.extend(json.as_bytes()),
        };
    }

    #[inline]
    pub(super) fn write_csv(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => write!(out, "{value}"),
            Self::Int(value) => Ok(serde_json::to_writer(out, &value)?),
            Self::Float(value) if value.is_finite() => Ok(serde_json::to_writer(out, &value)?),
            Self::Float(value) => write!(out, "{value}"),
            Self::Text(text) | Self::Json(text) => write_text(out, text),
        }
    }

    /// Appends the form for the temporary file: a tag, eight bytes, and any text.
    #[inline]
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let (tag, number, text) = match self {
            Self::Null => (0, 0, ""),
            Self::Bool(value) => (1, value.into(), ""),
            Self::Int(value) => (2, value.cast_unsigned(), ""),
            Self::Float(value) => (3, value.to_bits(), ""),
            Self::Text(text) => (4, text.len() as u64, text),
            Self::Json(json) => (5, json.len() as u64, json),
        };
        out.push(tag);
        out.extend(number.to_le_bytes());
        out.extend(text.as_bytes());
    }

    #[inline]
    pub(super) fn decode(bytes: &'a [u8]) -> io::Result<Self> {
        let (tag, number, text, _) = split(bytes).ok_or(io::ErrorKind::InvalidData)?;
        let text = || str::from_utf8(text).map_err(io::Error::other);
        Ok(match tag {
            0 => Self::Null,
            1 => Self::Bool(number > 0),
            2 => Self::Int(number.cast_signed()),
            3 => Self::Float(f64::from_bits(number)),
            4 => Self::Text(text()?),
            _ => Self::Json(text()?),
        })
    }

    /// What follows the first encoded cell.
    #[inline]
    pub(super) fn skip(bytes: &[u8]) -> io::Result<&[u8]> {
        Ok(split(bytes).ok_or(io::ErrorKind::InvalidData)?.3)
    }
}

#[inline]
fn split(bytes: &[u8]) -> Option<(u8, u64, &[u8], &[u8])> {
    let (&[tag, number @ ..], rest) = bytes.split_first_chunk::<9>()?;
    let number = u64::from_le_bytes(number);
    let (text, rest) = rest.split_at_checked(if tag < 4 { 0 } else { number as usize })?;
    Some((tag, number, text, rest))
}
