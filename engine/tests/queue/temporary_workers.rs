//! Tests the rules for workers that end by themselves, and the allocator that gets them from Slurm.

use muster_engine::allocator::{Allocator, FAILURES, Prospect, QUEUED, SeenWorker};
use muster_proto::api::UnitState;
use muster_proto::machine::Machine;
use muster_proto::receipt::Outcome;
use muster_proto::slurm::Settings;
use muster_proto::{Hash, features, limits};

use crate::sim::*;

const MINUTE: u64 = 60_000;

fn current(machine: Machine) -> Machine {
    Machine {
        features: features::of_worker(),
        ..machine
    }
}

#[test]
fn a_worker_takes_no_unit_whose_timeout_would_pass_its_end() {
    let mut sim = Sim::new([("w", current(cpus(8)))]);
    sim.submit(
        "units:
  - {id: long, run: x, timeout: 2h}
  - {id: short, run: x, timeout: 30m}
  - {id: open, run: x}
  - {id: saves, run: x, timeout: 2h, checkpoint: out}
  - {id: often, run: x, timeout: 2h, checkpoint_every: 5m}",
    );
    let mut request = sim.request("w");
    request.time_left_ms = Some(60 * MINUTE);
    let mut granted = units(&sim.exchange("w", request));
    granted.sort();
    assert_eq!(granted, ["often", "open", "saves", "short"]);
    sim.assert_why(J1, "long", "ends before the `timeout` of 2h00m");
}

#[test]
fn only_hand_backs_without_progress_count() {
    let mut sim = Sim::new([("w", cpus(1))]);
    sim.submit("units: [{id: a, run: x}]");
    sim.claim("w");
    let mut saves = 0_u32;
    let mut hand_back = |sim: &mut Sim, is_unchanged| {
        saves += 1;
        sim.end_with("w", "a", Outcome::HandedBack, |receipt| {
            receipt.checkpoint = Some(Hash::of(&saves.to_be_bytes()));
            receipt.checkpoint_unchanged = is_unchanged;
        });
    };
    for _ in 0..limits::HAND_BACKS {
        hand_back(&mut sim, false);
        hand_back(&mut sim, true);
    }
    hand_back(&mut sim, false);
    assert_eq!(sim.state("a"), UnitState::Running);
    hand_back(&mut sim, true);
    assert_eq!(sim.state("a"), UnitState::Blocked);
}

#[test]
fn workers_are_wanted_only_for_units_that_would_start_on_them() {
    let known = Some(current(gpus(8, 4)));
    let cases = [
        ("", "gpus: 1", &None, 3),
        ("", "gpus: 3", &None, 10),
        ("", "gpus: 5", &None, 0),
        ("", "cpus: 4", &None, 1),
        ("", "cpus: 4", &known, 5),
        ("", "cpus: 9", &known, 0),
        ("", "gpus: 1, vram: 20GiB", &known, 2),
        ("", "gpus: 1, timeout: 2h", &known, 0),
        ("", "gpus: 1, timeout: 2h, checkpoint: out", &known, 3),
        ("", "gpus: 4, locks: [db]", &known, 1),
        ("max_parallel: 2\n", "gpus: 4", &known, 2),
        ("max_gpus: 4\n", "gpus: 1", &known, 1),
    ];
    for (top, fields, machine, wanted) in cases {
        let mut sim = Sim::new([]);
        let prospect = Prospect {
            most_workers: 8,
            machine: machine.clone(),
            gpus: 4,
            working_ms: 60 * MINUTE,
        };
        assert_eq!(sim.queue.workers_wanted(&prospect), 0);
        sim.submit(&format!(
            "{top}units: [{{id: a, run: x, matrix: {{n: [0,1,2,3,4,5,6,7,8,9]}}, {fields}}}]"
        ));
        assert_eq!(sim.queue.workers_wanted(&prospect), wanted, "{top}{fields}");
    }
}

fn allocator(max_workers: u32) -> Allocator {
    let mut allocator = Allocator::default();
    let settings = Settings {
        name: "s".to_owned(),
        time_ms: 240 * MINUTE,
        max_workers,
        ..Settings::default()
    };
    allocator.configure(settings, "admin".to_owned());
    allocator
}

fn worker(id: u64, was_used: bool) -> SeenWorker {
    SeenWorker {
        name: format!("s-{id}").parse().unwrap(),
        machine: cpus(1),
        was_used,
        has_ended: false,
    }
}

#[test]
fn few_allocations_are_queued_and_slurm_is_seldom_called() {
    let mut allocator = allocator(5);
    assert!(!allocator.begin_round(0, 0));
    assert!(allocator.begin_round(100, 0));
    assert_eq!(allocator.to_submit(100, 0), QUEUED);
    (1..=4).for_each(|id| allocator.note_submitted(id));
    assert_eq!(allocator.to_submit(100, 0), 0);
    let rounds = (1..=600).filter(|second| allocator.begin_round(100, second * 1_000));
    assert_eq!(rounds.count(), 20);

    allocator.observe_workers(&[worker(1, true), worker(2, true)], 0);
    assert_eq!(allocator.to_submit(100, 0), 1);
    assert!(allocator.to_cancel(1).is_empty());
    let needless = allocator.to_cancel(0);
    assert_eq!(needless, [3, 4]);
    allocator.note_cancelling(&needless);
    assert!(allocator.observe_queue(Vec::new(), 0).is_empty());
}

#[test]
fn failures_lead_to_longer_waits_and_then_to_a_pause() {
    let mut allocator = allocator(5);
    let mut tried_at = Vec::new();
    for now in (0..86_400).map(|second| second * 1_000) {
        if allocator.begin_round(100, now) {
            tried_at.push(now / 1_000);
            allocator.note_failure("invalid account".to_owned(), now);
        }
    }
    assert_eq!(tried_at, [0, 30, 90, 210, 450]);
    assert_eq!(tried_at.len(), FAILURES as usize);
    assert!(allocator.row(0).paused);
    assert_eq!(allocator.row(0).message.unwrap(), "invalid account");
    allocator.configure(allocator.settings.clone(), "admin".to_owned());
    assert_eq!(allocator.to_submit(1, 0), 1);
}

#[test]
fn a_job_without_a_worker_fails_and_a_worker_without_a_unit_slows_the_next() {
    let mut allocator = allocator(5);
    (1..=2).for_each(|id| allocator.note_submitted(id));
    allocator.observe_workers(&[worker(1, false)], 0);
    assert_eq!(allocator.observe_queue(Vec::new(), 0), [2]);
    assert_eq!(allocator.to_submit(9, 29_000), 0);
    assert_eq!(allocator.to_submit(9, 30_000), 1);
}

#[test]
fn a_submission_that_a_crash_interrupted_is_found_and_not_repeated() {
    let mut allocator = allocator(5);
    allocator.note_submitting(0);
    let stored = serde_json::to_string(&allocator).unwrap();
    allocator.note_submitted(7);

    let mut restarted: Allocator = serde_json::from_str(&stored).unwrap();
    assert!(!restarted.begin_round(1, 1_000));
    assert!(restarted.begin_round(1, MINUTE));
    restarted.observe_queue(allocator.allocations.clone(), MINUTE);
    assert_eq!(restarted.allocations, allocator.allocations);
    assert_eq!(restarted.to_submit(1, MINUTE), 0);
}

#[test]
fn a_worker_that_joins_shows_that_its_job_runs() {
    let mut allocator = allocator(5);
    allocator.note_submitted(1);
    let listed_before = allocator.allocations.clone();
    allocator.observe_workers(&[worker(1, false)], 0);
    assert_eq!(allocator.allocations[0].state, "RUNNING");
    allocator.observe_queue(listed_before, 0);
    assert_eq!(allocator.allocations[0].state, "RUNNING");
}

#[test]
fn an_allocator_whose_worker_finds_no_gpu_says_so() {
    let mut allocator = allocator(5);
    allocator.settings.gpus = 2;
    let mut sim = Sim::new([]);
    sim.queue.set_allocators(vec![allocator.outlook(0)]);
    let notes = sim.submit("units: [{id: a, run: x, gpus: 1}, {id: b, run: x, gpus: 3}]");
    assert!(
        notes.join(" ").contains("allocator s will start workers"),
        "{notes:?}"
    );
    sim.assert_why(J1, "b", "with more --gpus");

    allocator.note_submitted(1);
    allocator.observe_workers(&[worker(1, false)], 0);
    sim.queue.set_allocators(vec![allocator.outlook(0)]);
    sim.assert_why(J1, "a", "its last worker has no GPU");
    sim.assert_why(J1, "a", "run `muster slurm add s` again");
    let message = allocator.row(0).message.unwrap();
    assert!(message.contains("found 0 GPUs"), "{message}");
}
