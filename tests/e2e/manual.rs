//! The manual's pages, checked as text.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::ROOT;

/// The fragments that lead to a page's headings, as GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_kept = |letter: &char| letter.is_alphanumeric() || "-_ ".contains(*letter);
        String::from_iter(words.chars().filter(is_kept)).replace(' ', "-")
    };
    headings.map(anchor).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.with_file_name(file),
    };
    target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let files = fs::read_dir(format!("{ROOT}/docs")).unwrap();
    let mut pages: Vec<PathBuf> = files.map(|entry| entry.unwrap().path()).collect();
    pages.retain(|file| file.extension().is_some_and(|it| it == "md"));
    pages.push(format!("{ROOT}/README.md").into());

    let mut broken = Vec::new();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        for rest in text.split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            if !link.starts_with("https://") && !leads_somewhere(page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
