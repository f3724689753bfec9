//! The coordinator's store, in memory. It holds only what the decider's commits have put there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use muster_engine::decider::{Commit, History, ReplayedJob, StoredPool};
use muster_engine::queue::{Job, PoolRecord, State};
use muster_proto::api::JobStatus;
use muster_proto::ledger::{Entry, Head};
use muster_proto::plan::Plan;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId, Refusal};

#[derive(Default)]
pub struct Disk {
    /// What replaying the whole ledger gives.
    pub replayed: State,
    pub plans: HashMap<Hash, Arc<Plan>>,
    /// The hash of each line.
    chain: Vec<Hash>,
    pool: PoolRecord,
    live_jobs: BTreeSet<JobId>,
    statuses: BTreeMap<JobId, JobStatus>,
    replies: BTreeMap<Hash, Vec<u8>>,
}

impl Disk {
    /// Makes a commit durable. `observe` sees each event, with the state before it.
    pub fn write(&mut self, commit: &Commit, mut observe: impl FnMut(&Entry, &State)) {
        for (hash, bytes) in &commit.blobs {
            self.plans
                .insert(*hash, Arc::new(Plan::decode(bytes).unwrap()));
        }
        for line in &commit.lines {
            let mut entry: Entry = serde_json::from_slice(&line.bytes).unwrap();
            let head = self.head();
            assert!(
                entry.seq == head.seq + 1 && entry.prev == head.hash,
                "promise 7: the chain is broken"
            );
            if let Some(plan) = entry.event.plan_mut() {
                plan.body = Some(self.plans[&plan.hash].clone());
            }
            observe(&entry, &self.replayed);
            self.replayed.apply(entry.at, &entry.event).unwrap();
            self.chain.push(Hash::of(&line.bytes));
        }
        if let Some(change) = &commit.pool {
            let mut workers = std::mem::take(&mut self.pool.workers);
            for (name, worker) in change.workers.clone() {
                match worker {
                    Some(worker) => workers.insert(name, worker),
                    None => workers.remove(&name),
                };
            }
            self.pool = change.rest.clone();
            self.pool.workers = workers;
        }
        for row in &commit.jobs {
            let id = row.status.job;
            self.statuses.insert(id, row.status.clone());
            if row.is_live {
                self.live_jobs.insert(id);
            } else {
                self.live_jobs.remove(&id);
            }
        }
        self.replies.extend(commit.replies.clone());
    }

    /// Checks that the tables beside the ledger say what the ledger says.
    pub fn assert_tables_are_right(&self) {
        assert!(
            self.pool == self.replayed.pool,
            "promise 1: the pool's stored record is out of date"
        );
        for job in self.replayed.jobs.values() {
            let is_listed = self.live_jobs.contains(&job.id);
            assert_eq!(
                is_listed,
                job.is_live(),
                "promise 1: {} is listed wrongly",
                job.id
            );
            let stored = &self.statuses[&job.id];
            assert!(
                is_listed || stored.state == job.state(),
                "promise 1: {} has a stale status",
                job.id
            );
        }
    }

    fn head(&self) -> Head {
        let seq = self.chain.len() as u64;
        self.chain
            .last()
            .map_or(Head::EMPTY, |&hash| Head { seq, hash })
    }
}

impl History for Disk {
    /// No multi-node unit of the simulation has a list of files that is stored by itself.
    fn blob(&self, hash: muster_proto::Hash, _: usize) -> Result<Vec<u8>, Refusal> {
        Err(Refusal::unavailable(
            format!("{hash} is not stored"),
            "store it",
        ))
    }

    fn reopen(&self) -> Result<(), Refusal> {
        Ok(())
    }

    fn pool(&self) -> Result<StoredPool, Refusal> {
        Ok(StoredPool {
            head: self.head(),
            record: self.pool.clone(),
            live_jobs: self.live_jobs.iter().copied().collect(),
            secret_names: BTreeSet::new(),
        })
    }

    fn job(&self, id: JobId) -> Result<Option<ReplayedJob>, Refusal> {
        let job = self.replayed.jobs.get(&id);
        Ok(job.map(|job| ReplayedJob {
            job: read_back(job),
            events: 0,
        }))
    }

    fn status(&self, id: JobId) -> Result<Option<JobStatus>, Refusal> {
        Ok(self.statuses.get(&id).cloned())
    }

    fn shell(&self, _: JobId) -> Result<Option<ShellEnv>, Refusal> {
        Ok(None)
    }

    fn reply(&self, key: Hash) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(self.replies.get(&key).cloned())
    }

    fn contains(&self, head: Head) -> Result<bool, Refusal> {
        let has = self.chain.get(head.seq as usize - 1) == Some(&head.hash);
        assert!(
            has,
            "promises 1 and 7: event {} was acknowledged, and the ledger lacks it",
            head.seq
        );
        Ok(true)
    }
}

/// Returns a live job as a start reads it: from its saved form, if it has one.
fn read_back(job: &Job) -> Job {
    let saved = if job.is_live() { job.save() } else { None };
    let Some(bytes) = saved else {
        return job.clone();
    };
    let read = Job::restore(&bytes).unwrap();
    assert!(read == *job, "promise 1: {} is not saved as it is", job.id);
    read
}
