//! Every link in the manual leads somewhere.

use std::fs;

use lodestone_tests::{manual, repository};

#[test]
fn each_link_names_a_file_and_a_heading_that_exist() {
    let mut broken = Vec::new();
    for page in manual::pages() {
        let path = repository().join("docs").join(&page);
        let text = fs::read_to_string(&path).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading =
                || anchors(&fs::read_to_string(&file).unwrap()).any(|it| it == anchor);
            if !file.exists() || !anchor.is_empty() && !has_heading() {
                broken.push(format!("{page}: {target}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// As GitHub makes them.
fn anchors(text: &str) -> impl Iterator<Item = String> {
    text.lines().filter(|line| line.starts_with('#')).map(|line| {
        let words = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    })
}
