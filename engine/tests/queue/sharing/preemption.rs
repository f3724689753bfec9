//! When a pre-emptible unit makes room, and for whom.

use muster_proto::api::UnitState;
use muster_proto::receipt::Outcome;
use muster_proto::wire::Stop;
use muster_proto::{Hash, limits};

use super::*;

const SPARE: &str = "gpus: 1, preemptible: true";

impl Sim {
    /// Lets a second pass, and returns the units that `worker` is then told to hand back.
    fn victims(&mut self, worker: &str) -> Vec<String> {
        self.pass(1_000);
        let stops = self.sync(worker).stop;
        let held = self.workers[worker].held.iter();
        held.filter(|(grant, _)| stops.contains(&(grant.token, Stop::HandBack)))
            .map(|(grant, _)| grant.unit.clone())
            .collect()
    }

    fn hand_back(&mut self, worker: &str, unit: &str) -> Vec<String> {
        self.end(worker, unit, Outcome::HandedBack)
    }
}

#[test]
fn the_youngest_makes_room_and_resumes_from_its_checkpoint() {
    let mut sim = Sim::new([("w1", gpus(8, 2)), ("v2", gpus(8, 2))]);
    sim.sweep("ada", 9, SPARE);
    sim.sync("w1");
    sim.sync("v2");
    assert_eq!(sim.victims("v2"), NOTHING);
    sim.sweep("bob", 1, "gpus: 1");
    assert_eq!(sim.victims("v2"), ["ada.3"]);
    assert_eq!(sim.victims("w1"), NOTHING);
    sim.assert_why(J1, "ada.3", "is being pre-empted for j2 of bob");
    sim.assert_why(
        J2,
        "bob.0",
        "on v2 is being handed back to make room for it",
    );

    sim.restart_coordinator();
    assert_eq!(
        sim.victims("v2"),
        ["ada.3"],
        "a restart neither forgets it nor takes another"
    );
    assert_eq!(sim.victims("w1"), NOTHING);
    let checkpoint = Some(Hash::of(b"step 7"));
    let reply = sim.end_with("v2", "ada.3", Outcome::HandedBack, |it| {
        it.checkpoint = checkpoint
    });
    assert_eq!(units(&reply), ["bob.0"]);
    let reply = sim.end_with("v2", "bob.0", Outcome::Succeeded, |_| {});
    assert_eq!(
        (units(&reply), reply.grants[0].checkpoint),
        (vec!["ada.3".to_owned()], checkpoint)
    );
}

#[test]
fn other_units_are_never_preempted() {
    let mut sim = Sim::new([("w1", gpus(8, 2))]);
    sim.sweep("ada", 2, "gpus: 1");
    sim.sweep("ada", 1, "preemptible: true");
    sim.sync("w1");
    sim.quota(Some("ada"), gpu_quota(0));
    sim.sweep("bob", 1, "gpus: 1, priority: 100");
    assert_eq!(sim.victims("w1"), NOTHING);
}

#[test]
fn nothing_is_preempted_for_a_unit_that_has_room_or_cannot_start() {
    let mut sim = Sim::new([("w1", gpus(8, 2)), ("v2", gpus(8, 1))]);
    sim.sweep("ada", 2, SPARE);
    sim.sync("w1");
    sim.sweep("bob", 1, "gpus: 1");
    sim.advance(500);
    assert!(sim.sync("w1").stop.is_empty(), "v2 is about to claim it");
    sim.sync("v2");
    sim.sweep("cy", 1, "gpus: 3");
    sim.sweep("di", 1, "gpus: 1, priority: -1");
    sim.sweep("ed", 1, "gpus: 1");
    sim.input(|queue| queue.hold(JobId(5))).unwrap();
    sim.quota(Some("flo"), gpu_quota(0));
    sim.sweep("flo", 1, SPARE);
    assert_eq!(sim.victims("w1"), NOTHING);
}

#[test]
fn the_fewest_are_taken_and_their_gpus_wait_for_the_claim() {
    let mut sim = Sim::new([("w1", gpus(16, 8))]);
    sim.try_as("ada", "id: pair, gpus: 2, preemptible: true")
        .unwrap();
    sim.sync("w1");
    sim.sweep("ada", 20, SPARE);
    sim.sync("w1");
    sim.sweep("bob", 1, "gpus: 3");
    assert_eq!(sim.victims("w1"), ["pair", "ada.5"]);
    assert_eq!(sim.hand_back("w1", "pair"), NOTHING);
    sim.sweep("cy", 1, "cpus: 1");
    assert_eq!(sim.claim("w1"), ["cy.0"], "work without GPUs goes on");
    assert_eq!(sim.victims("w1"), ["ada.5"]);
    assert_eq!(sim.hand_back("w1", "ada.5"), ["bob.0"]);
}

#[test]
fn shares_are_evened_out_and_then_left_alone() {
    for (cards, kept) in [(8, 4), (3, 2), (1, 0)] {
        let mut sim = Sim::new([("w1", gpus(16, cards))]);
        sim.sweep("ada", 20, SPARE);
        sim.sync("w1");
        sim.sweep("bob", 20, SPARE);
        for unit in sim.victims("w1") {
            sim.hand_back("w1", &unit);
        }
        assert_eq!(
            (sim.held_by("ada"), sim.held_by("bob")),
            (kept, cards - kept)
        );
        for _ in 0..48 {
            sim.pass(HOUR);
            assert_eq!(sim.victims("w1"), NOTHING, "{cards} cards");
        }
    }
}

#[test]
fn past_its_quota_a_unit_gets_idle_gpus_and_yields_to_anybody() {
    let mut sim = Sim::new([("w1", gpus(8, 3))]);
    sim.quota(Some("ada"), gpu_quota(1));
    sim.sweep("ada", 9, "gpus: 1, preemptible: true, priority: 5");
    assert_eq!(sim.claim("w1").len(), 3);
    sim.assert_why(J1, "ada.3", "only GPUs that nobody else waits for");
    sim.sweep("bob", 9, "gpus: 1, priority: -5");
    assert_eq!(sim.victims("w1"), ["ada.1", "ada.2"]);
    assert_eq!(sim.hand_back("w1", "ada.1"), ["bob.0"]);
    assert_eq!(sim.hand_back("w1", "ada.2"), ["bob.1"]);
    assert_eq!(sim.finish("w1", "bob.0"), ["bob.2"]);
}

#[test]
fn a_preempted_unit_is_left_alone_for_a_while_and_is_never_blocked() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.sweep("ada", 1, SPARE);
    sim.sync("w1");
    for round in 0..usize::from(limits::HAND_BACKS) + 5 {
        sim.sweep("bob", 1, "gpus: 1, priority: 1");
        if round > 0 {
            let minutes = [5, 10, 20, 40].get(round - 1).unwrap_or(&60);
            let job = JobId(round as u64 + 2);
            let left_ms = minutes * MINUTE;
            let left = muster_proto::text::duration(left_ms);
            sim.assert_why(
                job,
                "bob.0",
                &format!("protection from that ends in {left}"),
            );
            let estimate = sim.queue.why(job, "bob.0").unwrap().starts_in_ms;
            assert_eq!(estimate, Some(left_ms + limits::GRACE_MS));
            sim.pass(minutes * MINUTE - 1_500);
            assert_eq!(sim.victims("w1"), NOTHING);
        }
        assert_eq!(sim.victims("w1"), ["ada.0"]);
        assert_eq!(sim.hand_back("w1", "ada.0"), ["bob.0"]);
        assert_eq!(sim.finish("w1", "bob.0"), ["ada.0"]);
        sim.queue.unload(JobId(round as u64 + 2));
    }
    assert_eq!(
        sim.hand_back("w1", "ada.0"),
        ["ada.0"],
        "it has all its hand-backs left"
    );
    sim.finish("w1", "ada.0");
    assert_eq!(sim.state("ada.0"), UnitState::Done);
}

#[test]
fn a_shell_preempts_other_peoples_units_and_its_owners() {
    for owner in ["bob", "ada"] {
        let mut sim = shell_host();
        sim.sweep("ada", 9, SPARE);
        sim.sync("w1");
        sim.try_as(owner, SHELL).unwrap();
        assert_eq!(sim.victims("w1"), ["ada.0"]);
        assert_eq!(sim.hand_back("w1", "ada.0"), ["shell"]);
    }
}
