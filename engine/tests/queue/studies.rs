//! A study that the pool carries out: both decision tables, the limits within a step, and the cheats.

use muster_engine::study;
use muster_proto::api::JobState;
use muster_proto::plan::{document, roles::Roles};
use muster_proto::role::Task::{self, *};
use muster_proto::study::{RunStatus, Stage, View};
use muster_proto::wire::Grant;
use serde_json::{Value, json};

use crate::lab::*;
use crate::sim::*;

/// One unit as it was played. An experiment's cell has no task.
#[derive(Clone)]
struct PlayedUnit {
    task: Option<Task>,
    stage: String,
    cycle: u32,
    model: String,
    prompt: String,
    given: Files,
    /// How many turns of this task came before.
    nth: usize,
}

struct Study {
    lab: TestPool,
    played: Vec<PlayedUnit>,
}

fn answer_if(unit: &PlayedUnit, task: Task, answer: Value) -> Option<Left> {
    (unit.task == Some(task)).then(|| Left::answer(answer))
}

impl Study {
    fn begin(max_cycles: u32) -> Study {
        let mut lab = TestPool::new(1);
        let (plan, first) = lab.store.start_study(max_cycles, now(0).wall);
        lab.sim
            .input(|queue| queue.begin(plan, Default::default(), first))
            .unwrap();
        Study {
            lab,
            played: Vec::new(),
        }
    }

    /// Every unit goes well unless `script` says otherwise.
    fn run(max_cycles: u32, script: impl FnMut(&PlayedUnit) -> Option<Left>) -> Study {
        Study::begin(max_cycles).play(script)
    }

    fn played_unit(&self, grant: &Grant, given: Files) -> PlayedUnit {
        let role = grant.spec.role.as_deref();
        let task = role.map(|it| it.task);
        let (stage, cycle, prompt) = role
            .map(|it| (it.stage.clone(), it.cycle, it.prompt.clone()))
            .unwrap_or_default();
        let model = role
            .and_then(|it| it.agent.model())
            .unwrap_or_default()
            .to_owned();
        PlayedUnit {
            task,
            stage,
            cycle,
            model,
            prompt,
            given,
            nth: self.played.iter().filter(|it| it.task == task).count(),
        }
    }

    fn play(mut self, mut script: impl FnMut(&PlayedUnit) -> Option<Left>) -> Study {
        loop {
            if self.lab.job().is_due() {
                self.lab
                    .steer(|job, storage, now| Ok(((), Some(study::advance(job, storage, now)?))))
                    .unwrap();
                continue;
            }
            let Some((grant, given)) = self.lab.next_unit() else {
                return self;
            };
            let unit = self.played_unit(&grant, given);
            self.lab.end(
                &grant,
                script(&unit).unwrap_or_else(|| Left::good(unit.task, &unit.stage, unit.nth)),
            );
            self.played.push(unit);
        }
    }

    fn retry(mut self) -> Study {
        self.lab
            .steer(|job, storage, now| Ok(((), Some(study::retry(job, storage, now, None)?))))
            .unwrap();
        self
    }

    fn view(&mut self) -> View {
        study::view(self.lab.sim.queue.job(J1).unwrap(), &mut self.lab.store).unwrap()
    }

    fn results(&mut self, kind: &str) -> Vec<String> {
        self.view()
            .steps
            .into_iter()
            .filter(|it| it.kind == kind)
            .filter_map(|it| it.result)
            .collect()
    }

    fn of(&self, task: Task) -> Vec<&PlayedUnit> {
        self.played
            .iter()
            .filter(|it| it.task == Some(task))
            .collect()
    }

    #[track_caller]
    fn assert_blocked(&mut self, words: &str) {
        let reason = self.view().summary.reason.unwrap_or_default();
        assert!(
            self.lab.job().state() == JobState::Blocked && reason.contains(words),
            "{reason}"
        );
    }
}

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
            study.lab.job().state()
        ),
        (Some(7.0), Some(1.0), JobState::Done)
    );
    assert!(study.lab.sim.replay() == *study.lab.sim.queue.state());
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
            "blind_review_appended",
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
            study.lab.job().state(),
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
                .then(Left::failure)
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
    assert_eq!(study.lab.job().state(), JobState::Done);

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
    let mut study = Study::run(3, |unit| unit.task.is_none().then(Left::failure));
    study.assert_blocked("still crashes");
    assert_eq!(study.of(Debug).len(), 3);
}

#[test]
fn a_failure_that_the_study_has_dealt_with_does_not_fail_its_job() {
    let study = Study::run(3, |unit| (unit.nth == 0).then(Left::failure));
    assert!(
        study.lab.job().state() == JobState::Done && study.lab.job().status().counts.failed > 5
    );
}

#[test]
fn code_that_changed_after_its_review_is_reviewed_again_before_it_runs() {
    let study = Study::run(1, |unit| {
        (unit.task.is_none() && unit.nth == 0).then(Left::failure)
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
        Some(Implement | Fix) => Some(Left::files(forged)),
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
    assert!(study.lab.sim.lines.iter().any(|line| {
        String::from_utf8_lossy(line).contains("dropped what the coder may not change: plan.md")
    }));
}

#[test]
fn a_claim_of_success_over_metrics_that_miss_stays_not_met() {
    // The second cell lacks the metric in the main run, and must not drop out of the mean.
    let mut study = Study::run(1, |unit| match (unit.task, unit.nth) {
        (None, 0) => Some(Left::metric("acc", 0.8)),
        (None, 3) => Some(Left::default()),
        (Some(Analyse), _) => Some(Left {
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
            Analyse => Some(Left::answer(
                json!({"key_findings": [written("finding")], "next_focus": [written("focus") + ". CANARY once again; CANARY a third", "weight_decay"], "stop_reason": written("reason"), "self_rating": 9}),
            )),
            Critique => Some(Left::answer(
                json!({"verdict": "needs_revision", "required_next_focus": [written("demand")]}),
            )),
            Revise | ScaleUp => Some(Left::files([
                ("files/plan.md", &format!("{PLAN}{told}")),
                ("memory/notes", &told),
            ])),
            Implement => Some(Left::files([(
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
    study.lab.store.faults.push("a file was altered".to_owned());
    study
        .play(|_| None)
        .assert_blocked("cannot close: a file was altered");
}
