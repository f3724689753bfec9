//! A study that a user's own agent drives: its leases, its runs, its reports and its budget.

mod adopted;
mod agent;
mod autoresearch;
mod gates;
mod telling;

use muster_proto::Hash;
use muster_proto::api::{JobState, Retry};
use muster_proto::study::{Budget, Start};
use serde_json::json;

use crate::test_pool::PLAN;
use agent::*;

#[test]
fn the_third_lease_that_runs_out_blocks_its_unit_until_a_retry() {
    let mut agent = Agent::trusted();
    for _ in 0..2 {
        for worker in ["a", "b", "c"] {
            assert_eq!(agent.claim(worker)["status"], "claimed");
            agent.pass_hours(1);
        }
        assert_eq!(agent.claim("d")["reason"], "study_blocked");
        agent
            .study
            .assert_blocked("spawn_agents: its lease has run out 3 times");
        agent.study.retry_with(&Retry::default()).unwrap();
    }
}

#[test]
fn a_criterion_that_cannot_be_read_is_not_met_until_the_plan_is_mended() {
    let mut agent = Agent::trusted();
    let plan = |second: &str| {
        format!(
            "---\nsuccess_criteria:\n- {{metric: acc, threshold: '> 0.7'}}\n- {{metric: acc, threshold: '{second}'}}\n---\n"
        )
    };
    agent.write_plan(&plan("near the baseline"));
    agent.reach("run");
    let reply = agent.run(RUN, "", 0);
    assert_eq!(reply["result"], "not_met");
    assert!(
        reply["unreadable_criteria"]
            .to_string()
            .contains("near the baseline")
    );
    let summary = agent.study.file("results/summary.md");
    assert!(summary.contains("| acc > 0.7 | 0.95 | yes |") && summary.contains("Not checked"));
    agent.write_plan(&plan("<= 1"));
    assert_eq!(agent.run(RUN, "", 0)["result"], "completed");
    assert!(
        agent.study.has_recorded(
            "the success criteria are changed, from acc > 0.7 to acc > 0.7; acc <= 1"
        )
    );
}

#[test]
fn a_plan_that_is_lowered_before_its_first_run_is_noticed() {
    let mut agent = Agent::trusted();
    agent.reach("coding");
    agent.write_plan(&PLAN.replace("0.9", "0.3"));
    agent.reach("result-analysis");
    assert!(
        agent
            .study
            .file("results/summary.md")
            .contains("| acc >= 0.3 | acc >= 0.9 |")
    );
}

#[test]
fn a_criterions_metric_is_read_from_a_plain_line_or_from_json() {
    let mut agent = Agent::trusted();
    agent.reach("run");
    for (output, expected) in [
        ("acc: 0.1\r\n  acc : 0.91\r\nval_acc: 0.2\n", json!(0.91)),
        ("done\n{\n \"loss\": NaN,\n \"acc\": 0.92\n}\n", json!(0.92)),
        ("the acc: 0.99\nacc: 99%\n", json!(null)),
    ] {
        agent.output = output;
        let reply = agent.run(RUN, "", 0);
        assert_eq!(reply["metrics"]["acc"], expected);
        assert_eq!(reply["result"] == "completed", !expected.is_null());
    }
}

#[test]
fn what_a_review_lists_counts_whatever_its_front_matter_says() {
    let mut agent = Agent::trusted();
    let unit = agent.reach("review");
    for fault in [
        "- [B1] <severity:high> The test set leaks.",
        "* **[B2]** The seed is ignored.",
        "Blockers:\r1. [B3] The baseline is not tuned.",
        "\x1b[31m-\u{a0}[C3]\u{a0}Two seeds | status:\u{a0}violated\x1b[0m",
        "- [C1] One GPU | status: violated | evidence: main.py:3 | blocker: none",
        "- [C2] No network | Status: NOT_VERIFIED | evidence: none",
    ] {
        agent.write("review.md", review(&unit, 0, fault));
        assert_refused(&agent.complete(&unit), 4, "it lists");
    }
    let clean = "- [W1] It is slow.\n- [C1] Never violated | status: satisfied | evidence: main.py:3 | blocker: none";
    agent.write(
        "review.md",
        review(&unit, 0, clean).replace("model: m", "model: m\nsummary: In short: fine"),
    );
    assert_eq!(agent.complete(&unit)["status"], "ok");
}

#[test]
fn iteration_is_a_stage_only_from_the_second_cycle_on() {
    let mut agent = Agent::trusted();
    agent.reach("run");
    assert_refused(
        &agent.run(RUN, "--stage iteration", 0),
        4,
        "use --stage pilot",
    );
    agent.conclude("", "finish_ok");
    assert_eq!(agent.conclude("", "needs_revision"), "cycle_appended");
    let unit = agent.reach("run");
    assert_eq!(
        agent.run(&unit, "--stage iteration", 0)["result"],
        "completed"
    );
}

#[test]
fn reports_may_say_nothing_in_several_ways_and_use_other_names() {
    let mut agent = Agent::trusted();
    agent.conclude("", "approve");
    assert_eq!(
        agent.conclude("- next_focus: N/A; none (all is done)", "finish_ok"),
        "blind_review_appended"
    );
    let unit = agent.reach("blind-review");
    assert_eq!(
        agent.on("after_blind_review", &unit)["outcome"],
        "blind_review_pending_artifact"
    );
    agent.write(
        "blind_review.md",
        "- **Reviewer Count**: 2\n- **Average Rating**: 7.8/10\n",
    );
    assert_eq!(
        agent.on("after_blind_review", &unit)["study"]["rating"],
        7.8
    );
}

#[test]
fn a_study_does_not_close_with_another_summary_than_its_own() {
    let mut agent = Agent::trusted();
    agent.conclude(
        "- decision: stop\n- phase_2_skipped_reason: it is tiny",
        "finish_ok",
    );
    let unit = agent.reach("blind-review");
    agent.write("blind_review.md", "- n_reviews: 2\n- avg_rating: 6");
    agent.on("after_blind_review", &unit);
    let close = agent.reach("close");
    let receipt = agent.study.view().runs[0].receipt.unwrap();
    agent
        .project
        .copies
        .insert(format!("results/run_receipts/{RUN}.json"), receipt);
    let honest = agent.study.file("results/summary.md");
    for (summary, exit) in [(honest.replace("0.95", "0.99"), 4), (honest, 0)] {
        agent.project.copies.insert(
            "results/summary.md".to_owned(),
            Hash::of(summary.as_bytes()),
        );
        assert_eq!(agent.complete(&close)["exit"], exit);
    }
    assert!(
        agent
            .study
            .file("report.md")
            .contains(&format!("self-reported, `{receipt:.12}`"))
    );
}

#[test]
fn past_its_budget_an_agent_may_finish_its_unit_and_gets_no_other_until_a_person_raises_it() {
    let tokens = |limit| Budget {
        tokens: Some(limit),
        cost: None,
    };
    let mut agent = Agent::start(Start {
        trust_reports: true,
        budget: tokens(1_000),
        ..Start::default()
    });
    assert!(
        agent.send("next_prompt", json!({}))["prompt"]
            .to_string()
            .contains("record-spending")
    );
    for is_over in [false, true] {
        let reply = agent.send("record_spending", json!({"spent": {"tokens": 600}}));
        assert_eq!(reply["over_budget"], is_over);
    }
    assert_eq!(agent.complete("spawn_agents")["status"], "ok");
    agent.send(
        "init",
        json!({"trust_reports": true, "budget": tokens(5_000)}),
    );
    assert_refused(
        &agent.send("next_prompt", json!({})),
        1,
        "it has spent 1200 tokens",
    );
    assert_eq!(agent.study.pool.job().state(), JobState::Blocked);
    agent
        .study
        .retry_with(&Retry {
            budget: tokens(5_000),
            ..Retry::default()
        })
        .unwrap();
    assert_eq!(agent.ready(), ["plan_gate"]);
}
