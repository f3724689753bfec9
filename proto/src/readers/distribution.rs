//! Reads the probability distribution of a sampled parameter.

use super::document::Node;
use super::fields::{FromNode, fields, given, required};
use super::{PlanError, Result};
pub use crate::formats::search::Distribution;
use crate::formats::search::{Base, show};
use crate::util::text;

fields! {
    /// A distribution, named as in a W&B sweep file.
    DistributionFields [] {
        /// uniform, int_uniform, log_uniform_values, normal, q_uniform, and so on.
        distribution: String,
        /// The lower bound.
        min: f64,
        /// The upper bound.
        max: f64,
        /// The mean. Default: 0.
        mu: f64,
        /// The standard deviation. Default: 1.
        sigma: f64,
        /// Values are rounded to a multiple of this. Default: 1.
        q: f64,
    }
}

const NAMES: &[&str] = &[
    "int_uniform",
    "uniform",
    "q_uniform",
    "log_uniform",
    "log_uniform_values",
    "q_log_uniform",
    "q_log_uniform_values",
    "inv_log_uniform",
    "inv_log_uniform_values",
    "normal",
    "q_normal",
    "log_normal",
    "q_log_normal",
];

impl Distribution {
    /// Reads `uniform(a,b)` and its like. Any other name is not a distribution.
    pub(super) fn from_call(name: &str, arguments: &[&str], line: u32) -> Option<Result<Self>> {
        let (named, keys) = match name {
            "uniform" => ("uniform", ["min", "max"]),
            "loguniform" => ("log_uniform_values", ["min", "max"]),
            "randint" => ("int_uniform", ["min", "max"]),
            "normal" => ("normal", ["mu", "sigma"]),
            "lognormal" => ("log_normal", ["mu", "sigma"]),
            _ => return None,
        };
        if arguments.len() != 2 {
            let remedy = format!("write {name}({})", keys.join(","));
            return Some(Err(PlanError::new(
                line,
                format!("`{name}` takes two numbers"),
                remedy,
            )));
        }
        let pairs = keys
            .into_iter()
            .zip(arguments.iter().copied())
            .chain([("distribution", named)]);
        let node = Node::map(pairs.map(|(key, value)| (key, Node::text(value))));
        Some(Self::from_mapping(&node).map_err(|error| PlanError { line, ..error }))
    }

    /// Reads a distribution that is written as in a W&B sweep file.
    pub(super) fn from_mapping(node: &Node) -> Result<Self> {
        let DistributionFields {
            line,
            distribution,
            min,
            max,
            mu,
            sigma,
            q,
        } = FromNode::from_node(node)?;
        let refuse = |message: &str, remedy: &str| Err(PlanError::new(line, message, remedy));
        let is_whole = |key| {
            node.get(key)
                .and_then(Node::as_text)
                .is_some_and(|text| text.parse::<i64>().is_ok())
        };
        let implied = if is_whole("min") && is_whole("max") {
            "int_uniform"
        } else {
            "uniform"
        };
        let name = given(distribution).unwrap_or_else(|| implied.to_owned());
        if !NAMES.contains(&&name[..]) {
            return refuse(
                &format!("unknown distribution `{name}`"),
                &text::suggest(&name, NAMES.iter().copied()),
            );
        }
        let step = name.starts_with("q_").then(|| given(q).unwrap_or(1.0));
        let sigma = given(sigma).unwrap_or(1.0);
        if step.is_some_and(|step| step <= 0.0) || sigma <= 0.0 {
            return refuse("`q` and `sigma` must be above 0", "correct it");
        }
        let exponential = name.contains("log_");
        if name.ends_with("normal") {
            return Ok(Distribution {
                base: Base::Normal(given(mu).unwrap_or(0.0), sigma),
                exponential,
                step,
            });
        }
        let min = required(min, line, &name, "min")?;
        let max = required(max, line, &name, "max")?;
        let base = match &name[..] {
            _ if min > max || !(max - min).is_finite() => {
                return refuse("`min` is not below `max`", "correct them");
            }
            "int_uniform" if min.fract() != 0.0 || max.fract() != 0.0 => {
                return refuse("the bounds of whole numbers are not whole", "use `uniform`");
            }
            "int_uniform" => Base::Whole(min as i64, max as i64),
            name if name.ends_with("_values") && min <= 0.0 => {
                return refuse(
                    "a logarithmic range must begin above 0",
                    "raise its lower bound",
                );
            }
            name if name.ends_with("_values") => Base::Uniform(min.ln(), max.ln()),
            "inv_log_uniform" => Base::Uniform(-max, -min),
            _ if exponential && max > 700.0 => {
                return refuse(
                    &format!("`{name}` takes logarithms as bounds"),
                    &format!("use `{name}_values`"),
                );
            }
            _ => Base::Uniform(min, max),
        };
        Ok(Distribution {
            base,
            exponential,
            step,
        })
    }

    /// W&B's `beta`, or with a step its `q_beta`. Gives nothing unless all three are above 0.
    pub(super) fn beta(a: f64, b: f64, step: Option<f64>) -> Option<Self> {
        let distribution = Distribution {
            base: Base::Beta(a, b),
            exponential: false,
            step,
        };
        distribution.is_valid().then_some(distribution)
    }

    /// Every value, if there are few enough to list: how a W&B grid reads a range. Whole numbers include
    /// `max`, but steps of `q` stop before it, as NumPy's `arange` does.
    pub(super) fn values(&self) -> Option<Vec<String>> {
        let fits = |count: f64| count < crate::formats::limits::UNITS_PER_JOB as f64;
        match (&self.base, self.step) {
            (&Base::Whole(min, max), _) if fits(max as f64 - min as f64) => {
                Some((min..=max).map(|value| value.to_string()).collect())
            }
            (&Base::Uniform(min, max), Some(step))
                if !self.exponential && fits((max - min) / step) =>
            {
                let steps = 0..(((max - min) / step).ceil() as u64).max(1);
                Some(
                    steps
                        .map(|index| {
                            show(
                                min + index as f64 * step,
                                min.fract() + step.fract() == 0.0,
                                12,
                            )
                        })
                        .collect(),
                )
            }
            _ => None,
        }
    }
}
