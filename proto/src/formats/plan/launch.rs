//! What a resolved plan keeps of a W&B sweep file besides its cells: the parameters' nesting and types.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// What a worker must know, beside a cell's parameters, to give them to the program as W&B would.
/// The parameters are flat text, with no nesting and no types.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// The path of each key that comes from nested `parameters`, or that the file spells differently.
    pub paths: BTreeMap<String, Vec<String>>,
    /// The keys and values that were quoted, and so are strings whatever they look like.
    pub strings: BTreeSet<(String, String)>,
    /// The keys and values that are the numbers `inf`, `-inf` or `nan`, and not those words.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub non_finite: BTreeSet<(String, String)>,
}
