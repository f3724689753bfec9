//! The bodies that describe a pool and its workers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::WorkerState;
use crate::formats::access::Caller;
use crate::formats::ids::PoolKey;
use crate::formats::is_default;
use crate::formats::ledger::Head;
use crate::formats::machine::Machine;
use crate::{Timestamp, WorkerName};

/// What a pool says of itself, in answer to `GET /pool`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolInfo {
    /// The release of muster that the coordinator runs.
    pub version: String,
    /// The pool's public key, which is its identity.
    pub key: PoolKey,
    /// The newest event of the ledger.
    pub head: Head,
    /// Whether it is a local pool, which started by itself and has no workers but its own.
    pub local: bool,
    /// The process id of the coordinator.
    pub pid: u32,
    /// When the pool was last restored from a backup, if ever.
    pub restored: Option<Timestamp>,
    /// Whose token the request carried.
    #[serde(default = "Caller::admin")]
    pub caller: Caller,
    /// What the coordinator can do that an older release cannot. See [`crate::formats::features`].
    #[serde(default)]
    pub features: BTreeSet<String>,
}

/// The coordinator's address, which it leaves in its home for the commands that run there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// The URL at which commands on this machine reach the API.
    pub url: String,
    /// The address for browsers and other machines, if that has TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub public: Option<String>,
    /// The process id of the coordinator.
    pub pid: u32,
}

/// One entry in the list of a pool's workers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerRow {
    /// The worker's name.
    pub name: WorkerName,
    /// Whether it is given units.
    pub state: WorkerState,
    /// Whether it is `lost` because it was told to stop, and not because it fell silent.
    #[serde(default)]
    pub stopped: bool,
    /// How many attempts it holds.
    pub running: u32,
    /// Some of the units that it holds, as `JOB/UNIT`.
    pub units: Vec<String>,
    /// Why it is in its state, where there is something to say.
    pub reason: Option<String>,
    /// How many of its slots its attempts take.
    pub slots_used: u32,
    /// The load on each of its GPUs, in the order of [`Machine::gpus`].
    pub gpu_use: Vec<GpuLoad>,
    /// What the worker has to offer.
    #[serde(flatten)]
    pub machine: Machine,
}

/// How much of one GPU is in use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuLoad {
    /// How many of the pool's units are on it.
    pub units: u32,
    /// The memory that those units are promised. It is all of it if a unit has the GPU alone.
    pub promised_mib: u64,
    /// The memory that processes outside the pool use.
    pub outside_mib: u64,
    /// The memory in use on the whole card, as NVML last reported it.
    pub used_mib: Option<u64>,
    /// The card's load in percent, as NVML last reported it.
    pub utilisation: Option<u32>,
    /// Why units are not given it, as the end of a sentence that begins with the GPU's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problem: Option<String>,
    /// What limits the GPU's use although it is healthy, in the same form as `problem`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
}

/// A request that a worker be given no more units.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Drain {
    /// Whether its running units are handed back at once, and not left to finish.
    pub now: bool,
}

/// A request to remove a worker that is gone from the list of workers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Forget {
    /// Whether to do so even if it has the only copy of a bulky file.
    pub force: bool,
}

/// The answer to [`Forget`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forgotten {
    /// The worker's name.
    pub worker: WorkerName,
    /// How many bulky files had their only copy on it.
    pub bulky_files: u64,
    /// Remarks for the person who asked.
    pub notes: Vec<String>,
}
