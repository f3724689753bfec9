//! The dashboard and the report, in a browser.

use crate::nvml::with_cards;
use crate::support::*;

pub fn open(pool: &Sandbox) -> Browser {
    Browser::open(pool.ok("dashboard").out.trim())
}

pub fn visit(browser: &mut Browser, route: &str) {
    browser.eval(&format!("location.hash = '#/{route}'"));
}

/// Cell 4 fails until the gate is open, and cell 5 runs until then.
fn sweep() -> String {
    format!(
        "name: sweep
units:
  - {{id: prep, run: 'echo ready > $MUSTER_OUT/data.txt'}}
  - id: train
    needs: [prep]
    matrix: {{lr: [1e-2, 3e-3, 1e-3], seed: [0, 1]}}
    vram: 20GiB
    run: |
      mib=9000; . ./use.sh
      awk -v lr={{{{lr}}}} -v seed={{{{seed}}}} 'BEGIN {{for (s = 1; s <= 20; s++) print \"METRIC loss=\" seed / 100 + exp(-s * lr * 30) \" step=\" s}}'
      case $MUSTER_UNIT in train.4) test -e $MARKS/gate;; train.5) echo still going; {GATE}; echo the end;; *) sleep 0.3;; esac
  - {{id: eval, each: train, run: 'echo METRIC accuracy=0.9{{{{seed}}}}'}}"
    )
}

#[test]
fn every_page_shows_a_live_job_which_can_be_retried_and_cancelled_there() {
    let pool = with_cards("GPU-aaaa 81920 1 -1\nGPU-bbbb 81920 2 -1\n");
    let mut browser = open(&pool);
    browser.await_text("main", "No job yet");
    assert_eq!(browser.eval("location.hash"), "#/");
    pool.submit(&sweep());
    browser.await_text(".jobs", "9 / 13 · 1 failed");
    browser.screenshot("jobs");

    browser.click("nav a", "Workers");
    browser.await_text(".gpu", "9.4 GiB / 80 GiB");
    browser.screenshot("workers");
    browser.click(".worker a", "j1/train.5");
    browser.await_text(".log", "still going");
    browser.await_text(".charts", "loss");
    browser.screenshot("unit");

    browser.click(".tabs a", "Overview");
    browser.await_text("td", "exit code 1");
    assert_eq!(browser.texts(".node strong"), ["prep", "train", "eval"]);
    browser.screenshot("overview");
    browser.click(".node", "train");
    browser.click("th button", "loss");
    browser.await_text("th[aria-sort=ascending]", "loss");
    assert_eq!(
        browser.texts("tbody td:first-child"),
        [
            "train.0", "train.1", "train.2", "train.3", "train.4", "train.5"
        ]
    );
    browser.click("th button", "lr");
    browser.await_text("th[aria-sort=ascending]", "lr");
    assert_eq!(
        browser.texts("tbody td:nth-child(3)"),
        ["1e-3", "1e-3", "3e-3", "3e-3", "1e-2", "1e-2"]
    );
    browser.screenshot("results");
    browser.click(".tabs a", "Curves");
    browser.await_text(".legend.units", "train.5");
    browser.screenshot("curves");

    browser.click(".tabs a", "Timeline");
    browser.await_text(".toolbar", "failed");
    browser.screenshot("timeline");
    let first = browser.place("canvas", "", 0.0, 36.0);
    browser.mouse("Moved", [first[0] + 170.5, first[1]]);
    browser.await_text(".tooltip", "prep attempt 1, done");
    ["Pressed", "Released"]
        .iter()
        .for_each(|kind| browser.mouse(kind, [first[0] + 170.5, first[1]]));
    browser.await_text("main", "data.txt");
    assert_eq!(
        browser.texts(".phase .soft"),
        [
            "waiting", "claim", "fetch", "setup", "execute", "upload", "commit"
        ]
    );
    browser.screenshot("receipt");

    visit(&mut browser, "jobs/j1/units/train.5");
    browser.await_text(".log", "still going");
    pool.open_gate();
    browser.await_text(".log", "the end");
    browser.await_text(".job-head .pill", "failed");
    browser.click("button", "Retry failed");
    browser.await_text(".job-head .pill", "done");
    assert_eq!(pool.json("units last train.4")[0]["attempts"], 2);

    pool.ok("submit -- sleep 600");
    visit(&mut browser, "jobs/j2");
    browser.click("button", "Cancel");
    browser.click("dialog button", "Cancel it");
    browser.await_text(".job-head .pill", "cancelled");
    assert_eq!(pool.units("/state"), ["cancelled"]);

    browser.click("nav a", "Ledger");
    browser.click("button", "Check the chain");
    browser.await_text(".facts", "match their hashes");
    browser.await_text(".facts", "chained and signed");
    browser.screenshot("ledger");
    let origin = browser.eval("location.origin");
    assert!(
        browser
            .requests
            .iter()
            .all(|url| url.starts_with(origin.as_str().unwrap()) || url.starts_with("data:"))
    );
    pool.ok("stop");
    browser.await_text(".banner", "The local pool has exited");
}

#[test]
fn it_asks_for_a_token_offers_only_what_that_allows_and_outlasts_a_restart() {
    let mut cluster = Cluster::new();
    let [ada, bob] = ["ada", "bob"].map(|name| cluster.new_token(name, "member"));
    cluster.run_as(&ada, "submit --code none -- true").exits(0);
    let mut browser = Browser::open(&format!(
        "http://127.0.0.1:{}/#/jobs/j1",
        cluster.api_port.0
    ));
    let sign_in = |browser: &mut Browser, token: &str| {
        browser.type_into("form input", token);
        browser.click("form button", "Sign in");
    };
    sign_in(&mut browser, "wrong");
    browser.await_text("form", "does not know that token");
    browser.screenshot("sign-in");
    sign_in(&mut browser, &bob);
    browser.await_text(".job-head", "by ada");
    assert_eq!(browser.texts(".actions button"), [""; 0]);
    cluster.ok("token revoke bob");
    sign_in(&mut browser, &ada);
    browser.await_text(".actions", "Cancel");

    cluster.coordinator.kill();
    browser.await_text(".banner", "does not answer");
    cluster.restart_coordinator();
    let _worker = cluster.worker("w1", "");
    browser.await_text(".job-head .pill", "done");
    for (scheme, ground) in [("dark", "rgb(14, 17, 22)"), ("light", "rgb(245, 246, 248)")] {
        browser.prefer(scheme);
        assert_eq!(
            browser.eval("getComputedStyle(document.documentElement).backgroundColor"),
            ground
        );
    }
}

const MARKUP: &str = "</script><img src=x onerror=alert(1)><!--";

#[test]
fn markup_and_formulas_stay_text_in_the_dashboard_the_report_and_the_csv() {
    let pool = Sandbox::new().with("MUSTER_LABELS", format!("rack={MARKUP}"));
    pool.submit(&format!(
        r#"name: "{MARKUP}"
units:
  - id: a
    matrix: {{text: ["{MARKUP}", "=1+1"], __proto__: [x]}}
    run: |
      echo {{{{text}}}}; touch "$MUSTER_OUT/<img src=x>"; echo 'METRIC "<img src=x>"=1 constructor=2'; echo 'METRIC "<img src=x>"=nan'; exit 3"#
    ));
    pool.wait(1);
    pool.ok("results last --format csv").says(",'=1+1,");
    pool.ok("report last -o ../report.html");
    let verified = pool.json("verify");
    let mut browser = open(&pool);
    for (route, selector) in [
        ("jobs", ".jobs"),
        ("workers", ".tags"),
        ("ledger", ".details"),
    ] {
        browser.await_text(".session", "Local pool");
        visit(&mut browser, route);
        browser.await_text(selector, MARKUP);
        assert_eq!(browser.texts("img").len(), 0);
    }
    for is_report in [false, true] {
        if is_report {
            pool.ok("stop");
            browser = Browser::open(&format!("file://{}", pool.path("report.html").display()));
            browser.await_text(".session", "Report of");
        }
        for (page, selector, text) in [
            ("overview", "td", MARKUP),
            ("results", "th", "<img src=x>"),
            ("results", "td", "=1+1"),
            ("curves", ".charts h2", "<img src=x>"),
            ("units/a.0", ".log", MARKUP),
            ("units/a.0", "td", "<img src=x>"),
        ] {
            visit(&mut browser, &format!("jobs/j1/{page}"));
            browser.await_text(selector, text);
            browser.await_text("h1", MARKUP);
            assert_eq!(browser.texts("img").len(), 0);
        }
    }
    browser.click(".tabs a", "Timeline");
    browser.await_text(".toolbar", "failed");
    browser.click(".tabs a", "Evidence");
    browser.await_text("main", verified["head"].as_str().unwrap());
    browser.screenshot("report");
    assert_eq!(browser.texts("main button"), [""; 0]);
    assert!(
        browser.requests.iter().all(|url| !url.starts_with("http")),
        "{:?}",
        browser.requests
    );
}

#[test]
fn a_page_of_100_000_units_draws_a_hundred_rows_and_sorts_them_all() {
    let cluster = Cluster::new();
    cluster.submit("units: [{id: a, matrix: {x: range(100), y: range(1000)}, run: 'true'}]");
    let mut browser = open(&cluster);
    browser.click(".jobs a", "j1");
    browser.await_text(".node", "0 of 100,000 cells");
    browser.click(".tabs a", "Results");
    browser.await_text(".pager", "Page 1 of 1,000");
    for order in ["ascending", "descending"] {
        browser.click("th:nth-child(4) button", "y");
        browser.await_text(&format!("th[aria-sort={order}]"), "y");
    }
    assert_eq!(
        browser.texts("tbody td:first-child")[..2],
        ["a.999", "a.1999"]
    );
    assert!(
        browser.texts("tbody tr").len() == 100
            && browser
                .eval("document.querySelectorAll('*').length")
                .as_u64()
                < Some(2_000)
    );
    browser.type_into("input[type=search]", "x=99 y=7");
    browser.await_text(".toolbar", "1 of 100,000 units");
    assert_eq!(browser.texts("tbody td:first-child"), ["a.99007"]);
}
