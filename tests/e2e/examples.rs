//! The examples, run as their pages say.

use crate::support::*;

#[test]
fn the_readmes_command_prints_a_mean_and_a_spread_for_each_learning_rate() {
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let line = readme
        .lines()
        .filter_map(|line| line.strip_prefix("muster "))
        .find(|line| line.starts_with("run examples/charlm"))
        .unwrap();
    let pool = crate::with_tools();
    let printed = Ran::of(
        pool.command(line.split('#').next().unwrap())
            .current_dir(ROOT),
    )
    .exits(0)
    .out;
    assert!(
        printed.starts_with("lr    n  bits_per_char mean  std"),
        "{printed}"
    );
    let groups = pool.json("results last --by lr --sort bits_per_char");
    assert_eq!(column(&groups, "/n"), ["3", "3", "3"]);
    // Guessing among its 29 characters costs 4.86 bits.
    let best = &groups[0]["metrics"]["bits_per_char"];
    assert!(
        best["mean"].as_f64().unwrap() < 3.2 && best["std"].as_f64().unwrap() > 0.0,
        "{groups}"
    );
}

#[test]
#[ignore = "slow: tests/run -- --ignored"]
fn the_digits_example_sets_itself_up_and_stops_cells_early() {
    let pool = crate::with_tools().with("PIP_COMPILE", "0");
    pool.ok(&format!("submit {ROOT}/examples/digits/plan.yaml"));
    pool.ok("wait last --timeout 10m");
    let best = &pool.json("results last --sort accuracy --desc")[0];
    assert!(
        best["metrics"]["accuracy"].as_f64().unwrap() > 0.95,
        "{best}"
    );
    assert!(
        pool.json("status last")["counts"]["skipped"]
            .as_u64()
            .unwrap()
            >= 8
    );
}

#[test]
#[ignore = "slow: tests/run -- --ignored"]
fn the_circles_example_repairs_its_solver_and_reports_a_packing_near_the_best_known() {
    let pool = crate::with_tools().with("PIP_COMPILE", "0");
    pool.ok(&format!(
        "campaign start {ROOT}/examples/circles/campaign.yaml"
    ));
    pool.ok("wait last --timeout 15m");
    let campaign = &pool.json("status last")["campaign"];
    assert!(campaign["best"].as_f64().unwrap() >= 2.63, "{campaign}");
    let candidates = campaign["candidates"].as_array().unwrap();
    let score = |row: &&serde_json::Value| row["score"].as_f64().unwrap_or_default();
    let best = candidates
        .iter()
        .max_by(|one, other| score(one).total_cmp(&score(other)));
    assert_eq!(best.unwrap()["state"], "promoted");
    assert_eq!(column(&campaign["candidates"], "/key")[2], "2.1");
}
