//! A study as its users see it: its steps, what was measured and said, and the files of its project.

pub mod by_hand;
pub mod documents;

use serde::{Deserialize, Serialize};

use crate::api::states;
use crate::files::File;
use crate::plan::Plan;
use crate::receipt::Metric;
use crate::wire::Shell;
use crate::{Hash, JobId, Timestamp, is_default};

pub const IDEA: &str = "idea.md";
pub const PLAN: &str = "plan.md";
pub const CODE: &str = "code/";
pub const RESULTS: &str = "results/";
pub const SUMMARY: &str = "results/summary.md";
pub const RUN_LOG: &str = "results/run.log";
pub const REVIEW: &str = "review.md";
pub const STATE: &str = "state.md";
pub const CRITIC: &str = "critic.md";
pub const BLIND: &str = "blind_review.md";
pub const REPORTS: [&str; 4] = [REVIEW, STATE, CRITIC, BLIND];

/// The least mean of the blind reviewers' ratings with which a study is accepted.
pub const PASS_MARK: f64 = 5.5;
pub const DEFAULT_CYCLES: u32 = 3;

states!(Stage { Pilot = "pilot", Main = "main" });
states!(Status { Pending = "pending", Running = "running", Done = "done", Skipped = "skipped", Blocked = "blocked" });
states!(RunStatus { Completed = "completed", NotMet = "not_met", Crashed = "crashed" });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub stage: Stage,
    pub cycle: u32,
    pub closed: bool,
    pub accepted: bool,
    /// The mean of the newest blind review, if that had two scores.
    pub rating: Option<f64>,
    /// The last self-rating less that mean.
    pub calibration_gap: Option<f64>,
    /// Why it is closed, or blocked.
    pub reason: Option<String>,
    /// Some of its evidence is a client's word, not a receipt.
    pub self_reported: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Status,
    pub cycle: u32,
    pub stage: Stage,
    pub blocked_by: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub claimed_by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease_expires_at: Option<Timestamp>,
    /// How it ended, or why it is blocked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub self_reported: bool,
    /// The pool's units that it was carried out as.
    #[serde(default, skip_serializing_if = "is_default")]
    pub units: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Vec<Said>,
}

/// One judge's answer in short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Said {
    pub role: String,
    pub model: Option<String>,
    pub unit: Option<String>,
    pub verdict: String,
    pub points: Vec<String>,
}

/// A success criterion beside what was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    #[serde(flatten)]
    pub criterion: documents::Criterion,
    /// Over the cells. Absent if any of them did not report it.
    pub mean: Option<Metric>,
    pub met: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub step: String,
    pub stage: Stage,
    /// The pool's unit or matrix. Absent: it ran on a client, and `receipt` is that client's word.
    pub unit: Option<String>,
    pub status: RunStatus,
    pub cells: u64,
    pub criteria: Vec<Checked>,
    pub code: Hash,
    pub plan: Option<Hash>,
    /// The tree of `results/` as roles see it.
    pub results: Hash,
    /// By hand: a [`by_hand::RunReceipt`].
    pub receipt: Option<Hash>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub job: JobId,
    #[serde(flatten)]
    pub summary: Summary,
    pub by_hand: bool,
    pub idea: Option<Hash>,
    pub max_cycles: u32,
    pub roles: Option<Hash>,
    pub hypothesis: Option<String>,
    pub self_rating: Option<f64>,
    pub steps: Vec<Step>,
    pub runs: Vec<Run>,
    /// What its project folder should hold of what the study has made.
    pub files: Vec<File>,
}

/// Every hash is of something uploaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub name: String,
    pub idea: Option<Hash>,
    /// A [`crate::plan::roles::Roles`].
    pub roles: Option<Hash>,
    /// The tree of the `code/` with which it begins.
    pub code: Option<Hash>,
    pub max_cycles: Option<u32>,
    pub by_hand: bool,
    pub trust_reports: bool,
    /// The text of a `workflow_queue.json` to take over.
    pub adopt: Option<String>,
    pub folder: Option<String>,
    pub shell: Option<Shell>,
}

impl Start {
    /// The plan of its job, from that of its roles file.
    pub fn plan(&self, of_roles: Option<&Plan>) -> Plan {
        let plan = of_roles.cloned().unwrap_or_else(|| Plan::new(String::new(), Vec::new()));
        Plan { name: if plan.name.is_empty() { self.name.clone() } else { plan.name.clone() }, ..plan }
    }
}
