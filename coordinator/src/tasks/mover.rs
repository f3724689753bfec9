//! Moves large blobs from the coordinator's folder to the bucket, or back, for as long as the coordinator runs.
//!
//! The folder gets such blobs from before the pool had a bucket, from older workers and clients, from those that
//! cannot reach the store, and while the store is away.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::{Hash, Refusal, text};

use crate::pool::Pool;
use crate::storage::blobs::Blobs;
use crate::storage::bucket::Bucket;
use crate::storage::error::Error;

/// The pause when there is nothing to move.
const IDLE_PAUSE: Duration = Duration::from_millis(250);
/// The first and the longest pause after a move has failed.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// How often an idle pool asks whether the store answers, so that its warning begins and ends by itself.
const PROBE_EVERY: Duration = Duration::from_secs(60);
const PROBE_IN_TROUBLE_EVERY: Duration = Duration::from_secs(2);

/// Starts the thread, if the pool has a bucket.
pub fn start(pool: &Pool) -> anyhow::Result<()> {
    let Some(bucket) = pool.blobs.bucket.clone() else {
        return Ok(());
    };
    pool.blobs.find_blobs_to_move().map_err(Refusal::from)?;
    let files = text::count(bucket.to_move().len(), "file");
    if bucket.is_being_emptied {
        tracing::info!("bringing {files} back from {}", bucket.url());
    } else {
        tracing::info!(
            "large files are kept in {}; {files} to move there",
            bucket.url()
        );
    }
    let blobs = pool.blobs.clone();
    std::thread::Builder::new()
        .name("mover".to_owned())
        .spawn(move || keep_moving(&blobs, &bucket))?;
    Ok(())
}

/// Takes the blobs in turn, so that one which cannot be moved holds up no other.
fn keep_moving(blobs: &Blobs, bucket: &Arc<Bucket>) {
    let mut direct = bucket.own_transfers();
    let mut retry_pause = RETRY_PAUSES.0;
    let mut last = Hash::ZERO;
    let mut probed = Instant::now();
    let mut is_first_round = !bucket.to_move().is_empty();
    let mut left_behind = 0;
    loop {
        let Some(hash) = next_after(bucket, last) else {
            if std::mem::take(&mut is_first_round) {
                report_end(left_behind);
            }
            probe_when_due(bucket, &mut probed);
            std::thread::sleep(IDLE_PAUSE);
            continue;
        };
        last = hash;
        match blobs.move_blob(hash, &direct) {
            Ok(()) => retry_pause = RETRY_PAUSES.0,
            Err(Error::BadBlob(_)) => {
                left_behind += 1;
                tracing::error!("the file {hash:.12} is missing or altered, and is not moved");
            }
            Err(error) => {
                tracing::warn!("the file {hash:.12} cannot be moved yet: {error}");
                std::thread::sleep(retry_pause);
                retry_pause = RETRY_PAUSES.1.min(retry_pause * 2);
                // That has been the pause, so the next try is to be made.
                direct = bucket.own_transfers();
                continue;
            }
        }
        bucket.to_move().remove(&hash);
    }
}

fn report_end(left_behind: usize) {
    if left_behind == 0 {
        return tracing::info!("all large files have been moved");
    }
    tracing::error!(
        "the move has left {} behind, which `muster verify` names; put each back from a backup and restart the coordinator, \
         or give up its job's files with `muster gc JOB --keep-best 0`",
        text::count(left_behind, "damaged file")
    );
}

fn next_after(bucket: &Bucket, last: Hash) -> Option<Hash> {
    let to_move = bucket.to_move();
    let later = to_move.range((Excluded(last), Unbounded)).next();
    later.or(to_move.first()).copied()
}

fn probe_when_due(bucket: &Bucket, probed: &mut Instant) {
    let period = match bucket.trouble() {
        Some(_) => PROBE_IN_TROUBLE_EVERY,
        None => PROBE_EVERY,
    };
    if probed.elapsed() >= period {
        bucket.probe();
        *probed = Instant::now();
    }
}
