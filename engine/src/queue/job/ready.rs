//! Keeps a job's counts and its queues of ready units up to date as its units change state.

use muster_proto::api::UnitState;
use muster_proto::plan::{Vram, When};

use super::{Job, UnitIndex, satisfies};

/// Ready units that any worker would treat alike, so that the scheduler looks only at the first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct ReadyClass {
    /// The units' resource request, as a position in the job's `shapes`.
    pub shape: u32,
    /// The first block of the units' matrix, if they have `vram: auto`. Each such matrix has a size of its own.
    #[serde(rename = "measured")]
    pub auto_vram_block: Option<u32>,
    /// The worker that has their bulky inputs, as a position in the job's `holders`.
    #[serde(rename = "near")]
    pub preferred_worker: Option<u16>,
    /// The only unit of the class, if that unit's history sets it apart from the others.
    #[serde(rename = "only")]
    pub single_unit: Option<UnitIndex>,
}

impl Job {
    pub(in crate::queue) fn class(&self, index: UnitIndex) -> ReadyClass {
        let unit = self.unit(index);
        let history = self.history(index);
        let (spec, shape) = &self.specs[unit.spec as usize];
        let has_history = history.has_lost_lease
            || history.avoided_worker.is_some()
            || history.retry_vram.is_some()
            || !history.failed_on.is_empty();
        ReadyClass {
            shape: *shape,
            auto_vram_block: (spec.ask.vram == Vram::Auto).then_some(self.block_of(index).matrix),
            preferred_worker: unit.preferred_worker,
            single_unit: has_history.then_some(index),
        }
    }

    /// The cell that `index` follows with `each`.
    pub(in crate::queue) fn leader(&self, index: UnitIndex) -> Option<UnitIndex> {
        let block = self.block_of(index);
        block.each.map(|leader_block| {
            UnitIndex(self.blocks[leader_block as usize].units.start + index.0 - block.units.start)
        })
    }

    pub(in crate::queue) fn needs_are_met(&self, index: UnitIndex) -> bool {
        let block = self.block_of(index);
        block.open_needs == 0
            && self.imports_are_met(index)
            && self
                .history(index)
                .awaited_follow_ups
                .iter()
                .all(|&it| self.blocks[it as usize].satisfies(block.source().when))
            && self
                .leader(index)
                .is_none_or(|leader| satisfies(self.unit(leader).state, block.source().when))
    }

    fn dequeue(&mut self, index: UnitIndex) {
        let class = self.class(index);
        if self
            .ready
            .get_mut(&class)
            .is_some_and(|units| units.remove(&index) && units.is_empty())
        {
            self.ready.remove(&class);
        }
        self.awaiting_reuse_check.remove(&index);
        self.draws.waiting.remove(&index);
    }

    /// Queues a unit if it can start. A unit that was cancelled and retried waits until its old
    /// attempt is gone.
    pub(super) fn enqueue(&mut self, index: UnitIndex) {
        let unit = self.unit(index);
        if unit.state != UnitState::Pending
            || !self.needs_are_met(index)
            || self.leases.contains_key(&index)
        {
            return;
        }
        if !self.is_drawn(index) {
            self.draws.waiting.insert(index);
            return;
        }
        if self.spec(index).reuse && !unit.is_reuse_checked {
            self.awaiting_reuse_check.insert(index);
            return;
        }
        let bulkiest = self
            .block_of(index)
            .needs
            .iter()
            .filter_map(|&needed| self.blocks[needed as usize].measured().bulkiest)
            .max();
        let preferred_worker = self
            .leader(index)
            .and_then(|leader| self.unit(leader).holder)
            .or(bulkiest.map(|(_, preferred_worker)| preferred_worker));
        self.unit_mut(index).preferred_worker = preferred_worker;
        self.unit_mut(index).ready_ms = self.updated.as_millisecond();
        self.ready
            .entry(self.class(index))
            .or_default()
            .insert(index);
    }

    pub(super) fn requeue(&mut self, index: UnitIndex) {
        self.dequeue(index);
        self.enqueue(index);
    }

    /// Changes a unit and updates the counts and queues. `edit` may alter anything about the unit,
    /// which ends in `state`. Changes of a unit's state must go through here.
    pub(super) fn update_unit(
        &mut self,
        index: UnitIndex,
        state: UnitState,
        edit: impl FnOnce(&mut Job),
    ) {
        let before = self.unit(index).state;
        self.dequeue(index);
        let shape = self.class(index).shape as usize;
        self.shapes[shape].pending -= u32::from(before == UnitState::Pending);
        edit(self);
        self.unit_mut(index).state = state;
        let shape = self.class(index).shape as usize;
        self.shapes[shape].pending += u32::from(state == UnitState::Pending);
        self.enqueue(index);
        if before != state {
            self.recount(index, before, state);
        }
    }

    fn recount(&mut self, index: UnitIndex, before: UnitState, after: UnitState) {
        let block_index = self.unit(index).block as usize;
        let satisfied = |job: &Job| {
            [When::Done, When::Finished].map(|when| job.blocks[block_index].satisfies(when))
        };
        let satisfied_before = satisfied(self);
        for counts in [&mut self.counts, &mut self.blocks[block_index].counts] {
            counts[before] -= 1;
            counts[after] += 1;
        }
        if let Some(counts) = self.blocks[block_index]
            .source()
            .spec
            .group
            .as_ref()
            .and_then(|group| self.groups.get_mut(group))
        {
            counts[before] -= 1;
            counts[after] += 1;
        }
        let is_open = |state| {
            u32::from(
                self.is_steered(index) && matches!(state, UnitState::Pending | UnitState::Running),
            )
        };
        let was_open = is_open(before);
        let now_open = is_open(after);
        self.steered_open = self.steered_open + now_open - was_open;
        self.steered_ends += u64::from(was_open > now_open);
        self.steered_ends += u64::from(self.is_searched(index) && !self.is_unfinished(index));
        let cell = index.0 - self.blocks[block_index].units.start;
        for follower in self.blocks[block_index].followers.clone() {
            self.requeue(UnitIndex(self.blocks[follower as usize].units.start + cell));
        }
        let satisfied_now = satisfied(self);
        if satisfied_before == satisfied_now {
            return;
        }
        for cell in self.blocks[block_index].waiting_cells.clone() {
            self.requeue(cell);
        }
        for dependant in self.blocks[block_index].dependants.clone() {
            let block = &mut self.blocks[dependant as usize];
            let when = usize::from(block.source().when == When::Finished);
            let open_before = block.open_needs;
            block.open_needs = block.open_needs + u32::from(satisfied_before[when])
                - u32::from(satisfied_now[when]);
            if (open_before == 0) != (block.open_needs == 0) {
                for unit in block.unit_indexes() {
                    self.requeue(unit);
                }
            }
        }
    }
}
