//! Tests `supervise`, and the checks of the study that a supervised agent has closed.

use super::*;

/// An agent that follows the prompt for one unit, and then fails.
const ONE_UNIT_AGENT: &str = r#"
    prompt=$(muster engine next-prompt)
    case $prompt in *'Write `state.md`'*) date '+- key_findings: at %s %N' > state.md;; esac
    echo "$prompt" | grep '^muster engine ' | sed 's/COMMAND/sh code\/main.sh/' | sh -e
    exit 1"#;

#[test]
fn supervise_stops_for_an_agent_that_does_nothing_and_for_a_budget_that_is_used_up() {
    let engine = Engine::init("--trust-reports --max-cost 2");
    engine.0.write("idle.sh", "echo \"$1\" >> started; exit 3");
    for program in ["./nope", "no-such-agent", "./idle.sh"] {
        assert_has(
            &engine.refuses(&format!("supervise -- {program}"), 2, "bad_input"),
            "is not executable",
        );
    }
    let supervise = "supervise --max-stalls 2 --pause 10ms -- sh idle.sh {{prompt}}";
    let reply = engine.exits(supervise, 1);
    assert_eq!(
        (&reply["status"], &reply["starts"]),
        (&json!("stalled"), &json!(2))
    );
    assert_has(
        &engine.0.read("started"),
        "muster engine next-prompt --project-root",
    );

    engine.ok("record-spending --tokens 70 --cost 2.5");
    assert_eq!(engine.exits(supervise, 1)["status"], "blocked");
    engine
        .0
        .run("status j1")
        .says("spent 70 tokens and a cost of 2.5; the budget is a cost of 2");
    engine.0.run("retry j1").exits(5).says("--max-cost");
    assert_eq!(
        engine.0.json("handoff j1")["next"],
        json!(["muster retry j1 --max-cost AMOUNT"])
    );
    engine
        .0
        .ok("retry j1 --max-cost 10")
        .says("next: muster engine next-prompt");
    assert_eq!(engine.ok("ready")["width"], 1);
}

#[test]
fn a_supervised_script_that_only_follows_next_prompt_passes_every_gate_and_verify_close() {
    let engine = Engine::init("--roles roles.yaml --gates");
    engine.0.write("one_unit.sh", ONE_UNIT_AGENT);
    assert_eq!(engine.exits("verify-close", 1)["status"], "not_done");
    let mut supervise = engine
        .0
        .command("engine supervise --max-stalls 1 -- sh one_unit.sh");
    // So that the agent finds no other muster than this one.
    supervise.env("PATH", "/usr/bin:/bin");
    let reply = Ran::of(&mut supervise).exits(0).json();
    assert_eq!(
        (&reply["status"], &reply["starts"]),
        (&json!("done"), &json!(15))
    );
    assert_eq!(
        engine
            .0
            .read("report.md")
            .matches("| reviewer | a | approve |")
            .count(),
        6
    );
    let status = engine.0.json("status last");
    assert_eq!(
        (
            &status["state"],
            &status["study"]["rating"],
            &status["counts"]["done"]
        ),
        (&json!("done"), &json!(7.0), &json!(15))
    );
    assert_has(&engine.0.read("blind_review.md"), "n_reviews: 2");
    engine
        .0
        .write(&format!("results/run_artifacts/{RUN}/model.txt"), "better");
    assert_has(
        &engine.exits("verify-close", 1)["problems"].to_string(),
        "model.txt as the run left it",
    );
    for name in [
        &format!("results/run_receipts/{RUN}.json"),
        "blind_review.md",
        "idea.md",
        "results/summary.md",
        "report.md",
    ] {
        engine.0.write(name, "forged");
        assert_has(
            &engine.exits("verify-close", 1)["problems"].to_string(),
            name,
        );
    }
    engine.0.ok("gc");
    engine.0.ok("study sync");
    engine.ok("verify-close");
    engine.0.ok("verify");

    engine.ok("verify-close --folder-only");
    engine.0.write("code/main.sh", "echo METRIC acc=1");
    engine.0.write("plan.md", "Another plan.");
    assert_eq!(
        engine.ok("verify-close")["changed"],
        json!(["code/", "plan.md"])
    );
    assert_eq!(
        engine.exits("verify-close --folder-only", 1)["problems"],
        json!([
            "missing: code/ as the last run had it",
            "missing: plan.md as the last run had it"
        ])
    );
}
