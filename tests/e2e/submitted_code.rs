//! Tests that a unit runs the code in its snapshot, even if an editable install or a search path points to the
//! user's project.

use std::process::Command;

use serde_json::json;

use crate::support::*;

/// A project with a console script `greet`, which prints the version that it has imported.
fn write_project(pool: &Sandbox, root: &str, version: u32) {
    pool.write(
        "pyproject.toml",
        "[project]\nname = 'greeter'\nversion = '1'\nscripts = {greet = 'greeter.cli:main'}\n",
    );
    pool.write(".gitignore", "*.egg-info\nbuild\n.venv\n");
    pool.write(
        &format!("{root}/greeter/__init__.py"),
        format!("VERSION = {version}\n"),
    );
    pool.write(
        &format!("{root}/greeter/cli.py"),
        "import greeter\ndef main():\n    print(greeter.VERSION)\n",
    );
}

/// The folder from which an installer takes setuptools, so that it needs no registry.
fn build_tools() -> String {
    let script = "import setuptools; print(setuptools.__path__[0] + '/..', end='')";
    Ran::of(Command::new(crate::tool("python3")).args(["-c", script]))
        .exits(0)
        .out
}

/// Submits `run`, and changes the project before it starts. Returns its log.
fn log_after_an_edit(pool: &Sandbox, root: &str, run: &str) -> String {
    pool.submit(
        &json!({"units": [{"id": "gate", "run": GATE}, {"id": "a", "needs": "gate", "run": run}]})
            .to_string(),
    );
    write_project(pool, root, 222);
    pool.open_gate();
    pool.wait(0);
    pool.ok("logs last a").out
}

#[test]
fn an_editable_install_and_its_console_script_lead_to_the_snapshot() {
    // setuptools installs a path for the first, a finder for the second, and a tree of links for the third.
    for (root, mode) in [("src", "lenient"), (".", "lenient"), ("src", "strict")] {
        let pool = Sandbox::new();
        write_project(&pool, root, 1);
        let install = format!(
            "{uv} venv -q --python {python} .venv && {uv} pip install -q --offline --no-cache --no-build-isolation -C editable_mode={mode} -e .",
            uv = crate::tool("uv"),
            python = crate::tool("python3"),
        );
        let mut shell = Command::new("sh");
        Ran::of(
            shell
                .args(["-c", &install])
                .env("PYTHONPATH", build_tools())
                .env_remove("VIRTUAL_ENV")
                .current_dir(&pool.project),
        )
        .exits(0);
        let path = format!(
            "{}/.venv/bin:{}",
            pool.project.display(),
            std::env::var("PATH").unwrap()
        );
        assert_eq!(
            log_after_an_edit(&pool.with("PATH", path), root, "cd /; greet"),
            "1\n",
            "{root} {mode}"
        );
    }
}

#[test]
fn search_paths_into_the_project_lead_to_the_snapshot() {
    let pool = Sandbox::new();
    write_project(&pool, "src", 1);
    pool.write(".musterignore", "left_out.py\n");
    pool.write("src/greeter/left_out.py", "");
    pool.write(
        "bin/where",
        "#!/bin/sh\ntest $0 = $PWD/bin/where && echo snapshot",
    );
    Ran::of(
        Command::new("chmod")
            .arg("+x")
            .arg(pool.project.join("bin/where")),
    )
    .exits(0);
    pool.write(
        "late.py",
        "import os, sys\nsys.path.insert(0, os.environ['LIVE'])\nimport greeter\nprint(greeter.VERSION)",
    );
    std::os::unix::fs::symlink(&pool.project, pool.path("alias")).unwrap();
    let source = pool.path("alias/src");
    let path = format!(
        "{}/bin:{}",
        pool.project.display(),
        std::env::var("PATH").unwrap()
    );
    let pool = pool
        .with("PYTHONPATH", &source)
        .with("LIVE", &source)
        .with("PATH", path);
    let run = "python3 -S -c 'import greeter; print(greeter.VERSION)'; PYTHONPATH=none python3 late.py; where
        python3 -c 'import greeter.left_out' 2>&1 | head -1";
    let log = log_after_an_edit(&pool, "src", run);
    assert!(
        log.starts_with("1\n1\nsnapshot\nmuster: src/greeter/left_out.py is not in the snapshot"),
        "{log}"
    );
}

#[test]
fn a_project_that_setup_installs_runs_as_each_job_has_it() {
    for install in [
        "uv sync --no-build-isolation",
        "uv pip install --no-build-isolation .",
    ] {
        let pool = crate::with_tools()
            .with("UV_OFFLINE", "1")
            .with("UV_NO_CACHE", "1")
            .with("TOOLS", build_tools());
        let setup = format!(
            "echo >> $MARKS/setups; echo BUILT = 5 > src/greeter/built.py; uv venv $MUSTER_ENV && PYTHONPATH=$TOOLS {install}"
        );
        pool.write("check.sh", "greet; uv run greet; PYTHONPATH= python -c 'from greeter import built, VERSION; print(VERSION, built.BUILT)'");
        for version in [1, 2] {
            write_project(&pool, "src", version);
            pool.write(
                "pyproject.toml",
                pool.read("pyproject.toml")
                    + "[build-system]\nrequires = []\nbuild-backend = 'setuptools.build_meta'\n",
            );
            pool.finish(
                &json!({"setup": {"run": setup}, "units": [{"id": "a", "run": "sh check.sh"}]})
                    .to_string(),
            );
            assert_eq!(
                pool.ok("logs last a").out,
                format!("{version}\n{version}\n{version} 5\n"),
                "{install}"
            );
        }
        assert_eq!(pool.marks("setups").len(), 1);
    }
}

#[test]
fn uv_in_a_unit_does_not_install_the_snapshot_into_the_users_own_environment() {
    let pool = Sandbox::new();
    pool.ok("run -- FLAG=--active printenv UV_NO_SYNC");
    pool.run("run -- printenv UV_NO_SYNC").exits(1);
    pool.with("UV_PROJECT_ENVIRONMENT", "/home/user/env")
        .ok("run -- printenv UV_NO_SYNC");
}

fn git(pool: &Sandbox, line: &str) -> String {
    let mut command = Command::new("git");
    command
        .args(["-c", "user.name=test", "-c", "user.email=test@localhost"])
        .args(line.split(' '));
    Ran::of(
        command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(&pool.project),
    )
    .exits(0)
    .out
    .trim()
    .to_owned()
}

#[test]
fn a_snapshot_has_what_git_tracks_and_its_receipt_names_the_commit() {
    let pool = Sandbox::new();
    pool.write(".gitignore", "*.csv\ndata/\n");
    pool.write(".musterignore", "unwanted.csv\n");
    for name in [
        "labels.csv",
        "unwanted.csv",
        "ignored.csv",
        "data/deep/split.txt",
        "data/raw.txt",
    ] {
        pool.write(name, "");
    }
    git(&pool, "init -q");
    git(
        &pool,
        "add -f .gitignore .musterignore labels.csv unwanted.csv data/deep/split.txt",
    );
    git(&pool, "commit -qm start");
    let commit = git(&pool, "rev-parse HEAD");
    let listed = pool.ok("run -- find . -type f ! -name .*").out;
    let mut files: Vec<&str> = listed
        .lines()
        .filter(|line| line.starts_with("./"))
        .collect();
    files.sort();
    assert_eq!(files, ["./data/deep/split.txt", "./labels.csv"]);
    assert_eq!(
        pool.json("receipt last run")["git"],
        json!({"commit": commit, "dirty": false})
    );

    pool.run("run -- test -e new.py").exits(1);
    pool.write("new.py", "");
    pool.ok("retry last --code .");
    pool.wait(0);
    assert_eq!(
        pool.json("receipt last run")["git"],
        json!({"commit": commit, "dirty": true})
    );
    assert_eq!(
        pool.json("receipt last run --attempt 1")["git"]["dirty"],
        false
    );
}

#[test]
fn untracked_credentials_and_a_file_above_the_plan_get_notes() {
    let pool = Sandbox::new();
    pool.write("tracked.env", "LEVEL=1");
    git(&pool, "init -q");
    git(&pool, "add .");
    pool.write(".env", "KEY=1");
    pool.write(".env.example", "KEY=");
    pool.write(
        "keys/server.pem",
        format!("-----BEGIN PRIVATE KEY-----\n{:064}", 0),
    );
    let notes = pool
        .ok("submit --dry-run -- true")
        .says("Everyone with a token")
        .says(".musterignore")
        .err;
    let named = |name: &str| notes.contains(name);
    assert_eq!(
        [" .env", "keys/server.pem", "tracked.env", ".env.example"].map(named),
        [true, true, false, false]
    );

    pool.write(".gitignore", "data/\n");
    pool.write("data/train.bin", "");
    pool.ok("submit --dry-run -- true --data=./data/")
        .says("./data/ is ignored, so it is not in the snapshot");
    pool.run("submit --dry-run --hydra -- python;app.py")
        .exits(2)
        .says("remove the outer quotes");

    pool.write("tools/train.py", "");
    for run in [
        "python3 tools/train.py",
        "python3 -m tools.train",
        "python3 ../../tools/train.py",
    ] {
        pool.write(
            "plans/small/plan.yaml",
            format!("units: [{{id: a, run: {run}}}]"),
        );
        pool.ok("submit --dry-run plans/small/plan.yaml")
            .says("add `code: ../..` to the plan");
    }
}
