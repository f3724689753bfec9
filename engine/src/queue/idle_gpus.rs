//! Calls the owner of a unit that holds a GPU without using it.
//!
//! The worker measures for how long an attempt has not used each of its GPUs, and says so with each heartbeat. The
//! call and its end are both events. So a restart of the coordinator repeats no call, and a unit that rests again
//! after it has worked calls again. Nothing is stopped.

use muster_proto::attention::AlertKind;
use muster_proto::ledger::Event;
use muster_proto::{Token, text};

use super::{Job, Queue, UnitIndex};

/// The most units of one job that get a note in its status.
const NOTES_SHOWN: usize = 3;

impl Queue {
    /// Makes or ends the call about an attempt whose lease has just been renewed.
    pub(super) fn check_idle_gpus(&mut self, token: Token) {
        let (tracked, leased) = self.leased(token);
        // A heartbeat that has no measurements, as after the command's end, says nothing either way.
        if tracked.gpu_use.is_empty() {
            return;
        }
        let job = self.loaded(tracked.job);
        let unit = job.unit_name(tracked.unit);
        let (call, message) = match self.describe_idle_gpus(job, tracked.unit) {
            Some(idle) if !leased.was_reported_idle_gpu => {
                let remedy = format!("`muster cancel {} {unit}` ends it", job.id);
                let message = format!("{}'s unit {unit} {idle}; {remedy}", job.owner);
                (AlertKind::IdleGpu, message)
            }
            None if leased.was_reported_idle_gpu => {
                let gpus = if leased.lease.gpus.len() == 1 {
                    "GPU"
                } else {
                    "GPUs"
                };
                (AlertKind::GpuInUse, format!("{unit} uses its {gpus} again"))
            }
            _ => return,
        };
        self.emit(Event::Attention {
            job: job.id,
            call,
            unit: Some(unit),
            group: None,
            message,
        });
    }

    /// Returns a note for each of a job's first units that have long held a GPU without using it.
    pub(super) fn idle_gpu_notes(&self, job: &Job) -> Vec<String> {
        let note = |&index: &UnitIndex| {
            let idle = self.describe_idle_gpus(job, index)?;
            Some(format!("{} {idle}", job.unit_name(index)))
        };
        let notes = job.leases.keys().filter_map(note);
        notes.take(NOTES_SHOWN).collect()
    }

    /// Says which GPUs a running unit has not used for its plan's period, as the end of a sentence about the unit.
    /// The words do not change with time, because a client that waits prints each new note.
    pub(super) fn describe_idle_gpus(&self, job: &Job, index: UnitIndex) -> Option<String> {
        let lease = &job.leases.get(&index)?.lease;
        let gpu_use = &self.tracked_leases.get(&lease.token)?.gpu_use;
        let period_ms = job.plan.attention.idle_gpu_ms;
        let idle = lease
            .gpus
            .iter()
            .filter_map(|uuid| gpu_use.get(uuid)?.unused_ms)
            .filter(|&unused_ms| unused_ms > 0 && unused_ms >= period_ms)
            .count();
        if idle == 0 {
            return None;
        }
        let gpus = match lease.gpus.len() {
            1 => "its GPU".to_owned(),
            all => format!("{idle} of its {all} GPUs"),
        };
        Some(format!(
            "has not used {gpus} on {} for at least {}",
            lease.worker,
            text::duration(period_ms)
        ))
    }
}
