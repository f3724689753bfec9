use serde_json::json;

use crate::support::*;

#[test]
fn cells_that_fall_behind_are_skipped_and_keep_their_metrics() {
    let pool = Sandbox::new();
    pool.finish(
        "max_parallel: 1\nunits:
          - id: a
            matrix: {loss: [2, 3, 1]}
            stop_early: {metric: loss, goal: minimize, after: 2}
            run: |
              echo METRIC loss=9 step=1; echo METRIC loss={{loss}} step=2
              [ {{loss}} != 3 ] || sleep 600
          - {id: after, needs: a, run: 'true'}",
    );
    assert_eq!(pool.units("/state"), ["done", "skipped", "done", "done"]);
    assert_eq!(pool.units("/metrics/loss")[..3], ["2.0", "3.0", "1.0"]);
    pool.ok("why last a.1").says("stopped early at step 2");
    pool.run("reproduce last a.1").exits(5).says("did not run to its end");
}

#[test]
fn a_verified_receipt_stands_in_until_anything_that_matters_changes() {
    let pool = Sandbox::new();
    let plan = |values: &str, reuse: bool| {
        let plan = format!(
            "code: src\ndefaults: {{reuse: {reuse}}}\nunits:
              - {{id: prep, run: 'echo prep >> $MARKS/runs; cat data > $MUSTER_OUT/d; seq 9999 > $MUSTER_OUT/big'}}
              - {{id: t, needs: prep, matrix: {{n: {values}}}, run: 'echo {{{{n}}}} >> $MARKS/runs; echo METRIC m={{{{n}}}}'}}"
        );
        let before = pool.marks("runs").len();
        pool.finish(&plan);
        pool.marks("runs")[before..].join(" ")
    };
    pool.write("src/data", "one");
    assert_eq!(plan("[1]", false), "prep 1");
    assert_eq!(plan("[2, 1]", true), "2");
    assert_eq!(pool.units("/metrics/m")[1..], ["2.0", "1.0"]);
    pool.ok("why last t.1").says("reused from j1/t.0");
    assert_eq!(pool.ok("logs last t.1").out, "METRIC m=1\n");

    pool.ok("gc j1 --keep-best 0");
    pool.ok("get j2 prep -o got");
    let hash = pool.json("receipt j2 prep")["files"][0]["sha256"].as_str().unwrap().to_owned();
    pool.write(&format!("../home/pool/blobs/{}/{hash}", &hash[..2]), "altered");
    assert_eq!(plan("[1]", true), "prep", "an altered file is no stand-in, and the same inputs still are");
    pool.ok("verify");
    pool.write("src/data", "two");
    assert_eq!(plan("[1]", true), "prep 1");
}

const TRAIN: &str = r#"
import json, time, wandb
# With these off, wandb looks nothing up about the machine or its cloud.
wandb.init(settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True))
print("config", json.dumps(dict(wandb.config), sort_keys=True))
for epoch in range(3):
    wandb.log({"val": {"loss": wandb.config.lr + 1 / (epoch + 1)}, "note": "text"})
    if wandb.config.lr > 1:
        time.sleep(600)
wandb.finish()
"#;

const SWEEP: &str = "program: train.py
method: grid
metric: {name: val.loss, goal: minimize}
early_terminate: {type: hyperband, min_iter: 1}
parameters:
  lr: {values: [1e-4, 5]}
  tag: {value: '007'}
  amp: {value: true}
  opt: {parameters: {betas: {value: [0.9, 0.99]}}}
";

#[test]
fn a_script_that_knows_only_wandb_runs_its_sweep_file_with_no_account() {
    let pool = crate::with_tools().with("WANDB_MODE", "offline").with("WANDB_ERROR_REPORTING", "false");
    let pool =
        ["WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"].into_iter().fold(pool, |pool, name| {
            let folder = pool.path("wandb");
            pool.with(name, folder)
        });
    pool.write("train.py", TRAIN);
    pool.write("sweep.yaml", SWEEP);
    pool.ok("submit sweep.yaml --max-parallel 1");
    pool.wait(0);
    pool.ok("logs last sweep.0")
        .says(r#"config {"amp": true, "lr": 0.0001, "opt": {"betas": [0.9, 0.99]}, "tag": "007"}"#);
    assert_eq!(pool.units("/state"), ["done", "skipped"]);
    assert_eq!(pool.json("results last")[1]["metrics"], json!({"val.loss": 6.0}));

    pool.write("sweep.yaml", SWEEP.replace("val.loss", "loss"));
    pool.run("run sweep.yaml --max-parallel 1")
        .exits(1)
        .says("held: sweep.0 finished without `loss`")
        .says("it reported val.loss");
}

const APP: &str = r#"
import hydra, json, os
from omegaconf import OmegaConf

@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    with open(os.environ["MARKS"] + "/" + os.environ.get("MUSTER_WORKER", "hydra"), "a") as file:
        print(json.dumps(OmegaConf.to_container(config)), file=file)

main()
"#;

#[test]
fn a_hydra_app_gets_the_configurations_that_its_own_multirun_gives() {
    let pool = crate::with_tools();
    pool.write("app.py", APP);
    pool.write("conf/config.yaml", "defaults: [{db: a}, _self_]\nlr: 0\ndims: []\nname: x\nold: 1\n");
    pool.write("conf/db/a.yaml", "kind: a");
    pool.write("conf/db/b.yaml", "kind: b");
    let overrides =
        ["db=a,b", "lr=range(0.25,1,0.5)", "+seed=choice(1e-3,'x,y')", "dims=[1,2]", "name='a,b'", "~old"];
    Ran::of(pool.command("run --hydra --max-parallel 1 -- python3 app.py -m").args(overrides)).exits(0);
    let mut own = std::process::Command::new(crate::tool("python3"));
    Ran::of(
        own.args(["app.py", "-m"])
            .args(overrides)
            .env("MARKS", pool.path("marks"))
            .current_dir(&pool.project),
    )
    .exits(0);
    assert_eq!((pool.marks("local").len(), pool.marks("local")), (8, pool.marks("hydra")));
}
