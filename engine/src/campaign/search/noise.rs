//! Estimates how much the head's score varies from run to run, and recognises code that does not vary.
//!
//! The estimate only steers screening. No promotion rests on it, so a wrong one costs runs or gains,
//! and cannot make a false claim.

use super::Search;
use super::stats::{Noise, mean, variance};

/// The noise is estimated from the newest runs that together have this many degrees of freedom.
const RECENT_DEGREES: usize = 16;
/// Runs say little about the noise of code whose score is more than this many σ from theirs.
const FAR: f64 = 6.0;
/// Code that far from all repeated runs gets this many before it is kept.
pub const RUNS_WHEN_FAR: usize = 3;
/// The runs near the head decide alone if their variance differs by this factor from that of all.
const OTHER_VARIANCE: f64 = 9.0;
/// Code is steady once this many of its runs have given the same score.
const TIES: usize = 2;
/// The same for a coarse score, such as a count, with which noisy code often ties too.
pub const COARSE_TIES: usize = 5;

/// Whether a score has so few possible neighbours that two noisy runs could give it by chance: it has
/// at most four digits, or is a fraction with a small denominator, like an accuracy on a few samples.
pub fn is_coarse(score: f64) -> bool {
    let has_few_digits = format!("{score:.3e}").parse() == Ok(score);
    let is_multiple_of_one_over = |denominator: i32| {
        let steps = score * f64::from(denominator);
        steps.round() != 0.0 && (steps - steps.round()).abs() < 1e-6 * f64::from(denominator)
    };
    has_few_digits || (1..=100).any(is_multiple_of_one_over)
}

/// Some runs of identical code.
#[derive(Clone, Copy)]
struct Sample {
    mean: f64,
    variance: f64,
    degrees: f64,
}

/// The variance at one score under one model of the noise, and how well that model fits.
struct Fit {
    variance: f64,
    log_likelihood: f64,
}

/// Fits a model in which the deviation at a score is a constant times `scale(score)`.
fn fit(samples: &[Sample], score: f64, scale: impl Fn(f64) -> f64) -> Fit {
    let degrees: f64 = samples.iter().map(|it| it.degrees).sum();
    let squares: f64 = samples
        .iter()
        .map(|it| it.degrees * it.variance / scale(it.mean).powi(2))
        .sum();
    let log_scales: f64 = samples
        .iter()
        .map(|it| it.degrees * scale(it.mean).ln())
        .sum();
    let unit_variance = squares / degrees;
    Fit {
        variance: unit_variance * scale(score).powi(2),
        log_likelihood: -log_scales - degrees / 2.0 * unit_variance.ln(),
    }
}

/// Returns the variance at `score`. The noise may be constant, or proportional to the score, as in
/// timings. Until the samples tell which, the smaller one is taken, since too large a one hides gains.
fn variance_at(score: f64, samples: &[Sample]) -> f64 {
    let constant = fit(samples, score, |_| 1.0);
    if constant.variance == 0.0 || samples.iter().any(|it| it.mean * score <= 0.0) {
        return constant.variance;
    }
    let proportional = fit(samples, score, f64::abs);
    match proportional.log_likelihood - constant.log_likelihood {
        1.0.. => proportional.variance,
        ..-1.0 => constant.variance,
        _ => constant.variance.min(proportional.variance),
    }
}

/// Returns the variance at `score`, from the samples near it alone if they show another noise than the
/// rest. A much better method often has a noise of its own.
fn local_variance(score: f64, samples: &[Sample]) -> f64 {
    let overall = variance_at(score, samples);
    let is_near = |sample: &Sample| (sample.mean - score).abs() <= FAR * overall.sqrt();
    let near: Vec<Sample> = samples.iter().copied().filter(is_near).collect();
    if near.iter().map(|it| it.degrees).sum::<f64>() < (RUNS_WHEN_FAR - 1) as f64 {
        return overall;
    }
    let local = variance_at(score, &near);
    if local.max(overall) > OTHER_VARIANCE * local.min(overall) {
        local
    } else {
        overall
    }
}

impl Search {
    /// Whether a candidate's score is so far from all other code that has been run twice that its noise is unknown.
    pub(super) fn is_noise_unknown_for(&self, index: usize, score: f64) -> bool {
        let sigma = self.segment().noise.sigma;
        let others = self.versions[self.segment().baseline..]
            .iter()
            .filter(|it| it.candidate != Some(index));
        let mut repeated = others
            .rev()
            .flat_map(|it| [&it.repeats, &it.screens])
            .filter(|trials| trials.len() > 1);
        sigma > 0.0
            && repeated.all(|trials| (mean(&self.values(trials)) - score).abs() > FAR * sigma)
    }

    /// Returns the scores of all of a version's runs, except those on the holdout.
    pub(super) fn all_scores(&self, version: usize) -> Vec<f64> {
        let version = &self.versions[version];
        [self.values(&version.screens), self.values(&version.repeats)].concat()
    }

    /// Whether a version has given the same score so often that it can be taken to have no noise.
    pub(super) fn is_steady(&self, version: usize) -> bool {
        let scores = self.all_scores(version);
        !self.follows_version_1()
            && scores.len() >= TIES
            && scores.iter().all(|score| *score == scores[0])
            && (scores.len() >= COARSE_TIES || !is_coarse(scores[0]))
    }

    /// Brings the segment's noise up to date, after a new score or a new head.
    pub(super) fn update_noise(&mut self) {
        self.segment_mut().noise = if self.follows_version_1() {
            self.pooled_noise_of_segment(None)
        } else {
            self.noise_at_head()
        };
    }

    fn noise_at_head(&self) -> Noise {
        let mut samples = Vec::new();
        let mut degrees_of_freedom = 0;
        for version in (self.segment().baseline..self.versions.len()).rev() {
            // Screens and repeats lie apart in time, so a drift between them is not taken for noise.
            for trials in [
                &self.versions[version].repeats,
                &self.versions[version].screens,
            ] {
                if trials.len() > 1 {
                    let scores = self.values(trials);
                    degrees_of_freedom += scores.len() - 1;
                    samples.push(Sample {
                        mean: mean(&scores),
                        variance: variance(&scores),
                        degrees: (scores.len() - 1) as f64,
                    });
                }
            }
            if degrees_of_freedom >= RECENT_DEGREES {
                break;
            }
        }
        let Some(newest) = samples.first() else {
            return Noise::default();
        };
        let score = self.versions[self.head].reference.unwrap_or(newest.mean);
        Noise {
            sigma: local_variance(score, &samples).sqrt(),
            degrees_of_freedom,
        }
    }
}
