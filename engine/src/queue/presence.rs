//! Tracks what the coordinator has heard from each worker and about each lease. None of it is in
//! the ledger, so a restart forgets it.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::api::{GpuLoad, WorkerRow, WorkerState};
use muster_proto::ledger::Lease;
use muster_proto::nodes::NodeNews;
use muster_proto::wire::{GpuReading, GpuStatus, Intent, LiveGpuUse, LiveVram, Progress};
use muster_proto::{JobId, Token, WorkerName, text};

use super::bad_cards::CardHealth;
use super::job::{LeaseRecord, ReadyClass};
use super::quarantine::FailureStreak;
use super::schedule::Reservation;
use super::schedule::fit::Load;
use super::shares::Holding;
use super::state::{Restriction, Worker};
use super::{Queue, UnitIndex};

/// What the coordinator has heard from one worker. Times are on the lease clock.
#[derive(Clone, Debug, Default)]
pub(super) struct Presence {
    pub last_heard_ms: u64,
    /// The newest request of its current incarnation.
    pub seq: u64,
    pub intent: Intent,
    /// How long it will still run units, if it has a lifetime.
    pub time_left_ms: Option<u64>,
    /// Whether it has been granted a lease since the coordinator started.
    pub was_used: bool,
    /// Why it has gone, if it was not simply stopped.
    pub gone_because: Option<String>,
    pub leases: BTreeSet<Token>,
    /// Whether it still runs attempts whose leases are lost. If so, what it has free is not known.
    pub runs_lost_attempts: bool,
    /// Whether all its slots are taken.
    pub is_full: bool,
    /// Whether it can take only units without GPUs, until one of its leases ends.
    pub has_no_card_left: bool,
    /// The memory of each GPU that processes outside the pool use, by UUID.
    pub external_mib: BTreeMap<String, u64>,
    pub readings: BTreeMap<String, GpuReading>,
    pub gpu_status: BTreeMap<String, GpuStatus>,
    /// The health of each card whose last attempt failed, by UUID.
    pub card_health: BTreeMap<String, CardHealth>,
    pub lacks_secrets: BTreeSet<String>,
    /// The stored data sets of which it has a copy, or is fetching one.
    pub data_sets: BTreeSet<muster_proto::Hash>,
    /// When an offer last invited it, unless it has answered since.
    pub invited: Option<u64>,
    /// The time until which it is granted nothing, after a fault of its machine.
    pub backoff_until: u64,
    pub reservation: Option<Reservation>,
    /// One entry for each waiting unit that is due the GPUs of units which were pre-empted here.
    pub promises: Vec<(JobId, ReadyClass)>,
    pub streak: FailureStreak,
}

impl Presence {
    /// What is assumed of a worker when the coordinator starts: that it was just heard, unless it had said goodbye.
    pub fn of_known(worker: &Worker, last_heard_ms: u64) -> Presence {
        let intent = if worker.is_stopped {
            Intent::Leave
        } else {
            Intent::Claim
        };
        Presence {
            last_heard_ms,
            intent,
            ..Presence::default()
        }
    }
}

/// What the coordinator has heard about one lease, and when that lease runs out. Times are on the
/// lease clock.
#[derive(Clone, Debug)]
pub(super) struct TrackedLease {
    pub job: JobId,
    pub unit: UnitIndex,
    /// The number of its node. That of an ordinary attempt is 0.
    pub rank: u32,
    /// What it has last said as one of several nodes.
    pub news: Option<NodeNews>,
    /// What its owner is charged for.
    pub holding: Holding,
    pub since: u64,
    pub deadline: u64,
    pub vram: Option<LiveVram>,
    /// What its worker has last said of each of its GPUs, by UUID.
    pub gpu_use: BTreeMap<String, LiveGpuUse>,
    /// The attempt's progress, as its worker last reported it.
    pub progress: Option<Progress>,
    /// Whether its worker has been told to stop it, or woken to be told.
    pub was_told_to_stop: bool,
    /// Whether its request for a review has just been answered.
    pub has_new_answer: bool,
    /// Whether the lease is from before this start of the coordinator, and no request has named it
    /// since. A request that does not name it may be older than its grant.
    pub is_inherited: bool,
}

impl Queue {
    pub(super) fn presence_mut(&mut self, worker: &WorkerName) -> &mut Presence {
        self.presence.entry(worker.clone()).or_default()
    }

    /// When a lease that is renewed now runs out. The keeper of a unit with locks counts in real
    /// time, of which the lease clock can be four pings behind, so that lease is given more.
    pub(super) fn deadline(&self, job: JobId, unit: UnitIndex) -> u64 {
        let has_locks = !self.loaded(job).leases[&unit].spec.locks.is_empty();
        self.now.lease_clock + self.lease_ms + if has_locks { self.lease_ms / 2 } else { 0 }
    }

    /// A lease that holds one of `locks`, and that lock.
    pub(super) fn lock_holder<'a>(
        &self,
        locks: &'a BTreeSet<String>,
    ) -> Option<(&TrackedLease, &'a String)> {
        if locks.is_empty() {
            return None;
        }
        self.tracked_leases
            .keys()
            .map(|&token| self.leased(token))
            .find_map(|(tracked, leased)| {
                Some((
                    tracked,
                    locks.iter().find(|it| leased.spec.locks.contains(*it))?,
                ))
            })
    }

    /// Starts tracking the lease that a unit was just granted.
    pub(super) fn track_lease(&mut self, job: JobId, unit: UnitIndex) {
        let peers = self.loaded(job).leases[&unit].lease.peers.len() as u32;
        for rank in 0..=peers {
            self.track_node(job, unit, rank);
        }
    }

    fn track_node(&mut self, job: JobId, unit: UnitIndex, rank: u32) {
        let lease = self.loaded(job).leases[&unit].node(rank);
        let token = lease.token;
        let worker = lease.worker.clone();
        let since = self.now.lease_clock;
        let holding = self.begin_charging(job, unit, rank);
        self.tracked_leases.insert(
            token,
            TrackedLease {
                job,
                unit,
                rank,
                news: None,
                holding,
                since,
                deadline: self.deadline(job, unit),
                vram: None,
                gpu_use: BTreeMap::new(),
                progress: None,
                was_told_to_stop: false,
                has_new_answer: false,
                is_inherited: false,
            },
        );
        self.presence_mut(&worker).leases.insert(token);
        self.presence_mut(&worker).was_used = true;
    }

    /// Stops tracking a lease that is about to end. It `is_cut_short` if it was handed back, lost or never used.
    pub(super) fn untrack_lease(&mut self, token: Token, is_cut_short: bool) {
        if self.nodes_of(token).is_none() {
            return self.untrack_node(token, is_cut_short);
        }
        for node in self.tokens_of_attempt(token) {
            self.untrack_node(node, is_cut_short);
        }
    }

    fn untrack_node(&mut self, token: Token, is_cut_short: bool) {
        let worker = self.lease_of(token).worker.clone();
        self.stop_charging(token, is_cut_short);
        self.tracked_leases.remove(&token);
        let presence = self.presence_mut(&worker);
        presence.leases.remove(&token);
        presence.is_full = false;
        presence.has_no_card_left = false;
    }

    /// Returns what has been heard about a lease that has not ended, and its record in the ledger.
    pub(super) fn leased(&self, token: Token) -> (&TrackedLease, &LeaseRecord) {
        let tracked = &self.tracked_leases[&token];
        (tracked, &self.loaded(tracked.job).leases[&tracked.unit])
    }

    /// Returns the record of a lease that has not ended.
    pub(super) fn lease_record(&self, token: Token) -> &LeaseRecord {
        let (_, record) = self.leased(token);
        record
    }

    /// Returns the terms of the lease `token`. Among several nodes, the record's own `lease` is that of node 0.
    pub(super) fn lease_of(&self, token: Token) -> &Lease {
        let (tracked, leased) = self.leased(token);
        leased.node(tracked.rank)
    }

    /// The unit that `worker` runs under `token`, if that lease still stands.
    pub fn leased_unit(&self, worker: &WorkerName, token: Token) -> Option<(JobId, UnitIndex)> {
        let tracked = self
            .tracked_leases
            .get(&token)
            .filter(|_| self.lease_of(token).worker == *worker && !self.has_node_ended(token))?;
        Some((tracked.job, tracked.unit))
    }

    /// Whether a worker has been heard within the last lease period, and has not left.
    pub fn is_present(&self, worker: &WorkerName) -> bool {
        let was_heard_recently = |presence: &Presence| {
            presence.intent != Intent::Leave
                && self.now.lease_clock <= presence.last_heard_ms + self.lease_ms
        };
        self.presence.get(worker).is_some_and(was_heard_recently)
    }

    /// Marks a worker as gone for the reason `why`. Returns false if it was already marked.
    pub fn note_gone(&mut self, worker: &WorkerName, why: &str) -> bool {
        let Some(presence) = self.presence.get_mut(worker) else {
            return true;
        };
        presence.intent = Intent::Leave;
        presence.gone_because.replace(why.to_owned()).is_none()
    }

    /// Whether a worker takes new work when it has room.
    pub(super) fn is_up(&self, worker: &WorkerName) -> bool {
        self.is_present(worker)
            && self.presence[worker].intent == Intent::Claim
            && self.state.pool.workers[worker].restriction.is_none()
    }

    /// Returns a worker's state, with the reason for any state but `up`.
    pub(super) fn worker_state(&self, worker: &WorkerName) -> (WorkerState, Option<String>) {
        let presence = &self.presence[worker];
        let (state, reason) = match (
            &self.state.pool.workers[worker].restriction,
            presence.intent,
        ) {
            (_, Intent::Leave) => (
                WorkerState::Lost,
                presence
                    .gone_because
                    .clone()
                    .unwrap_or_else(|| "it was stopped".to_owned()),
            ),
            (None, _) if presence.seq == 0 && presence.leases.is_empty() => (
                WorkerState::Lost,
                "not heard since the coordinator started".to_owned(),
            ),
            _ if !self.is_present(worker) => (
                WorkerState::Lost,
                format!(
                    "not heard for {}",
                    text::duration(self.now.lease_clock - presence.last_heard_ms)
                ),
            ),
            (Some(Restriction::Quarantined { reason }), _) => {
                (WorkerState::Quarantined, reason.clone())
            }
            (Some(Restriction::Drained { .. }), _) => (
                WorkerState::Draining,
                format!("until `muster undrain {worker}`"),
            ),
            (None, Intent::Finish) => (WorkerState::Draining, "it is stopping".to_owned()),
            (None, Intent::Claim) => return (WorkerState::Up, None),
        };
        (state, Some(reason))
    }

    /// Returns a status row for every worker that has joined the pool.
    pub fn workers(&self) -> Vec<WorkerRow> {
        let row = |name: &WorkerName| {
            let machine = &self.state.pool.workers[name].machine;
            let leases = &self.presence[name].leases;
            let (state, reason) = self.worker_state(name);
            let load = self.load_of(name, 0);
            let unit = |token| &self.tracked_leases[token];
            let label = |tracked: &TrackedLease| {
                format!(
                    "{}/{}",
                    tracked.job,
                    self.loaded(tracked.job).unit_name(tracked.unit)
                )
            };

            WorkerRow {
                name: name.clone(),
                state,
                stopped: state == WorkerState::Lost && self.state.pool.workers[name].is_stopped,
                running: leases.len() as u32,
                units: leases.iter().take(64).map(unit).map(label).collect(),
                reason,
                slots_used: load.cpus.min(machine.slots),
                gpu_use: self.gpu_loads(name, &load),
                machine: machine.clone(),
            }
        };
        self.state.pool.workers.keys().map(row).collect()
    }

    /// Returns the load on each of a worker's GPUs, as `muster workers` shows it.
    fn gpu_loads(&self, name: &WorkerName, load: &Load) -> Vec<GpuLoad> {
        let machine = self.machine(name);
        let reading = |uuid| {
            self.presence[name]
                .readings
                .get(uuid)
                .filter(|_| self.is_present(name))
        };
        let gpu_use = load
            .cards
            .iter()
            .zip(&machine.gpus)
            .map(|(card, gpu)| GpuLoad {
                units: card.units,
                promised_mib: if card.is_taken_whole {
                    gpu.memory_mib
                } else {
                    card.promised_mib
                },
                outside_mib: card.external_mib,
                used_mib: reading(&gpu.uuid).map(|it| it.used_mib),
                utilisation: reading(&gpu.uuid).and_then(|it| it.utilisation),
                problem: self.card_problem(name, &gpu.uuid),
                note: self
                    .card_note(name, &gpu.uuid)
                    .or_else(|| card.external_use_note(gpu)),
            });
        gpu_use.collect()
    }

    /// Whether nothing runs, and nothing could start on a worker that is here.
    pub fn is_idle(&self) -> bool {
        self.tracked_leases.is_empty() && !self.state.jobs.values().any(|job| self.could_start(job))
    }
}
