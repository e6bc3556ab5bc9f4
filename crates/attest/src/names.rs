//! Unicode's several spellings of one name, such as `é` as one character or as `e` and an accent.
//!
//! Grants and [`normalise_name`](crate::normalise_name) give the composed one, NFC. The first
//! release kept names as they were typed, so what it stored may hold any of the others.

use alloc::{borrow::Cow, collections::BTreeMap, string::String, vec::Vec};

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

pub(crate) const MAX_BYTES: usize = 128;

/// The composed spelling of any text.
pub fn nfc(text: &str) -> Cow<'_, str> {
    match text.is_ascii() || is_nfc_quick(text.chars()) == IsNormalized::Yes {
        true => Cow::Borrowed(text),
        false => Cow::Owned(text.nfc().collect()),
    }
}

/// The decomposed spelling, in which macOS gives the names of files.
pub fn nfd(text: &str) -> String {
    text.nfd().collect()
}

/// The name that grants have for one that was stored.
///
/// ```
/// assert_eq!(cloister_attest::names::present_name("jose\u{301}"), "jos\u{e9}");
/// ```
pub fn present_name(stored: &str) -> Cow<'_, str> {
    // A few letters are longer in NFC. A name that would outgrow the limit must stay revocable.
    Some(nfc(stored)).filter(|name| name.len() <= MAX_BYTES).unwrap_or(Cow::Borrowed(stored))
}

/// Finds the stored names that are spelled otherwise than in today's grants.
///
/// ```
/// let mut spellings = cloister_attest::names::Spellings::default();
/// spellings.add("jose\u{301}");
/// assert_eq!(spellings.of("jos\u{e9}").collect::<Vec<_>>(), ["jos\u{e9}", "jose\u{301}"]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Spellings(BTreeMap<String, Vec<String>>);

impl Spellings {
    /// Takes note of a stored name, and says whether it is in another spelling.
    pub fn add(&mut self, stored: &str) -> bool {
        let name = present_name(stored);
        if name == stored {
            return false;
        }
        let others = self.0.entry(name.into_owned()).or_default();
        if let Err(place) = others.binary_search_by(|other| other.as_str().cmp(stored)) {
            others.insert(place, stored.into());
        }
        true
    }

    /// Whether every stored name is spelled as in today's grants.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `name` itself, and then each other spelling of it that was stored.
    pub fn of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> + Clone {
        [name].into_iter().chain(self.0.get(name).into_iter().flatten().map(String::as_str))
    }
}
