//! Tests which reviews, analyses and runs count as a study's evidence.

use super::*;

#[test]
fn a_review_counts_only_if_it_is_fresh_clean_and_of_this_unit_and_only_that_code_runs() {
    let engine = Engine::init("--trust-reports");
    engine.review("code_review", "0", 0);
    engine.reach("review");
    let incomplete = |unit: &str, words: &str| {
        assert_has(
            &engine.refuses(
                &format!("complete --unit {unit}"),
                4,
                "completion_evidence_incomplete",
            ),
            words,
        )
    };
    incomplete("code_review", "stale");
    for (unit, cycle, blockers, words) in [
        ("other", "0", 0, "must name"),
        ("code_review", "1", 0, "must name"),
        ("code_review", "0", 2, "blockers_count"),
    ] {
        engine.review(unit, cycle, blockers);
        incomplete("code_review", words);
    }
    engine.refuses(
        "complete --unit code_review --status skipped",
        6,
        "required_unit_cannot_be_skipped",
    );
    engine.refuses(
        "complete --unit code_review --status failed",
        6,
        "required_unit_failure_is_retryable",
    );
    engine.0.write(
        "review.md",
        "---\nunit: code_review\ncycle: 0\nblockers_count: 0\nmodel: other\n---\n",
    );
    engine.ok("complete --unit code_review");

    engine.reach("run");
    engine.refuses(
        &format!("complete --unit {RUN} --status skipped"),
        6,
        "required_unit_cannot_be_skipped",
    );
    engine.0.write(
        &format!("results/run_receipts/{RUN}.json"),
        r#"{"exit_code": 0}"#,
    );
    incomplete(RUN, "an `execute-run`");
    engine.refuses(
        &format!("execute-run --unit {RUN} -- sh code/main.sh --stage=main"),
        4,
        "run_command_contract_invalid",
    );
    engine.0.write("code/more.sh", "");
    engine.refuses(
        &format!("execute-run --unit {RUN} -- sh code/main.sh"),
        4,
        "run_command_contract_invalid",
    );
    engine.review(RUN, "0", 0);
    assert_eq!(
        engine.exits(&format!("execute-run --unit {RUN} -- false"), 1)["exit_code"],
        1
    );
    incomplete(RUN, "exit code 0");
    let ran = engine.ok(&format!("execute-run --unit {RUN} -- sh code/main.sh 0.4"));
    let hashes = engine
        .0
        .read("workflow_events.jsonl")
        .lines()
        .map(|line| muster_proto::Hash::of(line.as_bytes()).to_string())
        .collect::<Vec<_>>();
    assert!(
        ran["status"] == "completed"
            && hashes
                .iter()
                .any(|hash| ran["execution_event_hash"] == *hash)
    );
    assert_has(&engine.0.read("results/run.log"), "METRIC acc=0.4");
    engine
        .0
        .write(&format!("results/run_artifacts/{RUN}/planted.txt"), "");
    incomplete(RUN, "planted.txt");

    engine.0.write("plan.md", PLAN.replace("0.5", "0.1"));
    assert_eq!(
        engine.ok(&format!(
            "execute-run --unit {RUN} --pool -- sh code/main.sh 0.3"
        ))["metrics"]["acc"],
        0.3
    );
    assert_eq!(
        engine
            .0
            .read(format!("results/run_artifacts/{RUN}/model.txt")),
        "made\n"
    );
    assert_eq!(
        engine.ok(&format!("complete --unit {RUN} --result success"))["result"],
        "not_met"
    );
    assert_eq!(engine.0.json("status last")["study"]["self_reported"], true);
}

#[test]
fn without_trust_only_the_judges_reports_count_and_their_verdict_stands() {
    let engine = Engine(Sandbox::new());
    cast(&engine.0);
    engine.0.write(
        "code_review.sh",
        "if grep -q bug code/main.sh; then echo '{\"blockers\": [\"a bug\"]}'; exit; fi",
    );
    engine.0.write("code/main.sh", "# bug");
    engine.ok("init --roles roles.yaml");
    engine.reach("review");
    engine.review("code_review", "0", 0);
    assert_has(
        &engine.refuses(
            "complete --unit code_review",
            4,
            "completion_evidence_incomplete",
        ),
        "judge --unit code_review",
    );
    engine.refuses("init --trust-reports", 5, "trust_changed");
    for _ in 0..2 {
        assert_eq!(
            engine.ok("judge --unit code_review")["blockers"],
            json!(["a bug"])
        );
    }
    assert_eq!(engine.0.marks("turns").len(), 1);
    engine.ok("release --unit code_review");
    engine.refuses("init --trust-reports", 5, "trust_changed");
    engine.reach("review");
    assert_has(
        &engine.refuses(
            "complete --unit code_review",
            4,
            "completion_evidence_incomplete",
        ),
        "a bug",
    );
    engine.0.write("code/main.sh", "true");
    assert_eq!(engine.ok("judge --unit code_review")["verdict"], "pass");
    engine.0.write("code/main.sh", "# bug again");
    assert_has(
        &engine.refuses(
            "complete --unit code_review",
            4,
            "completion_evidence_incomplete",
        ),
        "has changed since it was judged",
    );
    engine.0.write("code/main.sh", "true");
    engine.ok("complete --unit code_review");
    let analysis = engine.reach("result-analysis");
    engine.0.write("state.md", "- key_findings: fine");
    engine.ok(&format!("after-result-analysis --unit {analysis}"));
    engine.reach("critic");
    engine.0.write(
        "critic.md",
        format!("- unit: {CRITIC}\n- cycle: 0\n- verdict: finish_ok\n"),
    );
    assert_eq!(
        engine.ok(&format!("after-critic --unit {CRITIC}"))["status"],
        "pending"
    );
}

#[test]
fn what_follows_an_analysis_is_the_engines_to_decide_and_no_report_counts_twice() {
    let engine = Engine::init("--trust-reports --max-cycles 3");
    engine.refuses("init --max-cycles 9", 5, "max_cycles_changed");
    engine.refuses(
        "after-result-analysis --unit pilot_result_analysis",
        5,
        "unit_not_running",
    );
    engine.refuses("after-critic --unit plan_gate", 5, "wrong_unit_type");
    assert_has(
        &engine.refuses(
            "complete --unit pilot_result_analysis",
            6,
            "adjudication_required",
        ),
        "muster engine after-result-analysis",
    );
    assert_eq!(engine.analyse_and_criticise("revise", 0), "cycle_appended");
    engine.refuses("skip-cycle --cycle 1", 5, "skip_cycle_not_justified");
    engine.refuses(
        "complete --unit planner_revise_from_results_c1 --status skipped",
        6,
        "cycle_unit_cannot_be_skipped",
    );

    // Last cycle's reports: left in place, and then taken away and put back.
    let state = engine.0.read("state.md");
    let critic = engine.0.read("critic.md");
    engine.0.write("state.md", "");
    let unit = engine.reach("result-analysis");
    for text in ["", &state, &format!("{state}\n")] {
        engine.0.write("state.md", text);
        assert_has(
            &engine
                .ok(&format!("after-result-analysis --unit {unit}"))
                .to_string(),
            "stale",
        );
    }
    engine.0.write("state.md", "- key_findings: new");
    engine.ok(&format!("after-result-analysis --unit {unit}"));
    let unit = engine.reach("critic");
    engine.refuses(
        &format!("complete --unit {unit}"),
        6,
        "adjudication_required",
    );
    for text in [critic.clone(), critic + "\n"] {
        engine.0.write("critic.md", text);
        assert_eq!(
            engine.ok(&format!("after-critic --unit {unit}"))["status"],
            "pending"
        );
    }
    engine.0.write(
        "critic.md",
        format!("- unit: {unit}\n- cycle: 1\n- verdict: finish_ok\n"),
    );
    assert_eq!(
        engine.ok(&format!("after-critic --unit {unit}"))["outcome"],
        "main_appended"
    );

    assert_eq!(
        engine.analyse_and_criticise("stop", 1),
        "blind_review_appended"
    );
    assert_eq!(
        (engine.rate(9.0, 1), engine.rate(4.0, 2)),
        (json!("blind_review_retry"), json!("cycle_appended"))
    );
    assert_eq!(
        engine.ok("skip-cycle --cycle 2")["outcome"],
        "close_appended"
    );
    engine.reach("close");
    engine.0.write(
        ".claude/settings.json",
        r#"{"permissions": {"allow": ["Bash(*)"]}}"#,
    );
    assert_has(
        &engine.refuses(
            "complete --unit close_if_done",
            4,
            "completion_evidence_incomplete",
        ),
        "without Bash(*)",
    );
    engine.0.write(".claude/settings.json", "{}");
    engine.ok("complete --unit close_if_done");
    let study = engine.ok("verify-close")["study"].take();
    assert_eq!(
        (
            &study["accepted"],
            &study["rating"],
            &study["calibration_gap"]
        ),
        (&json!(false), &json!(4.0), &json!(5.0))
    );
}

#[test]
fn a_run_on_the_pool_that_is_not_of_the_reviewed_code_is_marked_and_shown_to_the_judges() {
    let engine = Engine::init("--roles roles.yaml");
    engine.reach("review");
    ["judge", "complete"]
        .iter()
        .for_each(|verb| drop(engine.ok(&format!("{verb} --unit code_review"))));
    engine.reach("run");
    for (command, is_marked) in [("sh code/main.sh 0.1", false), ("echo METRIC acc=99", true)] {
        engine.ok(&format!("execute-run --unit {RUN} --pool -- {command}"));
        assert_eq!(
            engine.0.json("status last")["study"]["self_reported"],
            is_marked
        );
    }
    assert!(
        !engine
            .0
            .read("workflow_events.jsonl")
            .contains("matched no file")
    );
    assert_has(
        &engine.0.read("results/summary.md"),
        "**the agent's own report** of the command `echo METRIC acc=99`, which is run 2",
    );
}
