//! How a job calls for a person, and how a running unit asks one for a review.

use serde::{Deserialize, Serialize};

use crate::api::{Counts, states};
use crate::plan::Command;
use crate::{Hash, JobId, is_default};

/// What a unit writes to `$MUSTER_OUT`, and what it then finds there.
pub const REQUEST_FILE: &str = "REVIEW_REQUESTED.json";
pub const RESPONSE_FILE: &str = "REVIEW_RESPONSE.json";

states!(Occasion { Progress = "progress", Checkpoint = "checkpoint", Blocked = "blocked" });
states!(Action { Continue = "continue", Abort = "abort" });
states!(Call { Idle = "idle", Stale = "stale", Stuck = "stuck", Synthesis = "ready_for_synthesis", Undelivered = "undelivered" });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    /// Counts an attempt's requests, from 1.
    pub number: u32,
    pub reason: Occasion,
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Vec<String>,
    /// The tree of those of them that were uploaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Option<Hash>,
}

impl Review {
    pub fn pauses(&self) -> bool {
        self.reason != Occasion::Progress
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    pub action: Action,
    #[serde(default)]
    pub message: String,
}

/// A request that waits for its answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenReview {
    pub unit: String,
    #[serde(flatten)]
    pub review: Review,
}

/// What happens to a request that nobody answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unanswered {
    pub after_ms: u64,
    pub then: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Periods {
    pub idle_ms: u64,
    pub stale_ms: u64,
    pub stuck_ms: u64,
}

impl Default for Periods {
    fn default() -> Self {
        Periods { idle_ms: 30 * 60_000, stale_ms: 120 * 60_000, stuck_ms: 120 * 60_000 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notify {
    Run(Command),
    Url(String),
}

/// The hidden command of the `muster` binary that posts its standard input to a URL.
pub const POST_COMMAND: &str = "__post";

states!(GroupState { Active = "active", Blocked = "blocked", Ready = "ready_for_synthesis" });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupRow {
    pub group: String,
    pub state: GroupState,
    pub counts: Counts,
    pub jobs: Vec<JobId>,
}
