//! Metrics from a command's output, their summaries, and their curves across attempts.

use serde_json::json;

use crate::support::*;

fn plan(unit: serde_json::Value) -> String {
    json!({"units": [unit]}).to_string()
}

#[test]
fn a_metric_line_counts_behind_what_loggers_and_launchers_add() {
    let pool = Sandbox::new();
    let lines = [
        "2026-01-02 03:04:05,678 INFO train: METRIC logged=1 step=7",
        "\x1b[32mINFO\x1b[0m | \x1b[1mMETRIC coloured=2\x1b[0m",
        " 50%|#####     | 2/4 [00:01<00:01, 1.9it/s]METRIC barred=3",
        r#"{"level": "info", "message": "METRIC in_json=4", "line": 12}"#,
        "[03:04:05] INFO     METRIC rich=5          train.py:12",
        "[rank1]:METRIC ranked=-1",
        "[rank0]:METRIC ranked=6",
        "[rank1]:METRIC ranked=-2",
        r#"    print("METRIC traceback=1")"#,
        "+ echo METRIC traced=1",
        "BEST_METRIC inside=1",
        "using METRIC threshold=0.5 for selection",
    ];
    pool.write("lines", lines.join("\n") + "\n");
    pool.finish(
        "units: [{id: out, run: cat lines}, {id: err, run: 'echo METRIC plain=1 >&2; cat lines >&2'}]",
    );
    let expected = json!({"logged": 1.0, "coloured": 2.0, "barred": 3.0, "in_json": 4.0, "rich": 5.0, "ranked": 6.0});
    assert_eq!(pool.metrics("out"), expected);
    assert_eq!(pool.metrics("err")["plain"], 1.0);
    assert_eq!(pool.curve("err", "logged"), [(7, 1.0)]);
    assert_eq!(pool.curve("err", "ranked"), [(1, 6.0)]);
    assert!(pool.json("receipt last out")["warnings"].is_null());
}

#[test]
fn a_plain_line_a_pattern_and_the_metrics_file_go_before_a_logged_line() {
    let pool = Sandbox::new();
    pool.finish(&plan(
        json!({"id": "a", "metrics": {"b": "b is (\\d+)"}, "run": r#"
        echo 'INFO METRIC a=9 b=9 c=9 step=50'
        echo METRIC a=1; echo b is 2; echo '{"c": 3}' > $MUSTER_OUT/metrics.json
        echo 'INFO METRIC a=8 b=8 c=8 step=60'"#}),
    ));
    assert_eq!(pool.metrics("a"), json!({"a": 1.0, "b": 2.0, "c": 3.0}));
    assert_eq!(pool.curve("a", "a"), [(1, 1.0)]);
}

#[test]
fn summary_chooses_the_value_and_a_pattern_can_carry_the_step() {
    let pool = Sandbox::new();
    pool.write(
        "lines",
        "METRIC lo=2 hi=2 avg=2 end=2\nMETRIC lo=nan hi=nan\nMETRIC lo=1 hi=6 avg=6 end=6\n\
        METRIC lo=4 hi=4 avg=1 end=4\niter 1,000: loss 0.5\niter 2,000: \x1b[1mloss 0.25\x1b[0m\n",
    );
    let mut command =
        pool.command("run --summary lo=min --summary hi=max --summary avg=mean --metrics");
    Ran::of(command.args([
        r"loss=iter (?P<step>[\d,]+): loss (?P<value>\S+)",
        "--",
        "cat",
        "lines",
    ]))
    .exits(0);
    assert_eq!(
        pool.metrics("run"),
        json!({"lo": 1.0, "hi": 6.0, "avg": 3.0, "end": 4.0, "loss": 0.25})
    );
    assert_eq!(pool.curve("run", "loss"), [(1000, 0.5), (2000, 0.25)]);
}

#[test]
fn a_metric_that_never_came_gets_a_note_with_a_remedy() {
    let pool = Sandbox::new();
    pool.write(
        "plan.yaml",
        "units: [{id: a, run: echo METRIC val/acc=1, summary: {val_acc: max}, metrics: {f1: 'F1 (.*)'}}]",
    );
    pool.ok("run plan.yaml")
        .says("the pattern for `f1` in `metrics` found no number in any line")
        .says("`summary` names `val_acc`, but no unit has reported that metric; use one of the names that were reported: val/acc");
    pool.ok("run -m n=1,2 -- true")
        .says("no metrics came from `run`");
    pool.write(
        "plan.yaml",
        "defaults: {summary: {m: max}}
units: [{id: a, matrix: {n: [1, 2]}, run: 'true'}, {id: b, needs: a, run: echo METRIC m=1}]",
    );
    assert_eq!(pool.json("run plan.yaml")["notes"], json!([]));
}

#[test]
fn a_table_shows_the_metrics_that_matter_and_says_how_to_see_the_rest() {
    let pool = Sandbox::new();
    pool.write("plan.yaml", "units: [{id: a, matrix: {n: [1, 2]}, run: 'echo METRIC loss={{n}} grad_norm=1 learning_rate=1 \
        epoch=1 eval_loss=2{{n}} eval/loss=2{{n}} eval_runtime=1 eval_samples_per_second=1 total_flos=1 loss_epoch=7'}]");
    let header = |ran: Ran| {
        ran.out
            .lines()
            .next()
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let ran = pool
        .ok("run plan.yaml")
        .says("7 more metrics not shown")
        .says("muster results j1 --all-metrics");
    assert_eq!(header(ran), "unit n loss eval_loss loss_epoch state");
    assert_has(
        &header(pool.ok("results last --sort total_flos")),
        "total_flos",
    );
    assert_eq!(
        header(pool.ok("results last --columns eval_r*,loss")),
        "unit n eval_runtime loss state"
    );
    for everything in ["--all-metrics", "--format csv", "--format markdown"] {
        assert_has(
            &header(pool.ok(&format!("results last {everything}"))),
            "grad_norm",
        );
    }
    pool.run("results last --columns los")
        .exits(2)
        .says("no metric `los`");
}

/// Reports epochs 1 to 6. It saves at epoch 2, and its first attempt dies well after epoch 4.
fn resuming(line: &str) -> String {
    format!(
        r#"first=1; test -n "$MUSTER_RESUMED" && first=3
        for epoch in $(seq $first 6); do
            echo {line}
            test $epoch = 2 && echo > $MUSTER_CHECKPOINT/state && echo METRIC early=1 && sleep 1
            test $epoch$MUSTER_ATTEMPT = 41 && exit 1
        done; true"#
    )
}

#[test]
fn a_curve_goes_on_from_the_checkpoint_with_its_own_steps_and_with_counted_ones() {
    let pool = Sandbox::new();
    for step in ["step=$epoch", ""] {
        pool.finish(&plan(json!({
            "id": "a", "retries": 1, "run": resuming(&format!("METRIC m=$epoch$MUSTER_ATTEMPT {step}")),
            "summary": {"m": "min"}, "matrix": {"n": [1]}, "stop_early": {"metric": "m", "goal": "min", "after": 5},
        })));
        assert_eq!(
            pool.curve("a.0", "m"),
            [
                (1, 11.0),
                (2, 21.0),
                (3, 32.0),
                (4, 42.0),
                (5, 52.0),
                (6, 62.0)
            ]
        );
        assert_eq!(pool.metrics("a.0"), json!({"m": 11.0, "early": 1.0}));
        let rung = pool.events("rung_reached").pop().unwrap();
        assert_eq!((&rung["step"], &rung["value"]), (&json!(5), &json!(52.0)));
    }
}

#[test]
fn an_attempt_with_no_checkpoint_keeps_only_the_steps_before_its_own() {
    let pool = Sandbox::new();
    let run = "if test $MUSTER_ATTEMPT = 1; then
        echo METRIC own=9 step=1; echo METRIC counted=9 gone=9; echo METRIC counted=9; exit 1
        fi; echo METRIC own=2 step=2; echo METRIC counted=1";
    pool.finish(&plan(
        json!({"id": "a", "retries": 1, "summary": {"own": "max"}, "run": run}),
    ));
    assert_eq!(pool.metrics("a"), json!({"own": 2.0, "counted": 1.0}));
    assert_eq!(pool.curve("a", "own"), [(1, 9.0), (2, 2.0)]);
    assert_eq!(pool.curve("a", "counted"), [(1, 1.0)]);
    assert_eq!(pool.curve("a", "gone"), []);
}
