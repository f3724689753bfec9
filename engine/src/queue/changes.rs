//! Handles users' requests to change the queue, such as submit, retry, cancel, hold and drain.

use std::collections::HashSet;
use std::sync::Arc;

use muster_proto::api::{ChangeReply, JobState, Retry, UnitState};
use muster_proto::files::to_json;
use muster_proto::ledger::{Event, PlanRef};
use muster_proto::plan::{Outline, Patch, Plan, Spec};
use muster_proto::receipt::Revision;
use muster_proto::steering::DriverPhase;
use muster_proto::trace::Trace;
use muster_proto::{Hash, JobId, Refusal, WorkerName, text};

use super::{Job, Queue, Source, UnitIndex};

/// Where a job comes from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The folder from which the job was submitted.
    pub folder: Option<String>,
    /// The Git revision of that folder.
    pub git: Option<Revision>,
    /// The name of the submitter's token. `None` means the admin.
    pub owner: Option<String>,
    /// The trace context of the job.
    pub trace: Option<Trace>,
}

pub(super) fn count(outlines: &[Outline]) -> u64 {
    outlines.iter().map(Outline::count).sum()
}

impl Queue {
    pub(super) fn changed(&self, job: JobId, units: u64) -> ChangeReply {
        ChangeReply {
            job,
            units,
            notes: self.placement_notes(self.loaded(job)),
        }
    }

    /// Checks a plan and creates a job from it. `hash` is the hash of the stored plan, and
    /// `snapshot` is the hash of the code.
    pub fn submit(
        &mut self,
        (hash, plan): (Hash, Arc<Plan>),
        snapshot: Option<Hash>,
        origin: Origin,
    ) -> Result<ChangeReply, Refusal> {
        let units = count(&check_submitted_plan(&plan, &[])?);
        let job = self.emit_submission(
            PlanRef {
                hash,
                body: Some(plan),
            },
            units,
            snapshot,
            origin,
        );
        let mut submitted = self.changed(job, units);
        submitted
            .notes
            .extend(self.idle_gpus_note(self.loaded(job)));
        Ok(submitted)
    }

    pub(super) fn emit_submission(
        &mut self,
        plan: PlanRef,
        units: u64,
        snapshot: Option<Hash>,
        origin: Origin,
    ) -> JobId {
        let job = JobId(self.state.pool.jobs + 1);
        let Origin {
            folder,
            git,
            owner,
            trace,
        } = origin;
        let name = plan
            .body
            .as_ref()
            .map(|plan| plan.name.clone())
            .unwrap_or_default();
        self.emit(Event::JobSubmitted {
            job,
            name,
            units,
            plan,
            snapshot,
            folder,
            git,
            owner,
            trace,
        });
        job
    }

    /// Queues a plan that the engine made for storing, and returns a reference to it.
    pub(super) fn store(&mut self, plan: Plan) -> PlanRef {
        let bytes = to_json(&plan);
        let hash = Hash::of(&bytes);
        self.blobs.push((hash, bytes));
        PlanRef {
            hash,
            body: Some(Arc::new(plan)),
        }
    }

    /// Checks a plan and adds its units to an existing job.
    pub fn add(
        &mut self,
        job: JobId,
        (hash, plan): (Hash, Arc<Plan>),
        snapshot: Option<Hash>,
        Source { folder, git }: Source,
    ) -> Result<ChangeReply, Refusal> {
        let existing = self.job(job)?;
        if existing.cancelled && existing.driver.is_some() {
            let message = format!(
                "{job} adds its own units and was cancelled, and new units would start it again"
            );
            return Err(Refusal::wrong_state(
                message,
                format!("submit them as a new job, or first run `muster retry {job}`"),
            ));
        }
        let units = count(&check_submitted_plan(&plan, &existing.outlines())?);
        for block in &plan.units {
            block.spec.check_cap(existing.plan.max_gpus)?;
            for name in block.needs.iter().chain(&block.each) {
                let is_dropped = |index| {
                    existing
                        .receipt(index, None)
                        .is_some_and(|seq| existing.has_dropped(seq))
                };
                if existing
                    .select(name)
                    .is_ok_and(|mut units| units.any(is_dropped))
                {
                    let message = format!(
                        "`{}` needs `{name}`, some of whose artifacts `gc` has dropped",
                        block.id
                    );
                    return Err(Refusal::wrong_state(message, "submit both as a new job"));
                }
            }
        }
        self.emit(Event::UnitsAdded {
            job,
            units,
            plan: PlanRef {
                hash,
                body: Some(plan),
            },
            snapshot,
            folder,
            git,
            emitter: None,
        });
        Ok(self.changed(job, units))
    }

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
        {
            return Err(driver.refuse_changes(id));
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
            let subject = unit.map_or(id.to_string(), |unit| format!("{id} {unit}"));
            let remedy = match job.counts.cancelled {
                _ if set.is_some() && job.counts.pending > 0 => {
                    "to change units that wait, name their id after the job"
                }
                _ if job.driver.is_some() => {
                    "it deals with its own failures, and is retried only once it is blocked"
                }
                0 => "what is done stays done; `muster reproduce` runs a unit again as a new job",
                _ => "add --cancelled to run cancelled units again",
            };
            return Err(Refusal::wrong_state(
                format!("nothing of {subject} has failed or is blocked"),
                remedy,
            ));
        }
        if let Some(patch) = &set {
            check_patch(job, &changed, patch)?;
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

    /// Cancels the units that `unit` names, or the whole job.
    pub fn cancel(&mut self, id: JobId, unit: Option<String>) -> Result<ChangeReply, Refusal> {
        let job = self.job(id)?;
        let states: Vec<UnitState> = job
            .selection(unit.as_deref())?
            .into_iter()
            .map(|it| job.unit_state(it))
            .collect();
        let is_open = |state: &&UnitState| {
            matches!(
                state,
                UnitState::Pending | UnitState::Running | UnitState::Blocked
            )
        };
        let units = states.iter().filter(is_open).count() as u64;
        let is_still_driven = unit.is_none()
            && job
                .course()
                .is_some_and(|course| course != DriverPhase::Ended);
        if units > 0 || (is_still_driven && !job.cancelled) {
            self.emit(Event::Cancelled { job: id, unit });
        } else if !is_still_driven && !states.contains(&UnitState::Cancelled) {
            let subject = unit.map_or(id.to_string(), |unit| format!("{id} {unit}"));
            let remedy = format!("`muster status {id}` shows how it ended");
            return Err(Refusal::wrong_state(
                format!("{subject} has already ended"),
                remedy,
            ));
        }
        Ok(ChangeReply {
            job: id,
            units,
            notes: Vec::new(),
        })
    }

    /// Holds a running job, so that no more of its units start. Running attempts go on.
    pub fn hold(&mut self, id: JobId) -> Result<ChangeReply, Refusal> {
        let job = self.job(id)?;
        let units = job.counts.pending.into();
        if job.held.is_none() {
            if job.state() != JobState::Running {
                let message = format!("{id} is {}, so there is nothing to hold", job.state());
                return Err(Refusal::wrong_state(
                    message,
                    "only a running job can be held",
                ));
            }
            self.emit(Event::Held {
                job: id,
                reason: "somebody ran `muster hold`".to_owned(),
                automatic: false,
            });
        }
        Ok(ChangeReply {
            job: id,
            units,
            notes: Vec::new(),
        })
    }

    /// Releases the hold on a job.
    pub fn resume(&mut self, id: JobId) -> Result<ChangeReply, Refusal> {
        let job = self.job(id)?;
        let units = job.counts.pending.into();
        match (&job.held, job.state()) {
            (Some(_), _) => self.emit(Event::Resumed { job: id }),
            (None, JobState::Running) => {}
            (None, state) => {
                let remedy = format!("`muster retry {id}` runs failed and blocked units again");
                return Err(Refusal::wrong_state(
                    format!("{id} is {state}, and not held"),
                    remedy,
                ));
            }
        }
        Ok(self.changed(id, units))
    }

    /// Drains a worker, or ends its drain or quarantine.
    ///
    /// `Some(true)` also has its running attempts handed back, and `Some(false)` lets them finish.
    /// `None` ends a drain or a quarantine, and brings back cards that were set aside.
    pub fn drain(&mut self, name: &str, drain: Option<bool>) -> Result<(), Refusal> {
        let workers = &self.state.pool.workers;
        let Some(worker) = workers
            .keys()
            .find(|worker| worker.as_str() == name)
            .cloned()
        else {
            let remedy = text::suggest(name, workers.keys().map(WorkerName::as_str));
            return Err(Refusal::not_found(
                format!("there is no worker `{name}`"),
                remedy,
            ));
        };
        self.presence_mut(&worker).streak = Default::default();
        if drain.is_none() {
            self.presence_mut(&worker).card_health.clear();
            self.needs_offers = true;
        }
        match drain {
            Some(now) => self.emit(Event::WorkerDrained { worker, now }),
            None if self.state.pool.workers[&worker].bar.is_some() => {
                self.emit(Event::WorkerUndrained { worker })
            }
            None => {}
        }
        Ok(())
    }

    /// Returns the receipts of `units` whose artifacts may be dropped, and the number of units that
    /// are spared because their artifacts are still needed.
    pub fn droppable(&self, id: JobId, units: &[String]) -> Result<(Vec<u64>, u64), Refusal> {
        let job = self.job(id)?;
        if job.driver.is_some() && !units.is_empty() {
            return Err(Refusal::wrong_state(
                format!("{id} adds its own units, and their files are its evidence"),
                "keep large outputs on workers with `bulky`",
            ));
        }
        let mut receipts = Vec::new();
        let mut needed = 0;
        for name in units {
            let index = job.find(name)?;
            if job.is_still_needed(index) {
                needed += 1;
            } else {
                receipts.extend(
                    job.receipts(index)
                        .map(|(_, seq)| seq)
                        .filter(|&seq| !job.has_dropped(seq)),
                );
            }
        }
        Ok((receipts, needed))
    }

    /// Records that the artifacts of these receipts have been dropped.
    pub fn drop_artifacts(&mut self, job: JobId, receipts: &[u64]) {
        // In parts, so that each event fits a message.
        for part in receipts.chunks(10_000) {
            self.emit(Event::ArtifactsDropped {
                job,
                receipts: part.to_vec(),
            });
        }
    }

    /// Returns the units that wait for a search for an earlier receipt to reuse. The caller reports
    /// each result with [`Queue::reuse`].
    pub fn unchecked(&self) -> impl Iterator<Item = (&Job, UnitIndex)> {
        let jobs = self.state.jobs.values().filter(|job| job.held.is_none());
        jobs.flat_map(|job| {
            job.awaiting_reuse_check
                .iter()
                .map(move |&unit| (job, unit))
        })
    }

    /// Records the result of a search for a receipt to reuse. `found` is the event, the attempt and
    /// the origin of a receipt whose files were verified. The result is ignored if the unit's spec
    /// or snapshot has changed since.
    pub fn reuse(
        &mut self,
        searched: &muster_proto::api::Recipe,
        found: Option<(u64, u32, String)>,
    ) {
        let Ok((job, index)) = self
            .job(searched.job)
            .and_then(|job| Ok((job, job.find(&searched.unit)?)))
        else {
            return;
        };
        if job.awaiting_reuse_check.contains(&index)
            && *job.spec(index) == searched.spec
            && job.snapshot(index) == searched.snapshot
        {
            let job = searched.job;
            let unit = searched.unit.clone();
            self.emit(match found {
                Some((receipt, attempt, from)) => Event::Reused {
                    job,
                    unit,
                    receipt,
                    attempt,
                    from,
                },
                None => Event::NothingToReuse { job, unit },
            });
        }
    }
}

fn check_submitted_plan(plan: &Plan, existing: &[Outline]) -> Result<Vec<Outline>, Refusal> {
    if plan.steered {
        Err(Refusal::bad_input(
            "this plan is marked as one that the pool has made itself",
            "submit it with `muster submit`",
        ))
    } else {
        Ok(plan.check(existing)?)
    }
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

fn check_patch(job: &Job, units: &[UnitIndex], patch: &Patch) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    for &index in units
        .iter()
        .filter(|&&index| seen.insert(Arc::as_ptr(job.spec(index))))
    {
        let mut spec = Spec::clone(job.spec(index));
        patch.apply(&mut spec);
        spec.check(job.block_of(index).cells.as_deref())?;
        spec.check_cap(job.plan.max_gpus)?;
    }
    Ok(())
}
