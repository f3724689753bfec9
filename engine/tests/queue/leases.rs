//! Granting, renewing and losing leases.

use muster_proto::api::{JobState, Retry, UnitState};
use muster_proto::ids::HomeId;
use muster_proto::receipt::Outcome;
use muster_proto::wire::{Confirmation, Stop, Sync};
use muster_proto::{Code, JobId};

use crate::sim::*;

const ONE: &str = "units: [{id: a, run: x}]";

fn two_workers(plan: &str) -> Sim {
    let mut sim = Sim::new([("w1", cpus(2)), ("v2", cpus(2))]);
    sim.submit(plan);
    sim
}

#[test]
fn heartbeats_keep_a_lease_for_ever_and_are_not_events() {
    let mut sim = two_workers(ONE);
    sim.sync("w1");
    let events = sim.lines.len();
    for _ in 0..40 {
        sim.advance(LEASE / 4);
        assert!(sim.sync("w1").stop.is_empty());
        assert_eq!(sim.claim("v2"), NOTHING);
    }
    assert_eq!(sim.lines.len(), events);
}

#[test]
fn a_token_is_of_no_use_to_another_worker() {
    let mut sim = two_workers(ONE);
    let token = sim.sync("w1").grants[0].token;
    let reports = sim.report("w1", "a", Outcome::Succeeded, |_| {}).reports;
    let stolen = Sync {
        reports,
        ..sim.request("v2")
    };
    assert_eq!(
        sim.exchange("v2", stolen).confirmed,
        [(token, Confirmation::ClaimLost)]
    );
    assert_eq!(sim.state("a"), UnitState::Running);
}

#[test]
fn a_repeated_receipt_is_confirmed_again_and_recorded_once() {
    let mut sim = two_workers(ONE);
    sim.sync("w1");
    let request = sim.report("w1", "a", Outcome::Succeeded, |_| {});
    sim.deliver("w1", request.clone()).unwrap();
    let events = sim.lines.len();
    sim.restart_coordinator();
    let again = Sync {
        reports: request.reports,
        ..sim.request("w1")
    };
    assert_eq!(
        sim.exchange("w1", again).confirmed[0].1,
        Confirmation::Recorded
    );
    assert_eq!(sim.lines.len(), events);
}

#[test]
fn a_grant_is_repeated_until_it_is_named() {
    let mut sim = two_workers(ONE);
    let request = sim.request("w1");
    let lost = sim.deliver("w1", request).unwrap();
    let repeated = sim.sync("w1");
    assert_eq!(
        (repeated.grants[0].token, repeated.grants[0].attempt),
        (lost.grants[0].token, 1)
    );
    assert_eq!(sim.claim("w1"), NOTHING);
}

#[test]
fn a_worker_that_hears_no_reply_keeps_a_grant_for_three_periods() {
    let mut sim = two_workers(ONE);
    for _ in 0..6 {
        let request = sim.request("w1");
        assert_eq!(sim.deliver("w1", request).unwrap().grants[0].attempt, 1);
        sim.advance(LEASE / 2);
    }
    sim.advance(1);
    assert_eq!(sim.state("a"), UnitState::Pending);
}

#[test]
fn an_overtaken_request_changes_nothing() {
    let mut sim = two_workers(ONE);
    let delayed = sim.request("w1");
    sim.sync("w1");
    assert_eq!(
        sim.deliver("w1", delayed.clone()).unwrap_err().code,
        Code::Unavailable
    );
    sim.restart_worker("w1");
    sim.sync("w1");
    assert_eq!(
        sim.deliver("w1", Sync { seq: 99, ..delayed })
            .unwrap_err()
            .code,
        Code::WrongState
    );
}

#[test]
fn an_old_request_that_arrives_after_a_restart_ends_no_lease_that_is_in_use() {
    let mut sim = two_workers(ONE);
    let delayed = sim.request("w1");
    assert_eq!(sim.claim("w1"), ["a"]);
    sim.input(|queue| queue.cancel(JobId(1), None)).unwrap();
    sim.restart_coordinator();
    sim.deliver("w1", delayed).unwrap();
    assert_eq!(sim.queue.job(JobId(1)).unwrap().status().stopping, 1);
}

#[test]
fn a_name_is_taken_until_its_worker_is_lost() {
    let mut sim = two_workers(ONE);
    let impostor = Sync {
        home: HomeId([0; 8]),
        ..sim.request("w1")
    };
    assert_eq!(
        sim.deliver("w1", impostor.clone()).unwrap_err().code,
        Code::WrongState
    );
    sim.advance(LEASE + 1);
    assert_eq!(units(&sim.deliver("w1", impostor).unwrap()), ["a"]);
}

#[test]
fn a_copy_of_a_home_is_refused_while_the_original_is_there() {
    let mut sim = two_workers(ONE);
    let start = |sim: &mut Sim, starts: &[u64]| {
        sim.restart_worker("w1");
        let request = Sync {
            starts: starts.to_vec(),
            ..sim.request("w1")
        };
        sim.deliver("w1", request)
    };
    start(&mut sim, &[20, 10]).unwrap();
    assert_eq!(
        start(&mut sim, &[21, 10]).unwrap_err().code,
        Code::WrongState
    );
    start(&mut sim, &[30, 20, 10]).unwrap();
    sim.advance(LEASE + 1);
    assert_eq!(units(&start(&mut sim, &[22, 21, 10]).unwrap()), ["a"]);
}

#[test]
fn the_third_expiry_blocks_and_the_last_try_runs_alone() {
    let mut sim = Sim::new([("w1", cpus(2))]);
    sim.submit("units: [{id: killer, run: x, priority: 1}]");
    sim.sync("w1");
    sim.restart_worker("w1");
    assert_eq!(sim.claim("w1"), ["killer"]);
    sim.submit("units: [{id: innocent, run: x}]");
    assert_eq!(sim.claim("w1"), ["innocent"]);
    sim.restart_worker("w1");
    assert_eq!(sim.claim("w1"), ["killer"]);
    sim.restart_worker("w1");
    assert_eq!(sim.claim("w1"), ["innocent"]);
    assert_eq!(sim.job_state(J1), JobState::Blocked);
    sim.assert_why(J1, "killer", "lost 3 times");
    sim.input(|queue| queue.retry(J1, Retry::default()))
        .unwrap();
    assert_eq!(sim.claim("w1"), ["killer"]);
}

#[test]
fn a_restart_or_a_gap_gives_every_lease_a_full_period() {
    let mut sim = two_workers(ONE);
    sim.sync("w1");
    sim.advance(LEASE - 1);
    sim.restart_coordinator();
    sim.advance(LEASE - 1);
    sim.queue.extend_all_leases();
    sim.advance(LEASE);
    assert_eq!(sim.state("a"), UnitState::Running);
    sim.advance(1);
    assert_eq!(sim.state("a"), UnitState::Pending);
}

#[test]
fn failures_and_timeouts_spend_retries_but_hand_backs_and_faults_do_not() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit("units: [{id: a, run: x, retries: 2}]");
    for outcome in [
        Outcome::HandedBack,
        Outcome::Failed,
        Outcome::Fault,
        Outcome::TimedOut,
        Outcome::Failed,
    ] {
        sim.advance(5_000);
        sim.sync("w1");
        assert_eq!(sim.state("a"), UnitState::Running, "before {outcome:?}");
        sim.end("w1", "a", outcome);
    }
    assert_eq!(sim.job_state(J1), JobState::Failed);
}

#[test]
fn free_attempts_have_an_end() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit(ONE);
    for _ in 0..11 {
        sim.advance(LEASE - 1);
        assert_eq!(sim.claim("w1"), ["a"]);
        assert_eq!(
            sim.end("w1", "a", Outcome::Fault),
            NOTHING,
            "a worker rests after a fault"
        );
    }
    assert_eq!(sim.state("a"), UnitState::Blocked);
}

#[test]
fn a_cancelled_unit_keeps_its_slot_until_its_attempt_has_ended() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit("units: [{id: a, run: x}, {id: b, run: x}]");
    let token = sim.sync("w1").grants[0].token;
    sim.input(|queue| queue.cancel(J1, Some("a".to_owned())))
        .unwrap();
    assert_eq!(sim.queue.workers_to_wake().len(), 1);
    let reply = sim.sync("w1");
    assert_eq!(
        (units(&reply).len(), reply.stop),
        (0, vec![(token, Stop::Cancelled)])
    );
    assert_eq!(sim.finish("w1", "a"), ["b"]);
    assert_eq!(sim.state("a"), UnitState::Cancelled);
}

#[test]
fn a_worker_with_a_lost_attempt_still_running_gets_nothing_new() {
    let mut sim = two_workers("units: [{id: a, run: x, locks: [db]}]");
    sim.sync("w1");
    sim.advance(LEASE * 3);
    assert_eq!(sim.claim("w1"), NOTHING);
    assert_eq!(sim.end("w1", "a", Outcome::Stopped), ["a"]);
}

#[test]
fn only_measured_short_units_are_granted_ahead_and_those_spend_nothing() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit("units: [{id: a, matrix: {n: range(99)}, run: x}]");
    sim.sync("w1");
    for cell in 0..8 {
        assert_eq!(sim.holds("w1").len(), 1);
        sim.end_with("w1", &format!("a.{cell}"), Outcome::Succeeded, |receipt| {
            receipt.duration_ms = 49
        });
    }
    let ahead: Vec<bool> = sim.workers["w1"]
        .held
        .iter()
        .map(|(grant, _)| grant.ahead)
        .collect();
    assert_eq!(ahead, [false, true, true, true, true]);

    let (returned, _) = sim.workers.get_mut("w1").unwrap().held.pop().unwrap();
    let request = Sync {
        returned: vec![returned.token],
        ..sim.request("w1")
    };
    assert_eq!(units(&sim.exchange("w1", request)), NOTHING);
    let job = sim.queue.job(J1).unwrap();
    assert_eq!(job.attempts(job.find(&returned.unit).unwrap()), 0);

    sim.advance(LEASE + 1);
    let counted = sim
        .lines
        .iter()
        .filter(|line| String::from_utf8_lossy(line).contains(r#""counted":true"#));
    assert_eq!(counted.count(), 1);
}

#[test]
fn the_shorter_units_are_the_more_are_granted_ahead_up_to_a_limit() {
    for (duration_ms, ahead) in [(49, 4), (19, 10), (0, 64)] {
        let mut sim = Sim::new([("w1", cpus(1))]);
        sim.submit("units: [{id: a, matrix: {n: range(99)}, run: x}]");
        sim.sync("w1");
        for cell in 0..8 {
            sim.end_with("w1", &format!("a.{cell}"), Outcome::Succeeded, |receipt| {
                receipt.duration_ms = duration_ms
            });
        }
        assert_eq!(sim.holds("w1").len(), 1 + ahead);
    }
}

#[test]
fn a_drained_worker_finishes_or_hands_back_and_takes_nothing() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit("units: [{id: a, run: x}]");
    let token = sim.sync("w1").grants[0].token;
    sim.input(|queue| queue.drain("w1", Some(false))).unwrap();
    assert!(sim.sync("w1").stop.is_empty());
    sim.input(|queue| queue.drain("w1", Some(true))).unwrap();
    assert_eq!(sim.sync("w1").stop, [(token, Stop::HandBack)]);
    let saved = Some(muster_proto::Hash::of(b"checkpoint"));
    assert!(
        sim.end_with("w1", "a", Outcome::HandedBack, |receipt| receipt
            .checkpoint =
            saved)
            .grants
            .is_empty()
    );
    sim.assert_why(J1, "a", "w1 is draining");
    sim.input(|queue| queue.drain("w1", None)).unwrap();
    assert_eq!(sim.sync("w1").grants[0].checkpoint, saved);
}
