//! Tests W&B sweeps, Hydra multiruns, `stop_early` and `reuse` with real processes.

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
    pool.run("reproduce last a.1")
        .exits(5)
        .says("did not run to its end");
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
    let hash = pool.json("receipt j2 prep")["files"][0]["sha256"]
        .as_str()
        .unwrap()
        .to_owned();
    pool.write(
        &format!("../home/pool/blobs/{}/{hash}", &hash[..2]),
        "altered",
    );
    assert_eq!(
        plan("[1]", true),
        "prep",
        "an altered file is no stand-in, and the same inputs still are"
    );
    pool.ok("verify");
    pool.write("src/data", "two");
    assert_eq!(plan("[1]", true), "prep 1");
}

fn with_offline_wandb() -> Sandbox {
    let pool = crate::with_tools()
        .with("WANDB_MODE", "offline")
        .with("WANDB_ERROR_REPORTING", "false");
    ["WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"]
        .into_iter()
        .fold(pool, |pool, name| {
            let folder = pool.path("wandb");
            pool.with(name, folder)
        })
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
    let pool = with_offline_wandb();
    pool.write("train.py", TRAIN);
    pool.write("sweep.yaml", SWEEP);
    pool.ok("submit sweep.yaml --max-parallel 1");
    pool.wait(0);
    pool.ok("logs last sweep.0")
        .says(r#"config {"amp": true, "lr": 0.0001, "opt": {"betas": [0.9, 0.99]}, "tag": "007"}"#);
    assert_eq!(pool.units("/state"), ["done", "skipped"]);
    assert_eq!(
        pool.json("results last")[1]["metrics"],
        json!({"val.loss": 6.0})
    );

    pool.write("sweep.yaml", SWEEP.replace("val.loss", "loss"));
    pool.run("run sweep.yaml --max-parallel 1")
        .exits(1)
        .says("held: sweep.0 finished without `loss`")
        .says("it reported val.loss");
}

const PRINT_CONFIG: &str = r#"
import json, sys, wandb
settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
with wandb.init(settings=settings) as run:
    print("got", sys.argv[1:], json.dumps(dict(run.config), sort_keys=True))
"#;

#[test]
fn a_sweep_file_with_no_program_takes_a_command_and_gives_wandb_the_types_of_pyyaml() {
    let pool = with_offline_wandb();
    pool.write("show.py", PRINT_CONFIG);
    pool.write(
        "sweeps/types.yaml",
        "method: grid\nauthor: me\nparameters:
          a: {value: on}
          b: {value: [No, 1_024, 'no', 017]}
          c: {value: .inf}
          d e: {value: 08}",
    );
    pool.ok("run sweeps/types.yaml -- python3 show.py")
        .says("line 2: `author` is not used here");
    pool.ok("logs last sweep.0")
        .says(r#"got [] {"a": true, "b": [false, 1024, "no", 15], "c": Infinity, "d e": "08"}"#);
    pool.write("plan.yaml", "units: [{id: a, run: 'true'}]");
    pool.run("submit plan.yaml -- true")
        .exits(2)
        .says("only a W&B sweep file takes a command");
}

#[test]
fn a_sweeps_program_is_found_beside_its_file_or_in_the_current_folder() {
    let pool = Sandbox::new();
    pool.write(
        "sweeps/s.yaml",
        "method: grid\nparameters: {a: {value: 1}}\ncommand: [sh, t.sh]",
    );
    pool.write("t.sh", "echo from the top");
    pool.ok("run sweeps/s.yaml");
    pool.ok("logs last sweep.0").says("from the top");
    pool.write("sweeps/t.sh", "echo from beside the file");
    pool.ok("run sweeps/s.yaml");
    pool.ok("logs last sweep.0").says("from beside the file");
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
    pool.write(
        "conf/config.yaml",
        "defaults: [{db: a}, _self_]\nlr: 0\ndims: []\nname: x\nold: 1\n",
    );
    pool.write("conf/db/a.yaml", "kind: a");
    pool.write("conf/db/b.yaml", "kind: b");
    let overrides = [
        "db=a,b",
        "lr=range(0.25,1,0.5)",
        "+seed=choice(1e-3,'x,y')",
        "dims=[1,2]",
        "name='a,b'",
        "~old",
    ];
    Ran::of(
        pool.command("run --hydra --max-parallel 1 -- python3 app.py -m")
            .args(overrides),
    )
    .exits(0);
    let mut own = std::process::Command::new(crate::tool("python3"));
    Ran::of(
        own.args(["app.py", "-m"])
            .args(overrides)
            .env("MARKS", pool.path("marks"))
            .current_dir(&pool.project),
    )
    .exits(0);
    assert_eq!(
        (pool.marks("local").len(), pool.marks("local")),
        (8, pool.marks("hydra"))
    );
}

/// Runs the app's own multirun, and then the same words as cells. Both must see the same configurations.
fn compare_with_hydra(pool: &Sandbox, words: &str, runs: usize) {
    let mut own = std::process::Command::new(crate::tool("python3"));
    own.args(words.split(' '))
        .env("MARKS", pool.path("marks"))
        .current_dir(&pool.project);
    Ran::of(&mut own).exits(0);
    pool.ok(&format!("run --hydra --max-parallel 1 -- python3 {words}"));
    assert_eq!(pool.units("/state").len(), runs);
    assert_eq!(pool.marks("local"), pool.marks("hydra"));
}

#[test]
fn a_multirun_that_its_config_files_describe_gets_hydras_own_runs_and_numbers() {
    let pool = crate::with_tools();
    pool.write("pkg/__init__.py", "");
    pool.write(
        "pkg/app.py",
        APP.replace("to_container(config)", "to_container(config, resolve=True)"),
    );
    pool.write(
        "pkg/conf/other.yaml",
        "defaults: [{store/db: a}, _self_]\nlr: 0\nwidth: 0\nrates: 1,2\nseed: ${hydra:job.num}
hydra: {sweeper: {params: {width: '1,2,3', lr: 7}}}",
    );
    pool.write(
        "pkg/conf/study/rates.yaml",
        "# @package _global_\nhydra:\n  mode: MULTIRUN\n  sweeper:\n    params:
      lr: ${rates}\n      store/db: glob(*,exclude=b*)",
    );
    for kind in ["a", "b", "c"] {
        pool.write(
            &format!("pkg/conf/store/db/{kind}.yaml"),
            format!("kind: {kind}"),
        );
    }
    compare_with_hydra(
        &pool,
        "-W ignore -m pkg.app +study=rates width=5 --config-name other",
        4,
    );
}

const WRITER: &str = r#"
import hydra, pathlib

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    pathlib.Path(config.folder, "model").write_text(str(config.a))

main()
"#;

#[test]
fn no_two_hydra_cells_share_a_folder_even_across_jobs() {
    let pool = crate::with_tools();
    let shared = pool.path("../common");
    pool.write("app.py", WRITER);
    pool.write(
        "config.yaml",
        format!(
            "a: 0\nfolder: ${{hydra:runtime.output_dir}}
hydra: {{run: {{dir: {}}}, sweep: {{dir: '${{hydra.run.dir}}', subdir: same}}}}",
            shared.display()
        ),
    );
    pool.ok("run --hydra -- python3 app.py -m a=1,2");
    pool.ok("run --hydra -- python3 app.py -m a=3");
    pool.ok(&format!(
        "run --hydra -- python3 app.py a=4,5 hydra.run.dir={}/own",
        shared.display()
    ));
    let folders = [
        "same/j1-run.0",
        "same/j1-run.1",
        "same/j2-run",
        "own/j3-run.0",
        "own/j3-run.1",
    ];
    assert_eq!(
        folders.map(|folder| pool.read(shared.join(folder).join("model"))),
        ["1", "2", "3", "4", "5"]
    );
}
