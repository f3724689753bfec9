//! Reserves a worker for a unit that does not fit yet, and decides which other units may start there
//! meanwhile (backfill).

use super::fit::{Demand, Load, Placement};
use super::order::Ranked;
use super::{Candidate, Reservation};
use crate::queue::Queue;
use muster_proto::WorkerName;

impl Queue {
    /// Moves the unit that has reserved `worker` before all others of its priority, whatever the
    /// shares are by now, but not before its owner's shells.
    /// Returns the reservation if it still stands.
    pub(super) fn put_reserved_first(
        &self,
        worker: &WorkerName,
        candidates: &mut [Ranked<'_>],
    ) -> Option<Reservation> {
        let own = self.presence[worker].reservation;
        let reserved = own.or_else(|| self.reservation_to_join(worker, candidates))?;
        let position = candidates.iter().position(|Ranked { candidate, .. }| {
            candidate.is_reserved_by(&reserved) && self.is_worth_waiting_for(worker, candidate)
        })?;
        let urgency = candidates[position].urgency;
        let first = candidates
            .iter()
            .position(|other| other.urgency == urgency)?;
        let waiting = candidates[position].candidate;
        let own_shell =
            (first..position).rfind(|&it| candidates[it].candidate.is_shell_before(&waiting));
        let first = own_shell.map_or(first, |shell| shell + 1);
        candidates[first..=position].rotate_right(1);
        Some(reserved)
    }

    /// Whether the unit would fit once the worker's own units ended, and may reserve the worker until then.
    pub(super) fn is_worth_waiting_for(
        &self,
        worker: &WorkerName,
        candidate: &Candidate<'_>,
    ) -> bool {
        self.place(worker, &self.load_of(worker, u64::MAX), candidate)
            .is_ok()
            && self.has_enough_peers(worker, candidate)
            && !self.gives_way_to_other_nodes(candidate)
    }

    /// Whether other workers are already reserved for every unit of this class. One wide unit
    /// clears one worker, not all of them.
    pub(super) fn has_enough_reserved(
        &self,
        worker: &WorkerName,
        candidate: &Candidate<'_>,
    ) -> bool {
        let others = self
            .presence
            .iter()
            .filter(|(_, other)| {
                other
                    .reservation
                    .is_some_and(|it| candidate.is_reserved_by(&it))
            })
            .filter(|(other, _)| *other != worker && self.is_up(other))
            .filter(|(other, _)| !candidate.is_multi_node() || self.share_a_network(worker, other));
        // Multi-node units gather their workers one unit at a time.
        let enough = match candidate.nodes() {
            1 => candidate.job.ready[&candidate.class].len(),
            nodes => nodes,
        };
        enough < self.presence.len() && others.take(enough).count() == enough
    }

    /// Whether `candidate` may start although the better unit `waiting` has reserved the worker.
    pub(super) fn may_backfill(
        &self,
        worker: &WorkerName,
        load: &Load,
        waiting: &Candidate<'_>,
        reserved: &Reservation,
        candidate: &Candidate<'_>,
        placement: &Placement,
    ) -> bool {
        let older = self.presence[worker]
            .leases
            .iter()
            .map(|&token| self.leased(token))
            .filter(|(_, leased)| leased.seq <= reserved.since);
        let first_end = older
            .map(|(tracked, leased)| Some(tracked.since + leased.spec.timeout_ms?))
            .min()
            .flatten();
        if candidate
            .spec()
            .timeout_ms
            .zip(first_end)
            .is_some_and(|(timeout, end)| self.now.lease_clock + timeout <= end)
            && !(waiting.is_multi_node() && self.place(worker, load, waiting).is_ok())
        {
            return true;
        }
        let demand: Demand<'_> = self.demand(waiting.job, waiting.unit);
        let short = self.place(worker, load, waiting).err().unwrap_or_default();
        // A node that has room here, and waits only for the others, must keep that room.
        if waiting.is_multi_node() && short == Default::default() {
            let mut with_it = load.clone();
            with_it.add(placement);
            return self.place(worker, &with_it, waiting).is_ok();
        }
        let mut newer = self.load_of(worker, reserved.since);
        newer.add(placement);
        let budget = self.gpu_budget(waiting.job, waiting.unit, worker);
        let takes_a_wanted_card = placement
            .cards
            .iter()
            .any(|card| !budget.withheld.contains(card));
        let takes_what_is_short = short.cpus
            || (short.memory && placement.memory_mib > 0)
            || (short.gpus && takes_a_wanted_card);
        let budget = budget.without_cap();
        !takes_what_is_short && newer.place(self.machine(worker), demand, &budget).is_ok()
    }
}
