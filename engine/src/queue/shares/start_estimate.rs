//! Estimates when a ready unit will start, by playing the queue forward. No decision depends on the estimate.
//!
//! The model has one resource, GPUs or slots, on the workers that suit the unit. Running units end when they are
//! expected to, and the ready ones start in the scheduler's order. It knows nothing of later submissions, of units that
//! still wait for others, or of backfilling.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use muster_proto::plan::Spec;
use muster_proto::{JobId, WorkerName, limits, text};

use super::{HOUR_MS, Holding, Share, WHOLE_GPU, use_after};
use crate::queue::job::LeaseRecord;
use crate::queue::schedule::fit;
use crate::queue::{Job, Queue, UnitIndex};

/// How many times a class of ready units is looked at in all. The decider does nothing else meanwhile.
const MOST_LOOKS: usize = 300_000;
/// The most starts that are played. The rest of a longer wait is taken to go at their pace.
const MOST_STARTS: usize = 5_000;

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Gpus,
    Slots,
}

impl Resource {
    fn in_holding(self, holding: Holding) -> i64 {
        match self {
            Resource::Gpus => holding.gpus as i64,
            Resource::Slots => holding.slots as i64,
        }
    }
}

/// The units of one class of ready units that have yet to start.
struct Waiting<'a> {
    spec: &'a Spec,
    /// A position in `Model::jobs`.
    job: usize,
    units: usize,
    holding: Holding,
    run_ms: Option<u64>,
}

struct JobModel<'a> {
    job: &'a Job,
    /// A position in `Model::shares`.
    owner: usize,
    running: u32,
    held: Holding,
    last_grant_seq: u64,
}

/// A running unit whose end is known.
struct Running {
    /// A position in `Model::free`, if its worker suits the unit that is asked about.
    worker: Option<usize>,
    job: usize,
    holding: Holding,
}

struct Model<'a> {
    resource: Resource,
    now_ms: u64,
    /// What each worker has free of the resource.
    free: Vec<i64>,
    shares: Vec<Share>,
    jobs: Vec<JobModel<'a>>,
    waiting: Vec<Waiting<'a>>,
    running: Vec<Running>,
    /// The time at which each of `running` ends, with its position.
    ends: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Model<'_> {
    /// Returns the class whose turn it is.
    fn next_class(&self) -> Option<usize> {
        let rank = |(position, class): (usize, &Waiting<'_>)| {
            let job = &self.jobs[class.job];
            let share = &self.shares[job.owner];
            let plan = &job.job.plan;
            let gpus = job.held.gpus + class.holding.gpus;
            let is_capped = plan.max_parallel.is_some_and(|cap| job.running >= cap)
                || plan
                    .max_gpus
                    .is_some_and(|cap| gpus > u64::from(cap) * WHOLE_GPU);
            if class.units == 0 || is_capped {
                return None;
            }
            let urgency = share.urgency_of(class.spec, class.holding.gpus)?;
            let gpu_rank = (self.resource == Resource::Gpus).then(|| share.gpu_rank());
            let of_person = (Reverse(urgency), gpu_rank, share.slot_rank());
            let held = self.resource.in_holding(job.held);
            let is_batch = !class.spec.interactive;
            let of_job = (
                is_batch,
                Reverse(class.spec.priority),
                held,
                job.last_grant_seq,
            );
            Some((of_person, of_job, position))
        };
        let best = self.waiting.iter().enumerate().filter_map(rank).min();
        best.map(|(_, _, position)| position)
    }

    fn end_after(&mut self, left_ms: Option<u64>, running: Running) {
        if let Some(left_ms) = left_ms {
            let end_ms = self.now_ms.saturating_add(left_ms);
            self.ends.push(Reverse((end_ms, self.running.len())));
            self.running.push(running);
        }
    }

    fn start(&mut self, class: usize, worker: usize, seq: u64) {
        self.waiting[class].units -= 1;
        let Waiting {
            job,
            holding,
            run_ms,
            ..
        } = self.waiting[class];
        self.free[worker] -= self.resource.in_holding(holding);
        let of_job = &mut self.jobs[job];
        of_job.running += 1;
        of_job.held.add(holding);
        of_job.last_grant_seq = seq;
        let share = &mut self.shares[of_job.owner];
        share.held.add(holding);
        share.last_grant_seq = seq;
        let worker = Some(worker);
        self.end_after(
            run_ms,
            Running {
                worker,
                job,
                holding,
            },
        );
    }

    /// Goes on to the next end of a unit, unless none is known.
    fn end_next(&mut self) -> Option<()> {
        let Reverse((end_ms, position)) = self.ends.pop()?;
        for share in &mut self.shares {
            let gpu_ms = share.recent_gpu_hours * HOUR_MS;
            share.recent_gpu_hours =
                use_after(gpu_ms, share.held.gpus, end_ms - self.now_ms) / HOUR_MS;
        }
        self.now_ms = end_ms;
        let Running {
            worker,
            job,
            holding,
        } = self.running[position];
        if let Some(worker) = worker {
            self.free[worker] += self.resource.in_holding(holding);
        }
        let of_job = &mut self.jobs[job];
        of_job.running -= 1;
        of_job.held.remove(holding);
        self.shares[of_job.owner].held.remove(holding);
        Some(())
    }

    /// Returns the time at which the last unit of the class `target` starts. `seq` is the ledger's newest event.
    fn play(mut self, target: usize, mut seq: u64) -> Option<u64> {
        let units = self.waiting[target].units;
        let looks = self.waiting.len() + self.free.len() + self.shares.len();
        for _ in 0..(MOST_LOOKS / looks).min(2 * MOST_STARTS) {
            let next = self.next_class().and_then(|class| {
                let needed = self.resource.in_holding(self.waiting[class].holding);
                Some((class, self.free.iter().position(|&free| free >= needed)?))
            });
            let Some((class, worker)) = next else {
                self.end_next()?;
                continue;
            };
            seq += 1;
            self.start(class, worker, seq);
            if self.waiting[target].units == 0 {
                return Some(self.now_ms);
            }
        }
        let started = units - self.waiting[target].units;
        (started > 0).then(|| (self.now_ms as f64 * units as f64 / started as f64) as u64)
    }
}

impl Queue {
    /// Estimates the milliseconds until a ready unit starts, and says that in words. There are no words if no worker
    /// suits the unit, or if it waits for something that the model lacks. Other reasons cover those.
    pub(in crate::queue) fn estimate_start(
        &self,
        job: &Job,
        index: UnitIndex,
    ) -> (Option<u64>, Option<String>) {
        let spec = job.spec(index);
        let workers: Vec<&WorkerName> = (self.state.pool.workers.keys())
            .filter(|worker| self.is_up(worker) && self.misfit(worker, job, spec).is_none())
            .collect();
        if workers.is_empty()
            || spec.ask.is_multi_node()
            || self.quota_passed_by(&job.owner, spec).is_some()
        {
            return (None, None);
        }
        let play = |resource| {
            let (model, target) = self.model(resource, &workers, job, index)?;
            model.play(target, self.state.seq)
        };
        let wait_ms = if self.preemption_for(job, index).is_some() {
            Some(limits::GRACE_MS)
        } else if spec.ask.gpus == 0 {
            play(Resource::Slots)
        } else {
            // A unit for which there are GPUs now may still lack a slot.
            play(Resource::Gpus).and_then(|ms| {
                if ms == 0 {
                    play(Resource::Slots)
                } else {
                    Some(ms)
                }
            })
        };
        let by_preemption = self
            .wait_for_protection_ms(job, index)
            .map(|ms| ms + limits::GRACE_MS);
        match wait_ms.into_iter().chain(by_preemption).min() {
            Some(0) => (None, None),
            Some(ms) => {
                let words = format!(
                    "it should start in about {}, if nothing new is submitted",
                    text::duration(ms)
                );
                (Some(ms), Some(words))
            }
            None => {
                let words = "its start cannot be estimated yet: too little is known of how long the units before it take";
                (None, Some(words.to_owned()))
            }
        }
    }

    /// Makes the model for a unit, and returns it with the position of the unit's class. That class ends with the unit.
    fn model(
        &self,
        resource: Resource,
        workers: &[&WorkerName],
        own_job: &Job,
        index: UnitIndex,
    ) -> Option<(Model<'_>, usize)> {
        let capacity = |worker: &&WorkerName| self.capacity(resource, worker, own_job.spec(index));
        let mut model = Model {
            resource,
            now_ms: 0,
            free: workers.iter().map(capacity).collect(),
            shares: Vec::new(),
            jobs: Vec::new(),
            waiting: Vec::new(),
            running: Vec::new(),
            ends: BinaryHeap::new(),
        };
        let mut owners = BTreeMap::new();
        let mut target = None;
        for job in self.state.jobs.values() {
            let owner = *owners.entry(&job.owner).or_insert_with(|| {
                model.shares.push(self.share_of(&job.owner));
                model.shares.len() - 1
            });
            let position = model.jobs.len();
            let held = self.add_running(&mut model, workers, job.id);
            model.jobs.push(JobModel {
                job,
                owner,
                running: job.leases.len() as u32,
                held,
                last_grant_seq: job.last_grant_seq,
            });
            for (&class, units) in job.ready.iter().filter(|_| job.held.is_none()) {
                let first = *units.first()?;
                let spec = job.spec(first);
                let is_target = job.id == own_job.id && class == own_job.class(index);
                let competes = (spec.ask.gpus > 0) == (resource == Resource::Gpus)
                    && self.lock_holder(&spec.locks).is_none();
                let suitable = workers
                    .iter()
                    .find(|it| self.misfit(it, job, spec).is_none());
                let Some(worker) = suitable.filter(|_| is_target || competes) else {
                    continue;
                };
                if is_target {
                    target = Some(model.waiting.len());
                }
                model.waiting.push(Waiting {
                    spec,
                    job: position,
                    units: if is_target {
                        units.range(..=index).count()
                    } else {
                        units.len()
                    },
                    holding: Holding::of(spec, self.gpus_asked(worker, job, first)),
                    run_ms: self
                        .usual_run_ms(job, first)
                        .into_iter()
                        .chain(spec.timeout_ms)
                        .min(),
                });
            }
        }
        Some((model, target?))
    }

    fn capacity(&self, resource: Resource, worker: &WorkerName, spec: &Spec) -> i64 {
        let machine = self.machine(worker);
        match resource {
            Resource::Gpus => {
                let cards = machine.gpus.iter().filter(|gpu| fit::suits(gpu, &spec.ask));
                cards.count() as i64 * WHOLE_GPU as i64
            }
            Resource::Slots => machine.slots.into(),
        }
    }

    /// Adds the leases of the job that is next in the model, and returns what they hold.
    fn add_running(&self, model: &mut Model<'_>, workers: &[&WorkerName], id: JobId) -> Holding {
        let job = self.loaded(id);
        let mut held = Holding::default();
        for (&index, leased) in &job.leases {
            let holding = self.tracked_leases[&leased.lease.token].holding;
            held.add(holding);
            let worker = workers.binary_search(&&leased.lease.worker).ok();
            if let Some(worker) = worker {
                model.free[worker] -= model.resource.in_holding(holding);
            }
            let running = Running {
                worker,
                job: model.jobs.len(),
                holding,
            };
            model.end_after(self.left_of_lease(job, index, leased), running);
        }
        held
    }

    /// How long a unit is likely to run: as the finished cells of its matrix did, or else as its owner's last attempts.
    fn usual_run_ms(&self, job: &Job, index: UnitIndex) -> Option<u64> {
        let finished = &job.matrix_of(index).measured().recent_run_ms;
        finished
            .iter()
            .sum::<u64>()
            .checked_div(finished.len() as u64)
            .or_else(|| {
                let account = self.accounts.by_owner.get(&job.owner)?;
                let usual_ms = if job.spec(index).ask.gpus > 0 {
                    account.usual_gpu_lease_ms
                } else {
                    account.usual_cpu_lease_ms
                };
                usual_ms.map(|ms| ms as u64)
            })
    }

    fn left_of_lease(&self, job: &Job, index: UnitIndex, leased: &LeaseRecord) -> Option<u64> {
        if leased.preemption.is_some() {
            return Some(leased.spec.grace_ms.unwrap_or(limits::GRACE_MS));
        }
        let worked_ms = leased.worked_ms(self.now.wall);
        let expected = (self
            .left_of_attempt(job, index, leased, worked_ms as f64)
            .map(|ms| ms as u64))
        .or_else(|| self.usual_run_ms(job, index)?.checked_sub(worked_ms));
        let leased_ms = leased.times(self.now.wall).leased_ms;
        let until_timeout = leased
            .spec
            .timeout_ms
            .map(|ms| ms.saturating_sub(leased_ms));
        // A unit that is due to end still holds its place, so the wait is not over.
        expected
            .into_iter()
            .chain(until_timeout)
            .min()
            .map(|ms| ms.max(1_000))
    }
}
