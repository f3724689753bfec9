//! Applies the events that cancel units or give them another try. Nothing here may make a decision,
//! because old ledgers are replayed through this code.

use super::{Job, StopCause, UnitIndex};
use muster_proto::WorkerName;
use muster_proto::api::UnitState;
use muster_proto::plan::{Patch, Spec};
use std::collections::HashMap;
use std::sync::Arc;

impl Job {
    pub(super) fn void_failure(
        &mut self,
        index: UnitIndex,
        worker: &WorkerName,
        gpu: Option<&str>,
    ) {
        let state = match self.unit(index).state {
            UnitState::Failed | UnitState::Blocked => UnitState::Pending,
            state => state,
        };
        self.update_unit(index, state, |job| {
            let history = job.history_mut(index);
            history.failures = 0;
            history.free_attempts = 0;
            history.reason = Some(match gpu {
                Some(gpu) => {
                    format!(
                        "its failure on {gpu} of {worker} does not count: that GPU was set aside"
                    )
                }
                None => {
                    format!("its failure on {worker} does not count: that worker was quarantined")
                }
            });
        });
    }

    pub(super) fn cancel(&mut self, index: UnitIndex) {
        self.forget_expired(index);
        if matches!(
            self.unit(index).state,
            UnitState::Pending | UnitState::Running | UnitState::Blocked
        ) {
            self.update_unit(index, UnitState::Cancelled, |job| {
                job.leases
                    .entry(index)
                    .and_modify(|leased| leased.stop_cause = Some(StopCause::Cancelled));
                job.histories
                    .entry(index)
                    .and_modify(|history| history.reason = None);
            });
        }
    }

    pub(super) fn retry(
        &mut self,
        units: Vec<UnitIndex>,
        named: bool,
        cancelled: bool,
        set: Option<&Patch>,
    ) {
        self.cancelled = false;
        let mut patched = HashMap::new();
        for index in units {
            let returns = self.returns_on_retry(index, cancelled);
            if !(returns || (named && self.unit(index).state == UnitState::Pending)) {
                continue;
            }
            self.update_unit(index, UnitState::Pending, |job| {
                if let Some(history) = job.histories.get_mut(&index).filter(|_| returns) {
                    history.forget_failures();
                }
                let Some(patch) = set else { return };
                job.forget_expired(index);
                let spec = *patched.entry(job.unit(index).spec).or_insert_with(|| {
                    let mut spec = Spec::clone(job.spec(index));
                    patch.apply(&mut spec);
                    job.has_patched_specs = true;
                    job.add_spec(Arc::new(spec))
                });
                job.unit_mut(index).spec = spec;
                job.unit_mut(index).is_reuse_checked = false;
            });
        }
    }

    /// Drops the progress of those of `units` that a retry brings back, so that they start from the
    /// beginning.
    pub(super) fn drop_checkpoints(&mut self, mut units: Vec<UnitIndex>, cancelled: bool) {
        units.retain(|&index| self.returns_on_retry(index, cancelled));
        for index in units {
            self.forget_progress(index);
        }
    }

    /// Forgets a unit's checkpoint, its curves and its values at the rungs of `stop_early`.
    fn forget_progress(&mut self, index: UnitIndex) {
        if let Some(history) = self.histories.get_mut(&index) {
            history.checkpoint = None;
            history.checkpoint_work_ms = 0;
            history.expired.clear();
            history.has_checkpoint_of_other_code = false;
            history.series = None;
            history.saving_nodes.clear();
        }
        let block = self.block_of(index).matrix as usize;
        for rung in self.blocks[block].measured_mut().rungs.values_mut() {
            rung.remove(&index);
        }
    }

    /// Moves a pending unit to the job's newest snapshot. Its progress is dropped, unless the user
    /// wants its checkpoint kept.
    pub(super) fn give_newest_code(&mut self, index: UnitIndex, keep_checkpoint: bool) {
        if self.unit(index).state != UnitState::Pending
            || Some(&self.snapshot(index)) == self.snapshots.last()
        {
            return;
        }
        self.update_unit(index, UnitState::Pending, |job| {
            job.unit_mut(index).snapshot = job.snapshots.len() as u32 - 1;
            job.unit_mut(index).is_reuse_checked = false;
            job.forget_expired(index);
            if keep_checkpoint && job.history(index).checkpoint.is_some() {
                job.history_mut(index).has_checkpoint_of_other_code = true;
            } else {
                job.forget_progress(index);
            }
        });
    }
}
