//! The store's tables, and the check of its format.
//!
//! Keys are plain integers or bytes and values are our own JSON, because redb's typed encodings have
//! changed between its major versions.

use muster_proto::{JobId, Refusal};
use redb::{ReadableTable, TableDefinition, WriteTransaction};
use serde::de::DeserializeOwned;

use crate::storage::error::{Error, Result};

/// The format of the store. A release reads its own and all earlier ones.
const FORMAT: u32 = 1;

/// Single values by name, such as the format and the newest checkpoint.
pub const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
/// The exact bytes of each line of the ledger.
pub const EVENTS: TableDefinition<u64, &[u8]> = TableDefinition::new("events");
/// For each job and commit, the numbers of the job's events. See [`job_key`].
pub const JOB_EVENTS: TableDefinition<u128, &[u8]> = TableDefinition::new("job_events");
/// The status of each job when it last came to rest.
pub const JOBS: TableDefinition<u64, &[u8]> = TableDefinition::new("jobs");
/// The jobs that a start must replay.
pub const LIVE: TableDefinition<u64, &[u8]> = TableDefinition::new("live");
/// The events that a job's `notify` has yet to be given.
pub const TO_NOTIFY: TableDefinition<u64, &[u8]> = TableDefinition::new("to_notify");
/// The small blobs, by their hashes.
pub const BLOBS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("blobs");
/// The reply to each change that carried an idempotency key.
pub const REPLIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("outcomes");
/// For `reuse`: the newest event that made a unit of each fingerprint done.
pub const FINGERPRINTS: TableDefinition<&[u8], u64> = TableDefinition::new("fingerprints");

/// Returns the key in [`JOB_EVENTS`] of a commit whose last event of `job` is `seq`.
pub fn job_key(job: JobId, seq: u64) -> u128 {
    u128::from(job.0) << 64 | u128::from(seq)
}

/// Reads a stored value. `what` names it in an error.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: impl std::fmt::Display) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::Damaged(format!("{what} cannot be read ({error})")))
}

/// Refuses a store of a later format, and makes the tables that a store lacks.
pub fn prepare(transaction: &WriteTransaction) -> Result<()> {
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
    for table in [BLOBS, REPLIES] {
        transaction.open_table(table)?;
    }
    transaction.open_table(JOB_EVENTS)?;
    transaction.open_table(FINGERPRINTS)?;
    Ok(())
}
