//! A resolved plan: the form in which a pool stores the units of a job.
//!
//! The files that users write become such plans in [`crate::readers`]. A pool sees only the
//! resolved [`Plan`], and checks it again.

mod cells;
mod check;
mod file_copy;
mod imports;
mod launch;
mod packed;
mod patch;
mod paths;
pub mod shell;
mod spec;
pub mod template;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use cells::{Axis, Cells, Params};
pub use check::{CheckError, Outline};
pub use file_copy::PlanFileCopy;
pub use imports::{imported_need, split_need};
pub use launch::Launch;
pub(crate) use packed::Packer;
pub use patch::Patch;
pub use paths::{checkpoint_folder, globs};
pub use spec::{Aggregate, Command, Goal, GpuIds, Resources, Spec, StopEarly, Vram};

use crate::formats::attention::{AlertThresholds, Notify};
use crate::formats::is_default;
use crate::formats::role::Director;
use crate::formats::search::Search;
use crate::{Hash, Refusal};

/// The format of a resolved plan.
pub const FORMAT: u32 = 1;

/// Whether an environment variable is one of muster's or of NATS's. Units inherit no such variable,
/// since it may hold a credential.
pub fn is_pool_variable(name: &str) -> bool {
    name.starts_with("MUSTER_") || name.starts_with("NATS_")
}

/// A plan in which nothing is left to interpret, so that no later release expands it differently.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The [`FORMAT`] in which the plan was written.
    pub format: u32,
    /// The name of its job.
    pub name: String,
    /// How the units' environment is prepared, if it needs to be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: Option<Setup>,
    /// The most units of the job that run at once. If it is absent, there is no cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_parallel: Option<u32>,
    /// The most GPUs that the job uses at once. If it is absent, there is no cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_gpus: Option<u32>,
    /// The metric by which its results are best shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub objective: Option<Objective>,
    /// Where the events that need a person are delivered, if anywhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<Notify>,
    /// How long the job may be quiet before it calls for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attention: AlertThresholds,
    /// The most units that follow-ups may add. The default is [`crate::formats::limits::FOLLOW_UPS`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_follow_ups: Option<u32>,
    /// Whether its units without `outputs` keep what they write in their working folders. The
    /// commands that submit a user's plan set this. The plans of studies and campaigns do not have
    /// it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_changes: bool,
    /// Whether a study made the plan, and deals with its failures. No submitted plan may say so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steered: bool,
    /// The role that is woken whenever the job's tasks have come to rest. Only that of the plan
    /// which begins a job counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub director: Option<Box<Director>>,
    /// The plan's own file in its snapshot, if `reuse` may disregard that file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_file: Option<PlanFileCopy>,
    /// The units and matrices of other jobs that its entries need, with ids such as `j3/train`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub imports: Vec<Outline>,
    /// The search that draws the cells of one of its matrices.
    #[serde(default, skip_serializing_if = "is_default")]
    pub search: Option<Box<Search>>,
    /// Its entries, each of which is a unit or a matrix.
    #[serde(serialize_with = "packed::serialize_units")]
    pub units: Vec<Block>,
}

impl Plan {
    /// Makes a plan of these units, with every other field at its default.
    pub fn new(name: String, units: Vec<Block>) -> Plan {
        Plan {
            format: FORMAT,
            name,
            setup: None,
            max_parallel: None,
            max_gpus: None,
            objective: None,
            notify: None,
            attention: AlertThresholds::default(),
            max_follow_ups: None,
            keep_changes: false,
            steered: false,
            director: None,
            own_file: None,
            imports: Vec::new(),
            search: None,
            units,
        }
    }

    /// The settings of its entries, and of the units that its director may come to have.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        let directed = self
            .director
            .iter()
            .flat_map(|director| [&director.turn, &director.task]);
        self.units.iter().map(|block| &*block.spec).chain(directed)
    }

    /// Reads a stored plan, and refuses one of another format. It does not check the plan.
    pub fn decode(bytes: &[u8]) -> Result<Plan, Refusal> {
        let remedy = "submit it with a `muster` of the same release as the pool";
        match serde_json::from_slice::<Plan>(bytes) {
            Ok(plan) if plan.format == FORMAT => Ok(plan),
            Ok(plan) => Err(Refusal::bad_input(
                format!("the plan has format {}, not {FORMAT}", plan.format),
                remedy,
            )),
            Err(error) => Err(Refusal::bad_input(
                format!("this is not a resolved plan: {error}"),
                remedy,
            )),
        }
    }
}

/// One entry of `units`: a single unit, or the cells of a matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    /// The unit's name. The cells of a matrix are `ID.0`, `ID.1` and so on.
    pub id: String,
    /// The ids of the entries that it waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<String>,
    /// Which endings of those entries let it start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: When,
    /// The id of the matrix that it follows, with one cell for each cell of that matrix.
    #[serde(default, skip_serializing_if = "is_default")]
    pub each: Option<String>,
    /// The cells of its own matrix. They are absent for a single unit, and with `each`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cells: Option<Arc<Cells>>,
    /// If it is above 0, the entry adds its `cells` to the job's matrix with the same id, and this is the number of the
    /// first. `muster extend` and the Python executor make such entries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_cell: u32,
    /// A stored list of inputs in place of `needs`, by which `reproduce` gives a unit the same bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Hash>,
    /// The command and the settings that all its cells share.
    pub spec: Arc<Spec>,
    /// The command of a single unit in a [packed](Plan::packed) plan, whose `spec` then has none. [`Block::command`]
    /// reads either.
    #[serde(skip)]
    pub own_command: Option<Command>,
}

impl Block {
    /// Makes a single unit that needs nothing.
    pub fn new(id: String, spec: Arc<Spec>) -> Block {
        Block {
            id,
            needs: Vec::new(),
            when: When::Done,
            each: None,
            cells: None,
            first_cell: 0,
            inputs: None,
            spec,
            own_command: None,
        }
    }
}

/// Which endings of its needs let a unit start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// Each must be done or skipped.
    #[default]
    Done,
    /// Each must have ended, even if it failed or was cancelled.
    Finished,
}

/// How a job's environment is prepared, once on each worker for each content of `files`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// The command that fills `$MUSTER_ENV`.
    pub run: Command,
    /// Globs of the files on which the environment depends.
    #[serde(default)]
    pub files: Vec<String>,
    /// A script that is sourced before each unit, as for conda.
    #[serde(default, skip_serializing_if = "is_default")]
    pub activate: Option<String>,
}

/// A metric by which results are ranked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objective {
    /// The metric's name.
    pub metric: String,
    /// Whether lower or higher values are better.
    pub goal: Goal,
}
