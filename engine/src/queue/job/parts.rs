//! Matrices that have grown. The units of a block are one range of the job's, so cells that are added to a matrix later
//! are a block of their own, called a part. A part has the matrix's id, and its cells' numbers go on from the last.
//!
//! The first part holds what all share: the values for `stop_early`, the measured GPU memory, and the list of later
//! parts. A matrix that follows with `each` has one part for each part of its leader.

use std::collections::HashSet;
use std::sync::Arc;

use muster_proto::api::UnitState;
use muster_proto::plan::{self, Axis, Cells, Plan};

use super::{Block, Job, UnitIndex};

impl Block {
    /// The number in its matrix of the block's first cell.
    pub fn first_cell(&self) -> u32 {
        self.source().first_cell
    }
}

impl Job {
    /// Returns the first part of the matrix to which a unit belongs. For a single unit that is its own block.
    pub(in crate::queue) fn matrix_of(&self, index: UnitIndex) -> &Block {
        &self.blocks[self.block_of(index).matrix as usize]
    }

    /// Returns all parts of a matrix, given the first.
    pub(in crate::queue) fn parts<'a>(
        &'a self,
        first: &'a Block,
    ) -> impl Iterator<Item = &'a Block> + Clone {
        let later = first.later_parts.iter();
        std::iter::once(first).chain(later.map(|&part| &self.blocks[part as usize]))
    }

    /// Returns the position of the part that has a cell, or would have it if the matrix were longer.
    pub(super) fn part_with_cell(&self, first: &Block, cell: u32) -> u32 {
        let starts_by_then = |&part: &u32| self.blocks[part as usize].first_cell() <= cell;
        let earlier = &first.later_parts[..first.later_parts.partition_point(starts_by_then)];
        earlier.last().copied().unwrap_or(first.matrix)
    }

    /// Whether `id` is new, or is a matrix that can take a part with no other entry taking one too.
    pub(in crate::queue) fn can_grow_alone(&self, id: &str) -> bool {
        self.blocks_by_id.get(id).is_none_or(|&first| {
            let first = &self.blocks[first as usize];
            first.source().cells.is_some() && first.followers.is_empty() && first.emitter.is_none()
        })
    }

    /// Returns the cells of all parts of a matrix, given the first.
    pub(in crate::queue) fn all_cells(&self, first: &Block) -> Option<Arc<Cells>> {
        let own = first.cells.as_ref()?;
        // A driver may have given cells their values since the plan was written.
        if first.later_parts.is_empty() && self.driver.is_none() {
            return Some(own.clone());
        }
        let keys: Vec<String> = own.keys().map(str::to_owned).collect();
        let row = |index| {
            let mut params = self.params(index);
            keys.iter().map(|key| params.swap_remove(key)).collect()
        };
        let rows = self
            .parts(first)
            .flat_map(Block::unit_indexes)
            .map(row)
            .collect();
        Some(Arc::new(Cells {
            axes: vec![Axis { keys, rows }],
        }))
    }

    /// Returns `plan` with the later parts of its entries that follow a grown matrix, or `None` if it has no such entry.
    pub(in crate::queue) fn with_later_parts(&self, plan: &Plan) -> Option<Plan> {
        let leader_of = |id: &&String| plan.units.iter().find(|it| it.id == **id)?.each.as_ref();
        let mut added = Vec::new();
        for follower in &plan.units {
            let mut leaders = std::iter::successors(follower.each.as_ref(), leader_of);
            let Some(&leader) = leaders.find_map(|id| self.blocks_by_id.get(id)) else {
                continue;
            };
            for part in self.parts(&self.blocks[leader as usize]).skip(1) {
                added.push(plan::Block {
                    first_cell: part.first_cell(),
                    cells: part.cells.clone(),
                    ..follower.clone()
                });
            }
        }
        (!added.is_empty()).then(|| {
            let mut plan = plan.clone();
            plan.units.extend(added);
            plan
        })
    }

    /// Joins the later parts among the blocks from `first_block` on to their matrices, and makes each of those blocks
    /// need all parts of what it needs.
    pub(super) fn link_parts(&mut self, first_block: usize) {
        let new = first_block..self.blocks.len();
        let is_later_part = |&at: &usize| self.blocks[at].first_cell() > 0;
        let parts: Vec<usize> = new.clone().filter(is_later_part).collect();
        for &part in &parts {
            let matrix = self.blocks[part].matrix as usize;
            self.blocks[matrix].later_parts.push(part as u32);
            self.blocks[part].needs = self.blocks[matrix].needs.clone();
            self.blocks[part].imports = self.blocks[matrix].imports.clone();
            self.await_part(part);
        }
        for &part in &parts {
            let block = &self.blocks[part];
            let leader = block.each.map(|leader| &self.blocks[leader as usize]);
            self.blocks[part].each = leader.map(|it| self.part_with_cell(it, block.first_cell()));
        }
        for at in new {
            let needs = &self.blocks[at].needs;
            let later = needs
                .iter()
                .flat_map(|&it| &self.blocks[it as usize].later_parts);
            let known: HashSet<&u32> = needs.iter().collect();
            let missing: Vec<u32> = later.filter(|it| !known.contains(it)).copied().collect();
            self.blocks[at].needs.extend(missing);
        }
    }

    /// Makes whatever needs a matrix, and has not started, wait for its new part too.
    fn await_part(&mut self, part: usize) {
        let matrix = self.blocks[part].matrix as usize;
        for dependant in self.blocks[matrix].dependants.clone() {
            if self.has_started(&self.blocks[dependant as usize]) {
                continue;
            }
            self.blocks[part].dependants.push(dependant);
            let block = &mut self.blocks[dependant as usize];
            block.needs.push(part as u32);
            block.open_needs += 1;
            for index in block.unit_indexes() {
                self.requeue(index);
            }
        }
    }

    fn has_started(&self, block: &Block) -> bool {
        block
            .unit_indexes()
            .any(|index| self.attempts(index) > 0 || self.unit_state(index) == UnitState::Done)
    }

    /// Returns the ids of what needs a matrix and has started, and so will not get cells that are added now.
    pub(in crate::queue) fn started_dependants<'a>(
        &'a self,
        first: &'a Block,
    ) -> impl Iterator<Item = &'a str> {
        let dependants = first.dependants.iter().map(|&it| &self.blocks[it as usize]);
        dependants
            .filter(|it| self.has_started(it))
            .map(|it| &it.source().id[..])
    }

    /// Returns a matrix, and then each that follows it with `each`, directly or not, after its own leader.
    pub(in crate::queue) fn with_followers<'a>(&'a self, first: &'a Block) -> Vec<&'a Block> {
        let mut matrices = vec![first];
        let mut next = 0;
        while let Some(leader) = matrices.get(next).copied() {
            matrices.extend(leader.followers.iter().map(|&it| &self.blocks[it as usize]));
            next += 1;
        }
        matrices
    }

    /// Returns the plan of one more part of a matrix, and the unit whose code that part is to run.
    pub(in crate::queue) fn plan_of_part(
        &self,
        first: &Block,
        cells: Arc<Cells>,
    ) -> (Plan, UnitIndex) {
        let units = || self.parts(first).flat_map(Block::unit_indexes);
        let part = plan::Block {
            first_cell: units().count() as u32,
            cells: Some(cells),
            // A part has the needs of the first.
            needs: Vec::new(),
            ..first.source().clone()
        };
        let plan = Plan {
            setup: first.plan.setup.clone(),
            keep_changes: first.plan.keep_changes,
            own_file: first.plan.own_file.clone(),
            ..Plan::new(first.plan.name.clone(), vec![part])
        };
        let newest_code = units().max_by_key(|&index| self.unit(index).snapshot);
        (plan, newest_code.unwrap_or(UnitIndex(first.units.start)))
    }
}
