//! Takes the reports that a user's own agent has written, once it has checked that each is new and is
//! for the claimed step.
//!
//! A review or a critique of that kind counts only with `--trust-reports`.

use muster_proto::Hash;
use muster_proto::study::{BLIND, CRITIC, GATE, JudgeVerdict, REVIEW};

use super::CommandHandler;
use super::report_texts::{self, Bullets, Subject};
use crate::study::reports::{BlindReview, Critique};

/// Returns a verdict that no unit of the pool has given.
fn self_reported(
    role: &str,
    model: Option<String>,
    verdict: String,
    points: Vec<String>,
) -> JudgeVerdict {
    JudgeVerdict {
        role: role.to_owned(),
        model,
        unit: None,
        verdict,
        points,
    }
}

impl CommandHandler<'_, '_> {
    /// Returns a report's text, to be read as the caller's engine would.
    pub(super) fn bullets<'t>(&self, text: &'t str) -> Bullets<'t> {
        Bullets {
            text,
            takes_first: self.stand_in.is_some(),
        }
    }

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

    /// Returns the text of the agent's report `name`, if it may count. Once a tool has recorded a
    /// review or a critique for the step, only that one does.
    fn self_report(&self, step_index: usize, name: &str) -> Result<String, String> {
        let study = &self.builder.study;
        let state = &study.steps[step_index];
        if !study.trusts_reports {
            return Err(format!(
                "only a report that `judge --unit {}` has written counts",
                state.step.id
            ));
        }
        let Some(recorded) = state.progress.recorded.as_ref().filter(|_| name != GATE) else {
            return self.fresh_report(step_index, name);
        };
        let text = self.project.reports.get(name).ok_or("it is missing")?;
        if Hash::of(text.as_bytes()) != recorded.hash {
            return Err("it was edited after it was recorded, so it must be made again".to_owned());
        }
        if recorded.code.is_some_and(|code| code != study.code) {
            return Err("code/ has changed since it was recorded".to_owned());
        }
        Ok(text.clone())
    }

    /// Refuses a report that does not name this step and its cycle.
    pub(super) fn check_subject(&self, step_index: usize, subject: &Subject) -> Result<(), String> {
        let step = &self.builder.study.steps[step_index].step;
        if subject.unit.as_ref() == Some(&step.id) && subject.cycle == Some(step.cycle.to_string())
        {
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
        let review = report_texts::parse_review(&text)?;
        self.check_subject(step_index, &review.subject)?;
        if !review.faults.is_empty() {
            return Err(review.faults.join("; "));
        }
        self.builder.study.steps[step_index].progress.recorded = None;
        let judged = self_reported(
            "reviewer",
            Some(review.model),
            "pass".to_owned(),
            Vec::new(),
        );
        self.accept_self_reported_verdict(step_index, REVIEW, text, judged);
        Ok(())
    }

    pub(super) fn accept_self_reported_gate(&mut self, step_index: usize) -> Result<(), String> {
        let text = self.self_report(step_index, GATE)?;
        self.check_subject(
            step_index,
            &report_texts::parse_subject(self.bullets(&text)),
        )?;
        let model = report_texts::parse_approval(self.bullets(&text))?;
        let judged = self_reported("reviewer", Some(model), "approve".to_owned(), Vec::new());
        self.accept_self_reported_verdict(step_index, GATE, text, judged);
        Ok(())
    }

    pub(super) fn self_reported_critique(&mut self, step_index: usize) -> Result<Critique, String> {
        let text = self.self_report(step_index, CRITIC)?;
        let (subject, critique) = report_texts::parse_critique(self.bullets(&text))?;
        self.check_subject(step_index, &subject)?;
        let recorded = self.builder.study.steps[step_index]
            .progress
            .recorded
            .take();
        let models = recorded.map(|recorded| recorded.models.join(" and "));
        let judged = self_reported(
            "critic",
            models,
            critique.verdict.to_string(),
            critique.required_focus.clone(),
        );
        self.accept_self_reported_verdict(step_index, CRITIC, text, judged);
        Ok(critique)
    }

    pub(super) fn self_reported_blind_review(
        &mut self,
        step_index: usize,
    ) -> Result<BlindReview, String> {
        let text = self.self_report(step_index, BLIND)?;
        let (review, claimed) = report_texts::parse_blind_review(self.bullets(&text))?;
        self.builder.study.self_rating = claimed.or(self.builder.study.self_rating);
        let verdict = review
            .mean
            .map_or("no score".to_owned(), |it| it.to_string());
        let judged = self_reported("blind", None, verdict, review.weaknesses.clone());
        self.accept_self_reported_verdict(step_index, BLIND, text, judged);
        Ok(review)
    }
}
