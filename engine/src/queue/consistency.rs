//! A consistency check for tests, which recomputes what the queue tracks incrementally and compares
//! the two.

use std::collections::BTreeSet;

use muster_proto::Token;
use muster_proto::api::{Counts, UnitState};
use muster_proto::machine::Gpu;

use super::job::StopCause;
use super::{Job, Queue};

fn ensure(holds: bool, what: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(what()) }
}

impl Queue {
    /// Checks the queue's counts, leases, locks and resource limits, and describes the first
    /// inconsistency.
    pub fn check_consistency(&self) -> Result<(), String> {
        for job in self.state.jobs.values() {
            job.check_consistency()
                .map_err(|what| format!("{}: {what}", job.id))?;
        }
        let leases = || {
            self.state
                .jobs
                .values()
                .flat_map(|job| job.leases.values())
                .flat_map(|leased| leased.lease.nodes())
        };
        let tokens: BTreeSet<_> = leases().map(|lease| lease.token).collect();
        ensure(tokens.iter().eq(self.tracked_leases.keys()), || {
            "the watched leases are not the leases".to_owned()
        })?;
        ensure(self.accounts_match_leases(), || {
            "people are not charged for what their leases hold".to_owned()
        })?;
        ensure(self.job_lists_are_whole(), || {
            "a list of jobs lacks one".to_owned()
        })?;
        let mut locks = BTreeSet::new();
        let mut held = tokens
            .iter()
            .filter(|&&token| self.rank_of(token) == 0)
            .flat_map(|&token| &self.lease_record(token).spec.locks);
        ensure(held.all(|lock| locks.insert(lock)), || {
            "a lock is held twice".to_owned()
        })?;
        for (name, worker) in &self.state.pool.workers {
            let own = || leases().filter(|lease| lease.worker == *name);
            let tokens: BTreeSet<_> = own().map(|lease| lease.token).collect();
            ensure(tokens == self.presence[name].leases, || {
                format!("{name} is not known to hold its leases")
            })?;
            let asks = tokens
                .iter()
                .map(|&token| self.lease_record(token))
                .filter(|it| !it.lease.ahead && !it.lease.reinstated)
                .map(|it| &it.spec.ask);
            let cpus: u32 = asks.clone().map(|ask| ask.cpus).sum();
            let memory: u64 = asks.map(|ask| ask.memory_mib).sum();
            ensure(
                cpus <= worker.machine.slots && memory <= worker.machine.memory_mib,
                || format!("{name} is overbooked"),
            )?;
            ensure(
                own().filter(|lease| !lease.reinstated).count() <= 1
                    || own().all(|lease| !lease.alone),
                || format!("a last try on {name} has company"),
            )?;
            self.check_gpus(&worker.machine.gpus, &tokens)?;
        }
        Ok(())
    }

    /// Checks that the leases `tokens` of one worker overbook none of its GPUs.
    fn check_gpus(&self, gpus: &[Gpu], tokens: &BTreeSet<Token>) -> Result<(), String> {
        for gpu in gpus {
            let on_card: Vec<_> = tokens
                .iter()
                .map(|&it| (self.lease_of(it), &self.lease_record(it).spec))
                .filter(|(lease, _)| lease.gpus.contains(&gpu.uuid) && !lease.reinstated)
                .collect();
            let promised: u64 = on_card.iter().filter_map(|(lease, _)| lease.vram_mib).sum();
            let is_whole = on_card
                .iter()
                .any(|(_, spec)| spec.ask.vram == muster_proto::plan::Vram::Whole);
            ensure(
                promised <= gpu.memory_mib && (on_card.len() == 1 || !is_whole),
                || format!("{} is overbooked", gpu.uuid),
            )?;
        }
        Ok(())
    }
}

impl Job {
    fn check_consistency(&self) -> Result<(), String> {
        self.check_counts()?;
        self.check_queues()?;
        self.check_caps()
    }

    fn check_counts(&self) -> Result<(), String> {
        let slots = self.leases.values().map(|it| it.slots()).sum();
        let gpus = self.leases.values().map(|it| it.gpus()).sum();
        ensure(
            (self.leased_slots, self.leased_gpus) == (slots, gpus),
            || "it miscounts what its leases hold".to_owned(),
        )?;
        let mut counts = Counts::default();
        for block in &self.blocks {
            let mut own = Counts::default();
            for state in block.unit_indexes().map(|index| self.unit_state(index)) {
                own[state] += 1;
                counts[state] += 1;
            }
            let open = block
                .needs
                .iter()
                .filter(|&&needed| !self.blocks[needed as usize].satisfies(block.source().when));
            ensure(
                own == block.counts && open.count() == block.open_needs as usize,
                || format!("{} is miscounted", block.source().id),
            )?;
        }
        let pending: u32 = self.shapes.iter().map(|shape| shape.pending).sum();
        ensure(counts == self.counts && pending == counts.pending, || {
            "its units are miscounted".to_owned()
        })?;

        Ok(())
    }

    fn check_queues(&self) -> Result<(), String> {
        let mut waiting = 0;
        for index in self.unit_indexes() {
            let state = self.unit_state(index);
            let leased = self.leases.get(&index);
            let runs = leased.is_some_and(|leased| leased.stop_cause != Some(StopCause::Cancelled));
            ensure(runs == (state == UnitState::Running), || {
                format!("{} is {state}, against its lease", self.unit_name(index))
            })?;
            let could_start = state == UnitState::Pending
                && leased.is_none()
                && self.needs_are_met(index)
                && self.is_drawn(index);
            let is_queued = self.awaiting_reuse_check.contains(&index)
                || self
                    .ready
                    .get(&self.class(index))
                    .is_some_and(|it| it.contains(&index));
            ensure(could_start == is_queued, || {
                format!("{} is queued wrongly", self.unit_name(index))
            })?;
            waiting += usize::from(is_queued);
        }
        let queued =
            self.awaiting_reuse_check.len() + self.ready.values().map(BTreeSet::len).sum::<usize>();
        ensure(
            queued == waiting && self.ready.values().all(|units| !units.is_empty()),
            || "its queues hold strays".to_owned(),
        )?;
        Ok(())
    }

    fn check_caps(&self) -> Result<(), String> {
        // A reinstated attempt has been running all along, whatever was granted in its place.
        let granted = || self.leases.values().filter(|it| !it.lease.reinstated);
        let cards: BTreeSet<_> = granted()
            .flat_map(|it| it.lease.nodes())
            .flat_map(|it| it.gpus.iter().map(|uuid| (&it.worker, uuid)))
            .collect();
        let is_within = |cap: Option<u32>, used: usize| cap.is_none_or(|cap| used <= cap as usize);
        ensure(
            is_within(self.plan.max_parallel, granted().count())
                && is_within(self.plan.max_gpus, cards.len()),
            || "it is over a cap".to_owned(),
        )
    }
}
