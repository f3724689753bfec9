//! Creates the units that carry out a search's work: trials, checks, merges and proposals.

use std::sync::Arc;

use muster_proto::api::UnitState;
use muster_proto::campaign::{Input, Purpose};
use muster_proto::files::{Tree, to_json};
use muster_proto::plan::campaign::{matcher, trial_cells};
use muster_proto::plan::{Block, Command, Plan, Spec, Vram};
use muster_proto::receipt::{self, Receipt};

use super::code::Merge;
use super::move_builder::MoveBuilder;
use super::search::{Search, WorkItem, WorkKind};
use super::{Result, view};
use crate::queue::Job;

/// The script of a merge unit. Each folder holds three versions of one file, and a file that
/// conflicts leaves no artifact. `$FAVOUR` stands for the option that settles conflicts, if there is one.
const MERGE: &str = r#"command -v git >/dev/null || { echo "git is not on this worker"; exit 127; }
for file in *; do git merge-file -p $FAVOUR "$file/ours" "$file/base" "$file/theirs" >merged && mv merged "$MUSTER_OUT/$file"; done; rm -f merged"#;
/// The lower limit of the default timeout, which is ten times the baseline's longest run.
const LEAST_TIMEOUT_MS: u64 = 600_000;

/// Returns the id of the unit for a work item, such as `trial-7`.
pub fn name(search: &Search, work: usize) -> String {
    let kind = match search.work_items[work].kind {
        WorkKind::Trial { .. } => "trial",
        WorkKind::Checks => "checks",
        WorkKind::Merge => "merge",
        WorkKind::Propose => "propose",
        WorkKind::Direct => "direct",
    };
    format!("{kind}-{work}")
}

/// Whether a receipt's `unit`, such as `propose-7`, is a turn of the proposer or of the director.
pub fn is_turn(search: &Search, unit: &str) -> bool {
    let work = unit
        .rsplit('-')
        .next()
        .and_then(|it| it.parse::<usize>().ok());
    work.is_some_and(|work| {
        search.work_items.get(work).is_some_and(WorkItem::is_turn) && name(search, work) == unit
    })
}

/// Returns the id of the unit that scores a trial.
pub fn score_name(work: usize) -> String {
    format!("trial-{work}-score")
}

/// Whether the job has this unit, and the unit is pending or running.
pub fn is_open(job: &Job, unit: &str) -> bool {
    job.find(unit).is_ok_and(|index| {
        matches!(
            job.unit_state(index),
            UnitState::Pending | UnitState::Running
        )
    })
}

impl MoveBuilder<'_> {
    /// Whether the job or this move already has a unit with this id.
    pub fn has_unit(&self, id: &str) -> bool {
        self.job.is_some_and(|job| job.has_block(id))
            || self.plans.iter().any(|(plan, _)| plan.units[0].id == id)
    }

    /// Adds a unit for each open work item that has none. A merge that needs no unit ends at once,
    /// and may open more work.
    pub fn launch(&mut self) -> Result<()> {
        while let Some(work) = self
            .search
            .open_work
            .iter()
            .copied()
            .find(|&work| !self.has_unit(&name(&self.search, work)))
        {
            let id = name(&self.search, work);
            let item = self.search.work_items[work].clone();
            let code = self.search.versions[item.version].code;
            match item.kind {
                WorkKind::Trial {
                    after: Some(after), ..
                } => self.launch_holdout(work, after)?,
                WorkKind::Trial { .. } => {
                    self.add_unit(self.trial(id, work, self.harness.evaluate.clone()), code)
                }
                WorkKind::Checks => {
                    if let Some(spec) = self.harness.checks.clone() {
                        self.add_unit(Block::new(id, self.with_timeout(spec).into()), code);
                    }
                }
                WorkKind::Merge => self.launch_merge(id, work)?,
                WorkKind::Propose | WorkKind::Direct => self.launch_turn(id, work)?,
            }
        }
        Ok(())
    }

    /// Adds a unit to this move, with the campaign's setup.
    pub fn add_unit(&mut self, block: Block, snapshot: muster_proto::Hash) {
        let setup = self
            .harness
            .plan
            .setup
            .clone()
            .filter(|_| !block.id.starts_with("merge"));
        self.plans.push((
            Plan {
                setup,
                ..Plan::new("campaign".to_owned(), vec![block])
            },
            Some(snapshot),
        ));
    }

    fn with_timeout(&self, spec: Spec) -> Spec {
        let baselines = &self.search.versions[self.search.segment().baseline].repeats;
        let longest = baselines
            .iter()
            .map(|&index| self.search.work_items[index].run.duration_ms)
            .max();
        Spec {
            timeout_ms: spec
                .timeout_ms
                .or(longest.map(|ms| (10 * ms).max(LEAST_TIMEOUT_MS))),
            ..spec
        }
    }

    /// Builds the unit of a trial. It runs only on the segment's GPU model, and screening trials
    /// have a lower priority than the others.
    fn trial(&self, id: String, work: usize, spec: Spec) -> Block {
        let mut spec = self.with_timeout(spec);
        let item = &self.search.work_items[work];
        let WorkKind::Trial { purpose, seed, .. } = item.kind else {
            return Block::new(id, spec.into());
        };
        if let Some(model) = self
            .search
            .segment()
            .gpu
            .as_ref()
            .filter(|_| spec.ask.gpus > 0)
        {
            spec.ask
                .requires
                .insert("gpu".to_owned(), vec![format!("={model}")]);
        }
        if item.needs_whole_gpu {
            spec.ask.vram = Vram::Whole;
        }
        spec.priority = spec
            .priority
            .saturating_add(i32::from(purpose != Purpose::Screen));
        let cells = trial_cells(
            &view::key_of(&self.search, item.version),
            purpose.as_str(),
            seed,
        );
        Block {
            cells: Some(Arc::new(cells)),
            ..Block::new(id, spec.into())
        }
    }

    /// Adds a unit that gets a trial's artifacts in `$MUSTER_IN/evaluate`. Artifacts that the
    /// campaign's file names are also put in its working folder, where they replace nothing.
    fn add_after(&mut self, mut block: Block, mut tree: Tree, trial: Receipt) -> Result<()> {
        let is_named = matcher(&self.harness.evaluate.outputs);
        for file in self
            .storage
            .artifacts(&trial)?
            .into_iter()
            .filter(|it| !it.bulky && is_named(it.path.as_str()))
            .take(1_000)
        {
            tree.files.push(file);
            if tree.check().is_err() {
                tree.files.pop();
            }
        }
        let worker = (trial.files.bulky_size() > 0).then_some(trial.worker);
        let input = receipt::Input {
            unit: trial.unit,
            folder: "evaluate".to_owned(),
            state: UnitState::Done,
            params: trial.params,
            metrics: trial.metrics,
            files: trial.files,
            worker,
        };
        block.inputs = Some(self.put(to_json(&[input])));
        let snapshot = self.put_tree(tree);
        self.add_unit(block, snapshot);
        Ok(())
    }

    /// Adds the unit that scores a trial. It runs in the baseline's code, so that no code of a
    /// candidate runs in it.
    pub fn launch_score(&mut self, work: usize, trial: Receipt) -> Result<()> {
        let tree = self
            .storage
            .tree(self.search.versions[self.search.segment().baseline].code)?;
        self.harness.score.clone().map_or(Ok(()), |spec| {
            self.add_after(self.trial(score_name(work), work, spec), tree, trial)
        })
    }

    fn launch_holdout(&mut self, work: usize, after: usize) -> Result<()> {
        let mut tree = self
            .storage
            .tree(self.search.versions[self.search.work_items[work].version].code)?;
        if let Some(held_out) = self.harness.held_out_files {
            tree.files.extend(self.storage.tree(held_out)?.files);
        }
        let event = self
            .job
            .and_then(|job| job.receipt(job.find(&name(&self.search, after)).ok()?, None));
        match (event, self.harness.holdout.clone(), tree.check()) {
            (Some(event), Some(spec), Ok(())) => self.add_after(
                self.trial(name(&self.search, work), work, spec),
                tree,
                self.storage.receipt(event)?,
            ),
            _ => self.apply_input(Input::Failed {
                work,
                why: "its files clash with the held-out ones".to_owned(),
                run: Default::default(),
            }),
        }
    }

    /// Starts a merge. A unit is needed only if both sides have changed the same file.
    fn launch_merge(&mut self, id: String, work: usize) -> Result<()> {
        let merge = self.merge_of(work)?;
        match merge.snapshot() {
            Some(tree) => {
                let candidate = self.search.work_items[work].candidate;
                let overrides_head =
                    candidate.is_some_and(|index| self.search.candidates[index].overrides_head);
                let script = MERGE.replace("$FAVOUR", if overrides_head { "--theirs" } else { "" });
                let spec = Spec {
                    kind: self.harness.evaluate.kind.clone(),
                    priority: self.harness.evaluate.priority.saturating_add(1),
                    timeout_ms: Some(LEAST_TIMEOUT_MS),
                    ..Spec::new(Command::Shell(script))
                };
                let snapshot = self.put_tree(tree);
                self.add_unit(Block::new(id, spec.into()), snapshot);
                Ok(())
            }
            None => {
                let input = self.conclude_merge(work, merge, &[]);
                self.apply_input(input)
            }
        }
    }

    /// Completes a merge with the files in `merged`, and returns the search input that reports it.
    pub fn conclude_merge(
        &mut self,
        work: usize,
        merge: Merge,
        merged: &[muster_proto::files::File],
    ) -> Input {
        self.keep_files(merged);
        match merge.finish(merged) {
            Ok(tree) => Input::Merged {
                work,
                code: self.put_tree(tree),
            },
            Err(why) => Input::Failed {
                work,
                why,
                run: Default::default(),
            },
        }
    }
}
