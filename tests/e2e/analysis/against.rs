//! `results --against`: its statistics, and the groups that it will not test.

use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{finish, installed};
use crate::support::*;

/// A method, its first seed, and the score for that seed and each next one.
type Scores<'a> = (&'a str, usize, &'a [&'a str]);

/// Returns a matrix whose cells report these scores. One whose score is `fail` fails.
fn matrix_with(pool: &Sandbox, methods: &[Scores<'_>]) -> String {
    let mut cells = Vec::new();
    for (method, first_seed, scores) in methods {
        for (seed, score) in (*first_seed..).zip(*scores) {
            pool.write(&format!("code/{method}-{seed}"), score);
            cells.push((*method, seed));
        }
    }
    let (methods, seeds): (Vec<&str>, Vec<usize>) = cells.into_iter().unzip();
    let matrix = json!({"method": methods, "seed": seeds, "zip": [["method", "seed"]]});
    let run = "score=$(cat {{method}}-{{seed}}); test $score != fail && echo METRIC score=$score";
    format!("- {}", json!({"id": "t", "matrix": matrix, "run": run}))
}

#[track_caller]
fn assert_near(row: &Value, pointer: &str, expected: f64) {
    let found = row.pointer(pointer).and_then(Value::as_f64);
    assert!(
        found.is_some_and(|found| (found - expected).abs() <= expected.abs() * 1e-7),
        "{pointer} is not {expected} in {row}"
    );
}

const BASELINE: Scores<'_> = (
    "baseline",
    0,
    &["0.712", "0.698", "0.731", "0.705", "0.720"],
);

#[test]
fn shared_seeds_are_paired_and_other_seeds_are_not() {
    let pool = Sandbox::new();
    let methods = [
        (
            "ours",
            0,
            &["0.741", "0.722", "0.755", "0.739", "0.744", "fail"][..],
        ),
        BASELINE,
        (
            "other",
            10,
            &["0.70", "0.76", "0.73", "0.69", "0.78", "0.71"],
        ),
    ];
    finish(&pool, &matrix_with(&pool, &methods), 1);
    let rows = pool.json("results last --by method --against method=baseline");
    assert_eq!(
        column(&rows, "/verdict"),
        ["baseline", "higher", "no_clear_difference"]
    );
    assert_eq!(column(&rows, "/test"), ["null", "paired", "welch"]);
    assert_eq!(column(&rows, "/failed"), ["0", "1", "0"]);
    // These are from `ttest_rel` and `ttest_ind(equal_var=False)` of SciPy 1.17.
    assert_near(&rows[1], "/p", 0.0001742185873);
    assert_near(&rows[1], "/p_corrected", 2.0 * 0.0001742185873);
    assert_near(&rows[1], "/interval/0", 0.02144710979);
    assert_near(&rows[2], "/p", 0.3659691418);
    assert_near(&rows[2], "/df", 6.503920545);
    assert_near(&rows[2], "/interval/1", 0.05253982977);

    let best = pool.json("results last --against method=baseline --sort score --desc --best 1");
    assert_eq!(column(&best, "/params/method"), ["baseline", "ours"]);
    assert_near(&best[1], "/p_corrected", 2.0 * 0.0001742185873);
    pool.ok("results last --against method=baseline")
        .says("paired, 5 seeds  higher")
        .says("corrected for 2 comparisons")
        .says("method=ours: cells that failed or were stopped do not count");
    pool.ok("results last --against method=baseline --format csv")
        .says("method,metric,n,failed,stopped,mean,difference,ci95_low,ci95_high,p,p_corrected,test,verdict\n");
    pool.run("results last --against method=baselin")
        .exits(2)
        .says("did you mean `baseline`?");
}

#[test]
fn what_the_seeds_cannot_tell_is_said_in_words() {
    let pool = Sandbox::new();
    let methods = [
        BASELINE,
        ("two", 0, &["0.9", "0.91"]),
        ("three", 0, &["0.70", "0.74", "0.72"]),
        ("shifted", 0, &["0.812", "0.798", "0.831"]),
        ("diverged", 0, &["0.9", "nan", "0.9"]),
        ("broken", 0, &["fail"]),
    ];
    finish(&pool, &matrix_with(&pool, &methods), 1);
    let rows = pool.json("results last --against method=baseline");
    assert_eq!(
        column(&rows, "/verdict")[1..],
        [
            "too_few_seeds",
            "too_few_seeds",
            "no_variance",
            "not_tested",
            "too_few_seeds"
        ]
    );
    assert!(rows[1]["p"].is_null() && rows[2]["p"].is_number());
    pool.ok("results last --against method=baseline --where score>0.1")
        .says("too few seeds to tell")
        .says("method=shifted: the difference is the same for every seed")
        .says("biases the tests");
}

#[test]
fn cells_that_differ_by_more_than_their_seed_are_not_tested() {
    let pool = Sandbox::new();
    let job = |seeds: &str, factor: &str| {
        let run =
            format!("echo METRIC score=$(({factor} * {{{{m}}}} * {{{{seed}}}} + {{{{lr}}}}))");
        let unit = format!(
            "- {{id: t, matrix: {{m: [1, 2], lr: [1, 2], seed: [{seeds}]}}, run: '{run}'}}"
        );
        finish(&pool, &unit, 0);
    };
    let compared = |flags: &str| pool.json(&format!("results {flags} --against m=1"))[1].clone();
    let reason = |flags: &str| compared(flags)["reason"].to_string();
    job("1, 2, 3", "${MUSTER_JOB#j}");
    assert_has(&reason("j1"), "differ in lr, not by seed alone");
    assert_eq!(
        column(&pool.json("results j1 --by lr --against m=1"), "/pairs"),
        ["null", "3", "null", "3"]
    );
    assert_eq!(compared("j1 --seed lr,seed")["pairs"], 6);

    job("3, 4", "${MUSTER_JOB#j}");
    assert_has(&reason("j1,j2 --by lr"), "seed=3 twice");
    assert_eq!(compared("j1,j2 --by lr --where seed!=3")["pairs"], 3);

    job("5, 6, 7", "1");
    assert_has(&reason("j1,j3 --by lr"), "different commands");
    let of_jobs = pool.json("results j1,j3 --where m=1,lr=1 --against job=j1");
    assert_eq!(
        (&of_jobs[1]["test"], &of_jobs[1]["also_differs"]),
        (&json!("welch"), &json!(["command"]))
    );

    pool.write("code/new", "");
    job("8", "1");
    assert_has(&reason("j3,j4 --by lr"), "different versions of the code");
    job("8", "1");
    assert_eq!(compared("j3,j4,j5 --by lr --allow-mixed-code")["pairs"], 4);
}

const WITH_SCIPY: &str = r#"
import json
from scipy import stats

cells = json.load(open("cells.json"))
scores = {}
for cell in cells:
    scores.setdefault(cell["params"]["method"], {})[cell["params"]["seed"]] = cell["metrics"]["score"]
base = scores.pop("baseline")
rows = []
for method, own in scores.items():
    if method.startswith("paired"):
        seeds = [seed for seed in own if seed in base]
        test = stats.ttest_rel([own[seed] for seed in seeds], [base[seed] for seed in seeds])
    else:
        test = stats.ttest_ind(list(own.values()), list(base.values()), equal_var=False)
    low, high = test.confidence_interval()
    rows.append({"/t": test.statistic, "/df": float(test.df), "/p": test.pvalue, "/interval/0": low, "/interval/1": high})
# SciPy has no Holm's method, so this is its definition.
ascending = sorted(row["/p"] for row in rows)
for row in rows:
    row["/p_corrected"] = min(1, max((len(rows) - rank) * p for rank, p in enumerate(ascending) if p <= row["/p"]))
print(json.dumps(rows))
"#;

#[test]
#[ignore = "needs SciPy"]
fn the_statistics_agree_with_scipy() {
    let pool = Sandbox::new();
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut draw = |count: usize, shift: f64, spread: f64| {
        let score = |_| (shift + spread * random.random_range(-1.0..1.0)).to_string();
        Vec::from_iter((0..count).map(score))
    };
    let mut drawn = vec![("baseline".to_owned(), 0, draw(12, 0.0, 1.0))];
    for (kind, first_seed) in [("paired", 0), ("unpaired", 100)] {
        for (count, shift, spread) in [
            (3, 0.5, 1.0),
            (4, -2.0, 0.01),
            (7, 0.0, 30.0),
            (12, 0.7, 1.0),
            (30, 1e3, 2.0),
        ] {
            drawn.push((
                format!("{kind}{count}"),
                first_seed,
                draw(count, shift, spread),
            ));
        }
    }
    let texts = Vec::from_iter(
        drawn
            .iter()
            .map(|it| Vec::from_iter(it.2.iter().map(String::as_str))),
    );
    let methods = drawn
        .iter()
        .zip(&texts)
        .map(|(it, scores)| (it.0.as_str(), it.1, &scores[..]));
    finish(&pool, &matrix_with(&pool, &Vec::from_iter(methods)), 0);

    pool.write("cells.json", pool.json("results last").to_string());
    let python = format!("{ROOT}/target/frameworks/bin/python");
    let expected = installed(&pool, &python, &["-c", WITH_SCIPY]).json();
    let rows = pool.json("results last --against method=baseline");
    assert_eq!(expected.as_array().unwrap().len(), 10);
    for (position, figures) in expected.as_array().unwrap().iter().enumerate() {
        for (pointer, figure) in figures.as_object().unwrap() {
            assert_near(&rows[position + 1], pointer, figure.as_f64().unwrap());
        }
    }
}
