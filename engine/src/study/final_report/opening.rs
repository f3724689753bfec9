//! Writes the opening of the final report, which has all that a reader needs who reads no further.

use indexmap::IndexSet;
use muster_proto::study::{Criterion, JudgeVerdict, PASS_MARK, Run, RunStatus, documents};
use muster_proto::{Hash, text};

use super::measurements::MeasuredRun;
use super::{bullets, is_code_review};
use crate::study::Result;
use crate::study::move_builder::MoveBuilder;
use crate::study::state::Study;

/// The most criteria whose values the opening gives.
const CRITERIA: usize = 8;

/// Says how the last run came out.
fn finding(run: &Run) -> String {
    let met = run.criteria.iter().filter(|it| it.met).count();
    let of = text::count(run.criteria.len(), "check");
    let outcome = match run.status {
        RunStatus::Crashed => "crashed".to_owned(),
        _ if !run.unreadable.is_empty() => {
            format!("had criteria that could not be read, and passed {met} of {of}")
        }
        _ if run.criteria.is_empty() => "had no success criteria".to_owned(),
        RunStatus::Completed => "met its success criteria".to_owned(),
        RunStatus::NotMet => format!("did not meet its success criteria: it passed {met} of {of}"),
    };
    format!("The last run, of the {} stage, {outcome}.", run.stage)
}

fn meets(run: &MeasuredRun, criterion: &Criterion) -> bool {
    run.estimate(&criterion.metric)
        .is_some_and(|it| criterion.is_met_by(it.mean))
}

/// Gives the value that a run measured for a criterion, and says if its interval leaves the outcome open.
fn measurement(run: &MeasuredRun, criterion: &Criterion) -> String {
    let metric = &criterion.metric;
    let Some(estimate) = run.estimate(metric) else {
        return format!("It has no value of {metric}, so {criterion} is not met.");
    };
    let mean = text::figure(estimate.mean);
    let outcome = if meets(run, criterion) {
        "met"
    } else {
        "not met"
    };
    let Some((low, high)) = estimate.interval else {
        return format!(
            "It measured {metric} = {mean}, with no interval, so {criterion} is {outcome}."
        );
    };
    let mut sentence = format!(
        "It measured {metric} = {mean} (95% interval {} to {}), so {criterion} is {outcome}.",
        text::figure(low),
        text::figure(high)
    );
    if criterion.is_met_by(low) != criterion.is_met_by(high) {
        sentence +=
            " **The interval spans the threshold**, so a repeat could come out the other way.";
    }
    sentence
}

/// Says that a criterion was lowered, if one was, and how the last run does by the first criteria.
fn lowering(study: &Study, last: &MeasuredRun) -> Vec<String> {
    let lowered = study.criteria.iter().find(|it| !it.lowered.is_empty());
    let (Some(first), Some(lowered)) = (study.criteria.first(), lowered) else {
        return Vec::new();
    };
    if lowered.runs_before >= study.runs.len() as u64 {
        return vec!["The plan lowered a success criterion after the last run. No run was judged by the lower one.".to_owned()];
    }
    let meets_all = first.criteria.iter().all(|it| meets(last, it));
    let mut points = vec![format!(
        "**A success criterion was lowered or dropped during the study.** The last run **{} the first criteria**.",
        if meets_all {
            "also meets"
        } else {
            "does not meet"
        }
    )];
    for criterion in first.criteria.iter().take(CRITERIA) {
        if last
            .run
            .criteria
            .iter()
            .all(|it| it.criterion != *criterion)
        {
            points.push(measurement(last, criterion));
        }
    }
    points
}

/// Names the kind of evidence that a verdict is, if the agent reported it in place of a judge.
fn self_reported_kind(judged: &JudgeVerdict) -> Option<&'static str> {
    match &judged.role[..] {
        _ if judged.unit.is_some() => None,
        _ if is_code_review(judged) => Some("code reviews"),
        "reviewer" => Some("gates"),
        "critic" => Some("critiques"),
        "blind" => Some("the blind rating"),
        _ => None,
    }
}

/// Lists the evidence that is an agent's word.
fn self_reported(study: &Study, runs: &[MeasuredRun]) -> Vec<String> {
    let mut kinds = IndexSet::new();
    let own_runs: Vec<String> = runs
        .iter()
        .filter(|run| run.is_self_reported)
        .map(|run| run.number.to_string())
        .collect();
    if !own_runs.is_empty() {
        let noun = if own_runs.len() == 1 { "run" } else { "runs" };
        kinds.insert(format!("{noun} {}", own_runs.join(", ")));
    }
    for state in &study.steps {
        let step = &state.step;
        kinds.extend(
            step.verdicts
                .iter()
                .filter_map(self_reported_kind)
                .map(str::to_owned),
        );
        let has_no_record = step.verdicts.is_empty() && study.last_run(&step.id).is_none();
        if step.self_reported && has_no_record {
            kinds.insert("steps that were adopted as done".to_owned());
        }
    }
    kinds.into_iter().collect()
}

impl MoveBuilder<'_> {
    fn hypothesis_of(&self, plan: Option<Hash>) -> Result<Option<String>> {
        let Some(plan) = plan else {
            return Ok(None);
        };
        Ok(documents::hypothesis(&self.storage.get(plan)?).ok())
    }

    /// Gives the hypothesis of the last run, and the study's first if that was another.
    fn hypotheses(&self) -> Result<Vec<String>> {
        let study = &self.study;
        let last = self.hypothesis_of(study.runs.last().map_or(study.plan, |run| run.plan))?;
        let first = self.hypothesis_of(
            study
                .first_plan
                .or(study.runs.first().and_then(|run| run.plan)),
        )?;
        let mut points = Vec::new();
        if let Some(last) = &last {
            points.push(format!("The hypothesis: {last}"));
        }
        if let Some(first) = first.filter(|first| Some(first) != last.as_ref()) {
            points.push(format!(
                "**The hypothesis was changed.** At first it was: {first}"
            ));
        }
        Ok(points)
    }

    /// Writes the report's title, its verdict and its main points.
    pub(super) fn opening(&self, runs: &[MeasuredRun]) -> Result<String> {
        let study = &self.study;
        let summary = study.summary();
        let mut points = self.hypotheses()?;
        if let Some(last) = runs.last() {
            points.push(finding(&last.run));
            for result in last.run.criteria.iter().take(CRITERIA) {
                points.push(measurement(last, &result.criterion));
            }
            points.extend(lowering(study, last));
        } else {
            points.push("No run was recorded.".to_owned());
        }
        points.push(match study.rating {
            Some(rating) => format!(
                "The blind reviewers' mean rating is {} of 10. The pass mark is {PASS_MARK}.",
                text::figure(rating)
            ),
            None => "There is no rating from two blind reviewers.".to_owned(),
        });
        if summary.open_objections {
            points.push("**The critics still object.**".to_owned());
        }
        let kinds = self_reported(study, runs);
        if !kinds.is_empty() {
            points.push(format!(
                "This evidence is **self-reported**, so it is an agent's word and not a worker's receipt: {}.",
                kinds.join("; ")
            ));
        }
        let verdict = if summary.accepted {
            "accepted"
        } else {
            "not accepted"
        };
        Ok(format!(
            "# Report of the study\n\nThe study is closed, and is **{verdict}**. Acceptance is a judgement of the evidence, and does \
             not say whether the hypothesis held.\n\n{}",
            bullets(&points)
        ))
    }
}
