//! The sequential test by which a promotion decides whether the challenger is better than the trunk.
//!
//! Both run the same fresh seeds, close together in time, and a t-test is made on the difference at each
//! seed. That holds whatever noise each side has, and whether or not the seed matters. What the two share,
//! such as a hard seed or a slow hour, cancels out.

use muster_proto::text::{self, figure};

use super::Search;
use super::noise::{COARSE_TIES, is_coarse};
use super::promotion::{Phase, Promotion};
use super::stats::{mean, p_value, variance};

/// A point at which the test may stop.
#[derive(Clone, Copy)]
pub struct Look {
    /// The challenger's runs up to here.
    pub runs: usize,
    /// The t statistic at or below which the test gives up.
    pub least_t: f64,
}

const fn look(runs: usize, least_t: f64) -> Look {
    Look { runs, least_t }
}

/// The looks when the trunk is noisy, and runs as often as the challenger.
const PAIRED_LOOKS: [Look; 4] = [
    look(3, 0.0),
    look(4, 0.5),
    look(6, 1.0),
    look(9, f64::INFINITY),
];
/// The looks when the trunk is steady. Nothing cancels a skew of the challenger's noise then, and a few
/// runs could miss its rare bad ones. So the early looks pass only a challenger that is steady too.
const ONE_SIDED_LOOKS: [Look; 4] = [
    look(3, f64::NEG_INFINITY),
    look(COARSE_TIES + 1, 0.0),
    look(12, 1.0),
    look(18, f64::INFINITY),
];
/// The first of those looks that can pass a challenger which varies.
const FIRST_ONE_SIDED_TEST: usize = 2;
/// While the search goes on, a test that has not passed by this look is postponed.
const LAST_LOOK_BEFORE_THE_END: usize = 2;

/// The chance of any false promotion in a whole campaign, if the noise is Gaussian. The promise is 5%, and
/// the rest is a margin for noise that is not.
const ERROR_BUDGET: f64 = 0.04;
/// Test k gets the share `SPREAD / ((k + SPREAD - 1)(k + SPREAD))` of that, and those shares add up to 1.
const SPREAD: f64 = 2.0;
/// The one-sided test gets only this part of its share, since a skew makes its p-value too small.
const ONE_SIDED_PART: f64 = 0.02;

/// Returns the smallest gap between two different values, or 0 if all are the same.
fn smallest_step(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let gaps = values.windows(2).map(|pair| pair[1] - pair[0]);
    gaps.filter(|gap| *gap > 0.0)
        .min_by(f64::total_cmp)
        .unwrap_or(0.0)
}

impl Search {
    fn looks(&self) -> [Look; 4] {
        if !self.is_steady(self.trunk) {
            return PAIRED_LOOKS;
        }
        let mut looks = ONE_SIDED_LOOKS;
        if self.saves_runs() {
            looks[0].runs = 1;
        }
        looks
    }

    /// Returns how many runs the challenger and the trunk must have had at a look.
    pub(super) fn paired_runs(&self, look: usize) -> [usize; 2] {
        let runs = self.looks()[look].runs;
        if !self.is_steady(self.trunk) {
            return [runs, runs];
        }
        // One run shows that a steady trunk still scores as it did.
        [runs, usize::from(!self.saves_runs())]
    }

    /// Whether each run that is spent on checking steady code would cost a candidate.
    pub(super) fn saves_runs(&self) -> bool {
        self.confirms_gains() && self.rules.budget.runs.is_some() && self.is_steady(self.trunk)
    }

    /// Returns the runs to keep back for the test. The larger the gain is against the noise, the sooner it passes.
    pub(super) fn paired_test_runs(&self) -> usize {
        if self.saves_runs() && self.is_steady_campaign() {
            return self.steady_runs(self.head);
        }
        let references = self.versions[self.head]
            .reference
            .zip(self.versions[self.trunk].reference);
        let gain = references.map_or(0.0, |(head, trunk)| self.gain(head, trunk));
        let look = match gain / self.segment().noise.sigma {
            _ if self.is_steady(self.trunk) => 3,
            sigmas if sigmas > 10.0 => 1,
            sigmas if sigmas > 5.0 => 2,
            _ => 3,
        };
        self.paired_runs(look).iter().sum()
    }

    /// Whether candidates have been seen to be as steady as the baseline.
    pub(super) fn is_steady_campaign(&self) -> bool {
        self.trunk != self.segment().baseline && self.is_steady(self.trunk)
    }

    /// Returns the fresh runs in which a version must repeat its score to pass as steady.
    fn steady_runs(&self, version: usize) -> usize {
        let is_coarse = self.all_scores(version).into_iter().any(is_coarse);
        self.looks()[usize::from(is_coarse)].runs
    }

    /// Returns the challenger's gain over the trunk on each seed.
    fn gains_by_seed(&self, promotion: &Promotion) -> Vec<f64> {
        let [challenger, trunk] = self.confirmation_trials(promotion);
        let steady_score = self
            .score(self.trunk)
            .filter(|_| self.is_steady(self.trunk));
        let gain_in = |&trial: &usize| {
            let own = &self.work_items[trial];
            let partner = trunk
                .iter()
                .map(|&it| &self.work_items[it])
                .find(|it| it.kind == own.kind);
            Some(self.gain(
                own.value?,
                steady_score.or(partner.and_then(|it| it.value))?,
            ))
        };
        challenger.iter().filter_map(gain_in).collect()
    }

    /// Passes the promotion, gives it up, or goes on to the next look.
    pub(super) fn conclude_paired_look(&mut self, promotion: &Promotion, look: usize) {
        let gains = self.gains_by_seed(promotion);
        let score = mean(&self.values(&self.confirmation_trials(promotion)[0]));
        let gain = mean(&gains);
        let trunk_score = score - self.gain(gain, 0.0);
        let scores = format!(
            "{} against {} on {}",
            figure(score),
            figure(trunk_score),
            text::count(gains.len(), "fresh seed")
        );
        let is_large_enough = self.counts_as_gain(score, trunk_score);
        let is_exact = self.is_steady(self.trunk) && self.is_steady(promotion.challenger);
        if is_exact && gains.len() >= self.steady_runs(promotion.challenger) {
            let found = format!("{scores} (no noise)");
            return if is_large_enough {
                self.advance_promotion(Phase::Holdout, Some(found))
            } else {
                self.roll_back(found, Vec::new())
            };
        }
        let t = self.t_statistic(promotion, &gains);
        let p = p_value(t, gains.len().saturating_sub(1));
        let alpha = self.alpha(look);
        let found = format!("{scores} (t = {t:.2}, p = {p:.1e}, to be under {alpha:.1e})");
        let is_hopeless = t <= self.looks()[look].least_t;
        if p < alpha && is_large_enough {
            self.advance_promotion(Phase::Holdout, Some(found));
        } else if gain > 0.0
            && self.may_postpone_promotion()
            && (is_hopeless || look >= LAST_LOOK_BEFORE_THE_END)
        {
            self.postpone_promotion(score);
        } else if is_hopeless {
            self.roll_back(found, Vec::new());
        } else {
            self.advance_promotion(Phase::Look(look + 1), None);
        }
    }

    /// Scores that move in steps can tie by chance, so the variance is at least that of rounding to such a step.
    fn t_statistic(&self, promotion: &Promotion, gains: &[f64]) -> f64 {
        if gains.is_empty() || mean(gains) == 0.0 {
            return 0.0;
        }
        let step = |version| smallest_step(self.all_scores(version));
        let rounding = (step(promotion.challenger).powi(2) + step(self.trunk).powi(2)) / 12.0;
        mean(gains) / (variance(gains).max(rounding) / gains.len() as f64).sqrt()
    }

    /// Returns the p-value under which this look passes.
    fn alpha(&self, look: usize) -> f64 {
        let test = f64::from(self.promotion_tests);
        let share = ERROR_BUDGET * SPREAD / ((test + SPREAD - 1.0) * (test + SPREAD));
        if !self.is_steady(self.trunk) {
            share / PAIRED_LOOKS.len() as f64
        } else if look >= FIRST_ONE_SIDED_TEST {
            share * ONE_SIDED_PART / (ONE_SIDED_LOOKS.len() - FIRST_ONE_SIDED_TEST) as f64
        } else {
            0.0
        }
    }
}
