//! The types for involving a person: a job's notification settings, and a running unit's request for a review, with
//! its answer.

use serde::{Deserialize, Serialize};

use crate::formats::api::Counts;
use crate::formats::plan::Command;
use crate::formats::{is_default, states};
use crate::{Hash, JobId};

/// The file that a unit writes in `$MUSTER_OUT` to ask for a review.
pub const REQUEST_FILE: &str = "REVIEW_REQUESTED.json";
/// The file in `$MUSTER_OUT` in which the unit then finds the answer.
pub const RESPONSE_FILE: &str = "REVIEW_RESPONSE.json";

states!(
    /// Why a unit asks for a review.
    ReviewReason {
        /// It only reports how far it is, and runs on.
        Progress = "progress",
        /// It has reached a point that a person should check, and is frozen until the answer.
        Checkpoint = "checkpoint",
        /// It cannot go on by itself, and is frozen until the answer.
        Blocked = "blocked"
    }
);

states!(
    /// What the answer to a review tells the unit to do.
    Action {
        /// The unit runs on.
        Continue = "continue",
        /// The unit is stopped, and fails.
        Abort = "abort"
    }
);

states!(
    /// Why a job calls for a person.
    AlertKind {
        /// An attempt has printed nothing for the `idle` period.
        Idle = "idle",
        /// An attempt has printed nothing for the `stale` period.
        Stale = "stale",
        /// The job has units that could start, but nothing of it has run for the `stuck` period.
        Stuck = "stuck",
        /// All units of a group are done.
        Synthesis = "ready_for_synthesis",
        /// A notification could not be delivered.
        Undelivered = "undelivered",
        /// An attempt has held a GPU without using it for the `idle_gpu` period.
        IdleGpu = "idle_gpu",
        /// That attempt uses its GPUs again. This ends the call, and needs no person.
        GpuInUse = "gpu_in_use"
    }
);

/// A running unit's request for a review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    /// The request's number among those of its attempt, from 1.
    pub number: u32,
    /// Why the unit asks, which decides whether it waits.
    pub reason: ReviewReason,
    /// What the unit has to say to the reviewer.
    pub message: String,
    /// The unit's own name for the stage of its work. It may be empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: String,
    /// The paths of the files that the reviewer should look at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Vec<String>,
    /// The tree of those `artifacts` that were uploaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Option<Hash>,
}

impl Review {
    /// Whether the unit is frozen until the request is answered.
    pub fn pauses(&self) -> bool {
        self.reason != ReviewReason::Progress
    }
}

/// The answer to a request for a review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    /// Whether the unit runs on or fails.
    pub action: Action,
    /// What the reviewer has to say to the unit. It may be empty.
    #[serde(default)]
    pub message: String,
}

/// A request that waits for its answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenReview {
    /// The unit that asks.
    pub unit: String,
    /// What it asks.
    #[serde(flatten)]
    pub review: Review,
}

/// What happens to a request that nobody answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewTimeout {
    /// How long the unit waits for an answer.
    pub after_ms: u64,
    /// The answer that the unit gets after that time.
    pub then: Action,
}

/// How long a job may be quiet before it calls for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertThresholds {
    /// How long an attempt may print nothing before the first call.
    pub idle_ms: u64,
    /// How long an attempt may print nothing before the second call.
    pub stale_ms: u64,
    /// How long nothing of the job may run although some of it could.
    pub stuck_ms: u64,
    /// How long an attempt may hold a GPU without using it.
    #[serde(
        default = "default_idle_gpu_ms",
        skip_serializing_if = "is_default_idle_gpu"
    )]
    pub idle_gpu_ms: u64,
}

fn default_idle_gpu_ms() -> u64 {
    30 * 60_000
}

fn is_default_idle_gpu(period_ms: &u64) -> bool {
    *period_ms == default_idle_gpu_ms()
}

impl Default for AlertThresholds {
    fn default() -> Self {
        AlertThresholds {
            idle_ms: 30 * 60_000,
            stale_ms: 120 * 60_000,
            stuck_ms: 120 * 60_000,
            idle_gpu_ms: default_idle_gpu_ms(),
        }
    }
}

/// Where the events of a job that need a person are delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notify {
    /// A command, which runs on the coordinator and gets the event on standard input.
    Run(Command),
    /// The URL of a webhook, to which the event is posted.
    Url(String),
}

/// The hidden command of the `muster` binary that posts its standard input to a URL.
pub const POST_COMMAND: &str = "__post";

states!(
    /// Where a group of units stands, across all its jobs.
    GroupState {
        /// Its work can still move, and none of it has failed or is blocked.
        Active = "active",
        /// One of its units has failed or is blocked, or the rest cannot move.
        Blocked = "blocked",
        /// All of its units are done.
        Ready = "ready_for_synthesis"
    }
);

/// One entry in the list of a pool's groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupRow {
    /// The label that its units share.
    pub group: String,
    /// Where the group stands.
    pub state: GroupState,
    /// How many of its units are in each state.
    pub counts: Counts,
    /// The jobs that have units in it.
    pub jobs: Vec<JobId>,
}
