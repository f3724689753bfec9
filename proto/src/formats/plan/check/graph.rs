//! Checks the graph of a plan's needs: ids are unique, each need names a unit, and there is no cycle.

use std::collections::HashMap;

use super::{CheckError, Outline, flaw};
use crate::formats::plan::{Block, Plan};
use crate::util::text;

impl Plan {
    /// For each block, the positions in `all` of what it waits for, `each` first.
    pub(super) fn edges(&self, all: &[Outline]) -> Result<Vec<Vec<usize>>, CheckError> {
        let first = all.len() - self.units.len();
        let mut positions = HashMap::with_capacity(all.len());
        for (position, outline) in all.iter().enumerate() {
            if positions.insert(&outline.id[..], position).is_some() {
                let twice = flaw(
                    "id",
                    "another unit of the job has this id",
                    "rename one of them",
                );
                return twice.map_err(|flaw| self.blame(position - first, flaw));
            }
        }
        let find = |field, id: &String| match positions.get(&id[..]) {
            Some(&position) => Ok(position),
            None => flaw(
                field,
                format!("`{field}` names `{id}`, which is no unit"),
                text::suggest(id, all.iter().map(|outline| &outline.id[..])),
            ),
        };
        let of_block = |(index, block): (usize, &Block)| {
            let each = block.each.iter().map(|id| find("each", id));
            let found: Result<_, _> = each
                .chain(block.needs.iter().map(|id| find("needs", id)))
                .collect();
            found.map_err(|flaw| self.blame(index, flaw))
        };
        self.units.iter().enumerate().map(of_block).collect()
    }

    /// The blocks in an order in which each comes after what it waits for.
    pub(super) fn order(
        &self,
        edges: &[Vec<usize>],
        first: usize,
    ) -> Result<Vec<usize>, CheckError> {
        let within = |index: usize| {
            edges[index]
                .iter()
                .filter_map(|position| position.checked_sub(first))
        };
        let mut open: Vec<usize> = (0..edges.len())
            .map(|index| within(index).count())
            .collect();
        let mut dependants = vec![Vec::new(); edges.len()];
        (0..edges.len())
            .for_each(|index| within(index).for_each(|needed| dependants[needed].push(index)));
        let mut order: Vec<usize> = (0..edges.len()).filter(|&index| open[index] == 0).collect();
        let mut next = 0;
        while let Some(&index) = order.get(next) {
            for &dependant in &dependants[index] {
                open[dependant] -= 1;
                order.extend((open[dependant] == 0).then_some(dependant));
            }
            next += 1;
        }
        let Some(stuck) = open.iter().position(|&open| open > 0) else {
            return Ok(order);
        };
        // Following what waits for long enough ends inside a circle.
        let follow = |index: usize| {
            within(index)
                .find(|&needed| open[needed] > 0)
                .unwrap_or(index)
        };
        let start = (0..edges.len()).fold(stuck, |index, _| follow(index));
        let circle = std::iter::successors(Some(start), |&index| {
            Some(follow(index)).filter(|&next| next != start)
        });
        let names: Vec<&str> = circle
            .take(20)
            .chain([start])
            .map(|index| &self.units[index].id[..])
            .collect();
        flaw(
            "needs",
            format!("its needs form a circle: {}", names.join(" → ")),
            "remove one of these needs",
        )
        .map_err(|flaw| self.blame(start, flaw))
    }
}
