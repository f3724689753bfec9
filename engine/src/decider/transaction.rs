//! The transaction through which the commands of one step read and change the decider's state. When it is closed,
//! their events become one commit.

use std::collections::BTreeSet;

use muster_proto::api::{JobState, JobStatus};
use muster_proto::attention::AlertKind;
use muster_proto::ledger::Event;
use muster_proto::plan::Plan;
use muster_proto::wire::ShellEnv;
use muster_proto::{JobId, Refusal};

use super::commit::{Commit, JobRow, LedgerLine};
use super::config::{Config, Time};
use super::effects::EndedAttempt;
use super::history::History;
use super::memory::Memory;
use super::shells::visible_devices;
use crate::queue::{Job, Queue, sources_of};

/// The decider's state, lent to each command of a step. What they change is committed at once.
///
/// Nothing in it is public, so every command is one of those in [`commands`](super::commands).
pub struct Transaction<'a> {
    pub(super) memory: &'a mut Memory,
    pub(super) config: &'a Config,
    pub(super) history: &'a dyn History,
    pub(super) time: Time,
    /// What commands store beside their events.
    pub(super) commit: Commit,
}

/// What the events of a step mean for its effects.
#[derive(Default)]
pub struct EventSummary {
    /// Whether a job has stopped running.
    pub has_job_stopped: bool,
    /// Whether a worker may have to stop an attempt, or to pass on an answer.
    pub has_news_for_workers: bool,
    /// The attempts that have ended.
    pub ended_attempts: Vec<EndedAttempt>,
}

impl Transaction<'_> {
    pub(super) fn queue(&mut self) -> &mut Queue {
        &mut self.memory.queue
    }

    /// Brings a job into memory, if there is such a job.
    pub(super) fn load(&mut self, id: JobId) -> Result<(), Refusal> {
        self.memory.load(self.config, self.history, id)
    }

    /// Returns a job, which is loaded if need be.
    pub(super) fn job(&mut self, id: JobId) -> Result<&Job, Refusal> {
        self.load(id)?;
        self.memory.queue.job(id)
    }

    /// Returns the queue, with this job loaded.
    pub(super) fn queue_with(&mut self, id: JobId) -> Result<&mut Queue, Refusal> {
        self.job(id)?;
        Ok(self.queue())
    }

    /// Returns the queue, with the jobs loaded whose units `plan` needs.
    pub(super) fn queue_for(&mut self, plan: &Plan) -> Result<&mut Queue, Refusal> {
        for source in sources_of(plan) {
            self.load(source)?;
        }
        Ok(self.queue())
    }

    /// Loads the jobs that need units of `source`, but not those that are done and so need nothing any more.
    /// One that cannot be loaded does not keep the others out.
    pub(super) fn load_dependants(&mut self, source: JobId) -> Result<(), Refusal> {
        let mut result = Ok(());
        for id in self.job(source)?.dependants() {
            let is_done = |status: JobStatus| status.state == JobState::Done;
            if self.memory.queue.find_job(id).is_none() && !self.status(id)?.is_some_and(is_done) {
                result = result.and(self.load(id));
            }
        }
        result
    }

    /// Passes each change of a job on to the jobs that need its units, and from those to theirs.
    fn tell_dependants(&mut self) {
        while let Some((source, change)) = self.queue().take_changed_source() {
            // A dependant that cannot be loaded now catches up when its source next starts or stops.
            self.load_dependants(source).ok();
            self.queue().tell_dependants(source, &change);
        }
    }

    /// Returns the status of a job, if there is such a job. An idle job is not replayed for this.
    pub(super) fn status(&self, id: JobId) -> Result<Option<JobStatus>, Refusal> {
        let queue = &self.memory.queue;
        if queue.find_job(id).is_some() {
            queue.status(id).map(Some)
        } else {
            self.history.status(id)
        }
    }

    /// Makes `shell` the environment of a job's units. Only the local pool does that.
    pub(super) fn keep_shell(&mut self, id: JobId, shell: ShellEnv) -> Result<(), Refusal> {
        if !self.config.is_local {
            return Ok(());
        }
        let Memory { queue, secrets, .. } = &mut *self.memory;
        queue.set_visible_devices(id, visible_devices(&shell));
        let storable = secrets.extract(queue.job(id)?, shell);
        self.commit.shells.insert(id, Some(storable));
        self.commit.secret_names = Some(secrets.names().clone());
        Ok(())
    }

    /// Adds the commands' events to the commit, with all that follows from them.
    pub(super) fn close(mut self) -> (Commit, EventSummary) {
        self.tell_dependants();
        let mut summary = EventSummary::default();
        let mut changed_jobs = BTreeSet::new();
        let mut has_pool_changed = false;
        let mut changed_workers = BTreeSet::new();
        for (at, event) in self.memory.queue.take_events() {
            let bytes = self.memory.head.append(at, &event);
            self.add_line(&event, bytes);
            changed_jobs.extend(event.job());
            has_pool_changed |= changes_pool_record(&event);
            changed_workers.extend(self.memory.queue.state().pool.workers_changed_by(&event));
            summary.has_news_for_workers |= is_news_for_workers(&event);
            summary
                .ended_attempts
                .extend(EndedAttempt::in_event(&self.memory.queue, &event));
        }
        if has_pool_changed {
            self.commit.pool = Some(self.memory.queue.pool_change(changed_workers));
        }
        self.commit.blobs.extend(self.memory.queue.take_blobs());
        for id in changed_jobs {
            summary.has_job_stopped |= self.record_job(id) != Some(JobState::Running);
        }
        (self.commit, summary)
    }

    /// Adds the line of the event that has just become the head.
    fn add_line(&mut self, event: &Event, bytes: Vec<u8>) {
        let head = self.memory.head;
        let job = event.job();
        self.commit.head = Some(head);
        self.commit.lines.push(LedgerLine {
            seq: head.seq,
            job,
            bytes,
        });
        if let Some(job) = job {
            self.memory.jobs.add_unsaved_events(job, 1);
        }
        if needs_notification(&self.memory.queue, event) {
            self.commit.queued_notifications.push(head.seq);
        }
    }

    /// Brings the store's records of a changed job up to date, and returns the job's state.
    fn record_job(&mut self, id: JobId) -> Option<JobState> {
        let Memory {
            queue,
            jobs,
            secrets,
            ..
        } = &mut *self.memory;
        let job = queue.find_job(id)?;
        if jobs.note_change(job) {
            self.commit.jobs.push(JobRow::of(job));
        }
        // A failed job keeps its shell, since a retry from the dashboard has none to bring.
        if job.state() == JobState::Done {
            self.commit.shells.insert(id, None);
            secrets.forget(id);
        }
        Some(job.state())
    }
}

fn changes_pool_record(event: &Event) -> bool {
    event.job().is_none() || matches!(event, Event::JobSubmitted { .. } | Event::Grouped { .. })
}

fn is_news_for_workers(event: &Event) -> bool {
    matches!(
        event,
        Event::Cancelled { .. }
            | Event::WorkerDrained { .. }
            | Event::Preempted { .. }
            | Event::LeaseExpired { .. }
            | Event::ReviewAnswered { .. }
    )
}

/// Whether an event needs a person, and its job has a `notify`. A `notify` is not told of its own failure.
fn needs_notification(queue: &Queue, event: &Event) -> bool {
    let is_failed_notification = matches!(
        event,
        Event::Attention {
            call: AlertKind::Undelivered,
            ..
        }
    );
    if !event.needs_attention() || is_failed_notification {
        return false;
    }
    let job = event.job().and_then(|id| queue.find_job(id));
    job.is_some_and(|job| job.plan.notify.is_some())
}
