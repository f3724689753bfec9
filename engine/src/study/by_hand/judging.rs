//! Handles `judge` and the `after` commands, which decide which reports count and what follows from
//! them.
//!
//! What the judges have said stands: asking again gives the same verdict, and no report of the
//! agent's own replaces it.

use muster_proto::role::{Decision, Task};
use muster_proto::study::by_hand::Reply;
use muster_proto::study::{BLIND, CRITIC, JudgeVerdict, REVIEW, STATE, Status, StepKind};

use super::self_reports::parse_analysis;
use super::{CommandHandler, CommandResult};
use crate::study::agents::AnswerStatus;
use crate::study::pool::MAX_FIXES;
use crate::study::reports::{BlindReview, Critique};
use crate::study::state::StepAction;

fn pending(name: &str, why: &str) -> Reply {
    Reply::new("pending").with("reason", format!("{name} does not count: {why}"))
}

impl CommandHandler<'_, '_> {
    /// Handles `judge`, which starts the judges of a step, waits for them, or returns their
    /// verdict.
    pub fn judge(&mut self, unit: &str) -> CommandResult {
        let step_index = self.running_step(
            unit,
            &[
                StepKind::Review,
                StepKind::Run,
                StepKind::Critic,
                StepKind::BlindReview,
            ],
        )?;
        let step_state = &self.builder.study.steps[step_index];
        let task = match step_state.kind() {
            StepKind::Critic => Task::Critique,
            StepKind::BlindReview => Task::BlindReview,
            _ => Task::CodeReview,
        };
        if self
            .builder
            .roles
            .as_ref()
            .is_none_or(|roles| roles.players(task).is_empty())
        {
            let remedy = format!(
                "give it a roles file that has `{}`, with `muster engine init --roles FILE`",
                task.role()
            );
            return Err(Reply::rejected(
                5,
                "no_judges",
                format!("the study has no {}", task.role()),
                remedy,
            ));
        }
        let is_same_code = task != Task::CodeReview
            || self
                .project
                .code
                .is_none_or(|code| Some(code) == step_state.progress.code);
        if !step_state.progress.awaited_units.is_empty()
            && step_state.progress.action == Some(StepAction::Role(task))
        {
            return self.collect_answers(step_index, task);
        }
        if step_state.progress.is_judged && is_same_code {
            return self.verdict(step_index, task);
        }
        self.import_project(step_index)?;
        self.builder.study.steps[step_index].progress.is_judged = false;
        self.builder
            .assign_task(step_index, task, task != Task::CodeReview)?;
        self.reply_waiting(step_index)
    }

    fn collect_answers(&mut self, step_index: usize, task: Task) -> CommandResult {
        match self.builder.collect_answers(step_index, task)? {
            AnswerStatus::Waiting => self.reply_waiting(step_index),
            AnswerStatus::Failure(why) => Ok(Reply::rejected(
                1,
                "judge_failed",
                why,
                "`muster logs` shows what it printed; mend that, and ask again",
            )),
            AnswerStatus::Complete => {
                self.builder.record_verdicts(step_index, task);
                self.builder.study.steps[step_index].progress.is_judged = true;
                let reply = self.verdict(step_index, task)?;
                if reply.line["verdict"] == "fail" {
                    self.builder.study.steps[step_index].progress.fixes += 1;
                }
                if self.builder.study.steps[step_index].progress.fixes > MAX_FIXES {
                    self.builder.block(
                        Some(step_index),
                        format!("the code does not pass its review after {MAX_FIXES} fixes"),
                    );
                }
                Ok(reply.with(
                    "blocked",
                    self.builder.study.steps[step_index].step.status == Status::Blocked,
                ))
            }
        }
    }

    /// Writes the report of what the judges have said.
    pub(super) fn verdict(&mut self, step_index: usize, task: Task) -> CommandResult {
        let reply = self.ok(step_index);
        Ok(match task {
            Task::Critique => match self.builder.report_critique(step_index) {
                Ok(Critique {
                    verdict,
                    required_focus,
                }) => reply
                    .with("report", CRITIC)
                    .with("verdict", verdict)
                    .with("required_next_focus", required_focus),
                Err(why) => {
                    self.builder.study.steps[step_index].progress.is_judged = false;
                    Reply::rejected(
                        1,
                        "judge_failed",
                        why,
                        format!(
                            "a person can replace them with `muster retry {} --roles FILE`",
                            self.job.id
                        ),
                    )
                }
            },
            Task::BlindReview => {
                let BlindReview { mean, weaknesses } = self.builder.report_blind_review(step_index);
                reply
                    .with("report", BLIND)
                    .with("avg_rating", mean)
                    .with("top_weaknesses", weaknesses)
            }
            _ => {
                let blockers = self.builder.report_review(step_index);
                reply
                    .with("report", REVIEW)
                    .with("verdict", if blockers.is_empty() { "pass" } else { "fail" })
                    .with("blockers", blockers)
            }
        })
    }

    /// Binds the study's code to a review that it has passed, or says what is missing for that.
    pub fn pass_review(&mut self, step_index: usize) -> Result<(), Vec<String>> {
        let code = self.builder.study.code;
        let progress = &self.builder.study.steps[step_index].progress;
        match (progress.is_judged, progress.code == Some(code)) {
            (true, true) => match self.builder.report_review(step_index) {
                blockers if blockers.is_empty() => {}
                blockers => {
                    return Err(blockers
                        .iter()
                        .map(|it| format!("a fix for the blocker: {it}"))
                        .collect());
                }
            },
            (is_judged, _) => {
                let changed = if is_judged {
                    "code/ has changed since it was judged, and "
                } else {
                    ""
                };
                self.accept_self_reported_review(step_index)
                    .map_err(|why| {
                        vec![format!("a review of this code ({REVIEW}: {changed}{why})")]
                    })?;
            }
        }
        self.builder.study.reviewed = Some(code);
        Ok(())
    }

    fn outcome(&self, step_index: usize, outcome: &str) -> CommandResult {
        Ok(self
            .ok(step_index)
            .with("outcome", outcome)
            .with("study", self.builder.study.summary()))
    }

    /// Handles `after-result-analysis`, which reads the agent's analysis and adds the critic's
    /// step.
    pub fn after_analysis(&mut self, unit: &str, decision: Option<Decision>) -> CommandResult {
        let step_index = self.running_step(unit, &[StepKind::Analysis])?;

        let (analysis, text) = self
            .fresh_report(step_index, STATE)
            .and_then(|text| Ok((parse_analysis(&text, decision)?, text)))
            .map_err(|why| pending(STATE, &why))?;
        self.accept_self_report(STATE, text);
        let verdict = analysis.decision.to_string();
        let points = analysis.key_findings.clone();
        self.builder.add_verdict(
            step_index,
            JudgeVerdict {
                role: "analyst".to_owned(),
                model: None,
                unit: None,
                verdict,
                points,
            },
        );
        let outcome = self.builder.record_analysis(step_index, analysis)?;
        self.outcome(step_index, outcome)
    }

    /// Handles `after-critic`, which reads the critique and decides what follows.
    pub fn after_critic(&mut self, unit: &str) -> CommandResult {
        let step_index = self.running_step(unit, &[StepKind::Critic])?;
        let critique = if self.builder.study.steps[step_index].progress.is_judged {
            self.builder.report_critique(step_index)
        } else {
            self.self_reported_critique(step_index)
        };
        let Critique {
            verdict,
            required_focus,
        } = critique.map_err(|why| pending(CRITIC, &why))?;
        let outcome = self
            .builder
            .record_critique(step_index, verdict, required_focus)?;
        self.outcome(step_index, outcome)
    }

    /// Handles `after-blind-review`, which reads the ratings and decides what follows.
    pub fn after_blind_review(&mut self, unit: &str) -> CommandResult {
        let step_index = self.running_step(unit, &[StepKind::BlindReview])?;
        let BlindReview { mean, weaknesses } =
            if std::mem::take(&mut self.builder.study.steps[step_index].progress.is_judged) {
                self.builder.report_blind_review(step_index)
            } else {
                self.self_reported_blind_review(step_index)
                    .map_err(|why| pending(BLIND, &why))?
            };
        let outcome = self
            .builder
            .record_blind_review(step_index, mean, weaknesses);
        if !self.builder.study.steps[step_index].is_over() {
            self.builder.study.steps[step_index].set(Status::Pending, None);
        }
        self.outcome(step_index, outcome)
    }
}
