//! Writes the decider's commits to the store, each in one durable transaction.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use muster_engine::decider::{Commit, JobRow, LedgerLine};
use muster_proto::JobId;
use muster_proto::files::to_json;
use redb::WriteTransaction;

use super::database::Store;
use super::tables::{
    BLOBS, EVENTS, FINGERPRINTS, JOB_EVENTS, JOBS, LIVE, META, REPLIES, TO_NOTIFY, job_key,
};
use super::{pool_record, shells};
use crate::storage::error::{Error, Result};

/// The right to write a store. It cannot be copied, so each store has one writer.
pub struct Writer(Arc<Store>);

impl Writer {
    /// Opens the store in `folder`, or makes it.
    pub fn open(folder: &Path) -> Result<Writer> {
        Ok(Writer(Arc::new(Store::open(folder)?)))
    }

    /// Returns the store, for its readers.
    pub fn store(&self) -> &Arc<Store> {
        &self.0
    }

    /// Opens the file again. After a failed write, redb refuses all others until then.
    pub fn reopen(&self) -> Result<()> {
        self.0.reopen()
    }

    /// Returns once the commit is durable. If it fails, the commit may be durable all the same.
    /// `checkpoint` is the signed line that follows its last event.
    pub fn write(&self, commit: &Commit, checkpoint: Option<&[u8]>) -> Result<()> {
        if self.0.is_closed() {
            return Err(Error::Closed);
        }
        if !commit.is_empty() || checkpoint.is_some() {
            self.0.with(|database| {
                let transaction = database.begin_write()?;
                write_lines(&transaction, &commit.lines)?;
                write_single_values(&transaction, commit, checkpoint)?;
                if let Some(change) = &commit.pool {
                    pool_record::write(&transaction, change)?;
                }
                write_jobs(&transaction, &commit.jobs)?;
                write_blobs(&transaction, commit)?;
                write_indexes(&transaction, commit)?;
                for (job, shell) in &commit.shells {
                    shells::write(&transaction, *job, shell.as_ref())?;
                }
                Ok(transaction.commit()?)
            })?;
        }
        if commit.compacts {
            self.0.compact()?;
        }
        Ok(())
    }
}

fn write_lines(transaction: &WriteTransaction, lines: &[LedgerLine]) -> Result<()> {
    let mut events = transaction.open_table(EVENTS)?;
    let mut numbers_by_job = BTreeMap::<JobId, Vec<u64>>::new();
    for line in lines {
        events.insert(line.seq, &line.bytes[..])?;
        if let Some(job) = line.job {
            numbers_by_job.entry(job).or_default().push(line.seq);
        }
    }
    let mut index = transaction.open_table(JOB_EVENTS)?;
    for (job, numbers) in numbers_by_job {
        let last = numbers[numbers.len() - 1];
        let bytes: Vec<u8> = numbers.into_iter().flat_map(u64::to_be_bytes).collect();
        index.insert(job_key(job, last), &bytes[..])?;
    }
    Ok(())
}

fn write_single_values(
    transaction: &WriteTransaction,
    commit: &Commit,
    checkpoint: Option<&[u8]>,
) -> Result<()> {
    let mut meta = transaction.open_table(META)?;
    if let Some(checkpoint) = checkpoint {
        meta.insert("checkpoint", checkpoint)?;
    }
    if let Some(names) = &commit.secret_names {
        meta.insert("secret_names", &to_json(names)[..])?;
    }
    if let Some(seq) = commit.fingerprinted_up_to {
        meta.insert("fingerprinted", seq.to_string().as_bytes())?;
    }
    Ok(())
}

fn write_jobs(transaction: &WriteTransaction, rows: &[JobRow]) -> Result<()> {
    for JobRow { status, is_live } in rows {
        transaction
            .open_table(JOBS)?
            .insert(status.job.0, &to_json(status)[..])?;
        let mut live = transaction.open_table(LIVE)?;
        if *is_live {
            live.insert(status.job.0, &[][..])?;
        } else {
            live.remove(status.job.0)?;
        }
    }
    Ok(())
}

fn write_blobs(transaction: &WriteTransaction, commit: &Commit) -> Result<()> {
    let mut blobs = transaction.open_table(BLOBS)?;
    for hash in &commit.removed_blobs {
        blobs.remove(&hash.0[..])?;
    }
    for (hash, bytes) in &commit.blobs {
        blobs.insert(&hash.0[..], &bytes[..])?;
    }
    Ok(())
}

fn write_indexes(transaction: &WriteTransaction, commit: &Commit) -> Result<()> {
    for seq in &commit.queued_notifications {
        transaction.open_table(TO_NOTIFY)?.insert(seq, &[][..])?;
    }
    for seq in &commit.sent_notifications {
        transaction.open_table(TO_NOTIFY)?.remove(seq)?;
    }
    for (key, reply) in &commit.replies {
        transaction
            .open_table(REPLIES)?
            .insert(&key.0[..], &reply[..])?;
    }
    for (fingerprint, seq) in &commit.fingerprints {
        transaction
            .open_table(FINGERPRINTS)?
            .insert(&fingerprint.0[..], seq)?;
    }
    Ok(())
}
