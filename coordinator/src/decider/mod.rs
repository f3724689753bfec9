//! The one thread that owns the queue.
//!
//! It takes all waiting tasks, runs them, commits their events in one durable transaction, and only
//! then lets their answers go. If the commit fails, every task is refused and the queue is read back
//! from disk, because the commit may have been durable all the same.

mod meters;
pub mod shells;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ed25519_dalek::SigningKey;
use muster_engine::queue::{Job, LeaseClock, PoolRecord, Queue, State};
use muster_proto::access::Caller;
use muster_proto::api::JobState;
use muster_proto::files::to_json;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::{Event, Head};
use muster_proto::wire::Offer;
use muster_proto::{Code, Hash, JobId, Refusal, Timestamp, WorkerName};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};

use crate::decider::meters::Meters;
use crate::decider::shells::ShellSecrets;
use crate::storage::error::{Error, Result};
use crate::storage::history::History;
use crate::storage::store::Batch;

/// The tasks of one commit.
const BATCH: usize = 512;
/// Jobs at rest that stay in memory, since a user who looked at one will look again.
const RESTING: usize = 8;

/// Runs against the queue, and returns what to do once the commit's result is known.
pub type Task = Box<dyn FnOnce(Result<&mut Transaction, Refusal>) -> Answer + Send>;
pub type Answer = Box<dyn FnOnce(Result<Head, Refusal>)>;

/// For workers. One that is dropped costs only time: every heartbeat claims, and learns what to stop.
pub enum Notice {
    Offer(Offer),
    Wake(WorkerName),
}

/// What others can wait for.
pub struct Signals {
    pub head: watch::Sender<Head>,
    /// A job has come to rest.
    pub rest: watch::Sender<()>,
    /// A unit waits for the search for a receipt to reuse.
    pub unchecked: tokio::sync::Notify,
    /// A study waits to be steered.
    pub due: tokio::sync::Notify,
    /// An event waits to be given to a job's `notify`.
    pub undelivered: tokio::sync::Notify,
    pub notices: mpsc::Sender<Notice>,
    /// By the hash of each named token.
    pub callers: watch::Sender<HashMap<Hash, Caller>>,
    /// When the pool was last restored.
    pub restored: watch::Sender<Option<Timestamp>>,
    pub meters: Meters,
}

impl Signals {
    pub fn new(notices: mpsc::Sender<Notice>) -> Signals {
        Signals {
            head: watch::Sender::new(Head::EMPTY),
            rest: watch::Sender::new(()),
            unchecked: Default::default(),
            due: Default::default(),
            undelivered: Default::default(),
            notices,
            callers: Default::default(),
            restored: Default::default(),
            meters: Meters::default(),
        }
    }

    fn publish(&self, pool: &PoolRecord) {
        let tokens = pool.tokens.values().map(|row| &row.token);
        let callers = tokens.map(|it| {
            (
                it.sha256,
                Caller {
                    name: it.name.clone(),
                    role: it.role,
                },
            )
        });
        self.callers.send_replace(callers.collect());
        self.restored.send_replace(pool.restored);
    }
}

/// The state that the decider lends to each task. What a batch of tasks changes is committed at once.
pub struct Transaction {
    pub queue: Queue,
    /// Committed together with the events.
    pub batch: Batch,
    pub shell_secrets: ShellSecrets,
    history: History,
    /// For each job in memory, its events since it was last saved.
    unsaved: HashMap<JobId, u64>,
    head: Head,
    /// As the store has them.
    live: BTreeSet<JobId>,
    /// Least recently used first.
    resting: VecDeque<JobId>,
    clock: LeaseClock,
    is_local: bool,
}

pub fn wall() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

impl Transaction {
    /// Reads the pool's record, and replays the jobs that can still move.
    fn open(history: History, key: PoolKey, lease_ms: u64, is_local: bool) -> Result<Transaction> {
        let store = &history.store;
        let clock = LeaseClock::default();
        let mut unsaved = HashMap::new();
        let (head, pool, live) =
            store.read(|it| Ok((it.checkpoint()?.0, it.pool()?, it.live_jobs()?)))?;
        if head.seq > 0
            && !store
                .read(|it| Ok(it.contains(head)? && it.lines(None, head.seq, 1)?.is_empty()))?
        {
            return Err(Error::Damaged(format!(
                "its ledger does not end at event {}, which was signed last",
                head.seq
            )));
        }
        if pool.key.is_some_and(|own| own != key) {
            let message = "the file `pool/key` in this home is not the key that signed its ledger";
            return Err(
                Refusal::new(Code::QueueRewritten, message, "put the original back").into(),
            );
        }
        let mut state = State {
            seq: head.seq,
            pool,
            ..State::default()
        };
        for &id in &live {
            if let Some((job, replayed)) = history.job(id)? {
                state.jobs.insert(id, job);
                unsaved.insert(id, replayed);
            }
        }
        let mut queue = Queue::new(
            state,
            lease_ms,
            clock.now(wall()),
            crate::storage::home::random()?,
        );
        if head.seq == 0 {
            queue.create(key);
        }
        let shell_secrets = ShellSecrets::new(store.read(|reader| reader.secret_names())?);
        let batch = Batch::default();
        let live = live.into_iter().collect();
        let resting = VecDeque::new();
        let mut transaction = Transaction {
            queue,
            batch,
            shell_secrets,
            history,
            unsaved,
            head,
            live,
            resting,
            clock,
            is_local,
        };
        for id in transaction.live.clone() {
            transaction.recall_visible_devices(id)?;
        }
        Ok(transaction)
    }

    /// Tells the queue to which GPUs the shell that submitted a job has kept it.
    fn recall_visible_devices(&mut self, id: JobId) -> Result<()> {
        if self.is_local
            && let Some(shell) = self.history.store.read(|reader| reader.shell(id))?
        {
            self.queue
                .set_visible_devices(id, shells::visible_devices(&shell));
        }
        Ok(())
    }

    /// Makes sure that a job is in memory, if there is such a job.
    pub fn load(&mut self, id: JobId) -> Result<&Job, Refusal> {
        if self.queue.job(id).is_err()
            && let Some((job, replayed)) = self.history.job(id)?
        {
            self.recall_visible_devices(id)?;
            self.queue.load(job);
            self.unsaved.insert(id, replayed);
        }
        if !self.live.contains(&id) {
            self.resting.retain(|other| *other != id);
            self.resting.push_back(id);
        }
        self.queue.job(id)
    }

    /// Makes a change at most once for each key. A repeat gets the first answer.
    pub fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        key: Option<Hash>,
        change: impl FnOnce(&mut Transaction) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Some(key) = key else { return change(self) };
        if let Some(answer) = self
            .history
            .store
            .read(|reader| reader.outcome(key))?
            .as_ref()
            .or(self.batch.outcomes.get(&key))
        {
            return Ok(serde_json::from_slice(answer)
                .map_err(|error| Error::Damaged(error.to_string()))?);
        }
        let answer = change(self)?;
        self.batch.outcomes.insert(key, to_json(&answer));
        Ok(answer)
    }

    pub fn record_ping(&mut self) {
        self.clock
            .record_ping(&mut self.queue, Instant::now(), wall());
    }

    fn set_time(&mut self) {
        self.queue.at(self.clock.now(wall()));
    }

    /// Chains, signs and commits the events of the tasks just run.
    fn commit(&mut self, key: &SigningKey, signals: &Signals) -> Result<()> {
        let mut batch = std::mem::take(&mut self.batch);
        let mut touched = BTreeSet::new();
        let events = self.queue.take_events();
        let mut stops_attempts = false;
        for (at, event) in &events {
            let line = self.head.append(*at, event);
            batch.events.push((self.head.seq, event.job(), line));
            touched.extend(event.job());
            event
                .job()
                .into_iter()
                .for_each(|job| *self.unsaved.entry(job).or_default() += 1);
            stops_attempts |= matches!(
                event,
                Event::Cancelled { .. }
                    | Event::WorkerDrained { .. }
                    | Event::LeaseExpired { .. }
                    | Event::ReviewAnswered { .. }
            );
            batch.to_notify.extend(
                crate::tasks::notify::is_wanted(&self.queue, event)
                    .then_some((self.head.seq, true)),
            );
        }
        let is_pools = |it: &Event| {
            it.job().is_none() || matches!(it, Event::JobSubmitted { .. } | Event::Grouped { .. })
        };
        batch.pool = events
            .iter()
            .any(|(_, event)| is_pools(event))
            .then(|| to_json(&self.queue.state().pool));
        batch.blobs.extend(self.queue.take_blobs());
        batch.checkpoint = (!batch.events.is_empty()).then(|| self.head.checkpoint(wall(), key));
        let mut has_rested = false;
        for job in touched.iter().filter_map(|&id| self.queue.job(id).ok()) {
            has_rested |= job.state() != JobState::Running;
            if !job.is_live() {
                self.live.remove(&job.id);
                self.resting.retain(|other| *other != job.id);
                self.resting.push_back(job.id);
            } else if !self.live.insert(job.id) {
                continue;
            }
            batch.jobs.push((job.status(), job.is_live()));
            // Until then a retry may come from the dashboard, which has no shell to bring.
            if job.state() == JobState::Done {
                batch.shells.insert(job.id, None);
                self.shell_secrets.forget(job.id);
            }
        }
        let started = Instant::now();
        self.history.store.commit(&batch)?;

        signals
            .meters
            .observe(&self.queue, &events, started.elapsed());
        if batch.pool.is_some() {
            signals.publish(&self.queue.state().pool);
        }
        signals
            .head
            .send_if_modified(|head| std::mem::replace(head, self.head) != self.head);
        signals.rest.send_if_modified(|()| has_rested);
        if self.queue.unchecked().next().is_some() {
            signals.unchecked.notify_one();
        }
        if self.queue.due().next().is_some() {
            signals.due.notify_one();
        }
        if !batch.to_notify.is_empty() {
            signals.undelivered.notify_one();
        }
        let wakes = if stops_attempts {
            self.queue.workers_to_wake()
        } else {
            Vec::new()
        };
        for notice in wakes
            .into_iter()
            .map(Notice::Wake)
            .chain(self.queue.offers().into_iter().map(Notice::Offer))
        {
            signals.notices.try_send(notice).ok();
        }
        self.save_long_jobs();
        self.unload();
        Ok(())
    }

    fn save_long_jobs(&mut self) {
        self.unsaved
            .retain(|id, events| match self.queue.state().jobs.get(id) {
                Some(job) if *events >= job.save_every() => {
                    self.history.save(self.head, job);
                    false
                }
                job => job.is_some(),
            });
    }

    fn unload(&mut self) {
        let mut excess = self.resting.len().saturating_sub(RESTING);
        self.resting.retain(|&id| {
            let goes = excess > 0
                && (self.queue.unload(id)
                    || self.live.contains(&id)
                    || self.queue.job(id).is_err());
            excess -= usize::from(goes);
            !goes
        });
    }
}

pub struct Decider {
    pub history: History,
    pub key: SigningKey,
    pub lease_ms: u64,
    /// It decides for the local pool, whose jobs have shells.
    pub is_local: bool,
    pub signals: Arc<Signals>,
}

impl Decider {
    pub fn open(&self) -> Result<Transaction> {
        let key = PoolKey(self.key.verifying_key().to_bytes());
        let mut transaction =
            Transaction::open(self.history.clone(), key, self.lease_ms, self.is_local)?;
        transaction.commit(&self.key, &self.signals)?;
        self.signals.publish(&transaction.queue.state().pool);
        Ok(transaction)
    }

    pub fn run(self, first: Transaction, mut tasks: mpsc::Receiver<Task>) {
        let mut transaction: Result<Transaction, (Refusal, Instant)> = Ok(first);
        let mut waiting = Vec::new();
        while tasks.blocking_recv_many(&mut waiting, BATCH) > 0 {
            if transaction
                .as_ref()
                .is_err_and(|(_, since)| since.elapsed() > Duration::from_millis(500))
            {
                transaction = self
                    .history
                    .store
                    .reopen()
                    .and_then(|()| self.open())
                    .map_err(|error| (error.into(), Instant::now()));
            }
            transaction.iter_mut().for_each(Transaction::set_time);
            let run =
                |task: Task| task(transaction.as_mut().map_err(|(refusal, _)| refusal.clone()));
            let answers: Vec<Answer> = waiting.drain(..).map(run).collect();
            if let Ok(Err(error)) = transaction
                .as_mut()
                .map(|transaction| transaction.commit(&self.key, &self.signals))
            {
                if self.history.store.is_closed() {
                    return;
                }
                tracing::error!(
                    "a commit failed, so requests are refused until the store works again: {error}"
                );
                transaction = Err((error.into(), Instant::now()));
            }
            let result = transaction
                .as_ref()
                .map(|transaction| transaction.head)
                .map_err(|(refusal, _)| refusal.clone());
            answers
                .into_iter()
                .for_each(|answer| answer(result.clone()));
        }
    }
}
