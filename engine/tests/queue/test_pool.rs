//! A test helper that keeps a pool in memory. No unit really runs: the test supplies each result.

use muster_engine::JobStorage;
use muster_engine::queue::{Job, JobUpdate};
use muster_proto::receipt::Outcome;
use muster_proto::wire::Grant;
use muster_proto::{Refusal, Timestamp};

pub use crate::scripted::*;
use crate::sim::*;

pub struct TestPool {
    pub sim: Sim,
    pub store: Store,
}

impl TestPool {
    pub fn new(slots: u32) -> TestPool {
        let mut machine = cpus(slots);
        machine.features = muster_proto::features::of_worker();
        TestPool {
            sim: Sim::new([("w", machine)]),
            store: Store::default(),
        }
    }

    pub fn job(&self) -> &Job {
        self.sim.queue.job(J1).unwrap()
    }

    pub fn make_move<T>(
        &mut self,
        think: impl FnOnce(
            &Job,
            &mut dyn JobStorage,
            Timestamp,
        ) -> Result<(T, Option<JobUpdate>), Refusal>,
    ) -> Result<T, Refusal> {
        self.store.catch_up(&self.sim.lines);
        let job = self.sim.queue.job(J1).unwrap();
        let from = job.steering.as_ref().unwrap().state;
        let (answer, next) = think(job, &mut self.store, now(self.sim.clock).wall)?;
        next.map(|next| self.sim.input(|queue| queue.make_move(J1, from, next)))
            .transpose()
            .map(|_| answer)
    }

    /// The oldest unit that the worker holds, and its files.
    pub fn next_unit(&mut self) -> Option<(Grant, Files)> {
        self.sim.sync("w");
        let grant = self.sim.workers["w"].held.first()?.0.clone();
        let given = grant
            .snapshot
            .map(|tree| self.store.files(tree))
            .unwrap_or_default();
        Some((grant, given))
    }

    pub fn end(&mut self, grant: &Grant, left: UnitOutput) {
        self.sim
            .end_with("w", &grant.unit, Outcome::Succeeded, |receipt| {
                left.fill(receipt, grant, &mut self.store)
            });
    }
}
