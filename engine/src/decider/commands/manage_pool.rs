//! The commands with which an admin manages the pool's tokens and workers.

use muster_proto::access::NewToken;
use muster_proto::api::WorkerRow;
use muster_proto::{Refusal, WorkerName};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;
use crate::queue::PoolRecord;

/// Makes a named token valid.
pub struct CreateToken(pub NewToken);

impl Command for CreateToken {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().create_token(self.0)
    }
}

/// Revokes the token that has this name.
pub struct RevokeToken(pub String);

impl Command for RevokeToken {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().revoke_token(self.0)
    }
}

/// Drains a worker or lets it take work again, and returns its row.
pub struct SetDrain {
    /// The name of the worker.
    pub worker: String,
    /// `None` undrains it. `Some(true)` also has it hand back the units that it runs.
    pub drain: Option<bool>,
}

impl Command for SetDrain {
    type Reply = Option<WorkerRow>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue();
        queue.drain(&self.worker, self.drain)?;
        Ok(queue
            .workers()
            .into_iter()
            .find(|row| row.name.as_str() == self.worker))
    }
}

/// Notes that a worker will not be back. Replies whether that is news.
pub struct MarkWorkerGone {
    /// The worker.
    pub worker: WorkerName,
    /// The reason that `muster workers` shows.
    pub why: &'static str,
}

impl Command for MarkWorkerGone {
    type Reply = bool;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().note_gone(&self.worker, self.why))
    }
}

/// Records that the pool was restored, and ends all of its leases.
pub struct RecordRestore {
    /// Whether the environments of its jobs are gone, so that those jobs must be held.
    pub has_lost_shells: bool,
}

impl Command for RecordRestore {
    type Reply = RecordedRestore;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue();
        Ok(RecordedRestore {
            leases_ended: queue.record_restore(self.has_lost_shells),
            pool: queue.state().pool.clone(),
        })
    }
}

/// The reply to [`RecordRestore`].
pub struct RecordedRestore {
    /// How many leases the pool had.
    pub leases_ended: u64,
    /// The pool as it is now.
    pub pool: PoolRecord,
}
