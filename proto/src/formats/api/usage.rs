//! The report of who has used a pool, and how much. A figure that nothing measured is absent, and never zero.

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::formats::{is_default, states};

states!(
    /// What each row of a usage report stands for.
    UsageGrouping {
        /// The token that submitted the jobs.
        Owner = "owner",
        /// One job.
        Job = "job",
        /// The worker that made the attempts.
        Worker = "worker"
    }
);

/// What was used of a pool between two times, in answer to `GET /usage`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    /// The start of the window.
    pub since: Timestamp,
    /// The end of the window, which is when the report was made.
    pub until: Timestamp,
    /// What each row stands for.
    pub by: UsageGrouping,
    /// The rows, with the most GPU hours first.
    pub rows: Vec<UsageRow>,
    /// The figures of the whole pool, also of rows that are not listed.
    pub total: Usage,
    /// What the figures leave out, in words for people.
    pub notes: Vec<String>,
}

/// What one owner, job or worker has used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageRow {
    /// The owner, unless the row is a worker's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// The job, if the row is a job's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Option<crate::JobId>,
    /// The name of that job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The worker, if the row is a worker's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker: Option<crate::WorkerName>,
    /// The figures.
    #[serde(flatten)]
    pub usage: Usage,
}

/// What some attempts have used within a window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// How many attempts held a lease within the window.
    pub attempts: u64,
    /// How many of those still run.
    pub running: u64,
    /// How many of those were lost, and so have no receipt.
    pub lost: u64,
    /// For how long they held GPUs. A share of a card counts as that part of it.
    pub gpu_hours: f64,
    /// The mean load of those GPUs in percent, over the GPU hours for which it was measured.
    pub gpu_busy_percent: Option<f64>,
    /// The CPU time that their processes used.
    pub cpu_hours: Option<f64>,
    /// The energy that their GPUs used.
    pub energy_kwh: Option<f64>,
    /// What the last three figures leave out.
    pub unmeasured: Unmeasured,
}

/// How much of some attempts' use has no measurement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unmeasured {
    /// The GPU hours whose load is not known.
    pub busy_gpu_hours: f64,
    /// The GPU hours whose energy is not known.
    pub energy_gpu_hours: f64,
    /// The attempts whose CPU time is not known.
    pub cpu_attempts: u64,
}
