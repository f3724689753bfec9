//! The queue: jobs, their units, and the leases under which workers run them.
//!
//! It holds two kinds of state. [`State`] changes only by applying events, so the ledger rebuilds it,
//! and a later release with other rules still reads old history. The rest is soft: who was heard
//! when, what GPUs report, who waits for room. A restart forgets it, and workers' next requests
//! bring it back.
//!
//! Each public method that takes `&mut self` decides. It either refuses and emits nothing, or emits
//! events, applying each as it goes. The caller takes them with [`Queue::take_events`] and must commit
//! them before it passes on the answer.
//!
//! Only jobs that can still move need to be in memory. The caller loads any other job that an input
//! names, and may unload it afterwards.

mod access;
mod activity;
mod attention;
mod bad_cards;
mod cards;
mod changes;
mod clock;
mod consistency;
mod data_sets;
mod expiry;
mod follow_ups;
mod idle_gpus;
mod images;
mod invites;
mod job;
mod job_lists;
mod joining;
mod leaving;
mod live_attempt;
mod moves;
mod nodes;
mod other_jobs;
mod presence;
mod quarantine;
mod reinstate;
mod reports;
mod schedule;
mod secrets;
mod shares;
mod state;
mod stop_early;
mod sync;
mod time_left;
mod verdict;
mod why;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_proto::api::JobState;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::{self, Event};
use muster_proto::{Hash, JobId, Refusal, Timestamp, Token, WorkerName};
use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;

pub use changes::Origin;
pub use clock::{LeaseClock, ping_period};
pub use job::{Job, Needed, Source, UnitIndex};
pub use live_attempt::LiveAttempt;
pub use moves::JobUpdate;
pub use nodes::ReadBlob;
pub use other_jobs::{SourceChange, sources_of};
pub use secrets::{PersonalSecrets, SecretNames, SecretsToSeal};
pub use state::{InconsistentLedger, PoolChange, PoolRecord, State};

use crate::allocator::Outlook;
use job_lists::JobLists;
use presence::{Presence, TrackedLease};
use shares::Accounts;
use time_left::FinalStep;

/// The time of an input.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The wall-clock time. Events are stamped with it, and leases do not expire by it.
    pub wall: Timestamp,
    /// Milliseconds that count only while the coordinator can hear its workers.
    pub lease_clock: u64,
}

/// The state machine that holds a pool's jobs, workers and leases, and turns each input into
/// events.
pub struct Queue {
    state: State,
    lease_ms: u64,
    now: Now,
    rng: ChaCha20Rng,
    events: Vec<(Timestamp, Event)>,
    tracked_leases: BTreeMap<Token, TrackedLease>,
    /// The units of the expired leases whose attempts may still be running.
    expired: BTreeMap<Token, (JobId, UnitIndex)>,
    /// Workers that have not been woken yet, and whose attempts have lost to reinstated ones or have news of their
    /// other nodes.
    to_wake: Vec<WorkerName>,
    /// A token of each multi-node attempt whose last node has just ended.
    ended_nodes: Vec<Token>,
    presence: BTreeMap<WorkerName, Presence>,
    job_lists: JobLists,
    /// What each person holds and has used.
    accounts: Accounts,
    /// The `CUDA_VISIBLE_DEVICES` of the shell that submitted each job to a local pool, if it was
    /// set.
    visible_devices: BTreeMap<JobId, String>,
    /// The names of the secrets that each person has set.
    secret_names: Arc<SecretNames>,
    /// The pool's Slurm allocators, as the coordinator has last described them.
    allocators: Vec<Outlook>,
    /// The CUDA errors that each job has had on several cards, and that are therefore its own.
    job_gpu_errors: BTreeMap<JobId, BTreeSet<String>>,
    /// The step at which the finished cells of each matrix of a job have ended.
    final_steps: BTreeMap<JobId, BTreeMap<u32, FinalStep>>,
    /// Whether something has changed that may let an idle worker claim.
    needs_offers: bool,
    /// How much more work the searches for workers to invite have done than the steps since have paid for.
    offer_debt: usize,
    /// The jobs that have been running at some time since events were last taken, and have changed.
    moved: BTreeSet<JobId>,
    /// The jobs that other jobs need, and that have changed since those were last told.
    changed_sources: BTreeMap<JobId, SourceChange>,
    /// Plans that were made here, to be stored with the events that name them.
    blobs: Vec<(Hash, Vec<u8>)>,
    /// A test switch that makes a receipt count for whichever lease its unit has now. The
    /// simulation must find that fault.
    #[cfg(feature = "sabotage")]
    pub is_unfenced: bool,
    /// A test switch that keeps expired leases from being reinstated. The simulation must find that
    /// fault.
    #[cfg(feature = "sabotage")]
    pub never_reinstates: bool,
}

/// Returns the refusal for a job that does not exist.
pub(crate) fn no_such_job(id: JobId) -> Refusal {
    Refusal::not_found(
        format!("there is no job {id}"),
        "`muster status` lists the jobs",
    )
}

impl Queue {
    /// Creates a queue from `state`. Every lease in it starts a full period of `lease_ms`, so that
    /// workers can reconnect. `seed` seeds the generator of lease tokens.
    pub fn new(state: State, lease_ms: u64, now: Now, seed: [u8; 32]) -> Queue {
        let presence = state
            .pool
            .workers
            .iter()
            .map(|(name, worker)| (name.clone(), Presence::of_known(worker, now.lease_clock)))
            .collect();
        let rng = ChaCha20Rng::from_seed(seed);
        let events = Vec::new();
        let tracked_leases = BTreeMap::new();
        let mut queue = Queue {
            state,
            lease_ms,
            now,
            rng,
            events,
            tracked_leases,
            expired: BTreeMap::new(),
            to_wake: Vec::new(),
            ended_nodes: Vec::new(),
            presence,
            job_lists: JobLists::default(),
            accounts: Accounts::default(),
            visible_devices: BTreeMap::new(),
            secret_names: Arc::default(),
            allocators: Vec::new(),
            job_gpu_errors: BTreeMap::new(),
            final_steps: BTreeMap::new(),
            needs_offers: true,
            offer_debt: 0,
            moved: BTreeSet::new(),
            changed_sources: BTreeMap::new(),
            blobs: Vec::new(),
            #[cfg(feature = "sabotage")]
            is_unfenced: false,
            #[cfg(feature = "sabotage")]
            never_reinstates: false,
        };
        queue.job_lists.changed.extend(queue.state.jobs.keys());
        let leases = queue
            .state
            .jobs
            .values()
            .flat_map(|job| job.leases.keys().map(|&unit| (job.id, unit)));
        for (job, unit) in leases.collect::<Vec<_>>() {
            queue.track_lease(job, unit);
        }
        queue.recall_use();
        queue
            .tracked_leases
            .values_mut()
            .for_each(|tracked| tracked.is_inherited = true);
        queue.expired = queue
            .state
            .jobs
            .values()
            .flat_map(Job::expired_tokens)
            .collect();
        queue
    }

    /// Sets the time of the inputs that follow.
    pub fn at(&mut self, now: Now) -> &mut Self {
        self.now = now;
        self
    }

    /// Writes the first event of a new pool.
    pub fn create(&mut self, key: PoolKey) {
        self.emit(Event::PoolCreated {
            format: ledger::FORMAT,
            key,
        });
    }

    /// Records that a scheduled backup has failed.
    pub fn record_failed_backup(&mut self, reason: String) {
        self.emit(Event::BackupFailed { reason });
    }

    /// Returns the state that the events so far have built.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Takes the events emitted since the last call, for the caller to commit. It first adds the
    /// events for use, needs and groups that have changed, and for jobs that have stopped running.
    pub fn take_events(&mut self) -> Vec<(Timestamp, Event)> {
        self.record_use();
        while let Some((source, change)) = self.take_changed_source() {
            self.tell_dependants(source, &change);
        }
        for id in std::mem::take(&mut self.moved) {
            self.update_groups(id);
            if let Some(settled) = self.loaded(id).settled_event(self.now.wall) {
                self.emit(settled);
            }
        }
        // Those last events change no unit.
        self.changed_sources.clear();
        self.update_job_lists();
        std::mem::take(&mut self.events)
    }

    /// Returns the pool's record as a change to the stored one. Of the workers, it has only `changed_workers`.
    pub fn pool_change(&mut self, changed_workers: BTreeSet<WorkerName>) -> PoolChange {
        self.state.pool.change(changed_workers)
    }

    /// Takes the plans and the trees that the engine has made, each with its hash. The caller must store them
    /// with the events that name them.
    pub fn take_blobs(&mut self) -> Vec<(Hash, Vec<u8>)> {
        std::mem::take(&mut self.blobs)
    }

    /// Puts a job back into memory, unless it is already there.
    pub fn load(&mut self, job: Job) {
        if !self.state.jobs.contains_key(&job.id) {
            self.expired.extend(job.expired_tokens());
            self.job_lists.changed.insert(job.id);
            self.state.jobs.insert(job.id, job);
        }
    }

    /// Removes a job from memory, and returns whether it did. A job stays if it can still make
    /// progress, or if its failures may yet be voided.
    pub fn unload(&mut self, id: JobId) -> bool {
        let is_needed = self.moved.contains(&id)
            || self.state.jobs.get(&id).is_some_and(Job::is_live)
            || self
                .presence
                .values()
                .any(|presence| presence.streak.includes_job(id));
        if is_needed {
            return false;
        }
        self.expired.retain(|_, (job, _)| *job != id);
        self.visible_devices.remove(&id);
        self.job_gpu_errors.remove(&id);
        self.final_steps.remove(&id);
        self.job_lists.changed.insert(id);
        self.state.jobs.remove(&id).is_some()
    }

    /// Returns a job that is in memory, or refuses with "not found".
    pub fn job(&self, id: JobId) -> Result<&Job, Refusal> {
        self.find_job(id).ok_or_else(|| no_such_job(id))
    }

    /// Returns a job, if it is in memory.
    pub fn find_job(&self, id: JobId) -> Option<&Job> {
        self.state.jobs.get(&id)
    }

    /// Returns a job that is known to be in memory, and panics if it is not.
    fn loaded(&self, id: JobId) -> &Job {
        &self.state.jobs[&id]
    }

    /// Applies an event that was just decided. One that cannot be applied is a fault of this
    /// crate, and stops the program before anything is committed.
    fn emit(&mut self, mut event: Event) {
        self.pin_data_sets(&mut event);
        let is_running = |job: &JobId| {
            self.state
                .jobs
                .get(job)
                .is_none_or(|job| job.state() == JobState::Running)
        };
        let is_own = matches!(
            event,
            Event::Grouped { .. } | Event::Attention { .. } | Event::Needed { .. }
        );
        let adds_units = matches!(event, Event::UnitsAdded { .. });
        self.moved.extend(
            event
                .job()
                .filter(|job| !is_own && (adds_units || is_running(job))),
        );
        if let Err(broken) = self.state.apply(self.now.wall, &event) {
            panic!("{broken}, in {event:?}");
        }
        self.job_lists.changed.extend(event.job());
        self.note_source_change(&event);
        self.events.push((self.now.wall, event));
        self.needs_offers = true;
    }
}
