//! Handles `muster extend`, which adds the cells that are new to a job's matrices.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::api::{Extend, Extended, NewCells};
use muster_proto::ledger::Event;
use muster_proto::plan::{self, Cells, Plan};
use muster_proto::{Hash, JobId, Refusal, limits, text};

use super::check_inputs_exist;
use super::new_cells::{Values, check_size, new_cells};
use crate::queue::job::Block;
use crate::queue::other_jobs::check_not_dropped;
use crate::queue::{Job, Queue, Source};

/// The new cells of one matrix, with the code that they run.
struct Part {
    plan: Plan,
    snapshot: Option<Hash>,
    source: Source,
    described: NewCells,
}

impl Queue {
    /// Adds the cells that `request` asks for and the job lacks. The job's sources must be in memory.
    pub fn extend(&mut self, id: JobId, request: &Extend) -> Result<Extended, Refusal> {
        let job = self.job(id)?;
        let mut parts = Vec::new();
        let mut left_behind = BTreeSet::new();
        for matrix in matrices_to_extend(job, request)? {
            let cells = missing_cells(job, matrix, &request.values)?;
            if cells.count() == 0 {
                continue;
            }
            for grown in job.with_followers(matrix) {
                parts.push(self.part(job, grown, &cells)?);
                left_behind.extend(job.started_dependants(grown).map(str::to_owned));
            }
        }
        let units: u64 = parts.iter().map(|it| it.described.cells.len() as u64).sum();
        if job.units.len() as u64 + units > limits::UNITS_PER_JOB {
            let message = format!("{id} would have more than {} units", limits::UNITS_PER_JOB);
            return Err(Refusal::bad_input(
                message,
                "submit the new values as a new job",
            ));
        }
        let matrices = parts.iter().map(|part| part.described.clone()).collect();
        if !request.dry_run && units > 0 {
            for part in parts {
                self.add_part(id, part);
            }
            self.follow_sources(id);
        }
        let mut change = self.changed(id, units);
        change.notes.extend(left_behind.into_iter().map(|unit| {
            format!("`{unit}` has already started, and does not run again for the new cells; `muster add {id}` adds a unit that needs them all")
        }));
        Ok(Extended { change, matrices })
    }

    /// Checks that `cells` can be added to `matrix`, and describes them.
    fn part(&self, job: &Job, matrix: &Block, cells: &Arc<Cells>) -> Result<Part, Refusal> {
        let written = matrix.source();
        if matrix.emitter.is_some() {
            let message = format!(
                "`{}` is a follow-up, whose cells a unit has chosen",
                written.id
            );
            return Err(Refusal::wrong_state(
                message,
                "add a new matrix with `muster add`",
            ));
        }
        let alone = plan::Block {
            cells: Some(cells.clone()),
            ..plan::Block::new(written.id.clone(), written.spec.clone())
        };
        Plan::new(job.plan.name.clone(), vec![alone]).check(&[])?;
        // The cells that it follows are new, so nothing of them was dropped.
        check_inputs_exist(
            job,
            &plan::Block {
                each: None,
                ..written.clone()
            },
        )?;
        for import in matrix.imports.iter().map(|&it| &job.imports[it as usize]) {
            let source = self.job(import.job)?;
            let units = source.select(&import.name)?.take(import.units.len());
            check_not_dropped(source, &import.outline.id, units)?;
        }
        let (plan, model) = job.plan_of_part(matrix, cells.clone());
        Ok(Part {
            described: NewCells {
                id: written.id.clone(),
                first: plan.units[0].first_cell,
                cells: (0..cells.count()).map(|cell| cells.params(cell)).collect(),
            },
            plan,
            snapshot: job.snapshot(model),
            source: job.source(model),
        })
    }

    fn add_part(&mut self, job: JobId, part: Part) {
        let plan = self.store(part.plan);
        self.emit(Event::UnitsAdded {
            job,
            units: part.described.cells.len() as u64,
            plan,
            snapshot: part.snapshot,
            folder: part.source.folder,
            git: part.source.git,
            emitter: None,
        });
    }
}

fn missing_cells(job: &Job, matrix: &Block, values: &Values) -> Result<Arc<Cells>, Refusal> {
    check_size(job.parts(matrix).map(|part| part.units.len() as u64).sum())?;
    let (written, existing) = (matrix.cells.as_ref())
        .zip(job.all_cells(matrix))
        .expect("only matrices are extended");
    new_cells(written, &existing, values).map(Arc::new)
}

/// Returns the first part of each matrix that the request is about.
fn matrices_to_extend<'a>(job: &'a Job, request: &Extend) -> Result<Vec<&'a Block>, Refusal> {
    let id = job.id;
    if job.driver.is_some() {
        let message = format!("{id} chooses its own units, so it cannot be extended");
        return Err(Refusal::wrong_state(
            message,
            "submit the new values as a new job",
        ));
    }
    if request.values.is_empty() || request.values.values().any(Vec::is_empty) {
        return Err(Refusal::bad_input(
            "no values are given",
            "write -m KEY=A,B",
        ));
    }
    let mut matrices = match &request.unit {
        Some(name) => vec![named_matrix(job, name)?],
        None => job
            .blocks
            .iter()
            .filter(|it| it.first_cell() == 0 && it.source().cells.is_some())
            .collect(),
    };
    if matrices.is_empty() {
        let message = format!("{id} has no matrix of its own");
        let remedy = match job.blocks.iter().find_map(|it| it.source().each.as_deref()) {
            Some(leader) => how_to_extend(leader),
            None => format!("`muster add {id} PLAN` adds any units"),
        };
        return Err(Refusal::wrong_state(message, remedy));
    }
    let keys_of = |matrix: &'a Block| matrix.cells.iter().flat_map(|cells| cells.keys());
    let known: BTreeSet<&str> = matrices.iter().copied().flat_map(keys_of).collect();
    if let Some(key) = request
        .values
        .keys()
        .find(|key| !known.contains(key.as_str()))
    {
        let subject = request
            .unit
            .as_ref()
            .map_or(id.to_string(), |it| format!("{id}/{it}"));
        let message = format!("{subject} has no parameter `{key}`");
        return Err(Refusal::bad_input(message, text::suggest(key, known)));
    }
    matrices.retain(|matrix| {
        request
            .values
            .keys()
            .all(|key| keys_of(matrix).any(|it| it == key))
    });
    if matrices.is_empty() {
        let message = format!("no one matrix of {id} has all of these parameters");
        return Err(Refusal::bad_input(message, "extend one matrix at a time"));
    }
    Ok(matrices)
}

/// Says how a matrix that follows `leader` with `each` gets more cells.
fn how_to_extend(leader: &str) -> String {
    match plan::imported_need(leader) {
        Some((job, name)) => format!(
            "run `muster extend {job} {} -m …`, and then submit this job's plan again; with `reuse: true` in both submissions, only the new cells run",
            name.split('.').next().unwrap_or(name)
        ),
        None => format!("extend `{leader}`"),
    }
}

fn named_matrix<'a>(job: &'a Job, name: &str) -> Result<&'a Block, Refusal> {
    let first = job.select(name)?.next().filter(|_| !name.contains('.'));
    let matrix = first
        .map(|index| job.matrix_of(index))
        .filter(|it| it.cells.is_some());
    let Some(matrix) = matrix else {
        let remedy = format!(
            "`muster units {}` shows the matrices, whose cells are named ID.N",
            job.id
        );
        return Err(Refusal::bad_input(
            format!("`{name}` is not a matrix"),
            remedy,
        ));
    };
    match &matrix.source().each {
        Some(leader) => Err(Refusal::bad_input(
            format!("`{name}` has the cells of `{leader}`"),
            how_to_extend(leader),
        )),
        None => Ok(matrix),
    }
}
