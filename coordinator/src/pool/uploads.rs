//! The blobs that somebody is uploading, which `gc` must spare although no event names them yet.
//!
//! None of this is stored. If `gc` removes such a blob after a restart, its uploader is asked for it again.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use muster_proto::{Hash, WorkerName};

/// A user's files are spared for this long, which covers a snapshot of the largest size on a slow link.
const USER_UPLOAD: Duration = Duration::from_secs(2 * 3600);
/// A worker's files are spared for at most this long. One that is never idle would otherwise keep the files of a
/// cancelled upload for ever.
const WORKER_UPLOAD: Duration = Duration::from_secs(24 * 3600);
/// The list is held in memory. Blobs past this many are not spared.
const MOST_BLOBS: usize = 1_000_000;

struct Upload {
    /// Absent for a user.
    worker: Option<WorkerName>,
    until: Instant,
}

/// The uploads in progress, by the hash of their blob.
#[derive(Default)]
pub struct Uploads(Mutex<HashMap<Hash, Upload>>);

impl Uploads {
    fn lock(&self) -> MutexGuard<'_, HashMap<Hash, Upload>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that a worker, or else a user, is about to name these blobs in a receipt or a submission.
    pub fn begin(&self, worker: Option<&WorkerName>, hashes: impl IntoIterator<Item = Hash>) {
        let until = Instant::now()
            + if worker.is_some() {
                WORKER_UPLOAD
            } else {
                USER_UPLOAD
            };
        let mut uploads = self.lock();
        for hash in hashes {
            if uploads.len() < MOST_BLOBS {
                uploads.insert(
                    hash,
                    Upload {
                        worker: worker.cloned(),
                        until,
                    },
                );
            }
        }
    }

    /// Notes that these blobs have arrived. From now on the ledger alone says whether they stay.
    pub fn end(&self, hashes: impl IntoIterator<Item = Hash>) {
        let mut uploads = self.lock();
        for hash in hashes {
            uploads.remove(&hash);
        }
    }

    /// Forgets the uploads of workers that hold no lease, since no receipt will name those blobs.
    pub fn end_for(&self, idle_workers: &HashSet<WorkerName>) {
        self.lock().retain(|_, upload| {
            upload
                .worker
                .as_ref()
                .is_none_or(|name| !idle_workers.contains(name))
        });
    }

    /// Forgets the uploads whose time is up.
    pub fn expire(&self) {
        let now = Instant::now();
        self.lock().retain(|_, upload| now < upload.until);
    }

    /// The blobs that are being uploaded.
    pub fn in_progress(&self) -> HashSet<Hash> {
        self.expire();
        self.lock().keys().copied().collect()
    }
}
