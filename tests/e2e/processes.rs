//! When an attempt ends, for any reason, no process of it is left.

use rustix::process::Signal;

use crate::support::*;

/// Starts a child in a session of its own that ignores TERM and has an empty environment, and then runs `then`.
fn plan(then: &str, fields: &str) -> String {
    format!(
        r#"units:
  - id: a
    {fields}
    run: |
      setsid env -i /bin/sh -c "trap '' TERM; echo \$\$ >> $MARKS/child; exec sleep 600" &
      until [ -s $MARKS/child ]; do sleep 0.02; done
      echo $PPID >> $MARKS/keeper
      {then}"#
    )
}

#[test]
fn after_an_exit() {
    let pool = Sandbox::new();
    pool.finish(&plan("exit 0", ""));
    assert!(!is_alive(&pool.marks("child")[0]));
}

#[test]
fn after_a_timeout() {
    let pool = Sandbox::new();
    pool.submit(&plan("sleep 600", "timeout: 2s"));
    pool.wait(1).says("timed out");
    assert!(!is_alive(&pool.marks("child")[0]));
}

#[test]
fn after_a_cancel() {
    let pool = Sandbox::new();
    pool.submit(&plan(
        "trap 'echo told; exit 0' TERM; echo > $MARKS/ready; sleep 600 & wait",
        "",
    ));
    pool.await_marks("ready", 1);
    pool.ok("cancel last");
    pool.wait(1).says("cancelled");
    assert!(!is_alive(&pool.marks("child")[0]));
    assert_eq!(pool.ok("logs last a").out, "told\n");
}

#[test]
fn after_its_worker_is_killed() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w1", "");
    cluster.submit(&plan("sleep 600", ""));
    let keeper = cluster.await_marks("keeper", 1).remove(0);
    worker.kill();
    wait_until("all are gone", || {
        !is_alive(&cluster.marks("child")[0]) && !is_alive(&keeper)
    });
}

#[test]
fn after_its_keeper_is_killed() {
    let pool = Sandbox::new();
    pool.submit(&plan("[ $MUSTER_ATTEMPT = 2 ] || sleep 600", ""));
    signal(
        pool.await_marks("keeper", 1)[0].parse().unwrap(),
        Signal::KILL,
    );
    pool.wait(0);
    assert!(!is_alive(&pool.marks("child")[0]));
    assert_eq!(pool.json("receipt last a --attempt 1")["outcome"], "fault");
}

#[test]
fn after_both_are_killed_the_next_worker_sweeps() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w1", "");
    cluster.submit(&plan("[ $MUSTER_ATTEMPT = 2 ] || sleep 600", ""));
    let keeper: u32 = cluster.await_marks("keeper", 1)[0].parse().unwrap();
    worker.signal(Signal::STOP);
    signal(keeper, Signal::KILL);
    worker.kill();
    assert!(is_alive(&cluster.marks("child")[0]));
    let _worker = cluster.worker("w1", "");
    assert!(!is_alive(&cluster.marks("child")[0]));
    cluster.wait(0);
}

#[test]
fn a_unit_that_passes_its_memory_is_stopped() {
    let pool = Sandbox::new();
    pool.submit(r#"units: [{id: a, memory: 50MiB, run: [python3, -c, "import time; x = b'x' * 200_000_000; time.sleep(600)"]}]"#);
    pool.wait(1).says("used more than its `memory` of 50 MiB");
}

#[test]
fn a_term_to_the_whole_service_is_a_hand_back_even_if_the_unit_exits_with_0() {
    let pool = Sandbox::new();
    pool.submit(
        "units: [{id: a, run: 'trap exit TERM; echo $PPID $$ > $MARKS/pids; while [ $MUSTER_ATTEMPT = 1 ]; do sleep 0.05; done'}]",
    );
    let pids = pool.await_marks("pids", 1).remove(0);
    let (keeper, unit) = pids.split_once(' ').unwrap();
    // Frozen, so that it learns of both at once.
    signal(keeper.parse().unwrap(), Signal::STOP);
    [keeper, unit]
        .into_iter()
        .for_each(|pid| signal(pid.parse().unwrap(), Signal::TERM));
    wait_until("the unit has exited", || !is_alive(unit));
    signal(keeper.parse().unwrap(), Signal::CONT);
    pool.wait(0);
    assert_eq!(
        pool.json("receipt last a --attempt 1")["outcome"],
        "handed_back"
    );
}
