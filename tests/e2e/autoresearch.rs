//! Tests that AutoResearch's agents can drive a study through the script that replaces its engine. The single rules
//! are tested in the `engine` crate.

use crate::support::*;

const RUN: &str = "run_pilot_experiment";

#[test]
fn autoresearchs_order_of_calls_closes_a_study_that_can_be_verified_anywhere() {
    let pool = Sandbox::new();
    pool.write("scripts/ar-workflow-engine.py", "the original");
    for _ in 0..2 {
        pool.ok("engine stand-in scripts");
    }
    assert_eq!(
        pool.read("scripts/ar-workflow-engine.py.orig"),
        "the original"
    );
    let mut agent = pool.program("python3");
    agent
        .arg(format!("{ROOT}/tests/e2e/autoresearch_agent.py"))
        .args(["scripts/ar-workflow-engine.py", "study"]);
    Ran::of(&mut agent).exits(0);

    assert_eq!(pool.read("study/idea_provenance.json"), "theirs");
    assert_has(
        &pool.read("study/results/summary.md"),
        "| f1 >= 0.7 | 0.75 | yes |",
    );
    assert_has(
        &pool.read(format!("study/results/run_receipts/{RUN}.json")),
        "attempt-1.log",
    );
    for name in ["summary.md", "receipt.json"] {
        assert_eq!(
            pool.read(format!("study/results/run_accounts/{RUN}/{name}")),
            "by the runner"
        );
    }
    assert_has(&pool.read("study/report.md"), "is **accepted**");

    let elsewhere = Sandbox::new();
    std::fs::rename(pool.project.join("study"), elsewhere.project.join("copy")).unwrap();
    elsewhere
        .ok("engine verify-close --project-root copy")
        .says(r#""folder_only":true"#);
    for name in [
        "results/summary.md",
        "report.md",
        "results/figures/figure-1.svg",
        &format!("results/run_artifacts/{RUN}/attempt-2.log"),
    ] {
        elsewhere.write(&format!("copy/{name}"), "better");
        elsewhere
            .run("engine verify-close --project-root copy --folder-only")
            .exits(1)
            .says(name);
    }
}

#[test]
fn a_folder_that_has_lost_its_queue_is_begun_again_only_on_request() {
    let pool = Sandbox::new();
    pool.write("results/run.log", "of an earlier study");
    pool.write("idea.md", "Does it help?");
    pool.write("idea_provenance.json", "theirs");
    pool.run("engine --through engine.py init")
        .exits(5)
        .says("incomplete_workflow_state")
        .says("--begin-again");
    pool.ok("engine --through engine.py init --begin-again");
    assert_eq!(pool.read("idea_provenance.json"), "theirs");
}
