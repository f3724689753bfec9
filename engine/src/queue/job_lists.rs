//! Lists of the jobs that need looking at, so that a heartbeat does not cost a pass over all the jobs in memory.
//!
//! The lists are brought up to date when events are taken. Until then a job that has changed counts as being on every
//! list. So a list may name too many jobs, but never too few, and whoever reads it still tests each job.

use std::collections::BTreeSet;

use muster_proto::JobId;

use super::{Job, Queue};

/// What the jobs on a list have in common.
#[derive(Clone, Copy)]
pub(super) enum JobList {
    /// A unit could be granted.
    Ready,
    /// A unit without GPUs could be granted.
    ReadyWithoutGpus,
    /// A unit could be granted ahead, to a worker whose slots are all taken.
    ReadyAhead,
    /// The driver is due for a move, now or at a set time.
    Driven,
    /// A unit waits for the search for a receipt to reuse.
    AwaitingReuse,
}

impl JobList {
    const ALL: [JobList; 5] = [
        JobList::Ready,
        JobList::ReadyWithoutGpus,
        JobList::ReadyAhead,
        JobList::Driven,
        JobList::AwaitingReuse,
    ];

    pub(super) fn fits(self, job: &Job) -> bool {
        match self {
            JobList::Ready => job.candidates().next().is_some(),
            JobList::ReadyWithoutGpus => job.candidates().any(|it| it.spec().ask.gpus == 0),
            JobList::ReadyAhead => job.candidates().any(|it| it.may_go_ahead()),
            JobList::Driven => job.is_due() || job.wake_at().is_some(),
            JobList::AwaitingReuse => job.held.is_none() && !job.awaiting_reuse_check.is_empty(),
        }
    }
}

#[derive(Default)]
pub(super) struct JobLists {
    lists: [BTreeSet<JobId>; JobList::ALL.len()],
    /// The jobs that have changed, or were loaded or unloaded, since the lists were brought up to date.
    pub changed: BTreeSet<JobId>,
}

impl Queue {
    /// Returns all the jobs that fit `list`, and perhaps a few more, oldest first.
    pub(super) fn jobs_on(&self, list: JobList) -> impl Iterator<Item = &Job> {
        let JobLists { lists, changed } = &self.job_lists;
        let ids = lists[list as usize].union(changed);
        ids.filter_map(|&id| self.find_job(id))
    }

    /// Whether any job fits `list`.
    pub(super) fn has_job_on(&self, list: JobList) -> bool {
        self.jobs_on(list).any(|job| list.fits(job))
    }

    pub(super) fn update_job_lists(&mut self) {
        for id in std::mem::take(&mut self.job_lists.changed) {
            let job = self.state.jobs.get(&id);
            for list in JobList::ALL {
                let ids = &mut self.job_lists.lists[list as usize];
                if job.is_some_and(|job| list.fits(job)) {
                    ids.insert(id);
                } else {
                    ids.remove(&id);
                }
            }
        }
    }

    /// Whether each list has all the jobs that fit it.
    pub(super) fn job_lists_are_whole(&self) -> bool {
        JobList::ALL.into_iter().all(|list| {
            let fits = |job: &&Job| list.fits(job);
            self.jobs_on(list).filter(fits).count() == self.state.jobs.values().filter(fits).count()
        })
    }
}
