//! Checks each event that reaches the disk against what has really happened.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_engine::queue::State;
use muster_proto::ledger::{Entry, Event, Lease, Verdict};
use muster_proto::receipt::{Outcome, Receipt};

use super::{Judge, Unit};
use crate::shared::LEASE;

impl Judge {
    /// Checks a durable event, whose plan is loaded. `before` is the state that the earlier events give.
    pub fn check_event(&mut self, entry: &Entry, before: &State, now: u64) {
        if let Some((job, unit)) = self.displaced.take() {
            let is_replaced = matches!(
                &entry.event,
                Event::Leased { job: id, unit: name, lease } if lease.reinstated && *id == job && *name == unit
            );
            assert!(
                is_replaced,
                "promise 3: {job}/{unit} lost its lease to nobody"
            );
        }
        if self.check_event_of_nodes(&entry.event) {
            return;
        }
        match &entry.event {
            Event::JobSubmitted { job, plan, .. } | Event::UnitsAdded { job, plan, .. } => {
                for block in plan.body.iter().flat_map(|plan| &plan.units) {
                    self.blocks
                        .insert((*job, block.id.clone()), Arc::new(block.clone()));
                }
            }
            Event::Cancelled { job, .. } | Event::Retried { job, .. } => {
                self.untaken.retain(|unit, _| unit.0 != *job)
            }
            Event::Leased { job, unit, lease } => {
                self.check_lease((*job, unit.clone()), lease, before, now)
            }
            Event::Receipt {
                verdict, receipt, ..
            } => self.check_receipt(receipt, *verdict),
            Event::Preempted { job, unit, .. } => {
                let unit = (*job, unit.clone());
                assert!(
                    self.block_of(&unit).spec.preemptible && self.leases.contains_key(&unit),
                    "{unit:?} was pre-empted, and is not a running pre-emptible unit"
                );
                self.count("unit pre-empted");
                if self.block_of(&unit).spec.ask.is_multi_node() {
                    self.count("multi-node unit pre-empted");
                }
            }
            Event::ProgressSaved { tree, .. } => {
                self.saved_checkpoints.insert(*tree);
                self.count("checkpoint salvaged");
            }
            Event::LeaseExpired {
                job,
                unit,
                verdict,
                reason,
                ..
            } => self.check_expiry((*job, unit.clone()), *verdict, reason),
            Event::LeaseReturned { job, unit } => {
                let lease = self.leases.remove(&(*job, unit.clone())).unwrap();
                assert!(
                    !self.attempts.contains(&lease.token),
                    "promise 3: {job}/{unit} was taken back after it began"
                );
            }
            _ => {}
        }
        if let Err(fault) = self.campaigns.check_entry(entry.clone()) {
            panic!("promise 8: {fault}");
        }
    }

    fn has_locks(&self, unit: &Unit) -> bool {
        !self.block_of(unit).spec.locks.is_empty()
    }

    /// Checks a new lease against its owner's quota of GPUs.
    fn check_quota(&mut self, unit: &Unit, lease: &Lease, before: &State) {
        let owner_of = |unit: &Unit| &before.jobs[&unit.0].owner;
        let counts = |other: &Unit| {
            owner_of(other) == owner_of(unit) && !self.block_of(other).spec.preemptible
        };
        let Some(quota) = before.pool.quota_of(owner_of(unit)).gpus else {
            return;
        };
        if lease.reinstated || lease.gpus.is_empty() || !counts(unit) {
            return;
        }
        let gpus = |lease: &Lease| lease.nodes().map(|node| node.gpus.len()).sum::<usize>();
        let others = self.leases.iter().filter(|(other, _)| counts(other));
        let held: usize = others.map(|(_, lease)| gpus(lease)).sum();
        assert!(
            held + gpus(lease) <= quota as usize,
            "{unit:?} was leased past its owner's quota"
        );
        self.count("lease under a quota");
    }

    fn check_lease(&mut self, unit: Unit, lease: &Lease, before: &State, now: u64) {
        self.untaken.remove(&unit);
        self.check_quota(&unit, lease, before);
        if lease.reinstated {
            assert!(
                !self.has_locks(&unit),
                "promise 4: {unit:?} has locks, and was reinstated"
            );
            self.count("lease reinstated");
        }
        assert!(
            !self.done.contains(&unit),
            "promise 5: {unit:?} was leased after it was done"
        );
        assert_eq!(
            self.unmet_need(&unit, before),
            None,
            "promise 5: {unit:?} was leased too early"
        );
        let workers = BTreeSet::from_iter(lease.nodes().map(|node| &node.worker));
        let nodes = self.block_of(&unit).spec.ask.nodes as usize;
        assert!(
            workers.len() == nodes && lease.nodes().count() == nodes,
            "{unit:?} was not leased to one worker for each of its nodes"
        );
        self.renewed_at
            .extend(lease.nodes().map(|node| (node.token, now)));
        assert!(
            self.leases.insert(unit, lease.clone()).is_none(),
            "promise 2: a unit has two leases"
        );
    }

    fn check_receipt(&mut self, receipt: &Receipt, verdict: Verdict) {
        let unit = (receipt.job, receipt.unit.clone());
        let token = self.attempts[receipt.cpu_ms as usize];
        let lease = self.leases.remove(&unit).map(|lease| lease.token);
        assert!(
            lease == Some(token),
            "promise 2: a receipt from a lost lease has counted, for {unit:?}"
        );
        assert!(
            !self.running.contains_key(&token),
            "promise 4: an attempt has ended, and its command has not"
        );
        assert!(
            !self.lacks_files(token),
            "promise 6: a receipt has counted without its files"
        );
        self.recorded.insert(token);
        self.saved_checkpoints.extend(receipt.checkpoint);
        if verdict == Verdict::Done {
            assert!(
                receipt.outcome == Outcome::Succeeded,
                "promise 2: {unit:?} is done without a success"
            );
            assert!(self.done.insert(unit), "promise 2: a unit was done twice");
        }
    }

    fn check_expiry(&mut self, unit: Unit, verdict: Verdict, reason: &str) {
        let lease = self.leases.remove(&unit).unwrap();
        if reason.contains("was further on") {
            self.displaced = Some(unit);
            return self.count("attempt displaced");
        }
        self.count("lease expired");
        if let Some(&checkpoint) = self.found_checkpoints.get(&lease.token)
            && reason.contains("was restarted")
            && verdict != Verdict::Void
        {
            assert!(
                self.has_saved(checkpoint),
                "promise 10: the checkpoint of {unit:?} was left behind"
            );
        }
        self.check_loss_had_a_cause(&unit, &lease);
        // After a reinstatement, the unit may have the checkpoint of another attempt that was further on.
        if verdict == Verdict::Again && !self.has_locks(&unit) && !lease.reinstated {
            self.untaken.insert(unit, lease.token);
        }
    }

    pub(super) fn check_loss_had_a_cause(&self, unit: &Unit, lease: &Lease) {
        // A request that a fault has delayed may be what renewed the lease last.
        let faulty_until = self.faulty_until.get(&lease.worker);
        let has_had_fault =
            faulty_until.is_some_and(|until| until + LEASE >= self.renewed_at[&lease.token]);
        // A request of a worker that has died since can be granted a lease of which nobody hears.
        let is_wanted =
            self.attempts.contains(&lease.token) && !self.given_up.contains(&lease.token);
        assert!(
            has_had_fault || !is_wanted,
            "promises 3 and 11: {unit:?} lost its lease, and {} had no fault of its own",
            lease.worker
        );
    }
}
