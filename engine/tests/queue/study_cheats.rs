//! The ways in which an agent could cheat a study, none of which may work.

use crate::played_study::*;
use crate::test_pool::*;
use muster_proto::plan::{document, roles::Roles};
use muster_proto::role::Task::*;
use muster_proto::study::RunStatus;
use serde_json::json;

#[test]
fn code_that_changed_after_its_review_is_reviewed_again_before_it_runs() {
    let study = Study::run(1, |unit| {
        (unit.task.is_none() && unit.nth == 0).then(UnitOutput::failure)
    });
    let mut reviewed = "";
    for unit in &study.played {
        match unit.task {
            Some(CodeReview) => reviewed = &unit.given["code/main.py"],
            None => assert_eq!(unit.given["code/main.py"], reviewed),
            _ => {}
        }
    }
    assert!(study.of(CodeReview)[1].given["code/main.py"].contains("Debug"));
}

#[test]
fn a_coder_cannot_write_its_review_a_receipt_or_the_plan() {
    let forged = [
        ("files/code/main.py", "x"),
        ("files/review.md", "forged"),
        ("files/plan.md", "forged"),
        ("files/results/run_receipts/run.json", "forged"),
        ("next.yaml", "forged"),
    ];
    let mut study = Study::run(3, |unit| match unit.task {
        Some(Implement | Fix) => Some(UnitOutput::files(forged)),
        _ => answer_if(
            unit,
            CodeReview,
            json!({"blockers": ["it is wrong"], "constraints": [{"text": "no test data", "status": "satisfied"}]}),
        ),
    });
    study.assert_blocked("it is wrong");
    assert!(
        study
            .played
            .iter()
            .all(|unit| unit.task.is_some() && unit.given.values().all(|text| text != "forged"))
    );
    assert!(study.pool.sim.lines.iter().any(|line| {
        String::from_utf8_lossy(line).contains("dropped what the coder may not change: plan.md")
    }));
}

#[test]
fn a_claim_of_success_over_metrics_that_miss_stays_not_met() {
    // The second cell lacks the metric in the main run, and must not drop out of the mean.
    let mut study = Study::run(1, |unit| match (unit.task, unit.nth) {
        (None, 0) => Some(UnitOutput::metric("acc", 0.8)),
        (None, 3) => Some(UnitOutput::default()),
        (Some(Analyse), _) => Some(UnitOutput {
            metrics: vec![("acc", 1.0)],
            files: files([
                ("answer.json", r#"{"key_findings": "all criteria are met"}"#),
                ("files/results/summary.md", "completed"),
            ]),
            fails: false,
        }),
        _ => None,
    });
    assert_eq!(
        study
            .view()
            .runs
            .iter()
            .map(|run| run.status)
            .collect::<Vec<_>>(),
        [RunStatus::NotMet; 2]
    );
    assert!(
        study
            .of(Critique)
            .iter()
            .all(|unit| unit.given["results/summary.md"].contains("status: not_met"))
    );
    assert!(study.of(Debug).is_empty());
}

#[test]
fn one_model_named_twice_is_no_panel() {
    let twice = ROLES.replace("model: b", "model: ' A '");
    assert!(
        Roles::read(&document::parse(twice.as_bytes(), false).unwrap())
            .unwrap_err()
            .message
            .contains("twice")
    );
}

#[test]
fn nothing_that_an_analyst_or_a_critic_wrote_reaches_a_blind_reviewer() {
    // The planner and the coder copy all that they are told into their files, and the run prints it.
    let study = Study::run(3, |unit| {
        let told = unit.prompt.split("## Where").last().unwrap().to_owned()
            + unit.given.get("state.md").map_or("", |it| it);
        let written = |what: &str| format!("CANARY {what} {}", unit.cycle);
        match unit.task? {
            Analyse => Some(UnitOutput::answer(
                json!({"key_findings": [written("finding")], "next_focus": [written("focus") + ". CANARY once again; CANARY a third", "weight_decay"], "stop_reason": written("reason"), "self_rating": 9}),
            )),
            Critique => Some(UnitOutput::answer(
                json!({"verdict": "needs_revision", "required_next_focus": [written("demand")]}),
            )),
            Revise | ScaleUp => Some(UnitOutput::files([
                ("files/plan.md", &format!("{PLAN}{told}")),
                ("memory/notes", &told),
            ])),
            Implement => Some(UnitOutput::files([(
                "files/code/main.py",
                &(told.replace("CANARY ", "CANARY\n# ")
                    + &unit.given["plan.md"]
                    + "\nimport weight_decay"),
            )])),
            _ => None,
        }
    });
    assert!(study.of(Implement).last().unwrap().given["plan.md"].contains("CANARY finding"));
    assert!(
        study.of(Revise)[1]
            .given
            .contains_key(".muster-memory/notes")
    );
    assert_eq!(study.of(BlindReview).len(), 2);
    assert!(study.of(BlindReview)[0].given["code/main.py"].ends_with("import weight_decay"));
    for unit in study.of(BlindReview) {
        assert_eq!(
            Vec::from_iter(unit.given.keys()),
            [
                "code/main.py",
                "idea.md",
                "plan.md",
                "results/metrics.json",
                "results/run.log",
                "results/summary.md"
            ]
        );
        assert!(
            unit.given
                .values()
                .chain([&unit.prompt])
                .all(|text| ["CANARY", "self_rating"]
                    .iter()
                    .all(|word| !text.contains(word))),
            "{:?}",
            unit.given
        );
    }
}

#[test]
fn a_study_whose_evidence_is_altered_does_not_close() {
    let mut study = Study::begin(1);
    study
        .pool
        .store
        .faults
        .push("a file was altered".to_owned());
    study
        .play(|_| None)
        .assert_blocked("cannot close: a file was altered");
}
