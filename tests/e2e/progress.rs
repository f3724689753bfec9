//! What `run`, `wait` and `status` show of a job that still runs, on a terminal and in a pipe.

use std::fs;

use serde_json::json;

use crate::support::*;

/// A plan whose first cell ends at once. The second reports two steps and waits at the gate, with the third behind it.
fn plan() -> String {
    let run = format!(
        "echo METRIC epoch=1 loss=0.5 step=1; echo METRIC epoch=2 loss=0.25 step=2; [ {{{{i}}}} = 0 ] || {GATE}"
    );
    json!({"units": [{"id": "a", "matrix": {"i": [0, 1, 2]}, "run": run}]}).to_string()
}

#[test]
fn a_terminal_shows_the_time_left_and_the_newest_metrics_while_a_job_runs() {
    let pool = Sandbox::new()
        .with("MUSTER_SLOTS", "1")
        .with("TERM", "xterm");
    pool.write("plan.yaml", plan());
    let screen = pool.path("screen.log");
    let mut in_terminal = pool.program("python3");
    in_terminal.args([
        "-c",
        "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))",
        env!("CARGO_BIN_EXE_muster"),
        "run",
        "plan.yaml",
    ]);
    let mut run = Process::start(&mut in_terminal, &screen);
    let drawn = || String::from_utf8_lossy(&fs::read(&screen).unwrap()).into_owned();
    for words in [" left; 1 done", "a.1  step 2  loss=0.25 epoch=2  (i=1)"] {
        wait_until(&format!("`{words}` is drawn"), || drawn().contains(words));
    }
    pool.open_gate();
    assert_eq!(run.await_end(), Some(0));
    let drawn = drawn();
    let (_, after_last_erasure) = drawn.rsplit_once("\x1b[2K").unwrap();
    assert_has(after_last_erasure, "3 done");
    assert!(
        !after_last_erasure.contains(" left"),
        "{after_last_erasure}"
    );
}

#[test]
fn in_a_pipe_status_tells_the_same_and_wait_draws_nothing() {
    let pool = Sandbox::new().with("MUSTER_SLOTS", "1");
    pool.submit(&plan());
    let status = wait_for("the second cell has reported both steps", || {
        let status = pool.json("status last");
        let first = &status["running"][0];
        (first["unit"] == "a.1" && first["step"] == 2 && first["metrics"]["loss"] == 0.25)
            .then_some(status)
    });
    assert!(status["time_left"]["ms"].is_u64(), "{status}");
    assert_eq!(status["running"][0]["metrics"]["epoch"], 2.0);
    pool.ok("status last")
        .says(" left\n")
        .says("loss=0.25 epoch=2");
    pool.ok("status").says(" left");

    let waited = pool
        .run("wait last --timeout 300ms")
        .exits(8)
        .says(" left)");
    assert!(
        !waited.err.contains(['\x1b', '\r']) && !waited.err.contains("loss"),
        "{}",
        waited.err
    );
    pool.open_gate();
    pool.wait(0);
    let status = pool.json("status last");
    assert!(
        status["time_left"].is_null() && status["running"].is_null(),
        "{status}"
    );
}
