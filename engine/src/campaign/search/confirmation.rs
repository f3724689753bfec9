//! The trials of a promotion: which to start next, and the sequential t-test on their scores.

use super::promotion::{Phase, Promotion};
use super::stats::{Noise, mean};
use super::{Search, WorkKind};
use muster_proto::campaign::Purpose;
use muster_proto::text::figure;

/// The looks of the sequential test, which are the points at which it may stop.
/// Each has the number of runs on each side, and the t statistic
/// at or below which the test gives up.
pub const LOOKS: [(usize, f64); 4] = [(2, 0.0), (4, 0.7), (6, 1.2), (9, f64::INFINITY)];

/// The chance of any false promotion in a whole campaign. Test k gets the share `SPREAD / ((k + SPREAD - 1)(k + SPREAD))`,
/// and those add up to 1 however long it runs. A test's share is split evenly among its looks.
const ERROR_BUDGET: f64 = 0.05;

const SPREAD: f64 = 4.0;

const HOLDOUT_RUNS: usize = 3;

impl Search {
    /// The most runs that one promotion takes.
    pub(super) fn promotion_runs(&self) -> u32 {
        let mut runs_a_side = 0;
        if self.confirms_gains() {
            let (runs, _) = LOOKS[LOOKS.len() - 1];
            runs_a_side += runs;
        }
        if self.segment().harness.has_holdout {
            runs_a_side += self.holdout_runs();
        }
        2 * runs_a_side as u32
    }

    fn holdout_runs(&self) -> usize {
        if self.confirms_gains() && self.segment().noise.sigma > 0.0 {
            HOLDOUT_RUNS
        } else {
            1
        }
    }

    pub(super) fn holdout_mean(&self, version: usize) -> f64 {
        mean(&self.values(&self.versions[version].held_out))
    }

    /// Returns the challenger's confirmation trials and the trunk's, for this promotion.
    pub(super) fn confirmation_trials(&self, promotion: &Promotion) -> [Vec<usize>; 2] {
        let fresh = |repeats: &[usize]| {
            repeats
                .iter()
                .copied()
                .filter(|&index| self.work_items[index].purpose() == Some(Purpose::Confirm))
                .collect()
        };
        [
            fresh(&self.versions[promotion.challenger].repeats),
            fresh(&self.versions[self.trunk].repeats[promotion.first_trunk_repeat..]),
        ]
    }

    pub(super) fn dispatch_promotion(&mut self) {
        while let Some((kind, version)) = self
            .next_of_promotion()
            .filter(|_| self.has_slot() && self.affords(1))
        {
            if let (WorkKind::Trial { seed, .. }, Some(promotion)) = (kind, &mut self.promotion)
                && seed == self.next_seed
            {
                promotion.seeds.push(seed);
                self.next_seed += 1;
            }
            self.start_work(kind, version, None);
        }
    }

    pub(super) fn next_of_promotion(&self) -> Option<(WorkKind, usize)> {
        let promotion = self.promotion.as_ref()?;
        match promotion.phase {
            Phase::Look(look) => self.next_confirmation(promotion, LOOKS[look].0),
            // The trunk goes first, so that a holdout which is itself broken blocks the campaign, and undoes no gain.
            Phase::Holdout if self.versions[self.trunk].held_out.is_empty() => {
                self.next_holdout(self.trunk)
            }
            Phase::Holdout => self
                .next_holdout(promotion.challenger)
                .or_else(|| self.next_holdout(self.trunk)),
            Phase::Approval => None,
        }
    }

    fn open_trials(&self, version: usize, purpose: Purpose) -> impl Iterator<Item = usize> {
        let is_selected = move |index: &usize| {
            self.work_items[*index].version == version
                && self.work_items[*index].purpose() == Some(purpose)
        };
        self.open_work.iter().copied().filter(is_selected)
    }

    /// Returns the next confirmation trial and its version. The sides alternate, so that a drift
    /// affects both.
    fn next_confirmation(&self, promotion: &Promotion, runs: usize) -> Option<(WorkKind, usize)> {
        let sides = self
            .confirmation_trials(promotion)
            .into_iter()
            .zip([promotion.challenger, self.trunk]);
        let begun = sides.map(|(done, version)| {
            (
                done.len() + self.open_trials(version, Purpose::Confirm).count(),
                version,
            )
        });
        let (_, version) = begun
            .min_by_key(|(begun, _)| *begun)
            .filter(|(begun, _)| *begun < runs)?;
        // A seed on which the trunk crashed is not tried again.
        let kind = |seed| WorkKind::Trial {
            purpose: Purpose::Confirm,
            seed,
            after: None,
        };
        let work_items = &self.work_items[promotion.first_work..];
        let is_used = |seed: u64| {
            work_items
                .iter()
                .any(|it| it.version == version && it.kind == kind(seed))
        };
        let seed = promotion.seeds.iter().copied().find(|&seed| !is_used(seed));
        Some((kind(seed.unwrap_or(self.next_seed)), version))
    }

    /// Returns the version's next holdout trial. Each one follows one of the version's newest
    /// trials.
    fn next_holdout(&self, version: usize) -> Option<(WorkKind, usize)> {
        let measured = &self.versions[version];
        let begun: Vec<usize> = self
            .open_trials(version, Purpose::Holdout)
            .chain(measured.held_out.clone())
            .collect();
        let follows = |index: usize, trial| matches!(self.work_items[index].kind, WorkKind::Trial { after, .. } if after == Some(trial));
        let mut trials = measured
            .screens
            .iter()
            .chain(&measured.repeats)
            .rev()
            .copied();
        let after = trials.find(|&trial| !begun.iter().any(|&index| follows(index, trial)))?;
        let WorkKind::Trial { seed, .. } = self.work_items[after].kind else {
            return None;
        };
        let kind = WorkKind::Trial {
            purpose: Purpose::Holdout,
            seed,
            after: Some(after),
        };
        (begun.len() < self.holdout_runs()).then_some((kind, version))
    }

    pub(super) fn conclude_look(&mut self, promotion: &Promotion, look: usize) {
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
