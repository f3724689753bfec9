//! How people share a pool: fair shares, quotas, and what `why` says of them.

mod preemption;
mod week;

use muster_engine::queue::{Origin, Queue, State};
use muster_proto::api::Retry;
use muster_proto::plan::parse_patch;
use muster_proto::quota::Quota;
use muster_proto::{Code, JobId, Refusal};

use crate::sim::*;

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
const J3: JobId = JobId(3);

fn origin(owner: &str) -> Origin {
    Origin {
        owner: Some(owner.to_owned()),
        ..Origin::default()
    }
}

fn gpu_quota(gpus: u32) -> Quota {
    Quota {
        gpus: Some(gpus),
        ..Quota::default()
    }
}

fn priority_quota(most: i32) -> Quota {
    Quota {
        max_priority: Some(most),
        ..Quota::default()
    }
}

impl Sim {
    /// Submits one unit or matrix with these fields.
    fn try_as(&mut self, owner: &str, fields: &str) -> Result<(), Refusal> {
        let plan = self
            .plan(&format!("units: [{{run: x, {fields}}}]"), None)
            .unwrap();
        self.input(|queue| queue.submit(plan, None, origin(owner)))
            .map(drop)
    }

    /// Submits a matrix that is named after its owner.
    fn sweep(&mut self, owner: &str, cells: u32, fields: &str) {
        self.try_as(
            owner,
            &format!("id: {owner}, matrix: {{n: range({cells})}}, {fields}"),
        )
        .unwrap();
    }

    fn quota(&mut self, owner: Option<&str>, quota: Quota) -> Vec<String> {
        let owner = owner.map(str::to_owned);
        self.input(|queue| queue.set_quota(owner, quota))
            .unwrap()
            .notes
    }

    /// Lets time pass in which the workers keep their leases, and then ticks.
    fn pass(&mut self, millis: u64) {
        self.clock += millis;
        for worker in Vec::from_iter(self.workers.keys().cloned()) {
            self.sync(&worker);
        }
        self.advance(0);
    }

    fn held_by(&self, owner: &str) -> usize {
        let held = self.workers.values().flat_map(|worker| &worker.held);
        held.filter(|(grant, _)| grant.unit.starts_with(owner))
            .count()
    }

    fn recent_hours(&self, owner: &str) -> f64 {
        let mut rows = self.queue.quotas().into_iter();
        let row = rows.find(|row| row.owner.as_deref() == Some(owner));
        row.unwrap().recent_gpu_hours.unwrap()
    }

    fn set(&mut self, job: JobId, unit: &str, pair: &str) -> Result<(), Refusal> {
        let retry = Retry {
            unit: Some(unit.to_owned()),
            set: Some(Box::new(parse_patch(&[pair.to_owned()]).unwrap())),
            ..Retry::default()
        };
        self.input(|queue| queue.retry(job, retry)).map(drop)
    }
}

#[test]
fn a_person_with_one_job_gets_as_much_as_a_person_with_eight() {
    for (machine, ask) in [(gpus(32, 8), "gpus: 1"), (cpus(8), "cpus: 1")] {
        let mut sim = Sim::new([("w1", machine)]);
        for _ in 0..8 {
            sim.sweep("ada", 20, ask);
        }
        sim.sweep("bob", 20, ask);
        let grants = sim.sync("w1").grants;
        assert_eq!((sim.held_by("ada"), sim.held_by("bob")), (4, 4), "{ask}");
        let jobs = std::collections::BTreeSet::from_iter(grants.iter().map(|grant| grant.job));
        assert_eq!(jobs.len(), 5, "a person's jobs take turns");
    }
}

#[test]
fn people_take_turns_on_a_single_slot() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.sweep("ada", 5, "cpus: 1");
    sim.sweep("ada", 5, "cpus: 1");
    sim.sweep("bob", 5, "cpus: 1");
    assert_eq!(sim.claim("w1"), ["ada.0"]);
    assert_eq!(sim.finish("w1", "ada.0"), ["bob.0"]);
    assert_eq!(sim.finish("w1", "bob.0"), ["ada.0"]);
    assert_eq!(sim.finish("w1", "ada.0"), ["bob.1"]);
}

#[test]
fn a_weight_scales_a_share() {
    let mut sim = Sim::new([("w1", gpus(32, 8))]);
    sim.quota(
        Some("bob"),
        Quota {
            weight: Some(3.0),
            ..Quota::default()
        },
    );
    sim.sweep("ada", 20, "gpus: 1");
    sim.sweep("bob", 20, "gpus: 1");
    sim.sync("w1");
    assert_eq!((sim.held_by("ada"), sim.held_by("bob")), (2, 6));
}

#[test]
fn recent_use_counts_halves_in_twelve_hours_and_outlasts_a_restart() {
    let mut sim = Sim::new([("w1", gpus(8, 2))]);
    sim.quota(Some("ada"), gpu_quota(9));
    sim.sweep("ada", 1, "gpus: 1");
    sim.sweep("ada", 1, "gpus: 1");
    sim.sync("w1");
    sim.pass(2 * HOUR);
    sim.finish("w1", "ada.0");
    sim.pass(HOUR);
    let before = sim.recent_hours("ada");
    assert!(
        (4.5..4.6).contains(&before),
        "5 hours, a little decayed, not {before}"
    );

    // A start has only the pool's record and the jobs that can still move.
    let mut state: State = sim.replay();
    assert!(state == *sim.queue.state());
    state.jobs.retain(|_, job| job.is_live());
    sim.queue = Queue::new(state, LEASE, now(sim.clock), [3; 32]);
    assert!((sim.recent_hours("ada") - before).abs() < 1e-6);

    sim.finish("w1", "ada.0");
    sim.pass(12 * HOUR);
    assert!((sim.recent_hours("ada") - before / 2.0).abs() < 1e-6);
    sim.sweep("ada", 2, "gpus: 1");
    sim.sweep("bob", 3, "gpus: 1");
    assert_eq!(sim.claim("w1"), ["bob.0", "bob.1"]);
    sim.assert_why(
        J3,
        "ada.0",
        "ada (0 GPUs held, 2.3 recent GPU hours) comes after bob (2 GPUs held, 0.0",
    );
}

#[test]
fn use_of_gpus_does_not_put_a_person_behind_others_cpu_work() {
    let mut sim = Sim::new([("w1", gpus(2, 1))]);
    sim.sweep("ada", 2, "gpus: 1");
    sim.sync("w1");
    sim.pass(10 * HOUR);
    sim.sweep("bob", 100, "cpus: 1");
    assert_eq!(sim.claim("w1"), ["bob.0"]);
    assert_eq!(sim.finish("w1", "ada.0"), ["ada.1"]);
}

#[test]
fn a_gpu_quota_caps_what_a_person_holds_and_counts_shares_as_parts() {
    let mut sim = Sim::new([("w1", gpus(32, 8))]);
    sim.quota(None, gpu_quota(1));
    sim.quota(Some("ada"), gpu_quota(2));
    sim.quota(Some("bob"), priority_quota(0));
    sim.sweep("ada", 9, "gpus: 1");
    sim.sweep("bob", 9, "vram: 20GiB");
    sim.sync("w1");
    assert_eq!((sim.held_by("ada"), sim.held_by("bob")), (2, 4));
    sim.assert_why(
        J1,
        "ada.2",
        "the quota of ada, who may hold 2 GPUs and holds 2 GPUs",
    );
    sim.assert_why(
        J1,
        "ada.2",
        "w1 has room, which its owner's quota does not allow it",
    );
    assert_eq!(sim.finish("w1", "ada.0"), ["ada.2"]);
    sim.input(|queue| queue.remove_quota(None)).unwrap();
    sim.sync("w1");
    assert_eq!((sim.held_by("ada"), sim.held_by("bob")), (2, 9));
}

#[test]
fn what_a_quota_never_allows_is_refused() {
    let mut sim = Sim::new([("w1", gpus(8, 4))]);
    sim.quota(Some("ada"), gpu_quota(1));
    sim.quota(Some("ada"), priority_quota(-1));
    let refusal = sim.try_as("ada", "id: a, priority: 1").unwrap_err();
    assert_eq!(refusal.code, Code::NotAllowed);
    assert!(
        sim.try_as("ada", "id: a, gpus: 2")
            .unwrap_err()
            .remedy
            .contains("preemptible")
    );
    sim.try_as("ada", "id: a, gpus: 2, preemptible: true")
        .unwrap();
    sim.try_as("bob", "id: b, gpus: 4, priority: 99").unwrap();
    assert!(sim.set(J1, "a", "priority=3").is_err());
    assert!(sim.set(J1, "a", "preemptible=false").is_err());
    let added = sim
        .plan("units: [{id: c, gpus: 3, run: x}]", Some(J1))
        .unwrap();
    assert!(
        sim.input(|queue| queue.add(J1, added, None, Default::default()))
            .is_err()
    );
    for weight in [0.0, -1.0, f64::NAN, 1e9] {
        let quota = Quota {
            weight: Some(weight),
            ..Quota::default()
        };
        assert!(sim.input(|queue| queue.set_quota(None, quota)).is_err());
    }
}

#[test]
fn queued_work_is_held_to_a_later_quota() {
    let mut sim = Sim::new([("w1", gpus(1, 2))]);
    sim.sweep("ada", 3, "priority: 9");
    sim.try_as("ada", "id: wide, gpus: 2, priority: 5").unwrap();
    sim.sweep("bob", 3, "cpus: 1");
    assert_eq!(sim.claim("w1"), ["ada.0"]);
    sim.quota(None, priority_quota(0));
    let notes = sim.quota(None, gpu_quota(1));
    assert!(
        notes[0].starts_with("j2: units that ask for 2 GPUs wait"),
        "{notes:?}"
    );
    sim.assert_why(J1, "ada.1", "its priority of 9 counts as 0");
    assert_eq!(sim.finish("w1", "ada.0"), ["bob.0"]);
    assert_eq!(
        sim.finish("w1", "bob.0"),
        ["ada.1"],
        "priority still orders a person's own units"
    );
    sim.set(J2, "wide", "timeout=1h").unwrap();
}

#[test]
fn the_estimate_of_a_start_comes_true_when_units_are_alike() {
    let mut sim = Sim::new([("w1", gpus(8, 2))]);
    sim.sweep("ada", 20, "gpus: 1");
    sim.sweep("bob", 20, "gpus: 1");
    sim.sync("w1");
    sim.assert_why(J2, "bob.4", "its start cannot be estimated yet");
    let round = |sim: &mut Sim| {
        sim.pass(10 * MINUTE);
        for unit in sim.holds("w1") {
            sim.finish("w1", &unit);
        }
    };
    round(&mut sim);
    sim.assert_why(J2, "bob.4", "should start in about 30m");
    assert_eq!(
        sim.queue.why(J2, "bob.4").unwrap().starts_in_ms,
        Some(30 * MINUTE)
    );
    for _ in 0..3 {
        assert!(!sim.holds("w1").contains(&"bob.4".to_owned()));
        round(&mut sim);
    }
    assert!(sim.holds("w1").contains(&"bob.4".to_owned()));
}

/// A worker with one GPU that can run shells.
fn shell_host() -> Sim {
    let mut machine = gpus(8, 1);
    machine.features = muster_proto::features::of_worker();
    Sim::new([("w1", machine)])
}

const SHELL: &str = "id: shell, gpus: 1, interactive: true";

#[test]
fn a_shell_goes_before_its_owners_batch_work_and_counts_as_theirs() {
    let mut sim = shell_host();
    sim.quota(Some("ada"), gpu_quota(1));
    sim.sweep("ada", 9, "gpus: 1, priority: 5");
    sim.sync("w1");
    sim.try_as("ada", SHELL).unwrap();
    assert_eq!(sim.finish("w1", "ada.0"), ["shell"]);
    sim.assert_why(J1, "ada.1", "who may hold 1 GPU and holds 1 GPU");
    sim.pass(HOUR);
    assert!(sim.recent_hours("ada") > 0.9);

    sim.input(|queue| queue.cancel(J1, None)).unwrap();
    sim.try_as("ada", SHELL).unwrap();
    sim.sweep("bob", 1, "gpus: 1");
    assert_eq!(
        sim.finish("w1", "shell"),
        ["bob.0"],
        "it does not go before other people's shares"
    );
}
