//! A worker's description of itself: its slots, memory, GPUs and labels, and the types of unit that it
//! takes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::formats::is_default;
use crate::util::text;

/// A card, or one MIG slice of a card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The id that the driver gives it, which begins with `GPU-` or `MIG-`.
    pub uuid: String,
    /// The name of its model.
    pub name: String,
    /// All the memory that it has, in use or not.
    pub memory_mib: u64,
}

impl Gpu {
    /// Whether it is a MIG slice. CUDA gives a process only one slice, however many it is shown.
    pub fn is_slice(&self) -> bool {
        self.uuid.starts_with("MIG-")
    }
}

/// A physical card of a worker's host, whether or not the worker may use it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostCard {
    /// The card's UUID. It is absent while the driver has not described the card.
    pub uuid: Option<String>,
    /// The UUIDs of its MIG slices.
    #[serde(skip_serializing_if = "is_default")]
    pub slices: Vec<String>,
    /// Why the card is not among the worker's GPUs, if something is wrong with it.
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<String>,
}

impl HostCard {
    /// The card's own UUID, and those of its slices.
    pub fn uuids(&self) -> impl Iterator<Item = &str> {
        self.uuid.iter().chain(&self.slices).map(String::as_str)
    }
}

/// The UUIDs that a value of `CUDA_VISIBLE_DEVICES` allows. `cards` are in the order of their indexes.
///
/// As in CUDA, an entry is an index or the beginning of exactly one UUID, and the first invalid entry
/// ends the list. Naming a card allows all of its slices.
pub fn visible_uuids<'a>(cards: &'a [HostCard], visible_devices: &str) -> BTreeSet<&'a str> {
    let mut allowed = BTreeSet::new();
    for entry in visible_devices.split(',') {
        match named_uuids(cards, entry.trim()) {
            Some(uuids) => allowed.extend(uuids),
            None => break,
        }
    }
    allowed
}

/// The UUIDs that one entry of `CUDA_VISIBLE_DEVICES` stands for, or nothing if the entry is invalid.
fn named_uuids<'a>(cards: &'a [HostCard], entry: &str) -> Option<Vec<&'a str>> {
    if let Ok(index) = entry.parse::<usize>() {
        return Some(cards.get(index)?.uuids().collect());
    }
    let is_abbreviation =
        entry.len() > 4 && (entry.starts_with("GPU-") || entry.starts_with("MIG-"));
    let all = || cards.iter().flat_map(HostCard::uuids);
    let matches: Vec<&str> = match all().find(|uuid| *uuid == entry) {
        Some(exact) => vec![exact],
        None => all()
            .filter(|uuid| is_abbreviation && uuid.starts_with(entry))
            .collect(),
    };
    match matches[..] {
        [uuid] => match cards.iter().find(|card| card.uuid.as_deref() == Some(uuid)) {
            Some(card) => Some(card.uuids().collect()),
            None => Some(vec![uuid]),
        },
        // It may name the card that does not answer, and the entries after that one still count.
        [] if is_abbreviation && cards.iter().any(|card| card.uuid.is_none()) => Some(Vec::new()),
        _ => None,
    }
}

/// For how much of its lifetime a worker runs units. The rest is for saving and uploading their checkpoints.
pub fn working_ms(lifetime_ms: u64) -> u64 {
    lifetime_ms
        - (lifetime_ms / 20)
            .clamp(60_000, 600_000)
            .min(lifetime_ms / 4)
}

/// A worker's resources, and the kinds of unit that it takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The name of the host that the worker runs on.
    pub host: String,
    /// The address at which the other nodes of a multi-node unit reach it.
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<String>,
    /// The release of muster that the worker runs.
    pub version: String,
    /// The types of unit that it takes. None listed means all.
    pub types: BTreeSet<String>,
    /// Types that it does not take.
    #[serde(skip_serializing_if = "is_default")]
    pub except_types: BTreeSet<String>,
    /// How many CPUs of work it runs at once. A unit takes as many slots as it has `cpus`.
    pub slots: u32,
    /// The memory that it may promise to units.
    pub memory_mib: u64,
    /// The GPUs that it may give to units.
    pub gpus: Vec<Gpu>,
    /// Every card of its host, in the order of the indexes in `CUDA_VISIBLE_DEVICES`.
    #[serde(skip_serializing_if = "is_default")]
    pub host_cards: Vec<HostCard>,
    /// Why it has no GPUs, if it has none and knows why.
    #[serde(skip_serializing_if = "is_default")]
    pub no_gpus: Option<String>,
    /// The labels that a unit's `requires` is matched against.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The names of its data sets.
    #[serde(skip_serializing_if = "is_default")]
    pub data: BTreeSet<String>,
    /// The container runtimes that it has found, such as `podman`.
    #[serde(skip_serializing_if = "is_default")]
    pub container_runtimes: Vec<String>,
    /// Whether it runs its units isolated from its own files and from each other.
    #[serde(skip_serializing_if = "is_default")]
    pub isolated: bool,
    /// Whether it ends by itself, for good. It then keeps no file, and is forgotten once it has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub temporary: bool,
    /// What the worker can do that an older release cannot. See [`crate::formats::features`].
    #[serde(skip_serializing_if = "is_default")]
    pub features: BTreeSet<String>,
}

impl Machine {
    /// Whether its address leads to it only from its own host.
    pub fn has_loopback_address(&self) -> bool {
        self.address.as_ref().is_some_and(|address| {
            let ip = address.parse::<std::net::IpAddr>();
            address == "localhost" || ip.is_ok_and(|ip| ip.is_loopback())
        })
    }

    /// Whether the worker takes units of the type `kind`.
    pub fn takes(&self, kind: &str) -> bool {
        (self.types.is_empty() || self.types.contains(kind)) && !self.except_types.contains(kind)
    }

    /// The types that it takes, in words: `run, eval`, `all`, or `all but run`.
    pub fn describe_types(&self) -> String {
        match (self.types.is_empty(), self.except_types.is_empty()) {
            (true, true) => "all".to_owned(),
            (true, false) => format!("all but {}", text::some_of(&self.except_types, 6)),
            (false, _) => text::some_of(&self.types, 6),
        }
    }
}
