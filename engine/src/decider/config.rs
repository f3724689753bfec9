//! The decider's settings, and the time that its caller passes to each step.

use std::collections::BTreeSet;
use std::time::Instant;

use muster_proto::Timestamp;
use muster_proto::ids::PoolKey;

/// The settings of a decider.
#[derive(Clone)]
pub struct Config {
    /// The public key of the pool.
    pub key: PoolKey,
    /// How long a lease lasts without a heartbeat.
    pub lease_ms: u64,
    /// Whether it decides for the local pool, whose jobs keep the environment of their shell.
    pub is_local: bool,
    /// The environment variables that are secret, beside those that plans name.
    pub secret_names: BTreeSet<String>,
    /// How many jobs that cannot move stay in memory.
    pub idle_jobs_kept: usize,
    /// The seed of the lease tokens. It must be random for each start.
    pub seed: [u8; 32],
}

/// One moment, on both of the clocks that the decider needs.
#[derive(Clone, Copy)]
pub struct Time {
    /// The time with which events are stamped.
    pub wall: Timestamp,
    /// The time by which pauses and the gaps between pings are measured.
    pub monotonic: Instant,
}
