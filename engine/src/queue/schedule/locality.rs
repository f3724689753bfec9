//! Leaves a unit to a worker that already has its stored data sets, while that worker has room for it.

use muster_proto::WorkerName;

use super::Candidate;
use crate::queue::Queue;

impl Queue {
    /// Whether a worker that has more of the unit's data sets than `worker` could start it now.
    pub(super) fn is_nearer_its_data_elsewhere(
        &self,
        worker: &WorkerName,
        candidate: &Candidate<'_>,
    ) -> bool {
        let spec = candidate.spec();
        let held_here = self.data_sets_held(worker, spec);
        if candidate.is_multi_node() {
            return false;
        }
        // The others leave a unit to the holder of its bulky inputs, so that worker must not leave it to them.
        if held_here == spec.ask.stored_data.len() || candidate.preferred_worker() == Some(worker) {
            return false;
        }
        self.presence.iter().any(|(other, presence)| {
            self.data_sets_held(other, spec) > held_here
                && presence.reservation.is_none()
                && self.accepts_grants(other)
                && self.may_run_on(other, candidate)
                && self
                    .place(other, &self.load_of(other, 0), candidate)
                    .is_ok()
        })
    }
}
