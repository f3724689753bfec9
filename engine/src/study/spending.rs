//! Counts what a study's agents spend, and keeps its budget.
//!
//! Spending is known only when a unit has ended, so a study can pass its limit by what its last
//! agents used. It then begins no more work. Only closing needs no budget.

use muster_proto::Refusal;
use muster_proto::role::{COST_METRIC, TOKENS_METRIC};
use muster_proto::study::{Budget, Spending};

use super::Result;
use super::move_builder::MoveBuilder;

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

    /// Notes that the study waits for a person, if its budget is used up.
    pub fn note_if_over_budget(&mut self) {
        if self.study.is_over_budget()
            && let Some(why) = self.study.obstacle()
        {
            self.note(format!("blocked: {why}"));
        }
    }
}
