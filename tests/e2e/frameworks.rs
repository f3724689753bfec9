//! Scripts for the real PyTorch, Trainer, Lightning and MLflow. `tests/run -- --ignored` installs those.

use std::path::Path;

use serde_json::json;

use crate::support::*;

/// A sandbox whose `python` has the frameworks, with one of the scripts in `trainings/` as `train.py`.
pub fn with_script(name: &str) -> Sandbox {
    let folder = format!("{ROOT}/target/frameworks/bin");
    assert!(
        Path::new(&folder).exists(),
        "{folder} is missing: `tests/run -- --ignored` installs it"
    );
    let pool = Sandbox::new()
        .with(
            "PATH",
            format!("{folder}:{}", std::env::var("PATH").unwrap()),
        )
        .with("HF_HUB_OFFLINE", "1")
        .with("MLFLOW_DISABLE_TELEMETRY", "true");
    pool.write(
        "train.py",
        std::fs::read(format!("{ROOT}/tests/e2e/trainings/{name}.py")).unwrap(),
    );
    pool
}

fn steps(curve: Vec<(u64, f64)>) -> Vec<u64> {
    curve.into_iter().map(|(step, _)| step).collect()
}

#[test]
#[ignore = "needs the large frameworks"]
fn a_trainer_gives_its_curves_and_its_model_and_resumes_after_its_worker_is_killed() {
    let cluster = Cluster::on(with_script("with_trainer"), "30s");
    let mut worker = cluster.worker("w", "");
    cluster.submit("units:
  - id: a
    checkpoint: out
    checkpoint_every: 500ms
    run: >
      python train.py --output_dir out --use_cpu --max_steps 8 --save_steps 2 --logging_steps 1 --eval_strategy steps --eval_steps 4
      ${MUSTER_RESUMED:+--resume_from_checkpoint $(ls -v out/checkpoint-*/trainer_state.json | tail -1 | xargs dirname)}");
    wait_until("the live curve reaches step 5", || {
        steps(cluster.curve("a", "loss")) == [1, 2, 3, 4, 5]
    });
    wait_until("the pool has the checkpoint of step 4", || {
        let Some(saved) = cluster.events("progress_saved").pop() else {
            return false;
        };
        let route = format!("/api/v1/blobs/{}", saved["tree"].as_str().unwrap());
        cluster
            .call_as(&cluster.token(), "GET", &route, "")
            .1
            .contains("checkpoint-4/trainer_state.json")
    });
    worker.kill();
    let _again = cluster.worker("w", "");
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(cluster.marks("steps").concat(), "1234565678");
    assert_eq!(steps(cluster.curve("a", "loss")), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(steps(cluster.curve("a", "eval_loss")), [4, 8]);
    assert!(
        cluster
            .got("a")
            .contains(&"out/checkpoint-8/model.safetensors".to_owned())
    );
}

#[test]
#[ignore = "needs the large frameworks"]
fn lightning_gives_each_value_once_with_any_logger_and_any_number_of_processes() {
    let pool = with_script("with_lightning");
    pool.finish("units: [{id: two, run: python train.py 2 logger}, {id: bare, run: python train.py 1 none}]");
    for unit in ["two", "bare"] {
        assert_eq!(
            pool.curve(unit, "val_score"),
            [(1, 0.0), (3, 1.0), (5, 2.0)],
            "{unit}"
        );
        assert_eq!(pool.curve(unit, "rarely_logged").len(), 1);
        assert!(pool.metrics(unit)["hp_metric"].is_null());
        assert!(pool.got(unit).iter().any(|name| name.ends_with(".ckpt")));
    }
}

#[test]
#[ignore = "needs the large frameworks"]
fn mlflow_and_both_forms_of_tensorboards_scalars_count() {
    let pool = with_script("with_trackers")
        .with("MLFLOW_ALLOW_FILE_STORE", "true")
        .with("MLFLOW_TRACKING_URI", "file:mlruns");
    pool.finish("units: [{id: a, run: python train.py}]");
    let expected = json!({"stepped": 11.0, "counted": 12.0, "direct": 13.0, "simple": 0.1, "pair/left": 1.0, "pair/right": 2.0, "tensor": 0.25});
    assert_eq!(pool.metrics("a"), expected);
    assert_eq!(
        ["stepped", "counted", "direct"].map(|name| steps(pool.curve("a", name))),
        [[0, 10], [1, 2], [0, 10]]
    );
    pool.ok("logs last a").says("MLflow has [1.0, 11.0]");
}

#[test]
#[ignore = "needs the large frameworks"]
fn the_ranks_behind_torchrun_save_before_their_data_loaders_are_stopped() {
    let pool = with_script("with_loaders");
    pool.submit("units: [{id: a, grace: 100s, run: torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train.py | tee log}]");
    pool.await_marks("ranks", 2);
    pool.ok("cancel last");
    pool.wait(1);
    assert_eq!(pool.ok("logs last a").out.matches("saved").count(), 2);
    assert!(pool.json("receipt last a")["checkpoint"].is_string());
}

#[test]
#[ignore = "needs the large frameworks"]
fn what_torch_compile_has_built_serves_the_next_unit() {
    let pool = with_script("with_loaders");
    let shared = pool.path("marks");
    let pool = pool.with("TMPDIR", shared);
    pool.write(
        "train.py",
        "import torch
torch.compile(lambda x: x.sin() + 1)(torch.rand(4))
print('METRIC hits=%d' % torch._dynamo.utils.counters['inductor']['fxgraph_cache_hit'])",
    );
    pool.submit(
        "units: [{id: first, run: python train.py}, {id: second, needs: first, run: python train.py}]",
    );
    pool.ok("wait last --timeout 10m");
    assert_eq!(pool.units("/metrics/hits"), ["0.0", "1.0"]);
}
