//! What the ledger records of a lease: the lease itself, its times, and the verdict on the unit when the attempt
//! ends.

use serde::{Deserialize, Serialize};

use crate::formats::is_default;
use crate::{Token, WorkerName};

/// A worker's right to make one attempt of a unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The worker that holds the lease.
    pub worker: WorkerName,
    /// Which start of that worker holds it.
    pub incarnation: u64,
    /// The random name that every write for the attempt must carry.
    pub token: Token,
    /// The UUIDs of the GPUs that the attempt gets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: Vec<String>,
    /// The attempt's share of each GPU's memory. It is absent if the GPUs are the attempt's alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vram_mib: Option<u64>,
    /// Whether it was granted before a slot was free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ahead: bool,
    /// Whether nothing else may run on the worker meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    /// Whether it had expired, and its worker has come back with the attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reinstated: bool,
    /// The leases of the other nodes, from node 1 on, if this is node 0 of a multi-node attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peers: Vec<Lease>,
}

impl Lease {
    /// The lease of each node of the attempt, beginning with this one.
    pub fn nodes(&self) -> impl Iterator<Item = &Lease> + Clone {
        std::iter::once(self).chain(&self.peers)
    }

    /// The worker of each node, or none if the attempt has only one.
    pub fn workers_of_nodes(&self) -> Vec<WorkerName> {
        if self.peers.is_empty() {
            return Vec::new();
        }
        self.nodes().map(|node| node.worker.clone()).collect()
    }

    /// The workers of all its nodes, for people.
    pub fn workers(&self) -> String {
        crate::util::text::some_of(self.nodes().map(|node| node.worker.as_str()), 8)
    }
}

/// How long an attempt waited and was leased, by the coordinator's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseTimes {
    /// The time from when the unit could have started until it was leased.
    pub waited_ms: u64,
    /// The time from the grant of the lease until the event that holds these times.
    pub leased_ms: u64,
}

/// What the end of an attempt means for its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The unit has succeeded.
    Done,
    /// The unit has failed, and is not tried again.
    Failed,
    /// The unit cannot go on until a person acts.
    Blocked,
    /// The unit was stopped by `stop_early`.
    Skipped,
    /// The unit is pending again, with one of its `retries` spent.
    Retry,
    /// The unit is pending again with no retry spent, since it may not be to blame.
    Again,
    /// The unit is pending again with no retry spent, since its worker handed it back.
    HandedBack,
    /// The unit is tried on another worker, to see whether this one is broken. No retry is spent.
    Elsewhere,
    /// The unit is tried again with more GPU memory. No retry is spent.
    MoreRoom(RetryVram),
    /// The unit was cancelled meanwhile, so the attempt changes nothing.
    Void,
}

/// How much GPU memory a unit gets after it has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RetryVram {
    /// A share of this many MiB of each GPU.
    Mib(u64),
    /// Its GPUs to itself.
    WholeGpu,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Verdict::Done => "done",
            Verdict::Failed => "failed",
            Verdict::Blocked => "blocked",
            Verdict::Skipped => "skipped",
            Verdict::Void => "ended, cancelled,",
            _ => "pending again",
        })
    }
}
