//! The dashboard's parameter importance, on results whose answer is known.

use crate::dashboard::{open, visit};
use crate::support::*;

/// In `loss`, `middle` is best in the middle of its range and `kind` at its second name, so neither correlates with
/// it. `pair` depends on whether `kind` and `switch` agree, and on neither alone. `noise` depends on nothing.
const PLAN: &str = r#"units:
  - id: a
    matrix: {idle: range(4), middle: [-2, -1, 0, 1, 2], kind: [a, b, c], switch: [0, 1]}
    run: |
      awk -v middle={{middle}} -v kind={{kind}} -v flag={{switch}} -v sum="$(echo $MUSTER_UNIT | sha256sum | tr -dc 0-9 | cut -c1-6)" 'BEGIN {
        print "METRIC loss=" middle * middle + 2 * (kind != "b") " pair=" ((kind == "b") == flag) " noise=" sum + 0
      }'"#;

/// Each parameter's share in percent, in the order of `keys`.
fn shares(browser: &mut Browser, metric: &str, keys: [&str; 4]) -> [f64; 4] {
    visit(browser, &format!("jobs/j1/parameters?metric={metric}"));
    browser.await_text(".importance th", &format!("Rank of {metric}"));
    let names = browser.texts(".importance td:first-child");
    let amounts = browser.texts(".importance .amount");
    keys.map(|key| {
        let row = names.iter().position(|name| name == key).unwrap();
        amounts[row].trim_end_matches('%').parse().unwrap()
    })
}

/// The exact share of `middle` in percent: its total effect on the rank of `loss`, over that of both parameters.
fn exact_share_of_middle() -> f64 {
    let losses = [4, 1, 0, 1, 4].map(|square| [2, 0, 2].map(|kind| square + kind));
    let count = |holds: &dyn Fn(i32) -> bool| {
        losses.iter().flatten().filter(|it| holds(**it)).count() as f64
    };
    let ranks =
        losses.map(|row| row.map(|loss| count(&|it| it < loss) + count(&|it| it == loss) / 2.0));
    let mut by_middle = 0.0;
    let mut by_kind = 0.0;
    for row in &ranks {
        for (kind, rank) in row.iter().enumerate() {
            by_middle += ranks
                .iter()
                .map(|other| (other[kind] - rank).powi(2))
                .sum::<f64>()
                / 5.0;
            by_kind += row.iter().map(|other| (other - rank).powi(2)).sum::<f64>() / 3.0;
        }
    }
    100.0 * by_middle / (by_middle + by_kind)
}

#[test]
fn importance_finds_an_optimum_a_category_and_a_pair_and_says_when_it_cannot_tell() {
    let pool = Sandbox::new();
    pool.finish(PLAN);
    let mut browser = open(&pool);
    browser.await_text(".jobs", "120");
    let keys = ["middle", "kind", "switch", "idle"];

    let [middle, kind, switch, idle] = shares(&mut browser, "loss", keys);
    let exact = exact_share_of_middle();
    assert!((middle - exact).abs() < 6.0, "{middle} against {exact}");
    assert!((kind - (100.0 - exact)).abs() < 6.0, "{kind}");
    assert!(switch + idle <= 2.0, "{switch} {idle}");
    assert_eq!(
        browser.texts(".importance td:nth-child(4)")[..2],
        ["0", "b"]
    );
    assert_eq!(browser.texts(".importance td:nth-child(5)")[0], "0.00");
    browser.screenshot("importance");

    let [middle, kind, switch, idle] = shares(&mut browser, "pair", keys);
    assert!(kind > 35.0 && switch > 35.0, "{kind} {switch}");
    assert!(middle + idle <= 5.0, "{middle} {idle}");

    browser.choose("metric", "noise");
    browser.await_text(".importance", "The parameters do not predict noise");
    browser.type_into("input[type=search]", "idle=0 switch=1");
    browser.await_text(".importance", "needs 20 cells with noise, not 15");
}
