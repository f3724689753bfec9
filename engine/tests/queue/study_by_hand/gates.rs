//! The plan, code and run gates of `muster engine init --gates`.

use muster_proto::study::Start;
use serde_json::{Value, json};

use super::agent::*;
use crate::test_pool::PLAN;

fn gate(decision: &str) -> Value {
    json!({"decision": decision, "required_changes": ["add a baseline"]})
}

fn judged_agent() -> Agent {
    let mut agent = Agent::start(Start {
        gates: true,
        ..Start::default()
    });
    agent.reach("planning");
    agent
}

#[test]
fn a_plan_passes_only_as_its_gate_has_approved_it() {
    let mut agent = Agent::start(Start {
        gates: true,
        ..Start::default()
    });
    agent.project.plan = None;
    agent.reach("planning");
    assert_refused(&agent.complete("plan_gate"), 4, "a plan.md");
    agent.write_plan("No front matter.");
    assert_refused(
        &agent.on("judge", "plan_gate"),
        4,
        "a plan that can be read",
    );
    let skipped = agent.send(
        "complete",
        json!({"unit": "plan_gate", "status": "skipped"}),
    );
    assert_refused(&skipped, 6, "required_unit_cannot_be_skipped");

    agent.write_plan(PLAN);
    assert_refused(&agent.complete("plan_gate"), 4, "muster engine judge");
    // The second answer is never asked for, since the plan is the same.
    for decision in ["revise", "approve"] {
        assert_eq!(
            agent.judge("plan_gate", &gate(decision))["verdict"],
            "revise"
        );
    }
    assert_refused(&agent.complete("plan_gate"), 4, "add a baseline");
    let better = format!("{PLAN}With a baseline.");
    agent.write_plan(&better);
    assert_eq!(
        agent.judge("plan_gate", &gate("approve"))["verdict"],
        "approve"
    );
    agent.write_plan(PLAN);
    assert_eq!(agent.complete("plan_gate")["exit"], 4);
    agent.write_plan(&better);
    assert_eq!(agent.complete("plan_gate")["status"], "ok");
}

#[test]
fn a_gate_blocks_the_study_when_the_pools_would() {
    let mut agent = judged_agent();
    for round in 0..3 {
        agent.write_plan(&format!("{PLAN}{round}"));
        assert_eq!(
            agent.judge("plan_gate", &gate("revise"))["blocked"],
            round == 2
        );
    }
    agent
        .study
        .assert_blocked("its gate has sent it back 2 times, and says revise again: add a baseline");
    let mut agent = judged_agent();
    agent.judge("plan_gate", &gate("abandon"));
    agent.study.assert_blocked("abandon");
}

#[test]
fn the_code_and_each_run_need_their_own_approval_and_the_plan_stays_as_approved() {
    let mut agent = judged_agent();
    agent.judge("plan_gate", &gate("approve"));
    agent.reach("coding");
    agent.write_plan(&PLAN.replace("0.9", "0.1"));
    agent.judge("code_gate", &gate("approve"));
    agent.write_code("second");
    assert_refused(&agent.complete("code_gate"), 4, "the approval of its gate");
    agent.judge("code_gate", &gate("approve"));
    let review = agent.reach("review");
    agent.judge(&review, &json!({"blockers": []}));
    agent.reach("run");

    agent.output = "acc: 0.5";
    for (decision, exit) in [("rerun", 4), ("approve", 0)] {
        assert_eq!(agent.run(RUN, "", 0)["result"], "not_met");
        assert_refused(&agent.complete(RUN), 4, "the approval of its gate");
        assert_eq!(agent.judge(RUN, &gate(decision))["verdict"], decision);
        assert_eq!(agent.complete(RUN)["exit"], exit);
    }
}

#[test]
fn with_trust_an_approval_in_gate_md_counts_once_and_is_marked() {
    let mut agent = Agent::start(Start {
        gates: true,
        trust_reports: true,
        ..Start::default()
    });
    agent.reach("planning");
    for (decision, exit) in [("revise", 4), ("approve", 0)] {
        agent.write(
            "gate.md",
            format!("- unit: plan_gate\n- cycle: 0\n- decision: {decision}\n- model: m\n"),
        );
        assert_eq!(agent.complete("plan_gate")["exit"], exit);
    }
    assert!(agent.study.view().summary.self_reported);
    agent.reach("coding");
    assert_refused(&agent.complete("code_gate"), 4, "stale");
}
