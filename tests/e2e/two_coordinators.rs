//! Of two coordinators of one pool, the one that started later goes on.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::relay::{self, Fate};
use crate::support::*;

fn two_gated_cells() -> String {
    format!("units: [{{id: a, matrix: {{n: [1, 2]}}, run: 'echo >> $MARKS/runs; {GATE}'}}]")
}

/// Stalls the cluster's coordinator, and starts another on a copy of its home.
fn take_over(cluster: &Cluster) -> (Sandbox, Process) {
    cluster.coordinator.signal(Signal::STOP);
    let copy = Sandbox::new();
    Ran::of(
        Command::new("cp")
            .arg("-a")
            .arg(&cluster.home)
            .arg(&copy.home),
    )
    .exits(0);
    let second = copy.serve(&format!(
        "--nats nats://127.0.0.1:{} --listen 127.0.0.1:0",
        cluster.nats_port.0
    ));
    (copy, second)
}

#[test]
fn a_stalled_coordinator_that_was_replaced_stops_and_does_not_start_again() {
    let mut cluster = Cluster::new();
    let _worker = cluster.worker("w1", "--slots 1");
    cluster.submit(&two_gated_cells());
    cluster.await_marks("runs", 1);
    let (copy, mut second) = take_over(&cluster);
    cluster.coordinator.signal(Signal::CONT);
    assert_eq!(cluster.coordinator.await_end(), Some(5));
    assert_has(
        &cluster.read(cluster.path("coordinator.log")),
        "has taken over the pool",
    );
    cluster.open_gate();
    copy.wait(0);
    assert_eq!(cluster.marks("runs").len(), 2);

    second.kill();
    let again = format!(
        "coordinator --nats nats://127.0.0.1:{} --listen 127.0.0.1:0",
        cluster.nats_port.0
    );
    cluster.run(&again).exits(5).says("pool/replaced");
    let systemd_unit = cluster.read(format!("{ROOT}/deploy/systemd/muster-coordinator.service"));
    assert_has(&systemd_unit, "\nRestartPreventExitStatus=5\n");
}

#[test]
fn a_replaced_coordinator_that_hears_no_ping_answers_no_worker_of_its_successor() {
    let mut cluster = Cluster::new();
    let is_deaf = Arc::new(AtomicBool::new(false));
    let passes_requests = Arc::new(AtomicBool::new(true));
    let answers = Arc::new(AtomicUsize::new(0));
    let port = relay::start(cluster.nats_port.0, {
        let is_deaf = is_deaf.clone();
        let passes_requests = passes_requests.clone();
        let answers = answers.clone();
        move |payload| {
            let text = String::from_utf8_lossy(payload);
            if text.contains("tie_break") && is_deaf.load(Ordering::SeqCst) {
                return Fate::Lose;
            }
            let is_request = text.contains(r#"{"sync""#) || text.contains(r#""hello""#);
            if is_request && !passes_requests.load(Ordering::SeqCst) {
                return Fate::Lose;
            }
            if text.contains("lease_ms\":30000,\"head") || text.contains("queue_rewritten") {
                answers.fetch_add(1, Ordering::SeqCst);
            }
            Fate::Pass
        }
    });
    cluster.restart_coordinator_through(port);
    let mut worker = cluster.worker("w1", "");
    wait_until("the relay sees answers", || {
        answers.load(Ordering::SeqCst) > 0
    });
    is_deaf.store(true, Ordering::SeqCst);
    passes_requests.store(false, Ordering::SeqCst);
    let (copy, _second) = take_over(&cluster);
    cluster.coordinator.signal(Signal::CONT);
    copy.finish("units: [{id: a, run: 'true'}]");

    let before = answers.load(Ordering::SeqCst);
    passes_requests.store(true, Ordering::SeqCst);
    copy.finish("units: [{id: a, matrix: {n: range(8)}, run: 'true'}]");
    assert_eq!(answers.load(Ordering::SeqCst), before);
    assert!(!worker.has_ended() && !cluster.coordinator.has_ended());
    is_deaf.store(false, Ordering::SeqCst);
    assert_eq!(cluster.coordinator.await_end(), Some(5));
}

#[test]
fn a_worker_follows_the_only_coordinator_even_if_its_epoch_is_lower() {
    let mut cluster = Cluster::hasty();
    let epoch = cluster.home.join("pool/epoch");
    // As after a start on a machine whose clock was far ahead.
    fs::write(&epoch, (u64::MAX / 2).to_string()).unwrap();
    cluster.restart_coordinator();
    let _worker = cluster.worker("w1", "");
    cluster.finish("units: [{id: a, run: 'true'}]");
    fs::remove_file(&epoch).unwrap();
    cluster.restart_coordinator();
    cluster.finish("units: [{id: a, run: 'true'}]");
}

#[test]
fn a_transfer_that_the_last_coordinator_left_unanswered_is_repeated_before_its_timeout() {
    let mut cluster = Cluster::hasty();
    let packs = Arc::new(AtomicUsize::new(0));
    let seen = packs.clone();
    let port = relay::start(cluster.nats_port.0, move |payload| {
        let is_pack = String::from_utf8_lossy(payload).contains("put_pack");
        if is_pack && seen.fetch_add(1, Ordering::SeqCst) == 0 {
            Fate::Lose
        } else {
            Fate::Pass
        }
    });
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    cluster.submit("units: [{id: a, run: 'seq 9999 > $MUSTER_OUT/x'}]");
    wait_until("its upload is lost", || packs.load(Ordering::SeqCst) == 1);
    cluster.restart_coordinator();
    // A transfer times out after 30 s.
    cluster.ok("wait j1 --timeout 20s");
}
