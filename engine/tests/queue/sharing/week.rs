//! A week of a lab, on a virtual clock: eight people who always have work share 16 GPUs on four workers.
//!
//! One of them floods the queue with jobs, and the others have one sweep each. docs/benchmarks.md has the figures, which
//! `--nocapture` prints. Leases outlast the week here, so that workers need send no heartbeats.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::plan::{self, Options, Plan, document};
use muster_proto::receipt::Outcome;
use muster_proto::wire::{Grant, LeaseRenewal, Report, Sync};
use muster_proto::{Hash, WorkerName, limits};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;

use super::*;

const WEEK: u64 = 7 * 24 * HOUR;
const WORKERS: usize = 4;
const CARDS: usize = 4;
/// The time from a change to the coordinator's next tick, at its longest.
const TICK: u64 = 500;
const FLOODER: &str = "flood";
/// The jobs that the flooder keeps in the queue.
const FLOOD_JOBS: usize = 50;
/// Each person, with the GPUs of their units and the mean minutes that those take.
const PEOPLE: [(&str, u32, u64); 8] = [
    (FLOODER, 1, 60),
    ("ada", 1, 20),
    ("bob", 1, 45),
    ("cy", 1, 90),
    ("di", 1, 120),
    ("ed", 1, 240),
    ("flo", 1, 480),
    ("gil", 2, 120),
];

fn plan_of(fields: &str) -> (Hash, Arc<Plan>) {
    let text = format!("units: [{{id: a, run: x, {fields}}}]");
    let options = Options {
        default_name: "week".to_owned(),
        ..Options::default()
    };
    let document = document::parse(text.as_bytes(), false).unwrap();
    let plan = plan::resolve(&document, &options).unwrap().plan;
    (Hash::of(text.as_bytes()), Arc::new(plan))
}

struct Attempt {
    grant: Grant,
    worker: usize,
    /// When its work would be done.
    done_at: u64,
    /// When it ends if it was told to stop. It takes all its grace period.
    stops_at: Option<u64>,
}

impl Attempt {
    fn end(&self) -> u64 {
        self.done_at.min(self.stops_at.unwrap_or(u64::MAX))
    }
}

struct Lab {
    queue: Queue,
    rng: ChaCha20Rng,
    clock: u64,
    requests: u64,
    attempts: Vec<Attempt>,
    /// The work that each pre-empted unit has left after its checkpoint.
    left_ms: BTreeMap<(JobId, String), u64>,
    gpu_ms: BTreeMap<String, u64>,
    /// When each newcomer's job was submitted, until it starts.
    newcomers: BTreeMap<JobId, u64>,
    newcomers_waits: Vec<u64>,
    preemptions: BTreeMap<(JobId, String), u32>,
    finished: u32,
}

impl Lab {
    fn new(seed: u64) -> Lab {
        let mut queue = Queue::new(State::default(), 2 * WEEK, now(0), [7; 32]);
        queue.create(PoolKey([1; 32]));
        Lab {
            queue,
            rng: ChaCha20Rng::seed_from_u64(seed),
            clock: 0,
            requests: 0,
            attempts: Vec::new(),
            left_ms: BTreeMap::new(),
            gpu_ms: BTreeMap::new(),
            newcomers: BTreeMap::new(),
            newcomers_waits: Vec::new(),
            preemptions: BTreeMap::new(),
            finished: 0,
        }
    }

    fn submit(&mut self, owner: &str, plan: (Hash, Arc<Plan>)) -> JobId {
        self.queue.submit(plan, None, origin(owner)).unwrap().job
    }

    fn owner(&self, job: JobId) -> String {
        self.queue.job(job).unwrap().owner.clone()
    }

    /// Has a worker report the attempts that have ended, and take what it is given.
    fn sync(&mut self, worker: usize) {
        let name: WorkerName = format!("w{worker}").parse().unwrap();
        self.requests += 1;
        let mut request = Sync::new(
            PoolKey([1; 32]),
            (HomeId([worker as u8; 8]), 1),
            self.requests,
        );
        request.machine = Some(gpus(32, CARDS));
        let clock = self.clock;
        for attempt in self
            .attempts
            .extract_if(.., |it| it.worker == worker && it.end() <= clock)
        {
            let Attempt { grant, done_at, .. } = attempt;
            let outcome = if done_at <= clock {
                self.finished += 1;
                Outcome::Succeeded
            } else {
                let unit = (grant.job, grant.unit.clone());
                self.left_ms
                    .insert(unit.clone(), done_at - clock + limits::GRACE_MS);
                *self.preemptions.entry(unit).or_default() += 1;
                Outcome::HandedBack
            };
            request.reports.push(Report::new(
                grant.token,
                receipt(name.as_str(), &grant, outcome),
            ));
        }
        let held = self.attempts.iter().filter(|it| it.worker == worker);
        request.holds = held.map(|it| LeaseRenewal::new(it.grant.token)).collect();
        let reply = self.queue.sync(&name, request).unwrap();
        for attempt in &mut self.attempts {
            if reply
                .stop
                .iter()
                .any(|(token, _)| *token == attempt.grant.token)
            {
                attempt.stops_at.get_or_insert(clock + limits::GRACE_MS);
            }
        }
        for grant in reply.grants {
            self.start(grant, worker);
        }
    }

    fn start(&mut self, grant: Grant, worker: usize) {
        if let Some(submitted) = self.newcomers.remove(&grant.job) {
            self.newcomers_waits.push(self.clock - submitted);
        }
        let owner = self.owner(grant.job);
        let person = PEOPLE.iter().find(|(name, ..)| *name == owner);
        let mean_ms = person.map_or(30, |(_, _, minutes)| *minutes) * MINUTE;
        let left_ms = self.left_ms.remove(&(grant.job, grant.unit.clone()));
        let work_ms =
            left_ms.unwrap_or_else(|| self.rng.random_range(mean_ms / 2..mean_ms * 3 / 2));
        self.attempts.push(Attempt {
            grant,
            worker,
            done_at: self.clock + work_ms,
            stops_at: None,
        });
    }

    fn go_to(&mut self, clock: u64) {
        for attempt in &self.attempts {
            let owner = self.owner(attempt.grant.job);
            *self.gpu_ms.entry(owner).or_default() +=
                attempt.grant.gpus.len() as u64 * (clock - self.clock);
        }
        self.clock = clock;
        self.queue.at(now(clock));
    }

    /// Has the workers sync that have something to report, or that the coordinator calls.
    fn settle(&mut self) {
        let mut called = self.queue.workers_to_wake();
        called.extend(
            self.queue
                .offers()
                .into_iter()
                .flat_map(|offer| offer.invited),
        );
        for worker in 0..WORKERS {
            let has_ended = |it: &Attempt| it.worker == worker && it.end() <= self.clock;
            if self.attempts.iter().any(has_ended)
                || called.iter().any(|it| it.as_str() == format!("w{worker}"))
            {
                self.sync(worker);
            }
        }
        self.queue.take_events();
    }

    /// Plays the week. Every six hours, somebody who has never used the pool submits one unit.
    fn play(&mut self, preemptible: bool) {
        let flood = plan_of(&format!("gpus: 1, preemptible: {preemptible}"));
        let mut flood_jobs =
            Vec::from_iter((0..FLOOD_JOBS).map(|_| self.submit(FLOODER, flood.clone())));
        // The flooder has the whole pool before anybody else comes.
        (0..WORKERS).for_each(|worker| self.sync(worker));
        for (name, gpus, _) in &PEOPLE[1..] {
            let fields =
                format!("matrix: {{n: range(2000)}}, gpus: {gpus}, preemptible: {preemptible}");
            self.submit(name, plan_of(&fields));
        }
        let mut next_tick = Some(TICK);
        let mut next_newcomer = 6 * HOUR;
        while self.clock < WEEK {
            let ends = self.attempts.iter().map(Attempt::end);
            self.go_to(ends.chain(next_tick).fold(next_newcomer, u64::min));
            if next_tick == Some(self.clock) {
                self.queue.tick();
                next_tick = None;
            } else {
                next_tick.get_or_insert(self.clock + TICK);
            }
            if self.clock == next_newcomer && self.clock < WEEK {
                let job = self.submit(&format!("new{}", self.clock / HOUR), plan_of("gpus: 1"));
                self.newcomers.insert(job, self.clock);
                next_newcomer += 6 * HOUR;
            }
            self.settle();
            for job in &mut flood_jobs {
                if !self.queue.job(*job).unwrap().is_live() {
                    self.queue.unload(*job);
                    *job = self.submit(FLOODER, flood.clone());
                }
            }
        }
        self.queue.check_consistency().unwrap();
    }
}

/// Plays the week with the seed 0, or with as many as `WEEKS` says, and checks each.
fn play_weeks(preemptible: bool) {
    let weeks = std::env::var("WEEKS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..weeks {
        let mut lab = Lab::new(seed);
        lab.play(preemptible);
        let hours = PEOPLE.map(|(name, ..)| lab.gpu_ms[name] as f64 / HOUR as f64);
        let least = hours.into_iter().fold(f64::MAX, f64::min);
        let spread = hours.into_iter().fold(0.0, f64::max) / least - 1.0;
        // Work waits all week.
        let busy =
            lab.gpu_ms.values().sum::<u64>() as f64 / (WEEK * (WORKERS * CARDS) as u64) as f64;
        let longest_wait = lab.newcomers_waits.iter().copied().max().unwrap();
        let preemptions: u32 = lab.preemptions.values().sum();
        let most = lab.preemptions.values().copied().max().unwrap_or(0);
        println!(
            "preemptible {preemptible}, seed {seed}: GPU hours {hours:.0?}, spread {:.1}%, busy {:.1}%, a newcomer's longest wait {:.1} s, {} units done, {preemptions} pre-emptions, at most {most} of one unit",
            100.0 * spread,
            100.0 * busy,
            longest_wait as f64 / 1e3,
            lab.finished
        );
        assert!(spread < 0.1 && busy > 0.95);
        assert_eq!(lab.newcomers_waits.len(), 27);
        if preemptible {
            assert!(longest_wait <= limits::GRACE_MS + 5_000);
            assert!(preemptions < lab.finished / 4, "units thrash");
        } else {
            assert_eq!(preemptions, 0);
        }
    }
}

#[test]
fn in_a_week_people_get_equal_gpu_hours_and_the_gpus_stay_busy() {
    play_weeks(false);
}

#[test]
fn in_a_week_of_preemptible_work_newcomers_also_start_at_once() {
    play_weeks(true);
}

#[test]
#[ignore = "it only measures, for docs/benchmarks.md"]
fn the_cost_of_ten_thousand_waiting_jobs() {
    let mut lab = Lab::new(0);
    let plan = plan_of("gpus: 1, preemptible: true, timeout: 1h");
    for number in 0..10_000 {
        lab.submit(PEOPLE[number % PEOPLE.len()].0, plan.clone());
    }
    (0..WORKERS).for_each(|worker| lab.sync(worker));
    assert_eq!(lab.attempts.len(), WORKERS * CARDS);
    let mut measure = |what: &str, action: fn(&mut Lab)| {
        let time = |_| {
            let started = Instant::now();
            action(&mut lab);
            started.elapsed()
        };
        println!("{what}: {:?}", (0..20).map(time).min().unwrap());
    };
    measure("a heartbeat", |lab| lab.sync(0));
    measure("a receipt and a grant", |lab| {
        lab.attempts[0].done_at = 0;
        lab.sync(lab.attempts[0].worker);
    });
    measure("a tick", |lab| lab.queue.tick());
    measure("why", |lab| drop(lab.queue.why(JobId(9_999), "a")));
}
