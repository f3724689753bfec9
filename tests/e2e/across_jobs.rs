//! What joins jobs: their names, `jobs`, needs in other jobs, `reuse` after an edit, and `which`.

use serde_json::{Value, json};

use crate::support::*;

const TRAIN: &str = "{id: train, matrix: {lr: [1, 2]}, run: 'echo w{{lr}} > $MUSTER_OUT/model; echo METRIC loss={{lr}}'}";

/// Runs `before JOB after`, where the job's name may have spaces.
fn with_name(pool: &Sandbox, before: &str, job: &str, after: &str) -> Ran {
    Ran::of(pool.command(before).arg(job).args(after.split_whitespace()))
}

#[test]
fn a_name_works_as_an_id_but_a_shared_one_changes_nothing() {
    let pool = Sandbox::new();
    let name = "lr/wd 50% é?#..";
    let plan = format!("name: '{name}'\nunits: [{{id: a, run: 'false'}}]");
    pool.submit(&plan);
    with_name(&pool, "wait", name, "").exits(1);
    with_name(&pool, "retry", name, "").exits(0).says("j1");
    pool.submit(&plan);
    pool.wait(1);
    for (command, rest) in [("units", ""), ("why", "a"), ("logs", "a"), ("events", "")] {
        with_name(&pool, command, name, rest).exits(0);
    }
    assert_eq!(
        with_name(&pool, "status", name, "--json").json()["job"],
        "j2"
    );
    for (command, rest) in [
        ("retry", ""),
        ("cancel", ""),
        ("hold", ""),
        ("resume", ""),
        ("add", "plan.yaml"),
        ("answer", "a continue"),
        ("gc", "--keep-best 0"),
        ("campaign stop", ""),
        ("campaign rebaseline", ""),
    ] {
        let refused = with_name(&pool, command, name, rest).exits(2);
        refused
            .says("2 jobs are named")
            .says("j2 (admin")
            .says("j1 (admin");
    }
    pool.finish("name: j1\nunits: [{id: a, run: 'true'}]");
    assert_eq!(pool.json("status j1")["name"], name);
    pool.run("status wd")
        .exits(2)
        .says("did you mean `lr/wd 50%");
}

#[test]
fn jobs_are_searched_by_words_owner_and_age() {
    let pool = Sandbox::new();
    for name in ["ResNet lr sweep", "vit", "sweep of resnet"] {
        pool.submit(&format!("name: {name}\nunits: [{{id: a, run: 'true'}}]"));
    }
    let found = |flags: &str| column(&pool.json(&format!("jobs {flags}")), "/job");
    assert_eq!(found("sweep resnet"), ["j3", "j1"]);
    assert_eq!(found("--owner admin --since 7d --limit 2"), ["j3", "j2"]);
    assert_eq!(found("vit --since 2020-01-01"), ["j2"]);
    assert!(found("--owner ada").is_empty() && found("--since 2999-01-01").is_empty());
    pool.run("jobs --since soon").exits(2).says("such as 12h");
}

#[test]
fn units_of_other_jobs_arrive_as_those_of_the_same_job() {
    let pool = Sandbox::new();
    pool.finish(&format!("name: a/b c\nunits: [{TRAIN}]"));
    pool.finish(&format!("units: [{TRAIN}]"));
    let plan = "units:
      - {id: all, needs: ['a/b c/train'], run: 'cat $MUSTER_INPUTS; test -f $MUSTER_IN/train.1/model', reuse: true}
      - {id: eval, each: j1/train, run: 'echo {{lr}} $(cat $MUSTER_IN/train/model)'}
      - {id: both, needs: [j1/train.0, j2/train], run: 'ls $MUSTER_IN'}";
    pool.finish(plan);
    let inputs: Value = pool.ok("logs j3 all").json();
    assert_eq!(column(&inputs, "/unit"), ["j1/train.0", "j1/train.1"]);
    assert_eq!(
        (&inputs[1]["params"], &inputs[1]["metrics"]),
        (&json!({"lr": "2"}), &json!({"loss": 2.0}))
    );
    assert_eq!(pool.ok("logs j3 eval.1").out, "2 w2\n");
    assert_eq!(
        pool.ok("logs j3 both").out,
        "j1.train.0\nj2.train.0\nj2.train.1\n"
    );
    pool.ok("reproduce j3 eval.0").says("reproduced on");
    pool.finish(&plan.replace("a/b c", "j2"));
    pool.ok("why last all").says("reused from j3/all");
    pool.ok("verify");
    for (need, remedy) in [
        ("j1/trian", "did you mean `train`?"),
        ("j9/train", "no job j9"),
    ] {
        pool.write(
            "plan.yaml",
            format!("units: [{{id: x, needs: [{need}], run: x}}]"),
        );
        pool.run("submit plan.yaml").exits(2).says(remedy);
    }
}

#[test]
fn a_job_behind_a_failed_one_keeps_its_inputs_and_goes_on_after_a_restart_and_a_retry() {
    let pool = Sandbox::new();
    pool.submit(
        "units: [{id: t, matrix: {n: [1, 2]}, run: 'echo {{n}} > $MUSTER_OUT/f; test {{n}} = 1 -o -e $MARKS/gate'}]",
    );
    pool.submit("units: [{id: sum, needs: [j1/t], run: 'cat $MUSTER_IN/*/f > $MUSTER_OUT/f'}]");
    pool.submit("units: [{id: show, needs: [j2/sum], run: 'cat $MUSTER_IN/sum/f'}]");
    pool.wait(1).says("blocked");
    pool.ok("stop");
    assert_eq!(pool.json("gc j1 --keep-best 0")["needed"], 2);
    pool.ok("why j2 sum")
        .says("waits for j1/t (1 done, 1 failed)")
        .says("muster retry j1");
    pool.ok("stop");
    pool.open_gate();
    pool.ok("retry j1");
    pool.wait(0);
    assert_eq!(pool.ok("logs j3 show").out, "1\n2\n");
    assert_eq!(pool.json("gc j1 --keep-best 0")["units"], 2);
    pool.write("plan.yaml", "units: [{id: x, needs: [j1/t], run: x}]");
    pool.run("submit plan.yaml")
        .exits(5)
        .says("`gc` has dropped");
    pool.ok("verify");
}

#[test]
fn an_edit_of_the_plan_defeats_reuse_only_if_the_plan_may_be_read() {
    let pool = Sandbox::new();
    let attempts = |run: &str, seeds: &str, reuse: bool| {
        pool.finish(&format!(
            "units: [{{id: t, matrix: {{seed: [{seeds}]}}, run: {run}, reuse: {reuse}}}]"
        ));
        pool.units("/attempts")
    };
    pool.write("t.sh", "# muster run plan.yaml\necho METRIC x=1");
    attempts("sh t.sh", "1", false);
    assert_eq!(attempts("sh t.sh", "1, 2", true), ["0", "1"]);
    assert_eq!(attempts("sh t.sh", "1, 2, 3", true), ["0", "0", "1"]);
    assert_eq!(
        pool.json("results last --by seed")
            .as_array()
            .unwrap()
            .len(),
        3
    );
    attempts("wc plan.yaml", "1", true);
    assert_eq!(attempts("wc plan.yaml", "1, 2", true), ["1", "1"]);
    pool.write("t.sh", "wc plan.yaml");
    assert_eq!(attempts("sh t.sh", "1", true), ["1"]);
    assert_eq!(attempts("sh t.sh", "1, 2", true), ["1", "1"]);
}

#[test]
fn which_knows_a_file_by_its_content() {
    let pool = Sandbox::new();
    pool.finish(
        "units:
          - {id: t, matrix: {n: [1, 2]}, bulky: [big], run: 'echo big{{n}} > $MUSTER_OUT/big; echo kept{{n}} > note'}
          - {id: many, run: 'for n in $(seq 500); do echo part$n > $MUSTER_OUT/$n; done'}",
    );
    for (content, unit, path) in [
        ("big2", "t.1", "big"),
        ("kept1", "t.0", "note"),
        ("part7", "many", "7"),
    ] {
        pool.write("renamed", format!("{content}\n"));
        let maker = &pool.json("which renamed")["makers"][0];
        assert_eq!(
            (&maker["unit"], &maker["path"]),
            (&json!(unit), &json!(path))
        );
    }
    pool.ok("which renamed")
        .says("seq 500")
        .says("muster reproduce j1 many");
    pool.run("which plan.yaml")
        .exits(2)
        .says("no unit of this pool made");
    pool.run("which .").exits(2).says("cannot read");
}

#[test]
fn extend_runs_the_jobs_own_code_for_the_new_cells() {
    let pool = Sandbox::new();
    pool.write("t.sh", "echo METRIC loss=$1; echo $1 > $MUSTER_OUT/f");
    pool.finish(
        "name: sweep
units:
  - {id: t, matrix: {lr: [1e-3], seed: [1, 2]}, run: 'sh t.sh {{seed}}'}
  - {id: e, each: t, run: 'cat $MUSTER_IN/t/f'}",
    );
    pool.write("t.sh", "exit 1");
    pool.ok("stop");
    pool.ok("extend sweep -m seed=3 --dry-run").says("t.2");
    pool.ok("extend sweep -m seed=range(2,5) -m lr=0.001")
        .says("added 2 cells to t (t.2 to t.3), and 2 to e");
    pool.wait(0);
    pool.ok("extend sweep -m seed=3,4")
        .says("nothing was added");
    assert_eq!(pool.ok("logs j1 e.3").out, "4\n");
    let groups = pool.json("results j1 t --by lr");
    assert_eq!(column(&groups, "/metrics/loss/mean"), ["2.5"]);
    pool.run("extend j1 e -m seed=5")
        .exits(2)
        .says("extend `t`");
    pool.run("extend j1 -m lr=uniform(0,1)")
        .exits(2)
        .says("list its values");
    pool.finish("units: [{id: x, each: j1/t, run: 'cat $MUSTER_IN/t/f'}]");
    assert_eq!(pool.ok("logs j2 x.3").out, "4\n");
    pool.ok("verify");
}
