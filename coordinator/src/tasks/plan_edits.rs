//! Finds the earlier snapshots that differ from a unit's only in the plan file, so that `reuse` can look past an edit
//! of that file.
//!
//! The submitter has checked that no code names the file. Whether the unit's own command does is checked here, since
//! `retry --set` can change it.

use std::collections::HashSet;

use muster_engine::decider::commands::UnitRecipe;
use muster_proto::files::{Tree, to_json};
use muster_proto::ledger::{Entry, Event};
use muster_proto::plan::PlanFileCopy;
use muster_proto::{Hash, JobId, limits};

use crate::pool::Pool;
use crate::storage::error::{Result, if_whole};

/// The result of the last search, which the other units of the same plan share.
#[derive(Default)]
pub struct PlanEdits {
    searched: Option<(JobId, PlanFileCopy)>,
    snapshots: Vec<Hash>,
}

impl PlanEdits {
    /// Returns the other snapshots in which `unit` would do the same work, newest first.
    pub fn equal_snapshots(&mut self, pool: &Pool, unit: &UnitRecipe) -> Result<&[Hash]> {
        let recipe = &unit.recipe;
        let Some(copy) = &unit.plan_file else {
            return Ok(&[]);
        };
        let settings = to_json(&(&recipe.spec, &recipe.params, &recipe.setup));
        if recipe.snapshot != Some(copy.snapshot)
            || copy.is_named_in(&String::from_utf8_lossy(&settings))
        {
            return Ok(&[]);
        }
        let wanted = Some((recipe.job, copy.clone()));
        if self.searched != wanted {
            self.snapshots = search(pool, copy)?;
            self.searched = wanted;
        }
        Ok(&self.snapshots)
    }
}

fn search(pool: &Pool, copy: &PlanFileCopy) -> Result<Vec<Hash>> {
    let without_plan = |snapshot: Hash| -> Result<Option<Tree>> {
        let mut tree = if_whole(pool.blobs.tree(snapshot))?;
        if let Some(tree) = &mut tree {
            tree.files.retain(|file| file.path != copy.path);
        }
        Ok(tree)
    };
    let Some(code) = without_plan(copy.snapshot)? else {
        return Ok(Vec::new());
    };
    let jobs: Vec<JobId> = pool.search_jobs(|entries| {
        let newest = entries
            .iter()
            .rev()
            .take(limits::JOBS_SEARCHED_FOR_PLAN_EDITS);
        newest.map(|entry| entry.job).collect()
    })?;
    let mut seen = HashSet::from([copy.snapshot]);
    let mut equal = Vec::new();
    for job in jobs {
        for snapshot in snapshots_of(pool, job)? {
            if seen.insert(snapshot) && without_plan(snapshot)?.as_ref() == Some(&code) {
                equal.push(snapshot);
            }
        }
    }
    Ok(equal)
}

/// Returns the newest snapshot of a job, and the one with which it was submitted.
fn snapshots_of(pool: &Pool, job: JobId) -> Result<Vec<Hash>> {
    pool.store.read(|reader| {
        let mut snapshots = Vec::from_iter(reader.status(job)?.and_then(|it| it.snapshot));
        for (seq, _) in reader.lines(Some(job), 0, 1)? {
            let Entry { event, .. } = reader.entry(seq)?;
            if let Event::JobSubmitted { snapshot, .. } = event {
                snapshots.extend(snapshot);
            }
        }
        Ok(snapshots)
    })
}
