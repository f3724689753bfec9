//! The request that adds cells to a job's matrices, and its answer.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::ChangeReply;
use crate::formats::plan::Params;
use crate::formats::wire::ShellEnv;

/// A request to give the cells of a matrix more values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Extend {
    /// The matrix. If it is absent, each matrix that has all keys of `values` is extended.
    pub unit: Option<String>,
    /// The values that each of these parameters is to take.
    pub values: IndexMap<String, Vec<String>>,
    /// Whether only to say what would be added.
    pub dry_run: bool,
    /// The caller's environment, which replaces the job's on a local pool.
    pub shell: Option<ShellEnv>,
}

/// The answer to an [`Extend`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extended {
    /// The job, the number of new units, and remarks.
    #[serde(flatten)]
    pub change: ChangeReply,
    /// The matrices that have grown, each before those that follow it with `each`.
    pub matrices: Vec<NewCells>,
}

/// The cells that were added to one matrix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewCells {
    /// The matrix's id.
    pub id: String,
    /// The number of the first new cell.
    pub first: u32,
    /// The parameters of each new cell.
    pub cells: Vec<Params>,
}
