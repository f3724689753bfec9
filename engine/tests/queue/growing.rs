//! Plans that add cells to a matrix, as the calls of a Python executor do.

use std::sync::Arc;

use muster_proto::files::to_json;
use muster_proto::plan::{Block, Plan};
use muster_proto::{Code, Hash, Refusal};

use crate::sim::*;

/// Adds one cell to the matrix `t` for each of `numbers`.
fn add_cells(sim: &mut Sim, numbers: &[u32]) -> Result<u64, Refusal> {
    let yaml = "units: [{id: t, matrix: {n: [9]}, run: x}]";
    let (_, model) = sim.plan(yaml, None).unwrap();
    let part = |&first_cell| Block {
        first_cell,
        ..model.units[0].clone()
    };
    let plan = Plan::new("test".to_owned(), numbers.iter().map(part).collect());
    let stored = (Hash::of(&to_json(&plan)), Arc::new(plan));
    sim.input(|queue| queue.add(J1, stored, None, Default::default()))
        .map(|reply| reply.units)
}

#[test]
fn submitted_cells_must_go_on_from_the_last() {
    let mut sim = Sim::new([("w1", gpus(8, 0))]);
    sim.submit("units: [{id: a, run: x}]");
    assert_eq!(add_cells(&mut sim, &[0, 1]).unwrap(), 2);
    for numbers in [&[1][..], &[3], &[2, 2], &[0, 2]] {
        let refusal = add_cells(&mut sim, numbers).unwrap_err();
        assert_eq!(refusal.code, Code::WrongState);
    }
    assert_eq!(add_cells(&mut sim, &[2]).unwrap(), 1);
    assert_eq!(sim.claim("w1"), ["a", "t.0", "t.1", "t.2"]);
}

#[test]
fn a_single_unit_or_a_matrix_with_a_follower_takes_no_submitted_cells() {
    for units in [
        "{id: t, run: x}",
        "{id: t, matrix: {n: [1]}, run: x}, {id: e, each: t, run: x}",
    ] {
        let mut sim = Sim::new([]);
        sim.submit(&format!("units: [{units}]"));
        let refusal = add_cells(&mut sim, &[1]).unwrap_err();
        assert!(refusal.message.contains("cannot take more cells"));
    }
}

#[test]
fn cells_that_were_added_one_by_one_are_estimated_together() {
    let mut sim = Sim::new([("w", cpus(1))]);
    sim.submit("units: [{id: t, matrix: {n: [1]}, run: x}]");
    add_cells(&mut sim, &[1, 2]).unwrap();
    sim.sync("w");
    for _ in 0..10 {
        sim.advance(1_000);
        sim.sync("w");
    }
    sim.finish("w", "t.0");
    let left = sim.queue.status(J1).unwrap().time_left.unwrap();
    assert_eq!((left.ms, left.unknown_units), (20_000, 0));
}
