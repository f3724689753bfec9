//! Reading a unit's `search`, and W&B's `method: bayes` and `metric.target`.

use muster_proto::files::to_json;
use muster_proto::plan::{self, Options, Plan, document};

use crate::{cells, load};

const SEARCH: &str = "metric: loss, goal: minimize";

fn unit(matrix: &str, search: &str) -> String {
    format!("units:\n  - {{id: t, run: x, matrix: {matrix}, search: {{{search}}}}}")
}

#[test]
fn only_the_first_cells_have_values_in_the_plan() {
    let plan = load(unit("{x: 'uniform(0,1)'}", &format!("{SEARCH}, count: 60"))).unwrap();
    let drawn: Vec<bool> = cells(&plan).iter().map(|cell| !cell.is_empty()).collect();
    assert_eq!(drawn, [vec![true; 10], vec![false; 50]].concat());
    assert_eq!(Plan::decode(&to_json(&plan)).unwrap(), plan);
}

#[test]
fn confirming_runs_have_fresh_seeds_and_are_never_stopped_early() {
    let plan = load(format!(
        "defaults: {{stop_early: {{{SEARCH}}}}}\n{}",
        unit(
            "{x: [1, 2], seed: 42}",
            &format!("{SEARCH}, count: 9, confirm: {{seeds: 2}}")
        )
    ))
    .unwrap();
    let confirming = &plan.units[1];
    assert_eq!(
        (
            &confirming.id[..],
            confirming.cells.as_ref().unwrap().count()
        ),
        ("t-confirm", 4)
    );
    assert!(confirming.spec.stop_early.is_none() && plan.units[0].spec.stop_early.is_some());
    assert_eq!(confirming.spec.env["MUSTER_SEED"], "{{seed}}");
    assert_eq!(plan.search.unwrap().confirm.unwrap().seeds, [43, 44]);
}

#[test]
fn a_grid_with_a_target_keeps_all_its_cells() {
    let sweep = "program: t.py\nmethod: grid\nmetric: {name: loss, target: 1e-2}\nparameters: {a: {values: [1, 2]}}";
    let plan = load(sweep).unwrap();
    assert_eq!(cells(&plan), ["a=1", "a=2"]);
    assert_eq!(plan.search.unwrap().target, Some(0.01));
}

#[test]
fn a_search_that_cannot_work_is_refused_with_a_remedy() {
    let five = format!("{SEARCH}, count: 5");
    let second = format!("\n  - {{id: u, run: x, matrix: {{y: [1]}}, search: {{{five}}}}}");
    for (plan, words) in [
        (unit("{x: [1]}", SEARCH), "add `count: 60`"),
        (unit("{x: [1]}", "goal: min, count: 5"), "has no `metric`"),
        (
            unit("{x: [1]}", &format!("{SEARCH}, count: 10001")),
            "the limit is 10000",
        ),
        (
            unit("{x: [1], include: [{y: 2}]}", &five),
            "`include` does not go with",
        ),
        (
            unit("{x: [1], sample: {count: 1}}", &five),
            "both choose the cells",
        ),
        (unit("{x: [1], exclude: [{x: 1}]}", &five), "has no cells"),
        (
            unit("{x: [1], exclude: [{y: 1}]}", &five),
            "not a list of this matrix",
        ),
        (
            unit("{seed: [1, 2]}", &format!("{five}, confirm: {{top: 1}}")),
            "`seed` cannot be searched",
        ),
        (
            unit("{x: [1]}", &format!("{five}, confirm: {{seeds: 99}}")),
            "the limit is 200",
        ),
        (
            "defaults: {stop_early: {metric: loss, goal: maximize}}\n".to_owned()
                + &unit("{x: [1]}", &five),
            "the lowest `loss`, but `stop_early` keeps the cells with the highest",
        ),
        (
            unit("{x: [1]}", &five) + &second,
            "a second unit has a `search`",
        ),
        (
            format!("units: [{{id: t, run: x, search: {{{five}}}}}]"),
            "no matrix to search",
        ),
        (
            "method: bayes\nrun_cap: 5\nparameters: {a: {min: 0, max: 1}}".to_owned(),
            "has no metric",
        ),
    ] {
        let error = load(&plan).unwrap_err().to_string();
        assert!(error.contains(words), "{plan}: {error}");
    }
}

#[test]
fn stop_early_may_have_the_other_goal_for_another_metric() {
    let searched = unit("{x: [1]}", &format!("{SEARCH}, count: 5"));
    let defaults = "defaults: {stop_early: {metric: accuracy, goal: maximize}}";
    assert!(
        load(format!("{defaults}\n{searched}"))
            .unwrap()
            .search
            .is_some()
    );
}

#[test]
fn a_misspelt_distribution_stays_text_and_gets_a_note() {
    for (value, meant) in [
        ("log_uniform(1e-3,1)", Some("`loguniform(1e-3,1)`?")),
        ("tune.loguniform(1,2)", Some("`loguniform(1,2)`?")),
        ("int_uniform(1,8)", Some("`randint(1,8)`?")),
        ("unifrom(0,1)", Some("`uniform(0,1)`?")),
        ("Range(3)", Some("`range(3)`?")),
        ("Linear(4,8)", None),
        ("Normal(a,b)", None),
    ] {
        let text = format!("units: [{{id: t, run: x, matrix: {{x: '{value}'}}}}]");
        let options = Options {
            default_name: "test".to_owned(),
            ..Options::default()
        };
        let root = document::parse(text.as_bytes(), false).unwrap();
        let loaded = plan::resolve(&root, &options).unwrap();
        assert_eq!(cells(&loaded.plan), [format!("x={value}")]);
        let suggested = loaded
            .warnings
            .first()
            .and_then(|note| note.split("did you mean ").nth(1));
        assert_eq!(suggested, meant, "{value}");
    }
}
