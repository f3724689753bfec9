//! Drives the queue with random inputs. After each, its own counts must hold; at the end, the ledger
//! must keep the promises, replay to the same state, and let the work finish.

use std::collections::{BTreeMap, BTreeSet};

use muster_engine::queue::{Job, State};
use muster_proto::api::{JobState, Retry, UnitState};
use muster_proto::ledger::{Entry, Event, Verdict};
use muster_proto::plan::{When, parse_patch};
use muster_proto::receipt::{GpuError, GpuErrorSource, Metric, Outcome};
use muster_proto::wire::{LiveVram, Rung, Sync};
use muster_proto::{Hash, JobId};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::random_steps::*;
use crate::sim::*;

struct Player {
    sim: Sim,
    sent: Vec<(&'static str, Sync)>,
}

/// Some failures on GPUs come with each kind of sign that the card is to blame.
fn gpu_error(outcome: Outcome, flag: bool, at: usize) -> Option<GpuError> {
    let source = match (outcome, flag, at) {
        (Outcome::Fault, true, _) => GpuErrorSource::Driver,
        (Outcome::Failed, true, _) => GpuErrorSource::HardwareMessage,
        (Outcome::Failed, false, 0) => GpuErrorSource::CudaMessage,
        _ => return None,
    };
    Some(GpuError {
        message: format!("{source:?}"),
        source,
    })
}

impl Player {
    fn job(&self, at: Index) -> JobId {
        JobId(1 + at.index(self.sim.queue.state().pool.jobs.max(1) as usize) as u64)
    }

    fn unit(&self, job: JobId, at: Option<Index>) -> Option<String> {
        let job = self.sim.queue.job(job).ok()?;
        Some(job.unit_name(*at?.get(&job.unit_indexes().collect::<Vec<_>>())))
    }

    fn held(&self, worker: &str, at: Index) -> Option<usize> {
        let count = self.sim.workers[worker].held.len();
        (count > 0).then(|| at.index(count))
    }

    fn send(&mut self, worker: &'static str, request: Sync) {
        self.sent.push((worker, request.clone()));
        self.sim.exchange(worker, request);
    }

    fn end(&mut self, worker: &'static str, at: usize, outcome: Outcome, flag: bool) {
        // `report` takes the first of that name.
        self.sim.workers.get_mut(worker).unwrap().held.swap(0, at);
        let grant = self.sim.workers[worker].held[0].0.clone();
        let request = self.sim.report(worker, &grant.unit, outcome, |receipt| {
            receipt.duration_ms = if grant.spec.ask.cpus > 1 { 500 } else { 1 };
            if flag || at > 0 {
                receipt.metrics.insert("m".to_owned(), Metric(0.1));
            }
            receipt.checkpoint = flag.then(|| Hash::of(grant.unit.as_bytes()));
            if !grant.gpus.is_empty() {
                used(receipt, 9_000, flag);
                receipt.gpu_error = gpu_error(outcome, flag, at);
            }
        });
        self.send(worker, request);
    }

    fn settle_reuse(&mut self, is_found: bool) {
        let searched: Vec<_> = self
            .sim
            .queue
            .awaiting_reuse_search()
            .map(|(job, unit)| job.recipe(unit))
            .collect();
        let settle = |queue: &mut muster_engine::queue::Queue| {
            for recipe in searched.iter() {
                queue.reuse(recipe, is_found.then(|| (1, 1, "j0/x".to_owned())));
            }
            Ok(())
        };
        self.sim.input(settle).unwrap();
    }

    fn return_lease(&mut self, worker: &'static str, at: Index) {
        let returned = self.held(worker, at).map(|at| {
            self.sim
                .workers
                .get_mut(worker)
                .unwrap()
                .held
                .remove(at)
                .0
                .token
        });
        let request = Sync {
            returned: returned.into_iter().collect(),
            ..self.sim.request(worker)
        };
        self.send(worker, request);
    }

    /// Gives a running attempt a new rung, a new GPU reading and a new checkpoint.
    fn report_progress(&mut self, worker: &str, at: Index, value: u8) {
        if let Some(at) = self.held(worker, at) {
            let hold = &mut self.sim.workers.get_mut(worker).unwrap().held[at].1;
            hold.rungs.push(Rung {
                step: 1 << hold.rungs.len(),
                value: Metric(f64::from(value) / 7.0),
            });
            hold.vram = Some(LiveVram {
                peak_mib: 100 * u64::from(value),
                steady: value.is_multiple_of(2),
            });
            hold.checkpoint = Some(Hash::of(&[value]));
        }
    }

    fn add(&mut self, job: Index, block: Block) {
        let job = self.job(job);
        let outlines = self
            .sim
            .queue
            .job(job)
            .map(|job| job.outlines())
            .unwrap_or_default();
        let yaml = format!(
            "units: [{}]",
            entry(
                &block,
                &mut outlines.iter().map(|it| it.cells.is_some()).collect()
            )
        );
        let plan = self.sim.plan(&yaml, Some(job)).unwrap();
        self.sim
            .input(|queue| queue.add(job, plan, None, Default::default()))
            .ok();
    }

    /// Refusals are part of the game: `Sim::input` checks that they change nothing.
    fn take(&mut self, step: Step) {
        match step {
            Step::Submit(blocks, caps) => {
                let mut earlier = Vec::new();
                let entries: Vec<String> = blocks
                    .iter()
                    .map(|block| entry(block, &mut earlier))
                    .collect();
                self.sim
                    .submit(&format!("{caps}\nunits: [{}]", entries.join(", ")));
            }
            Step::Add(job, block) => {
                self.add(job, block);
            }
            Step::Sync(worker) => {
                let request = self.sim.request(worker);
                self.send(worker, request);
            }
            Step::LoseReply(worker) => {
                let request = self.sim.request(worker);
                self.sim.deliver(worker, request).unwrap();
            }
            Step::Repeat(at) if !self.sent.is_empty() => {
                let (worker, request) = at.get(&self.sent).clone();
                self.sim.deliver(worker, request).ok();
            }
            Step::Repeat(_) => {}
            Step::End(worker, at, outcome, flag) => {
                if let Some(at) = self.held(worker, at) {
                    self.end(worker, at, outcome, flag);
                }
            }
            Step::Progress(worker, at, value) => {
                self.report_progress(worker, at, value);
            }
            Step::Return(worker, at) => {
                self.return_lease(worker, at);
            }
            Step::Advance(millis) => self.sim.advance(millis),
            Step::RestartWorker(worker) => self.sim.restart_worker(worker),
            Step::RestartCoordinator => self.sim.restart_coordinator(),
            Step::Cancel(job, unit) => {
                let job = self.job(job);
                let unit = self.unit(job, unit);
                self.sim.input(|queue| queue.cancel(job, unit)).ok();
            }
            Step::Retry(job, unit, how) => {
                let job = self.job(job);
                let unit = self.unit(job, unit);
                let set =
                    (how % 3 == 0).then(|| Box::new(parse_patch(&["cpus=2".to_owned()]).unwrap()));
                let retry = Retry {
                    unit,
                    cancelled: how % 5 == 0,
                    snapshot: (how % 2 == 0).then(|| Hash::of(&[how])),
                    set,
                    ..Retry::default()
                };
                self.sim.input(|queue| queue.retry(job, retry)).ok();
            }
            Step::Hold(job, holds) => {
                let job = self.job(job);
                self.sim
                    .input(|queue| {
                        if holds {
                            queue.hold(job)
                        } else {
                            queue.resume(job)
                        }
                    })
                    .ok();
            }
            Step::Drain(worker, drain) => {
                self.sim.input(|queue| queue.drain(worker, drain)).unwrap()
            }
            Step::Reuse(is_found) => self.settle_reuse(is_found),
        }
    }

    /// With healthy workers, and a person who retries and resumes, everything must get done.
    fn heal(&mut self) {
        let jobs: Vec<JobId> = self.sim.queue.state().jobs.keys().copied().collect();
        for _ in 0..2_000 {
            if jobs
                .iter()
                .all(|&job| self.sim.job_state(job) == JobState::Done)
            {
                return;
            }
            for &job in &jobs {
                self.sim
                    .input(|queue| {
                        queue.retry(
                            job,
                            Retry {
                                cancelled: true,
                                ..Retry::default()
                            },
                        )
                    })
                    .ok();
                self.sim.input(|queue| queue.resume(job)).ok();
            }
            self.settle_reuse(false);
            self.sim.advance(LEASE / 4);
            for worker in WORKERS {
                self.take(Step::Drain(worker, None));
                self.take(Step::Sync(worker));
                for _ in 0..self.sim.workers[worker].held.len() {
                    self.end(worker, 0, Outcome::Succeeded, true);
                }
            }
        }
        panic!(
            "the work does not finish: {:?}",
            jobs.iter()
                .map(|&job| self.sim.queue.status(job))
                .collect::<Vec<_>>()
        );
    }
}

/// Reads the ledger as an outsider would, with the plans and none of the queue's own bookkeeping.
fn check_promises(sim: &Sim) {
    let mut state = State::default();
    let mut done = BTreeSet::new();
    let mut leased = BTreeMap::new();
    let mut blocks = BTreeMap::new();
    for line in &sim.lines {
        let mut entry: Entry = serde_json::from_slice(line).unwrap();
        let job = entry.event.job();
        if let Some(plan) = entry.event.plan_mut() {
            let body = sim.plans[&plan.hash].clone();
            blocks.extend(
                body.units
                    .iter()
                    .map(|block| ((job.unwrap(), block.id.clone()), block.clone())),
            );
            plan.body = Some(body);
        }
        match &entry.event {
            Event::Leased { job, unit, lease } => {
                assert!(
                    !done.contains(&(*job, unit.clone())),
                    "{unit} is leased after it was done"
                );
                assert!(
                    leased.insert((*job, unit.clone()), lease.attempt).is_none(),
                    "{unit} has two leases"
                );
                let (id, cell) = unit.split_once('.').unwrap_or((unit, ""));
                let block = &blocks[&(*job, id.to_owned())];
                let job = &state.jobs[job];
                for name in block
                    .needs
                    .iter()
                    .cloned()
                    .chain(block.each.iter().map(|led| format!("{led}.{cell}")))
                {
                    for found in job
                        .select(&name)
                        .unwrap()
                        .map(|needed| job.unit_state(needed))
                    {
                        let is_over = matches!(found, UnitState::Failed | UnitState::Cancelled)
                            && block.when == When::Finished;
                        assert!(
                            is_over || matches!(found, UnitState::Done | UnitState::Skipped),
                            "{unit} started while {name} was {found}"
                        );
                    }
                }
            }
            Event::Receipt {
                verdict, receipt, ..
            } => {
                let unit = (receipt.job, receipt.unit.clone());
                assert_eq!(
                    leased.remove(&unit),
                    Some(receipt.attempt),
                    "a receipt without its lease"
                );
                assert!(
                    *verdict != Verdict::Done
                        || (receipt.outcome == Outcome::Succeeded && done.insert(unit))
                );
            }
            Event::LeaseExpired { job, unit, .. } | Event::LeaseReturned { job, unit } => {
                assert!(leased.remove(&(*job, unit.clone())).is_some())
            }
            _ => {}
        }
        state.apply(entry.at, &entry.event).unwrap();
    }
    assert!(done.iter().all(|(job, unit)| {
        state.jobs[job].unit_state(state.jobs[job].find(unit).unwrap()) == UnitState::Done
    }));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn random_inputs_keep_the_invariants_and_replay_gives_the_same_state(steps in prop::collection::vec(step(), 1..200)) {
        let mut player = Player { sim: Sim::new([("a", gpus(4, 2)), ("b", gpus(3, 1)), ("c", cpus(2))]), sent: Vec::new() };
        for step in steps { player.take(step); }
        prop_assert!(player.sim.replay() == *player.sim.queue.state());
        for job in player.sim.queue.state().jobs.values() {
            prop_assert!(Job::restore(&job.save().unwrap()).as_ref() == Some(job));
        }
        player.heal();
        prop_assert!(player.sim.replay() == *player.sim.queue.state());
        check_promises(&player.sim);
    }
}
