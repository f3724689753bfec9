//! Screening: starts the merges, checks and trials that candidates need, and acts on what the keep
//! rule makes of their scores.

use muster_proto::campaign::{Approval, KeepRule, Purpose, State, VerdictKind};
use muster_proto::text::{self, figure};

use super::keep_rules::Judgement;
use super::noise::LEAP;
use super::stats::mean;
use super::{Search, WorkKind};

impl Search {
    pub(super) fn is_busy(&self, index: usize) -> bool {
        self.count_open(|work| work.candidate == Some(index)) > 0
    }

    /// Returns a candidate's newest version and that version's base.
    fn version_and_base(&self, index: usize) -> Option<(usize, usize)> {
        let version = self.candidates[index].version?;
        Some((version, self.versions[version].base?))
    }

    /// Judges each candidate whose trials have ended and whose base has a score to beat.
    pub(super) fn conclude_screens(&mut self) {
        for index in self.active_candidates.clone() {
            if let Some((version, base)) = self.version_and_base(index)
                && self.versions[base].is_in_head_lineage
                && !self.is_busy(index)
                && let Some(reference) = self.score_to_beat(base)
            {
                self.conclude_screen(index, version, base, reference);
            }
        }
    }

    fn conclude_screen(&mut self, index: usize, version: usize, base: usize, reference: f64) {
        let trials = self.versions[version].screens.clone();
        let scores = self.values(&trials);
        if !scores.is_empty() {
            self.candidates[index].score = Some(mean(&scores));
            self.candidates[index].reference = Some(reference);
        }
        let comparison = || {
            let scores = text::some_of(scores.iter().map(|score| figure(*score)), 4);
            format!("{scores} against {}", figure(reference))
        };
        match self.judge(index, &scores, reference) {
            Judgement::Unknown => {}
            Judgement::Discard
                if self.versions[version].reverts_to.is_some() && self.may_override(index) =>
            {
                self.override_head(index)
            }
            Judgement::Discard => {
                let why = format!(
                    "{}, which is no gain that counts{}",
                    comparison(),
                    self.threshold_note()
                );
                self.conclude_candidate(index, State::Discarded, why, trials);
                self.give_back_if_outdone(index, version);
                self.update_noise();
            }
            Judgement::Keep(score) if base == self.head => {
                self.keep(index, version, score, &comparison())
            }
            // The head has moved on, so the candidate must be merged with it and run again.
            Judgement::Keep(_) => self.candidates[index].has_won = true,
            Judgement::Promising => {
                if base != self.head && self.rules.keep != KeepRule::Manual {
                    self.candidates[index].has_won = true;
                }
            }
            Judgement::Ask if self.candidates[index].is_undecided => {}
            Judgement::Ask => {
                let advice = self.advice(&scores, reference);
                let why = format!(
                    "{}{}; the advice is `{advice}`",
                    comparison(),
                    self.threshold_note()
                );
                self.candidates[index].is_undecided = true;
                self.candidates[index].reason = Some(why.clone());
                self.record_verdict(VerdictKind::Waits, &[index], why, trials);
            }
        }
    }

    /// Makes a candidate's version the head, with `score` as the new score to beat.
    pub(super) fn keep(&mut self, index: usize, version: usize, score: f64, comparison: &str) {
        let sigma = self.segment().noise.sigma;
        let gain = self.versions[self.head]
            .reference
            .map_or(0.0, |before| self.gain(score, before));
        if sigma > 0.0 && gain > LEAP * sigma {
            self.segment_mut().leap = Some(version);
        }
        self.head = version;
        self.versions[version].reference = Some(score);
        self.versions[version].is_in_head_lineage = true;
        let candidate = &self.candidates[index];
        let merged = if candidate.has_won && candidate.wanted_runs > 0 {
            ", merged with the head"
        } else {
            ""
        };
        let why = format!("{comparison}{merged}{}", self.threshold_note());
        self.conclude_candidate(
            index,
            State::Kept,
            why,
            self.versions[version].screens.clone(),
        );
        self.retry_undone_changes(version);
        self.update_noise();
    }

    /// Whether the candidate at index `index` needs a person's approval before it runs.
    pub fn waits_for_dispatch(&self, index: usize) -> bool {
        self.rules.approval == Approval::Review && !self.candidates[index].is_dispatched
    }

    /// Returns the task that a candidate needs next, and the version for it. An inner `None` means
    /// a screening trial.
    pub(super) fn next_work(&self, index: usize) -> Option<(Option<WorkKind>, usize)> {
        let (version, base) = self.version_and_base(index)?;
        let candidate = &self.candidates[index];
        let is_measured = !self.versions[version].screens.is_empty();
        let base_version = &self.versions[base];
        let is_held_back =
            self.waits_for_dispatch(index) || self.is_busy(index) || candidate.is_undecided;
        if is_held_back
            || (is_measured && base_version.is_in_head_lineage && base_version.reference.is_none())
        {
            return None;
        }
        Some(
            if base != self.head
                && (candidate.has_won || !is_measured || !base_version.is_in_head_lineage)
            {
                (Some(WorkKind::Merge), self.head)
            } else if self.segment().harness.has_checks && !self.versions[version].is_checked {
                (Some(WorkKind::Checks), version)
            } else {
                (None, version)
            },
        )
    }

    /// Starts the next work of waiting candidates. Those that have a score go first.
    pub(super) fn dispatch_screens(&mut self) {
        let mut waiting: Vec<usize> = self.active_candidates.iter().copied().collect();
        waiting.sort_by_key(|&index| self.candidates[index].score.is_none());
        for index in waiting {
            let Some((kind, version)) = self.next_work(index).filter(|_| self.has_slot()) else {
                continue;
            };
            let kind = match kind {
                Some(kind) => kind,
                None if self.may_measure() && self.has_budget_for(1) => WorkKind::Trial {
                    purpose: Purpose::Screen,
                    seed: self.fresh_seed(),
                    after: None,
                },
                None => continue,
            };
            let candidate = &mut self.candidates[index];
            candidate.state = State::Running;
            candidate.reason = None;
            if kind == WorkKind::Merge {
                candidate.wanted_runs = 1;
            }
            self.start_work(kind, version, Some(index));
        }
    }

    /// Puts the head back on `version`. What was kept after it, or tried on that, is screened again.
    pub(super) fn reset_head(&mut self, version: usize) {
        for dropped in self
            .lineage(self.head)
            .take_while(|index| *index != version)
            .collect::<Vec<_>>()
        {
            self.versions[dropped].is_in_head_lineage = false;
            if let Some(index) = self.versions[dropped].candidate
                && self.candidates[index].state == State::Kept
            {
                self.active_candidates.insert(index);
            }
        }
        self.head = version;
        for index in self.active_candidates.clone() {
            let is_dropped = |version: usize| !self.versions[version].is_in_head_lineage;
            let is_merging_into_dropped = self.count_open(|work| {
                work.candidate == Some(index)
                    && work.kind == WorkKind::Merge
                    && is_dropped(work.version)
            }) > 0;
            let is_kept = self.candidates[index].state == State::Kept;
            if is_kept
                || is_merging_into_dropped
                || self
                    .version_and_base(index)
                    .is_some_and(|(_, base)| is_dropped(base))
            {
                self.screen_again(index);
            }
        }
    }

    pub(super) fn screen_again(&mut self, index: usize) {
        self.withdraw(|work| work.candidate == Some(index));
        let candidate = &mut self.candidates[index];
        let was_kept = candidate.state == State::Kept;
        candidate.state = State::Pending;
        candidate.has_won = false;
        candidate.is_undecided = false;
        candidate.reason = Some("it is rebased and screened again".to_owned());
        candidate.score = None;
        // A version that was kept must not be taken for one that is being tried.
        if let Some(old) = candidate.version.filter(|_| was_kept) {
            self.candidates[index].version = Some(self.add_version(
                self.versions[old].code,
                self.versions[old].base,
                Some(index),
            ));
        }
    }
}
