//! Single values in the form that is quickest to compare, and their exact order.

use core::cmp::Ordering;

use crate::time::Instant;

/// A value that comparisons apply to. The derived order sorts by kind first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scalar<'a> {
    Number(Number),
    Text(&'a [u8]),
    /// A filter's constant. In a header a time is text, and is read when it meets one of these.
    Time(Instant),
    Bool(bool),
}

/// Values are ordered only within a kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Number,
    Text,
    Time,
    Bool,
}

impl Kind {
    /// Its bit in a set of kinds, or none.
    #[inline]
    pub fn bit_if(self, condition: bool) -> u8 {
        u8::from(condition) << self as u8
    }
}

impl Scalar<'_> {
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Self::Number(_) => Kind::Number,
            Self::Text(_) => Kind::Text,
            Self::Time(_) => Kind::Time,
            Self::Bool(_) => Kind::Bool,
        }
    }

    /// The kind of the values in a header that can be equal or unequal to this.
    #[inline]
    pub fn stored_kind(self) -> Kind {
        if let Self::Time(_) = self { Kind::Text } else { self.kind() }
    }

    /// The instant, if this is text that spells one.
    #[inline]
    pub fn time(self) -> Option<Scalar<'static>> {
        if let Self::Text(text) = self { Instant::parse(text).map(Scalar::Time) } else { None }
    }

    /// `None` is SQL's "unknown".
    #[inline]
    pub fn compare(self, constant: Scalar<'_>) -> Option<Ordering> {
        match (self, constant) {
            (Self::Number(a), Scalar::Number(b)) => Some(a.cmp(&b)),
            (Self::Text(a), Scalar::Text(b)) => Some(a.cmp(b)),
            (Self::Text(a), Scalar::Time(b)) => Some(Instant::parse(a)?.cmp(&b)),
            (Self::Time(a), Scalar::Time(b)) => Some(a.cmp(&b)),
            (Self::Bool(a), Scalar::Bool(b)) => Some(a.cmp(&b)),
            _ => None,
        }
    }
}

/// One of the things that a name finds in a message.
#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Scalar(Scalar<'a>),
    /// There is no such key, or its value is `null`.
    Missing,
    /// An array with no elements.
    Empty,
    /// Something that is there and compares with nothing, such as an object.
    Opaque,
}

/// An integer or a float, as the nearest float and what rounding lost. Rounding keeps order, so the
/// derived order is exact.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Number {
    /// The float's bits, arranged to sort as an integer. Never zero, since the float is finite.
    pub nearest: u64,
    /// At most 1,024 either way, since floats below 2^64 are at most 2,048 apart.
    pub rest: i16,
}

impl Number {
    #[inline]
    pub fn float(x: f64) -> Self {
        // Zero has one form, and a number with few digits has an even key whatever its sign.
        let (middle, magnitude) = (1 << 63, x.abs().to_bits());
        Self { nearest: if x < 0.0 { middle - magnitude } else { middle + magnitude }, rest: 0 }
    }

    #[inline]
    pub fn signed(n: i64) -> Self {
        if n.unsigned_abs() <= 1 << 53 { Self::float(n as f64) } else { Self::wide(n.into()) }
    }

    /// Reads a number in decimal notation. As in SQLite, an integer beyond 64 bits becomes a float.
    pub fn parse(text: &str) -> Option<Self> {
        (text.parse().ok().map(Self::signed))
            .or_else(|| text.parse::<u64>().ok().map(|n| Self::wide(n.into())))
            .or_else(|| text.parse().ok().filter(|x: &f64| x.is_finite()).map(Self::float))
    }

    pub fn wide(n: i128) -> Self {
        let nearest = n as f64;
        Self { rest: (n - nearest as i128) as i16, ..Self::float(nearest) }
    }
}
