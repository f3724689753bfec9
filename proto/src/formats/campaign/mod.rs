//! A campaign as the ledger has it: its rules, all that it was told, and what it decided from that.

mod harness;
mod input;
mod rules;
pub mod view;

use serde::{Deserialize, Serialize};

pub use harness::{Harness, HarnessSummary, MEMORY_METRIC, SEED_VARIABLES, matcher, trial_cells};
pub use input::{Choice, CodeChange, Input, Order, Run};
pub use rules::{Approval, Budget, KeepRule, MinGain, RULES_VERSION, Rules};

use crate::formats::{is_default, states};

/// The name of the node above all candidates, and of the baseline.
pub const ROOT: &str = "0";

states!(
    /// Why a trial is run.
    Purpose {
        /// It measures the code with which a segment begins.
        Baseline = "baseline",
        /// It takes a first look at a candidate.
        Screen = "screen",
        /// It tests the head against the trunk on a fresh seed.
        Confirm = "confirm",
        /// It measures code on the held-out files, at a promotion.
        Holdout = "holdout"
    }
);

states!(
    /// Where a candidate stands.
    State {
        /// It has not started, as when it is an idea with no code or waits for approval.
        Pending = "pending",
        /// It is being checked or measured.
        Running = "running",
        /// Its change is in the head, but has not been confirmed.
        Kept = "kept",
        /// It was not kept, or its keep was undone.
        Discarded = "discarded",
        /// Its trial failed, or gave no finite score.
        Crashed = "crashed",
        /// It failed the campaign's `checks`.
        ChecksFailed = "checks_failed",
        /// It was refused before it ran, as when it changed a protected file.
        Rejected = "rejected",
        /// Its change has been confirmed, and is in the trunk.
        Promoted = "promoted",
        /// Its part of the idea tree was closed.
        Pruned = "pruned"
    }
);

states!(
    /// Why a campaign stops.
    StopReason {
        /// The trunk's score has reached the target.
        Target = "target",
        /// A limit of its budget is spent.
        Budget = "budget",
        /// `stop_after` candidates in a row were not kept.
        Plateau = "plateau",
        /// It was told to stop.
        Stopped = "stopped"
    }
);

states!(
    /// The kind of decision that a [`Verdict`] records.
    VerdictKind {
        /// A segment's baseline has been measured.
        Baseline = "baseline",
        /// A candidate is kept.
        Kept = "kept",
        /// A candidate is discarded.
        Discarded = "discarded",
        /// A candidate's trial has crashed.
        Crashed = "crashed",
        /// A candidate has failed the checks.
        ChecksFailed = "checks_failed",
        /// A candidate may not run.
        Rejected = "rejected",
        /// The head is confirmed, and becomes the trunk.
        Promoted = "promoted",
        /// A part of the idea tree is closed.
        Pruned = "pruned",
        /// Changes that were kept are taken back.
        RolledBack = "rolled_back",
        /// A new segment begins.
        Segment = "segment",
        /// Something waits for a person's decision.
        Waits = "waits",
        /// The campaign cannot go on until a person mends something.
        Blocked = "blocked",
        /// The campaign takes no more candidates, and winds up.
        Stopping = "stopping",
        /// The campaign is over.
        Ended = "ended"
    }
);

/// One decision of a campaign, with its reason and its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// What was decided.
    pub ruling: VerdictKind,
    /// The keys of the candidates that it concerns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// The reason, with its figures. No proposer is shown it, since it may have the holdout's.
    pub why: String,
    /// The numbers of the trials on which it rests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trials: Vec<usize>,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let keys = if self.keys.is_empty() {
            String::new()
        } else {
            format!(" {}", crate::util::text::some_of(&self.keys, 12))
        };
        write!(
            f,
            "{}{keys}: {}",
            self.ruling.as_str().replace('_', " "),
            self.why
        )
    }
}

/// One move of a campaign. Its verdicts follow from the inputs up to here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// What the campaign was told in this move, in order.
    pub inputs: Vec<Input>,
    /// What it decided in this move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Vec<Verdict>,
}

impl Record {
    /// Whether one of its verdicts waits for a person, or blocks the campaign.
    pub fn needs_a_person(&self) -> bool {
        self.verdicts
            .iter()
            .any(|verdict| matches!(verdict.ruling, VerdictKind::Waits | VerdictKind::Blocked))
    }
}
