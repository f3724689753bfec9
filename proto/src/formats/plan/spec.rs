//! What a unit runs and what it asks for. All cells of a matrix share one [`Spec`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Launch;
use crate::Hash;
use crate::formats::attention::ReviewTimeout;
use crate::formats::channel::Console;
use crate::formats::is_default;
use crate::formats::role::Assignment;
use crate::util::text;

const DEFAULT_TYPE: &str = "run";

/// A command line of a plan. Either form may hold `{{name}}`s.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Command {
    /// A script, which goes to `sh -c`.
    Shell(String),
    /// A program and its arguments, which are executed as they are.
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

/// A unit's command and settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// The unit's type, by which workers choose it.
    #[serde(rename = "type")]
    pub kind: String,
    /// The command to run.
    pub run: Command,
    /// The container image in which the command and the plan's `setup` run, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// Environment variables to set. Their values may hold `{{name}}`s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// The names of variables that come from the worker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: BTreeSet<String>,
    /// The resources that the unit needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: Resources,
    /// How long the command of one attempt may run. If it is absent, there is no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    /// How often a failure or a timeout is tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u16,
    /// The unit's place in the queue. Higher runs first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// Whether it may use idle GPUs past its owner's quota, and is handed back for a better claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preemptible: bool,
    /// Globs of the files in the working folder that are artifacts, beside all of `$MUSTER_OUT`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<String>,
    /// Whether its plan says `outputs: []`, so that nothing of the working folder is kept by
    /// default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_outputs: bool,
    /// Globs of the artifacts that stay on the worker until somebody asks for them.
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
    /// Whether a failure of any line, or of any part of a pipe, fails the unit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strict: bool,
    /// Whether a person works in it. Its command then talks to whoever attaches, and has no log.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// How its command is connected to that person, if it is interactive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub console: Console,
    /// The time between TERM and KILL, in place of the worker's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace_ms: Option<u64>,
    /// The rule that stops cells which fall behind, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_early: Option<Box<StopEarly>>,
    /// Whether an earlier receipt with the same fingerprint stands in for a run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reuse: bool,
    /// How often the checkpoint is uploaded while the unit runs, if the plan says so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint_every_ms: Option<u64>,
    /// How its GPUs are named in `CUDA_VISIBLE_DEVICES`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_ids: GpuIds,
    /// The names of its locks. Units that share one never run together, across all jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub locks: BTreeSet<String>,
    /// A label that joins it with units of any job into one line of inquiry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// What happens to a request for a review that nobody answers. If it is absent, the unit waits
    /// for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<ReviewTimeout>,
    /// The turn of an agent or a model, if the unit is one. `run` is then only shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Box<Assignment>>,
    /// The metric that the `score` of a last JSON object stands for, if nothing else reports it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub score_as: Option<String>,
    /// How to start the unit as `wandb agent` would, if it comes from a W&B sweep file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wandb: Option<Box<Launch>>,
}

fn yes() -> bool {
    true
}

fn is_one(value: &u32) -> bool {
    *value == 1
}

fn is_yes(value: &bool) -> bool {
    *value
}

/// One value that stands for all the values of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregate {
    /// The value that was reported last.
    Last,
    /// The lowest value.
    Min,
    /// The highest value.
    Max,
    /// The mean of the values.
    Mean,
}

impl Spec {
    /// Whether the plan says that the unit has a checkpoint, from which another attempt goes on.
    pub fn declares_checkpoint(&self) -> bool {
        self.checkpoint.is_some() || self.checkpoint_every_ms.is_some()
    }

    /// How long the unit may need a worker without a break, if that is known.
    pub fn unbroken_ms(&self) -> Option<u64> {
        self.timeout_ms.filter(|_| !self.declares_checkpoint())
    }

    /// Makes the settings of a unit that gives nothing but its command.
    pub fn new(run: Command) -> Spec {
        Spec {
            kind: DEFAULT_TYPE.to_owned(),
            run,
            image: None,
            env: BTreeMap::new(),
            secrets: BTreeSet::new(),
            ask: Resources::default(),
            timeout_ms: None,
            retries: 0,
            priority: 0,
            preemptible: false,
            outputs: Vec::new(),
            no_outputs: false,
            bulky: Vec::new(),
            metrics: IndexMap::new(),
            capture: true,
            summary: BTreeMap::new(),
            checkpoint: None,
            strict: false,
            interactive: false,
            console: Console::default(),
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
pub struct Resources {
    /// On how many workers it runs at once. It takes the other resources on each of them.
    #[serde(skip_serializing_if = "is_one")]
    pub nodes: u32,
    /// How many of its worker's slots it takes.
    pub cpus: u32,
    /// The memory that it is promised, and past which it is stopped. 0 means neither.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mib: u64,
    /// How many GPUs it gets.
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: u32,
    /// Its share of each of those GPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub vram: Vram,
    /// Labels, each with the values that will do. The label `gpu` is part of the GPU's model.
    #[serde(skip_serializing_if = "is_default")]
    pub requires: BTreeMap<String, Vec<String>>,
    /// The names of the data sets that it reads. Its worker must declare those that are not in `stored_data`.
    #[serde(skip_serializing_if = "is_default")]
    pub data: BTreeSet<String>,
    /// The content of each of those that the pool stores. The coordinator fills this in at submission.
    #[serde(skip_serializing_if = "is_default")]
    pub stored_data: BTreeMap<String, Hash>,
}

impl Resources {
    /// Whether it runs on several workers at once.
    pub fn is_multi_node(&self) -> bool {
        self.nodes > 1
    }

    /// How many GPUs it gets on all its nodes together.
    pub fn total_gpus(&self) -> u32 {
        self.gpus.saturating_mul(self.nodes)
    }

    /// The names of the data sets that its worker must declare with `--data`.
    pub fn declared_data(&self) -> impl Iterator<Item = &String> {
        let names = self.data.iter();
        names.filter(|name| !self.stored_data.contains_key(*name))
    }
}

impl Default for Resources {
    fn default() -> Self {
        Resources {
            nodes: 1,
            cpus: 1,
            memory_mib: 0,
            gpus: 0,
            vram: Vram::Whole,
            requires: BTreeMap::new(),
            data: BTreeSet::new(),
            stored_data: BTreeMap::new(),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", text::count(self.cpus, "cpu"))?;
        if self.memory_mib > 0 {
            write!(f, ", {}", text::mib(self.memory_mib))?;
        }
        if self.gpus > 0 {
            write!(f, ", {}", text::count(self.gpus, "GPU"))?;
        }
        match self.vram {
            Vram::Mib(size) if self.gpus > 0 => write!(f, " ({})", text::mib(size))?,
            Vram::Auto if self.gpus > 0 => f.write_str(" (auto)")?,
            _ => {}
        }
        if self.is_multi_node() {
            write!(f, " on each of {} nodes", self.nodes)?;
        }
        Ok(())
    }
}

/// How much of each of its GPUs a unit takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vram {
    /// Its GPUs are its alone.
    #[default]
    Whole,
    /// It is promised this many MiB, and may share the GPU with other units.
    Mib(u64),
    /// The pool measures how much it needs.
    Auto,
}

/// How a unit's GPUs are named in `CUDA_VISIBLE_DEVICES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuIds {
    /// They are named by UUID.
    #[default]
    Uuid,
    /// They are named by index, for tools that cannot read UUIDs.
    Index,
}

/// Which way a metric is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Lower values are better.
    Minimize,
    /// Higher values are better.
    Maximize,
}

impl Goal {
    /// Whether `one` is strictly better than `other`. It is false if either is NaN.
    pub fn beats(self, one: f64, other: f64) -> bool {
        match self {
            Goal::Minimize => one < other,
            Goal::Maximize => one > other,
        }
    }
}

/// A rule that stops the cells which fall behind, by asynchronous successive halving.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopEarly {
    /// The metric by which cells are compared.
    pub metric: String,
    /// Whether lower or higher values are better.
    pub goal: Goal,
    /// The steps at which cells are compared, in rising order.
    pub rungs: Vec<u64>,
    /// How sharply cells are thinned: at each rung the best one in `eta` goes on.
    pub eta: u32,
}

impl StopEarly {
    /// The rungs `after`, `after × eta`, `after × eta²` and so on, up to 32 of them.
    pub fn rungs_from(after: u64, eta: u32) -> Vec<u64> {
        let steps = std::iter::successors(Some(after), |step| step.checked_mul(eta.into()));
        steps
            .take_while(|&step| step == after || step < 1 << 32)
            .take(32)
            .collect()
    }
}
