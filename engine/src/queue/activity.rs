//! Describes what the pool is doing now: who holds each GPU, what is measured of it, and what waits.

use std::cmp::Reverse;

use muster_proto::api::{Activity, CardActivity, CardHolder, WorkerState};
use muster_proto::{WorkerName, limits};

use super::Queue;
use crate::usage::LiveUse;

impl Queue {
    /// Returns every GPU with its holders, and the jobs that have running or pending units.
    pub fn activity(&self) -> Activity {
        let mut workers = self.workers();
        workers.sort_by_key(|worker| worker.state == WorkerState::Lost);
        let mut cards = Vec::new();
        for worker in &workers {
            for (index, (gpu, load)) in (0..).zip(worker.machine.gpus.iter().zip(&worker.gpu_use)) {
                cards.push(CardActivity {
                    worker: worker.name.clone(),
                    worker_state: worker.state,
                    worker_stopped: worker.stopped,
                    index,
                    gpu: gpu.clone(),
                    load: load.clone(),
                    holders: self.holders_of(&worker.name, &gpu.uuid),
                });
            }
        }
        workers.retain(|worker| worker.state != WorkerState::Lost);

        let jobs = self.state.jobs.values().filter(|job| job.is_live());
        let mut queue: Vec<_> = jobs.filter_map(|job| job.queued(self.now.wall)).collect();
        queue.sort_by_key(|job| {
            let next = job.next.as_ref();
            let urgency = next.map(|next| (next.priority, next.waited_ms));
            (job.held, Reverse(urgency))
        });
        let jobs_left_out = queue.len().saturating_sub(limits::QUEUED_JOBS_LISTED) as u64;
        queue.truncate(limits::QUEUED_JOBS_LISTED);
        Activity {
            at: self.now.wall,
            workers: workers.len() as u32,
            slots: workers.iter().map(|it| u64::from(it.machine.slots)).sum(),
            slots_used: workers.iter().map(|it| u64::from(it.slots_used)).sum(),
            cards,
            queue,
            jobs_left_out,
        }
    }

    fn holders_of(&self, worker: &WorkerName, uuid: &String) -> Vec<CardHolder> {
        let mut holders = Vec::new();
        for &token in &self.presence[worker].leases {
            let (tracked, leased) = self.leased(token);
            let lease = leased.node(tracked.rank);
            if lease.gpus.contains(uuid) {
                let job = self.loaded(tracked.job);
                holders.push(CardHolder {
                    owner: job.owner.clone(),
                    job: job.id,
                    unit: job.unit_name(tracked.unit),
                    held_ms: leased.times(self.now.wall).leased_ms,
                    vram_mib: lease.vram_mib,
                    unused_ms: tracked.gpu_use.get(uuid).and_then(|gpu| gpu.unused_ms),
                });
            }
        }
        holders.sort_by_key(|holder| (Reverse(holder.held_ms), holder.job, holder.unit.clone()));
        holders
    }

    /// Returns every lease, with what its worker has last said of its GPUs.
    pub fn live_use(&self) -> LiveUse {
        let leases = self.tracked_leases.iter();
        leases
            .map(|(&token, tracked)| (token, tracked.gpu_use.clone()))
            .collect()
    }
}
