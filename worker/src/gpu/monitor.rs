//! Samples the GPUs: what each attempt uses, and what is used outside the pool.
//!
//! NVML gives memory by process id. In a container those can be the host's ids, and then nothing can
//! be attributed: an attempt is measured only while it is alone on its card, as the growth of the
//! card's use, and otherwise taken to use its share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use muster_proto::Token;
use muster_proto::receipt::GpuUse;
use muster_proto::wire::{GpuReading, Grant, LiveVram};
use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use tokio::sync::Notify;

use super::Found;
use crate::locks::lock;
use crate::os;

const WHILE_BUSY: Duration = Duration::from_millis(100);
/// Of an idle worker's samples, one in this many is taken.
const IDLE_RATIO: u32 = 10;
/// A peak is steady once the card has computed for this long without it growing. Time at no load
/// does not count, because a unit that loads its data has not yet allocated for training.
const STEADY_AFTER: Duration = Duration::from_secs(4);
/// A smaller change of outsiders' memory waits for the next heartbeat.
const NOTABLE_MIB: u64 = 256;

struct Reading {
    used_mib: u64,
    processes: BTreeMap<u32, u64>,
    utilisation: Option<u32>,
    energy_mj: Option<u64>,
}

fn read(device: &Device<'_>) -> Result<Reading, NvmlError> {
    let memory = device.memory_info()?;
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    let processes =
        lists.into_iter().flatten().flatten().filter_map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some((process.pid, bytes >> 20)),
            UsedGpuMemory::Unavailable => None,
        });
    Ok(Reading {
        // With what the driver reserves, which no unit can have either.
        used_mib: memory.total.saturating_sub(memory.free) >> 20,
        processes: processes.collect(),
        utilisation: device.utilization_rates().ok().map(|rates| rates.gpu),
        energy_mj: device.total_energy_consumption().ok(),
    })
}

/// One attempt on one card.
#[derive(Default)]
struct Tenant {
    keeper: u32,
    share_mib: u64,
    /// Its processes that NVML has listed.
    pids: BTreeSet<u32>,
    peak_mib: u64,
    level_for: Duration,
    steady: bool,
    /// The sum of the samples, and their number.
    utilisation: (u64, u64),
    energy_mj: Option<f64>,
    shared: bool,
}

#[derive(Default)]
struct Watched {
    tenants: HashMap<Token, Tenant>,
    outside_mib: u64,
    /// What the coordinator was last told of that.
    reported_mib: u64,
    listed: BTreeSet<u32>,
    energy_mj: Option<u64>,
    sampled: Option<Instant>,
    lost: Option<String>,
    reading: Option<GpuReading>,
}

impl Watched {
    /// Returns whether the coordinator should hear of it now.
    fn take(&mut self, reading: &Reading) -> bool {
        let mut used: HashMap<Token, u64> = HashMap::new();
        let mut strangers_mib = 0;
        for (&pid, &size) in &reading.processes {
            let line: Vec<u32> =
                std::iter::successors(os::parent(pid), |&pid| os::parent(pid)).take(64).collect();
            match self.tenants.iter_mut().find(|(_, it)| it.pids.contains(&pid) || line.contains(&it.keeper))
            {
                Some((token, tenant)) => {
                    tenant.pids.insert(pid);
                    *used.entry(*token).or_default() += size;
                }
                None if !line.is_empty() => strangers_mib += size,
                None => {}
            }
        }
        let rest = reading.used_mib.saturating_sub(used.values().sum());
        let unseen: Vec<u64> =
            self.tenants.values().filter(|it| it.pids.is_empty()).map(|it| it.share_mib).collect();
        // An attempt that has not allocated yet must not hide an outsider, so what was known of those stands.
        self.outside_mib =
            rest.saturating_sub(unseen.iter().sum()).max(self.outside_mib.min(rest)).max(strangers_mib);
        if let ([(token, _)], [_]) = (&self.tenants.iter().collect::<Vec<_>>()[..], &unseen[..]) {
            // Where NVML's ids are ours, memory that no process of the attempt has is not the attempt's.
            let is_foreign = reading.processes.is_empty()
                || reading.processes.keys().any(|&pid| os::parent(pid).is_none());
            used.insert(**token, if is_foreign { rest.saturating_sub(self.outside_mib) } else { 0 });
        }
        self.listed = reading.processes.keys().copied().collect();
        self.reading = Some(GpuReading { used_mib: reading.used_mib, utilisation: reading.utilisation });

        let spent = reading.energy_mj.zip(std::mem::replace(&mut self.energy_mj, reading.energy_mj));
        let energy_each =
            spent.map(|(now, before)| now.saturating_sub(before) as f64 / self.tenants.len().max(1) as f64);
        let elapsed = self.sampled.replace(Instant::now()).map_or(Duration::ZERO, |before| before.elapsed());
        let mut is_notable = self.outside_mib.abs_diff(self.reported_mib) >= NOTABLE_MIB;
        for (token, tenant) in &mut self.tenants {
            is_notable |= tenant.take(used.get(token).copied().unwrap_or(0), reading.utilisation, elapsed);
            tenant.energy_mj =
                energy_each.map(|more| more + tenant.energy_mj.unwrap_or(0.0)).or(tenant.energy_mj);
        }
        is_notable
    }
}

impl Tenant {
    /// Returns whether its peak has just become steady, or has grown past what was believed of it.
    fn take(&mut self, used_mib: u64, utilisation: Option<u32>, elapsed: Duration) -> bool {
        let has_grown = used_mib > self.peak_mib + self.peak_mib / 50;
        self.peak_mib = self.peak_mib.max(used_mib);
        self.level_for = match utilisation {
            _ if has_grown || self.peak_mib == 0 => Duration::ZERO,
            Some(0) => self.level_for,
            Some(_) => self.level_for + elapsed,
            // A MIG slice reports no load, so more time must do instead.
            None => self.level_for + elapsed / 8,
        };
        if let Some(percent) = utilisation {
            self.utilisation = (self.utilisation.0 + u64::from(percent), self.utilisation.1 + 1);
        }
        let was_steady = self.steady;
        self.steady |= self.level_for >= STEADY_AFTER;
        self.steady != was_steady || (has_grown && (self.steady || self.peak_mib > self.share_mib))
    }
}

pub struct Monitor {
    pub found: Found,
    /// In the order of the cards.
    watched: Vec<Mutex<Watched>>,
    wake: Arc<Notify>,
}

impl Monitor {
    pub fn start(found: Found, wake: Arc<Notify>) -> std::io::Result<Arc<Monitor>> {
        let monitor = Arc::new(Monitor {
            watched: found.cards.iter().map(|_| Mutex::default()).collect(),
            found,
            wake,
        });
        (0..monitor.watched.len()).for_each(|at| monitor.sample(at));
        if monitor.found.cards.iter().any(|card| card.address.is_some()) {
            let sampler = monitor.clone();
            std::thread::Builder::new().name("gpus".to_owned()).spawn(move || {
                for round in (0..IDLE_RATIO).cycle() {
                    std::thread::sleep(WHILE_BUSY);
                    let is_due = |at: &usize| round == 0 || !lock(&sampler.watched[*at]).tenants.is_empty();
                    (0..sampler.watched.len()).filter(is_due).for_each(|at| sampler.sample(at));
                }
            })?;
        }
        Ok(monitor)
    }

    /// NVML is asked outside the lock, so that a card which hangs does not stop the heartbeats.
    fn sample(&self, at: usize) {
        let (card, asked) = (&self.found.cards[at], Instant::now());
        let Some(reading) = self.found.device(card).map(|device| read(&device?)) else { return };
        let mut watched = lock(&self.watched[at]);
        let is_notable = match reading {
            _ if watched.sampled.is_some_and(|newer| newer > asked) => false,
            Ok(reading) => {
                if watched.lost.take().is_some() {
                    watched.outside_mib = 0;
                }
                watched.take(&reading)
            }
            // Counted as full, so that nothing more is granted on it.
            Err(error) => {
                (watched.outside_mib, watched.reading) = (card.gpu.memory_mib, None);
                watched.lost.replace(format!("the GPU {} does not answer: {error}", card.gpu.uuid)).is_none()
            }
        };
        if is_notable {
            self.wake.notify_one();
        }
    }

    pub fn outside_mib(&self) -> BTreeMap<String, u64> {
        let report = |watched: &Mutex<Watched>| {
            let mut watched = lock(watched);
            watched.reported_mib = watched.outside_mib;
            watched.outside_mib
        };
        self.found
            .cards
            .iter()
            .map(|card| card.gpu.uuid.clone())
            .zip(self.watched.iter().map(report))
            .collect()
    }

    pub fn readings(&self) -> BTreeMap<String, GpuReading> {
        let cards = self.found.cards.iter().zip(&self.watched);
        cards.filter_map(|(card, watched)| Some((card.gpu.uuid.clone(), lock(watched).reading?))).collect()
    }

    pub fn live(&self, token: Token) -> Option<LiveVram> {
        let of = |watched| {
            lock::<Watched>(watched)
                .tenants
                .get(&token)
                .map(|it| LiveVram { peak_mib: it.peak_mib, steady: it.steady })
        };
        self.watched.iter().filter_map(of).filter(|vram| vram.peak_mib > 0).max_by_key(|vram| vram.peak_mib)
    }

    fn cards_of<'a>(&'a self, grant: &'a Grant) -> impl Iterator<Item = usize> + 'a {
        grant.gpus.iter().filter_map(|uuid| self.found.cards.iter().position(|card| card.gpu.uuid == *uuid))
    }

    /// From now on, processes below `keeper` are this attempt's.
    pub fn begin(&self, grant: &Grant, keeper: u32) {
        for at in self.cards_of(grant) {
            self.sample(at);
            let share_mib = grant.vram_mib.unwrap_or(self.found.cards[at].gpu.memory_mib);
            let tenants = &mut lock(&self.watched[at]).tenants;
            tenants.insert(grant.token, Tenant { keeper, share_mib, ..Tenant::default() });
            if tenants.len() > 1 {
                tenants.values_mut().for_each(|tenant| tenant.shared = true);
            }
        }
    }

    /// What the attempt used, and the fault of any card that was lost. Its processes have been
    /// reaped; this also waits a little for the driver to let go of their memory.
    pub fn end(&self, grant: &Grant) -> (Vec<GpuUse>, Option<String>) {
        let (mut uses, mut fault) = (Vec::new(), None);
        for at in self.cards_of(grant) {
            for _ in 0..100 {
                self.sample(at);
                let watched = lock(&self.watched[at]);
                if watched.lost.is_some()
                    || watched.tenants.get(&grant.token).is_none_or(|it| it.pids.is_disjoint(&watched.listed))
                {
                    break;
                }
                drop(watched);
                std::thread::sleep(Duration::from_millis(50));
            }
            let (mut watched, gpu) = (lock(&self.watched[at]), &self.found.cards[at].gpu);
            let tenant = watched.tenants.remove(&grant.token).unwrap_or_default();
            let (sum, samples) = tenant.utilisation;
            fault = fault.or(watched.lost.clone());
            uses.push(GpuUse {
                uuid: gpu.uuid.clone(),
                model: gpu.name.clone(),
                driver: self.found.driver.clone(),
                peak_vram_mib: Some(tenant.peak_mib).filter(|&peak| peak > 0),
                utilisation: (samples > 0).then(|| (sum as f64 / samples as f64 * 10.0).round() / 10.0),
                energy_joules: tenant.energy_mj.map(|energy| energy.round() / 1000.0),
                shared: tenant.shared,
            });
        }
        (uses, fault)
    }
}
