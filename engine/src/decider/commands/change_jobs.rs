//! The commands that submit jobs and change them.

use std::sync::Arc;

use muster_proto::api::{ChangeReply, Extend, Extended, Retry};
use muster_proto::attention::Response;
use muster_proto::plan::Plan;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId, Refusal};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;
use crate::queue::{JobUpdate, Origin, Source};

/// Submits a plan as a new job.
pub struct SubmitJob {
    /// The plan, with the hash under which it is stored.
    pub plan: (Hash, Arc<Plan>),
    /// The stored files in which its units run.
    pub snapshot: Option<Hash>,
    /// Who submits it, and from where.
    pub origin: Origin,
}

impl Command for SubmitJob {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction
            .queue_for(&self.plan.1)?
            .submit(self.plan, self.snapshot, self.origin)
    }
}

/// Starts a job that has a driver, such as a study or a campaign.
pub struct StartDrivenJob {
    /// The settings of the whole job.
    pub plan: Plan,
    /// Who starts it, and from where.
    pub origin: Origin,
    /// The driver's first move, whose files are stored.
    pub first_move: JobUpdate,
}

impl Command for StartDrivenJob {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction
            .queue()
            .start_driven_job(self.plan, self.origin, self.first_move)
    }
}

/// Adds a plan's units to a job.
pub struct AddUnits {
    /// The job.
    pub job: JobId,
    /// The plan, with the hash under which it is stored.
    pub plan: (Hash, Arc<Plan>),
    /// The stored files in which the new units run.
    pub snapshot: Option<Hash>,
    /// Where those files came from.
    pub source: Source,
}

impl Command for AddUnits {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.load(self.job)?;
        let queue = transaction.queue_for(&self.plan.1)?;
        queue.add(self.job, self.plan, self.snapshot, self.source)
    }
}

/// Adds the cells that are new to a job's matrices.
pub struct ExtendJob {
    /// The job.
    pub job: JobId,
    /// Which matrices, and with what values.
    pub request: Extend,
}

impl Command for ExtendJob {
    type Reply = Extended;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let ExtendJob { job, request } = self;
        for source in transaction.job(job)?.sources() {
            transaction.load(source)?;
        }
        let mut extended = transaction.queue().extend(job, &request)?;
        if !request.dry_run && extended.change.units > 0 {
            take_shell(transaction, &mut extended.change, request.shell)?;
        }
        Ok(extended)
    }
}

/// Makes units that have not succeeded pending again.
pub struct RetryUnits {
    /// The job.
    pub job: JobId,
    /// Which units, and with what changes.
    pub retry: Retry,
}

impl Command for RetryUnits {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction
            .queue_with(self.job)?
            .retry(self.job, self.retry)
    }
}

/// Cancels a job, or one unit or matrix of it.
pub struct CancelUnits {
    /// The job.
    pub job: JobId,
    /// The unit or the matrix. Without one, the whole job is cancelled.
    pub unit: Option<String>,
}

impl Command for CancelUnits {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction
            .queue_with(self.job)?
            .cancel(self.job, self.unit)
    }
}

/// Keeps a job's pending units from starting.
pub struct HoldJob(pub JobId);

impl Command for HoldJob {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue_with(self.0)?.hold(self.0)
    }
}

/// Lets a held job go on.
pub struct ResumeJob(pub JobId);

impl Command for ResumeJob {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue_with(self.0)?.resume(self.0)
    }
}

/// Answers a unit's request for a review.
pub struct AnswerReview {
    /// The job.
    pub job: JobId,
    /// The name of the unit.
    pub unit: String,
    /// The answer.
    pub response: Response,
    /// The name of whoever gives it.
    pub reviewer: String,
}

impl Command for AnswerReview {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue_with(self.job)?;
        queue.answer(self.job, &self.unit, self.response, self.reviewer)
    }
}

/// Makes a change to a job. On the local pool, the job's units then run in the environment `shell`.
pub struct WithShell<C> {
    /// The change.
    pub change: C,
    /// The environment of the shell from which the change was asked for.
    pub shell: Option<ShellEnv>,
}

impl<C: Command<Reply = ChangeReply>> Command for WithShell<C> {
    type Reply = ChangeReply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let mut reply = self.change.run(transaction)?;
        take_shell(transaction, &mut reply, self.shell)?;
        Ok(reply)
    }
}

/// Gives a job that has just been changed the environment `shell`, and brings the notes on that change up to date.
fn take_shell(
    transaction: &mut Transaction,
    reply: &mut ChangeReply,
    shell: Option<ShellEnv>,
) -> Result<(), Refusal> {
    let Some(shell) = shell.filter(|_| transaction.config.is_local) else {
        return Ok(());
    };
    // The shell decides which GPUs the job may have, and so whether any worker can run it.
    let outdated = placement_notes(transaction, reply.job)?;
    transaction.keep_shell(reply.job, shell)?;
    reply.notes.retain(|note| !outdated.contains(note));
    reply
        .notes
        .splice(..0, placement_notes(transaction, reply.job)?);
    Ok(())
}

fn placement_notes(transaction: &Transaction, id: JobId) -> Result<Vec<String>, Refusal> {
    let queue = &transaction.memory.queue;
    Ok(queue.placement_notes(queue.job(id)?))
}

/// Makes a move that a job's driver has worked out, unless the job has moved on since.
pub struct MakeMove<T> {
    /// The job.
    pub job: JobId,
    /// The driver's state from which the move was worked out.
    pub from: Hash,
    /// The move, whose files are stored.
    pub update: JobUpdate,
    /// The environment of the shell from which a user asked for the move.
    pub shell: Option<ShellEnv>,
    /// What the sender gets back if the move is made.
    pub reply: T,
}

impl<T: Send + 'static> Command for MakeMove<T> {
    type Reply = T;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue_with(self.job)?;
        if !queue.make_move(self.job, self.from, self.update)? {
            let message = format!("{} has moved on meanwhile", self.job);
            return Err(Refusal::unavailable(message, "try again"));
        }
        if let Some(shell) = self.shell {
            transaction.keep_shell(self.job, shell)?;
        }
        Ok(self.reply)
    }
}
