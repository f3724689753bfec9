//! Handles `muster retry`, which returns units to pending and can change their code or settings.

use crate::queue::{Job, Queue, UnitIndex};
use muster_proto::api::{ChangeReply, Retry, UnitState};
use muster_proto::ledger::Event;
use muster_proto::plan::{Patch, Spec};
use muster_proto::{Hash, JobId, Refusal, text};
use std::collections::HashSet;
use std::sync::Arc;

/// Explains why a retry would change nothing. `has_patch` says whether it came with `--set`.
fn nothing_to_retry(job: &Job, unit: Option<String>, has_patch: bool) -> Refusal {
    let id = job.id;
    let subject = unit.map_or(id.to_string(), |unit| format!("{id} {unit}"));
    let remedy = match job.counts.cancelled {
        _ if has_patch && job.counts.pending > 0 => {
            "to change units that wait, name their id after the job"
        }
        _ if job.adds_own_units() => {
            "it deals with its own failures, and is retried only once it is blocked"
        }
        0 => "what is done stays done; `muster reproduce` runs a unit again as a new job",
        _ => "add --cancelled to run cancelled units again",
    };
    Refusal::wrong_state(
        format!("nothing of {subject} has failed or is blocked"),
        remedy,
    )
}

/// Says what becomes of the checkpoints of the units that get `code`. `returning` is in rising order.
fn checkpoint_note(
    job: &Job,
    returning: &[UnitIndex],
    code: Hash,
    is_kept: bool,
) -> Option<String> {
    let gets_new_code = |index: UnitIndex| {
        let will_wait =
            job.unit_state(index) == UnitState::Pending || returning.binary_search(&index).is_ok();
        will_wait && job.snapshot(index) != Some(code)
    };
    let affected = job
        .histories
        .iter()
        .filter(|(index, history)| history.checkpoint.is_some() && gets_new_code(**index));
    let names: Vec<String> = affected.map(|(index, _)| job.unit_name(*index)).collect();
    let units = text::some_of(&names, 3);
    (!names.is_empty()).then(|| {
        if is_kept {
            format!("the new code resumes from the checkpoint of {units}")
        } else {
            format!(
                "the checkpoint of {units} is dropped, so the new code starts from the beginning; \
             with --keep-checkpoint, `retry --code` resumes instead"
            )
        }
    })
}

fn check_patch(
    queue: &Queue,
    job: &Job,
    units: &[UnitIndex],
    patch: &Patch,
) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    for &index in units
        .iter()
        .filter(|&&index| seen.insert((job.unit(index).block, Arc::as_ptr(job.spec(index)))))
    {
        let mut spec = Spec::clone(&job.whole_spec(index));
        patch.apply(&mut spec);
        spec.check(job.block_of(index).cells.as_deref())?;
        spec.check_cap(job.plan.max_gpus)?;
        // A quota that came after the submission does not stand in the way of other changes.
        let id = &job.block_of(index).source().id;
        if patch.priority.is_some() {
            queue.check_priority(&job.owner, id, &spec)?;
        }
        if patch.gpus.is_some() || patch.vram.is_some() || patch.preemptible.is_some() {
            queue.check_width(&job.owner, id, &spec)?;
        }
    }
    Ok(())
}

impl Queue {
    /// Returns a job's failed and blocked units to pending. `retry` can select units, include
    /// cancelled ones, and change their code or settings.
    pub fn retry(&mut self, id: JobId, retry: Retry) -> Result<ChangeReply, Refusal> {
        let job = self.job(id)?;
        let Retry {
            unit,
            snapshot,
            folder,
            git,
            keep_checkpoint,
            drop_checkpoint,
            set,
            ..
        } = retry;
        if let Some(driver) = &job.driver
            && (snapshot.is_some() || set.is_some())
            && let Some(refusal) = driver.refuse_changes(id)
        {
            return Err(refusal);
        }
        // Naming one cancelled unit, or retrying a cancelled job, leaves no doubt about what is meant.
        let selection = job.selection(unit.as_deref())?;
        let cancelled =
            retry.cancelled || (unit.is_some() && selection.len() == 1) || job.cancelled;
        let is_pending = |index: UnitIndex| job.unit_state(index) == UnitState::Pending;
        let is_changed = |&index: &UnitIndex| {
            job.returns_on_retry(index, cancelled)
                || (unit.is_some() && set.is_some() && is_pending(index))
        };
        let changed: Vec<UnitIndex> = selection.into_iter().filter(is_changed).collect();
        if changed.is_empty()
            && !(job.cancelled && job.driver.is_some())
            && !(snapshot.is_some() && job.counts.pending > 0)
        {
            return Err(nothing_to_retry(job, unit, set.is_some()));
        }
        if let Some(patch) = &set {
            check_patch(self, job, &changed, patch)?;
        }
        let checkpoints =
            snapshot.and_then(|code| checkpoint_note(job, &changed, code, keep_checkpoint));
        self.emit(Event::Retried {
            job: id,
            unit,
            cancelled,
            snapshot,
            folder,
            git,
            keep_checkpoint,
            drop_checkpoint,
            set,
        });
        let mut retried = self.changed(id, changed.len() as u64);
        retried.notes.extend(checkpoints);
        Ok(retried)
    }
}
