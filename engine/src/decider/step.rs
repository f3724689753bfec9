//! One step of the decider, and its recovery after a commit has failed.

use std::time::{Duration, Instant};

use muster_proto::Refusal;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;

use super::commit::Commit;
use super::config::{Config, Time};
use super::effects::{Effects, Notice};
use super::history::History;
use super::memory::Memory;
use super::request::{Answers, HeldReplies, Request};
use super::transaction::{EventSummary, Transaction};
use crate::queue::Queue;

/// After a failure, the store is left alone for this long. Reading the state back can take seconds, and
/// a full disk would otherwise have every request pay for that.
const RECOVERY_PAUSE: Duration = Duration::from_millis(500);
/// An offer is delivered to every worker of its type. In a pool with more workers than this, each that it invites is
/// woken instead.
const MOST_WORKERS_FOR_OFFERS: usize = 256;

/// The owner of a pool's queue, and the source of every write to its store.
pub struct Decider {
    config: Config,
    /// Gives the seed of each queue that is read back.
    rng: ChaCha20Rng,
    memory: Result<Memory, Outage>,
}

/// A time during which the store does not work, and every command is refused.
struct Outage {
    cause: Refusal,
    last_tried: Instant,
}

/// Commands that have run, and whose commit is yet to be written.
#[must_use]
pub struct Step<'a> {
    decider: &'a mut Decider,
    time: Time,
    commit: Commit,
    summary: EventSummary,
    replies: HeldReplies,
}

impl Decider {
    /// Reads the state of a pool. If the history is empty, the first step creates the pool.
    pub fn open(config: Config, history: &dyn History, time: Time) -> Result<Decider, Refusal> {
        let mut rng = ChaCha20Rng::from_seed(config.seed);
        let memory = Memory::read(&config, history, time, rng.random())?;
        Ok(Decider {
            config,
            rng,
            memory: Ok(memory),
        })
    }

    /// Runs a batch of commands, in order.
    pub fn step(&mut self, history: &dyn History, time: Time, requests: Vec<Request>) -> Step<'_> {
        self.recover(history, time);
        let replies;
        let (commit, summary) = match &mut self.memory {
            Ok(memory) => {
                memory.queue.at(memory.clock.now(time.wall));
                let mut transaction = Transaction {
                    memory,
                    config: &self.config,
                    history,
                    time,
                    commit: Commit::default(),
                };
                replies = HeldReplies::of(requests, Ok(&mut transaction));
                transaction.close()
            }
            Err(outage) => {
                replies = HeldReplies::of(requests, Err(&outage.cause));
                Default::default()
            }
        };
        Step {
            decider: self,
            time,
            commit,
            summary,
            replies,
        }
    }

    /// Tries to end an outage, if the last try was long enough ago.
    fn recover(&mut self, history: &dyn History, time: Time) {
        let Err(outage) = &self.memory else { return };
        if time.monotonic - outage.last_tried <= RECOVERY_PAUSE {
            return;
        }
        let seed = self.rng.random();
        self.memory = history
            .reopen()
            .and_then(|()| Memory::read(&self.config, history, time, seed))
            .map_err(|cause| Outage {
                cause,
                last_tried: time.monotonic,
            });
    }

    /// Returns the queue, unless the store does not work.
    pub fn queue(&self) -> Option<&Queue> {
        self.memory.as_ref().ok().map(|memory| &memory.queue)
    }

    /// Returns the queue, so that a test can switch one of its safeguards off.
    #[cfg(feature = "sabotage")]
    pub fn queue_mut(&mut self) -> Option<&mut Queue> {
        self.memory.as_mut().ok().map(|memory| &mut memory.queue)
    }
}

impl Step<'_> {
    /// Returns what must be durable before anything else happens. It is often empty.
    pub fn commit(&self) -> &Commit {
        &self.commit
    }

    /// Takes the result of writing the commit. There are effects only if the store works. Apply them
    /// before the answers are sent, so that a token is valid by the time its maker hears of it.
    pub fn finish(self, written: Result<(), Refusal>) -> (Option<Effects>, Answers) {
        let decider = self.decider;
        if let Err(cause) = written {
            decider.memory = Err(Outage {
                cause,
                last_tried: self.time.monotonic,
            });
        }
        match &mut decider.memory {
            Ok(memory) => {
                let effects = effects_of(memory, self.commit, self.summary);
                memory
                    .jobs
                    .unload_idle(&mut memory.queue, decider.config.idle_jobs_kept);
                (Some(effects), self.replies.release(Ok(memory.head)))
            }
            Err(outage) => (None, self.replies.release(Err(outage.cause.clone()))),
        }
    }
}

fn effects_of(memory: &mut Memory, commit: Commit, summary: EventSummary) -> Effects {
    let queue = &mut memory.queue;
    let mut notices = Vec::new();
    if summary.has_news_for_workers || queue.has_workers_to_wake() {
        notices.extend(queue.workers_to_wake().into_iter().map(Notice::Wake));
    }
    for offer in queue.offers() {
        if queue.state().pool.workers.len() <= MOST_WORKERS_FOR_OFFERS {
            notices.push(Notice::Offer(offer));
        } else {
            notices.extend(offer.invited.into_iter().map(Notice::Wake));
        }
    }
    // A commit that seemed to fail may have been durable, and then its effects were never applied.
    let is_fresh = std::mem::take(&mut memory.is_fresh);
    Effects {
        head: memory.head,
        pool: if is_fresh {
            Some(queue.pool_change(Default::default()).rest)
        } else {
            commit.pool.map(|change| change.rest)
        },
        has_job_stopped: is_fresh || summary.has_job_stopped,
        needs_reuse_search: queue.awaiting_reuse_search().next().is_some(),
        has_new_notifications: is_fresh || !commit.queued_notifications.is_empty(),
        due_jobs: queue.due().map(|job| job.id).collect(),
        notices,
        ended_attempts: summary.ended_attempts,
        jobs_to_save: memory.jobs.take_jobs_to_save(queue),
    }
}
