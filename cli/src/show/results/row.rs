//! One row of results, and the columns that a flag can name.

use std::collections::{HashMap, HashSet};

use muster_proto::api::{JobStatus, UnitRow};
use muster_proto::plan::imported_need;
use muster_proto::{Hash, JobId};

/// A unit of one of the jobs whose results are shown.
pub struct Row {
    pub job: JobId,
    pub unit: UnitRow,
    /// The units that follow it with `each`, whose metrics --join has added to its own. One of another job
    /// is written as in `j5/eval.0`.
    pub joined: Vec<String>,
    /// Whether it runs a search's leader again on a fresh seed.
    pub is_confirming: bool,
}

impl Row {
    /// Makes a row of each unit of a job. The cells that `extend` has added stand with the rest of their matrix.
    pub fn all_of(job: JobId, units: Vec<UnitRow>) -> Vec<Row> {
        let mut starts = HashMap::new();
        let mut placed = Vec::new();
        for (position, unit) in units.into_iter().enumerate() {
            let place = match unit.id.split_once('.') {
                Some((matrix, cell)) if cell.parse::<u32>().is_ok() => {
                    *starts.entry(matrix.to_owned()).or_insert(position)
                }
                _ => position,
            };
            placed.push((place, unit));
        }
        placed.sort_by_key(|(place, _)| *place);
        let row = |(_, unit)| Row {
            job,
            unit,
            joined: Vec::new(),
            is_confirming: false,
        };
        placed.into_iter().map(row).collect()
    }

    /// Does the same, and marks the confirming runs of the job's search.
    pub fn all_with_search(status: &JobStatus, units: Vec<UnitRow>) -> Vec<Row> {
        let mut rows = Row::all_of(status.job, units);
        if let Some(search) = status.search.as_ref().filter(|search| search.confirms) {
            let confirming = format!("{}-confirm", search.unit);
            for row in &mut rows {
                row.is_confirming = row.matrix() == confirming;
            }
        }
        rows
    }

    /// Returns its own unit and then the joined ones, each with its job.
    pub fn units(&self) -> impl Iterator<Item = (JobId, &str)> {
        let names = std::iter::once(&self.unit.id).chain(&self.joined);
        names.map(|name| imported_need(name).unwrap_or((self.job, name)))
    }

    /// Returns the id of its matrix, or its own id if it is in none.
    pub fn matrix(&self) -> &str {
        matrix_id(&self.unit)
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        self.unit.metrics.get(name).map(|value| value.0)
    }

    /// Returns what the row has in a column. A metric has every digit.
    pub fn text(&self, column: &Column) -> Option<String> {
        match column {
            Column::Job => Some(self.job.to_string()),
            Column::Unit => Some(self.unit.id.clone()),
            Column::State => Some(self.unit.state.to_string()),
            Column::Code => Some(short_hash(&self.unit.snapshot)),
            Column::Parameter(key) => self.unit.params.get(key).cloned(),
            Column::Metric(name) => self.unit.metrics.get(name).map(ToString::to_string),
        }
    }
}

/// Keeps the first of the rows that share a receipt. Under `reuse`, several cells stand for one run.
pub fn each_run_once<'a>(rows: impl IntoIterator<Item = &'a Row>) -> impl Iterator<Item = &'a Row> {
    let mut seen = HashSet::new();
    let is_first = move |row: &&Row| row.unit.receipt.is_none_or(|event| seen.insert(event));
    rows.into_iter().filter(is_first)
}

/// Counts the versions of the code among snapshots. A unit without code has no version.
pub fn count_versions(snapshots: impl IntoIterator<Item = Option<Hash>>) -> usize {
    HashSet::<Hash>::from_iter(snapshots.into_iter().flatten()).len()
}

/// A column of a table of cells.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Column {
    Job,
    Unit,
    State,
    Code,
    Parameter(String),
    Metric(String),
}

impl Column {
    /// The columns that are neither parameters nor metrics.
    pub const OWN: [Column; 4] = [Column::Job, Column::Unit, Column::State, Column::Code];

    pub fn name(&self) -> &str {
        match self {
            Column::Job => "job",
            Column::Unit => "unit",
            Column::State => "state",
            Column::Code => "code",
            Column::Parameter(name) | Column::Metric(name) => name,
        }
    }

    /// Returns the name with a prefix that tells it from any other column's.
    pub fn full_name(&self) -> String {
        match self {
            Column::Parameter(key) => format!("param:{key}"),
            Column::Metric(name) => format!("metric:{name}"),
            own => own.name().to_owned(),
        }
    }
}

/// Returns the id of a cell's matrix, or the unit's own id if it is in none.
pub fn matrix_id(unit: &UnitRow) -> &str {
    unit.id.split('.').next().unwrap_or_default()
}

pub fn short_hash(snapshot: &Option<Hash>) -> String {
    snapshot.map_or("none".to_owned(), |hash| format!("{hash:.8}"))
}
