//! The API's bodies for the dashboard and for `muster report`: a job's graph, progress, attempts and curves. They
//! are compact, since a job may have a million units.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::formats::api::UnitState;
use crate::formats::is_default;
use crate::formats::ledger::Head;
use crate::formats::plan::Cells;
use crate::formats::receipt::{Metric, Metrics};
use crate::{Timestamp, WorkerName};

/// One entry of a job's plans. Its units follow those of the entry before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// The id of the unit or the matrix.
    pub id: String,
    /// The type of its units.
    #[serde(rename = "type")]
    pub kind: String,
    /// The entries that it waits for, as positions in the list of entries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<u32>,
    /// The position of the entry whose cells it follows one by one, if it has `each`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub each: Option<u32>,
    /// The cells of its matrix. They are absent for a single unit, and where they are those of
    /// `each`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cells: Option<Arc<Cells>>,
    /// The number of its first cell. It is above 0 if the entry extends an earlier one with the same id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_cell: u32,
}

/// The states of a job's units, and its running attempts, at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// That moment, by the coordinator's clock.
    pub now: Timestamp,
    /// The states of its units in order, each with how many in a row have it.
    pub states: Vec<(UnitState, u32)>,
    /// The attempts that are running.
    pub running: Vec<AttemptRow>,
}

/// One attempt, as a JSON array. Its times are milliseconds by the coordinator's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptRow(
    /// The unit's name.
    pub String,
    /// The attempt's number.
    pub u32,
    /// The worker, if one ran it.
    pub Option<WorkerName>,
    /// The UUIDs of its GPUs.
    pub Vec<String>,
    /// When its lease began, since 1970.
    pub i64,
    /// How long it was leased.
    pub u64,
    /// How long it waited for the lease.
    pub u64,
    /// How it ended.
    pub Ending,
    /// Its metrics.
    pub Metrics,
    /// The first digits of its snapshot's hash.
    pub Option<String>,
);

/// How an attempt ended, as the dashboard shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It has not ended.
    Running,
    /// It succeeded.
    Done,
    /// An earlier receipt stood in, so nothing ran.
    Reused,
    /// It did not succeed.
    Failed,
    /// It was stopped by `stop_early`.
    Skipped,
    /// Its unit was cancelled.
    Cancelled,
    /// Its worker handed it back.
    HandedBack,
    /// Its lease expired.
    Lost,
}

/// The attempts that ended in a stretch of the ledger.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempts {
    /// The attempts, in the order of their events.
    pub attempts: Vec<AttemptRow>,
    /// The number of the event after which the next request should go on.
    pub reached: u64,
    /// Whether the ledger may hold more attempts after `reached`.
    pub more: bool,
}

/// For each metric, its steps and values.
pub type Series = IndexMap<String, Vec<(u64, Metric)>>;

/// The coordinator's own check of its chain and signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChainCheck {
    /// The head of the ledger that was checked.
    pub head: Head,
    /// The first bad event, and what is wrong with it. It is absent if the check passed.
    pub fault: Option<String>,
}
