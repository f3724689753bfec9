//! A study's conditions for success, each of which compares a metric with a threshold.

use serde::{Deserialize, Serialize};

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

impl Criterion {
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
