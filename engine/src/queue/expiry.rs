//! Ends leases that were not renewed in time or that the pool has revoked.

use muster_proto::ledger::{Event, Verdict};
use muster_proto::nodes::NodeEnd;
use muster_proto::{Token, limits};

use super::Queue;
use super::job::StopCause;

/// How a lease was lost.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeaseLoss {
    /// Its worker stopped answering. The unit could be the cause, and the attempt may still be running.
    Silence,
    /// Its worker no longer has the attempt. The unit could be the cause.
    Crash,
    /// The pool ended the lease.
    Revoked,
}

impl Queue {
    /// Ends every lease whose deadline has passed, answers reviews that have timed out, reports
    /// stuck jobs, and pre-empts units.
    pub fn tick(&mut self) {
        let overdue = self
            .tracked_leases
            .iter()
            .filter(|(_, tracked)| tracked.deadline < self.now.lease_clock);
        for token in overdue.map(|(token, _)| *token).collect::<Vec<_>>() {
            let cause = format!(
                "{} stopped answering while it ran",
                self.lease_of(token).worker
            );
            self.expire(token, &cause, LeaseLoss::Silence);
        }
        self.end_attempts_of_nodes(&|_, _| None);
        self.check_timeouts();
        self.preempt();
        // Time alone can end a worker's backoff, or an invitation that was lost.
        self.needs_offers = true;
        self.offer_debt = 0;
    }

    /// Gives every lease a full period, so that workers can reconnect after the coordinator could
    /// not hear them.
    pub fn extend_all_leases(&mut self) {
        let now = self.now.lease_clock;
        let deadlines: Vec<u64> = self
            .tracked_leases
            .values()
            .map(|tracked| self.deadline(tracked.job, tracked.unit))
            .collect();
        for (tracked, deadline) in self.tracked_leases.values_mut().zip(deadlines) {
            tracked.deadline = deadline;
        }
        for presence in self
            .presence
            .values_mut()
            .filter(|presence| now <= presence.last_heard_ms + self.lease_ms)
        {
            presence.last_heard_ms = now;
            presence.invited = None;
        }
    }

    /// Records that the pool was restored from a backup, revokes its leases, and returns their
    /// number. With `has_lost_shells`, live jobs are held, because the environments that they were
    /// submitted with are gone.
    pub fn record_restore(&mut self, has_lost_shells: bool) -> u64 {
        let tokens: Vec<Token> = self.tracked_leases.keys().copied().collect();
        let leases = tokens.len() as u64;
        self.emit(Event::Restored { leases });
        for token in tokens {
            self.expire(token, "the pool was restored", LeaseLoss::Revoked);
        }
        self.end_attempts_of_nodes(&|_, _| None);
        let unheld = self
            .state
            .jobs
            .values()
            .filter(|job| has_lost_shells && job.is_live() && job.held.is_none());
        for job in unheld.map(|job| job.id).collect::<Vec<_>>() {
            let reason = "a backup lacks the environment of the shell that submitted it, so resume it from such a shell";
            self.emit(Event::Held {
                job,
                reason: reason.to_owned(),
                automatic: true,
            });
        }
        leases
    }

    /// Ends a lease without a receipt. Among several nodes, that ends only its own.
    pub(super) fn expire(&mut self, token: Token, cause: &str, loss: LeaseLoss) {
        let Some(nodes) = self.nodes_of(token) else {
            return self.expire_attempt(token, cause, loss);
        };
        // A node is granted without being asked for, so its worker may have been gone before that.
        let tracked = &self.tracked_leases[&token];
        let was_taken = nodes.port.is_some() || tracked.news.is_some();
        let end = NodeEnd::Lost {
            cause: cause.to_owned(),
            counted: loss != LeaseLoss::Revoked && was_taken,
            salvaged: None,
        };
        self.end_node(token, end);
    }

    /// Ends an attempt without a receipt, because of the worker that has the lease `token`.
    pub(super) fn expire_attempt(&mut self, token: Token, cause: &str, loss: LeaseLoss) {
        let (tracked, leased) = self.leased(token);
        let job = self.loaded(tracked.job);
        let lease = leased.node(tracked.rank);
        // A lease granted ahead may never have started.
        let counted = loss != LeaseLoss::Revoked && leased.stop_cause.is_none() && !lease.ahead;
        // The keeper of a unit with locks has killed it by now, so that another may take the locks.
        let may_return = loss == LeaseLoss::Silence
            && leased.stop_cause.is_none()
            && leased.spec.locks.is_empty();
        let lost = job.history(tracked.unit).expiries + 1;
        let (verdict, reason) = match &leased.stop_cause {
            Some(StopCause::Cancelled) => (Verdict::Void, cause.to_owned()),
            Some(StopCause::Outranked(reason)) => (Verdict::Skipped, reason.clone()),
            None if counted && lost >= limits::EXPIRIES => (
                Verdict::Blocked,
                format!(
                    "its lease was lost {lost} times, so it may be killing its workers; last, {cause}"
                ),
            ),
            None => (Verdict::Again, format!("its lease was lost: {cause}")),
        };
        let unit = job.unit_name(tracked.unit);
        let attempt = lease.attempt;
        let worker = lease.worker.clone();
        let gpus = lease.gpus.clone();
        let times = Some(leased.times(self.now.wall));
        let event = Event::LeaseExpired {
            job: job.id,
            unit,
            attempt,
            worker,
            counted,
            may_return,
            verdict,
            reason,
            gpus,
            times,
        };
        if may_return {
            self.expired.insert(token, (tracked.job, tracked.unit));
        }
        self.untrack_lease(token, true);
        self.emit(event);
    }
}
