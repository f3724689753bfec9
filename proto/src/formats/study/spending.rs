//! What a study's agents have spent, and how much they may spend.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::JobId;
use crate::formats::is_default;
use crate::formats::role::add_costs;
use crate::util::text;

/// Tokens and money, as agents have reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    /// The number of tokens.
    pub tokens: u64,
    /// The money, in whatever currency the agents report.
    pub cost: f64,
}

impl Spending {
    /// Adds `more` to this. A cost that is negative or not finite counts as nothing.
    pub fn add(&mut self, more: Spending) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        if more.cost.is_finite() && more.cost > 0.0 {
            self.cost = add_costs(self.cost, more.cost);
        }
    }
}

impl fmt::Display for Spending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = text::count(self.tokens, "token");
        write!(f, "{tokens} and a cost of {}", text::figure(self.cost))
    }
}

/// The limits on a study's spending. A limit that is absent does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// The number of tokens at which the study stops for a person.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
    /// The cost at which the study stops for a person.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
}

impl Budget {
    /// Whether it has no limit at all.
    pub fn is_unlimited(&self) -> bool {
        self.tokens.is_none() && self.cost.is_none()
    }

    /// Whether each of its limits is a number above 0.
    pub fn is_valid(&self) -> bool {
        self.tokens != Some(0) && self.cost.is_none_or(|cost| cost.is_finite() && cost > 0.0)
    }

    /// Returns this budget, with the limits that it lacks taken from `other`.
    pub fn or(self, other: Budget) -> Budget {
        Budget {
            tokens: self.tokens.or(other.tokens),
            cost: self.cost.or(other.cost),
        }
    }

    /// Returns the command with which a person lets the blocked study `job` go on. It has a flag
    /// for each limit that `spent` has reached, since a retry is refused without that.
    pub fn retry_command(&self, job: JobId, spent: Spending) -> String {
        let mut command = format!("muster retry {job}");
        if self.tokens.is_some_and(|limit| spent.tokens >= limit) {
            command += " --max-tokens N";
        }
        if self.cost.is_some_and(|limit| spent.cost >= limit) {
            command += " --max-cost AMOUNT";
        }
        command
    }

    /// Whether `spent` has reached one of its limits.
    pub fn is_used_up_by(&self, spent: Spending) -> bool {
        self.tokens.is_some_and(|limit| spent.tokens >= limit)
            || self.cost.is_some_and(|limit| spent.cost >= limit)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.tokens, self.cost) {
            (Some(tokens), Some(cost)) => Spending { tokens, cost }.fmt(f),
            (Some(tokens), None) => f.write_str(&text::count(tokens, "token")),
            (None, Some(cost)) => write!(f, "a cost of {}", text::figure(cost)),
            (None, None) => f.write_str("no limit"),
        }
    }
}
