//! Decides which of a worker's GPUs (cards) a unit may be given, and explains why not the others.
//!
//! Three things close a card to a unit whatever runs on it: its driver says that it cannot be used, the
//! shell that submitted the job does not see it, or it was set aside for a fault of its hardware. Other
//! cards are only avoided, because units have failed on them. A unit avoids no more of those than leaves
//! it a place in the pool, so no suspicion makes it wait for ever.

use std::collections::BTreeSet;

use muster_proto::machine::visible_uuids;
use muster_proto::plan::Spec;
use muster_proto::{JobId, WorkerName, text};

use super::bad_cards::{CardId, common_cards};
use super::schedule::fit::{GpuBudget, suits};
use super::{Job, Queue, UnitIndex};

/// Which cards a unit keeps off, besides those that are closed to it.
#[derive(Clone, Debug, Default)]
struct Avoidance {
    cards: BTreeSet<CardId>,
    avoids_set_aside: bool,
    /// Whether it avoids cards whose last attempt failed with a CUDA error.
    avoids_suspects: bool,
}

impl Queue {
    /// Keeps a job to the cards that this value of `CUDA_VISIBLE_DEVICES` names. `None` allows all.
    ///
    /// The value is no part of the ledger, so the caller gives it again whenever it loads the job.
    pub fn set_visible_devices(&mut self, job: JobId, visible_devices: Option<String>) {
        match visible_devices {
            Some(list) => self.visible_devices.insert(job, list),
            None => self.visible_devices.remove(&job),
        };
        self.needs_offers = true;
    }

    /// The job's `CUDA_VISIBLE_DEVICES`, unless the worker is one that has joined the local pool from another machine.
    fn visible_devices_on(&self, job: JobId, worker: &WorkerName) -> Option<&String> {
        let list = self.visible_devices.get(&job)?;
        let is_local = |name: &WorkerName| name.as_str() == crate::LOCAL_WORKER;
        let is_elsewhere = !is_local(worker) && self.presence.keys().any(is_local);
        (!is_elsewhere).then_some(list)
    }

    fn is_hidden(&self, job: JobId, worker: &WorkerName, uuid: &str) -> bool {
        // A worker of an older release does not say how its host numbers the cards.
        let cards = &self.machine(worker).host_cards;
        let Some(list) = self
            .visible_devices_on(job, worker)
            .filter(|_| !cards.is_empty())
        else {
            return false;
        };
        !visible_uuids(cards, list).contains(uuid)
    }

    /// Why the card is given to no unit, as the end of a sentence that begins with its name.
    fn outage(&self, worker: &WorkerName, uuid: &str) -> Option<String> {
        let presence = &self.presence[worker];
        if let Some(why) = presence
            .gpu_status
            .get(uuid)
            .and_then(|status| status.unusable.clone())
        {
            return Some(why);
        }
        let is_broken = presence
            .card_health
            .get(uuid)
            .is_some_and(|health| health.has_hardware_fault);
        self.set_aside_note(worker, uuid).filter(|_| is_broken)
    }

    fn set_aside_note(&self, worker: &WorkerName, uuid: &str) -> Option<String> {
        let (reason, left_ms) = self.presence[worker]
            .card_health
            .get(uuid)?
            .aside(self.now.lease_clock)?;
        Some(format!(
            "is set aside, because {reason}; it is tried again in {}, or after `muster undrain {worker}`",
            text::duration(left_ms)
        ))
    }

    /// What is wrong with a card, for people, as the end of a sentence that begins with its name.
    pub(super) fn card_problem(&self, worker: &WorkerName, uuid: &str) -> Option<String> {
        self.outage(worker, uuid)
            .or_else(|| self.set_aside_note(worker, uuid))
    }

    /// Returns any other limit on a card's use, as the end of a sentence that begins with its name.
    pub(super) fn card_note(&self, worker: &WorkerName, uuid: &str) -> Option<String> {
        let presence = &self.presence[worker];
        if let Some(error) = presence
            .card_health
            .get(uuid)
            .and_then(|health| health.error.as_ref())
        {
            return Some(format!(
                "is under suspicion, because a unit failed on it with {error}"
            ));
        }
        let is_exclusive = presence
            .gpu_status
            .get(uuid)
            .is_some_and(|status| status.is_exclusive);
        is_exclusive
            .then(|| "takes one unit at a time, because its compute mode is exclusive".to_owned())
    }

    /// Why the job's shell leaves too few of the worker's cards, as the end of a sentence about the worker.
    pub(super) fn shell_misfit(
        &self,
        worker: &WorkerName,
        job: JobId,
        spec: &Spec,
    ) -> Option<String> {
        let list = self
            .visible_devices_on(job, worker)
            .filter(|_| spec.ask.gpus > 0)?;
        let machine = self.machine(worker);
        let fitting = machine.gpus.iter().filter(|gpu| suits(gpu, &spec.ask));
        let visible = fitting
            .filter(|gpu| !self.is_hidden(job, worker, &gpu.uuid))
            .count();
        if visible >= spec.ask.gpus as usize {
            return None;
        }
        let lacks_some = visible_uuids(&machine.host_cards, list)
            .iter()
            .any(|uuid| machine.gpus.iter().all(|gpu| gpu.uuid != *uuid));
        let remedy = if lacks_some {
            "the pool has only the cards of the shell that started it, so run `muster stop`, and \
                     then `muster wait` from a shell that sees them all"
        } else {
            "submit it from a shell that sees more cards"
        };
        Some(format!(
            "has {} for it within CUDA_VISIBLE_DEVICES={list} of the shell that submitted the job; {remedy}",
            text::count(visible, "GPU")
        ))
    }

    /// Returns why too few of the worker's cards work just now, as the end of a sentence about the
    /// worker.
    pub(super) fn outage_misfit(
        &self,
        worker: &WorkerName,
        job: JobId,
        spec: &Spec,
    ) -> Option<String> {
        let mut working = 0;
        let mut outages = Vec::new();
        for gpu in &self.machine(worker).gpus {
            if spec.ask.gpus == 0
                || !suits(gpu, &spec.ask)
                || self.is_hidden(job, worker, &gpu.uuid)
            {
                continue;
            }
            match self.outage(worker, &gpu.uuid) {
                Some(why) => outages.push(format!("{} {why}", gpu.uuid)),
                None => working += 1,
            }
        }
        (working < spec.ask.gpus)
            .then(|| format!("has too few usable GPUs ({})", text::some_of(outages, 2)))
    }

    /// The positions of the worker's cards that are closed to the job, or that `avoidance` rules out.
    fn excluded_cards(&self, worker: &WorkerName, job: JobId, avoidance: &Avoidance) -> Vec<usize> {
        let presence = &self.presence[worker];
        let mut excluded = Vec::new();
        for (position, gpu) in self.machine(worker).gpus.iter().enumerate() {
            let health = presence.card_health.get(&gpu.uuid);
            let is_set_aside = health.is_some_and(|it| it.aside(self.now.lease_clock).is_some());
            let is_suspect = health.is_some_and(|it| it.error.is_some());
            if self.is_hidden(job, worker, &gpu.uuid)
                || self.outage(worker, &gpu.uuid).is_some()
                || avoidance
                    .cards
                    .iter()
                    .any(|card| card.worker == *worker && card.uuid == gpu.uuid)
                || (avoidance.avoids_set_aside && is_set_aside)
                || (avoidance.avoids_suspects && is_suspect)
            {
                excluded.push(position);
            }
        }
        excluded
    }

    /// Whether the unit would fit `worker` without the cards at `excluded`, once the worker's units ended.
    pub(super) fn could_run(
        &self,
        worker: &WorkerName,
        job: &Job,
        index: UnitIndex,
        excluded: Vec<usize>,
    ) -> bool {
        if !self.is_up(worker) || self.misfit(worker, job, job.spec(index)).is_some() {
            return false;
        }
        let budget = GpuBudget {
            withheld: excluded,
            ..GpuBudget::UNLIMITED
        };
        self.load_of(worker, u64::MAX)
            .place(self.machine(worker), self.demand(job, index), &budget)
            .is_ok()
    }

    /// Returns the most cards that a unit can avoid and still have a place, given that it failed on
    /// each of `failures`. Returns `None` if it can only go back to where it failed, or to a card
    /// that is set aside.
    fn avoidance(
        &self,
        job: &Job,
        index: UnitIndex,
        failures: &[Vec<CardId>],
    ) -> Option<Avoidance> {
        let tried: BTreeSet<CardId> = failures.iter().flatten().cloned().collect();
        let avoid = |cards| Avoidance {
            cards,
            avoids_set_aside: true,
            avoids_suspects: false,
        };
        let mut choices = vec![
            Avoidance {
                avoids_suspects: !tried.is_empty(),
                ..avoid(tried.clone())
            },
            avoid(tried),
        ];
        // A unit with several cards may have to reuse some. Leaving out one at a time finds the bad one.
        for card in common_cards(failures) {
            choices.push(avoid(BTreeSet::from([card])));
        }
        choices.into_iter().find(|avoidance| {
            let has_place = |worker: &&WorkerName| {
                self.could_run(
                    worker,
                    job,
                    index,
                    self.excluded_cards(worker, job.id, avoidance),
                )
            };
            let places = self.state.pool.workers.keys().filter(has_place);
            self.are_enough_for(places, job.spec(index))
        })
    }

    /// Whether a unit that failed on each of `failures` can be tried on other cards.
    pub(super) fn has_other_cards(
        &self,
        job: &Job,
        index: UnitIndex,
        failures: &[Vec<CardId>],
    ) -> bool {
        self.avoidance(job, index, failures).is_some()
    }

    /// The positions of the worker's cards that this unit is not given now.
    pub(super) fn withheld_cards(
        &self,
        worker: &WorkerName,
        job: &Job,
        index: UnitIndex,
    ) -> Vec<usize> {
        if job.spec(index).ask.gpus == 0 {
            return Vec::new();
        }
        let failures = &job.history(index).failed_on;
        let health = &self.presence[worker].card_health;
        if failures.is_empty() && health.is_empty() {
            return self.excluded_cards(worker, job.id, &Avoidance::default());
        }
        let avoidance = self.avoidance(job, index, failures);
        // A second opinion is what ends a suspicion, so a unit that can give one ignores
        // the cards' backoffs.
        let gives_second_opinion = avoidance.is_some() && !failures.is_empty();
        let mut withheld = self.excluded_cards(worker, job.id, &avoidance.unwrap_or_default());
        for (position, gpu) in self.machine(worker).gpus.iter().enumerate() {
            let is_backing_off = health
                .get(&gpu.uuid)
                .is_some_and(|it| it.is_backing_off_for(job.id, self.now.lease_clock));
            if is_backing_off && !gives_second_opinion {
                withheld.push(position);
            }
        }
        withheld
    }

    /// Why a card is among [`Queue::withheld_cards`], as the end of a sentence that begins with its name.
    pub(super) fn why_withheld(
        &self,
        worker: &WorkerName,
        job: &Job,
        index: UnitIndex,
        uuid: &str,
    ) -> String {
        let mut tried = job.history(index).failed_on.iter().flatten();
        if self.is_hidden(job.id, worker, uuid) {
            "is not in CUDA_VISIBLE_DEVICES of the shell that submitted the job".to_owned()
        } else if let Some(problem) = self.card_problem(worker, uuid) {
            problem
        } else if let Some(note) = self.card_note(worker, uuid) {
            note
        } else if tried.any(|card| card.worker == *worker && card.uuid == uuid) {
            "is where this unit failed, and it is to be tried on another".to_owned()
        } else {
            "rests after a failure".to_owned()
        }
    }
}
