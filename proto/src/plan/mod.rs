//! Plans, from the file that a user writes to the form that a pool stores.
//!
//! `document` reads YAML or JSON into a tree of text with line numbers. `source` names the fields
//! and checks each by itself. `resolve` turns ranges and samples into lists of values, and `check`
//! looks at the whole. A pool sees only the resolved [`Plan`], and checks it again.

pub mod campaign;
mod cells;
mod check;
mod distribution;
pub mod document;
mod fields;
pub mod hydra;
pub mod inline;
pub mod marionette;
mod matrix;
mod range;
mod resolve;
pub mod roles;
pub mod shell;
mod source;
mod spec;
pub mod template;
pub mod wandb;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use cells::{Axis, Cells, Params};
pub use check::{Flaw, Outline, checkpoint_folder, globs};
pub use resolve::{Code, Loaded, Options, follow_ups, resolve};
pub use source::{parse_patch, schema};
pub use spec::{Aggregate, Ask, Command, Goal, GpuIds, Patch, Spec, StopEarly, Vram};

use crate::attention::{Notify, Periods};
use crate::{Hash, Refusal, is_default};

/// The format of a resolved plan.
pub const FORMAT: u32 = 1;

/// Units inherit no such variable, since it may hold a credential.
pub fn is_pool_variable(name: &str) -> bool {
    name.starts_with("MUSTER_") || name.starts_with("NATS_")
}

/// A plan in which nothing is left to interpret, so that no later release expands it differently.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: Option<Setup>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_parallel: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_gpus: Option<u32>,
    /// The metric by which its results are best shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub objective: Option<Objective>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<Notify>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attention: Periods,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_follow_ups: Option<u32>,
    /// Its units without `outputs` keep what they write in their working folders. The commands that
    /// submit a user's plan set this. The plans of studies and campaigns do not have it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_changes: bool,
    /// A study made it, and deals with its failures. No submitted plan may say so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steered: bool,
    pub units: Vec<Block>,
}

impl Plan {
    pub fn new(name: String, units: Vec<Block>) -> Plan {
        Plan {
            format: FORMAT,
            name,
            setup: None,
            max_parallel: None,
            max_gpus: None,
            objective: None,
            notify: None,
            attention: Periods::default(),
            max_follow_ups: None,
            keep_changes: false,
            steered: false,
            units,
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Plan, Refusal> {
        let remedy = "submit it with a `muster` of the same release as the pool";
        match serde_json::from_slice::<Plan>(bytes) {
            Ok(plan) if plan.format == FORMAT => Ok(plan),
            Ok(plan) => {
                Err(Refusal::bad_input(format!("the plan has format {}, not {FORMAT}", plan.format), remedy))
            }
            Err(error) => Err(Refusal::bad_input(format!("this is not a resolved plan: {error}"), remedy)),
        }
    }
}

/// One entry of `units`: a single unit, or the cells of a matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub id: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: When,
    #[serde(default, skip_serializing_if = "is_default")]
    pub each: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cells: Option<Arc<Cells>>,
    /// A stored list of inputs in place of `needs`, by which `reproduce` gives a unit the same bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Hash>,
    pub spec: Arc<Spec>,
}

impl Block {
    pub fn new(id: String, spec: Arc<Spec>) -> Block {
        Block { id, needs: Vec::new(), when: When::Done, each: None, cells: None, inputs: None, spec }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    #[default]
    Done,
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub run: Command,
    #[serde(default)]
    pub files: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub activate: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objective {
    pub metric: String,
    pub goal: Goal,
}

/// Why a plan is refused. Line 0 means that no line is to blame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanError {
    pub line: u32,
    pub message: String,
    pub remedy: String,
}

impl PlanError {
    pub fn new(line: u32, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        PlanError { line, message: message.into(), remedy: remedy.into() }
    }

    /// From a parser's `cause: remedy`.
    fn split(line: u32, text: &str) -> Self {
        let (message, remedy) = text.rsplit_once(": ").unwrap_or((text, "correct it"));
        Self::new(line, message, remedy)
    }

    /// As a refusal that names `file`.
    pub fn in_file(self, file: &str) -> Refusal {
        let place = if self.line == 0 { file.to_owned() } else { format!("{file}:{}", self.line) };
        Refusal::bad_input(format!("{place}: {}", self.message), self.remedy)
    }
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}; {}", self.line, self.message, self.remedy)
    }
}

type Result<T, E = PlanError> = std::result::Result<T, E>;
