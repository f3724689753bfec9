//! The answers that agents give, one form for each task, as a study or a campaign stores them.

use serde::{Deserialize, Serialize};

use crate::formats::states;

states!(
    /// What a reviewer decides at a gate.
    GateDecision {
        /// The step may go on.
        Approve = "approve",
        /// The work goes back to its author for changes.
        Revise = "revise",
        /// The experiment runs again. Only the run gate may say this.
        Rerun = "rerun",
        /// The work is not worth going on with, which blocks the study.
        Abandon = "abandon"
    }
);

states!(
    /// What a code review found of one constraint.
    ConstraintStatus {
        /// The code keeps to it.
        Satisfied = "satisfied",
        /// The code breaks it.
        Violated = "violated",
        /// The reviewer could not tell.
        NotVerified = "not_verified"
    }
);

states!(
    /// What an analyst says that a study should do next.
    Decision {
        /// It should go on, as from the pilot to the main experiment.
        Continue = "continue",
        /// It should change the experiment in another cycle.
        Revise = "revise",
        /// It needs no more experiments.
        Stop = "stop",
        /// It cannot go on without a person.
        Blocked = "blocked"
    }
);

states!(
    /// What a critic says of a study's results.
    Verdict {
        /// The study may finish.
        FinishOk = "finish_ok",
        /// The work must be revised.
        NeedsRevision = "needs_revision",
        /// More experiments are needed.
        NeedsMoreResearch = "needs_more_research"
    }
);

states!(
    /// How an agent judges its own work on a task of marionette.
    TaskDecision {
        /// The task is done.
        Accept = "accept",
        /// The agent's part is done, and its follow-ups run something again.
        Rerun = "rerun",
        /// The agent's part is done, and its follow-ups look into a problem.
        Diagnose = "diagnose",
        /// The task has failed, and so does its unit.
        Reject = "reject",
        /// The task needs a person, so its unit is blocked.
        Escalate = "escalate"
    }
);

states!(
    /// What the director of a task graph decides when it is woken.
    DirectorDecision {
        /// The graph goes on with the tasks in its answer.
        Continue = "continue",
        /// The graph ends.
        Stop = "stop",
        /// The graph is blocked until a person has acted.
        Escalate = "escalate"
    }
);

/// A hard constraint of the idea, as a code review judged it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    /// The constraint's wording.
    pub text: String,
    /// Whether the code keeps to it.
    pub status: ConstraintStatus,
}

/// An analyst's reading of the results of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    /// What the study should do next.
    pub decision: Decision,
    /// What the results show.
    pub key_findings: Vec<String>,
    /// What the next cycle should work on.
    pub next_focus: Vec<String>,
    /// Why the study should stop. It may be empty.
    pub stop_reason: String,
    /// Why a pilot needs no main experiment after it. It may be empty.
    pub phase_2_skipped_reason: String,
    /// The analyst's own rating of the study from 1 to 10, if it gave one.
    pub self_rating: Option<f64>,
}

/// An idea that a campaign's director wants a proposer to write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Idea {
    /// What to change, and why that should help. It is not empty.
    pub hypothesis: String,
    /// The key of the node of the idea tree that it builds on, if it names one.
    pub parent: Option<String>,
}

/// A subtree that a campaign's director wants closed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pruning {
    /// The key of the subtree's root. It is not empty, but may name no node.
    pub key: String,
    /// Why it is closed. It may be empty.
    pub reason: String,
}

/// What a campaign's director has decided in one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Direction {
    /// The ideas to write, the most promising first.
    pub ideas: Vec<Idea>,
    /// The subtrees to close.
    pub prune: Vec<Pruning>,
    /// What the director has learnt, for proposers. It may be empty.
    pub lesson: String,
    /// Whether the campaign should end.
    pub stop: bool,
}

/// A role's answer, checked against the form that its task requires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The result of a task that edits files, which needs no other answer.
    Files,
    /// A reviewer's decision at the plan, code or run gate.
    Gate {
        /// Whether the step may go on.
        decision: GateDecision,
        /// Why the reviewer decided so.
        reasons: Vec<String>,
        /// What must change before the reviewer would approve.
        required_changes: Vec<String>,
    },
    /// A reviewer's findings on the code.
    Review {
        /// The faults that must be mended before the code runs.
        blockers: Vec<String>,
        /// The faults that do not stop it.
        warnings: Vec<String>,
        /// A judgement of each of the idea's constraints.
        constraints: Vec<Constraint>,
    },
    /// An analyst's reading of the results.
    Analysis(Analysis),
    /// A critic's judgement of the results and their analysis.
    Critique {
        /// Whether the study may finish.
        verdict: Verdict,
        /// What the critic wants the next cycle to work on.
        required_next_focus: Vec<String>,
    },
    /// A blind reviewer's judgement of the study.
    Blind {
        /// The rating, from 1 to 10.
        rating: f64,
        /// What the reviewer holds against the study.
        weaknesses: Vec<String>,
    },
    /// A proposer's account of its change in a campaign.
    Proposal {
        /// What the change is expected to achieve. It may be empty.
        hypothesis: String,
        /// The key of the node of the idea tree that it builds on, if it names one.
        parent: Option<String>,
        /// What the proposer has learnt, for later ones. It may be empty.
        lesson: String,
    },
    /// A director's choices in a campaign.
    Direction(Direction),
    /// What the director of a task graph has decided. Its tasks become follow-ups.
    GraphDirection {
        /// Whether the graph goes on.
        decision: DirectorDecision,
        /// Why it decided so, or its question for a person.
        summary: String,
    },
    /// An agent's account of a task of marionette.
    Free {
        /// How the task came out.
        decision: TaskDecision,
        /// What the agent did and found.
        summary: String,
    },
}
