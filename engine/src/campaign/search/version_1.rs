//! The `confirmed` rule as the first version of the rules has it. Campaigns that began under it go on
//! under it, and `verify` works out their verdicts with it, so nothing here may change.
//!
//! It takes all code to have the same noise, which is not true of a steady baseline and noisy candidates.

use muster_proto::text::figure;

use super::Search;
use super::keep_rules::Judgement;
use super::promotion::{Phase, Promotion};
use super::stats::{Noise, mean};

/// The number of σ by which a first run must beat the reference.
const FIRST_RUN_SIGMAS: f64 = 1.0;
/// The numbers of candidates after which the head is tested. The last number repeats.
pub const BATCHES: [u32; 3] = [25, 50, 75];

/// The looks of the sequential test, which are the points at which it may stop.
/// Each has the number of runs on each side, and the t statistic
/// at or below which the test gives up.
pub const LOOKS: [(usize, f64); 4] = [(2, 0.0), (4, 0.7), (6, 1.2), (9, f64::INFINITY)];

/// The chance of any false promotion in a whole campaign. Test k gets the share `SPREAD / ((k + SPREAD - 1)(k + SPREAD))`,
/// and those add up to 1 however long it runs. A test's share is split evenly among its looks.
const ERROR_BUDGET: f64 = 0.05;

const SPREAD: f64 = 4.0;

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

impl Search {
    /// The `confirmed` rule: a first run must clearly beat the reference, and a second must beat it too.
    pub(super) fn judge_as_version_1(
        &self,
        index: usize,
        scores: &[f64],
        reference: f64,
    ) -> Judgement {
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

    /// Estimates the noise from the segment's repeats. `split` names a version and a position from
    /// which its repeats count as a separate group.
    pub(super) fn pooled_noise_of_segment(&self, split: Option<(usize, usize)>) -> Noise {
        let mut groups = Vec::new();
        for version in self.segment().baseline..self.versions.len() {
            let boundary = match split {
                Some((split_version, position)) if split_version == version => position,
                _ => 0,
            };
            let (old, new) = self.versions[version].repeats.split_at(boundary);
            for group in [old, new] {
                if group.len() > 1 {
                    groups.push(self.values(group));
                }
            }
        }
        Noise::pooled(groups)
    }

    /// Passes the promotion by a pooled t-test, gives it up, or goes on to the next look.
    pub(super) fn conclude_look_as_version_1(&mut self, promotion: &Promotion, look: usize) {
        let (runs, least_t) = LOOKS[look];
        let sides = self
            .confirmation_trials(promotion)
            .map(|trials| self.values(&trials));
        let challenger_mean = mean(&sides[0]);
        let trunk_mean = mean(&sides[1]);
        let pooled = self.segment().noise;
        // An outlier among these runs widens their own spread, and so cannot pass for a gain.
        let noise = Noise {
            sigma: pooled.sigma.max(Noise::pooled(sides).sigma),
            ..pooled
        };
        let (t, p) = noise.test(self.gain(challenger_mean, trunk_mean), [runs; 2]);
        let test_number = f64::from(self.promotion_tests);
        let alpha = ERROR_BUDGET * SPREAD
            / ((test_number + SPREAD - 1.0) * (test_number + SPREAD))
            / LOOKS.len() as f64;
        let test = if noise.sigma > 0.0 {
            format!("t = {t:.2}, p = {p:.1e}, to be under {alpha:.1e}")
        } else {
            "no noise".to_owned()
        };
        let found = format!(
            "{} against {} on {runs} fresh seeds a side ({test})",
            figure(challenger_mean),
            figure(trunk_mean)
        );
        if p < alpha {
            self.advance_promotion(Phase::Holdout, Some(found))
        } else if t <= least_t {
            self.roll_back(found, Vec::new())
        } else {
            self.advance_promotion(Phase::Look(look + 1), None)
        }
    }
}
