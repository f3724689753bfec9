//! Handles `judge` and the `after` commands, which decide which reports count and what follows from
//! them.
//!
//! What the judges have said stands: asking again gives the same verdict, and no report of the
//! agent's own replaces it.

use muster_proto::role::{Decision, GateDecision, Task};
use muster_proto::study::by_hand::Reply;
use muster_proto::study::{
    BLIND, CRITIC, JudgeVerdict, REVIEW, RunStatus, STATE, Status, StepKind,
};

use super::report_texts::parse_analysis;
use super::{CommandHandler, CommandResult};
use crate::study::agents::AnswerStatus;
use crate::study::gates::{Rework, Ruling, gate_of};
use crate::study::reports::{BlindReview, Critique};
use crate::study::state::StepAction;

/// Replies that a step cannot end yet, because its report `name` does not count.
fn pending(kind: StepKind, name: &str, why: &str) -> Reply {
    Reply::new("pending")
        .with("reason", format!("{name} does not count: {why}"))
        .with(
            "outcome",
            format!("{}_pending_artifact", kind.as_str().replace('-', "_")),
        )
        .with("required_artifact", name)
}

impl CommandHandler<'_, '_> {
    /// Handles `judge`, which starts the judges of a step, waits for them, or returns their
    /// verdict.
    pub fn judge(&mut self, unit: &str) -> CommandResult {
        let mut kinds = vec![
            StepKind::Review,
            StepKind::Run,
            StepKind::Critic,
            StepKind::BlindReview,
        ];
        if self.builder.study.has_gates {
            kinds.extend([StepKind::Planning, StepKind::Coding]);
        }
        let step_index = self.running_step(unit, &kinds)?;
        let progress = &self.builder.study.steps[step_index].progress;
        if let Some(StepAction::Role(task)) = progress.action
            && !progress.awaited_units.is_empty()
        {
            return self.collect_answers(step_index, task);
        }
        let task = self.task_to_judge(step_index);
        self.check_judges_exist(task)?;
        if self.has_verdict(step_index, task) {
            return self.verdict(step_index, task);
        }
        if self.builder.study.is_over_budget() {
            let study = &self.builder.study;
            let why = study.obstacle().unwrap_or_default();
            let retry = study.budget.retry_command(self.job.id, study.spent);
            return Err(Reply::rejected(
                5,
                "over_budget",
                why,
                format!("stop, and tell a person, who can run `{retry}`"),
            ));
        }
        self.import_project(step_index)?;
        self.check_gate_has_subject(step_index, task)?;
        self.builder.study.steps[step_index].progress.is_judged = false;
        let is_panel = matches!(task, Task::Critique | Task::BlindReview);
        self.builder.assign_task(step_index, task, is_panel)?;
        self.reply_waiting(step_index)
    }

    /// Returns what the judges of a step are asked. On a run that is the code, unless that code has
    /// run cleanly and there is a gate.
    fn task_to_judge(&self, step_index: usize) -> Task {
        let study = &self.builder.study;
        let state = &study.steps[step_index];
        let code = self.project.code.unwrap_or(study.code);
        let has_run = state.progress.argv.is_none()
            && study
                .last_run(&state.step.id)
                .is_some_and(|run| run.code == code && run.status != RunStatus::Crashed);
        match state.kind() {
            StepKind::Critic => Task::Critique,
            StepKind::BlindReview => Task::BlindReview,
            StepKind::Run if !(study.has_gates && has_run) => Task::CodeReview,
            kind => gate_of(kind).unwrap_or(Task::CodeReview),
        }
    }

    fn check_judges_exist(&self, task: Task) -> CommandResult<()> {
        if self.builder.has_players(task) {
            return Ok(());
        }
        let role = task.role();
        let remedy = format!(
            "give it a roles file that has `{role}`, with `muster engine init --roles FILE`"
        );
        Err(Reply::rejected(
            5,
            "no_judges",
            format!("the study has no {role}"),
            remedy,
        ))
    }

    /// Whether the judges have answered `task` for the plan or the code that the folder has now.
    pub(super) fn has_verdict(&self, step_index: usize, task: Task) -> bool {
        let study = &self.builder.study;
        let progress = &study.steps[step_index].progress;
        let is_of_this_work = match task {
            Task::PlanGate => self.project.plan.or(study.plan) == progress.plan,
            Task::CodeGate | Task::CodeReview => {
                Some(self.project.code.unwrap_or(study.code)) == progress.code
            }
            _ => true,
        };
        progress.is_judged && progress.action == Some(StepAction::Role(task)) && is_of_this_work
    }

    fn collect_answers(&mut self, step_index: usize, task: Task) -> CommandResult {
        match self.builder.collect_answers(step_index, task)? {
            AnswerStatus::Waiting => return self.reply_waiting(step_index),
            AnswerStatus::Failure(why) => {
                let remedy = "`muster logs` shows what it printed; mend that, and ask again";
                return Ok(Reply::rejected(1, "judge_failed", why, remedy));
            }
            AnswerStatus::Complete => {}
        }
        self.builder.record_verdicts(step_index, task);
        self.builder.study.steps[step_index].progress.is_judged = true;
        let ruling = match task {
            Task::Critique | Task::BlindReview => Ruling::Pass,
            Task::CodeReview => self.builder.rule_on_review(step_index),
            _ => self.builder.rule_on_gate(step_index),
        };
        if let Ruling::SendBack(Rework {
            stop: Some(why),
            feedback,
            ..
        }) = ruling
        {
            self.builder.block_for_rework(step_index, &why, &feedback);
        }
        let is_blocked = self.builder.study.steps[step_index].step.status == Status::Blocked;
        Ok(self.verdict(step_index, task)?.with("blocked", is_blocked))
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
            Task::PlanGate | Task::CodeGate | Task::RunGate => {
                let (decision, changes) = self.builder.gate_decision(step_index);
                let changes = if decision == GateDecision::Approve {
                    Vec::new()
                } else {
                    changes
                };
                reply
                    .with("verdict", decision)
                    .with("required_changes", changes)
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
        if self.has_verdict(step_index, Task::CodeReview) {
            let blockers = self.builder.report_review(step_index);
            if !blockers.is_empty() {
                return Err(blockers
                    .iter()
                    .map(|it| format!("a fix for the blocker: {it}"))
                    .collect());
            }
        } else if let Err(why) = self.accept_self_reported_review(step_index) {
            let was_judged = self.builder.study.steps[step_index].progress.is_judged;
            let changed = if was_judged {
                "code/ has changed since it was judged, and "
            } else {
                ""
            };
            return Err(vec![format!(
                "a review of this code ({REVIEW}: {changed}{why})"
            )]);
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
            .and_then(|text| Ok((parse_analysis(self.bullets(&text), decision)?, text)))
            .map_err(|why| pending(StepKind::Analysis, STATE, &why))?;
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
        } = critique.map_err(|why| pending(StepKind::Critic, CRITIC, &why))?;
        self.stop_at_pilot_if_agreed(step_index, verdict);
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
                    .map_err(|why| pending(StepKind::BlindReview, BLIND, &why))?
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
