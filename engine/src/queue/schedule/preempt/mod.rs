//! Has pre-emptible units handed back when a unit with a better claim waits for their GPUs.
//!
//! At each tick the planner looks at the pool as it will be once the attempts that are stopping have ended. It serves
//! the waiting units in the scheduler's order. A unit that has no room there gets it from the victims that
//! [`victims`] chooses, and that worker is promised to it. A worker keeps its promises before it takes other units.
//!
//! A pre-emption is an event, and the worker hears of it as an ordinary hand-back. Promises are soft state. After a
//! restart the planner makes them again, because it finds the room that the victims are about to leave.

mod nodes;
mod victims;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use muster_proto::ledger::Event;
use muster_proto::{JobId, Token, WorkerName};

use super::fit::{Load, Placement};
use super::order::Ranked;
use super::{Candidate, Choice, Decision};
use crate::queue::Queue;
use crate::queue::job::ReadyClass;
use crate::queue::shares::{Holding, Share, Urgency};

/// The most waiting units that one tick looks for room for. The next tick goes on.
const MOST_CLAIMS: usize = 64;

/// A worker with GPUs, as it will be once the attempts that are stopping have ended.
struct Room {
    /// The load from outside the pool, and of the units that the plan has put here.
    incoming: Load,
    /// The leases that are not stopping.
    staying: Vec<(Token, Placement)>,
    /// Whether a unit is being pre-empted here.
    is_clearing: bool,
    promises: Vec<(JobId, ReadyClass)>,
}

impl Room {
    fn load_without(&self, victims: &[Token]) -> Load {
        let mut load = self.incoming.clone();
        for (token, placement) in &self.staying {
            if !victims.contains(token) {
                load.add(placement);
            }
        }
        load
    }
}

/// A waiting unit, as it would be on one worker.
struct Claim<'a> {
    candidate: Candidate<'a>,
    worker: &'a WorkerName,
    /// Its owner's share, without it.
    share: Share,
    holding: Holding,
}

struct Planner<'a> {
    queue: &'a Queue,
    rooms: BTreeMap<&'a WorkerName, Room>,
    /// The shares of all who hold a lease or have been given room, as they will be.
    shares: BTreeMap<&'a str, Share>,
    /// The units that have been given room.
    served: Vec<Candidate<'a>>,
    /// The leases to pre-empt, each with the unit for which it makes room.
    victims: Vec<(Token, Candidate<'a>)>,
    /// A protection that ends within this time counts as ended. It is zero except in explaining a wait.
    foresight_ms: u64,
}

impl<'a> Planner<'a> {
    fn new(queue: &'a Queue) -> Planner<'a> {
        let mut planner = Planner {
            queue,
            rooms: BTreeMap::new(),
            shares: BTreeMap::new(),
            served: Vec::new(),
            victims: Vec::new(),
            foresight_ms: 0,
        };
        for (worker, presence) in &queue.presence {
            let mut room = Room {
                incoming: queue.load_of(worker, u64::MAX),
                staying: Vec::new(),
                is_clearing: false,
                promises: Vec::new(),
            };
            for &token in &presence.leases {
                let (tracked, leased) = queue.leased(token);
                let share = planner.share_mut(&queue.loaded(tracked.job).owner);
                if queue.stop_order(token).is_some() {
                    share.held.remove(tracked.holding);
                    room.is_clearing |= leased.preemption.is_some();
                } else {
                    room.staying.push((token, queue.placement_of(token)));
                }
            }
            if queue.accepts_grants(worker) && !room.incoming.cards.is_empty() {
                planner.rooms.insert(worker, room);
            }
        }
        planner
    }

    fn share(&self, owner: &str) -> Share {
        let planned = self.shares.get(owner).copied();
        planned.unwrap_or_else(|| self.queue.share_of(owner))
    }

    fn share_mut(&mut self, owner: &'a str) -> &mut Share {
        let share = self.shares.entry(owner);
        share.or_insert_with(|| self.queue.share_of(owner))
    }

    /// The place of a waiting unit among those of other people. The least goes first.
    fn rank(&self, candidate: &Candidate<'_>) -> impl Ord + use<> {
        let share = self.share(&candidate.job.owner);
        (
            Reverse(share.priority_of(candidate.spec())),
            share.gpu_rank(),
        )
    }

    /// Whether one more unit of this class could start, after those that have been given room. Under `max_gpus` or
    /// with locks, units get room one at a time, since whether the second may start depends on where the first does.
    fn has_another(&self, candidate: &Candidate<'_>) -> bool {
        let job = candidate.job;
        let of_job = || self.served.iter().filter(|it| it.job.id == job.id);
        let of_class = of_job().filter(|it| it.class == candidate.class).count();
        let locks = &candidate.spec().locks;
        let running = job.leases.len() + of_job().count();
        of_class < job.ready[&candidate.class].len()
            && job
                .plan
                .max_parallel
                .is_none_or(|cap| running < cap as usize)
            && (job.plan.max_gpus.is_none() || of_job().next().is_none())
            && self
                .served
                .iter()
                .all(|it| it.spec().locks.is_disjoint(locks))
    }

    /// The claim of a unit on `worker`, if it could run there within its owner's quota.
    fn claim(&self, candidate: Candidate<'a>, worker: &'a WorkerName) -> Option<Claim<'a>> {
        if !self.queue.may_run_on(worker, &candidate) {
            return None;
        }
        let share = self.share(&candidate.job.owner);
        let gpus = self.queue.gpus_asked(worker, candidate.job, candidate.unit);
        let urgency = share.urgency_of(candidate.spec(), gpus)?;
        (urgency != Urgency::PastQuota).then(|| Claim {
            candidate,
            worker,
            share,
            holding: Holding::of(candidate.spec(), gpus),
        })
    }

    /// Where the unit would go if `victims` were gone.
    fn place(&self, claim: &Claim<'_>, victims: &[Token]) -> Option<Placement> {
        let load = self.rooms[claim.worker].load_without(victims);
        self.queue.place(claim.worker, &load, &claim.candidate).ok()
    }

    /// The unit for which the worker of `claim` is reserved, if that is another.
    fn reserving_rival(&self, claim: &Claim<'_>) -> Option<Candidate<'a>> {
        let reserved = self.queue.presence[claim.worker].reservation?;
        let rival = self.queue.candidate(reserved.job, reserved.class)?;
        (!claim.candidate.is_reserved_by(&reserved)).then_some(rival)
    }

    /// Gives a unit its room in the plan. A unit that would not get that room anyway needs a promise.
    fn serve(&mut self, claim: &Claim<'a>, victims: &[Token], needs_promise: bool) {
        if self.take_room(claim, victims, needs_promise) {
            self.note_served(claim);
        }
    }

    fn note_served(&mut self, claim: &Claim<'a>) {
        self.share_mut(&claim.candidate.job.owner)
            .held
            .add(claim.holding);
        self.served.push(claim.candidate);
    }

    /// Takes the room on the worker of `claim`, and returns whether there is any.
    fn take_room(&mut self, claim: &Claim<'a>, victims: &[Token], needs_promise: bool) -> bool {
        let candidate = claim.candidate;
        let placement = self.place(claim, victims);
        let Some((placement, room)) = placement.zip(self.rooms.get_mut(claim.worker)) else {
            return false;
        };
        room.incoming.add(&placement);
        room.is_clearing |= !victims.is_empty();
        if needs_promise || room.is_clearing {
            room.promises.push((candidate.job.id, candidate.class));
        }
        for &token in victims {
            self.evict(token, candidate);
        }
        true
    }

    /// Takes an attempt out of the plan, with all its nodes.
    fn evict(&mut self, token: Token, claimant: Candidate<'a>) {
        let queue = self.queue;
        let lease = &queue.lease_record(token).lease;
        if self.victims.iter().any(|(other, _)| *other == lease.token) {
            return;
        }
        self.victims.push((lease.token, claimant));
        for node in lease.nodes() {
            let tracked = &queue.tracked_leases[&node.token];
            let owner = &queue.loaded(tracked.job).owner;
            self.share_mut(owner).held.remove(tracked.holding);
            if let Some(room) = self.rooms.get_mut(&node.worker) {
                room.staying.retain(|(other, _)| *other != node.token);
                room.is_clearing = true;
            }
        }
    }

    /// Keeps the promises whose units still wait and will still fit.
    fn renew_promises(&mut self) {
        let queue = self.queue;
        for worker in Vec::from_iter(self.rooms.keys().copied()) {
            for &(job, class) in &queue.presence[worker].promises {
                let waiting = queue
                    .candidate(job, class)
                    .filter(|it| !it.is_multi_node() && self.has_another(it));
                if let Some(claim) = waiting.and_then(|it| self.claim(it, worker)) {
                    self.serve(&claim, &[], true);
                }
            }
        }
    }

    /// Looks for room for one unit, and returns whether there is any.
    fn find_room(&mut self, candidate: Candidate<'a>) -> bool {
        let workers = self.rooms.keys();
        let mut claims = Vec::from_iter(workers.filter_map(|worker| self.claim(candidate, worker)));
        claims.retain(|claim| {
            let rival = self.reserving_rival(claim);
            rival.is_none_or(|rival| {
                self.rank(&candidate) < self.rank(&rival) || candidate.is_shell_before(&rival)
            })
        });
        if candidate.is_multi_node() {
            return self.find_room_for_nodes(candidate, &claims);
        }
        let has_room = |claim: &&Claim<'_>| {
            self.reserving_rival(claim).is_none() && self.place(claim, &[]).is_some()
        };
        if let Some(claim) = claims.iter().find(has_room) {
            self.serve(claim, &[], false);
            return true;
        }
        let options = claims
            .iter()
            .filter_map(|claim| Some((claim, self.choose_victims(claim)?)));
        let Some((claim, victims)) =
            options.min_by_key(|(claim, victims)| self.cost(claim, victims))
        else {
            return false;
        };
        self.serve(claim, &victims, true);
        true
    }

    /// Gives room to as many waiting units as can get it, best first.
    fn serve_waiting_units(&mut self) {
        let ready = self.queue.all_candidates();
        let mut ready = Vec::from_iter(ready.filter(|it| it.spec().ask.gpus > 0));
        ready.sort_by_cached_key(|candidate| candidate.rank_among_own(None));
        let mut by_owner = BTreeMap::<&str, VecDeque<Candidate<'a>>>::new();
        for candidate in ready {
            by_owner
                .entry(&candidate.job.owner)
                .or_default()
                .push_back(candidate);
        }
        let mut claims = 0;
        while claims < MOST_CLAIMS {
            let firsts = by_owner
                .values_mut()
                .filter_map(|own| Some((*own.front()?, own)));
            let Some((first, own)) = firsts.min_by_key(|(first, _)| self.rank(first)) else {
                return;
            };
            if !self.has_another(&first) || self.queue.lock_holder(&first.spec().locks).is_some() {
                own.pop_front();
                continue;
            }
            claims += 1;
            if !self.find_room(first) {
                own.pop_front();
                own.retain(|other| !fares_no_better(other, &first));
            }
        }
    }
}

/// Whether `other` cannot get room either, given that a unit of the same owner, `failed`, could not.
fn fares_no_better(other: &Candidate<'_>, failed: &Candidate<'_>) -> bool {
    let is_ordinary = failed.job.plan.max_gpus.is_none()
        && failed.class.single_unit.is_none()
        && failed.class.auto_vram_block.is_none();
    let theirs = other.spec();
    let ours = failed.spec();
    is_ordinary
        && theirs.ask == ours.ask
        && theirs.kind == ours.kind
        && theirs.interactive == ours.interactive
        && theirs.secrets == ours.secrets
        && (theirs.preemptible || !ours.preemptible)
}

impl Queue {
    /// The first unit of a class, if it could be granted now.
    pub(super) fn candidate(&self, job: JobId, class: ReadyClass) -> Option<Candidate<'_>> {
        self.find_job(job)?
            .candidates()
            .find(|it| it.class == class)
    }

    /// Pre-empts the units whose GPUs are due to others, and brings the workers' promises up to date.
    pub(in crate::queue) fn preempt(&mut self) {
        let mut holdings = self.tracked_leases.values().map(|tracked| tracked.holding);
        let has_preemptible_work = holdings.any(|held| held.gpus > held.firm_gpus);
        if !has_preemptible_work && self.presence.values().all(|it| it.promises.is_empty()) {
            return;
        }
        let mut planner = Planner::new(self);
        planner.renew_promises();
        planner.serve_waiting_units();
        let events = Vec::from_iter(planner.victims.iter().map(|(token, claimant)| {
            let tracked = &self.tracked_leases[token];
            Event::Preempted {
                job: tracked.job,
                unit: self.loaded(tracked.job).unit_name(tracked.unit),
                reason: format!(
                    "pre-empted for {} of {}",
                    claimant.job.id, claimant.job.owner
                ),
            }
        }));
        let rooms = planner.rooms.into_iter();
        let mut promises =
            BTreeMap::from_iter(rooms.map(|(worker, room)| (worker.clone(), room.promises)));
        for (worker, presence) in &mut self.presence {
            presence.promises = promises.remove(worker).unwrap_or_default();
        }
        for event in events {
            self.emit(event);
        }
    }

    /// Decides for a worker that has promised its GPUs. Until it has kept its promises, it takes only units without
    /// GPUs, and leaves the slots and the memory that the promised units need.
    pub(super) fn choose_promised(
        &self,
        worker: &WorkerName,
        load: &Load,
        ranked: &[Ranked<'_>],
    ) -> Option<Decision> {
        let presence = &self.presence[worker];
        let find = |&(job, class): &(JobId, ReadyClass)| {
            let mut candidates = ranked.iter().map(|it| it.candidate);
            candidates.find(|it| (it.job.id, it.class) == (job, class))
        };
        let promised = Vec::from_iter(presence.promises.iter().filter_map(find));
        if promised.is_empty() {
            return None;
        }
        let mut with_promised = load.clone();
        for candidate in &promised {
            with_promised.cpus += candidate.spec().ask.cpus;
            with_promised.memory_mib += candidate.spec().ask.memory_mib;
        }
        let others = (ranked.iter().map(|it| it.candidate))
            .filter(|it| it.spec().ask.gpus == 0 && presence.reservation.is_none());
        let choice = (promised.iter().map(|&candidate| (candidate, load)))
            .chain(others.map(|candidate| (candidate, &with_promised)))
            .find_map(|(candidate, load)| {
                Some(Choice {
                    job: candidate.job.id,
                    class: candidate.class,
                    unit: candidate.unit,
                    placement: self.place_with_peers(worker, load, &candidate).ok()?,
                    ahead: false,
                })
            });
        let chosen = choice.as_ref().map(|it| (it.job, it.class));
        Some(Decision {
            choice,
            reservation: presence
                .reservation
                .filter(|it| chosen != Some((it.job, it.class))),
        })
    }
}
