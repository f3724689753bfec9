//! Screening: the keep rules that decide from a candidate's runs whether it becomes the new head.

use muster_proto::campaign::{Approval, Choice, KeepRule, Purpose, State, VerdictKind};
use muster_proto::text::{self, figure};

use super::stats::mean;
use super::{Search, WorkKind};

/// The number of σ by which a first run must beat the reference under the `confirmed` rule.
const FIRST_RUN_SIGMAS: f64 = 1.0;
/// The fresh seeds on which `noise-floor` decides a close case, and that `manual` advises.
const CLOSE_CASE_RUNS: usize = 3;

/// Shrinks a kept score towards the reference. A score that was kept for being good is partly luck,
/// and the more so the nearer it is to the reference. Taken whole, a few lucky keeps would raise
/// the bar past real gains.
fn shrunk(score: f64, reference: f64, sigma: f64) -> f64 {
    if sigma == 0.0 {
        score
    } else {
        reference + (score - reference) / (1.0 + (sigma / (score - reference)).powi(2))
    }
}

enum Judgement {
    /// The candidate has no result yet.
    Unknown,
    /// The candidate is worth another run.
    Promising,
    /// The candidate is kept, and the value is the head's new reference score.
    Keep(f64),
    Discard,
    Ask,
}

impl Search {
    fn judge(&self, index: usize, values: &[f64], reference: f64) -> Judgement {
        let candidate = &self.candidates[index];
        let segment = self.segment();
        let gain = |value| self.gain(value, reference);
        let floor = segment.floor.unwrap_or_default();
        let keep_if = |holds, value| {
            if holds {
                Judgement::Keep(value)
            } else {
                Judgement::Discard
            }
        };
        match (self.rules.keep, values) {
            (_, []) => Judgement::Unknown,
            (KeepRule::Strict, &[.., value]) => keep_if(gain(value) > 0.0, value),
            (KeepRule::Confirmed, &[first])
                if !candidate.has_won && gain(first) > FIRST_RUN_SIGMAS * segment.noise.sigma =>
            {
                Judgement::Promising
            }
            (KeepRule::Confirmed, &[_]) if !candidate.has_won => Judgement::Discard,
            (KeepRule::Confirmed, &[.., second]) => keep_if(
                gain(second) > 0.0,
                shrunk(mean(values), reference, segment.noise.sigma),
            ),
            (KeepRule::NoiseFloor, &[first, ref fresh @ ..]) => {
                match gain(first) > floor && gain(first) <= 2.0 * floor {
                    true if fresh.len() < CLOSE_CASE_RUNS => Judgement::Promising,
                    true => keep_if(gain(mean(fresh)) > self.rules.multiple * floor, mean(fresh)),
                    false => keep_if(gain(first) > self.rules.multiple * floor, first),
                }
            }
            (KeepRule::Manual, _) if values.len() < candidate.wanted_runs => Judgement::Promising,
            (KeepRule::Manual, _) if candidate.has_won => keep_if(
                gain(mean(values)) > 0.0 || self.is_kept_by_hand(index),
                mean(values),
            ),
            (KeepRule::Manual, _) => Judgement::Ask,
        }
    }

    /// Whether a person kept this very code. Code that was merged since must also beat the head.
    fn is_kept_by_hand(&self, index: usize) -> bool {
        self.candidates[index].wanted_runs == 0
    }

    /// Returns the choice that is suggested to a person under the `manual` rule.
    fn advice(&self, values: &[f64], reference: f64) -> Choice {
        let gain = self.gain(mean(values), reference);
        let sigma = self.segment().noise.sigma;
        let recent: Vec<f64> = self
            .candidates
            .iter()
            .rev()
            .filter_map(|it| it.score.filter(|_| it.reference == Some(reference)))
            .take(3)
            .collect();
        let agree_elsewhere = recent.len() == 3
            && recent.iter().all(|it| {
                (it - mean(&recent)).abs() <= sigma && (it - reference).abs() > 3.0 * sigma
            });
        let before = self.versions[self.trunk]
            .base
            .filter(|_| self.trunk != self.segment().baseline)
            .and_then(|base| self.versions[base].reference);
        match gain {
            _ if agree_elsewhere => Choice::Rebaseline,
            _ if gain > 2.0 * sigma || (values.len() >= CLOSE_CASE_RUNS && gain > sigma) => {
                Choice::Keep
            }
            _ if gain > 0.0 && values.len() < CLOSE_CASE_RUNS => Choice::More,
            _ if self.streak >= 5
                && before.is_some_and(|before| self.gain(reference, before) <= sigma) =>
            {
                Choice::Rewind
            }
            _ => Choice::Discard,
        }
    }

    pub(super) fn is_busy(&self, index: usize) -> bool {
        self.count_open(|work| work.candidate == Some(index)) > 0
    }

    /// Returns a candidate's newest version and that version's base.
    fn version_and_base(&self, index: usize) -> Option<(usize, usize)> {
        let version = self.candidates[index].version?;
        Some((version, self.versions[version].base?))
    }

    pub(super) fn conclude_screens(&mut self) {
        for index in self.active_candidates.iter().copied().collect::<Vec<_>>() {
            let versions = self.version_and_base(index).filter(|(_, base)| {
                self.versions[*base].is_in_head_lineage && !self.is_busy(index)
            });
            let Some(((version, base), reference)) =
                versions.and_then(|it| Some((it, self.versions[it.1].reference?)))
            else {
                continue;
            };
            let trials = self.versions[version].screens.clone();
            let values = self.values(&trials);
            let why = || {
                format!(
                    "{} against {}",
                    text::some_of(values.iter().map(|it| figure(*it)), 4),
                    figure(reference)
                )
            };
            if !values.is_empty() {
                self.candidates[index].score = Some(mean(&values));
                self.candidates[index].reference = Some(reference);
            }
            match self.judge(index, &values, reference) {
                Judgement::Unknown => {}
                Judgement::Discard => self.conclude_candidate(
                    index,
                    State::Discarded,
                    format!(
                        "{}, which is no gain that counts{}",
                        why(),
                        self.threshold_note()
                    ),
                    trials,
                ),
                Judgement::Keep(value) if base == self.head => {
                    self.head = version;
                    self.versions[version].reference = Some(value);
                    self.versions[version].is_in_head_lineage = true;
                    let merged = if self.candidates[index].has_won
                        && self.candidates[index].wanted_runs > 0
                    {
                        ", merged with the head"
                    } else {
                        ""
                    };
                    self.conclude_candidate(
                        index,
                        State::Kept,
                        format!("{}{merged}{}", why(), self.threshold_note()),
                        trials,
                    );
                }
                Judgement::Keep(_) => self.candidates[index].has_won = true,
                Judgement::Promising => {
                    self.candidates[index].has_won |=
                        base != self.head && self.rules.keep != KeepRule::Manual
                }
                Judgement::Ask if self.candidates[index].is_undecided => {}
                Judgement::Ask => {
                    let why = format!(
                        "{}{}; the advice is `{}`",
                        why(),
                        self.threshold_note(),
                        self.advice(&values, reference)
                    );
                    self.candidates[index].is_undecided = true;
                    self.candidates[index].reason = Some(why.clone());
                    self.record_verdict(VerdictKind::Waits, &[index], why, trials);
                }
            }
        }
    }

    fn threshold_note(&self) -> String {
        match (self.rules.keep, self.segment()) {
            (KeepRule::Strict, _) => String::new(),
            (KeepRule::NoiseFloor, segment) => {
                format!(
                    " (the floor is {})",
                    figure(segment.floor.unwrap_or_default())
                )
            }
            (_, segment) => format!(" (σ = {})", figure(segment.noise.sigma)),
        }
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
            candidate.wanted_runs = if kind == WorkKind::Merge {
                1
            } else {
                candidate.wanted_runs
            };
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
            self.active_candidates.extend(
                self.versions[dropped]
                    .candidate
                    .filter(|&index| self.candidates[index].state == State::Kept),
            );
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
