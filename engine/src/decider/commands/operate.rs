//! The commands behind an operator's chores: invites, workers that are gone, old artifacts and scheduled backups.

use muster_proto::api::Forgotten;
use muster_proto::invite::InviteRow;
use muster_proto::{JobId, Refusal, Timestamp, WorkerName};

use super::upkeep::{DropArtifacts, DroppedArtifacts};
use crate::decider::request::Command;
use crate::decider::transaction::Transaction;

/// Records an invite that is about to be handed out, and returns its row.
pub struct RecordInvite {
    /// The one worker that it admits. If it is absent, it admits any name.
    pub worker: Option<WorkerName>,
    /// The name of the token that asks for it.
    pub by: String,
    /// When it ends. If it is absent, an invite that exists keeps its expiry.
    pub expires: Option<Timestamp>,
}

impl Command for RecordInvite {
    type Reply = InviteRow;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue();
        queue.record_invite(self.worker, self.by, self.expires)
    }
}

/// Records that an invite admits nobody any more.
pub struct RecordEndOfInvite {
    /// The one worker that it admitted. If it is absent, it admitted any name.
    pub worker: Option<WorkerName>,
    /// The name of the token that revoked it. It is absent if the invite has expired.
    pub by: Option<String>,
}

impl Command for RecordEndOfInvite {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue();
        queue.record_end_of_invite(self.worker, self.by);
        Ok(())
    }
}

/// Lists the invites that the ledger records, and whose end it does not.
pub struct ListInvites;

impl Command for ListInvites {
    type Reply = Vec<InviteRow>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let invites = &transaction.queue().state().pool.invites;
        Ok(invites.values().cloned().collect())
    }
}

/// Returns the worker with this name, or says why it cannot be forgotten now.
pub struct GetForgettableWorker(pub String);

impl Command for GetForgettableWorker {
    type Reply = WorkerName;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().forgettable_worker(&self.0)
    }
}

/// Removes a worker that is gone, and replies with what it was given.
pub struct ForgetWorker(pub Forgotten);

impl Command for ForgetWorker {
    type Reply = Forgotten;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let ForgetWorker(forgotten) = self;
        let queue = transaction.queue();
        queue.forget_worker(forgotten.worker.as_str(), forgotten.bulky_files)?;
        Ok(forgotten)
    }
}

/// Drops a job's artifacts if it has been at rest since `before`.
pub struct DropOldArtifacts {
    /// The job.
    pub job: JobId,
    /// The latest time at which the job may have changed.
    pub before: Timestamp,
    /// Whether only to say what would be dropped.
    pub dry_run: bool,
}

impl Command for DropOldArtifacts {
    type Reply = DroppedArtifacts;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue_with(self.job)?;
        let units = queue.units_at_rest_since(self.job, self.before)?;
        let drop = DropArtifacts {
            job: self.job,
            units,
            dry_run: self.dry_run,
        };
        drop.run(transaction)
    }
}

/// Records why a scheduled backup has failed.
pub struct RecordFailedBackup(pub String);

impl Command for RecordFailedBackup {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().record_failed_backup(self.0);
        Ok(())
    }
}
