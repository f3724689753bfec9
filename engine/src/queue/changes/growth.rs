//! Checks a submitted plan whose entries add cells to matrices, as the calls of a Python executor do.
//!
//! Each such cell has inputs of its own, so it is an entry of its own. The submitter numbers the cells, and so knows
//! their names before the pool has answered.

use std::collections::HashMap;

use muster_proto::Refusal;
use muster_proto::plan::{Block, Outline, Plan};
use muster_proto::{limits, text};

use crate::queue::Job;

/// Whether the plan has an entry that adds cells to an earlier one.
pub(super) fn has_later_parts(plan: &Plan) -> bool {
    plan.units.iter().any(|block| block.first_cell > 0)
}

/// Checks such a plan, as a new job or as an addition to `job`, and returns the number of its units.
pub(super) fn check_growth(plan: &Plan, job: Option<&Job>) -> Result<u64, Refusal> {
    let is_linked = |block: &Block| !block.needs.is_empty() || block.each.is_some();
    let has_driver = plan.director.is_some() || plan.search.is_some();
    let is_driven = has_driver || job.is_some_and(|job| job.driver.is_some());
    if is_driven || plan.units.iter().any(is_linked) {
        return Err(malformed("has a driver, `needs` or `each`"));
    }
    let settings = Plan {
        units: Vec::new(),
        ..plan.clone()
    };
    let outlines = job.map(Job::outlines).unwrap_or_default();
    let mut sizes: HashMap<&str, u64> = outlines.iter().map(|it| (&*it.id, it.count())).collect();
    let mut units = 0;
    for block in &plan.units {
        let alone = Plan {
            units: vec![block.clone()],
            ..settings.clone()
        };
        let cells: u64 = alone.check(&[])?.iter().map(Outline::count).sum();
        if block.cells.is_none() {
            return Err(malformed("has an entry that is no matrix"));
        }
        let size = sizes.entry(&block.id).or_default();
        check_place(block, *size, job)?;
        *size += cells;
        units += cells;
    }
    if sizes.values().sum::<u64>() > limits::UNITS_PER_JOB {
        let message = format!("the job would have over {} units", limits::UNITS_PER_JOB);
        return Err(Refusal::bad_input(message, "split it into several jobs"));
    }
    Ok(units)
}

/// Refuses an entry that does not go on from the `size` cells that its matrix has, or whose matrix cannot grow.
fn check_place(block: &Block, size: u64, job: Option<&Job>) -> Result<(), Refusal> {
    let id = &block.id;
    if u64::from(block.first_cell) != size {
        let cells = text::count(size, "cell");
        return Err(Refusal::wrong_state(
            format!(
                "`{id}` has {cells}, so the next is not {}",
                block.first_cell
            ),
            "submit it again",
        ));
    }
    if job.is_some_and(|job| !job.can_grow_alone(id)) {
        return Err(Refusal::wrong_state(
            format!(
                "`{id}` cannot take more cells: it is a single unit, or is tied to other units"
            ),
            "submit them as a new job",
        ));
    }
    Ok(())
}

fn malformed(flaw: &str) -> Refusal {
    Refusal::bad_input(
        format!("this plan adds cells to a matrix, and {flaw}"),
        "submit it with `muster`",
    )
}
