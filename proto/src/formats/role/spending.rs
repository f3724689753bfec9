//! Counts the tokens and the money that an agent reports for one turn. A turn is one unit in which
//! the agent carries out one task, and it may make many requests to a model.

use serde::{Deserialize, Serialize};

/// What a million tokens cost, in whatever currency the user counts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// The price of a million tokens that the model reads.
    pub input: f64,
    /// The price of a million tokens that the model writes.
    pub output: f64,
}

impl Price {
    /// The cost of reading and writing so many tokens.
    pub fn of(self, input_tokens: u64, output_tokens: u64) -> f64 {
        (input_tokens as f64 * self.input + output_tokens as f64 * self.output) / 1e6
    }
}

/// Adds two costs, and rounds the sum to 12 digits, so that 0.1 and 0.05 make exactly 0.15.
pub(crate) fn add_costs(first: f64, second: f64) -> f64 {
    let sum = (first + second).min(f64::MAX);
    format!("{sum:.11e}").parse().unwrap_or(sum)
}

/// The tokens and the money that a turn has spent. Each is absent until something reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    /// The tokens that were read and written.
    pub tokens: Option<u64>,
    /// The money, in the currency of the role's price or of the agent's report.
    pub cost: Option<f64>,
}

impl Spending {
    /// The name of the file in which the sum so far is left for the worker, which puts it into the
    /// receipt even if the turn is killed.
    pub const FILE: &str = "spending.json";

    /// Adds what one more request has spent. A cost that is negative or not finite is ignored.
    pub fn add(&mut self, more: Spending) {
        if let Some(tokens) = more.tokens {
            self.tokens = Some(tokens.saturating_add(self.tokens.unwrap_or_default()));
        }
        if let Some(cost) = more.cost.filter(|cost| cost.is_finite() && *cost >= 0.0) {
            self.cost = Some(add_costs(self.cost.unwrap_or_default(), cost));
        }
    }
}
