//! The redb file. The ledger is the authority; the other tables only save replaying it.
//!
//! Keys are plain integers or bytes and values are our own JSON, because redb's typed encodings have
//! changed between its major versions.

mod read;
mod shells;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use muster_proto::api::JobStatus;
use muster_proto::files::to_json;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId, Refusal};
use redb::{
    CompactionMode, Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};

pub use read::Reader;

use crate::storage::error::{Error, Result};

pub const FILE: &str = "store.redb";
/// The format of the store. A release reads its own and all earlier ones.
const FORMAT: u32 = 1;
/// redb's own default is 1 GiB. The operating system caches the file anyway.
const CACHE_BYTES: usize = 16 << 20;

const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
/// The exact bytes of each line of the ledger.
const EVENTS: TableDefinition<u64, &[u8]> = TableDefinition::new("events");
/// For each job and commit, the numbers of the job's events. See [`job_key`].
const JOB_EVENTS: TableDefinition<u128, &[u8]> = TableDefinition::new("job_events");
/// The status of each job when it last came to rest.
const JOBS: TableDefinition<u64, &[u8]> = TableDefinition::new("jobs");
/// The jobs that a start must replay.
const LIVE: TableDefinition<u64, &[u8]> = TableDefinition::new("live");
/// The events that a job's `notify` has yet to be given.
const TO_NOTIFY: TableDefinition<u64, &[u8]> = TableDefinition::new("to_notify");
const BLOBS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("blobs");
/// The answer to each change that carried an idempotency key.
const OUTCOMES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("outcomes");
/// For `reuse`: the newest event that made a unit of each fingerprint done.
const FINGERPRINTS: TableDefinition<&[u8], u64> = TableDefinition::new("fingerprints");

fn job_key(job: JobId, seq: u64) -> u128 {
    u128::from(job.0) << 64 | u128::from(seq)
}

/// What one transaction writes.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<(u64, Option<JobId>, Vec<u8>)>,
    /// The signed line that follows the last of them.
    pub checkpoint: Option<Vec<u8>>,
    pub pool: Option<Vec<u8>>,
    /// Each with whether the job is live.
    pub jobs: Vec<(JobStatus, bool)>,
    pub shells: BTreeMap<JobId, Option<Arc<ShellEnv>>>,
    /// The variables that are kept out of those.
    pub secret_names: Option<Vec<u8>>,
    pub blobs: Vec<(Hash, Vec<u8>)>,
    pub dropped_blobs: Vec<Hash>,
    /// Events that come to wait for a `notify`, or no longer do.
    pub to_notify: Vec<(u64, bool)>,
    pub outcomes: BTreeMap<Hash, Vec<u8>>,
    /// New fingerprints, and the event up to which the ledger has been searched for them.
    pub fingerprints: Option<(Vec<(Hash, u64)>, u64)>,
}

impl Batch {
    fn is_empty(&self) -> bool {
        self.events.is_empty()
            && self.checkpoint.is_none()
            && self.jobs.is_empty()
            && self.shells.is_empty()
            && self.blobs.is_empty()
            && self.dropped_blobs.is_empty()
            && self.to_notify.is_empty()
            && self.outcomes.is_empty()
            && self.fingerprints.is_none()
    }
}

pub struct Store {
    path: PathBuf,
    /// Absent after a reopening that failed, and once closed.
    database: RwLock<Option<Database>>,
    /// Why a write failed since it was opened. Any thread may meet that, and the decider must learn of it.
    failure: Mutex<Option<Refusal>>,
    is_closed: AtomicBool,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Store> {
        let store = Store {
            path: folder.join(FILE),
            database: RwLock::new(None),
            failure: Mutex::new(None),
            is_closed: AtomicBool::new(false),
        };
        store.reopen()?;
        muster_proto::disk::sync_parent(&store.path)?;
        Ok(store)
    }

    /// After a failed write redb refuses all others until it is opened again.
    pub fn reopen(&self) -> Result<()> {
        let mut slot = self
            .database
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let_go(slot.take());
        *slot = Some(guarded(|| {
            let database = Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create(&self.path)?;
            let transaction = database.begin_write()?;
            prepare(&transaction)?;
            transaction.commit()?;
            Ok(database)
        })?);
        self.failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// For good.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let_go(
            self.database
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .take(),
        );
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let closed = || {
            Refusal::unavailable(
                "the coordinator's store is closed",
                "see its log, and try again",
            )
        };
        let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
        guarded(|| work(database.as_ref().ok_or_else(closed)?))
    }

    /// Keep `work` short: the file grows for as long as a reader is open.
    pub fn read<T>(&self, work: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
        self.with(|database| work(&Reader(database.begin_read()?)))
    }

    /// Returns once the batch is durable. If it fails, the batch may be durable all the same.
    pub fn commit(&self, batch: &Batch) -> Result<()> {
        let failure = || self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        if batch.is_empty() {
            return failure()
                .clone()
                .map_or(Ok(()), |refusal| Err(refusal.into()));
        }
        let written = self.with(|database| {
            let transaction = database.begin_write()?;
            write_ledger(&transaction, batch)?;
            write_rest(&transaction, batch)?;
            Ok(transaction.commit()?)
        });
        written.map_err(|error| failure().insert(error.into()).clone().into())
    }

    /// Gives the file's free pages back to the disk, and returns by how much it has shrunk. Every other use of the
    /// store waits meanwhile.
    pub fn compact(&self) -> Result<u64> {
        let mut slot = self
            .database
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let Some(database) = slot.as_mut() else {
            return Ok(0);
        };
        let before = self.path.metadata()?.len();
        if let Err(error) = guarded(|| Ok(database.compact(CompactionMode::Balanced)?)) {
            let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
            return Err(failure.insert(error.into()).clone().into());
        }
        Ok(before.saturating_sub(self.path.metadata()?.len()))
    }
}

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// Whether a panic on this thread would be caught, and reported as damage to the store.
pub fn is_in_store() -> bool {
    IS_GUARDED.get()
}

/// redb checks its pages only as it repairs itself after a crash. Otherwise a damaged one makes it panic.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = IS_GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(before);
    result.unwrap_or_else(|cause| {
        let cause = cause
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(cause.downcast_ref::<&str>().copied());
        Err(Error::Damaged(format!(
            "a page of {FILE} cannot be read ({})",
            cause.unwrap_or("no cause is given")
        )))
    })
}

/// Closing writes too, and so can meet a damaged page.
fn let_go(database: Option<Database>) {
    let close = || {
        drop(database);
        Ok(())
    };
    guarded(close).ok();
}

fn prepare(transaction: &WriteTransaction) -> Result<()> {
    let mut meta = transaction.open_table(META)?;
    let format = meta
        .get("format")?
        .map(|format| String::from_utf8_lossy(format.value()).into_owned());
    match format {
        None => drop(meta.insert("format", FORMAT.to_string().as_bytes())?),
        Some(format) if format == FORMAT.to_string() => {}
        Some(format) => {
            let message = format!(
                "this home's store has format {format}, and this release reads up to {FORMAT}"
            );
            return Err(
                Refusal::wrong_state(message, "upgrade muster; the store was not changed").into(),
            );
        }
    }
    for table in [EVENTS, JOBS, LIVE, TO_NOTIFY] {
        transaction.open_table(table)?;
    }
    for table in [BLOBS, OUTCOMES] {
        transaction.open_table(table)?;
    }
    transaction.open_table(JOB_EVENTS)?;
    transaction.open_table(FINGERPRINTS)?;
    shells::prepare(transaction)
}

fn write_ledger(transaction: &WriteTransaction, batch: &Batch) -> Result<()> {
    let Some(checkpoint) = &batch.checkpoint else {
        return Ok(());
    };
    let mut events = transaction.open_table(EVENTS)?;
    let mut by_job = BTreeMap::<JobId, (u64, Vec<u8>)>::new();
    for (seq, job, line) in &batch.events {
        events.insert(seq, &line[..])?;
        if let Some(job) = job {
            let (last, numbers) = by_job.entry(*job).or_default();
            *last = *seq;
            numbers.extend(seq.to_be_bytes());
        }
    }
    let mut index = transaction.open_table(JOB_EVENTS)?;
    for (job, (last, numbers)) in by_job {
        index.insert(job_key(job, last), &numbers[..])?;
    }
    let mut meta = transaction.open_table(META)?;
    meta.insert("checkpoint", &checkpoint[..])?;
    if let Some(pool) = &batch.pool {
        meta.insert("pool", &pool[..])?;
    }
    Ok(())
}

fn write_rest(transaction: &WriteTransaction, batch: &Batch) -> Result<()> {
    for (status, is_live) in &batch.jobs {
        transaction
            .open_table(JOBS)?
            .insert(status.job.0, &to_json(status)[..])?;
        let mut live = transaction.open_table(LIVE)?;
        drop(if *is_live {
            live.insert(status.job.0, &[][..])?
        } else {
            live.remove(status.job.0)?
        });
    }
    for (job, shell) in &batch.shells {
        shells::write(transaction, *job, shell.as_deref())?;
    }
    if !(batch.blobs.is_empty() && batch.dropped_blobs.is_empty()) {
        let mut blobs = transaction.open_table(BLOBS)?;
        for (hash, bytes) in &batch.blobs {
            blobs.insert(&hash.0[..], &bytes[..])?;
        }
        for hash in &batch.dropped_blobs {
            blobs.remove(&hash.0[..])?;
        }
    }
    for &(seq, waits) in &batch.to_notify {
        let mut waiting = transaction.open_table(TO_NOTIFY)?;
        drop(if waits {
            waiting.insert(seq, &[][..])?
        } else {
            waiting.remove(seq)?
        });
    }
    if let Some(names) = &batch.secret_names {
        transaction
            .open_table(META)?
            .insert("secret_names", &names[..])?;
    }
    for (key, outcome) in &batch.outcomes {
        transaction
            .open_table(OUTCOMES)?
            .insert(&key.0[..], &outcome[..])?;
    }
    if let Some((found, searched)) = &batch.fingerprints {
        let mut fingerprints = transaction.open_table(FINGERPRINTS)?;
        for (fingerprint, seq) in found {
            fingerprints.insert(&fingerprint.0[..], seq)?;
        }
        transaction
            .open_table(META)?
            .insert("fingerprinted", searched.to_string().as_bytes())?;
    }
    Ok(())
}
