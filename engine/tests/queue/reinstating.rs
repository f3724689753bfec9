//! A worker comes back after its lease has expired.

use muster_proto::api::UnitState;
use muster_proto::receipt::Outcome;
use muster_proto::wire::{Confirmation, Progress, Stop};
use muster_proto::{Hash, Token};

use crate::sim::*;

const ONE: &str = "units: [{id: a, run: x}]";

/// The worker `w1` has been silent past the lease that this returns.
fn after_an_expiry(plan: &str) -> (Sim, Token) {
    let mut sim = Sim::new([("w1", cpus(2)), ("v2", cpus(2))]);
    sim.submit(plan);
    let token = sim.sync("w1").grants[0].token;
    sim.sync("w1");
    sim.advance(LEASE * 3);
    assert_eq!(sim.state("a"), UnitState::Pending);
    (sim, token)
}

fn set_progress(sim: &mut Sim, worker: &str, ran_ms: u64, step: Option<u64>) {
    sim.hold_mut(worker, "a").progress = Some(Progress {
        job: J1,
        ran_ms,
        step,
        has_succeeded: false,
    });
}

fn late_success(sim: &mut Sim) -> Confirmation {
    sim.end_with("w1", "a", Outcome::Succeeded, |_| {})
        .confirmed
        .remove(0)
        .1
}

#[test]
fn a_late_result_counts_also_after_a_restart_of_both_sides() {
    let (mut sim, _) = after_an_expiry(ONE);
    sim.restart_coordinator();
    let request = sim.report("w1", "a", Outcome::Succeeded, |_| {});
    sim.restart_worker("w1");
    let request = muster_proto::wire::Sync {
        reports: request.reports,
        ..sim.request("w1")
    };
    assert_eq!(
        sim.exchange("w1", request).confirmed[0].1,
        Confirmation::Recorded
    );
    assert_eq!(sim.state("a"), UnitState::Done);
}

#[test]
fn an_attempt_that_still_runs_goes_on_and_its_expiries_never_block_the_unit() {
    let (mut sim, _) = after_an_expiry(ONE);
    for _ in 0..5 {
        assert_eq!(sim.sync("w1").stop, []);
        assert_eq!(sim.claim("v2"), NOTHING);
        sim.advance(LEASE + 1);
        assert_eq!(sim.state("a"), UnitState::Pending);
    }
}

#[test]
fn a_late_result_ends_a_second_attempt_whose_receipt_then_does_not_count() {
    let (mut sim, _) = after_an_expiry(ONE);
    let second = sim.sync("v2").grants[0].token;
    assert_eq!(late_success(&mut sim), Confirmation::Recorded);
    assert_eq!(sim.sync("v2").stop, [(second, Stop::ClaimLost)]);
    assert_eq!(
        sim.end_with("v2", "a", Outcome::Failed, |_| {}).confirmed,
        [(second, Confirmation::ClaimLost)]
    );
    assert_eq!(sim.state("a"), UnitState::Done);
}

#[test]
fn of_two_attempts_the_one_that_is_further_on_is_kept() {
    // The first has run for an hour, and the second for a second. Steps decide where both have them.
    for (first_step, second_step, first_is_kept) in [
        (None, None, true),
        (Some(90), Some(5), true),
        (Some(5), Some(90), false),
    ] {
        let (mut sim, first) = after_an_expiry(ONE);
        let second = sim.sync("v2").grants[0].token;
        set_progress(&mut sim, "v2", 1_000, second_step);
        sim.sync("v2");
        set_progress(&mut sim, "w1", 3_600_000, first_step);
        let stopped = [sim.sync("w1").stop, sim.sync("v2").stop].concat();
        assert_eq!(
            stopped,
            [(if first_is_kept { second } else { first }, Stop::ClaimLost)]
        );
    }
}

#[test]
fn a_late_failure_does_not_end_a_second_attempt() {
    let (mut sim, first) = after_an_expiry(ONE);
    sim.sync("v2");
    assert_eq!(
        sim.end_with("w1", "a", Outcome::Failed, |_| {}).confirmed,
        [(first, Confirmation::ClaimLost)]
    );
    assert_eq!(sim.sync("v2").stop, []);
}

#[test]
fn nothing_is_reinstated_once_done_after_a_cancel_or_a_restore_or_with_locks() {
    type Meanwhile = fn(&mut Sim);
    let cases: [(&str, Meanwhile); 4] = [
        (ONE, |sim| {
            sim.sync("v2");
            sim.finish("v2", "a");
        }),
        (ONE, |sim| {
            _ = sim.input(|queue| queue.cancel(J1, None)).unwrap()
        }),
        (ONE, |sim| {
            _ = sim.input(|queue| Ok(queue.record_restore(false))).unwrap()
        }),
        ("units: [{id: a, run: x, locks: [db]}]", |_| {}),
    ];
    for (number, (plan, meanwhile)) in cases.into_iter().enumerate() {
        let (mut sim, _) = after_an_expiry(plan);
        meanwhile(&mut sim);
        assert_eq!(
            late_success(&mut sim),
            Confirmation::ClaimLost,
            "case {number}"
        );
    }
}

#[test]
fn a_checkpoint_that_is_found_on_a_disk_goes_to_the_next_attempt() {
    let (mut sim, _) = after_an_expiry(ONE);
    let tree = Some(Hash::of(b"step 900"));
    let mut request = sim.report("w1", "a", Outcome::HandedBack, |receipt| {
        receipt.checkpoint = tree
    });
    request.reports[0].is_salvage = true;
    assert_eq!(sim.exchange("w1", request).grants[0].checkpoint, tree);
}

/// The lease of `a` has expired, and a request from before its grant has had its GPU given to `b`.
fn after_a_stale_grant() -> (Sim, Token) {
    let mut sim = Sim::new([("w1", gpus(2, 1))]);
    sim.submit("units: [{id: a, run: x, gpus: 1}]");
    let stale = sim.request("w1");
    let token = sim.sync("w1").grants[0].token;
    sim.sync("w1");
    sim.advance(LEASE * 3);
    sim.submit("units: [{id: b, run: x, gpus: 1, priority: 1}]");
    sim.restart_coordinator();
    assert_eq!(units(&sim.deliver("w1", stale).unwrap()), ["b"]);
    (sim, token)
}

#[test]
fn a_grant_is_not_repeated_while_a_lost_attempt_may_be_on_its_gpu() {
    let (mut sim, token) = after_a_stale_grant();
    let reply = sim.sync("w1");
    assert_eq!(reply.stop, [(token, Stop::ClaimLost)]);
    assert!(reply.grants.is_empty());

    let mut stopped = sim.request("w1");
    stopped.holds.clear();
    assert_eq!(units(&sim.exchange("w1", stopped)), ["b"]);
}

#[test]
fn a_grant_that_a_restarted_worker_never_heard_of_does_not_cost_it_an_attempt() {
    let (mut sim, _) = after_a_stale_grant();
    let holds = sim.request("w1").holds;
    sim.restart_worker("w1");
    let mut request = sim.request("w1");
    request.holds = holds;
    let reply = sim.exchange("w1", request);
    assert_eq!(reply.stop, []);
    assert!(reply.grants.is_empty());
}
