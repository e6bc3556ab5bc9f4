//! The one kind of test that groups make: an attribute's key lies in a range.

use super::key;
use super::message::KeyTable;
use crate::scalar::{Kind, Scalar};

/// The values of one kind that an attribute can have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Axis {
    pub attribute: u32,
    pub kind: Kind,
}

impl Axis {
    /// Above [`key::MAX`] if the message has no value on this axis, or [several](Self::has_several).
    #[inline]
    pub fn key(self, keys: KeyTable<'_>) -> u64 {
        keys.get(self.place()) ^ key::tagged(self.kind, 0)
    }

    /// Whether the attribute may have several values. Keys then only rule ranges out: those that lie
    /// wholly below or above the values.
    #[inline]
    pub fn has_several(self, keys: KeyTable<'_>) -> bool {
        keys.get(self.place()) == key::SEVERAL
    }

    #[inline]
    fn place(self) -> u32 {
        KeyTable::place(self.attribute, self.kind)
    }
}

/// The keys from `low` to `high`, which is never less. A value whose key is odd and at an end may be on
/// either side of the limit that the end stands for.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub axis: Axis,
    pub low: u64,
    pub high: u64,
}

impl Range {
    pub fn whole(attribute: u32, kind: Kind) -> Self {
        Self { axis: Axis { attribute, kind }, low: 0, high: key::MAX }
    }

    pub fn only(attribute: u32, value: Scalar<'_>) -> Self {
        let key = key::of(value);
        Self { low: key, high: key, ..Self::whole(attribute, value.kind()) }
    }

    pub fn above(attribute: u32, limit: Scalar<'_>, strict: bool) -> Self {
        Self { low: key::of(limit) | u64::from(strict), ..Self::whole(attribute, limit.kind()) }
    }

    pub fn below(attribute: u32, limit: Scalar<'_>, strict: bool) -> Self {
        let (whole, key) = (Self::whole(attribute, limit.kind()), key::of(limit));
        match key.checked_sub(u64::from(strict && key.is_multiple_of(2))) {
            Some(high) => Self { high, ..whole },
            None => whole.emptied(),
        }
    }

    /// What two ranges on one axis have in common.
    pub fn intersect(self, other: Self) -> Self {
        let (low, high) = (self.low.max(other.low), self.high.min(other.high));
        if low <= high { Self { low, high, ..self } } else { self.emptied() }
    }

    /// No one value is in this range. Several may still pass the tests that it stands for, as
    /// `[1, 9]` passes `x < 3 AND x > 5`, so it is never ruled out for them.
    fn emptied(self) -> Self {
        Self { low: key::MAX, high: key::MAX, ..self }
    }
}

/// A range as [tagged](key::tagged) keys, so that one comparison tests the kind and both ends.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Test {
    low: u64,
    width: u64,
    /// Where the attribute's key is among a message's.
    place: u32,
}

impl Test {
    pub const ALWAYS: Self = Self { low: 0, width: u64::MAX, place: 0 };

    pub fn new(&Range { axis, low, high }: &Range) -> Self {
        Self { low: key::tagged(axis.kind, low), width: high - low, place: axis.place() }
    }

    pub fn range(&self) -> Range {
        let kinds = [Kind::Number, Kind::Text, Kind::Time, Kind::Bool];
        let kind = kinds[(self.low >> key::BITS) as usize % kinds.len()];
        let (attribute, low) = (KeyTable::attribute(self.place), self.low & key::MAX);
        Range { axis: Axis { attribute, kind }, low, high: low + self.width }
    }

    pub fn is_on(&self, axis: Axis) -> bool {
        self.place == axis.place() && self.low & !key::MAX == key::tagged(axis.kind, 0)
    }

    /// Whether every key that passes `other` passes this.
    pub fn contains(&self, other: &Self) -> bool {
        self.place == other.place && self.passes(other.low) && self.passes(other.low + other.width)
    }

    /// The tagged key that it is to be made on.
    #[inline]
    pub fn key(&self, keys: KeyTable<'_>) -> u64 {
        keys.get(self.place)
    }

    #[inline]
    pub fn passes(&self, key: u64) -> bool {
        key.wrapping_sub(self.low) <= self.width
    }

    #[inline]
    pub fn is_at_an_end(&self, key: u64) -> bool {
        let distance = key.wrapping_sub(self.low);
        distance == 0 || distance == self.width
    }

    /// Whether the key settles the test, so that the values need not be looked at.
    #[inline]
    pub fn is_sure(&self, key: u64) -> bool {
        key != key::SEVERAL && !(self.is_at_an_end(key) && key % 2 == 1)
    }
}

/// The [kinds](Kind::bit_if) of value that the ranges are on.
pub(super) fn kinds<'r>(ranges: impl IntoIterator<Item = &'r Range>) -> u8 {
    ranges.into_iter().fold(0, |kinds, range| kinds | range.axis.kind.bit_if(true))
}
