//! The keep rules, which decide from a candidate's screening scores whether it becomes the head.
//!
//! A rule only reads the search and returns a [`Judgement`], on which `screen` acts. To add one, give
//! [`KeepRule`] a variant and [`Search::judge`] an arm. Then check that `confirms_gains`,
//! `baseline_runs` and `threshold_note` give the right answer for it.

use super::Search;
use super::stats::mean;
use muster_proto::campaign::{Choice, KeepRule};
use muster_proto::text::figure;

// The constants of the `confirmed` rule's screening, in σ. They decide only how fast a campaign gets on.

/// A first run that gains this much is kept.
const CLEAR_GAIN: f64 = 1.3;
/// One that gains this much gets a second run.
const PROMISING_GAIN: f64 = 0.85;
/// The two are kept if their mean gains this much.
const GAIN_IN_TWO_RUNS: f64 = 0.5;
/// Half of a gain of this size, in one run, is taken to be luck.
const HALF_LUCK: f64 = 1.6;
/// Each candidate in a row that is not kept lowers the score to beat by this much.
const EASING_STEP: f64 = 0.04;
/// All of them together lower it by at most this much.
const MOST_EASING: f64 = 0.8;

/// The fresh seeds on which `noise-floor` decides a close case, and that `manual` advises.
const CLOSE_CASE_RUNS: usize = 3;

/// The number of baseline runs from which the noise is first estimated.
const BASELINE_RUNS: usize = 5;
/// The `confirmed` rule begins with this many, and makes no more if they show that there is no noise.
const FIRST_BASELINE_RUNS: usize = 2;

/// What a keep rule makes of a candidate's scores so far.
pub(super) enum Judgement {
    /// The candidate has no result yet.
    Unknown,
    /// The candidate is worth another run.
    Promising,
    /// The candidate is kept, and the value is the head's new reference score.
    Keep(f64),
    /// The candidate has no gain that counts.
    Discard,
    /// A person must decide.
    Ask,
}

impl Judgement {
    /// Keeps the candidate with this score, or discards it.
    pub(super) fn keep_if(is_gain: bool, score: f64) -> Judgement {
        if is_gain {
            Judgement::Keep(score)
        } else {
            Judgement::Discard
        }
    }
}

impl Search {
    /// Applies the campaign's keep rule to the screening scores of the candidate at `index`, oldest
    /// first. `reference` is the score to beat.
    pub(super) fn judge(&self, index: usize, scores: &[f64], reference: f64) -> Judgement {
        let Some(&newest) = scores.last() else {
            return Judgement::Unknown;
        };
        if self.rules.min_gain.is_some()
            && self.rules.keep != KeepRule::Manual
            && !self.counts_as_gain(mean(scores), reference)
        {
            return Judgement::Discard;
        }
        match self.rules.keep {
            KeepRule::Strict => Judgement::keep_if(self.gain(newest, reference) > 0.0, newest),
            KeepRule::Confirmed if self.follows_version_1() => {
                self.judge_as_version_1(index, scores, reference)
            }
            KeepRule::Confirmed => self.judge_confirmed(index, scores, reference),
            KeepRule::NoiseFloor => self.judge_noise_floor(scores, reference),
            KeepRule::Manual => self.judge_manual(index, scores, reference),
        }
    }

    /// The `confirmed` rule: a clear gain is kept at once, and a doubtful one gets a second run.
    fn judge_confirmed(&self, index: usize, scores: &[f64], reference: f64) -> Judgement {
        let sigma = self.segment().noise.sigma;
        let gain = self.gain(mean(scores), reference);
        // A candidate that has beaten an earlier head has had its first run.
        let is_first_run = scores.len() == 1 && !self.candidates[index].has_won;
        let least_gain = if is_first_run {
            CLEAR_GAIN
        } else {
            GAIN_IN_TWO_RUNS
        };
        // While the noise is unknown, the old σ could hide a gain. Two runs that both gain then decide.
        let is_unknown = self.is_noise_unknown();
        let always_gains = scores
            .iter()
            .all(|score| self.gain(*score, reference) > 0.0);
        if gain > least_gain * sigma || (is_unknown && always_gains && !is_first_run) {
            // A score that was kept for being good is partly luck, and the more so the smaller its gain is.
            // Taken whole, a few lucky keeps would raise the reference past real gains.
            let half_luck = HALF_LUCK * sigma / (scores.len() as f64).sqrt();
            let luck = gain / (1.0 + (gain / half_luck).powi(2));
            Judgement::Keep(mean(scores) - self.gain(luck, 0.0))
        } else if is_first_run && (gain > PROMISING_GAIN * sigma || (is_unknown && always_gains)) {
            Judgement::Promising
        } else {
            Judgement::Discard
        }
    }

    /// Returns the score that a change to `version` must beat, once there is one. A reference that rests
    /// on screening alone is lowered a little while nothing beats it, since it may still be a lucky one.
    pub(super) fn score_to_beat(&self, version: usize) -> Option<f64> {
        let reference = self.versions[version].reference?;
        if !self.confirms_gains()
            || self.follows_version_1()
            || !self.versions[version].repeats.is_empty()
        {
            return Some(reference);
        }
        let sigmas = (EASING_STEP * f64::from(self.streak)).min(MOST_EASING);
        Some(reference - self.gain(sigmas * self.segment().noise.sigma, 0.0))
    }

    /// The `noise-floor` rule: a gain must exceed a multiple of the floor. A close case is decided on fresh seeds.
    fn judge_noise_floor(&self, scores: &[f64], reference: f64) -> Judgement {
        let floor = self.segment().floor.unwrap_or_default();
        let first_gain = self.gain(scores[0], reference);
        let fresh = &scores[1..];
        let is_close = first_gain > floor && first_gain <= 2.0 * floor;
        if is_close && fresh.len() < CLOSE_CASE_RUNS {
            return Judgement::Promising;
        }
        let score = if is_close { mean(fresh) } else { scores[0] };
        Judgement::keep_if(
            self.gain(score, reference) > self.rules.multiple * floor,
            score,
        )
    }

    /// The `manual` rule: a person decides, and may first ask for more runs.
    fn judge_manual(&self, index: usize, scores: &[f64], reference: f64) -> Judgement {
        let candidate = &self.candidates[index];
        if scores.len() < candidate.wanted_runs {
            Judgement::Promising
        } else if candidate.has_won {
            let score = mean(scores);
            Judgement::keep_if(
                self.gain(score, reference) > 0.0 || self.is_kept_by_hand(index),
                score,
            )
        } else {
            Judgement::Ask
        }
    }

    /// Whether a person kept this very code. Code that was merged since must also beat the head.
    fn is_kept_by_hand(&self, index: usize) -> bool {
        self.candidates[index].wanted_runs == 0
    }

    /// Returns the choice that is suggested to a person under the `manual` rule.
    pub(super) fn advice(&self, values: &[f64], reference: f64) -> Choice {
        let gain = self.gain(mean(values), reference);
        let sigma = self.segment().noise.sigma;
        let recent: Vec<f64> = self
            .candidates
            .iter()
            .rev()
            .filter_map(|candidate| {
                candidate
                    .score
                    .filter(|_| candidate.reference == Some(reference))
            })
            .take(3)
            .collect();
        let agree_elsewhere = recent.len() == 3
            && recent.iter().all(|score| {
                (score - mean(&recent)).abs() <= sigma && (score - reference).abs() > 3.0 * sigma
            });
        let previous_reference = self.versions[self.trunk]
            .base
            .filter(|_| self.trunk != self.segment().baseline)
            .and_then(|base| self.versions[base].reference);
        let has_enough_runs = values.len() >= CLOSE_CASE_RUNS;
        let was_last_gain_small = previous_reference
            .is_some_and(|previous_reference| self.gain(reference, previous_reference) <= sigma);
        if agree_elsewhere {
            Choice::Rebaseline
        } else if gain > 2.0 * sigma || (has_enough_runs && gain > sigma) {
            Choice::Keep
        } else if gain > 0.0 && !has_enough_runs {
            Choice::More
        } else if self.streak >= 5 && was_last_gain_small {
            Choice::Rewind
        } else {
            Choice::Discard
        }
    }

    /// Whether `score` is better than `reference`, by at least the campaign's `min_gain`.
    pub(super) fn counts_as_gain(&self, score: f64, reference: f64) -> bool {
        let gain = self.gain(score, reference);
        gain > 0.0
            && self
                .rules
                .min_gain
                .is_none_or(|least| gain >= least.over(reference))
    }

    /// Whether a promotion tests the head on fresh seeds. Otherwise each keep is promoted as it comes.
    pub(super) fn confirms_gains(&self) -> bool {
        self.rules.keep == KeepRule::Confirmed
    }

    /// Returns the number of runs with which a segment measures its baseline.
    pub(super) fn baseline_runs(&self) -> usize {
        if self.rules.keep == KeepRule::Strict {
            1
        } else if self.confirms_gains() && !self.follows_version_1() && !self.needs_noise_estimate()
        {
            FIRST_BASELINE_RUNS
        } else {
            BASELINE_RUNS
        }
    }

    /// Whether the baseline's first runs have left it open how much it varies.
    pub(super) fn needs_noise_estimate(&self) -> bool {
        let baseline = self.segment().baseline;
        self.versions[baseline].repeats.len() >= FIRST_BASELINE_RUNS && !self.is_steady(baseline)
    }

    /// Returns the end of a verdict's reason, which says how much noise the keep rule allowed for.
    pub(super) fn threshold_note(&self) -> String {
        match (self.rules.keep, self.segment()) {
            (_, segment) if let Some(least) = self.rules.min_gain => {
                let reference = self.versions[self.head].reference.unwrap_or_default();
                format!(
                    " (σ = {}, and `min_gain` is {})",
                    figure(segment.noise.sigma),
                    figure(least.over(reference))
                )
            }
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
}
