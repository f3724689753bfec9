//! What the ledger rebuilds.

use std::collections::BTreeMap;
use std::fmt;

use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::Event;
use muster_proto::machine::Machine;
use muster_proto::{JobId, Timestamp, WorkerName};
use serde::{Deserialize, Serialize};

use super::Job;

/// An event that does not fit the state to which it is applied.
#[derive(Clone, Debug)]
pub struct Broken(pub String);

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the ledger contradicts itself: {}", self.0)
    }
}

impl std::error::Error for Broken {}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The newest event that was applied.
    pub seq: u64,
    pub pool: PoolRecord,
    pub jobs: BTreeMap<JobId, Job>,
}

/// What belongs to no job. It is small, and stored whole so that a start need not replay history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolRecord {
    pub key: Option<PoolKey>,
    pub jobs: u64,
    pub workers: BTreeMap<WorkerName, Worker>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub home: HomeId,
    pub incarnation: u64,
    pub machine: Machine,
    /// It outlasts a restart of the worker.
    pub bar: Option<Bar>,
}

/// Why a worker is granted nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bar {
    Drained { now: bool },
    Quarantined { reason: String },
}

impl State {
    /// Applies the next event of the ledger.
    pub fn apply(&mut self, at: Timestamp, event: &Event) -> Result<(), Broken> {
        self.seq += 1;
        match (event, event.job()) {
            (Event::JobSubmitted { job, .. }, _) => {
                self.pool.jobs = job.0;
                self.jobs.insert(*job, Job::submitted(at, event)?);
                Ok(())
            }
            (_, Some(id)) => {
                let job = self.jobs.get_mut(&id).ok_or_else(|| Broken(format!("there is no job {id}")))?;
                job.apply(self.seq, at, event)
            }
            (_, None) => self.pool.apply(event),
        }
    }
}

impl PoolRecord {
    fn apply(&mut self, event: &Event) -> Result<(), Broken> {
        let (name, bar) = match event {
            Event::PoolCreated { key, .. } => {
                self.key = Some(*key);
                return Ok(());
            }
            Event::WorkerJoined { worker, home, incarnation, machine } => {
                let bar = self.workers.remove(worker).and_then(|before| before.bar);
                let joined =
                    Worker { home: *home, incarnation: *incarnation, machine: (**machine).clone(), bar };
                self.workers.insert(worker.clone(), joined);
                return Ok(());
            }
            Event::WorkerDrained { worker, now } => (worker, Some(Bar::Drained { now: *now })),
            Event::WorkerQuarantined { worker, reason } => {
                (worker, Some(Bar::Quarantined { reason: reason.clone() }))
            }
            Event::WorkerUndrained { worker } => (worker, None),
            _ => return Err(Broken("a checkpoint stands inside the chain".to_owned())),
        };
        self.workers.get_mut(name).ok_or_else(|| Broken(format!("there is no worker {name}")))?.bar = bar;
        Ok(())
    }
}
