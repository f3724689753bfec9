//! What a unit runs and what it asks for. All cells of a matrix share one [`Spec`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::wandb::Launch;
use crate::attention::Unanswered;
use crate::role::Assignment;
use crate::{is_default, text};

const DEFAULT_TYPE: &str = "run";

/// Either form may hold `{{name}}`s.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Exec(Vec<String>),
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Command::Shell(script) => f.write_str(script.trim()),
            Command::Exec(words) => f.write_str(&words.join(" ")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    #[serde(rename = "type")]
    pub kind: String,
    pub run: Command,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// The names of variables that come from the worker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: Ask,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u16,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<String>,
    /// Its plan says `outputs: []`, so nothing of the working folder is kept by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_outputs: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bulky: Vec<String>,
    /// A regular expression for each metric.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metrics: IndexMap<String, String>,
    /// Whether metrics are also taken from trackers and frameworks.
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    pub capture: bool,
    /// For each metric, which of its values stands in the results. Others have their last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: BTreeMap<String, Aggregate>,
    /// A folder in the working folder that takes the place of `$MUSTER_CHECKPOINT`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<String>,
    /// A failure of any line, or of any part of a pipe, fails the unit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strict: bool,
    /// The time between TERM and KILL, in place of the worker's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_early: Option<Box<StopEarly>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reuse: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint_every_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_ids: GpuIds,
    /// Units that share one never run together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub locks: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<Unanswered>,
    /// It is an agent's or a model's turn. `run` is then only shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Box<Assignment>>,
    /// The metric that the `score` of a last JSON object stands for, if nothing else reports it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub score_as: Option<String>,
    /// It comes from a W&B sweep file, and is started as `wandb agent` would start it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wandb: Option<Box<Launch>>,
}

fn yes() -> bool {
    true
}

fn is_yes(value: &bool) -> bool {
    *value
}

/// One value that stands for all the values of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregate {
    Last,
    Min,
    Max,
    Mean,
}

impl Spec {
    pub fn new(run: Command) -> Spec {
        Spec {
            kind: DEFAULT_TYPE.to_owned(),
            run,
            env: BTreeMap::new(),
            secrets: BTreeSet::new(),
            ask: Ask::default(),
            timeout_ms: None,
            retries: 0,
            priority: 0,
            outputs: Vec::new(),
            no_outputs: false,
            bulky: Vec::new(),
            metrics: IndexMap::new(),
            capture: true,
            summary: BTreeMap::new(),
            checkpoint: None,
            strict: false,
            grace_ms: None,
            stop_early: None,
            reuse: false,
            checkpoint_every_ms: None,
            gpu_ids: GpuIds::Uuid,
            locks: BTreeSet::new(),
            group: None,
            review: None,
            role: None,
            score_as: None,
            wandb: None,
        }
    }
}

/// The resources of one unit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Ask {
    pub cpus: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mib: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub vram: Vram,
    /// Labels, each with the values that will do. The label `gpu` is part of the GPU's model.
    #[serde(skip_serializing_if = "is_default")]
    pub requires: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub data: BTreeSet<String>,
}

impl Default for Ask {
    fn default() -> Self {
        Ask {
            cpus: 1,
            memory_mib: 0,
            gpus: 0,
            vram: Vram::Whole,
            requires: BTreeMap::new(),
            data: BTreeSet::new(),
        }
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", text::count(self.cpus, "cpu"))?;
        if self.memory_mib > 0 {
            write!(f, ", {}", text::mib(self.memory_mib))?;
        }
        if self.gpus > 0 {
            write!(f, ", {}", text::count(self.gpus, "GPU"))?;
        }
        match self.vram {
            Vram::Mib(size) if self.gpus > 0 => write!(f, " ({})", text::mib(size)),
            Vram::Auto if self.gpus > 0 => f.write_str(" (auto)"),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vram {
    /// Its GPUs are its alone.
    #[default]
    Whole,
    Mib(u64),
    Auto,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuIds {
    #[default]
    Uuid,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Minimize,
    Maximize,
}

impl Goal {
    pub fn beats(self, one: f64, other: f64) -> bool {
        match self {
            Goal::Minimize => one < other,
            Goal::Maximize => one > other,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopEarly {
    pub metric: String,
    pub goal: Goal,
    /// The steps at which cells are compared, in rising order.
    pub rungs: Vec<u64>,
    /// The best one in `eta` goes on.
    pub eta: u32,
}

impl StopEarly {
    /// `after`, `after × eta`, `after × eta²`, …
    pub fn rungs_from(after: u64, eta: u32) -> Vec<u64> {
        let steps = std::iter::successors(Some(after), |step| step.checked_mul(eta.into()));
        steps.take_while(|&step| step == after || step < 1 << 32).take(32).collect()
    }
}

/// The settings that `retry --set` changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Patch {
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Command>,
    /// Added to the unit's own.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub vram: Option<Vram>,
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Option<BTreeMap<String, Vec<String>>>,
    #[serde(skip_serializing_if = "is_default")]
    pub data: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub capture: Option<bool>,
    /// Added to the unit's own.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: BTreeMap<String, Aggregate>,
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub strict: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub grace_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_ids: Option<GpuIds>,
}

impl Patch {
    pub fn apply(&self, spec: &mut Spec) {
        fn set<T: Clone>(field: &mut T, value: &Option<T>) {
            if let Some(value) = value {
                field.clone_from(value);
            }
        }
        set(&mut spec.kind, &self.kind);
        set(&mut spec.run, &self.run);
        spec.env.extend(self.env.clone());
        set(&mut spec.secrets, &self.secrets);
        set(&mut spec.ask.cpus, &self.cpus);
        set(&mut spec.ask.memory_mib, &self.memory_mib);
        set(&mut spec.ask.gpus, &self.gpus);
        set(&mut spec.ask.vram, &self.vram);
        if self.gpus.is_none() && self.vram.is_some_and(|vram| vram != Vram::Whole) {
            spec.ask.gpus = spec.ask.gpus.max(1);
        }
        set(&mut spec.ask.requires, &self.requires);
        set(&mut spec.ask.data, &self.data);
        spec.timeout_ms = self.timeout_ms.or(spec.timeout_ms);
        set(&mut spec.retries, &self.retries);
        set(&mut spec.priority, &self.priority);
        set(&mut spec.outputs, &self.outputs);
        set(&mut spec.no_outputs, &self.outputs.as_ref().map(Vec::is_empty));
        set(&mut spec.capture, &self.capture);
        spec.summary.extend(self.summary.clone());
        spec.checkpoint = self.checkpoint.clone().or(spec.checkpoint.take());
        set(&mut spec.strict, &self.strict);
        spec.grace_ms = self.grace_ms.or(spec.grace_ms);
        set(&mut spec.gpu_ids, &self.gpu_ids);
    }
}
