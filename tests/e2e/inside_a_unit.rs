//! Tests what a running unit receives (parameters, inputs, a port and a checkpoint), and how its log and metrics
//! are read.

use serde_json::json;

use crate::support::*;

#[test]
fn parameters_arrive_as_typed_in_yaml_and_in_json() {
    let pool = Sandbox::new();
    let plans = [
        (
            "plan.yaml",
            r#"units: [{id: a, run: 'printf %s {{v}}', matrix: {v: [1e-4, 3e6, no, "007", 18446744073709551615]}}]"#,
        ),
        (
            "plan.json",
            r#"{"units": [{"id": "a", "run": ["printf", "%s", "{{v}}"], "matrix": {"v": [1e-4, 3e6, "no", "007", 18446744073709551615]}}]}"#,
        ),
    ];
    let typed = ["1e-4", "3e6", "no", "007", "18446744073709551615"];
    for (name, plan) in plans {
        pool.write(name, plan);
        pool.ok(&format!("run {name}"));
        assert_eq!(
            (0..5)
                .map(|cell| pool.ok(&format!("logs last a.{cell}")).out)
                .collect::<Vec<_>>(),
            typed
        );
        assert_eq!(pool.units("/params/v"), typed);
    }
}

#[test]
fn any_text_arrives_as_one_unchanged_argument() {
    let pool = Sandbox::new();
    let values = [
        "two  words",
        "it's \"so\"",
        "$HOME",
        "a\nb",
        "",
        "$(touch $MARKS/run); *",
    ];
    let script = r#"printf '<%s>' {{v}} "{{v}}" '{{v}}' "$IN_ENV""#;
    pool.finish(
        &json!({"units": [{"id": "a", "matrix": {"v": values}, "env": {"IN_ENV": "{{v}}"}, "run": script}]})
            .to_string(),
    );
    for (cell, value) in values.iter().enumerate() {
        assert_eq!(
            pool.ok(&format!("logs last a.{cell}")).out,
            format!("<{value}>").repeat(4)
        );
    }
    assert!(!pool.path("marks/run").exists());
}

#[test]
fn it_is_told_who_it_is_and_gets_its_inputs() {
    let pool = Sandbox::new();
    pool.finish(
        r#"units:
          - {id: t, matrix: {n: [p, q]}, run: 'mkdir $MUSTER_OUT/d; echo {{n}} > $MUSTER_OUT/d/f; echo METRIC m=1'}
          - {id: e, each: t, run: 'cat $MUSTER_IN/t/d/f; stat -c %a $MUSTER_IN/t $MUSTER_IN/t/d/f; ls -A $MUSTER_OUT $MUSTER_CHECKPOINT | wc -l; env'}
          - {id: all, needs: t, run: 'cat $MUSTER_IN/t.*/d/f $MUSTER_INPUTS'}"#,
    );
    let log = pool.ok("logs last e.1").out;
    assert!(log.starts_with("q\n555\n444\n3\n"), "{log}");
    for line in [
        "MUSTER_JOB=j1",
        "MUSTER_UNIT=e.1",
        "MUSTER_ATTEMPT=1",
        "MUSTER_WORKER=local",
        r#"MUSTER_PARAMS={"n":"q"}"#,
        "MUSTER_GPU_COUNT=0",
        "CUDA_VISIBLE_DEVICES=",
    ] {
        assert_has(&log, &format!("\n{line}\n"));
    }
    pool.ok("logs last all").says("p\nq\n").says(
        r#""unit":"t.1","folder":"t.1","state":"done","params":{"n":"q"},"metrics":{"m":1.0}"#,
    );
}

#[test]
fn no_two_units_on_a_machine_get_the_same_port() {
    let cluster = Cluster::new();
    let _workers = [
        cluster.worker("w1", "--slots 3"),
        cluster.worker("w2", "--slots 3"),
    ];
    let bind = r#"python3 -c "import socket; socket.socket().bind((\"127.0.0.1\", $MUSTER_PORT))""#;
    cluster.submit(&format!("units: [{{id: a, matrix: {{n: range(6)}}, run: '{bind} && echo $MUSTER_PORT >> $MARKS/ports; {GATE}'}}]"));
    assert_eq!(
        cluster
            .await_marks("ports", 6)
            .into_iter()
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        6
    );
}

#[test]
fn metrics_come_from_lines_patterns_and_a_file() {
    let pool = Sandbox::new();
    pool.finish(
        r#"units:
  - id: a
    metrics: {acc: 'accuracy: (\S+)'}
    run: |
      echo METRIC loss=3 step=10; echo 'METRIC loss=2.5 "val loss"=nan step=20'; echo METRIC bad=tensor
      echo METRIC on_stderr=1 >&2; printf 'accuracy: 0.5\raccuracy: 0.75\n' >&2
      echo '{"f1": {"macro": 1e-3}, "worst": -Infinity, "name": "x"}' > $MUSTER_OUT/metrics.json
      printf 'METRIC last=1'"#,
    );
    let receipt = pool.json("receipt last a");
    assert_eq!(
        receipt["metrics"],
        json!({"loss": 2.5, "val loss": null, "acc": 0.75, "last": 1.0, "f1.macro": 0.001, "worst": null, "on_stderr": 1.0})
    );
    assert_has(&receipt["warnings"].to_string(), "bad=tensor");
    pool.ok("results last").says("nan").says("-inf");
}

#[test]
fn a_log_keeps_its_exact_bytes_and_can_be_followed() {
    let pool = Sandbox::new();
    pool.submit(&format!(r#"units: [{{id: a, retries: 1, run: 'printf "\377\0\r$MUSTER_ATTEMPT"; {GATE}; printf end; [ $MUSTER_ATTEMPT = 2 ]'}}]"#));
    wait_until("its start is streamed", || {
        pool.ok("logs last a").bytes == b"\xff\0\r1"
    });
    let following = pool
        .command("logs last a -f")
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn();
    let mut following = following.unwrap();
    let mut first = [0; 4];
    std::io::Read::read_exact(following.stdout.as_mut().unwrap(), &mut first).unwrap();
    pool.open_gate();
    assert_eq!(
        following.wait_with_output().unwrap().stdout,
        b"end\xff\0\r2end"
    );
    assert_eq!(pool.ok("logs last a --attempt 1").bytes, b"\xff\0\r1end");
    pool.run("logs last a --attempt 3")
        .exits(2)
        .says("it has had 2 attempts");
}

#[test]
fn a_checkpoint_is_handed_to_the_next_attempt() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, retries: 2, run: 'echo $MUSTER_ATTEMPT >> $MUSTER_CHECKPOINT/n; cat $MUSTER_CHECKPOINT/n; [ $MUSTER_ATTEMPT = 3 ]'}]");
    assert_eq!(pool.ok("logs last a").out, "1\n2\n3\n");
}

#[test]
fn a_command_that_cannot_start_says_why() {
    Sandbox::new()
        .run("run -- no-such-program")
        .exits(1)
        .says("cannot start `no-such-program`: it is not on the worker's PATH");
}

#[test]
fn a_command_that_its_parameters_make_too_long_fails_and_the_worker_goes_on() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    let values = ["x".repeat(60_000), "y".to_owned()];
    cluster.submit(
        &json!({"units": [{"id": "a", "matrix": {"v": values}, "run": ["echo", "{{v}}".repeat(30)]}]})
            .to_string(),
    );
    cluster.wait(1).says("exceeds 128 KiB");
    assert_eq!(cluster.units("/state"), ["failed", "done"]);
}

#[test]
fn run_prints_all_the_output_of_a_unit_that_ends_while_it_is_being_read() {
    let pool = Sandbox::new();
    for round in 0..40 {
        let script = format!("sleep 0.{:03}; echo last words", 85 + round);
        Ran::of(pool.command("run --code none --").arg(script))
            .exits(0)
            .says("last words\n");
    }
}
