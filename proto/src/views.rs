//! What the dashboard and a report draw. These bodies are compact, since a job may have a million units.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::api::UnitState;
use crate::ledger::Head;
use crate::plan::Cells;
use crate::receipt::{Metric, Metrics};
use crate::{Timestamp, WorkerName, is_default};

/// One entry of a job's plans. Its units follow those of the entry before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// Positions in the list of entries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub each: Option<u32>,
    /// Absent also where they are those of `each`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cells: Option<Arc<Cells>>,
}

/// A job as it is at `now`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub now: Timestamp,
    /// The states of its units in order, each with how many in a row have it.
    pub states: Vec<(UnitState, u32)>,
    pub running: Vec<AttemptRow>,
}

/// Unit, attempt, worker, GPUs, start and length of its lease, time waited, ending, metrics, and the
/// start of its snapshot's hash. Times are milliseconds by the coordinator's clock, the start since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptRow(
    pub String,
    pub u32,
    pub Option<WorkerName>,
    pub Vec<String>,
    pub i64,
    pub u64,
    pub u64,
    pub Ending,
    pub Metrics,
    pub Option<String>,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Running,
    Done,
    Reused,
    Failed,
    Skipped,
    Cancelled,
    HandedBack,
    Lost,
}

/// The attempts that ended in a stretch of the ledger.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempts {
    pub attempts: Vec<AttemptRow>,
    /// The event after which to go on.
    pub reached: u64,
    pub more: bool,
}

/// For each metric, its steps and values.
pub type Series = IndexMap<String, Vec<(u64, Metric)>>;

/// The coordinator's own check of its chain and signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChainCheck {
    pub head: Head,
    /// The first bad event, and what is wrong with it.
    pub fault: Option<String>,
}
