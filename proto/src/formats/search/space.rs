//! The points from which a search chooses, and random draws of them.

use std::collections::HashSet;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{Base, Distribution};
use crate::formats::is_default;
use crate::formats::plan::Params;

/// Every combination of one value from each dimension, but those that are excluded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Space {
    /// What a point is made of.
    pub dimensions: Vec<Dimension>,
    /// A point that has all the values of one of these is never drawn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclude: Vec<Params>,
}

/// One choice that is made for each point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    /// One row of a list.
    Listed {
        /// The parameter, or several that are zipped.
        keys: Vec<String>,
        /// The values that the keys take together.
        rows: Vec<Vec<String>>,
        /// How likely each row is in a random draw. Each is above 0.
        odds: Vec<f64>,
    },
    /// A number.
    Drawn {
        /// The parameter.
        key: String,
        /// How it is drawn at random.
        distribution: Distribution,
    },
}

impl Dimension {
    /// The parameters that it gives values to.
    pub fn keys(&self) -> &[String] {
        match self {
            Dimension::Listed { keys, .. } => keys,
            Dimension::Drawn { key, .. } => std::slice::from_ref(key),
        }
    }

    fn is_valid(&self) -> bool {
        match self {
            Dimension::Listed { keys, rows, odds } => {
                let is_sound = |row: &Vec<String>| {
                    row.len() == keys.len() && !row.iter().any(|value| value.contains('\0'))
                };
                !keys.is_empty()
                    && !rows.is_empty()
                    && rows.iter().all(is_sound)
                    && odds.len() == rows.len()
                    && odds.iter().all(|&odds| odds > 0.0)
                    && odds.iter().sum::<f64>().is_finite()
            }
            Dimension::Drawn { distribution, .. } => distribution.is_valid(),
        }
    }

    /// How many values it has, or `u64::MAX` if they are not simply counted.
    fn size(&self) -> u64 {
        match self {
            Dimension::Listed { rows, .. } => rows.len() as u64,
            Dimension::Drawn { distribution, .. } => match distribution.base {
                Base::Whole(min, max) => max.abs_diff(min).saturating_add(1),
                _ => u64::MAX,
            },
        }
    }

    fn draw(&self, rng: &mut ChaCha8Rng) -> Vec<String> {
        match self {
            Dimension::Listed { rows, odds, .. } => {
                let mut left = rng.random::<f64>() * odds.iter().sum::<f64>();
                let row = odds.iter().position(|odds| {
                    left -= odds;
                    left < 0.0
                });
                rows[row.unwrap_or(0)].clone()
            }
            Dimension::Drawn { distribution, .. } => vec![distribution.draw(rng)],
        }
    }
}

impl Space {
    /// The names of all parameters. A point's values are in this order.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.dimensions.iter().flat_map(Dimension::keys)
    }

    /// Whether it can be drawn from. The readers make no other kind.
    pub fn is_valid(&self) -> bool {
        self.dimensions.iter().all(Dimension::is_valid)
    }

    /// The most points that it can have.
    pub fn size(&self) -> u64 {
        let sizes = self.dimensions.iter().map(Dimension::size);
        sizes.fold(1, u64::saturating_mul)
    }

    /// Gives a point's values their names.
    pub fn params(&self, point: Vec<String>) -> Params {
        self.keys().cloned().zip(point).collect()
    }

    /// Whether `exclude` rules out a point.
    pub fn excludes(&self, point: &[String]) -> bool {
        let has = |wanted: (&String, &String)| self.keys().zip(point).any(|own| own == wanted);
        self.exclude.iter().any(|values| values.iter().all(has))
    }

    /// Draws a point at random that is not `taken`. It gives nothing if none seems to be left.
    pub fn draw_new(
        &self,
        taken: &HashSet<Vec<String>>,
        rng: &mut ChaCha8Rng,
    ) -> Option<Vec<String>> {
        // So many tries miss the last of equally likely points less than once in 10^8 times.
        let tries = 20 * taken.len() + 10_000;
        (0..tries)
            .map(|_| self.dimensions.iter().flat_map(|it| it.draw(rng)).collect())
            .find(|point: &Vec<String>| !taken.contains(point) && !self.excludes(point))
    }
}
