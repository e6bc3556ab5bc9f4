//! Puts what `cargo bench` recorded, and the size of the trusted code, into the performance pages.

mod code;
mod page;
mod plot;
#[path = "../../benches/report/record.rs"]
mod record;
mod section;
mod summary;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use self::page::Pages;
use self::record::{Record, Size, VERSION};
use crate::Result;
use crate::workspace::Workspace;

pub fn run() -> Result<()> {
    let workspace = Workspace::read()?;
    let (docs, results) = (workspace.root.join("docs"), workspace.target.join("bench"));
    let mut pages = read_pages(&docs)?;
    let records = read(&results)?;
    if records.is_empty() {
        eprintln!("{} has no results, so the figures stay; run `cargo bench`", results.display());
    }
    let plots = fill(&mut pages, records)?;
    let enclaves = code::Enclave::all(&workspace)?;
    pages.set("trusted code", &code::sources(&enclaves)?)?;
    match code::binaries(&workspace, &enclaves)? {
        Some(table) => pages.set("binaries", &table)?,
        None => eprintln!("kept binaries: `cargo xtask check-enclaves` has not built them all"),
    }
    let summary = summary::render(&pages);
    if summary.contains(summary::ABSENT) {
        eprintln!(
            "the summary quotes figures that the pages lack; see xtask/src/report/summary.rs"
        );
    }
    pages.set("summary", &summary)?;

    let folder = docs.join(section::PLOTS);
    within(&folder, || replace_plots(&folder, plots, &pages))?;
    for (path, text) in pages.texts() {
        let draft = path.with_extension("md.new");
        within(path, || Ok(fs::write(&draft, text).and_then(|()| fs::rename(&draft, path))?))?;
        println!("{}", path.display());
    }
    Ok(())
}

/// `performance.md`, and each system's page in `performance/`.
fn read_pages(docs: &Path) -> Result<Pages> {
    let (folder, mut paths) = (docs.join("performance"), vec![docs.join("performance.md")]);
    for entry in within(&folder, || Ok(fs::read_dir(&folder)?))? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    let mut pages = Pages::default();
    for path in paths {
        within(&path, || pages.add(&path, &fs::read_to_string(&path)?))?;
    }
    Ok(pages)
}

/// Oldest first.
fn read(folder: &Path) -> Result<Vec<Record>> {
    let mut records = Vec::<Record>::new();
    if !folder.exists() {
        return Ok(records);
    }
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            records.push(within(&path, || {
                let again = "delete it, or run its benchmark again";
                let unreadable = |error| format!("{error}; {again}");
                let value: serde_json::Value =
                    serde_json::from_slice(&fs::read(&path)?).map_err(unreadable)?;
                if value["version"] != VERSION {
                    return Err(format!("it is not of version {VERSION}; {again}").into());
                }
                Ok(serde_json::from_value(value).map_err(unreadable)?)
            })?);
        }
    }
    records.sort_by_key(|record| record.ended);
    Ok(records)
}

/// Gives each region its newest record, and returns their plots by file name.
fn fill(pages: &mut Pages, records: Vec<Record>) -> Result<BTreeMap<String, String>> {
    let (mut newest, mut plots) = (BTreeMap::new(), BTreeMap::new());
    for record in records {
        let name = format!("{} {}", record.bench, record.section);
        let full = format!("{name} full");
        let name =
            if record.size == Size::Full && pages.get(&full).is_some() { full } else { name };
        let has_figures = pages.get(&name).is_some_and(|text| text.contains("\n|"));
        if record.blocks.is_empty() && record.targets.is_empty() && has_figures {
            eprintln!("kept {name}: its last run measured nothing: {}", record.missing.join("; "));
        } else {
            newest.insert(name, record);
        }
    }
    for (name, record) in &newest {
        pages.set(name, &section::render(name, record, &mut plots)?)?;
    }
    let seconds: u64 = newest.values().map(|record| record.seconds).sum();
    eprintln!("{} sections have results, which took {seconds} s to measure", newest.len());
    Ok(plots)
}

/// Writes the new plots, and removes those that no page shows.
fn replace_plots(folder: &Path, plots: BTreeMap<String, String>, pages: &Pages) -> Result<()> {
    let text: String = pages.texts().map(|(_, text)| text).collect();
    fs::create_dir_all(folder)?;
    for (name, svg) in plots {
        fs::write(folder.join(name), svg)?;
    }
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().display().to_string();
        if name.ends_with(".svg") && !text.contains(&format!("/{name})")) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}

/// Puts the path before any error.
fn within<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| format!("{}: {error}", path.display()).into())
}

/// A whole number with its thousands marked.
fn count(n: usize) -> String {
    let digits = n.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::record::{Block, Plot, Target};
    use super::*;

    const PAGES: [&str; 2] = [
        "# One\n\n<!-- report: a one -->\n| old |\n<!-- end -->\n<!-- report: a one full -->\n<!-- end -->\n",
        "# Two\n\n<!-- report: a two -->\n\n| kept |\n\n<!-- end -->\nThe last line.\n",
    ];

    fn record(section: &str, note: &str) -> Record {
        let blocks = vec![Block::Note(note.into())];
        Record { bench: "a".into(), section: section.into(), blocks, ..Record::default() }
    }

    fn parse(sources: &[&str]) -> Result<Pages> {
        let mut pages = Pages::default();
        sources.iter().try_for_each(|source| pages.add(Path::new("page.md"), source))?;
        Ok(pages)
    }

    fn filled(records: Vec<Record>) -> Pages {
        let mut pages = parse(&PAGES).unwrap();
        fill(&mut pages, records).unwrap();
        pages
    }

    #[test]
    fn only_what_was_measured_again_changes() {
        let texts = |records| Vec::from_iter(filled(records).texts().map(|(_, text)| text));
        assert_eq!(texts(Vec::new()), PAGES);
        let nothing = Record { blocks: Vec::new(), ..record("two", "") };
        let texts = texts(vec![record("one", "earlier"), record("one", "later"), nothing]);
        let one = &texts[0];
        assert!(one.contains("later") && !one.contains("earlier") && !one.contains("old"));
        assert!(one.ends_with(PAGES[0].split_once("| old |").unwrap().1));
        assert_eq!(texts[1], PAGES[1]);
    }

    #[test]
    fn a_full_run_takes_its_own_region_if_it_has_one() {
        let full = |section| Record { size: Size::Full, ..record(section, "long") };
        let pages = filled(vec![full("one"), full("two")]);
        let taken =
            ["a one", "a one full", "a two"].map(|at| pages.get(at).unwrap().contains("long"));
        assert_eq!(taken, [false, true, true]);
    }

    #[test]
    fn a_target_shows_what_was_measured_and_not_what_was_wanted() {
        let with = |section, paper| {
            let [what, wanted, measured, paper] = ["a | b", "≥ 40", "38", paper].map(String::from);
            let targets = vec![Target { what, wanted, measured, met: false, paper }];
            Record { targets, ..record(section, "") }
        };
        let pages = filled(vec![with("one", "16"), with("two", "")]);
        let [one, two] = ["a one", "a two"].map(|name| pages.get(name).unwrap().trim());
        assert!(
            one.ends_with("| measure | result | the paper |\n|---|--:|--:|\n| a \\| b | 38 | 16 |")
        );
        assert!(two.ends_with("| measure | result |\n|---|--:|\n| a \\| b | 38 |"));
    }

    #[test]
    fn a_plot_is_drawn_and_linked_even_with_one_point() {
        let lines = vec![("the <only> line".into(), vec![(0.0, 0.0)])];
        let plot = Plot { title: "Flat".into(), x: "x".into(), y: "y".into(), lines };
        let mut pages = parse(&PAGES).unwrap();
        let plots =
            fill(&mut pages, vec![Record { blocks: vec![Block::Plot(plot)], ..record("two", "") }]);
        assert!(plots.unwrap()["a-two-1.svg"].contains("the &lt;only&gt; line"));
        assert!(pages.get("a two").unwrap().contains("![Flat](../plots/a-two-1.svg)"));
    }

    #[test]
    fn a_plot_is_removed_only_if_no_page_shows_it() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["shown.svg", "stale.svg"];
        let plots = BTreeMap::from(names.map(|name| (name.into(), String::new())));
        let pages = parse(&[PAGES[0], "![A plot](../plots/shown.svg)"]).unwrap();
        replace_plots(folder.path(), plots, &pages).unwrap();
        assert_eq!(names.map(|name| folder.path().join(name).exists()), [true, false]);
    }

    #[test]
    fn a_broken_page_or_an_unknown_section_is_refused() {
        let refusal = |sources: &[&str]| parse(sources).err().unwrap().to_string();
        assert!(refusal(&[&PAGES[0].replacen("<!-- end -->", "", 1)]).starts_with("line 3:"));
        assert!(refusal(&[PAGES[0], &PAGES[1].replace("a two", "a one")]).contains("twice"));
        let error = fill(&mut parse(&PAGES).unwrap(), vec![record("three", "")]).unwrap_err();
        assert!(error.to_string().contains("<!-- report: a three -->"));
    }

    #[test]
    fn the_manual_s_summary_has_the_figures_of_its_pages() {
        let pages = read_pages(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")).unwrap();
        let summary = summary::render(&pages);
        assert!(!summary.contains(summary::ABSENT), "{summary}");
        assert_eq!(pages.get("summary").unwrap().trim(), summary, "run `cargo xtask report`");
        assert!(pages.get("binaries").is_some());
    }
}
