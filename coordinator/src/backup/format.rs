//! The layout of a backup.
//!
//! It holds no part of the store's own format, and a restore rebuilds the rest from the events. In
//! order: `manifest.json`, `home/NAME`, `ledger/NUMBER.jsonl`, `blobs/HASH`, and an empty `end`.

use muster_proto::Timestamp;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::Head;
use serde::{Deserialize, Serialize};

/// The format of a backup. A release reads its own and all earlier ones.
pub const FORMAT: u32 = 1;
/// The name of the first entry.
pub const MANIFEST: &str = "manifest.json";
/// The name of the last entry, which shows that the archive was not cut off.
pub const END: &str = "end";

/// What a backup says of itself: which pool it is of, and how far its ledger goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub(super) format: u32,
    /// The pool's public key.
    pub key: PoolKey,
    /// The ledger's newest event in the backup.
    pub head: Head,
    /// When the backup was taken.
    pub taken: Timestamp,
}
