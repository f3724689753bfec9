//! Interactive units, and who may work in a running attempt.

use muster_proto::access::{Caller, Role};
use muster_proto::api::{UnitState, WorkerState};
use muster_proto::machine::Machine;
use muster_proto::receipt::Outcome;
use muster_proto::{Code, features};

use crate::sim::*;

fn with_channels(slots: u32) -> Machine {
    Machine {
        features: features::of_worker(),
        ..cpus(slots)
    }
}

#[test]
fn a_shell_that_has_run_is_not_started_again_and_blames_no_worker() {
    for outcome in [
        Outcome::Failed,
        Outcome::TimedOut,
        Outcome::HandedBack,
        Outcome::Fault,
    ] {
        let mut sim = Sim::new([("w", with_channels(1)), ("other", with_channels(1))]);
        sim.submit(
            "units: [{id: s, matrix: {n: range(9)}, run: x, interactive: true, retries: 2}]",
        );
        sim.claim("w");
        for cell in 0..9 {
            let unit = format!("s.{cell}");
            sim.end("w", &unit, outcome);
            assert_eq!(sim.state(&unit), UnitState::Failed, "{outcome:?}");
        }
        assert!(
            sim.queue
                .workers()
                .iter()
                .all(|row| row.state == WorkerState::Up)
        );
    }
}

#[test]
fn a_shell_that_could_not_start_goes_to_another_worker() {
    let mut sim = Sim::new([("w", with_channels(1)), ("other", with_channels(1))]);
    sim.submit("units: [{id: s, run: x, interactive: true}]");
    sim.claim("w");
    sim.end_with("w", "s", Outcome::Fault, |receipt| receipt.exit_code = None);
    assert_eq!(sim.claim("other"), ["s"]);
}

#[test]
fn a_call_needs_the_owner_or_an_admin_a_running_unit_and_a_worker_with_channels() {
    let mut sim = Sim::new([("new", with_channels(1)), ("old", cpus(1))]);
    sim.submit("units: [{id: a, run: x}, {id: b, run: x}, {id: c, run: x}]");
    sim.claim("new");
    sim.claim("old");
    let find = |role, unit| {
        let caller = Caller {
            name: "bob".to_owned(),
            role,
        };
        sim.queue.live_attempt(&caller, J1, unit, 0)
    };
    assert_eq!(find(Role::Member, "a").unwrap_err().code, Code::NotAllowed);
    let attempt = find(Role::Admin, "a").unwrap();
    assert_eq!((attempt.worker.as_str(), attempt.is_owner), ("new", false));
    assert_eq!(
        find(Role::Admin, "b").unwrap_err().remedy,
        "upgrade that worker"
    );
    assert!(
        find(Role::Admin, "c")
            .unwrap_err()
            .message
            .contains("it is pending")
    );
}
