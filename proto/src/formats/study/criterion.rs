//! A study's conditions for success, each of which compares a metric with a threshold.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::formats::states;

states!(
    /// How a metric is compared with a threshold.
    Op {
        /// The value must be the threshold or more.
        AtLeast = ">=",
        /// The value must be more than the threshold.
        Above = ">",
        /// The value must be the threshold or less.
        AtMost = "<=",
        /// The value must be less than the threshold.
        Below = "<"
    }
);

/// One of a plan's conditions for success, such as `accuracy >= 0.9`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    /// The name of the metric that is tested.
    pub metric: String,
    /// How its value is compared.
    pub op: Op,
    /// The number with which it is compared.
    pub threshold: f64,
}

impl fmt::Display for Criterion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.metric, self.op, self.threshold)
    }
}

/// The success criteria as a study's plan had them, until they were changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CriteriaVersion {
    /// The step in which the study took the plan.
    pub step: String,
    /// The stage of that step.
    pub stage: Stage,
    /// How many runs the study had made by then.
    pub runs_before: u64,
    /// The criteria.
    pub criteria: Vec<Criterion>,
    /// Those criteria of the version before that this one has lowered or dropped.
    pub lowered: Vec<Criterion>,
}

impl Criterion {
    /// Whether every value that meets this criterion also meets `other`.
    pub fn implies(&self, other: &Criterion) -> bool {
        let is_floor = |op| matches!(op, Op::AtLeast | Op::Above);
        let is_as_strict = other.is_met_by(self.threshold)
            || (self.threshold == other.threshold && self.op == other.op);
        self.metric == other.metric && is_floor(self.op) == is_floor(other.op) && is_as_strict
    }

    /// Whether `value` meets the criterion. A value that is not finite meets none.
    pub fn is_met_by(&self, value: f64) -> bool {
        value.is_finite()
            && match self.op {
                Op::AtLeast => value >= self.threshold,
                Op::Above => value > self.threshold,
                Op::AtMost => value <= self.threshold,
                Op::Below => value < self.threshold,
            }
    }
}
