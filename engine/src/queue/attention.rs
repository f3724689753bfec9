//! Decides when to notify a person: of a review request, a silent attempt, a stuck job or a
//! finished group.
//!
//! These periods are long and must outlast restarts, so they go by the coordinator's wall clock. A
//! jump of that clock notifies somebody early, or ends the wait for a review early, and touches no lease.

use muster_proto::api::{ChangeReply, JobState};
use muster_proto::attention::{AlertKind, Response, Review};
use muster_proto::ledger::Event;
use muster_proto::{JobId, Refusal, Token, limits, text};

use super::job::millis_since;
use super::{Job, Queue};

impl Queue {
    /// Records an attempt's request for a review, if it is new. Returns `None` while the request is
    /// open, and then its answer, which is `None` for a request that only informs.
    pub(super) fn record_review_request(
        &mut self,
        token: Token,
        review: &Review,
    ) -> Option<Option<Response>> {
        let (tracked, leased) = self.leased(token);
        if review.number > leased.reviews {
            let job = tracked.job;
            let unit = self.loaded(tracked.job).unit_name(tracked.unit);
            let attempt = leased.lease.attempt;
            self.emit(Event::ReviewRequested {
                job,
                unit,
                attempt,
                review: Box::new(review.clone()),
            });
        }
        let leased = self.lease_record(token);
        leased
            .open_review
            .is_none()
            .then(|| leased.response.clone())
    }

    /// Records the answer of the user `by` to a unit's open request for a review.
    pub fn answer(
        &mut self,
        id: JobId,
        unit: &str,
        response: Response,
        by: String,
    ) -> Result<ChangeReply, Refusal> {
        let job = self.job(id)?;
        let index = job.find(unit)?;
        if job
            .leases
            .get(&index)
            .is_none_or(|leased| leased.open_review.is_none() || leased.stop_cause.is_some())
        {
            let message = format!(
                "{id}/{unit} waits for no answer: it is {}",
                job.unit_state(index)
            );
            return Err(Refusal::wrong_state(
                message,
                format!("`muster status {id}` lists the requests that do"),
            ));
        }
        if response.message.len() > limits::MESSAGE_BYTES {
            return Err(Refusal::bad_input(
                "the message is longer than 4 KiB",
                "shorten it",
            ));
        }
        let token = job.leases[&index].lease.token;
        self.emit(Event::ReviewAnswered {
            job: id,
            unit: job.unit_name(index),
            response,
            by: Some(by),
        });
        self.tracked_leases
            .entry(token)
            .and_modify(|tracked| tracked.has_new_answer = true);
        Ok(ChangeReply {
            job: id,
            units: 1,
            notes: Vec::new(),
        })
    }

    pub(super) fn check_silence(&mut self, token: Token, silent_ms: u64) {
        let (tracked, leased) = self.leased(token);
        let job = self.loaded(tracked.job);
        let periods = self.loaded(tracked.job).plan.attention;
        let level = [
            (periods.stale_ms, AlertKind::Stale),
            (periods.idle_ms, AlertKind::Idle),
        ]
        .into_iter()
        .find(|(period, _)| silent_ms >= *period);
        // An interactive unit has no log, so it always seems silent.
        let should_print = leased.open_review.is_none() && !leased.spec.interactive;
        let Some((_, call)) = level.filter(|_| should_print) else {
            return;
        };
        // It is the same silence if it began before the last notification.
        let is_known = leased.silence.is_some_and(|(called, at)| {
            called == call && millis_since(at.as_millisecond(), self.now.wall) <= silent_ms
        });
        if !is_known {
            let unit = job.unit_name(tracked.unit);
            let message = format!(
                "{unit} is {call}: it has printed nothing on {} for {}",
                leased.lease.worker,
                text::duration(silent_ms)
            );
            self.emit(Event::Attention {
                job: job.id,
                call,
                unit: Some(unit),
                group: None,
                message,
            });
        }
    }

    /// Answers reviews that have timed out, and reports jobs that are stuck.
    pub(super) fn check_timeouts(&mut self) {
        let mut events = Vec::new();
        for job in self.state.jobs.values() {
            events.extend(self.timed_out_reviews(job));
            events.extend(self.stuck_alert(job));
        }
        for event in events {
            self.emit(event);
        }
    }

    /// Returns the plan's default answer to each review for which nobody has answered in time.
    fn timed_out_reviews(&self, job: &Job) -> Vec<Event> {
        let mut events = Vec::new();
        for (&index, leased) in &job.leases {
            if leased.stop_cause.is_none()
                && let Some((_, asked)) = &leased.open_review
                && let Some(rule) = leased.spec.review
                && millis_since(asked.as_millisecond(), self.now.wall) >= rule.after_ms
            {
                let response = Response {
                    action: rule.then,
                    message: format!("nobody answered within {}", text::duration(rule.after_ms)),
                };
                events.push(Event::ReviewAnswered {
                    job: job.id,
                    unit: job.unit_name(index),
                    response,
                    by: None,
                });
            }
        }
        events
    }

    /// Returns an alert if the job has had ready units for too long without running any.
    fn stuck_alert(&self, job: &Job) -> Option<Event> {
        let idle_ms = millis_since(job.updated.as_millisecond(), self.now.wall);
        let is_waiting =
            job.leases.is_empty() && !job.ready.is_empty() && job.state() == JobState::Running;
        if !is_waiting || job.was_reported_stuck || idle_ms < job.plan.attention.stuck_ms {
            return None;
        }
        let notes = self.placement_notes(job);
        let why = notes
            .first()
            .map_or("it waits behind other work", String::as_str);
        let message = format!(
            "nothing of it has run for {}: {why}",
            text::duration(idle_ms)
        );
        Some(Event::Attention {
            job: job.id,
            call: AlertKind::Stuck,
            unit: None,
            group: None,
            message,
        })
    }

    /// Brings the pool's record of groups up to date with a job that has changed.
    pub(super) fn update_groups(&mut self, job: JobId) {
        let known = |group: &String| {
            self.state
                .pool
                .groups
                .get(group)
                .and_then(|jobs| jobs.get(&job))
                .copied()
        };
        let groups = self
            .loaded(job)
            .groups
            .iter()
            .map(|(group, counts)| (group, counts.are_all_done()));
        let changed: Vec<_> = groups
            .filter(|(group, done)| known(group) != Some(*done))
            .map(|(group, done)| (group.clone(), done))
            .collect();
        for (group, done) in changed {
            self.emit(Event::Grouped {
                job,
                group: group.clone(),
                done,
            });
            let jobs = &self.state.pool.groups[&group];
            if jobs.values().all(|done| *done) {
                let message = format!(
                    "the group {group} is ready for synthesis: all its units in {} are done",
                    text::some_of(jobs.keys().map(JobId::to_string), 10)
                );
                self.emit(Event::Attention {
                    job,
                    call: AlertKind::Synthesis,
                    unit: None,
                    group: Some(group),
                    message,
                });
            }
        }
    }

    /// Records, once for a job, that its `notify` does not work.
    pub fn note_undelivered(&mut self, job: JobId, why: &str) {
        if self.job(job).is_ok_and(|job| job.notify_failure.is_none()) {
            let message = format!("`notify` failed: {}", text::clip(why, 500));
            self.emit(Event::Attention {
                job,
                call: AlertKind::Undelivered,
                unit: None,
                group: None,
                message,
            });
        }
    }
}
