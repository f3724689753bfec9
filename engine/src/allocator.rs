//! Decides when an allocator calls Slurm, and what it submits and cancels.
//!
//! Slurm's queue is the authority on which allocations exist. All jobs of an allocator have one job name, and each
//! round begins by listing the jobs of that name. So a job whose submission was never confirmed is found, and is not
//! submitted twice. The rest of an allocator's state only paces it.
//!
//! A submission that Slurm refuses is a failure, and so is a job that ends before its worker has joined. Failures in a
//! row lead to longer waits and then to a pause. Workers that get no unit lead to longer waits too.
//!
//! Times are in milliseconds since 1970, because they outlast the coordinator.

use std::collections::{BTreeSet, VecDeque};

use muster_proto::machine::{Machine, working_ms};
use muster_proto::slurm::{Allocation, AllocatorRow, Settings};
use muster_proto::{Timestamp, WorkerName, text};
use serde::{Deserialize, Serialize};

/// The most allocations that have no worker in the pool yet.
pub const QUEUED: u32 = 4;
/// The failures in a row after which an allocator pauses.
pub const FAILURES: u32 = 5;
/// Slurm's word for a job that waits.
pub const PENDING: &str = "PENDING";
const RUNNING: &str = "RUNNING";
const LONGEST_WAIT_MS: u64 = 1_800_000;
/// How long a submission that the coordinator's end interrupted may take to show in Slurm's queue.
const UNCONFIRMED_MS: u64 = 60_000;
/// How long a worker's description stands for the next one's. Nodes differ, and a broken one must not stand for ever.
const MACHINE_KNOWN_MS: u64 = 3_600_000;
/// What a worker may need of its time to start and to join.
const START_MS: u64 = 5_000;
/// For how many ended allocations the logs are kept.
const LOGS: usize = 100;

/// What is known of the worker that another allocation would bring.
#[derive(Clone, Debug)]
pub struct Prospect {
    /// The description of the last such worker, if one has joined lately.
    pub machine: Option<Machine>,
    /// The GPUs that the allocation asks for.
    pub gpus: u32,
    /// The most workers that the allocator may have at once.
    pub most_workers: u32,
    /// How long the worker would run units.
    pub working_ms: u64,
}

/// What the queue knows of an allocator. It lacks Slurm's messages, which only admins may read.
#[derive(Clone, Debug)]
pub struct Outlook {
    /// The allocator's name.
    pub name: String,
    /// What is known of its next worker.
    pub prospect: Prospect,
    /// Whether it submits nothing until it is added again.
    pub is_paused: bool,
    /// Whether its last call to Slurm, or its last job, has failed.
    pub is_failing: bool,
}

/// Returns the id of the job in which `worker` runs, if it is named as a worker of `allocator` is.
pub(crate) fn job_of_worker(allocator: &str, worker: &WorkerName) -> Option<u64> {
    let id = worker.as_str().strip_prefix(allocator)?;
    id.strip_prefix('-')?.parse().ok()
}

/// Records that an allocation's worker has joined, which proves that the job no longer waits.
fn mark_joined(allocation: &mut Allocation) {
    allocation.has_joined = true;
    if allocation.state == PENDING {
        allocation.state = RUNNING.to_owned();
        allocation.reason = None;
    }
}

/// A temporary worker that the pool knows.
#[derive(Clone, Debug)]
pub struct SeenWorker {
    /// Its name.
    pub name: WorkerName,
    /// Its description.
    pub machine: Machine,
    /// Whether it has been granted a unit.
    pub was_used: bool,
    /// Whether it is gone, and may be forgotten.
    pub has_ended: bool,
}

/// One allocator's settings and state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocator {
    /// What it was added with.
    pub settings: Settings,
    /// The name of the token that added it.
    pub added_by: String,
    /// Its jobs that wait or run.
    pub allocations: Vec<Allocation>,
    /// The allocations whose workers have been granted a unit.
    used: BTreeSet<u64>,
    /// The allocations that it has cancelled, and that Slurm may still list.
    cancelled: BTreeSet<u64>,
    /// The allocations that have ended and whose logs are kept, oldest first.
    ended: VecDeque<u64>,
    /// The description of its newest worker, and when that joined.
    machine: Option<(Machine, u64)>,
    failures: u32,
    /// How many workers in a row have ended without a unit.
    unused: u32,
    /// How many rounds in a row Slurm has not answered.
    unanswered: u32,
    message: Option<String>,
    next_round_ms: u64,
    submits_from_ms: u64,
}

impl Allocator {
    /// Takes new settings, and forgets its failures. Its allocations stay.
    pub fn configure(&mut self, settings: Settings, added_by: String) {
        let before = std::mem::take(self);
        *self = Allocator {
            settings,
            added_by,
            allocations: before.allocations,
            used: before.used,
            cancelled: before.cancelled,
            ended: before.ended,
            ..Allocator::default()
        };
    }

    /// The time between rounds. It is shorter than half a minute only for allocations of a few minutes.
    fn period_ms(&self) -> u64 {
        (self.settings.time_ms / 12).clamp(5_000, 30_000)
    }

    fn wait_ms(&self, setbacks: u32) -> u64 {
        (self.period_ms() << setbacks.saturating_sub(1).min(16)).min(LONGEST_WAIT_MS)
    }

    fn is_paused(&self) -> bool {
        self.failures >= FAILURES
    }

    /// Returns the allocation in which `worker` runs, if that is one of this allocator's.
    pub fn allocation_of(&self, worker: &WorkerName) -> Option<usize> {
        let id = job_of_worker(&self.settings.name, worker)?;
        self.allocations.iter().position(|it| it.id == id)
    }

    /// Returns what is known of its next worker.
    pub fn prospect(&self, now_ms: u64) -> Prospect {
        let known = self.machine.as_ref();
        let recent = known.filter(|(_, at_ms)| now_ms < at_ms + MACHINE_KNOWN_MS);
        Prospect {
            machine: recent.map(|(machine, _)| machine.clone()),
            gpus: self.settings.gpus,
            most_workers: self.settings.max_workers,
            working_ms: working_ms(self.settings.time_ms).saturating_sub(START_MS),
        }
    }

    /// Returns what the queue must know of it.
    pub fn outlook(&self, now_ms: u64) -> Outlook {
        Outlook {
            name: self.settings.name.clone(),
            prospect: self.prospect(now_ms),
            is_paused: self.is_paused(),
            is_failing: self.message.is_some(),
        }
    }

    /// Notes which of its workers have joined, and which have had work.
    pub fn observe_workers(&mut self, workers: &[SeenWorker], now_ms: u64) {
        for worker in workers {
            let Some(position) = self.allocation_of(&worker.name) else {
                continue;
            };
            let allocation = &mut self.allocations[position];
            let id = allocation.id;
            if !allocation.has_joined {
                mark_joined(allocation);
                self.machine = Some((worker.machine.clone(), now_ms));
                self.failures = 0;
                self.message = None;
            }
            if worker.was_used && self.used.insert(id) && std::mem::take(&mut self.unused) > 0 {
                self.submits_from_ms = 0;
            }
        }
    }

    /// Returns how many allocations have no worker in the pool yet, and so will take some of the waiting units.
    pub fn coming(&self) -> u32 {
        let is_coming = |it: &&Allocation| !it.has_joined && !self.cancelled.contains(&it.id);
        self.allocations.iter().filter(is_coming).count() as u32
    }

    /// Returns how many allocations to submit now, if the waiting units would keep `wanted` workers busy.
    pub fn to_submit(&self, wanted: u32, now_ms: u64) -> u32 {
        if self.is_paused() || now_ms < self.submits_from_ms {
            return 0;
        }
        // After a setback, one allocation at a time finds out whether it is over.
        let queued = if self.failures + self.unused > 0 {
            1
        } else {
            QUEUED
        };
        let room = self
            .settings
            .max_workers
            .saturating_sub(self.allocations.len() as u32);
        wanted.min(queued).saturating_sub(self.coming()).min(room)
    }

    /// Returns the allocations to cancel. A place in Slurm's queue is given up only when no unit waits for it.
    pub fn to_cancel(&self, wanted: u32) -> Vec<u64> {
        let is_needless = |it: &&Allocation| wanted == 0 && it.state == PENDING && !it.has_joined;
        self.allocations
            .iter()
            .filter(is_needless)
            .map(|it| it.id)
            .collect()
    }

    /// Whether it is time to call Slurm. If so, the next round is put off by a period.
    pub fn begin_round(&mut self, wanted: u32, now_ms: u64) -> bool {
        // The clock may have been set back.
        self.next_round_ms = self.next_round_ms.min(now_ms + LONGEST_WAIT_MS);
        let has_reason = !self.allocations.is_empty() || self.to_submit(wanted, now_ms) > 0;
        let is_due = has_reason && now_ms >= self.next_round_ms;
        if is_due {
            self.next_round_ms = now_ms + self.period_ms();
        }
        is_due
    }

    /// Takes in the jobs that Slurm lists. Returns those that have ended before their workers joined.
    pub fn observe_queue(&mut self, mut listed: Vec<Allocation>, now_ms: u64) -> Vec<u64> {
        if std::mem::take(&mut self.unanswered) > 0 && self.failures == 0 {
            self.message = None;
        }
        let mut failed = Vec::new();
        for known in std::mem::take(&mut self.allocations) {
            if let Some(same) = listed.iter_mut().find(|it| it.id == known.id) {
                if known.has_joined {
                    mark_joined(same);
                }
                continue;
            }
            self.ended.push_back(known.id);
            let was_cancelled = self.cancelled.remove(&known.id);
            let was_used = self.used.remove(&known.id);
            if !known.has_joined && !was_cancelled {
                failed.push(known.id);
            } else if known.has_joined && !was_used {
                self.unused += 1;
                self.submits_from_ms = now_ms + self.wait_ms(self.unused);
            }
        }
        self.allocations = listed;
        failed
    }

    /// Notes that a submission is about to be made. Store the allocator before making it.
    pub fn note_submitting(&mut self, now_ms: u64) {
        self.submits_from_ms = now_ms + UNCONFIRMED_MS;
    }

    /// Notes that Slurm has accepted a job.
    pub fn note_submitted(&mut self, id: u64) {
        self.submits_from_ms = 0;
        self.allocations.push(Allocation {
            id,
            state: PENDING.to_owned(),
            reason: None,
            has_joined: false,
        });
    }

    /// Notes that these allocations are being cancelled, so that their end is no failure.
    pub fn note_cancelling(&mut self, ids: &[u64]) {
        self.cancelled.extend(ids);
    }

    /// Notes that a submission was refused, or that a job ended without a worker.
    pub fn note_failure(&mut self, message: String, now_ms: u64) {
        self.failures += 1;
        self.message = Some(message);
        self.submits_from_ms = now_ms + self.wait_ms(self.failures);
    }

    /// Notes that Slurm could not list or cancel jobs. That passes by itself, so it never leads to a pause.
    pub fn note_unanswered(&mut self, message: String, now_ms: u64) {
        self.unanswered += 1;
        self.message = Some(message);
        self.next_round_ms = now_ms + self.wait_ms(self.unanswered);
    }

    /// Returns an ended allocation whose log is no longer kept.
    pub fn take_old_log(&mut self) -> Option<u64> {
        (self.ended.len() > LOGS).then(|| self.ended.pop_front())?
    }

    /// Says so if the worker that stands for the next one has found fewer GPUs than its allocation asked for.
    fn missing_gpus(&self, now_ms: u64) -> Option<String> {
        let machine = self.prospect(now_ms).machine?;
        let Settings { name, gpus, .. } = &self.settings;
        if machine.gpus.len() >= *gpus as usize {
            return None;
        }
        let found = text::count(machine.gpus.len(), "GPU");
        let why = machine
            .no_gpus
            .map_or(String::new(), |why| format!(" ({why})"));
        Some(format!(
            "its last worker found {found}{why}, although --gpus is {gpus}, so for up to an hour it submits nothing for units that need more; \
             check the partition and the nodes' driver, and run `muster slurm add {name}` again"
        ))
    }

    /// Describes the allocator for `muster slurm list`.
    pub fn row(&self, now_ms: u64) -> AllocatorRow {
        let is_backing_off = !self.is_paused() && now_ms < self.submits_from_ms;
        let unused =
            "its last worker was given no unit; `muster why JOB UNIT` says what holds a unit back";
        let of_unused = || (is_backing_off && self.unused > 0).then(|| unused.to_owned());
        AllocatorRow {
            settings: self.settings.clone(),
            paused: self.is_paused(),
            message: self
                .message
                .clone()
                .or_else(|| self.missing_gpus(now_ms))
                .or_else(of_unused),
            retry_at: Timestamp::from_millisecond(self.submits_from_ms as i64)
                .ok()
                .filter(|_| is_backing_off),
            allocations: self.allocations.clone(),
        }
    }
}
