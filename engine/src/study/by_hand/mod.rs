//! Handles the `muster engine` commands, with which a user's own agent carries out a study's steps.
//!
//! A step is claimed under a lease that goes by a name and by the wall clock. The agent can change
//! anything in its folder, so no file there is believed: the request says what the command saw, and
//! that is compared with what the study remembers. A refusal changes nothing.

mod adopt;
mod autoresearch;
mod endings;
mod evidence;
mod gating;
mod init;
mod judging;
mod leases;
mod prompt;
mod recording;
mod report_texts;
mod runs;
mod self_reports;

use muster_proto::study::by_hand::{DEFAULT_WORKER, Project, Reply, Request, Verb};
use muster_proto::study::{Status, StepKind};
use muster_proto::{Refusal, Timestamp, text};
use serde_json::json;

pub(super) use adopt::max_cycles_of;
pub(super) use evidence::proof;
pub use evidence::verify_folder;

use super::move_builder::MoveBuilder;
use crate::JobStorage;
use crate::queue::{Job, JobUpdate};

/// The result of a command. An error is a reply that refuses it.
type CommandResult<T = Reply> = Result<T, Reply>;

/// Handles a `muster engine` command. Returns the reply, and the move to commit before replying if
/// the study has changed.
pub fn handle_request(
    job: &Job,
    storage: &mut dyn JobStorage,
    now: Timestamp,
    request: &Request,
) -> Result<(Reply, Option<JobUpdate>), Refusal> {
    let mut builder = MoveBuilder::open(job, storage, now)?;
    if !builder.study.by_hand {
        let remedy = format!("`muster status {}` shows how far it is", job.id);
        return Err(Refusal::wrong_state(
            format!("the pool carries out the study {} by itself", job.id),
            remedy,
        ));
    }
    let worker = request.worker.as_deref().unwrap_or(DEFAULT_WORKER);
    if worker.trim().is_empty() || worker.len() > 200 || worker.contains(char::is_control) {
        return Err(Refusal::bad_input(
            "a worker's name must be 1 to 200 bytes of text",
            "correct --worker",
        ));
    }
    let was_closed = builder.study.closed;
    let mut handler = CommandHandler {
        builder: &mut builder,
        job,
        worker,
        was_worker_named: request.worker.is_some(),
        project: &request.project,
        stand_in: request.stand_in.as_deref(),
    };
    let mut reply = match handler.dispatch(&request.verb) {
        Ok(reply) => handler.in_callers_terms(&request.verb, reply),
        Err(refusal) => return Ok((handler.in_callers_terms(&request.verb, refusal), None)),
    };
    let update = builder.finish();
    if let Some(event_hash) = reply.line.get_mut(muster_proto::study::by_hand::EVENT_HASH) {
        *event_hash = json!(update.steering.state);
    }
    // A state that an earlier release stored gains fields here, which is no reason to move a closed study.
    let has_changed = !was_closed
        && job
            .steering
            .as_ref()
            .is_some_and(|newest| newest.state != update.steering.state);
    Ok((reply, has_changed.then_some(update)))
}

/// The handler of one `muster engine` command.
struct CommandHandler<'a, 'builder> {
    builder: &'a mut MoveBuilder<'builder>,
    job: &'a Job,
    worker: &'a str,
    was_worker_named: bool,
    project: &'a Project,
    /// The script that stands in for AutoResearch's engine, if the command came through it.
    stand_in: Option<&'a str>,
}

impl CommandHandler<'_, '_> {
    fn dispatch(&mut self, verb: &Verb) -> CommandResult {
        match verb {
            Verb::Init {
                idea,
                max_cycles,
                roles,
                trust_reports,
                gates,
                budget,
            } => self.init(&init::Settings {
                idea: *idea,
                max_cycles: *max_cycles,
                roles: *roles,
                trusts_reports: *trust_reports,
                has_gates: *gates,
                budget: *budget,
            }),
            Verb::Ready => Ok(self.ready()),
            Verb::Claim {
                types,
                lease_seconds,
                prompt,
            } => self.claim(types, *lease_seconds, *prompt),
            Verb::NextPrompt => self.next_prompt(),
            Verb::Heartbeat {
                unit,
                lease_seconds,
            } => {
                let step_index = self.claimed_step(unit)?;
                self.renew(step_index, *lease_seconds)?;
                Ok(self.ok(step_index).with(
                    "lease_expires_at",
                    self.builder.study.steps[step_index].step.lease_expires_at,
                ))
            }
            Verb::Release { unit } => {
                let step_index = self.claimed_step(unit)?;
                self.builder.study.steps[step_index].set(Status::Pending, None);
                self.builder
                    .note_on(step_index, format_args!("released by {}", self.worker));
                Ok(self.ok(step_index))
            }
            Verb::Complete {
                unit,
                status,
                result,
            } => self.complete(unit, *status, result.as_deref()),
            Verb::BeginRun { unit, argv, gpus } => self.begin_run(unit, argv, *gpus),
            Verb::EndRun { unit, run, report } => self.end_run(unit, *run, report.as_deref()),
            Verb::Judge { unit } => self.judge(unit),
            Verb::AfterResultAnalysis { unit, decision } => self.after_analysis(unit, *decision),
            Verb::AfterCritic { unit } => self.after_critic(unit),
            Verb::AfterBlindReview { unit } => self.after_blind_review(unit),
            Verb::SkipCycle { cycle } => self.skip_cycle(*cycle),
            Verb::VerifyClose => self.verify_close(),
            Verb::RecordReviewReport {
                unit,
                cycle,
                report,
            } => self.record_review(unit, *cycle, report),
            Verb::RecordCriticReceipt { receipt } => self.record_critics(receipt),
            Verb::RecordSpending { spent } => self.record_spending(*spent),
        }
    }

    fn ok(&self, step_index: usize) -> Reply {
        Reply::new("ok")
            .with("unit", &self.builder.study.steps[step_index].step.id)
            .with("counts", self.builder.study.counts())
    }

    fn find(&self, unit: &str) -> CommandResult<usize> {
        let study = &self.builder.study;
        let unknown = || {
            Refusal::not_found(
                format!("the study has no unit `{unit}`"),
                text::suggest(unit, study.steps.iter().map(|it| &it.step.id[..])),
            )
        };
        Ok(study.find(unit).ok_or_else(unknown)?)
    }

    fn step_of_kind(&self, unit: &str, kinds: &[StepKind]) -> CommandResult<usize> {
        let step_index = self.find(unit)?;
        let step = &self.builder.study.steps[step_index].step;
        if kinds.contains(&step.step_kind()) {
            return Ok(step_index);
        }
        let wanted: Vec<&str> = kinds.iter().map(|kind| kind.as_str()).collect();
        let message = format!(
            "{unit} is of the type {}, not {}",
            step.kind,
            wanted.join(" or ")
        );
        let refusal = Reply::rejected(5, "wrong_unit_type", message, "use `command`");
        Err(self.with_ending_command(step_index, refusal))
    }

    /// Finds a running step of one of `kinds`, for `judge` and the `after` commands.
    fn running_step(&self, unit: &str, kinds: &[StepKind]) -> CommandResult<usize> {
        let step_index = self.step_of_kind(unit, kinds)?;
        match self.builder.study.steps[step_index].step.status {
            Status::Running
                if self.holds_lease(step_index)
                    || !(self.was_worker_named || self.is_expired(step_index)) =>
            {
                Ok(step_index)
            }
            Status::Running => Err(self.claim_lost(step_index)),
            status => Err(Reply::rejected(
                5,
                "unit_not_running",
                format!("{unit} is {status}"),
                "only a unit that is claimed can be ended",
            )),
        }
    }

    /// Takes the code and the plan of the agent's folder into the study.
    fn import_project(&mut self, step_index: usize) -> CommandResult<()> {
        if let Some(code) = self.project.code {
            self.builder.study.code = self.builder.keep_tree(code)?;
        }
        if let Some(plan) = self.project.plan
            && self.may_change_plan(step_index)?
        {
            self.builder.take_plan(step_index, plan)?;
        }
        Ok(())
    }

    /// Whether the study takes a new plan during this step. A step's first run fixes its criteria,
    /// also for its critics and blind reviewers, and with gates a plan must pass its gate.
    /// A plan that cannot be read may always be mended.
    fn may_change_plan(&self, step_index: usize) -> CommandResult<bool> {
        let study = &self.builder.study;
        let state = &study.steps[step_index];
        let is_past_gate =
            study.has_gates && study.plan.is_some() && state.kind() != StepKind::Planning;
        let judges_a_run = matches!(state.kind(), StepKind::Critic | StepKind::BlindReview);
        let is_fixed = is_past_gate || judges_a_run || state.progress.runs > 0;
        Ok(!is_fixed || !self.builder.plan_criteria()?.unreadable.is_empty())
    }

    fn is_held(&self) -> bool {
        self.job.status().held.is_some()
    }
}
