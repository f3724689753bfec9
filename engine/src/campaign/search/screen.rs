//! Screening: the keep rules that decide from a candidate's runs whether it becomes the new head.

use muster_proto::campaign::{Approval, Choice, KeepRule, Purpose, State, VerdictKind};
use muster_proto::text::{self, figure};

use super::stats::mean;
use super::{Search, Task};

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
    fn judge(&self, at: usize, values: &[f64], reference: f64) -> Judgement {
        let candidate = &self.candidates[at];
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
                gain(mean(values)) > 0.0 || self.is_kept_by_hand(at),
                mean(values),
            ),
            (KeepRule::Manual, _) => Judgement::Ask,
        }
    }

    /// Whether a person kept this very code. Code that was merged since must also beat the head.
    fn is_kept_by_hand(&self, at: usize) -> bool {
        self.candidates[at].wanted_runs == 0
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

    pub(super) fn is_busy(&self, at: usize) -> bool {
        self.count_open(|work| work.candidate == Some(at)) > 0
    }

    /// Returns a candidate's newest version and that version's base.
    fn version_and_base(&self, at: usize) -> Option<(usize, usize)> {
        let version = self.candidates[at].version?;
        Some((version, self.versions[version].base?))
    }

    pub(super) fn conclude_screens(&mut self) {
        for at in self.active.iter().copied().collect::<Vec<_>>() {
            let versions = self
                .version_and_base(at)
                .filter(|(_, base)| self.versions[*base].is_under_head && !self.is_busy(at));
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
                self.candidates[at].score = Some(mean(&values));
                self.candidates[at].reference = Some(reference);
            }
            match self.judge(at, &values, reference) {
                Judgement::Unknown => {}
                Judgement::Discard => self.decide(
                    at,
                    State::Discarded,
                    format!("{}, which is no gain that counts{}", why(), self.bar()),
                    trials,
                ),
                Judgement::Keep(value) if base == self.head => {
                    self.head = version;
                    self.versions[version].reference = Some(value);
                    self.versions[version].is_under_head = true;
                    let merged =
                        if self.candidates[at].has_won && self.candidates[at].wanted_runs > 0 {
                            ", merged with the head"
                        } else {
                            ""
                        };
                    self.decide(
                        at,
                        State::Kept,
                        format!("{}{merged}{}", why(), self.bar()),
                        trials,
                    );
                }
                Judgement::Keep(_) => self.candidates[at].has_won = true,
                Judgement::Promising => {
                    self.candidates[at].has_won |=
                        base != self.head && self.rules.keep != KeepRule::Manual
                }
                Judgement::Ask if self.candidates[at].is_undecided => {}
                Judgement::Ask => {
                    let why = format!(
                        "{}{}; the advice is `{}`",
                        why(),
                        self.bar(),
                        self.advice(&values, reference)
                    );
                    self.candidates[at].is_undecided = true;
                    self.candidates[at].reason = Some(why.clone());
                    self.rule(VerdictKind::Waits, &[at], why, trials);
                }
            }
        }
    }

    fn bar(&self) -> String {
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

    /// Whether the candidate at index `at` needs a person's approval before it runs.
    pub fn waits_for_dispatch(&self, at: usize) -> bool {
        self.rules.approval == Approval::Review && !self.candidates[at].is_dispatched
    }

    /// Returns the task that a candidate needs next, and the version for it. An inner `None` means
    /// a screening trial.
    pub(super) fn need(&self, at: usize) -> Option<(Option<Task>, usize)> {
        let (version, base) = self.version_and_base(at)?;
        let candidate = &self.candidates[at];
        let is_measured = !self.versions[version].screens.is_empty();
        let base_version = &self.versions[base];
        let is_held_back =
            self.waits_for_dispatch(at) || self.is_busy(at) || candidate.is_undecided;
        if is_held_back
            || (is_measured && base_version.is_under_head && base_version.reference.is_none())
        {
            return None;
        }
        Some(match () {
            () if base != self.head
                && (candidate.has_won || !is_measured || !base_version.is_under_head) =>
            {
                (Some(Task::Merge), self.head)
            }
            () if self.segment().rig.has_checks && !self.versions[version].is_checked => {
                (Some(Task::Checks), version)
            }
            () => (None, version),
        })
    }

    /// Starts the next work of waiting candidates. Those that have a score go first.
    pub(super) fn dispatch_screens(&mut self) {
        let mut waiting: Vec<usize> = self.active.iter().copied().collect();
        waiting.sort_by_key(|&at| self.candidates[at].score.is_none());
        for at in waiting {
            let Some((task, version)) = self.need(at).filter(|_| self.has_slot()) else {
                continue;
            };
            let task = match task {
                Some(task) => task,
                None if self.may_measure() && self.has_room_for(1) => Task::Trial {
                    purpose: Purpose::Screen,
                    seed: self.fresh_seed(),
                    after: None,
                },
                None => continue,
            };
            let candidate = &mut self.candidates[at];
            candidate.state = State::Running;
            candidate.reason = None;
            candidate.wanted_runs = if task == Task::Merge {
                1
            } else {
                candidate.wanted_runs
            };
            self.start(task, version, Some(at));
        }
    }

    /// Puts the head back on `version`. What was kept after it, or tried on that, is screened again.
    pub(super) fn drop_head(&mut self, version: usize) {
        for dropped in self
            .lineage(self.head)
            .take_while(|at| *at != version)
            .collect::<Vec<_>>()
        {
            self.versions[dropped].is_under_head = false;
            self.active.extend(
                self.versions[dropped]
                    .candidate
                    .filter(|&at| self.candidates[at].state == State::Kept),
            );
        }
        self.head = version;
        for at in self.active.clone() {
            let is_adrift = |version: usize| !self.versions[version].is_under_head;
            let is_merging_adrift = self.count_open(|work| {
                work.candidate == Some(at) && work.task == Task::Merge && is_adrift(work.version)
            }) > 0;
            let is_kept = self.candidates[at].state == State::Kept;
            if is_kept
                || is_merging_adrift
                || self
                    .version_and_base(at)
                    .is_some_and(|(_, base)| is_adrift(base))
            {
                self.screen_again(at);
            }
        }
    }

    pub(super) fn screen_again(&mut self, at: usize) {
        self.withdraw(|work| work.candidate == Some(at));
        let candidate = &mut self.candidates[at];
        let was_kept = candidate.state == State::Kept;
        candidate.state = State::Pending;
        candidate.has_won = false;
        candidate.is_undecided = false;
        candidate.reason = Some("it is rebased and screened again".to_owned());
        candidate.score = None;
        // A version that was kept must not be taken for one that is being tried.
        if let Some(old) = candidate.version.filter(|_| was_kept) {
            self.candidates[at].version =
                Some(self.add_version(self.versions[old].code, self.versions[old].base, Some(at)));
        }
    }
}
