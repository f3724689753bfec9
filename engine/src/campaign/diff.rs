//! Writes a candidate's change as a unified diff of bounded size, for later proposers to read.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::Hash;
use muster_proto::files::{File, Tree};
use similar::TextDiff;

use super::Result;
use super::move_builder::MoveBuilder;

/// The size at which a diff is cut off.
const DIFF_BYTES: usize = 32_000;
/// A larger file is only named. The time to compare two files can grow with the square of their size.
const FILE_BYTES: u64 = 200_000;
/// The most changed files that are read.
const MOST_FILES: usize = 100;

/// Returns the whole lines at the start of `text` that fit in `room` bytes, and says if there are more.
pub fn first_lines(text: &str, room: usize) -> String {
    if text.len() <= room {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(room)];
    let lines = start.rsplit_once('\n').map_or(start, |(lines, _)| lines);
    format!("{lines}\n[the rest is left out]\n")
}

/// Returns the whole lines at the end of `text` that fit in `room` bytes.
pub fn last_lines(text: &str, room: usize) -> &str {
    if text.len() <= room {
        return text;
    }
    let end = &text[text.ceil_char_boundary(text.len() - room)..];
    match end.split_once('\n') {
        Some((_, lines)) if !lines.is_empty() => lines,
        _ => end,
    }
}

fn by_path(tree: &Tree) -> BTreeMap<&str, &File> {
    tree.files
        .iter()
        .map(|file| (file.path.as_str(), file))
        .collect()
}

impl MoveBuilder<'_> {
    /// Stores the diff from the version `base` to the tree `code`. There is none if no file differs.
    pub fn store_diff(&mut self, base: usize, code: Hash) -> Result<Option<Hash>> {
        let old_tree = self.storage.tree(self.search.versions[base].code)?;
        let new_tree = self.storage.tree(code)?;
        let old = by_path(&old_tree);
        let new = by_path(&new_tree);
        let paths: BTreeSet<&str> = old.keys().chain(new.keys()).copied().collect();
        let changed = paths
            .into_iter()
            .filter(|path| old.get(path) != new.get(path));
        let mut diff = String::new();
        for (count, path) in changed.enumerate() {
            if diff.len() > DIFF_BYTES || count == MOST_FILES {
                diff += "[more files have changed]\n";
                break;
            }
            diff += &self.diff_of_file(path, old.get(path).copied(), new.get(path).copied())?;
        }
        if diff.is_empty() {
            return Ok(None);
        }
        Ok(Some(self.put(first_lines(&diff, DIFF_BYTES).into_bytes())))
    }

    fn diff_of_file(&self, path: &str, old: Option<&File>, new: Option<&File>) -> Result<String> {
        let (Some(old_text), Some(new_text)) = (self.text_of(old)?, self.text_of(new)?) else {
            return Ok(format!(
                "{path} has changed, and is too large or not text\n"
            ));
        };
        if old_text == new_text {
            return Ok(format!("{path} is empty, or only its mode has changed\n"));
        }
        let name = |side: &str, file: Option<&File>| match file {
            Some(_) => format!("{side}/{path}"),
            None => "/dev/null".to_owned(),
        };
        let diff = TextDiff::from_lines(old_text.as_str(), new_text.as_str());
        Ok(diff
            .unified_diff()
            .header(&name("a", old), &name("b", new))
            .to_string())
    }

    /// Returns a file's text, which is empty for an absent file. A large or binary file has none.
    fn text_of(&self, file: Option<&File>) -> Result<Option<String>> {
        match file {
            None => Ok(Some(String::new())),
            Some(file) if file.size > FILE_BYTES => Ok(None),
            Some(file) => {
                let text = String::from_utf8(self.storage.get(file.sha256)?).ok();
                Ok(text.filter(|text| !text.contains('\0')))
            }
        }
    }
}
