//! Tests the everyday commands, such as `run`, `retry`, `hold` and `cancel`, and what they print.

use serde_json::json;

use crate::support::*;

const NINE: &str = "units:
  - {id: train, matrix: {lr: [1, 2, 3], seed: range(3)}, run: 'sh train.sh {{lr}} {{seed}}'}
  - {id: report, needs: train, run: sh report.sh}";

fn nine(failing: &str) -> Sandbox {
    let pool = Sandbox::new();
    pool.write("plan.yaml", NINE);
    pool.write("report.sh", "echo old");
    pool.write("train.sh", format!("echo $MUSTER_UNIT >> $MARKS/runs; if {failing}; then echo it broke; exit 3; fi; echo METRIC loss=$1.$2"));
    pool
}

#[test]
fn one_cell_of_nine_fails_and_retry_runs_only_it() {
    let pool = nine("[ $1$2$MUSTER_ATTEMPT = 211 ]");
    pool.run("run plan.yaml")
        .exits(1)
        .says("train.4 (lr=2 seed=1) failed on local: exit code 3\n  | it broke")
        .says("muster retry j1");
    let status = pool.json("status last");
    assert_eq!(
        (&status["job"], &status["state"]),
        (&json!("j1"), &json!("failed"))
    );
    assert_eq!(
        status["counts"],
        json!({"pending": 1, "running": 0, "done": 8, "failed": 1, "blocked": 0, "skipped": 0, "cancelled": 0})
    );
    pool.ok("why last train.4")
        .says("exit code 3")
        .says("it broke");
    pool.ok("why last report")
        .says("waits for train (8 done, 1 failed)");
    pool.ok("logs last --failed")
        .says("lr=2 seed=1")
        .says("it broke");

    pool.write("new.txt", "");
    pool.ok("retry last")
        .says("1 unit will run again")
        .says("the folder . has changed");
    pool.wait(0);
    assert_eq!(pool.marks("runs")[9..], ["train.4"]);
    assert_eq!(
        column(&pool.json("results last"), "/metrics/loss"),
        [
            "1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "3.0", "3.1", "3.2"
        ]
    );
    pool.run("retry last").exits(5);
}

#[test]
fn mended_code_runs_only_the_failed_cells_and_the_table_says_so() {
    let pool = nine("[ $1 = 3 ]");
    pool.run("run plan.yaml").exits(1);
    pool.write(
        "train.sh",
        "echo $MUSTER_UNIT >> $MARKS/again; echo METRIC loss=9",
    );
    pool.write("report.sh", "echo new");
    pool.ok("retry last --code .");
    pool.wait(0);
    assert_eq!(
        (pool.marks("runs").len(), pool.marks("again").len()),
        (9, 3)
    );
    assert_eq!(pool.ok("logs last report").out, "new\n");
    let codes = pool.units("/snapshot");
    assert!(
        codes[..6].iter().all(|code| *code == codes[0])
            && codes[6..].iter().all(|code| *code != codes[0])
    );
    let table = pool
        .ok("results last --format csv")
        .says("2 versions of the code")
        .out;
    assert_has(
        &table,
        &format!(
            "train.5,2,2,2.2,done,{:.8}\ntrain.6,3,0,9,done,{:.8}\n",
            codes[0], codes[6]
        ),
    );
}

#[test]
fn a_bad_plan_is_refused_before_anything_starts() {
    let pool = Sandbox::new();
    pool.write(
        "plan.yaml",
        "units:\n  - id: a\n    run: 'true'\n    retrys: 1\n",
    );
    let ran = pool
        .run("run plan.yaml --json")
        .exits(2)
        .says("plan.yaml:4: unknown field `retrys`\n  did you mean `retries`?");
    assert_eq!(ran.json()["error"]["code"], "bad_input");
    pool.run("run --gpus many -- true")
        .exits(2)
        .says("in `gpus`");
    pool.run("run -m a=1,2 --by b -- true")
        .exits(2)
        .says("--by names `b`");
    pool.run("run train.py")
        .exits(2)
        .says("put `--` before a command");
    assert_eq!(
        pool.run("frobnicate --json").exits(2).json()["error"]["code"],
        "bad_input"
    );
    assert!(!pool.home.exists());
}

#[test]
fn a_dry_run_lists_the_units_and_starts_nothing() {
    let pool = nine("false");
    pool.ok("submit plan.yaml --dry-run")
        .says("train.8")
        .says("lr=3 seed=2")
        .says("10 units");
    assert_eq!(pool.json("submit plan.yaml --dry-run")["units"], 10);
    pool.ok("submit plan.yaml --dry-run -m lr=7")
        .says("lr=7 seed=2")
        .says("4 units");
    pool.run("submit plan.yaml -m rl=7")
        .exits(2)
        .says("did you mean `lr`?");
    pool.run("submit plan.yaml -m lr=7,")
        .exits(2)
        .says("remove the comma");
    pool.run("submit python3 train.py")
        .exits(2)
        .says("goes after `--`");
    assert!(!pool.home.exists());
    assert_eq!(
        pool.json("submit plan.yaml"),
        json!({"job": "j1", "units": 10, "notes": []})
    );
}

#[test]
fn wrong_names_get_a_remedy() {
    let pool = nine("false");
    pool.run("status last").exits(2).says("no job yet");
    pool.ok("run plan.yaml");
    pool.run("units j7").exits(2).says("there is no job j7");
    pool.run("why last trian.0")
        .exits(2)
        .says("did you mean `train`?");
    pool.run("logs last train").exits(2).says("such as train.0");
    pool.run("receipt last train.9")
        .exits(2)
        .says("train.0 to train.8");
    pool.run("drain locl")
        .exits(2)
        .says("did you mean `local`?");
    pool.run("cancel last").exits(5).says("already ended");
}

#[test]
fn a_unit_that_fits_no_worker_is_accepted_explained_and_can_be_changed() {
    let pool = Sandbox::new();
    pool.ok("submit --cpus 64 -- true")
        .says("no worker here can run `run` (64 cpus), so it waits: local has only 4 slots");
    pool.ok("why last run").says("local has only 4 slots");
    pool.run("receipt last run").exits(4);
    pool.run("retry last run --set cpu=2")
        .exits(2)
        .says("did you mean `cpus`?");
    pool.ok("retry last run --set cpus=2");
    pool.wait(0);
}

#[test]
fn a_live_job_can_be_held_added_to_cancelled_and_resumed() {
    let pool = Sandbox::new();
    pool.submit(&format!(
        "max_parallel: 1\nunits: [{{id: a, matrix: {{n: range(3)}}, run: 'echo >> $MARKS/runs; {GATE}'}}]"
    ));
    pool.await_marks("runs", 1);
    pool.ok("hold last");
    pool.open_gate();
    pool.wait(1).says("next: muster resume j1");
    assert_eq!(pool.units("/state"), ["done", "pending", "pending"]);
    pool.write(
        "more.yaml",
        "units: [{id: b, each: a, run: 'echo METRIC twice={{n}}{{n}}'}]",
    );
    pool.ok("add last more.yaml").says("added 3 units");
    pool.run("add last more.yaml").exits(2).says("more.yaml:1");
    pool.ok("cancel last a.1");
    pool.ok("resume last");
    assert_has(&pool.ok("events last -f").out, "b.2 done");
    assert_eq!(
        pool.units("/state"),
        ["done", "cancelled", "done", "done", "pending", "done"]
    );
    pool.ok("retry last a.1");
    pool.wait(0);
}

#[test]
fn the_schema_accepts_the_examples_and_refuses_a_typo() {
    let pool = crate::with_tools();
    pool.write("schema.json", pool.ok("schema").out);
    pool.write("typo.yaml", "units: [{id: a, run: x, timout: 1s}]");
    let check = |plan: &str| {
        let script = "import json, sys, jsonschema, yaml; jsonschema.validate(yaml.safe_load(open(sys.argv[1])), json.load(open('schema.json')))";
        Ran::of(
            std::process::Command::new(crate::tool("python3"))
                .args(["-c", script, plan])
                .current_dir(&pool.project),
        )
    };
    for plan in [
        "examples/charlm",
        "examples/digits",
        "examples/pytorch",
        "proto/tests/formats/golden",
    ] {
        check(&format!("{ROOT}/{plan}/plan.yaml")).exits(0);
    }
    check("typo.yaml").exits(1).says("timout");
}

#[test]
fn completions_complete_and_doctor_starts_nothing() {
    let pool = Sandbox::new();
    pool.write("muster.bash", pool.ok("completions bash").out);
    let script = "source muster.bash; COMP_WORDS=(muster re); COMP_CWORD=1; _muster muster re muster; echo ${COMPREPLY[@]}";
    Ran::of(
        std::process::Command::new("bash")
            .args(["-c", script])
            .current_dir(&pool.project),
    )
    .says("results retry resume receipt reproduce");
    assert_eq!(pool.json("doctor")["ok"], true);
    assert!(pool.holder("pool").is_none());
}
