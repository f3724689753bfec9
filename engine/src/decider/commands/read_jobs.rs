//! The commands that ask about jobs.

use muster_proto::access::Caller;
use muster_proto::api::{Counts, JobState, JobStatus, RunningUnit};
use muster_proto::attention::{GroupRow, GroupState};
use muster_proto::plan::Outline;
use muster_proto::views::{Node, Progress};
use muster_proto::{JobId, Refusal};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;
use crate::queue::{Job, no_such_job};

/// Lists the newest jobs, and all older ones that are live.
pub struct ListJobs {
    /// How many of the newest jobs to list.
    pub newest: u64,
}

impl Command for ListJobs {
    type Reply = Vec<JobStatus>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let state = transaction.memory.queue.state();
        let first = state.pool.jobs.saturating_sub(self.newest) + 1;
        let older = state
            .jobs
            .values()
            .filter(|job| job.id.0 < first && job.is_live());
        let newest = (first..=state.pool.jobs).map(JobId);
        let mut statuses = Vec::new();
        for id in older.map(|job| job.id).chain(newest) {
            // A forced restore may have left out a job whose plan was lost.
            statuses.extend(transaction.status(id)?);
        }
        Ok(statuses)
    }
}

/// Returns a job's status.
pub struct GetStatus(pub JobId);

impl Command for GetStatus {
    type Reply = JobStatus;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction
            .status(self.0)?
            .ok_or_else(|| no_such_job(self.0))
    }
}

/// Returns the statuses of these jobs, in the same order.
pub struct GetStatuses(pub Vec<JobId>);

impl Command for GetStatuses {
    type Reply = Vec<JobStatus>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let statuses = self.0.into_iter().map(|id| transaction.status(id));
        statuses.filter_map(Result::transpose).collect()
    }
}

/// Returns the newest job of this caller, which `last` stands for.
pub struct GetLastJob(pub Caller);

impl Command for GetLastJob {
    type Reply = JobId;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().last(&self.0)
    }
}

/// Returns the name of a job's owner.
pub struct GetOwner(pub JobId);

impl Command for GetOwner {
    type Reply = String;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.job(self.0)?.owner.clone())
    }
}

/// Returns a copy of a job, for work that takes too long for the decider's thread.
pub struct CopyJob(pub JobId);

impl Command for CopyJob {
    type Reply = Job;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.job(self.0).cloned()
    }
}

/// Asks whether a job has a driver.
pub struct HasDriver(pub JobId);

impl Command for HasDriver {
    type Reply = bool;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.job(self.0)?.driver.is_some())
    }
}

/// Returns what is needed to notify somebody of a job's events.
pub struct GetNotifySettings(pub JobId);

impl Command for GetNotifySettings {
    type Reply = NotifySettings;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let job = transaction.job(self.0)?;
        let status = job.status();
        Ok(NotifySettings {
            name: status.name,
            folder: status.folder,
            notify: job.plan.notify.clone(),
        })
    }
}

/// The reply to [`GetNotifySettings`].
pub struct NotifySettings {
    /// The name of the job.
    pub name: String,
    /// The folder from which it was submitted.
    pub folder: Option<String>,
    /// Its `notify`.
    pub notify: Option<muster_proto::attention::Notify>,
}

/// Returns the outline of each of a job's units and matrices.
pub struct GetOutlines(pub JobId);

impl Command for GetOutlines {
    type Reply = Vec<Outline>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.job(self.0)?.outlines())
    }
}

/// Returns the graph of a job's units and matrices.
pub struct GetGraph {
    /// The job.
    pub job: JobId,
    /// How many of the first nodes to leave out.
    pub after: usize,
}

impl Command for GetGraph {
    type Reply = Vec<Node>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.job(self.job)?.graph(self.after))
    }
}

/// Returns how far a job's units have come.
pub struct GetProgress(pub JobId);

impl Command for GetProgress {
    type Reply = Progress;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let now = transaction.time.wall;
        Ok(transaction.job(self.0)?.progress(now))
    }
}

/// Lists the first of a job's running units.
pub struct ListRunning(pub JobId);

impl Command for ListRunning {
    type Reply = Vec<RunningUnit>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.job(self.0)?.running_units())
    }
}

/// Lists the groups of units, across all jobs.
pub struct ListGroups;

impl Command for ListGroups {
    type Reply = Vec<GroupRow>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let groups = &transaction.memory.queue.state().pool.groups;
        groups
            .iter()
            .map(|(group, jobs)| group_row(transaction, group, jobs.keys().copied().collect()))
            .collect()
    }
}

fn group_row(
    transaction: &Transaction,
    group: &str,
    jobs: Vec<JobId>,
) -> Result<GroupRow, Refusal> {
    let mut counts = Counts::default();
    let mut is_moving = false;
    for &id in &jobs {
        let Some(status) = transaction.status(id)? else {
            continue;
        };
        let own = status.groups.get(group).copied().unwrap_or_default();
        is_moving |= status.state == JobState::Running && own.pending + own.running > 0;
        counts += own;
    }
    let state = if counts.are_all_done() {
        GroupState::Ready
    } else if is_moving && counts.failed + counts.blocked == 0 {
        GroupState::Active
    } else {
        GroupState::Blocked
    };
    Ok(GroupRow {
        group: group.to_owned(),
        state,
        counts,
        jobs,
    })
}
