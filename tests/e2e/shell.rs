//! Tests `strict`, what a unit inherits from the shell that submits it, and how its signals and failures are
//! reported.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Runs a line of sh in the project, with `$0` standing for muster.
fn in_shell(pool: &Sandbox, line: &str) -> Command {
    inside(&["sh", "-c", line], &pool.command(""))
}

#[test]
fn strict_fails_a_unit_at_any_line_and_within_a_pipe() {
    let pool = Sandbox::new();
    let runs = [
        json!("false | cat"),
        json!("false\ntrue"),
        json!("x=$(false; true)"),
        json!(["sh", "-c", "false | cat"]),
    ];
    for run in runs {
        pool.submit(&json!({"units": [{"id": "a", "strict": true, "run": run}]}).to_string());
        pool.wait(1);
    }
    Ran::of(
        pool.command("run --strict -m v=a --")
            .arg("echo {{v}} | cat\nfalse || true"),
    )
    .exits(0)
    .says("a\n");
}

#[test]
fn a_command_that_can_hide_a_failure_is_told_of_strict_once() {
    let pool = Sandbox::new();
    let hints = |unit: serde_json::Value| {
        let mut second = unit.clone();
        second["id"] = json!("b");
        pool.write("plan.yaml", json!({"units": [unit, second]}).to_string());
        pool.ok("submit --dry-run plan.yaml")
            .err
            .matches("`strict: true`")
            .count()
    };
    for run in ["a | tee log", "a\nb\n", "a; b", "set -e\na | b"] {
        assert_eq!(hints(json!({"id": "a", "run": run})), 1, "{run}");
        assert_eq!(
            hints(json!({"id": "a", "run": run, "strict": false})),
            0,
            "{run}"
        );
    }
    for run in [
        "a \\\n  --b\n",
        "a &&\nb || c",
        "a 'x|y;z' # c | d",
        "export A=1\nb",
        "a ${B:+--from $(ls | tail -1)}",
        "set -eo pipefail\na | b\nc",
        "a <<E\nb\nE\n",
    ] {
        assert_eq!(hints(json!({"id": "a", "run": run})), 0, "{run}");
    }
}

#[test]
fn a_unit_has_the_limits_and_the_umask_of_its_own_shell() {
    let pool = Sandbox::new();
    pool.write("show.sh", "ulimit -Sn; ulimit -Ss; umask");
    Ran::of(&mut in_shell(
        &pool,
        r#"ulimit -Sn 200; umask 077; "$0" run -- true"#,
    ))
    .exits(0);
    Ran::of(&mut in_shell(
        &pool,
        r#"ulimit -Sn 900; ulimit -Ss 4096; umask 002; "$0" run -- sh show.sh"#,
    ))
    .exits(0);
    assert_eq!(pool.ok("logs last run").out, "900\n4096\n0002\n");
}

#[test]
fn the_pool_keeps_no_descriptor_of_the_shell_that_started_it() {
    let pool = Sandbox::new();
    Ran::of(&mut in_shell(
        &pool,
        r#"exec 7> $MARKS/lock; "$0" run -- true"#,
    ))
    .exits(0);
    for part in ["pool", "worker"] {
        let descriptors =
            std::fs::read_dir(format!("/proc/{}/fd", pool.holder(part).unwrap())).unwrap();
        let mut open = descriptors.filter_map(|entry| entry.unwrap().path().read_link().ok());
        assert!(
            open.all(|file| !file.ends_with("marks/lock")),
            "the {part} holds it"
        );
    }
}

#[test]
fn a_closed_pipe_leaves_the_exit_code_as_it_is() {
    let pool = Sandbox::new();
    for code in [1, 0] {
        let script = format!("echo started; {GATE}; rm $MARKS/gate; seq 1000; exit {code}");
        let mut running = pool
            .command("run --")
            .arg(script)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        running
            .stdout
            .take()
            .unwrap()
            .read_exact(&mut [0; 8])
            .unwrap();
        pool.open_gate();
        assert_eq!(running.wait().unwrap().code(), Some(code));
    }
}

#[test]
fn muster_inside_a_unit_reaches_its_own_pool_or_is_refused() {
    let plan = format!(
        "units: [{{id: a, run: '{} status last'}}]",
        env!("CARGO_BIN_EXE_muster")
    );
    let local = Sandbox::new();
    let user = local.path("marks");
    let local = local.with("HOME", &user);
    local.finish(&plan);
    local.ok("logs last a").says("j1 (plan): running");

    let cluster = Cluster::on(Sandbox::new().with("HOME", &user), "30s");
    let _worker = cluster.worker("w", "");
    cluster.submit(&plan);
    cluster.wait(1).says("runs inside a unit");
    assert!(!user.join(".muster").exists());
}

#[test]
fn a_temporary_folder_is_short_and_private_and_goes_even_if_the_worker_is_killed() {
    let sandbox = Sandbox::new();
    let deep = sandbox.path(&"long".repeat(30));
    std::fs::create_dir(&deep).unwrap();
    let cluster = Cluster::on(sandbox.with("TMPDIR", &deep), "30s");
    let worker = cluster.worker("w", "--slots 2");
    let run = format!(
        "touch $TMPDIR/file; echo $TORCHINDUCTOR_CACHE_DIR >> $MARKS/caches; echo $TMPDIR >> $MARKS/folders; {GATE}"
    );
    cluster
        .submit(&json!({"units": [{"id": "a", "matrix": {"n": [1, 2]}, "run": run}]}).to_string());
    let folders = cluster.await_marks("folders", 2);
    assert_ne!(folders[0], folders[1]);
    assert!(
        folders[0].len() < 40
            && Path::new(&folders[0])
                .canonicalize()
                .unwrap()
                .starts_with(&deep)
    );
    let caches = cluster.marks("caches");
    assert!(
        caches[0] == caches[1] && Path::new(&caches[0]).parent() == Some(&deep),
        "{caches:?}"
    );
    worker.signal(Signal::KILL);
    wait_until("both folders are gone", || {
        folders
            .iter()
            .all(|folder| Path::new(folder).symlink_metadata().is_err())
    });
    assert_eq!(std::fs::read_dir(&deep).unwrap().count(), 0);
}

#[test]
fn a_signal_is_told_in_words_also_behind_a_shell() {
    let pool = Sandbox::new();
    pool.submit(
        r#"units:
  - {id: direct, run: [sh, -c, 'kill -SEGV $$']}
  - {id: hidden, run: "sh -c 'kill -KILL $$'; exit"}
  - {id: missing, run: no-such-program --help}"#,
    );
    pool.wait(1)
        .says("killed by signal 11 (SIGSEGV), a segmentation fault")
        .says("exit code 137, which a shell gives when a program was killed by signal 9 (SIGKILL), as when the machine runs out")
        .says("exit code 127, which a shell gives when a program was not found");
}

/// It saves for longer than the worker's own grace period, and needs its helper and its output meanwhile.
const SAVES_ON_TERM: &str = r#"
import os, signal, subprocess, time
helper = subprocess.Popen(["sleep", "600"])
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
print(helper.pid, file=open(os.environ["MARKS"] + "/helpers", "a"), flush=True)
while not asked:
    time.sleep(0.02)
time.sleep(0.8)
print("saved" if helper.poll() is None else "the helper died first")
"#;

#[test]
fn the_main_program_gets_term_first_and_the_units_own_grace() {
    let pool = Sandbox::new();
    pool.write("train.py", SAVES_ON_TERM);
    let runs = [
        "python3 train.py",
        "python3 train.py | tee log; echo went on",
        "timeout 600 python3 train.py",
        "python3 -c 'import subprocess; subprocess.run([\"python3\", \"train.py\"])'",
    ];
    let units: Vec<_> = (0..)
        .zip(runs)
        .map(|(at, run)| json!({"id": format!("u{at}"), "grace": "100s", "run": run}))
        .collect();
    pool.submit(&json!({"units": units}).to_string());
    let helpers = pool.await_marks("helpers", runs.len());
    pool.ok("cancel last");
    pool.wait(1);
    for (at, run) in runs.iter().enumerate() {
        assert_eq!(pool.ok(&format!("logs last u{at}")).out, "saved\n", "{run}");
    }
    assert!(!helpers.iter().any(|pid| is_alive(pid)));
}
