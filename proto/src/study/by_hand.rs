//! The verbs of `muster engine`, as the command sends them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::states;
use crate::files::File;
use crate::receipt::Metrics;
use crate::role::Decision;
use crate::wire::Shell;
use crate::{Hash, Refusal, Timestamp};

pub const DEFAULT_WORKER: &str = "coordinator";
pub const LEASE_SECONDS: u32 = 7_200;
pub const DONE_PROMISE: &str = "<promise>AUTORESEARCH_DONE</promise>";
pub const ARTIFACTS: &str = "results/run_artifacts";
pub const RECEIPTS: &str = "results/run_receipts";
pub const QUEUE_FILE: &str = "workflow_queue.json";
/// The engine puts the state's hash under this key, and the coordinator that of the event which names it.
pub const EVENT_HASH: &str = "execution_event_hash";

states!(Completion { Done = "done", Skipped = "skipped", Blocked = "blocked", Failed = "failed" });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Verb {
    /// On a study that exists.
    Init {
        idea: Option<Hash>,
        max_cycles: Option<u32>,
        roles: Option<Hash>,
        trust_reports: bool,
    },
    Ready,
    Claim {
        types: Vec<String>,
        lease_seconds: u32,
        prompt: bool,
    },
    NextPrompt,
    Heartbeat {
        unit: String,
        lease_seconds: Option<u32>,
    },
    Release {
        unit: String,
    },
    Complete {
        unit: String,
        status: Completion,
        result: Option<String>,
    },
    /// With `gpus`, it runs on the pool.
    BeginRun {
        unit: String,
        argv: Vec<String>,
        gpus: Option<u32>,
    },
    /// `run` is the number that `BeginRun` answered. A run on the pool needs no report.
    EndRun {
        unit: String,
        run: u32,
        report: Option<Box<RunReport>>,
    },
    /// Answers `waiting` until the judges have ended.
    Judge {
        unit: String,
    },
    AfterResultAnalysis {
        unit: String,
        decision: Option<Decision>,
    },
    AfterCritic {
        unit: String,
    },
    AfterBlindReview {
        unit: String,
    },
    SkipCycle {
        cycle: u32,
    },
    VerifyClose,
}

/// What the command saw in the project's folder, as far as the verb needs it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    pub root: String,
    pub reports: BTreeMap<String, String>,
    pub plan: Option<Hash>,
    pub code: Option<Hash>,
    /// By path below `results/run_artifacts`.
    pub artifacts: BTreeMap<String, Hash>,
    /// The idea, and the files in `results/run_receipts`.
    pub copies: BTreeMap<String, Hash>,
    /// What `.claude/settings.json` allows and should not.
    pub unsafe_rules: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    #[serde(flatten)]
    pub verb: Verb,
    /// Absent: [`DEFAULT_WORKER`], or for `judge` and the `after` verbs whoever holds the unit.
    #[serde(default)]
    pub worker: Option<String>,
    #[serde(default)]
    pub project: Project,
    #[serde(default)]
    pub shell: Option<Shell>,
}

/// A run that the client made. Its files and its log are uploaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunReport {
    pub exit_code: Option<i32>,
    /// What went wrong, where the exit code does not say.
    pub error: Option<String>,
    pub host: String,
    pub started: Timestamp,
    pub duration_ms: u64,
    pub metrics: Metrics,
    pub log: Option<Hash>,
    pub files: Vec<File>,
}

/// `results/run_receipts/UNIT.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunReceipt {
    pub unit: String,
    pub argv: Vec<String>,
    pub code: Hash,
    pub self_reported: bool,
    /// The event with the worker's own receipt.
    pub event: Option<u64>,
    #[serde(flatten)]
    pub report: RunReport,
}

/// One line of JSON with a `status`, and the command's exit code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub exit: u8,
    pub line: Value,
}

impl Reply {
    pub fn new(status: &str) -> Reply {
        Reply { exit: 0, line: json!({"status": status}) }
    }

    pub fn rejected(exit: u8, reason: &str, message: impl Into<String>, remedy: impl Into<String>) -> Reply {
        let line = json!({"status": "rejected", "reason": reason, "message": message.into(), "remedy": remedy.into()});
        Reply { exit, line }
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Reply {
        self.line[key] = json!(value);
        self
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal { code, message, remedy }: Refusal) -> Reply {
        Reply::rejected(code.exit_code(), json!(code).as_str().unwrap_or_default(), message, remedy)
    }
}
