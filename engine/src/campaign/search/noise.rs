//! Estimates how much the head's score varies from run to run, and recognises code that does not vary.
//!
//! The estimate only steers screening. No promotion rests on it, so a wrong one costs runs or gains,
//! and cannot make a false claim.

use super::Search;
use super::stats::{Noise, mean, variance};

/// The noise is estimated from the newest runs that together have this many degrees of freedom.
const RECENT_DEGREES: usize = 16;
/// A gain of more than this many σ is a leap. A much better method often has a noise of its own.
pub const LEAP: f64 = 8.0;
/// The noise since a leap is known once its runs have this many degrees of freedom.
const DEGREES_AFTER_LEAP: usize = 2;
/// Those runs decide alone from then on if their σ differs by this factor from that of all.
const OTHER_SIGMA: f64 = 3.0;
/// Code is steady once this many of its runs have given the same score.
const TIES: usize = 2;
/// The same for a coarse score, such as a count, with which noisy code often ties too.
pub const COARSE_TIES: usize = 5;

/// Whether a score has so few possible neighbours that two noisy runs could give it by chance. It has at
/// most five digits, or may be a rounded fraction with a small denominator, like an accuracy on a few samples.
pub fn is_coarse(score: f64) -> bool {
    let has_few_digits = format!("{score:.4e}").parse() == Ok(score);
    let decimals = score
        .to_string()
        .split_once('.')
        .map_or(0, |(_, digits)| digits.len());
    // A score that was computed in single precision is off by more than its last digit.
    let rounding = (0.5 / 10_f64.powi(decimals as i32)).max(1e-6);
    let is_fraction_of = |denominator: f64| {
        let numerator = (score * denominator).round();
        numerator != 0.0 && (score - numerator / denominator).abs() <= rounding
    };
    has_few_digits || (1..=100).map(f64::from).any(is_fraction_of)
}

/// Some runs of identical code.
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

fn degrees_of(samples: &[Sample]) -> usize {
    samples.iter().map(|sample| sample.degrees as usize).sum()
}

impl Search {
    /// Whether the head has made a leap, and too few runs have been repeated since to know its noise.
    pub(super) fn is_noise_unknown(&self) -> bool {
        self.segment()
            .leap
            .is_some_and(|leap| degrees_of(&self.recent_samples(leap)) < DEGREES_AFTER_LEAP)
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
        if self.follows_version_1() {
            self.segment_mut().noise = self.pooled_noise_of_segment(None);
            return;
        }
        let mut noise = self.noise_since(self.segment().noise_begins);
        if let Some(leap) = self.segment().leap.filter(|_| !self.is_noise_unknown()) {
            let since_leap = self.noise_since(leap);
            if since_leap.sigma.max(noise.sigma) > OTHER_SIGMA * since_leap.sigma.min(noise.sigma) {
                self.segment_mut().noise_begins = leap;
                noise = since_leap;
            }
        }
        self.segment_mut().noise = noise;
    }

    /// Estimates the noise at the head's score, from the versions from `first_version` on.
    fn noise_since(&self, first_version: usize) -> Noise {
        let samples = self.recent_samples(first_version);
        let Some(newest) = samples.first() else {
            return Noise::default();
        };
        let score = self.versions[self.head].reference.unwrap_or(newest.mean);
        Noise {
            sigma: variance_at(score, &samples).sqrt(),
            degrees_of_freedom: degrees_of(&samples),
        }
    }

    /// Returns the newest repeated runs of the versions from `first_version` on, with the newest first.
    fn recent_samples(&self, first_version: usize) -> Vec<Sample> {
        let mut samples = Vec::new();
        for version in self.versions[first_version..].iter().rev() {
            // Screens and repeats lie apart in time, so a drift between them is not taken for noise.
            for trials in [&version.repeats, &version.screens]
                .into_iter()
                .filter(|it| it.len() > 1)
            {
                let scores = self.values(trials);
                samples.push(Sample {
                    mean: mean(&scores),
                    variance: variance(&scores),
                    degrees: (scores.len() - 1) as f64,
                });
            }
            if degrees_of(&samples) >= RECENT_DEGREES {
                break;
            }
        }
        samples
    }
}
