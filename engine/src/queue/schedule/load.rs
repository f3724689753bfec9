//! Computes how much of a worker's resources its leases use, and how much a ready unit would need. That includes
//! the GPU memory of a unit with `vram: auto`.

use std::collections::BTreeSet;

use muster_proto::ledger::RetryVram;
use muster_proto::machine::Gpu;
use muster_proto::plan::Vram;
use muster_proto::{Token, WorkerName, limits};

use super::fit::{Card, Demand, GpuBudget, Load, Placement};
use crate::queue::{Job, Queue, UnitIndex};

/// Adds a safety margin to a measured peak: a fifth, for cells that differ a little and for peaks
/// between samples, and a fixed part for what a small process's allocator may add at once.
fn with_margin(peak_mib: u64) -> u64 {
    peak_mib + peak_mib / 5 + 256
}

impl Queue {
    /// Returns the peak GPU memory of a block's cells, once one has finished or its use has stopped
    /// growing.
    pub(in crate::queue) fn measured_peak(&self, job: &Job, index: UnitIndex) -> Option<u64> {
        let block = job.matrix_of(index);
        let siblings = job.parts(block).flat_map(|part| {
            job.leases
                .range(UnitIndex(part.units.start)..UnitIndex(part.units.end))
        });
        let live =
            siblings.filter_map(|(_, leased)| self.tracked_leases.get(&leased.lease.token)?.vram);
        let is_measured =
            block.measured().peak_vram_mib.is_some() || live.clone().any(|vram| vram.steady);
        live.map(|vram| vram.peak_mib)
            .chain(block.measured().peak_vram_mib)
            .max()
            .filter(|_| is_measured)
    }

    fn share_mib(&self, job: &Job, index: UnitIndex, vram: Vram) -> Option<u64> {
        let share = match vram {
            Vram::Whole => None,
            Vram::Mib(size) => Some(size),
            Vram::Auto => self.measured_peak(job, index).map(with_margin),
        };
        match job.history(index).retry_vram {
            Some(RetryVram::WholeGpu) => None,
            Some(RetryVram::Mib(size)) => share.max(Some(size)).filter(|_| vram != Vram::Whole),
            None => share,
        }
    }

    pub(in crate::queue) fn demand<'a>(&self, job: &'a Job, index: UnitIndex) -> Demand<'a> {
        let ask = &job.spec(index).ask;
        // The last try runs alone, so that a unit which kills its worker takes no neighbour with it.
        let alone = job.history(index).expiries + 1 >= limits::EXPIRIES;
        let measured = (ask.vram == Vram::Auto)
            .then(|| self.measured_peak(job, index))
            .flatten();
        let least_mib = measured.unwrap_or(0).max(job.history(index).outgrown_mib);
        Demand {
            ask,
            share_mib: self.share_mib(job, index, ask.vram),
            least_mib,
            alone,
        }
    }

    /// Returns the resources that a lease takes now. A unit that uses more than its share is
    /// counted at what it uses. One that was given a whole card to be measured on shrinks to its
    /// share once that is known.
    pub(super) fn placement_of(&self, token: Token) -> Placement {
        let (tracked, leased) = self.leased(token);
        let lease = leased.node(tracked.rank);
        let ask = &leased.spec.ask;
        let machine = &self.state.pool.workers[&lease.worker].machine;
        let share_mib = match (lease.vram_mib, ask.vram) {
            (None, Vram::Auto) => {
                self.share_mib(self.loaded(tracked.job), tracked.unit, Vram::Auto)
            }
            (share, _) => share,
        };
        Placement {
            cpus: if lease.alone { machine.slots } else { ask.cpus },
            memory_mib: ask.memory_mib,
            cards: lease
                .gpus
                .iter()
                .filter_map(|uuid| machine.gpus.iter().position(|gpu| gpu.uuid == *uuid))
                .collect(),
            vram_mib: share_mib
                .map(|share| share.max(tracked.vram.map_or(0, |vram| vram.peak_mib))),
        }
    }

    /// Returns the load of processes outside the pool, and of the leases granted after event `since`.
    /// With 0 that is every lease, and with `u64::MAX` none.
    pub(in crate::queue) fn load_of(&self, worker: &WorkerName, since: u64) -> Load {
        let presence = &self.presence[worker];
        let gpus = &self.state.pool.workers[worker].machine.gpus;
        let empty_card = |gpu: &Gpu| {
            let status = presence.gpu_status.get(&gpu.uuid);
            Card {
                external_mib: presence.external_mib.get(&gpu.uuid).copied().unwrap_or(0),
                background_mib: status.map_or(0, |it| it.background_mib),
                is_exclusive: status.is_some_and(|it| it.is_exclusive),
                ..Card::default()
            }
        };
        let mut load = Load {
            cards: gpus.iter().map(empty_card).collect(),
            ..Load::default()
        };
        for &token in presence
            .leases
            .iter()
            .filter(|&&token| self.lease_record(token).seq > since)
        {
            load.add(&self.placement_of(token));
        }
        load
    }

    /// Returns the cards of `worker` that a unit may take. `max_gpus` counts cards, however many
    /// units share each.
    pub(in crate::queue) fn gpu_budget(
        &self,
        job: &Job,
        index: UnitIndex,
        worker: &WorkerName,
    ) -> GpuBudget {
        let withheld = self.withheld_cards(worker, job, index);
        let Some(cap) = job.plan.max_gpus else {
            return GpuBudget {
                withheld,
                ..GpuBudget::UNLIMITED
            };
        };
        let leases = job.leases.values().flat_map(|leased| leased.lease.nodes());
        let used: BTreeSet<_> = leases
            .flat_map(|lease| lease.gpus.iter().map(|uuid| (&lease.worker, uuid)))
            .collect();
        let gpus = &self.state.pool.workers[worker].machine.gpus;
        GpuBudget {
            withheld,
            new_cards: (cap as usize).saturating_sub(used.len()),
            own_cards: (0..gpus.len())
                .filter(|&position| used.contains(&(worker, &gpus[position].uuid)))
                .collect(),
        }
    }
}
