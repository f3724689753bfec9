//! Tests that this binary works with a worker, a client and a home of the last release.

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const PLAN: &str = "units:
  - {id: train, run: 'echo >> $MARKS/runs; GATE; echo METRIC loss=0.5; seq 99999 > $MUSTER_OUT/model'}
  - {id: test, needs: train, run: 'test -s $MUSTER_IN/train/model'}";

/// The same command, run by the released binary.
fn released(command: &Command) -> Command {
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
