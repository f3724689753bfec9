//! Results of jobs that reuse, follow or extend each other, and the hints at mistakes in naming them.

use serde_json::json;

use super::finish;
use crate::support::*;

const TRAINING: &str = "name: good
units:
- {id: train, matrix: {seed: [1, 2]}, reuse: true, run: 'echo METRIC loss=9; echo METRIC loss={{seed}}; echo m{{seed}} > $MUSTER_OUT/m'}
- {id: eval, each: train, run: 'echo METRIC loss=1{{seed}}'}
";

fn with_arguments(pool: &Sandbox, line: &str, last: &str) -> Ran {
    Ran::of(pool.command(line).arg(last))
}

#[test]
fn a_reused_run_counts_once_and_names_the_code_that_ran() {
    let pool = Sandbox::new();
    pool.finish(TRAINING);
    pool.finish(&TRAINING.replace("[1, 2]", "[2]"));
    pool.ok("status j2").says("reused 1 of 2 units");
    let group = &pool.json("results j2,j1 train --by seed --where seed=2")[0];
    assert_eq!(group["n"], 1);
    assert_eq!(
        group["snapshots"],
        json!([pool.json("status j1")["snapshot"]])
    );
    assert_eq!(pool.json("plot j1,j2 train --by seed")["cells"], 2);
    let best = pool.json("results j1,j2 train --sort loss --desc --best 2");
    assert_eq!(column(&best, "/params/seed"), ["2", "1"]);
    for command in [
        "results good",
        "status good",
        "units good",
        "why good train.0",
    ] {
        pool.ok(command).says("2 jobs are named `good`");
    }
}

#[test]
fn a_follower_in_another_job_is_joined_and_mistaken_names_get_their_remedy() {
    let pool = Sandbox::new();
    pool.finish(TRAINING);
    pool.finish("name: ev\ncode: none\nunits: [{id: eval, each: good/train, run: 'echo METRIC loss=2{{seed}}'}]");
    assert_eq!(
        pool.ok("results good,ev --join --format csv").out,
        "job,unit,seed,loss,eval.loss,j2.eval.loss,state\nj1,train.0,1,1,11,21,done\nj1,train.1,2,2,12,22,done\n"
    );
    assert_eq!(
        pool.json("plot good,ev --join --metric j2.eval.loss")["cells"],
        2
    );
    pool.ok("results ev --join").says("as in j1,j2");
    let rows = pool.json("results good,ev --where job=ev");
    assert_eq!(column(&rows, "/job"), ["j2", "j2"]);
    pool.run("results good,ev --where job=bad")
        .exits(2)
        .says("j1 (good), j2 (ev)");
    pool.run("results good j2").exits(2).says("good,j2");
    pool.run("extend ev -m seed=3")
        .exits(5)
        .says("muster extend j1 train");
    pool.ok("submit --dry-run --name last -- true")
        .says("will not find this job");
    pool.write("needs.yaml", "units: [{id: a, needs: [good], run: 'true'}]");
    pool.run("submit needs.yaml").exits(2).says("`good/train`");
    pool.write("model", "m2\n");
    pool.ok("which model").says("echo m2 >");
    assert!(pool.ok("dashboard").out.ends_with('\n'));
}

#[test]
fn an_extended_matrix_stays_together_and_takes_no_misspelt_list() {
    let pool = Sandbox::new();
    pool.finish(TRAINING);
    for (typed, right) in [
        ("[6,7]", "seed=6,7"),
        ("5..7", "range(5,8)"),
        ("5-7", "range(5,8)"),
    ] {
        with_arguments(&pool, "extend good -m", &format!("seed={typed}"))
            .exits(2)
            .says(right);
    }
    pool.ok("extend good -m seed=none,-1 --dry-run");
    pool.ok("extend good -m seed=3");
    pool.wait(0);
    assert_eq!(
        column(&pool.json("results good"), "/unit"),
        [
            "train.0", "train.1", "train.2", "eval.0", "eval.1", "eval.2"
        ]
    );
    pool.run("results good other")
        .exits(2)
        .says("one of: train, eval\n");
    pool.ok("results good --sort loss").says("add --join");
    assert_eq!(pool.json("plot good --metric loss")["cells"], 3);
    let both = with_arguments(&pool, "results good --json --where", "seed>1 loss<3");
    assert_eq!(column(&both.json(), "/unit"), ["train.1"]);
    with_arguments(&pool, "results good --columns", "seed, loss").says("seed  loss\n");
}

#[test]
fn only_values_that_tie_get_more_digits() {
    let pool = Sandbox::new();
    let values = "0.1234512345, 0.1234534567, 0.7654321987";
    let unit = format!("- {{id: t, matrix: {{x: [{values}]}}, run: 'echo METRIC loss={{{{x}}}}'}}");
    finish(&pool, &unit, 0);
    assert_eq!(
        pool.ok("results last --sort loss --columns unit,loss").out,
        "unit  loss\nt.0   0.123451\nt.1   0.123453\nt.2   0.76543\n"
    );
}
