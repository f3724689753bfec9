//! Handles `ready` and `claim`, and keeps the leases under which a user's own agent holds steps.

use super::{CommandHandler, CommandResult};
use muster_proto::study::Status;
use muster_proto::study::by_hand::{LEASE_SECONDS, Reply};
use muster_proto::{Hash, Refusal, Timestamp};
use serde_json::json;

/// How often a step's lease may run out before the step is blocked.
const MAX_EXPIRIES: u32 = 3;

impl CommandHandler<'_, '_> {
    fn is_overdue(&self, step_index: usize) -> bool {
        let end = self.builder.study.steps[step_index].step.lease_expires_at;
        end.is_some_and(|end| end <= self.builder.now)
    }

    /// Whether the step's holder has lost it to the clock.
    pub(super) fn is_expired(&self, step_index: usize) -> bool {
        self.is_overdue(step_index) && !self.builder.study.steps[step_index].outlasts_lease
    }

    /// Frees the steps whose leases have run out, and gives their ids. A step that has outlived too
    /// many leases is blocked instead.
    pub(super) fn reclaim_expired(&mut self) -> Vec<String> {
        let mut reclaimed = Vec::new();
        for step_index in 0..self.builder.study.steps.len() {
            if !self.is_expired(step_index) {
                continue;
            }
            let state = &mut self.builder.study.steps[step_index];
            state.progress.expiries += 1;
            if state.progress.expiries >= MAX_EXPIRIES {
                self.builder.block(
                    Some(step_index),
                    format!("its lease has run out {MAX_EXPIRIES} times"),
                );
            } else {
                state.set(Status::Pending, None);
                reclaimed.push(state.step.id.clone());
                self.builder.note_on(step_index, "its lease has run out");
            }
        }
        reclaimed
    }

    /// Returns the steps that a worker may take: those that are ready, and those that their holder
    /// keeps only until another worker wants them.
    pub(super) fn claimable(&self) -> Vec<usize> {
        let study = &self.builder.study;
        let mut steps: Vec<usize> = study.ready().collect();
        if !study.is_halted() {
            steps.extend((0..study.steps.len()).filter(|&step_index| self.is_overdue(step_index)));
        }
        steps
    }

    pub(super) fn ready(&mut self) -> Reply {
        let reclaimed = self.reclaim_expired();
        let study = &self.builder.study;
        let steps = self
            .claimable()
            .into_iter()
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

    pub(super) fn renew(&mut self, step_index: usize, seconds: Option<u32>) -> CommandResult<()> {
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
    pub(super) fn reply_waiting(&mut self, step_index: usize) -> CommandResult {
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

    pub(super) fn grant_lease(
        &mut self,
        step_index: usize,
        lease_seconds: u32,
    ) -> CommandResult<()> {
        let step_state = &mut self.builder.study.steps[step_index];
        step_state.set(Status::Running, None);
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

    pub(super) fn claim(
        &mut self,
        types: &[String],
        lease_seconds: u32,
        with_prompt: bool,
    ) -> CommandResult {
        let reclaimed = self.reclaim_expired();
        let study = &self.builder.study;
        let mut wanted = self.claimable();
        wanted.retain(|&step_index| {
            types.is_empty() || types.contains(&study.steps[step_index].step.kind)
        });
        let Some(&step_index) = wanted.first().filter(|_| !self.is_held()) else {
            let reason = if study.closed {
                "study_closed"
            } else if self.is_held() {
                "study_held"
            } else if study.ready().next().is_some() {
                "no_ready_unit_of_these_types"
            } else if study.obstacle().is_some() {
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
            .with("ready_remaining", wanted.len() - 1)
            .with("reclaimed", reclaimed)
            .with("counts", self.builder.study.counts());
        Ok(if with_prompt {
            self.with_prompt(reply, step_index)
        } else {
            reply
        })
    }

    pub(super) fn claim_lost(&self, step_index: usize) -> Reply {
        let step = &self.builder.study.steps[step_index].step;
        let why = match &step.claimed_by {
            Some(_) if self.is_expired(step_index) => "its lease has run out".to_owned(),
            Some(holder) => format!("{holder} does"),
            None => format!("it is {}", step.status),
        };
        let message = format!("{} does not hold {}: {why}", self.worker, step.id);
        let remedy = "drop this work, and claim a unit with `command`; if you claimed this one under another name, give that as --worker";
        Reply::rejected(3, "claim_lost", message, remedy)
            .with("command", self.next_prompt_command())
    }

    pub(super) fn holds_lease(&self, step_index: usize) -> bool {
        self.builder.study.steps[step_index]
            .step
            .claimed_by
            .as_deref()
            == Some(self.worker)
            && !self.is_expired(step_index)
    }

    /// Finds a step, and refuses unless the calling worker holds its lease.
    pub(super) fn claimed_step(&self, unit: &str) -> CommandResult<usize> {
        let step_index = self.find(unit)?;
        if self.holds_lease(step_index) {
            Ok(step_index)
        } else {
            Err(self.claim_lost(step_index))
        }
    }
}
