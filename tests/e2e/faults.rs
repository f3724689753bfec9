//! Tests that no acknowledged work is lost and none counts twice when a worker, the coordinator or NATS is killed,
//! frozen or cut off.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::relay::{self, Fate};
use crate::support::*;

const MARK: &str = "echo $MUSTER_UNIT >> $MARKS/runs";

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn a_frozen_workers_attempt_is_stopped_and_overwrites_nothing() {
    let cluster = Cluster::hasty();
    let frozen = cluster.worker("w1", "");
    // One of its attempts ends while the worker is frozen, and the other would run for ever.
    cluster.submit(&format!(
        "units:
          - id: a
            matrix: {{ends: [yes, no]}}
            run: |
              echo $MUSTER_WORKER > $MUSTER_OUT/by; echo $$ >> $MARKS/$MUSTER_WORKER; {GATE}
              [ $MUSTER_WORKER-{{{{ends}}}} != w1-no ] || sleep 600"
    ));
    let old = cluster.await_marks("w1", 2);
    frozen.signal(Signal::STOP);
    cluster.open_gate();
    let _other = cluster.worker("w2", "");
    cluster.wait(0);
    assert_eq!(cluster.worker_states(), ["lost", "up"]);

    frozen.signal(Signal::CONT);
    wait_until("both are refused", || {
        cluster.read("../w1.log").matches("claim_lost").count() == 2
    });
    assert!(old.iter().all(|pid| !is_alive(pid)));
    assert_eq!(cluster.events("receipt").len(), 2);
    cluster.ok("get last -o got");
    assert_eq!(
        [cluster.read("got/a.0/by"), cluster.read("got/a.1/by")],
        ["w2\n", "w2\n"]
    );
}

#[test]
fn a_unit_that_kills_every_worker_is_blocked_after_three() {
    let cluster = Cluster::hasty();
    let mut workers = ["w1", "w2", "w3", "w4"].map(|name| cluster.worker(name, ""));
    cluster.submit("units: [{id: a, run: 'echo last words; sleep 2; kill -9 $(cat $MUSTER_WORKER_HOME/lock); sleep 600'}]");
    cluster
        .wait(1)
        .says("blocked")
        .says("its lease was lost 3 times")
        .says("last words");
    assert_eq!(
        workers
            .iter_mut()
            .filter_map(|worker| worker.has_ended().then_some(()))
            .count(),
        3
    );
    assert_eq!(
        cluster
            .ok("events last --attention --json")
            .out
            .lines()
            .count(),
        1
    );
}

#[test]
fn nothing_runs_again_after_the_coordinator_is_killed() {
    let mut cluster = Cluster::hasty();
    let _worker = cluster.worker("w1", "--slots 2");
    cluster.submit(&format!(
        "units:
          - {{id: done, matrix: {{n: [1, 2]}}, run: '{MARK}'}}
          - {{id: ends, needs: done, run: '{MARK}; {GATE}; sleep 0.2; seq 99999 > $MUSTER_OUT/x; echo > $MARKS/ended'}}
          - {{id: lasts, needs: done, run: '{MARK}; until [ -e $MARKS/back ]; do sleep 0.05; done'}}
          - {{id: later, needs: [ends, lasts], run: '{MARK}; test -s $MUSTER_IN/ends/x'}}"
    ));
    cluster.await_marks("runs", 4);
    cluster.coordinator.kill();
    cluster
        .run("status")
        .exits(8)
        .says("start `muster coordinator` again");
    cluster.open_gate();
    cluster.await_marks("ended", 1);
    // The outage is the input here: longer than a lease.
    std::thread::sleep(std::time::Duration::from_secs(3));
    cluster.restart_coordinator();
    cluster.write("../marks/back", "");
    cluster.wait(0);
    assert_eq!(
        sorted(cluster.marks("runs")),
        ["done.0", "done.1", "ends", "lasts", "later"]
    );
    cluster.ok("verify");
}

/// A unit runs all through ten lease periods, at whose start and end `switch` is called.
fn outlasts_ten_leases(cluster: &Cluster, switch: impl Fn(bool)) {
    let _workers = [cluster.worker("w1", ""), cluster.worker("w2", "")];
    cluster.submit(&format!(
        "units: [{{id: a, run: '{MARK}; {GATE}; sleep 3'}}]"
    ));
    cluster.await_marks("runs", 1);
    switch(true);
    std::thread::sleep(std::time::Duration::from_secs(20));
    switch(false);
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(
        (
            cluster.marks("runs").len(),
            cluster.events("lease_expired").len()
        ),
        (1, 0)
    );
}

#[test]
fn no_lease_expires_in_ten_periods_also_if_the_coordinator_or_nats_is_frozen_or_cut_off() {
    let freeze =
        |process: &Process, is_on| process.signal(if is_on { Signal::STOP } else { Signal::CONT });
    let [calm, frozen, nats_frozen, mut cut_off] = [(); 4].map(|()| Cluster::hasty());
    let is_cut = Arc::new(AtomicBool::new(false));
    let seen = is_cut.clone();
    let judge = move |_: &[u8]| {
        if seen.load(Ordering::SeqCst) {
            Fate::Lose
        } else {
            Fate::Pass
        }
    };
    cut_off.restart_coordinator_through(relay::start(cut_off.nats_port.0, judge));
    std::thread::scope(|scope| {
        scope.spawn(|| outlasts_ten_leases(&calm, |_| {}));
        scope.spawn(|| outlasts_ten_leases(&frozen, |is_on| freeze(&frozen.coordinator, is_on)));
        scope.spawn(|| outlasts_ten_leases(&nats_frozen, |is_on| freeze(&nats_frozen.nats, is_on)));
        scope
            .spawn(|| outlasts_ten_leases(&cut_off, |is_on| is_cut.store(is_on, Ordering::SeqCst)));
    });
}

#[test]
fn a_jump_of_a_workers_clock_changes_no_lease_timeout_or_duration() {
    let cluster = Cluster::hasty();
    let library = format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let mut command = cluster.worker_command("w1", cluster.nats_port.0, "");
    command
        .env("LD_PRELOAD", library)
        .env("FAKETIME_TIMESTAMP_FILE", cluster.path("marks/clock"));
    cluster.write("../marks/clock", "+0");
    let _worker = cluster.join(
        "w1",
        command
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    );
    for (offset, hours) in [("+6h", 6.0), ("+0", -6.0)] {
        cluster.finish(&format!(
            "units:
              - id: a
                timeout: 1h
                run: |
                  before=$(date +%s); echo {offset} > $MARKS/new; mv $MARKS/new $MARKS/clock
                  sleep 2.5; echo METRIC jump=$(($(date +%s) - before))"
        ));
        let receipt = cluster.json("receipt last a");
        assert_eq!(
            (receipt["metrics"]["jump"].as_f64().unwrap() / 3600.0).round(),
            hours
        );
        assert!(
            (2_500..120_000).contains(&receipt["duration_ms"].as_u64().unwrap()),
            "{receipt}"
        );
    }
    assert_eq!(cluster.events("leased").len(), 2);
    cluster.ok("verify");
}

#[test]
fn every_unit_completes_once_after_the_nats_store_is_wiped() {
    let mut cluster = Cluster::new();
    cluster.submit(&format!(
        "units: [{{id: a, matrix: {{n: range(6)}}, run: '{MARK}; {GATE}'}}]"
    ));
    cluster.restart_nats_with_an_empty_store();
    let _worker = cluster.worker("w1", "--slots 2");
    cluster.await_marks("runs", 2);
    cluster.restart_nats_with_an_empty_store();
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(
        sorted(cluster.marks("runs")),
        ["a.0", "a.1", "a.2", "a.3", "a.4", "a.5"]
    );
}

/// Decides `fate` for the message that is number `nth`, from 1, of those that hold `words`. Also counts those.
fn relay(
    cluster: &Cluster,
    words: &'static str,
    nth: usize,
    fate: fn() -> Fate,
) -> (u16, Arc<AtomicUsize>) {
    let seen = Arc::new(AtomicUsize::new(0));
    let counted = seen.clone();
    let judge = move |payload: &[u8]| match String::from_utf8_lossy(payload).contains(words) {
        true if counted.fetch_add(1, Ordering::SeqCst) + 1 == nth => fate(),
        _ => Fate::Pass,
    };
    (relay::start(cluster.nats_port.0, judge), seen)
}

#[test]
fn a_unit_runs_once_when_a_grant_a_receipt_or_its_confirmation_is_lost() {
    for words in [r#""grants""#, r#""reports""#, r#""confirmed""#] {
        let cluster = Cluster::on(Sandbox::new(), "4s");
        let (port, seen) = relay(&cluster, words, 1, || Fate::Lose);
        let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
        cluster.finish(&format!("units: [{{id: a, run: '{MARK}'}}]"));
        wait_until("it is sent again", || seen.load(Ordering::SeqCst) >= 2);
        assert_eq!(
            (
                cluster.marks("runs").len(),
                cluster.events("leased").len(),
                cluster.events("receipt").len()
            ),
            (1, 1, 1),
            "{words}"
        );
    }
}

#[test]
fn a_unit_still_runs_when_its_grant_is_lost_and_its_worker_restarts() {
    let cluster = Cluster::new();
    let (port, seen) = relay(&cluster, r#""grants""#, 1, || Fate::Lose);
    let mut worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    cluster.submit(&format!("units: [{{id: a, run: '{MARK}'}}]"));
    wait_until("the grant is lost", || seen.load(Ordering::SeqCst) >= 1);
    worker.kill();
    let _worker = cluster.worker("w1", "");
    cluster.run("wait last --timeout 25s").exits(0);
}

const LARGE: &str =
    "units: [{id: a, run: 'echo a >> $MARKS/runs; head -c 20971520 /dev/urandom > $MUSTER_OUT/x'}]";

#[test]
fn an_upload_goes_on_where_the_connection_broke() {
    let cluster = Cluster::with_files_on_nats();
    let (port, parts) = relay(&cluster, "put_part", 30, || Fate::BreakConnection);
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    cluster.finish(LARGE);
    assert!(
        (41..=57).contains(&parts.load(Ordering::SeqCst)),
        "40 parts, and the few that were on their way: {parts:?}"
    );
    assert_eq!(cluster.marks("runs"), ["a"]);
    cluster.ok("verify");
}

#[test]
fn an_upload_goes_on_after_nats_has_stopped() {
    let mut cluster = Cluster::with_files_on_nats();
    let passed = Arc::new(AtomicUsize::new(0));
    let allowed = Arc::new(AtomicUsize::new(30));
    let count = passed.clone();
    let most = allowed.clone();
    let port = relay::start(cluster.nats_port.0, move |payload| {
        let next = |count| (count < most.load(Ordering::SeqCst)).then_some(count + 1);
        let is_part = String::from_utf8_lossy(payload).contains("put_part");
        if is_part
            && count
                .fetch_update(Ordering::SeqCst, Ordering::SeqCst, next)
                .is_err()
        {
            Fate::Lose
        } else {
            Fate::Pass
        }
    });
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    cluster.submit(LARGE);
    wait_until("most of it is uploaded", || {
        passed.load(Ordering::SeqCst) == 30
    });
    cluster.nats.kill();
    allowed.store(usize::MAX, Ordering::SeqCst);
    cluster.restart_nats_with_an_empty_store();
    cluster.wait(0);
    assert!(
        passed.load(Ordering::SeqCst) <= 57,
        "40 parts, and the few that were on their way: {passed:?}"
    );
    assert_eq!(cluster.marks("runs"), ["a"]);
    cluster.ok("verify");
}

#[test]
fn a_worker_that_is_killed_during_an_upload_delivers_it_when_it_is_back() {
    let cluster = Cluster::with_files_on_nats();
    let (port, parts) = relay(&cluster, "put_part", 1, || Fate::Lose);
    let mut worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    cluster.submit(LARGE);
    wait_until("the upload has begun", || parts.load(Ordering::SeqCst) > 10);
    assert_eq!(
        cluster.units("/state"),
        ["running"],
        "it is not done while a file is missing"
    );
    worker.kill();
    let _worker = cluster.worker("w1", "");
    cluster.wait(0);
    assert_eq!(cluster.marks("runs"), ["a"]);
    cluster.ok("verify").says("20 MiB");
}
