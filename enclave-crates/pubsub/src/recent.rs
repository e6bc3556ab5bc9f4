//! A bounded table of how far each publisher has come.

use core::mem;

use cloister_runtime::cow::CowMap;

use crate::limits::STREAMS;

/// The next number of each origin. It remembers at least the last [`STREAMS`] that were used, and
/// at most twice as many.
#[derive(Clone, Default)]
pub struct Recent {
    young: CowMap<u128, u64>,
    old: CowMap<u128, u64>,
}

impl Recent {
    /// The next number of `origin`, which is zero for one that is not remembered.
    pub fn next(&mut self, origin: u128) -> &mut u64 {
        if self.young.len() >= STREAMS && !self.young.contains_key(&origin) {
            let known = self.old.remove_entry(&origin);
            self.old = mem::take(&mut self.young);
            self.young.extend(known);
        }
        self.young.get_or_insert_with(origin, || self.old.remove(&origin).unwrap_or(0))
    }

    /// The same, without counting as a use.
    pub fn peek(&self, origin: u128) -> u64 {
        self.young.get(&origin).or(self.old.get(&origin)).copied().unwrap_or(0)
    }

    /// Raises the next number of `origin`, unless it is higher already.
    pub fn raise(&mut self, origin: u128, number: u64) {
        let next = self.next(origin);
        *next = number.max(*next);
    }

    /// Every origin and its next number, the older generation first.
    pub fn iter(&self) -> impl Iterator<Item = (u128, u64)> {
        self.old.iter().chain(&self.young).map(|(origin, next)| (*origin, *next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_worst_an_origin_is_forgotten_after_131_073_others() {
        let mut recent = Recent::default();
        // The last of a full generation has the shortest life.
        let last = 131_071;
        (0..=last + 131_072).for_each(|origin| *recent.next(origin) = 7);
        assert_eq!(recent.peek(last), 7);
        *recent.next(u128::MAX) = 7;
        assert_eq!((recent.peek(last), recent.peek(last + 1)), (0, 7));
    }

    #[test]
    fn an_origin_in_use_outlasts_any_number_of_others() {
        let mut recent = Recent::default();
        (*recent.next(0), *recent.next(1)) = (7, 7);
        for other in 2..3 * STREAMS {
            *recent.next(other as u128) = 1;
            if other % (STREAMS - 1) == 0 {
                assert_eq!(*recent.next(0), 7);
            }
        }
        assert!(recent.young.len() + recent.old.len() <= 2 * STREAMS);
        assert_eq!(*recent.next(1), 0);
    }
}
