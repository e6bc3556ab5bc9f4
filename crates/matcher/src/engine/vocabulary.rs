//! Finds in a header the values that an engine's filters name, in one pass over it.

use alloc::{string::String, vec::Vec};
use core::cell::RefCell;

use super::heap::vec_bytes;
use super::message::{Cells, Message};
use super::names::{Meaning, Names, Prefix};
use crate::field::{self, Elements, Fields};
use crate::filter::program::Program;
use crate::name::{Ends, SPREAD};
use crate::{Filter, HeaderRef};

#[derive(Default)]
pub(super) struct Vocabulary {
    pub names: Names,
    cells: Cells,
    /// A cache of recent keys, two for each hash. A miss only costs the case folding and the
    /// search that a hit avoids. It is emptied when the attributes change.
    recent: Vec<[Recent; 2]>,
    path: String,
}

#[derive(Clone, Copy)]
struct Recent {
    key: Ends,
    prefix: Prefix,
    meaning: Meaning,
}

impl Recent {
    /// No prefix is this long.
    const UNUSED: Self = Self {
        key: Ends::EMPTY,
        prefix: Prefix { attribute: 0, len: u32::MAX },
        meaning: Meaning { attribute: None, within: Prefix { attribute: 0, len: 0 } },
    };
}

impl Vocabulary {
    /// The filter's program, with its attributes renumbered. It must be given to `release` later.
    pub fn adopt(&mut self, filter: &Filter) -> Program {
        let known = self.names.len();
        let ids: Vec<u32> = filter.attributes().map(|name| self.names.acquire(name)).collect();
        if self.names.len() != known {
            self.recent.clear();
            self.recent.reserve_exact(self.cache_len());
            self.cells.make_room(self.names.len());
        }
        let mut program = filter.program().clone();
        program.rename(|attribute| ids.get(attribute as usize).copied().unwrap_or_default());
        program
    }

    pub fn release(&mut self, program: &Program) {
        let known = self.names.len();
        let mut ids: Vec<u32> = program.nodes.iter().filter_map(|node| node.attribute()).collect();
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            self.names.release(id);
        }
        if self.names.len() != known {
            self.recent.clear();
        }
    }

    fn cache_len(&self) -> usize {
        (2 * self.names.len()).next_power_of_two().clamp(64, 1024)
    }

    /// Gives `use_message` the header's values.
    #[inline]
    pub fn read(&mut self, header: HeaderRef<'_>, use_message: impl FnOnce(&Message<'_>)) {
        if self.names.len() > 0 {
            if self.recent.is_empty() {
                self.recent.resize(self.cache_len(), [Recent::UNUSED; 2]);
            }
            self.object(header.fields(), Prefix::default(), false, header.as_bytes());
            self.cells.collect(header, &self.names);
        }
        use_message(&self.cells.view(header, &self.names, &RefCell::default()));
        self.cells.clear();
    }

    #[inline(never)]
    fn object(&mut self, mut fields: Fields<'_>, prefix: Prefix, in_array: bool, header: &[u8]) {
        loop {
            if !in_array {
                fields = self.numbers(fields, prefix);
            }
            let Some(field) = fields.next() else { return };
            let Meaning { attribute, within } = self.meaning(prefix, field.name);
            if let Some(attribute) = attribute {
                self.cells.set(attribute, field, in_array, header);
            }
            if within.len > 0 {
                self.descend(field.tag, field.body, within, in_array, header);
            }
        }
    }

    /// Reads members for as long as they are ordinary numbers under known keys, as most are, and
    /// returns the rest. Apart from the general case, this takes half the instructions.
    #[inline(never)]
    fn numbers<'h>(&mut self, mut fields: Fields<'h>, prefix: Prefix) -> Fields<'h> {
        while let Some((key, number, rest)) = fields.split_number() {
            let ends = Ends::of(key);
            let is_done = match self.cached(prefix, ends) {
                Some(recent) if ends.is_whole() => (recent.meaning.attribute)
                    .is_none_or(|attribute| self.cells.set_first_number(attribute, number)),
                _ => !self.names.may_have(key, ends),
            };
            if !is_done {
                break;
            }
            fields = rest;
        }
        fields
    }

    #[inline(always)]
    fn descend(&mut self, tag: u8, body: &[u8], prefix: Prefix, in_array: bool, header: &[u8]) {
        match tag {
            field::OBJECT => self.object(Fields(body), prefix, in_array, header),
            field::ARRAY => self.array(Elements(body), prefix, header),
            _ => {}
        }
    }

    #[inline(never)]
    fn array(&mut self, elements: Elements<'_>, prefix: Prefix, header: &[u8]) {
        elements.for_each(|element| self.descend(element.tag, element.body, prefix, true, header));
    }

    #[inline(always)]
    fn place(&self, prefix: Prefix, key: Ends) -> usize {
        let hash = key.hash() ^ u64::from(prefix.attribute + prefix.len).wrapping_mul(SPREAD);
        (hash >> 48) as usize & self.recent.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn cached(&self, prefix: Prefix, key: Ends) -> Option<&Recent> {
        let both = self.recent.get(self.place(prefix, key))?;
        both.iter().find(|recent| recent.key == key && recent.prefix == prefix)
    }

    #[inline(always)]
    fn meaning(&mut self, prefix: Prefix, key: &[u8]) -> Meaning {
        let ends = Ends::of(key);
        match self.cached(prefix, ends) {
            Some(recent) if ends.is_whole() || self.is_spelt(recent, key) => recent.meaning,
            _ if !self.names.may_have(key, ends) => Meaning::default(),
            _ => self.look_up(prefix, key),
        }
    }

    /// Whether `key`, which is too long for its ends to identify it, is the one in `recent`.
    fn is_spelt(&self, Recent { prefix, meaning, .. }: &Recent, key: &[u8]) -> bool {
        let attribute =
            meaning.attribute.or((meaning.within.len > 0).then_some(meaning.within.attribute));
        let name = attribute
            .and_then(|id| self.names.folded(id).get(prefix.len as usize..)?.get(..key.len()));
        name.is_some_and(|name| name.eq_ignore_ascii_case(key))
    }

    #[cold]
    fn look_up(&mut self, prefix: Prefix, key: &[u8]) -> Meaning {
        let (meaning, key) = (self.names.meaning(prefix, key, &mut self.path), Ends::of(key));
        let at = self.place(prefix, key);
        self.recent[at] = [Recent { key, prefix, meaning }, self.recent[at][0]];
        meaning
    }

    pub fn heap_bytes(&self) -> usize {
        self.names.heap_bytes()
            + self.cells.heap_bytes()
            + vec_bytes(&self.recent)
            + self.path.capacity()
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use core::cell::Cell;

    use super::*;
    use crate::filter::{evaluate::Source, program::Node};
    use crate::{Header, path::Keys, scalar::Item};

    /// Counts the items that predicates are tested on.
    struct Counting<'m, 'a>(&'m Message<'a>, &'m Cell<usize>);

    impl<'a> Source<'a> for Counting<'_, 'a> {
        fn only(&self, attribute: u32) -> Option<Item<'a>> {
            self.0.only(attribute)
        }

        fn any<'p>(
            &self,
            attribute: u32,
            keys: Keys,
            constants: impl FnOnce() -> Option<(&'p Program, &'p [Node])>,
            test: &mut dyn FnMut(Item<'a>) -> bool,
        ) -> bool {
            self.0.any(attribute, keys, constants, &mut |item| {
                self.1.update(|count| count + 1);
                test(item)
            })
        }
    }

    #[test]
    fn a_long_array_is_not_read_for_each_prefix_nor_for_each_predicate_beside_a_rival_key() {
        let tags = Vec::from_iter((0..10_000).map(|n| format!("\"a{n}\""))).join(",");
        for (rival, test) in [("", "LIKE 'b%'"), (r#""Tags":1,"#, "!= 7")] {
            let (mut header, mut vocabulary) = (Header::new(), Vocabulary::default());
            header.push_payload(format!(r#"{{{rival}"tags":[{tags}]}}"#).as_bytes()).unwrap();
            let (program, count) =
                (vocabulary.adopt(&format!("tags {test}").parse().unwrap()), Cell::new(0));
            vocabulary.read(header.view(), |message| {
                (0..1000).for_each(|_| assert!(!program.holds(&Counting(message, &count))));
            });
            assert!((1000..20 * 10_000).contains(&count.get()), "{test}: {count:?}");
        }
    }
}
