//! Bulky files stay on their worker. When somebody asks for one, that worker is asked to upload it.
//!
//! None of this is stored: after a restart, whoever waits asks again.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use muster_proto::wire::SyncReply;
use muster_proto::{Code, Hash, Refusal, WorkerName, limits};

use crate::pool::Pool;
use crate::storage::error::missing;

/// What one worker is to be told in its next reply, and the files that it has said it lacks.
#[derive(Default)]
struct Pending {
    wanted: BTreeSet<Hash>,
    lacks: BTreeSet<Hash>,
    dropped: Vec<Hash>,
    collects_garbage: bool,
}

/// The coordinator's open requests to workers about the files on their disks.
#[derive(Default)]
pub struct BulkyRequests(Mutex<HashMap<WorkerName, Pending>>);

impl BulkyRequests {
    fn lock(&self) -> MutexGuard<'_, HashMap<WorkerName, Pending>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in what a worker lacks, and tells it what to upload and to drop.
    pub fn exchange(
        &self,
        worker: &WorkerName,
        lacks: Vec<Hash>,
        brings_bulky: bool,
        reply: &mut SyncReply,
    ) {
        let mut bulky_requests = self.lock();
        let Some(pending) = bulky_requests.get_mut(worker) else {
            return;
        };
        pending.lacks.extend(lacks);
        reply.collects_garbage = std::mem::take(&mut pending.collects_garbage);
        reply.wanted = std::mem::take(&mut pending.wanted)
            .into_iter()
            .take(limits::HASHES_PER_REQUEST)
            .collect();
        reply.dropped = pending.dropped.split_off(
            pending
                .dropped
                .len()
                .saturating_sub(limits::HASHES_PER_REQUEST),
        );
        // The worker spares the files of the receipts that it has just brought, but would not later.
        // What is not dropped now is named again by the next `gc`.
        pending.dropped.retain(|_| !brings_bulky);
        reply.more |= !pending.dropped.is_empty();
    }

    /// Has a worker free what only it knows to be unused.
    pub fn collect_garbage_on(&self, worker: &WorkerName) {
        self.lock()
            .entry(worker.clone())
            .or_default()
            .collects_garbage = true;
    }

    pub fn drop_from(&self, worker: &WorkerName, hashes: Vec<Hash>) {
        self.lock().entry(worker.clone()).or_default().dropped = hashes;
    }
}

impl Pool {
    /// Whether the pool has a blob yet. If not, `holder` is asked for it; call again until it has.
    pub async fn summon(
        self: &Arc<Self>,
        hash: Hash,
        holder: Option<WorkerName>,
    ) -> Result<bool, Refusal> {
        if self.blocking(move |pool| pool.blobs.has(hash)).await? {
            if holder.is_some() {
                self.uploads.end([hash]);
            }
            return Ok(true);
        }
        let holder = holder.ok_or_else(|| missing(hash))?;
        let gone = |code, what: &str, remedy: &str| {
            Err(Refusal::new(
                code,
                format!("the bulky file {hash:.12} was left on {holder}, {what}"),
                remedy,
            ))
        };
        let name = holder.clone();
        if !self
            .decide(move |transaction| Ok(transaction.queue.is_present(&name)))
            .await?
        {
            return gone(
                Code::WrongState,
                "which is not in the pool now",
                "start that worker, and try again",
            );
        }
        let mut bulky_requests = self.bulky_requests.lock();
        let pending = bulky_requests.entry(holder.clone()).or_default();
        if pending.lacks.remove(&hash) {
            return gone(
                Code::EvidenceMissing,
                "which no longer has it",
                "`gc` may have dropped it; reproduce the unit that made it",
            );
        }
        if pending.wanted.insert(hash) {
            self.wake(holder);
        }
        Ok(false)
    }
}
