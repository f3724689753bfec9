//! Adds up the tokens and the cost of the requests that an agent makes during one unit.
//!
//! The sum is written to a file after each request, so the worker can report it even if the unit
//! is killed.

use std::fs;
use std::path::PathBuf;

use muster_proto::files::to_json;
use muster_proto::role::{Price, Spending};

use crate::log;

/// What an agent or a server says of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The tokens that the model read, those from a cache included.
    pub input: Option<u64>,
    /// The tokens that the model wrote, its reasoning included.
    pub output: Option<u64>,
    /// All tokens, where the report gives that sum.
    pub total: Option<u64>,
    pub cost: Option<f64>,
}

impl Usage {
    /// Returns what the request has spent. A cost that was reported counts before `price`.
    pub fn spending(self, price: Option<Price>) -> Spending {
        let input = self.input.unwrap_or_default();
        let output = self.output.unwrap_or_default();
        if self.input.is_none() && self.output.is_none() {
            return Spending {
                tokens: self.total,
                cost: self.cost,
            };
        }
        // Some servers count reasoning only in the total. It is priced as output.
        let tokens = input
            .saturating_add(output)
            .max(self.total.unwrap_or_default());
        Spending {
            tokens: Some(tokens),
            cost: self
                .cost
                .or(price.map(|price| price.of(input, tokens - input))),
        }
    }
}

/// The sum of a turn's requests.
pub struct Meter {
    file: PathBuf,
    price: Option<Price>,
    sum: Spending,
}

impl Meter {
    /// Makes a meter that keeps its sum in `file`.
    pub fn new(file: PathBuf, price: Option<Price>) -> Meter {
        Meter {
            file,
            price,
            sum: Spending::default(),
        }
    }

    /// Adds several requests.
    pub fn add_all(&mut self, requests: Vec<Usage>) {
        for usage in requests {
            self.add(usage);
        }
    }

    /// Adds one request.
    pub fn add(&mut self, usage: Usage) {
        self.sum.add(usage.spending(self.price));
        let draft = self.file.with_extension("new");
        let written =
            fs::write(&draft, to_json(&self.sum)).and_then(|()| fs::rename(&draft, &self.file));
        if let Err(error) = written {
            log(format!(
                "what the role has spent cannot be recorded: {error}"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRICE: Option<Price> = Some(Price {
        input: 1.0,
        output: 10.0,
    });

    fn usage(total: Option<u64>, cost: Option<f64>) -> Usage {
        Usage {
            input: Some(1_000_000),
            output: Some(100_000),
            total,
            cost,
        }
    }

    #[test]
    fn a_reported_cost_counts_before_the_price() {
        assert_eq!(usage(None, None).spending(PRICE).cost, Some(2.0));
        assert_eq!(usage(None, Some(0.5)).spending(PRICE).cost, Some(0.5));
        assert_eq!(usage(None, None).spending(None).cost, None);
    }

    #[test]
    fn tokens_that_are_only_in_the_total_are_priced_as_output() {
        let spending = usage(Some(1_200_000), None).spending(PRICE);
        assert_eq!(
            spending,
            Spending {
                tokens: Some(1_200_000),
                cost: Some(3.0)
            }
        );
    }

    #[test]
    fn requests_add_up_and_no_report_lowers_the_sum() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(Spending::FILE);
        let mut meter = Meter::new(file.clone(), None);
        for cost in [0.25, -5.0, f64::NAN, 0.5] {
            meter.add(Usage {
                total: Some(10),
                cost: Some(cost),
                ..Usage::default()
            });
        }
        let sum: Spending = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        assert_eq!(
            sum,
            Spending {
                tokens: Some(40),
                cost: Some(0.75)
            }
        );
    }
}
