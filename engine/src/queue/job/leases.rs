//! Applies the events of a lease to its unit. Nothing here may make a decision, because old ledgers
//! are replayed through this code.

use muster_proto::api::UnitState;
use muster_proto::ledger::{Lease, Verdict};
use muster_proto::{JobId, Token};

use super::{Job, LeaseRecord, NodesRecord, ReadyClass, StopCause, UnitIndex, millis_since};
use crate::queue::InconsistentLedger;

/// The number of expired leases that a unit remembers. Three that count block it, so more are rare.
const EXPIRED_KEPT: usize = 4;

impl LeaseRecord {
    /// The slots that it takes on all its nodes.
    pub(in crate::queue) fn slots(&self) -> u64 {
        u64::from(self.spec.ask.nodes) * u64::from(self.spec.ask.cpus)
    }

    /// The GPUs that it takes on all its nodes.
    pub(in crate::queue) fn gpus(&self) -> u64 {
        self.spec.ask.total_gpus().into()
    }
}

impl Job {
    /// Grants a lease, or reinstates one.
    pub(super) fn lease(
        &mut self,
        index: UnitIndex,
        seq: u64,
        lease: &Lease,
    ) -> Result<(), InconsistentLedger> {
        let state = self.unit(index).state;
        let is_waiting =
            state == UnitState::Pending || (lease.reinstated && state == UnitState::Blocked);
        if !is_waiting || self.leases.contains_key(&index) {
            return Err(InconsistentLedger(format!(
                "{} is leased while it is not free",
                self.unit_name(index)
            )));
        }
        if lease.reinstated {
            return self.reinstate(index, lease);
        }
        self.last_grant_seq = seq;
        self.last_grant_by_class.insert(
            ReadyClass {
                single_unit: None,
                ..self.class(index)
            },
            seq,
        );
        let leased = LeaseRecord {
            lease: lease.clone(),
            seq,
            spec: self.whole_spec(index),
            stop_cause: None,
            preemption: None,
            at: self.updated,
            waited_ms: millis_since(self.unit(index).ready_ms, self.updated),
            head_start_ms: self.history(index).checkpoint_work_ms,
            expired_in: 0,
            reviews: 0,
            open_review: None,
            response: None,
            silence: None,
            was_reported_idle_gpu: false,
            nodes: NodesRecord::of(lease, self.history(index).checkpoint),
        };
        self.update_unit(index, UnitState::Running, |job| {
            job.unit_mut(index).attempts = lease.attempt;
            job.insert_lease(index, leased);
        });
        Ok(())
    }

    fn insert_lease(&mut self, index: UnitIndex, leased: LeaseRecord) {
        self.leased_slots += leased.slots();
        self.leased_gpus += leased.gpus();
        self.leases.insert(index, leased);
    }

    fn remove_lease(&mut self, index: UnitIndex) {
        if let Some(leased) = self.leases.remove(&index) {
            self.leased_slots -= leased.slots();
            self.leased_gpus -= leased.gpus();
        }
    }

    /// Undoes the expiry of a lease.
    fn reinstate(&mut self, index: UnitIndex, lease: &Lease) -> Result<(), InconsistentLedger> {
        let position = self
            .history(index)
            .expired
            .iter()
            .position(|(it, _)| it.lease.token == lease.token);
        let unknown = || {
            InconsistentLedger(format!(
                "{} has no such lease to reinstate",
                self.unit_name(index)
            ))
        };
        let position = position.ok_or_else(unknown)?;
        self.update_unit(index, UnitState::Running, |job| {
            let history = job.history_mut(index);
            let (leased, was_counted) = history.expired.remove(position);
            history.expiries = history.expiries.saturating_sub(was_counted.into());
            history.free_attempts = history.free_attempts.saturating_sub(1);
            history.reason = Some(format!(
                "its lease had expired, and was reinstated when {} came back",
                lease.worker
            ));
            job.insert_lease(
                index,
                LeaseRecord {
                    lease: lease.clone(),
                    ..leased
                },
            );
        });
        Ok(())
    }

    /// Ends a lease under which nothing was started.
    pub(super) fn return_lease(&mut self, index: UnitIndex) -> Result<(), InconsistentLedger> {
        let attempt = self.leases.get(&index).map(|leased| leased.lease.attempt);
        self.end_lease(index, None, None, |job, index| {
            // Its number is used again, unless a later attempt has the next.
            if attempt == Some(job.attempts(index)) {
                job.unit_mut(index).attempts -= 1;
            }
            // It waited too long for a slot, so units of its shape are not all short.
            let shape = job.class(index).shape as usize;
            job.shapes[shape].forget_quick_runs();
        })
    }

    /// Ends a lease that has expired. `is_counted` says whether that counts against the unit.
    pub(super) fn expire_lease(
        &mut self,
        index: UnitIndex,
        verdict: Verdict,
        reason: &String,
        is_counted: bool,
    ) -> Result<(), InconsistentLedger> {
        self.end_lease(index, Some(verdict), Some(reason), |job, index| {
            let history = job.history_mut(index);
            history.has_lost_lease = true;
            history.expiries += u8::from(is_counted);
        })
    }

    /// Ends a lease with a verdict, or with none if nothing was started under it.
    pub(super) fn end_lease(
        &mut self,
        index: UnitIndex,
        verdict: Option<Verdict>,
        reason: Option<&String>,
        edit: impl FnOnce(&mut Job, UnitIndex),
    ) -> Result<(), InconsistentLedger> {
        let Some(leased) = self.leases.get(&index) else {
            return Err(InconsistentLedger(format!(
                "{} has no lease to end",
                self.unit_name(index)
            )));
        };
        let worker = leased.lease.worker.clone();
        let was_preempted = leased.preemption.is_some();
        let is_void = leased.stop_cause == Some(StopCause::Cancelled);
        let state = match verdict {
            _ if is_void => self.unit(index).state,
            Some(Verdict::Done) => UnitState::Done,
            Some(Verdict::Failed) => UnitState::Failed,
            Some(Verdict::Blocked) => UnitState::Blocked,
            Some(Verdict::Skipped) => UnitState::Skipped,
            _ => UnitState::Pending,
        };
        self.update_unit(index, state, |job| {
            job.remove_lease(index);
            edit(job, index);
            let is_worth_noting =
                !is_void && (reason.is_some() || job.histories.contains_key(&index));
            if let Some(verdict) = verdict.filter(|_| is_worth_noting) {
                job.history_mut(index).apply_verdict(
                    verdict,
                    reason.cloned(),
                    worker,
                    was_preempted,
                );
            }
        });
        Ok(())
    }

    /// Keeps a copy of the lease that expires in event `seq`, for the case that its worker comes back.
    pub(super) fn remember_expired(&mut self, index: UnitIndex, seq: u64, is_counted: bool) {
        let Some(leased) = self.leases.get(&index).cloned() else {
            return;
        };
        let expired = &mut self.history_mut(index).expired;
        expired.push((
            LeaseRecord {
                expired_in: seq,
                ..leased
            },
            is_counted,
        ));
        if expired.len() > EXPIRED_KEPT {
            expired.remove(0);
        }
    }

    /// Forgets the unit's expired leases, so that none of them can be reinstated.
    pub(super) fn forget_expired(&mut self, index: UnitIndex) {
        self.histories
            .entry(index)
            .and_modify(|history| history.expired.clear());
    }

    /// Records how much work the checkpoint of a unit's present attempt stands for.
    pub(super) fn note_checkpoint_work(&mut self, index: UnitIndex, ran_ms: Option<u64>) {
        let Some(leased) = self.leases.get(&index) else {
            return;
        };
        let ran_ms =
            ran_ms.unwrap_or_else(|| millis_since(leased.at.as_millisecond(), self.updated));
        self.history_mut(index).checkpoint_work_ms = leased.head_start_ms + ran_ms;
    }

    pub(in crate::queue) fn expired_lease(
        &self,
        index: UnitIndex,
        token: Token,
    ) -> Option<&LeaseRecord> {
        self.history(index)
            .expired
            .iter()
            .map(|(leased, _)| leased)
            .find(|leased| leased.lease.token == token)
    }

    /// The tokens of its expired leases whose attempts may still be running, each with its unit.
    pub(in crate::queue) fn expired_tokens(
        &self,
    ) -> impl Iterator<Item = (Token, (JobId, UnitIndex))> {
        self.histories.iter().flat_map(move |(&index, history)| {
            history
                .expired
                .iter()
                .map(move |(leased, _)| (leased.lease.token, (self.id, index)))
        })
    }

    /// Returns the number of the unit's running attempt, or else of the one that ended it, or else
    /// of its newest. After a reinstatement that may not be the highest number.
    pub fn current_attempt(&self, index: UnitIndex) -> u32 {
        let running = self.leases.get(&index).map(|leased| leased.lease.attempt);
        let is_over = !matches!(
            self.unit(index).state,
            UnitState::Pending | UnitState::Blocked | UnitState::Cancelled
        );
        let counted = self
            .unit(index)
            .receipt
            .map(|(attempt, _)| attempt)
            .filter(|_| is_over);
        running
            .or(counted)
            .unwrap_or(u32::MAX)
            .min(self.attempts(index))
    }
}
