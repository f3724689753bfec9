//! Converts between a unit's index and its name, such as `train` or `train.3`.

use super::{Block, Job, UnitIndex};
use muster_proto::plan::Cells;
use muster_proto::{Refusal, text};
use std::sync::Arc;

impl Job {
    /// Returns a unit's name: its id in the plan, followed by `.N` for cell N of a matrix.
    pub fn unit_name(&self, index: UnitIndex) -> String {
        let block = self.block_of(index);
        match block.cells {
            Some(_) => format!(
                "{}.{}",
                block.source().id,
                block.first_cell() + index.0 - block.units.start
            ),
            None => block.source().id.clone(),
        }
    }

    /// The units that `name` stands for: one, or all cells of a matrix.
    pub fn select(
        &self,
        name: &str,
    ) -> Result<impl ExactSizeIterator<Item = UnitIndex> + Clone + use<>, Refusal> {
        let (id, cell) = name
            .split_once('.')
            .map_or((name, None), |(id, cell)| (id, Some(cell)));
        let unknown =
            |remedy| Refusal::not_found(format!("{} has no unit `{name}`", self.id), remedy);
        let Some(block) = self
            .blocks_by_id
            .get(id)
            .map(|&block| &self.blocks[block as usize])
        else {
            return Err(unknown(text::suggest(
                id,
                (self.blocks.iter())
                    .filter(|block| block.first_cell() == 0)
                    .map(|block| &block.source().id[..]),
            )));
        };
        let cell = match cell.map(str::parse::<u32>) {
            None => {
                return Ok(
                    Vec::from_iter(self.parts(block).flat_map(Block::unit_indexes)).into_iter(),
                );
            }
            Some(_) if block.cells.is_none() => {
                return Err(unknown(format!("`{id}` is not a matrix, so write `{id}`")));
            }
            Some(cell) => cell.unwrap_or(u32::MAX),
        };
        let part = &self.blocks[self.part_with_cell(block, cell) as usize];
        match part.units.clone().nth((cell - part.first_cell()) as usize) {
            Some(index) => Ok(vec![UnitIndex(index)].into_iter()),
            None => {
                let last = part.first_cell() as usize + part.units.len() - 1;
                Err(unknown(format!("its cells are {id}.0 to {id}.{last}")))
            }
        }
    }

    /// The cells that `name` stands for: those of a matrix, or one of them. A single unit has none.
    pub fn cells_named(&self, name: &str) -> Result<Option<Arc<Cells>>, Refusal> {
        let first = self.select(name)?.next();
        Ok(match first {
            Some(index) if name.contains('.') => {
                let recipe = self.recipe(index);
                Some(Arc::new(Cells::only(&recipe.params, &recipe.absent)))
            }
            _ => first.and_then(|index| self.all_cells(self.block_of(index))),
        })
    }

    /// Whether the job has a unit or a matrix with this id.
    pub fn has_block(&self, id: &str) -> bool {
        self.blocks_by_id.contains_key(id)
    }

    /// The one unit that `name` stands for.
    pub fn find(&self, name: &str) -> Result<UnitIndex, Refusal> {
        let mut units = self.select(name)?;
        match (units.len(), units.next()) {
            (1, Some(index)) => Ok(index),
            (count, _) => Err(Refusal::bad_input(
                format!("`{name}` is a matrix of {count} cells"),
                format!(
                    "name one of them, such as {name}.0; `muster units {}` lists them",
                    self.id
                ),
            )),
        }
    }
}
