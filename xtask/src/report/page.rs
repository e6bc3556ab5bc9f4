//! Markdown pages whose named regions can be replaced, leaving the prose round them as it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Result;

const BEGIN: &str = "<!-- report: ";
const END: &str = "<!-- end -->";

/// A region's name is unique among all the pages.
#[derive(Default)]
pub struct Pages {
    pages: Vec<Page>,
    /// Each region's text, by its name.
    regions: BTreeMap<String, String>,
}

struct Page {
    path: PathBuf,
    /// The prose before each region, markers included, and that region's name.
    parts: Vec<(String, String)>,
    /// What follows the last region's text.
    rest: String,
}

impl Pages {
    pub fn add(&mut self, path: &Path, source: &str) -> Result<()> {
        let mut page = Page { path: path.into(), parts: Vec::new(), rest: String::new() };
        let mut lines = source.split_inclusive('\n').zip(1..);
        while let Some((line, number)) = lines.next() {
            page.rest += line;
            let marked = line.trim().strip_prefix(BEGIN).and_then(|rest| rest.strip_suffix("-->"));
            let Some(name) = marked.map(str::trim) else { continue };
            let mut text = String::new();
            let end = loop {
                match lines.next() {
                    Some((line, _)) if line.trim() == END => break line,
                    Some((line, _)) if !line.trim().starts_with(BEGIN) => text += line,
                    _ => return Err(format!("line {number}: `{name}` has no `{END}`").into()),
                }
            };
            if self.regions.insert(name.into(), text).is_some() {
                return Err(format!("line {number}: the manual has `{name}` twice").into());
            }
            page.parts.push((std::mem::replace(&mut page.rest, end.into()), name.into()));
        }
        self.pages.push(page);
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.regions.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        let absent = || {
            format!(
                "no page has a place for `{name}`; add the lines `{BEGIN}{name} -->` and `{END}`"
            )
        };
        *self.regions.get_mut(name).ok_or_else(absent)? = format!("\n{}\n\n", text.trim());
        Ok(())
    }

    /// Each page's path and whole text, in the order in which they were added.
    pub fn texts(&self) -> impl Iterator<Item = (&Path, String)> {
        self.pages.iter().map(|Page { path, parts, rest }| {
            let parts = parts.iter().flat_map(|(prose, name)| [prose, &self.regions[name]]);
            (path.as_path(), parts.chain([rest]).map(String::as_str).collect())
        })
    }
}
