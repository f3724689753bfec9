//! Frees what the ledger never named: abandoned uploads, and the logs of lost attempts.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::JobId;
use muster_proto::api::JobState;

use crate::pool::Pool;
use crate::storage::error::Result;

/// `gc` removes the draft of an upload that nobody is known to be making, once it has not grown for this long.
/// That is longer than a worker waits before it repeats a part, or the API before it gives up on a user.
const STALLED_UPLOAD: Duration = Duration::from_secs(10 * 60);
/// The logs of a job's lost attempts may say why it failed or is blocked, so `gc` spares them for this long.
const LOGS_OF_A_FAILED_JOB: Duration = Duration::from_secs(30 * 24 * 3600);
/// How often abandoned uploads are looked for without `gc`. They are kept for a day, so this is often enough.
const TIDY_EVERY: Duration = Duration::from_secs(3600);

/// Removes long abandoned uploads, for as long as the coordinator runs.
pub async fn tidy(pool: Arc<Pool>) {
    loop {
        tokio::time::sleep(TIDY_EVERY).await;
        pool.uploads.expire();
        if let Err(refusal) = pool.blocking(|pool| pool.blobs.sweep_uploads()).await {
            tracing::warn!("abandoned uploads could not be removed: {refusal}");
        }
    }
}

/// Removes stalled uploads and the logs of lost attempts, and returns their bytes. With `only`, the logs of
/// other jobs stay.
pub fn remove(pool: &Pool, only: Option<&[JobId]>, dry_run: bool) -> Result<u64> {
    let mut bytes =
        pool.blobs
            .remove_drafts(STALLED_UPLOAD, &pool.uploads.in_progress(), dry_run)?;
    for log in pool.live_logs.list()? {
        if only.is_some_and(|jobs| !jobs.contains(&log.job)) {
            continue;
        }
        let is_unwanted = match pool.store.read(|reader| reader.status(log.job))? {
            Some(status) if !status.at_rest() => false,
            Some(status) if matches!(status.state, JobState::Done | JobState::Cancelled) => true,
            _ => log.age > LOGS_OF_A_FAILED_JOB,
        };
        if is_unwanted {
            bytes += log.bytes;
            if !dry_run {
                pool.live_logs.remove_listed(&log)?;
            }
        }
    }
    Ok(bytes)
}

/// Removes from the bucket stalled uploads and the objects that are no blobs, and returns their bytes.
pub fn remove_from_bucket(pool: &Pool, dry_run: bool) -> Result<u64> {
    let Some(bucket) = &pool.blobs.bucket else {
        return Ok(0);
    };
    let spared = pool.uploads.in_progress();
    let in_parts = bucket.abort_uploads(STALLED_UPLOAD, &spared, dry_run)?;
    Ok(in_parts + bucket.remove_strays(&spared, dry_run)?)
}
