//! The keep rules, which decide from a candidate's screening scores whether it becomes the head.
//!
//! A rule only reads the search and returns a [`Judgement`], on which `screen` acts. To add one, give
//! [`KeepRule`] a variant and [`Search::judge`] an arm. Then check that `confirms_gains`,
//! `baseline_runs` and `threshold_note` give the right answer for it.

use super::Search;
use super::stats::mean;
use muster_proto::campaign::{Choice, KeepRule};
use muster_proto::text::figure;

/// The number of σ by which a first run must beat the reference under the `confirmed` rule.
const FIRST_RUN_SIGMAS: f64 = 1.0;

/// The fresh seeds on which `noise-floor` decides a close case, and that `manual` advises.
const CLOSE_CASE_RUNS: usize = 3;

/// The number of baseline runs from which the noise is first estimated.
const BASELINE_RUNS: usize = 5;

/// Shrinks a kept score towards the reference. A score that was kept for being good is partly luck,
/// and the more so the nearer it is to the reference. Taken whole, a few lucky keeps would raise
/// the reference past real gains.
fn shrunk(score: f64, reference: f64, sigma: f64) -> f64 {
    if sigma == 0.0 {
        score
    } else {
        reference + (score - reference) / (1.0 + (sigma / (score - reference)).powi(2))
    }
}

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
    fn keep_if(is_gain: bool, score: f64) -> Judgement {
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
        match self.rules.keep {
            KeepRule::Strict => Judgement::keep_if(self.gain(newest, reference) > 0.0, newest),
            KeepRule::Confirmed => self.judge_confirmed(index, scores, reference),
            KeepRule::NoiseFloor => self.judge_noise_floor(scores, reference),
            KeepRule::Manual => self.judge_manual(index, scores, reference),
        }
    }

    /// The `confirmed` rule: a first run must clearly beat the reference, and a second must beat it too.
    fn judge_confirmed(&self, index: usize, scores: &[f64], reference: f64) -> Judgement {
        let sigma = self.segment().noise.sigma;
        let newest_gain = self.gain(scores[scores.len() - 1], reference);
        let is_first_run = scores.len() == 1 && !self.candidates[index].has_won;
        if !is_first_run {
            Judgement::keep_if(newest_gain > 0.0, shrunk(mean(scores), reference, sigma))
        } else if newest_gain > FIRST_RUN_SIGMAS * sigma {
            Judgement::Promising
        } else {
            Judgement::Discard
        }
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

    /// Whether a promotion tests the head on fresh seeds. Otherwise each keep is promoted as it comes.
    pub(super) fn confirms_gains(&self) -> bool {
        self.rules.keep == KeepRule::Confirmed
    }

    /// Returns the number of runs with which a segment measures its baseline.
    pub(super) fn baseline_runs(&self) -> usize {
        if self.rules.keep == KeepRule::Strict {
            1
        } else {
            BASELINE_RUNS
        }
    }

    /// Returns the end of a verdict's reason, which says how much noise the keep rule allowed for.
    pub(super) fn threshold_note(&self) -> String {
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
}
