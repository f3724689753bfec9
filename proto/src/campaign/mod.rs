//! A campaign as the ledger has it: its rules, all that it was told, and what it decided from that.

pub mod history;
pub mod view;

use serde::{Deserialize, Serialize};

use crate::api::states;
use crate::plan::Goal;
use crate::{Hash, is_default};

/// A campaign is replayed and verified under the rules with which it began. A release that changes
/// any decision must count this up, and keep the old ones.
pub const RULES_VERSION: u32 = 1;
/// The name of the node above all candidates, and of the baseline.
pub const ROOT: &str = "0";

states!(Keep { Confirmed = "confirmed", Strict = "strict", NoiseFloor = "noise-floor", Manual = "manual" });
states!(Approval { Auto = "auto", Direction = "direction", Review = "review" });
states!(Purpose { Baseline = "baseline", Screen = "screen", Confirm = "confirm", Holdout = "holdout" });
states!(State {
    Pending = "pending", Running = "running", Kept = "kept", Discarded = "discarded", Crashed = "crashed",
    ChecksFailed = "checks_failed", Rejected = "rejected", Promoted = "promoted", Pruned = "pruned"
});
states!(StopReason { Target = "target", Budget = "budget", Plateau = "plateau", Stopped = "stopped" });
states!(Choice { Approve = "approve", Keep = "keep", Discard = "discard", More = "more", Rewind = "rewind", Rebaseline = "rebaseline" });
states!(Ruling {
    Baseline = "baseline", Kept = "kept", Discarded = "discarded", Crashed = "crashed", ChecksFailed = "checks_failed",
    Rejected = "rejected", Promoted = "promoted", Pruned = "pruned", RolledBack = "rolled_back", Segment = "segment",
    Waits = "waits", Blocked = "blocked", Stopping = "stopping", Ended = "ended"
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub candidates: Option<u32>,
    pub runs: Option<u32>,
    pub time_ms: Option<u64>,
    pub gpu_ms: Option<u64>,
    pub target: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub version: u32,
    pub metric: String,
    pub goal: Goal,
    pub keep: Keep,
    /// Of the noise floor.
    pub multiple: f64,
    pub budget: Budget,
    pub parallel: u32,
    pub max_depth: u32,
    pub stop_after: Option<u32>,
    pub approval: Approval,
}

/// What the search must know of a segment's harness.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rig {
    /// A [`crate::plan::campaign::Harness`].
    pub harness: Hash,
    pub gpus: u32,
    pub has_proposer: bool,
    pub has_checks: bool,
    pub has_score: bool,
    pub has_holdout: bool,
    pub requires_outputs: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// The version that it changed.
    pub base: usize,
    pub code: Hash,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hypothesis: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lesson: String,
    /// Why it may not run, as the comparison of its files' hashes showed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: Option<String>,
}

/// What a trial took, and where that is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The event of the receipt that has its score, or its failure.
    pub receipt: Option<u64>,
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub gpu: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mib: u64,
}

/// `work` numbers a trial, a check, a merge or a proposal, and is part of its unit's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "input", rename_all = "snake_case")]
pub enum Input {
    Begin {
        rules: Box<Rules>,
        rig: Rig,
        code: Hash,
    },
    /// Since it began.
    Clock {
        ms: u64,
    },
    Measured {
        work: usize,
        value: f64,
        run: Run,
    },
    Failed {
        work: usize,
        why: String,
        #[serde(default, skip_serializing_if = "is_default")]
        run: Run,
    },
    Passed {
        work: usize,
    },
    Merged {
        work: usize,
        code: Hash,
    },
    Proposed {
        work: usize,
        offer: Offer,
    },
    /// With `idea`, it is the code of that node.
    Added {
        offer: Offer,
        idea: Option<String>,
    },
    /// A new harness, with the trunk's code under it.
    Rebaselined {
        rig: Rig,
        code: Hash,
    },
    Ordered {
        order: Order,
    },
}

/// What a person or a steering agent may ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Order {
    Idea {
        hypothesis: String,
        parent: Option<String>,
    },
    Dispatch {
        key: String,
    },
    Prune {
        key: String,
        reason: String,
    },
    /// With `key`, it is a lesson of that node.
    Note {
        text: String,
        key: Option<String>,
    },
    Decide {
        key: Option<String>,
        choice: Choice,
        #[serde(default)]
        message: String,
    },
    Stop {
        now: bool,
    },
    Retry,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub ruling: Ruling,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// With its figures. No proposer is shown it, since it may have the holdout's.
    pub why: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trials: Vec<usize>,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let keys = if self.keys.is_empty() {
            String::new()
        } else {
            format!(" {}", crate::text::some_of(&self.keys, 12))
        };
        write!(f, "{}{keys}: {}", self.ruling.as_str().replace('_', " "), self.why)
    }
}

/// One move of a campaign. Its verdicts follow from the inputs up to here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub inputs: Vec<Input>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Vec<Verdict>,
}

impl Record {
    pub fn needs_a_person(&self) -> bool {
        self.verdicts.iter().any(|verdict| matches!(verdict.ruling, Ruling::Waits | Ruling::Blocked))
    }
}
