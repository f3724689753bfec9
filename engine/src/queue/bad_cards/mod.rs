//! Tells a faulty GPU (a card) from a faulty program, and sets faulty cards aside.
//!
//! A card can fail every program while its driver answers as ever, and a program's own bug can print a
//! CUDA error on every card. So a unit that fails with such an error is tried on another card for free,
//! as is the last of several that failed in a row on one card. Only its success there sets the first card
//! aside. If it fails there too, the failure is its own, and that error earns its job no more free tries.
//!
//! A card that is set aside gets a unit again after a while, at no cost to that unit, and any success
//! clears it. All of this is soft state, which a restart of the coordinator or of the worker forgets.

mod health;

use muster_proto::ledger::{Lease, Verdict};
use muster_proto::receipt::{GpuError, GpuErrorSource, Outcome, Receipt};
use muster_proto::{JobId, WorkerName, limits};
use serde::{Deserialize, Serialize};

use super::job::LeaseRecord;
use super::{Job, Queue, UnitIndex};
pub(super) use health::CardHealth;

/// The number of units that must fail in a row on a card to make it suspect, whatever their logs
/// say.
const FAILURES_TO_SUSPECT: usize = 3;
/// The number of jobs whose failures a card's record holds. The newest are kept.
const JOBS_REMEMBERED: usize = 16;
/// The number of tries for a unit whose log names a hardware fault. A machine can have several bad
/// cards.
const TRIES_AFTER_HARDWARE_ERRORS: usize = 4;
/// The number of tries for a unit with any other failure that may be its card's fault.
const TRIES_AFTER_OTHER_ERRORS: usize = 2;

/// One GPU of one worker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct CardId {
    pub worker: WorkerName,
    pub uuid: String,
}

pub(super) fn cards_of(lease: &Lease) -> Vec<CardId> {
    lease
        .gpus
        .iter()
        .map(|uuid| CardId {
            worker: lease.worker.clone(),
            uuid: uuid.clone(),
        })
        .collect()
}

/// The cards that were part of every one of these failures.
pub(super) fn common_cards(failures: &[Vec<CardId>]) -> Vec<CardId> {
    let mut common = failures.first().cloned().unwrap_or_default();
    common.retain(|card| failures.iter().all(|cards| cards.contains(card)));
    common
}

/// An attempt on GPUs that has just ended.
pub(super) struct GpuAttempt {
    job: JobId,
    index: UnitIndex,
    cards: Vec<CardId>,
    /// The event that granted its lease.
    granted_at_seq: u64,
    /// The cards of the unit's earlier failures that cost it nothing.
    earlier: Vec<Vec<CardId>>,
    error: Option<GpuError>,
}

impl Queue {
    pub(super) fn gpu_attempt(
        &self,
        job: &Job,
        index: UnitIndex,
        leased: &LeaseRecord,
        rank: u32,
        receipt: &Receipt,
    ) -> GpuAttempt {
        let is_own = |error: &GpuError| {
            self.job_gpu_errors
                .get(&job.id)
                .is_some_and(|it| it.contains(&error.message))
        };
        GpuAttempt {
            job: job.id,
            index,
            cards: cards_of(leased.node(rank)),
            granted_at_seq: leased.seq,
            earlier: job.history(index).failed_on.clone(),
            error: receipt.gpu_error.clone().filter(|error| !is_own(error)),
        }
    }

    fn health(&self, card: &CardId) -> Option<&CardHealth> {
        self.presence.get(&card.worker)?.card_health.get(&card.uuid)
    }

    fn health_mut(&mut self, card: &CardId) -> Option<&mut CardHealth> {
        self.presence
            .get_mut(&card.worker)?
            .card_health
            .get_mut(&card.uuid)
    }

    /// The verdict on a failure that is not held against its unit, because its card may be to blame.
    pub(super) fn blame_card(
        &self,
        attempt: &GpuAttempt,
        receipt: &Receipt,
    ) -> Option<(Verdict, String)> {
        let worker = &attempt.cards.first()?.worker;
        let job = self.loaded(attempt.job);
        let has_free_attempts = job.history(attempt.index).free_attempts < limits::FREE_ATTEMPTS;
        let source = attempt.error.as_ref().map(|error| error.source);
        let error_text = attempt
            .error
            .as_ref()
            .map_or_else(|| receipt.ending(), |error| error.message.clone());
        if source == Some(GpuErrorSource::Driver) {
            let verdict = if has_free_attempts {
                Verdict::Again
            } else {
                Verdict::Blocked
            };
            return Some((
                verdict,
                format!("a fault of a GPU of {worker}, not of the unit: {error_text}"),
            ));
        }
        if receipt.outcome != Outcome::Failed {
            return None;
        }

        let is_hardware = source == Some(GpuErrorSource::HardwareMessage);
        let is_known_bad = attempt.cards.iter().any(|card| {
            self.health(card)
                .is_some_and(|health| health.aside_because.is_some())
        });
        if source.is_none() && !is_known_bad && !self.should_probe_card(attempt) {
            return None;
        }
        let mut failures = attempt.earlier.clone();
        failures.push(attempt.cards.clone());
        let one_card_explains_all = !common_cards(&failures).is_empty();
        let most_tries = if is_hardware {
            TRIES_AFTER_HARDWARE_ERRORS
        } else {
            TRIES_AFTER_OTHER_ERRORS
        };
        let has_tries_left = has_free_attempts && failures.len() < most_tries;
        let deserves_another =
            has_tries_left || (has_free_attempts && (one_card_explains_all || is_known_bad));
        let uuids: Vec<&str> = attempt
            .cards
            .iter()
            .map(|card| card.uuid.as_str())
            .collect();
        let failure = format!(
            "it failed with {error_text} on {} of {worker}",
            uuids.join(", ")
        );
        if deserves_another && self.has_other_cards(job, attempt.index, &failures) {
            Some((
                Verdict::Again,
                format!("{failure}, so it is tried on another GPU"),
            ))
        } else if !is_hardware || !one_card_explains_all {
            None
        } else if has_tries_left {
            Some((
                Verdict::Again,
                format!("{failure}; the pool has no other GPU for it, so it is tried there again"),
            ))
        } else {
            let remedy = format!(
                "reset the GPU or add another, and run `muster retry {}`",
                job.id
            );
            Some((
                Verdict::Blocked,
                format!("{failure}, and the pool has no other GPU for it; {remedy}"),
            ))
        }
    }

    /// Whether this failure completes a run of failures on a card, so that the unit should be tried
    /// on another. A worker's only card is left to quarantine.
    fn should_probe_card(&self, attempt: &GpuAttempt) -> bool {
        let is_open = |(job, index): (JobId, UnitIndex)| {
            self.job(job).is_ok_and(|job| {
                job.is_unfinished(index) && !job.history(index).failed_on.is_empty()
            })
        };
        let is_suspect = |card: &CardId| {
            let Some(health) = self.health(card) else {
                return false;
            };
            let count = health.failure_count()
                + usize::from(!health.has_failed(attempt.job, attempt.index));
            count >= FAILURES_TO_SUSPECT << health.times_cleared.min(20)
                && !health.probe.is_some_and(is_open)
                && self.machine(&card.worker).gpus.len() > attempt.cards.len()
        };
        attempt.earlier.is_empty() && attempt.cards.iter().any(is_suspect)
    }

    /// Updates the health of cards from a recorded receipt. `is_blamed` says that
    /// [`Queue::blame_card`] gave its verdict.
    pub(super) fn update_card_health(
        &mut self,
        attempt: &GpuAttempt,
        outcome: Outcome,
        is_blamed: bool,
    ) {
        match outcome {
            Outcome::Succeeded => {
                self.clear_cards(attempt);
                self.set_aside_earlier_cards(attempt);
            }
            Outcome::Failed => {
                self.note_card_failure(attempt, is_blamed);
                if !is_blamed && attempt.earlier.iter().any(|cards| *cards != attempt.cards) {
                    self.clear_earlier_suspicions(attempt);
                }
            }
            _ => {}
        }
    }

    fn clear_cards(&mut self, attempt: &GpuAttempt) {
        for card in &attempt.cards {
            // An attempt that started before the card went bad does not show that it works now.
            let is_outdated = |health: &CardHealth| {
                health.aside_because.is_some() && attempt.granted_at_seq < health.failed_at_seq
            };
            if !self.health(card).is_some_and(is_outdated) {
                self.presence_mut(&card.worker)
                    .card_health
                    .remove(&card.uuid);
            }
        }
    }

    fn note_card_failure(&mut self, attempt: &GpuAttempt, is_blamed: bool) {
        let now = self.now.lease_clock;
        let seq = self.state.seq;
        for card in &attempt.cards {
            let health = self
                .presence_mut(&card.worker)
                .card_health
                .entry(card.uuid.clone())
                .or_default();
            health
                .failures
                .entry(attempt.job)
                .or_default()
                .insert(attempt.index);
            if health.failures.len() > JOBS_REMEMBERED {
                health.failures.pop_first();
            }
            health.failed_at_seq = seq;
            if !is_blamed {
                continue;
            }
            health.back_off(now);
            match &attempt.error {
                Some(error) => {
                    health.error = Some(error.message.clone());
                    health.has_hardware_fault |= error.source == GpuErrorSource::HardwareMessage;
                }
                None => health.probe = Some((attempt.job, attempt.index)),
            }
            // A card that fails its new chance in the same way needs no second opinion.
            if let Some(reason) = health
                .aside_because
                .clone()
                .filter(|_| attempt.error.is_some())
            {
                health.set_aside(reason, now);
            }
        }
    }

    /// Sets aside the cards on which a unit failed, now that it has succeeded elsewhere.
    fn set_aside_earlier_cards(&mut self, attempt: &GpuAttempt) {
        let now = self.now.lease_clock;
        let unit = format!(
            "{}/{}",
            attempt.job,
            self.loaded(attempt.job).unit_name(attempt.index)
        );
        let mut faulty = common_cards(&attempt.earlier);
        if faulty.is_empty() {
            faulty = attempt.earlier.concat();
        }
        for card in faulty.iter().filter(|card| !attempt.cards.contains(card)) {
            let Some(health) = self
                .health_mut(card)
                .filter(|it| it.has_failed(attempt.job, attempt.index))
            else {
                continue;
            };
            let with_error = health
                .error
                .as_ref()
                .map(|error| format!(" with {error}"))
                .unwrap_or_default();
            health.set_aside(
                format!("{unit} failed on it{with_error} and then succeeded on another GPU"),
                now,
            );
            for (job, units) in std::mem::take(&mut health.failures) {
                for index in units {
                    self.void_failure(&card.worker, Some(&card.uuid), job, index);
                }
            }
            // The failures are explained, so they no longer speak against the worker.
            self.presence_mut(&card.worker).streak = Default::default();
        }
    }

    /// Drops the suspicion of the cards on which a unit failed, now that it has failed on other
    /// cards too.
    fn clear_earlier_suspicions(&mut self, attempt: &GpuAttempt) {
        for card in attempt.earlier.iter().flatten() {
            if let Some(health) = self.health_mut(card) {
                health.times_cleared += 1;
                health.drop_suspicion();
            }
        }
        let Some(error) = &attempt.error else { return };
        self.job_gpu_errors
            .entry(attempt.job)
            .or_default()
            .insert(error.message.clone());
        for health in self
            .presence
            .values_mut()
            .flat_map(|presence| presence.card_health.values_mut())
        {
            if health.error.as_ref() == Some(&error.message)
                && health.failures.contains_key(&attempt.job)
            {
                health.drop_suspicion();
            }
        }
    }
}
