//! When a unit that needs others may start.

use muster_proto::api::{JobState, Retry, UnitState};
use muster_proto::plan::parse_patch;
use muster_proto::receipt::Outcome;
use muster_proto::{Code, Hash};

use crate::sim::*;

fn one_worker(slots: u32, plan: &str) -> Sim {
    let mut sim = Sim::new([("w1", cpus(slots))]);
    sim.submit(plan);
    sim.sync("w1");
    sim
}

const JOIN: &str = "units: [{id: t, matrix: {n: [1, 2]}, run: x}, {id: sum, needs: [t], run: x}]";

#[test]
fn a_join_waits_for_every_cell() {
    let mut sim = one_worker(9, JOIN);
    assert_eq!(sim.finish("w1", "t.1"), NOTHING);
    sim.assert_why(J1, "sum", "waits for t (1 done, 1 running)");
    assert_eq!(sim.finish("w1", "t.0"), ["sum"]);
    sim.finish("w1", "sum");
    assert_eq!(sim.job_state(J1), JobState::Done);
}

#[test]
fn units_behind_a_failure_stay_pending_and_retry_resumes_in_place() {
    let mut sim = one_worker(9, JOIN);
    sim.finish("w1", "t.0");
    assert_eq!(sim.end("w1", "t.1", Outcome::Failed), NOTHING);
    assert_eq!(
        (sim.job_state(J1), sim.state("sum")),
        (JobState::Failed, UnitState::Pending)
    );
    assert_eq!(
        sim.input(|queue| queue.retry(J1, Retry::default()))
            .unwrap()
            .units,
        1
    );
    assert_eq!(sim.claim("w1"), ["t.1"]);
    assert_eq!(sim.finish("w1", "t.1"), ["sum"]);
}

#[test]
fn done_is_final() {
    let mut sim = one_worker(9, JOIN);
    sim.finish("w1", "t.0");
    let unit = Some("t.0".to_owned());
    assert_eq!(
        sim.input(|queue| queue.cancel(J1, unit.clone()))
            .unwrap_err()
            .code,
        Code::WrongState
    );
    assert_eq!(
        sim.input(|queue| queue.retry(
            J1,
            Retry {
                unit,
                ..Retry::default()
            }
        ))
        .unwrap_err()
        .code,
        Code::WrongState
    );
    sim.input(|queue| queue.cancel(J1, None)).unwrap();
    assert_eq!(
        (sim.state("t.0"), sim.job_state(J1)),
        (UnitState::Done, JobState::Cancelled)
    );
}

#[test]
fn when_finished_accepts_a_failure_until_it_is_retried() {
    let mut sim = one_worker(
        1,
        "units: [{id: a, run: x}, {id: c, run: x}, {id: b, needs: [a], when: finished, run: x}]",
    );
    assert_eq!(sim.end("w1", "a", Outcome::Failed), ["c"]);
    sim.input(|queue| queue.retry(J1, Retry::default()))
        .unwrap();
    sim.assert_why(J1, "b", "waits for a, which is pending");
    assert_eq!(sim.finish("w1", "c"), ["a"]);
    assert_eq!(sim.end("w1", "a", Outcome::Failed), ["b"]);
}

#[test]
fn each_needs_only_its_own_cell_and_has_its_parameters() {
    let mut sim = one_worker(
        9,
        "units: [{id: e, each: t, run: 'x {{n}}'}, {id: t, matrix: {n: [p, q]}, run: x}]",
    );
    let reply = sim.end_with("w1", "t.1", Outcome::Succeeded, |_| {});
    assert_eq!(
        (units(&reply), &reply.grants[0].params["n"][..]),
        (vec!["e.1".to_owned()], "q")
    );
    assert_eq!(sim.end("w1", "t.0", Outcome::Failed), NOTHING);
}

#[test]
fn new_code_goes_to_the_failed_and_the_unstarted_but_not_its_checkpoint() {
    let mut sim = one_worker(9, JOIN);
    sim.finish("w1", "t.0");
    sim.end_with("w1", "t.1", Outcome::Failed, |receipt| {
        receipt.checkpoint = Some(Hash::of(b"state"))
    });
    let snapshot = Some(Hash::of(b"second"));
    let set = Some(Box::new(parse_patch(&["timeout=2s".to_owned()]).unwrap()));
    sim.input(|queue| {
        queue.retry(
            J1,
            Retry {
                snapshot,
                set,
                ..Retry::default()
            },
        )
    })
    .unwrap();
    let again = sim.sync("w1").grants.remove(0);
    assert_eq!(
        (again.snapshot, again.checkpoint, again.spec.timeout_ms),
        (snapshot, None, Some(2_000))
    );
    let join = sim
        .end_with("w1", "t.1", Outcome::Succeeded, |_| {})
        .grants
        .remove(0);
    assert_eq!((join.snapshot, join.spec.timeout_ms), (snapshot, None));
    let job = sim.queue.job(J1).unwrap();
    assert_eq!(
        job.snapshot(job.find("t.0").unwrap()),
        Some(Hash::of(b"first"))
    );
}

#[test]
fn added_units_may_need_those_that_the_job_has() {
    let mut sim = one_worker(9, "units: [{id: t, matrix: {n: [1, 2]}, run: x}]");
    sim.finish("w1", "t.0");
    let plan = sim
        .plan(
            "units: [{id: e, each: t, run: 'x {{n}}'}, {id: all, needs: [t, e], run: x}]",
            Some(J1),
        )
        .unwrap();
    assert_eq!(
        sim.input(|queue| queue.add(J1, plan.clone(), None, Default::default()))
            .unwrap()
            .units,
        3
    );
    assert_eq!(sim.claim("w1"), ["e.0"]);
    assert_eq!(
        sim.input(|queue| queue.add(J1, plan, None, Default::default()))
            .unwrap_err()
            .code,
        Code::BadInput
    );
}

#[test]
fn a_held_job_starts_nothing_and_comes_to_rest() {
    let mut sim = one_worker(1, JOIN);
    sim.input(|queue| queue.hold(J1)).unwrap();
    assert_eq!(sim.finish("w1", "t.0"), NOTHING);
    assert_eq!(sim.job_state(J1), JobState::Blocked);
    sim.assert_why(J1, "t.1", "muster resume j1");
    sim.input(|queue| queue.resume(J1)).unwrap();
    assert_eq!(sim.claim("w1"), ["t.1"]);
}
