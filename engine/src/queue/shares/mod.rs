//! Keeps an account for each person: what their units hold now, and how much they have used GPUs of late.
//!
//! Use accrues while a lease lasts, and halves every [`limits::USE_HALF_LIFE_MS`]. Accounts are soft state, so that a
//! grant costs no write of the pool's record. But a start does not replay finished jobs, so after a lease with GPUs has
//! ended, its owner's total is recorded as an event. A start takes that total, and adds what the leases that still
//! stand have used since. Replay only copies the number, and so never depends on the rate of decay.

mod explain;
mod quotas;
mod start_estimate;

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::LN_2;

use muster_proto::access::ADMIN;
use muster_proto::ledger::Event;
use muster_proto::plan::Spec;
use muster_proto::{JobId, Token, WorkerName, limits};

use super::job::{LeaseRecord, millis_since};
use super::schedule::fit;
use super::{Job, Queue, UnitIndex};

/// GPUs are counted in thousandths, since a unit may have a share of one.
pub(super) const WHOLE_GPU: u64 = 1_000;
const HOUR_MS: f64 = 3_600_000.0;
/// A GPU that is held counts as this many more hours of use. Otherwise all the GPUs that are free at one moment would
/// go to the one person whose use is least, by however little.
const HOURS_AHEAD: f64 = 1.0;
/// While a person holds GPUs, their use is recorded at most this often.
const RECORDING_PERIOD_MS: u64 = 60_000;

/// What one lease holds, or all the leases of a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Holding {
    pub slots: u64,
    /// In thousandths of a GPU.
    pub gpus: u64,
    /// The part of `gpus` that cannot be pre-empted.
    pub firm_gpus: u64,
}

impl Holding {
    /// What a unit of `spec` holds if it gets `gpus`.
    pub fn of(spec: &Spec, gpus: u64) -> Holding {
        Holding {
            slots: spec.ask.cpus.into(),
            gpus,
            firm_gpus: if spec.preemptible { 0 } else { gpus },
        }
    }

    pub fn add(&mut self, other: Holding) {
        self.slots += other.slots;
        self.gpus += other.gpus;
        self.firm_gpus += other.firm_gpus;
    }

    pub fn remove(&mut self, other: Holding) {
        self.slots -= other.slots;
        self.gpus -= other.gpus;
        self.firm_gpus -= other.firm_gpus;
    }
}

/// Converts thousandths to GPUs.
fn in_gpus(thousandths: u64) -> f64 {
    thousandths as f64 / WHOLE_GPU as f64
}

/// The thousandths of a card that a share of its memory stands for. `None` is the whole card.
fn part_of_card(share_mib: Option<u64>, card_mib: u64) -> u64 {
    share_mib.map_or(WHOLE_GPU, |share| {
        (share.saturating_mul(WHOLE_GPU) / card_mib.max(1)).clamp(1, WHOLE_GPU)
    })
}

/// Returns what a use of `gpu_ms` has become after `elapsed_ms`, during which `gpus` were held.
fn use_after(gpu_ms: f64, gpus: u64, elapsed_ms: u64) -> f64 {
    let mean_life_ms = limits::USE_HALF_LIFE_MS as f64 / LN_2;
    let faded = -(-(elapsed_ms as f64) / mean_life_ms).exp_m1();
    gpu_ms * (1.0 - faded) + in_gpus(gpus) * mean_life_ms * faded
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    held: Holding,
    /// The recent use, with its decay until `as_of_ms`.
    gpu_ms: f64,
    /// In milliseconds since 1970.
    as_of_ms: i64,
    /// The event that last granted the person a lease.
    last_grant_seq: u64,
    /// A moving mean of how long the person's leases with GPUs have lasted.
    usual_gpu_lease_ms: Option<f64>,
    /// The same for their other leases.
    usual_cpu_lease_ms: Option<f64>,
}

/// The accounts of all who have held a lease.
#[derive(Default)]
pub(super) struct Accounts {
    by_owner: BTreeMap<String, Account>,
    /// The people of whom a lease with GPUs has ended since their use was recorded.
    unrecorded: BTreeSet<String>,
}

/// How soon a ready unit is served, before shares are looked at. The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// A pre-emptible unit that would take its owner past their quota. It gets only what nobody else wants.
    PastQuota,
    /// The unit's priority, as far as its owner's quota allows it.
    Priority(i32),
}

/// A person's account and quota at one moment, as the scheduler weighs them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    pub held: Holding,
    pub recent_gpu_hours: f64,
    pub weight: f64,
    /// In thousandths of a GPU.
    pub gpu_quota: Option<u64>,
    pub max_priority: Option<i32>,
    pub last_grant_seq: u64,
}

impl Share {
    /// The person's place in the queue for GPUs. The least goes first. It is never negative, so its bits sort as it does.
    pub fn gpu_rank(&self) -> u64 {
        let hours = self.recent_gpu_hours + in_gpus(self.held.gpus) * HOURS_AHEAD;
        (hours / self.weight).to_bits()
    }

    /// The person's place in the queue for slots. The least goes first.
    pub fn slot_rank(&self) -> (u64, u64) {
        let slots = self.held.slots as f64 / self.weight;
        (slots.to_bits(), self.last_grant_seq)
    }

    pub fn priority_of(&self, spec: &Spec) -> i32 {
        spec.priority.min(self.max_priority.unwrap_or(i32::MAX))
    }

    pub fn is_past_quota(&self) -> bool {
        self.gpu_quota.is_some_and(|quota| self.held.gpus > quota)
    }

    /// The urgency of a unit that would get `gpus`, or `None` if the quota keeps it from starting.
    pub fn urgency_of(&self, spec: &Spec, gpus: u64) -> Option<Urgency> {
        let would_pass = |held| gpus > 0 && self.gpu_quota.is_some_and(|quota| held + gpus > quota);
        if spec.preemptible && would_pass(self.held.gpus) {
            Some(Urgency::PastQuota)
        } else if !spec.preemptible && would_pass(self.held.firm_gpus) {
            None
        } else {
            Some(Urgency::Priority(self.priority_of(spec)))
        }
    }
}

impl Queue {
    /// Returns a person's account, with its use brought up to now.
    fn account(&self, owner: &str) -> Account {
        let known = self.accounts.by_owner.get(owner);
        let mut account = known.copied().unwrap_or_default();
        let elapsed_ms = millis_since(account.as_of_ms, self.now.wall);
        account.gpu_ms = use_after(account.gpu_ms, account.held.gpus, elapsed_ms);
        account.as_of_ms = self.now.wall.as_millisecond();
        account
    }

    pub(super) fn share_of(&self, owner: &str) -> Share {
        let account = self.account(owner);
        let quota = self.state.pool.quota_of(owner);
        Share {
            held: account.held,
            recent_gpu_hours: account.gpu_ms / HOUR_MS,
            weight: quota.weight.unwrap_or(1.0),
            gpu_quota: quota.gpus.map(|gpus| u64::from(gpus) * WHOLE_GPU),
            max_priority: quota.max_priority,
            last_grant_seq: account.last_grant_seq,
        }
    }

    /// The thousandths of a GPU that a ready unit would hold on `worker` and on other nodes like it, at the most.
    pub(super) fn gpus_asked(&self, worker: &WorkerName, job: &Job, index: UnitIndex) -> u64 {
        let ask = &job.spec(index).ask;
        if ask.gpus == 0 {
            return 0;
        }
        let share_mib = self.demand(job, index).share_mib;
        let cards = self.machine(worker).gpus.iter();
        let parts = cards
            .filter(|gpu| fit::suits(gpu, ask))
            .map(|gpu| part_of_card(share_mib, gpu.memory_mib));
        u64::from(ask.total_gpus()) * parts.max().unwrap_or(WHOLE_GPU)
    }

    fn holding_of(&self, leased: &LeaseRecord, rank: u32) -> Holding {
        let lease = leased.node(rank);
        let part = |uuid: &String| {
            let mut cards = self.machine(&lease.worker).gpus.iter();
            let card = cards.find(|gpu| gpu.uuid == *uuid);
            card.map_or(WHOLE_GPU, |gpu| {
                part_of_card(lease.vram_mib, gpu.memory_mib)
            })
        };
        Holding::of(&leased.spec, lease.gpus.iter().map(part).sum())
    }

    /// Begins to charge the owner of a unit for its lease, and returns what the lease holds.
    pub(super) fn begin_charging(&mut self, job: JobId, unit: UnitIndex, rank: u32) -> Holding {
        let job = self.loaded(job);
        let leased = &job.leases[&unit];
        let holding = self.holding_of(leased, rank);
        let mut account = self.account(&job.owner);
        account.held.add(holding);
        account.last_grant_seq = account.last_grant_seq.max(leased.seq);
        let owner = job.owner.clone();
        self.accounts.by_owner.insert(owner, account);
        holding
    }

    /// Stops charging for a lease that is about to end. One that `is_cut_short` says nothing of how long units take.
    pub(super) fn stop_charging(&mut self, token: Token, is_cut_short: bool) {
        let (tracked, leased) = self.leased(token);
        let holding = tracked.holding;
        let lasted_ms = leased.times(self.now.wall).leased_ms as f64;
        let owner = self.loaded(tracked.job).owner.clone();
        let mut account = self.account(&owner);
        account.held.remove(holding);
        let usual = if holding.gpus > 0 {
            self.accounts.unrecorded.insert(owner.clone());
            &mut account.usual_gpu_lease_ms
        } else {
            &mut account.usual_cpu_lease_ms
        };
        if !is_cut_short {
            *usual = Some(usual.map_or(lasted_ms, |ms| 0.8 * ms + 0.2 * lasted_ms));
        }
        self.accounts.by_owner.insert(owner, account);
    }

    /// Records the use of those whose leases have ended. A pool that only its admin can use records none.
    pub(super) fn record_use(&mut self) {
        let pool = &self.state.pool;
        let is_due = |owner: &&String| {
            let was_just_recorded = pool.recent_use.get(*owner).is_some_and(|last| {
                millis_since(last.at.as_millisecond(), self.now.wall) < RECORDING_PERIOD_MS
            });
            (*owner != ADMIN || !pool.tokens.is_empty())
                && (!was_just_recorded || self.account(owner).held.gpus == 0)
        };
        let due = self.accounts.unrecorded.iter().filter(is_due);
        for owner in due.cloned().collect::<Vec<_>>() {
            self.accounts.unrecorded.remove(&owner);
            let gpu_ms = self.account(&owner).gpu_ms.round() as u64;
            self.emit(Event::UseRecorded { owner, gpu_ms });
        }
    }

    /// Works out everybody's use at a start, once the leases are tracked.
    pub(super) fn recall_use(&mut self) {
        let now = self.now.wall;
        let recorded = &self.state.pool.recent_use;
        let mut uses = Vec::new();
        for (owner, last) in recorded {
            let elapsed_ms = millis_since(last.at.as_millisecond(), now);
            uses.push((owner.clone(), use_after(last.gpu_ms as f64, 0, elapsed_ms)));
        }
        for &token in self.tracked_leases.keys() {
            let (tracked, leased) = self.leased(token);
            let owner = &self.loaded(tracked.job).owner;
            let last = recorded.get(owner);
            let since = last.map_or(leased.at, |last| last.at.max(leased.at));
            let elapsed_ms = millis_since(since.as_millisecond(), now);
            uses.push((
                owner.clone(),
                use_after(0.0, tracked.holding.gpus, elapsed_ms),
            ));
        }
        for (owner, gpu_ms) in uses {
            let mut account = self.account(&owner);
            account.gpu_ms += gpu_ms;
            self.accounts.by_owner.insert(owner, account);
        }
    }

    /// Whether each account holds what its owner's leases do.
    pub(super) fn accounts_match_leases(&self) -> bool {
        let mut held = BTreeMap::<&str, Holding>::new();
        for tracked in self.tracked_leases.values() {
            let owner = &self.loaded(tracked.job).owner;
            held.entry(owner).or_default().add(tracked.holding);
        }
        let mut accounts = self.accounts.by_owner.iter();
        accounts.all(|(owner, it)| it.held == held.remove(owner.as_str()).unwrap_or_default())
            && held.is_empty()
    }
}
