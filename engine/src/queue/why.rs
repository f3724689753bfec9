//! Explains the queue's decisions to users, for `muster why` and `muster status`.

use muster_proto::api::{JobState, JobStatus, UnitExplanation, UnitState};
use muster_proto::plan::{Spec, Vram};
use muster_proto::{JobId, Refusal, WorkerName, text};

use super::schedule::fit::{Demand, Load};
use super::{Job, Queue, UnitIndex};

/// The most workers that are explained one by one.
const WORKERS_SHOWN: usize = 12;

impl Queue {
    /// Returns a job's status. For a running job it includes notes on units that no worker can
    /// take.
    pub fn status(&self, id: JobId) -> Result<JobStatus, Refusal> {
        let job = self.job(id)?;
        let mut status = job.status();
        if status.state == JobState::Running {
            status.notes.extend(self.placement_notes(job));
            status.notes.extend(self.idle_gpu_notes(job));
            status.time_left = self.time_left(job);
        }
        Ok(status)
    }

    fn present_workers(&self) -> impl Iterator<Item = &WorkerName> {
        self.state
            .pool
            .workers
            .keys()
            .filter(|worker| self.is_present(worker))
    }

    /// Why a worker will not take units of `spec`, however long they wait.
    fn lasting_obstacle(&self, worker: &WorkerName, job: JobId, spec: &Spec) -> Option<String> {
        let unavailable = || match self.worker_state(worker) {
            (state, Some(reason)) => Some(format!("is {state} ({reason})")),
            (_, None) => None,
        };
        self.misfit(worker, self.loaded(job), spec)
            .or_else(|| self.shell_misfit(worker, job, spec))
            .or_else(unavailable)
            .or_else(|| self.outage_misfit(worker, job, spec))
            .map(|why| format!("{worker} {why}"))
    }

    /// Says so if too few workers would take the nodes of a unit of `spec`, however long it waited.
    fn too_few_nodes(&self, job: &Job, spec: &Spec) -> Option<String> {
        let workers = self.present_workers();
        let suitable =
            Vec::from_iter(workers.filter(|it| self.lasting_obstacle(it, job.id, spec).is_none()));
        self.lack_of_nodes(&suitable, spec.ask.nodes)
    }

    /// Returns notes on the job's pending units that no present worker can take.
    pub fn placement_notes(&self, job: &Job) -> Vec<String> {
        let mut shapes = (0..)
            .zip(&job.shapes)
            .filter(|(_, shape)| shape.pending > 0);
        if self.present_workers().next().is_none() && self.allocators.is_empty() {
            let note = "no worker is in the pool, so nothing runs until one joins (`muster invite` says how)";
            if shapes.next().is_none() {
                return Vec::new();
            }
            let mut notes = Vec::new();
            for (name, presence) in &self.presence {
                if let Some(why) = &presence.gone_because {
                    notes.push(format!("{name} has gone: {why}"));
                    break;
                }
            }
            notes.push(note.to_owned());
            return notes;
        }
        let unfit = shapes.filter_map(|(position, shape)| {
            let waits = |&index: &UnitIndex| {
                job.unit_state(index) == UnitState::Pending && job.class(index).shape == position
            };
            let refusals = self.refusals_of_workers(job, &shape.spec)?;
            let id = &job.block_of(job.unit_indexes().find(waits)?).source().id;
            Some(self.unplaced_note(job, id, &shape.spec, refusals))
        });
        unfit.take(5).chain(self.quota_note(job)).collect()
    }

    /// Returns why the present workers cannot run units of `spec`, if they cannot.
    fn refusals_of_workers(&self, job: &Job, spec: &Spec) -> Option<Vec<String>> {
        let obstacles = self
            .present_workers()
            .map(|it| self.lasting_obstacle(it, job.id, spec));
        if !spec.ask.is_multi_node() {
            return obstacles.collect();
        }
        let mut refusals = vec![self.too_few_nodes(job, spec)?];
        refusals.extend(obstacles.flatten());
        Some(refusals)
    }

    /// Says what becomes of the unit `id`, which the present workers cannot run.
    fn unplaced_note(&self, job: &Job, id: &str, spec: &Spec, refusals: Vec<String>) -> String {
        let ask = &spec.ask;
        let workers = self.present_workers();
        let suitable = workers.filter(|it| self.lasting_obstacle(it, job.id, spec).is_none());
        // More workers are no remedy if there are enough, which cannot reach each other.
        if suitable.count() < ask.nodes as usize
            && let Some(promise) = self.allocator_promise(job, spec)
        {
            return format!("`{id}` ({ask}) waits for Slurm: {promise}");
        }
        let nobody = if ask.is_multi_node() {
            "this pool cannot"
        } else {
            "no worker here can"
        };
        let why = self.missing_data_note(job.id, spec).unwrap_or_else(|| {
            let of_allocators = self.allocator_obstacles(job, spec);
            text::some_of(of_allocators.into_iter().chain(refusals), 3)
        });
        format!("{nobody} run `{id}` ({ask}), so it waits: {why}")
    }

    pub(super) fn idle_gpus_note(&self, job: &Job) -> Option<String> {
        let workers = self.present_workers().filter(|worker| self.is_up(worker));
        let idle = workers
            .flat_map(|worker| self.load_of(worker, 0).cards)
            .filter(|card| card.units == 0)
            .count();
        let mut specs = job.shapes.iter().map(|shape| &shape.spec);
        (idle > 0 && specs.all(|spec| spec.ask.gpus == 0 && !spec.interactive)).then(|| {
            format!("this job asks for no GPU and so sees none, while the pool has {idle} idle; `gpus: 1` asks for one")
        })
    }

    /// Explains why a unit is in its current state.
    pub fn why(&self, id: JobId, unit: &str) -> Result<UnitExplanation, Refusal> {
        let job = self.job(id)?;
        let index = job.find(unit)?;
        let unit = job.unit_name(index);
        let state = job.unit_state(index);
        let last = job.history(index).reason.clone();
        let before = last.iter().map(|reason| format!("before: {reason}"));
        let mut starts_in_ms = None;
        let reasons = match state {
            UnitState::Pending => {
                let mut reasons = self.obstacles(job, index);
                if reasons.is_empty() {
                    let estimate;
                    (starts_in_ms, estimate) = self.estimate_start(job, index);
                    reasons = self.reasons_for_waiting(job, index);
                    reasons.extend(estimate);
                }
                reasons.into_iter().chain(before).collect()
            }
            UnitState::Running => [self.describe_running_attempt(job, index)]
                .into_iter()
                .chain(self.describe_nodes(job.leases[&index].lease.token))
                .chain(self.describe_idle_gpus(job, index))
                .chain(before)
                .collect(),
            _ => last.into_iter().collect(),
        };
        Ok(UnitExplanation {
            job: id,
            unit,
            state,
            attempts: job.attempts(index),
            reasons,
            starts_in_ms,
        })
    }

    fn describe_running_attempt(&self, job: &Job, index: UnitIndex) -> String {
        let lease = &job.leases[&index].lease;
        let time = text::duration(self.now.lease_clock - self.tracked_leases[&lease.token].since);
        let gpus = match (&lease.gpus[..], lease.vram_mib) {
            ([], _) => String::new(),
            _ if !lease.peers.is_empty() => String::new(),
            (gpus, None) => format!(", on {}", gpus.join(", ")),
            (gpus, Some(share)) => format!(", with {} of {}", text::mib(share), gpus.join(", ")),
        };
        let review = job.leases[&index].open_review.as_ref().map(|(review, _)| {
            format!(
                ", and is frozen until its request is answered: {}",
                review.message
            )
        });
        let preemption = job.leases[&index].preemption.as_ref();
        let preemption = preemption.map(|reason| format!(", and is being {reason}"));
        format!(
            "attempt {} has been on {} for {time}{gpus}{}",
            lease.attempt,
            lease.workers(),
            preemption.or(review).unwrap_or_default()
        )
    }

    /// Says what keeps a pending unit from even competing for a worker.
    fn obstacles(&self, job: &Job, index: UnitIndex) -> Vec<String> {
        let mut reasons: Vec<String> = job.unmet_needs(index).take(20).collect();
        reasons.extend(job.held.iter().map(|why| {
            format!(
                "its job is held ({why}); `muster resume {}` lets it go on",
                job.id
            )
        }));
        if let Some(leased) = job.leases.get(&index) {
            reasons.push(format!(
                "waits until its cancelled attempt on {} has ended",
                leased.lease.worker
            ));
        } else if job.awaiting_reuse_check.contains(&index) {
            reasons.push("the pool is looking for an earlier receipt to reuse".to_owned());
        } else if let Some((holder, lock)) = self
            .lock_holder(&job.spec(index).locks)
            .filter(|_| reasons.is_empty())
        {
            reasons.push(format!(
                "waits for the lock `{lock}`, which {}/{} holds",
                holder.job,
                self.loaded(holder.job).unit_name(holder.unit)
            ));
        } else if reasons.is_empty() && job.is_at_cap() {
            reasons.push(format!(
                "its job already runs {}, which is its `max_parallel`",
                text::count(job.leases.len(), "unit")
            ));
        }
        reasons
    }

    fn reasons_for_waiting(&self, job: &Job, index: UnitIndex) -> Vec<String> {
        let demand = self.demand(job, index);
        let mut reasons = Vec::new();
        if demand.ask.is_multi_node() {
            reasons.push(format!("waits for room for {}, all at once", demand.ask));
            reasons.extend(self.too_few_nodes(job, job.spec(index)));
        } else {
            reasons.push(format!("waits for a worker with {}", demand.ask));
        }
        reasons.extend(self.missing_data_note(job.id, job.spec(index)));
        reasons.extend(self.vram_note(job, index, demand));
        reasons.extend(self.units_ahead(job, index));
        reasons.extend(self.share_reasons(job, index));
        reasons.extend(
            self.present_workers()
                .take(WORKERS_SHOWN)
                .map(|worker| self.describe_wait_on(worker, job, index, demand)),
        );
        match self.present_workers().count() {
            0 => reasons.push("no worker is in the pool".to_owned()),
            count if count > WORKERS_SHOWN => {
                reasons.push(format!("and {} more workers", count - WORKERS_SHOWN))
            }
            _ => {}
        }
        reasons.extend(self.allocator_promise(job, job.spec(index)));
        reasons.extend(self.allocator_obstacles(job, job.spec(index)));
        reasons
    }

    fn vram_note(&self, job: &Job, index: UnitIndex, demand: Demand<'_>) -> Option<String> {
        match (self.measured_peak(job, index), demand.share_mib) {
            _ if demand.alone => {
                Some("this is its last try, so it needs a worker to itself".to_owned())
            }
            _ if demand.ask.vram != Vram::Auto || job.history(index).retry_vram.is_some() => None,
            (Some(peak), Some(share)) => Some(format!(
                "cells like it used {} at most, so it is given {}",
                text::mib(peak),
                text::mib(share)
            )),
            _ => Some(
                "no cell's GPU memory has been measured yet, so it needs a GPU to itself"
                    .to_owned(),
            ),
        }
    }

    fn units_ahead(&self, job: &Job, index: UnitIndex) -> Vec<String> {
        let urgent = self.units_of_higher_priority(&job.owner, job.spec(index));
        let earlier = job
            .ready
            .get(&job.class(index))
            .map_or(0, |units| units.range(..index).count());
        let counts = [
            (urgent, "of a higher priority"),
            (earlier, "of its own job"),
        ]
        .into_iter()
        .filter(|it| it.0 > 0);
        counts
            .map(|(count, which)| {
                format!(
                    "before it in the queue: {} {which}",
                    text::count(count, "unit")
                )
            })
            .collect()
    }

    fn describe_wait_on(
        &self,
        worker: &WorkerName,
        job: &Job,
        index: UnitIndex,
        demand: Demand<'_>,
    ) -> String {
        if let Some(refusal) = self.lasting_obstacle(worker, job.id, job.spec(index)) {
            return refusal;
        }
        let machine = self.machine(worker);
        let presence = &self.presence[worker];
        let load = self.load_of(worker, 0);
        let reserved = presence.reservation.and_then(|reserved| {
            let other = self.job(reserved.job).ok()?;
            let first = *other.ready.get(&reserved.class)?.first()?;
            Some(if (other.id, first) == (job.id, index) {
                "is being cleared for this unit".to_owned()
            } else {
                format!(
                    "is being cleared for {}/{}, which waited first",
                    other.id,
                    other.unit_name(first)
                )
            })
        });
        let mut facts: Vec<String> = reserved.into_iter().collect();
        match load.place(machine, demand, &self.gpu_budget(job, index, worker)) {
            _ if job.history(index).avoided_worker.as_ref() == Some(worker)
                && self.fits_elsewhere(worker, job, index) =>
            {
                facts.push("is where it failed, and it is to be tried elsewhere".to_owned());
            }
            _ if presence.runs_lost_attempts => {
                facts.push("is still stopping attempts whose leases were lost".to_owned())
            }
            _ if presence.backoff_until > self.now.lease_clock => {
                facts.push("rests after a fault".to_owned())
            }
            Ok(_) if self.is_barred_by_quota(worker, job, index) => {
                facts.push("has room, which its owner's quota does not allow it".to_owned())
            }
            Ok(_) if demand.ask.is_multi_node() => {
                let doubt = self.doubt_about_secrets(&job.owner, job.spec(index));
                facts.push(doubt.unwrap_or_else(|| "has room for one node".to_owned()))
            }
            Ok(_) if facts.is_empty() => facts.push("has room, and is about to claim".to_owned()),
            Ok(_) => {}
            Err(short) => {
                let free_memory = machine.memory_mib.saturating_sub(load.memory_mib);
                if short.cpus {
                    facts.push(format!(
                        "has {} of {} slots in use",
                        load.cpus.min(machine.slots),
                        machine.slots
                    ));
                }
                if short.memory {
                    facts.push(format!(
                        "has only {} of memory unpromised",
                        text::mib(free_memory)
                    ));
                }
                if short.gpus {
                    facts.push(self.gpu_shortage(worker, &load, job, index));
                }
            }
        }
        format!("{worker} {}", facts.join(", and "))
    }

    fn gpu_shortage(
        &self,
        worker: &WorkerName,
        load: &Load,
        job: &Job,
        index: UnitIndex,
    ) -> String {
        let machine = self.machine(worker);
        let budget = self.gpu_budget(job, index, worker).without_cap();
        if !load
            .place(machine, self.demand(job, index), &budget)
            .is_err_and(|short| short.gpus)
        {
            return "has a GPU for it, but its job is at its `max_gpus`".to_owned();
        }
        let mut cards = Vec::new();
        for (position, (card, gpu)) in load.cards.iter().zip(&machine.gpus).enumerate() {
            if budget.withheld.contains(&position) {
                cards.push(format!(
                    "GPU {position} {}",
                    self.why_withheld(worker, job, index, &gpu.uuid)
                ));
                continue;
            }
            let units = text::count(card.units, "unit");
            let mut facts = format!(
                "GPU {position}: {units}, {} free",
                text::mib(card.free_mib(gpu))
            );
            if card.is_used_externally(gpu) {
                facts += &format!(", {} used outside the pool", text::mib(card.external_mib));
            }
            if card.is_exclusive {
                facts += ", one unit at a time in its exclusive compute mode";
            }
            cards.push(facts);
        }
        format!("has too little room on its GPUs ({})", cards.join("; "))
    }
}
