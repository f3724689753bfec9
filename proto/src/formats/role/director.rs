//! The director of a task graph: who plays it, what it works towards, and how far it has come.

use serde::{Deserialize, Serialize};

use crate::formats::plan::{Objective, Spec};

/// What a task graph's director works towards, and when it is no longer woken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GraphGoal {
    /// What the graph should achieve, in the user's words. It may be empty.
    pub objective: String,
    /// The metric by which progress is judged. Without one, each task that gets done is progress.
    pub metric: Option<Objective>,
    /// The value of the metric at which the graph has done enough.
    pub target: Option<f64>,
    /// How often the director may add tasks.
    pub rounds: u32,
    /// After how many rounds in a row without progress the graph ends.
    pub stop_after: u32,
}

/// The director of a job, as its plan holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Director {
    /// The settings of the director's own units. Each turn adds the handoff to their prompt.
    pub turn: Spec,
    /// The settings from which the tasks that it adds are made.
    pub task: Spec,
    /// What it works towards.
    pub goal: GraphGoal,
}

/// All that a director's driver remembers from one move to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DirectorStatus {
    /// How many moves it has made.
    pub moves: u32,
    /// How many units the director has had. The newest is `director-TURNS`.
    pub turns: u32,
    /// Whether the outcome of the newest turn has yet to be read.
    pub is_awaiting_turn: bool,
    /// How many turns in a row have failed.
    pub failures: u32,
    /// How often the director has added tasks.
    pub rounds: u32,
    /// How many rounds in a row have brought no progress.
    pub stagnant_rounds: u32,
    /// How many tasks were done at the newest move.
    pub done_tasks: u32,
    /// The best value of the goal's metric at the newest move.
    pub best: Option<f64>,
    /// Why the graph has ended or is blocked, if it has or is.
    pub reason: Option<String>,
    /// What a person has told the director, until a turn of the director has answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
