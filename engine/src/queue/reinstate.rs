//! Reinstates an expired lease when its worker comes back, so that its work is not lost.
//!
//! An expired lease only means that its unit may be given to another worker. If the first worker comes back
//! before anybody has finished the unit, its lease is reinstated, and all goes on as if it had never expired.
//! A unit has one lease at a time, so where a second attempt has begun, the one that is further on is kept.
//!
//! Nothing is reinstated after a cancel, a restore, or a retry with other code or settings, nor for a unit with locks.

use muster_proto::api::UnitState;
use muster_proto::ledger::{Event, Lease};
use muster_proto::receipt::Outcome;
use muster_proto::wire::{LeaseRenewal, Progress, Report};
use muster_proto::{JobId, Token, WorkerName};

use super::expiry::LeaseLoss;
use super::job::{LeaseRecord, millis_since};
use super::{Queue, UnitIndex};

/// What a worker brings back under an expired lease.
#[derive(Clone, Copy)]
enum LateAttempt {
    /// An attempt that is running, or uploading its files.
    Running(Option<Progress>),
    /// A result, or a checkpoint from which the unit can go on.
    Work(Progress),
    /// A failure. It counts only if the unit has had no attempt since.
    Failure,
}

impl Queue {
    /// Reinstates the lease of an attempt that still runs, if it has expired and the attempt is worth keeping.
    pub(super) fn reinstate_held(&mut self, worker: &WorkerName, renewal: &LeaseRenewal) {
        self.reinstate(
            worker,
            renewal.token,
            LateAttempt::Running(renewal.progress),
        );
    }

    /// Reinstates the lease of a late receipt, if that is worth counting.
    pub(super) fn reinstate_reported(&mut self, worker: &WorkerName, report: &Report) {
        let returning = match report.receipt.outcome {
            Outcome::Succeeded => LateAttempt::Work(report.progress()),
            Outcome::HandedBack if report.receipt.checkpoint.is_some() => {
                LateAttempt::Work(report.progress())
            }
            _ => LateAttempt::Failure,
        };
        self.reinstate(worker, report.token, returning);
    }

    fn reinstate(&mut self, worker: &WorkerName, token: Token, returning: LateAttempt) {
        #[cfg(feature = "sabotage")]
        if self.never_reinstates {
            return;
        }
        let Some(&(id, index)) = self.expired.get(&token) else {
            return;
        };
        let expired = self.loaded(id).expired_lease(index, token).cloned();
        if expired
            .as_ref()
            .is_some_and(|expired| expired.lease.worker != *worker)
        {
            return;
        }
        // A worker that is refused stops the attempt, so it gets no second answer.
        self.expired.remove(&token);
        let Some(expired) =
            expired.filter(|expired| self.is_worth_reinstating(id, index, expired, returning))
        else {
            return;
        };
        if let Some(rival) = self.loaded(id).token(index) {
            let cause = format!(
                "attempt {} came back on {worker}, and was further on",
                expired.lease.attempt
            );
            self.displace(rival, &cause);
        }
        let incarnation = self.state.pool.workers[worker].incarnation;
        let lease = Lease {
            incarnation,
            reinstated: true,
            ..expired.lease
        };
        self.emit(Event::Leased {
            job: id,
            unit: self.loaded(id).unit_name(index),
            lease,
        });
        self.track_lease(id, index);
    }

    /// Ends the lease of an attempt that is no longer needed, and has its worker told soon.
    fn displace(&mut self, token: Token, cause: &str) {
        self.to_wake
            .push(self.lease_record(token).lease.worker.clone());
        self.expire(token, cause, LeaseLoss::Revoked);
    }

    fn is_worth_reinstating(
        &self,
        id: JobId,
        index: UnitIndex,
        expired: &LeaseRecord,
        returning: LateAttempt,
    ) -> bool {
        let job = self.loaded(id);
        let is_open = match job.unit_state(index) {
            UnitState::Pending | UnitState::Running => true,
            // A driver has already acted on a unit that was blocked.
            UnitState::Blocked => !job.is_steered(index),
            _ => false,
        };
        let was_restored = self
            .state
            .pool
            .restored
            .is_some_and(|restored| restored >= expired.at);
        let rival = job.leases.get(&index);
        if !is_open
            || was_restored
            || !job.needs_are_met(index)
            || rival.is_some_and(|it| it.stop_cause.is_some())
        {
            return false;
        }
        let progress = match returning {
            LateAttempt::Failure => return job.attempts(index) == expired.lease.attempt,
            LateAttempt::Running(progress)
                if !has_succeeded(progress) && !self.has_cards_free(expired) =>
            {
                return false;
            }
            LateAttempt::Running(progress) => progress,
            LateAttempt::Work(progress) => Some(progress),
        };
        match rival {
            Some(rival) => self.is_further_on(
                expired,
                progress,
                rival,
                self.tracked_leases[&rival.lease.token].progress,
            ),
            // The unit waits, and would start from its checkpoint, which a later attempt may have made.
            None => {
                let is_newest = job.attempts(index) == expired.lease.attempt;
                is_newest
                    || has_succeeded(progress)
                    || self.work_ms(expired, progress) >= job.history(index).checkpoint_work_ms
            }
        }
    }

    /// Whether the GPUs of an expired lease have not been granted to another unit since. A worker
    /// that runs an attempt names it in each request, and so is granted nothing in its place. Only
    /// a stale request, after a restart of the coordinator, can have had that attempt's GPUs given
    /// away.
    fn has_cards_free(&self, expired: &LeaseRecord) -> bool {
        let others = self.presence[&expired.lease.worker]
            .leases
            .iter()
            .map(|&token| self.lease_of(token));
        let mut granted_since = others.filter(|lease| {
            !lease.reinstated && self.lease_record(lease.token).seq > expired.expired_in
        });
        !granted_since.any(|lease| {
            lease
                .gpus
                .iter()
                .any(|gpu| expired.lease.gpus.contains(gpu))
        })
    }

    /// Whether the first attempt is at least as far on as the second. A success wins, then the
    /// higher step, which compares fairly across machines, and then the time worked.
    fn is_further_on(
        &self,
        first: &LeaseRecord,
        first_progress: Option<Progress>,
        second: &LeaseRecord,
        second_progress: Option<Progress>,
    ) -> bool {
        let step = |progress: Option<Progress>| progress.and_then(|it| it.step);
        match (step(first_progress), step(second_progress)) {
            _ if has_succeeded(first_progress) || has_succeeded(second_progress) => {
                !has_succeeded(second_progress)
            }
            (Some(first_progress), Some(second_progress)) if first_progress != second_progress => {
                first_progress > second_progress
            }
            _ => self.work_ms(first, first_progress) >= self.work_ms(second, second_progress),
        }
    }

    /// How long an attempt has worked, with the work that its checkpoint had brought it.
    /// An older worker does not say, and is taken to have worked since its grant.
    fn work_ms(&self, leased: &LeaseRecord, progress: Option<Progress>) -> u64 {
        let since_grant = || millis_since(leased.at.as_millisecond(), self.now.wall);
        leased.head_start_ms + progress.map_or_else(since_grant, |progress| progress.ran_ms)
    }
}

fn has_succeeded(progress: Option<Progress>) -> bool {
    progress.is_some_and(|progress| progress.has_succeeded)
}
