//! Records the end of a trial, a check or a merge in the search.

use muster_proto::campaign::{Purpose, Run, State, VerdictKind};
use muster_proto::{Hash, Refusal};

use super::{Result, Search, WorkItem, WorkKind};

/// The number of crashes after which the trunk counts as broken, and not as unlucky.
const MAX_TRUNK_CRASHES: u32 = 3;

impl Search {
    /// Ends an open work item and returns it. It refuses unless `is_expected` accepts the item's kind.
    pub(super) fn close_work(
        &mut self,
        work_index: usize,
        is_expected: impl Fn(WorkKind) -> bool,
    ) -> Result<WorkItem> {
        if !self.open_work.contains(&work_index) || !is_expected(self.work_items[work_index].kind) {
            return Err(Refusal::wrong_state(
                format!("the campaign waits for no such end of its work {work_index}"),
                "restore a backup",
            ));
        }
        self.open_work.remove(&work_index);
        Ok(self.work_items[work_index].clone())
    }

    fn charge_run(&mut self, work_index: usize, run: &Run) {
        self.finished_runs += 1;
        self.cost.run_ms += run.duration_ms;
        self.cost.gpu_ms += run.duration_ms * u64::from(self.segment().harness.gpus);
        self.work_items[work_index].run = run.clone();
    }

    pub(super) fn record_score(&mut self, work_index: usize, value: f64, run: &Run) -> Result {
        let work = self.close_work(work_index, |kind| {
            matches!(kind, WorkKind::Trial { .. }) && value.is_finite()
        })?;
        self.charge_run(work_index, run);
        self.work_items[work_index].value = Some(value);
        let segment = self.segment_mut();
        segment.gpu = segment.gpu.take().or_else(|| run.gpu.clone());
        let repeats_a_seed = segment.same_seed_trial == Some(work_index);
        if self.repeat_if_shared(work_index) {
            return Ok(());
        }
        let version = &mut self.versions[work.version];
        match work.purpose() {
            Some(Purpose::Screen) => version.screens.push(work_index),
            Some(Purpose::Holdout) => version.held_out.push(work_index),
            _ if repeats_a_seed => {}
            _ => {
                version.repeats.push(work_index);
                self.update_noise();
            }
        }
        Ok(())
    }

    pub(super) fn record_failure(&mut self, work_index: usize, why: &str, run: &Run) -> Result {
        let work = self.close_work(work_index, |_| true)?;
        let mut trials = Vec::new();
        if work.purpose().is_some() {
            trials.push(work_index);
            self.charge_run(work_index, run);
        } else {
            self.work_items[work_index].run = run.clone();
        }
        match (work.kind, work.candidate) {
            (WorkKind::Direct, _) => self.direction_failed(why),
            (WorkKind::Propose, _) => self.proposal_failed(work_index, why),
            (WorkKind::Merge, Some(candidate)) => self.resolve_conflict(candidate, why),
            (WorkKind::Checks, Some(candidate)) => {
                self.conclude_candidate(candidate, State::ChecksFailed, why.to_owned(), trials);
                self.consider_repair(candidate, work_index);
            }
            (_, Some(candidate)) => {
                self.conclude_candidate(candidate, State::Crashed, why.to_owned(), trials);
                self.consider_repair(candidate, work_index);
            }
            _ if work.version != self.trunk => {
                let what = if work.purpose() == Some(Purpose::Holdout) {
                    "its holdout"
                } else {
                    "a run of it"
                };
                self.roll_back_newer_half(
                    format!("{what} crashed in trial-{work_index}: {why}"),
                    trials,
                )
            }
            (_, None) => {
                self.record_trunk_crash(&work, why, trials);
            }
        }
        Ok(())
    }

    /// Counts a crash of the trunk. It blocks the campaign if the trunk has never had a score, or keeps crashing.
    fn record_trunk_crash(&mut self, work: &WorkItem, why: &str, trials: Vec<usize>) {
        self.trunk_crashes += 1;
        if self.trunk_failure.is_none()
            && (self.trunk_crashes >= MAX_TRUNK_CRASHES
                || self.versions[self.trunk].reference.is_none())
        {
            let what = match work.purpose() {
                Some(Purpose::Holdout) => "crashes in `holdout`",
                _ if work.kind == WorkKind::Checks => "fails its own checks",
                _ => "crashes",
            };
            let why = format!(
                "the {} {what}: {why}",
                if self.trunk == self.segment().baseline {
                    "baseline"
                } else {
                    "trunk"
                }
            );
            self.trunk_failure = Some(why.clone());
            self.record_verdict(VerdictKind::Blocked, &[], why, trials);
        }
    }

    pub(super) fn record_merge(&mut self, work_index: usize, code: Hash) -> Result {
        let work = self.close_work(work_index, |kind| kind == WorkKind::Merge)?;
        match work.candidate {
            Some(candidate) if code == self.versions[work.version].code => self.conclude_candidate(
                candidate,
                State::Discarded,
                "the head has this change already".to_owned(),
                Vec::new(),
            ),
            Some(candidate) => {
                self.candidates[candidate].version =
                    Some(self.add_version(code, Some(work.version), Some(candidate)));
                self.reject_if_tried(candidate);
            }
            None => {}
        }
        Ok(())
    }
}
