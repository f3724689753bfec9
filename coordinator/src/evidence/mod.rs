//! The blobs that the ledger vouches for: checking them, and dropping what it no longer claims.

mod claims;
mod leftovers;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::api::{Audit, BadFile, GcReport, GcRequest};
use muster_proto::views::ChainCheck;
use muster_proto::{Hash, JobId, Refusal, WorkerName, ledger};
use tokio::sync::RwLockWriteGuard;

use crate::pool::Pool;
use crate::storage::error::Result;
use claims::{Claims, Duty};
pub use leftovers::tidy;

/// How often `gc` looks whether the long readers are done. It is short enough to find the gaps between a campaign's moves.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

impl Pool {
    /// Hashes every blob that the ledger names.
    pub async fn audit(self: &Arc<Self>) -> Result<Audit, Refusal> {
        let _pinned = self.long_pins.read().await;
        self.blocking(|pool| audit(pool, None)).await
    }

    pub fn check_chain(&self) -> Result<ChainCheck> {
        let (head, pages) = self.store.export()?;
        let lines = pages.flat_map(|page| {
            page.map_or_else(
                |error| vec![Err(error)],
                |it| it.into_iter().map(Ok).collect(),
            )
        });
        let fault = ledger::check(lines, Some(self.key), Some(head))?.err();
        Ok(ChainCheck {
            head,
            fault: fault.map(|fault| fault.to_string()),
        })
    }

    /// Records that the artifacts of some units are dropped, then removes every blob that nothing claims.
    /// Uploads in progress are spared.
    pub async fn collect(
        self: &Arc<Self>,
        GcRequest {
            job,
            units,
            dry_run,
        }: GcRequest,
    ) -> Result<GcReport, Refusal> {
        let named = units.len() as u64;
        let (receipts, needed) = self
            .decide(move |transaction| {
                let Some(job) = job else {
                    return Ok((Vec::new(), 0));
                };
                transaction.load(job)?;
                let (receipts, needed) = transaction.queue.droppable(job, &units)?;
                if !dry_run {
                    transaction.queue.drop_artifacts(job, &receipts);
                }
                Ok((receipts.into_iter().map(|seq| (job, seq)).collect(), needed))
            })
            .await?;
        if !dry_run {
            for worker in self
                .decide(|transaction| Ok(transaction.queue.workers()))
                .await?
            {
                self.bulky_requests.collect_garbage_on(&worker.name);
                self.wake(worker.name);
            }
        }
        // The long walk holds nobody up. Only what was committed meanwhile is read under the lock.
        let mut claims = self
            .blocking(move |pool| Claims::gather(pool, None, receipts))
            .await?;
        let without_long_readers = self.await_long_readers().await;
        let alone = self.pins.write().await;
        let workers = self
            .decide(|transaction| Ok(transaction.queue.workers()))
            .await?;
        let idle_workers = workers.into_iter().filter(|worker| worker.running == 0);
        self.uploads
            .end_for(&idle_workers.map(|worker| worker.name).collect());
        let collected = GcReport {
            units: named - needed,
            needed,
            ..GcReport::default()
        };
        let remove_unclaimed = move |pool: &Pool| {
            claims.catch_up(pool)?;
            sweep(pool, claims, dry_run, collected)
        };
        let collected = self.blocking(remove_unclaimed).await?;
        drop((alone, without_long_readers));
        leftovers::free(self, job, dry_run, collected).await
    }

    /// Waits without queueing for the lock. Behind a queued writer, one stalled backup would stop every study.
    async fn await_long_readers(&self) -> RwLockWriteGuard<'_, ()> {
        if let Ok(alone) = self.long_pins.try_write() {
            return alone;
        }
        tracing::info!("gc waits until nothing else, such as a backup, reads the stored files");
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            if let Ok(alone) = self.long_pins.try_write() {
                return alone;
            }
        }
    }
}

/// Of one job's events, or of all.
pub fn audit(pool: &Pool, job: Option<JobId>) -> Result<Audit> {
    let mut audit = Audit::default();
    let mut claims: Vec<_> = Claims::gather(pool, job, Vec::new())?
        .blobs
        .into_iter()
        .collect();
    claims.sort_by_key(|(hash, claim)| (claim.event, *hash));
    for (sha256, claim) in claims {
        let found = pool
            .blobs
            .find(sha256)?
            .map(|(source, _)| Hash::of_reader(source))
            .transpose()?;
        match (found, &claim.duty) {
            (_, Duty::Dropped { artifact, .. }) => audit.dropped += u64::from(*artifact),
            (None, Duty::Borrowed) => audit.dropped += 1,
            (None, Duty::OnWorker) => audit.on_workers += 1,
            (Some((hash, size)), _) if hash == sha256 => {
                (audit.files, audit.bytes) = (audit.files + 1, audit.bytes + size)
            }
            _ => {
                audit.bad += 1;
                let what = claims::describe(pool, claim.event, sha256)?;
                audit.first_bad.get_or_insert(BadFile {
                    event: claim.event,
                    what,
                    sha256,
                    missing: found.is_none(),
                });
            }
        }
    }
    Ok(audit)
}

fn sweep(pool: &Pool, claims: Claims, dry_run: bool, mut collected: GcReport) -> Result<GcReport> {
    let mut on_workers = BTreeMap::<WorkerName, Vec<Hash>>::new();
    let mut kept = HashSet::new();
    for (hash, claim) in claims.blobs {
        match claim.duty {
            Duty::Dropped { holders, .. } => holders
                .into_iter()
                .for_each(|it| on_workers.entry(it).or_default().push(hash)),
            _ => drop(kept.insert(hash)),
        }
    }
    let mut unclaimed = pool.blobs.list()?;
    kept.extend(pool.uploads.in_progress());
    unclaimed.retain(|(hash, _)| !kept.contains(hash));
    collected.files = unclaimed.len() as u64;
    collected.bytes = unclaimed.iter().map(|(_, size)| size).sum();
    collected.on_workers = on_workers.values().map(|hashes| hashes.len() as u64).sum();
    if !dry_run {
        pool.blobs
            .remove(unclaimed.into_iter().map(|(hash, _)| hash).collect())?;
        for (worker, hashes) in on_workers {
            pool.bulky_requests.drop_from(&worker, hashes);
            pool.wake(worker);
        }
    }
    Ok(collected)
}
