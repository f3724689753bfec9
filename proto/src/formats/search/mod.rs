//! An adaptive search: what its plan says, and what each of its moves records.
//!
//! The searched matrix has all its cells from the start, so it is a matrix like any other to the
//! units that need it. But only its first cells have values in the plan. Each later cell waits
//! until a move draws its values.

mod distribution;
mod space;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use distribution::show;
pub use distribution::{Base, Distribution};
pub use space::{Dimension, Space};

use crate::formats::is_default;
use crate::formats::plan::{Objective, Params};
use crate::util::text;

/// The parameter that holds a cell's seed, in a search that confirms its leaders.
pub const SEED_KEY: &str = "seed";

/// The search of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// The id of the matrix whose cells are drawn.
    pub unit: String,
    /// The metric by which cells are ranked.
    pub objective: Objective,
    /// No more cells start once one that is done has a value at least this good.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<f64>,
    /// The seed of the draws.
    pub seed: u64,
    /// What is drawn from. It is empty for a W&B grid or random sweep, which only has a target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub space: Space,
    /// How the leaders are run again, if they are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirm: Option<Confirm>,
}

/// How the best cells of a search are run again on fresh seeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confirm {
    /// The id of the matrix of those runs. It has the first leader's seeds, then the second's.
    pub unit: String,
    /// The seeds on which each leader runs.
    pub seeds: Vec<u64>,
}

/// What one move of a search has decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SearchMove {
    /// The cells that get their values.
    #[serde(skip_serializing_if = "is_default")]
    pub draws: Vec<Draw>,
    /// The matrices of which the cells that are no longer wanted are skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub skips: Vec<Skip>,
    /// Why the move holds the job, if it does.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<String>,
    /// Whether this or an earlier move has held the job for want of results. That happens once.
    #[serde(skip_serializing_if = "is_default")]
    pub has_warned: bool,
    /// How far the search has come.
    pub summary: SearchSummary,
}

/// The values that a cell gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    /// The cell's name.
    pub unit: String,
    /// Its parameters.
    pub params: Params,
}

impl fmt::Display for Draw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} gets", self.unit)?;
        for (key, value) in &self.params {
            write!(f, " {key}={}", text::shell_word(value))?;
        }
        Ok(())
    }
}

/// Skips the cells of a matrix that have no values yet, and the cells that follow them with `each`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skip {
    /// The matrix's id.
    pub unit: String,
    /// Whether cells that have values, but have never started, are skipped too.
    pub with_drawn: bool,
    /// Why they do not run.
    pub reason: String,
}

/// How far a search has come, as a job's status has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SearchSummary {
    /// The id of the searched matrix.
    pub unit: String,
    /// Why the search ended before all its cells had run, if it did.
    pub reason: Option<String>,
    /// Whether the leaders are final, and are run again on fresh seeds.
    pub confirms: bool,
    /// The best cells that are done, best first by their value in the search.
    pub leaders: Vec<Leader>,
}

/// One of the best cells of a search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leader {
    /// The cell's name.
    pub unit: String,
    /// Its parameters.
    pub params: Params,
    /// Its value in the search. The best of many is partly luck.
    pub value: f64,
    /// What it gives on fresh seeds, once those runs have been drawn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Confirmed>,
}

/// A leader's results on fresh seeds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confirmed {
    /// How many seeds it is run on.
    pub seeds: u32,
    /// How many of those runs are done with a finite value. Only these count.
    pub n: u32,
    /// Their mean, if there is any.
    pub mean: Option<f64>,
    /// Half the width of the mean's 95% interval, if there are at least two.
    pub ci95: Option<f64>,
}
