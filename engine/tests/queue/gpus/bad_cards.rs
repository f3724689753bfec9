//! Cards that fail their units, and programs that fail on every card.

use muster_proto::api::{JobState, UnitState, WorkerState};
use muster_proto::receipt::{GpuError, GpuErrorSource, Outcome};
use muster_proto::wire::{GpuStatus, Grant};

use crate::sim::*;

/// What the log of a failed attempt says. `None` is a log with no CUDA error.
type Sign = Option<GpuErrorSource>;

const ECC: Sign = Some(GpuErrorSource::HardwareMessage);
const CUDA: Sign = Some(GpuErrorSource::CudaMessage);
const SIGNS: [Sign; 3] = [ECC, CUDA, None];
const MINUTE: u64 = 60_000;

fn fail(sim: &mut Sim, worker: &str, unit: &str, sign: Sign) -> Vec<Grant> {
    let error = sign.map(|source| GpuError {
        message: "a test error".to_owned(),
        source,
    });
    let outcome = if sign == Some(GpuErrorSource::Driver) {
        Outcome::Fault
    } else {
        Outcome::Failed
    };
    sim.end_with(worker, unit, outcome, |receipt| receipt.gpu_error = error)
        .grants
}

/// Runs the first job until it stops, and gives the number of failures. An attempt for which `fails` holds
/// ends at once, and any other takes 5 seconds.
fn run(sim: &mut Sim, sign: Sign, fails: impl Fn(&str, &Grant) -> bool) -> usize {
    let mut failures = 0;
    let workers: Vec<String> = sim.workers.keys().cloned().collect();
    while sim.job_state(J1) == JobState::Running {
        assert!(
            sim.clock < 60 * MINUTE,
            "it waits for ever: {:?}",
            sim.queue.status(J1)
        );
        for worker in &workers {
            sim.sync(worker);
            while let Some((grant, _)) = sim.workers[worker]
                .held
                .iter()
                .find(|(grant, _)| fails(worker, grant))
            {
                let unit = grant.unit.clone();
                fail(sim, worker, &unit, sign);
                failures += 1;
            }
        }
        sim.advance(5_000);
        for worker in &workers {
            let mut healthy = sim.workers[worker].held.clone();
            healthy.retain(|(grant, _)| !fails(worker, grant));
            for (grant, _) in healthy {
                sim.finish(worker, &grant.unit);
            }
        }
    }
    failures
}

fn has(grant: &Grant, uuid: &str) -> bool {
    grant.gpus.iter().any(|it| it == uuid)
}

/// The positions of the first worker's cards that have a problem.
fn set_aside(sim: &Sim) -> Vec<usize> {
    let cards = &sim.queue.workers()[0].gpu_use;
    (0..cards.len())
        .filter(|&at| cards[at].problem.is_some())
        .collect()
}

/// Lets time pass while the worker stays in contact.
fn idle(sim: &mut Sim, millis: u64) {
    sim.advance(millis);
    sim.sync("w1");
}

#[test]
fn one_bad_card_fails_no_cell_and_quarantines_no_worker_whatever_the_logs_say() {
    for sign in SIGNS {
        for ask in ["gpus: 1", "vram: 30GiB"] {
            let mut sim = Sim::new([("a", gpus(8, 4)), ("b", gpus(8, 1))]);
            sim.submit(&format!(
                "units: [{{id: t, matrix: {{n: range(40)}}, {ask}, run: x}}]"
            ));
            let failures = run(&mut sim, sign, |worker, grant| {
                worker == "a" && has(grant, "GPU-1")
            });
            assert_eq!(sim.job_state(J1), JobState::Done, "{sign:?}, {ask}");
            assert_eq!(set_aside(&sim), [1], "{sign:?}, {ask}");
            assert_eq!(sim.queue.workers()[0].state, WorkerState::Up);
            assert!(failures <= 15, "{failures} failures with {sign:?}, {ask}");
        }
    }
}

#[test]
fn two_bad_cards_fail_no_cell() {
    for sign in [ECC, CUDA] {
        let mut sim = Sim::new([("w1", gpus(8, 4))]);
        sim.submit("units: [{id: t, matrix: {n: range(12)}, gpus: 1, run: x}]");
        run(&mut sim, sign, |_, grant| {
            has(grant, "GPU-0") || has(grant, "GPU-1")
        });
        assert_eq!(
            (sim.job_state(J1), set_aside(&sim)),
            (JobState::Done, vec![0, 1]),
            "{sign:?}"
        );
    }
}

#[test]
fn a_unit_with_two_of_three_cards_finds_the_bad_one() {
    for bad in 0..2 {
        let mut sim = Sim::new([("w1", gpus(8, 3))]);
        sim.submit("units: [{id: a, gpus: 2, run: x}]");
        run(&mut sim, CUDA, |_, grant| has(grant, &format!("GPU-{bad}")));
        assert_eq!(
            (sim.job_state(J1), set_aside(&sim)),
            (JobState::Done, vec![bad])
        );
    }
}

#[test]
fn a_program_that_fails_on_every_card_fails_after_few_extra_tries_and_sets_no_card_aside() {
    for sign in SIGNS {
        let mut sim = Sim::new([("w1", gpus(8, 4))]);
        sim.submit("units: [{id: t, matrix: {n: range(40)}, gpus: 1, run: x}]");
        let failures = run(&mut sim, sign, |_, _| true);
        assert_eq!(sim.queue.status(J1).unwrap().counts.failed, 40, "{sign:?}");
        assert!(
            failures <= 56 && sim.clock <= 15_000,
            "{failures} in {} ms with {sign:?}",
            sim.clock
        );
        sim.submit("units: [{id: all, gpus: 4, run: x}]");
        assert_eq!(sim.claim("w1"), ["all"], "{sign:?}");
    }
}

#[test]
fn on_an_only_card_an_error_that_a_bug_can_cause_is_the_units_own() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(5)}, gpus: 1, run: x}]");
    assert_eq!(run(&mut sim, CUDA, |_, _| true), 5);
    assert_eq!(sim.job_state(J1), JobState::Failed);
}

#[test]
fn an_only_card_with_a_hardware_fault_rests_and_the_job_goes_on_when_it_works_again() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(5)}, gpus: 1, run: x}]");
    sim.sync("w1");
    assert!(fail(&mut sim, "w1", "t.0", ECC).is_empty());
    sim.assert_why(
        J1,
        "t.1",
        "GPU 0 is under suspicion, because a unit failed on it with a test error",
    );
    run(&mut sim, ECC, |_, _| false);
    assert_eq!(sim.job_state(J1), JobState::Done);
}

#[test]
fn an_only_card_that_stays_broken_blocks_its_units_with_a_remedy() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(2)}, gpus: 1, run: x}]");
    run(&mut sim, ECC, |_, _| true);
    assert_eq!(
        [sim.state("t.0"), sim.state("t.1")],
        [UnitState::Blocked; 2]
    );
    sim.assert_why(
        J1,
        "t.0",
        "reset the GPU or add another, and run `muster retry j1`",
    );
}

/// A pool whose first card has been set aside.
fn with_first_card_aside(sign: Sign) -> Sim {
    let mut sim = Sim::new([("w1", gpus(8, 2))]);
    sim.submit("units: [{id: a, gpus: 1, run: x}]");
    run(&mut sim, sign, |_, grant| has(grant, "GPU-0"));
    assert_eq!(set_aside(&sim), [0]);
    sim
}

#[test]
fn a_card_is_tried_again_after_a_time_that_doubles_and_a_success_clears_it() {
    let mut sim = with_first_card_aside(ECC);
    idle(&mut sim, 10 * MINUTE);
    sim.submit("units: [{id: b, gpus: 1, run: x}]");
    assert_eq!(sim.sync("w1").grants[0].gpus, ["GPU-0"]);
    assert_eq!(fail(&mut sim, "w1", "b", ECC)[0].gpus, ["GPU-1"]);
    sim.finish("w1", "b");

    sim.submit("units: [{id: both, gpus: 2, run: x}]");
    idle(&mut sim, 19 * MINUTE);
    assert_eq!(sim.holds("w1"), NOTHING);
    idle(&mut sim, MINUTE);
    sim.finish("w1", "both");
    assert_eq!(sim.queue.workers()[0].gpu_use[0].note, None);
}

#[test]
fn a_restart_of_its_worker_brings_a_card_back() {
    let mut sim = with_first_card_aside(ECC);
    sim.submit("units: [{id: both, gpus: 2, run: x}]");
    assert_eq!(sim.claim("w1"), NOTHING);
    sim.assert_why(J2, "both", "or after `muster undrain w1`");
    sim.restart_worker("w1");
    assert_eq!(sim.claim("w1"), ["both"]);
}

#[test]
fn a_card_set_aside_with_no_hardware_fault_still_serves_a_unit_that_has_no_other() {
    let mut sim = with_first_card_aside(CUDA);
    sim.submit("units: [{id: both, gpus: 2, run: x}]");
    assert_eq!(sim.claim("w1"), ["both"]);
}

#[test]
fn a_lost_card_full_of_units_neither_rests_nor_quarantines_its_worker() {
    let mut sim = Sim::new([("w1", gpus(8, 2)), ("v2", gpus(1, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(8)}, vram: 8GiB, run: x}]");
    let grants = sim.sync("w1").grants;
    let lost = GpuStatus {
        unusable: Some("does not answer".to_owned()),
        ..GpuStatus::default()
    };
    super::set_status(&mut sim, "w1", "GPU-0", lost);
    for grant in grants.iter().filter(|grant| has(grant, "GPU-0")) {
        assert_eq!(
            fail(&mut sim, "w1", &grant.unit, Some(GpuErrorSource::Driver))[0].gpus,
            ["GPU-1"]
        );
    }
    run(&mut sim, None, |_, _| false);
    assert_eq!(sim.job_state(J1), JobState::Done);
    assert!(
        sim.queue
            .workers()
            .iter()
            .all(|row| row.state == WorkerState::Up)
    );
}

#[test]
fn a_worker_that_fails_on_all_of_its_cards_still_fails_no_cell() {
    for sign in SIGNS {
        let mut sim = Sim::new([("bad", gpus(8, 4)), ("w1", gpus(8, 2))]);
        sim.submit("units: [{id: t, matrix: {n: range(30)}, gpus: 1, run: x}]");
        run(&mut sim, sign, |worker, _| worker == "bad");
        assert_eq!(sim.job_state(J1), JobState::Done, "{sign:?}");
    }
}
