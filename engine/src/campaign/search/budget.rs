//! Tracks what is left of a campaign's budget, and decides when the campaign ends.
//!
//! Runs and GPU time are reserved as a trial starts, by the mean of those that have ended. The search
//! leaves enough for a last promotion, but never more than half of a budget.

use muster_proto::campaign::{Purpose, State, StopReason, VerdictKind};
use muster_proto::text::{self, figure};

use super::{Search, WorkItem, WorkKind};

/// The number of remaining candidates below which a promotion test waits for the last candidate.
const FINAL_CANDIDATES: u32 = 10;

impl Search {
    fn typical_ms(&self) -> u64 {
        self.cost.run_ms / u64::from(self.finished_runs.max(1))
    }

    /// Whether the budget allows `runs` more runs with `reserved` runs set aside. A withdrawn run
    /// is charged in full.
    fn fits(&self, runs: u32, reserved: u32) -> bool {
        let budget = self.rules.budget;
        let each_ms = self.typical_ms() * u64::from(self.segment().harness.gpus);
        let gpu_ms =
            self.cost.gpu_ms + each_ms * u64::from(self.cost.runs - self.finished_runs + runs);
        budget
            .runs
            .is_none_or(|limit| self.cost.runs + runs + reserved.min(limit / 2) <= limit)
            && budget.gpu_ms.is_none_or(|limit| {
                gpu_ms + (each_ms * u64::from(reserved)).min(limit / 2) <= limit
            })
    }

    pub(super) fn affords(&self, runs: u32) -> bool {
        self.fits(runs, 0)
    }

    pub(super) fn cannot_afford(&self, runs: u32) -> bool {
        !self.affords(runs)
    }

    /// Returns the latest campaign time at which `runs` consecutive runs can begin.
    fn last_start_ms(&self, runs: u32) -> Option<u64> {
        let rounds = runs + self.promotion_runs().div_ceil(self.rules.parallel);
        self.rules
            .budget
            .time_ms
            .map(|limit| limit - (self.typical_ms() * u64::from(rounds)).min(limit / 2))
    }

    /// Whether the budget allows `runs` more runs and still covers a final promotion. While a
    /// promotion runs under the `confirmed` rule, two are reserved for.
    pub(super) fn has_budget_for(&self, runs: u32) -> bool {
        let reserved = self.promotion_runs()
            * (1 + u32::from(self.promotion.is_some() && self.confirms_gains()));
        self.fits(runs, reserved)
            && self
                .last_start_ms(runs.min(2))
                .is_none_or(|last| self.cost.time_ms < last)
    }

    /// Whether the budget allows one more candidate, besides those that still need a run.
    pub(super) fn has_budget_for_candidate(&self) -> bool {
        let unmeasured = self
            .active_candidates
            .iter()
            .filter(|&&index| self.candidates[index].state == State::Pending)
            .count();
        let proposals = self.count_open(|work| work.kind == WorkKind::Propose) as u32;
        let has_place = self
            .rules
            .budget
            .candidates
            .is_none_or(|limit| self.cost.candidates + proposals < limit);
        self.stop.is_none()
            && has_place
            && self.spent_limit().is_none()
            && self.has_budget_for(
                unmeasured as u32
                    + proposals
                    + 1
                    + u32::from(self.confirms_gains() && !self.saves_runs()),
            )
    }

    pub(super) fn is_near_the_end(&self) -> bool {
        self.rules
            .budget
            .candidates
            .is_some_and(|limit| limit - self.cost.candidates.min(limit) < FINAL_CANDIDATES)
            || !self.has_budget_for(self.promotion_runs().min(FINAL_CANDIDATES))
    }

    /// Returns the next time at which the search has something to decide without any other input,
    /// in milliseconds since the campaign began.
    pub fn wake_ms(&self) -> Option<u64> {
        let moments = [
            self.last_start_ms(2),
            self.last_start_ms(1),
            self.rules.budget.time_ms,
            Some(self.proposer.not_before_ms).filter(|_| self.stop.is_none()),
            self.director_deadline_ms(),
        ];
        moments
            .into_iter()
            .flatten()
            .filter(|&moment| moment > self.cost.time_ms && !self.ended)
            .min()
    }

    /// Takes no more candidates from now on. Those that have begun go on.
    pub(super) fn begin_to_stop(&mut self, reason: StopReason, why: String) {
        if self.stop.is_none() {
            self.stop = Some(reason);
            self.record_verdict(VerdictKind::Stopping, &[], why, Vec::new());
        }
        self.withdraw(WorkItem::is_turn);
    }

    /// Discards the undecided candidates that `is_selected` accepts, and withdraws their work.
    pub(super) fn abandon(&mut self, is_selected: impl Fn(&Search, usize) -> bool, why: &str) {
        for index in self
            .active_candidates
            .iter()
            .copied()
            .filter(|&index| is_selected(self, index))
            .collect::<Vec<_>>()
        {
            self.withdraw(|work| work.candidate == Some(index));
            self.conclude_candidate(index, State::Discarded, why.to_owned(), Vec::new());
        }
    }

    pub(super) fn check_stop_conditions(&mut self) {
        let budget = self.rules.budget;
        let has_no_promotion = self.promotion.is_none();
        let is_out_of_time = budget
            .time_ms
            .is_some_and(|limit| self.cost.time_ms >= limit);
        if self.meets_target(self.trunk) {
            self.stop = self.stop.filter(|reason| *reason == StopReason::Target);
            self.begin_to_stop(
                StopReason::Target,
                format!(
                    "the trunk has reached the target of {}",
                    figure(budget.target.unwrap_or_default())
                ),
            );
            self.abandon(|_, _| true, "the campaign reached its target first");
        } else if self
            .rules
            .stop_after
            .is_some_and(|limit| self.streak >= limit)
        {
            self.begin_to_stop(
                StopReason::Plateau,
                format!(
                    "{} in a row were not kept",
                    text::count(self.streak, "candidate")
                ),
            );
        } else if budget
            .candidates
            .is_some_and(|limit| self.cost.candidates >= limit)
        {
            self.begin_to_stop(
                StopReason::Budget,
                format!(
                    "its budget of {} is spent",
                    text::count(self.cost.candidates, "candidate")
                ),
            );
        } else if let Some(limit) = self.spent_limit()
            && self.count_open(|work| work.kind == WorkKind::Propose) == 0
        {
            self.begin_to_stop(
                StopReason::Budget,
                format!("its budget of {limit} is spent"),
            );
        } else if is_out_of_time
            || (has_no_promotion
                && self.active_candidates.is_empty()
                && self.count_open(|work| work.kind == WorkKind::Propose) == 0
                && !self.has_budget_for_candidate()
                && !self.tests_before_stopping())
        {
            self.begin_to_stop(
                StopReason::Budget,
                "what is left of its budget is kept for confirming its result".to_owned(),
            );
        }
        self.abandon_what_cannot_finish(is_out_of_time);
    }

    /// Discards the candidates for which no budget is left, and those that a broken trunk would hold up for ever.
    fn abandon_what_cannot_finish(&mut self, is_out_of_time: bool) {
        let has_no_promotion = self.promotion.is_none();
        let needs_a_run = |search: &Search, index| {
            search.next_work(index).is_some() || search.waits_for_dispatch(index)
        };
        let has_no_baseline = self.versions[self.trunk].reference.is_none()
            && self.open_work.is_empty()
            && self.cannot_afford(1);
        if is_out_of_time || has_no_baseline {
            self.abandon(|_, _| true, "the budget ran out first");
        } else if has_no_promotion && !self.has_budget_for(1) && !self.tests_before_stopping() {
            self.abandon(needs_a_run, "the budget ran out first");
        }
        if self.trunk_failure.is_some()
            && (is_out_of_time || self.stop == Some(StopReason::Stopped))
        {
            self.abandon(|_, _| true, "the campaign ended while it was blocked");
            self.roll_back(
                "the trunk crashes, so nothing can be compared with it".to_owned(),
                Vec::new(),
            );
        }
    }

    pub(super) fn end_if_over(&mut self) {
        let Some(reason) = self.stop.filter(|_| {
            self.active_candidates.is_empty() && self.promotion.is_none() && self.head == self.trunk
        }) else {
            return;
        };
        let is_measuring = self.versions[self.trunk].reference.is_none()
            && self.count_open(|work| work.purpose() == Some(Purpose::Baseline)) > 0;
        let is_out_of_time = self
            .rules
            .budget
            .time_ms
            .is_some_and(|limit| self.cost.time_ms >= limit);
        if is_measuring && !is_out_of_time && reason != StopReason::Stopped {
            return;
        }
        self.open_work.clear();
        self.ended = true;
        let scores = [self.segment().baseline, self.trunk]
            .map(|version| self.score(version).map_or("unmeasured".to_owned(), figure));
        let found = if self.promotions == 0 {
            "no gain was confirmed".to_owned()
        } else if self.trunk == self.segment().baseline {
            "no further gain was confirmed in its last segment".to_owned()
        } else {
            format!(
                "{} went from {} to {}",
                self.rules.metric, scores[0], scores[1]
            )
        };
        self.record_verdict(
            VerdictKind::Ended,
            &[],
            format!("{found} ({reason})"),
            Vec::new(),
        );
    }
}
