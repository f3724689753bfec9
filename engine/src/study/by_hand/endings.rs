//! Handles `complete`, `skip-cycle` and `verify-close`. The first two end steps, and refuse if the
//! study lacks the evidence for that. The third reports whether the study is closed and its files
//! are intact.

use muster_proto::role::{Decision, Verdict};
use muster_proto::study::by_hand::{Completion, Reply};
use muster_proto::study::{PLAN, RunStatus, Status, StepKind};
use muster_proto::text;

use super::evidence::{Evidence, account_path};
use super::{CommandHandler, CommandResult};
use crate::study::gates::gate_of;

/// The kinds of step that only their own `after` command can end, because the engine decides what
/// follows them.
pub const ADJUDICATED: [StepKind; 3] =
    [StepKind::Analysis, StepKind::Critic, StepKind::BlindReview];

/// Refuses to end a step, because it lacks these things.
pub fn incomplete(unit: &str, missing: &[String]) -> Reply {
    let message = format!("{unit} cannot be completed: {}", text::some_of(missing, 3));
    Reply::rejected(
        4,
        "completion_evidence_incomplete",
        message,
        "supply what `missing` lists, and complete it again",
    )
    .with("missing", missing)
}

impl CommandHandler<'_, '_> {
    /// Handles `complete`, which ends a claimed step as done, skipped or blocked.
    pub fn complete(&mut self, unit: &str, how: Completion, result: Option<&str>) -> CommandResult {
        let step_index = self.find(unit)?;
        // What nobody may do is said as such also of a unit that nobody has claimed.
        if self.builder.study.steps[step_index]
            .step
            .claimed_by
            .is_none()
            || self.holds_lease(step_index)
        {
            self.check_allowed(step_index, how)?;
        }
        self.claimed_step(unit)?;
        let message = result
            .map(|it| text::clip(it.trim(), 1_000))
            .filter(|it| !it.is_empty());
        match how {
            Completion::Done => self.finish(step_index, message)?,
            Completion::Skipped => {
                self.builder.note_on(
                    step_index,
                    format_args!(
                        "skipped ({})",
                        message.as_deref().unwrap_or("no reason given")
                    ),
                );
                self.builder.study.steps[step_index].set(Status::Skipped, message);
            }
            Completion::Blocked | Completion::Failed => self.builder.block(
                Some(step_index),
                message.unwrap_or_else(|| format!("{} says that it needs a person", self.worker)),
            ),
        }
        Ok(self
            .ok(step_index)
            .with("result", &self.builder.study.steps[step_index].step.result))
    }

    fn check_allowed(&self, step_index: usize, how: Completion) -> CommandResult<()> {
        let step = &self.builder.study.steps[step_index].step;
        let id = &step.id;
        let has_gate = self.builder.study.has_gates && gate_of(step.step_kind()).is_some();
        let is_required = has_gate
            || [StepKind::Review, StepKind::Run, StepKind::Close].contains(&step.step_kind());
        let (reason, message, remedy) = match how {
            Completion::Failed => (
                "required_unit_failure_is_retryable",
                format!("{id} cannot be ended as failed"),
                "mend what failed, and end it with `command`".to_owned(),
            ),
            _ if ADJUDICATED.contains(&step.step_kind()) => (
                "adjudication_required",
                format!("the engine decides what follows {id}"),
                "end it with `command`".to_owned(),
            ),
            Completion::Skipped if is_required => (
                "required_unit_cannot_be_skipped",
                format!("a study cannot do without its {}", step.kind),
                "carry it out, or call a person with --status blocked".to_owned(),
            ),
            Completion::Skipped if step.cycle > 0 => (
                "cycle_unit_cannot_be_skipped",
                format!("{id} is part of cycle {}", step.cycle),
                format!(
                    "carry it out; `skip-cycle --cycle {}` skips a whole cycle",
                    step.cycle
                ),
            ),
            _ => return Ok(()),
        };
        Err(self.with_ending_command(step_index, Reply::rejected(6, reason, message, remedy)))
    }

    /// Ends a step as done. For a review or a run the engine decides the result, whatever the agent
    /// says.
    fn finish(&mut self, step_index: usize, message: Option<String>) -> CommandResult<()> {
        let step = self.builder.study.steps[step_index].step.clone();
        let result = match step.step_kind() {
            StepKind::Review => {
                self.import_project(step_index)?;
                if let Err(missing) = self.pass_review(step_index) {
                    return Err(self.with_way_to_review(step_index, incomplete(&step.id, &missing)));
                }
                format!(
                    "the code {:.12} has passed its review",
                    self.builder.study.code
                )
            }
            StepKind::Run => self.check_run(step_index)?.to_string(),
            StepKind::Close => return self.close(step_index),
            _ => {
                self.import_project(step_index)?;
                self.pass_gate(step_index)?;
                self.builder
                    .finish_step(step_index, message.unwrap_or_else(|| "done".to_owned()));
                return Ok(());
            }
        };
        if let Some(message) = message {
            self.builder
                .note_on(step_index, format_args!("{} says: {message}", self.worker));
        }
        self.builder.finish_step(step_index, result);
        Ok(())
    }

    /// Checks the evidence of a step's last run and its gate, and returns how the run came out.
    fn check_run(&mut self, step_index: usize) -> CommandResult<RunStatus> {
        let id = self.builder.study.steps[step_index].step.id.clone();
        // AutoResearch's runner adds a summary of its own after the run. It is no measurement.
        if self.stand_in.is_some()
            && let Some(&account) = self.project.artifacts.get(&account_path(&id))
        {
            self.builder.study.steps[step_index].runners_account = Some(account);
            self.builder.note_on(
                step_index,
                format_args!("the runner's own summary has the hash {account}"),
            );
        }
        let study = &self.builder.study;
        let missing = self
            .evidence()
            .problems_with_run(&study.steps[step_index])?;
        let status = match study.last_run(&id) {
            Some(run) if missing.is_empty() => run.status,
            _ => {
                return Err(incomplete(&id, &missing).with("command", self.run_command(step_index)));
            }
        };
        self.pass_gate(step_index)?;
        Ok(status)
    }

    fn unfinished_work(&self, but: Option<usize>) -> Vec<String> {
        let steps = self
            .builder
            .study
            .steps
            .iter()
            .enumerate()
            .filter(|(step_index, it)| !it.is_over() && Some(*step_index) != but);
        let on_pool = self
            .job
            .has_work()
            .then(|| "units of its job on the pool".to_owned());
        steps
            .map(|(_, it)| it.step.id.clone())
            .chain(on_pool)
            .collect()
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence {
            study: &self.builder.study,
            storage: &*self.builder.storage,
            project: self.project,
        }
    }

    fn close(&mut self, step_index: usize) -> CommandResult<()> {
        let active = self.unfinished_work(Some(step_index));
        if !active.is_empty() {
            let message = format!("these are not over: {}", text::some_of(&active, 5));
            return Err(
                Reply::rejected(4, "queue_still_active", message, "end them first")
                    .with("active", active),
            );
        }
        match &self.evidence().problems()?[..] {
            [] => self.builder.close(step_index)?,
            faults => {
                return Err(incomplete(
                    &self.builder.study.steps[step_index].step.id,
                    faults,
                ));
            }
        }
        self.builder.study.plan_at_close = self.project.copies.get(PLAN).copied();
        Ok(())
    }

    /// Handles `verify-close`, which reports whether the study is closed and its evidence intact.
    pub fn verify_close(&self) -> CommandResult {
        let active = self.unfinished_work(None);
        let problems = active.iter().map(|id| format!("not over: {id}")).collect();
        Ok(self.evidence().verdict(problems)?)
    }

    /// Handles `skip-cycle`, which skips a cycle that has not run, if the analysis and the critics
    /// agree to stop.
    pub fn skip_cycle(&mut self, cycle: u32) -> CommandResult {
        let study = &self.builder.study;
        let refused = |reason, message: String| {
            Err(Reply::rejected(5, reason, message, "carry the cycle out"))
        };
        if study.verdict != Some(Verdict::FinishOk)
            || study
                .analysis
                .as_ref()
                .is_none_or(|it| it.decision != Decision::Stop)
        {
            return refused(
                "skip_cycle_not_justified",
                "the last analysis and its critics have not said `stop` and `finish_ok`".to_owned(),
            );
        }
        let is_work = |kind: StepKind| ![StepKind::BlindReview, StepKind::Close].contains(&kind);
        let own = (0..study.steps.len()).filter(|&step_index| {
            cycle > 0
                && study.steps[step_index].step.cycle == cycle
                && is_work(study.steps[step_index].kind())
        });
        let open: Vec<usize> = own
            .clone()
            .filter(|&step_index| !study.steps[step_index].is_over())
            .collect();
        let Some(&last) = open.last().filter(|_| {
            own.into_iter()
                .all(|step_index| study.last_run(&study.steps[step_index].step.id).is_none())
        }) else {
            return refused(
                "no_cycle_to_skip",
                format!("there is no cycle {cycle} that has yet to run"),
            );
        };
        let skipped: Vec<String> = open
            .iter()
            .map(|&step_index| study.steps[step_index].step.id.clone())
            .collect();
        for &step_index in open.iter() {
            self.builder.study.steps[step_index]
                .set(Status::Skipped, Some("its cycle was skipped".to_owned()));
        }
        self.builder.note(format!("cycle {cycle} is skipped"));
        // The same work is not put before the blind reviewers a second time.
        let outcome = match self.builder.study.rating {
            Some(rating) => self.builder.close_with(last, rating),
            None => {
                self.builder.append_blind_review(last);
                "blind_review_appended"
            }
        };
        Ok(Reply::new("ok")
            .with("skipped", skipped)
            .with("outcome", outcome)
            .with("counts", self.builder.study.counts()))
    }
}
