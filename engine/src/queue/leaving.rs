//! Records that a worker was stopped, and forgets one that is gone for good.
//!
//! A forgotten worker leaves no record and no presence, so nothing may look one up by a name that a job remembers.
//! If it starts again, it joins like a new one.

use muster_proto::ledger::Event;
use muster_proto::{Refusal, WorkerName, text};

use super::Queue;

impl Queue {
    /// Returns the worker that a user has named.
    pub(super) fn worker_named(&self, name: &str) -> Result<WorkerName, Refusal> {
        let workers = &self.state.pool.workers;
        let found = workers.keys().find(|worker| worker.as_str() == name);
        found.cloned().ok_or_else(|| {
            let remedy = text::suggest(name, workers.keys().map(WorkerName::as_str));
            Refusal::not_found(format!("there is no worker `{name}`"), remedy)
        })
    }

    /// Records a worker's goodbye, which it may repeat.
    pub(super) fn record_stop(&mut self, worker: &WorkerName) {
        if !self.state.pool.workers[worker].is_stopped {
            self.emit(Event::WorkerStopped {
                worker: worker.clone(),
                reason: self.presence[worker].gone_because.clone(),
            });
        }
    }

    /// Returns the worker with this name, unless it may still be running or holds a lease.
    pub fn forgettable_worker(&self, name: &str) -> Result<WorkerName, Refusal> {
        let worker = self.worker_named(name)?;
        let presence = &self.presence[&worker];
        let lease = text::duration(self.lease_ms);
        if self.is_present(&worker) && presence.seq == 0 {
            return Err(Refusal::wrong_state(
                format!("the coordinator has just started, and {name} may yet come back"),
                format!("try again in {lease}"),
            ));
        }
        if self.is_present(&worker) {
            return Err(Refusal::wrong_state(
                format!("{name} is still running"),
                format!("stop it first; `muster drain {name}` lets its units finish"),
            ));
        }
        if !presence.leases.is_empty() {
            let leases = text::count(presence.leases.len(), "lease");
            return Err(Refusal::wrong_state(
                format!("{name} still holds {leases}"),
                format!("try again in {lease}, when its units have gone back to the queue"),
            ));
        }
        Ok(worker)
    }

    /// Removes a worker that is gone. It had the only copy of `bulky_files` files.
    pub fn forget_worker(&mut self, name: &str, bulky_files: u64) -> Result<(), Refusal> {
        let worker = self.forgettable_worker(name)?;
        self.presence.remove(&worker);
        self.emit(Event::WorkerForgotten {
            worker,
            bulky_files,
        });
        Ok(())
    }
}
