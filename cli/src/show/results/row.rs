//! One row of results, and the columns that a flag can name.

use muster_proto::api::UnitRow;
use muster_proto::{Hash, JobId};

/// A unit of one of the jobs whose results are shown.
pub struct Row {
    pub job: JobId,
    pub unit: UnitRow,
    /// The units that follow it with `each`, whose metrics --join has added to its own.
    pub joined: Vec<String>,
}

impl Row {
    /// Makes a row of each unit of a job.
    pub fn all_of(job: JobId, units: Vec<UnitRow>) -> Vec<Row> {
        let row = |unit| Row {
            job,
            unit,
            joined: Vec::new(),
        };
        units.into_iter().map(row).collect()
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
