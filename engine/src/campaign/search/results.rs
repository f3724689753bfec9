//! Records the end of a trial, a check or a merge in the search.

use muster_proto::campaign::{Purpose, Run, State, VerdictKind};
use muster_proto::{Hash, Refusal};

use super::{Result, Search, Task, Work};

/// The number of crashes after which the trunk counts as broken, and not as unlucky.
const TRUNK_CRASHES: u32 = 3;

impl Search {
    pub(super) fn close_work(&mut self, at: usize, fits: impl Fn(Task) -> bool) -> Result<Work> {
        match self.open.contains(&at) && fits(self.works[at].task) {
            true => self.open.remove(&at),
            false => {
                return Err(Refusal::wrong_state(
                    format!("the campaign waits for no such end of its work {at}"),
                    "restore a backup",
                ));
            }
        };
        Ok(self.works[at].clone())
    }

    fn spend(&mut self, at: usize, run: &Run) {
        self.timed += 1;
        self.cost.run_ms += run.duration_ms;
        self.cost.gpu_ms += run.duration_ms * u64::from(self.segment().rig.gpus);
        self.works[at].run = run.clone();
    }

    pub(super) fn measured(&mut self, at: usize, value: f64, run: &Run) -> Result {
        let work = self.close_work(at, |task| {
            matches!(task, Task::Trial { .. }) && value.is_finite()
        })?;
        self.spend(at, run);
        self.works[at].value = Some(value);
        let segment = self.segment_mut();
        segment.gpu = segment.gpu.take().or_else(|| run.gpu.clone());
        let is_twin = segment.twin == Some(at);
        let version = &mut self.versions[work.version];
        match work.purpose() {
            Some(Purpose::Screen) => version.screens.push(at),
            Some(Purpose::Holdout) => version.held_out.push(at),
            _ if is_twin => {}
            _ => {
                version.repeats.push(at);
                self.segment_mut().noise = self.pool_noise(None);
            }
        }
        Ok(())
    }

    pub(super) fn failed(&mut self, at: usize, why: &str, run: &Run) -> Result {
        let work = self.close_work(at, |_| true)?;
        let trials = work.purpose().map(|_| at).into_iter().collect();
        work.purpose().into_iter().for_each(|_| self.spend(at, run));
        match (work.task, work.candidate) {
            (Task::Propose, _) => self.proposal_failed(at, why),
            (Task::Merge, Some(candidate)) => self.decide(
                candidate,
                State::Discarded,
                format!("it could not be merged with the head: {why}"),
                trials,
            ),
            (Task::Checks, Some(candidate)) => {
                self.decide(candidate, State::ChecksFailed, why.to_owned(), trials)
            }
            (_, Some(candidate)) => self.decide(candidate, State::Crashed, why.to_owned(), trials),
            _ if work.version != self.trunk => {
                let what = if work.purpose() == Some(Purpose::Holdout) {
                    "its holdout"
                } else {
                    "a run of it"
                };
                self.roll_back(format!("{what} crashed in trial-{at}: {why}"), trials)
            }
            (task, None) => {
                self.trunk_crashes += 1;
                if self.broken.is_none()
                    && (self.trunk_crashes >= TRUNK_CRASHES
                        || self.versions[self.trunk].reference.is_none())
                {
                    let what = match work.purpose() {
                        Some(Purpose::Holdout) => "crashes in `holdout`",
                        _ if task == Task::Checks => "fails its own checks",
                        _ => "crashes",
                    };
                    let why = format!(
                        "the {} {what}: {why}",
                        if self.trunk == self.segment().baseline {
                            "baseline"
                        } else {
                            "trunk"
                        }
                    );
                    self.broken = Some(why.clone());
                    self.rule(VerdictKind::Blocked, &[], why, trials);
                }
            }
        }
        Ok(())
    }

    pub(super) fn merged(&mut self, at: usize, code: Hash) -> Result {
        let work = self.close_work(at, |task| task == Task::Merge)?;
        match work.candidate {
            Some(candidate) if code == self.versions[work.version].code => self.decide(
                candidate,
                State::Discarded,
                "the head has this change already".to_owned(),
                Vec::new(),
            ),
            Some(candidate) => {
                self.candidates[candidate].version =
                    Some(self.add_version(code, Some(work.version), Some(candidate)))
            }
            None => {}
        }
        Ok(())
    }
}
