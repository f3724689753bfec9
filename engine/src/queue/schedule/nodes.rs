//! Finds the workers for a multi-node unit.
//!
//! The unit is granted when one worker chooses it and enough others have room for it at that moment. No node is ever
//! granted alone, so two such units cannot each hold a part of what the other needs.
//!
//! Until then it reserves workers as a large unit reserves one, and a reserved worker may stand idle. Reservations
//! could deadlock where leases cannot. So among the multi-node units that want the same workers, only the one that is
//! first by priority, and then by the age of its reservations, may hold any. A unit reserves nothing unless the pool
//! has enough workers for it.

use std::cmp::Reverse;

use muster_proto::{WorkerName, text};

use super::fit::{Load, Placement, Shortage};
use super::order::Ranked;
use super::{Candidate, Reservation};
use crate::queue::Queue;

impl Candidate<'_> {
    pub(super) fn nodes(&self) -> usize {
        self.spec().ask.nodes as usize
    }

    pub(super) fn is_multi_node(&self) -> bool {
        self.spec().ask.is_multi_node()
    }
}

impl Queue {
    /// Whether two workers can reach each other at their addresses, as far as those say.
    pub(in crate::queue) fn share_a_network(&self, one: &WorkerName, other: &WorkerName) -> bool {
        let only_host = |worker| {
            let machine = self.machine(worker);
            machine.has_loopback_address().then_some(&machine.host)
        };
        only_host(one) == only_host(other)
    }

    /// Returns the size of the largest group among `workers` that can reach each other.
    pub(in crate::queue) fn most_on_one_network(&self, workers: &[&WorkerName]) -> usize {
        let with = |one| {
            workers
                .iter()
                .filter(|it| self.share_a_network(one, it))
                .count()
        };
        workers.iter().map(|one| with(one)).max().unwrap_or(0)
    }

    /// Whether `worker` could be a node of the unit once its own units had ended.
    pub(super) fn could_be_node(&self, worker: &WorkerName, candidate: &Candidate<'_>) -> bool {
        // What a worker runs is not known until it has been heard since the coordinator's start.
        self.is_up(worker)
            && self.presence[worker].seq > 0
            && self.may_run_on(worker, candidate)
            && !self.is_barred_by_quota(worker, candidate.job, candidate.unit)
            && self
                .place(worker, &self.load_of(worker, u64::MAX), candidate)
                .is_ok()
    }

    /// Returns the other workers that could be nodes of the unit together with `worker`.
    fn possible_peers(
        &self,
        worker: &WorkerName,
        candidate: &Candidate<'_>,
    ) -> impl Iterator<Item = &WorkerName> {
        self.presence.keys().filter(move |other| {
            *other != worker
                && self.share_a_network(worker, other)
                && self.could_be_node(other, candidate)
        })
    }

    /// Whether the pool has enough workers for the unit together with `worker`, and its job's `max_gpus` leaves it
    /// enough cards. That is always so for an ordinary unit.
    pub(super) fn has_enough_peers(&self, worker: &WorkerName, candidate: &Candidate<'_>) -> bool {
        !candidate.is_multi_node()
            || (self.is_within_max_gpus(worker, candidate)
                && self
                    .possible_peers(worker, candidate)
                    .nth(candidate.nodes() - 2)
                    .is_some())
    }

    fn is_within_max_gpus(&self, worker: &WorkerName, candidate: &Candidate<'_>) -> bool {
        let budget = self.gpu_budget(candidate.job, candidate.unit, worker);
        budget.new_cards >= candidate.spec().ask.total_gpus() as usize
    }

    /// Returns where the unit would go on `other` now, unless that worker is due to another unit.
    pub(super) fn room_for_node(
        &self,
        other: &WorkerName,
        candidate: &Candidate<'_>,
    ) -> Option<Placement> {
        let presence = &self.presence[other];
        let is_promised = presence
            .promises
            .contains(&(candidate.job.id, candidate.class));
        let is_free = presence.promises.is_empty()
            && presence
                .reservation
                .is_none_or(|it| candidate.is_reserved_by(&it));
        if !self.accepts_grants(other) || !(is_promised || is_free) {
            return None;
        }
        self.place(other, &self.load_of(other, 0), candidate).ok()
    }

    /// Returns the other nodes of the unit, if it can start now with `worker` as node 0.
    pub(super) fn peers_with_room(
        &self,
        worker: &WorkerName,
        candidate: &Candidate<'_>,
    ) -> Option<Vec<(WorkerName, Placement)>> {
        if !candidate.is_multi_node() {
            return Some(Vec::new());
        }
        let with_room = self
            .possible_peers(worker, candidate)
            .filter_map(|other| Some((other.clone(), self.room_for_node(other, candidate)?)));
        let mut peers = Vec::from_iter(with_room);
        peers.sort_by_cached_key(|(other, _)| {
            let presence = &self.presence[other];
            let was_cleared = presence.reservation.is_some() || !presence.promises.is_empty();
            let data_sets = self.data_sets_held(other, candidate.spec());
            // A worker that has died counts as up for a while, and is the one that has been silent longest.
            Reverse((was_cleared, data_sets, presence.last_heard_ms))
        });
        peers.truncate(candidate.nodes() - 1);
        let is_whole = peers.len() + 1 == candidate.nodes();
        (is_whole && self.is_within_max_gpus(worker, candidate)).then_some(peers)
    }

    /// Returns where the unit would go on `worker`, if all its other nodes have room too.
    pub(super) fn place_with_peers(
        &self,
        worker: &WorkerName,
        load: &Load,
        candidate: &Candidate<'_>,
    ) -> Result<Placement, Shortage> {
        let placement = self.place(worker, load, candidate)?;
        self.peers_with_room(worker, candidate)
            .ok_or_else(Shortage::default)?;
        Ok(placement)
    }

    /// Returns the multi-node units that have reserved a worker and can use it, each with that reservation.
    fn gathering_units(&self) -> impl Iterator<Item = (&WorkerName, Candidate<'_>, Reservation)> {
        self.presence.iter().filter_map(|(worker, presence)| {
            let reserved = presence.reservation?;
            let candidate = self.candidate(reserved.job, reserved.class)?;
            (candidate.is_multi_node() && self.could_be_node(worker, &candidate))
                .then_some((worker, candidate, reserved))
        })
    }

    /// Whether the unit must leave reservations to another multi-node unit that wants some of the same workers.
    pub(super) fn gives_way_to_other_nodes(&self, candidate: &Candidate<'_>) -> bool {
        if !candidate.is_multi_node() {
            return false;
        }
        let turn = |unit: &Candidate<'_>, since: u64| {
            let priority = self.share_of(&unit.job.owner).priority_of(unit.spec());
            (Reverse(priority), since, unit.job.id, unit.class)
        };
        let (own, rivals): (Vec<_>, Vec<_>) = self
            .gathering_units()
            .partition(|(_, _, reserved)| candidate.is_reserved_by(reserved));
        let since = own.iter().map(|(_, _, reserved)| reserved.since).min();
        let own_turn = turn(candidate, since.unwrap_or(u64::MAX));
        rivals.iter().any(|(_, rival, reserved)| {
            let is_wanted_by_both =
                |it| self.could_be_node(it, candidate) && self.could_be_node(it, rival);
            turn(rival, reserved.since) < own_turn && self.presence.keys().any(is_wanted_by_both)
        })
    }

    /// Returns the reservation of a multi-node unit that has cleared other workers, and still needs this one. The
    /// unit goes first here too, or else those workers would stand idle for as long as others have a better share.
    pub(super) fn reservation_to_join(
        &self,
        worker: &WorkerName,
        candidates: &[Ranked<'_>],
    ) -> Option<Reservation> {
        if !candidates.iter().any(|it| it.candidate.is_multi_node()) {
            return None;
        }
        let mut gathering = self.gathering_units();
        let (_, _, reserved) = gathering.find(|(other, candidate, _)| {
            self.share_a_network(worker, other)
                && self.could_be_node(worker, candidate)
                && self.is_worth_waiting_for(worker, candidate)
        })?;
        Some(reserved)
    }

    /// Whether a temporary worker that has nothing to do should stay, because a multi-node unit could use it.
    pub(in crate::queue) fn awaits_peers(&self, worker: &WorkerName) -> bool {
        let mut ready = self.all_candidates();
        self.machine(worker).temporary
            && self.presence[worker].leases.is_empty()
            && ready.any(|it| {
                it.is_multi_node()
                    && self.could_be_node(worker, &it)
                    && !self.would_wait_in_vain(worker, &it)
            })
    }

    /// Says so if too few of the `suitable` workers can reach each other for a unit with so many `nodes`.
    pub(in crate::queue) fn lack_of_nodes(
        &self,
        suitable: &[&WorkerName],
        nodes: u32,
    ) -> Option<String> {
        if suitable.len() < nodes as usize {
            let has = text::count(suitable.len(), "worker");
            return Some(format!(
                "it needs {nodes} workers at once, and the pool has {has} for it"
            ));
        }
        if self.most_on_one_network(suitable) >= nodes as usize {
            return None;
        }
        let hidden = suitable
            .iter()
            .filter(|it| self.machine(it).has_loopback_address());
        Some(format!(
            "it needs {nodes} workers that can reach each other, and the address of {} is a loopback one; start a worker with `--address`",
            text::some_of(hidden.map(|it| it.as_str()), 3)
        ))
    }
}
