//! Finds the files that an agent has changed in the code and in its memory folder, and saves them
//! as artifacts of the agent's unit.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use muster_client::snapshot;
use muster_proto::files::Tree;
use muster_proto::role;

use crate::{AgentRun, Result, files};

/// The record names at most this many of the changes that were not allowed.
const DROPPED_LISTED: usize = 20;

impl AgentRun {
    /// Saves every file that is new or changed, and records those that are gone.
    /// The campaign decides whether the changes are allowed.
    pub(crate) fn save_all_changes(&mut self, before: &Tree) -> Result<()> {
        // An agent may have copied these back, or written its notes to the wrong place.
        for folder in [role::MEMORY_IN_SNAPSHOT, role::CONTEXT_IN_SNAPSHOT] {
            files::remove(&self.work.join(folder))?;
        }
        let after = snapshot::take_standalone(&self.work)?.tree;
        let removed = before
            .files
            .iter()
            .filter(|file| !self.work.join(&file.path).is_file());
        self.record.removed = removed.map(|file| file.path.to_string()).collect();
        let known: HashSet<_> = before
            .files
            .iter()
            .map(|file| (&file.path, file.sha256, file.executable))
            .collect();
        let changed = after
            .files
            .iter()
            .filter(|file| !known.contains(&(&file.path, file.sha256, file.executable)));
        Ok(files::copy(
            &self.work,
            changed,
            &self.artifact_folder(role::FILES),
        )?)
    }

    /// Saves the files that the role may change, and records its other changes as dropped.
    pub(crate) fn save_allowed_changes(&mut self, before: &Tree) -> Result<()> {
        let task = self.assignment.task;
        let after = snapshot::take_standalone(&self.work)?.tree;
        let contents = |tree: &Tree| -> HashSet<_> {
            tree.files
                .iter()
                .map(|file| (file.path.to_string(), file.sha256))
                .collect()
        };
        let mut dropped = BTreeSet::new();
        for (path, _) in contents(before).symmetric_difference(&contents(&after)) {
            if !task.may_change(path) {
                dropped.insert(path.clone());
            }
        }
        for link in &after.links {
            if !before.links.contains(link) {
                dropped.insert(format!("the link {}", link.path));
            }
        }
        self.record.dropped = dropped.into_iter().take(DROPPED_LISTED).collect();
        let allowed = after
            .files
            .iter()
            .filter(|file| task.may_change(file.path.as_str()));
        Ok(files::copy(
            &self.work,
            allowed,
            &self.artifact_folder(role::FILES),
        )?)
    }

    /// Saves the agent's memory, for its next run.
    pub(crate) fn save_memory(&self) -> Result<()> {
        let notes = if self.memory.is_dir() {
            snapshot::take_standalone(&self.memory)?.tree.files
        } else {
            Vec::new()
        };
        Ok(files::copy(
            &self.memory,
            &notes,
            &self.artifact_folder(role::MEMORY),
        )?)
    }

    fn artifact_folder(&self, prefix: &str) -> PathBuf {
        self.out.join(prefix.trim_end_matches('/'))
    }
}
