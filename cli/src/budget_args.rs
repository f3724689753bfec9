//! The options that limit what a study's agents may spend.

use muster_proto::study::Budget;

/// A study's budget, as the command line gives it.
#[derive(clap::Args)]
pub struct BudgetArgs {
    /// For a study: stop for a person once its agents have used this many tokens in all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_tokens: Option<u64>,
    /// For a study: stop for a person once its agents have reported this cost in all
    #[arg(long, value_name = "AMOUNT", value_parser = parse_limit)]
    max_cost: Option<f64>,
}

/// Reads an amount of money, which may be 0.
pub fn parse_cost(text: &str) -> Result<f64, String> {
    let cost = text
        .parse()
        .ok()
        .filter(|cost: &f64| cost.is_finite() && *cost >= 0.0);
    cost.ok_or_else(|| "write a number such as 2.50, with no currency".to_owned())
}

fn parse_limit(text: &str) -> Result<f64, String> {
    match parse_cost(text)? {
        0.0 => Err("it must be above 0".to_owned()),
        cost => Ok(cost),
    }
}

impl BudgetArgs {
    /// Returns the limits that were given.
    pub fn budget(&self) -> Budget {
        Budget {
            tokens: self.max_tokens,
            cost: self.max_cost,
        }
    }
}
