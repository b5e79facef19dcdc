//! The code blocks of the manual.

use std::fs;

use crate::{REGISTRY, repository};

/// A fenced block, and the heading that it stands under.
pub struct Block {
    pub heading: String,
    pub language: String,
    pub text: String,
    /// A comment before it says that the tests do not run it.
    pub is_marked: bool,
}

/// The README, the changelog and the manual, by their paths from `docs/`.
pub fn pages() -> Vec<String> {
    let files = fs::read_dir(repository().join("docs")).expect("list the manual").flatten();
    let names = files.filter_map(|file| file.file_name().into_string().ok());
    let others = ["../README.md", "../CHANGELOG.md"].map(String::from);
    names.filter(|name| name.ends_with(".md")).chain(others).collect()
}

/// Every block of a page in `docs/`.
pub fn blocks(page: &str) -> Vec<Block> {
    parse(&fs::read_to_string(repository().join("docs").join(page)).expect("read the page"))
}

/// Every block of a text.
pub fn parse(text: &str) -> Vec<Block> {
    let (mut blocks, mut heading, mut is_marked) = (Vec::new(), "", false);
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let body = lines.by_ref().take_while(|line| *line != "```");
            blocks.push(Block {
                heading: heading.to_owned(),
                language: language.to_owned(),
                text: body.flat_map(|line| [line, "\n"]).collect(),
                is_marked: std::mem::take(&mut is_marked),
            });
        } else if line.starts_with("<!-- Not run by the tests") {
            is_marked = true;
        } else if line.starts_with('#') {
            heading = line.trim_start_matches(['#', ' ']);
        }
    }
    blocks
}

/// The blocks of one language under a heading, with the lab's registry and addresses in place of the
/// examples.
#[track_caller]
pub fn section(page: &str, heading: &str, language: &str) -> String {
    let text: String = blocks(page)
        .into_iter()
        .filter(|block| block.heading == heading && block.language == language && !block.is_marked)
        .map(|block| block.text)
        .collect();
    assert!(!text.is_empty(), "{page} has no {language} block under \"{heading}\"");
    text.replace("registry.example.com", REGISTRY).replace("192.0.2.", "198.18.16.")
}
