//! Which workers a multi-node unit gets, and when.

use muster_engine::allocator::{Outlook, Prospect};
use muster_proto::quota::Quota;

use super::*;

const SMALL: &str = "units: [{id: s, matrix: {n: range(99)}, gpus: 1, run: x}]";
const WIDE: &str = "units: [{id: t, nodes: 2, gpus: 2, run: x}]";

fn full_of(plan: &str) -> Sim {
    let mut sim = two_workers();
    sim.submit(plan);
    sim.sync("a");
    sim.sync("b");
    sim
}

#[test]
fn a_stream_of_small_units_does_not_starve_it() {
    let mut sim = full_of(SMALL);
    sim.submit(WIDE);
    assert_eq!(sim.finish("a", "s.0"), NOTHING);
    assert_eq!(sim.finish("a", "s.1"), NOTHING);
    sim.assert_why(
        J2,
        "t",
        "a is being cleared for this unit, and has room for one node",
    );
    assert_eq!(sim.finish("b", "s.2"), NOTHING);
    assert_eq!(sim.finish("b", "s.3"), ["t"]);
    assert_eq!(sim.claim("a"), ["t"]);
    sim.finish("a", "t");
    assert_eq!(sim.finish("b", "t").len(), 2);
    assert_eq!(sim.claim("a").len(), 2);
}

#[test]
fn two_that_want_the_same_workers_run_one_after_the_other() {
    let mut sim = full_of(SMALL);
    sim.submit(WIDE);
    sim.finish("a", "s.0");
    sim.submit("units: [{id: u, nodes: 2, gpus: 2, priority: 1, run: x}]");
    sim.finish("b", "s.2");
    sim.finish("b", "s.3");
    assert_eq!(sim.finish("a", "s.1"), ["u"]);
    assert_eq!(sim.claim("b"), ["u"]);
    sim.finish("a", "u");
    assert_eq!(sim.finish("b", "u"), ["t"]);
}

#[test]
fn one_that_can_never_fit_reserves_nothing_and_says_why() {
    let old = Machine {
        features: Default::default(),
        ..node("10.0.0.2")
    };
    let without_address = Machine {
        address: None,
        ..node("10.0.0.2")
    };
    let cases = [
        (old, "does not know `nodes`"),
        (without_address, "b has no address"),
        (node("127.0.0.1"), "the address of b is a loopback one"),
        (
            Machine {
                gpus: Vec::new(),
                ..node("10.0.0.2")
            },
            "needs 2 workers at once, and the pool has 1 worker",
        ),
    ];
    for (machine, words) in cases {
        let mut sim = Sim::new([("a", node("10.0.0.1")), ("b", machine)]);
        let notes = sim.submit(WIDE).join("\n");
        assert!(notes.contains(words), "{notes}");
        sim.assert_why(J1, "t", words);
        assert!(sim.queue.is_idle());
        sim.submit(SMALL);
        assert_eq!(sim.claim("a"), ["s.0", "s.1"]);
    }
}

#[test]
fn quotas_and_caps_count_the_gpus_of_all_nodes() {
    let cells = "units: [{id: t, matrix: {n: range(2)}, nodes: 2, gpus: 1, run: x}]";
    let mut sim = two_workers();
    sim.submit(&format!("max_gpus: 3\n{cells}"));
    assert_eq!(sim.claim("a"), ["t.0"]);

    let mut sim = two_workers();
    let quota = Quota {
        gpus: Some(3),
        ..Quota::default()
    };
    sim.input(|queue| queue.set_quota(None, quota)).unwrap();
    let plan = sim.plan(WIDE, None).unwrap();
    let refusal = sim.input(|queue| queue.submit(plan, None, Default::default()));
    assert!(refusal.unwrap_err().message.contains("asks for 4 GPUs"));
    sim.submit(cells);
    assert_eq!(sim.claim("a"), ["t.0"]);
}

#[test]
fn it_preempts_on_all_its_workers() {
    let mut sim =
        full_of("units: [{id: s, matrix: {n: range(9)}, gpus: 2, preemptible: true, run: x}]");
    sim.sync("a");
    sim.sync("b");
    sim.submit("units: [{id: t, nodes: 2, gpus: 2, priority: 1, run: x}]");
    sim.advance(1_000);
    assert_eq!([sim.told("a"), sim.told("b")], [[Stop::HandBack]; 2]);
    assert_eq!(sim.end("a", "s.0", Outcome::HandedBack), NOTHING);
    sim.advance(1_000);
    assert_eq!(sim.claim("a"), NOTHING);
    assert_eq!(sim.end("b", "s.1", Outcome::HandedBack), ["t"]);
}

#[test]
fn it_is_preempted_whole() {
    let mut sim = running("gpus: 2, preemptible: true");
    sim.submit("units: [{id: s, matrix: {n: range(2)}, gpus: 2, priority: 1, run: x}]");
    sim.advance(1_000);
    assert_eq!([sim.told("a"), sim.told("b")], [[Stop::HandBack]; 2]);
    sim.end("a", "t", Outcome::HandedBack);
    assert_eq!(sim.end("b", "t", Outcome::HandedBack), ["s.0"]);
    assert_eq!(sim.claim("a"), ["s.1"]);
}

#[test]
fn it_asks_for_an_allocation_for_each_node_that_it_lacks() {
    let temporary = Machine {
        temporary: true,
        ..node("10.0.0.1")
    };
    let prospect = |machine, most_workers| Prospect {
        machine,
        gpus: 2,
        most_workers,
        working_ms: 3_600_000,
    };
    let plan = "units: [{id: t, nodes: 3, gpus: 1, run: x}]";
    let mut sim = Sim::new([]);
    sim.submit(plan);
    assert_eq!(sim.queue.workers_wanted(&prospect(None, 8)), 3);
    assert_eq!(sim.queue.workers_wanted(&prospect(None, 2)), 0);

    let mut sim = Sim::new([("a", temporary.clone())]);
    assert!(!sim.sync("a").awaits_peers);
    sim.submit(plan);
    assert!(sim.sync("a").awaits_peers);
    assert_eq!(sim.queue.workers_wanted(&prospect(Some(temporary), 8)), 2);
}

#[test]
fn an_allocation_does_not_stay_for_a_unit_that_its_allocator_is_too_small_for() {
    let temporary = Machine {
        temporary: true,
        ..node("10.0.0.1")
    };
    let allocator = |most_workers| Outlook {
        name: "g".to_owned(),
        prospect: Prospect {
            machine: None,
            gpus: 2,
            most_workers,
            working_ms: 3_600_000,
        },
        is_paused: false,
        is_failing: false,
    };
    let mut sim = Sim::new([("g-1", temporary)]);
    sim.queue.set_allocators(vec![allocator(3)]);
    let notes = sim.submit("units: [{id: t, nodes: 3, run: x}]").join(" ");
    assert!(notes.contains("waits for Slurm"), "{notes}");
    assert!(sim.sync("g-1").awaits_peers);
    sim.queue.set_allocators(vec![allocator(2)]);
    assert!(!sim.sync("g-1").awaits_peers);
    sim.assert_why(J1, "t", "has --max-workers 2, which is too few for 3 nodes");
}

#[test]
fn a_worker_that_has_not_been_asked_for_a_secret_is_not_said_to_have_room() {
    let mut sim = two_workers();
    let mut request = sim.request("a");
    request.lacks_secrets.insert("KEY".to_owned());
    sim.exchange("a", request);
    sim.submit("units: [{id: t, nodes: 2, secrets: [KEY], run: x}]");
    sim.assert_why(J1, "t", "a lacks the secret KEY");
    sim.assert_why(J1, "t", "b may lack the secret KEY too");
}
