//! Handles users' requests to change the queue: submit, add, cancel, hold, resume and drain.

mod extend;
mod gc;
mod growth;
mod new_cells;
mod retry;
mod reuse;

use std::sync::Arc;

use muster_proto::api::{ChangeReply, JobState, UnitState};
use muster_proto::files::to_json;
use muster_proto::ledger::{Event, PlanRef};
use muster_proto::plan::{Block, Outline, Plan};
use muster_proto::receipt::Revision;
use muster_proto::steering::DriverPhase;
use muster_proto::trace::Trace;
use muster_proto::{Hash, JobId, Refusal};

use super::{Job, Queue, Source};
use crate::{director, search};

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
        let mut notes = self.placement_notes(self.loaded(job));
        notes.extend(self.loaded(job).stalled_imports().take(5));
        ChangeReply { job, units, notes }
    }

    /// Checks a plan and creates a job from it. `hash` is the hash of the stored plan, and
    /// `snapshot` is the hash of the code.
    pub fn submit(
        &mut self,
        (hash, plan): (Hash, Arc<Plan>),
        snapshot: Option<Hash>,
        origin: Origin,
    ) -> Result<ChangeReply, Refusal> {
        let units = check_submitted_plan(&plan, None)?;
        self.check_quota(origin.owner.as_deref(), &plan)?;
        self.check_imports(JobId(self.state.pool.jobs + 1), &plan)?;
        let has_director = plan.director.is_some();
        let search = plan.search.clone();
        let job = self.emit_submission(
            PlanRef {
                hash,
                body: Some(plan),
            },
            units,
            snapshot,
            origin,
        );
        self.follow_sources(job);
        if has_director {
            self.start_driver(job, director::first_move);
        } else if let Some(search) = search {
            self.start_driver(job, |keeps| search::first_move(&search, keeps));
        }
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
        if existing.cancelled && existing.adds_own_units() {
            let message = format!(
                "{job} adds its own units and was cancelled, and new units would start it again"
            );
            return Err(Refusal::wrong_state(
                message,
                format!("submit them as a new job, or first run `muster retry {job}`"),
            ));
        }
        let units = check_submitted_plan(&plan, Some(existing))?;
        self.check_quota(Some(&existing.owner), &plan)?;
        for block in &plan.units {
            block.spec.check_cap(existing.plan.max_gpus)?;
            check_inputs_exist(existing, block)?;
        }
        self.check_imports(job, &plan)?;
        let plan = match existing.with_later_parts(&plan) {
            Some(completed) => self.store(completed),
            None => PlanRef {
                hash,
                body: Some(plan),
            },
        };
        self.emit(Event::UnitsAdded {
            job,
            units,
            plan,
            snapshot,
            folder,
            git,
            emitter: None,
        });
        self.follow_sources(job);
        Ok(self.changed(job, units))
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
            && job.adds_own_units()
            && job
                .driver_phase()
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
        let worker = self.worker_named(name)?;
        self.presence_mut(&worker).streak = Default::default();
        if drain.is_none() {
            self.presence_mut(&worker).card_health.clear();
            self.needs_offers = true;
        }
        match drain {
            Some(now) => self.emit(Event::WorkerDrained { worker, now }),
            None if self.state.pool.workers[&worker].restriction.is_some() => {
                self.emit(Event::WorkerUndrained { worker })
            }
            None => {}
        }
        Ok(())
    }
}

/// Checks a plan, as a new job or as an addition to `job`, and returns the number of its units.
fn check_submitted_plan(plan: &Plan, job: Option<&Job>) -> Result<u64, Refusal> {
    if plan.steered {
        Err(Refusal::bad_input(
            "this plan is marked as one that the pool has made itself",
            "submit it with `muster submit`",
        ))
    } else if growth::has_later_parts(plan) {
        growth::check_growth(plan, job)
    } else {
        let existing = job.map(Job::outlines).unwrap_or_default();
        Ok(count(&plan.check(&existing)?))
    }
}

/// Refuses a block that needs a unit whose artifacts `gc` has dropped.
fn check_inputs_exist(existing: &Job, block: &Block) -> Result<(), Refusal> {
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
    Ok(())
}
