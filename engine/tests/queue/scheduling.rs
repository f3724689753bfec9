//! Which unit runs next, and where.

use muster_proto::Hash;
use muster_proto::files::{Artifacts, File};
use muster_proto::machine::Machine;
use muster_proto::receipt::Outcome;

use crate::sim::*;

#[test]
fn a_worker_gets_only_its_types_labels_and_data() {
    let special = Machine {
        types: ["eval".into()].into(),
        labels: [("site".into(), "a".into())].into(),
        data: ["c4".into()].into(),
        ..cpus(9)
    };
    let mut sim = Sim::new([("w1", special), ("v2", cpus(9))]);
    let notes = sim.submit(
        "units:
          - {id: plain, run: x}
          - {id: labelled, type: eval, requires: {site: [a, b]}, run: x}
          - {id: reads, type: eval, data: [c4], run: x}
          - {id: nowhere, requires: [site=c], run: x}",
    );
    assert_eq!(sim.claim("v2"), ["plain"]);
    assert_eq!(sim.claim("w1"), ["labelled", "reads"]);
    assert_eq!(
        notes,
        [
            "no worker here can run `nowhere` (1 cpu), so it waits: v2 lacks the label site=c, w1 does not take the type `run`"
        ]
    );
}

#[test]
fn a_note_names_the_unit_that_waits_not_one_like_it_that_is_done() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit("units: [{id: a, run: x}, {id: b, run: x}]");
    sim.sync("w1");
    sim.input(|queue| queue.drain("w1", Some(false))).unwrap();
    sim.finish("w1", "a");
    assert!(sim.queue.status(J1).unwrap().notes[0].contains("can run `b`"));
}

#[test]
fn slots_memory_and_max_parallel_are_never_exceeded() {
    let mut sim = Sim::new([("w1", cpus(8))]);
    sim.submit("max_parallel: 1\nunits: [{id: capped, matrix: {n: [1, 2]}, run: x}]");
    sim.submit("units: [{id: large, matrix: {n: [1, 2]}, memory: 40GiB, cpus: 3, run: x}]");
    assert_eq!(sim.claim("w1"), ["capped.0", "large.0"]);
    sim.assert_why(J1, "capped.1", "`max_parallel`");
    sim.assert_why(J2, "large.1", "w1 has only 24 GiB of memory unpromised");
}

#[test]
fn higher_priority_goes_first() {
    let mut sim = Sim::new([("w1", cpus(1))]);
    sim.submit("units: [{id: low, priority: -1, run: x}, {id: plain, run: x}]");
    sim.submit("units: [{id: high, priority: 5, run: x}]");
    sim.assert_why(J1, "low", "2 units of a higher priority");
    assert_eq!(sim.claim("w1"), ["high"]);
    assert_eq!(sim.finish("w1", "high"), ["plain"]);
}

#[test]
fn a_small_job_does_not_wait_for_one_of_ten_thousand_cells() {
    let mut sim = Sim::new([("w1", gpus(8, 4))]);
    sim.submit("units: [{id: big, matrix: {n: range(10000)}, gpus: 1, run: x}]");
    assert_eq!(sim.claim("w1").len(), 4);
    sim.submit("units: [{id: small, matrix: {n: range(3)}, gpus: 1, run: x}]");
    assert_eq!(sim.finish("w1", "big.0"), ["small.0"]);
    assert_eq!(sim.finish("w1", "big.1"), ["small.1"]);
    assert_eq!(
        sim.finish("w1", "big.2"),
        ["big.4"],
        "two GPUs each is fair"
    );
    assert_eq!(sim.finish("w1", "small.0"), ["small.2"]);
}

#[test]
fn a_wide_unit_starts_once_the_units_that_were_running_have_ended() {
    const ENDLESS: &str = "{id: one, matrix: {n: range(1000)}, gpus: 1, run: x}";
    const WIDE: &str = "units: [{id: wide, gpus: 4, run: x}]";
    for in_the_same_job in [false, true] {
        let mut sim = Sim::new([("w1", gpus(8, 4)), ("v2", gpus(8, 4))]);
        sim.submit(&format!("units: [{ENDLESS}]"));
        let first = sim.claim("w1");
        let second = sim.claim("v2");
        if in_the_same_job {
            let plan = sim.plan(WIDE, Some(J1)).unwrap();
            sim.input(|queue| queue.add(J1, plan, None, Default::default()))
                .unwrap();
        } else {
            sim.submit(WIDE);
        }
        for at in 0..3 {
            assert_eq!(sim.finish("w1", &first[at]), NOTHING);
            assert_eq!(
                sim.finish("v2", &second[at]).len(),
                1,
                "only one worker is cleared"
            );
        }
        sim.assert_why(J1, "one.999", "w1 is being cleared for");
        assert_eq!(sim.finish("w1", &first[3]), ["wide"]);
    }
}

#[test]
fn cpu_units_start_while_urgent_gpu_units_wait() {
    let mut sim = Sim::new([("w1", gpus(4, 1))]);
    sim.submit("units: [{id: gpu, matrix: {n: range(5)}, gpus: 1, priority: 9, run: x}]");
    sim.submit("units: [{id: cpu, matrix: {n: range(5)}, run: x}]");
    assert_eq!(sim.claim("w1"), ["gpu.0", "cpu.0", "cpu.1", "cpu.2"]);
    assert_eq!(sim.finish("w1", "cpu.0"), ["cpu.3"]);
    assert_eq!(sim.finish("w1", "gpu.0"), ["gpu.1"]);
}

#[test]
fn backfill_leaves_the_cpus_that_the_waiting_unit_will_need() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.submit("units: [{id: first, gpus: 1, run: x}]");
    sim.sync("w1");
    sim.submit("units: [{id: next, gpus: 1, cpus: 6, priority: 1, run: x}, {id: cpu, matrix: {n: range(9)}, run: x}]");
    assert_eq!(sim.claim("w1"), ["cpu.0", "cpu.1"]);
    assert_eq!(sim.finish("w1", "first"), ["next"]);
}

#[test]
fn a_unit_whose_timeout_ends_in_time_is_backfilled() {
    let mut sim = Sim::new([("w1", gpus(8, 2))]);
    sim.submit("units: [{id: long, gpus: 1, timeout: 2h, run: x}]");
    sim.sync("w1");
    sim.submit(
        "units:
          - {id: wide, gpus: 2, priority: 2, run: x}
          - {id: slow, gpus: 1, timeout: 3h, priority: 1, run: x}
          - {id: brief, gpus: 1, timeout: 5m, run: x}",
    );
    assert_eq!(sim.claim("w1"), ["brief"]);
}

#[test]
fn an_offer_invites_only_as_many_workers_as_it_needs_and_is_repeated() {
    let mut sim = Sim::new([
        ("a", cpus(2)),
        ("b", cpus(2)),
        ("c", cpus(2)),
        ("d", cpus(2)),
    ]);
    sim.submit("units: [{id: t, matrix: {n: range(3)}, run: x}]");
    let offers = sim.queue.offers();
    assert_eq!(
        (offers.len(), offers[0].ready, offers[0].invited.len()),
        (1, 3, 2)
    );
    sim.advance(100);
    assert_eq!(sim.queue.offers(), []);
    sim.advance(1_000);
    let again = sim.queue.offers();
    assert!(
        again[0].invited.len() == 2
            && again[0]
                .invited
                .iter()
                .all(|worker| !offers[0].invited.contains(worker))
    );
}

#[test]
fn a_dependant_goes_where_its_bulky_input_is_unless_that_worker_is_full() {
    let mut sim = Sim::new([("w1", cpus(1)), ("v2", cpus(1))]);
    sim.submit("units: [{id: a, run: x}, {id: b, needs: a, matrix: {n: [1, 2]}, run: x}]");
    sim.sync("w1");
    sim.input(|queue| queue.hold(J1)).unwrap();
    let file = File {
        path: "model".parse().unwrap(),
        sha256: Hash::ZERO,
        size: 9,
        executable: false,
        bulky: true,
    };
    sim.end_with("w1", "a", Outcome::Succeeded, |receipt| {
        receipt.files = Artifacts::Listed(vec![file])
    });
    sim.input(|queue| queue.resume(J1)).unwrap();
    assert_eq!(sim.claim("v2"), NOTHING);
    assert_eq!(sim.claim("w1"), ["b.0"]);
    assert_eq!(sim.claim("v2"), ["b.1"]);
}

#[test]
fn a_large_pool_that_has_searched_much_still_invites_at_the_next_tick() {
    let names = (0..80).map(|number| &*format!("w{number}").leak());
    let mut sim = Sim::new(names.map(|name| (name, cpus(1))));
    sim.submit("units: [{id: unwanted, gpus: 1, run: x}, {id: wide, cpus: 2, run: x}]");
    // Each of these calls for a search, which finds nothing.
    for _ in 0..40 {
        sim.queue.set_visible_devices(J1, None);
        assert_eq!(sim.queue.offers(), []);
    }
    sim.submit("units: [{id: t, run: x}]");
    sim.advance(100);
    assert_eq!(sim.queue.offers()[0].invited.len(), 1);
}

#[test]
fn a_worker_without_a_free_card_is_still_offered_units_without_gpus() {
    let mut sim = Sim::new([("w1", gpus(4, 1))]);
    sim.submit("units: [{id: t, gpus: 1, matrix: {n: range(2)}, run: x}]");
    assert_eq!(sim.claim("w1"), ["t.0"]);
    assert_eq!(sim.queue.offers(), []);
    sim.submit("units: [{id: plot, run: x}]");
    assert_eq!(sim.queue.offers()[0].invited.len(), 1);
}
