//! The rules for temporary workers: which units they still have time for, how many more of them the waiting units
//! would keep busy, and which have ended.

use std::collections::BTreeSet;

use muster_proto::machine::Machine;
use muster_proto::plan::Spec;
use muster_proto::{WorkerName, text};

use super::Candidate;
use super::fit::{self, GpuBudget, Load};
use crate::allocator::{Prospect, SeenWorker};
use crate::queue::Queue;

/// A temporary worker that has only fallen silent may come back with its results, so it is listed for this long.
const SILENT_FOR_MS: u64 = 600_000;

impl Queue {
    /// Says so if the worker will end before the unit's `timeout` does, as the end of a sentence about the worker.
    pub(super) fn lifetime_misfit(&self, worker: &WorkerName, spec: &Spec) -> Option<String> {
        let needed_ms = spec.unbroken_ms()?;
        let left_ms = self.presence.get(worker)?.time_left_ms?;
        (needed_ms > left_ms).then(|| {
            format!(
                "ends before the `timeout` of {} would, and the unit has no `checkpoint` or `checkpoint_every`",
                text::duration(needed_ms)
            )
        })
    }

    /// Returns how many more workers like `prospect` the ready units would keep busy.
    pub fn workers_wanted(&self, prospect: &Prospect) -> u32 {
        let mut wanted = 0.0;
        for job in self.state.jobs.values() {
            let cap = job.plan.max_parallel.map_or(usize::MAX, |cap| cap as usize);
            let mut may_start = cap.saturating_sub(job.leases.len());
            for candidate in job.candidates().filter(|it| self.waits_for_a_worker(it)) {
                let Some(share) = self.part_of_prospect(prospect, &candidate) else {
                    continue;
                };
                let at_once = if candidate.spec().locks.is_empty() {
                    job.ready[&candidate.class].len().min(may_start)
                } else {
                    may_start.min(1)
                };
                let at_once = at_once.min(self.allowed_by_gpu_limits(&candidate));
                may_start -= at_once;
                wanted += if candidate.is_multi_node() {
                    self.nodes_wanted(prospect, &candidate, at_once, share)
                } else {
                    share * at_once as f64
                };
            }
        }
        // Three thirds must not round up to two workers.
        (wanted - 1e-9_f64).ceil() as u32
    }

    /// Returns how many more workers so many multi-node `units` need, if each node takes `share` of one. A unit that
    /// the allocator could never give enough workers needs none.
    fn nodes_wanted(
        &self,
        prospect: &Prospect,
        candidate: &Candidate<'_>,
        units: usize,
        share: f64,
    ) -> f64 {
        let nodes = candidate.nodes();
        let suitable = || {
            self.presence
                .keys()
                .filter(|it| self.could_be_node(it, candidate))
        };
        let lasting = suitable().filter(|it| !self.machine(it).temporary).count();
        if units == 0 || lasting + (prospect.most_workers as usize) < nodes {
            return 0.0;
        }
        let with_room = suitable().filter(|it| self.room_for_node(it, candidate).is_some());
        let needed = nodes as f64 * (share * units as f64).max(1.0);
        (needed - with_room.count() as f64).max(0.0)
    }

    /// Whether the unit lacks nothing but room.
    fn waits_for_a_worker(&self, candidate: &Candidate<'_>) -> bool {
        let spec = candidate.spec();
        let has_room = |worker: &WorkerName| {
            self.accepts_grants(worker)
                && self.presence[worker].reservation.is_none()
                && self.may_run_on(worker, candidate)
                && self
                    .place_with_peers(worker, &self.load_of(worker, 0), candidate)
                    .is_ok()
        };
        self.lock_holder(&spec.locks).is_none() && !self.state.pool.workers.keys().any(has_room)
    }

    /// Returns how many more such units their job's `max_gpus` and their owner's quota leave whole GPUs for.
    fn allowed_by_gpu_limits(&self, candidate: &Candidate<'_>) -> usize {
        let (job, spec) = (candidate.job, candidate.spec());
        let leases = job.leases.values().flat_map(|leased| leased.lease.nodes());
        let cards: BTreeSet<_> = leases.flat_map(|lease| &lease.gpus).collect();
        let of_job = job
            .plan
            .max_gpus
            .map(|cap| cap.saturating_sub(cards.len() as u32));
        let of_owner = self
            .gpus_left_in_quota(&job.owner)
            .filter(|_| !spec.preemptible);
        let gpus = of_job.into_iter().chain(of_owner).min();
        let units = gpus.and_then(|gpus| gpus.checked_div(spec.ask.total_gpus()));
        units.map_or(usize::MAX, |units| units as usize)
    }

    /// Returns the part of a new worker that the unit would take, if it could run there.
    fn part_of_prospect(&self, prospect: &Prospect, candidate: &Candidate<'_>) -> Option<f64> {
        let spec = candidate.spec();
        if spec
            .unbroken_ms()
            .is_some_and(|needed_ms| needed_ms > prospect.working_ms)
        {
            return None;
        }
        match &prospect.machine {
            Some(machine) => self.part_of_machine(machine, candidate),
            // Only a worker that has joined shows the rest, so one is asked for.
            None if spec.ask.gpus == 0 => Some(1e-6),
            None => {
                Some(1.0 / f64::from(prospect.gpus / spec.ask.gpus)).filter(|it| it.is_finite())
            }
        }
    }

    fn part_of_machine(&self, machine: &Machine, candidate: &Candidate<'_>) -> Option<f64> {
        if fit::misfit(machine, candidate.spec()).is_some() {
            return None;
        }
        let demand = self.demand(candidate.job, candidate.unit);
        let mut load = Load {
            cards: vec![Default::default(); machine.gpus.len()],
            ..Load::default()
        };
        let mut units = 0;
        while units < machine.slots
            && let Ok(placement) = load.place(machine, demand, &GpuBudget::UNLIMITED)
        {
            load.add(&placement);
            units += 1;
        }
        (units > 0).then(|| 1.0 / f64::from(units))
    }

    /// Describes the temporary workers that have joined, and have not been forgotten.
    pub fn temporary_workers(&self) -> Vec<SeenWorker> {
        let workers = self.state.pool.workers.iter();
        let temporary = workers.filter(|(_, worker)| worker.machine.temporary);
        let describe = temporary.map(|(name, worker)| {
            let presence = &self.presence[name];
            let is_long_silent = self.now.lease_clock > presence.last_heard_ms + SILENT_FOR_MS;
            SeenWorker {
                name: name.clone(),
                machine: worker.machine.clone(),
                was_used: presence.was_used || !presence.leases.is_empty(),
                has_ended: (worker.is_stopped || is_long_silent)
                    && self.forgettable_worker(name.as_str()).is_ok(),
            }
        });
        describe.collect()
    }
}
