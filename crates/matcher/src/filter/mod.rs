//! Filters: conditions on a message's attributes.

pub(crate) mod cover;
mod dates;
mod error;
pub(crate) mod evaluate;
mod lexer;
pub(crate) mod like;
mod limits;
mod parser;
pub(crate) mod program;
mod scope;
pub(crate) mod topic;

use alloc::{boxed::Box, collections::BTreeMap, format, string::String, vec::Vec};
use core::{fmt, str::FromStr};

pub use error::ParseError;
use evaluate::Source;
use program::{Node, Program};

use crate::path::{self, Keys};
use crate::scalar::Item;
use crate::{HeaderRef, TOPIC, name};

/// A condition on a message's attributes, written like SQL's `WHERE` clause.
///
/// It has comparisons, `BETWEEN`, `IN`, `LIKE`, `MATCHES`, `IS NULL`, `AND`, `OR`, `NOT` and
/// parentheses; `TRUE` matches everything. A missing attribute, or a comparison of unlike types, is
/// unknown: it matches neither plain nor negated. A dotted name is a path, a predicate on an array is
/// true if it holds for any element, and ISO 8601 times compare by the instant.
///
/// `Display` gives the text that was parsed, and `Debug` hides it. Filters are equal when they make
/// the same tests on the same names in the same order, however the tests are spelt.
///
/// ```
/// use cloister_matcher::{Filter, Header};
///
/// let filter = Filter::parse("symbol IN ('HAL', 'IBM') AND NOT close >= 50")?;
/// assert!(filter.matches(&Header::new().with("symbol", "HAL")?.with("close", 45.07)?));
/// assert!(!filter.matches(&Header::new().with("symbol", "HAL")?));
/// assert!(filter.attributes().eq(["symbol", "close"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Filter {
    source: Box<str>,
    /// The program's attributes are positions in this list.
    names: Box<[Box<str>]>,
    program: Program,
}

impl Filter {
    /// The most bytes in a filter's text.
    pub const MAX_BYTES: usize = limits::MAX_BYTES;
    /// The deepest nesting of parentheses and `NOT`.
    pub const MAX_DEPTH: usize = limits::MAX_DEPTH;
    /// The most predicates in a filter. A `BETWEEN` or an `IN` list is one.
    pub const MAX_PREDICATES: usize = limits::MAX_PREDICATES;
    /// The most values in all the `IN` lists of a filter together.
    pub const MAX_IN_VALUES: usize = limits::MAX_IN_VALUES;
    /// The most `LIKE` patterns in a filter that search the text, which those with two `%` or more
    /// do. Each reads the text once at most.
    pub const MAX_LIKE_SEARCHES: usize = limits::MAX_LIKE_SEARCHES;
    /// The most bytes in a `LIKE` pattern.
    pub const MAX_LIKE_BYTES: usize = limits::MAX_LIKE_BYTES;
    /// The most bytes between two `%` of a `LIKE` pattern, if there is a `_` among them.
    pub const MAX_LIKE_STRETCH: usize = limits::MAX_LIKE_STRETCH;

    /// Parses untrusted text.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        Self::compile(text, false)
    }

    /// Parses a stored subscription or the scope of a grant, whose author is not there to correct it.
    ///
    /// Where [`parse`](Self::parse) refuses a date that is not ISO 8601, this compares it with other
    /// text, and makes its comparison with a time unknown.
    pub fn parse_stored(text: &str) -> Result<Self, ParseError> {
        Self::compile(text, true)
    }

    fn compile(text: &str, is_stored: bool) -> Result<Self, ParseError> {
        let (names, program) = parser::parse(text, is_stored)?;
        Ok(Self { source: text.trim().into(), names: names.into(), program })
    }

    /// The filter for the messages whose [topic](HeaderRef::topic) matches an MQTT topic filter, and
    /// that also match `content`.
    ///
    /// ```
    /// use cloister_matcher::Filter;
    ///
    /// let filter = Filter::for_topic("plant/+", Some(&"temp > 30".parse()?))?;
    /// assert_eq!(filter.to_string(), "$topic MATCHES 'plant/+' AND (temp > 30)");
    /// assert!(Filter::for_topic("plant/#/temp", None).is_err());
    /// # Ok::<(), cloister_matcher::ParseError>(())
    /// ```
    pub fn for_topic(pattern: &str, content: Option<&Self>) -> Result<Self, ParseError> {
        let topics = format!("{TOPIC} MATCHES '{}'", pattern.replace('\'', "''"));
        match content {
            Some(content) => Self::parse_stored(&format!("{topics} AND ({content})")),
            None => Self::parse(&topics),
        }
    }

    /// The strict form, for the scope of a grant: a predicate must hold for every element of an
    /// array, and for every key that its name could mean in any case.
    ///
    /// `Display` still gives the filter's own text.
    ///
    /// ```
    /// use cloister_matcher::{Filter, Header};
    ///
    /// let mut message = Header::new();
    /// message.push_json("site", r#"["oslo", "lima"]"#)?;
    /// let filter = Filter::parse("site = 'oslo'")?;
    /// assert!(filter.matches(&message) && !filter.to_scope().matches(&message));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_scope(&self) -> Self {
        let (mut names, mut positions) = (Vec::new(), BTreeMap::new());
        let mut position = |spelling: &str| {
            let mut folded = String::new();
            name::fold(spelling.as_bytes(), &mut folded);
            *positions.entry(folded).or_insert_with_key(|folded| {
                names.push(folded.as_str().into());
                names.len() as u32 - 1
            })
        };
        let renamed: Vec<u32> = self.attributes().map(&mut position).collect();
        let rename = |attribute: u32| renamed.get(attribute as usize).copied().unwrap_or_default();
        let program = scope::of(&self.program, rename);
        Self { source: self.source.clone(), names: names.into(), program }
    }

    /// Whether the filter is true of a [`&Header`](crate::Header) or a [`HeaderRef`]. It does not
    /// allocate.
    pub fn matches<'h>(&self, header: impl Into<HeaderRef<'h>>) -> bool {
        self.program.holds(&Unindexed { filter: self, header: header.into() })
    }

    /// Roughly the most that [`matches`](Self::matches) has to do for this header, in the units of
    /// [`Engine::last_work`](crate::Engine::last_work). Each predicate may read all of it.
    #[inline]
    pub fn work_on(&self, header: HeaderRef<'_>) -> usize {
        self.program().nodes.len() * (1 + header.as_bytes().len() / 256)
    }

    /// The names in the filter, each spelling once.
    pub fn attributes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    /// Whether every message that matches `other` is sure to match this filter: see [`covers`].
    pub fn covers(&self, other: &Self) -> bool {
        let same = |a, b| self.name(a) == other.name(b);
        cover::covers(&self.program, &other.program, same)
    }

    pub(crate) fn name(&self, attribute: u32) -> &[u8] {
        self.names.get(attribute as usize).map_or(&[], |name| name.as_bytes())
    }

    pub(crate) fn program(&self) -> &Program {
        &self.program
    }
}

/// A header in which each predicate searches for its own name.
struct Unindexed<'f, 'h> {
    filter: &'f Filter,
    header: HeaderRef<'h>,
}

impl<'h> Source<'h> for Unindexed<'_, 'h> {
    fn only(&self, _: u32) -> Option<Item<'h>> {
        None
    }

    fn any<'p>(
        &self,
        attribute: u32,
        keys: Keys,
        _: impl FnOnce() -> Option<(&'p Program, &'p [Node])>,
        test: &mut dyn FnMut(Item<'h>) -> bool,
    ) -> bool {
        path::any_item(self.header.fields(), self.filter.name(attribute), keys, test)
    }
}

/// Whether every message that matches `b` is sure to match `a`.
///
/// It is never wrongly true. The general question is intractable, so it is false where the proof
/// needs several predicates at once (`x < 1 OR x >= 1` against `x > 0`) or very many steps.
///
/// ```
/// use cloister_matcher::covers;
///
/// assert!(covers(&"x > 0".parse()?, &"x = 1 AND y = 1".parse()?));
/// assert!(!covers(&"x > 0".parse()?, &"x = 1 OR y = 1".parse()?));
/// # Ok::<(), cloister_matcher::ParseError>(())
/// ```
pub fn covers(a: &Filter, b: &Filter) -> bool {
    a.covers(b)
}

impl FromStr for Filter {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text)
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.program == other.program && self.names == other.names
    }
}

impl Eq for Filter {}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}
