//! Measures the time that muster's Python listeners add to a training that logs often, and to a program that uses
//! no tracker.

use crate::measure::{median, sandbox};
use crate::support::{ROOT, Sandbox};

const ROUNDS: usize = 7;

/// Steps of 10 ms, each followed by a call of `wandb.log`. The steps are timed by the clock, so that
/// a neighbour on the machine cannot change them, and all that is added to them is logging.
const TRAINING: &str = r#"
import time, wandb
wandb.init(settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True))
started = time.perf_counter()
for step in range(500):
    end = time.perf_counter() + 0.01
    while time.perf_counter() < end:
        pass
    wandb.log({"loss": 1 / (step + 1), "accuracy": 0.5, "lr": 1e-3}, step=step)
print(f"METRIC seconds={time.perf_counter() - started}")
wandb.finish()
"#;

/// Starts Python with the unit's environment and without muster's modules, in turn.
const STARTS: &str = r#"
import os, statistics, subprocess, sys, time
def start(env):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import textwrap"], env=env, check=True)
    return 1000 * (time.perf_counter() - started)
pairs = [(start(os.environ), start({**os.environ, "PYTHONPATH": ""})) for _ in range(200)]
print(f"METRIC added={statistics.median(own - bare for own, bare in pairs)} bare={statistics.median(bare for _, bare in pairs)}")
"#;

fn measure(pool: &Sandbox, flags: &str, script: &str, metric: &str) -> f64 {
    pool.ok(&format!("run --no-outputs {flags} -- python3 {script}"));
    pool.metrics("run")[metric].as_f64().unwrap()
}

pub fn listening() {
    let pool = sandbox()
        .with(
            "PATH",
            format!("{ROOT}/target/tools/bin:{}", std::env::var("PATH").unwrap()),
        )
        .with("WANDB_MODE", "offline")
        .with("WANDB_ERROR_REPORTING", "false")
        .with("PYTHONDONTWRITEBYTECODE", "");
    pool.write("train.py", TRAINING);
    pool.write("starts.py", STARTS);
    println!(
        "500 steps of 10 ms with a `wandb.log` of three metrics each, and 200 starts of Python"
    );
    let round = |_| {
        let deaf = measure(&pool, "--no-capture", "train.py", "seconds");
        100.0 * (measure(&pool, "", "train.py", "seconds") / deaf - 1.0)
    };
    let mut added: Vec<f64> = (0..ROUNDS).map(round).collect();
    added.sort_by(f64::total_cmp);
    println!(
        "  the training takes {:.2}% longer ({:.2} to {:.2})",
        median(added.clone()),
        added[0],
        added[ROUNDS - 1]
    );
    let added_ms = measure(&pool, "", "starts.py", "added");
    println!(
        "  a start takes {added_ms:.2} ms longer than its {:.1} ms",
        pool.metrics("run")["bare"].as_f64().unwrap()
    );
}
