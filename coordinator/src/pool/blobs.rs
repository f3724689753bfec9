//! Stores, removes and fetches blobs of any size. Small ones go through the decider, into the store.

use std::sync::Arc;

use muster_engine::decider::commands::{IsWorkerPresent, RemoveBlobs, StoreBlobs};
use muster_proto::{Code, Hash, Refusal, WorkerName, limits};

use super::shared::Pool;
use crate::storage::error::{Result, missing};

/// The most bytes of small blobs in one command. A heartbeat may have to wait for that commit.
const COMMAND_BYTES: usize = 4 << 20;

/// Whether a blob can be read from the pool.
pub enum Availability {
    /// It can.
    Stored,
    /// Its worker has been asked to upload it. Ask again soon.
    Requested,
    /// It is a bulky file, and its worker is not in the pool now. This says so.
    HolderAway {
        message: String,
        remedy: &'static str,
    },
}

impl Pool {
    /// Stores blobs whose hashes have been checked. It blocks.
    pub fn store_blobs(&self, blobs: &[(Hash, &[u8])]) -> Result<()> {
        let mut small = Vec::new();
        let mut small_bytes = 0;
        for &(hash, bytes) in blobs {
            if bytes.len() as u64 > limits::SMALL_BLOB_BYTES {
                self.blobs.put_stream(hash, bytes)?;
                continue;
            }
            small.push((hash, bytes.to_vec()));
            small_bytes += bytes.len();
            if small_bytes >= COMMAND_BYTES {
                self.decider
                    .ask_blocking(StoreBlobs(std::mem::take(&mut small)))?;
                small_bytes = 0;
            }
        }
        if !small.is_empty() {
            self.decider.ask_blocking(StoreBlobs(small))?;
        }
        Ok(())
    }

    /// Removes blobs. It blocks.
    pub fn remove_blobs(&self, hashes: &[Hash]) -> Result<()> {
        self.blobs.remove_files(hashes)?;
        for part in hashes.chunks(limits::HASHES_PER_REQUEST) {
            self.decider.ask_blocking(RemoveBlobs(part.to_vec()))?;
        }
        Ok(())
    }

    /// Returns those of `hashes` that somebody who has them should upload. A stored copy that has gone
    /// bad is removed, so that the upload mends it. It blocks.
    pub fn wanted_blobs(&self, hashes: Vec<Hash>) -> Result<Vec<Hash>> {
        let altered = self.blobs.find_altered(&hashes)?;
        if !altered.is_empty() {
            tracing::warn!(
                "the stored copies of {altered:?} were missing or altered, and are replaced"
            );
            if let Some(bucket) = &self.blobs.bucket {
                altered.iter().try_for_each(|&hash| bucket.remove(hash))?;
            }
            self.remove_blobs(&altered)?;
        }
        self.blobs.lacking(hashes)
    }

    /// Says whether the pool has a blob. If it does not, the worker `holder` is asked for it.
    pub async fn fetch_blob(
        self: &Arc<Self>,
        hash: Hash,
        holder: Option<WorkerName>,
    ) -> Result<Availability, Refusal> {
        if self.blocking(move |pool| pool.blobs.has(hash)).await? {
            if holder.is_some() {
                self.uploads.end([hash]);
            }
            return Ok(Availability::Stored);
        }
        let holder = holder.ok_or_else(|| missing(hash))?;
        let whereabouts = format!("the bulky file {hash:.12} was left on {holder}");
        if !self.decider.ask(IsWorkerPresent(holder.clone())).await? {
            return Ok(Availability::HolderAway {
                message: format!("{whereabouts}, which is not in the pool now"),
                remedy: "start that worker, and try again",
            });
        }
        if self.bulky_requests.take_report_of_missing(&holder, hash) {
            return Err(Refusal::new(
                Code::EvidenceMissing,
                format!("{whereabouts}, which no longer has it"),
                "`gc` may have dropped it; reproduce the unit that made it",
            ));
        }
        if self.bulky_requests.want(&holder, hash) {
            self.signals.wake(holder);
        }
        Ok(Availability::Requested)
    }
}
