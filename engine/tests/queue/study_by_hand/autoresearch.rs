//! What AutoResearch's agents and tools ask of the engine, and what changes under the stand-in script.

use muster_proto::Hash;
use muster_proto::study::Start;
use serde_json::{Value, json};

use super::agent::*;

fn record(agent: &mut Agent, unit: &str, report: &str) -> Value {
    let reply = agent.send(
        "record_review_report",
        json!({"unit": unit, "cycle": 0, "report": report}),
    );
    agent.write("review.md", report);
    reply
}

#[test]
fn a_recorded_review_is_bound_to_its_unit_its_text_and_its_code() {
    let mut agent = Agent::of_autoresearch();
    let unit = agent.reach("review");
    assert_refused(
        &record(&mut agent, &unit, &review(&unit, 1, "")),
        4,
        "review_report_invalid",
    );
    let clean = review(&unit, 0, "");
    assert_eq!(
        record(&mut agent, &unit, &clean.replace("count: 0", "count: 1"))["status"],
        "recorded"
    );
    assert_refused(&agent.complete(&unit), 4, "blockers_count=1");
    agent.write("review.md", &clean);
    assert_refused(&agent.complete(&unit), 4, "edited after it was recorded");
    record(&mut agent, &unit, &clean);
    agent.write_code("second");
    assert_refused(&agent.complete(&unit), 4, "code/ has changed");
    record(&mut agent, &unit, &clean);
    assert_eq!(agent.complete(&unit)["status"], "ok");
    assert!(agent.study.view().summary.self_reported);
}

#[test]
fn a_study_with_judges_takes_no_recorded_review() {
    let mut agent = Agent {
        is_autoresearch: true,
        ..Agent::start(Start::default())
    };
    agent.send("init", json!({"trust_reports": false}));
    let unit = agent.reach("review");
    assert_refused(
        &record(&mut agent, &unit, &review(&unit, 0, "")),
        5,
        "engine.py judge",
    );
}

#[test]
fn code_that_the_runner_has_mended_runs_after_the_review_that_the_refusal_names() {
    let mut agent = Agent::of_autoresearch();
    agent.reach("run");
    for code in ["second", "third"] {
        agent.write_code(code);
        let refusal = agent.run(RUN, "", 0);
        assert_refused(&refusal, 4, "engine.py record-review-report");
        assert_eq!(
            (&refusal["unit"], &refusal["cycle"]),
            (&json!(RUN), &json!(0))
        );
        record(&mut agent, RUN, &review(RUN, 0, ""));
        assert_eq!(agent.run(RUN, "", 0)["status"], "completed");
    }
}

#[test]
fn a_critics_receipt_binds_the_report_to_two_models_and_their_gravest_verdict() {
    let mut agent = Agent::of_autoresearch();
    let unit = agent.reach("critic");
    let report = format!(
        "- unit: {unit}\n- cycle: 0\n- verdict: needs_revision\n\n## B\n- verdict: finish_ok\n"
    );
    let mut record = |text: &str, second_model: &str, first_verdict: &str| {
        agent.write("critic.md", &report);
        let critics = json!([
            {"model_identity": "a", "status": "ok", "verdict": first_verdict},
            {"model_identity": second_model, "status": "ok", "verdict": "finish_ok"},
        ]);
        let receipt = json!({
            "unit": unit, "cycle": 0, "artifact_sha256": Hash::of(text.as_bytes()), "verdict": "needs_revision", "critics": critics
        });
        agent.send("record_critic_receipt", json!({"receipt": receipt}))
    };
    assert_refused(
        &record("another", "b", "needs_revision"),
        4,
        "artifact_sha256",
    );
    assert_refused(
        &record(&report, " A", "needs_revision"),
        4,
        "1 distinct model",
    );
    assert_refused(&record(&report, "b", "finish_ok"), 4, "the gravest");
    assert_eq!(record(&report, "b", "needs_revision")["status"], "ok");
    assert_eq!(
        agent.criticise(&unit, 0, "finish_ok")["outcome"],
        "critic_pending_artifact"
    );
    agent.write("critic.md", &report);
    agent.on("after_critic", &unit);
    let step = agent
        .study
        .view()
        .steps
        .into_iter()
        .find(|step| step.id == unit)
        .unwrap();
    assert_eq!(
        (
            step.verdicts[0].model.as_deref(),
            &step.verdicts[0].verdict[..]
        ),
        (Some("a and b"), "needs_revision")
    );
}

#[test]
fn a_unit_from_next_prompt_outlasts_its_lease_until_another_worker_takes_it() {
    let mut agent = Agent::of_autoresearch();
    agent.reach("agent");
    assert_eq!(
        agent.claim("other")["reason"],
        "all_ready_units_claimed_or_blocked"
    );
    agent.pass_hours(5);
    assert_eq!(agent.ready(), ["spawn_agents"]);
    assert_eq!(agent.complete("spawn_agents")["status"], "ok");

    agent.reach("planning");
    agent.pass_hours(5);
    assert_eq!(agent.claim("other")["ready_remaining"], 0);
    assert_refused(&agent.complete("plan_gate"), 3, "engine.py next-prompt");
    agent.pass_hours(1);
    assert_refused(
        &agent.send("heartbeat", json!({"unit": "plan_gate", "worker": "other"})),
        3,
        "run out",
    );
}

#[test]
fn the_runners_own_summary_is_taken_with_its_hash_and_no_other_file_is() {
    let mut agent = Agent::of_autoresearch();
    agent.reach("run");
    agent.run(RUN, "", 0);
    agent
        .project
        .artifacts
        .insert(format!("{RUN}/scores.csv"), Hash::of(b"planted"));
    assert_refused(&agent.complete(RUN), 4, "scores.csv");
    agent.project.artifacts = [(format!("{RUN}/summary.md"), Hash::of(b"it went well"))].into();
    assert_eq!(agent.complete(RUN)["status"], "ok");
    assert!(
        !agent
            .send("verify_close", json!({}))
            .to_string()
            .contains("summary.md")
    );
    agent.project.artifacts = [(format!("{RUN}/summary.md"), Hash::of(b"it went better"))].into();
    assert_refused(&agent.send("verify_close", json!({})), 1, "summary.md");
}

#[test]
fn a_reason_to_skip_the_main_stage_ends_the_pilot_only_if_the_critics_agree() {
    for (reason, verdict, outcome) in [
        ("it is a sanity check", "finish_ok", "blind_review_appended"),
        (
            "it is a sanity check",
            "needs_more_research",
            "main_appended",
        ),
        ("none (on to the main stage)", "finish_ok", "main_appended"),
    ] {
        let bullets = format!("- phase_2_skipped_reason: {reason}");
        assert_eq!(
            Agent::of_autoresearch().conclude(&bullets, verdict),
            outcome
        );
    }
}

#[test]
fn refusals_and_failed_runs_have_autoresearchs_names_and_exit_codes() {
    let mut agent = Agent::of_autoresearch();
    let skip = |unit| json!({"unit": unit, "status": "skipped"});
    let wrong_type = agent.on("after_critic", RUN);
    assert_eq!(wrong_type["muster_reason"], "wrong_unit_type");
    for (reply, exit, reason) in [
        (wrong_type, 5, "unit_type_mismatch"),
        (
            agent.on("after_result_analysis", "pilot_result_analysis"),
            5,
            "adjudication_unit_not_running",
        ),
        (agent.run(RUN, "", 0), 5, "run_unit_not_running"),
        (
            agent.send("init", json!({"trust_reports": false, "max_cycles": 9})),
            5,
            "max_cycles_would_change",
        ),
        (
            agent.send("skip_cycle", json!({"cycle": 1})),
            5,
            "adjudication_not_met",
        ),
        (
            agent.send("complete", skip("code_review")),
            6,
            "review_skip_requires_evidence",
        ),
        (
            agent.send("complete", skip(RUN)),
            6,
            "run_skip_requires_adjudication",
        ),
    ] {
        assert_eq!(
            (&reply["exit"], &reply["reason"]),
            (&json!(exit), &json!(reason))
        );
    }
    agent.reach("run");
    assert_refused(&agent.run(RUN, "", 42), 42, r#""status":"rejected""#);
}

#[test]
fn without_the_stand_in_the_answers_are_those_of_the_first_release() {
    let mut agent = Agent::trusted();
    assert_eq!(agent.on("after_critic", RUN)["reason"], "wrong_unit_type");
    agent.reach("agent");
    agent.pass_hours(3);
    assert_refused(&agent.complete("spawn_agents"), 3, "claim_lost");
    agent.reach("run");
    assert_refused(&agent.run(RUN, "", 42), 1, r#""status":"completed""#);
    agent.run(RUN, "", 0);
    agent
        .project
        .artifacts
        .insert(format!("{RUN}/summary.md"), Hash::ZERO);
    assert_refused(&agent.complete(RUN), 4, "summary.md");
    agent.project.artifacts.clear();
    let bullets = "- phase_2_skipped_reason: it is tiny\n- decision: blocked\n- decision: continue";
    assert_eq!(agent.conclude(bullets, "finish_ok"), "main_appended");
}
