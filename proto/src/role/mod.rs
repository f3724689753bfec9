//! An agent's or a model's turn, run as a unit.
//!
//! The worker starts its own binary, which gives the agent its prompt, checks the answer, and leaves
//! the artifacts named here. The study checks all of that again, since an agent can write there too.

mod answer;

use serde::{Deserialize, Serialize};

pub use answer::{
    Analysis, Answer, Constraint, Decision, Finding, GateDecision, Standing, Verdict, is_same_text,
    last_object,
};

use crate::api::states;
use crate::is_default;
use crate::plan::Command;

/// The hidden command that runs a role, and the program that its receipt names.
pub const COMMAND: &str = "__role";
pub const SHOWN_AS: &str = "muster-role";

pub const ANSWER_FILE: &str = "answer.json";
pub const RECORD_FILE: &str = "role.json";
/// The folders of artifacts that hold all that the role may change as it left it, and its memory.
pub const FILES: &str = "files/";
pub const MEMORY: &str = "memory/";
/// Where a snapshot brings the memory. It is moved out before the agent starts.
pub const MEMORY_IN_SNAPSHOT: &str = ".muster-memory";

states!(Task {
    Draft = "draft",
    Revise = "revise",
    ScaleUp = "scale_up",
    Implement = "implement",
    Fix = "fix",
    Debug = "debug",
    PlanGate = "plan_gate",
    CodeGate = "code_gate",
    RunGate = "run_gate",
    CodeReview = "code_review",
    Analyse = "analyse",
    Critique = "critique",
    BlindReview = "blind_review",
    Propose = "propose",
    Free = "task"
});

impl Task {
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
            same => same,
        }
    }

    /// The file, or the folder, that it may change in a study.
    pub fn edits(self) -> Option<&'static str> {
        match self.role() {
            "planner" => Some(crate::study::PLAN),
            "coder" | "runner" => Some(crate::study::CODE),
            _ => None,
        }
    }

    /// No judge has one.
    pub fn has_memory(self) -> bool {
        self.edits().is_some()
    }

    pub fn may_change(self, path: &str) -> bool {
        self.edits().is_some_and(|own| path == own || (own.ends_with('/') && path.starts_with(own)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Agent {
    /// `model` is the roles file's word for what is behind it.
    Command {
        run: Command,
        model: Option<String>,
    },
    Endpoint(Endpoint),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub model: String,
    pub url: String,
    pub key_env: Option<String>,
    /// How much of the files goes into the prompt.
    pub context_bytes: u64,
    /// More fields of the request, such as `temperature`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: serde_json::Map<String, serde_json::Value>,
}

impl Agent {
    pub fn model(&self) -> Option<&str> {
        match self {
            Agent::Command { model, .. } => model.as_deref(),
            Agent::Endpoint(endpoint) => Some(&endpoint.model),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub task: Task,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cycle: u32,
    pub agent: Agent,
    /// Without the form of the answer, which follows from the task.
    pub prompt: String,
    /// For an endpoint: the files and folders that go into the prompt, the most needed first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shown: Vec<String>,
    /// A code review must name each of these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<String>,
    /// For a task of marionette: the command that must pass afterwards, and how hard to think.
    #[serde(default, skip_serializing_if = "is_default")]
    pub validation: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effort: Option<String>,
}

impl Assignment {
    pub fn new(task: Task, agent: Agent, prompt: String) -> Assignment {
        let (stage, shown, constraints) = Default::default();
        Assignment {
            task,
            stage,
            cycle: 0,
            agent,
            prompt,
            shown,
            constraints,
            validation: None,
            effort: None,
        }
    }

    /// What its receipt shows as its command.
    pub fn shown_command(&self) -> Vec<String> {
        [SHOWN_AS, self.task.role(), self.task.as_str()].map(str::to_owned).into()
    }
}

/// What is known of a turn besides its answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// As the endpoint reported it, or else as the roles file names it.
    pub model: Option<String>,
    pub prompt_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    /// 2 if the first answer was malformed.
    pub asked: u32,
    /// Some of what it changed and may not.
    pub dropped: Vec<String>,
    /// For a proposer, whose `files/` has only what it changed.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: Vec<String>,
}

/// Why a role's unit did not succeed, left for the worker to put into its receipt.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    pub needs_a_person: bool,
    pub why: String,
}

impl Ending {
    pub const FILE: &str = "ending.json";
}
