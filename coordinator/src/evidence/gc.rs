//! `muster gc`: records that artifacts are dropped, and removes every blob that the ledger no longer references.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use muster_engine::decider::commands::{
    CompactStore, DropArtifacts, DropOldArtifacts, ListWorkers,
};
use muster_proto::api::{GcReport, GcRequest};
use muster_proto::{Hash, JobId, Refusal, Timestamp, WorkerName};
use tokio::sync::RwLockWriteGuard;

use super::leftovers;
use super::references::{References, Retention};
use crate::decider::wall_clock;
use crate::pool::Pool;
use crate::storage::error::Result;

/// How often `gc` looks whether the long readers are done. It is short enough to find the gaps between a campaign's moves.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Carries out a request for `gc`, on the coordinator and on its workers.
pub async fn collect_garbage(pool: &Arc<Pool>, request: GcRequest) -> Result<GcReport, Refusal> {
    let dry_run = request.dry_run;
    let mut report = GcReport::default();
    let mut receipts = Vec::new();
    // The jobs whose lost attempts' logs may go. Without a list, those of all jobs may.
    let mut chosen = request.job.map(|job| vec![job]);
    if let Some(job) = request.job {
        let drop = DropArtifacts {
            job,
            units: request.units,
            dry_run,
        };
        let dropped = pool.decider.ask(drop).await?;
        report.units = count_units_with_files(pool, dropped.receipts.clone()).await?;
        report.needed = dropped.still_needed;
        receipts.extend(dropped.receipts.into_iter().map(|seq| (job, seq)));
    } else if let Some(age_ms) = request.older_than_ms {
        let before = wall_clock()
            .as_millisecond()
            .saturating_sub_unsigned(age_ms);
        let before = Timestamp::from_millisecond(before).unwrap_or(Timestamp::MIN);
        let jobs = submitted_before(pool, before, request.owner.clone()).await?;
        receipts = drop_old_artifacts(pool, &jobs, before, dry_run, &mut report).await?;
        chosen = request.owner.is_some().then_some(jobs);
    }
    if !dry_run {
        for worker in pool.decider.ask(ListWorkers).await? {
            pool.bulky_requests.collect_garbage_on(&worker.name);
            pool.signals.wake(worker.name);
        }
    }
    report = remove_unreferenced_blobs(pool, receipts, dry_run, report).await?;
    let remove_leftovers = move |pool: &Pool| {
        let on_disk = leftovers::remove(pool, chosen.as_deref(), dry_run)?;
        Ok(on_disk + leftovers::remove_from_bucket(pool, dry_run)?)
    };
    report.leftover_bytes = pool.blocking(remove_leftovers).await?;
    if !dry_run {
        let before = pool.store.file_size()?;
        pool.decider.ask(CompactStore).await?;
        report.store_bytes = before.saturating_sub(pool.store.file_size()?);
    }
    Ok(report)
}

/// Returns the jobs that were submitted by `before`: those of one owner, or all.
async fn submitted_before(
    pool: &Arc<Pool>,
    before: Timestamp,
    owner: Option<String>,
) -> Result<Vec<JobId>, Refusal> {
    pool.blocking(move |pool| {
        pool.search_jobs(|entries| {
            let old = entries.iter().filter(|entry| entry.submitted <= before);
            let owned = old.filter(|entry| owner.as_ref().is_none_or(|it| *it == entry.owner));
            owned.map(|entry| entry.job).collect()
        })
    })
    .await
}

/// Drops the artifacts of those `jobs` that have been at rest since `before`, and returns their receipts. Each job
/// has a command of its own, so that heartbeats are answered in between.
async fn drop_old_artifacts(
    pool: &Arc<Pool>,
    jobs: &[JobId],
    before: Timestamp,
    dry_run: bool,
    report: &mut GcReport,
) -> Result<Vec<(JobId, u64)>, Refusal> {
    let mut receipts = Vec::new();
    for &job in jobs {
        let drop = DropOldArtifacts {
            job,
            before,
            dry_run,
        };
        let dropped = pool.decider.ask(drop).await?;
        let units = count_units_with_files(pool, dropped.receipts.clone()).await?;
        report.units += units;
        report.needed += dropped.still_needed;
        if units > 0 {
            report.jobs.push(job);
        }
        receipts.extend(dropped.receipts.into_iter().map(|seq| (job, seq)));
    }
    Ok(receipts)
}

/// Counts the units that have a file in one of `receipts`.
async fn count_units_with_files(pool: &Arc<Pool>, receipts: Vec<u64>) -> Result<u64, Refusal> {
    let count = move |pool: &Pool| -> Result<u64> {
        let mut units = BTreeSet::new();
        for seq in receipts {
            let receipt = pool.store.read(|reader| reader.receipt(seq))?;
            if receipt.files.count() + receipt.kept.files.count() > 0 {
                units.insert((receipt.job, receipt.unit));
            }
        }
        Ok(units.len() as u64)
    };
    pool.blocking(count).await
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
