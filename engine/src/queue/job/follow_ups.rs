//! Links follow-ups into a job's dependency graph. Whatever needed the unit that added them (their
//! emitter) also waits for them.

use std::collections::BTreeSet;

use super::{Job, UnitIndex};

impl Job {
    /// The cells that wait for this one unit, and not for its whole block.
    fn cells_after(&self, index: UnitIndex) -> Vec<UnitIndex> {
        let block = self.block_of(index);
        let cell = |&follower: &u32| {
            UnitIndex(self.blocks[follower as usize].units.start + index.0 - block.units.start)
        };
        block
            .followers
            .iter()
            .map(cell)
            .chain(block.waiting_cells.iter().copied())
            .collect()
    }

    /// Links in the blocks from `first` on, which `emitter` has just added.
    pub(super) fn link_follow_ups(&mut self, emitter: UnitIndex, first: u32) {
        let from = self.unit(emitter).block as usize;
        let new = first..self.blocks.len() as u32;
        let dependants: Vec<u32> = self.blocks[from]
            .dependants
            .iter()
            .copied()
            .filter(|&it| it < first)
            .collect();
        let cells: Vec<UnitIndex> = self
            .cells_after(emitter)
            .into_iter()
            .filter(|&it| self.unit(it).block < first)
            .collect();
        self.blocks[from].follow_ups.extend(new.clone());
        for block in &mut self.blocks[first as usize..] {
            block.emitter = Some(emitter);
            block.dependants.extend_from_slice(&dependants);
            block.waiting_cells.extend_from_slice(&cells);
            self.follow_ups += block.units.len() as u64;
        }
        for dependant in dependants {
            let block = &mut self.blocks[dependant as usize];
            block.needs.extend(new.clone());
            block.open_needs += new.len() as u32;
        }
        for cell in cells {
            self.histories
                .entry(cell)
                .or_default()
                .awaited_follow_ups
                .extend(new.clone());
        }
    }

    /// The first of `needs` that is, or waits for, something which waits for `emitter`.
    pub(in crate::queue) fn waiting_for<'a>(
        &self,
        emitter: UnitIndex,
        mut needs: impl Iterator<Item = &'a String>,
    ) -> Option<&'a String> {
        let cells = self
            .cells_after(emitter)
            .into_iter()
            .map(|cell| self.unit(cell).block);
        let mut pending: Vec<u32> = self
            .block_of(emitter)
            .dependants
            .iter()
            .copied()
            .chain(cells)
            .collect();
        let mut behind = BTreeSet::new();
        while let Some(block_index) = pending.pop() {
            if behind.insert(block_index) {
                let block = &self.blocks[block_index as usize];
                pending.extend(block.dependants.iter().chain(&block.followers));
                pending.extend(
                    block
                        .waiting_cells
                        .iter()
                        .map(|&cell| self.unit(cell).block),
                );
            }
        }
        needs.find(|id| {
            self.blocks_by_id
                .get(*id)
                .is_some_and(|block_index| behind.contains(block_index))
        })
    }
}
