//! Sums up what a job has in the queue, for `muster top`.

use std::cmp::Reverse;

use muster_proto::Timestamp;
use muster_proto::api::{NextUnit, QueuedJob};

use super::{Job, UnitIndex, millis_since};

impl Job {
    /// Returns the job's entry in the queue, unless it has no running or pending unit.
    pub(in crate::queue) fn queued(&self, now: Timestamp) -> Option<QueuedJob> {
        if self.counts.running + self.counts.pending == 0 {
            return None;
        }
        let firsts = self
            .ready
            .values()
            .filter_map(|units| units.first().copied());
        let next = firsts.min_by_key(|&index| (Reverse(self.spec(index).priority), index));
        let describe = |index: UnitIndex| NextUnit {
            unit: self.unit_name(index),
            priority: self.spec(index).priority.into(),
            asks: self.spec(index).ask.to_string(),
            waited_ms: millis_since(self.unit(index).ready_ms, now),
        };
        Some(QueuedJob {
            job: self.id,
            name: self.name.clone(),
            owner: self.owner.clone(),
            running: self.counts.running,
            pending: self.counts.pending,
            ready: self.ready.values().map(|units| units.len() as u32).sum(),
            held: self.held.is_some(),
            next: next.map(describe),
        })
    }
}
