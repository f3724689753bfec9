//! Keeps the history of a study's success criteria, so that none can be lowered unseen.
//!
//! A planner may have a good reason to change a criterion, so a change is not refused. It is noted
//! in the ledger, and shown beside the first criteria to every judge and in the final report.

use muster_proto::study::documents::{self, PlanCriteria};
use muster_proto::study::{CriteriaVersion, Criterion};
use muster_proto::{Hash, text};

use super::Result;
use super::move_builder::MoveBuilder;
use super::results::table_text;

fn list(criteria: &[Criterion]) -> String {
    if criteria.is_empty() {
        return "none".to_owned();
    }
    let items: Vec<String> = criteria
        .iter()
        .map(|it| table_text(&it.to_string()))
        .collect();
    items.join("; ")
}

/// Adds `version` to `history` if its criteria are new, with what it has lowered. Returns whether it did.
fn add_version(history: &mut Vec<CriteriaVersion>, mut version: CriteriaVersion) -> bool {
    let before = history.last().map_or(&[][..], |last| &last.criteria);
    let now = &version.criteria;
    if before.iter().all(|it| now.contains(it)) && now.iter().all(|it| before.contains(it)) {
        return false;
    }
    let is_lowered = |old: &&Criterion| !now.iter().any(|new| new.implies(old));
    version.lowered = before.iter().filter(is_lowered).cloned().collect();
    history.push(version);
    true
}

/// Writes a section on the changes of the criteria, or nothing if there were none. It names no step
/// and no cycle, because blind reviewers read it.
pub fn changes_section(history: &[CriteriaVersion]) -> String {
    if history.len() < 2 {
        return String::new();
    }
    let mut out = "\n## Changes of the success criteria\n\n".to_owned();
    if history.iter().any(|version| !version.lowered.is_empty()) {
        out += "**A criterion was lowered or dropped.** Judge the results against the earlier criteria too.\n\n";
    }
    out +=
        "| Version | Stage | Set after | Criteria | Lowered or dropped |\n|---|---|---|---|---|\n";
    for (version, number) in history.iter().zip(1..) {
        out += &format!(
            "| {number} | {} | {} | {} | {} |\n",
            version.stage,
            text::count(version.runs_before, "run"),
            list(&version.criteria),
            list(&version.lowered)
        );
    }
    out
}

impl MoveBuilder<'_> {
    /// Reads the criteria of the study's plan. A study without a plan has none.
    pub fn plan_criteria(&self) -> Result<PlanCriteria> {
        match self.study.plan {
            Some(plan) => Ok(documents::criteria(&self.storage.get(plan)?)),
            None => Ok(PlanCriteria::default()),
        }
    }

    /// Returns each version of the criteria. An earlier release kept no history, so for its studies
    /// the criteria are taken from the runs.
    pub fn criteria_history(&self) -> Vec<CriteriaVersion> {
        let mut history = self.study.criteria.clone();
        if history.is_empty() {
            for (run, runs_before) in self.study.runs.iter().zip(0..) {
                let version = CriteriaVersion {
                    step: run.step.clone(),
                    stage: run.stage,
                    runs_before,
                    criteria: run.criteria.iter().map(|it| it.criterion.clone()).collect(),
                    lowered: Vec::new(),
                };
                add_version(&mut history, version);
            }
        }
        history
    }

    /// Makes `plan` the study's plan, and records how its criteria differ from those before. A
    /// plan that cannot be read may be mended before anything runs under it, so it is not yet a change.
    pub fn take_plan(&mut self, step_index: usize, plan: Hash) -> Result<()> {
        self.study.plan = Some(self.keep(plan));
        if self.plan_criteria()?.unreadable.is_empty() {
            if self.study.runs.is_empty() {
                self.study.first_plan.get_or_insert(plan);
            }
            self.record_criteria(step_index)?;
        }
        Ok(())
    }

    /// Adds the criteria of the study's plan to their history, if they are new.
    pub fn record_criteria(&mut self, step_index: usize) -> Result<()> {
        let step = &self.study.steps[step_index].step;
        let version = CriteriaVersion {
            step: step.id.clone(),
            stage: step.stage,
            runs_before: self.study.runs.len() as u64,
            criteria: self.plan_criteria()?.readable,
            lowered: Vec::new(),
        };
        let mut history = self.criteria_history();
        if add_version(&mut history, version)
            && let [.., before, now] = &history[..]
        {
            let how = if now.lowered.is_empty() {
                "changed"
            } else {
                "lowered"
            };
            self.note_on(
                step_index,
                format_args!(
                    "the success criteria are {how}, from {} to {}",
                    list(&before.criteria),
                    list(&now.criteria)
                ),
            );
        }
        self.study.criteria = history;
        Ok(())
    }
}
