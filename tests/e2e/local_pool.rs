//! The pool that a command starts by itself.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn commands_that_start_at_once_share_one_pool() {
    let pool = Sandbox::new();
    let ran: Vec<Ran> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..5)
            .map(|_| scope.spawn(|| pool.run("run --json --code none -- true")))
            .collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap().exits(0))
            .collect()
    });
    let mut jobs: Vec<String> = ran
        .iter()
        .map(|ran| ran.json()["job"].to_string())
        .collect();
    jobs.sort();
    assert_eq!(jobs.concat(), r#""j1""j2""j3""j4""j5""#);
}

#[test]
fn units_see_the_submitting_shell_which_stays_out_of_the_ledger() {
    let pool = Sandbox::new();
    Ran::of(pool.command("status").env("FIRST", "stale")).exits(0);
    let ran = Ran::of(
        pool.command("run -- sh -c")
            .arg("echo ${FIRST:-unset} $SECOND | rev")
            .env("SECOND", "private"),
    )
    .exits(0);
    assert_has(&ran.out, "etavirp tesnu");
    assert!(!pool.ok("ledger export").out.contains("private"));
}

#[test]
fn it_exits_when_idle_but_not_while_a_unit_runs() {
    let pool = Sandbox::new().with("MUSTER_IDLE", "300ms");
    pool.submit("units: [{id: a, run: 'sleep 2; echo >> $MARKS/runs'}]");
    wait_until("the pool has gone", || {
        pool.holder("pool").is_none() && pool.holder("worker").is_none()
    });
    assert_eq!(pool.marks("runs").len(), 1);
    assert_eq!(pool.units("/attempts"), ["1"]);
}

#[test]
fn ctrl_c_detaches_and_stop_hands_back() {
    let pool = Sandbox::new();
    pool.write(
        "plan.yaml",
        format!("units: [{{id: a, run: 'echo started; echo >> $MARKS/runs; {GATE}'}}]"),
    );
    let mut run = Process::start(&mut pool.command("run plan.yaml"), &pool.path("run.log"));
    wait_until("its output is streamed", || {
        pool.read("../run.log").contains("started")
    });
    run.signal(Signal::INT);
    assert_eq!(run.await_end(), Some(130));
    assert_has(&pool.read("../run.log"), "muster cancel j1");
    pool.run("wait last --timeout 50ms").exits(8);

    pool.ok("stop").says("1 unit will run again");
    assert!(pool.holder("pool").is_none() && pool.holder("worker").is_none());
    pool.ok("stop").says("no pool runs");
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.marks("runs").len(), 2);
}

#[test]
fn a_unit_outlives_the_coordinator_and_the_pool_outlives_its_worker() {
    let pool = Sandbox::new();
    pool.submit(&format!(
        "units: [{{id: a, run: 'echo >> $MARKS/runs; {GATE}'}}]"
    ));
    pool.await_marks("runs", 1);
    let mut waiting = Process::start(&mut pool.command("wait last"), &pool.path("wait.log"));
    signal(pool.holder("pool").unwrap(), Signal::KILL);
    pool.open_gate();
    assert_eq!(
        (waiting.await_end(), pool.marks("runs").len()),
        (Some(0), 1)
    );

    signal(pool.holder("worker").unwrap(), Signal::KILL);
    pool.finish("units: [{id: a, run: 'true'}]");
}

#[test]
fn a_bad_setting_of_the_pool_is_told_to_the_command_that_starts_it() {
    Sandbox::new()
        .with("MUSTER_GPU_INVENTORY", "absent.json")
        .run("status")
        .exits(2)
        .says("the GPU inventory absent.json");
}

#[test]
fn stop_does_not_count_a_cancelled_unit_that_is_still_ending() {
    let pool = Sandbox::new();
    // It outlasts TERM until the pool is being stopped, which `pool/endpoint.json` going away shows.
    let endpoint = pool.home.join("pool/endpoint.json");
    pool.submit(&format!(
        "units:
          - {{id: goes_on, run: 'echo >> $MARKS/runs; {GATE}'}}
          - id: cancelled
            grace: 60s
            run: trap '' TERM; echo >> $MARKS/runs; while [ -e {} ]; do sleep 0.05; done",
        endpoint.display()
    ));
    pool.await_marks("runs", 2);
    pool.ok("cancel last cancelled");
    assert_eq!(pool.json("workers")[0]["running"], 2);
    pool.ok("stop").says("1 unit will run again");
}

#[test]
fn the_command_that_starts_a_stopped_pool_finds_its_worker_up() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, run: 'true'}]");
    pool.ok("stop");
    assert_eq!(column(&pool.json("status")["workers"], "/state"), ["up"]);
}
