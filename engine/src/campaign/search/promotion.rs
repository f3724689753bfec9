//! Promotion: the test that makes the head the new trunk, using fresh seeds, the holdout and a
//! person's approval.
//!
//! The search goes on meanwhile, on top of the version that is being tested.

use muster_proto::campaign::{Approval, Purpose, State, VerdictKind};
use muster_proto::text::{self, figure};

use super::{Search, version_1};

/// The numbers of candidates after which the `confirmed` rule tests its head. The last number
/// repeats.
const BATCHES: [u32; 2] = [100, 200];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// Both sides run fresh seeds, up to the look with this number.
    Look(usize),
    /// Both sides run the holdout.
    Holdout,
    /// The tests have passed, and a person must approve.
    Approval,
}

/// A promotion test in progress, which compares a challenger version with the trunk.
#[derive(Clone, Debug, PartialEq)]
pub struct Promotion {
    pub(super) challenger: usize,
    pub(super) phase: Phase,
    /// The number of repeats that the trunk had when the test began.
    pub(super) first_trunk_repeat: usize,
    /// The same for the challenger, whose test may have been postponed before.
    pub(super) first_challenger_repeat: usize,
    /// The number of work items that existed when the test began.
    pub(super) first_work: usize,
    /// The fresh seeds, which both sides run.
    pub(super) seeds: Vec<u64>,
    evidence: Vec<String>,
}

impl Search {
    pub(super) fn meets_target(&self, version: usize) -> bool {
        self.rules
            .budget
            .target
            .zip(self.versions[version].reference)
            .is_some_and(|(target, score)| self.gain(score, target) >= 0.0)
    }

    fn is_batch_full(&self) -> bool {
        let batches: &[u32] = if self.follows_version_1() {
            &version_1::BATCHES
        } else {
            &BATCHES
        };
        let batch = batches[(self.promotion_tests as usize).min(batches.len() - 1)];
        self.decided_since_test >= batch && !self.saves_runs()
    }

    /// Whether the head is tested once only the runs for that are left. If it proves steady, it needs few of
    /// them, and the search goes on with the rest.
    pub(super) fn tests_before_stopping(&self) -> bool {
        self.saves_runs()
            && self.head != self.trunk
            && !self.is_steady_campaign()
            && self.stop.is_none()
    }

    /// Whether the search goes on, so that a gain which is too small to pass now can grow until the next test.
    pub(super) fn may_postpone_promotion(&self) -> bool {
        self.stop.is_none()
            && self.proposer.blocked.is_none()
            && !self.meets_target(self.head)
            && !self.saves_runs()
    }

    /// Ends the test without a verdict. The challenger stays provisional, with `score` as its reference.
    pub(super) fn postpone_promotion(&mut self, score: f64) {
        if let Some(promotion) = self.promotion.take() {
            self.versions[promotion.challenger].reference = Some(score);
            if !self.reopen_if_drifted(self.trunk, promotion.first_trunk_repeat) {
                self.set_trunk(self.trunk);
            }
        }
    }

    /// Begins a promotion, if one is due.
    pub(super) fn consider_promotion(&mut self) {
        let is_batch_full = self.is_batch_full();
        let is_last_chance = (self.stop.is_some() || self.proposer.blocked.is_some())
            && self.active_candidates.is_empty();
        let is_due = !self.confirms_gains()
            || self.is_retest_due
            || is_last_chance
            || (self.tests_before_stopping() && !self.has_budget_for_candidate())
            || self.meets_target(self.head)
            || (is_batch_full && self.stop.is_none() && !self.is_near_the_end());
        if !is_due || self.promotion.is_some() || self.versions[self.trunk].reference.is_none() {
            return;
        }
        self.is_retest_due = false;
        if self.head == self.trunk {
            if is_batch_full && self.confirms_gains() && self.stop.is_none() {
                self.decided_since_test = 0;
                self.request_drift_check();
            }
            return;
        }
        let phase = if self.confirms_gains() {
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
            first_challenger_repeat: self.versions[self.head].repeats.len(),
            first_work: self.work_items.len(),
            seeds: Vec::new(),
            evidence: Vec::new(),
        });
        self.promotion_tests += 1;
        self.decided_since_test = 0;
        self.conclude_promotion();
    }

    pub(super) fn advance_promotion(&mut self, phase: Phase, evidence: Option<String>) {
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
            Phase::Look(look) if self.follows_version_1() => {
                self.conclude_look_as_version_1(&promotion, look)
            }
            Phase::Look(look) => self.conclude_paired_look(&promotion, look),
            Phase::Holdout => {
                let challenger_mean = self.holdout_mean(promotion.challenger);
                let trunk_mean = self.holdout_mean(self.trunk);
                let found = format!(
                    "held out, {} against {}",
                    figure(challenger_mean),
                    figure(trunk_mean)
                );
                if self.gain(challenger_mean, trunk_mean) > 0.0 {
                    self.pass_promotion(Some(found))
                } else {
                    self.roll_back_newer_half(
                        format!("but it is no better on the holdout: {found}"),
                        Vec::new(),
                    )
                }
            }
            Phase::Approval => {}
        }
    }

    /// Returns the candidates that a promotion tests, from the trunk up to the challenger.
    fn tested_candidates(&self, promotion: &Promotion) -> Vec<usize> {
        let versions = self.tested_versions(promotion).into_iter();
        versions
            .filter_map(|version| self.versions[version].candidate)
            .collect()
    }

    /// Returns the versions of those candidates. A change that a later one has undone is not among them.
    fn tested_versions(&self, promotion: &Promotion) -> Vec<usize> {
        let lineage = std::iter::successors(Some(promotion.challenger), |&version| {
            self.made_from(version)
        });
        let mut versions: Vec<usize> = lineage
            .take_while(|version| *version > self.trunk)
            .collect();
        versions.reverse();
        versions
    }

    /// Returns the trials on which a promotion's verdict rests.
    fn deciding_trials(&self, promotion: &Promotion) -> Vec<usize> {
        let mut trials = self.confirmation_trials(promotion).concat();
        if !matches!(promotion.phase, Phase::Look(_)) {
            trials.extend(&self.versions[promotion.challenger].held_out);
            trials.extend(&self.versions[self.trunk].held_out);
        }
        trials
    }

    fn pass_promotion(&mut self, evidence: Option<String>) {
        self.advance_promotion(Phase::Approval, evidence);
        match self
            .promotion
            .clone()
            .filter(|_| self.rules.approval == Approval::Review)
        {
            Some(promotion) => {
                let candidates = self.tested_candidates(&promotion);
                let trials = self.deciding_trials(&promotion);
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
        let candidates = self.tested_candidates(&promotion);
        let trials = self.deciding_trials(&promotion);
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
        if !self.confirms_gains() {
            self.versions[self.trunk].reference = reference;
        }
        self.promotions += 1;
        self.trunk_crashes = 0;
        self.reopen_if_drifted(old, promotion.first_trunk_repeat);
    }

    /// Ends the promotion as failed, and discards its candidates.
    pub(super) fn roll_back(&mut self, why: String, more_trials: Vec<usize>) {
        self.roll_back_all_but(0, why, more_trials);
    }

    /// Ends a promotion that has crashed or failed on the holdout. One change can cause that, so only the newer
    /// half of them is discarded, and the older half is tested again.
    pub(super) fn roll_back_newer_half(&mut self, why: String, more_trials: Vec<usize>) {
        let tested = self
            .promotion
            .as_ref()
            .map_or(0, |it| self.tested_versions(it).len());
        let spared = if self.follows_version_1() {
            0
        } else {
            tested / 2
        };
        self.roll_back_all_but(spared, why, more_trials);
    }

    /// Discards the promotion's candidates, except the `spared` oldest. Proposers are told only that it
    /// failed, since `why` may contain holdout scores.
    fn roll_back_all_but(&mut self, spared: usize, why: String, more_trials: Vec<usize>) {
        let Some(promotion) = self.promotion.take() else {
            return;
        };
        let new_head = self.tested_versions(&promotion)[..spared].last().copied();
        let candidates = self.tested_candidates(&promotion).split_off(spared);
        let trials = self.deciding_trials(&promotion);
        let others = if candidates.len() > 1 {
            format!(", with {}", text::count(candidates.len() - 1, "other"))
        } else {
            String::new()
        };
        for &index in &candidates {
            let fate = if more_trials.is_empty() {
                "that gain did not hold"
            } else {
                "then a run of that code crashed"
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
        self.reset_head(new_head.unwrap_or(self.trunk));
        self.is_retest_due = new_head.is_some();
        if self.confirms_gains()
            && !self.reopen_if_drifted(self.trunk, promotion.first_trunk_repeat)
        {
            self.set_trunk(self.trunk);
        }
    }
}
