//! A campaign as its users see it, and what they send to it.

use serde::{Deserialize, Serialize};

use super::{Order, Purpose, Rules, Run, State, StopReason, Verdict};
use crate::wire::Shell;
use crate::{Hash, JobId, is_default};

/// Scores are of the newest segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub metric: String,
    pub baseline: Option<f64>,
    /// The trunk's score.
    pub best: Option<f64>,
    pub promotions: u32,
    pub stop_reason: Option<StopReason>,
    /// Why nothing more is proposed until a person acts.
    pub blocked: Option<String>,
    /// Code that a candidate may edit prints the metric.
    pub self_measured: bool,
    pub candidates: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub key: String,
    pub state: State,
    pub score: Option<f64>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    #[serde(flatten)]
    pub row: Row,
    pub parent: Option<String>,
    pub hypothesis: String,
    /// Its own and its descendants', newest first.
    pub lessons: Vec<String>,
    /// It takes no more children.
    pub closed: bool,
    pub segment: usize,
    /// The code that was measured, and the code that that changed.
    pub code: Option<Hash>,
    pub base: Option<Hash>,
    /// The score that it had to beat.
    pub reference: Option<f64>,
    pub memory_mib: u64,
}

/// A mean difference, where more is better, and half the width of its 95% interval.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gain {
    pub mean: f64,
    pub ci95: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub baseline: f64,
    pub trunk: f64,
    pub runs: [usize; 2],
    pub gain: Gain,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub why: String,
    pub harness: Hash,
    pub code: Hash,
    pub gpu: Option<String>,
    pub sigma: Option<f64>,
    pub noise_floor: Option<f64>,
    pub scores: Option<Comparison>,
    pub held_out: Option<Comparison>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub number: usize,
    pub unit: String,
    pub purpose: Purpose,
    /// The candidate that made its code.
    pub key: String,
    pub segment: usize,
    pub seed: u64,
    pub value: Option<f64>,
    #[serde(flatten)]
    pub run: Run,
}

/// One change of the trunk's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    /// Absent for a segment's baseline.
    pub key: Option<String>,
    pub code: Hash,
    pub score: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub candidates: u32,
    pub runs: u32,
    pub run_ms: u64,
    pub gpu_ms: u64,
    pub time_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub job: JobId,
    pub name: String,
    pub rules: Rules,
    pub ended: bool,
    pub stop_reason: Option<StopReason>,
    pub promotions: u32,
    pub self_measured: bool,
    pub head: Commit,
    pub trunk: Vec<Commit>,
    pub segments: Vec<Segment>,
    pub candidates: Vec<Node>,
    pub lessons: Vec<String>,
    pub notes: Vec<String>,
    pub trials: Vec<Trial>,
    pub verdicts: Vec<Verdict>,
    pub cost: Cost,
    /// What its result does not show.
    pub caveats: Vec<String>,
    /// What waits for a person.
    pub waits: Vec<String>,
    pub brief: String,
    /// The commands that it would take now.
    pub next: Vec<String>,
}

/// Each hash is of something uploaded. `code` lacks the held-out files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub rules: Rules,
    pub harness: Hash,
    pub code: Hash,
    #[serde(default)]
    pub folder: Option<String>,
    #[serde(default)]
    pub shell: Option<Shell>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Addition {
    pub code: Option<Hash>,
    pub hypothesis: String,
    pub parent: Option<String>,
    pub idea: Option<String>,
    /// The key of the code that it changed. Absent: whichever it is nearest to.
    pub base: Option<String>,
    pub dry_run: bool,
}

/// No request carries a score.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Order(Order),
    Add(Addition),
    /// A new harness, and the snapshot that has its files.
    Rebaseline(Option<(Hash, Hash)>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The candidate that it made or named.
    #[serde(flatten)]
    pub row: Option<Row>,
    pub verdicts: Vec<Verdict>,
    #[serde(skip_serializing_if = "is_default")]
    pub change: Option<Change>,
}

/// How an added folder differs from its base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub base: String,
    pub trees: [Hash; 2],
    pub files: Vec<String>,
    pub fault: Option<String>,
}
