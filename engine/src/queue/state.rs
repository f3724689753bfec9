//! The durable state of a pool, which is rebuilt by applying the ledger's events in order.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use muster_proto::access::{ADMIN, TokenRow};
use muster_proto::data::DataSet;
use muster_proto::ids::{HomeId, PoolKey, SealingKey};
use muster_proto::invite::{self, InviteRow};
use muster_proto::ledger::Event;
use muster_proto::machine::Machine;
use muster_proto::quota::{Quota, RecordedUse};
use muster_proto::{JobId, Timestamp, WorkerName};
use serde::{Deserialize, Serialize};

use super::Job;

/// A recorded use is dropped after 30 days, by when nothing is left of it.
const USE_KEPT_S: i64 = 30 * 24 * 3_600;

/// The error for an event that does not fit the state to which it is applied. It holds a
/// description.
#[derive(Clone, Debug)]
pub struct InconsistentLedger(pub String);

impl fmt::Display for InconsistentLedger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the ledger contradicts itself: {}", self.0)
    }
}

impl std::error::Error for InconsistentLedger {}

/// The state of a pool that follows from its ledger.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The sequence number of the newest event that was applied.
    pub seq: u64,
    /// The state that belongs to no job.
    pub pool: PoolRecord,
    /// The jobs that are in memory.
    pub jobs: BTreeMap<JobId, Job>,
}

/// The state of a pool that belongs to no job. It is stored beside the ledger, so that a start need
/// not replay history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolRecord {
    /// The pool's key, from its first event.
    pub key: Option<PoolKey>,
    /// The number of jobs that have been submitted, which is also the newest job's number.
    pub jobs: u64,
    /// Every worker that has joined, by name.
    #[serde(default)]
    pub workers: BTreeMap<WorkerName, Worker>,
    /// The named access tokens that have not been revoked.
    #[serde(default)]
    pub tokens: BTreeMap<String, TokenRow>,
    /// The invites that were handed out and have not ended, by the name of their NATS user.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub invites: BTreeMap<String, InviteRow>,
    /// Each owner's newest job, unless that is the pool's newest.
    #[serde(default)]
    earlier: BTreeMap<String, JobId>,
    /// The owner of the newest job. `None` means the admin.
    #[serde(default)]
    newest_owner: Option<String>,
    /// When the pool was last restored from a backup.
    #[serde(default)]
    pub restored: Option<Timestamp>,
    /// For each group, the jobs that have units of it, and whether those are all done.
    #[serde(default)]
    pub groups: BTreeMap<String, BTreeMap<JobId, bool>>,
    /// The data sets that the pool stores, each with the time at which it got its content.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub data_sets: BTreeMap<String, (DataSet, Timestamp)>,
    /// The quotas that people have of their own.
    #[serde(default)]
    pub quotas: BTreeMap<String, Quota>,
    /// The quota for whatever a person's own does not set.
    #[serde(default)]
    pub default_quota: Option<Quota>,
    /// Each person's recent use of GPUs, as it was last recorded.
    #[serde(default)]
    pub recent_use: BTreeMap<String, RecordedUse>,
}

/// A change to the stored [`PoolRecord`]. A pool may have very many workers, so it names only those that have changed.
pub struct PoolChange {
    /// The whole record, but for its workers.
    pub rest: PoolRecord,
    /// The workers that have changed. One that was forgotten is `None`.
    pub workers: BTreeMap<WorkerName, Option<Worker>>,
}

/// What the ledger records about a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    /// The id of the worker's home directory.
    pub home: HomeId,
    /// The count of the worker's starts on that home.
    pub incarnation: u64,
    /// The random number of that start, if the worker has one.
    #[serde(default)]
    pub start: Option<u64>,
    /// The key to which the secrets of its leases are sealed. An older worker has none.
    #[serde(default)]
    pub key: Option<SealingKey>,
    /// The machine, as the worker last described it.
    pub machine: Machine,
    /// Why the worker is granted nothing, if that is so. This outlasts a restart of the worker.
    #[serde(rename = "bar")]
    pub restriction: Option<Restriction>,
    /// Whether it has not joined since the pool was restored. If so, another home may take its name
    /// at once.
    #[serde(default)]
    pub is_from_backup: bool,
    /// Whether it has said goodbye since it last joined.
    #[serde(default)]
    pub is_stopped: bool,
}

/// Why a worker is granted nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restriction {
    /// A user drained the worker. With `now`, its running attempts are handed back.
    Drained { now: bool },
    /// The pool found the worker to be faulty.
    Quarantined { reason: String },
}

impl State {
    /// Applies the next event of the ledger.
    pub fn apply(&mut self, at: Timestamp, event: &Event) -> Result<(), InconsistentLedger> {
        self.seq += 1;
        self.pool.apply(at, event)?;
        match (event, event.job()) {
            (Event::JobSubmitted { job, .. }, _) => {
                drop(self.jobs.insert(*job, Job::submitted(at, event)?))
            }
            (_, Some(id)) => {
                let job = self
                    .jobs
                    .get_mut(&id)
                    .ok_or_else(|| InconsistentLedger(format!("there is no job {id}")))?;
                job.apply(self.seq, at, event)?;
            }
            (_, None) => {}
        }
        Ok(())
    }
}

impl PoolRecord {
    /// Returns the newest job that `owner` has submitted.
    pub fn newest_of(&self, owner: &str) -> Option<JobId> {
        let is_newest = self.jobs > 0 && self.newest_owner.as_deref().unwrap_or(ADMIN) == owner;
        is_newest
            .then_some(JobId(self.jobs))
            .or_else(|| self.earlier.get(owner).copied())
    }

    /// Returns the workers whose records `event` has changed.
    pub fn workers_changed_by(&self, event: &Event) -> Vec<WorkerName> {
        match event {
            Event::Restored { .. } => self.workers.keys().cloned().collect(),
            Event::WorkerJoined { worker, .. }
            | Event::WorkerDrained { worker, .. }
            | Event::WorkerQuarantined { worker, .. }
            | Event::WorkerUndrained { worker }
            | Event::WorkerStopped { worker, .. }
            | Event::WorkerForgotten { worker, .. } => vec![worker.clone()],
            _ => Vec::new(),
        }
    }

    /// Returns the record as a change to the stored one. It sets the workers aside meanwhile, so as not to copy them all.
    pub fn change(&mut self, changed_workers: BTreeSet<WorkerName>) -> PoolChange {
        let all_workers = std::mem::take(&mut self.workers);
        let rest = self.clone();
        self.workers = all_workers;
        let row = |name: WorkerName| (name.clone(), self.workers.get(&name).cloned());
        PoolChange {
            rest,
            workers: changed_workers.into_iter().map(row).collect(),
        }
    }

    /// Applies whatever part of an event belongs to no job.
    pub fn apply(&mut self, at: Timestamp, event: &Event) -> Result<(), InconsistentLedger> {
        match event {
            Event::JobSubmitted { job, owner, .. } => {
                let before = std::mem::replace(&mut self.newest_owner, owner.clone());
                let before = before.unwrap_or_else(|| ADMIN.to_owned());
                if self.jobs > 0 {
                    self.earlier.insert(before, JobId(self.jobs));
                }
                self.jobs = job.0;
            }
            Event::Restored { .. } => {
                self.restored = Some(at);
                for worker in self.workers.values_mut() {
                    worker.is_from_backup = true;
                }
            }
            Event::TokenCreated { token } => {
                self.tokens.insert(
                    token.name.clone(),
                    TokenRow {
                        token: token.clone(),
                        created: at,
                    },
                );
            }
            Event::Grouped { job, group, done } => {
                _ = self
                    .groups
                    .entry(group.clone())
                    .or_default()
                    .insert(*job, *done)
            }
            Event::TokenRevoked { name } => drop(self.tokens.remove(name)),
            Event::InviteCreated {
                worker,
                by,
                expires,
            } => {
                let row = self.invites.entry(invite::user(worker.as_ref()));
                let row = row.or_insert_with(|| InviteRow {
                    worker: worker.clone(),
                    created: Some(at),
                    by: Some(by.clone()),
                    expires: None,
                });
                row.expires = *expires;
            }
            Event::InviteRevoked { worker, .. } => {
                self.invites.remove(&invite::user(worker.as_ref()));
            }
            Event::DataSetAdded { set, .. } => {
                self.data_sets.insert(set.name.clone(), (set.clone(), at));
            }
            Event::DataSetRemoved { name, .. } => drop(self.data_sets.remove(name)),
            Event::QuotaSet { owner, quota } => match owner {
                Some(owner) => _ = self.quotas.insert(owner.clone(), *quota),
                None => self.default_quota = Some(*quota),
            },
            Event::QuotaRemoved { owner } => match owner {
                Some(owner) => _ = self.quotas.remove(owner),
                None => self.default_quota = None,
            },
            Event::UseRecorded { owner, gpu_ms } => {
                self.recent_use
                    .retain(|_, last| at.as_second() - last.at.as_second() < USE_KEPT_S);
                let gpu_ms = *gpu_ms;
                self.recent_use
                    .insert(owner.clone(), RecordedUse { gpu_ms, at });
            }
            Event::PoolCreated { key, .. } => self.key = Some(*key),
            Event::WorkerJoined {
                worker,
                home,
                incarnation,
                machine,
                start,
                key,
            } => {
                let restriction = self
                    .workers
                    .remove(worker)
                    .and_then(|before| before.restriction);
                let joined = Worker {
                    home: *home,
                    incarnation: *incarnation,
                    start: *start,
                    key: *key,
                    machine: (**machine).clone(),
                    restriction,
                    is_from_backup: false,
                    is_stopped: false,
                };
                self.workers.insert(worker.clone(), joined);
            }
            Event::WorkerDrained { worker, now } => {
                self.worker(worker)?.restriction = Some(Restriction::Drained { now: *now })
            }
            Event::WorkerQuarantined { worker, reason } => {
                self.worker(worker)?.restriction = Some(Restriction::Quarantined {
                    reason: reason.clone(),
                });
            }
            Event::WorkerUndrained { worker } => self.worker(worker)?.restriction = None,
            Event::WorkerStopped { worker, .. } => self.worker(worker)?.is_stopped = true,
            Event::WorkerForgotten { worker, .. } => drop(self.workers.remove(worker)),
            Event::Checkpoint { .. } => {
                return Err(InconsistentLedger(
                    "a checkpoint stands inside the chain".to_owned(),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn worker(&mut self, name: &WorkerName) -> Result<&mut Worker, InconsistentLedger> {
        self.workers
            .get_mut(name)
            .ok_or_else(|| InconsistentLedger(format!("there is no worker {name}")))
    }
}
