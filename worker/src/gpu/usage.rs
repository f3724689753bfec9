//! Divides what is used of one card among the attempts on it, and those outside the pool.
//!
//! NVML gives memory by process id, and an attempt's processes are those below its keeper. That fails
//! in two ways. In a container the ids can be the host's, and some drivers list no processes or no
//! sizes. In both cases an attempt is measured only if it starts alone on its card: it is then given the
//! processes that appear, or else the growth of the card's use. Otherwise it is taken to use its share.

mod attempt;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use muster_proto::Token;
use muster_proto::wire::{GpuReading, GpuStatus, LiveVram};

pub use attempt::{AttemptUsage, Measurements};

use super::nvml::{Mode, Process, Reading};
use crate::os;

/// NVML's load is a mean over up to a second, so it still shows an attempt that has just ended.
const LOAD_AVERAGED_OVER: Duration = Duration::from_millis(1_500);
/// A desktop causes less load than this, in percent.
const COMPUTING_LOAD: u32 = 15;
/// A desktop or a driver holds no more memory than this, or than a quarter of a large card.
const BACKGROUND_MIB: u64 = 4 << 10;
/// The MPS server holds a few tens of MiB, and a program's CUDA context holds hundreds.
const MPS_SERVER_MIB: u64 = 64;

/// The use of one card, divided among its attempts and the processes outside the pool.
#[derive(Default)]
pub struct CardUsage {
    attempts: BTreeMap<Token, AttemptUsage>,
    /// The listed processes that belong to no attempt.
    external_processes: BTreeMap<u32, Process>,
    /// The memory that is in use and belongs to no attempt.
    pub external_mib: u64,
    /// The card's load when it last had no attempt.
    idle_load: u32,
    last_attempt_ended: Option<Instant>,
    last_read: Option<Instant>,
    reading: Reading,
    mode: Mode,
    /// The card's energy counter at the last reading that had it.
    energy_mj: Option<u64>,
}

impl CardUsage {
    /// Returns the leases of the attempts on the card.
    pub fn tokens(&self) -> impl Iterator<Item = Token> {
        self.attempts.keys().copied()
    }

    /// Whether no attempt is on the card.
    pub fn is_idle(&self) -> bool {
        self.attempts.is_empty()
    }

    /// Whether cells wait for the peak of an attempt on this card.
    pub fn is_measuring(&self) -> bool {
        self.attempts
            .values()
            .any(|attempt| attempt.has_auto_vram && !attempt.measured.is_steady)
    }

    /// Whether the card's load may be somebody else's than that of the attempt which is measured.
    pub fn has_other_load(&self) -> bool {
        self.attempts.len() > 1 || !self.external_processes.is_empty() || self.idle_load > 0
    }

    /// Whether the next reading should say which processes cause the card's load.
    pub fn wants_active_processes(&self) -> bool {
        self.attempts.len() > 1 || (self.is_measuring() && self.has_other_load())
    }

    /// Starts to measure an attempt.
    pub fn add(&mut self, token: Token, attempt: AttemptUsage) {
        self.attempts.insert(token, attempt);
        if self.attempts.len() > 1 {
            for attempt in self.attempts.values_mut() {
                attempt.measured.is_shared = true;
            }
        }
    }

    /// Removes an attempt, and returns its measurements. Memory that the attempt has not given back
    /// counts as an outsider's from now on.
    pub fn remove(&mut self, token: Token, now: Instant) -> Option<Measurements> {
        let attempt = self.attempts.remove(&token)?;
        self.last_attempt_ended = Some(now);
        self.divide_memory();
        Some(attempt.measured)
    }

    /// Whether the driver still lists a process of this attempt.
    pub fn has_process_of(&self, token: Token) -> bool {
        let is_listed = |pid| self.reading.processes.contains_key(pid);
        self.attempts
            .get(&token)
            .is_some_and(|attempt| attempt.pids.iter().any(is_listed))
    }

    /// Returns what has been measured of an attempt so far.
    pub fn measured(&self, token: Token) -> Option<&Measurements> {
        Some(&self.attempts.get(&token)?.measured)
    }

    /// Returns an attempt's peak so far, once it has one.
    pub fn live(&self, token: Token) -> Option<LiveVram> {
        let attempt = self
            .attempts
            .get(&token)
            .filter(|attempt| attempt.measured.peak_mib > 0)?;
        Some(LiveVram {
            peak_mib: attempt.measured.peak_mib,
            steady: attempt.measured.is_steady,
        })
    }

    /// Returns what `muster workers` shows of the card, once the card has been read.
    pub fn last_reading(&self) -> Option<GpuReading> {
        let reading = &self.reading;
        self.last_read.map(|_| GpuReading {
            used_mib: reading.memory.used_mib,
            utilisation: reading.utilisation,
        })
    }

    /// Takes in a reading. Returns whether the coordinator should hear of an attempt's peak now.
    pub fn record(&mut self, reading: Reading, now: Instant) -> bool {
        let elapsed = self
            .last_read
            .replace(now)
            .map_or(Duration::ZERO, |before| now - before);
        self.mode = reading.mode.unwrap_or(self.mode);
        self.reading = reading;
        if self.is_idle()
            && self
                .last_attempt_ended
                .is_none_or(|left| now > left + LOAD_AVERAGED_OVER)
        {
            self.idle_load = self.reading.utilisation.unwrap_or(0);
        }
        self.divide_energy();
        let used = self.divide_memory();
        let other_load = self.has_other_load().then_some(self.idle_load);
        let computing = self.computing_attempts();
        let mut is_notable = false;
        for (token, attempt) in &mut self.attempts {
            let computed_for = time_computing(&self.reading, attempt, other_load, elapsed);
            is_notable |= attempt.measure(used.get(token).copied().unwrap_or(0), computed_for);
            if let Some(load) = self.reading.utilisation {
                attempt.measured.add_load(load, elapsed);
                attempt.measured.add_use(computing.contains(token), elapsed);
            }
        }
        is_notable
    }

    /// Returns the attempts that may be causing the card's load. An owner is called about the others, so where the
    /// load cannot be traced to attempts, all are taken to cause it.
    fn computing_attempts(&self) -> BTreeSet<Token> {
        let desktop_load = Some(self.idle_load).filter(|&load| load < COMPUTING_LOAD);
        if self.reading.utilisation.unwrap_or(0) <= desktop_load.unwrap_or(0) {
            return BTreeSet::new();
        }
        let listed = self.reading.processes.keys().copied();
        let suspects: Vec<u32> = match &self.reading.active {
            Some(active) if !active.is_empty() => active.iter().copied().collect(),
            _ => listed.collect(),
        };
        // A process that is no attempt's may still work for one, as the MPS server or a container does.
        let owner = |pid: &u32| {
            let mut attempts = self.attempts.iter();
            attempts.find_map(|(token, attempt)| attempt.pids.contains(pid).then_some(*token))
        };
        let owners: Option<BTreeSet<Token>> = suspects.iter().map(owner).collect();
        owners
            .filter(|owners| !owners.is_empty())
            .unwrap_or_else(|| self.tokens().collect())
    }

    /// Splits the energy since the last reading evenly among the attempts.
    fn divide_energy(&mut self) {
        let Some(total) = self.reading.energy_mj else {
            return;
        };
        let Some(before) = self.energy_mj.replace(total) else {
            return;
        };
        let each = total.saturating_sub(before) as f64 / self.attempts.len().max(1) as f64;
        for attempt in self.attempts.values_mut() {
            *attempt.measured.energy_mj.get_or_insert(0.0) += each;
        }
    }

    /// Decides whose each listed process is. One that could belong to several attempts is left undecided.
    fn assign_processes(&mut self) {
        let known_external = std::mem::take(&mut self.external_processes);
        let attempt_count = self.attempts.len();
        for (&pid, &process) in &self.reading.processes {
            if self
                .attempts
                .values()
                .any(|attempt| attempt.pids.contains(&pid))
            {
                continue;
            }
            let ancestors = os::containers::ancestors(pid);
            if let Some(owner) = self
                .attempts
                .values_mut()
                .find(|attempt| ancestors.contains(&attempt.keeper))
            {
                owner.pids.insert(pid);
                owner.has_own_ids = true;
                continue;
            }
            let is_visible = !ancestors.is_empty();
            let may_be_ours = self.attempts.values().any(|attempt| !attempt.has_own_ids);
            if is_visible || !may_be_ours || known_external.contains_key(&pid) {
                self.external_processes.insert(pid, process);
            } else if let Some(alone) = self
                .attempts
                .values_mut()
                .find(|attempt| attempt_count == 1 && !attempt.measured.is_shared)
            {
                alone.pids.insert(pid);
            }
        }
    }

    /// Sets `external_mib`, and gives the MiB of each attempt for which that is known.
    fn divide_memory(&mut self) -> BTreeMap<Token, u64> {
        self.assign_processes();
        let Reading {
            memory, processes, ..
        } = &self.reading;
        let mut used = BTreeMap::new();
        let mut unknown_shares_mib = 0;
        for (token, attempt) in &mut self.attempts {
            let sizes: Vec<u64> = attempt
                .pids
                .iter()
                .filter_map(|pid| processes.get(pid)?.mib)
                .collect();
            attempt.has_sizes |= !sizes.is_empty();
            if attempt.has_sizes {
                used.insert(*token, sizes.iter().sum());
            } else {
                unknown_shares_mib += attempt.share_mib;
            }
        }
        let rest_mib = memory.used_mib.saturating_sub(used.values().sum());
        let listed_mib: u64 = self
            .external_processes
            .values()
            .filter_map(|process| process.mib)
            .sum();
        // An attempt that has not allocated yet must not hide an outsider, so what was known of those stands.
        let known_mib = self
            .external_mib
            .min(rest_mib)
            .max(listed_mib + memory.reserved_mib);
        self.external_mib = known_mib.max(rest_mib.saturating_sub(unknown_shares_mib));

        let lists_sizes = processes.values().any(|process| process.mib.is_some());
        if let Some((token, _)) = self.attempts.first_key_value()
            && self.attempts.len() == 1
            && used.is_empty()
            && !lists_sizes
            && !memory.is_unified
        {
            self.external_mib = known_mib;
            used.insert(*token, rest_mib.saturating_sub(known_mib));
        }
        used
    }

    /// The memory of computations outside the pool, which keep a card from being given whole.
    fn competing_mib(&self) -> u64 {
        let memory = self.reading.memory;
        let sum = |computes: bool| -> u64 {
            self.external_processes
                .values()
                .filter(|process| process.computes == computes)
                .filter_map(|process| process.mib)
                .sum()
        };
        let graphics_mib = sum(false);
        let compute_mib = sum(true);
        let unlisted_mib = self
            .external_mib
            .saturating_sub(memory.reserved_mib + graphics_mib + compute_mib);
        let is_unlisted_a_computation = self
            .external_processes
            .values()
            .any(|process| process.computes && process.mib.is_none())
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

    /// Returns what the card's compute mode and the processes outside the pool mean for scheduling.
    pub fn status(&self) -> GpuStatus {
        let computing = || {
            self.external_processes
                .values()
                .filter(|process| process.computes)
        };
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
            background_mib: self.external_mib.saturating_sub(self.competing_mib()),
        }
    }
}

/// Returns how much of the time that has `elapsed` before `reading` the attempt is taken to have
/// computed. `other_load` is the card's idle load, if the load may be somebody else's.
fn time_computing(
    reading: &Reading,
    attempt: &AttemptUsage,
    other_load: Option<u32>,
    elapsed: Duration,
) -> Duration {
    let Some(load) = reading.utilisation else {
        // A MIG slice reports no load, so more time must do instead.
        return elapsed / 8;
    };
    let is_computing = match (other_load, &reading.active) {
        (None, _) => load > 0,
        (Some(_), Some(active)) if !attempt.pids.is_empty() => !active.is_disjoint(&attempt.pids),
        (Some(idle_load), _) => load >= idle_load + COMPUTING_LOAD,
    };
    if is_computing {
        elapsed
    } else {
        Duration::ZERO
    }
}

#[cfg(test)]
mod tests;
