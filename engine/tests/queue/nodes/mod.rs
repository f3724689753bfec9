//! Multi-node units: how their nodes start and end together.

mod checkpoints;
mod scheduling;

use muster_engine::usage::{JobLabel, Tally};
use muster_proto::api::{UnitState, UsageGrouping};
use muster_proto::features;
use muster_proto::ledger::{Entry, Event};
use muster_proto::machine::Machine;
use muster_proto::nodes::NodeNews;
use muster_proto::receipt::{Metric, Outcome, Receipt};
use muster_proto::wire::{Confirmation, Stop};

use crate::sim::*;

/// A machine with 4 slots and 2 GPUs, which other nodes reach at `address`.
fn node(address: &str) -> Machine {
    Machine {
        host: address.to_owned(),
        address: Some(address.to_owned()),
        features: features::of_worker(),
        ..gpus(4, 2)
    }
}

fn two_workers() -> Sim {
    Sim::new([("a", node("10.0.0.1")), ("b", node("10.0.0.2"))])
}

/// Returns a pool in which the unit `t` runs on `a` and `b`.
fn running(fields: &str) -> Sim {
    let mut sim = two_workers();
    sim.submit(&format!("units: [{{id: t, nodes: 2, run: x, {fields}}}]"));
    sim.start_nodes();
    sim
}

impl Sim {
    fn start_nodes(&mut self) {
        for worker in ["a", "b"] {
            if self.holds(worker).is_empty() {
                assert_eq!(self.claim(worker), ["t"]);
            }
        }
        for worker in ["a", "b"] {
            self.news(worker).port = Some(20_001);
            self.sync(worker);
        }
    }

    fn news(&mut self, worker: &str) -> &mut NodeNews {
        self.hold_mut(worker, "t").node.get_or_insert_default()
    }

    fn told(&mut self, worker: &str) -> Vec<Stop> {
        self.sync(worker)
            .stop
            .iter()
            .map(|(_, stop)| *stop)
            .collect()
    }

    fn ledger(&self) -> Vec<Entry> {
        let parse = |line: &Vec<u8>| serde_json::from_slice(line).unwrap();
        self.lines.iter().map(parse).collect()
    }

    fn whole_receipts(&self) -> Vec<Receipt> {
        let receipts = self
            .ledger()
            .into_iter()
            .filter_map(|entry| match entry.event {
                Event::Receipt { receipt, .. } => Some(*receipt),
                _ => None,
            });
        receipts.collect()
    }
}

#[test]
fn commands_start_only_when_every_node_is_prepared() {
    let mut sim = two_workers();
    sim.submit("units: [{id: t, nodes: 2, gpus: 2, run: x}]");
    sim.sync("b");
    assert_eq!(sim.queue.workers_to_wake(), ["a".parse().unwrap()]);
    let grant = sim.sync("a").grants.remove(0);
    let place = grant.node.unwrap();
    assert_eq!(
        (place.rank, &place.master_address[..], grant.gpus.len()),
        (1, "10.0.0.2", 2)
    );

    sim.news("b").port = Some(20_002);
    assert_eq!(sim.sync("b").meetings, []);
    sim.assert_why(J1, "t", "node 0 on b is ready, and waits for the others");
    sim.news("a").port = Some(20_001);
    assert_eq!(sim.sync("a").meetings[0].1.port, 20_002);
    assert_eq!(sim.queue.workers_to_wake(), ["b".parse().unwrap()]);
    sim.restart_coordinator();
    assert_eq!(sim.sync("b").meetings[0].1.port, 20_002);
}

#[test]
fn one_receipt_counts_when_all_nodes_have_succeeded() {
    let mut sim = running("gpus: 2");
    sim.clock += 3_600_000;
    let measure = |loss| {
        move |receipt: &mut Receipt| {
            receipt.cpu_ms = 3_600_000;
            receipt.metrics.insert("loss".to_owned(), Metric(loss));
        }
    };
    let first = sim.report("b", "t", Outcome::Succeeded, measure(2.0));
    let reports = first.reports.clone();
    sim.exchange("b", first);
    sim.restart_coordinator();
    assert_eq!(
        (sim.state("t"), sim.told("a")),
        (UnitState::Running, vec![])
    );
    sim.end_with("a", "t", Outcome::Succeeded, measure(1.0));
    assert_eq!(sim.state("t"), UnitState::Done);

    let mut repeated = sim.request("b");
    repeated.reports = reports;
    assert_eq!(
        sim.exchange("b", repeated).confirmed[0].1,
        Confirmation::Recorded
    );
    let [receipt] = &sim.whole_receipts()[..] else {
        panic!("there is not one receipt");
    };
    assert_eq!(
        (receipt.nodes.len(), receipt.metrics["loss"]),
        (2, Metric(1.0))
    );

    let (since, until) = (now(0).wall, now(sim.clock).wall);
    let mut tally = Tally::new(since);
    for entry in sim.ledger() {
        tally.apply(entry.at, &entry.event);
    }
    let label = |_| JobLabel {
        name: "t".to_owned(),
        owner: "admin".to_owned(),
    };
    let totals = tally.finish(until, &sim.queue.live_use());
    let used = totals
        .report(since, until, UsageGrouping::Worker, label)
        .total;
    assert_eq!(
        (used.attempts, used.gpu_hours, used.cpu_hours),
        (1, 4.0, Some(2.0))
    );
}

#[test]
fn a_failure_stops_the_others_and_spends_one_retry() {
    let mut sim = running("retries: 1");
    for state in [UnitState::Running, UnitState::Failed] {
        sim.end("b", "t", Outcome::Failed);
        assert_eq!(sim.told("a"), [Stop::Cancelled]);
        sim.end("a", "t", Outcome::Stopped);
        assert_eq!(sim.state("t"), state);
        if state == UnitState::Running {
            sim.start_nodes();
        }
    }
    sim.assert_why(J1, "t", "(node 1, on b)");
}

#[test]
fn a_failure_beside_a_lost_node_is_a_lost_lease() {
    let mut sim = running("");
    sim.end("a", "t", Outcome::Failed);
    sim.advance(LEASE / 2);
    sim.sync("a");
    assert_eq!(sim.state("t"), UnitState::Running);
    sim.advance(LEASE / 2 + 1);
    assert_eq!(sim.state("t"), UnitState::Pending);
    sim.assert_why(J1, "t", "its lease was lost: b stopped answering");
    assert_eq!(sim.told("b"), [Stop::ClaimLost]);
    assert_eq!(sim.claim("a"), NOTHING);
}

#[test]
fn a_failure_beside_a_hand_back_spends_no_retry() {
    let mut sim = running("");
    sim.end("a", "t", Outcome::Failed);
    sim.end("b", "t", Outcome::HandedBack);
    sim.assert_why(J1, "t", "before: handed back by b");
    assert_eq!(sim.state("t"), UnitState::Running);
}

#[test]
fn all_nodes_are_told_at_once_of_a_hand_back_and_of_a_cancel() {
    let mut sim = running("");
    sim.news("b").is_handed_back = true;
    sim.sync("b");
    assert_eq!(sim.told("a"), [Stop::HandBack]);

    let mut sim = running("");
    sim.input(|queue| queue.cancel(J1, None)).unwrap();
    for worker in ["a", "b"] {
        assert_eq!(sim.told(worker), [Stop::Cancelled]);
        sim.end(worker, "t", Outcome::Stopped);
    }
    assert_eq!(sim.state("t"), UnitState::Cancelled);
    assert!(sim.queue.is_idle());
}

#[test]
fn a_node_that_its_worker_gives_back_costs_the_unit_nothing() {
    let mut sim = two_workers();
    sim.submit("units: [{id: t, nodes: 2, run: x}]");
    for _ in 0..5 {
        sim.sync("a");
        sim.sync("b");
        let (grant, _) = sim.workers.get_mut("b").unwrap().held.remove(0);
        let mut request = sim.request("b");
        request.returned.push(grant.token);
        sim.exchange("b", request);
        assert_eq!(sim.told("a"), [Stop::HandBack]);
        sim.end("a", "t", Outcome::HandedBack);
    }
    sim.assert_why(J1, "t", "b did not start its node");
    assert_eq!(sim.state("t"), UnitState::Running);
}

#[test]
fn a_warning_names_every_node_that_gave_it() {
    let mut sim = running("");
    for worker in ["a", "b"] {
        sim.end_with(worker, "t", Outcome::Succeeded, |receipt| {
            receipt.warnings.push("a secret was overwritten".to_owned());
        });
    }
    assert_eq!(
        sim.whole_receipts()[0].warnings,
        ["nodes 0, 1: a secret was overwritten"]
    );
}
