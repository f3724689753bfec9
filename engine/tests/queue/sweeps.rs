//! Tests the queue's rules for sweeps: stopping weak cells early, and holding a sweep whose first cell lacks its
//! metric.

use muster_proto::api::{JobState, UnitState};
use muster_proto::receipt::{Metric, Outcome};
use muster_proto::wire::{Rung, Stop};

use crate::sim::*;

const SWEEP: &str = "units:
  - {id: t, matrix: {n: range(5)}, stop_early: {metric: loss, goal: min, after: 2, eta: 2}, run: x}
  - {id: sum, needs: t, run: x}";

fn reach(sim: &mut Sim, unit: &str, step: u64, value: f64) -> bool {
    let hold = sim.hold_mut("w1", unit);
    hold.rungs.push(Rung {
        step,
        value: Metric(value),
    });
    let token = hold.token;
    sim.sync("w1").stop.contains(&(token, Stop::Outranked))
}

#[test]
fn only_the_best_one_in_eta_goes_on_and_a_skip_satisfies_a_need() {
    let mut sim = Sim::new([("w1", cpus(5))]);
    sim.submit(SWEEP);
    sim.sync("w1");
    let stopped: Vec<bool> = [0.5, 0.6, 0.55, f64::NAN, 0.1]
        .iter()
        .enumerate()
        .map(|(cell, &loss)| reach(&mut sim, &format!("t.{cell}"), 2, loss))
        .collect();
    assert_eq!(stopped, [false, true, false, true, false]);
    assert!(!reach(&mut sim, "t.4", 4, 0.05) && reach(&mut sim, "t.0", 4, 0.4));
    for unit in ["t.0", "t.1", "t.3"] {
        sim.end("w1", unit, Outcome::Stopped);
        assert_eq!(sim.state(unit), UnitState::Skipped);
    }
    sim.assert_why(J1, "t.1", "stopped early at step 2: loss=0.6 ranked 2 of 2");
    sim.finish("w1", "t.2");
    assert_eq!(sim.finish("w1", "t.4"), ["sum"]);
}

#[test]
fn a_sweep_whose_first_cell_lacks_its_metric_is_held_once() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit(SWEEP);
    sim.sync("w1");
    let reply = sim.end_with("w1", "t.0", Outcome::Succeeded, |receipt| {
        _ = receipt.metrics.insert("val_loss".into(), Metric(1.0))
    });
    assert_eq!(
        (reply.grants.len(), sim.job_state(J1)),
        (0, JobState::Blocked)
    );
    sim.assert_why(
        J1,
        "t.1",
        "finished without `loss`, on which early stopping depends; it reported val_loss",
    );
    sim.input(|queue| queue.resume(J1)).unwrap();
    sim.sync("w1");
    assert_eq!(sim.finish("w1", "t.1"), ["t.2"]);
}
