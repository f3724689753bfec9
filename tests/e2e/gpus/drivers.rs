//! Drivers and cards that are unusual, or broken.

use std::fs;
use std::time::Instant;

use super::{GIVEN, ONE_CARD, TWO_CARDS};
use crate::nvml::{with_cards, with_driver};
use crate::support::*;

fn gpus_of(pool: &Sandbox) -> Vec<String> {
    column(&pool.json("workers")[0]["gpus"], "/uuid")
}

/// Runs a unit that holds 3,000 MiB until the worker has seen that, and gives the peak in its receipt.
fn measured_peak(pool: &Sandbox, list: &str) -> serde_json::Value {
    pool.set_driver_flag("calls");
    pool.finish(&format!(
        "units:
          - id: a
            gpus: 1
            run: |
              mib=3000 list={list}; . ./use.sh; : > $FAKE_NVML/calls
              until [ $(wc -c < $FAKE_NVML/calls) -ge 4 ]; do sleep 0.02; done"
    ));
    pool.json("receipt last a")["gpus"][0]["peak_vram_mib"].clone()
}

#[test]
fn a_peak_is_measured_on_an_old_driver_on_unified_memory_under_mps_and_with_no_process_list() {
    assert_eq!(
        measured_peak(&with_driver(ONE_CARD, &["-DSERIES_470"]), "compute"),
        3000
    );
    let unified = with_cards(ONE_CARD);
    unified.set_driver_flag("GPU-aaaa.unified");
    assert_eq!(measured_peak(&unified, "compute"), 3000);

    let pool = with_cards(ONE_CARD);
    assert_eq!(measured_peak(&pool, "none"), 3000);
    pool.set_outsider("GPU-aaaa 30 0 compute");
    assert_eq!(measured_peak(&pool, "mps"), 3000);
}

#[test]
fn a_desktop_and_a_large_reserve_bar_no_card_but_a_computation_does() {
    let pool = with_cards(ONE_CARD);
    pool.set_driver_flag("GPU-aaaa.vgpu");
    pool.set_outsider("GPU-aaaa 3500 40 compute");
    pool.ok("submit --gpus 1 -- true");
    pool.ok("workers")
        .says("GPU-aaaa of local is not given whole");
    assert_eq!(pool.units("/state"), ["pending"]);
    pool.set_outsider("GPU-aaaa 3500 2 graphics");
    pool.wait(0);
}

#[test]
fn a_cell_that_does_not_compute_yet_is_not_measured_by_a_desktops_load() {
    let pool = with_cards(ONE_CARD);
    pool.set_outsider("GPU-aaaa 400 1 graphics");
    pool.set_driver_flag("calls");
    // The desktop gets busier than it was. 24 readings take longer than a peak needs to become steady.
    pool.submit(&format!(
        "units: [{{id: a, matrix: {{n: [1, 2]}}, vram: auto, run: 'mib=500 load=0; . ./use.sh; {GIVEN}; {GATE}'}}]"
    ));
    pool.await_marks("given", 1);
    pool.set_outsider("GPU-aaaa 400 50 graphics");
    pool.set_driver_flag("calls");
    wait_until("the card has been read often", || {
        fs::read(pool.path("nvml/calls")).unwrap().len() >= 24
    });
    pool.ok("why last a.1").says("measured yet");
}

#[test]
fn compute_modes_are_obeyed_and_explained() {
    let pool = with_cards(TWO_CARDS);
    pool.set_driver_flag("GPU-aaaa.prohibited");
    pool.set_driver_flag("GPU-bbbb.exclusive");
    pool.submit(&format!(
        "units: [{{id: a, matrix: {{n: [1, 2]}}, vram: 1GiB, run: '{GIVEN}; {GATE}'}}]"
    ));
    assert_eq!(pool.await_marks("given", 1), ["GPU-bbbb"]);
    pool.ok("why last a.1")
        .says("GPU 0 is in the prohibited compute mode")
        .says("one unit at a time");
    pool.clear_driver_flag("GPU-aaaa.prohibited");
    assert_eq!(pool.await_marks("given", 2), ["GPU-bbbb", "GPU-aaaa"]);
}

#[test]
fn a_card_that_a_cgroup_hides_takes_no_index() {
    let pool = with_cards(TWO_CARDS).with("CUDA_VISIBLE_DEVICES", "0");
    pool.set_driver_flag("GPU-aaaa.forbidden");
    assert_eq!(gpus_of(&pool), ["GPU-bbbb"]);
}

#[test]
fn a_driver_that_loads_after_the_worker_is_found() {
    let pool = with_cards(ONE_CARD);
    fs::rename(pool.path("nvml/cards"), pool.path("nvml/later")).unwrap();
    pool.ok("submit --gpus 1 -- true").says("has no GPU");
    fs::rename(pool.path("nvml/later"), pool.path("nvml/cards")).unwrap();
    pool.wait(0);
}

#[test]
fn a_driver_that_hangs_from_the_start_holds_up_no_command() {
    let pool = with_cards(ONE_CARD);
    pool.set_driver_flag("hangs");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            Ran::of(&mut pool.elsewhere("other", "doctor"))
                .exits(1)
                .says("has not returned")
        });
        pool.ok("run -- true");
    });
    pool.ok("workers").says("a call into it has not returned");
    pool.ok("stop");
    assert_eq!(pool.holder("worker"), None);
}

#[test]
fn a_card_that_hangs_from_the_start_hides_no_other_and_joins_when_it_answers() {
    let pool = with_cards(TWO_CARDS);
    pool.set_driver_flag("GPU-aaaa.hangs");
    pool.ok("run --gpus 1 --gpu-ids index -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(pool.ok("logs last run").out, "1\n");
    pool.ok("workers").says("GPU 0 of local does not answer");
    pool.clear_driver_flag("GPU-aaaa.hangs");
    pool.ok("run --gpus 2 -- true");
}

#[test]
fn a_card_that_begins_to_hang_costs_no_retry_and_comes_back() {
    let pool = with_cards(TWO_CARDS);
    pool.finish("units: [{id: a, gpus: 1, run: '[ $CUDA_VISIBLE_DEVICES = GPU-bbbb ] || { touch $FAKE_NVML/GPU-aaaa.hangs; exit 1; }'}]");
    pool.ok("workers").says("GPU-aaaa of local does not answer");
    pool.clear_driver_flag("GPU-aaaa.hangs");
    pool.ok("run --gpus 2 -- true");
}

#[test]
#[ignore = "slow, as it waits out the patience with a dead card: tests/run -- --ignored"]
fn a_unit_that_blocks_on_a_dead_card_is_moved_to_another() {
    let pool = with_cards(TWO_CARDS);
    pool.finish("units: [{id: a, gpus: 1, run: '[ $CUDA_VISIBLE_DEVICES = GPU-bbbb ] || { touch $FAKE_NVML/GPU-aaaa.hangs; sleep 600; }'}]");
    assert_eq!(pool.events("receipt")[0]["verdict"], "handed_back");
}

#[test]
fn the_driver_is_read_about_once_a_second_under_a_long_unit() {
    let pool = with_cards(ONE_CARD);
    pool.submit(&format!(
        "units: [{{id: a, gpus: 1, run: '{GIVEN}; {GATE}'}}]"
    ));
    pool.await_marks("given", 1);
    let started = Instant::now();
    pool.set_driver_flag("calls");
    wait_until("the card has been read", || {
        fs::read(pool.path("nvml/calls")).unwrap().len() >= 13
    });
    assert!(
        started.elapsed().as_secs() >= 3,
        "13 readings took only {:?}",
        started.elapsed()
    );
}
