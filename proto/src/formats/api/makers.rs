//! The answer to the question of which attempts made a file.

use serde::{Deserialize, Serialize};

use crate::formats::plan::Params;
use crate::formats::receipt::{Outcome, Receipt, Revision};
use crate::{Hash, JobId, Timestamp, WorkerName};

/// The attempts that made a file with some content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileMakers {
    /// The hash of the content.
    pub sha256: Hash,
    /// How many attempts made such a file.
    pub count: u64,
    /// The first of those attempts, oldest first.
    pub makers: Vec<FileMaker>,
}

/// One attempt that made a file. The fields but `path` are those of its receipt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileMaker {
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: String,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The name that the attempt gave the file.
    pub path: String,
    /// How the attempt ended.
    pub outcome: Outcome,
    /// The command as it was executed.
    pub command: Vec<String>,
    /// The parameters of the unit's cell.
    pub params: Params,
    /// The tree of the code that ran, if the unit has code.
    pub snapshot: Option<Hash>,
    /// The git commit at which that snapshot was taken.
    pub git: Option<Revision>,
    /// The worker that made the attempt.
    pub worker: WorkerName,
    /// When the command started.
    pub started: Timestamp,
}

impl FileMaker {
    /// Describes the attempt of `receipt`, which has the file at `path`.
    pub fn new(receipt: Receipt, path: String) -> FileMaker {
        FileMaker {
            job: receipt.job,
            unit: receipt.unit,
            attempt: receipt.attempt,
            path,
            outcome: receipt.outcome,
            command: receipt.command,
            params: receipt.params,
            snapshot: receipt.snapshot,
            git: receipt.git,
            worker: receipt.worker,
            started: receipt.started,
        }
    }
}
