//! The actions that the coordinator takes once a commit is durable, such as notifying workers and running the
//! drivers that are due.

use muster_proto::ledger::{Event, Head, Verdict};
use muster_proto::wire::Offer;
use muster_proto::{JobId, WorkerName};

use crate::queue::{Job, PoolRecord, Queue};

/// The consequences of a commit. Losing them to a crash costs only time, because a start finds all
/// that is still to do in the store.
pub struct Effects {
    /// The head of the ledger.
    pub head: Head,
    /// The pool's record without its workers, if it has changed or has just been read.
    pub pool: Option<PoolRecord>,
    /// Whether a job has stopped running, which somebody may be waiting for.
    pub has_job_stopped: bool,
    /// Whether a unit waits for the search for a receipt to reuse.
    pub needs_reuse_search: bool,
    /// Whether an event has begun to wait for its job's `notify`.
    pub has_new_notifications: bool,
    /// The jobs whose driver is due for a move.
    pub due_jobs: Vec<JobId>,
    /// The messages for workers.
    pub notices: Vec<Notice>,
    /// The attempts that have ended, for the coordinator's metrics.
    pub ended_attempts: Vec<EndedAttempt>,
    /// Copies of long jobs, as `head` has left them. Saving them shortens the next start.
    pub jobs_to_save: Vec<Job>,
}

/// A message for workers. A lost one costs only time: every heartbeat claims, and learns what to stop.
#[derive(Clone)]
pub enum Notice {
    /// There are units for idle workers.
    Offer(Offer),
    /// There is news for this worker, which should send a heartbeat now.
    Wake(WorkerName),
}

/// An attempt that has ended, with a receipt or without.
pub struct EndedAttempt {
    /// The type of its unit.
    pub unit_type: String,
    /// What became of its unit.
    pub verdict: Verdict,
    /// The time from when the unit could start until it was leased.
    pub waited_ms: u64,
    /// How long its command ran. This is unknown if its lease was lost.
    pub ran_ms: Option<u64>,
}

impl EndedAttempt {
    /// Returns the attempt that `event` ends, if it ends one.
    pub(super) fn in_event(queue: &Queue, event: &Event) -> Option<EndedAttempt> {
        let (unit, verdict, times, ran_ms) = match event {
            Event::Receipt {
                verdict,
                times,
                receipt,
                ..
            } => (&receipt.unit, verdict, times, Some(receipt.duration_ms)),
            Event::LeaseExpired {
                unit,
                verdict,
                times,
                ..
            } => (unit, verdict, times, None),
            _ => return None,
        };
        let job = queue.find_job(event.job()?)?;
        let index = job.find(unit).ok()?;
        Some(EndedAttempt {
            unit_type: job.spec(index).kind.clone(),
            verdict: *verdict,
            waited_ms: times.unwrap_or_default().waited_ms,
            ran_ms,
        })
    }
}
