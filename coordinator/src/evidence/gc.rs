//! `muster gc`: records that artifacts are dropped, and removes every blob that the ledger no longer references.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_engine::decider::commands::{CompactStore, DropArtifacts, ListWorkers};
use muster_proto::api::{GcReport, GcRequest};
use muster_proto::{Hash, JobId, Refusal, WorkerName};
use tokio::sync::RwLockWriteGuard;

use super::leftovers;
use super::references::{References, Retention};
use crate::pool::Pool;
use crate::storage::error::Result;

/// How often `gc` looks whether the long readers are done. It is short enough to find the gaps between a campaign's moves.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Carries out a request for `gc`, on the coordinator and on its workers.
pub async fn collect_garbage(pool: &Arc<Pool>, request: GcRequest) -> Result<GcReport, Refusal> {
    let GcRequest {
        job,
        units,
        dry_run,
    } = request;
    let mut report = GcReport {
        units: units.len() as u64,
        ..GcReport::default()
    };
    let mut receipts = Vec::new();
    if let Some(job) = job {
        let dropped = pool
            .decider
            .ask(DropArtifacts {
                job,
                units,
                dry_run,
            })
            .await?;
        report.units -= dropped.still_needed;
        report.needed = dropped.still_needed;
        receipts.extend(dropped.receipts.into_iter().map(|seq| (job, seq)));
    }
    if !dry_run {
        for worker in pool.decider.ask(ListWorkers).await? {
            pool.bulky_requests.collect_garbage_on(&worker.name);
            pool.signals.wake(worker.name);
        }
    }
    report = remove_unreferenced_blobs(pool, receipts, dry_run, report).await?;
    report.leftover_bytes = pool
        .blocking(move |pool| leftovers::remove(pool, job, dry_run))
        .await?;
    if !dry_run {
        let before = pool.store.file_size()?;
        pool.decider.ask(CompactStore).await?;
        report.store_bytes = before.saturating_sub(pool.store.file_size()?);
    }
    Ok(report)
}

/// Removes the blobs that nothing references once `receipts` are dropped. Uploads in progress are spared.
async fn remove_unreferenced_blobs(
    pool: &Arc<Pool>,
    receipts: Vec<(JobId, u64)>,
    dry_run: bool,
    report: GcReport,
) -> Result<GcReport, Refusal> {
    // The long walk holds nobody up. Only what was committed meanwhile is read under the locks.
    let mut references = pool
        .blocking(move |pool| References::gather(pool, None, receipts))
        .await?;
    let _no_long_readers = await_long_readers(pool).await;
    let _no_new_references = pool.gc_lock.write().await;
    let workers = pool.decider.ask(ListWorkers).await?;
    let idle_workers = workers.into_iter().filter(|worker| worker.running == 0);
    pool.uploads
        .end_for(&idle_workers.map(|worker| worker.name).collect());
    pool.blocking(move |pool| {
        references.catch_up(pool)?;
        sweep(pool, references, dry_run, report)
    })
    .await
}

/// Waits without queueing for the lock. Behind a queued writer, one stalled backup would stop every study.
async fn await_long_readers(pool: &Pool) -> RwLockWriteGuard<'_, ()> {
    if let Ok(alone) = pool.long_gc_lock.try_write() {
        return alone;
    }
    tracing::info!("gc waits until nothing else, such as a backup, reads the stored files");
    loop {
        tokio::time::sleep(LOOK_AGAIN).await;
        if let Ok(alone) = pool.long_gc_lock.try_write() {
            return alone;
        }
    }
}

fn sweep(
    pool: &Pool,
    references: References,
    dry_run: bool,
    mut report: GcReport,
) -> Result<GcReport> {
    let mut unreferenced = pool.blobs.list()?;
    let mut kept = pool.uploads.in_progress();
    let mut on_workers = BTreeMap::<WorkerName, Vec<Hash>>::new();
    for (hash, reference) in references.blobs {
        let Retention::Dropped { holders, .. } = reference.retention else {
            kept.insert(hash);
            continue;
        };
        for worker in holders {
            on_workers.entry(worker).or_default().push(hash);
        }
    }
    unreferenced.retain(|(hash, _)| !kept.contains(hash));
    report.files = unreferenced.len() as u64;
    report.bytes = unreferenced.iter().map(|(_, size)| size).sum();
    report.on_workers = on_workers.values().map(|hashes| hashes.len() as u64).sum();
    if !dry_run {
        let hashes: Vec<Hash> = unreferenced.into_iter().map(|(hash, _)| hash).collect();
        pool.remove_blobs(&hashes)?;
        for (worker, hashes) in on_workers {
            pool.bulky_requests.drop_from(&worker, hashes);
            pool.signals.wake(worker);
        }
    }
    Ok(report)
}
