//! The interface through which the decider reads what earlier commits have stored.

use std::collections::BTreeSet;

use muster_proto::api::JobStatus;
use muster_proto::ledger::Head;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId, Refusal};

use crate::queue::{Job, PoolRecord};

/// What has been committed. The coordinator reads it from redb, and the simulation from memory.
/// An error is what users are told while the store does not work.
pub trait History {
    /// Makes the store usable again after a commit has failed.
    fn reopen(&self) -> Result<(), Refusal>;
    /// Reads what a start needs to know of the pool.
    fn pool(&self) -> Result<StoredPool, Refusal>;
    /// Rebuilds a job from its events, if there is such a job.
    fn job(&self, id: JobId) -> Result<Option<ReplayedJob>, Refusal>;
    /// Reads the status of a job that is not live, without replaying it.
    fn status(&self, id: JobId) -> Result<Option<JobStatus>, Refusal>;
    /// Reads the environment of the shell that submitted a job to the local pool.
    fn shell(&self, id: JobId) -> Result<Option<ShellEnv>, Refusal>;
    /// Reads the reply to the change that had this idempotency key.
    fn reply(&self, key: Hash) -> Result<Option<Vec<u8>>, Refusal>;
    /// Reads up to `most` bytes of a stored blob.
    fn blob(&self, hash: Hash, most: usize) -> Result<Vec<u8>, Refusal>;
    /// Whether `head` is an event of the ledger.
    fn contains(&self, head: Head) -> Result<bool, Refusal>;
}

/// The pool as the last commit has left it.
pub struct StoredPool {
    /// The head of the ledger.
    pub head: Head,
    /// The workers, tokens and groups.
    pub record: PoolRecord,
    /// The jobs that can still move.
    pub live_jobs: Vec<JobId>,
    /// The names of the variables that are kept out of stored shells.
    pub secret_names: BTreeSet<String>,
}

/// A job that was rebuilt from its events.
pub struct ReplayedJob {
    /// The job.
    pub job: Job,
    /// How many events were replayed. Those before the job was last saved are not.
    pub events: u64,
}
