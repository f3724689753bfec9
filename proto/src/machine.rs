//! What a worker has to offer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{is_default, text};

/// A card, or one MIG slice of a card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    pub memory_mib: u64,
}

impl Gpu {
    /// CUDA gives a process only one slice, however many it is shown.
    pub fn is_slice(&self) -> bool {
        self.uuid.starts_with("MIG-")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub host: String,
    /// The release of muster that the worker runs.
    pub version: String,
    /// The types of unit that it takes. None listed means all.
    pub types: BTreeSet<String>,
    /// Types that it does not take.
    #[serde(skip_serializing_if = "is_default")]
    pub except_types: BTreeSet<String>,
    /// A unit takes as many slots as it has `cpus`.
    pub slots: u32,
    pub memory_mib: u64,
    pub gpus: Vec<Gpu>,
    /// Why it has no GPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub no_gpus: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The names of its data sets.
    #[serde(skip_serializing_if = "is_default")]
    pub data: BTreeSet<String>,
    /// See [`crate::features`].
    #[serde(skip_serializing_if = "is_default")]
    pub features: BTreeSet<String>,
}

impl Machine {
    pub fn takes(&self, kind: &str) -> bool {
        (self.types.is_empty() || self.types.contains(kind)) && !self.except_types.contains(kind)
    }

    /// `run, eval`, `all`, or `all but run`.
    pub fn describe_types(&self) -> String {
        match (self.types.is_empty(), self.except_types.is_empty()) {
            (true, true) => "all".to_owned(),
            (true, false) => format!("all but {}", text::some_of(&self.except_types, 6)),
            (false, _) => text::some_of(&self.types, 6),
        }
    }
}
