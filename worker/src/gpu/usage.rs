//! Divides what is used of one card among the attempts on it, and those outside the pool.
//!
//! NVML gives memory by process id, and an attempt's processes are those below its keeper. That fails
//! in two ways. In a container the ids can be the host's, and some drivers list no processes or no
//! sizes. In both cases an attempt is measured only if it starts alone on its card: it is then given the
//! processes that appear, or else the growth of the card's use. Otherwise it is taken to use its share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use muster_proto::Token;
use muster_proto::wire::{GpuReading, GpuStatus, LiveVram};

use super::nvml::{Mode, Process, Reading};
use crate::os;

/// A peak is steady once the attempt has computed for this long without it growing. Time at no load
/// does not count, because a unit that loads its data has not yet allocated for training.
const STEADY_AFTER: Duration = Duration::from_secs(4);
/// NVML's load is a mean over up to a second, so it still shows an attempt that has just ended.
const LOAD_LINGERS: Duration = Duration::from_millis(1_500);
/// A desktop causes less load than this, in percent.
const COMPUTING_LOAD: u32 = 15;
/// A desktop or a driver holds no more memory than this, or than a quarter of a large card.
const BACKGROUND_MIB: u64 = 4 << 10;
/// The MPS server holds a few tens of MiB, and a program's CUDA context holds hundreds.
const MPS_SERVER_MIB: u64 = 64;

/// The measurements of one attempt on one card.
#[derive(Default)]
pub struct Tenant {
    keeper: u32,
    share_mib: u64,
    /// Other cells wait for its peak, because it has `vram: auto`.
    is_probe: bool,
    /// Its processes that NVML has listed.
    pids: BTreeSet<u32>,
    /// One of those was found below its keeper, so NVML's ids are this machine's.
    has_own_ids: bool,
    /// NVML has given the size of one of those.
    has_sizes: bool,
    level_for: Duration,
    is_steady: bool,
    pub peak_mib: u64,
    /// The sum of the card's load over time, in percent times seconds, and that time.
    load_sum: f64,
    load_seconds: f64,
    pub energy_mj: Option<f64>,
    pub is_shared: bool,
}

impl Tenant {
    pub fn new(keeper: u32, share_mib: u64, is_probe: bool) -> Tenant {
        Tenant {
            keeper,
            share_mib,
            is_probe,
            ..Tenant::default()
        }
    }

    /// The card's mean load in percent, to one decimal.
    pub fn mean_load(&self) -> Option<f64> {
        (self.load_seconds > 0.0).then(|| (self.load_sum / self.load_seconds * 10.0).round() / 10.0)
    }

    /// Records the attempt's memory use. Returns whether its peak has just become steady, or has
    /// grown past its share or its steady peak.
    fn measure(&mut self, used_mib: u64, computed_for: Duration) -> bool {
        let has_grown = used_mib > self.peak_mib + self.peak_mib / 50;
        self.peak_mib = self.peak_mib.max(used_mib);
        if has_grown || self.peak_mib == 0 {
            self.level_for = Duration::ZERO;
        } else {
            self.level_for += computed_for;
        }
        let was_steady = self.is_steady;
        self.is_steady |= self.level_for >= STEADY_AFTER;
        self.is_steady != was_steady
            || (has_grown && (self.is_steady || self.peak_mib > self.share_mib))
    }
}

/// The use of one card, divided among its attempts and the processes outside the pool.
#[derive(Default)]
pub struct Usage {
    tenants: BTreeMap<Token, Tenant>,
    /// The listed processes that belong to no attempt.
    outsiders: BTreeMap<u32, Process>,
    /// The memory that is in use and belongs to no attempt.
    pub outside_mib: u64,
    /// The card's load when it last had no attempt.
    idle_load: u32,
    last_left: Option<Instant>,
    last_read: Option<Instant>,
    reading: Reading,
    mode: Mode,
    energy_mj: Option<u64>,
}

impl Usage {
    pub fn tokens(&self) -> impl Iterator<Item = Token> {
        self.tenants.keys().copied()
    }

    pub fn is_idle(&self) -> bool {
        self.tenants.is_empty()
    }

    /// Whether cells wait for the peak of an attempt on this card.
    pub fn is_measuring(&self) -> bool {
        self.tenants
            .values()
            .any(|tenant| tenant.is_probe && !tenant.is_steady)
    }

    /// Whether the card's load may be somebody else's than that of the attempt which is measured.
    pub fn has_other_load(&self) -> bool {
        self.tenants.len() > 1 || !self.outsiders.is_empty() || self.idle_load > 0
    }

    pub fn add(&mut self, token: Token, tenant: Tenant) {
        self.tenants.insert(token, tenant);
        if self.tenants.len() > 1 {
            self.tenants
                .values_mut()
                .for_each(|tenant| tenant.is_shared = true);
        }
    }

    /// Removes an attempt, and returns its measurements. Memory that the attempt has not given back
    /// counts as an outsider's from now on.
    pub fn remove(&mut self, token: Token, now: Instant) -> Option<Tenant> {
        let tenant = self.tenants.remove(&token)?;
        self.last_left = Some(now);
        self.divide_memory();
        Some(tenant)
    }

    /// Whether the driver still lists a process of this attempt.
    pub fn lists(&self, token: Token) -> bool {
        let is_listed = |pid| self.reading.processes.contains_key(pid);
        self.tenants
            .get(&token)
            .is_some_and(|tenant| tenant.pids.iter().any(is_listed))
    }

    pub fn live(&self, token: Token) -> Option<LiveVram> {
        let tenant = self
            .tenants
            .get(&token)
            .filter(|tenant| tenant.peak_mib > 0)?;
        Some(LiveVram {
            peak_mib: tenant.peak_mib,
            steady: tenant.is_steady,
        })
    }

    /// What is shown of the card, once it has been read.
    pub fn shown(&self) -> Option<GpuReading> {
        let reading = &self.reading;
        self.last_read.map(|_| GpuReading {
            used_mib: reading.memory.used_mib,
            utilisation: reading.utilisation,
        })
    }

    /// Takes in a reading. Returns whether the coordinator should hear of an attempt's peak now.
    pub fn take(&mut self, reading: Reading, now: Instant) -> bool {
        let elapsed = self
            .last_read
            .replace(now)
            .map_or(Duration::ZERO, |before| now - before);
        self.mode = reading.mode.unwrap_or(self.mode);
        self.reading = reading;
        if self.is_idle() && self.last_left.is_none_or(|left| now > left + LOAD_LINGERS) {
            self.idle_load = self.reading.utilisation.unwrap_or(0);
        }
        self.divide_energy();
        let used = self.divide_memory();
        let has_other_load = self.has_other_load();
        let mut is_notable = false;
        for (token, tenant) in &mut self.tenants {
            let is_computing = match (self.reading.utilisation, &self.reading.active) {
                (None, _) => true,
                (Some(load), _) if !has_other_load => load > 0,
                (_, Some(active)) if !tenant.pids.is_empty() => !active.is_disjoint(&tenant.pids),
                (Some(load), _) => load >= self.idle_load + COMPUTING_LOAD,
            };
            let computed_for = match self.reading.utilisation {
                _ if !is_computing => Duration::ZERO,
                Some(_) => elapsed,
                // A MIG slice reports no load, so more time must do instead.
                None => elapsed / 8,
            };
            is_notable |= tenant.measure(used.get(token).copied().unwrap_or(0), computed_for);
            if let Some(load) = self.reading.utilisation {
                tenant.load_sum += f64::from(load) * elapsed.as_secs_f64();
                tenant.load_seconds += elapsed.as_secs_f64();
            }
        }
        is_notable
    }

    fn divide_energy(&mut self) {
        let Some(total) = self.reading.energy_mj else {
            return;
        };
        let Some(before) = self.energy_mj.replace(total) else {
            return;
        };
        let each = total.saturating_sub(before) as f64 / self.tenants.len().max(1) as f64;
        for tenant in self.tenants.values_mut() {
            *tenant.energy_mj.get_or_insert(0.0) += each;
        }
    }

    /// Decides whose each listed process is. One that could belong to several attempts is left undecided.
    fn assign_processes(&mut self) {
        let known_outsiders = std::mem::take(&mut self.outsiders);
        let tenant_count = self.tenants.len();
        for (&pid, &process) in &self.reading.processes {
            if self
                .tenants
                .values()
                .any(|tenant| tenant.pids.contains(&pid))
            {
                continue;
            }
            let ancestors: Vec<u32> =
                std::iter::successors(os::parent(pid), |&pid| os::parent(pid))
                    .take(64)
                    .collect();
            if let Some(owner) = self
                .tenants
                .values_mut()
                .find(|it| ancestors.contains(&it.keeper))
            {
                owner.pids.insert(pid);
                owner.has_own_ids = true;
                continue;
            }
            let is_visible = !ancestors.is_empty();
            let may_be_ours = self.tenants.values().any(|tenant| !tenant.has_own_ids);
            if is_visible || !may_be_ours || known_outsiders.contains_key(&pid) {
                self.outsiders.insert(pid, process);
            } else if let Some(alone) = self
                .tenants
                .values_mut()
                .find(|it| tenant_count == 1 && !it.is_shared)
            {
                alone.pids.insert(pid);
            }
        }
    }

    /// Sets `outside_mib`, and gives the MiB of each attempt for which that is known.
    fn divide_memory(&mut self) -> BTreeMap<Token, u64> {
        self.assign_processes();
        let Reading {
            memory, processes, ..
        } = &self.reading;
        let mut used = BTreeMap::new();
        let mut unknown_shares_mib = 0;
        for (token, tenant) in &mut self.tenants {
            let sizes: Vec<u64> = tenant
                .pids
                .iter()
                .filter_map(|pid| processes.get(pid)?.mib)
                .collect();
            tenant.has_sizes |= !sizes.is_empty();
            if tenant.has_sizes {
                used.insert(*token, sizes.iter().sum());
            } else {
                unknown_shares_mib += tenant.share_mib;
            }
        }
        let rest_mib = memory.used_mib.saturating_sub(used.values().sum());
        let listed_mib: u64 = self
            .outsiders
            .values()
            .filter_map(|process| process.mib)
            .sum();
        // An attempt that has not allocated yet must not hide an outsider, so what was known of those stands.
        let known_mib = self
            .outside_mib
            .min(rest_mib)
            .max(listed_mib + memory.reserved_mib);
        self.outside_mib = known_mib.max(rest_mib.saturating_sub(unknown_shares_mib));

        let lists_sizes = processes.values().any(|process| process.mib.is_some());
        if let Some((token, _)) = self.tenants.first_key_value()
            && self.tenants.len() == 1
            && used.is_empty()
            && !lists_sizes
            && !memory.is_unified
        {
            self.outside_mib = known_mib;
            used.insert(*token, rest_mib.saturating_sub(known_mib));
        }
        used
    }

    /// The memory of computations outside the pool, which keep a card from being given whole.
    fn competing_mib(&self) -> u64 {
        let memory = self.reading.memory;
        let sum = |computes: bool| -> u64 {
            self.outsiders
                .values()
                .filter(|it| it.computes == computes)
                .filter_map(|it| it.mib)
                .sum()
        };
        let graphics_mib = sum(false);
        let compute_mib = sum(true);
        let unlisted_mib = self
            .outside_mib
            .saturating_sub(memory.reserved_mib + graphics_mib + compute_mib);
        let is_unlisted_a_computation = self
            .outsiders
            .values()
            .any(|it| it.computes && it.mib.is_none())
            || self.idle_load >= COMPUTING_LOAD
            || unlisted_mib > BACKGROUND_MIB.max(memory.total_mib / 4);

        let mut competing_mib = compute_mib;
        if is_unlisted_a_computation && !memory.is_unified {
            competing_mib += unlisted_mib;
        }
        // Whatever draws with most of the card is no desktop, and leaves a unit no room.
        if graphics_mib > memory.total_mib / 4 * 3 {
            competing_mib += graphics_mib;
        }
        competing_mib
    }

    pub fn status(&self) -> GpuStatus {
        let computing = || self.outsiders.values().filter(|process| process.computes);
        // The MPS server holds an exclusive card's one context, and lets any number of clients use it.
        let has_mps_server =
            computing().any(|process| process.mib.is_some_and(|mib| mib < MPS_SERVER_MIB));
        let is_exclusive = self.mode == Mode::Exclusive && !has_mps_server;
        let unusable = match self.mode {
            Mode::Prohibited => {
                Some("is in the prohibited compute mode; `nvidia-smi -c DEFAULT` ends that")
            }
            _ if is_exclusive && computing().next().is_some() => {
                Some("takes one process at a time, and a process outside the pool has it")
            }
            _ => None,
        };
        GpuStatus {
            unusable: unusable.map(str::to_owned),
            is_exclusive,
            background_mib: self.outside_mib.saturating_sub(self.competing_mib()),
        }
    }
}

#[cfg(test)]
mod tests;
