//! Maps the values of each dimension to places between 0 and 1, and back.
//!
//! A value's place is its quantile in a random draw. So a logarithmic range, a normal distribution
//! and a list with odds all look uniform to the estimator, and what the user wrote is its prior.

use std::collections::HashMap;

use muster_proto::search::{Base, Dimension, Distribution};
use statrs::distribution::{Beta, ContinuousCDF, Normal};

use super::parzen::Place;

/// The quantiles 0 and 1 of a normal distribution are infinite.
const EDGE: f64 = 1e-9;

pub enum Scale<'a> {
    Listed {
        /// The rows in the order of their places.
        rows: Vec<(&'a [String], Place)>,
        places: HashMap<&'a [String], Place>,
        /// Whether the rows are numbers, so that neighbours are likely to do alike.
        is_ordered: bool,
    },
    Drawn(&'a Distribution),
}

impl<'a> Scale<'a> {
    pub fn new(dimension: &'a Dimension) -> Scale<'a> {
        match dimension {
            Dimension::Listed { rows, odds, .. } => Scale::of_list(rows, odds),
            Dimension::Drawn { distribution, .. } => Scale::Drawn(distribution),
        }
    }

    fn of_list(listed: &'a [Vec<String>], odds: &[f64]) -> Scale<'a> {
        let numbers: Option<Vec<f64>> = listed.iter().map(|row| row[0].parse().ok()).collect();
        let mut order: Vec<usize> = (0..listed.len()).collect();
        if let Some(numbers) = &numbers {
            order.sort_by(|&a, &b| numbers[a].total_cmp(&numbers[b]));
        }
        let total: f64 = odds.iter().sum();
        let mut rows = Vec::new();
        let mut start = 0.0;
        for row in order {
            let end = start + odds[row] / total;
            rows.push((&listed[row][..], Place::between(start, end)));
            start = end;
        }
        Scale::Listed {
            places: rows.iter().copied().collect(),
            is_ordered: numbers.is_some() && rows.len() > 2,
            rows,
        }
    }

    pub fn is_ordered(&self) -> bool {
        !matches!(
            self,
            Scale::Listed {
                is_ordered: false,
                ..
            }
        )
    }

    /// How many of a point's values belong to this dimension.
    pub fn columns(&self) -> usize {
        match self {
            Scale::Listed { rows, .. } => rows[0].0.len(),
            Scale::Drawn(_) => 1,
        }
    }

    /// The place of these values, unless the dimension does not have them.
    pub fn place(&self, values: &[String]) -> Option<Place> {
        let distribution = match self {
            Scale::Listed { places, .. } => return places.get(values).copied(),
            Scale::Drawn(distribution) => distribution,
        };
        let value: f64 = values.first()?.parse().ok()?;
        let step = match distribution.base {
            Base::Whole(..) => 1.0,
            _ => distribution.step.unwrap_or(0.0),
        };
        let [start, end] = [value - step / 2.0, value + step / 2.0].map(|value| {
            let drawn = if distribution.exponential {
                value.max(0.0).ln()
            } else {
                value
            };
            share_below(distribution.base, drawn)
        });
        Some(Place::between(start?, end?))
    }

    /// The values whose place holds `share`.
    pub fn values(&self, share: f64) -> Option<Vec<String>> {
        match self {
            Scale::Listed { rows, .. } => {
                let row = rows.partition_point(|(_, it)| it.middle + it.width / 2.0 < share);
                Some(rows.get(row)?.0.to_vec())
            }
            Scale::Drawn(distribution) => {
                Some(vec![distribution.text(quantile(distribution.base, share)?)])
            }
        }
    }
}

fn share_below(base: Base, drawn: f64) -> Option<f64> {
    let share = match base {
        Base::Whole(min, max) => (drawn - min as f64 + 0.5) / (max as f64 - min as f64 + 1.0),
        Base::Uniform(min, max) if min == max => 0.5,
        Base::Uniform(min, max) => (drawn - min) / (max - min),
        Base::Normal(mean, sigma) => Normal::new(mean, sigma).ok()?.cdf(drawn),
        Base::Beta(a, b) => Beta::new(a, b).ok()?.cdf(drawn),
    };
    (!share.is_nan()).then(|| share.clamp(0.0, 1.0))
}

fn quantile(base: Base, share: f64) -> Option<f64> {
    let share = share.clamp(EDGE, 1.0 - EDGE);
    Some(match base {
        Base::Whole(min, max) => min as f64 - 0.5 + share * (max as f64 - min as f64 + 1.0),
        Base::Uniform(min, max) => min + share * (max - min),
        Base::Normal(mean, sigma) => Normal::new(mean, sigma).ok()?.inverse_cdf(share),
        Base::Beta(a, b) => Beta::new(a, b).ok()?.inverse_cdf(share),
    })
}
