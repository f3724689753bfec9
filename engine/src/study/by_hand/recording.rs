//! Handles the `record` commands, with which the agent's own tools tell the study of a review, a
//! critique, or what they have spent.
//!
//! A recorded report is still the agent's word. Recording binds it to its step, its hash and its
//! models, and a review also to the code, so that an edit afterwards does not count.

use muster_proto::role::{Verdict, is_same_text};
use muster_proto::study::by_hand::{CriticReceipt, Reply};
use muster_proto::study::{CRITIC, JudgeVerdict, REVIEW, Spending, StepKind};
use muster_proto::{Hash, Refusal, text};

use super::report_texts::{parse_critique, parse_review, parse_verdict};
use super::{CommandHandler, CommandResult};
use crate::study::reports::gravest;
use crate::study::state::RecordedReport;

fn invalid(reason: &str, why: String) -> Reply {
    Reply::rejected(
        4,
        reason,
        why.clone(),
        "have the report made again, for the unit that is running",
    )
    .with("missing", [why])
}

/// Returns the distinct models among the critics that answered, and their joint verdict.
fn panel_of(receipt: &CriticReceipt) -> Result<(Vec<String>, Verdict), String> {
    let mut models: Vec<String> = Vec::new();
    let mut verdicts = Vec::new();
    for critic in receipt
        .critics
        .iter()
        .filter(|critic| critic.status == "ok")
    {
        let model = critic.model_identity.as_deref().unwrap_or_default().trim();
        if !model.is_empty() && !models.iter().any(|other| is_same_text(other, model)) {
            models.push(text::clip(model, 200));
        }
        verdicts.push(parse_verdict(
            critic.verdict.as_deref().unwrap_or_default(),
        )?);
    }
    if !(2..=8).contains(&models.len()) {
        return Err(format!(
            "{} answered, and it takes two to eight",
            text::count(models.len(), "distinct model")
        ));
    }
    Ok((models, gravest(&verdicts)))
}

impl CommandHandler<'_, '_> {
    /// Finds the running step for which a report is recorded, if the agent's reports count at all.
    fn step_to_record(&self, unit: &str, kinds: &[StepKind]) -> CommandResult<usize> {
        let step_index = self.running_step(unit, kinds)?;
        if self.builder.study.trusts_reports {
            return Ok(step_index);
        }
        let message =
            "the study was begun without --trust-reports, so only its judges' reports count";
        let command = self.command("judge", &self.builder.study.steps[step_index].step);
        Err(
            Reply::rejected(5, "reports_not_trusted", message, "use `command`")
                .with("command", command),
        )
    }

    fn bind_report(&mut self, step_index: usize, name: &str, recorded: RecordedReport) {
        self.builder.note_on(
            step_index,
            format_args!(
                "{name} by {} is recorded, with the hash {}",
                recorded.models.join(" and "),
                recorded.hash
            ),
        );
        self.builder.study.steps[step_index].progress.recorded = Some(recorded);
    }

    /// Handles `record-review-report`. A review with blockers is recorded too, and does not pass.
    pub(super) fn record_review(&mut self, unit: &str, cycle: u32, report: &str) -> CommandResult {
        let step_index = self.step_to_record(unit, &[StepKind::Review, StepKind::Run])?;
        let invalid = |why| invalid("review_report_invalid", format!("{REVIEW}: {why}"));
        let review = parse_review(report).map_err(invalid)?;
        self.check_subject(step_index, &review.subject)
            .map_err(invalid)?;
        if cycle != self.builder.study.steps[step_index].step.cycle {
            return Err(invalid(format!("{unit} is not of the cycle {cycle}")));
        }
        let hash = self.builder.put(report);
        let models = vec![review.model.clone()];
        self.bind_report(
            step_index,
            REVIEW,
            RecordedReport {
                hash,
                code: self.project.code,
                models,
            },
        );
        if !review.faults.is_empty() {
            let judged = JudgeVerdict {
                role: "reviewer".to_owned(),
                model: Some(review.model),
                unit: None,
                verdict: "fail".to_owned(),
                points: review.faults,
            };
            self.builder.add_verdict(step_index, judged);
        }
        Ok(Reply::new("recorded")
            .with("artifact", REVIEW)
            .with("sha256", hash))
    }

    /// Handles `record-critic-receipt`.
    pub(super) fn record_critics(&mut self, receipt: &CriticReceipt) -> CommandResult {
        let step_index = self.step_to_record(&receipt.unit, &[StepKind::Critic])?;
        let models = self
            .check_critic_receipt(step_index, receipt)
            .map_err(|why| invalid("critic_receipt_invalid", format!("{CRITIC}: {why}")))?;
        let hash = receipt.artifact_sha256;
        self.bind_report(
            step_index,
            CRITIC,
            RecordedReport {
                hash,
                code: None,
                models,
            },
        );
        Ok(self
            .ok(step_index)
            .with("artifact", CRITIC)
            .with("sha256", hash))
    }

    /// Checks a receipt against `critic.md`, and returns its models.
    fn check_critic_receipt(
        &self,
        step_index: usize,
        receipt: &CriticReceipt,
    ) -> Result<Vec<String>, String> {
        let text = self.project.reports.get(CRITIC).ok_or("it is missing")?;
        if Hash::of(text.as_bytes()) != receipt.artifact_sha256 {
            return Err("it does not have the receipt's `artifact_sha256`".to_owned());
        }
        let (subject, critique) = parse_critique(self.bullets(text))?;
        self.check_subject(step_index, &subject)?;
        if receipt.cycle != self.builder.study.steps[step_index].step.cycle {
            return Err(format!(
                "{} is not of the cycle {}",
                receipt.unit, receipt.cycle
            ));
        }
        let (models, verdict) = panel_of(receipt)?;
        if critique.verdict != verdict || parse_verdict(&receipt.verdict)? != verdict {
            return Err(format!(
                "the gravest of its critics says {verdict}, and the report or its receipt does not"
            ));
        }
        Ok(models)
    }

    /// Handles `record-spending`.
    pub(super) fn record_spending(&mut self, spent: Spending) -> CommandResult {
        if !(spent.cost.is_finite() && spent.cost >= 0.0) {
            return Err(Refusal::bad_input(
                format!("{} is not a cost", spent.cost),
                "give --cost a number of 0 or more",
            )
            .into());
        }
        if self.builder.study.closed {
            let remedy = "record what was spent before the last unit is completed";
            return Err(Reply::rejected(
                5,
                "study_closed",
                "the study is closed, and its report is written",
                remedy,
            ));
        }
        self.builder.study.spent.add(spent);
        self.builder
            .note(format!("{} says that it has spent {spent}", self.worker));
        let study = &self.builder.study;
        Ok(Reply::new("ok")
            .with("spent", study.spent)
            .with("budget", study.budget)
            .with("over_budget", study.is_over_budget()))
    }
}
