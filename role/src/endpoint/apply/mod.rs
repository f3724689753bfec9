//! Applies a proposer's edits to the working folder, either all or none.
//!
//! A path must lie inside the folder, must be one that the campaign lets candidates change, and must not lead through a
//! link. The reasons for refusing an edit are written for the model.

mod lines;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use muster_proto::files::InnerPath;
use muster_proto::role::{CONTEXT_IN_SNAPSHOT, MEMORY_IN_SNAPSHOT};
use muster_proto::text;

use super::proposal::{Change, Edit};

/// Names that no snapshot holds, so that an edit below one would be lost or would reach git itself.
const RESERVED: [&str; 4] = [
    ".git",
    "__pycache__",
    MEMORY_IN_SNAPSHOT,
    CONTEXT_IN_SNAPSHOT,
];
/// The longest name of a file or a folder that file systems take.
const NAME_BYTES: usize = 255;
const PATH_BYTES: usize = 1_024;
const NO_EDIT: &str = "it has no edit; give a file's path, and below it a SEARCH/REPLACE block";

/// The new text of each file that a reply changes, by its path.
pub type Edited = BTreeMap<String, String>;

/// The code that a proposer edits.
pub struct Workspace<'a> {
    pub root: &'a Path,
    /// The paths of all its files.
    pub files: Vec<&'a str>,
    /// The paths of the files that the model has seen in full.
    pub shown_whole: &'a [String],
    pub may_edit: &'a dyn Fn(&str) -> bool,
}

impl Workspace<'_> {
    /// Works out the files as `edits` leave them, and writes nothing.
    pub fn edited(&self, edits: &[Edit]) -> Result<Edited, String> {
        let mut edited = Edited::new();
        for edit in edits {
            let Some(path) = self.target(edit, edits.len(), &edited)? else {
                continue;
            };
            self.check_path(&path, &edited)?;
            let before = self.text_of(&path, &edited)?;
            let after = self.changed(&path, before.as_deref(), &edit.change)?;
            edited.insert(path, after);
        }
        if edited.is_empty() {
            return Err(NO_EDIT.to_owned());
        }
        edited.retain(|path, text| {
            fs::read(self.root.join(path)).ok().as_deref() != Some(text.as_bytes())
        });
        if edited.is_empty() {
            return Err("its edits leave every file as it was".to_owned());
        }
        Ok(edited)
    }

    /// Writes the files that [`Workspace::edited`] has worked out. Each keeps its permissions.
    pub fn write(&self, edited: &Edited) -> io::Result<()> {
        for (path, text) in edited {
            let place = self.root.join(path);
            fs::create_dir_all(place.parent().unwrap_or(self.root))?;
            fs::write(place, text)?;
        }
        Ok(())
    }

    /// Returns the path of the file that an edit is meant for. There is none for a fence that is only an illustration.
    fn target(
        &self,
        edit: &Edit,
        edit_count: usize,
        edited: &Edited,
    ) -> Result<Option<String>, String> {
        let given = edit
            .path
            .as_deref()
            .map(|path| path.trim_start_matches("./"));
        let known = given.and_then(|path| self.known_file(path, edited));
        if known.is_some() {
            return Ok(known);
        }
        match &edit.change {
            Change::Fence(new)
                if new
                    .first()
                    .is_some_and(|first| self.files.contains(&first.trim())) =>
            {
                Ok(Some(new[0].trim().to_owned()))
            }
            Change::Replace { old, .. } if !lines::is_blank(old) => {
                self.file_with(old, edited).map(Some)
            }
            Change::Replace { .. } | Change::Write(_) => match given {
                Some(path) => Ok(Some(path.to_owned())),
                None => Err("a block with an empty SEARCH has no file's path above it".to_owned()),
            },
            Change::Fence(_) => {
                let editable: Vec<&String> = self
                    .shown_whole
                    .iter()
                    .filter(|path| self.files.contains(&path.as_str()) && (self.may_edit)(path))
                    .collect();
                match editable[..] {
                    [only] if edit_count == 1 => Ok(Some(only.clone())),
                    _ => Ok(None),
                }
            }
        }
    }

    fn known_file(&self, path: &str, edited: &Edited) -> Option<String> {
        let is_known = self.files.contains(&path) || edited.contains_key(path);
        is_known.then(|| path.to_owned())
    }

    /// Returns the one editable file that has the lines `old`, for a block whose path is missing or names no file.
    fn file_with(&self, old: &[String], edited: &Edited) -> Result<String, String> {
        let mut found = Vec::new();
        for path in self.files.iter().filter(|path| (self.may_edit)(path)) {
            if let Ok(Some(text)) = self.text_of(path, edited)
                && lines::occur_in(&text, old)
            {
                found.push(*path);
            }
        }
        match found[..] {
            [path] => Ok(path.to_owned()),
            [] => Err(format!(
                "no file that you may change has the SEARCH lines that begin with `{}`; copy them exactly",
                lines::first(old)
            )),
            _ => Err(format!(
                "the SEARCH lines are in {}; put one file's path above the block",
                text::some_of(found, 5)
            )),
        }
    }

    fn check_path(&self, path: &str, edited: &Edited) -> Result<(), String> {
        let shown = text::clip(path, 200);
        let is_bad_name = |name: &str| RESERVED.contains(&name) || name.len() > NAME_BYTES;
        let inner = path.parse::<InnerPath>().ok();
        let Some(inner) =
            inner.filter(|_| path.len() <= PATH_BYTES && !path.split('/').any(is_bad_name))
        else {
            return Err(format!(
                "`{shown}` is not the path of a file in the code; write it as it was shown to you"
            ));
        };
        if !(self.may_edit)(path) {
            return Err(format!("you may not change `{shown}`"));
        }
        let kind = |path: &str| {
            self.root
                .join(path)
                .symlink_metadata()
                .ok()
                .map(|found| found.file_type())
        };
        let is_blocked = inner.parents().any(|parent| {
            edited.contains_key(parent) || kind(parent).is_some_and(|kind| !kind.is_dir())
        });
        let as_folder = format!("{path}/");
        let is_no_file = kind(path).is_some_and(|kind| !kind.is_file())
            || edited.keys().any(|other| other.starts_with(&as_folder));
        if is_blocked || is_no_file {
            return Err(format!(
                "`{shown}` is a link or a folder, or lies below a link or a file; edit plain files only"
            ));
        }
        Ok(())
    }

    /// Returns a file's text with the edits so far. There is none if the file is new.
    fn text_of(&self, path: &str, edited: &Edited) -> Result<Option<String>, String> {
        if let Some(text) = edited.get(path) {
            return Ok(Some(text.clone()));
        }
        muster_proto::disk::if_found(fs::read_to_string(self.root.join(path)))
            .map_err(|error| format!("`{path}` cannot be edited as text ({error})"))
    }

    fn changed(&self, path: &str, before: Option<&str>, change: &Change) -> Result<String, String> {
        let text = before.unwrap_or_default();
        let new = match change {
            Change::Replace { old, new } => {
                return lines::replace(text, old, new).map_err(|why| format!("in `{path}`, {why}"));
            }
            // Some models put the path inside the fence.
            Change::Write(new) | Change::Fence(new) => match &new[..] {
                [first, rest @ ..] if first.trim() == path => rest,
                all => all,
            },
        };
        let remedy = "give SEARCH/REPLACE blocks";
        if self.files.contains(&path) && !self.shown_whole.iter().any(|shown| shown == path) {
            return Err(format!(
                "you have not seen all of `{path}`, so you cannot write it whole; {remedy}"
            ));
        }
        let is_excerpt =
            matches!(change, Change::Fence(_)) && new.len() * 2 <= text.lines().count();
        if is_excerpt || lines::leave_code_out(new, text) {
            return Err(format!(
                "your text is only a part of `{path}`; {remedy}, or the whole file"
            ));
        }
        Ok(lines::join_like(text, new))
    }
}
