//! Compares and merges the code of a campaign's candidates, using the hashes of its files.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_proto::campaign::view::{Addition, Change};
use muster_proto::campaign::{CodeChange, Input, ROOT};
use muster_proto::files::{File, InnerPath, Link, Tree};
use muster_proto::plan::campaign::matcher;
use muster_proto::{Hash, Refusal, limits, text};

use super::move_builder::MoveBuilder;
use super::{Result, view};
use crate::storage::file;

#[derive(Clone, PartialEq)]
enum Entry {
    File(File),
    Link(Link),
}

type Entries = BTreeMap<InnerPath, Entry>;

fn entries(tree: Tree) -> Entries {
    let files = tree
        .files
        .into_iter()
        .map(|entry| (entry.path.clone(), Entry::File(entry)));
    files
        .chain(
            tree.links
                .into_iter()
                .map(|entry| (entry.path.clone(), Entry::Link(entry))),
        )
        .collect()
}

fn tree_of(entries: Entries, folders: Vec<InnerPath>) -> Tree {
    let mut tree = Tree {
        folders,
        ..Tree::default()
    };
    for entry in entries.into_values() {
        match entry {
            Entry::File(file) => tree.files.push(file),
            Entry::Link(link) => tree.links.push(link),
        };
    }
    tree
}

fn changed<'a>(one: &'a Entries, other: &'a Entries) -> BTreeSet<&'a InnerPath> {
    one.keys()
        .chain(other.keys())
        .filter(|path| one.get(path) != other.get(path))
        .collect()
}

/// A three-way merge of a candidate's change into the head.
pub struct Merge {
    merged: Entries,
    folders: Vec<InnerPath>,
    /// The three versions (base, head, candidate) of each file that both sides have changed.
    contested: Vec<[File; 3]>,
    conflicts: Vec<String>,
}

impl Merge {
    /// Returns the files for the unit that runs the merge, or `None` if no such unit is needed.
    pub fn snapshot(&self) -> Option<Tree> {
        let sides = |(index, all): (usize, &[File; 3])| {
            ["base", "ours", "theirs"]
                .into_iter()
                .zip(all.clone())
                .map(move |(side, it)| file(&format!("{index}/{side}"), it.sha256, it.size))
        };
        let files: Vec<File> = self.contested.iter().enumerate().flat_map(sides).collect();
        (!files.is_empty() && self.conflicts.is_empty()).then(|| Tree {
            files,
            ..Tree::default()
        })
    }

    /// Completes the merge with the merge unit's artifacts. Returns the merged tree, or why the
    /// merge failed.
    pub fn finish(mut self, artifacts: &[File]) -> Result<Tree, String> {
        let is_lost = !self.conflicts.is_empty();
        for (index, [.., theirs]) in self.contested.into_iter().enumerate().filter(|_| !is_lost) {
            match artifacts
                .iter()
                .find(|artifact| artifact.path.as_str() == index.to_string())
            {
                Some(artifact) => drop(self.merged.insert(
                    theirs.path.clone(),
                    Entry::File(File {
                        sha256: artifact.sha256,
                        size: artifact.size,
                        ..theirs
                    }),
                )),
                None => self.conflicts.push(theirs.path.to_string()),
            }
        }
        let tree = tree_of(self.merged, self.folders);
        if self.conflicts.is_empty() {
            tree.check().map(|()| tree)
        } else {
            Err(format!(
                "they conflict in {}",
                text::some_of(self.conflicts, 8)
            ))
        }
    }
}

impl MoveBuilder<'_> {
    fn tree_at(&self, version: usize) -> Result<Tree> {
        self.storage.tree(self.search.versions[version].code)
    }

    /// Prepares the merge that the work item `work` asks for.
    pub fn merge_of(&self, work: usize) -> Result<Merge> {
        let search = &self.search;
        let item = &self.search.work_items[work];
        let origin = item
            .candidate
            .and_then(|index| search.candidates[index].origin)
            .unwrap_or(item.version);
        let base = entries(self.tree_at(search.versions[origin].base.unwrap_or(origin))?);
        let theirs = entries(self.tree_at(origin)?);
        let ours = self.tree_at(item.version)?;
        let mut merge = Merge {
            folders: ours.folders.clone(),
            merged: entries(ours),
            contested: Vec::new(),
            conflicts: Vec::new(),
        };
        let is_protected = self.harness.is_protected();
        for path in changed(&base, &theirs) {
            match (base.get(path), merge.merged.get(path), theirs.get(path)) {
                _ if is_protected(path.as_str()) => merge
                    .conflicts
                    .push(format!("{path}, which is now protected")),
                (_, ours, theirs) if ours == theirs => {}
                (base, ours, Some(theirs)) if base == ours => {
                    drop(merge.merged.insert(path.clone(), theirs.clone()))
                }
                (base, ours, None) if base == ours => drop(merge.merged.remove(path)),
                (Some(Entry::File(base)), Some(Entry::File(ours)), Some(Entry::File(theirs))) => {
                    merge.contested.push([base, ours, theirs].map(File::clone))
                }
                _ => merge.conflicts.push(path.to_string()),
            }
        }
        Ok(merge)
    }

    /// Stores `tree` and describes it as a change to the version `base`. Empty folders are taken
    /// from the base.
    pub fn describe_change(
        &mut self,
        base: usize,
        mut tree: Tree,
        hypothesis: String,
    ) -> Result<(CodeChange, Change)> {
        let is_output = self.harness.is_output();
        tree.files.retain(|file| !is_output(file.path.as_str()));
        let old = self.tree_at(base)?;
        let size = tree
            .files
            .iter()
            .fold(0_u64, |sum, it| sum.saturating_add(it.size));
        let folders = old.folders.clone();
        let before = entries(old);
        let after = entries(tree);
        let files: Vec<String> = changed(&before, &after)
            .into_iter()
            .map(ToString::to_string)
            .collect();
        let is_protected = self.harness.is_protected();
        let tree = tree_of(after, folders);
        let touched = text::some_of(files.iter().filter(|path| is_protected(path)), 8);
        drop(is_protected);
        let fault = match tree.check() {
            _ if !touched.is_empty() => Some(format!("it changes what is protected: {touched}")),
            _ if size > limits::SNAPSHOT_BYTES => {
                Some("it is larger than a snapshot may be".to_owned())
            }
            checked => checked.err(),
        };
        let old_code = self.search.versions[base].code;
        let is_sound = tree.check().is_ok();
        let code = self.put_tree(if is_sound { tree } else { Tree::default() });
        let hypothesis = if hypothesis.trim().is_empty() && !files.is_empty() {
            format!("a change to {}", text::some_of(&files, 3))
        } else {
            text::clip(hypothesis.trim(), 1_000)
        };
        let change = Change {
            base: view::key_of(&self.search, base),
            trees: [old_code, code],
            files,
            fault: fault.clone(),
        };
        Ok((
            CodeChange {
                is_unusable: false,
                diff: None,
                base,
                code,
                hypothesis,
                parent: None,
                lesson: String::new(),
                fault,
            },
            change,
        ))
    }

    /// Counts the lines that are in only one of the two trees.
    fn distance(&self, one: &Entries, other: &Entries) -> Result<usize> {
        let mut lines = HashMap::<(&InnerPath, Vec<u8>), isize>::new();
        for path in changed(one, other) {
            for (entry, sign) in [(one.get(path), 1), (other.get(path), -1)] {
                let text = match entry {
                    Some(Entry::File(file)) if file.size <= limits::MIB => {
                        self.storage.get(file.sha256)?
                    }
                    Some(Entry::File(file)) => file.sha256.0.into(),
                    _ => continue,
                };
                for line in text.split(|byte| *byte == b'\n') {
                    *lines.entry((path, line.to_vec())).or_default() += sign;
                }
            }
        }
        Ok(lines.values().map(|count| count.unsigned_abs()).sum())
    }

    /// Finds the version from which a submitted folder was made: the one that `key` names, or else
    /// the closest in the head's lineage. Treating an older folder as a change to the head would
    /// undo what has been kept since.
    fn base_of(&self, folder: &Entries, key: Option<&str>) -> Result<usize> {
        let search = &self.search;
        match key {
            Some(ROOT) => Ok(search.segment().baseline),
            Some(key) => search.candidates[search.find(key)?].version.ok_or_else(|| {
                Refusal::wrong_state(format!("{key} has no code"), "name another --base")
            }),
            None => {
                let all = search.lineage(search.head).map(|version| {
                    Ok((
                        self.distance(&entries(self.tree_at(version)?), folder)?,
                        version,
                    ))
                });
                Ok(all
                    .collect::<Result<Vec<_>>>()?
                    .into_iter()
                    .min_by_key(|(distance, _)| *distance)
                    .map_or(search.head, |(_, version)| version))
            }
        }
    }

    /// Adds a user's folder as a candidate. Held-out files in the folder are ignored, and the
    /// campaign's own files are taken from the base if the folder lacks them.
    pub fn add(&mut self, addition: &Addition) -> Result<Change> {
        let code = addition.code.ok_or_else(|| {
            Refusal::bad_input("a candidate needs `code`", "use `muster campaign add`")
        })?;
        let mut folder = entries(self.storage.tree(code)?);
        let is_held_out = matcher(&self.harness.held_out);
        folder.retain(|path, _| !is_held_out(path.as_str()));
        let base = self.base_of(&folder, addition.base.as_deref())?;
        for (path, entry) in entries(self.tree_at(base)?)
            .into_iter()
            .filter(|(path, _)| self.harness.own_files.contains(&path.to_string()))
        {
            folder.entry(path).or_insert(entry);
        }
        let (mut offer, change) = self.describe_change(
            base,
            tree_of(folder, Vec::new()),
            addition.hypothesis.clone(),
        )?;
        self.keep_tree(offer.code)?;
        if offer.fault.is_none() {
            offer.diff = self.store_diff(base, offer.code)?;
        }
        self.apply_input(Input::Added {
            offer: CodeChange {
                parent: addition.parent.clone(),
                ..offer
            },
            idea: addition.idea.clone(),
        })
        .map(|()| change)
    }

    /// Starts a new segment, with a new harness and snapshot if `new` gives them. The trunk's
    /// changes to unprotected files are carried over into that snapshot.
    pub fn rebaseline(&mut self, new: Option<(Hash, Hash)>) -> Result<()> {
        let mut rig = self.search.segment().harness;
        let mut code = self.search.versions[self.search.trunk].code;
        if let Some((harness, snapshot)) = new {
            self.keep_harness(harness)?;
            let tree = self.storage.tree(snapshot)?;
            let first = entries(self.tree_at(0)?);
            let trunk = entries(self.storage.tree(code)?);
            let folders = tree.folders.clone();
            let mut merged = entries(tree);
            let is_protected = self.harness.is_protected();
            let is_candidates =
                |path: &&InnerPath| self.search.promotions > 0 && !is_protected(path.as_str());
            for path in changed(&first, &trunk).into_iter().filter(is_candidates) {
                merged.remove(path);
                merged.extend(trunk.get(path).map(|entry| (path.clone(), entry.clone())));
            }
            drop(is_protected);
            let merged = self.put_tree(tree_of(merged, folders));
            rig = self.harness.summary(harness);
            code = self.keep_tree(merged)?;
        }
        self.apply_input(Input::Rebaselined { rig, code })
    }
}
