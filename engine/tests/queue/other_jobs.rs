//! When a unit that needs those of another job may start.

use std::sync::Arc;

use muster_engine::queue::Job;
use muster_proto::api::{JobState, Retry};
use muster_proto::files::to_json;
use muster_proto::plan::{self, Options, Outline, Plan, document};
use muster_proto::receipt::Outcome;
use muster_proto::{Hash, JobId};

use crate::sim::*;

/// Resolves a plan whose only need in another job is `source/t`.
fn plan_needing(sim: &mut Sim, source: JobId, yaml: &str) -> (Hash, Arc<Plan>) {
    let outline = Outline {
        id: format!("{source}/t"),
        cells: sim.queue.job(source).unwrap().cells_named("t").unwrap(),
    };
    let options = Options {
        default_name: "test".to_owned(),
        other_jobs: [(outline.id.clone(), outline)].into(),
        ..Options::default()
    };
    let root = document::parse(yaml.as_bytes(), false).unwrap();
    let plan = Arc::new(plan::resolve(&root, &options).unwrap().plan);
    let hash = Hash::of(&to_json(&plan));
    sim.plans.insert(hash, plan.clone());
    (hash, plan)
}

/// Starts `t.0` and `t.1` of the first job, and submits `yaml` as the second.
fn two_jobs(yaml: &str) -> Sim {
    let mut sim = Sim::new([("w1", cpus(9))]);
    sim.submit("units: [{id: t, matrix: {n: [1, 2]}, run: x}]");
    sim.sync("w1");
    let plan = plan_needing(&mut sim, J1, yaml);
    sim.input(|queue| queue.submit(plan, None, Default::default()))
        .unwrap();
    sim
}

#[test]
fn each_cell_starts_when_its_own_is_done_and_a_join_when_all_are() {
    let mut sim =
        two_jobs("units: [{id: e, each: j1/t, run: x}, {id: sum, needs: [j1/t], run: x}]");
    assert_eq!(sim.job_state(J2), JobState::Running);
    sim.finish("w1", "t.1");
    assert_eq!(sim.claim("w1"), ["e.1"]);
    sim.assert_why(J2, "sum", "waits for j1/t (1 done, 1 pending)");
    let job = sim.queue.job(J2).unwrap();
    assert_eq!(Job::restore(&job.save().unwrap()).as_ref(), Some(job));
    sim.restart_coordinator();
    sim.finish("w1", "t.0");
    assert_eq!(sim.claim("w1"), ["e.0", "sum"]);
}

#[test]
fn a_failure_blocks_the_dependant_until_the_source_is_retried() {
    let mut sim = two_jobs("units: [{id: sum, needs: [j1/t], run: x}]");
    sim.finish("w1", "t.0");
    sim.end("w1", "t.1", Outcome::Failed);
    assert_eq!(sim.job_state(J2), JobState::Blocked);
    sim.input(|queue| queue.retry(J1, Retry::default()))
        .unwrap();
    assert_eq!(sim.job_state(J2), JobState::Running);
    sim.input(|queue| queue.hold(J1)).unwrap();
    assert_eq!(sim.job_state(J2), JobState::Blocked);
    sim.input(|queue| queue.resume(J1)).unwrap();
    assert_eq!(sim.claim("w1"), ["t.1"]);
    sim.finish("w1", "t.1");
    assert_eq!(sim.claim("w1"), ["sum"]);
}

#[test]
fn when_finished_accepts_a_cancelled_source() {
    let mut sim = two_jobs("units: [{id: sum, needs: [j1/t], when: finished, run: x}]");
    sim.input(|queue| queue.cancel(J1, None)).unwrap();
    assert_eq!(sim.claim("w1"), ["sum"]);
}

#[test]
fn a_job_cannot_wait_for_a_newer_one() {
    let mut sim = two_jobs("units: [{id: t, needs: [j1/t], run: x}]");
    let plan = plan_needing(&mut sim, J2, "units: [{id: last, needs: [j2/t], run: x}]");
    let refused = sim.input(|queue| queue.add(J1, plan, None, Default::default()));
    assert!(refused.unwrap_err().message.contains("only for older jobs"));
}
