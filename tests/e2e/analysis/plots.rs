//! `muster plot`.

use serde_json::json;

use super::{finish, installed};
use crate::support::*;

/// Two methods with three seeds. One seed of `b` diverges after step 5.
fn job_with_curves() -> Sandbox {
    let pool = Sandbox::new();
    let run = r#"for step in 1 2 3 4 5 6 7 8; do
        loss=$((({{seed}} + 9) * 100 / step))
        if test {{method}}{{seed}} = b1 -a $step -gt 5; then loss=nan; fi
        echo METRIC loss=$loss other=1 step=$step
    done"#;
    let matrix = json!({"method": ["b", "<a> & 'c'"], "seed": [1, 2, 3]});
    finish(
        &pool,
        &format!("- {}", json!({"id": "t", "matrix": matrix, "run": run})),
        0,
    );
    pool
}

#[test]
fn a_plot_has_a_line_and_a_band_for_each_group_and_shows_where_a_seed_diverged() {
    let pool = job_with_curves();
    let ran = pool.ok("plot last --metric loss --by method -o curves.svg --json");
    assert_eq!(
        ran.says("left out as not finite: 3 values").json(),
        json!({"file": "curves.svg", "metric": "loss", "by": ["method"], "groups": 2, "cells": 6})
    );
    let svg = pool.read("curves.svg");
    let counts =
        ["'mean'", "'band'", "dasharray", "'diverged'", "NaN"].map(|it| svg.matches(it).count());
    assert_eq!(counts, [3, 3, 1, 1, 0]);
    assert_has(&svg, ">method=&lt;a&gt; &amp; 'c'<");
    assert_has(
        &svg,
        "mean ± std of 3 seeds; dashed: fewer seeds; ×: diverged",
    );

    pool.ok("plot last --metric loss -o default.svg");
    assert_eq!(pool.read("default.svg"), svg);
    pool.ok("plot last --metric loss --sort loss --best 1 --band none --label Ours --size 8x5cm");
    let svg = pool.read("curves.svg");
    assert!(svg.contains(">Ours<") && svg.contains("width='226.8pt'") && !svg.contains("'band'"));
    pool.ok("plot last --metric loss --by seed")
        .says("differ in method, not by seed alone");
}

#[test]
fn a_plot_that_cannot_be_made_is_refused_and_writes_nothing() {
    let pool = job_with_curves();
    for (flags, words) in [
        ("--metric loss -o curves.pdf", "rsvg-convert -f pdf"),
        ("--metric los", "did you mean `loss`?"),
        ("", "loss, other"),
        ("--metric loss --where seed>5", "no cell meets"),
        ("--metric loss --x-range 100:200", "no point lies within"),
        ("--metric loss --log-y --y-range 0:1", "cannot show"),
        ("--metric loss --label one", "takes 2 labels, not 1"),
        ("--metric loss --size 800x600", "800x500px"),
        ("--metric loss --smooth 1", "below 1"),
        (
            "--metric loss -o missing/curves.svg",
            "cannot write missing/curves.svg",
        ),
    ] {
        pool.run(&format!("plot last {flags}")).exits(2).says(words);
    }
    assert!(!pool.project.join("curves.svg").exists() && !pool.project.join("curves.pdf").exists());
}

#[test]
fn a_running_cell_is_drawn_as_far_as_it_has_come() {
    let pool = Sandbox::new();
    pool.submit(&json!({"units": [{"id": "t", "run": format!("echo METRIC loss=2; echo METRIC loss=1; {GATE}")}]}).to_string());
    wait_until("the plot has a line", || {
        pool.run("plot last --metric loss").code == 0 && pool.read("curves.svg").contains("'mean'")
    });
    pool.open_gate();
}

#[test]
#[ignore = "needs librsvg and Poppler"]
fn a_plot_becomes_a_pdf_of_the_same_size_with_text_and_without_pictures() {
    let pool = job_with_curves();
    pool.ok("plot last --metric loss --log-y --title Training --size 4x3in");
    installed(
        &pool,
        "rsvg-convert",
        &["-f", "pdf", "-o", "curves.pdf", "curves.svg"],
    );
    installed(&pool, "pdfinfo", &["curves.pdf"]).says("288 x 216 pts");
    installed(&pool, "pdftotext", &["curves.pdf", "-"])
        .says("Training")
        .says("method=<a> & 'c'");
    let pictures = installed(&pool, "pdfimages", &["-list", "curves.pdf"]).out;
    assert_eq!(
        pictures.lines().count(),
        2,
        "it has more than the heading: {pictures}"
    );
}
