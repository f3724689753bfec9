//! Stored data sets: which content a job gets, which worker runs it, and who may change one.

use muster_proto::access::{Caller, Role};
use muster_proto::api::Retry;
use muster_proto::data::{DataSet, DataSetChange};
use muster_proto::machine::Machine;
use muster_proto::plan::Patch;
use muster_proto::wire::Sync;
use muster_proto::{Code, Hash, Refusal, features};

use crate::sim::*;

fn fetching(slots: u32) -> Machine {
    Machine {
        features: features::of_worker(),
        ..cpus(slots)
    }
}

fn member(name: &str) -> Caller {
    Caller {
        name: name.to_owned(),
        role: Role::Member,
    }
}

fn add_as(sim: &mut Sim, caller: &Caller, content: &[u8]) -> Result<DataSetChange, Refusal> {
    let set = DataSet {
        name: "c4".to_owned(),
        tree: Hash::of(content),
        files: 1,
        bytes: 1,
        owner: caller.name.clone(),
    };
    sim.input(|queue| queue.add_data_set(caller, set))
}

fn add(sim: &mut Sim, content: &[u8]) -> Vec<String> {
    add_as(sim, &Caller::admin(), content).unwrap().notes
}

/// Syncs, and returns the content of `c4` for each unit that is granted.
fn granted_content(sim: &mut Sim, worker: &str) -> Vec<Option<Hash>> {
    let grants = sim.sync(worker).grants;
    let pins = grants.iter().map(|grant| &grant.spec.ask.stored_data);
    pins.map(|pins| pins.get("c4").copied()).collect()
}

#[test]
fn a_job_and_its_later_units_keep_the_content_of_its_submission() {
    let mut sim = Sim::new([("w1", fetching(9))]);
    add(&mut sim, b"old");
    sim.submit("units: [{id: a, data: [c4], run: x}]");
    assert!(add(&mut sim, b"new")[0].contains("waiting units of j1"));
    let plan = sim.plan("units: [{id: b, data: [c4], run: x}]", Some(J1));
    sim.input(|queue| queue.add(J1, plan.unwrap(), None, Default::default()))
        .unwrap();
    sim.input(|queue| queue.remove_data_set(&Caller::admin(), "c4"))
        .unwrap();
    sim.restart_coordinator();
    assert_eq!(granted_content(&mut sim, "w1"), [Some(Hash::of(b"old")); 2]);
}

#[test]
fn retry_gives_a_waiting_unit_a_data_set_that_was_added_later() {
    let mut sim = Sim::new([("w1", fetching(1))]);
    sim.submit("units: [{id: a, data: [c4], run: x}]");
    sim.assert_why(
        J1,
        "a",
        "neither the pool nor any worker has the data set `c4`",
    );
    let note = &sim.queue.status(J1).unwrap().notes[0];
    assert!(
        note.contains("`muster data add c4 DIR`") && !note.contains("w1"),
        "{note}"
    );
    add(&mut sim, b"late");
    sim.assert_why(J1, "a", "--set data=c4` gives it the pool's");
    assert!(sim.claim("w1").is_empty());
    let retry = Retry {
        unit: Some("a".to_owned()),
        set: Some(Box::new(Patch {
            data: Some(["c4".to_owned()].into()),
            ..Patch::default()
        })),
        ..Retry::default()
    };
    sim.input(|queue| queue.retry(J1, retry)).unwrap();
    sim.restart_coordinator();
    assert_eq!(granted_content(&mut sim, "w1"), [Some(Hash::of(b"late"))]);
}

#[test]
fn a_name_that_a_worker_declares_means_its_folder() {
    let declaring = Machine {
        data: ["c4".into()].into(),
        ..cpus(1)
    };
    let mut sim = Sim::new([("w1", declaring), ("v2", fetching(1))]);
    assert!(add(&mut sim, b"stored")[0].contains("declared with --data on w1"));
    sim.submit("units: [{id: a, data: [c4], run: x}]");
    assert!(sim.claim("v2").is_empty());
    assert_eq!(granted_content(&mut sim, "w1"), [None]);
}

#[test]
fn an_older_worker_gets_no_unit_with_a_stored_data_set() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    add(&mut sim, b"stored");
    sim.submit("units: [{id: a, data: [c4], run: x}]");
    assert!(sim.claim("w1").is_empty());
    sim.assert_why(J1, "a", "does not know `muster data`");
}

#[test]
fn a_unit_is_left_to_a_worker_with_a_copy_only_while_that_has_room() {
    let mut sim = Sim::new([("w1", fetching(1)), ("v2", fetching(1))]);
    let claim_with_copy = |sim: &mut Sim| {
        let request = Sync {
            data_sets: [Hash::of(b"stored")].into(),
            ..sim.request("w1")
        };
        units(&sim.exchange("w1", request))
    };
    add(&mut sim, b"stored");
    claim_with_copy(&mut sim);
    sim.submit("units: [{id: a, data: [c4], matrix: {n: [1, 2]}, run: x}]");
    assert!(sim.claim("v2").is_empty());
    assert_eq!(claim_with_copy(&mut sim), ["a.0"]);
    assert_eq!(sim.claim("v2"), ["a.1"]);
}

#[test]
fn only_its_owner_or_an_admin_replaces_or_removes_a_data_set() {
    let mut sim = Sim::new([("w1", fetching(1))]);
    let (ada, bob) = (member("ada"), member("bob"));
    add_as(&mut sim, &ada, b"first").unwrap();
    let replaced = add_as(&mut sim, &bob, b"second");
    assert_eq!(replaced.unwrap_err().code, Code::NotAllowed);
    let removed = sim.input(|queue| queue.remove_data_set(&bob, "c4"));
    assert_eq!(removed.unwrap_err().code, Code::NotAllowed);
    add(&mut sim, b"second");
    assert_eq!(sim.queue.data_sets()[0].set.owner, "ada");
    sim.input(|queue| queue.remove_data_set(&ada, "c4"))
        .unwrap();
    assert!(sim.queue.data_sets().is_empty());
}
