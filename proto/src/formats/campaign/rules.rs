//! The settings by which a campaign searches, keeps candidates and stops.

use serde::{Deserialize, Serialize};

use crate::formats::plan::Goal;
use crate::formats::{is_default, states};

/// The version of the rules by which new campaigns decide. A campaign is replayed and verified
/// under the rules with which it began. A release that changes any decision must count this up, and
/// keep the old ones.
pub const RULES_VERSION: u32 = 2;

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
    /// The tokens after which its roles get no more turns.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
    /// The cost after which its roles get no more turns.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
    /// The score of the trunk at which it has done enough.
    pub target: Option<f64>,
}

impl Budget {
    /// Whether it limits the tokens or the money that the roles spend.
    pub fn limits_spending(&self) -> bool {
        self.tokens.is_some() || self.cost.is_some()
    }
}

/// The size below which a gain does not count, however sure it is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MinGain {
    /// An amount in the metric's own unit.
    Absolute(f64),
    /// A percentage of the score that is to be beaten.
    Percent(f64),
}

impl MinGain {
    /// Returns the least gain over the score `reference`, in the metric's unit.
    pub fn over(self, reference: f64) -> f64 {
        match self {
            MinGain::Absolute(amount) => amount,
            MinGain::Percent(percent) => reference.abs() * percent / 100.0,
        }
    }
}

impl std::str::FromStr for MinGain {
    type Err = String;

    fn from_str(text: &str) -> Result<MinGain, String> {
        let percent = text.strip_suffix('%');
        let number = percent.unwrap_or(text).trim().parse::<f64>().ok();
        match number.filter(|number| number.is_finite() && *number > 0.0) {
            Some(number) if percent.is_some() => Ok(MinGain::Percent(number)),
            Some(number) => Ok(MinGain::Absolute(number)),
            None => Err(format!(
                "`{text}` is not a size of a gain: write a number above 0, such as 0.01 or 2%"
            )),
        }
    }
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
    /// The other metrics that every run must report. They decide nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secondary: Vec<String>,
    /// How many turns in a row the proposer gets to repair a candidate that crashes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repairs: u32,
    /// The rule that decides which candidates are kept.
    pub keep: KeepRule,
    /// How many noise floors a gain must exceed under [`KeepRule::NoiseFloor`].
    pub multiple: f64,
    /// The least gain that counts, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_gain: Option<MinGain>,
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
