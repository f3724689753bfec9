//! Tests that this binary works with a worker, a client and a home of the last release.

use std::process::Command;

use rustix::process::Signal;

use crate::downloads;
use crate::sharing::{RESUMING, with_gpus};
use crate::studies::cast;
use crate::support::*;

const PLAN: &str = "units:
  - {id: train, run: 'echo >> $MARKS/runs; GATE; echo METRIC loss=0.5; seq 99999 > $MUSTER_OUT/model'}
  - {id: test, needs: train, run: 'test -s $MUSTER_IN/train/model'}";

/// The same command, run by the released binary.
pub fn released(command: &Command) -> Command {
    let binary = format!("{ROOT}/target/released-f43fd6b/muster");
    assert!(
        std::path::Path::new(&binary).exists(),
        "{binary} is missing: `tests/run -- --ignored` builds it"
    );
    inside(&["sh", "-c", r#"shift; exec "$0" "$@""#, &binary], command)
}

fn old_client(sandbox: &Sandbox, line: &str) -> Ran {
    Ran::of(&mut released(&sandbox.command(line))).exits(0)
}

#[test]
#[ignore = "it needs the released binary, which takes minutes to build"]
fn a_released_worker_and_client_work_with_this_coordinator_and_a_late_result_counts() {
    let cluster = Cluster::hasty();
    let mut worker = cluster.join(
        "w1",
        &mut released(&cluster.worker_command("w1", cluster.nats_port.0, "")),
    );
    cluster.write("plan.yaml", PLAN.replace("GATE", GATE));
    old_client(&cluster, "submit plan.yaml");
    cluster.await_marks("runs", 1);
    Ran::of(&mut cluster.elsewhere("w1", "worker --restart"))
        .exits(5)
        .says("too old");
    worker.signal(Signal::STOP);
    wait_until("its lease expires", || {
        !cluster.events("lease_expired").is_empty()
    });
    cluster.open_gate();
    worker.signal(Signal::CONT);
    old_client(&cluster, "wait last");
    assert_eq!(cluster.marks("runs").len(), 1);
    old_client(&cluster, "results last").says("0.5");
    for line in [
        "status last",
        "units last",
        "events last",
        "logs last train",
        "workers",
        "get last -o got",
        "gc",
        "verify",
    ] {
        old_client(&cluster, line);
    }
    assert_eq!(cluster.read("got/train/model").lines().count(), 99_999);

    // This release's worker then takes over that worker's home.
    worker.signal(Signal::TERM);
    worker.await_end();
    // The released client reads past the kinds of event that it does not know.
    cluster.ok("workers forget w1");
    cluster.ok("token create ada --expires 1h");
    old_client(&cluster, "events").says("worker_forgotten");
    for line in ["verify", "handoff", "token list", "wait last"] {
        old_client(&cluster, line);
    }
    let _worker = cluster.worker("w1", "");
    cluster.finish("units: [{id: a, run: 'true'}]");
}

#[test]
#[ignore = "it needs the released binary, which takes minutes to build"]
fn a_job_that_the_released_local_pool_began_goes_on_from_its_checkpoint() {
    let pool = Sandbox::new();
    let run = format!(
        "cat $MUSTER_CHECKPOINT/step >> $MARKS/found; echo 7 > $MUSTER_CHECKPOINT/step; echo >> $MARKS/runs; {GATE}"
    );
    pool.write("plan.yaml", format!("units: [{{id: a, run: '{run}'}}]"));
    old_client(&pool, "submit plan.yaml");
    pool.await_marks("runs", 1);
    old_client(&pool, "stop");
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.marks("found"), ["7"]);
    pool.ok("verify");
}

#[test]
#[ignore = "it needs the released binary, which takes minutes to build"]
fn a_study_that_the_release_began_is_finished_by_its_worker_and_read_by_its_client() {
    let pool = Sandbox::new();
    cast(&pool);
    pool.write("scale_up.sh", "[ -e $MARKS/mended ] || exit 1");
    let start = "study start idea.md --roles roles.yaml --project-root . --wait";
    Ran::of(&mut released(&pool.command(start))).exits(1);
    old_client(&pool, "stop");
    std::fs::write(pool.path("marks").join("mended"), "").unwrap();

    let cluster = Cluster::on(pool, "30s");
    let _worker = cluster.join(
        "w1",
        &mut released(&cluster.worker_command("w1", cluster.nats_port.0, "")),
    );
    cluster.ok("retry j1");
    old_client(&cluster, "wait j1").says("closed, accepted");
    assert_has(
        &cluster.read("report.md"),
        "### Run 1: `run_pilot_experiment`",
    );
    cluster.ok("verify");
}

#[test]
#[ignore = "it needs the released binary, which takes minutes to build"]
fn studies_that_the_released_engine_drove_go_on_and_stay_verified() {
    let pool = Sandbox::new();
    let queue = r#"{"units": [{"id": "run", "type": "run"}, {"id": "close", "type": "close", "blocked_by": "run"}]}"#;
    let old = |root: &str, verbs: &[&str]| {
        for verb in verbs {
            old_client(&pool, &format!("engine --project-root {root} {verb}"));
        }
    };
    for root in ["open", "closed"] {
        pool.write(&format!("{root}/workflow_queue.json"), queue);
        old(
            root,
            &[
                "init",
                "claim",
                "execute-run --unit run -- echo METRIC acc=1",
                "complete --unit run",
                "claim",
            ],
        );
    }
    old("closed", &["complete --unit close"]);
    old_client(&pool, "stop");

    pool.ok("engine --project-root open complete --unit close");
    assert_has(
        &pool.read("open/report.md"),
        "| acc | 1 | none, from one cell |",
    );
    for root in ["open", "closed"] {
        pool.ok(&format!("engine --project-root {root} verify-close"));
        pool.ok(&format!(
            "engine --project-root {root} verify-close --folder-only"
        ));
        old(root, &["init", "verify-close"]);
    }
}

#[test]
#[ignore = "it needs the released binary, which takes minutes to build"]
fn a_unit_on_a_released_worker_is_preempted_and_resumes() {
    let cluster = with_gpus(1);
    let command = cluster.worker_command("w1", cluster.nats_port.0, "");
    let _worker = cluster.join("w1", &mut released(&command));
    cluster.submit(RESUMING);
    cluster.await_marks("started", 1);
    old_client(&cluster, "run --code none --gpus 1 --priority 1 -- true");
    old_client(&cluster, "wait j1");
    assert_eq!(cluster.events("preempted").len(), 1);
    assert_eq!(cluster.marks("started").len(), 1);
    old_client(&cluster, "status j1");
}

#[test]
#[ignore = "it needs the released binary, which takes minutes to build"]
fn this_client_gets_many_files_from_a_released_coordinator() {
    let pool = Sandbox::new();
    pool.write("plan.yaml", downloads::PLAN);
    old_client(&pool, "submit plan.yaml");
    old_client(&pool, "wait last");
    let coordinator = pool.holder("pool");
    pool.ok("get j1 -o got");
    downloads::assert_has_all_files(&pool);
    assert_eq!(pool.holder("pool"), coordinator);
}
