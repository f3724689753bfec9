//! Which cells `extend` adds, and how they count as cells of their matrix.

use muster_engine::queue::Job;
use muster_proto::Refusal;
use muster_proto::api::{Extend, Extended, JobState};
use muster_proto::plan::inline;
use muster_proto::receipt::{Metric, Outcome};
use muster_proto::wire::{Rung, Stop};

use crate::sim::*;

fn extend(sim: &mut Sim, entries: &str) -> Result<Extended, Refusal> {
    let entries: Vec<String> = entries.split(' ').map(str::to_owned).collect();
    let request = Extend {
        values: inline::listed_values(&entries).unwrap(),
        ..Extend::default()
    };
    sim.input(|queue| queue.extend(J1, &request))
}

/// The values of each cell that extending `matrix` adds.
fn added(matrix: &str, entries: &str) -> Result<Vec<String>, Refusal> {
    let mut sim = Sim::new([]);
    sim.submit(&format!("units: [{{id: t, matrix: {matrix}, run: x}}]"));
    let matrices = extend(&mut sim, entries)?.matrices;
    assert_eq!(
        extend(&mut sim, entries)?.change.units,
        0,
        "a repeat adds nothing"
    );
    let cells = matrices.into_iter().flat_map(|matrix| matrix.cells);
    Ok(cells
        .map(|cell| Vec::from_iter(cell.into_values()).join(" "))
        .collect())
}

#[test]
fn only_new_cells_are_added_and_numbers_are_compared_by_value() {
    let grid = "{lr: [1e-3, 1], seed: [0]}";
    assert_eq!(added(grid, "seed=range(2)").unwrap(), ["1e-3 1", "1 1"]);
    assert_eq!(added(grid, "lr=0.001,1.0,0.5,5e-1").unwrap(), ["0.5 0"]);
    assert_eq!(added(grid, "lr=0.001 seed=7").unwrap(), ["1e-3 7"]);
    let seeds = added("{seed: [9007199254740992]}", "seed=9007199254740993");
    assert_eq!(seeds.unwrap().len(), 1);
    assert_eq!(
        added(grid, "sead=1").unwrap_err().remedy,
        "did you mean `seed`?"
    );
}

#[test]
fn zipped_values_are_paired_and_hydra_numbers_go_on() {
    let zipped = "{a: [1, 2], b: [x, y], seed: [0], zip: [[a, b]]}";
    assert_eq!(added(zipped, "a=3,4 b=z,w").unwrap(), ["3 z 0", "4 w 0"]);
    assert!(
        added(zipped, "a=3")
            .unwrap_err()
            .message
            .contains("vary together")
    );
    let numbered = "{include: [{lr: 1, hydra.job.num: 0}]}";
    assert_eq!(added(numbered, "lr=1,2").unwrap(), ["2 1"]);
}

#[test]
fn new_cells_get_followers_and_hold_back_a_join_that_has_not_started() {
    let mut sim = Sim::new([("w1", cpus(9))]);
    sim.submit(
        "units: [{id: t, matrix: {n: [1]}, run: x}, {id: e, each: t, run: x}, {id: sum, needs: [e], run: x}]",
    );
    sim.sync("w1");
    assert_eq!(extend(&mut sim, "n=2").unwrap().change.units, 2);
    assert_eq!(sim.finish("w1", "t.0"), ["e.0", "t.1"]);
    assert_eq!(sim.finish("w1", "e.0"), NOTHING);
    sim.restart_coordinator();
    assert_eq!(sim.finish("w1", "t.1"), ["e.1"]);
    assert_eq!(sim.finish("w1", "e.1"), ["sum"]);
    sim.finish("w1", "sum");
    assert_eq!(sim.job_state(J1), JobState::Done);

    let plan = sim
        .plan("units: [{id: late, each: e, run: x}]", Some(J1))
        .unwrap();
    sim.input(|queue| queue.add(J1, plan, None, Default::default()))
        .unwrap();
    assert_eq!(sim.claim("w1"), ["late.0", "late.1"]);
    let again = extend(&mut sim, "n=3").unwrap().change;
    assert_eq!(again.units, 3);
    assert!(again.notes[0].starts_with("`sum` has already started"));
    let job = sim.queue.job(J1).unwrap();
    assert_eq!(Job::restore(&job.save().unwrap()).as_ref(), Some(job));
}

#[test]
fn new_cells_are_compared_with_the_old_by_stop_early() {
    let mut sim = Sim::new([("w1", cpus(9))]);
    sim.submit(
        "units: [{id: t, matrix: {n: [1]}, run: x, stop_early: {metric: loss, goal: minimize}}]",
    );
    extend(&mut sim, "n=2").unwrap();
    sim.sync("w1");
    let mut stops_at = |unit, loss| {
        sim.hold_mut("w1", unit).rungs = vec![Rung {
            step: 1,
            value: Metric(loss),
        }];
        sim.sync("w1")
            .stop
            .iter()
            .any(|(_, stop)| *stop == Stop::Outranked)
    };
    assert!(!stops_at("t.0", 1.0));
    assert!(stops_at("t.1", 2.0));
}

#[test]
fn new_cells_share_a_gpu_by_what_the_old_used() {
    let mut sim = Sim::new([("w1", gpus(9, 1))]);
    sim.submit("units: [{id: t, matrix: {n: [1]}, run: x, vram: auto}]");
    sim.sync("w1");
    sim.end_with("w1", "t.0", Outcome::Succeeded, |receipt| {
        used(receipt, 1024, false)
    });
    extend(&mut sim, "n=2,3").unwrap();
    assert_eq!(sim.claim("w1"), ["t.1", "t.2"]);
}
