//! The decider's loop: take the waiting commands, run them, write their commit, and answer.

use std::sync::Arc;
use std::time::Instant;

use muster_engine::decider::{Config, Decider, Request, Time};
use muster_proto::{Refusal, Timestamp};
use tokio::sync::mpsc;

use super::disk::Disk;
use super::handle::DeciderHandle;
use super::signals::Signals;
use crate::storage::store::FreePages;

/// The most commands that share one commit.
const BATCH: usize = 512;
/// Past this many waiting commands, whoever brings another waits too.
const WAITING_COMMANDS: usize = 4096;

/// Returns the time to the millisecond, which is all that the ledger records.
pub fn wall_clock() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

fn now() -> Time {
    Time {
        wall: wall_clock(),
        monotonic: Instant::now(),
    }
}

/// Reads the pool's state, and starts the thread. It ends when the store is closed or the handle is dropped.
pub fn start(config: Config, disk: Disk, signals: Arc<Signals>) -> anyhow::Result<DeciderHandle> {
    let mut thread = Thread {
        decider: Decider::open(config, &disk, now())?,
        disk,
        signals,
        free_pages: FreePages::default(),
    };
    // The first step creates a new pool, and publishes the signals of an old one.
    thread.step(Vec::new())?;
    let (sender, requests) = mpsc::channel(WAITING_COMMANDS);
    std::thread::Builder::new()
        .name("decider".to_owned())
        .spawn(move || thread.run(requests))?;
    Ok(DeciderHandle(sender))
}

struct Thread {
    decider: Decider,
    disk: Disk,
    signals: Arc<Signals>,
    free_pages: FreePages,
}

impl Thread {
    fn run(mut self, mut requests: mpsc::Receiver<Request>) {
        let store = self.disk.writer.store().clone();
        loop {
            let mut batch = Vec::new();
            if requests.blocking_recv_many(&mut batch, BATCH) == 0 || store.is_closed() {
                return;
            }
            if let Err(refusal) = self.step(batch)
                && !store.is_closed()
            {
                let cause = refusal.message;
                tracing::error!(
                    "a commit failed, so requests are refused until the store works again: {cause}"
                );
            }
        }
    }

    /// Returns an error if the commit has failed. Its commands have been told so by then.
    fn step(&mut self, requests: Vec<Request>) -> Result<(), Refusal> {
        let time = now();
        let step = self.decider.step(&self.disk, time, requests);
        let started = Instant::now();
        let written = self
            .disk
            .write(step.commit(), time.wall)
            .map_err(Refusal::from);
        if written.is_ok() && step.commit().head.is_some() {
            self.signals.meters.time_commit(started.elapsed());
        }
        if !step.commit().is_empty() || step.commit().compacts {
            self.free_pages.note_write();
        }
        let (effects, answers) = step.finish(written.clone());
        if let Some(mut effects) = effects {
            for job in effects.jobs_to_save.drain(..) {
                self.disk.saved_jobs.save(effects.head, job);
            }
            self.signals.publish(effects);
        }
        answers.send();
        if self.decider.queue().is_some() {
            self.free_pages.record_if_calm(self.disk.writer.store());
        }
        written
    }
}
