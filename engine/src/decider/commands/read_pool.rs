//! The commands that ask about the pool as a whole.

use std::collections::BTreeMap;

use muster_proto::access::TokenRow;
use muster_proto::api::{Counts, JobState, WorkerRow};
use muster_proto::{Refusal, WorkerName};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;
use crate::queue::Job;

/// Does nothing. Its reply shows that the decider runs and that the store works.
pub struct CheckHealth;

impl Command for CheckHealth {
    type Reply = ();

    fn run(self, _: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(())
    }
}

/// Asks whether nothing runs or can start.
pub struct IsIdle;

impl Command for IsIdle {
    type Reply = bool;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().is_idle())
    }
}

/// Asks whether any job can still move.
pub struct HasLiveJobs;

impl Command for HasLiveJobs {
    type Reply = bool;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().state().jobs.values().any(Job::is_live))
    }
}

/// Lists every worker that has ever joined.
pub struct ListWorkers;

impl Command for ListWorkers {
    type Reply = Vec<WorkerRow>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().workers())
    }
}

/// Asks whether a worker is in contact.
pub struct IsWorkerPresent(pub WorkerName);

impl Command for IsWorkerPresent {
    type Reply = bool;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().is_present(&self.0))
    }
}

/// Lists the named tokens that are valid.
pub struct ListTokens;

impl Command for ListTokens {
    type Reply = Vec<TokenRow>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let tokens = &transaction.queue().state().pool.tokens;
        Ok(tokens.values().cloned().collect())
    }
}

/// Counts what the pool holds now, for the coordinator's metrics.
pub struct GetCensus;

impl Command for GetCensus {
    type Reply = Census;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue();
        // An idle pool says 0, so that a graph does not just end.
        let mut units = BTreeMap::from([("run", Counts::default())]);
        let mut running_jobs = 0;
        for job in queue.state().jobs.values().filter(|job| job.is_live()) {
            job.add_counts_by_type(&mut units);
            running_jobs += u64::from(job.state() == JobState::Running);
        }
        Ok(Census {
            units: units
                .into_iter()
                .map(|(unit_type, counts)| (unit_type.to_owned(), counts))
                .collect(),
            running_jobs,
            events: queue.state().seq,
            workers: queue.workers(),
        })
    }
}

/// The reply to [`GetCensus`].
pub struct Census {
    /// The units of live jobs, by their type.
    pub units: BTreeMap<String, Counts>,
    /// How many jobs are running.
    pub running_jobs: u64,
    /// The length of the ledger.
    pub events: u64,
    /// Every worker that has ever joined.
    pub workers: Vec<WorkerRow>,
}
