//! Works out what takes the space on the pool's disks, for `muster disk`, and what only one worker has.
//!
//! It takes no lock, so the figures of a busy pool are those of slightly different moments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_engine::decider::commands::ListWorkers;
use muster_proto::api::{BucketUse, DiskReport, HomeDisk, JobDisk, OwnerDisk, Taken, WorkerState};
use muster_proto::space::{DiskSpace, measure_parts};
use muster_proto::{JobId, Refusal, WorkerName};

use super::leftovers;
use super::references::{References, Retention};
use crate::pool::Pool;
use crate::storage::error::Result;

/// The entries of the coordinator's folder that can grow large.
const PARTS: [&str; 6] = ["blobs", "store.redb", "logs", "uploads", "nats", "saved"];

/// The sizes of the files that the ledger names.
#[derive(Default)]
struct Tally {
    jobs: BTreeMap<JobId, Taken>,
    bulky_bytes: BTreeMap<WorkerName, u64>,
    data_bytes: u64,
    gc_bytes: u64,
}

/// Measures every home and every job's files. The report has no backups yet.
pub async fn measure_disks(pool: &Arc<Pool>) -> Result<DiskReport, Refusal> {
    let _alone = pool.disks.measuring.lock().await;
    let rows = pool.decider.ask(ListWorkers).await?;
    let present = rows.iter().filter(|row| row.state != WorkerState::Lost);
    let present: Vec<WorkerName> = present.map(|row| row.name.clone()).collect();
    let names: BTreeSet<WorkerName> = rows.into_iter().map(|row| row.name).collect();
    let (report, measured) = tokio::join!(
        pool.blocking(move |pool| measure_coordinator(pool, &names)),
        pool.measure_workers(&present)
    );
    let mut report = report?;
    for (worker, home) in measured {
        let listed = report.workers.entry(worker).or_default();
        listed.space = home.space;
        listed.parts = home.parts;
    }
    report.warnings = pool.warnings().await?;
    Ok(report)
}

/// Returns all of the report that the coordinator knows without asking its `workers`.
fn measure_coordinator(pool: &Pool, workers: &BTreeSet<WorkerName>) -> Result<DiskReport> {
    let tally = tally(pool, workers)?;
    let space = DiskSpace::of(&pool.home.folder)?;
    pool.disks.own.send_replace(Some(space));
    let mut jobs: Vec<JobDisk> = pool.search_jobs(|entries| {
        let rows = entries.iter().filter_map(|entry| {
            Some(JobDisk {
                taken: *tally.jobs.get(&entry.job)?,
                job: entry.job,
                name: entry.name.clone(),
                owner: entry.owner.clone(),
                submitted: entry.submitted,
            })
        });
        rows.collect()
    })?;
    jobs.sort_by_key(|job| std::cmp::Reverse(job.taken.total()));
    let home_of = |worker: &WorkerName| {
        let home = HomeDisk {
            bulky_bytes: tally.bulky_bytes.get(worker).copied().unwrap_or(0),
            ..HomeDisk::default()
        };
        (worker.clone(), home)
    };
    Ok(DiskReport {
        coordinator: HomeDisk {
            space: Some(space),
            parts: Some(measure_parts(&pool.home.folder, &PARTS)),
            bulky_bytes: 0,
        },
        workers: workers.iter().map(home_of).collect(),
        owners: by_owner(&jobs),
        jobs,
        data_bytes: tally.data_bytes,
        gc_bytes: tally.gc_bytes,
        bucket: bucket_use(pool)?,
        backups: None,
        warnings: Vec::new(),
    })
}

fn bucket_use(pool: &Pool) -> Result<Option<BucketUse>> {
    let Some(bucket) = &pool.blobs.bucket else {
        return Ok(None);
    };
    let files_to_move = bucket.to_move().len() as u64;
    let entries = bucket.entries()?;
    Ok(Some(BucketUse {
        place: bucket.url(),
        files: entries.len() as u64,
        bytes: entries.iter().map(|(_, entry)| entry.size).sum(),
        files_to_move,
    }))
}

/// Adds up the files. Bulky files count only on `workers`, so not on one that was forgotten.
fn tally(pool: &Pool, workers: &BTreeSet<WorkerName>) -> Result<Tally> {
    // Listed before the ledger is walked, so that the files of a new receipt are not taken for garbage.
    let stored = pool.blobs.list()?;
    let arriving = pool.uploads.in_progress();
    let references = References::gather(pool, None, Vec::new())?;
    // A bucket that does not answer is among the report's warnings.
    let in_bucket = leftovers::remove_from_bucket(pool, true).unwrap_or(0);
    let mut tally = Tally {
        gc_bytes: leftovers::remove(pool, None, true)? + in_bucket,
        ..Tally::default()
    };
    for (hash, size) in stored {
        match references.blobs.get(&hash) {
            Some(reference) if !matches!(reference.retention, Retention::Dropped { .. }) => {
                let Some(job) = reference.job else {
                    tally.data_bytes += size;
                    continue;
                };
                let taken = tally.jobs.entry(job).or_default();
                if reference.is_artifact {
                    taken.artifact_bytes += size;
                } else {
                    taken.record_bytes += size;
                }
            }
            _ if arriving.contains(&hash) => {}
            _ => tally.gc_bytes += size,
        }
    }
    for (hash, file) in &references.bulky {
        let job = references.blobs[hash].job;
        for holder in file.holders.intersection(workers) {
            if let Some(job) = job {
                tally.jobs.entry(job).or_default().bulky_bytes += file.size;
            }
            *tally.bulky_bytes.entry(holder.clone()).or_default() += file.size;
        }
    }
    Ok(tally)
}

fn by_owner(jobs: &[JobDisk]) -> Vec<OwnerDisk> {
    let mut sums = BTreeMap::<String, Taken>::new();
    for job in jobs {
        *sums.entry(job.owner.clone()).or_default() += job.taken;
    }
    let row = |(owner, taken)| OwnerDisk { owner, taken };
    let mut owners: Vec<OwnerDisk> = sums.into_iter().map(row).collect();
    owners.sort_by_key(|owner| std::cmp::Reverse(owner.taken.total()));
    owners
}

/// The bulky files that neither the coordinator nor any other worker of the pool has.
#[derive(Default)]
pub struct OnlyCopies {
    /// How many there are.
    pub files: u64,
    /// Their size together.
    pub bytes: u64,
    /// The jobs that made them.
    pub jobs: BTreeSet<JobId>,
}

/// Finds the bulky files that would be lost with `worker`. It blocks.
pub fn only_copies(pool: &Pool, worker: &WorkerName) -> Result<OnlyCopies> {
    let rows = pool.decider.ask_blocking(ListWorkers)?;
    let names = rows.into_iter().map(|row| row.name);
    let others: BTreeSet<WorkerName> = names.filter(|name| name != worker).collect();
    let references = References::gather(pool, None, Vec::new())?;
    let mut copies = OnlyCopies::default();
    for (hash, file) in &references.bulky {
        let is_only_holder = file.holders.contains(worker) && file.holders.is_disjoint(&others);
        if is_only_holder && !pool.blobs.has(*hash)? {
            copies.files += 1;
            copies.bytes += file.size;
            copies.jobs.extend(references.blobs[hash].job);
        }
    }
    Ok(copies)
}
