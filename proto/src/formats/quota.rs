//! Quotas, with which an admin bounds or weights what one person gets of a pool, and the bodies of their routes.

use serde::{Deserialize, Serialize};

use crate::formats::{is_default, limits};
use crate::util::text;
use crate::{Refusal, Timestamp};

/// The terms for one person, or the default ones. What a person's quota leaves out comes from the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    /// The most GPUs that the person's units hold at once, apart from those that are `preemptible`.
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: Option<u32>,
    /// The highest `priority` that the person's units may have.
    #[serde(skip_serializing_if = "is_default")]
    pub max_priority: Option<i32>,
    /// The size of the person's share beside that of others. Without it, the weight is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub weight: Option<f64>,
}

impl Quota {
    /// Returns this quota, with what it leaves out taken from `other`.
    pub fn or(self, other: Quota) -> Quota {
        Quota {
            gpus: self.gpus.or(other.gpus),
            max_priority: self.max_priority.or(other.max_priority),
            weight: self.weight.or(other.weight),
        }
    }

    /// Refuses a quota that sets nothing, or whose weight is out of range.
    pub fn check(&self) -> Result<(), Refusal> {
        if *self == Quota::default() {
            return Err(Refusal::bad_input(
                "this quota sets nothing",
                "give --gpus, --max-priority or --weight",
            ));
        }
        match self.weight {
            Some(weight) if !limits::WEIGHTS.contains(&weight) => Err(Refusal::bad_input(
                format!(
                    "a weight is between {} and {}, and {weight} is not",
                    limits::WEIGHTS.start(),
                    limits::WEIGHTS.end()
                ),
                "1 is an ordinary share; `--gpus 0` leaves a person only idle GPUs",
            )),
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for Quota {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let terms = [
            self.gpus.map(|gpus| text::count(gpus, "GPU")),
            self.max_priority.map(|it| format!("priority up to {it}")),
            self.weight.map(|weight| format!("weight {weight}")),
        ];
        f.write_str(&Vec::from_iter(terms.into_iter().flatten()).join(", "))
    }
}

/// Names the quota of `owner`, or the default one, in a sentence.
pub fn subject(owner: Option<&str>) -> String {
    match owner {
        Some(owner) => format!("the quota of {owner}"),
        None => "the default quota".to_owned(),
    }
}

/// A request to set terms of a quota. The terms that it leaves out stay as they are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetQuota {
    /// Whose quota it is. `None` means the default.
    pub owner: Option<String>,
    /// The terms to set.
    #[serde(flatten)]
    pub quota: Quota,
}

/// A request to remove a quota.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveQuota {
    /// Whose quota it is. `None` means the default.
    pub owner: Option<String>,
}

/// The answer to a change of a quota.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuotaChange {
    /// Whose quota it is. `None` means the default.
    pub owner: Option<String>,
    /// The terms that hold now, with those that come from the default.
    #[serde(flatten)]
    pub quota: Quota,
    /// What the admin should know, for people.
    pub notes: Vec<String>,
}

/// One entry in the list of quotas.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuotaRow {
    /// Whose quota it is. `None` means the default.
    pub owner: Option<String>,
    /// The terms that hold, with those that come from the default.
    #[serde(flatten)]
    pub quota: Quota,
    /// The GPUs that the person's units hold now. A share of a card counts as that part of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus_held: Option<f64>,
    /// The person's recent use, in GPU hours with their decay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recent_gpu_hours: Option<f64>,
}

/// A person's recent use of GPUs, as the ledger last recorded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedUse {
    /// The use in GPU milliseconds, with their decay until `at`.
    pub gpu_ms: u64,
    /// When it was recorded.
    pub at: Timestamp,
}
