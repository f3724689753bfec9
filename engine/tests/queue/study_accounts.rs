//! Tests that a study reports its changed criteria and its critics' objections, keeps to its budget, and writes its
//! final report.

use muster_engine::JobStorage;
use muster_engine::study;
use muster_proto::api::{JobState, Retry};
use muster_proto::files::to_json;
use muster_proto::plan::{document, marionette, roles::Roles};
use muster_proto::role::Task::*;
use muster_proto::role::{COST_METRIC, TOKENS_METRIC};
use muster_proto::study::{Budget, Spending};
use serde_json::{Value, json};

use crate::played_study::*;
use crate::test_pool::*;

/// Plays a planner who asks for `main` in the main stage.
fn planner(main: &'static str) -> impl Fn(&PlayedUnit) -> Option<UnitOutput> {
    move |unit| {
        let plan = format!("---\nhypothesis: h\nsuccess_criteria: [{main}]\n---\nMeasure it.");
        (unit.task == Some(ScaleUp)).then(|| UnitOutput::files([("files/plan.md", &plan)]))
    }
}

fn limit_to(budget: Budget) -> Retry {
    Retry {
        budget,
        ..Retry::default()
    }
}

#[test]
fn a_lowered_criterion_is_shown_to_every_later_judge_and_in_the_report() {
    let mut study = Study::run(1, planner("{metric: acc, op: '>=', threshold: 0.25}"));
    assert!(study.has_recorded("the success criteria are lowered, from acc >= 0.9 to acc >= 0.25"));
    assert!(study.of(PlanGate)[1].prompt.contains("acc >= 0.9"));
    for task in [RunGate, Critique, BlindReview] {
        let summary = &study.of(task).last().unwrap().given["results/summary.md"];
        assert!(
            summary.contains("| 2 | main | 1 run | acc >= 0.25 | acc >= 0.9 |"),
            "{summary}"
        );
    }
    assert!(study.view().summary.criteria_lowered);
    assert!(
        study
            .file("report.md")
            .contains("| acc >= 0.9 | 0.95 | 0.95 to 0.95 | yes |")
    );
}

#[test]
fn only_a_criterion_that_asks_for_less_counts_as_lowered() {
    for (main, versions, is_lowered) in [
        ("{metric: acc, threshold: '>= 0.9'}", 1, false),
        ("{metric: acc, threshold: '> 0.9'}", 2, false),
        ("{metric: acc, threshold: '>= 0.92 and < 1'}", 2, false),
        ("{metric: acc, threshold: '<= 0.99'}", 2, true),
        ("{metric: other, threshold: '>= 0.99'}", 2, true),
    ] {
        let view = Study::run(1, planner(main)).view();
        assert_eq!(
            (view.criteria.len(), view.summary.criteria_lowered),
            (versions, is_lowered),
            "{main}"
        );
    }
}

#[test]
fn a_study_whose_critics_object_to_the_end_is_revised_and_then_not_accepted() {
    let mut study = Study::run(2, |unit| {
        answer_if(unit, Critique, json!({"verdict": "needs_more_research"}))
            .filter(|_| unit.stage == "main" && unit.model == "b")
    });
    assert!(
        study.of(Revise)[0]
            .prompt
            .contains("The critics are not satisfied")
    );
    let summary = study.view().summary;
    assert_eq!((summary.cycle, summary.rating), (1, Some(7.0)));
    assert!(summary.closed && summary.open_objections && !summary.accepted);
    assert!(
        study
            .file("report.md")
            .contains("The last critics said `needs_more_research`, and no cycle answered them.")
    );
}

#[test]
fn the_next_cycle_is_asked_for_the_critics_demands_and_then_for_the_analysts_focus() {
    let mut study = Study::run(2, |unit| {
        let critique = json!({"verdict": "needs_revision", "required_next_focus": [format!("demand of {}", unit.model)]});
        answer_if(
            unit,
            Analyse,
            json!({"decision": "continue", "next_focus": ["more seeds"]}),
        )
        .or(answer_if(unit, Critique, critique))
        .filter(|_| unit.stage == "main" && unit.cycle == 0)
    });
    assert!(
        study.of(Revise)[0]
            .prompt
            .ends_with("- demand of a\n- demand of b\n- more seeds\n")
    );
    assert!(study.view().summary.accepted);
}

#[test]
fn the_report_gives_each_mean_with_its_interval_and_each_value_with_its_receipt() {
    let mut study = Study::run(1, |unit| {
        let accuracy = if unit.nth % 2 == 0 { 0.80 } else { 0.82 };
        unit.task
            .is_none()
            .then(|| UnitOutput::metric("acc", accuracy))
    });
    let report = study.file("report.md");
    // With one degree of freedom t is 12.7062, and the standard error is 0.01.
    assert!(
        report.contains("| acc | 0.81 | 0.682938 to 0.937062 | >= 0.9 | no |"),
        "{report}"
    );
    for words in [
        "> an idea",
        "The hypothesis: h",
        "did not meet its success criteria",
        "| critic | b | finish_ok |",
    ] {
        assert!(report.contains(words), "{words} in {report}");
    }
    let traced: Vec<Vec<&str>> = report
        .lines()
        .filter(|line| line.contains("| event "))
        .map(|line| line.split(" | ").collect())
        .collect();
    assert_eq!(traced.len(), 4);
    for row in traced {
        let event = row[3]
            .trim_matches(|it: char| !it.is_ascii_digit())
            .parse()
            .unwrap();
        assert_eq!(
            study.pool.store.receipts[&event].metrics["acc"]
                .0
                .to_string(),
            row[1]
        );
    }
    assert!(report.contains("![acc in each run](results/figures/figure-1.svg)"));
    let figure = study.file("results/figures/figure-1.svg");
    // Two runs have two cells and a mean each, and the legend has one of both.
    assert_eq!(figure.matches("<circle").count(), 8);
}

#[test]
fn a_study_closes_with_a_report_whatever_its_numbers_are() {
    for value in [0.0, -3e-9, 1e308, f64::NAN, f64::INFINITY] {
        let mut study = Study::run(1, |unit| {
            unit.task
                .is_none()
                .then(|| UnitOutput::metric("acc", value))
        });
        for file in study.view().files {
            if file.path.as_str().ends_with(".svg") {
                let figure = study.file(file.path.as_str());
                assert!(
                    !figure.contains("NaN") && !figure.contains("inf"),
                    "{figure}"
                );
            }
        }
        assert!(study.file("report.md").contains("## Receipts"));
    }
}

#[test]
fn a_study_stops_at_its_budget_and_goes_on_where_it_was_once_that_is_raised() {
    // The first planner fails. Every unit reports the same, but an experiment's metrics are no spending.
    let script = |unit: &PlayedUnit| {
        let mut output = UnitOutput::good(unit.task, &unit.stage, unit.nth);
        output.fails = unit.task == Some(Draft) && unit.nth == 0;
        output
            .metrics
            .extend([(TOKENS_METRIC, 100.0), (COST_METRIC, 0.25)]);
        Some(output)
    };
    let mut study = Study::begin(1);
    study
        .retry_with(&limit_to(Budget {
            tokens: Some(350),
            cost: None,
        }))
        .unwrap();
    let mut study = study.play(script);
    study.assert_blocked("it has spent 400 tokens and a cost of 1, and its budget is 350 tokens");
    assert!(study.has_recorded("blocked: it has spent") && study.of(CodeGate).is_empty());
    assert!(
        study
            .retry_with(&Retry::default())
            .unwrap_err()
            .remedy
            .contains("--max-tokens")
    );

    study
        .retry_with(&limit_to(Budget {
            tokens: Some(9_000),
            cost: Some(2.0),
        }))
        .unwrap();
    let mut study = study.play(script);
    study.assert_blocked("its budget is 9000 tokens and a cost of 2");
    study
        .retry_with(&limit_to(Budget {
            tokens: None,
            cost: Some(50.0),
        }))
        .unwrap();
    let mut study = study.play(script);
    assert_eq!(
        (study.pool.job().state(), study.of(Implement).len()),
        (JobState::Done, 2)
    );
    let turns = study
        .played
        .iter()
        .filter(|unit| unit.task.is_some())
        .count();
    let spent = Spending {
        tokens: turns as u64 * 100,
        cost: turns as f64 / 4.0,
    };
    assert_eq!(study.view().summary.spent, spent);
    assert!(
        study
            .file("report.md")
            .contains(&format!("The agents reported {spent}."))
    );
}

/// Removes from a stored study all that the first release did not write.
fn as_first_released(state: &mut Value) {
    let remove = |object: &mut Value, keys: &str| {
        for key in keys.split(' ') {
            object.as_object_mut().unwrap().remove(key).unwrap();
        }
    };
    remove(
        state,
        "has_gates criteria demands has_open_objections budget spent spent_through final_report",
    );
    for step in state["steps"].as_array_mut().unwrap() {
        remove(step, "outlasts_lease runners_account");
        remove(&mut step["work"], "plan expiries recorded");
    }
}

#[test]
fn a_study_that_was_stored_without_a_history_of_criteria_takes_it_from_its_runs() {
    let mut study = Study::run(1, |unit| {
        (unit.task == Some(ScaleUp)).then(UnitOutput::failure)
    });
    study.assert_blocked("the planner failed twice");
    let forget = |job: &_, storage: &mut dyn JobStorage, now| {
        let mut update = study::advance(job, storage, now)?;
        let mut state: Value =
            serde_json::from_slice(&storage.get(update.steering.state)?).unwrap();
        as_first_released(&mut state);
        update.steering.state = storage.put(state.to_string().into());
        Ok(((), Some(update)))
    };
    study.pool.make_move(forget).unwrap();
    let summary = study
        .retry()
        .play(planner("{metric: acc, threshold: '> 0'}"))
        .view()
        .summary;
    assert!(summary.accepted && summary.criteria_lowered);
}

#[test]
fn a_roles_file_gives_a_budget_to_a_study_and_to_nothing_else() {
    let parse = |text: &str| document::parse(text.as_bytes(), false).unwrap();
    let read = |budget: &str| Roles::read(&parse(&format!("{ROLES}\nbudget: {budget}")));
    let (roles, _) = read("{tokens: 2_000, cost: 1.5}").unwrap();
    assert_eq!(
        roles.budget,
        Budget {
            tokens: Some(2_000),
            cost: Some(1.5)
        }
    );
    for (budget, words) in [
        ("{tokens: 0.5}", "whole number"),
        ("{cost: $5}", "above 0"),
        ("{token: 5}", "unknown field"),
    ] {
        assert!(
            read(budget).unwrap_err().message.contains(words),
            "{budget}"
        );
    }
    let mut study = Study::begin(1);
    let stored = Some(study.pool.store.put(to_json(&roles)));
    study
        .retry_with(&Retry {
            roles: stored,
            ..Retry::default()
        })
        .unwrap();
    assert_eq!(study.view().summary.budget, roles.budget);
    let graph = marionette::import(&parse("tasks: [{id: a}]"), &roles, "g", &[]);
    assert!(graph.err().unwrap().message.contains("only a study"));
}

#[test]
fn the_opening_has_the_first_hypothesis_and_criteria_and_an_interval_that_spans_its_threshold() {
    let plan =
        "---\nhypothesis: weaker\nsuccess_criteria: [{metric: acc, threshold: '>= 0.8'}]\n---\n";
    let mut study = Study::run(1, |unit| match unit.task {
        Some(ScaleUp) => Some(UnitOutput::files([("files/plan.md", plan)])),
        Some(_) => None,
        None => Some(UnitOutput::metric("acc", [0.80, 0.82][unit.nth % 2])),
    });
    let report = study.file("report.md");
    let opening = report.split("## Question").next().unwrap();
    for words in [
        "The hypothesis: weaker",
        "At first it was: h",
        "acc = 0.81 (95% interval 0.682938 to 0.937062), so acc >= 0.8 is met. **The interval spans",
        "**does not meet the first criteria**",
    ] {
        assert!(opening.contains(words), "{words} in {opening}");
    }
    assert!(!opening.contains("self-reported"));
    assert!(report.contains("run_main_experiment (gate)"));
}
