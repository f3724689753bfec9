//! Builds a store and a folder of blobs from the contents of a backup. No decider runs yet, so it writes the store itself.

use std::collections::BTreeSet;
use std::io::Read;

use muster_engine::decider::{Commit, JobRow, LedgerLine};
use muster_engine::queue::PoolRecord;
use muster_net::direct::Direct;
use muster_proto::ledger::{Entry, Event};
use muster_proto::{Hash, JobId, Refusal, Timestamp, disk, limits};

use super::read::{self, Part};
use crate::storage::blobs::Blobs;
use crate::storage::bucket::{BlobPlace, Bucket};
use crate::storage::error::{Result, if_whole};
use crate::storage::home::Home;
use crate::storage::saved_jobs::replay;
use crate::storage::store::Writer;

/// The small blobs of one commit.
const BLOBS_AT_ONCE: usize = 1_000;

/// Fills an empty home, and returns when the backup was taken.
pub fn unpack(home: &Home, archive: impl Read, place: &BlobPlace) -> Result<Timestamp> {
    let bucket = Bucket::open(&home.folder, place)?;
    let writer = Writer::open(&home.folder)?;
    let direct = bucket.as_ref().map(|bucket| bucket.own_transfers());
    let mut unpacker = Unpacker {
        blobs: Blobs::open(&home.folder, writer.store().clone(), bucket)?,
        direct: direct.unwrap_or_default(),
        writer,
        record: PoolRecord::default(),
        small_blobs: Vec::new(),
    };
    let contents = read::walk(archive, |part| {
        match part {
            Part::Identity(name, bytes) => disk::write_durably(&home.folder.join(name), &bytes)?,
            Part::Lines(lines) => unpacker.write_lines(lines)?,
            Part::Blob(hash, size, content) => return unpacker.write_blob(hash, size, content),
        }
        Ok(true)
    })?;
    unpacker.flush_small_blobs()?;
    unpacker.index_jobs()?;
    unpacker.writer.store().close();
    Ok(contents.manifest.taken)
}

struct Unpacker {
    writer: Writer,
    blobs: Blobs,
    direct: Direct,
    /// The pool's record, as the events so far have left it.
    record: PoolRecord,
    /// The blobs that wait for the next commit.
    small_blobs: Vec<(Hash, Vec<u8>)>,
}

impl Unpacker {
    fn write_lines(&mut self, lines: Vec<&[u8]>) -> Result<()> {
        let mut commit = Commit::default();
        let mut checkpoint = None;
        let mut changed_workers = BTreeSet::new();
        for line in lines {
            let Entry { seq, at, event, .. } = serde_json::from_slice(line).map_err(|error| {
                Refusal::wrong_state(
                    format!("an event of the backup cannot be read: {error}"),
                    "upgrade muster",
                )
            })?;
            if let Event::Checkpoint { .. } = event {
                checkpoint = Some(line);
            } else {
                self.record.apply(at, &event)?;
                changed_workers.extend(self.record.workers_changed_by(&event));
                commit.lines.push(LedgerLine {
                    seq,
                    job: event.job(),
                    bytes: line.to_vec(),
                });
            }
        }
        commit.pool = Some(self.record.change(changed_workers));
        self.writer.write(&commit, checkpoint)
    }

    /// Stores a blob if it has its hash, and returns whether it has.
    fn write_blob(&mut self, hash: Hash, size: u64, content: &mut dyn Read) -> Result<bool> {
        if size > limits::SMALL_BLOB_BYTES {
            let is_whole = if_whole(self.blobs.put_stream(hash, content))?.is_some();
            // With a bucket, the disk needs room for only one large blob at a time.
            self.blobs.move_blob(hash, &self.direct)?;
            return Ok(is_whole);
        }
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        if Hash::of(&bytes) != hash {
            return Ok(false);
        }
        self.small_blobs.push((hash, bytes));
        if self.small_blobs.len() >= BLOBS_AT_ONCE {
            self.flush_small_blobs()?;
        }
        Ok(true)
    }

    fn flush_small_blobs(&mut self) -> Result<()> {
        let commit = Commit {
            blobs: std::mem::take(&mut self.small_blobs),
            ..Commit::default()
        };
        self.writer.write(&commit, None)
    }

    /// Replays each job, to learn its status and whether a start must replay it. A job whose plan is
    /// not whole is left out, and the audit names that plan.
    fn index_jobs(&self) -> Result<()> {
        let mut commit = Commit::default();
        for id in (1..=self.record.jobs).map(JobId) {
            if let Some(Some(replayed)) =
                if_whole(replay(self.writer.store(), &self.blobs, id, None))?
            {
                commit.jobs.push(JobRow::of(&replayed.job));
            }
        }
        self.writer.write(&commit, None)
    }
}
