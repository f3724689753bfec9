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
type Answer<T = Reply> = Result<T, Reply>;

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
        is_named: request.worker.is_some(),
        project: &request.project,
    }
    .carry_out(&request.verb);
    Ok(match answer {
        Ok(mut reply) => {
            let next = builder.finish();
            reply
                .line
                .get_mut(muster_proto::study::by_hand::EVENT_HASH)
                .into_iter()
                .for_each(|it| *it = json!(next.steering.state));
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
    is_named: bool,
    project: &'a Project,
}

impl CommandHandler<'_, '_> {
    fn carry_out(&mut self, verb: &Verb) -> Answer {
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
                let at = self.held(unit)?;
                self.renew(at, *lease_seconds)?;
                Ok(self.ok(at).with(
                    "lease_expires_at",
                    self.builder.study.steps[at].step.lease_expires_at,
                ))
            }
            Verb::Release { unit } => {
                let at = self.held(unit)?;
                self.builder.study.steps[at].set(Status::Pending, None);
                self.builder
                    .note_on(at, format_args!("released by {}", self.worker));
                Ok(self.ok(at))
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

    fn ok(&self, at: usize) -> Reply {
        Reply::new("ok")
            .with("unit", &self.builder.study.steps[at].step.id)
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
    ) -> Answer {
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
            && study.steps.iter().any(|it| {
                it.step.kind == "review"
                    && (it.step.status != Status::Pending || !it.step.units.is_empty())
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
            .map(|roles| self.builder.take_roles(roles))
            .transpose()?;
        Ok(Reply::new("ok")
            .with("job", job)
            .with("counts", self.builder.study.counts()))
    }

    fn is_expired(&self, at: usize) -> bool {
        self.builder.study.steps[at]
            .step
            .lease_expires_at
            .is_some_and(|end| end <= self.builder.now)
    }

    /// Frees the steps whose leases have run out, and gives their ids.
    fn reclaim(&mut self) -> Vec<String> {
        let expired: Vec<usize> = (0..self.builder.study.steps.len())
            .filter(|&at| self.is_expired(at))
            .collect();
        let free = |at: usize| {
            self.builder.note_on(at, "its lease has run out");
            self.builder.study.steps[at].set(Status::Pending, None);
            self.builder.study.steps[at].step.id.clone()
        };
        expired.into_iter().map(free).collect()
    }

    fn ready(&mut self) -> Reply {
        let reclaimed = self.reclaim();
        let study = &self.builder.study;
        let steps = study.ready().map(|at| &study.steps[at].step);
        let ready: Vec<_> = steps
            .map(|it| json!({"id": it.id, "type": it.kind, "cycle": it.cycle}))
            .collect();
        Reply::new("ok")
            .with("ready", &ready)
            .with("width", ready.len())
            .with("reclaimed", reclaimed)
            .with("counts", study.counts())
    }

    fn renew(&mut self, at: usize, seconds: Option<u32>) -> Answer<()> {
        if seconds == Some(0) {
            return Err(Refusal::bad_input(
                "a lease cannot last 0 seconds",
                "give --lease-seconds 1 or more",
            )
            .into());
        }
        let step_state = &mut self.builder.study.steps[at];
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
    fn waiting(&mut self, at: usize) -> Answer {
        let step_state = &self.builder.study.steps[at];
        let left_ms = step_state.step.lease_expires_at.map_or(0, |end| {
            end.as_millisecond() - self.builder.now.as_millisecond()
        });
        let reply = Reply::new("waiting").with(
            "units",
            step_state
                .work
                .awaited_units
                .iter()
                .map(|awaited| &awaited.unit)
                .collect::<Vec<_>>(),
        );
        if left_ms < i64::from(step_state.lease_seconds) * 750 {
            self.renew(at, None)?;
        }
        Ok(reply)
    }

    fn take(&mut self, at: usize, lease_seconds: u32) -> Answer<()> {
        let step_state = &mut self.builder.study.steps[at];
        step_state.step.status = Status::Running;
        step_state.step.claimed_by = Some(self.worker.to_owned());
        step_state.at_claim = self
            .project
            .reports
            .iter()
            .map(|(name, text)| (name.clone(), Hash::of(text.as_bytes())))
            .collect();
        self.builder
            .note_on(at, format_args!("claimed by {}", self.worker));
        self.renew(at, Some(lease_seconds))
    }

    fn claim(&mut self, types: &[String], lease_seconds: u32, with_prompt: bool) -> Answer {
        let reclaimed = self.reclaim();
        let study = &self.builder.study;
        let Some(at) = study
            .ready()
            .find(|&at| types.is_empty() || types.contains(&study.steps[at].step.kind))
            .filter(|_| !self.is_held())
        else {
            let reason = match () {
                () if study.closed => "study_closed",
                () if self.is_held() => "study_held",
                () if study.ready().next().is_some() => "no_ready_unit_of_these_types",
                () if study.blocked.is_some() => "study_blocked",
                () => "no_ready_unit",
            };
            return Ok(Reply::new("empty")
                .with("reason", reason)
                .with("reclaimed", reclaimed)
                .with("counts", study.counts()));
        };
        self.take(at, lease_seconds)?;
        let reply = Reply::new("claimed")
            .with("unit", &self.builder.study.steps[at].step)
            .with("reclaimed", reclaimed);
        Ok(if with_prompt {
            self.with_prompt(reply, at)
        } else {
            reply
        })
    }

    fn find(&self, unit: &str) -> Answer<usize> {
        let study = &self.builder.study;
        let unknown = || {
            Refusal::not_found(
                format!("the study has no unit `{unit}`"),
                text::suggest(unit, study.steps.iter().map(|it| &it.step.id[..])),
            )
        };
        Ok(study.find(unit).ok_or_else(unknown)?)
    }

    fn claim_lost(&self, at: usize) -> Reply {
        let step = &self.builder.study.steps[at].step;
        let why = match &step.claimed_by {
            Some(_) if self.is_expired(at) => "its lease has run out".to_owned(),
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

    fn holds(&self, at: usize) -> bool {
        self.builder.study.steps[at].step.claimed_by.as_deref() == Some(self.worker)
            && !self.is_expired(at)
    }

    fn held(&self, unit: &str) -> Answer<usize> {
        let at = self.find(unit)?;
        if self.holds(at) {
            Ok(at)
        } else {
            Err(self.claim_lost(at))
        }
    }

    fn of_kind(&self, unit: &str, kinds: &[&str]) -> Answer<usize> {
        let at = self.find(unit)?;
        match &self.builder.study.steps[at].step.kind {
            kind if kinds.contains(&&kind[..]) => Ok(at),
            kind => Err(self.naming_its_command(
                at,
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
    fn running(&self, unit: &str, kinds: &[&str]) -> Answer<usize> {
        let at = self.of_kind(unit, kinds)?;
        match self.builder.study.steps[at].step.status {
            Status::Running if self.holds(at) || !(self.is_named || self.is_expired(at)) => Ok(at),
            Status::Running => Err(self.claim_lost(at)),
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
    fn take_project(&mut self, at: usize) -> Answer<()> {
        if let Some(code) = self.project.code {
            self.builder.study.code = self.builder.keep_tree(code)?;
        }
        if let Some(plan) = self
            .project
            .plan
            .filter(|_| self.builder.study.steps[at].work.runs == 0)
        {
            self.builder.study.plan = Some(self.builder.keep(plan));
        }
        Ok(())
    }

    fn is_held(&self) -> bool {
        self.job.status().held.is_some()
    }
}
