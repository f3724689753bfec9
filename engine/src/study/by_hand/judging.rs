//! Handles `judge` and the `after` commands, which decide which reports count and what follows from
//! them.
//!
//! What the judges have said stands: asking again gives the same verdict, and no report of the
//! agent's own replaces it.

use muster_proto::plan::document::Node;
use muster_proto::role::{Analysis, Decision, Task, Verdict, is_same_text};
use muster_proto::study::by_hand::Reply;
use muster_proto::study::documents::{bullet, front_matter};
use muster_proto::study::{BLIND, CRITIC, JudgeVerdict, REVIEW, STATE, Status};
use muster_proto::{Hash, text};

use super::{CommandHandler, CommandResult};
use crate::study::panel::AnswerStatus;
use crate::study::pool::MAX_FIXES;
use crate::study::state::StepAction;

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

fn pending(name: &str, why: &str) -> Reply {
    Reply::new("pending").with("reason", format!("{name} does not count: {why}"))
}

impl CommandHandler<'_, '_> {
    /// Handles `judge`, which starts the judges of a step, waits for them, or returns their
    /// verdict.
    pub fn judge(&mut self, unit: &str) -> CommandResult {
        let step_index = self.running_step(unit, &["review", "run", "critic", "blind-review"])?;
        let step_state = &self.builder.study.steps[step_index];
        let task = match &step_state.step.kind[..] {
            "critic" => Task::Critique,
            "blind-review" => Task::BlindReview,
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
    fn verdict(&mut self, step_index: usize, task: Task) -> CommandResult {
        let reply = self.ok(step_index);
        Ok(match task {
            Task::Critique => match self.builder.report_critique(step_index) {
                Ok((verdict, focus)) => reply
                    .with("report", CRITIC)
                    .with("verdict", verdict)
                    .with("required_next_focus", focus),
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
                let (mean, weaknesses) = self.builder.report_blind_review(step_index);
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

    /// The text of a file that the agent has written since it claimed the step.
    fn fresh_report(&self, step_index: usize, name: &str) -> Result<String, String> {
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

    fn accept_self_report(&mut self, name: &str, text: String) {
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

    fn accept_self_reported_review(&mut self, step_index: usize) -> Result<(), String> {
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

    fn outcome(&self, step_index: usize, outcome: &str) -> CommandResult {
        Ok(self
            .ok(step_index)
            .with("outcome", outcome)
            .with("study", self.builder.study.summary()))
    }

    /// Handles `after-result-analysis`, which reads the agent's analysis and adds the critic's
    /// step.
    pub fn after_analysis(&mut self, unit: &str, decision: Option<Decision>) -> CommandResult {
        let step_index = self.running_step(unit, &["result-analysis"])?;
        let read = |text: &str| {
            let list = |name| bullet(text, name).unwrap_or_default();
            let one = |name| bullet(text, name).unwrap_or_default().join("; ");
            let written =
                first_item(text, "decision").and_then(|it| it.to_lowercase().parse().ok());
            Ok::<_, String>(Analysis {
                decision: decision.or(written).unwrap_or(Decision::Continue),
                key_findings: bullet(text, "key_findings")
                    .ok_or("it has no bullet `- key_findings:`")?,
                next_focus: list("next_focus"),
                stop_reason: one("stop_reason"),
                phase_2_skipped_reason: one("phase_2_skipped_reason"),
                self_rating: rating(text, "self_rating")?,
            })
        };
        let (analysis, text) = self
            .fresh_report(step_index, STATE)
            .and_then(|text| Ok((read(&text)?, text)))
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

    fn self_reported_critique(
        &mut self,
        step_index: usize,
    ) -> Result<(Verdict, Vec<String>), String> {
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
        Ok((*verdict, points))
    }

    /// Handles `after-critic`, which reads the critique and decides what follows.
    pub fn after_critic(&mut self, unit: &str) -> CommandResult {
        let step_index = self.running_step(unit, &["critic"])?;
        let critique = if self.builder.study.steps[step_index].progress.is_judged {
            self.builder.report_critique(step_index)
        } else {
            self.self_reported_critique(step_index)
        };
        let (verdict, focus) = critique.map_err(|why| pending(CRITIC, &why))?;
        let outcome = self.builder.record_critique(step_index, verdict, focus)?;
        self.outcome(step_index, outcome)
    }

    fn self_reported_blind_review(
        &mut self,
        step_index: usize,
    ) -> Result<(Option<f64>, Vec<String>), String> {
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
        Ok((mean, points))
    }

    /// Handles `after-blind-review`, which reads the ratings and decides what follows.
    pub fn after_blind_review(&mut self, unit: &str) -> CommandResult {
        let step_index = self.running_step(unit, &["blind-review"])?;
        let (mean, weaknesses) =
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
