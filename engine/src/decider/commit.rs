//! The changes to the store that one step of the decider makes, all in one durable transaction.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::api::JobStatus;
use muster_proto::ledger::Head;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId};

use crate::queue::{Job, PoolChange};

/// What one transaction writes. The ledger's lines are the authority, and the rest saves replaying
/// them or has no place in them.
#[derive(Default)]
pub struct Commit {
    /// The new lines of the ledger, in order.
    pub lines: Vec<LedgerLine>,
    /// The head after those lines, if there are any. The writer signs it.
    pub head: Option<Head>,
    /// The pool's record of its workers, tokens and groups, if it has changed.
    pub pool: Option<PoolChange>,
    /// The jobs that have begun or ceased to be live.
    pub jobs: Vec<JobRow>,
    /// The environment of each job's shell, without its secrets. `None` removes it.
    pub shells: BTreeMap<JobId, Option<ShellEnv>>,
    /// The names of the variables that are kept out of stored shells, if they have changed.
    pub secret_names: Option<BTreeSet<String>>,
    /// Small blobs to store, each with its hash.
    pub blobs: Vec<(Hash, Vec<u8>)>,
    /// Small blobs to remove. They are removed before `blobs` are stored.
    pub removed_blobs: Vec<Hash>,
    /// The events that from now on wait to be given to their job's `notify`.
    pub queued_notifications: Vec<u64>,
    /// The events that no longer wait for that.
    pub sent_notifications: Vec<u64>,
    /// The reply to each change that had an idempotency key, as JSON.
    pub replies: BTreeMap<Hash, Vec<u8>>,
    /// For `reuse`: fingerprints, each with the event that made a unit with it done.
    pub fingerprints: Vec<(Hash, u64)>,
    /// The event up to which the ledger has now been searched for fingerprints.
    pub fingerprinted_up_to: Option<u64>,
    /// Whether the store is to give its free pages back to the disk afterwards.
    pub compacts: bool,
}

/// One event, as the ledger has it.
pub struct LedgerLine {
    /// The number of the event.
    pub seq: u64,
    /// The job to which it belongs, if any.
    pub job: Option<JobId>,
    /// The exact bytes that the next line's hash covers.
    pub bytes: Vec<u8>,
}

/// What the store lists of a job.
pub struct JobRow {
    /// The status that is shown while the job is not in memory.
    pub status: JobStatus,
    /// Whether the job can still move, so that a start must replay it.
    pub is_live: bool,
}

impl JobRow {
    /// Returns the row of `job` as it is now.
    pub fn of(job: &Job) -> JobRow {
        JobRow {
            status: job.status(),
            is_live: job.is_live(),
        }
    }
}

impl Commit {
    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
            && self.pool.is_none()
            && self.jobs.is_empty()
            && self.shells.is_empty()
            && self.secret_names.is_none()
            && self.blobs.is_empty()
            && self.removed_blobs.is_empty()
            && self.queued_notifications.is_empty()
            && self.sent_notifications.is_empty()
            && self.replies.is_empty()
            && self.fingerprinted_up_to.is_none()
    }
}
