//! The digits example with and without `stop_early`: what each costs, and how good its best cell is
//! when that is trained again on fresh seeds.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use serde_json::Value;
use support::{ROOT, Sandbox};

const SEEDS: &str = "range(1,9)";

struct Search {
    best: Value,
    epochs: f64,
    cpu_seconds: f64,
}

fn run(pool: &Sandbox, plan: &str) -> String {
    let job = pool.submit(plan);
    pool.ok("wait last");
    job
}

fn search(pool: &Sandbox, plan: &str) -> Search {
    let job = run(pool, plan);
    let receipts: Vec<Value> = pool
        .events("receipt")
        .into_iter()
        .map(|it| it["receipt"].clone())
        .filter(|it| it["job"] == job)
        .collect();
    let sum = |pointer: &str| {
        receipts
            .iter()
            .filter_map(|receipt| receipt.pointer(pointer)?.as_f64())
            .sum::<f64>()
    };
    let best = pool.json("results last --sort loss")[0]["params"].clone();
    Search {
        best,
        epochs: sum("/metrics/epochs"),
        cpu_seconds: sum("/cpu_ms") / 1000.0,
    }
}

fn main() {
    let pool = Sandbox::new().with(
        "MUSTER_SLOTS",
        std::thread::available_parallelism().unwrap().to_string(),
    );
    let example =
        |name: &str| std::fs::read_to_string(format!("{ROOT}/examples/digits/{name}")).unwrap();
    ["train.py", "requirements.txt"]
        .into_iter()
        .for_each(|name| pool.write(name, example(name)));
    let plan = example("plan.yaml");
    let grid = search(&pool, &plan.replace("stop_early:", "x-stop_early:"));
    let halving = search(&pool, &plan);

    println!("search      epochs  CPU s  loss on 8 fresh seeds  accuracy          best cell");
    for (
        name,
        Search {
            best,
            epochs,
            cpu_seconds,
        },
    ) in [("full grid", &grid), ("stop_early", &halving)]
    {
        let flags: String = best
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!(" --{key} {}", value.as_str().unwrap()))
            .collect();
        let setup = plan.split("units:").next().unwrap();
        run(
            &pool,
            &format!(
                "{setup}units:\n- id: t\n  matrix: {{k: [1], seed: '{SEEDS}'}}\n  run: python3 train.py{flags} --seed {{{{seed}}}}"
            ),
        );
        let metrics = pool.json("results last --by k")[0]["metrics"].clone();
        let spread = |name: &str| {
            ["mean", "std"]
                .map(|part| format!("{:.4}", metrics[name][part].as_f64().unwrap()))
                .join(" ± ")
        };
        println!(
            "{name:<10}  {epochs:>6}  {cpu_seconds:>5.0}  {:<21}  {} {flags}",
            spread("loss"),
            spread("accuracy")
        );
    }
    println!(
        "stop_early used {:.0}% of the epochs and {:.0}% of the CPU time",
        100.0 * halving.epochs / grid.epochs,
        100.0 * halving.cpu_seconds / grid.cpu_seconds
    );
}
