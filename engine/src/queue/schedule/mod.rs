//! The scheduler, which decides which unit a worker gets next.
//!
//! Ready units are ranked by priority, then by their owners' shares, then by how few resources their
//! job holds ([`order`]). The best one that fits is granted.
//!
//! When a better unit does not fit yet and a worse one would overtake it, the worker is reserved for
//! the better one. From then on, other units start there only if they cannot delay it, or if their
//! timeouts say that they will not. So a large unit starts, at the latest, when the units that were
//! running at that moment have ended, unless one of a higher priority comes, or one that can [`preempt`].

mod allocators;
pub(super) mod fit;
mod load;
mod locality;
mod nodes;
mod offers;
mod order;
mod preempt;
mod reservations;
mod temporary;

use muster_proto::ledger::{Event, Lease};
use muster_proto::machine::Machine;
use muster_proto::plan::{Spec, Vram};
use muster_proto::{JobId, Token, WorkerName};
use rand::RngExt;

use super::job::ReadyClass;
use super::job_lists::JobList;
use super::{Job, Queue, UnitIndex};
use fit::{Load, Placement};
use order::Ranked;

/// The number of very short attempts in a row after which units of a shape are granted ahead.
const QUICK_RUNS: u32 = 8;
/// The leases that may wait for each slot, however long their very short units take.
const AHEAD_PER_SLOT: u32 = 4;
/// More may wait if a slot gets through them in this time. Then more receipts share a request and its commit.
const AHEAD_MS: u64 = 200;
/// The most leases on one worker that wait for that reason. Each request names them all.
const AHEAD_PER_WORKER: u64 = 64;

/// A worker that is being cleared for the first unit of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reservation {
    pub job: JobId,
    pub class: ReadyClass,
    /// The ledger's newest event when the reservation was made.
    since: u64,
}

/// The first unit of a class of ready units.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    job: &'a Job,
    class: ReadyClass,
    unit: UnitIndex,
}

impl<'a> Candidate<'a> {
    pub(super) fn spec(&self) -> &'a Spec {
        self.job.spec(self.unit)
    }

    fn is_reserved_by(&self, reservation: &Reservation) -> bool {
        (self.job.id, self.class) == (reservation.job, reservation.class)
    }

    fn preferred_worker(&self) -> Option<&'a WorkerName> {
        self.class
            .preferred_worker
            .map(|at| &self.job.holders[usize::from(at)])
    }

    /// Whether it may wait on the worker for a slot.
    pub(super) fn may_go_ahead(&self) -> bool {
        let ask = &self.spec().ask;
        (ask.cpus, ask.gpus, ask.memory_mib, self.class.single_unit) == (1, 0, 0, None)
            && self.spec().locks.is_empty()
            && !self.is_multi_node()
            && self.job.shapes[self.class.shape as usize].quick_runs >= QUICK_RUNS
    }
}

/// What the scheduler has decided for one worker.
struct Decision {
    /// The worker's next grant, if any unit may start there.
    choice: Option<Choice>,
    /// The reservation that the worker has after that grant.
    reservation: Option<Reservation>,
}

/// A unit that is to be granted, with the resources that it gets.
struct Choice {
    job: JobId,
    class: ReadyClass,
    unit: UnitIndex,
    placement: Placement,
    ahead: bool,
}

impl Job {
    pub(super) fn is_at_cap(&self) -> bool {
        self.plan
            .max_parallel
            .is_some_and(|cap| self.leases.len() >= cap as usize)
    }

    pub(super) fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        let classes = self
            .ready
            .iter()
            .filter(|_| self.held.is_none() && !self.is_at_cap() && !self.awaits_target_check());
        classes.filter_map(|(&class, units)| {
            Some(Candidate {
                job: self,
                class,
                unit: *units.first()?,
            })
        })
    }
}

impl Queue {
    pub(super) fn machine(&self, worker: &WorkerName) -> &Machine {
        &self.state.pool.workers[worker].machine
    }

    /// Why `worker` cannot run units of this spec, as the end of a sentence that begins with its name.
    pub(super) fn misfit(&self, worker: &WorkerName, job: &Job, spec: &Spec) -> Option<String> {
        fit::misfit(self.machine(worker), spec)
            .or_else(|| self.secrets_misfit(worker, &job.owner, spec))
            .or_else(|| self.lifetime_misfit(worker, spec))
    }

    fn accepts_grants(&self, worker: &WorkerName) -> bool {
        // A unit may prefer a worker that has been forgotten.
        let Some(presence) = self.presence.get(worker) else {
            return false;
        };
        self.is_up(worker)
            && !presence.runs_lost_attempts
            && presence.backoff_until <= self.now.lease_clock
    }

    pub(super) fn fits_elsewhere(&self, worker: &WorkerName, job: &Job, index: UnitIndex) -> bool {
        let fits =
            |other| self.could_run(other, job, index, self.withheld_cards(other, job, index));
        let others = self.state.pool.workers.keys();
        self.are_enough_for(
            others.filter(|other| *other != worker && fits(other)),
            job.spec(index),
        )
    }

    /// Whether `workers` are enough for all the nodes of a unit of `spec`.
    pub(super) fn are_enough_for<'a>(
        &self,
        mut workers: impl Iterator<Item = &'a WorkerName>,
        spec: &Spec,
    ) -> bool {
        if spec.ask.is_multi_node() {
            self.most_on_one_network(&Vec::from_iter(workers)) >= spec.ask.nodes as usize
        } else {
            workers.next().is_some()
        }
    }

    /// Whether any ready unit of `job` suits a worker that is up.
    pub(super) fn could_start(&self, job: &Job) -> bool {
        let workers = || {
            self.state
                .pool
                .workers
                .keys()
                .filter(|worker| self.is_up(worker))
        };
        let fits = |worker, spec| {
            self.misfit(worker, job, spec).is_none()
                && self.shell_misfit(worker, job.id, spec).is_none()
                && self.quota_passed_by(&job.owner, spec).is_none()
        };
        let suits = |ready: Candidate<'_>| {
            let spec = job.spec(ready.unit);
            self.are_enough_for(workers().filter(|worker| fits(*worker, spec)), spec)
        };
        job.is_due()
            || (job.wake_at().is_some() && job.state() == muster_proto::api::JobState::Running)
            || job.candidates().any(suits)
            || (job.held.is_none() && !job.awaiting_reuse_check.is_empty())
    }

    /// Grants `worker` all that it has room for.
    pub(super) fn grant_leases(&mut self, worker: &WorkerName) -> Vec<Token> {
        let mut granted = Vec::new();
        loop {
            let Decision {
                choice,
                reservation,
            } = self.choose(worker);
            self.presence_mut(worker).reservation = reservation;
            let Some(choice) = choice else {
                break;
            };
            self.keep_promise(worker, choice.job, choice.class);
            let token = self.grant(worker, choice);
            granted.push(token);
        }
        self.presence_mut(worker).is_full =
            self.load_of(worker, 0).cpus >= self.machine(worker).slots;
        self.presence_mut(worker).has_no_card_left = self.has_no_card_left(worker);
        granted
    }

    /// Whether each of the worker's cards is taken whole, so that only the end of a lease can make room on one.
    fn has_no_card_left(&self, worker: &WorkerName) -> bool {
        let leases = self.presence[worker].leases.iter();
        let whole = leases.filter(|&&it| self.lease_record(it).spec.ask.vram == Vram::Whole);
        let taken = Vec::from_iter(whole.flat_map(|&it| &self.lease_of(it).gpus));
        let mut cards = self.machine(worker).gpus.iter();
        cards.all(|gpu| taken.contains(&&gpu.uuid))
    }

    /// The first unit of each class that could be granted now, over all jobs.
    fn all_candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        self.jobs_on(JobList::Ready).flat_map(Job::candidates)
    }

    fn keep_promise(&mut self, worker: &WorkerName, job: JobId, class: ReadyClass) {
        let promises = &mut self.presence_mut(worker).promises;
        if let Some(kept) = promises.iter().position(|it| *it == (job, class)) {
            promises.remove(kept);
        }
    }

    /// Grants `worker` a lease on the chosen unit, and returns its token. The unit's other nodes are granted with it.
    fn grant(&mut self, worker: &WorkerName, choice: Choice) -> Token {
        let Choice {
            job, class, unit, ..
        } = choice;
        let candidate = Candidate {
            job: self.loaded(job),
            class,
            unit,
        };
        let peers = self.peers_with_room(worker, &candidate).unwrap_or_default();
        let mut lease = self.new_lease(worker, &choice, &choice.placement);
        for (peer, placement) in &peers {
            lease.peers.push(self.new_lease(peer, &choice, placement));
            self.keep_promise(peer, job, class);
            self.to_wake.push(peer.clone());
        }
        if !peers.is_empty() {
            for presence in self.presence.values_mut() {
                presence
                    .reservation
                    .take_if(|it| (it.job, it.class) == (job, class));
            }
        }
        let token = lease.token;
        self.emit(Event::Leased {
            job,
            unit: self.loaded(job).unit_name(unit),
            lease,
        });
        self.track_lease(job, unit);
        token
    }

    fn new_lease(&mut self, worker: &WorkerName, choice: &Choice, placement: &Placement) -> Lease {
        let token = Token(self.rng.random());
        let record = &self.state.pool.workers[worker];
        let job = self.loaded(choice.job);
        Lease {
            attempt: job.attempts(choice.unit) + 1,
            worker: worker.clone(),
            incarnation: record.incarnation,
            token,
            gpus: placement
                .cards
                .iter()
                .map(|&at| record.machine.gpus[at].uuid.clone())
                .collect(),
            vram_mib: placement.vram_mib,
            ahead: choice.ahead,
            alone: self.demand(job, choice.unit).alone,
            reinstated: false,
            peers: Vec::new(),
        }
    }

    /// Whether `worker` could run the unit now if it had room.
    fn may_run_on(&self, worker: &WorkerName, candidate: &Candidate<'_>) -> bool {
        let Candidate { job, unit, .. } = *candidate;
        let is_avoided = || {
            job.history(unit).avoided_worker.as_ref() == Some(worker)
                && self.fits_elsewhere(worker, job, unit)
        };
        self.misfit(worker, job, candidate.spec()).is_none()
            && self.lock_holder(&candidate.spec().locks).is_none()
            && !is_avoided()
    }

    /// Returns the ready units that `worker` could run if it had room, best first.
    fn candidates(&self, worker: &WorkerName) -> Vec<Ranked<'_>> {
        let is_better_placed = |candidate: &Candidate<'_>| {
            let has_room = |preferred_worker: &WorkerName| {
                self.accepts_grants(preferred_worker)
                    && self.presence[preferred_worker].reservation.is_none()
                    && self
                        .misfit(preferred_worker, candidate.job, candidate.spec())
                        .is_none()
                    && self
                        .place(
                            preferred_worker,
                            &self.load_of(preferred_worker, 0),
                            candidate,
                        )
                        .is_ok()
            };
            candidate.class.single_unit.is_none()
                && !candidate.is_multi_node()
                && candidate
                    .preferred_worker()
                    .is_some_and(|preferred_worker| {
                        preferred_worker != worker && has_room(preferred_worker)
                    })
        };
        let mut candidates: Vec<_> = self.all_candidates().collect();
        candidates.retain(|it| self.may_run_on(worker, it) && !is_better_placed(it));
        candidates.retain(|it| !self.is_nearer_its_data_elsewhere(worker, it));
        self.in_order(worker, candidates)
    }

    fn place(
        &self,
        worker: &WorkerName,
        load: &Load,
        candidate: &Candidate<'_>,
    ) -> Result<Placement, fit::Shortage> {
        load.place(
            self.machine(worker),
            self.demand(candidate.job, candidate.unit),
            &self.gpu_budget(candidate.job, candidate.unit, worker),
        )
    }

    /// Whether the worker is so full that no ready unit could start there, and has no reservation to review. Most
    /// heartbeats in a busy pool are from such a worker, and this spares them the ranking of every waiting job.
    fn has_nothing_to_decide(&self, worker: &WorkerName, load: &Load) -> bool {
        let machine = self.machine(worker);
        let has_free_slot = load.cpus < machine.slots;
        let mut cards = load.cards.iter().zip(&machine.gpus);
        let has_free_card = cards.any(|(card, gpu)| card.units == 0 || card.free_mib(gpu) > 0);
        let might_start = match (has_free_slot, has_free_card) {
            (true, true) => JobList::Ready,
            (true, false) => JobList::ReadyWithoutGpus,
            (false, _) => JobList::ReadyAhead,
        };
        self.presence[worker].reservation.is_none() && !self.has_job_on(might_start)
    }

    /// The next grant for `worker`, and the reservation that it has after that.
    fn choose(&self, worker: &WorkerName) -> Decision {
        let load = self.load_of(worker, 0);
        if !self.accepts_grants(worker) || self.has_nothing_to_decide(worker, &load) {
            return Decision {
                choice: None,
                reservation: None,
            };
        }
        let mut candidates = self.candidates(worker);
        if let Some(decision) = self.choose_promised(worker, &load, &candidates) {
            return decision;
        }
        let standing = self.put_reserved_first(worker, &mut candidates);
        let mut waiting: Option<(Candidate<'_>, Reservation)> = None;
        // A worker joins those of a multi-node unit only when another unit would take its room.
        let mut kept = standing.filter(|_| self.presence[worker].reservation.is_some());
        for Ranked { candidate, .. } in candidates {
            let choice = |placement, ahead| {
                Some(Choice {
                    job: candidate.job.id,
                    class: candidate.class,
                    unit: candidate.unit,
                    placement,
                    ahead,
                })
            };
            match (self.place_with_peers(worker, &load, &candidate), &waiting) {
                (Ok(placement), None) => {
                    return Decision {
                        choice: choice(placement, false),
                        reservation: kept.filter(|reserved| !candidate.is_reserved_by(reserved)),
                    };
                }
                (Ok(placement), Some((waiting, reserved))) => {
                    kept = Some(*reserved);
                    if self.may_backfill(worker, &load, waiting, reserved, &candidate, &placement) {
                        return Decision {
                            choice: choice(placement, false),
                            reservation: kept,
                        };
                    }
                }
                (Err(_), None)
                    if candidate.may_go_ahead()
                        && self.has_room_ahead(worker, &load, &candidate) =>
                {
                    return Decision {
                        choice: choice(Placement::default(), true),
                        reservation: kept.filter(|reserved| !candidate.is_reserved_by(reserved)),
                    };
                }
                (Err(_), None)
                    if self.is_worth_waiting_for(worker, &candidate)
                        && !self.has_enough_reserved(worker, &candidate) =>
                {
                    let new = Reservation {
                        job: candidate.job.id,
                        class: candidate.class,
                        since: self.state.seq,
                    };
                    waiting = Some((
                        candidate,
                        standing
                            .filter(|reserved| candidate.is_reserved_by(reserved))
                            .unwrap_or(new),
                    ));
                }
                (Err(_), _) => {
                    kept = kept
                        .filter(|reserved| waiting.is_some() || !candidate.is_reserved_by(reserved))
                }
            }
        }
        Decision {
            choice: None,
            reservation: kept,
        }
    }

    /// Whether the worker can take another lease ahead. Leases wait only behind units that are very
    /// short themselves.
    fn has_room_ahead(&self, worker: &WorkerName, load: &Load, candidate: &Candidate<'_>) -> bool {
        let is_quick = |&token: &Token| {
            let (tracked, leased) = self.leased(token);
            let job = self.loaded(tracked.job);
            !leased.lease.alone
                && job.shapes[job.class(tracked.unit).shape as usize].quick_runs >= QUICK_RUNS
        };
        let quick = self.presence[worker]
            .leases
            .iter()
            .filter(|token| is_quick(token))
            .count() as u32;
        let quick_slots = self
            .machine(worker)
            .slots
            .saturating_sub(load.cpus.saturating_sub(quick));
        let shape = &candidate.job.shapes[candidate.class.shape as usize];
        let per_slot = AHEAD_MS * u64::from(shape.quick_runs) / shape.quick_ms.max(1);
        let by_time = (per_slot * u64::from(quick_slots)).min(AHEAD_PER_WORKER) as u32;
        quick < quick_slots + by_time.max(quick_slots * AHEAD_PER_SLOT)
    }
}
