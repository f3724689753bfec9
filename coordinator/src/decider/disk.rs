//! Connects the decider to the store: implements the engine's `History` trait for reading, and writes each commit.

use std::sync::Arc;

use ed25519_dalek::SigningKey;
use muster_engine::decider::{Commit, History, ReplayedJob, StoredPool};
use muster_proto::api::JobStatus;
use muster_proto::ledger::Head;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId, Refusal, Timestamp};

use crate::storage::blobs::Blobs;
use crate::storage::error::{Error, Result};
use crate::storage::saved_jobs::{SavedJobs, replay};
use crate::storage::store::{Reader, Writer};

/// All that the decider's thread has of the coordinator's home.
pub struct Disk {
    /// The store's only writer.
    pub writer: Writer,
    /// The blobs, among which are the plans that events name.
    pub blobs: Arc<Blobs>,
    /// The cache of long jobs.
    pub saved_jobs: SavedJobs,
    /// The key with which each new head of the ledger is signed.
    pub signing_key: SigningKey,
}

impl Disk {
    /// Signs a commit's head, and returns once both are durable.
    pub(super) fn write(&self, commit: &Commit, now: Timestamp) -> Result<()> {
        let checkpoint = commit
            .head
            .map(|head| head.checkpoint(now, &self.signing_key));
        self.writer.write(commit, checkpoint.as_deref())
    }

    fn read<T>(&self, work: impl FnOnce(&Reader) -> Result<T>) -> Result<T, Refusal> {
        Ok(self.writer.store().read(work)?)
    }
}

impl History for Disk {
    fn reopen(&self) -> Result<(), Refusal> {
        Ok(self.writer.reopen()?)
    }

    fn pool(&self) -> Result<StoredPool, Refusal> {
        self.read(|reader| {
            Ok(StoredPool {
                head: signed_head(reader)?,
                record: reader.pool()?,
                live_jobs: reader.live_jobs()?,
                secret_names: reader.secret_names()?,
            })
        })
    }

    fn job(&self, id: JobId) -> Result<Option<ReplayedJob>, Refusal> {
        let store = self.writer.store();
        Ok(replay(
            store,
            &self.blobs,
            id,
            self.saved_jobs.read(store, id),
        )?)
    }

    fn status(&self, id: JobId) -> Result<Option<JobStatus>, Refusal> {
        self.read(|reader| reader.status(id))
    }

    fn shell(&self, id: JobId) -> Result<Option<ShellEnv>, Refusal> {
        self.read(|reader| reader.shell(id))
    }

    fn reply(&self, key: Hash) -> Result<Option<Vec<u8>>, Refusal> {
        self.read(|reader| reader.reply(key))
    }

    fn blob(&self, hash: Hash, most: usize) -> Result<Vec<u8>, Refusal> {
        // The decider never waits for the network. What it may read is never in the bucket.
        if self.blobs.is_in_bucket(hash)? {
            let message = format!("the file {hash:.12} is too large");
            return Err(Refusal::bad_input(message, "make it smaller"));
        }
        Ok(self.blobs.part(hash, 0, most)?.0)
    }

    fn contains(&self, head: Head) -> Result<bool, Refusal> {
        self.read(|reader| reader.contains(head))
    }
}

/// Returns the head that was signed last, if the ledger really ends there.
fn signed_head(reader: &Reader) -> Result<Head> {
    let (head, _) = reader.checkpoint()?;
    let ends_there = reader.contains(head)? && reader.lines(None, head.seq, 1)?.is_empty();
    if head.seq > 0 && !ends_there {
        let seq = head.seq;
        return Err(Error::Damaged(format!(
            "its ledger does not end at event {seq}, which was signed last"
        )));
    }
    Ok(head)
}
