//! Measures baselines and noise, and starts a new segment when scores stop being comparable.

use muster_proto::campaign::{HarnessSummary, KeepRule, Purpose, StopReason, VerdictKind};
use muster_proto::text::figure;
use muster_proto::{Hash, Refusal};

use super::stats::{self, Noise};
use super::{Result, Search, Segment, Task};

const BASELINES: usize = 5;
/// The threshold for drift: the trunk's new repeats must all lie this many σ to one side of its old
/// ones, with a p-value under `DRIFT_P`.
const DRIFT_SIGMAS: f64 = 3.0;
const DRIFT_P: f64 = 1e-4;
const DRIFT_RUNS: usize = 2;

impl Search {
    /// Starts a new segment. Earlier measurements are set aside, and unconfirmed candidates are
    /// screened again.
    pub(super) fn open_segment(&mut self, rig: HarnessSummary, code: Hash, why: String) {
        let before = (!self.segments.is_empty()).then_some(self.trunk);
        if before.is_some() {
            self.rule(VerdictKind::Segment, &[], why.clone(), Vec::new());
            self.drop_head(self.trunk);
            self.withdraw(|work| work.task != Task::Propose);
            self.versions
                .iter_mut()
                .for_each(|version| version.is_under_head = false);
            self.active
                .clone()
                .into_iter()
                .for_each(|at| self.screen_again(at));
        }
        let baseline = self.versions.len();
        let wanted = if self.rules.keep == KeepRule::Strict {
            1
        } else {
            BASELINES
        };
        self.segments.push(Segment {
            why,
            rig,
            baseline,
            trunk: baseline,
            gpu: None,
            noise: Noise::default(),
            floor: None,
            twin: None,
            wanted,
            steady: 0,
        });
        self.add_version(code, before, None);
        self.versions[baseline].is_under_head = true;
        self.head = baseline;
        self.trunk = baseline;
        self.promotion = None;
        self.broken = None;
        self.trunk_crashes = 0;
    }

    pub(super) fn rebaseline(&mut self, rig: HarnessSummary, code: Hash) -> Result {
        if self.stop.is_some() && self.broken.is_none() {
            return Err(Refusal::wrong_state(
                "the campaign is ending",
                "start another",
            ));
        }
        let is_same =
            rig.harness == self.segment().rig.harness && code == self.versions[self.trunk].code;
        self.open_segment(
            rig,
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

    /// Estimates the noise from the segment's repeats. `split` names a version and a position from
    /// which its repeats count as a separate group.
    pub(super) fn pool_noise(&self, split: Option<(usize, usize)>) -> Noise {
        let groups = (self.segment().baseline..self.versions.len()).flat_map(|at| {
            let repeats = &self.versions[at].repeats;
            let (old, new) = repeats.split_at(
                split
                    .filter(|(version, _)| *version == at)
                    .map_or(0, |(_, first)| first),
            );
            [old, new]
                .into_iter()
                .filter(|group| group.len() > 1)
                .map(|group| self.values(group))
        });
        Noise::pooled(groups)
    }

    /// Whether a trial may start. With GPUs, no second trial starts until the first has shown which
    /// model the segment uses.
    pub(super) fn may_measure(&self) -> bool {
        let segment = self.segment();
        let is_first_run_out =
            segment.rig.gpus > 0 && self.versions[segment.baseline].repeats.is_empty();
        self.has_slot()
            && !(is_first_run_out && self.count_open(|work| work.purpose().is_some()) > 0)
    }

    pub(super) fn dispatch_repeats(&mut self) {
        let trunk = self.trunk;
        let is_new = self.versions[self.trunk].reference.is_none();
        if self.stop.is_some_and(|reason| {
            !is_new || (self.active.is_empty() && reason != StopReason::Budget)
        }) {
            return;
        }
        let is_checking =
            self.count_open(|work| work.task == Task::Checks && work.version == trunk) > 0;
        if is_new
            && self.segment().rig.has_checks
            && !self.versions[trunk].is_checked
            && !is_checking
            && self.has_slot()
        {
            self.start(Task::Checks, trunk, None);
        }
        let twin = self.segment().twin.filter(|twin| self.open.contains(twin));
        let running = self
            .count_open(|work| work.purpose() == Some(Purpose::Baseline) && work.version == trunk)
            - usize::from(twin.is_some());
        for _ in self.versions[trunk].repeats.len() + running..self.segment().wanted {
            if !(self.may_measure() && self.affords(1)) {
                return;
            }
            let seed = self.fresh_seed();
            self.start(
                Task::Trial {
                    purpose: Purpose::Baseline,
                    seed,
                    after: None,
                },
                trunk,
                None,
            );
        }
        let is_due = self.rules.keep == KeepRule::Confirmed
            && self.segment().twin.is_none()
            && self.may_measure()
            && self.affords(1);
        if let Some(first) = self
            .first_baseline()
            .filter(|_| is_due && trunk == self.segment().baseline)
        {
            self.segment_mut().twin = Some(self.start(self.works[first].task, trunk, None));
        }
    }

    /// The earliest of the segment's baseline runs that has not crashed.
    fn first_baseline(&self) -> Option<usize> {
        let baseline = self.segment().baseline;
        let running = self.open.iter().filter(|&&at| {
            self.works[at].version == baseline && self.works[at].purpose().is_some()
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
    pub fn is_seed_seen_to_matter(&self) -> Option<bool> {
        let segment = self.segment();
        let twin = &self.works[self.segment().twin?];
        let first = self.versions[segment.baseline]
            .repeats
            .iter()
            .find(|&&at| self.works[at].task == twin.task)?;
        self.versions[segment.baseline].reference?;
        Some((self.works[*first].value? - twin.value?).abs() < segment.noise.sigma / 20.0)
    }

    pub(super) fn conclude_repeats(&mut self) {
        let trunk = &self.versions[self.trunk];
        let segment = self.segment();
        let steady = segment.steady;
        let repeats = trunk.repeats.clone();
        let is_checked = trunk.is_checked || !segment.rig.has_checks;
        if repeats.len() < segment.wanted || repeats.len() == steady || self.promotion.is_some() {
            return;
        }
        let values = self.values(&repeats);
        let sigma = segment.noise.sigma;
        match trunk.reference {
            None if is_checked => {
                let spread = if values.len() > 1 {
                    format!(
                        ", the mean of {} runs, with σ = {}",
                        values.len(),
                        figure(sigma)
                    )
                } else {
                    String::new()
                };
                self.rule(
                    VerdictKind::Baseline,
                    &[],
                    format!(
                        "{} {}{spread}",
                        self.rules.metric,
                        figure(stats::mean(&values))
                    ),
                    repeats,
                );
                self.segment_mut().floor =
                    (values.len() > 1).then(|| stats::median_deviation(&values));
            }
            None => return,
            // One odd run is followed by more before it counts as drift.
            Some(old)
                if values.len() - steady < DRIFT_RUNS + 1
                    && values[steady..].iter().all(|it| {
                        (it - old).abs()
                            > DRIFT_SIGMAS * self.pool_noise(Some((self.trunk, steady))).sigma
                    }) =>
            {
                return self.segment_mut().wanted += 1;
            }
            Some(_) => {
                if self.reopen_if_drifted(self.trunk, steady) {
                    return;
                }
            }
        }
        self.set_trunk(self.trunk);
    }

    /// Makes `version` the trunk, as it has been measured so far.
    pub(super) fn set_trunk(&mut self, version: usize) {
        (self.trunk, self.versions[version].reference) = (version, self.score(version));
        let runs = self.versions[version].repeats.len();
        let segment = self.segment_mut();
        segment.trunk = version;
        segment.wanted = runs;
        segment.steady = runs;
    }

    /// Asks for one more run of the trunk, to see that it still scores as it did.
    pub(super) fn request_drift_check(&mut self) {
        self.segment_mut().wanted += 1;
    }

    /// Starts a new segment if the repeats of `version` from `first` on have drifted from the
    /// earlier ones, and returns whether they have.
    pub(super) fn reopen_if_drifted(&mut self, version: usize, first: usize) -> bool {
        let values = self.values(&self.versions[version].repeats);
        let (old, new) = values.split_at(first);
        let noise = self.pool_noise(Some((version, first)));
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
            self.open_segment(self.segment().rig, self.versions[self.trunk].code, why);
        }
        has_drifted
    }
}
