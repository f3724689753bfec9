//! The real queue on a simulated disk. As the decider does, it commits a batch of inputs before it answers any.

use std::collections::HashMap;
use std::sync::Arc;

use muster_engine::driver;
use muster_engine::queue::{Job, JobUpdate, LeaseClock, Queue, State};
use muster_proto::ids::PoolKey;
use muster_proto::ledger::{Entry, Event, Head};
use muster_proto::plan::Plan;
use muster_proto::wire::{Confirmation, LeaseRenewal, Stop, Sync, SyncReply};
use muster_proto::{Hash, JobId, Refusal, WorkerName};
use rand::RngExt;

use crate::Sabotage;
use crate::world::{LEASE, Shared};

pub const KEY: PoolKey = PoolKey([1; 32]);

#[derive(Default)]
pub struct Disk {
    /// The hash of each line.
    chain: Vec<Hash>,
    pub plans: HashMap<Hash, Arc<Plan>>,
}

impl Disk {
    pub fn head(&self) -> Head {
        self.chain.last().map_or(Head::EMPTY, |&hash| Head {
            seq: self.chain.len() as u64,
            hash,
        })
    }

    pub fn assert_has(&self, head: Head) {
        let has = self.chain.get(head.seq as usize - 1) == Some(&head.hash);
        assert!(
            has,
            "promises 1 and 7: event {} was acknowledged, and the ledger lacks it",
            head.seq
        );
    }
}

pub struct Coordinator {
    pub queue: Queue,
    clock: LeaseClock,
}

/// As a start reads it: from its saved form, if it has one.
fn read_back(job: &Job) -> Job {
    let read = job
        .save()
        .map_or_else(|| job.clone(), |bytes| Job::restore(&bytes).unwrap());
    assert!(read == *job, "promise 1: {} is not saved as it is", job.id);
    read
}

impl Coordinator {
    pub fn start(shared: &mut Shared) -> Coordinator {
        let State { seq, pool, jobs } = &shared.judge.state;
        let clock = LeaseClock::default();
        let jobs = jobs
            .values()
            .filter(|job| job.is_live())
            .map(|job| (job.id, read_back(job)))
            .collect();
        let state = State {
            seq: *seq,
            pool: pool.clone(),
            jobs,
        };
        let mut queue = Queue::new(state, LEASE, clock.now(shared.wall()), shared.rng.random());
        queue.is_unfenced = shared.sabotage == Some(Sabotage::NoFencing);
        queue.never_reinstates = shared.sabotage == Some(Sabotage::NoReinstating);
        if queue.state().seq == 0 {
            queue.create(KEY);
        }
        Coordinator { queue, clock }
    }

    pub fn begin_batch(&mut self, shared: &Shared) {
        self.queue.at(self.clock.now(shared.wall()));
    }

    pub fn record_ping(&mut self, shared: &Shared) {
        self.clock
            .record_ping(&mut self.queue, shared.instant(), shared.wall());
    }

    pub fn load(&mut self, id: JobId, shared: &Shared) -> Result<&Job, Refusal> {
        if let Some(job) = shared
            .judge
            .state
            .jobs
            .get(&id)
            .filter(|_| self.queue.job(id).is_err())
        {
            self.queue.load(job.clone());
        }
        self.queue.job(id)
    }

    pub fn sync(
        &mut self,
        worker: &WorkerName,
        mut sync: Sync,
        shared: &mut Shared,
    ) -> Result<SyncReply, Refusal> {
        sync.head
            .into_iter()
            .for_each(|head| shared.disk.assert_has(head));
        sync.reports
            .iter()
            .for_each(|report| _ = self.load(report.receipt.job, shared));
        let is_incomplete =
            |it: &mut muster_proto::wire::Report| shared.judge.incomplete.contains(&it.token);
        let unready: Vec<_> = sync
            .reports
            .extract_if(.., is_incomplete)
            .map(|it| LeaseRenewal::of_report(&it))
            .collect();
        sync.holds.extend(unready.iter().cloned());
        sync.holds
            .iter()
            .filter_map(|hold| hold.progress)
            .for_each(|progress| _ = self.load(progress.job, shared));
        let named: Vec<_> = sync.holds.iter().map(|hold| hold.token).collect();
        let mut reply = self.queue.sync(worker, sync)?;
        named
            .into_iter()
            .for_each(|token| shared.judge.renew(token, shared.now));
        for LeaseRenewal { token, .. } in unready {
            let is_lost = reply.stop.contains(&(token, Stop::ClaimLost));
            reply.confirmed.push((
                token,
                if is_lost {
                    Confirmation::ClaimLost
                } else {
                    Confirmation::Missing(Vec::new())
                },
            ));
        }
        Ok(reply)
    }

    /// The next move of each study and campaign that is due, with the state from which it was worked out.
    pub fn think(
        &self,
        is_free: impl Fn(JobId) -> bool,
        shared: &mut Shared,
    ) -> Vec<(JobId, Hash, JobUpdate)> {
        let wall = shared.wall();
        let next = |job: &Job| {
            (
                job.id,
                job.steering.as_ref().unwrap().state,
                driver::next_move(job, &mut shared.store, wall)
                    .unwrap()
                    .unwrap(),
            )
        };
        self.queue
            .due()
            .filter(|job| is_free(job.id))
            .map(next)
            .collect()
    }

    /// Returns whether there was anything to write.
    pub fn commit(&mut self, is_durable: bool, shared: &mut Shared) -> bool {
        let events = self.queue.take_events();
        let mut head = shared.disk.head();
        if events.is_empty() || !is_durable {
            return !events.is_empty();
        }
        self.queue.check_consistency().unwrap();
        let plans = self.queue.take_blobs().into_iter();
        shared
            .disk
            .plans
            .extend(plans.map(|(hash, bytes)| (hash, Arc::new(Plan::decode(&bytes).unwrap()))));
        for (at, event) in &events {
            let line = head.append(*at, event);
            shared.tell(|| format!("{:.220}", String::from_utf8_lossy(&line)));
            let mut entry: Entry = serde_json::from_slice(&line).unwrap();
            entry
                .event
                .plan_mut()
                .into_iter()
                .for_each(|plan| plan.body = Some(shared.disk.plans[&plan.hash].clone()));
            if let Event::Receipt { receipt, .. } = &entry.event {
                shared.store.receipts.insert(entry.seq, (**receipt).clone());
            }
            shared.disk.chain.push(head.hash);
            shared.judge.event(entry, shared.now);
        }
        if shared.rng.random_ratio(1, 8) {
            self.assert_is_as_replayed(&shared.judge.state);
            shared
                .judge
                .state
                .jobs
                .keys()
                .for_each(|&id| _ = self.queue.unload(id));
        }
        true
    }

    pub fn assert_is_as_replayed(&self, replayed: &State) {
        let own = self.queue.state();
        let is_same =
            own.pool == replayed.pool && own.jobs.iter().all(|(id, job)| *job == replayed.jobs[id]);
        assert!(
            is_same,
            "promise 1: the ledger does not replay to the queue's state"
        );
    }
}
