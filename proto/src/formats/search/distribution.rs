//! The probability distribution of a parameter, and the text of the values that are drawn from it.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Beta, StandardNormal};
use serde::{Deserialize, Serialize};

use crate::formats::is_default;

/// The distribution of a number, before it is raised to a power or rounded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    /// Whole numbers, with both bounds included.
    Whole(i64, i64),
    /// Any number between two bounds.
    Uniform(f64, f64),
    /// With its mean and its standard deviation.
    Normal(f64, f64),
    /// With its two shapes.
    Beta(f64, f64),
}

/// A distribution from which the values of a parameter are drawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    /// What is drawn.
    pub base: Base,
    /// Whether the value is e to the power of the draw.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exponential: bool,
    /// The value is rounded to a multiple of this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<f64>,
}

impl Distribution {
    /// Whether its bounds are in order, and its scales are above 0.
    pub fn is_valid(&self) -> bool {
        let is_sound = match self.base {
            Base::Whole(min, max) => min <= max,
            Base::Uniform(min, max) => min <= max && (max - min).is_finite(),
            Base::Normal(_, sigma) => sigma > 0.0,
            Base::Beta(a, b) => a > 0.0 && b > 0.0,
        };
        is_sound && self.step.is_none_or(|step| step > 0.0)
    }

    /// Draws one value, as a parameter's text.
    pub fn draw(&self, rng: &mut ChaCha8Rng) -> String {
        self.text(match self.base {
            Base::Whole(min, max) => return rng.random_range(min..=max).to_string(),
            Base::Uniform(min, max) => min + (max - min) * rng.random::<f64>(),
            Base::Normal(mean, sigma) => mean + sigma * rng.sample::<f64, _>(StandardNormal),
            Base::Beta(a, b) => Beta::new(a, b).map_or(f64::NAN, |beta| rng.sample(beta)),
        })
    }

    /// The parameter's text for a number that was drawn from [`Distribution::base`].
    pub fn text(&self, drawn: f64) -> String {
        if let Base::Whole(min, max) = self.base {
            return (drawn.round() as i64).clamp(min, max).to_string();
        }
        let value = if self.exponential { drawn.exp() } else { drawn };
        match self.step {
            Some(step) => show((value / step).round() * step, step.fract() == 0.0, 12),
            None => show(value, false, 6),
        }
    }
}

/// Rounded to `digits` significant ones, which hides the noise of binary fractions.
pub(crate) fn show(value: f64, is_whole: bool, digits: usize) -> String {
    let rounded = format!("{value:.*e}", digits - 1).parse().unwrap_or(value) + 0.0;
    if is_whole {
        format!("{rounded:.0}")
    } else {
        format!("{rounded:?}")
    }
}
