//! Reads how the cells of a search have fared, from its job and their receipts.

use muster_proto::api::UnitState;
use muster_proto::plan::{Goal, Objective};
use muster_proto::search::Leader;
use muster_proto::text;

use super::{Result, Standing, Trial};
use crate::JobStorage;
use crate::queue::{Job, UnitIndex};

/// The cells of one matrix, in order.
pub struct Results<'a> {
    pub objective: &'a Objective,
    pub cells: Vec<Cell>,
    /// The first cell that is done, with the names of the metrics that it reported.
    first_done: Option<(UnitIndex, Vec<String>)>,
}

pub struct Cell {
    pub index: UnitIndex,
    state: UnitState,
    /// The objective's value, if the cell is done and has reported it.
    value: Option<f64>,
}

impl Cell {
    pub fn finite_value(&self) -> Option<f64> {
        self.value.filter(|value| value.is_finite())
    }

    fn standing(&self, job: &Job, goal: Goal) -> Standing {
        let stopped = || {
            let (step, value) = job.last_rung(self.index)?;
            let loss = loss(job.spec(self.index).stop_early.as_ref()?.goal, value);
            loss.is_finite().then_some(Standing::Stopped { step, loss })
        };
        match (self.state, self.finite_value()) {
            (_, Some(value)) => Standing::Done(loss(goal, value)),
            (UnitState::Pending | UnitState::Running, _) => Standing::Running,
            (UnitState::Cancelled, _) => Standing::Cancelled,
            (UnitState::Skipped, _) => stopped().unwrap_or(Standing::Failed),
            (UnitState::Done | UnitState::Failed | UnitState::Blocked, _) => Standing::Failed,
        }
    }
}

/// Turns a value into one of which lower is better.
fn loss(goal: Goal, value: f64) -> f64 {
    match goal {
        Goal::Minimize => value,
        Goal::Maximize => -value,
    }
}

impl<'a> Results<'a> {
    pub fn read(
        job: &Job,
        unit: &str,
        objective: &'a Objective,
        storage: &dyn JobStorage,
    ) -> Result<Results<'a>> {
        let mut cells = Vec::new();
        let mut first_done = None;
        for index in job.select(unit)? {
            let state = job.unit_state(index);
            let mut value = None;
            if let Some(event) = job
                .receipt(index, None)
                .filter(|_| state == UnitState::Done)
            {
                let metrics = storage.receipt(event)?.metrics;
                value = metrics.get(&objective.metric).map(|metric| metric.0);
                first_done.get_or_insert_with(|| (index, metrics.into_keys().collect()));
            }
            cells.push(Cell {
                index,
                state,
                value,
            });
        }
        Ok(Results {
            objective,
            cells,
            first_done,
        })
    }

    pub fn count(&self, state: UnitState) -> usize {
        self.cells.iter().filter(|cell| cell.state == state).count()
    }

    pub fn has_the_metric(&self) -> bool {
        self.cells.iter().any(|cell| cell.value.is_some())
    }

    /// Says what the first cell that is done has reported in place of the objective.
    pub fn describe_missing_metric(&self, job: &Job) -> Option<String> {
        let (index, names) = self.first_done.as_ref()?;
        let reported = if names.is_empty() {
            "no metric".to_owned()
        } else {
            text::some_of(names, 8)
        };
        Some(format!(
            "{} finished without `{}`, on which the search depends; it reported {reported}",
            job.unit_name(*index),
            self.objective.metric
        ))
    }

    /// The best cells that are done, best first. Of equal ones the earlier comes first.
    pub fn leaders(&self, job: &Job, most: usize) -> Vec<Leader> {
        let goal = self.objective.goal;
        let cells = self.cells.iter();
        let mut ranked: Vec<(UnitIndex, f64)> = cells
            .filter_map(|cell| Some((cell.index, cell.finite_value()?)))
            .collect();
        ranked.sort_by(|a, b| loss(goal, a.1).total_cmp(&loss(goal, b.1)));
        let leader = |(index, value)| Leader {
            unit: job.unit_name(index),
            params: job.params(index),
            value,
            confirmed: None,
        };
        ranked.into_iter().take(most).map(leader).collect()
    }

    /// The cells that have been drawn, as the sampler takes them.
    pub fn trials(&self, job: &Job) -> Vec<Trial> {
        let trial = |cell: &Cell| Trial {
            point: job.params(cell.index).into_values().collect(),
            standing: cell.standing(job, self.objective.goal),
        };
        let drawn = self.cells.iter().filter(|cell| job.is_drawn(cell.index));
        drawn.map(trial).collect()
    }
}
