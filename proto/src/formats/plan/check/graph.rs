//! Checks the graph of a plan's needs: ids are unique, each need names a unit, and there is no cycle.

use std::collections::HashMap;

use super::{CheckError, Outline, refuse};
use crate::formats::plan::{Block, Plan};
use crate::util::text;

/// The most units of a cycle that a message names.
const SHOWN_OF_CYCLE: usize = 20;

impl Plan {
    /// For each block, the positions in `all` of what it waits for, `each` first.
    pub(super) fn edges(&self, all: &[Outline]) -> Result<Vec<Vec<usize>>, CheckError> {
        let first = all.len() - self.units.len();
        let mut positions = HashMap::with_capacity(all.len());
        for (position, outline) in all.iter().enumerate() {
            if positions.insert(&outline.id[..], position).is_some() {
                let twice = refuse(
                    "id",
                    "another unit of the job has this id",
                    "rename one of them",
                );
                return twice.map_err(|error| self.blame(position - first, error));
            }
        }
        let find = |field, id: &String| match positions.get(&id[..]) {
            Some(&position) => Ok(position),
            None => refuse(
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
            found.map_err(|error| self.blame(index, error))
        };
        self.units.iter().enumerate().map(of_block).collect()
    }

    /// The blocks in an order in which each comes after what it waits for. Positions in `edges`
    /// below `first` are of blocks that the job already has.
    pub(super) fn order(
        &self,
        edges: &[Vec<usize>],
        first: usize,
    ) -> Result<Vec<usize>, CheckError> {
        if edges.iter().all(Vec::is_empty) {
            return Ok((0..edges.len()).collect());
        }
        let within_plan = |positions: &Vec<usize>| {
            positions
                .iter()
                .filter_map(|position| position.checked_sub(first))
                .collect()
        };
        let needs: Vec<Vec<usize>> = edges.iter().map(within_plan).collect();
        topological_order(&needs).or_else(|cycle| {
            let start = cycle[0];
            let names: Vec<&str> = cycle
                .into_iter()
                .take(SHOWN_OF_CYCLE)
                .chain([start])
                .map(|index| &self.units[index].id[..])
                .collect();
            let message = format!("its needs form a circle: {}", names.join(" → "));
            refuse("needs", message, "remove one of these needs")
                .map_err(|error| self.blame(start, error))
        })
    }
}

/// Orders the nodes so that each comes after its `needs`. The error lists the nodes of a cycle.
fn topological_order(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut unmet: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut dependants = vec![Vec::new(); needs.len()];
    for (node, its_needs) in needs.iter().enumerate() {
        for &needed in its_needs {
            dependants[needed].push(node);
        }
    }
    let mut order: Vec<usize> = (0..needs.len()).filter(|&node| unmet[node] == 0).collect();
    let mut next = 0;
    while let Some(&node) = order.get(next) {
        for &dependant in &dependants[node] {
            unmet[dependant] -= 1;
            if unmet[dependant] == 0 {
                order.push(dependant);
            }
        }
        next += 1;
    }
    match unmet.iter().position(|&count| count > 0) {
        Some(stuck) => Err(cycle_behind(stuck, needs, &unmet)),
        None => Ok(order),
    }
}

/// The cycle that keeps `stuck` waiting. `unmet` counts the needs for which each node still waits.
fn cycle_behind(stuck: usize, needs: &[Vec<usize>], unmet: &[usize]) -> Vec<usize> {
    let waits_for = |node: usize| {
        needs[node]
            .iter()
            .copied()
            .find(|&needed| unmet[needed] > 0)
            .unwrap_or(node)
    };
    // A walk with as many steps as there are nodes must end inside the cycle.
    let start = (0..needs.len()).fold(stuck, |node, _| waits_for(node));
    let mut cycle = vec![start];
    let mut node = waits_for(start);
    while node != start {
        cycle.push(node);
        node = waits_for(node);
    }
    cycle
}
