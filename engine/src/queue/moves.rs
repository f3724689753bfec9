//! Applies the moves of a job's [driver](crate::driver): adding units, cancelling units and
//! recording progress.

use muster_proto::access::ADMIN;
use muster_proto::api::ChangeReply;
use muster_proto::files::Tree;
use muster_proto::ledger::Event;
use muster_proto::plan::Plan;
use muster_proto::steering::DriverStatus;
use muster_proto::{Hash, JobId, Refusal};

use super::changes::count;
use super::job_lists::JobList;
use super::{Job, Origin, Queue};

/// The changes that a driver makes to its job in one step.
pub struct JobUpdate {
    /// The plans to add, each with the snapshot of its units.
    pub plans: Vec<(Plan, Option<Hash>)>,
    /// The record of how far the driver is after this move.
    pub steering: DriverStatus,
    /// Messages for people, which are recorded in the ledger.
    pub notes: Vec<String>,
    /// The hash of a tree that lists the stored files which this move needs to have kept.
    pub keeps: Hash,
    /// The units to cancel, because their results are no longer needed.
    pub cancels: Vec<String>,
}

impl Queue {
    /// Creates a job that has a driver, and makes its first move. `plan` holds the
    /// settings of the whole job.
    pub fn start_driven_job(
        &mut self,
        plan: Plan,
        origin: Origin,
        first: JobUpdate,
    ) -> Result<ChangeReply, Refusal> {
        plan.check_settings()?;
        let counts = check(&first, &plan, Vec::new())?;
        // A driver sets priorities itself, so those are only lowered.
        let owner = origin.owner.as_deref().unwrap_or(ADMIN);
        for block in first.plans.iter().flat_map(|(plan, _)| &plan.units) {
            self.check_width(owner, &block.id, &block.spec)?;
        }
        let plan = self.store(Plan {
            steered: true,
            ..plan
        });
        let job = self.emit_submission(plan, 0, None, origin);
        let units = counts.iter().sum();
        self.apply_update(job, first, counts);
        Ok(self.changed(job, units))
    }

    /// Makes the first move of a submitted job whose plan has a director or a search.
    pub(super) fn start_driver(&mut self, job: JobId, first_move: impl FnOnce(Hash) -> JobUpdate) {
        let no_files = Tree::default().encode();
        let keeps = Hash::of(&no_files);
        self.blobs.push((keeps, no_files));
        self.apply_update(job, first_move(keeps), Vec::new());
    }

    /// Makes a move that was worked out from the state `from`. Returns false, and does nothing, if
    /// the job has moved on since.
    pub fn make_move(&mut self, id: JobId, from: Hash, next: JobUpdate) -> Result<bool, Refusal> {
        let job = self.job(id)?;
        if job.cancelled {
            return Err(Refusal::wrong_state(
                format!("{id} was cancelled"),
                format!("`muster retry {id}` takes it up again"),
            ));
        }
        if job
            .steering
            .as_ref()
            .is_none_or(|steering| steering.state != from)
        {
            return Ok(false);
        }
        let counts = check(&next, &job.plan, job.outlines())?;
        self.apply_update(id, next, counts);
        Ok(true)
    }

    fn apply_update(
        &mut self,
        job: JobId,
        JobUpdate {
            plans,
            steering,
            notes,
            keeps,
            cancels,
        }: JobUpdate,
        counts: Vec<u64>,
    ) {
        let hold = steering.search.as_ref().and_then(|made| made.hold.clone());
        self.emit(Event::Steered {
            job,
            notes,
            steering: Box::new(steering),
            keeps,
        });
        if let Some(reason) = hold.filter(|_| self.loaded(job).held.is_none()) {
            self.emit(Event::Held {
                job,
                reason,
                automatic: true,
            });
        }
        cancels.into_iter().for_each(|unit| {
            self.emit(Event::Cancelled {
                job,
                unit: Some(unit),
            })
        });
        for ((plan, snapshot), units) in plans.into_iter().zip(counts) {
            let plan = self.store(Plan {
                steered: true,
                ..plan
            });
            self.emit(Event::UnitsAdded {
                job,
                units,
                plan,
                snapshot,
                folder: None,
                git: None,
                emitter: None,
            });
        }
    }

    /// Returns the jobs whose driver is due for a move.
    pub fn due(&self) -> impl Iterator<Item = &Job> {
        self.jobs_on(JobList::Driven)
            .filter(|job| job.is_due_at(self.now.wall))
    }
}

/// Checks the plans of a move, and returns the number of units in each.
fn check(
    next: &JobUpdate,
    job: &Plan,
    mut existing: Vec<muster_proto::plan::Outline>,
) -> Result<Vec<u64>, Refusal> {
    let mut counts = Vec::new();
    for (plan, _) in &next.plans {
        let outlines = plan.check(&existing)?;
        plan.units
            .iter()
            .try_for_each(|block| block.spec.check_cap(job.max_gpus))?;
        counts.push(count(&outlines));
        existing.extend(outlines);
    }
    Ok(counts)
}
