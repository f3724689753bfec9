use muster_proto::api::UnitState;
use muster_proto::machine::{Gpu, Machine};
use muster_proto::receipt::Outcome;
use muster_proto::wire::LiveVram;

use crate::sim::*;

#[test]
fn two_units_that_each_declare_68_percent_run_in_turn() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.submit("units: [{id: t, matrix: {n: [1, 2]}, vram: 54.4GiB, run: x}, {id: small, vram: 8GiB, priority: 1, run: x}]");
    assert_eq!(sim.claim("w1"), ["small", "t.0"]);
    sim.assert_why(J1, "t.1", "GPU 0: 2 units, 17.6 GiB free");
    assert_eq!(sim.finish("w1", "t.0"), ["t.1"]);
}

#[test]
fn memory_used_outside_the_pool_is_not_promised() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.workers.get_mut("w1").unwrap().outside_mib.insert("GPU-0".to_owned(), 50 << 10);
    sim.submit("units: [{id: whole, gpus: 1, run: x}, {id: t, matrix: {n: [1, 2]}, vram: 20GiB, run: x}]");
    assert_eq!(sim.claim("w1"), ["t.0"]);
    sim.assert_why(J1, "whole", "50 GiB used outside the pool");
    sim.workers.get_mut("w1").unwrap().outside_mib.insert("GPU-0".to_owned(), 615);
    assert_eq!(sim.finish("w1", "t.0"), ["whole"], "an idle card's own use is no outsider");
}

#[test]
fn auto_measures_alone_and_then_packs_with_a_margin() {
    let mut sim = Sim::new([("w1", gpus(16, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(20)}, vram: auto, run: x}]");
    assert_eq!(sim.claim("w1"), ["t.0"]);
    sim.assert_why(J1, "t.1", "measured yet");
    let grants = sim.end_with("w1", "t.0", Outcome::Succeeded, |receipt| used(receipt, 10_000, false)).grants;
    assert_eq!((grants.len(), grants[0].vram_mib), (6, Some(12_256)));
}

#[test]
fn auto_packs_beside_a_long_first_cell_once_its_peak_is_steady() {
    let mut sim = Sim::new([("w1", gpus(16, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(20)}, vram: auto, run: x}]");
    sim.sync("w1");
    sim.hold_mut("w1", "t.0").vram = Some(LiveVram { peak_mib: 500, steady: false });
    assert_eq!(sim.claim("w1"), NOTHING);
    sim.hold_mut("w1", "t.0").vram = Some(LiveVram { peak_mib: 20_000, steady: true });
    assert_eq!(sim.claim("w1"), ["t.1", "t.2"]);
}

#[test]
fn auto_never_gives_a_card_that_is_smaller_than_the_measured_peak() {
    let mut small = gpus(8, 1);
    small.gpus[0].memory_mib = 24 << 10;
    let mut sim = Sim::new([("w1", gpus(1, 1)), ("v2", small)]);
    sim.submit("units: [{id: t, matrix: {n: range(9)}, vram: auto, run: x}]");
    sim.sync("w1");
    sim.end_with("w1", "t.0", Outcome::Succeeded, |receipt| used(receipt, 40 << 10, false));
    assert_eq!(sim.claim("v2"), NOTHING);
}

#[test]
fn a_cell_that_broke_off_is_no_measure() {
    let mut sim = Sim::new([("w1", gpus(16, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(20)}, vram: auto, run: x}]");
    sim.sync("w1");
    assert_eq!(
        units(&sim.end_with("w1", "t.0", Outcome::Failed, |receipt| used(receipt, 400, false))),
        ["t.1"]
    );
}

#[test]
fn out_of_memory_while_sharing_gets_more_room_and_spends_no_retry() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.submit("units: [{id: a, vram: 8GiB, run: x}]");
    sim.sync("w1");
    let mut run_out =
        |shared| sim.end_with("w1", "a", Outcome::OutOfVram, |receipt| used(receipt, 5_000, shared)).grants;
    assert_eq!(run_out(true)[0].vram_mib, Some(16 << 10));
    assert_eq!(run_out(true)[0].vram_mib, None);
    assert!(run_out(false).is_empty());
    assert_eq!(sim.state("a"), UnitState::Failed);
}

#[test]
fn max_gpus_counts_cards_not_shares() {
    let mut sim = Sim::new([("w1", gpus(16, 4)), ("v2", gpus(16, 4))]);
    sim.submit("max_gpus: 2\nunits: [{id: t, matrix: {n: range(9)}, vram: 30GiB, run: x}]");
    let cards: Vec<String> = sim.sync("w1").grants.iter().map(|grant| grant.gpus.join(",")).collect();
    assert_eq!(cards, ["GPU-0", "GPU-1", "GPU-0", "GPU-1"]);
    assert_eq!(sim.claim("v2"), NOTHING);
    sim.assert_why(J1, "t.8", "`max_gpus`");
}

#[test]
fn a_model_is_matched_and_slices_are_never_joined() {
    let slice = |at| Gpu {
        uuid: format!("MIG-{at}"),
        name: "NVIDIA A100 MIG 1g.10gb".to_owned(),
        memory_mib: 10 << 10,
    };
    let mut sim = Sim::new([("w1", Machine { gpus: (0..4).map(slice).collect(), ..cpus(8) })]);
    let notes = sim.submit(
        "units:
          - {id: two, gpus: 2, run: x}
          - {id: newer, gpus: 1, requires: {gpu: h100}, run: x}
          - {id: older, gpus: 1, requires: {gpu: a100}, run: x}",
    );
    assert_eq!(sim.claim("w1"), ["older"]);
    assert!(notes.len() == 2 && notes[0].contains("only one MIG slice"), "{notes:?}");
}

#[test]
fn a_job_without_gpus_is_told_of_idle_ones() {
    let notes = Sim::new([("w1", gpus(8, 2))]).submit("units: [{id: a, run: x}]");
    assert!(notes[0].contains("asks for no GPU") && notes[0].contains("2 idle"), "{notes:?}");
}

#[test]
fn a_note_lists_mixed_cards_as_they_are() {
    let mut mixed = gpus(8, 2);
    (mixed.gpus[0].name, mixed.gpus[0].memory_mib) = ("RTX 4090".to_owned(), 24 << 10);
    let notes = Sim::new([("w1", mixed)]).submit("units: [{id: a, gpus: 2, requires: {gpu: H100}, run: x}]");
    assert!(
        notes[0].ends_with("has 1 × NVIDIA H100 (80 GiB) and 1 × RTX 4090 (24 GiB), not 2 × H100"),
        "{notes:?}"
    );
}
