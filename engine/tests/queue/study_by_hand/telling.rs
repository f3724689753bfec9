//! Tests what a study tells its agent, a person and the readers of its report.

use muster_proto::Hash;
use muster_proto::api::{JobState, Retry};
use muster_proto::ledger::Entry;
use muster_proto::study::{Budget, Start};
use serde_json::json;

use super::agent::*;
use crate::test_pool::PLAN;

fn tokens(limit: u64) -> Budget {
    Budget {
        tokens: Some(limit),
        cost: None,
    }
}

fn prompt(agent: &mut Agent) -> String {
    agent.send("next_prompt", json!({}))["prompt"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Returns the text of each event that calls a person.
fn calls(agent: &Agent) -> Vec<String> {
    let lines = agent.study.pool.sim.lines.iter();
    lines
        .map(|line| serde_json::from_slice::<Entry>(line).unwrap().event)
        .filter(|event| event.needs_attention())
        .map(|event| event.describe())
        .collect()
}

fn raise_budget(agent: &mut Agent) {
    let retry = Retry {
        budget: tokens(5_000),
        ..Retry::default()
    };
    agent.study.retry_with(&retry).unwrap();
}

/// Ends the study at its pilot, and returns its report.
fn close(agent: &mut Agent) -> String {
    agent.conclude(
        "- decision: stop\n- phase_2_skipped_reason: it is tiny",
        "finish_ok",
    );
    let unit = agent.reach("blind-review");
    agent.write("blind_review.md", "- n_reviews: 2\n- avg_rating: 6");
    agent.on("after_blind_review", &unit);
    let unit = agent.reach("close");
    let receipt = agent.study.view().runs.last().unwrap().receipt.unwrap();
    agent
        .project
        .copies
        .insert(format!("results/run_receipts/{RUN}.json"), receipt);
    assert_eq!(agent.complete(&unit)["status"], "ok");
    agent.study.file("report.md")
}

#[track_caller]
fn assert_has(text: &str, all: &[&str]) {
    for words in all {
        assert!(text.contains(words), "{words} in {text}");
    }
}

#[test]
fn a_budget_that_blocks_a_study_calls_a_person_and_is_in_the_report() {
    let mut agent = Agent::start(Start {
        trust_reports: true,
        budget: tokens(100),
        ..Start::default()
    });
    let unit = agent.reach("planning");
    agent.send(
        "record_spending",
        json!({"spent": {"tokens": 60, "cost": 0.1}}),
    );
    let reply = agent.send(
        "record_spending",
        json!({"spent": {"tokens": 60, "cost": 0.05}}),
    );
    assert_eq!(reply["spent"]["cost"], 0.15);
    agent.complete(&unit);
    assert_has(&prompt(&mut agent), &["`muster retry j1 --max-tokens N`"]);
    let calls = calls(&agent);
    assert_eq!(calls.len(), 1);
    assert_has(&calls[0], &["blocked: it has spent 120 tokens"]);
    raise_budget(&mut agent);
    assert_has(
        &close(&mut agent),
        &[
            "used up a budget of 100 tokens",
            "at the close was 5000 tokens",
        ],
    );
}

#[test]
fn a_unit_that_needs_judges_blocks_the_study_past_its_budget() {
    let mut agent = Agent::start(Start {
        budget: tokens(100),
        ..Start::default()
    });
    let unit = agent.reach("review");
    agent.send("record_spending", json!({"spent": {"tokens": 100}}));
    assert_eq!(agent.study.pool.job().state(), JobState::Blocked);
    assert_has(
        &calls(&agent).concat(),
        &["blocked: it has spent 100 tokens"],
    );
    assert_refused(
        &agent.send("next_prompt", json!({})),
        1,
        "The study is blocked",
    );
    assert_refused(&agent.on("judge", &unit), 5, "--max-tokens N");
    raise_budget(&mut agent);
    assert_has(&prompt(&mut agent), &["muster engine judge"]);

    // A unit whose judges have passed it needs no more of them.
    agent.judge(
        &unit,
        &json!({"blockers": [], "warnings": [], "constraints": []}),
    );
    agent.send("record_spending", json!({"spent": {"tokens": 9_000}}));
    assert_has(&prompt(&mut agent), &["muster engine complete"]);
    assert_eq!(agent.complete(&unit)["status"], "ok");
}

#[test]
fn a_crash_has_a_remedy_and_its_cause_is_in_the_next_prompt_and_the_report() {
    let mut agent = Agent::trusted();
    agent.reach("coding");
    assert!(!prompt(&mut agent).contains("shown below"));
    agent.reach("run");
    assert_has(
        &prompt(&mut agent),
        &["--pool", "self-reported", "record-review-report"],
    );
    let reply = agent.run(RUN, "", 3);
    assert_eq!(reply["status"], "completed");
    assert_has(reply["remedy"].as_str().unwrap(), &["results/run.log"]);
    assert_has(&prompt(&mut agent), &["crashed (exit code 3)"]);
    assert_has(
        &close(&mut agent),
        &[
            "What crashed: cell-0: exit code 3.",
            "It measured acc = 0.95, with no interval",
            "runs 1, 2",
            "code reviews",
            "the blind rating",
            "code_review (code review)",
            "what the study spent is not known",
        ],
    );
    assert!(
        !agent
            .study
            .file("results/figures/figure-1.svg")
            .contains("interval")
    );
    assert!(
        !agent
            .study
            .file("results/summary.md")
            .contains("metrics.json")
    );
}

#[test]
fn criteria_that_are_changed_between_two_runs_of_a_unit_are_said_not_to_hold() {
    let mut agent = Agent::trusted();
    agent.output = "acc: 0.5\n";
    agent.reach("run");
    assert!(agent.run(RUN, "", 0)["warning"].is_null());
    agent.write_plan(&PLAN.replace("0.9", "0.3"));
    let reply = agent.run(RUN, "", 0);
    assert_eq!(reply["result"], "not_met");
    assert_eq!(reply["criteria"], json!(["acc >= 0.9"]));
    assert_has(reply["warning"].as_str().unwrap(), &["still hold"]);
    assert!(!close(&mut agent).contains("lowered"));
}

#[test]
fn the_critics_do_not_take_a_plan_that_no_run_was_judged_by() {
    let mut agent = Agent::start(Start::default());
    let review = agent.reach("review");
    agent.judge(
        &review,
        &json!({"blockers": [], "warnings": [], "constraints": []}),
    );
    agent.complete(&review);
    let critic = agent.reach("critic");
    agent.write_plan(&PLAN.replace("0.9", "0.3"));
    assert_eq!(agent.on("judge", &critic)["status"], "waiting");
    assert!(!agent.study.view().summary.criteria_lowered);
}

#[test]
fn verify_close_names_code_that_is_not_that_of_the_last_run() {
    let mut agent = Agent::trusted();
    close(&mut agent);
    agent
        .project
        .copies
        .insert("code/".to_owned(), Hash::of(b"other"));
    let reply = agent.send("verify_close", json!({}));
    assert_eq!(reply["status"], "done");
    assert_eq!(reply["changed"], json!(["code/"]));
}
