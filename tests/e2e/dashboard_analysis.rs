//! The dashboard's pages that analyse results, in a browser: filters, curves, parallel coordinates, images, and
//! several jobs at once.

use crate::dashboard::{open, visit};
use crate::support::*;

const FILTER: &str = "input[type=search]";
const UNITS: &str = "tbody td:first-child";
const LINES: &str = ".legend.units .mono";

/// Six cells. The loss at step `s` of 1 to 5 is `(base + seed) * 10^(3 - s)`, so the last is `(base + seed) / 100`.
fn sweep(name: &str, bases: &str) -> String {
    format!(
        "name: {name}
units:
  - id: train
    matrix: {{base: {bases}, seed: [0, 1, 2], note: ['a b']}}
    run: |
      awk 'BEGIN {{for (s = 1; s <= 5; s++) print \"METRIC loss=\" ({{{{base}}}} + {{{{seed}}}}) * 10 ^ (3 - s) \" rate=\" s \" step=\" s}}'"
    )
}

fn tick(browser: &mut Browser, label: &str) {
    browser.click(&format!("input[aria-label='{label}']"), "");
}

/// Points at the right edge of the first chart until its tooltip says `words`.
#[track_caller]
fn await_last_value(browser: &mut Browser, words: &str) {
    wait_until(&format!("the tooltip says `{words}`"), || {
        let edge = browser.place(".charts svg", "", 0.98, 100.0);
        browser.mouse("Moved", edge);
        browser.texts(".tooltip").concat().contains(words)
    });
}

#[test]
fn a_filter_compares_numbers_and_stays_in_the_address() {
    let pool = Sandbox::new();
    pool.finish(&sweep("sweep", "[1, 1e1]"));
    let mut browser = open(&pool);
    browser.click(".jobs a", "j1");
    browser.click(".tabs a", "Results");
    for (filter, units) in [
        ("base<2 seed>=1", &["train.1", "train.2"][..]),
        ("base = 10.0 seed!=1", &["train.3", "train.5"]),
        ("note=a* and unit=train.1", &["train.1"]),
        ("seed=0, 2,loss<=3e-2", &["train.0", "train.2"]),
        ("note='a b' loss>0.1", &["train.4", "train.5"]),
    ] {
        browser.type_into(FILTER, filter);
        browser.await_texts(UNITS, units);
    }
    browser.click("th button", "seed");
    browser.await_text("th[aria-sort=ascending]", "seed");
    browser.click("th button", "seed");
    browser.await_texts(UNITS, &["train.5", "train.4"]);
    browser.reload();
    browser.await_texts(UNITS, &["train.5", "train.4"]);
    browser.eval("history.back()");
    browser.await_texts(UNITS, &["train.4", "train.5"]);

    let token = browser.eval("localStorage['muster-token']");
    let token = token.as_str().unwrap();
    let address = browser.eval("location.href");
    assert!(!address.as_str().unwrap().contains(token));
    browser.eval("localStorage.clear()");
    browser.reload();
    browser.type_into("form input", token);
    browser.click("form button", "Sign in");
    browser.await_texts(UNITS, &["train.4", "train.5"]);

    browser.type_into(FILTER, "lose<1 seed<x");
    browser.await_text(".problems", "no parameter or metric is called lose");
    browser.await_text(".problems", "< needs one number");
    visit(&mut browser, "jobs/j1/results/train.3");
    browser.await_texts(UNITS, &["train.3"]);
}

#[test]
fn curves_are_grouped_smoothed_and_chosen() {
    let pool = Sandbox::new();
    pool.finish(&sweep("sweep", "[1, 10]"));
    let mut browser = open(&pool);
    browser.click(".jobs a", "j1");
    browser.click(".tabs a", "Curves");
    browser.await_texts(".charts h2", &["loss", "rate"]);
    tick(&mut browser, "chart rate");
    browser.await_texts(".charts h2", &["loss"]);

    tick(&mut browser, "by base");
    browser.await_texts(LINES, &["base=1", "base=10"]);
    await_last_value(&mut browser, "base=1  0.02  0.01 to 0.03, n=3");
    browser.choose("band", "std");
    await_last_value(&mut browser, "base=10  0.11  0.1 to 0.12, n=3");
    // Student's t for two degrees of freedom is 4.3027, and 4.3027 * 0.01 / sqrt(3) = 0.024842.
    browser.choose("band", "ci95");
    await_last_value(&mut browser, "0.11  0.085158 to 0.13484");
    tick(&mut browser, "Log scale");
    browser.await_texts(".level", &["0.1", "1", "10", "100", "1000"]);
    browser.screenshot("curves-grouped");
    tick(&mut browser, "Draw base=10");
    browser.reload();
    browser.await_true("document.querySelectorAll('.spread').length == 1");
    browser.await_texts(".charts h2", &["loss"]);

    tick(&mut browser, "by base");
    browser.click(".tabs a:not([href*='by='])", "Results");
    browser.await_text("th", "seed");
    tick(&mut browser, "Draw train.0");
    tick(&mut browser, "Draw train.4");
    browser.click(".tabs a[href*='train.4']", "Curves");
    browser.await_texts(LINES, &["train.0", "train.4"]);
    // (100/16 + 10/8 + 1/4 + 0.1/2 + 0.01) / (1/16 + 1/8 + 1/4 + 1/2 + 1) = 4.031
    browser.choose("smooth", "50");
    await_last_value(&mut browser, "train.0  4.031");
}

#[test]
fn jobs_picked_from_the_list_are_compared_while_they_run() {
    let pool = Sandbox::new();
    pool.finish(&sweep("old", "[1, 10]"));
    pool.submit(&sweep("new", "[2, 10]").replace("awk", &format!("{GATE}; awk")));
    let mut browser = open(&pool);
    tick(&mut browser, "Compare j2");
    tick(&mut browser, "Compare j1");
    browser.click("button", "Compare 2 jobs");
    browser.await_texts(".part ~ .differs td", &["base", "1, 10", "2, 10"]);
    browser.await_text(".summary", "0.065 0.01 to 0.12");
    browser.screenshot("comparison");

    browser.click(".tabs a", "Curves");
    browser.await_text(LINES, "j1/train.0");
    tick(&mut browser, "by job");
    browser.type_into(FILTER, "base<5");
    await_last_value(&mut browser, "job=j1  0.02  0.01 to 0.03, n=3");
    let address = browser.eval("location.hash");
    pool.open_gate();
    await_last_value(&mut browser, "job=j2  0.03  0.02 to 0.04, n=3");
    assert_eq!(browser.eval("location.hash"), address);
    assert_eq!(browser.eval("document.activeElement.value"), "base<5");

    browser.click(".tabs a", "Results");
    browser.await_text("th", "job");
    browser.type_into(FILTER, "loss=0.04");
    browser.await_texts(UNITS, &["j2/train.2"]);
    browser.click("tbody a", "j2/train.2");
    browser.await_text("h1", "new");
    visit(&mut browser, "jobs/j1,j9");
    browser.await_text(".banner", "j9");
}

/// Drags along an axis between two heights in the plot.
fn brush(browser: &mut Browser, key: &str, from: f64, to: f64) {
    let [x, _] = browser.place(&format!(".axis[data-key={key}] .grip"), "", 0.5, 0.0);
    let [_, top] = browser.place(".parallel svg", "", 0.0, 0.0);
    browser.mouse("Pressed", [x, top + from]);
    browser.mouse("Released", [x, top + to]);
}

#[test]
fn brushing_parallel_coordinates_filters_every_page() {
    let pool = Sandbox::new();
    pool.finish(
        "units: [{id: a, matrix: {lr: [1e-4, 1e-3, 1e-2], kind: [adam, 'sgd, plain']}, run: 'echo METRIC loss={{lr}}'}]",
    );
    let mut browser = open(&pool);
    browser.click(".jobs a", "j1");
    browser.click(".tabs a", "Parameters");
    browser.await_texts(".axis .title", &["lr", "kind", "loss"]);
    browser.await_text(".importance", "Too few cells to tell");
    // The axis is logarithmic, so 1e-3 is in its middle.
    brush(&mut browser, "lr", 160.0, 250.0);
    browser.await_text(".toolbar", "2 of 6 units");
    brush(&mut browser, "kind", 250.0, 320.0);
    browser.await_text(".toolbar", "1 of 6 units");
    browser.screenshot("parameters");
    browser.click(".tabs a[href*=kind]", "Results");
    browser.await_texts(UNITS, &["a.3"]);

    browser.eval("history.back()");
    browser.await_true("document.querySelectorAll('.axis .brushed').length == 2");
    brush(&mut browser, "lr", 100.0, 100.0);
    browser.await_text(".toolbar", "3 of 6 units");
    assert_eq!(
        browser.eval("document.querySelector('input[type=search]').value"),
        r#"kind="sgd, plain""#
    );
}

/// An image as wide as the cell's parameter, which would raise a dialog and fetch a file if it ran as a page.
const FIGURE: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="WIDTH" height="20" onload="alert(1)">
<script>alert(2)</script><image href="http://127.0.0.1/outside.png"/><rect width="9" height="9"/></svg>"#;

#[test]
fn images_are_shown_side_by_side_and_in_a_report_and_never_run() {
    let pool = Sandbox::new();
    pool.write("figure.svg", FIGURE);
    pool.finish(
        r#"units:
  - {id: prep, run: 'true'}
  - id: a
    matrix: {width: [30, 40]}
    run: |
      sed s/WIDTH/{{width}}/ figure.svg > "$MUSTER_OUT/a plot.svg"
      cd "$MUSTER_OUT"; echo '<script>alert(3)</script>' | tee page.html > page.PNG
      if test {{width}} = 40; then touch $(seq 300); fi
      echo METRIC loss={{width}}"#,
    );
    pool.ok("report last -o ../report.html");
    let widths = "[...document.querySelectorAll('.gallery img')].map(it => it.naturalWidth).join()";
    let mut browser = open(&pool);
    for is_report in [false, true] {
        if is_report {
            browser.go(&format!("file://{}", pool.path("report.html").display()));
        }
        browser.await_text(".session", if is_report { "Report" } else { "Local" });
        visit(&mut browser, "jobs/j1/units/a.1");
        browser.await_texts("figcaption", &["a plot.svg", "page.PNG"]);
        browser.await_text(".frame", "cannot read this file as an image");
        browser.click("figcaption a", "a plot.svg");
        browser.await_true(&format!("{widths} == '30,40'"));
        browser.await_texts("figcaption a", &["a.0", "a.1"]);
        browser.screenshot("images");
        browser.click(".frame button", "");
        browser.await_text("dialog", "a.0: a plot.svg");
        browser.await_true("[...document.images].every(it => it.src.startsWith('data:image/'))");
        visit(&mut browser, "jobs/j1/parameters");
        browser.await_texts(".axis .title", &["width", "loss"]);
    }
    assert!(
        !browser
            .requests
            .iter()
            .any(|url| url.ends_with("outside.png"))
    );
}

/// Writes a PNG of 3 by 2 pixels, all of the colour (200, 100, 50).
const MAKE_PNG: &str = r#"import os, struct, zlib
def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
header = chunk(b"IHDR", struct.pack(">IIBBBBB", 3, 2, 8, 2, 0, 0, 0))
pixels = chunk(b"IDAT", zlib.compress(bytes([0] + [200, 100, 50] * 3) * 2))
with open(os.environ["MUSTER_OUT"] + "/sample.png", "wb") as file:
    file.write(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
"#;

#[test]
fn a_png_is_shown_with_its_own_pixels() {
    let pool = Sandbox::new();
    pool.write("make_png.py", MAKE_PNG);
    pool.finish("units: [{id: a, run: python3 -S make_png.py}]");
    let mut browser = open(&pool);
    browser.await_text(".jobs a", "j1");
    for (page, caption) in [("units/a", "sample.png"), ("images", "a")] {
        visit(&mut browser, &format!("jobs/j1/{page}"));
        browser.await_texts("figcaption a", &[caption]);
        browser.await_true(
            "{ const image = document.querySelector('.gallery img');
               const pen = new OffscreenCanvas(3, 2).getContext('2d');
               pen.drawImage(image, 0, 0);
               image.naturalWidth == 3 && image.clientWidth > 3
                 && pen.getImageData(2, 1, 1, 1).data.join() == '200,100,50,255' }",
        );
    }
}
