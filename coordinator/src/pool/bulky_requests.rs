//! Tracks the coordinator's requests to workers about bulky files, which stay on the worker that made them. A
//! worker is asked to upload such a file when somebody needs it, and to remove it when `gc` has dropped it.
//!
//! None of this is stored: after a restart, whoever waits asks again.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use muster_proto::wire::SyncReply;
use muster_proto::{Hash, WorkerName, limits};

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

    /// Asks a worker to upload a file. Returns whether it was not being asked for it already.
    pub fn want(&self, worker: &WorkerName, hash: Hash) -> bool {
        self.lock()
            .entry(worker.clone())
            .or_default()
            .wanted
            .insert(hash)
    }

    /// Returns whether a worker has said, since the last call, that it lacks a file.
    pub fn take_report_of_missing(&self, worker: &WorkerName, hash: Hash) -> bool {
        self.lock()
            .get_mut(worker)
            .is_some_and(|pending| pending.lacks.remove(&hash))
    }

    /// Has a worker remove these bulky files.
    pub fn drop_from(&self, worker: &WorkerName, hashes: Vec<Hash>) {
        self.lock().entry(worker.clone()).or_default().dropped = hashes;
    }
}
