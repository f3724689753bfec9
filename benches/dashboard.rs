//! Measures how soon headless Chromium draws each dashboard page of a job with 100,000 finished units.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use support::{Browser, Cluster};

/// From `act` until the frame after which `selector` holds `words`, by the browser's own clock.
fn time(browser: &mut Browser, what: &str, act: &str, selector: &str, words: &str) {
    let script = format!(
        "(async () => {{
            const [started, frame] = [performance.now(), () => new Promise(requestAnimationFrame)];
            {act};
            while (![...document.querySelectorAll({selector:?})].some(it => it.textContent.includes({words:?}))) await frame();
            await frame();
            return performance.now() - started;
        }})()"
    );
    println!(
        "{what:<34} {:>5.0} ms",
        browser.eval(&script).as_f64().unwrap()
    );
}

fn walk(browser: &mut Browser) {
    let go = |page: &str| format!("location.hash = '#/jobs/j1/{page}'");
    let sort =
        "[...document.querySelectorAll('th button')].find(it => it.textContent == 'loss').click()";
    time(browser, "results", &go("results"), ".pager", "of 1,000");
    time(browser, "sorted by a metric", sort, "th[aria-sort]", "loss");
    time(browser, "timeline", &go("timeline"), ".toolbar", "done");
    browser.screenshot("timeline-100000");
    time(
        browser,
        "one unit",
        &go("units/a.99999"),
        "main",
        "In the ledger",
    );
    time(
        browser,
        "overview",
        &go("overview"),
        ".node",
        "100,000 of 100,000",
    );
    browser.screenshot("overview-100000");
}

fn main() {
    let cluster = Cluster::new();
    let _workers = ["w1", "w2"].map(|name| cluster.worker(name, "--slots 2"));
    cluster.submit("code: none\nunits: [{id: a, matrix: {x: range(100), y: range(1000)}, run: [/bin/echo, METRIC, 'loss=0.{{y}}{{x}}']}]");
    cluster.ok("wait last");

    let mut browser = Browser::open(cluster.ok("dashboard").out.trim());
    browser.await_text(".jobs", "100,000");
    time(
        &mut browser,
        "the job's first picture",
        "location.hash = '#/jobs/j1'",
        ".node",
        "100,000 of 100,000",
    );
    time(
        &mut browser,
        "and then all its attempts",
        "",
        ".job-head:not(:has(.loading))",
        "done",
    );
    walk(&mut browser);

    let started = Instant::now();
    let size = cluster.json("report j1")["bytes"].as_u64().unwrap();
    println!(
        "\n`muster report`: {:.1} s, {:.1} MiB",
        started.elapsed().as_secs_f64(),
        size as f64 / f64::from(1 << 20)
    );
    browser.go(&format!(
        "file://{}",
        cluster.project.join("j1.html").display()
    ));
    browser.await_text(".session", "Report of");
    browser.await_text(".node", "100,000 of 100,000");
    println!(
        "the report's first picture         {:>5.0} ms",
        browser.eval("performance.now()").as_f64().unwrap()
    );
}
