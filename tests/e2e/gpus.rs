//! GPUs through the real NVML calls, against the stand-in library.

mod drivers;

use std::fs;

use serde_json::json;

use crate::nvml::with_cards;
use crate::support::*;

pub const ONE_CARD: &str = "GPU-aaaa 81920 1 -1\n";
const TWO_CARDS: &str = "GPU-aaaa 81920 1 -1\nGPU-bbbb 81920 2 -1\n";
const GIVEN: &str = "echo $CUDA_VISIBLE_DEVICES >> $MARKS/given";
const LOG: &str = "echo $MUSTER_UNIT >> $MARKS/runs";

#[test]
fn a_unit_gets_its_reserved_card_by_uuid_however_the_cards_are_numbered() {
    // The library lists the large card first, but it is the second on the bus.
    let pool = with_cards("GPU-large 81920 9 -1\nGPU-small 16384 3 -1\n");
    pool.finish(
        "defaults: {run: 'echo $CUDA_VISIBLE_DEVICES $MUSTER_GPU_COUNT $CUDA_DEVICE_ORDER'}\nunits:
          - {id: uuid, vram: 40GiB}
          - {id: index, vram: 40GiB, gpu_ids: index}
          - {id: both, gpus: 2}
          - {id: none}",
    );
    let logs =
        ["uuid", "index", "both", "none"].map(|unit| pool.ok(&format!("logs last {unit}")).out);
    assert_eq!(
        logs,
        [
            "GPU-large 1\n",
            "1 1 PCI_BUS_ID\n",
            "GPU-small,GPU-large 2\n",
            "0\n"
        ]
    );
}

#[test]
fn a_worker_keeps_to_the_devices_that_it_inherits() {
    for (visible, expected) in [
        ("2,0", vec!["GPU-aaaa", "GPU-cccc"]),
        ("GPU-bb", vec!["GPU-bbbb"]),
        ("0,7,1", vec!["GPU-aaaa"]),
        ("GPU-cc, 0,GPU-,1", vec!["GPU-aaaa", "GPU-cccc"]),
        ("-1", vec![]),
        ("", vec![]),
    ] {
        let pool = with_cards("GPU-aaaa 81920 1 -1\nGPU-bbbb 81920 2 -1\nGPU-cccc 81920 3 -1\n")
            .with("CUDA_VISIBLE_DEVICES", visible);
        assert_eq!(
            column(&pool.json("workers")[0]["gpus"], "/uuid"),
            expected,
            "{visible}"
        );
    }
}

#[test]
fn a_card_in_four_mig_slices_is_four_gpus() {
    let pool = with_cards(
        "GPU-aaaa 81920 1 -1\nMIG-1 20000 1 0\nMIG-2 20000 1 0\nMIG-3 20000 1 0\nMIG-4 20000 1 0\n",
    );
    pool.submit(&format!("units: [{{id: a, matrix: {{n: range(5)}}, gpus: 1, run: 'echo $CUDA_VISIBLE_DEVICES >> $MARKS/gpus; {GATE}'}}]"));
    let mut given = pool.await_marks("gpus", 4);
    given.sort();
    assert_eq!(given, ["MIG-1", "MIG-2", "MIG-3", "MIG-4"]);
    assert_eq!(pool.units("/state")[4], "pending");
}

#[test]
fn two_units_that_declare_68_percent_and_allocate_late_run_in_turn() {
    let pool = with_cards(ONE_CARD);
    pool.finish(&format!("units: [{{id: a, matrix: {{n: [1, 2]}}, vram: 55705MiB, run: '{LOG}; sleep 0.7; mib=55000; . ./use.sh; sleep 0.3; {LOG}'}}]"));
    assert_eq!(pool.marks("runs"), ["a.0", "a.0", "a.1", "a.1"]);
}

#[test]
fn an_outsiders_memory_is_not_promised() {
    let pool = with_cards(ONE_CARD);
    let outsider = pool.path(&format!("nvml/procs/{}", std::process::id()));
    fs::write(&outsider, "GPU-aaaa 50000").unwrap();
    pool.submit(&format!("units: [{{id: a, matrix: {{n: [1, 2]}}, vram: 20GiB, run: '{LOG}; {GATE}'}}, {{id: whole, gpus: 1, run: 'true'}}]"));
    pool.await_marks("runs", 1);
    pool.ok("why last a.1")
        .says("49.4 GiB used outside the pool");
    assert_eq!(pool.units("/state"), ["running", "pending", "pending"]);
    fs::remove_file(outsider).unwrap();
    pool.open_gate();
    pool.wait(0);
}

#[test]
fn a_receipt_has_the_peak_the_load_and_the_energy_also_in_a_container() {
    for is_in_a_container in [false, true] {
        let pool = with_cards(ONE_CARD);
        if is_in_a_container {
            pool.write("../nvml/foreign", "");
        }
        // The memory is a grandchild's.
        pool.finish("units: [{id: a, gpus: 1, run: \"sh -c 'mib=3000; . ./use.sh; sleep 2; mib=1000; . ./use.sh; sleep 0.3'; true\"}]");
        let gpu = pool.json("receipt last a")["gpus"][0].clone();
        assert_eq!(
            json!([
                gpu["uuid"],
                gpu["model"],
                gpu["driver"],
                gpu["peak_vram_mib"],
                gpu["shared"]
            ]),
            json!(["GPU-aaaa", "Stand-in H100", "580.0", 3000, false])
        );
        assert!(
            (20.0..=80.0).contains(&gpu["utilisation"].as_f64().unwrap())
                && gpu["energy_joules"].as_f64().unwrap() >= 229.0,
            "{gpu}"
        );
    }
}

#[test]
fn auto_packs_as_many_as_fit_while_the_first_cell_still_runs() {
    let pool = with_cards(ONE_CARD);
    pool.submit(&format!(
        "units: [{{id: a, matrix: {{n: range(7)}}, vram: auto, run: 'mib=15000; . ./use.sh; {LOG}; {GATE}'}}]"
    ));
    pool.await_marks("runs", 4);
    pool.ok("why last a.4")
        .says("used 14.6 GiB at most, so it is given 17.8 GiB");
    assert_eq!(pool.json("status last")["counts"]["running"], 4);
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.json("receipt last a.0")["gpus"][0]["shared"], true);
}

#[test]
fn out_of_memory_while_sharing_runs_again_with_more_room_and_no_retry() {
    let pool = with_cards(ONE_CARD);
    pool.submit(&format!(
        "units:
          - {{id: neighbour, vram: 8GiB, run: '{LOG}; {GATE}'}}
          - id: a
            vram: 8GiB
            run: |
              until [ -s $MARKS/runs ]; do sleep 0.02; done
              [ $MUSTER_VRAM_MIB -gt 9000 ] || {{ echo torch.OutOfMemoryError: CUDA out of memory. >&2; exit 1; }}"
    ));
    wait_until("it is done", || pool.units("/state")[1] == "done");
    assert_eq!(
        pool.events("receipt")[0]["verdict"],
        json!({"more_room": {"mib": 16384}})
    );
}

#[test]
fn a_cancelled_units_memory_is_free_before_the_next_starts() {
    let pool = with_cards(ONE_CARD);
    pool.submit(
        "units:
          - {id: a, gpus: 1, run: \"setsid sh -c 'trap \\\"\\\" TERM; mib=70000; . ./use.sh; echo $$ > $MARKS/holder; sleep 600' & sleep 600\"}
          - {id: b, gpus: 1, run: '! kill -0 $(cat $MARKS/holder)'}",
    );
    pool.await_marks("holder", 1);
    pool.ok("cancel last a");
    pool.wait(1);
    assert_eq!(pool.units("/state"), ["cancelled", "done"]);
}

#[test]
fn a_lost_gpu_costs_no_retry_and_is_not_granted_again() {
    let pool = with_cards("GPU-aaaa 81920 1 -1\nGPU-bbbb 81920 2 -1\n");
    pool.finish("units: [{id: a, gpus: 1, run: '[ $CUDA_VISIBLE_DEVICES = GPU-bbbb ] || { touch $FAKE_NVML/GPU-aaaa.lost; exit 1; }'}]");
    pool.ok("receipt last a --attempt 1")
        .says("the GPU GPU-aaaa does not answer");
    assert_eq!(pool.units("/attempts"), ["2"]);
}

#[test]
fn with_no_driver_it_runs_cpu_units_and_says_why() {
    let pool = with_cards(ONE_CARD);
    fs::remove_file(pool.path("nvml/cards")).unwrap();
    pool.ok("run -- true");
    pool.ok("submit --gpus 1 -- true")
        .says("local has no GPU (the NVIDIA driver does not answer");
}

#[test]
fn an_inventory_declares_cards_by_hand() {
    let cluster = Cluster::on(Sandbox::new().with("CUDA_VISIBLE_DEVICES", "0"), "30s");
    cluster.write(
        "gpus.json",
        r#"[{"uuid": "GPU-by-hand", "name": "RTX 4090", "memory_mib": 24564}]"#,
    );
    let _worker = cluster.worker("w1", "--gpu-inventory gpus.json");
    cluster
        .ok("run --gpus 1 --requires gpu=4090 -- printenv CUDA_VISIBLE_DEVICES")
        .says("GPU-by-hand");
    cluster.ok("run -- true").says("asks for no GPU");
    assert!(!cluster.ok("shell -- true").err.contains("asks for no GPU"));
}

#[test]
fn an_inventory_is_also_kept_to_the_inherited_devices() {
    let declared = |uuids: &[&str]| {
        let cards = uuids
            .iter()
            .map(|uuid| json!({"uuid": uuid, "name": "Declared", "memory_mib": 8_000}));
        json!(cards.collect::<Vec<_>>()).to_string()
    };
    // A card that the driver knows has the driver's index, and any other has its place in the file.
    for (inventory, expected) in [
        (["GPU-bbbb", "GPU-aaaa"], "GPU-bbbb"),
        (["GPU-xxxx", "GPU-yyyy"], "GPU-yyyy"),
    ] {
        let pool = with_cards(TWO_CARDS)
            .with("CUDA_VISIBLE_DEVICES", "1")
            .with("MUSTER_GPU_INVENTORY", "gpus.json");
        pool.write("gpus.json", declared(&inventory));
        assert_eq!(
            column(&pool.json("workers")[0]["gpus"], "/uuid"),
            [expected]
        );
    }
}

#[test]
fn a_job_keeps_to_the_cards_of_its_shell_also_after_a_restart_of_the_pool() {
    let pool = with_cards(TWO_CARDS);
    pool.ok("workers");
    let submit = |visible: &str, plan: &str| {
        pool.write("plan.yaml", plan);
        Ran::of(
            pool.command("submit plan.yaml")
                .env("CUDA_VISIBLE_DEVICES", visible),
        )
        .exits(0)
    };
    submit("", "units: [{id: a, gpus: 1, run: 'true'}]")
        .says("0 GPUs for it within CUDA_VISIBLE_DEVICES= of");
    submit(
        "1",
        &format!("units: [{{id: a, matrix: {{n: range(3)}}, gpus: 1, run: '{GIVEN}; {GATE}'}}]"),
    );
    pool.await_marks("given", 1);
    pool.ok("why last a.1")
        .says("GPU 0 is not in CUDA_VISIBLE_DEVICES of the shell");
    pool.ok("stop");
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.marks("given"), ["GPU-bbbb"; 4]);
}

#[test]
fn a_card_with_ecc_errors_fails_no_cell_and_is_set_aside_until_undrain() {
    let pool = with_cards(TWO_CARDS);
    pool.finish(
        "units:
          - id: a
            matrix: {n: range(4)}
            gpus: 1
            run: '[ $CUDA_VISIBLE_DEVICES = GPU-bbbb ] || { echo CUDA error: uncorrectable ECC error; exit 1; }'",
    );
    pool.ok("workers")
        .says("GPU-aaaa of local is set aside")
        .says("with an uncorrectable ECC error");
    pool.run("doctor").exits(1).says("is set aside");
    pool.ok("submit --gpus 2 -- true")
        .says("too few usable GPUs");
    pool.ok("undrain local");
    pool.wait(0);
}

#[test]
fn a_program_that_cannot_read_uuids_is_given_the_command_that_mends_it() {
    let pool = with_cards(ONE_CARD);
    pool.write(
        "serve.py",
        "import os\nprint(int(os.environ['CUDA_VISIBLE_DEVICES']))",
    );
    pool.run("run --gpus 1 -- python3 serve.py").exits(1);
    pool.ok("why last run")
        .says("exit code 1")
        .says("`muster retry j1 --set gpu_ids=index`");
    pool.ok("retry j1 --set gpu_ids=index");
    pool.wait(0);
}

#[test]
fn a_distributed_training_gets_the_units_port_unless_the_plan_names_one() {
    let pool = Sandbox::new().with("MASTER_PORT", "29500");
    pool.finish(
        "units:
          - {id: given, run: 'test $MASTER_PORT = $MUSTER_PORT -a $PET_MASTER_PORT = $MUSTER_PORT'}
          - {id: own, env: {MASTER_PORT: '12345'}, run: 'test $MASTER_PORT = 12345'}",
    );
}

#[test]
#[ignore = "slow, as it runs a whole benchmark: tests/run -- --ignored"]
fn the_checks_for_a_real_gpu_pass_their_rehearsal() {
    let mut rehearsal = std::process::Command::new(format!("{ROOT}/tests/gpu"));
    rehearsal.args(["--rehearse", "--muster", env!("CARGO_BIN_EXE_muster")]);
    Ran::of(&mut rehearsal)
        .exits(0)
        .says("6 of 6 checks passed");
}
