//! The types of a study's steps.

use serde::{Deserialize, Serialize};

use super::Step;
use crate::formats::states;

states!(
    /// What a step of a study is for.
    StepKind {
        /// A user's own agent starts the agents that it works with.
        Agent = "agent",
        /// The plan is written or revised.
        Planning = "planning",
        /// The code is written or changed.
        Coding = "coding",
        /// The code is reviewed.
        Review = "review",
        /// The experiment runs.
        Run = "run",
        /// The results are analysed.
        Analysis = "result-analysis",
        /// The critics check the analysis.
        Critic = "critic",
        /// Reviewers who do not know the study's history rate it.
        BlindReview = "blind-review",
        /// The evidence is checked, and the study is closed.
        Close = "close",
        /// Any other type, which only an adopted queue has.
        Other = "other"
    }
);

impl Step {
    /// Returns what the step is for. [`Step::kind`] keeps the name that an adopted queue gave it.
    pub fn step_kind(&self) -> StepKind {
        self.kind.parse().unwrap_or(StepKind::Other)
    }
}
