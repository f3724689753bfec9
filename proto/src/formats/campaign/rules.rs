//! The settings by which a campaign searches, keeps candidates and stops.

use serde::{Deserialize, Serialize};

use crate::formats::plan::Goal;
use crate::formats::states;

/// The version of the rules by which new campaigns decide. A campaign is replayed and verified
/// under the rules with which it began. A release that changes any decision must count this up, and
/// keep the old ones.
pub const RULES_VERSION: u32 = 1;

states!(
    /// The rule by which a campaign decides to keep a candidate.
    KeepRule {
        /// It keeps a gain provisionally, and promotes it only after a test on fresh seeds.
        Confirmed = "confirmed",
        /// It keeps any improvement on the best score so far.
        Strict = "strict",
        /// It keeps a gain that exceeds a multiple of the baseline's noise.
        NoiseFloor = "noise-floor",
        /// It only advises, and a person decides.
        Manual = "manual"
    }
);

states!(
    /// When a campaign asks a person before it goes on.
    Approval {
        /// It never asks.
        Auto = "auto",
        /// It asks before each round of proposals.
        Direction = "direction",
        /// It asks before each candidate runs, and before each promotion.
        Review = "review"
    }
);

/// The limits at which a campaign stops. One that is absent does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// The most candidates that it may try.
    pub candidates: Option<u32>,
    /// The most trials that it may run.
    pub runs: Option<u32>,
    /// How long it may go on. A last promotion may run past this.
    pub time_ms: Option<u64>,
    /// The most GPU time that its trials may use.
    pub gpu_ms: Option<u64>,
    /// The score of the trunk at which it has done enough.
    pub target: Option<f64>,
}

/// The settings by which a campaign searches and decides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// The [`RULES_VERSION`] with which the campaign began.
    pub version: u32,
    /// The name of the metric to improve.
    pub metric: String,
    /// Whether lower or higher scores are better.
    pub goal: Goal,
    /// The rule that decides which candidates are kept.
    pub keep: KeepRule,
    /// How many noise floors a gain must exceed under [`KeepRule::NoiseFloor`].
    pub multiple: f64,
    /// The limits at which the campaign stops.
    pub budget: Budget,
    /// The most units that run at once, proposals included.
    pub parallel: u32,
    /// The greatest depth of the idea tree.
    pub max_depth: u32,
    /// After how many candidates in a row without a keep the campaign stops, if at all.
    pub stop_after: Option<u32>,
    /// When a person is asked.
    pub approval: Approval,
}
