//! The trials of a promotion: which have been made, and which to start next.

use super::promotion::{Phase, Promotion};
use super::stats::mean;
use super::{Search, WorkKind, version_1};
use muster_proto::campaign::Purpose;

/// The runs of each side on the holdout, if there is noise.
const HOLDOUT_RUNS: usize = 3;

impl Search {
    /// Returns the runs to keep back for one promotion.
    pub(super) fn promotion_runs(&self) -> u32 {
        let mut runs = 0;
        if self.confirms_gains() && self.follows_version_1() {
            runs += self
                .runs_at(version_1::LOOKS.len() - 1)
                .iter()
                .sum::<usize>();
        } else if self.confirms_gains() {
            runs += self.paired_test_runs();
        }
        if self.segment().harness.has_holdout {
            runs += 2 * self.holdout_runs();
        }
        runs as u32
    }

    /// Returns how many runs the challenger and the trunk must have had at a look.
    fn runs_at(&self, look: usize) -> [usize; 2] {
        if self.follows_version_1() {
            [version_1::LOOKS[look].0; 2]
        } else {
            self.paired_runs(look)
        }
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
            fresh(
                &self.versions[promotion.challenger].repeats[promotion.first_challenger_repeat..],
            ),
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
            Phase::Look(look) => self.next_confirmation(promotion, self.runs_at(look)),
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

    /// Returns the next confirmation trial and its version, until each side has begun its `runs`. The
    /// sides take turns, so that a drift affects both.
    fn next_confirmation(
        &self,
        promotion: &Promotion,
        runs: [usize; 2],
    ) -> Option<(WorkKind, usize)> {
        let versions = [promotion.challenger, self.trunk];
        let done = self.confirmation_trials(promotion);
        let begun = |side: usize| {
            done[side].len() + self.open_trials(versions[side], Purpose::Confirm).count()
        };
        // On every other seed the trunk goes first, so that a steady drift favours neither.
        let is_trunk_first = !self.follows_version_1() && begun(0) % 2 == 1;
        let sides = if is_trunk_first { [1, 0] } else { [0, 1] };
        let unfinished = sides.into_iter().filter(|&side| begun(side) < runs[side]);
        let version = versions[unfinished.min_by_key(|&side| begun(side))?];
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
}
