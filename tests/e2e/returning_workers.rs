//! A worker that was away past its lease comes back, or a copy of it appears.

use rustix::process::Signal;

use crate::support::*;

fn freeze_past_the_lease(cluster: &Cluster, worker: &Process) {
    cluster.await_marks("runs", 1);
    worker.signal(Signal::STOP);
    wait_until("its lease expires", || {
        !cluster.events("lease_expired").is_empty()
    });
}

#[test]
fn an_attempt_that_nobody_else_has_taken_counts_whether_it_has_ended_or_still_runs() {
    let cluster = Cluster::hasty();
    let worker = cluster.worker("w1", "--slots 2");
    cluster.submit(&format!(
        "units:
          - {{id: ends, run: 'echo ends >> $MARKS/runs; {GATE}; echo weights > $MUSTER_OUT/model; echo > $MARKS/ended'}}
          - {{id: lasts, run: 'echo lasts >> $MARKS/runs; until [ -e $MARKS/back -o ! -d $MARKS ]; do sleep 0.05; done'}}"
    ));
    cluster.await_marks("runs", 2);
    freeze_past_the_lease(&cluster, &worker);
    cluster.open_gate();
    cluster.await_marks("ended", 1);
    worker.signal(Signal::CONT);
    wait_until("both are reinstated", || {
        cluster.units("/state") == ["done", "running"]
    });
    cluster.write("../marks/back", "");
    cluster.wait(0);
    assert_eq!(cluster.marks("runs").len(), 2);
    assert_eq!(cluster.got("ends"), ["model"]);
    cluster.ok("verify");
}

#[test]
fn an_attempt_that_is_further_on_ends_the_one_that_replaced_it() {
    let cluster = Cluster::hasty();
    let first = cluster.worker("w1", "");
    cluster.submit(&format!(
        "units: [{{id: a, run: 'echo $$ >> $MARKS/runs; echo on $MUSTER_WORKER; {GATE}; echo late; sleep 1'}}]"
    ));
    freeze_past_the_lease(&cluster, &first);
    let _second = cluster.worker("w2", "");
    let runs = cluster.await_marks("runs", 2);
    first.signal(Signal::CONT);
    wait_until("the second attempt is stopped", || !is_alive(&runs[1]));
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(cluster.json("receipt last a")["worker"], "w1");
    assert_eq!(cluster.ok("logs last a").out, "on w1\nlate\n");
    assert!(!cluster.ok("logs last a --attempt 2").out.contains("late"));
    cluster.ok("events last").says("attempt 1 is reinstated");
    cluster.ok("verify");
}

/// Starts a unit that prints a line before the gate and one after it, and follows it until the first is printed.
fn follow_a_gated_unit(cluster: &Cluster) -> Process {
    cluster.submit(&format!(
        "units: [{{id: a, run: 'echo $$ >> $MARKS/runs; echo on $MUSTER_WORKER; {GATE}; echo late'}}]"
    ));
    let follower = Process::start(
        &mut cluster.command("logs last a -f"),
        &cluster.path("follower.log"),
    );
    await_followed(cluster, "on w1\n");
    follower
}

fn await_followed(cluster: &Cluster, text: &str) {
    wait_until(&format!("`logs -f` prints {text:?}"), || {
        cluster.read("../follower.log").contains(text)
    });
}

#[test]
fn a_followed_log_goes_on_across_an_expired_lease_that_is_reinstated() {
    let cluster = Cluster::hasty();
    let worker = cluster.worker("w1", "");
    let mut follower = follow_a_gated_unit(&cluster);
    freeze_past_the_lease(&cluster, &worker);
    worker.signal(Signal::CONT);
    wait_until("it is reinstated", || {
        cluster.units("/state") == ["running"]
    });
    cluster.open_gate();
    assert_eq!(follower.await_end(), Some(0));
    assert_eq!(cluster.read("../follower.log"), "on w1\nlate\n");
}

#[test]
fn a_followed_log_returns_from_a_second_attempt_to_the_first_when_that_is_reinstated() {
    let cluster = Cluster::hasty();
    let first = cluster.worker("w1", "");
    let mut follower = follow_a_gated_unit(&cluster);
    freeze_past_the_lease(&cluster, &first);
    let _second = cluster.worker("w2", "");
    await_followed(&cluster, "on w2\n");
    first.signal(Signal::CONT);
    let runs = cluster.marks("runs");
    wait_until("the second attempt is stopped", || !is_alive(&runs[1]));
    cluster.open_gate();
    assert_eq!(follower.await_end(), Some(0));
    assert_eq!(
        cluster.read("../follower.log"),
        "on w1\n--- attempt 2 ---\non w2\n--- attempt 1 is reinstated ---\nlate\n"
    );
}

#[test]
fn steps_made_while_a_worker_was_frozen_are_not_overlooked() {
    let cluster = Cluster::hasty();
    let first = cluster.worker("w1", "");
    cluster.submit(&format!(
        "units:
          - id: a
            run: |
              echo METRIC n=1 step=$MUSTER_ATTEMPT; sleep 1; echo $$ >> $MARKS/runs
              until [ $MUSTER_ATTEMPT = 1 -a -e $MARKS/on -o ! -d $MARKS ]; do sleep 0.05; done
              echo METRIC n=1 step=100; echo > $MARKS/ahead; {GATE}"
    ));
    freeze_past_the_lease(&cluster, &first);
    cluster.write("../marks/on", "");
    cluster.await_marks("ahead", 1);
    let _second = cluster.worker("w2", "");
    let runs = cluster.await_marks("runs", 2);
    first.signal(Signal::CONT);
    wait_until("one attempt is stopped", || {
        !runs.iter().all(|pid| is_alive(pid))
    });
    assert!(is_alive(&runs[0]));
}

#[test]
fn the_bulky_files_of_an_attempt_that_does_not_count_are_removed() {
    let cluster = Cluster::hasty();
    let first = cluster.worker("w1", "");
    cluster.submit(&format!(
        "units:
          - id: a
            bulky: [model]
            run: echo >> $MARKS/runs; {GATE}; head -c 99999 /dev/urandom > $MUSTER_OUT/model"
    ));
    freeze_past_the_lease(&cluster, &first);
    cluster.open_gate();
    let _second = cluster.worker("w2", "");
    cluster.wait(0);
    first.signal(Signal::CONT);
    wait_until("it is refused", || {
        cluster.read("../w1.log").contains("claim_lost")
    });
    let files = |folder| std::fs::read_dir(cluster.path(folder)).unwrap().count();
    wait_until("its file is gone", || {
        files("w1/worker/bulky") + files("w1/worker/outbox") == 0
    });
    assert_eq!(cluster.got("a"), ["model"]);
}

#[test]
fn a_worker_on_a_copy_of_a_home_is_refused_and_the_original_keeps_its_unit() {
    let cluster = Cluster::new();
    cluster.worker("w1", "").kill();
    std::fs::create_dir_all(cluster.path("copy/worker")).unwrap();
    std::fs::copy(
        cluster.path("w1/worker/identity.json"),
        cluster.path("copy/worker/identity.json"),
    )
    .unwrap();
    let _original = cluster.worker("w1", "");
    cluster.submit(&format!(
        "units: [{{id: a, run: 'echo >> $MARKS/runs; {GATE}'}}]"
    ));
    cluster.await_marks("runs", 1);
    // Each refused start counts up the copy's incarnation, past that of the original.
    for _ in 0..3 {
        let mut copy = cluster.worker_command("w1", cluster.nats_port.0, "");
        Ran::of(copy.env("MUSTER_HOME", cluster.path("copy")))
            .exits(5)
            .says("a copy of this home");
    }
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(cluster.marks("runs").len(), 1);
}
