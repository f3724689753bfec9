//! Decides whether a waiting unit has a better claim than a running one, and which running units make room for it.
//!
//! Two things keep units from thrashing. A claim by fair share must be so much better that the victim cannot claim its
//! GPUs back. And a unit that has been pre-empted is left alone for a while when it next runs.

use std::cmp::{Ordering, Reverse};

use muster_proto::{Token, limits};

use super::{Candidate, Claim, Planner};
use crate::queue::shares::Share;
use crate::queue::{Job, Queue, UnitIndex};

/// How long a unit runs undisturbed after it has been pre-empted so many times.
fn protected_ms(preemptions: u32) -> u64 {
    let Some(earlier) = preemptions.checked_sub(1) else {
        return 0;
    };
    (limits::FIRST_PROTECTION_MS << earlier.min(16)).min(limits::LONGEST_PROTECTION_MS)
}

impl Queue {
    /// For how much longer a lease is left alone because its unit has been pre-empted before.
    fn protection_left_ms(&self, token: Token) -> u64 {
        let (tracked, leased) = self.leased(token);
        let history = self.loaded(tracked.job).history(tracked.unit);
        protected_ms(history.preemptions).saturating_sub(leased.times(self.now.wall).leased_ms)
    }

    /// Returns the time until a ready unit can pre-empt others, if only their protection keeps it from that now.
    pub(in crate::queue) fn wait_for_protection_ms(
        &self,
        job: &Job,
        index: UnitIndex,
    ) -> Option<u64> {
        let leases = self.tracked_leases.keys();
        let mut ends = Vec::from_iter(leases.map(|&token| self.protection_left_ms(token)));
        ends.retain(|&left_ms| left_ms > 0);
        ends.sort_unstable();
        let class = job.class(index);
        let position = job.ready.get(&class)?.range(..index).count();
        let has_room_after = |foresight_ms| {
            let mut planner = Planner::new(self);
            planner.foresight_ms = foresight_ms;
            planner.renew_promises();
            planner.serve_waiting_units();
            let served = planner.served.iter();
            served
                .filter(|it| (it.job.id, it.class) == (job.id, class))
                .count()
                > position
        };
        if ends.is_empty() || has_room_after(0) {
            return None;
        }
        let first = ends.partition_point(|&left_ms| !has_room_after(left_ms));
        ends.get(first).copied()
    }
}

/// Whether fair shares give `claim` the GPUs of another person, whose share would then be `theirs`.
fn wins_by_share(claim: &Claim<'_>, theirs: &Share) -> bool {
    let ours = &claim.share;
    let ours_after = (ours.held.gpus + claim.holding.gpus) as f64 / ours.weight;
    let evens_out = ours_after <= theirs.held.gpus as f64 / theirs.weight;
    // Two pre-emptible units would otherwise take turns, each as soon as its owner's use had become the lesser.
    let has_used_far_less =
        2.0 * ours.recent_gpu_hours / ours.weight < theirs.recent_gpu_hours / theirs.weight;
    let Candidate { job, unit, .. } = claim.candidate;
    let may_swap = has_used_far_less && job.history(unit).preemptions == 0;
    let is_left_out = ours.held.gpus == 0 && (!job.spec(unit).preemptible || may_swap);
    ours.gpu_rank() < theirs.gpu_rank() && (evens_out || is_left_out)
}

impl Planner<'_> {
    fn owner_of(&self, token: Token) -> &str {
        &self
            .queue
            .loaded(self.queue.tracked_leases[&token].job)
            .owner
    }

    /// Whether an attempt can be pre-empted at all just now.
    fn is_exposed(&self, token: Token) -> bool {
        let (tracked, leased) = self.queue.leased(token);
        leased.spec.preemptible
            && tracked.holding.gpus > 0
            && !tracked.is_inherited
            && !tracked.progress.is_some_and(|it| it.has_succeeded)
            && self.queue.protection_left_ms(token) <= self.foresight_ms
    }

    /// Whether `claim` is better than that of the lease `token`, once the leases `taken` are gone.
    fn is_better(&self, claim: &Claim<'_>, token: Token, taken: &[Token]) -> bool {
        let (tracked, leased) = self.queue.leased(token);
        let owner = self.owner_of(token);
        let mut theirs = self.share(owner);
        for other in taken.iter().filter(|&&other| self.owner_of(other) == owner) {
            theirs.held.remove(self.queue.tracked_leases[other].holding);
        }
        let spec = claim.candidate.spec();
        if theirs.is_past_quota() {
            return true;
        }
        if owner == claim.candidate.job.owner {
            if spec.interactive != leased.spec.interactive {
                return spec.interactive;
            }
            // A driver's priorities only order its own queue.
            let job = claim.candidate.job;
            let is_of_same_driver = job.id == tracked.job && job.adds_own_units();
            return spec.priority > leased.spec.priority && !is_of_same_driver;
        }
        theirs.held.remove(tracked.holding);
        match claim
            .share
            .priority_of(spec)
            .cmp(&theirs.priority_of(&leased.spec))
        {
            Ordering::Greater => true,
            Ordering::Equal => wins_by_share(claim, &theirs),
            Ordering::Less => false,
        }
    }

    /// Whether the owner of a lease holds no more than their quota, and no more than their part of the GPUs in use.
    fn is_within_share(&self, claim: &Claim<'_>, token: Token) -> bool {
        let holders = || self.shares.values().filter(|share| share.held.gpus > 0);
        let gpus: u64 = holders().map(|share| share.held.gpus).sum();
        let mut weights: f64 = holders().map(|share| share.weight).sum();
        if claim.share.held.gpus == 0 {
            weights += claim.share.weight;
        }
        let theirs = self.share(self.owner_of(token));
        !theirs.is_past_quota() && theirs.held.gpus as f64 / theirs.weight <= gpus as f64 / weights
    }

    /// Returns what it costs to pre-empt `victims`. The fewest are best, then those past their owners' shares, and then
    /// the youngest.
    pub(super) fn cost(&self, claim: &Claim<'_>, victims: &[Token]) -> impl Ord + use<> {
        let within_share = victims
            .iter()
            .filter(|&&it| self.is_within_share(claim, it));
        let oldest = victims
            .iter()
            .map(|&it| self.queue.lease_record(it).seq)
            .min();
        (victims.len(), within_share.count(), Reverse(oldest))
    }

    /// Chooses the leases on the worker of `claim` that make room for it, if there are such. There may be none to
    /// choose on a reserved worker: a unit that could take a running unit's GPU there takes an idle one instead.
    pub(super) fn choose_victims(&self, claim: &Claim<'_>) -> Option<Vec<Token>> {
        let room = &self.rooms[claim.worker];
        let mut exposed: Vec<_> = (room.staying.iter())
            .filter(|(token, _)| self.is_exposed(*token) && self.is_better(claim, *token, &[]))
            .collect();
        let fits_without = |victims: &[Token]| self.place(claim, victims).is_some();
        if exposed.is_empty() {
            return None;
        }
        if fits_without(&[]) {
            return Some(Vec::new());
        }
        exposed.sort_by_cached_key(|(token, _)| self.cost(claim, &[*token]));
        if let Some((token, _)) = exposed.iter().find(|(token, _)| fits_without(&[*token])) {
            return Some(vec![*token]);
        }
        // Wide units free the most cards each, and the cards with the fewest units are the cheapest to clear.
        let load = room.load_without(&[]);
        exposed.sort_by_key(|(_, placement)| {
            let company = placement.cards.iter().map(|&card| load.cards[card].units);
            (Reverse(placement.cards.len()), company.max())
        });
        let mut victims = Vec::new();
        for (token, _) in exposed {
            if !fits_without(&victims) && self.is_better(claim, *token, &victims) {
                victims.push(*token);
            }
        }
        for position in (0..victims.len()).rev() {
            let spared = victims.remove(position);
            if !fits_without(&victims) {
                victims.insert(position, spared);
            }
        }
        fits_without(&victims).then_some(victims)
    }
}
