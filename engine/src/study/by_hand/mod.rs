//! Handles the `muster engine` commands, with which a user's own agent carries out a study's steps.
//!
//! A step is claimed under a lease that goes by a name and by the wall clock. The agent can change
//! anything in its folder, so no file there is believed: the request says what the command saw, and
//! that is compared with what the study remembers. A refusal changes nothing.

mod adopt;
mod endings;
mod judging;
mod prompt;
mod runs;

use muster_proto::study::Status;
use muster_proto::study::by_hand::{DEFAULT_WORKER, LEASE_SECONDS, Project, Reply, Request, Verb};
use muster_proto::{Hash, Refusal, Timestamp, text};
use serde_json::json;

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
    let answer = CommandHandler {
        builder: &mut builder,
        job,
        worker,
        was_worker_named: request.worker.is_some(),
        project: &request.project,
    }
    .dispatch(&request.verb);
    Ok(match answer {
        Ok(mut reply) => {
            let next = builder.finish();
            if let Some(event_hash) = reply.line.get_mut(muster_proto::study::by_hand::EVENT_HASH) {
                *event_hash = json!(next.steering.state);
            }
            (
                reply,
                job.steering
                    .as_ref()
                    .is_some_and(|it| it.state != next.steering.state)
                    .then_some(next),
            )
        }
        Err(refusal) => (refusal, None),
    })
}

/// The handler of one `muster engine` command.
struct CommandHandler<'a, 'builder> {
    builder: &'a mut MoveBuilder<'builder>,
    job: &'a Job,
    worker: &'a str,
    was_worker_named: bool,
    project: &'a Project,
}

impl CommandHandler<'_, '_> {
    fn dispatch(&mut self, verb: &Verb) -> CommandResult {
        match verb {
            Verb::Init {
                idea,
                max_cycles,
                roles,
                trust_reports,
            } => self.init(*idea, *max_cycles, *roles, *trust_reports),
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
        }
    }

    fn ok(&self, step_index: usize) -> Reply {
        Reply::new("ok")
            .with("unit", &self.builder.study.steps[step_index].step.id)
            .with("counts", self.builder.study.counts())
    }

    /// Handles `init` for a study that exists. Running it again cannot loosen the settings that the
    /// study was begun with.
    fn init(
        &mut self,
        idea: Option<Hash>,
        max_cycles: Option<u32>,
        roles: Option<Hash>,
        trust_reports: bool,
    ) -> CommandResult {
        let study = &self.builder.study;
        let job = self.job.id;
        let differs = |given: Option<Hash>, own: Option<Hash>| {
            given.zip(own).is_some_and(|(given, own)| given != own)
        };
        let changed = |reason, what: &str, remedy: &str| {
            Err(Reply::rejected(
                5,
                reason,
                format!("the study {job} was begun {what}"),
                remedy,
            ))
        };
        if max_cycles.is_some_and(|given| given != study.max_cycles) {
            return changed(
                "max_cycles_changed",
                &format!("with --max-cycles {}", study.max_cycles),
                "leave the flag out, or use a new project folder",
            );
        }
        if differs(idea, study.idea) {
            return changed(
                "idea_changed",
                "with another idea.md",
                "put that back, or use a new project folder",
            );
        }
        if differs(roles, study.roles) {
            return changed(
                "roles_changed",
                "with other roles",
                &format!("a person can replace them with `muster retry {job} --roles FILE`"),
            );
        }
        if trust_reports
            && !study.trusts_reports
            && study.steps.iter().any(|state| {
                state.step.kind == "review"
                    && (state.step.status != Status::Pending || !state.step.units.is_empty())
            })
        {
            return changed(
                "trust_changed",
                "without --trust-reports",
                "give it judges with --roles, or use a new project folder",
            );
        }
        self.builder.study.trusts_reports |= trust_reports;
        idea.map(|idea| self.builder.bind_idea(idea)).transpose()?;
        roles
            .map(|roles| self.builder.set_roles(roles))
            .transpose()?;
        Ok(Reply::new("ok")
            .with("job", job)
            .with("counts", self.builder.study.counts()))
    }

    fn is_expired(&self, step_index: usize) -> bool {
        self.builder.study.steps[step_index]
            .step
            .lease_expires_at
            .is_some_and(|end| end <= self.builder.now)
    }

    /// Frees the steps whose leases have run out, and gives their ids.
    fn reclaim_expired(&mut self) -> Vec<String> {
        let expired: Vec<usize> = (0..self.builder.study.steps.len())
            .filter(|&step_index| self.is_expired(step_index))
            .collect();
        let free = |step_index: usize| {
            self.builder.note_on(step_index, "its lease has run out");
            self.builder.study.steps[step_index].set(Status::Pending, None);
            self.builder.study.steps[step_index].step.id.clone()
        };
        expired.into_iter().map(free).collect()
    }

    fn ready(&mut self) -> Reply {
        let reclaimed = self.reclaim_expired();
        let study = &self.builder.study;
        let steps = study
            .ready()
            .map(|step_index| &study.steps[step_index].step);
        let ready: Vec<_> = steps
            .map(|it| json!({"id": it.id, "type": it.kind, "cycle": it.cycle}))
            .collect();
        Reply::new("ok")
            .with("ready", &ready)
            .with("width", ready.len())
            .with("reclaimed", reclaimed)
            .with("counts", study.counts())
    }

    fn renew(&mut self, step_index: usize, seconds: Option<u32>) -> CommandResult<()> {
        if seconds == Some(0) {
            return Err(Refusal::bad_input(
                "a lease cannot last 0 seconds",
                "give --lease-seconds 1 or more",
            )
            .into());
        }
        let step_state = &mut self.builder.study.steps[step_index];
        step_state.lease_seconds = seconds
            .or(Some(step_state.lease_seconds).filter(|it| *it > 0))
            .unwrap_or(LEASE_SECONDS);
        let end_ms =
            self.builder.now.as_millisecond() + i64::from(step_state.lease_seconds) * 1_000;
        step_state.step.lease_expires_at = Timestamp::from_millisecond(end_ms).ok();
        Ok(())
    }

    /// Replies that the step's units are still running. The agent polls for this, so the lease is
    /// renewed only now and then, to save events.
    fn reply_waiting(&mut self, step_index: usize) -> CommandResult {
        let step_state = &self.builder.study.steps[step_index];
        let left_ms = step_state.step.lease_expires_at.map_or(0, |end| {
            end.as_millisecond() - self.builder.now.as_millisecond()
        });
        let reply = Reply::new("waiting").with(
            "units",
            step_state
                .progress
                .awaited_units
                .iter()
                .map(|awaited| &awaited.unit)
                .collect::<Vec<_>>(),
        );
        if left_ms < i64::from(step_state.lease_seconds) * 750 {
            self.renew(step_index, None)?;
        }
        Ok(reply)
    }

    fn grant_lease(&mut self, step_index: usize, lease_seconds: u32) -> CommandResult<()> {
        let step_state = &mut self.builder.study.steps[step_index];
        step_state.step.status = Status::Running;
        step_state.step.claimed_by = Some(self.worker.to_owned());
        step_state.reports_at_claim = self
            .project
            .reports
            .iter()
            .map(|(name, text)| (name.clone(), Hash::of(text.as_bytes())))
            .collect();
        self.builder
            .note_on(step_index, format_args!("claimed by {}", self.worker));
        self.renew(step_index, Some(lease_seconds))
    }

    fn claim(&mut self, types: &[String], lease_seconds: u32, with_prompt: bool) -> CommandResult {
        let reclaimed = self.reclaim_expired();
        let study = &self.builder.study;
        let Some(step_index) = study
            .ready()
            .find(|&step_index| {
                types.is_empty() || types.contains(&study.steps[step_index].step.kind)
            })
            .filter(|_| !self.is_held())
        else {
            let reason = if study.closed {
                "study_closed"
            } else if self.is_held() {
                "study_held"
            } else if study.ready().next().is_some() {
                "no_ready_unit_of_these_types"
            } else if study.blocked.is_some() {
                "study_blocked"
            } else {
                "no_ready_unit"
            };
            return Ok(Reply::new("empty")
                .with("reason", reason)
                .with("reclaimed", reclaimed)
                .with("counts", study.counts()));
        };
        self.grant_lease(step_index, lease_seconds)?;
        let reply = Reply::new("claimed")
            .with("unit", &self.builder.study.steps[step_index].step)
            .with("reclaimed", reclaimed);
        Ok(if with_prompt {
            self.with_prompt(reply, step_index)
        } else {
            reply
        })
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

    fn claim_lost(&self, step_index: usize) -> Reply {
        let step = &self.builder.study.steps[step_index].step;
        let why = match &step.claimed_by {
            Some(_) if self.is_expired(step_index) => "its lease has run out".to_owned(),
            Some(holder) => format!("{holder} does"),
            None => format!("it is {}", step.status),
        };
        Reply::rejected(
            3,
            "claim_lost",
            format!("{} does not hold {}: {why}", self.worker, step.id),
            "drop this work, and claim a unit again",
        )
    }

    fn holds_lease(&self, step_index: usize) -> bool {
        self.builder.study.steps[step_index]
            .step
            .claimed_by
            .as_deref()
            == Some(self.worker)
            && !self.is_expired(step_index)
    }

    fn claimed_step(&self, unit: &str) -> CommandResult<usize> {
        let step_index = self.find(unit)?;
        if self.holds_lease(step_index) {
            Ok(step_index)
        } else {
            Err(self.claim_lost(step_index))
        }
    }

    fn step_of_kind(&self, unit: &str, kinds: &[&str]) -> CommandResult<usize> {
        let step_index = self.find(unit)?;
        match &self.builder.study.steps[step_index].step.kind {
            kind if kinds.contains(&&kind[..]) => Ok(step_index),
            kind => Err(self.with_ending_command(
                step_index,
                Reply::rejected(
                    5,
                    "wrong_unit_type",
                    format!("{unit} is of the type {kind}, not {}", kinds.join(" or ")),
                    "use `command`",
                ),
            )),
        }
    }

    /// Finds a running step of one of `kinds`, for `judge` and the `after` commands.
    fn running_step(&self, unit: &str, kinds: &[&str]) -> CommandResult<usize> {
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

    /// Takes the code and the plan of the agent's folder into the study. The plan is not taken once
    /// the step has run, so its criteria stay.
    fn import_project(&mut self, step_index: usize) -> CommandResult<()> {
        if let Some(code) = self.project.code {
            self.builder.study.code = self.builder.keep_tree(code)?;
        }
        if let Some(plan) = self
            .project
            .plan
            .filter(|_| self.builder.study.steps[step_index].progress.runs == 0)
        {
            self.builder.study.plan = Some(self.builder.keep(plan));
        }
        Ok(())
    }

    fn is_held(&self) -> bool {
        self.job.status().held.is_some()
    }
}
