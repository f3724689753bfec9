//! Lets an earlier receipt stand in for a unit that has `reuse: true`. The coordinator searches for
//! that receipt, because the search reads the store.

use crate::queue::job_lists::JobList;
use crate::queue::{Job, Queue, UnitIndex};
use muster_proto::ledger::Event;

impl Queue {
    /// Returns the units that wait for a search for an earlier receipt to reuse. The caller reports
    /// each result with [`Queue::reuse`].
    pub fn awaiting_reuse_search(&self) -> impl Iterator<Item = (&Job, UnitIndex)> {
        let jobs = self
            .jobs_on(JobList::AwaitingReuse)
            .filter(|job| job.held.is_none());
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
            && job.whole_spec(index) == searched.spec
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
