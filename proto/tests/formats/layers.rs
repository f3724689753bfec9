//! The folders of the crate depend on each other in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

/// The lines of code below `src/FOLDER` that reach a module of the crate which is not `allowed`.
fn lines_reaching_outside(folder: &str, allowed: &[&str]) -> Vec<String> {
    let top_module = regex::Regex::new(r"\bcrate::(?:\{.*?\b)?([a-z]\w*)").unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for file in files_below(source.join(folder)) {
        for line in fs::read_to_string(&file).unwrap().lines() {
            let is_comment = line.trim_start().starts_with("//");
            let mut modules = top_module.captures_iter(line);
            if !is_comment && modules.any(|module| !allowed.contains(&&module[1])) {
                found.push(format!("{}: {line}", file.display()));
            }
        }
    }
    found
}

fn files_below(root: PathBuf) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut unvisited = vec![root];
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            unvisited.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            files.push(path);
        }
    }
    files
}

#[test]
fn formats_depend_on_no_reader() {
    let lines = lines_reaching_outside("formats", &["formats", "util"]);
    assert!(lines.is_empty(), "{lines:#?}");
}

#[test]
fn helpers_depend_on_nothing_else() {
    let lines = lines_reaching_outside("util", &["util"]);
    assert!(lines.is_empty(), "{lines:#?}");
}
