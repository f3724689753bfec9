//! Reads the reports that a user's own agent has written, and checks that each is new and is for the
//! claimed step. A review or a critique of that kind counts only with `--trust-reports`.

use super::CommandHandler;
use crate::study::reports::{BlindReview, Critique};
use muster_proto::plan::document::Node;
use muster_proto::role::{Analysis, Decision, Verdict, is_same_text};
use muster_proto::study::documents::{bullet, front_matter};
use muster_proto::study::{BLIND, CRITIC, JudgeVerdict, REVIEW};
use muster_proto::{Hash, text};

fn first_item(report: &str, name: &str) -> Option<String> {
    bullet(report, name)?.into_iter().next()
}

/// Reads a rating from 1 to 10, such as `6.5` or `6.5/10`, from the bullet `name` of a report.
fn rating(report: &str, name: &str) -> Result<Option<f64>, String> {
    let read = |given: String| {
        given
            .split(['/', ' '])
            .next()
            .and_then(|it| it.parse().ok())
            .filter(|it| (1.0..=10.0).contains(it))
    };
    first_item(report, name)
        .map(|given| read(given).ok_or(format!("its `{name}` is not a number from 1 to 10")))
        .transpose()
}

/// Reads an analysis from the agent's `state.md`. A `decision` from the command line overrides the file's.
pub(super) fn parse_analysis(text: &str, decision: Option<Decision>) -> Result<Analysis, String> {
    let list = |name| bullet(text, name).unwrap_or_default();
    let joined = |name| bullet(text, name).unwrap_or_default().join("; ");
    let written = first_item(text, "decision").and_then(|it| it.to_lowercase().parse().ok());
    Ok(Analysis {
        decision: decision.or(written).unwrap_or(Decision::Continue),
        key_findings: bullet(text, "key_findings").ok_or("it has no bullet `- key_findings:`")?,
        next_focus: list("next_focus"),
        stop_reason: joined("stop_reason"),
        phase_2_skipped_reason: joined("phase_2_skipped_reason"),
        self_rating: rating(text, "self_rating")?,
    })
}

impl CommandHandler<'_, '_> {
    /// The text of a file that the agent has written since it claimed the step.
    pub(super) fn fresh_report(&self, step_index: usize, name: &str) -> Result<String, String> {
        let study = &self.builder.study;
        let text = self.project.reports.get(name).ok_or("it is missing")?;
        let hash = Hash::of(text.as_bytes());
        let is_old = study.steps[step_index].reports_at_claim.get(name) == Some(&hash)
            || study.reports.get(name) == Some(&hash)
            || [hash, Hash::of(text.trim().as_bytes())]
                .iter()
                .any(|it| study.self_reports.contains(it));
        if is_old {
            Err("it is stale: it was not written for this claim".to_owned())
        } else {
            Ok(text.clone())
        }
    }

    fn self_report(&self, step_index: usize, name: &str) -> Result<String, String> {
        if self.builder.study.trusts_reports {
            self.fresh_report(step_index, name)
        } else {
            Err(format!(
                "only a report that `judge --unit {}` has written counts",
                self.builder.study.steps[step_index].step.id
            ))
        }
    }

    fn check_unit_and_cycle(
        &self,
        step_index: usize,
        unit: Option<String>,
        cycle: Option<String>,
    ) -> Result<(), String> {
        let step = &self.builder.study.steps[step_index].step;
        if unit.as_ref() == Some(&step.id) && cycle == Some(step.cycle.to_string()) {
            Ok(())
        } else {
            Err(format!(
                "it must name the `unit` {} and the `cycle` {}",
                step.id, step.cycle
            ))
        }
    }

    pub(super) fn accept_self_report(&mut self, name: &str, text: String) {
        self.builder
            .study
            .self_reports
            .insert(Hash::of(text.trim().as_bytes()));
        let hash = self.builder.put(text);
        self.builder.study.self_reports.insert(hash);
        self.builder.study.reports.insert(name.to_owned(), hash);
    }

    fn accept_self_reported_verdict(
        &mut self,
        step_index: usize,
        name: &str,
        text: String,
        judged: JudgeVerdict,
    ) {
        self.accept_self_report(name, text);
        self.builder.study.steps[step_index].step.self_reported = true;
        self.builder
            .note_on(step_index, format_args!("{name} is self-reported"));
        self.builder.add_verdict(step_index, judged);
    }

    pub(super) fn accept_self_reported_review(&mut self, step_index: usize) -> Result<(), String> {
        let text = self.self_report(step_index, REVIEW)?;
        let front = front_matter(&text)?.0.ok_or("it has no front matter")?;
        let field = |key| {
            front
                .get(key)
                .filter(|it| !it.is_null())
                .and_then(Node::as_text)
                .map(|it| it.trim().to_owned())
        };
        self.check_unit_and_cycle(step_index, field("unit"), field("cycle"))?;
        if field("blockers_count").is_none_or(|count| count != "0") {
            return Err("its `blockers_count` is not 0".to_owned());
        }
        if text.lines().any(|line| {
            ["violated:", "not_verified:"]
                .iter()
                .any(|prefix| line.trim_start_matches(['-', '*', ' ']).starts_with(prefix))
        }) {
            return Err("it lists a constraint that is not satisfied".to_owned());
        }
        let model = Some(text::clip(
            &field("model")
                .filter(|it| !it.is_empty())
                .ok_or("it names no `model`")?,
            200,
        ));
        self.accept_self_reported_verdict(
            step_index,
            REVIEW,
            text,
            JudgeVerdict {
                role: "reviewer".to_owned(),
                model,
                unit: None,
                verdict: "pass".to_owned(),
                points: Vec::new(),
            },
        );
        Ok(())
    }

    pub(super) fn self_reported_critique(&mut self, step_index: usize) -> Result<Critique, String> {
        let text = self.self_report(step_index, CRITIC)?;
        self.check_unit_and_cycle(
            step_index,
            first_item(&text, "unit"),
            first_item(&text, "cycle"),
        )?;
        let given = first_item(&text, "verdict").unwrap_or_default();
        let verdict = Verdict::ALL
            .iter()
            .find(|it| is_same_text(it.as_str(), &given))
            .ok_or("its `verdict` is not finish_ok, needs_revision or needs_more_research")?;
        let points = bullet(&text, "required_next_focus").unwrap_or_default();
        self.accept_self_reported_verdict(
            step_index,
            CRITIC,
            text,
            JudgeVerdict {
                role: "critic".to_owned(),
                model: None,
                unit: None,
                verdict: verdict.to_string(),
                points: points.clone(),
            },
        );
        Ok(Critique {
            verdict: *verdict,
            required_focus: points,
        })
    }

    pub(super) fn self_reported_blind_review(
        &mut self,
        step_index: usize,
    ) -> Result<BlindReview, String> {
        let text = self.self_report(step_index, BLIND)?;
        let reviews: u32 = first_item(&text, "n_reviews")
            .and_then(|it| it.parse().ok())
            .ok_or("its `n_reviews` is not a whole number")?;
        let mean = (reviews >= 2)
            .then(|| rating(&text, "avg_rating")?.ok_or("it has no `avg_rating`".to_owned()))
            .transpose()?;
        self.builder.study.self_rating = rating(&text, "self_claimed_rating")
            .unwrap_or_default()
            .or(self.builder.study.self_rating);
        let points = bullet(&text, "top_weaknesses").unwrap_or_default();
        let verdict = mean.map_or("no score".to_owned(), |it| it.to_string());
        self.accept_self_reported_verdict(
            step_index,
            BLIND,
            text,
            JudgeVerdict {
                role: "blind".to_owned(),
                model: None,
                unit: None,
                verdict,
                points: points.clone(),
            },
        );
        Ok(BlindReview {
            mean,
            weaknesses: points,
        })
    }
}
