//! Says whether the pool's Slurm allocators will bring workers for a unit, and if not, why not.

use muster_proto::plan::Spec;
use muster_proto::{WorkerName, text};

use super::{Candidate, fit};
use crate::allocator::{Outlook, job_of_worker};
use crate::queue::{Job, Queue};

impl Queue {
    /// Takes in which allocators the pool has now.
    pub fn set_allocators(&mut self, allocators: Vec<Outlook>) {
        self.allocators = allocators;
    }

    /// Whether the most workers that `allocator` may have are too few for the unit, even with the pool's lasting ones.
    fn is_too_small(&self, allocator: &Outlook, job: &Job, spec: &Spec) -> bool {
        let lasting = self.presence.keys().filter(|it| {
            self.is_up(it) && !self.machine(it).temporary && self.misfit(it, job, spec).is_none()
        });
        lasting.count() + (allocator.prospect.most_workers as usize) < spec.ask.nodes as usize
    }

    /// Why `allocator` will not get units of `spec` running, as the end of a sentence about the allocator.
    fn allocator_obstacle(&self, allocator: &Outlook, job: &Job, spec: &Spec) -> Option<String> {
        let Outlook { name, prospect, .. } = allocator;
        let again = format!("`muster slurm add {name}`");
        if allocator.is_paused {
            return Some(
                "is paused after repeated failures; `muster slurm list` shows the last".to_owned(),
            );
        }
        if spec
            .unbroken_ms()
            .is_some_and(|needed_ms| needed_ms > prospect.working_ms)
        {
            return Some(format!(
                "has allocations that end before the unit's `timeout`; give the unit a `checkpoint`, or run {again} with a longer --time"
            ));
        }
        let misfit = prospect.machine.as_ref().map(|it| fit::misfit(it, spec));
        if misfit != Some(None) && spec.ask.gpus > prospect.gpus {
            let gpus = text::count(prospect.gpus, "GPU");
            return Some(format!(
                "asks Slurm for {gpus} on each node; run {again} with more --gpus"
            ));
        }
        if let Some(Some(why)) = misfit {
            return Some(format!(
                "submits nothing for it for up to an hour, because its last worker {why}; mend the nodes or the flags, and run {again} again"
            ));
        }
        if self.is_too_small(allocator, job, spec) {
            let (most, nodes) = (prospect.most_workers, spec.ask.nodes);
            return Some(format!(
                "has --max-workers {most}, which is too few for {nodes} nodes; run {again} with more"
            ));
        }
        let mut own = self
            .presence
            .keys()
            .filter(|it| job_of_worker(name, it).is_some());
        own.find_map(|worker| {
            let why = self.secrets_misfit(worker, &job.owner, spec)?;
            Some(format!("has started {worker}, which {why}"))
        })
    }

    /// Says for each allocator that will not get units of `spec` running why that is so.
    pub(in crate::queue) fn allocator_obstacles(&self, job: &Job, spec: &Spec) -> Vec<String> {
        let describe = |allocator: &Outlook| {
            let why = self.allocator_obstacle(allocator, job, spec)?;
            Some(format!("the Slurm allocator {} {why}", allocator.name))
        };
        self.allocators.iter().filter_map(describe).collect()
    }

    /// Says so if an allocator starts workers for units of `spec`.
    pub(in crate::queue) fn allocator_promise(&self, job: &Job, spec: &Spec) -> Option<String> {
        let allocators = self.allocators.iter();
        let willing = allocators.filter(|it| self.allocator_obstacle(it, job, spec).is_none());
        let allocator = willing.min_by_key(|it| it.is_failing)?;
        let outlook = if allocator.is_failing {
            "tries to start workers for it, but has had a failure, which `muster slurm list` shows"
        } else {
            "will start workers for it; `muster slurm list` shows its allocations"
        };
        Some(format!("the Slurm allocator {} {outlook}", allocator.name))
    }

    /// Whether `worker` comes from an allocator that is too small for the unit, and nothing else makes up for that.
    pub(super) fn would_wait_in_vain(
        &self,
        worker: &WorkerName,
        candidate: &Candidate<'_>,
    ) -> bool {
        let (job, spec) = (candidate.job, candidate.spec());
        let is_own = |it: &&Outlook| job_of_worker(&it.name, worker).is_some();
        let own = self.allocators.iter().find(is_own);
        own.is_some_and(|it| self.is_too_small(it, job, spec))
            && !self.has_enough_peers(worker, candidate)
            && self.allocator_promise(job, spec).is_none()
    }
}
