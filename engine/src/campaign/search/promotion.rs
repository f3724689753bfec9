//! Promotion: the test that makes the head the new trunk, using fresh seeds, the holdout and a
//! person's approval.
//!
//! The search goes on meanwhile, on top of the version that is being tested.

use muster_proto::campaign::{Approval, KeepRule, Purpose, State, VerdictKind};
use muster_proto::text::{self, figure};

use super::stats::{Noise, mean};
use super::{Search, WorkKind};

/// The numbers of candidates after which the `confirmed` rule tests its head. The last number
/// repeats.
const BATCHES: [u32; 3] = [25, 50, 75];
/// The stages of the sequential test. Each has the number of runs on each side, and the t statistic
/// at or below which the test gives up.
pub const LOOKS: [(usize, f64); 4] = [(2, 0.0), (4, 0.7), (6, 1.2), (9, f64::INFINITY)];
/// The chance of any false promotion in a whole campaign. Test k gets the share `SPREAD / ((k + SPREAD - 1)(k + SPREAD))`,
/// and those add up to 1 however long it runs. A test's share is split evenly among its looks.
const ERROR_BUDGET: f64 = 0.05;
const SPREAD: f64 = 4.0;
const HOLDOUT_RUNS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Look(usize),
    Holdout,
    Approval,
}

/// A promotion test in progress, which compares a challenger version with the trunk.
#[derive(Clone, Debug, PartialEq)]
pub struct Promotion {
    challenger: usize,
    phase: Phase,
    /// The number of repeats that the trunk had when the test began.
    first_trunk_repeat: usize,
    /// The number of work items that existed when the test began.
    first_work: usize,
    /// The fresh seeds, which both sides run.
    seeds: Vec<u64>,
    evidence: Vec<String>,
}

impl Search {
    /// The most runs that one promotion takes.
    pub(super) fn promotion_runs(&self) -> u32 {
        let looks = if self.rules.keep == KeepRule::Confirmed {
            LOOKS[LOOKS.len() - 1].0
        } else {
            0
        };
        2 * (looks
            + if self.segment().harness.has_holdout {
                self.holdout_runs()
            } else {
                0
            }) as u32
    }

    fn holdout_runs(&self) -> usize {
        if self.rules.keep == KeepRule::Confirmed && self.segment().noise.sigma > 0.0 {
            HOLDOUT_RUNS
        } else {
            1
        }
    }

    pub(super) fn meets_target(&self, version: usize) -> bool {
        self.rules
            .budget
            .target
            .zip(self.versions[version].reference)
            .is_some_and(|(target, score)| self.gain(score, target) >= 0.0)
    }

    pub(super) fn consider_promotion(&mut self) {
        let is_batch_full = self.decided_since_test
            >= BATCHES[(self.promotion_tests as usize).min(BATCHES.len() - 1)];
        let is_last_chance = (self.stop.is_some() || self.proposer.blocked.is_some())
            && self.active_candidates.is_empty();
        let is_due = self.rules.keep != KeepRule::Confirmed
            || is_last_chance
            || self.meets_target(self.head)
            || (is_batch_full && self.stop.is_none() && !self.is_near_the_end());
        if !is_due || self.promotion.is_some() || self.versions[self.trunk].reference.is_none() {
            return;
        }
        if self.head == self.trunk {
            if is_batch_full && self.rules.keep == KeepRule::Confirmed && self.stop.is_none() {
                self.decided_since_test = 0;
                self.request_drift_check();
            }
            return;
        }
        let phase = if self.rules.keep == KeepRule::Confirmed {
            Phase::Look(0)
        } else {
            Phase::Holdout
        };
        let first_trunk_repeat = self.versions[self.trunk].repeats.len();
        self.segment_mut().wanted_repeats = first_trunk_repeat;
        self.promotion = Some(Promotion {
            challenger: self.head,
            phase,
            first_trunk_repeat,
            first_work: self.work_items.len(),
            seeds: Vec::new(),
            evidence: Vec::new(),
        });
        self.promotion_tests += 1;
        self.decided_since_test = 0;
        self.conclude_promotion();
    }

    /// Returns the challenger's confirmation trials and the trunk's, for this promotion.
    fn sides(&self, promotion: &Promotion) -> [Vec<usize>; 2] {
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

    fn next_of_promotion(&self) -> Option<(WorkKind, usize)> {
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
            .sides(promotion)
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

    fn advance_promotion(&mut self, phase: Phase, evidence: Option<String>) {
        if let Some(promotion) = &mut self.promotion {
            promotion.phase = phase;
            promotion.evidence.extend(evidence);
        }
        self.conclude_promotion();
    }

    pub(super) fn conclude_promotion(&mut self) {
        let Some(promotion) = self.promotion.clone() else {
            return;
        };
        let is_waiting = self
            .count_open(|work| matches!(work.purpose(), Some(Purpose::Confirm | Purpose::Holdout)))
            > 0;
        match promotion.phase {
            Phase::Holdout if !self.segment().harness.has_holdout => self.pass_promotion(None),
            _ if is_waiting => {}
            _ if self.next_of_promotion().is_some() && self.cannot_afford(1) => self.roll_back(
                "the budget ran out before it was confirmed".to_owned(),
                Vec::new(),
            ),
            _ if self.next_of_promotion().is_some() => {}
            Phase::Look(look) => self.look(&promotion, look),
            Phase::Holdout => {
                let [own, trunk_mean] = [promotion.challenger, self.trunk]
                    .map(|version| mean(&self.values(&self.versions[version].held_out)));
                let found = format!("held out, {} against {}", figure(own), figure(trunk_mean));
                if self.gain(own, trunk_mean) > 0.0 {
                    self.pass_promotion(Some(found))
                } else {
                    self.roll_back(found, Vec::new())
                }
            }
            Phase::Approval => {}
        }
    }

    fn look(&mut self, promotion: &Promotion, look: usize) {
        let (runs, least_t) = LOOKS[look];
        let sides = self.sides(promotion).map(|trials| self.values(&trials));
        let [own, trunk_mean] = sides.each_ref().map(|values| mean(values));
        let pooled = self.segment().noise;
        // An outlier among these runs widens their own spread, and so cannot pass for a gain.
        let noise = Noise {
            sigma: pooled.sigma.max(Noise::pooled(sides).sigma),
            ..pooled
        };
        let (t, p) = noise.test(self.gain(own, trunk_mean), [runs; 2]);
        let k = f64::from(self.promotion_tests);
        let alpha =
            ERROR_BUDGET * SPREAD / ((k + SPREAD - 1.0) * (k + SPREAD)) / LOOKS.len() as f64;
        let test = if noise.sigma > 0.0 {
            format!("t = {t:.2}, p = {p:.1e}, to be under {alpha:.1e}")
        } else {
            "no noise".to_owned()
        };
        let found = format!(
            "{} against {} on {runs} fresh seeds a side ({test})",
            figure(own),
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

    /// The candidates from the trunk up to the challenger, and the trials on which they stand or fall.
    fn batch(&self, promotion: &Promotion) -> (Vec<usize>, Vec<usize>) {
        let mut candidates: Vec<usize> = self
            .lineage(promotion.challenger)
            .take_while(|index| *index != self.trunk)
            .filter_map(|index| self.versions[index].candidate)
            .collect();
        candidates.reverse();
        let held_out = [promotion.challenger, self.trunk]
            .map(|version| self.versions[version].held_out.clone());
        (
            candidates,
            [
                self.sides(promotion).concat(),
                held_out
                    .into_iter()
                    .filter(|_| !matches!(promotion.phase, Phase::Look(_)))
                    .flatten()
                    .collect(),
            ]
            .concat(),
        )
    }

    fn pass_promotion(&mut self, evidence: Option<String>) {
        self.advance_promotion(Phase::Approval, evidence);
        match self
            .promotion
            .clone()
            .filter(|_| self.rules.approval == Approval::Review)
        {
            Some(promotion) => {
                let (candidates, trials) = self.batch(&promotion);
                self.record_verdict(
                    VerdictKind::Waits,
                    &candidates,
                    format!(
                        "a promotion needs approval. {}",
                        promotion.evidence.join("; ")
                    )
                    .trim_end()
                    .to_owned(),
                    trials,
                );
            }
            None => self.promote(),
        }
    }

    /// Whether a promotion has passed its tests and waits for a person's approval.
    pub fn waits_for_approval(&self) -> bool {
        self.promotion
            .as_ref()
            .is_some_and(|promotion| promotion.phase == Phase::Approval)
    }

    pub(super) fn promote(&mut self) {
        let Some(promotion) = self.promotion.take() else {
            return;
        };
        let (candidates, trials) = self.batch(&promotion);
        let old = self.trunk;
        for &index in candidates.iter() {
            self.candidates[index].state = State::Promoted;
        }
        let why = if promotion.evidence.is_empty() {
            format!("`{}` asks for no more than its keep", self.rules.keep)
        } else {
            promotion.evidence.join("; ")
        };
        self.record_verdict(VerdictKind::Promoted, &candidates, why, trials);
        let reference = self.versions[promotion.challenger].reference;
        self.set_trunk(promotion.challenger);
        if self.rules.keep != KeepRule::Confirmed {
            self.versions[self.trunk].reference = reference;
        }
        self.promotions += 1;
        self.trunk_crashes = 0;
        self.reopen_if_drifted(old, promotion.first_trunk_repeat);
    }

    /// Ends the promotion as failed, and discards its candidates. Proposers are told only that it
    /// failed, since `why` may contain holdout scores.
    pub(super) fn roll_back(&mut self, why: String, more_trials: Vec<usize>) {
        let Some(promotion) = self.promotion.take() else {
            return;
        };
        let (candidates, trials) = self.batch(&promotion);
        let others = if candidates.len() > 1 {
            format!(", with {}", text::count(candidates.len() - 1, "other"))
        } else {
            String::new()
        };
        for &index in &candidates {
            let fate = if more_trials.is_empty() {
                "that gain did not hold"
            } else {
                "a run to confirm that crashed"
            };
            let reason = format!("it was kept at first{others}, and {fate}");
            self.add_lesson(index, reason.clone());
            self.candidates[index].state = State::Discarded;
            self.candidates[index].reason = Some(reason);
        }
        self.record_verdict(
            VerdictKind::RolledBack,
            &candidates,
            [promotion.evidence, vec![why]].concat().join("; "),
            [trials, more_trials].concat(),
        );
        self.withdraw(|work| matches!(work.purpose(), Some(Purpose::Confirm | Purpose::Holdout)));
        self.reset_head(self.trunk);
        if self.rules.keep == KeepRule::Confirmed
            && !self.reopen_if_drifted(self.trunk, promotion.first_trunk_repeat)
        {
            self.set_trunk(self.trunk);
        }
    }
}
