//! Defines what an agent is given for one turn, and what it must leave behind. A turn is one unit
//! in which an agent's command or a model carries out one task, such as reviewing code.
//!
//! The worker starts its own binary, which gives the agent its prompt, checks the answer, and leaves
//! the artifacts named here. The study checks all of that again, since an agent can write there too.

mod answer;
mod director;
mod roles;
mod spending;

use serde::{Deserialize, Serialize};

pub use answer::{
    Analysis, Answer, Constraint, ConstraintStatus, Decision, Direction, DirectorDecision,
    GateDecision, Idea, Pruning, TaskDecision, Verdict,
};
pub use director::{Director, DirectorStatus, GraphGoal};
pub use roles::{Experiment, PROMPT_BYTES, Role, Roles};
pub(crate) use spending::add_costs;
pub use spending::{Price, Spending};

use crate::formats::plan::Command;
use crate::formats::{is_default, states};

/// The hidden command of the `muster` binary that runs a role.
pub const COMMAND: &str = "__role";
/// The program that a role's receipt names as its command.
pub const SHOWN_AS: &str = "muster-role";

/// The artifact that holds the role's answer.
pub const ANSWER_FILE: &str = "answer.json";
/// The artifact that holds the [`Record`] of the turn.
pub const RECORD_FILE: &str = "role.json";
/// The folder of artifacts that holds the files which the role may change, as it left them.
pub const FILES: &str = "files/";
/// The folder of artifacts that holds the role's memory.
pub const MEMORY: &str = "memory/";
/// The folder in which a snapshot brings the memory. It is moved out before the agent starts.
pub const MEMORY_IN_SNAPSHOT: &str = ".muster-memory";
/// The folder in which a snapshot brings what a proposer or a director may read of earlier
/// candidates. It is moved out before the agent starts.
pub const CONTEXT_IN_SNAPSHOT: &str = ".muster-context";

/// The metric in which a role's receipt gives the tokens that the role says it has used.
pub const TOKENS_METRIC: &str = "tokens";
/// The metric in which a role's receipt gives the money that the role says it has spent.
pub const COST_METRIC: &str = "cost";
/// What begins the name of each metric that is taken from the answer to a task of marionette.
pub const SELF_REPORTED: &str = "self_reported.";

states!(
    /// What a role is asked to do in one turn.
    Task {
        /// The planner writes the first plan.
        Draft = "draft",
        /// The planner revises the plan.
        Revise = "revise",
        /// The planner turns the pilot's plan into that of the main experiment.
        ScaleUp = "scale_up",
        /// The coder writes the code for the plan.
        Implement = "implement",
        /// The coder mends what a reviewer has found.
        Fix = "fix",
        /// The runner mends code that has crashed.
        Debug = "debug",
        /// The reviewer decides whether the plan may go on.
        PlanGate = "plan_gate",
        /// The reviewer decides whether the code may go on.
        CodeGate = "code_gate",
        /// The reviewer decides whether a run may stand.
        RunGate = "run_gate",
        /// The reviewer looks for blockers in the code, and checks the idea's constraints.
        CodeReview = "code_review",
        /// The analyst reads the results, and says what should come next.
        Analyse = "analyse",
        /// A critic judges whether the study may finish.
        Critique = "critique",
        /// A blind reviewer rates the study without seeing its reports.
        BlindReview = "blind_review",
        /// A campaign's proposer changes the code.
        Propose = "propose",
        /// A campaign's director chooses the ideas to write and to prune. It edits nothing.
        Direct = "direct",
        /// An agent carries out a task of marionette.
        Free = "task",
        /// The director of a task graph reads how it stands, and answers with more tasks or a stop.
        DirectGraph = "direct_graph"
    }
);

impl Task {
    /// The name of the role that does this task.
    pub fn role(self) -> &'static str {
        match self {
            Task::Draft | Task::Revise | Task::ScaleUp => "planner",
            Task::Implement | Task::Fix => "coder",
            Task::Debug => "runner",
            Task::PlanGate | Task::CodeGate | Task::RunGate | Task::CodeReview => "reviewer",
            Task::Analyse => "analyst",
            Task::Critique => "critic",
            Task::BlindReview => "blind",
            Task::Propose => "proposer",
            Task::Direct | Task::DirectGraph => "director",
            Task::Free => "agent",
        }
    }

    /// The type of its units, unless its role names another.
    pub fn kind(self) -> &'static str {
        match self.role() {
            "planner" => "planning",
            "coder" | "runner" => "coding",
            "reviewer" => "review",
            "analyst" => "result-analysis",
            "blind" => "blind-review",
            "proposer" => "propose",
            "director" => "direct",
            same => same,
        }
    }

    /// The file, or the folder, that the task may change in a study. It is absent for a task that
    /// changes none.
    pub fn edits(self) -> Option<&'static str> {
        match self.role() {
            "planner" => Some(crate::formats::study::PLAN),
            "coder" | "runner" => Some(crate::formats::study::CODE),
            _ => None,
        }
    }

    /// Whether the task's role has a folder that follows it from turn to turn. No judge has one.
    pub fn has_memory(self) -> bool {
        self.edits().is_some() || self.is_of_campaign()
    }

    /// Whether the task is a turn of a campaign, whose snapshot may bring [`CONTEXT_IN_SNAPSHOT`].
    pub fn is_of_campaign(self) -> bool {
        matches!(self, Task::Propose | Task::Direct)
    }

    /// Whether the task is a turn of a study.
    pub fn is_of_study(self) -> bool {
        !self.is_of_campaign() && !self.is_of_graph()
    }

    /// Whether the task is a turn in a graph of marionette's tasks, whose answer may add tasks.
    pub fn is_of_graph(self) -> bool {
        matches!(self, Task::Free | Task::DirectGraph)
    }

    /// Whether the task may change the file at `path` in a study.
    pub fn may_change(self, path: &str) -> bool {
        self.edits()
            .is_some_and(|own| path == own || (own.ends_with('/') && path.starts_with(own)))
    }
}

/// What plays a role.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Agent {
    /// A program, which gets its prompt on standard input.
    Command {
        /// The command that starts it.
        run: Command,
        /// The model behind it, as the roles file names it. muster cannot check this.
        model: Option<String>,
    },
    /// A model that is asked over HTTP.
    Endpoint(Endpoint),
}

/// A server with an OpenAI-compatible chat API, and the model to ask there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// The model's name, as the request gives it.
    pub model: String,
    /// The URL to which `/chat/completions` is appended.
    pub url: String,
    /// The worker's environment variable that holds the API key, if the server needs one.
    pub key_env: Option<String>,
    /// How much of the files goes into the prompt.
    pub context_bytes: u64,
    /// More fields of the request, such as `temperature`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: serde_json::Map<String, serde_json::Value>,
}

impl Agent {
    /// The name of the model, unless the agent is a command that names none.
    pub fn model(&self) -> Option<&str> {
        match self {
            Agent::Command { model, .. } => model.as_deref(),
            Agent::Endpoint(endpoint) => Some(&endpoint.model),
        }
    }
}

/// All that a worker needs to give a role one turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// What the role is asked to do.
    pub task: Task,
    /// The stage of the study, which the agent gets in `MUSTER_STAGE`. It is empty outside a study.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: String,
    /// The study's cycle, or the count of a proposer's turns, which the agent gets in
    /// `MUSTER_CYCLE`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cycle: u32,
    /// What plays the role.
    pub agent: Agent,
    /// The prompt, without the form of the answer, which follows from the task.
    pub prompt: String,
    /// For an endpoint: the files and folders that go into the prompt, the most needed first.
    /// A folder's name ends in `/`. They may lie under [`CONTEXT_IN_SNAPSHOT`]. A proposer is shown
    /// the files that it may edit before these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shown: Vec<String>,
    /// The idea's hard constraints, each of which a code review must name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<String>,
    /// The command that must pass after a task of marionette.
    #[serde(default, skip_serializing_if = "is_default")]
    pub validation: Option<String>,
    /// How hard to think on a task of marionette, which the agent gets in `MUSTER_EFFORT`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effort: Option<String>,
    /// For a proposer that is an endpoint: globs of the only files that it may edit. None listed
    /// means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub editable: Vec<String>,
    /// For a proposer that is an endpoint: globs of the files that it may not edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected: Vec<String>,
    /// Whether a campaign's budget counts what the turn spends. An older worker would not report
    /// that, so the unit does not go to one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_budget: bool,
    /// What the role's tokens cost, where the agent itself reports no cost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub price: Option<Price>,
}

impl Assignment {
    /// Makes an assignment with no stage, no files to show and no constraints.
    pub fn new(task: Task, agent: Agent, prompt: String) -> Assignment {
        Assignment {
            task,
            stage: String::new(),
            cycle: 0,
            agent,
            prompt,
            shown: Vec::new(),
            constraints: Vec::new(),
            validation: None,
            effort: None,
            editable: Vec::new(),
            protected: Vec::new(),
            has_budget: false,
            price: None,
        }
    }

    /// What its receipt shows as its command.
    pub fn shown_command(&self) -> Vec<String> {
        [SHOWN_AS, self.task.role(), self.task.as_str()]
            .map(str::to_owned)
            .into()
    }
}

/// What is known of a turn besides its answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The model that answered, as the endpoint reported it, or else as the roles file names it.
    pub model: Option<String>,
    /// How many tokens the prompt took, if an endpoint reported that.
    pub prompt_tokens: Option<u64>,
    /// How many tokens the answer took, if an endpoint reported that.
    pub completion_tokens: Option<u64>,
    /// How often the role was asked, which is 2 if the first answer was malformed.
    pub asked: u32,
    /// Some of the paths that the role changed but may not change. Those changes were dropped.
    pub dropped: Vec<String>,
    /// The paths that a proposer deleted. They are listed because its `files/` has only what it
    /// changed.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: Vec<String>,
    /// Why no edit could be made from the answers of a proposer that is an endpoint. Its unit still
    /// succeeds, with no change.
    #[serde(skip_serializing_if = "is_default")]
    pub unusable: Option<String>,
}

/// Why a role's unit did not succeed, left for the worker to put into its receipt.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// Whether the unit is blocked for a person, and does not merely fail.
    pub needs_a_person: bool,
    /// What went wrong, for people.
    pub why: String,
}

impl Ending {
    /// The name of the file in which the ending is left.
    pub const FILE: &str = "ending.json";
}
