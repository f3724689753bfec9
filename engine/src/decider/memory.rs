//! The state that the decider keeps in memory between steps, and the code that loads it from the store at a start.

use muster_proto::ledger::Head;
use muster_proto::{Code, JobId, Refusal};

use super::config::{Config, Time};
use super::history::History;
use super::loaded_jobs::LoadedJobs;
use super::shells::{ShellSecrets, visible_devices};
use crate::queue::{LeaseClock, Queue, State};

/// The decider's state. It is thrown away when a commit fails.
pub struct Memory {
    /// The jobs, workers and leases.
    pub queue: Queue,
    /// The head of the ledger. The events of the current step are added when its commit is made up.
    pub head: Head,
    /// The clock by which leases expire.
    pub clock: LeaseClock,
    /// Which jobs are in memory, and why.
    pub jobs: LoadedJobs,
    /// The secrets of the local pool's shells.
    pub secrets: ShellSecrets,
    /// Whether no step has been finished since this was read.
    pub is_fresh: bool,
}

impl Memory {
    /// Reads the pool's record, and replays the jobs that can still move.
    pub fn read(
        config: &Config,
        history: &dyn History,
        time: Time,
        seed: [u8; 32],
    ) -> Result<Memory, Refusal> {
        let stored = history.pool()?;
        if stored.record.key.is_some_and(|key| key != config.key) {
            return Err(Refusal::new(
                Code::QueueRewritten,
                "the file `pool/key` in this home is not the key that signed its ledger",
                "put the original back",
            ));
        }
        let mut state = State {
            seq: stored.head.seq,
            pool: stored.record,
            ..State::default()
        };
        let mut jobs = LoadedJobs::new(&stored.live_jobs);
        for &id in &stored.live_jobs {
            if let Some(replayed) = history.job(id)? {
                state.jobs.insert(id, replayed.job);
                jobs.add_unsaved_events(id, replayed.events);
            }
        }
        let clock = LeaseClock::default();
        let mut queue = Queue::new(state, config.lease_ms, clock.now(time.wall), seed);
        if stored.head.seq == 0 {
            queue.create(config.key);
        }
        let mut memory = Memory {
            queue,
            head: stored.head,
            clock,
            jobs,
            secrets: ShellSecrets::new(&stored.secret_names | &config.secret_names),
            is_fresh: true,
        };
        for id in stored.live_jobs {
            memory.recall_visible_devices(config, history, id)?;
        }
        Ok(memory)
    }

    /// Makes sure that a job is in memory, if there is such a job.
    pub fn load(
        &mut self,
        config: &Config,
        history: &dyn History,
        id: JobId,
    ) -> Result<(), Refusal> {
        if self.queue.find_job(id).is_none() {
            let Some(replayed) = history.job(id)? else {
                return Ok(());
            };
            self.recall_visible_devices(config, history, id)?;
            self.queue.load(replayed.job);
            self.jobs.add_unsaved_events(id, replayed.events);
        }
        self.jobs.touch(id);
        Ok(())
    }

    /// Tells the queue to which GPUs the shell that submitted a job has kept it.
    fn recall_visible_devices(
        &mut self,
        config: &Config,
        history: &dyn History,
        id: JobId,
    ) -> Result<(), Refusal> {
        if config.is_local
            && let Some(shell) = history.shell(id)?
        {
            self.queue.set_visible_devices(id, visible_devices(&shell));
        }
        Ok(())
    }
}
