//! A study that the pool carries out: which steps follow which, and the limits within a step.

use muster_proto::api::JobState;
use muster_proto::role::Task::*;
use muster_proto::study::Stage;
use serde_json::json;

use crate::played_study::*;
use crate::test_pool::*;

#[test]
fn a_study_that_goes_well_takes_the_named_steps_and_replays_to_the_same_state() {
    let mut study = Study::run(3, |_| None);
    let view = study.view();
    let steps = view
        .steps
        .iter()
        .map(|it| &it.id[..])
        .collect::<Vec<_>>()
        .join(" ");
    assert_eq!(
        steps,
        "plan_gate code_gate code_review run_pilot_experiment pilot_result_analysis external_critic_after_pilot_result_analysis \
         planner_scale_up code_main_experiment review_main_experiment run_main_experiment main_result_analysis \
         external_critic_after_main_result_analysis blind_review_after_main_result_analysis close_if_done"
    );
    let summary = view.summary;
    assert!(summary.closed && summary.accepted && !summary.self_reported);
    assert_eq!(
        (
            summary.rating,
            summary.calibration_gap,
            study.pool.job().state()
        ),
        (Some(7.0), Some(1.0), JobState::Done)
    );
    assert!(study.pool.sim.replay() == *study.pool.sim.queue.state());
}

#[test]
fn every_row_of_the_table_after_the_critic() {
    let skip = |reason| json!({"decision": "stop", "phase_2_skipped_reason": reason});
    let ok = json!({"verdict": "finish_ok", "required_next_focus": ["x"]});
    let more = json!({"verdict": "needs_more_research", "required_next_focus": ["x"]});
    let rows = [
        ("pilot", 3, json!({"decision": "blocked"}), &ok, "blocked"),
        (
            "main",
            3,
            json!({"decision": "blocked", "next_focus": ["y"]}),
            &ok,
            "blocked",
        ),
        (
            "pilot",
            3,
            json!({"decision": "continue"}),
            &more,
            "main_appended",
        ),
        (
            "pilot",
            2,
            json!({"decision": "revise"}),
            &ok,
            "cycle_appended",
        ),
        ("pilot", 1, json!({"decision": "revise"}), &ok, "blocked"),
        (
            "pilot",
            3,
            skip("it is refuted"),
            &ok,
            "blind_review_appended",
        ),
        ("pilot", 3, skip("it is refuted"), &more, "blocked"),
        ("pilot", 3, skip("none"), &ok, "blocked"),
        (
            "main",
            3,
            json!({"decision": "stop", "next_focus": ["y"]}),
            &ok,
            "blind_review_appended",
        ),
        (
            "main",
            2,
            json!({"decision": "continue", "next_focus": ["y"]}),
            &ok,
            "cycle_appended",
        ),
        (
            "main",
            2,
            json!({"decision": "stop"}),
            &more,
            "cycle_appended",
        ),
        (
            "main",
            3,
            json!({"decision": "continue"}),
            &ok,
            "blind_review_appended",
        ),
        (
            "main",
            3,
            json!({"decision": "stop"}),
            &json!({"verdict": "needs_revision"}),
            "cycle_appended",
        ),
        (
            "main",
            1,
            json!({"decision": "continue", "next_focus": ["y"]}),
            &more,
            "blind_review_appended",
        ),
    ];
    for (stage, cycles, analysis, critique, outcome) in rows {
        let script = |unit: &PlayedUnit| {
            answer_if(unit, Analyse, analysis.clone())
                .or(answer_if(unit, Critique, critique.clone()))
                .filter(|_| unit.stage == stage && unit.cycle == 0)
        };
        let mut study = Study::run(cycles, script);
        let result = &study.results("critic")[usize::from(stage == "main")];
        assert!(
            result.ends_with(&format!("so {outcome}")),
            "{stage} {analysis} {critique}: {result}"
        );
        assert_eq!(
            study.pool.job().state(),
            if outcome == "blocked" {
                JobState::Blocked
            } else {
                JobState::Done
            }
        );
        if outcome == "main_appended" {
            assert!(study.of(ScaleUp)[0].prompt.contains("address\n\n- x"));
        }
        if outcome == "cycle_appended" {
            let first = study
                .view()
                .steps
                .into_iter()
                .find(|it| it.cycle == 1)
                .unwrap();
            assert_eq!(
                (&first.id[..], first.stage == Stage::Pilot),
                ("planner_revise_from_results_c1", stage == "pilot")
            );
        }
    }
}

#[test]
fn the_gravest_critic_decides() {
    for (a, b, verdict) in [
        ("finish_ok", "needs_more_research", "needs_more_research"),
        ("needs_more_research", "needs_revision", "needs_revision"),
    ] {
        let mut study = Study::run(1, |unit| {
            answer_if(
                unit,
                Critique,
                json!({"verdict": if unit.model == "a" { a } else { b }}),
            )
        });
        assert!(study.results("critic")[0].starts_with(verdict));
    }
}

#[test]
fn every_row_of_the_table_after_the_blind_review() {
    let silent = |times: usize| {
        move |unit: &PlayedUnit| {
            (unit.task == Some(BlindReview) && unit.model == "b" && unit.nth <= times)
                .then(UnitOutput::failure)
        }
    };
    assert_eq!(Study::run(3, silent(1)).view().summary.rating, Some(7.0));
    let mut study = Study::run(3, silent(9));
    let summary = study.view().summary;
    assert_eq!(
        (
            summary.closed,
            summary.accepted,
            summary.rating,
            summary.reason.as_deref()
        ),
        (true, false, None, Some("blind_review_unavailable"))
    );
    assert_eq!(study.pool.job().state(), JobState::Done);

    let low = |unit: &PlayedUnit| {
        answer_if(
            unit,
            BlindReview,
            json!({"rating": if unit.model == "a" { 5 } else { 5 + unit.cycle as i32 - 1 }, "weaknesses": [format!("first of {}", unit.model), format!("second of {}", unit.model)]}),
        )
    };
    let mut study = Study::run(3, low);
    assert_eq!(
        study.results("blind-review"),
        ["rated 4.5, so cycle_appended", "rated 5"]
    );
    assert!(
        study.of(Revise)[0]
            .prompt
            .ends_with("- first of b\n- first of a\n- second of b\n")
    );
    assert!(study.view().summary.closed && !study.view().summary.accepted);
    assert_eq!(Study::run(1, low).results("blind-review"), ["rated 4.5"]);
    assert!(
        Study::run(3, |unit| answer_if(
            unit,
            BlindReview,
            json!({"rating": 5.5})
        ))
        .view()
        .summary
        .accepted
    );
}

#[test]
fn each_loop_within_a_step_ends_in_a_block_and_retry_grants_another_round() {
    let changes = |decision| json!({"decision": decision, "required_changes": ["do better"]});
    let violated = json!({"blockers": [], "constraints": [{"text": "no test data", "status": "not_verified"}]});
    for (judge, answer, editor, rounds, words) in [
        (
            PlanGate,
            changes("revise"),
            Some(Revise),
            2,
            "sent it back 2 times",
        ),
        (
            CodeGate,
            changes("revise"),
            Some(Fix),
            2,
            "sent it back 2 times",
        ),
        (RunGate, changes("rerun"), None, 6, "sent it back 2 times"),
        (PlanGate, changes("abandon"), Some(Revise), 0, "abandon"),
        (
            CodeReview,
            violated,
            Some(Fix),
            2,
            "not_verified: no test data",
        ),
        (
            CodeReview,
            json!({"blockers": []}),
            Some(CodeReview),
            2,
            "failed twice",
        ),
    ] {
        let mut study = Study::run(3, |unit| answer_if(unit, judge, answer.clone()));
        study.assert_blocked(words);
        assert_eq!(
            study.played.iter().filter(|it| it.task == editor).count(),
            rounds,
            "{answer}"
        );
        assert!(study.retry().play(|_| None).view().summary.accepted);
    }
    let mut study = Study::run(3, |unit| unit.task.is_none().then(UnitOutput::failure));
    study.assert_blocked("still crashes");
    assert_eq!(study.of(Debug).len(), 3);
}

#[test]
fn a_failure_that_the_study_has_dealt_with_does_not_fail_its_job() {
    let study = Study::run(3, |unit| (unit.nth == 0).then(UnitOutput::failure));
    assert!(
        study.pool.job().state() == JobState::Done && study.pool.job().status().counts.failed > 5
    );
}
