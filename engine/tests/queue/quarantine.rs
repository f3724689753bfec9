//! Workers that are set aside because units fail on them.

use muster_proto::api::{JobState, WorkerState};
use muster_proto::receipt::Outcome;

use crate::sim::*;

/// Runs the job to its end. Each round, `bad` gets through `speed` units and the others one each.
fn run(outcome: impl Fn(&str, &str) -> Outcome, speed: usize) -> (Sim, usize) {
    let mut sim = Sim::new([("bad", cpus(1)), ("w1", cpus(1)), ("v2", cpus(1))]);
    sim.submit("units: [{id: t, matrix: {n: range(40)}, run: x}]");
    let mut attempts = 0;
    while sim.job_state(J1) == JobState::Running {
        sim.advance(1_000);
        for worker in std::iter::repeat_n("bad", speed).chain(["w1", "v2"]) {
            sim.sync(worker);
            for unit in sim.holds(worker) {
                sim.end(worker, &unit, outcome(worker, &unit));
                attempts += 1;
            }
        }
    }
    (sim, attempts)
}

fn states(sim: &Sim) -> Vec<WorkerState> {
    sim.queue.workers().iter().map(|row| row.state).collect()
}

#[test]
fn a_worker_that_fails_everything_is_quarantined_and_every_unit_finishes_elsewhere() {
    for (fault, speed) in [
        (Outcome::Failed, 1),
        (Outcome::Failed, 100),
        (Outcome::Fault, 100),
    ] {
        let (mut sim, _) = run(
            |worker, _| {
                if worker == "bad" {
                    fault
                } else {
                    Outcome::Succeeded
                }
            },
            speed,
        );
        assert_eq!(
            sim.job_state(J1),
            JobState::Done,
            "{fault:?} at speed {speed}"
        );
        assert_eq!(
            states(&sim),
            [WorkerState::Quarantined, WorkerState::Up, WorkerState::Up]
        );
        assert!(
            sim.queue.workers()[0]
                .reason
                .as_ref()
                .unwrap()
                .contains("failed on it in a row")
        );
        sim.input(|queue| queue.drain("bad", None)).unwrap();
        assert_eq!(states(&sim)[0], WorkerState::Up);
    }
}

#[test]
fn bad_units_alone_never_quarantine_a_worker_and_cost_few_extra_attempts() {
    let (sim, attempts) = run(|_, _| Outcome::Failed, 1);
    assert_eq!(sim.queue.status(J1).unwrap().counts.failed, 40);
    assert_eq!(states(&sim), [WorkerState::Up; 3]);
    assert!(attempts <= 48, "{attempts}");
}
