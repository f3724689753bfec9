//! The values that a unit measures, as receipts and series store them.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::formats::is_default;
use crate::util::text;

/// A measured value. JSON has no NaN or infinity, so the ledger holds those as text.
#[derive(Clone, Copy, Debug)]
pub struct Metric(pub f64);

/// One value for each metric, by the metric's name.
pub type Metrics = IndexMap<String, Metric>;

impl Metric {
    /// The value, if it can be ranked.
    pub fn finite(self) -> Option<f64> {
        self.0.is_finite().then_some(self.0)
    }
}

impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || (self.0.is_nan() && other.0.is_nan())
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::number(self.0))
    }
}

impl Serialize for Metric {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.finite() {
            Some(value) => serializer.serialize_f64(value),
            None => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Metric {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Number(f64),
            Text(String),
        }
        match Stored::deserialize(deserializer)? {
            Stored::Number(value) => Ok(Metric(value)),
            Stored::Text(text) => text.parse().map(Metric).map_err(serde::de::Error::custom),
        }
    }
}

/// One line of a receipt's `series`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point<'a> {
    /// The metric's name.
    #[serde(borrow)]
    pub name: std::borrow::Cow<'a, str>,
    /// The step to which the value belongs.
    pub step: u64,
    /// The value that was reported.
    pub value: Metric,
    /// When it was reported, in milliseconds since 1970, if its step is only a count of the reports.
    /// A resumed attempt uses this to go on counting from where the checkpoint was saved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_ms: Option<i64>,
    /// The step from which this point replaces the earlier points of its metric, if it does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces_from: Option<u64>,
}
