//! Tests adaptive searches with real processes.

use crate::support::*;

#[test]
fn flags_make_a_search_whose_leaders_are_confirmed_on_fresh_seeds() {
    let pool = Sandbox::new();
    pool.write(
        "train.sh",
        "test $2 = $MUSTER_SEED && echo METRIC loss=$(($1 * 10 + $2))",
    );
    let line = "--reuse -m x=randint(1,1000) --minimize loss --count 12 --confirm-top 2 --confirm-seeds 3 \
                -- sh train.sh {{x}} {{seed}}";
    pool.ok(&format!("submit --dry-run {line}"))
        .says("run-confirm.5")
        .says("get their values as results");
    pool.ok(&format!("run --max-parallel 1 {line}"))
        .says("best on fresh seeds: run.");
    pool.ok("results last").says("on fresh seeds (95%)");
    pool.ok("status last").says("3 of 3");
    let ranked = column(&pool.json("results last --best 18"), "/unit");
    assert!(
        ranked.iter().all(|unit| unit.starts_with("run.")),
        "{ranked:?}"
    );
    let sorted = column(&pool.json("results last --sort loss"), "/unit");
    assert!(
        sorted[..12].iter().all(|unit| unit.starts_with("run.")),
        "{sorted:?}"
    );
    pool.ok("results j1,last").says("the search of j1");
    let best = &pool.json("status last")["search"]["leaders"][0];
    assert_eq!(
        best["confirmed"]["mean"],
        best["value"].as_f64().unwrap() + 2.0
    );
    let drawn = pool.units("/params/x");
    pool.ok("events last")
        .says(&format!("run.11 gets x={}", drawn[11]));

    pool.ok(&format!("run --max-parallel 1 {line}"));
    pool.ok("why last run.0").says("reused from j1/run.0");
    pool.ok("gc j1 --keep-best 1");
    pool.ok("verify");
    pool.ok("backup ../saved.tar");
    let restored = Sandbox::new();
    restored.ok(&format!("restore {}", pool.path("saved.tar").display()));
    assert_eq!(column(&restored.json("units j1"), "/params/x"), drawn);
}

#[test]
fn a_search_goes_on_after_its_coordinator_is_killed() {
    let mut cluster = Cluster::new();
    let _worker = cluster.worker("w1", "--slots 2");
    cluster.submit(&format!(
        "units:
          - id: t
            matrix: {{x: 'uniform(0,1)'}}
            search: {{metric: loss, goal: minimize, count: 12}}
            run: |
              echo {{{{x}}}} >> $MARKS/runs
              case $MUSTER_UNIT in t.6|t.7) {GATE};; esac
              echo METRIC loss={{{{x}}}}"
    ));
    cluster.await_marks("runs", 8);
    let before = cluster.units("/params/x");
    cluster.restart_coordinator();
    cluster.open_gate();
    cluster.wait(0);
    let mut drawn = cluster.units("/params/x");
    assert_eq!(drawn[..8], before[..8]);
    let mut ran = cluster.marks("runs");
    drawn.sort();
    drawn.dedup();
    ran.sort();
    assert_eq!(ran, drawn);
}

#[test]
fn a_sweep_file_ends_at_its_target_with_any_method() {
    let pool = Sandbox::new();
    pool.write(
        "train.sh",
        "test $MUSTER_UNIT = sweep.5 && echo METRIC score=9 || echo METRIC score=1",
    );
    for method in ["bayes", "random", "grid"] {
        let sweep = format!(
            "method: {method}\nmetric: {{name: score, goal: maximize, target: 8}}\nparameters: {{n: {{min: 1, max: 99}}}}"
        );
        pool.write("sweep.yaml", sweep);
        pool.ok("run sweep.yaml --count 12 --max-parallel 1 -- sh train.sh")
            .says("sweep.5 has reached the target of 8")
            .says("6 done, 6 skipped");
    }
}

#[test]
fn a_search_says_why_its_results_tell_nothing() {
    let pool = Sandbox::new();
    let search =
        "run -m lr=uniform(0,1) --minimize loss --count 2 --confirm-top 1 --confirm-seeds 2";
    pool.ok(&format!("{search} -- echo METRIC loss=nan"))
        .says("finite value of `loss`, so there is no best cell, and nothing to confirm");
    pool.ok(&format!("{search} -- echo METRIC loss=0.1"))
        .says("all 2 cells that are done have loss=0.1")
        .says("such as {{lr}}")
        .says("every seed gave the same `loss`");
}

#[test]
fn the_flags_of_a_search_go_with_a_bayesian_sweep_file() {
    let pool = Sandbox::new();
    pool.write("train.sh", "echo METRIC loss=$((${2#--seed=} + 1))");
    let sweep = "command: [sh, train.sh, '${args}']\nmetric: {name: loss}\nparameters: {n: {min: 1, max: 99}}";
    pool.write("sweep.yaml", format!("method: bayes\n{sweep}"));
    let flags = "--count 5 --max-parallel 1 --target 1 --confirm-top 1 --confirm-seeds 2";
    let ran = pool.ok(&format!("run sweep.yaml {flags}"));
    assert!(!ran.err.contains("every seed"), "{}", ran.err);
    ran.says("every cell gets the parameter `seed`")
        .says("has reached the target of 1");
    let best = &pool.json("status last")["search"]["leaders"][0];
    assert_eq!(best["confirmed"]["mean"], 2.5);

    pool.write("grid.yaml", format!("method: grid\n{sweep}"));
    pool.run("submit --dry-run grid.yaml --confirm-top 1")
        .says("write `method: bayes` in the file");
    pool.run("submit --dry-run sweep.yaml --maximize loss")
        .says("leave the flag out");
}

#[test]
fn a_dry_run_speaks_of_flags_and_shows_undrawn_values_by_name() {
    let pool = Sandbox::new();
    let line = "submit --dry-run -m lr=uniform(0,1) --count 5";
    pool.run(&format!("{line} --target 1 -- true"))
        .says("--target needs a metric to go by")
        .says("add --minimize METRIC");
    pool.ok(&format!("{line} --minimize loss -- echo lr={{{{lr}}}}"))
        .says("lr={{lr}}");
    pool.ok("submit --dry-run -m wd=log_uniform(1e-3,1) -- true")
        .says("did you mean `loguniform(1e-3,1)`?");
}
