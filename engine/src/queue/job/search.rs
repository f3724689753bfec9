//! Applies the moves of a [search](crate::search) to its job, and says when the next is due.
//!
//! A cell that has no values yet is pending, but is never ready. The search stays one draw ahead of
//! the pool: the next cell is drawn when no drawn cell is left waiting for a worker. So it grows
//! into whatever room the scheduler gives it, and each draw knows nearly all results before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_proto::api::UnitState;
use muster_proto::plan::{Cells, Params};
use muster_proto::search::{SearchMove, Skip};
use serde::{Deserialize, Serialize};

use super::{Block, Job, UnitIndex};
use crate::queue::InconsistentLedger;

/// Without `max_parallel`, this share of a search's cells runs at once, so that most draws have
/// results to go by however large the pool is.
const ROUNDS: u32 = 4;
/// A small search may still run this many at once. Its first draws are random anyway.
const LEAST_AT_ONCE: u32 = 4;

/// What a job knows of the cells that had no values in its plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Draws {
    undrawn: BTreeSet<UnitIndex>,
    /// Those of `undrawn` that would be ready if they had values.
    pub waiting: BTreeSet<UnitIndex>,
    params: BTreeMap<UnitIndex, Params>,
}

impl Job {
    fn block_named(&self, id: &str) -> Option<&Block> {
        Some(&self.blocks[*self.blocks_by_id.get(id)? as usize])
    }

    /// Whether a unit is a cell of the searched matrix or of its confirmation.
    pub(super) fn is_searched(&self, index: UnitIndex) -> bool {
        self.plan.search.as_ref().is_some_and(|search| {
            let id = &self.block_of(index).source().id;
            *id == search.unit || search.confirm.as_ref().is_some_and(|it| it.unit == *id)
        })
    }

    pub(super) fn find_undrawn_cells(&mut self) {
        let is_blank =
            |&index: &UnitIndex| self.is_searched(index) && self.params(index).is_empty();
        self.draws.undrawn = self.unit_indexes().filter(is_blank).collect();
    }

    /// Whether a unit has its values. Only a cell of a search can lack them.
    pub fn is_drawn(&self, index: UnitIndex) -> bool {
        !self.draws.undrawn.contains(&index)
    }

    /// Whether a search has skipped a unit without running it.
    pub fn is_unwanted(&self, index: UnitIndex) -> bool {
        self.unit_state(index) == UnitState::Skipped && self.unit(index).receipt.is_none()
    }

    /// The values that were drawn for a cell, or for the cell that it follows with `each`.
    pub(super) fn drawn_params(&self, index: UnitIndex) -> Option<&Params> {
        self.plan.search.as_ref()?;
        let first = std::iter::successors(Some(index), |&index| self.leader(index)).last()?;
        self.draws.params.get(&first)
    }

    /// The cells of a block's own matrix, with the values that have been drawn so far.
    pub(super) fn cells_with_draws(&self, block: &Block) -> Option<Arc<Cells>> {
        let mut cells = block.source().cells.clone()?;
        let range = UnitIndex(block.units.start)..UnitIndex(block.units.end);
        for (index, params) in self.draws.params.range(range) {
            // A matrix with undrawn cells is stored as one axis.
            if let [axis] = &mut Arc::make_mut(&mut cells).axes[..] {
                let row = axis.keys.iter().map(|key| params.get(key).cloned());
                axis.rows[(index.0 - block.units.start) as usize] = row.collect();
            }
        }
        Some(cells)
    }

    fn waiting_for_draw(&self, block: &Block) -> impl Iterator<Item = UnitIndex> {
        let range = UnitIndex(block.units.start)..UnitIndex(block.units.end);
        self.draws.waiting.range(range).copied()
    }

    /// The cell that the search should draw now, if the pool could use another.
    pub fn next_cell_to_draw(&self) -> Option<UnitIndex> {
        let block = self.block_named(&self.plan.search.as_ref()?.unit)?;
        let by_default = (block.units.len() as u32).div_ceil(ROUNDS);
        let at_once = self
            .plan
            .max_parallel
            .unwrap_or(by_default.max(LEAST_AT_ONCE));
        let none_is_queued = self.waiting_for_draw(block).count() == block.counts.pending as usize;
        let has_room = none_is_queued && block.counts.running < at_once;
        self.waiting_for_draw(block).next().filter(|_| has_room)
    }

    /// Whether the search is over, and runs that confirm its leaders wait for their values.
    pub fn awaits_confirmation(&self) -> bool {
        let is_awaited = || {
            let search = self.plan.search.as_ref()?;
            let searched = self.block_named(&search.unit)?.counts;
            let confirming = self.block_named(&search.confirm.as_ref()?.unit)?;
            self.waiting_for_draw(confirming).next()?;
            Some(searched.pending + searched.running == 0)
        };
        is_awaited().unwrap_or(false)
    }

    pub(super) fn has_cell_to_draw(&self) -> bool {
        self.next_cell_to_draw().is_some() || self.awaits_confirmation()
    }

    /// Whether the search has yet to see a result that may reach its target. Nothing starts meanwhile.
    pub(in crate::queue) fn awaits_target_check(&self) -> bool {
        let search = self.plan.search.as_ref();
        search.is_some_and(|search| search.target.is_some()) && self.has_unseen_ends()
    }

    /// The last step at which `stop_early` compared a cell, and the cell's value there.
    pub fn last_rung(&self, index: UnitIndex) -> Option<(u64, f64)> {
        let mut rungs = self.block_of(index).measured().rungs.iter().rev();
        rungs.find_map(|(&step, values)| Some((step, values.get(&index)?.0)))
    }

    pub(super) fn apply_search_move(
        &mut self,
        made: &SearchMove,
    ) -> Result<(), InconsistentLedger> {
        for draw in &made.draws {
            let index = self.unit_named(&draw.unit)?;
            self.update_unit(index, self.unit_state(index), |job| {
                job.draws.undrawn.remove(&index);
                job.draws.params.insert(index, draw.params.clone());
            });
        }
        for skip in &made.skips {
            self.apply_skip(skip)?;
        }
        if !made.skips.is_empty() {
            self.skip_followers_of_unwanted();
        }
        Ok(())
    }

    fn apply_skip(&mut self, skip: &Skip) -> Result<(), InconsistentLedger> {
        let cells = self.select(&skip.unit);
        for index in cells.map_err(|refusal| InconsistentLedger(refusal.message))? {
            if skip.with_drawn || !self.is_drawn(index) {
                self.skip_if_unstarted(index, format!("not run: {}", skip.reason));
            }
        }
        Ok(())
    }

    fn skip_if_unstarted(&mut self, index: UnitIndex, reason: String) {
        let is_idle = matches!(
            self.unit_state(index),
            UnitState::Pending | UnitState::Cancelled
        );
        if is_idle && self.attempts(index) == 0 {
            self.update_unit(index, UnitState::Skipped, |job| {
                job.history_mut(index).reason = Some(reason);
            });
        }
    }

    /// Skips the cells that follow, with `each`, a cell that the search has skipped.
    pub(super) fn skip_followers_of_unwanted(&mut self) {
        if self.plan.search.is_none() {
            return;
        }
        for index in self.unit_indexes() {
            let mut leaders = std::iter::successors(self.leader(index), |&it| self.leader(it));
            if let Some(unwanted) = leaders.find(|&leader| self.is_unwanted(leader)) {
                let reason = self.history(unwanted).reason.clone();
                self.skip_if_unstarted(index, reason.unwrap_or_default());
            }
        }
    }
}
