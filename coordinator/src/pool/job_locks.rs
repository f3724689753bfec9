//! One lock for each job, under which a move of its driver is worked out and made.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use muster_proto::JobId;
use tokio::sync::OwnedMutexGuard;

/// The locks that are held or waited for.
#[derive(Default)]
pub struct JobLocks(Mutex<HashMap<JobId, Arc<tokio::sync::Mutex<()>>>>);

impl JobLocks {
    /// Waits for a job's lock. No other job's lock is in the way.
    pub async fn lock(&self, job: JobId) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            locks.entry(job).or_default().clone()
        };
        lock.lock_owned().await
    }
}
