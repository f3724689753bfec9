//! Tests that a unit waits for a worker whose release has the features that it needs, and that the units of a job
//! share its limit on kept files.

use std::sync::Arc;

use muster_proto::files::{Artifacts, to_json};
use muster_proto::limits::{GIB, KEPT_BYTES_PER_JOB, KEPT_BYTES_PER_UNIT};
use muster_proto::machine::Machine;
use muster_proto::plan::Plan;
use muster_proto::receipt::Outcome;
use muster_proto::{Hash, features};

use crate::sim::*;

#[test]
fn a_unit_with_a_new_field_waits_for_a_worker_that_knows_it() {
    let fields = [
        "strict: true",
        "interactive: true",
        "grace: 1m",
        "capture: false",
        "checkpoint: out",
        "summary: {m: max}",
        "metrics: {m: '(?P<step>.) (?P<value>.)'}",
    ];
    for field in fields {
        let plan =
            format!("units: [{{id: new, run: x, {field}}}, {{id: plain, run: x, outputs: []}}]");
        let mut sim = Sim::new([("old", cpus(4))]);
        assert!(
            sim.submit(&plan)[0].contains("old runs a release of muster that does not know"),
            "{field}"
        );
        assert_eq!(sim.claim("old"), ["plain"]);
        sim.assert_why(J1, "new", field.split(':').next().unwrap());

        let mut sim = Sim::new([(
            "new",
            Machine {
                features: features::of_worker(),
                ..cpus(4)
            },
        )]);
        sim.submit(&plan);
        assert_eq!(sim.claim("new").len(), 2);
    }
}

fn submit_keeping_changes(sim: &mut Sim, yaml: &str) {
    let plan = Arc::new(Plan {
        keep_changes: true,
        ..Plan::clone(&sim.plan(yaml, None).unwrap().1)
    });
    let hash = Hash::of(&to_json(&plan));
    sim.plans.insert(hash, plan.clone());
    sim.input(|queue| queue.submit((hash, plan), None, Default::default()))
        .unwrap();
}

fn allowances(sim: &Sim) -> Vec<Option<u64>> {
    sim.workers["w"]
        .held
        .iter()
        .map(|(grant, _)| grant.keep_bytes)
        .collect()
}

#[test]
fn only_a_users_plan_without_outputs_keeps_its_working_folder() {
    let mut sim = Sim::new([("w", cpus(4))]);
    submit_keeping_changes(
        &mut sim,
        "units: [{id: a, run: x}, {id: b, run: x, outputs: []}, {id: c, run: x, outputs: [y]}]",
    );
    sim.claim("w");
    sim.submit("units: [{id: stored_by_an_older_release, run: x}]");
    sim.claim("w");
    assert_eq!(
        allowances(&sim),
        [Some(KEPT_BYTES_PER_UNIT), None, None, None]
    );
}

#[test]
fn the_units_of_a_job_share_its_limit_and_what_one_leaves_goes_to_the_others() {
    let mut sim = Sim::new([("w", cpus(1))]);
    submit_keeping_changes(&mut sim, "units: [{id: a, matrix: {n: range(40)}, run: x}]");
    sim.claim("w");
    assert_eq!(allowances(&sim), [Some(GIB / 2)]);
    let mut uploaded = 0;
    for cell in 0..40 {
        let size = if cell < 10 {
            0
        } else {
            allowances(&sim)[0].unwrap()
        };
        uploaded += size;
        sim.end_with("w", &format!("a.{cell}"), Outcome::Succeeded, |receipt| {
            receipt.kept.files = Artifacts::Stored {
                tree: Hash::ZERO,
                count: 2,
                size: size + GIB,
                bulky_size: GIB,
            };
        });
    }
    assert_eq!(uploaded, KEPT_BYTES_PER_JOB);
    assert!(
        sim.queue
            .status(J1)
            .unwrap()
            .notes
            .join("\n")
            .contains("40 GiB stayed on the workers")
    );
}
