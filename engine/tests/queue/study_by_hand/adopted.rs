//! Tests a study that imports another engine's `workflow_queue.json` in which the main stage is already listed.

use muster_proto::api::Retry;
use muster_proto::study::{Stage, Start, Status};
use serde_json::json;

use super::agent::*;

fn adopt() -> Agent {
    let units = json!([
        {"id": "try", "type": "run", "stage": "pilot"},
        {"id": "look", "type": "result-analysis", "stage": "pilot", "blocked_by": "try"},
        {"id": "planner_scale_up", "type": "planning", "blocked_by": "look"},
        {"id": "big", "type": "run", "stage": "main", "blocked_by": "planner_scale_up"},
        {"id": "look_again", "type": "result-analysis", "stage": "main", "blocked_by": "big"},
    ]);
    let adopt = Some(json!({"max_cycles": 5, "units": units}).to_string());
    Agent::start(Start {
        adopt,
        trust_reports: true,
        ..Start::default()
    })
}

fn runs(agent: &mut Agent) -> Vec<String> {
    agent
        .study
        .view()
        .runs
        .into_iter()
        .map(|run| run.step)
        .collect()
}

#[test]
fn it_keeps_its_budget_and_has_one_main_stage_after_the_pilots_critics() {
    let mut agent = adopt();
    let view = agent.study.view();
    assert_eq!((view.max_cycles, view.summary.stage), (5, Stage::Pilot));
    agent.reach("result-analysis");
    agent.analyse("look", "");
    assert_eq!(agent.ready(), ["external_critic_after_look"]);
    agent.reach("blind-review");
    assert_eq!(runs(&mut agent), ["try", "big"]);
}

#[test]
fn its_main_stage_also_waits_while_the_pilot_is_blocked_or_revised() {
    let mut agent = adopt();
    assert_eq!(
        agent.conclude("- decision: blocked", "finish_ok"),
        "blocked"
    );
    assert!(agent.ready().is_empty());
    agent.study.retry_with(&Retry::default()).unwrap();
    assert_eq!(agent.ready(), ["planner_revise_from_results_c1"]);
    assert_eq!(
        agent.conclude("- decision: revise", "finish_ok"),
        "cycle_appended"
    );
    agent.reach("blind-review");
    assert_eq!(
        runs(&mut agent),
        ["try", "runner_rerun_c1", "runner_rerun_c2", "big"]
    );
}

#[test]
fn its_main_stage_is_skipped_if_the_study_ends_at_its_pilot() {
    let mut agent = adopt();
    agent.conclude(
        "- decision: stop\n- phase_2_skipped_reason: it is refuted",
        "finish_ok",
    );
    assert_eq!(agent.ready(), ["blind_review_after_look"]);
    let steps = agent.study.view().steps;
    assert_eq!(
        steps
            .iter()
            .filter(|step| step.status == Status::Skipped)
            .count(),
        3
    );
}
