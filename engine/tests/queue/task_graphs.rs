//! Tests follow-ups, locks, reviews and notifications, which docs/task-graphs.md describes.

use muster_proto::api::{JobState, UnitState};
use muster_proto::attention::{Review, ReviewReason};
use muster_proto::receipt::Outcome;
use serde_json::Value;

use crate::sim::*;

fn emit(sim: &mut Sim, unit: &str, list: &str) -> Vec<String> {
    let mut request = sim.report("w", unit, Outcome::Succeeded, |_| {});
    request.reports[0].next = Some(("next.yaml".to_owned(), list.into()));
    units(&sim.exchange("w", request))
}

fn calls(sim: &Sim) -> Vec<String> {
    let events = sim
        .lines
        .iter()
        .map(|line| serde_json::from_slice::<Value>(line).unwrap());
    events
        .filter_map(|event| event["call"].as_str().map(str::to_owned))
        .collect()
}

#[test]
fn what_needed_an_emitter_waits_for_its_follow_ups_and_for_theirs() {
    let mut sim = Sim::new([("w", cpus(4))]);
    sim.submit("units: [{id: a, run: x}, {id: last, needs: [a], run: x}]");
    sim.claim("w");
    assert_eq!(
        emit(
            &mut sim,
            "a",
            "[{id: b, run: x}, {id: c, run: x}, {id: join, needs: [b, c], run: x}]"
        ),
        ["b", "c"]
    );
    assert_eq!(emit(&mut sim, "b", "[{id: d, run: x}]"), ["d"]);
    assert_eq!(sim.finish("w", "c"), NOTHING);
    assert_eq!(sim.finish("w", "d"), ["join"]);
    assert_eq!(sim.finish("w", "join"), ["last"]);
    assert!(sim.replay() == *sim.queue.state());
}

#[test]
fn a_bad_list_fails_its_emitter_and_adds_nothing() {
    for (list, words) in [
        ("[{id: b, run: x}, {id: c, rnu: x}]", "did you mean `run`?"),
        ("[{id: a, run: x}]", "`a`"),
        ("[{id: b, needs: [last], run: x}]", "would itself wait"),
        ("[{id: b, matrix: {i: range(4)}, run: x}]", "the limit is 3"),
    ] {
        let mut sim = Sim::new([("w", cpus(4))]);
        sim.submit("{max_follow_ups: 3, units: [{id: a, run: x}, {id: last, needs: [a], run: x}]}");
        sim.claim("w");
        assert_eq!(emit(&mut sim, "a", list), NOTHING);
        sim.assert_why(J1, "a", words);
        assert_eq!(
            (sim.state("a"), sim.queue.status(J1).unwrap().counts.total()),
            (UnitState::Failed, 2)
        );
    }
}

#[test]
fn a_lock_holds_across_jobs_and_outlasts_its_holders_lease() {
    let mut sim = Sim::new([("v", cpus(4)), ("w", cpus(4))]);
    sim.submit("units: [{id: a, locks: [db], run: x}]");
    sim.submit("units: [{id: b, locks: [db, disk], run: x}, {id: free, run: x}]");
    assert_eq!(
        (sim.claim("v"), sim.claim("w")),
        (vec!["a".to_owned(), "free".to_owned()], vec![])
    );
    sim.assert_why(J2, "b", "the lock `db`, which j1/a holds");
    sim.advance(LEASE + 1);
    assert_eq!(sim.claim("w"), ["free"]);
    sim.advance(LEASE / 2);
    assert_eq!(sim.claim("w").len(), 1);
}

#[test]
fn a_person_is_called_once_for_each_silence_stuck_job_and_finished_group() {
    let mut sim = Sim::new([("w", cpus(2))]);
    sim.submit("units: [{id: a, group: g, run: x}]");
    sim.submit("units: [{id: b, group: g, run: x}]");
    sim.submit("{attention: {stuck: 10s}, units: [{id: c, gpus: 1, run: x}]}");
    sim.claim("w");
    for silent_s in [1_799, 1_800, 1_900, 7_200, 7_300] {
        sim.hold_mut("w", "a").silent_s = silent_s;
        sim.sync("w");
    }
    sim.finish("w", "a");
    assert_eq!(calls(&sim), ["idle", "stale"]);
    sim.finish("w", "b");
    for _ in 0..3 {
        sim.advance(6_000);
    }
    assert_eq!(calls(&sim)[2..], ["ready_for_synthesis", "stuck"]);
}

#[test]
fn a_review_that_nobody_answers_gets_the_plans_answer() {
    let mut sim = Sim::new([("w", cpus(1))]);
    sim.submit("units: [{id: a, retries: 3, review: {timeout: 20s}, run: x}]");
    sim.claim("w");

    sim.hold_mut("w", "a").review = Some(Review {
        number: 1,
        reason: ReviewReason::Blocked,
        message: String::new(),
        stage: String::new(),
        artifacts: Vec::new(),
        files: None,
    });
    assert!(sim.sync("w").answers.is_empty());
    sim.restart_coordinator();
    sim.advance(20_000);
    assert_eq!(sim.sync("w").answers.len(), 1);
    sim.finish("w", "a");
    sim.assert_why(J1, "a", "aborted at its review: nobody answered within 20s");
    assert_eq!(sim.job_state(J1), JobState::Failed);
}
