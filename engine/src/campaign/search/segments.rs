//! Measures baselines and noise, and starts a new segment when scores stop being comparable.

use muster_proto::campaign::{HarnessSummary, Purpose, StopReason, VerdictKind};
use muster_proto::text::figure;
use muster_proto::{Hash, Refusal};

use super::shared_gpus::Sharing;
use super::stats::{self, Noise};
use super::{Result, Search, Segment, WorkKind};

/// The threshold for drift: the trunk's new repeats must all lie this many σ to one side of its old
/// ones, with a p-value under `DRIFT_P`.
const DRIFT_SIGMAS: f64 = 3.0;
const DRIFT_P: f64 = 1e-4;
const DRIFT_RUNS: usize = 2;

impl Search {
    /// Starts a new segment. Earlier measurements are set aside, and unconfirmed candidates are
    /// screened again.
    pub(super) fn open_segment(&mut self, harness: HarnessSummary, code: Hash, why: String) {
        let before = (!self.segments.is_empty()).then_some(self.trunk);
        if before.is_some() {
            self.record_verdict(VerdictKind::Segment, &[], why.clone(), Vec::new());
            self.reset_head(self.trunk);
            self.withdraw(|work| !work.is_turn());
            self.to_repair.clear();
            for version in self.versions.iter_mut() {
                version.is_in_head_lineage = false;
            }
            for index in self.active_candidates.clone() {
                self.screen_again(index);
            }
        }
        let baseline = self.versions.len();
        self.segments.push(Segment {
            why,
            harness,
            baseline,
            trunk: baseline,
            gpu: None,
            noise: Noise::default(),
            floor: None,
            same_seed_trial: None,
            wanted_repeats: 0,
            steady_repeats: 0,
            noise_begins: baseline,
            leap: None,
            sharing: Sharing::Harmless(0),
        });
        self.add_version(code, before, None);
        self.versions[baseline].is_in_head_lineage = true;
        self.segment_mut().wanted_repeats = self.baseline_runs();
        self.head = baseline;
        self.trunk = baseline;
        self.promotion = None;
        self.trunk_failure = None;
        self.trunk_crashes = 0;
    }

    pub(super) fn rebaseline(&mut self, harness: HarnessSummary, code: Hash) -> Result {
        if self.stop.is_some() && self.trunk_failure.is_none() {
            return Err(Refusal::wrong_state(
                "the campaign is ending",
                "start another",
            ));
        }
        let is_same = harness.harness == self.segment().harness.harness
            && code == self.versions[self.trunk].code;
        self.open_segment(
            harness,
            code,
            if is_same {
                "a person asked for a new baseline"
            } else {
                "the harness has changed"
            }
            .to_owned(),
        );
        self.proposer.reset_failures();
        Ok(())
    }

    /// Estimates the noise of a version's repeats, whose mean may have moved at the position `first_new`.
    fn noise_around(&self, version: usize, first_new: usize) -> Noise {
        if self.follows_version_1() {
            return self.pooled_noise_of_segment(Some((version, first_new)));
        }
        let (old, new) = self.versions[version].repeats.split_at(first_new);
        Noise::pooled([self.values(old), self.values(new)])
    }

    /// Whether a trial may start. With GPUs, no second trial starts until the first has shown which
    /// model the segment uses.
    pub(super) fn may_measure(&self) -> bool {
        let segment = self.segment();
        let is_first_run_out =
            segment.harness.gpus > 0 && self.versions[segment.baseline].repeats.is_empty();
        self.has_slot()
            && !(is_first_run_out && self.count_open(|work| work.purpose().is_some()) > 0)
    }

    pub(super) fn dispatch_repeats(&mut self) {
        let trunk = self.trunk;
        let is_new = self.versions[self.trunk].reference.is_none();
        if self.stop.is_some_and(|reason| {
            !is_new || (self.active_candidates.is_empty() && reason != StopReason::Budget)
        }) {
            return;
        }
        let is_checking =
            self.count_open(|work| work.kind == WorkKind::Checks && work.version == trunk) > 0;
        if is_new
            && self.segment().harness.has_checks
            && !self.versions[trunk].is_checked
            && !is_checking
            && self.has_slot()
        {
            self.start_work(WorkKind::Checks, trunk, None);
        }
        let same_seed_trial = self
            .segment()
            .same_seed_trial
            .filter(|same_seed_trial| self.open_work.contains(same_seed_trial));
        let running = self
            .count_open(|work| work.purpose() == Some(Purpose::Baseline) && work.version == trunk)
            - usize::from(same_seed_trial.is_some());
        for _ in self.versions[trunk].repeats.len() + running..self.segment().wanted_repeats {
            if !(self.may_measure() && self.affords(1)) {
                return;
            }
            let seed = self.fresh_seed();
            self.start_work(
                WorkKind::Trial {
                    purpose: Purpose::Baseline,
                    seed,
                    after: None,
                },
                trunk,
                None,
            );
        }
        self.dispatch_same_seed_trial();
    }

    /// Runs the first baseline's seed again, which shows whether the program uses its seed.
    fn dispatch_same_seed_trial(&mut self) {
        let trunk = self.trunk;
        let is_due = self.confirms_gains()
            && (self.follows_version_1() || self.needs_noise_estimate())
            && self.segment().same_seed_trial.is_none()
            && self.may_measure()
            && self.affords(1);
        if let Some(first) = self
            .first_baseline()
            .filter(|_| is_due && trunk == self.segment().baseline)
        {
            self.segment_mut().same_seed_trial =
                Some(self.start_work(self.work_items[first].kind, trunk, None));
        }
    }

    /// The earliest of the segment's baseline runs that has not crashed.
    fn first_baseline(&self) -> Option<usize> {
        let baseline = self.segment().baseline;
        let running = self.open_work.iter().filter(|&&index| {
            self.work_items[index].version == baseline && self.work_items[index].purpose().is_some()
        });
        self.versions[baseline]
            .repeats
            .iter()
            .chain(running)
            .min()
            .copied()
    }

    /// Whether two runs with the same seed gave far closer results than different seeds do. Returns
    /// `None` until that has been measured.
    pub fn seed_affects_score(&self) -> Option<bool> {
        let segment = self.segment();
        if self.is_steady(segment.baseline) {
            return Some(false);
        }
        let same_seed_trial = &self.work_items[self.segment().same_seed_trial?];
        let first = self.versions[segment.baseline]
            .repeats
            .iter()
            .find(|&&index| self.work_items[index].kind == same_seed_trial.kind)?;
        self.versions[segment.baseline].reference?;
        Some(
            (self.work_items[*first].value? - same_seed_trial.value?).abs()
                < self.baseline_sigma() / 20.0,
        )
    }

    fn baseline_sigma(&self) -> f64 {
        stats::variance(&self.all_scores(self.segment().baseline)).sqrt()
    }

    /// Acts on the trunk's repeats, once it has as many as were asked for.
    pub(super) fn conclude_repeats(&mut self) {
        if self.versions[self.trunk].reference.is_none() {
            self.segment_mut().wanted_repeats = self.baseline_runs();
        }
        let trunk = &self.versions[self.trunk];
        let segment = self.segment();
        let steady_repeats = segment.steady_repeats;
        let repeats = trunk.repeats.clone();
        let is_checked = trunk.is_checked || !segment.harness.has_checks;
        if repeats.len() < segment.wanted_repeats
            || repeats.len() == steady_repeats
            || self.promotion.is_some()
        {
            return;
        }
        let values = self.values(&repeats);

        match trunk.reference {
            None if is_checked => {
                self.record_baseline(repeats);
            }
            None => return,
            // One odd run is followed by more before it counts as drift.
            Some(old)
                if values.len() - steady_repeats < DRIFT_RUNS + 1
                    && values[steady_repeats..].iter().all(|value| {
                        (value - old).abs()
                            > DRIFT_SIGMAS * self.noise_around(self.trunk, steady_repeats).sigma
                    }) =>
            {
                self.request_drift_check();
                return;
            }
            Some(_) => {
                if self.reopen_if_drifted(self.trunk, steady_repeats) {
                    return;
                }
            }
        }
        self.set_trunk(self.trunk);
    }

    /// Records the verdict that gives the baseline's score, and sets the segment's noise floor.
    fn record_baseline(&mut self, repeats: Vec<usize>) {
        let values = self.values(&repeats);
        let sigma = self.segment().noise.sigma;
        let spread = if values.len() > 1 {
            format!(
                ", the mean of {} runs, with σ = {}",
                values.len(),
                figure(sigma)
            )
        } else {
            String::new()
        };
        self.record_verdict(
            VerdictKind::Baseline,
            &[],
            format!(
                "{} {}{spread}",
                self.rules.metric,
                figure(stats::mean(&values))
            ),
            repeats,
        );
        self.segment_mut().floor = (values.len() > 1).then(|| stats::median_deviation(&values));
    }

    /// Makes `version` the trunk, as it has been measured so far.
    pub(super) fn set_trunk(&mut self, version: usize) {
        self.trunk = version;
        self.versions[version].reference = self.score(version);
        let runs = self.versions[version].repeats.len();
        let segment = self.segment_mut();
        segment.trunk = version;
        segment.wanted_repeats = runs;
        segment.steady_repeats = runs;
    }

    /// Asks for one more run of the trunk, to see that it still scores as it did.
    pub(super) fn request_drift_check(&mut self) {
        self.segment_mut().wanted_repeats += 1;
    }

    /// Starts a new segment if the repeats of `version` from `first` on have drifted from the
    /// earlier ones, and returns whether they have.
    pub(super) fn reopen_if_drifted(&mut self, version: usize, first: usize) -> bool {
        let values = self.values(&self.versions[version].repeats);
        let (old, new) = values.split_at(first);
        let noise = self.noise_around(version, first);
        let before = stats::mean(old);
        let shift = stats::mean(new) - stats::mean(old);
        let is_far = |value: &f64| (value - before) * shift.signum() > DRIFT_SIGMAS * noise.sigma;
        let has_drifted = self.stop.is_none()
            && !old.is_empty()
            && new.len() >= DRIFT_RUNS
            && new.iter().all(is_far)
            && noise.test(shift.abs(), [old.len(), new.len()]).1 < DRIFT_P;
        if has_drifted {
            let why = format!(
                "the baseline has drifted: the same code scored {}, and now scores {}",
                figure(before),
                figure(before + shift)
            );
            self.open_segment(self.segment().harness, self.versions[self.trunk].code, why);
        }
        has_drifted
    }
}
