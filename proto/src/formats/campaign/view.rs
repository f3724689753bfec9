//! A campaign as its users see it, and what they send to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Order, Purpose, Rules, Run, State, StopReason, Verdict};
use crate::formats::is_default;
use crate::formats::role::Spending;
use crate::formats::wire::ShellEnv;
use crate::{Hash, JobId};

/// A campaign in short, as part of its job's status. Its scores are of the newest segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The name of the metric to improve.
    pub metric: String,
    /// The baseline's score. It is absent until that has been measured.
    pub baseline: Option<f64>,
    /// The trunk's score.
    pub best: Option<f64>,
    /// How many times the head has been promoted to be the trunk.
    pub promotions: u32,
    /// Why the campaign stops or has stopped. It is absent while the search goes on.
    pub stop_reason: Option<StopReason>,
    /// Why nothing more is proposed until a person acts.
    pub blocked: Option<String>,
    /// Whether the metric is printed by code that a candidate may edit.
    pub self_measured: bool,
    /// What its proposer and its director say that they have spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spending,
    /// The state and the score of each candidate.
    pub candidates: Vec<Row>,
}

/// A candidate in short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Its key in the idea tree, such as `1.2`.
    pub key: String,
    /// Where it stands.
    pub state: State,
    /// Its score. It is absent until a trial has given one.
    pub score: Option<f64>,
    /// Why it is in its state, where there is something to say.
    pub reason: Option<String>,
}

/// A candidate in full, as a node of the idea tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// Its key, state and score.
    #[serde(flatten)]
    pub row: Row,
    /// The key of the node above it. It is absent at the top of the tree.
    pub parent: Option<String>,
    /// What its change is expected to achieve.
    pub hypothesis: String,
    /// What was learnt from it and from its descendants, newest first.
    pub lessons: Vec<String>,
    /// Whether it takes no more children.
    pub closed: bool,
    /// The position in [`View::segments`] of the segment to which it belongs.
    pub segment: usize,
    /// The tree of the code that was measured. It is absent for an idea that has no code yet.
    pub code: Option<Hash>,
    /// The tree of the code that it changed.
    pub base: Option<Hash>,
    /// The score that it had to beat.
    pub reference: Option<f64>,
    /// The means of the secondary metrics in its screening trials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secondary: BTreeMap<String, f64>,
    /// The peak of GPU memory in its screening trials, or 0 if that is not known.
    pub memory_mib: u64,
}

/// How much better one version of the code scores than another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gain {
    /// The difference of the means, signed so that more is better.
    pub mean: f64,
    /// Half the width of its 95% confidence interval, if that can be estimated.
    pub ci95: Option<f64>,
}

/// The trunk's score beside the baseline's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    /// The baseline's mean score.
    pub baseline: f64,
    /// The trunk's mean score.
    pub trunk: f64,
    /// How many runs each mean rests on: the baseline's, then the trunk's.
    pub runs: [usize; 2],
    /// How much better the trunk is.
    pub gain: Gain,
}

/// A stretch of a campaign with one harness and one model of GPU. Scores compare only within it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    /// Why the segment was opened.
    pub why: String,
    /// The hash of its stored [`crate::formats::campaign::Harness`].
    pub harness: Hash,
    /// The tree of its baseline's code.
    pub code: Hash,
    /// The model of GPU that its first trial picked, if it used one.
    pub gpu: Option<String>,
    /// The standard deviation of scores of identical code. It is absent until code has been
    /// repeated.
    pub sigma: Option<f64>,
    /// The median absolute deviation of the baseline's scores, once it has been worked out.
    pub noise_floor: Option<f64>,
    /// Its trunk against its baseline, once both have scores.
    pub scores: Option<Comparison>,
    /// The means of the secondary metrics in its baseline's trials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secondary: BTreeMap<String, f64>,
    /// The same comparison on the held-out files, if it was made.
    pub held_out: Option<Comparison>,
}

/// One run of one version of the code, with one seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The number by which verdicts name it.
    pub number: usize,
    /// The name of its unit.
    pub unit: String,
    /// Why it was run.
    pub purpose: Purpose,
    /// The key of the candidate that made its code.
    pub key: String,
    /// The position in [`View::segments`] of the segment to which it belongs.
    pub segment: usize,
    /// The seed that it was given.
    pub seed: u64,
    /// Its score. It is absent if the trial crashed or has not ended.
    pub value: Option<f64>,
    /// What it took, and where its receipt is.
    #[serde(flatten)]
    pub run: Run,
}

/// One change of the trunk's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    /// The key of the candidate that made the change. It is absent for a segment's baseline.
    pub key: Option<String>,
    /// The tree of the code after the change.
    pub code: Hash,
    /// The score of that code, if it has been measured.
    pub score: Option<f64>,
}

/// How much of its budget a campaign has spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// How many candidates it has spent.
    pub candidates: u32,
    /// How many trials it has run.
    pub runs: u32,
    /// The durations of its trials, added up.
    pub run_ms: u64,
    /// The GPU time of its trials, added up.
    pub gpu_ms: u64,
    /// How long ago it began, as of its last move.
    pub time_ms: u64,
    /// What its proposer and its director say that they have spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spending,
}

/// All that is shown of a campaign, from which its tree, reports and exports are made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// The campaign's job.
    pub job: JobId,
    /// The job's name.
    pub name: String,
    /// How it searches and decides.
    pub rules: Rules,
    /// Whether it is over.
    pub ended: bool,
    /// Why it stops or has stopped. It is absent while the search goes on.
    pub stop_reason: Option<StopReason>,
    /// How many times the head has been promoted to be the trunk.
    pub promotions: u32,
    /// Whether the metric is printed by code that a candidate may edit.
    pub self_measured: bool,
    /// The code with every provisional keep, from which proposers start.
    pub head: Commit,
    /// The history of the confirmed code, oldest first.
    pub trunk: Vec<Commit>,
    /// Its segments, oldest first.
    pub segments: Vec<Segment>,
    /// Every node of the idea tree.
    pub candidates: Vec<Node>,
    /// The lessons that have reached the root of the tree.
    pub lessons: Vec<String>,
    /// The notes on the board that proposers read.
    pub notes: Vec<String>,
    /// Its trials, in the order of their numbers.
    pub trials: Vec<Trial>,
    /// Its decisions, oldest first.
    pub verdicts: Vec<Verdict>,
    /// How much of its budget it has spent.
    pub cost: Cost,
    /// Warnings about what its result does not show.
    pub caveats: Vec<String>,
    /// What waits for a person.
    pub waits: Vec<String>,
    /// The text that a proposer would be given now.
    pub brief: String,
    /// The commands that the campaign would accept now.
    pub next: Vec<String>,
}

/// A request to start a campaign.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    /// How it searches and decides.
    pub rules: Rules,
    /// The hash of the uploaded [`crate::formats::campaign::Harness`].
    pub harness: Hash,
    /// The uploaded tree of the baseline's code, without the held-out files.
    pub code: Hash,
    /// The folder in which the snapshot was taken.
    #[serde(default)]
    pub folder: Option<String>,
    /// The submitter's environment, which the units get on a local pool.
    #[serde(default)]
    pub shell: Option<ShellEnv>,
}

/// A request to add a candidate whose code was written outside the campaign.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Addition {
    /// The uploaded tree of the candidate's code.
    pub code: Option<Hash>,
    /// What the change is expected to achieve.
    pub hypothesis: String,
    /// The key of the node under which it goes, if one is named.
    pub parent: Option<String>,
    /// The key of the idea whose code this is, if it is already in the tree.
    pub idea: Option<String>,
    /// The key of the code that it changed. If it is absent, the nearest kept code is taken.
    pub base: Option<String>,
    /// Whether to only report how the code differs, and add nothing.
    pub dry_run: bool,
}

/// What a user can send to a campaign. No request carries a score.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// An order that brings no code.
    Order(Order),
    /// A new candidate with its code.
    Add(Addition),
    /// Opens a new segment. It may bring the hashes of a new harness and of the snapshot that has
    /// its files.
    Rebaseline(Option<(Hash, Hash)>),
}

/// A campaign's answer to a [`Request`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The candidate that the request made or named.
    #[serde(flatten)]
    pub row: Option<Row>,
    /// What the campaign decided because of the request.
    pub verdicts: Vec<Verdict>,
    /// How the code differs from its base, if the request added a folder.
    #[serde(skip_serializing_if = "is_default")]
    pub change: Option<Change>,
}

/// How an added folder differs from its base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The key of the code with which the folder was compared.
    pub base: String,
    /// The trees that were compared: the base's, then the folder's.
    pub trees: [Hash; 2],
    /// The paths that differ.
    pub files: Vec<String>,
    /// Why the change may not run, if it may not.
    pub fault: Option<String>,
}
