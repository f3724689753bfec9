//! The estimate of the time that a job has left.

use muster_proto::api::TimeLeft;
use muster_proto::receipt::Outcome;
use muster_proto::wire::Progress;

use crate::sim::*;

const SIX_CELLS: &str = "units: [{id: a, run: x, matrix: {i: range(6)}}]";

fn started(slots: u32, plan: &str) -> Sim {
    let mut sim = Sim::new([("w", cpus(slots))]);
    sim.submit(plan);
    sim.sync("w");
    sim
}

/// Lets time pass, with a heartbeat each second.
fn pass(sim: &mut Sim, seconds: u64) {
    for _ in 0..seconds {
        sim.advance(1_000);
        sim.sync("w");
    }
}

fn finish_at_step(sim: &mut Sim, unit: &str, step: u64) {
    let mut request = sim.report("w", unit, Outcome::Succeeded, |_| {});
    request.reports[0].step = Some(step);
    sim.exchange("w", request);
}

fn reach_step(sim: &mut Sim, unit: &str, step: u64, ran_seconds: u64) {
    sim.hold_mut("w", unit).progress = Some(Progress {
        job: J1,
        ran_ms: ran_seconds * 1_000,
        step: Some(step),
        has_succeeded: false,
    });
    sim.sync("w");
}

/// Returns the seconds that are left, and how many units the estimate leaves out.
fn left(sim: &Sim) -> Option<(u64, u32)> {
    let TimeLeft { ms, unknown_units } = sim.queue.status(J1).unwrap().time_left?;
    Some((ms / 1_000, unknown_units))
}

#[test]
fn nothing_is_estimated_until_a_cell_has_succeeded() {
    let mut sim = started(2, SIX_CELLS);
    pass(&mut sim, 60);
    reach_step(&mut sim, "a.0", 500, 60);
    assert_eq!(left(&sim), None);
    sim.end("w", "a.1", Outcome::Failed);
    assert_eq!(left(&sim), None);
}

#[test]
fn equal_cells_are_estimated_exactly_at_any_parallelism() {
    for (slots, rounds) in [(1, 6), (2, 3), (4, 2), (5, 2)] {
        let mut sim = started(slots, SIX_CELLS);
        for round in 1..=rounds {
            pass(&mut sim, 20);
            if round > 1 {
                assert_eq!(
                    left(&sim),
                    Some(((rounds - round) * 60 + 40, 0)),
                    "{slots} slots"
                );
            }
            pass(&mut sim, 40);
            for unit in sim.holds("w") {
                sim.finish("w", &unit);
            }
        }
        assert_eq!(left(&sim), None);
    }
}

#[test]
fn a_slow_cell_is_estimated_by_its_own_steps() {
    let mut sim = started(2, "units: [{id: a, run: x, matrix: {i: range(2)}}]");
    pass(&mut sim, 60);
    finish_at_step(&mut sim, "a.0", 100);
    pass(&mut sim, 240);
    reach_step(&mut sim, "a.1", 50, 300);
    assert_eq!(left(&sim), Some((300, 0)));
}

#[test]
fn a_long_start_up_is_not_taken_for_a_slow_pace() {
    let mut sim = started(1, "units: [{id: a, run: x, matrix: {i: range(2)}}]");
    pass(&mut sim, 600);
    finish_at_step(&mut sim, "a.0", 1_000);
    pass(&mut sim, 60);
    reach_step(&mut sim, "a.1", 1, 60);
    let (seconds, _) = left(&sim).unwrap();
    assert!((540..750).contains(&seconds), "{seconds}");
}

#[test]
fn steps_do_not_count_if_cells_end_at_different_ones() {
    let mut sim = started(2, "units: [{id: a, run: x, matrix: {i: range(3)}}]");
    pass(&mut sim, 60);
    finish_at_step(&mut sim, "a.0", 100);
    finish_at_step(&mut sim, "a.1", 400);
    pass(&mut sim, 10);
    reach_step(&mut sim, "a.2", 99, 10);
    assert_eq!(left(&sim), Some((50, 0)));
}

#[test]
fn a_cell_that_outlasts_all_others_is_unknown() {
    let mut sim = started(2, "units: [{id: a, run: x, matrix: {i: range(3)}}]");
    pass(&mut sim, 60);
    sim.finish("w", "a.0");
    pass(&mut sim, 1);
    assert_eq!(left(&sim), Some((59, 0)));
    pass(&mut sim, 29);
    assert_eq!(left(&sim), Some((30, 1)));
    sim.finish("w", "a.2");
    assert_eq!(left(&sim), None);
}

#[test]
fn a_unit_of_another_kind_is_left_out_and_counted() {
    let plan = "units: [{id: a, run: x, matrix: {i: range(3)}}, {id: report, run: y, needs: [a]}]";
    let mut sim = started(1, plan);
    pass(&mut sim, 60);
    sim.finish("w", "a.0");
    assert_eq!(left(&sim), Some((120, 1)));
}

#[test]
fn the_follower_of_a_failed_cell_is_not_waited_for() {
    let plan = "units: [{id: a, run: x, matrix: {i: range(3)}}, {id: b, run: y, each: a}]";
    let mut sim = started(3, plan);
    pass(&mut sim, 60);
    sim.end("w", "a.0", Outcome::Failed);
    sim.finish("w", "a.1");
    pass(&mut sim, 1);
    // `b.1` runs and `b.2` waits, and no cell of `b` has finished.
    assert_eq!(left(&sim), Some((0, 2)));
}

#[test]
fn the_estimate_outlasts_a_restart() {
    let mut sim = started(1, SIX_CELLS);
    pass(&mut sim, 60);
    sim.finish("w", "a.0");
    pass(&mut sim, 15);
    sim.restart_coordinator();
    assert_eq!(left(&sim), Some((285, 0)));
}
