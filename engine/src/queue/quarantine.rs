//! Tells a broken worker from broken units, and quarantines the worker.
//!
//! After several different units have failed in a row on one worker, one of them is tried elsewhere
//! for free. Only its success there quarantines the worker, so bad units alone never do. If it fails
//! there too, the worker is cleared, and it takes twice as many failures to suspect it again.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::api::UnitState;
use muster_proto::ledger::{Event, Verdict};
use muster_proto::receipt::Outcome;
use muster_proto::{JobId, WorkerName};

use super::{Queue, UnitIndex};

/// The number of different units that must fail in a row on a worker to make it suspect.
const FAILURES_TO_SUSPECT: usize = 3;
/// The number of jobs that a streak remembers. Those jobs stay in memory, so only the newest are
/// kept.
const JOBS_IN_A_STREAK: usize = 16;
/// How long a worker gets no work after a fault, for each in a row. Without it a full disk would use up
/// every unit's free attempts in a moment.
const BACKOFF_MS: u64 = 2_000;

/// A worker's failures since its last success.
#[derive(Clone, Debug, Default)]
pub(super) struct FailureStreak {
    failures: BTreeMap<JobId, BTreeSet<UnitIndex>>,
    /// The GPUs that all of those failures had. It is empty once one of them had others, or none.
    gpus: Vec<String>,
    faults: u64,
    times_cleared: u32,
    /// The failed unit that is being tried on another worker.
    probe: Option<(JobId, UnitIndex)>,
}

impl FailureStreak {
    pub fn includes_job(&self, job: JobId) -> bool {
        self.failures.contains_key(&job)
    }

    fn len(&self) -> usize {
        self.failures.values().map(BTreeSet::len).sum()
    }

    fn threshold(&self) -> usize {
        FAILURES_TO_SUSPECT << self.times_cleared.min(20)
    }
}

impl Queue {
    /// Whether a failure of this unit makes its worker suspect, and another worker can tell.
    pub(super) fn should_probe_worker(
        &self,
        worker: &WorkerName,
        job: JobId,
        index: UnitIndex,
        gpus: &[String],
    ) -> bool {
        let streak = &self.presence[worker].streak;
        // Failures that keep to a part of its cards speak against those, and not against the worker.
        if !gpus.is_empty() && streak.gpus == gpus && self.machine(worker).gpus.len() > gpus.len() {
            return false;
        }
        let is_new = !streak
            .failures
            .get(&job)
            .is_some_and(|units| units.contains(&index));
        let is_probing = streak.probe.is_some_and(|(job, index)| {
            self.job(job).is_ok_and(|job| {
                job.is_unfinished(index)
                    && job.history(index).avoided_worker.as_ref() == Some(worker)
            })
        });
        let job = self.loaded(job);
        streak.len() + usize::from(is_new) >= streak.threshold()
            && !is_probing
            && job.history(index).avoided_worker.is_none()
            && self.fits_elsewhere(worker, job, index)
    }

    pub(super) fn update_streak(
        &mut self,
        worker: &WorkerName,
        job: JobId,
        index: UnitIndex,
        gpus: Vec<String>,
        outcome: Outcome,
        verdict: Verdict,
    ) {
        let now = self.now.lease_clock;
        let presence = self.presence_mut(worker);
        let streak = &mut presence.streak;
        match verdict {
            _ if outcome == Outcome::Escalated => {}
            Verdict::Done | Verdict::Skipped => *streak = FailureStreak::default(),
            Verdict::Failed | Verdict::Retry | Verdict::Elsewhere | Verdict::Blocked => {
                let keeps_to_gpus = streak.failures.is_empty() || streak.gpus == gpus;
                streak.gpus = if keeps_to_gpus { gpus } else { Vec::new() };
                streak.failures.entry(job).or_default().insert(index);
                if streak.failures.len() > JOBS_IN_A_STREAK {
                    streak.failures.pop_first();
                }
                if verdict == Verdict::Elsewhere {
                    streak.probe = Some((job, index));
                }
            }
            _ => {}
        }
        if outcome == Outcome::Fault {
            streak.faults += 1;
            presence.backoff_until = now + BACKOFF_MS * streak.faults.min(30);
        }
    }

    /// Quarantines or clears `suspect`, now that a unit which failed on it has ended on `witness`.
    pub(super) fn settle_suspicion(
        &mut self,
        suspect: &WorkerName,
        witness: &WorkerName,
        job: JobId,
        index: UnitIndex,
        outcome: Outcome,
    ) {
        // The suspect may have been forgotten meanwhile.
        let Some(presence) = self.presence.get_mut(suspect) else {
            return;
        };
        let streak = &mut presence.streak;
        match outcome {
            _ if streak.len() < streak.threshold() => {}
            Outcome::Succeeded => {
                let count = streak.len();
                let failures = std::mem::take(streak).failures;

                let unit = self.loaded(job).unit_name(index);
                let reason = format!(
                    "{count} units failed on it in a row, and {job}/{unit} then succeeded on {witness}"
                );
                self.emit(Event::WorkerQuarantined {
                    worker: suspect.clone(),
                    reason,
                });
                for (job, units) in failures {
                    for index in units {
                        self.void_failure(suspect, None, job, index);
                    }
                }
            }
            Outcome::Failed | Outcome::TimedOut | Outcome::OutOfVram => {
                *streak = FailureStreak {
                    times_cleared: streak.times_cleared + 1,
                    ..FailureStreak::default()
                };
            }
            Outcome::Stopped | Outcome::HandedBack | Outcome::Escalated | Outcome::Fault => {}
        }
    }

    /// Strikes out a unit's failure on a broken worker, or on a broken `gpu` of it.
    pub(super) fn void_failure(
        &mut self,
        worker: &WorkerName,
        gpu: Option<&str>,
        id: JobId,
        index: UnitIndex,
    ) {
        let Ok(job) = self.job(id) else { return };
        let has_cost = match job.unit_state(index) {
            UnitState::Failed | UnitState::Blocked => !job.cancelled && !job.is_steered(index),
            UnitState::Pending | UnitState::Running => job.history(index).failures > 0,
            _ => false,
        };
        if has_cost {
            let unit = job.unit_name(index);
            self.emit(Event::FailureVoided {
                job: id,
                unit,
                worker: worker.clone(),
                gpu: gpu.map(str::to_owned),
            });
        }
    }
}
