//! The bodies that describe one unit: its row in a list, its state, its receipt and its recipe.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::UnitState;
use crate::formats::is_default;
use crate::formats::ledger::LeaseTimes;
use crate::formats::plan::{Params, Setup, Spec};
use crate::formats::receipt::{Metrics, Receipt, Revision};
use crate::{Hash, JobId, WorkerName};

/// One entry in the list of a job's units.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitRow {
    /// The unit's name, such as `prep` or `train.3`.
    pub id: String,
    /// The unit's type, by which workers choose it.
    #[serde(rename = "type")]
    pub kind: String,
    /// Where the unit stands.
    pub state: UnitState,
    /// The parameters of its cell. They are empty for a unit outside a matrix.
    pub params: Params,
    /// The metrics that it has reported.
    pub metrics: Metrics,
    /// How many attempts it has had.
    pub attempts: u32,
    /// The worker that runs it, or that ran it last.
    pub worker: Option<WorkerName>,
    /// The worker of each node, if it has several. `worker` is then that of node 0, or of the node that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<WorkerName>,
    /// Why it is in its state, where there is something to say.
    pub reason: Option<String>,
    /// The snapshot that it ran, or will run.
    pub snapshot: Option<Hash>,
    /// How long the command of its newest receipt ran.
    pub duration_ms: Option<u64>,
    /// The number of the event that holds its newest receipt.
    pub receipt: Option<u64>,
}

/// An explanation of a unit's state, as `muster why` prints it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitExplanation {
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: String,
    /// Where the unit stands.
    pub state: UnitState,
    /// How many attempts it has had.
    pub attempts: u32,
    /// What keeps it waiting, or what brought it to its state, in words for people.
    pub reasons: Vec<String>,
    /// An estimate of the time until a waiting unit starts, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts_in_ms: Option<u64>,
}

/// A receipt, with what the pool knows about it besides.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredReceipt {
    /// The unit that the receipt stands for. With `reuse`, that is not the unit that ran.
    pub name: String,
    /// The number of the event that holds the receipt.
    pub event: u64,
    /// Whether `gc` has dropped its artifacts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: bool,
    /// How long the attempt waited and was leased, by the coordinator's clock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<LeaseTimes>,
    /// The receipt itself.
    #[serde(flatten)]
    pub receipt: Receipt,
}

/// All that it takes to run a unit again as it ran, or as it will run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: String,
    /// Its command and its settings.
    pub spec: Arc<Spec>,
    /// The parameters of its cell.
    pub params: Params,
    /// The keys of its matrix that this cell lacks.
    pub absent: Vec<String>,
    /// The tree of its code, if it has any.
    pub snapshot: Option<Hash>,
    /// The folder in which the snapshot was taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folder: Option<String>,
    /// The git commit that the folder was on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// How its environment is prepared, if its plan says so.
    pub setup: Option<Setup>,
    /// The hash of the stored list of its [`crate::formats::receipt::Input`]s, if it has one.
    pub inputs: Option<Hash>,
}
