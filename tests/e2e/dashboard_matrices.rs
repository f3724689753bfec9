//! The dashboard, in a browser, on jobs whose matrices belong together: extensions, evaluations, and the runs that
//! confirm a search.

use crate::dashboard::{open, visit};
use crate::support::*;

const NODES: &str = ".node strong, .node > .soft";

/// The texts of the summary's row with this title.
fn summary_row(browser: &mut Browser, title: &str) -> Vec<String> {
    browser.await_text(".summary td", title);
    let cells = browser.texts(".summary td");
    let at = cells.iter().position(|cell| cell == title).unwrap();
    cells[at + 1..at + 3].to_vec()
}

#[test]
fn an_extended_matrix_is_one_node_and_is_not_mixed_with_its_evaluation() {
    let pool = Sandbox::new();
    let plan = "units:
  - {id: train, matrix: {x: [1, 2]}, run: 'echo METRIC loss={{x}}'}
  - {id: eval, each: train, run: 'echo METRIC loss={{x}}00'}";
    pool.finish(plan);
    pool.finish(plan);
    let mut browser = open(&pool);
    browser.click(".jobs a", "j1");
    browser.await_texts(NODES, &["train", "2 of 2 cells", "eval", "2 of 2 cells"]);
    pool.ok("extend j1 -m x=6");
    browser.await_texts(NODES, &["train", "3 of 3 cells", "eval", "3 of 3 cells"]);
    assert_eq!(browser.texts(".graph path.each").len(), 1);

    visit(&mut browser, "jobs/j1,j2");
    let train = summary_row(&mut browser, "loss of train");
    assert_eq!(train, ["2 1 to 6", "1.5 1 to 2"]);
    let eval = summary_row(&mut browser, "loss of eval");
    assert_eq!(eval, ["200 100 to 600", "150 100 to 200"]);
}

#[test]
fn a_search_shows_its_leaders_beside_their_means_on_fresh_seeds() {
    let pool = Sandbox::new();
    // In the search the loss is x. On the seeds 1 and 2 it is 10 - x + seed, so the second leader is the better one.
    let plan = format!(
        "units:
  - id: train
    matrix: {{x: [1, 2, 3]}}
    search: {{metric: loss, goal: minimize, count: 3, confirm: {{top: 2, seeds: 2}}}}
    run: |
      {GATE}; echo METRIC loss=$((MUSTER_SEED ? 10 - {{{{x}}}} + MUSTER_SEED : {{{{x}}}}))"
    );
    pool.submit(&plan);
    let mut browser = open(&pool);
    browser.click(".jobs a", "j1");
    let has_edge = "document.querySelectorAll('.graph path').length == 2";
    browser.await_true(has_edge);
    pool.open_gate();
    // Student's t for one degree of freedom is 12.706, and the standard error is 0.5.
    let figures = ["1", "10.5 ± 6.4", "2 of 2", "2", "9.5 ± 6.4", "2 of 2"];
    browser.await_texts(".leaders td.number", &figures);
    browser.await_text(".leaders tr:has(.tag)", "x=2");
    browser.await_true(has_edge);

    browser.click(".tabs a", "Parameters");
    browser.await_texts(".axis .title", &["x", "loss"]);
    browser.await_text(".toolbar", "3 of 7 units");
    browser.choose("matrix", "train-confirm");
    browser.await_text(".axis .title", "seed");
    browser.await_text(".toolbar", "4 of 7 units");

    pool.finish("units: [{id: train, run: 'echo METRIC loss=5'}]");
    visit(&mut browser, "jobs/j1,j2");
    let confirmed = summary_row(&mut browser, "Best loss on fresh seeds");
    assert!(confirmed[0].starts_with("9.5 ± 6.4 j1/"), "{confirmed:?}");
    let lucky = &summary_row(&mut browser, "Best loss")[0];
    assert!(lucky.starts_with("1 j1/train."), "{lucky}");
    assert!(lucky.contains("10.5 ± 6.4 on 2 fresh seeds"), "{lucky}");
}
