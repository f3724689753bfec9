//! Adds the units of a plan to a job, and links their dependencies.

use std::sync::Arc;

use muster_proto::api::{Counts, UnitState};
use muster_proto::features;
use muster_proto::plan::{Plan, Spec};
use thin_vec::ThinVec;

use super::{Block, Job, Shape, ShapeKey, Unit};
use crate::queue::InconsistentLedger;

impl Job {
    pub(super) fn add_spec(&mut self, spec: Arc<Spec>) -> u32 {
        if self
            .specs
            .last()
            .is_some_and(|(last, _)| last.is_same(&spec))
        {
            return self.specs.len() as u32 - 1;
        }
        let key = ShapeKey {
            kind: spec.kind.clone(),
            ask: spec.ask.clone(),
            priority: spec.priority,
            preemptible: spec.preemptible,
            locks: spec.locks.clone(),
            unbroken_ms: spec.unbroken_ms(),
            features: features::needed_by(&spec).map(str::to_owned).collect(),
        };
        let shape = *self.shapes_by_ask.entry(key).or_insert_with(|| {
            self.shapes.push(Shape {
                spec: spec.clone(),
                pending: 0,
                quick_runs: 0,
                quick_ms: 0,
            });
            self.shapes.len() as u32 - 1
        });
        self.specs.push((spec, shape));
        self.specs.len() as u32 - 1
    }

    /// Adds the units of `plan`. `snapshot` is a position in `snapshots`.
    pub(super) fn add_units(
        &mut self,
        plan: &Arc<Plan>,
        snapshot: u32,
    ) -> Result<(), InconsistentLedger> {
        let first_block = self.blocks.len();
        let first_unit = self.units.len();
        self.cancelled = false;
        self.add_imports(&plan.imports)?;
        self.blocks.reserve(plan.units.len());
        Arc::make_mut(&mut self.blocks_by_id).reserve(plan.units.len());
        let ids = plan
            .units
            .iter()
            .zip(first_block as u32..)
            .filter(|(source, _)| source.first_cell == 0)
            .map(|(source, block)| (source.id.clone(), block));
        Arc::make_mut(&mut self.blocks_by_id).extend(ids);
        for position in 0..plan.units.len() {
            let block = self.new_block(plan, position, first_block)?;
            let spec = self.add_spec(block.source().spec.clone());
            let unit = Unit {
                state: UnitState::Pending,
                block: self.blocks.len() as u32,
                spec,
                snapshot,
                attempts: 0,
                receipt: None,
                holder: None,
                preferred_worker: None,
                is_reuse_checked: false,
                ready_ms: 0,
            };
            self.units.resize(block.units.end as usize, unit);
            self.counts.pending += block.counts.pending;
            self.steered_open += if plan.steered {
                block.counts.pending
            } else {
                0
            };
            if let Some(group) = &block.source().spec.group {
                self.groups.entry(group.clone()).or_default().pending += block.counts.pending;
            }
            self.shapes[self.specs[spec as usize].1 as usize].pending += block.counts.pending;
            self.blocks.push(block);
        }
        self.link_parts(first_block);
        self.link_dependencies(first_block);
        if plan.search.is_some() {
            self.find_undrawn_cells();
        }
        for index in self.unit_indexes().skip(first_unit) {
            self.enqueue(index);
        }
        self.skip_followers_of_unwanted();
        Ok(())
    }

    /// Links the blocks from `first_block` on to those that they name in `needs` and `each`.
    fn link_dependencies(&mut self, first_block: usize) {
        for block_index in first_block..self.blocks.len() {
            for needed in self.blocks[block_index].needs.clone() {
                let is_open =
                    !self.blocks[needed as usize].satisfies(self.blocks[block_index].source().when);
                self.blocks[block_index].open_needs += u32::from(is_open);
                self.blocks[needed as usize]
                    .dependants
                    .push(block_index as u32);
            }
            let block = &self.blocks[block_index];
            for &import in block.imports.iter().chain(&block.each_import) {
                self.imports[import as usize]
                    .dependants
                    .push(block_index as u32);
            }
            if let Some(leader_block) = self.blocks[block_index].each {
                self.blocks[leader_block as usize]
                    .followers
                    .push(block_index as u32);
            }
        }
    }

    fn new_block(
        &self,
        plan: &Arc<Plan>,
        position: usize,
        first_block: usize,
    ) -> Result<Block, InconsistentLedger> {
        let find = |id: &String| {
            self.blocks_by_id
                .get(id)
                .copied()
                .ok_or_else(|| InconsistentLedger(format!("no unit `{id}`")))
        };
        let source = &plan.units[position];
        // `each` may lead through blocks that come later in the plan.
        let mut cells = source.cells.clone();
        let mut each = source.each.as_ref().filter(|_| source.first_cell == 0);
        while let Some(id) = each {
            if let Some(import) = self.import_named(id) {
                cells = self.imports[import as usize].outline.cells.clone();
                break;
            }
            let leader_block = find(id)? as usize;
            (cells, each) = match self.blocks.get(leader_block) {
                Some(block) => (block.cells.clone(), None),
                None => (
                    plan.units[leader_block - first_block].cells.clone(),
                    plan.units[leader_block - first_block].each.as_ref(),
                ),
            };
        }
        let is_own = |id: &&String| self.import_named(id).is_none();
        let start = self.units.len() as u32;
        let count = cells.as_ref().map_or(1, |cells| cells.count() as u32);
        Ok(Block {
            plan: plan.clone(),
            position: position as u32,
            cells,
            units: start..start + count,
            matrix: find(&source.id)?,
            later_parts: ThinVec::new(),
            needs: source
                .needs
                .iter()
                .filter(is_own)
                .map(find)
                .collect::<Result<_, _>>()?,
            each: source.each.as_ref().filter(is_own).map(find).transpose()?,
            imports: source
                .needs
                .iter()
                .filter_map(|id| self.import_named(id))
                .collect(),
            each_import: source.each.as_ref().and_then(|id| self.import_named(id)),
            dependants: ThinVec::new(),
            followers: ThinVec::new(),
            emitter: None,
            follow_ups: ThinVec::new(),
            waiting_cells: ThinVec::new(),
            open_needs: 0,
            counts: Counts {
                pending: count,
                ..Counts::default()
            },
            has_metrics: None,
            measured: None,
        })
    }
}
