//! Counts what a study's agents spend, and keeps its budget.
//!
//! Spending is known only when a unit has ended, so a study can pass its limit by what its last
//! agents used. It then begins no more work. Only closing needs no budget.

use muster_proto::Refusal;
use muster_proto::role::{COST_METRIC, GateDecision, TOKENS_METRIC, Task};
use muster_proto::study::{Budget, Spending, StepKind};

use super::Result;
use super::gates::gate_of;
use super::move_builder::MoveBuilder;
use super::reports::blockers;
use super::state::{PassedBudget, StepAction};

impl MoveBuilder<'_> {
    /// Adds what the roles' new receipts report, also those of attempts that failed. An experiment's
    /// metrics of the same names are results, and do not count.
    pub fn count_spending(&mut self) -> Result<()> {
        let Some(job) = self.job.filter(|_| !self.study.closed) else {
            return Ok(());
        };
        let counted_through = self.study.spent_through;
        let mut events: Vec<u64> = job
            .unit_indexes()
            .filter(|&index| job.spec(index).role.is_some())
            .flat_map(|index| job.receipts(index))
            .map(|(_, event)| event)
            .filter(|&event| event > counted_through)
            .collect();
        events.sort_unstable();
        for event in events {
            let metrics = self.storage.receipt(event)?.metrics;
            let amount = |name: &str| {
                metrics
                    .get(name)
                    .and_then(|it| it.finite())
                    .unwrap_or_default()
            };
            self.study.spent.add(Spending {
                tokens: amount(TOKENS_METRIC) as u64,
                cost: amount(COST_METRIC),
            });
            self.study.spent_through = event;
        }
        Ok(())
    }

    /// Sets the limits that `budget` has, and keeps the study's others.
    pub fn set_budget(&mut self, budget: Budget) -> Result<()> {
        if !budget.is_valid() {
            return Err(Refusal::bad_input(
                format!("a study cannot have a budget of {budget}"),
                "give a number above 0",
            ));
        }
        self.study.budget = budget.or(self.study.budget);
        Ok(())
    }

    /// Sets the limits that a person has given to `retry`, and refuses if the study could not go on.
    pub fn replace_budget(&mut self, budget: Budget) -> Result<()> {
        self.set_budget(budget)?;
        let study = &self.study;
        if study.is_over_budget() {
            return Err(Refusal::wrong_state(
                format!(
                    "the study has spent {}, and its budget is {}",
                    study.spent, study.budget
                ),
                "add --max-tokens or --max-cost, with more than it has spent",
            ));
        }
        if !budget.is_unlimited() {
            self.note(format!(
                "a person has set its budget to {}",
                self.study.budget
            ));
        }
        Ok(())
    }

    /// Remembers for the final report that the budget is used up, if it is.
    pub fn record_passed_budget(&mut self) {
        let study = &mut self.study;
        if study.is_over_budget() {
            study.passed_budgets.push(PassedBudget {
                budget: study.budget,
                spent: study.spent,
            });
        }
    }

    /// Whether a step that a user's own agent holds cannot end, because it needs judges and the
    /// budget allows no more of them.
    pub fn is_stopped_by_budget(&self, step_index: usize) -> bool {
        let study = &self.study;
        let state = &study.steps[step_index];
        let progress = &state.progress;
        let is_under_way = !progress.awaited_units.is_empty() || progress.argv.is_some();
        if !study.by_hand || !study.is_over_budget() || is_under_way {
            return false;
        }
        let task = match state.kind() {
            StepKind::Review => Some(Task::CodeReview),
            StepKind::Critic => Some(Task::Critique),
            StepKind::BlindReview => Some(Task::BlindReview),
            kind => gate_of(kind).filter(|_| study.has_gates),
        };
        task.is_some_and(|task| self.has_judges(task) && !self.has_passed(step_index, task))
    }

    /// Whether the judges have given the answer to `task` with which the step may end.
    fn has_passed(&self, step_index: usize, task: Task) -> bool {
        let progress = &self.study.steps[step_index].progress;
        if !progress.is_judged || progress.action != Some(StepAction::Role(task)) {
            return false;
        }
        match task {
            Task::Critique | Task::BlindReview => true,
            Task::CodeReview => progress
                .answers
                .iter()
                .all(|given| blockers(&given.answer).is_empty()),
            _ => self.gate_decision(step_index).0 == GateDecision::Approve,
        }
    }
}
