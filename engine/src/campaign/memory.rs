//! Carries a proposer's or a director's memory folder from turn to turn.
//!
//! A turn gets the memory as it is when the turn begins. When the turn succeeds, the files that it
//! changed are put into the memory as it is then, so parallel turns lose nothing in different files.
//! If two turns only appended to one text file, it gets both additions. Otherwise the turn that
//! ends later wins that file.

use std::collections::BTreeMap;

use muster_proto::campaign::Input;
use muster_proto::files::{File, InnerPath, Tree};
use muster_proto::receipt::Receipt;
use muster_proto::role::{self, Record};

use super::Result;
use super::move_builder::MoveBuilder;
use crate::storage::files_below;

/// The size limit of a memory. It is part of every turn's snapshot.
const MEMORY_BYTES: u64 = 4 << 20;
/// The most files in a memory.
const MEMORY_FILES: usize = 1_000;
/// The endings of the files that stay valid when two additions are joined.
const APPENDABLE: [&str; 3] = [".md", ".txt", ".jsonl"];

type Files = BTreeMap<InnerPath, File>;

fn by_path(files: Vec<File>) -> Files {
    files
        .into_iter()
        .map(|file| (file.path.clone(), file))
        .collect()
}

/// Returns the memory as a turn left it. An older worker knows no memory, and leaves the folder
/// among the code. So what the turn did to it there counts too.
fn left_by_turn(given: &Files, artifacts: &[File], record: &Record) -> Files {
    let folder = format!("{}/", role::MEMORY_IN_SNAPSHOT);
    let saved = files_below(role::MEMORY, artifacts);
    if !saved.is_empty() {
        return by_path(saved);
    }
    let mut left = given.clone();
    left.retain(|path, _| !record.removed.contains(&format!("{folder}{path}")));
    left.extend(by_path(files_below(
        &format!("{}{folder}", role::FILES),
        artifacts,
    )));
    left
}

fn has_room_for(memory: &Files, file: &File) -> bool {
    let others = || memory.values().filter(|other| other.path != file.path);
    let size = others().fold(file.size, |sum, other| sum.saturating_add(other.size));
    size <= MEMORY_BYTES && others().count() < MEMORY_FILES
}

impl MoveBuilder<'_> {
    /// Returns the files in the memory of the role whose turn `work` is.
    pub fn memory_for(&self, work: usize) -> Result<Vec<File>> {
        match self.search.memory(self.search.work_items[work].kind) {
            Some(tree) => Ok(self.storage.tree(tree)?.files),
            None => Ok(Vec::new()),
        }
    }

    /// Puts what a finished turn has changed into its role's memory. A file for which there is no
    /// room stays as it was.
    pub fn remember(
        &mut self,
        work: usize,
        receipt: &Receipt,
        artifacts: &[File],
        record: &Record,
    ) -> Result<()> {
        let snapshot = match receipt.snapshot {
            Some(tree) => self.storage.tree(tree)?.files,
            None => Vec::new(),
        };
        let given = by_path(files_below(
            &format!("{}/", role::MEMORY_IN_SNAPSHOT),
            &snapshot,
        ));
        let left = left_by_turn(&given, artifacts, record);
        if left == given {
            return Ok(());
        }
        let mut memory = by_path(self.memory_for(work)?);
        memory.retain(|path, file| left.contains_key(path) || given.get(path) != Some(file));
        let changed = left
            .values()
            .filter(|file| given.get(&file.path) != Some(file));
        for file in changed.take(MEMORY_FILES) {
            let joined = self.join(given.get(&file.path), memory.get(&file.path), file)?;
            if has_room_for(&memory, &joined) {
                memory.insert(joined.path.clone(), joined);
            }
        }
        let mut tree = Tree {
            files: memory.into_values().collect(),
            ..Tree::default()
        };
        // One turn may have made a file where another made a folder.
        if tree.check().is_err() {
            tree.files.retain(|file| left.contains_key(&file.path));
        }
        self.keep_files(&tree.files);
        let memory = self.put_tree(tree);
        self.apply_input(Input::Remembered { work, memory })
    }

    /// Returns what a file becomes that a turn has changed from `given` to `own`, while the memory has `current`.
    fn join(&mut self, given: Option<&File>, current: Option<&File>, own: &File) -> Result<File> {
        let is_appendable = APPENDABLE
            .iter()
            .any(|ending| own.path.as_str().ends_with(ending));
        let is_contested = |current: &&File| Some(*current) != given && *current != own;
        let Some(current) = current.filter(is_contested) else {
            return Ok(own.clone());
        };
        if !is_appendable || own.size > MEMORY_BYTES {
            return Ok(own.clone());
        }
        let start = match given {
            Some(file) => self.storage.get(file.sha256)?,
            None => Vec::new(),
        };
        let mut joined = self.storage.get(current.sha256)?;
        let own_text = self.storage.get(own.sha256)?;
        if !joined.starts_with(&start) || !own_text.starts_with(&start) {
            return Ok(own.clone());
        }
        let addition = &own_text[start.len()..];
        if !joined.ends_with(b"\n") && !addition.starts_with(b"\n") {
            joined.push(b'\n');
        }
        joined.extend(addition);
        Ok(File {
            size: joined.len() as u64,
            sha256: self.put(joined),
            ..own.clone()
        })
    }
}
