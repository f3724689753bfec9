//! The test harness for the queue: a queue, its ledger and well-behaved simulated workers. Every step checks the
//! queue's consistency.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_engine::queue::{Now, Queue, State};
use muster_proto::api::{JobState, UnitState};
use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::{Entry, Head};
use muster_proto::machine::{Gpu, HostCard, Machine};
use muster_proto::plan::{self, Options, Plan, document};
use muster_proto::receipt::{GpuUse, Outcome, Receipt};
use muster_proto::wire::{GpuStatus, Grant, LeaseRenewal, Report, Sync, SyncReply};
use muster_proto::{Hash, JobId, Refusal, Timestamp, files::to_json};

pub const LEASE: u64 = 30_000;
pub const J1: JobId = JobId(1);
pub const J2: JobId = JobId(2);

pub struct Worker {
    pub machine: Machine,
    pub incarnation: u64,
    pub seq: u64,
    pub held: Vec<(Grant, LeaseRenewal)>,
    pub outside_mib: BTreeMap<String, u64>,
    pub gpu_status: BTreeMap<String, GpuStatus>,
}

pub struct Sim {
    pub queue: Queue,
    pub workers: BTreeMap<String, Worker>,
    pub lines: Vec<Vec<u8>>,
    pub clock: u64,
    head: Head,
    pub plans: BTreeMap<Hash, Arc<Plan>>,
    /// The stored lists of files.
    pub trees: BTreeMap<Hash, Vec<u8>>,
}

pub fn cpus(slots: u32) -> Machine {
    Machine {
        slots,
        memory_mib: 64 << 10,
        ..Machine::default()
    }
}

/// With cards of 80 GiB, called GPU-0, GPU-1, ….
pub fn gpus(slots: u32, cards: usize) -> Machine {
    let card = |at| Gpu {
        uuid: format!("GPU-{at}"),
        name: "NVIDIA H100".to_owned(),
        memory_mib: 80 << 10,
    };
    let host_card = |at| HostCard {
        uuid: Some(card(at).uuid),
        ..HostCard::default()
    };
    Machine {
        gpus: (0..cards).map(card).collect(),
        host_cards: (0..cards).map(host_card).collect(),
        ..cpus(slots)
    }
}

pub fn now(clock: u64) -> Now {
    Now {
        wall: Timestamp::from_millisecond(1_800_000_000_000 + clock as i64).unwrap(),
        lease_clock: clock,
    }
}

pub fn receipt(worker: &str, grant: &Grant, outcome: Outcome) -> Receipt {
    let blank = Receipt::blank(
        grant.job,
        grant.unit.clone(),
        grant.attempt,
        worker.parse().unwrap(),
        now(0).wall,
    );
    let exit_code = Some(i32::from(outcome != Outcome::Succeeded));
    Receipt {
        outcome,
        exit_code,
        duration_ms: 1_000,
        snapshot: grant.snapshot,
        ..blank
    }
}

pub fn used(receipt: &mut Receipt, peak_mib: u64, shared: bool) {
    let uuid = "GPU-0".to_owned();
    let model = "NVIDIA H100".to_owned();
    receipt.gpus = vec![GpuUse {
        uuid,
        model,
        driver: None,
        peak_vram_mib: Some(peak_mib),
        utilisation: None,
        energy_joules: None,
        shared,
    }];
}

impl Sim {
    pub fn new(workers: impl IntoIterator<Item = (&'static str, Machine)>) -> Sim {
        let mut queue = Queue::new(State::default(), LEASE, now(0), [7; 32]);
        queue.create(PoolKey([1; 32]));
        let mut sim = Sim {
            queue,
            workers: BTreeMap::new(),
            lines: Vec::new(),
            clock: 0,
            head: Head::EMPTY,
            plans: BTreeMap::new(),
            trees: BTreeMap::new(),
        };
        for (name, machine) in workers {
            sim.workers.insert(
                name.to_owned(),
                Worker {
                    machine,
                    incarnation: 1,
                    seq: 0,
                    held: Vec::new(),
                    outside_mib: BTreeMap::new(),
                    gpu_status: BTreeMap::new(),
                },
            );
            sim.sync(name);
        }
        sim
    }

    /// Runs one input, and commits its events. A refusal must have none.
    pub fn input<T>(
        &mut self,
        input: impl FnOnce(&mut Queue) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let answer = input(self.queue.at(now(self.clock)));
        let events = self.queue.take_events();
        for (hash, bytes) in self.queue.take_blobs() {
            if muster_proto::files::Tree::decode(&bytes).is_ok() {
                self.trees.insert(hash, bytes);
            } else {
                self.plans
                    .insert(hash, Arc::new(Plan::decode(&bytes).unwrap()));
            }
        }
        assert!(
            answer.is_ok() || events.is_empty(),
            "a refusal left events: {events:?}"
        );
        self.lines.extend(
            events
                .iter()
                .map(|(at, event)| self.head.append(*at, event)),
        );
        self.queue.check_consistency().unwrap();
        answer
    }

    pub fn plan(&mut self, yaml: &str, job: Option<JobId>) -> Option<(Hash, Arc<Plan>)> {
        let existing = job
            .and_then(|job| self.queue.job(job).ok())
            .map(|job| job.outlines())
            .unwrap_or_default();
        let options = Options {
            default_name: "test".to_owned(),
            existing,
            ..Options::default()
        };
        let loaded = plan::resolve(&document::parse(yaml.as_bytes(), false).unwrap(), &options);
        let plan = Arc::new(
            if job.is_some() {
                loaded.ok()?
            } else {
                loaded.unwrap()
            }
            .plan,
        );
        let hash = Hash::of(&to_json(&plan));
        self.plans
            .insert(hash, Arc::new(Plan::decode(&to_json(&plan)).unwrap()));
        Some((hash, plan))
    }

    /// Returns the notes of the submission.
    pub fn submit(&mut self, yaml: &str) -> Vec<String> {
        let plan = self.plan(yaml, None).unwrap();
        self.input(|queue| queue.submit(plan, Some(Hash::of(b"first")), Default::default()))
            .unwrap()
            .notes
    }

    /// The worker's next request, naming all that it holds.
    pub fn request(&mut self, name: &str) -> Sync {
        let worker = self.workers.get_mut(name).unwrap();
        worker.seq += 1;
        Sync {
            machine: Some(worker.machine.clone()),
            holds: worker.held.iter().map(|(_, hold)| hold.clone()).collect(),
            outside_mib: worker.outside_mib.clone(),
            gpu_status: worker.gpu_status.clone(),
            ..Sync::new(
                PoolKey([1; 32]),
                (HomeId([name.as_bytes()[0]; 8]), worker.incarnation),
                worker.seq,
            )
        }
    }

    /// Delivers a request, but not its reply.
    pub fn deliver(&mut self, name: &str, request: Sync) -> Result<SyncReply, Refusal> {
        let trees = self.trees.clone();
        let read = |hash, _| trees.get(&hash).cloned();
        self.input(|queue| queue.sync_with_blobs(&name.parse().unwrap(), request, &read))
    }

    pub fn exchange(&mut self, name: &str, request: Sync) -> SyncReply {
        let reply = self.deliver(name, request).unwrap();
        let held = &mut self.workers.get_mut(name).unwrap().held;
        held.extend(
            reply
                .grants
                .iter()
                .map(|grant| (grant.clone(), LeaseRenewal::new(grant.token))),
        );
        reply
    }

    pub fn sync(&mut self, name: &str) -> SyncReply {
        let request = self.request(name);
        self.exchange(name, request)
    }

    /// Syncs, and returns the units that were newly granted.
    pub fn claim(&mut self, name: &str) -> Vec<String> {
        units(&self.sync(name))
    }

    pub fn hold_mut(&mut self, name: &str, unit: &str) -> &mut LeaseRenewal {
        &mut self
            .workers
            .get_mut(name)
            .unwrap()
            .held
            .iter_mut()
            .find(|(grant, _)| grant.unit == unit)
            .unwrap()
            .1
    }

    /// The worker's request that ends its attempt of `unit`.
    pub fn report(
        &mut self,
        name: &str,
        unit: &str,
        outcome: Outcome,
        edit: impl FnOnce(&mut Receipt),
    ) -> Sync {
        let held = &mut self.workers.get_mut(name).unwrap().held;
        let at = held
            .iter()
            .position(|(grant, _)| grant.unit == unit)
            .unwrap_or_else(|| panic!("{name} does not hold {unit}"));
        let (grant, hold) = held.remove(at);
        let mut receipt = Box::new(receipt(name, &grant, outcome));
        edit(&mut receipt);
        Sync {
            reports: vec![Report {
                rungs: hold.rungs,
                review: hold.review,
                ..Report::new(grant.token, *receipt)
            }],
            ..self.request(name)
        }
    }

    pub fn end_with(
        &mut self,
        name: &str,
        unit: &str,
        outcome: Outcome,
        edit: impl FnOnce(&mut Receipt),
    ) -> SyncReply {
        let request = self.report(name, unit, outcome, edit);
        self.exchange(name, request)
    }

    /// Ends an attempt, and returns the units that the reply granted.
    pub fn end(&mut self, name: &str, unit: &str, outcome: Outcome) -> Vec<String> {
        units(&self.end_with(name, unit, outcome, |_| {}))
    }

    pub fn finish(&mut self, name: &str, unit: &str) -> Vec<String> {
        self.end(name, unit, Outcome::Succeeded)
    }

    pub fn holds(&self, name: &str) -> Vec<String> {
        self.workers[name]
            .held
            .iter()
            .map(|(grant, _)| grant.unit.clone())
            .collect()
    }

    pub fn advance(&mut self, millis: u64) {
        self.clock += millis;
        self.input(|queue| {
            queue.tick();
            Ok(())
        })
        .unwrap();
    }

    pub fn restart_worker(&mut self, name: &str) {
        let worker = self.workers.get_mut(name).unwrap();
        worker.incarnation += 1;
        worker.seq = 0;
        worker.held.clear();
    }

    /// The state that the ledger's lines and the plans give.
    pub fn replay(&self) -> State {
        let mut state = State::default();
        for line in &self.lines {
            let mut entry: Entry = serde_json::from_slice(line).unwrap();
            if let Some(plan) = entry.event.plan_mut() {
                plan.body = Some(self.plans[&plan.hash].clone());
            }
            state.apply(entry.at, &entry.event).unwrap();
        }
        state
    }

    pub fn restart_coordinator(&mut self) {
        self.queue = Queue::new(
            self.replay(),
            LEASE,
            now(self.clock),
            Hash::of(&to_json(&(self.head, self.clock))).0,
        );
    }

    pub fn state(&self, unit: &str) -> UnitState {
        let job = self.queue.job(J1).unwrap();
        job.unit_state(job.find(unit).unwrap())
    }

    pub fn job_state(&self, job: JobId) -> JobState {
        self.queue.job(job).unwrap().state()
    }

    #[track_caller]
    pub fn assert_why(&self, job: JobId, unit: &str, words: &str) {
        let why = self.queue.why(job, unit).unwrap().reasons.join("\n");
        assert!(why.contains(words), "`{words}` is not in:\n{why}");
    }
}

pub fn units(reply: &SyncReply) -> Vec<String> {
    reply
        .grants
        .iter()
        .map(|grant| grant.unit.clone())
        .collect()
}

pub const NOTHING: [&str; 0] = [];
