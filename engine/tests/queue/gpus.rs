//! Which units get which GPUs.

mod bad_cards;

use muster_proto::api::UnitState;
use muster_proto::machine::{Gpu, HostCard, Machine, visible_uuids};
use muster_proto::receipt::Outcome;
use muster_proto::wire::{GpuStatus, LiveVram};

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
    sim.workers
        .get_mut("w1")
        .unwrap()
        .outside_mib
        .insert("GPU-0".to_owned(), 50 << 10);
    sim.submit(
        "units: [{id: whole, gpus: 1, run: x}, {id: t, matrix: {n: [1, 2]}, vram: 20GiB, run: x}]",
    );
    assert_eq!(sim.claim("w1"), ["t.0"]);
    sim.assert_why(J1, "whole", "50 GiB used outside the pool");
    sim.workers
        .get_mut("w1")
        .unwrap()
        .outside_mib
        .insert("GPU-0".to_owned(), 615);
    assert_eq!(
        sim.finish("w1", "t.0"),
        ["whole"],
        "an idle card's own use is no outsider"
    );
}

#[test]
fn auto_measures_alone_and_then_packs_with_a_margin() {
    let mut sim = Sim::new([("w1", gpus(16, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(20)}, vram: auto, run: x}]");
    assert_eq!(sim.claim("w1"), ["t.0"]);
    sim.assert_why(J1, "t.1", "measured yet");
    let grants = sim
        .end_with("w1", "t.0", Outcome::Succeeded, |receipt| {
            used(receipt, 10_000, false)
        })
        .grants;
    assert_eq!((grants.len(), grants[0].vram_mib), (6, Some(12_256)));
}

#[test]
fn auto_packs_beside_a_long_first_cell_once_its_peak_is_steady() {
    let mut sim = Sim::new([("w1", gpus(16, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(20)}, vram: auto, run: x}]");
    sim.sync("w1");
    sim.hold_mut("w1", "t.0").vram = Some(LiveVram {
        peak_mib: 500,
        steady: false,
    });
    assert_eq!(sim.claim("w1"), NOTHING);
    sim.hold_mut("w1", "t.0").vram = Some(LiveVram {
        peak_mib: 20_000,
        steady: true,
    });
    assert_eq!(sim.claim("w1"), ["t.1", "t.2"]);
}

#[test]
fn auto_never_gives_a_card_that_is_smaller_than_the_measured_peak() {
    let mut small = gpus(8, 1);
    small.gpus[0].memory_mib = 24 << 10;
    let mut sim = Sim::new([("w1", gpus(1, 1)), ("v2", small)]);
    sim.submit("units: [{id: t, matrix: {n: range(9)}, vram: auto, run: x}]");
    sim.sync("w1");
    sim.end_with("w1", "t.0", Outcome::Succeeded, |receipt| {
        used(receipt, 40 << 10, false)
    });
    assert_eq!(sim.claim("v2"), NOTHING);
}

#[test]
fn a_cell_that_broke_off_is_no_measure() {
    let mut sim = Sim::new([("w1", gpus(16, 1))]);
    sim.submit("units: [{id: t, matrix: {n: range(20)}, vram: auto, run: x}]");
    sim.sync("w1");
    assert_eq!(
        units(&sim.end_with("w1", "t.0", Outcome::Failed, |receipt| used(
            receipt, 400, false
        ))),
        ["t.1"]
    );
}

#[test]
fn out_of_memory_while_sharing_gets_more_room_and_spends_no_retry() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.submit("units: [{id: a, vram: 8GiB, run: x}]");
    sim.sync("w1");
    let mut run_out = |shared| {
        sim.end_with("w1", "a", Outcome::OutOfVram, |receipt| {
            used(receipt, 5_000, shared)
        })
        .grants
    };
    assert_eq!(run_out(true)[0].vram_mib, Some(16 << 10));
    assert_eq!(run_out(true)[0].vram_mib, None);
    assert!(run_out(false).is_empty());
    assert_eq!(sim.state("a"), UnitState::Failed);
}

#[test]
fn max_gpus_counts_cards_not_shares() {
    let mut sim = Sim::new([("w1", gpus(16, 4)), ("v2", gpus(16, 4))]);
    sim.submit("max_gpus: 2\nunits: [{id: t, matrix: {n: range(9)}, vram: 30GiB, run: x}]");
    let cards: Vec<String> = sim
        .sync("w1")
        .grants
        .iter()
        .map(|grant| grant.gpus.join(","))
        .collect();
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
    let mut sim = Sim::new([(
        "w1",
        Machine {
            gpus: (0..4).map(slice).collect(),
            ..cpus(8)
        },
    )]);
    let notes = sim.submit(
        "units:
          - {id: two, gpus: 2, run: x}
          - {id: newer, gpus: 1, requires: {gpu: h100}, run: x}
          - {id: older, gpus: 1, requires: {gpu: a100}, run: x}",
    );
    assert_eq!(sim.claim("w1"), ["older"]);
    assert!(
        notes.len() == 2 && notes[0].contains("only one MIG slice"),
        "{notes:?}"
    );
}

#[test]
fn a_job_without_gpus_is_told_of_idle_ones() {
    let notes = Sim::new([("w1", gpus(8, 2))]).submit("units: [{id: a, run: x}]");
    assert!(
        notes[0].contains("asks for no GPU") && notes[0].contains("2 idle"),
        "{notes:?}"
    );
}

#[test]
fn a_note_lists_mixed_cards_as_they_are() {
    let mut mixed = gpus(8, 2);
    mixed.gpus[0].name = "RTX 4090".to_owned();
    mixed.gpus[0].memory_mib = 24 << 10;
    let notes = Sim::new([("w1", mixed)])
        .submit("units: [{id: a, gpus: 2, requires: {gpu: H100}, run: x}]");
    assert!(
        notes[0].ends_with("has 1 × NVIDIA H100 (80 GiB) and 1 × RTX 4090 (24 GiB), not 2 × H100"),
        "{notes:?}"
    );
}

fn set_status(sim: &mut Sim, worker: &str, uuid: &str, status: GpuStatus) {
    sim.workers
        .get_mut(worker)
        .unwrap()
        .gpu_status
        .insert(uuid.to_owned(), status);
}

#[test]
fn a_desktops_memory_is_not_promised_but_bars_no_whole_card() {
    let mut sim = Sim::new([("w1", gpus(8, 1))]);
    sim.workers
        .get_mut("w1")
        .unwrap()
        .outside_mib
        .insert("GPU-0".to_owned(), 6 << 10);
    set_status(
        &mut sim,
        "w1",
        "GPU-0",
        GpuStatus {
            background_mib: 6 << 10,
            ..GpuStatus::default()
        },
    );
    sim.submit("units: [{id: whole, gpus: 1, run: x}, {id: t, needs: whole, matrix: {n: range(4)}, vram: 19GiB, run: x}]");
    assert_eq!(sim.claim("w1"), ["whole"]);
    assert_eq!(sim.finish("w1", "whole"), ["t.0", "t.1", "t.2"]);
}

#[test]
fn an_exclusive_card_takes_one_unit_however_small() {
    for vram in ["1GiB", "auto"] {
        let mut sim = Sim::new([("w1", gpus(8, 1))]);
        set_status(
            &mut sim,
            "w1",
            "GPU-0",
            GpuStatus {
                is_exclusive: true,
                ..GpuStatus::default()
            },
        );
        sim.submit(&format!(
            "units: [{{id: t, matrix: {{n: range(3)}}, vram: {vram}, run: x}}]"
        ));
        assert_eq!(sim.claim("w1"), ["t.0"]);
        sim.hold_mut("w1", "t.0").vram = Some(LiveVram {
            peak_mib: 500,
            steady: true,
        });
        assert_eq!(sim.claim("w1"), NOTHING);
        sim.assert_why(J1, "t.1", "exclusive compute mode");
        assert_eq!(sim.finish("w1", "t.0"), ["t.1"]);
    }
}

#[test]
fn a_unit_does_not_shun_an_idle_card_for_a_worker_whose_cards_are_unusable() {
    let mut sim = Sim::new([("w1", gpus(8, 1)), ("v2", gpus(8, 1))]);
    let dead = GpuStatus {
        unusable: Some("does not answer".to_owned()),
        ..GpuStatus::default()
    };
    set_status(&mut sim, "v2", "GPU-0", dead);
    sim.submit("units: [{id: a, gpus: 1, run: x}]");
    assert_eq!(sim.claim("v2"), NOTHING);
    sim.assert_why(
        J1,
        "a",
        "v2 has too few usable GPUs (GPU-0 does not answer)",
    );
    sim.sync("w1");
    sim.end("w1", "a", Outcome::Fault);
    sim.advance(5_000);
    assert_eq!(sim.claim("w1"), ["a"]);
}

#[test]
fn cards_that_a_worker_finds_later_are_recorded_and_cost_no_lease() {
    let mut sim = Sim::new([("w1", cpus(8))]);
    sim.submit("units: [{id: cpu, run: x}, {id: gpu, gpus: 1, run: x}]");
    assert_eq!(sim.claim("w1"), ["cpu"]);
    sim.workers.get_mut("w1").unwrap().machine = gpus(8, 1);
    assert_eq!(sim.claim("w1"), ["gpu"]);
    sim.restart_coordinator();
    assert!(sim.sync("w1").stop.is_empty());
    assert_eq!(sim.queue.workers()[0].machine.gpus.len(), 1);
}

#[test]
fn a_shell_that_sees_only_cards_which_the_pool_lacks_is_told_what_to_do() {
    let mut machine = gpus(8, 2);
    machine.gpus.pop();
    let mut sim = Sim::new([("w1", machine)]);
    sim.submit("units: [{id: a, gpus: 1, run: x}]");
    sim.queue.set_visible_devices(J1, Some("1".to_owned()));
    assert_eq!(sim.claim("w1"), NOTHING);
    sim.assert_why(J1, "a", "run `muster stop`");
    assert!(sim.queue.is_idle());
    sim.queue.set_visible_devices(J1, Some("1,0".to_owned()));
    assert_eq!(sim.claim("w1"), ["a"]);
}

#[test]
fn visible_devices_are_read_as_cuda_reads_them() {
    let card = |uuid: &str| HostCard {
        uuid: Some(uuid.to_owned()),
        ..HostCard::default()
    };
    let sliced = HostCard {
        slices: vec!["MIG-e1".to_owned(), "MIG-f2".to_owned()],
        ..card("GPU-cc")
    };
    let mut cards = vec![card("GPU-a1"), card("GPU-a2"), sliced];
    let visible = |cards: &[HostCard], list| Vec::from_iter(visible_uuids(cards, list)).join(" ");
    assert_eq!(visible(&cards, "1, 0"), "GPU-a1 GPU-a2");
    assert_eq!(
        visible(&cards, "0,-1,1"),
        "GPU-a1",
        "an invalid entry ends the list"
    );
    assert_eq!(
        visible(&cards, "GPU-a,0"),
        "",
        "an ambiguous beginning is invalid"
    );
    assert_eq!(visible(&cards, "GPU-c"), "GPU-cc MIG-e1 MIG-f2");
    assert_eq!(visible(&cards, "MIG-f"), "MIG-f2");
    assert_eq!(visible(&cards, "GPU-dd,0"), "");
    cards.push(HostCard::default());
    assert_eq!(
        visible(&cards, "GPU-dd,0"),
        "GPU-a1",
        "it may name the card that does not answer"
    );
}
