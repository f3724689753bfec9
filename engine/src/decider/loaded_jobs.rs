//! Decides which jobs stay in memory, and when a long one is saved.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_proto::JobId;

use crate::queue::{Job, Queue};

/// The decider's records of the jobs that the queue has in memory.
pub struct LoadedJobs {
    /// The jobs that the store lists as live. They are replayed at a start.
    live: BTreeSet<JobId>,
    /// The other jobs, with the least recently used first. A few stay in memory, because a user who
    /// has looked at one will look again.
    idle: VecDeque<JobId>,
    /// The number of each job's events since it was last saved.
    unsaved_events: BTreeMap<JobId, u64>,
    /// The jobs whose number has grown since they were last considered for saving.
    grown: BTreeSet<JobId>,
}

impl LoadedJobs {
    /// Begins with the jobs that the store lists as live.
    pub fn new(live: &[JobId]) -> LoadedJobs {
        LoadedJobs {
            live: live.iter().copied().collect(),
            idle: VecDeque::new(),
            unsaved_events: BTreeMap::new(),
            grown: BTreeSet::new(),
        }
    }

    /// Counts events that a replay of the job would have to apply.
    pub fn add_unsaved_events(&mut self, id: JobId, events: u64) {
        *self.unsaved_events.entry(id).or_default() += events;
        self.grown.insert(id);
    }

    /// Notes that a job was used, so that it is the last to be unloaded.
    pub fn touch(&mut self, id: JobId) {
        if !self.live.contains(&id) {
            self.idle.retain(|other| *other != id);
            self.idle.push_back(id);
        }
    }

    /// Notes that a job has changed. Returns whether its row in the store must be written, which is
    /// so unless it was live and still is.
    pub fn note_change(&mut self, job: &Job) -> bool {
        if job.is_live() {
            return self.live.insert(job.id);
        }
        self.live.remove(&job.id);
        self.touch(job.id);
        true
    }

    /// Returns copies of the jobs that have had enough events to be worth saving.
    pub fn take_jobs_to_save(&mut self, queue: &Queue) -> Vec<Job> {
        let mut jobs = Vec::new();
        for id in std::mem::take(&mut self.grown) {
            if let Some(job) = queue.find_job(id)
                && self.unsaved_events.get(&id) >= Some(&job.save_every())
            {
                jobs.push(job.clone());
                self.unsaved_events.remove(&id);
            }
        }
        jobs
    }

    /// Unloads the least recently used idle jobs, until at most `kept` are left or the queue needs the rest.
    pub fn unload_idle(&mut self, queue: &mut Queue, kept: usize) {
        self.idle
            .retain(|&id| !self.live.contains(&id) && queue.find_job(id).is_some());
        let mut excess = self.idle.len().saturating_sub(kept);
        self.idle.retain(|&id| {
            let is_unloaded = excess > 0 && queue.unload(id);
            if is_unloaded {
                excess -= 1;
                self.unsaved_events.remove(&id);
            }
            !is_unloaded
        });
    }
}
