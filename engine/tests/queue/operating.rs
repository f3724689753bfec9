//! An operator's chores: workers that are gone, tokens and invites that expire, and old artifacts.

use muster_proto::access::{NewToken, Role};
use muster_proto::api::{JobState, WorkerState};
use muster_proto::receipt::Outcome;
use muster_proto::wire::{Intent, Sync};
use muster_proto::{Hash, Refusal};

use crate::sim::*;

fn say_goodbye(sim: &mut Sim, name: &str) {
    let request = Sync {
        intent: Intent::Leave,
        ..sim.request(name)
    };
    sim.exchange(name, request);
}

fn forget(sim: &mut Sim, name: &str) -> Result<(), Refusal> {
    sim.input(|queue| queue.forget_worker(name, 0))
}

fn states(sim: &Sim) -> Vec<(WorkerState, bool)> {
    let rows = sim.queue.workers();
    rows.iter().map(|row| (row.state, row.stopped)).collect()
}

#[test]
fn a_stopped_worker_is_told_from_a_lost_one_also_after_a_restart() {
    let mut sim = Sim::new([("a", cpus(1)), ("b", cpus(1))]);
    say_goodbye(&mut sim, "a");
    let events = sim.lines.len();
    say_goodbye(&mut sim, "a");
    assert_eq!(sim.lines.len(), events);
    sim.advance(LEASE + 1);
    let gone = [(WorkerState::Lost, true), (WorkerState::Lost, false)];
    assert_eq!(states(&sim), gone);
    sim.restart_coordinator();
    assert_eq!(states(&sim), gone);
    sim.restart_worker("a");
    sim.sync("a");
    sim.advance(LEASE + 1);
    assert_eq!(states(&sim), [(WorkerState::Lost, false); 2]);
}

#[test]
fn a_worker_that_may_be_running_is_not_forgotten() {
    let mut sim = Sim::new([("a", cpus(1))]);
    sim.submit("units: [{id: u, run: x}]");
    sim.claim("a");
    let refusal = |sim: &mut Sim| forget(sim, "a").unwrap_err().message;
    assert!(refusal(&mut sim).contains("still running"));
    sim.restart_coordinator();
    assert!(refusal(&mut sim).contains("may yet come back"));
    sim.clock += LEASE + 1;
    assert!(refusal(&mut sim).contains("still holds 1 lease"));
    sim.advance(0);
    forget(&mut sim, "a").unwrap();
    assert!(refusal(&mut sim).contains("no worker"));
    sim.restart_coordinator();
    assert_eq!(states(&sim), []);

    // It was only cut off, so it joins again, and its result counts.
    sim.finish("a", "u");
    assert_eq!(sim.job_state(J1), JobState::Done);
}

#[test]
fn a_unit_goes_on_elsewhere_when_the_worker_that_it_made_suspect_is_forgotten() {
    let mut sim = Sim::new([("a", cpus(3)), ("b", cpus(1))]);
    sim.submit("units: [{id: u, run: x, matrix: {n: [1, 2, 3]}}]");
    assert_eq!(sim.claim("a").len(), 3);
    for unit in ["u.0", "u.1", "u.2"] {
        sim.end("a", unit, Outcome::Failed);
    }
    say_goodbye(&mut sim, "a");
    forget(&mut sim, "a").unwrap();
    assert_eq!(sim.claim("b"), ["u.2"]);
    sim.finish("b", "u.2");
    assert_eq!(states(&sim), [(WorkerState::Up, false)]);
}

#[test]
fn only_an_expired_token_can_be_replaced() {
    let mut sim = Sim::new([]);
    let create = |sim: &mut Sim, secret: &str, expires_ms| {
        let token = NewToken {
            name: "ada".to_owned(),
            role: Role::Member,
            sha256: Hash::of(secret.as_bytes()),
            expires: Some(now(expires_ms).wall),
        };
        sim.input(|queue| queue.create_token(token))
    };
    sim.advance(1_000);
    create(&mut sim, "past", 1_000).unwrap_err();
    create(&mut sim, "first", 2_000).unwrap();
    create(&mut sim, "second", 9_000).unwrap_err();
    sim.advance(1_000);
    create(&mut sim, "second", 9_000).unwrap();
    assert_eq!(
        sim.replay().pool.tokens["ada"].token.sha256,
        Hash::of(b"second")
    );
}

#[test]
fn asking_for_an_invite_again_keeps_its_expiry_unless_another_is_given() {
    let mut sim = Sim::new([]);
    let ask = |sim: &mut Sim, expires_ms: Option<u64>| {
        let expires = expires_ms.map(|millis| now(millis).wall);
        let row = sim.input(|queue| queue.record_invite(None, "admin".to_owned(), expires));
        (row.unwrap().expires, sim.lines.len())
    };
    let first = ask(&mut sim, Some(5_000));
    assert_eq!(ask(&mut sim, None), first);
    assert_eq!(
        ask(&mut sim, Some(9_000)),
        (Some(now(9_000).wall), first.1 + 1)
    );
}

#[test]
fn a_job_is_old_by_when_it_ended_and_never_while_it_is_held() {
    let mut sim = Sim::new([("a", cpus(1))]);
    sim.submit("units: [{id: u, run: x}, {id: v, needs: u, run: x}]");
    sim.claim("a");
    sim.input(|queue| queue.hold(J1)).unwrap();
    sim.finish("a", "u");
    let old_units = |sim: &Sim, before_ms| {
        sim.queue
            .units_at_rest_since(J1, now(before_ms).wall)
            .unwrap()
    };
    assert!(old_units(&sim, 99_000).is_empty());
    sim.advance(5_000);
    sim.input(|queue| queue.resume(J1)).unwrap();
    sim.claim("a");
    sim.finish("a", "v");
    assert!(old_units(&sim, sim.clock - 1).is_empty());
    assert_eq!(old_units(&sim, sim.clock), ["u", "v"]);
}
