//! The allocator against a real Slurm of one node. Each test starts itself again inside `with-slurm`'s namespaces.

use std::process::Command;

use serde_json::Value;

use super::{TRAINING, steps};
use crate::support::*;

/// Runs the test `name` inside a Slurm of its own, where this function returns true.
fn is_inside_slurm(name: &str) -> bool {
    if std::env::var_os("IS_INSIDE_TEST_SLURM").is_some() {
        return true;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["-mnpf", "--kill-child", "--mount-proc"])
        .arg(format!("{ROOT}/tests/e2e/slurm/with-slurm"))
        .arg(format!("{ROOT}/target/slurm"))
        .arg(folder.path())
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", &format!("slurm::real::{name}")])
        .env("IS_INSIDE_TEST_SLURM", "1");
    let ran = Ran::of(&mut command);
    assert!(ran.out.contains("ok. 1 passed"), "{}\n{}", ran.out, ran.err);
    false
}

fn serve(pool: &Sandbox) -> Process {
    pool.serve("--listen 127.0.0.1:0 --nats-listen 127.0.0.1:4222")
}

fn slurm(program: &str, line: &str) -> Vec<String> {
    let ran = Ran::of(Command::new(program).args(line.split(' '))).exits(0);
    ran.out.lines().map(str::to_owned).collect()
}

fn allocator(pool: &Sandbox) -> Value {
    pool.json("slurm list")[0].clone()
}

fn await_nothing_left(pool: &Sandbox) {
    wait_until("Slurm's queue is empty", || {
        slurm("squeue", "-h").is_empty()
    });
    wait_until("the workers are forgotten", || {
        pool.worker_states().is_empty()
    });
}

#[test]
#[ignore = "needs Slurm's packages, and root"]
fn allocations_follow_the_queue_through_a_restart_and_a_scancel() {
    if !is_inside_slurm("allocations_follow_the_queue_through_a_restart_and_a_scancel") {
        return;
    }
    let pool = Sandbox::new();
    let mut coordinator = serve(&pool);
    let card = |at| format!(r#"{{"uuid": "GPU-{at}", "name": "H100", "memory_mib": 81920}}"#);
    let cards: Vec<String> = (0..4).map(card).collect();
    std::fs::write(pool.path("gpus.json"), format!("[{}]", cards.join(","))).unwrap();
    std::fs::create_dir(pool.path("scratch")).unwrap();
    let add = format!(
        "slurm add s --time 1m --max-workers 2 --gpus 3 --idle-exit 2s --scratch {} --worker-flag=--gpu-inventory={} --",
        pool.path("scratch").display(),
        pool.path("gpus.json").display()
    );
    pool.run(&format!("{add} -p none"))
        .exits(2)
        .says("invalid partition");
    pool.ok(&format!("{add} -c 3 --mem=500M"));
    assert!(slurm("squeue", "-h -t all").is_empty());

    // The node has GPUs for only one allocation, so the second waits.
    pool.write("train.sh", TRAINING);
    pool.submit(
        "units: [{id: a, matrix: {n: [1, 2, 3]}, gpus: 3, run: exec sh train.sh 9999, grace: 10s}]",
    );
    pool.await_marks("starts", 1);
    let offered = &pool.json("workers")[0];
    assert_eq!([&offered["slots"], &offered["memory_mib"]], [3, 500]);
    assert_eq!(
        column(&offered["gpus"], "/uuid"),
        ["GPU-0", "GPU-1", "GPU-2"]
    );
    assert_eq!(pool.path("scratch").read_dir().unwrap().count(), 1);

    coordinator.kill();
    let _coordinator = serve(&pool);
    let states = || column(&allocator(&pool)["allocations"], "/state");
    wait_until("both allocations are known", || {
        states().len() == 2 && states().contains(&"RUNNING".to_owned())
    });
    assert_eq!(slurm("squeue", "-h -t all").len(), 2);

    slurm("scancel", "--state=RUNNING --user=root");
    pool.await_marks("starts", 2);
    let receipt = pool.json("receipt last a.0 --attempt 1");
    assert_eq!(receipt["outcome"], "handed_back");
    assert!(receipt["checkpoint"].is_string(), "{receipt}");

    wait_until("another allocation waits", || {
        slurm("squeue", "-h -t pending").len() == 1
    });
    pool.ok("hold last");
    wait_until("it is cancelled", || {
        slurm("squeue", "-h -t pending").is_empty()
    });
    pool.ok("slurm remove s");
    await_nothing_left(&pool);
    assert_eq!(pool.path("scratch").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs Slurm's packages, and root"]
fn repeated_failures_pause_an_allocator_with_slurms_message() {
    if !is_inside_slurm("repeated_failures_pause_an_allocator_with_slurms_message") {
        return;
    }
    let pool = Sandbox::new();
    let _coordinator = serve(&pool);
    let add = "slurm add s --time 1m --max-workers 2 --idle-exit 2s";
    pool.ok(&format!("{add} --program /no/muster"));
    pool.submit("units: [{id: a, run: 'true'}]");
    wait_until("a job has failed", || {
        allocator(&pool)["message"].is_string()
    });
    pool.ok("slurm list").says("/no/muster: not found");
    slurm("scontrol", "update PartitionName=main State=INACTIVE");
    wait_until("it pauses", || allocator(&pool)["paused"] == true);
    pool.ok("slurm list")
        .says("Required partition not available");

    slurm("scontrol", "update PartitionName=main State=UP");
    pool.ok(add);
    pool.wait(0);
    await_nothing_left(&pool);
}

#[test]
#[ignore = "needs Slurm's packages, root and the large frameworks, and takes five minutes"]
fn a_pytorch_training_of_three_minutes_finishes_on_allocations_of_one() {
    if !is_inside_slurm("a_pytorch_training_of_three_minutes_finishes_on_allocations_of_one") {
        return;
    }
    let pool = Sandbox::new();
    let _coordinator = serve(&pool);
    pool.ok("slurm add s --time 1m --max-workers 1 --idle-exit 2s");
    pool.write("train.py", include_str!("../trainings/with_checkpoints.py"));
    pool.submit(&format!(
        "units: [{{id: a, run: {ROOT}/target/frameworks/bin/python train.py, checkpoint: out, timeout: 1h}}]"
    ));
    pool.ok("wait last --timeout 15m");
    assert!(pool.units("/attempts")[0].parse::<u32>().unwrap() >= 4);
    assert_eq!(steps(&pool, "a"), Vec::from_iter(1..=360));
    let curve = pool.curve("a", "loss");
    assert!(curve[359].1 < curve[0].1 / 100.0, "{curve:?}");
    await_nothing_left(&pool);
}
