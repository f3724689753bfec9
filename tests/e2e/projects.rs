//! Tests the environments that a plan's `setup` builds, and units that need a data set on their worker.

use crate::support::*;

/// Writes the wheel of a package `greet`, so that no registry is needed.
const WHEEL: &str = r#"
import sys, zipfile
version = sys.argv[1]
with zipfile.ZipFile(f"greet-{version}-py3-none-any.whl", "w") as wheel:
    info = f"greet-{version}.dist-info"
    wheel.writestr("greet.py", f"print('greet {version}')")
    wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: greet\nVersion: {version}\n")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{info}/RECORD", "")
"#;

fn require(pool: &Sandbox, version: &str) {
    Ran::of(
        std::process::Command::new("python3")
            .args(["-c", WHEEL, version])
            .current_dir(&pool.project),
    )
    .exits(0);
    pool.write(
        "requirements.txt",
        format!("./greet-{version}-py3-none-any.whl\n"),
    );
}

#[test]
fn pip_sets_up_once_for_each_content_and_outside_the_timeout() {
    let pool = Sandbox::new();
    let plan = "setup:
  run: echo >> $MARKS/setups; sleep 4; python3 -m venv $MUSTER_ENV && pip install --no-index -r requirements.txt
  files: [requirements.txt]
units: [{id: a, matrix: {n: range(3)}, timeout: 4s, run: [python, -m, greet]}]";
    require(&pool, "1");
    pool.finish(plan);
    pool.write("other.py", "");
    pool.finish(plan);
    assert_eq!(
        (
            pool.marks("setups").len(),
            &pool.ok("logs last a.2").out[..]
        ),
        (1, "greet 1\n")
    );
    pool.ok("logs last a.2 --setup")
        .says("Successfully installed greet-1");
    require(&pool, "2");
    pool.finish(plan);
    assert_eq!(
        (
            pool.marks("setups").len(),
            &pool.ok("logs last a.2").out[..]
        ),
        (2, "greet 2\n")
    );
}

#[test]
fn uv_is_pointed_at_the_environment() {
    let pool = crate::with_tools()
        .with("UV_OFFLINE", "1")
        .with("UV_NO_CACHE", "1");
    require(&pool, "1");
    pool.write(
        "pyproject.toml",
        "[project]\nname = 'p'\nversion = '0'\ndependencies = ['greet']\n[tool.uv.sources]\ngreet = {path = 'greet-1-py3-none-any.whl'}\n",
    );
    for setup in [
        "uv sync --no-install-project",
        "uv venv $MUSTER_ENV && uv pip install -r requirements.txt",
    ] {
        pool.finish(&format!("setup: {{run: '{setup}', files: pyproject.toml}}\nunits: [{{id: a, run: 'python -m greet; uv run python -m greet; ls -d .venv || true'}}]"));
        pool.ok("logs last a")
            .says("greet 1\n")
            .says("No such file");
        assert_eq!(pool.ok("logs last a").out.matches("greet 1").count(), 2);
    }
}

#[test]
fn activate_is_sourced_first_and_sees_none_of_the_commands_words() {
    let pool = Sandbox::new();
    pool.finish(
        r#"setup: {run: 'echo "export SEEN=\$#" > $MUSTER_ENV/on', activate: $MUSTER_ENV/on}
units: [{id: a, run: [printenv, SEEN]}]"#,
    );
    assert_eq!(pool.ok("logs last a").out, "0\n");
}

#[test]
fn a_failed_setup_is_shown_once_for_all_cells_and_tried_again_on_retry() {
    let pool = Sandbox::new();
    pool.submit("setup: {run: 'echo >> $MARKS/setups; echo no such package; test -e $MARKS/gate'}\nunits: [{id: a, matrix: {n: range(6)}, run: 'true'}]");
    pool.wait(1)
        .says("`setup` failed with exit code 1\n  | no such package");
    pool.open_gate();
    pool.ok("retry last");
    pool.wait(0);
    assert_eq!(pool.marks("setups").len(), 2);
    pool.run("run --setup true --setup-file requirement.txt -- true")
        .exits(2)
        .says("`requirement.txt` in `setup` is not in the snapshot");
}

#[test]
fn a_unit_goes_where_its_data_is_and_its_receipt_has_a_fingerprint() {
    let cluster = Cluster::new();
    cluster.write("../c4/part/0", "abc");
    let _workers = [
        cluster.worker("without", ""),
        cluster.worker("with", "--data c4=../c4"),
    ];
    let fingerprint = || {
        cluster.finish("units: [{id: a, data: [c4], run: 'cat $MUSTER_DATA/c4/part/0'}]");
        assert_eq!(
            (cluster.units("/worker"), cluster.ok("logs last a").out),
            (vec!["with".to_owned()], "abc".to_owned())
        );
        cluster.json("receipt last a")["data"]["c4"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let first = fingerprint();
    assert_eq!(fingerprint(), first);
    cluster.write("../c4/part/1", "");
    wait_until("the new file counts", || fingerprint() != first);
}
