//! The channels on which the decider tells the coordinator's other tasks what each commit has changed, such as the
//! head of the ledger or the jobs whose driver is due.

use std::collections::HashMap;

use muster_engine::decider::{Effects, Notice};
use muster_engine::queue::PoolRecord;
use muster_proto::access::NewToken;
use muster_proto::ledger::Head;
use muster_proto::{Hash, JobId, Timestamp, WorkerName};
use tokio::sync::{Notify, mpsc, watch};

use super::meters::Meters;

/// Past this many notices that wait to be sent to workers, further ones are dropped.
const WAITING_NOTICES: usize = 65_536;

/// What the decider's thread publishes after each commit.
pub struct Signals {
    /// The head of the ledger.
    pub head: watch::Sender<Head>,
    /// Changes whenever a job has stopped running.
    pub job_stopped: watch::Sender<()>,
    /// The jobs whose driver is due for a move.
    pub due_jobs: watch::Sender<Vec<JobId>>,
    /// A unit waits for the search for a receipt to reuse.
    pub reuse_search_needed: Notify,
    /// An event waits to be given to its job's `notify`.
    pub notification_queued: Notify,
    /// The named tokens, by their hashes. Some may have expired.
    pub tokens: watch::Sender<HashMap<Hash, NewToken>>,
    /// When the pool was last restored.
    pub restored: watch::Sender<Option<Timestamp>>,
    /// The counters that `/metrics` serves.
    pub meters: Meters,
    notices: mpsc::Sender<Notice>,
}

impl Signals {
    /// Makes the signals, and the receiver of the notices for workers.
    pub fn new() -> (Signals, mpsc::Receiver<Notice>) {
        let (notices, receiver) = mpsc::channel(WAITING_NOTICES);
        let signals = Signals {
            head: watch::Sender::new(Head::EMPTY),
            job_stopped: Default::default(),
            due_jobs: Default::default(),
            reuse_search_needed: Notify::new(),
            notification_queued: Notify::new(),
            tokens: Default::default(),
            restored: Default::default(),
            meters: Meters::default(),
            notices,
        };
        (signals, receiver)
    }

    /// Has a worker send a heartbeat now.
    pub fn wake(&self, worker: WorkerName) {
        self.notices.try_send(Notice::Wake(worker)).ok();
    }

    pub(super) fn publish(&self, effects: Effects) {
        for attempt in &effects.ended_attempts {
            self.meters.count_attempt(attempt);
        }
        if let Some(pool) = &effects.pool {
            self.publish_pool(pool);
        }
        if *self.head.borrow() != effects.head {
            self.head.send_replace(effects.head);
        }
        if effects.has_job_stopped {
            self.job_stopped.send_replace(());
        }
        if !effects.due_jobs.is_empty() || !self.due_jobs.borrow().is_empty() {
            self.due_jobs.send_replace(effects.due_jobs);
        }
        if effects.needs_reuse_search {
            self.reuse_search_needed.notify_one();
        }
        if effects.has_new_notifications {
            self.notification_queued.notify_one();
        }
        for notice in effects.notices {
            self.notices.try_send(notice).ok();
        }
    }

    fn publish_pool(&self, pool: &PoolRecord) {
        let tokens = pool.tokens.values().map(|row| &row.token);
        let by_hash = tokens.map(|token| (token.sha256, token.clone()));
        self.tokens.send_replace(by_hash.collect());
        self.restored.send_replace(pool.restored);
    }
}
