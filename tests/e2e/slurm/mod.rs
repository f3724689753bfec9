//! Workers that end by themselves, as they do in Slurm's jobs. `real.rs` has the tests that need Slurm itself.

mod real;

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::*;

/// A training of `$1` steps, which saves on TERM and dies of a second one while it does.
const TRAINING: &str = r#"step=$(cat $MUSTER_CHECKPOINT/step 2>/dev/null || echo 0)
trap 'asked=1; trap - TERM' TERM
echo $$ $PPID >> $MARKS/starts
while [ $step -lt $1 -a -z "$asked" ]; do
    sleep 0.1; step=$((step + 1)); echo METRIC loss=$step step=$step
done
[ -z "$asked" ] || { trap '' TERM; sleep 0.4 & trap - TERM; wait; }
echo $step > $MUSTER_CHECKPOINT/step"#;

fn steps(pool: &Sandbox, unit: &str) -> Vec<u64> {
    pool.curve(unit, "loss")
        .into_iter()
        .map(|(step, _)| step)
        .collect()
}

#[test]
fn a_training_runs_to_its_end_across_short_lifetimes() {
    let cluster = Cluster::new();
    cluster.write("train.sh", TRAINING);
    cluster.submit(
        "units:
  - {id: a, run: exec sh train.sh 30, timeout: 1h, checkpoint_every: 1h, grace: 30s}
  - {id: long, run: 'true', timeout: 1h}",
    );
    let mut workers = 0;
    wait_until("the training is done", || {
        workers += 1;
        let name = format!("w{workers}");
        Ran::of(&mut cluster.worker_command(&name, cluster.nats_port.0, "--lifetime 3s")).exits(0);
        cluster.units("/state")[0] == "done"
    });
    assert!(cluster.marks("starts").len() > 1);
    assert_eq!(steps(&cluster, "a"), Vec::from_iter(1..=30));
    assert_eq!(cluster.units("/attempts")[1], "0");
    assert_eq!(
        cluster.events("worker_stopped")[0]["reason"],
        "its --lifetime was over"
    );
    wait_until("the workers are forgotten", || {
        cluster.worker_states().is_empty()
    });
}

#[test]
fn an_idle_worker_exits_and_has_kept_nothing() {
    let cluster = Cluster::new();
    cluster.submit("units: [{id: a, run: echo weights > model.pt, bulky: [model.pt]}]");
    Ran::of(&mut cluster.worker_command("w", cluster.nats_port.0, "--idle-exit 2s")).exits(0);
    std::fs::remove_dir_all(cluster.path("w")).unwrap();
    assert_eq!(cluster.got("a"), ["model.pt"]);
    cluster
        .ok("events")
        .says("it had nothing to do for its --idle-exit");
}

#[test]
fn usr1_hands_back_what_has_a_checkpoint_and_lets_the_rest_finish() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w", "");
    cluster.write("train.sh", TRAINING);
    cluster.submit(&format!(
        "units:
  - {{id: a, run: exec sh train.sh 9999, checkpoint_every: 1h, grace: 30s}}
  - {{id: b, run: 'echo >> $MARKS/starts; {GATE}'}}"
    ));
    cluster.await_marks("starts", 2);
    worker.signal(Signal::USR1);
    wait_until("only a is handed back", || {
        cluster.units("/state") == ["pending", "running"]
    });
    cluster.open_gate();
    assert_eq!(worker.await_end(), Some(0));
    assert_eq!(cluster.units("/state"), ["pending", "done"]);
}

#[test]
fn in_a_slurm_job_a_worker_offers_only_its_share_and_survives_a_term_to_every_process() {
    let cluster = Cluster::new();
    cluster.write(
        "gpus.json",
        r#"[{"uuid": "GPU-a", "name": "H100", "memory_mib": 81920}]"#,
    );
    let mut command = cluster.worker_command("w", cluster.nats_port.0, "--gpu-inventory gpus.json");
    command
        .env_remove("MUSTER_SLOTS")
        .env_remove("CUDA_VISIBLE_DEVICES");
    command.envs([
        ("SLURM_JOB_ID", "7"),
        ("SLURM_CPUS_ON_NODE", "3"),
        ("SLURM_MEM_PER_CPU", "100"),
    ]);
    let mut worker = cluster.join("w", &mut command);
    let offered = &cluster.json("workers")[0];
    assert_eq!([&offered["slots"], &offered["memory_mib"]], [3, 300]);
    assert_eq!(offered["gpus"], serde_json::json!([]));

    cluster.write("train.sh", TRAINING);
    cluster.submit("units: [{id: a, run: exec sh train.sh 9999, grace: 30s}]");
    let pids = cluster.await_marks("starts", 1).remove(0);
    for pid in pids.split(' ') {
        signal(pid.parse().unwrap(), Signal::TERM);
    }
    worker.signal(Signal::TERM);
    assert_eq!(worker.await_end(), Some(0));
    let receipt = cluster.json("receipt last a --attempt 1");
    assert_eq!(receipt["outcome"], "handed_back");
    assert!(receipt["checkpoint"].is_string(), "{receipt}");
}

#[test]
fn an_allocator_that_could_not_work_is_refused() {
    let pool = Sandbox::new();
    let add = |rest: &str| pool.run(&format!("slurm add s --max-workers 2 {rest}"));
    add("--time 10s").exits(2).says("from a minute");
    add("--time 1h -- -p gpu job.sh")
        .exits(2)
        .says("`job.sh` is not a flag");
    add("--time 1h -- --array=1-9")
        .exits(2)
        .says("--array cannot be given");
    add("--time 1h --scratch tmp")
        .exits(2)
        .says("not an absolute path");
    add("--time 1h").exits(5).says("muster coordinator");
    pool.ok("slurm list").says("no workers from Slurm");
}

/// Returns a cluster in which each of Slurm's commands is this shell script.
fn with_stand_ins(script: &str) -> Cluster {
    let sandbox = Sandbox::new();
    let stand_ins = sandbox.path("bin");
    std::fs::create_dir(&stand_ins).unwrap();
    for program in ["sbatch", "squeue", "scancel"] {
        let file = stand_ins.join(program);
        std::fs::write(&file, format!("#!/bin/sh\ncat > /dev/null\n{script}\n")).unwrap();
        std::fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", stand_ins.display(), std::env::var("PATH").unwrap());
    Cluster::on(sandbox.with("PATH", path), "30s")
}

#[test]
fn users_are_told_what_an_allocator_does_and_what_slurm_says() {
    let cluster = with_stand_ins(
        "case $* in *--bogus*) echo one >&2; echo two >&2; exit 1;; *--parsable) echo 3;; esac",
    );
    let add = "slurm add gpu --time 1h --max-workers 1 --worker-flag=--nats=@/url";
    cluster
        .run(&format!("{add} -- --bogus"))
        .exits(2)
        .says("one; two");
    cluster.ok(add);
    cluster.run("doctor").says("Slurm starts some");
    cluster
        .ok("submit --code none -- true")
        .says("the Slurm allocator gpu will start workers");
    wait_until("the job is listed", || {
        cluster.ok("slurm list").out.contains("job 3 pending")
    });
    cluster.ok("slurm remove gpu");
    cluster.ok("status last").says("no worker is in the pool");
}

#[test]
fn a_restored_pool_has_its_allocators() {
    let mut cluster = with_stand_ins("");
    cluster.ok("slurm add gpu --time 1h --max-workers 2 --worker-flag=--nats=@/url");
    let before = cluster.json("slurm list");
    cluster.ok("backup ../backup.tar");
    cluster.coordinator.kill();
    std::fs::remove_dir_all(cluster.home.join("pool")).unwrap();
    cluster.ok("restore ../backup.tar");
    cluster.restart_coordinator();
    assert_eq!(before.as_array().unwrap().len(), 1);
    assert_eq!(cluster.json("slurm list"), before);
}
