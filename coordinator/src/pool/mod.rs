//! What all of the coordinator's tasks share, and their way to the decider.

mod bulky;
mod inputs;
pub mod runtimes;
mod settings;
mod uploads;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use muster_proto::ids::PoolKey;
use muster_proto::ledger::Head;
use muster_proto::{Refusal, WorkerName, disk};
use tokio::sync::{Notify, RwLock, mpsc, oneshot, watch};

pub use settings::Settings;

use crate::decider::{Decider, Notice, Signals, Task, Transaction};
use crate::pool::bulky::BulkyRequests;
use crate::pool::uploads::Uploads;
use crate::storage::blobs::Blobs;
use crate::storage::error::Result;
use crate::storage::history::History;
use crate::storage::home::{self, Home};
use crate::storage::live_logs::LiveLogs;
use crate::storage::store::Store;

/// Past this many waiting tasks, whoever brings another waits too.
const WAITING_TASKS: usize = 4096;
/// Past this many, notices are dropped.
const WAITING_NOTICES: usize = 4096;

pub struct Pool {
    pub home: Home,
    pub key: PoolKey,
    pub token: String,
    /// An admin's token that ends with this process, for a browser on the local pool. The page goes
    /// on asking when the pool has exited, and then anyone may be listening on its port.
    pub visit_token: String,
    pub is_local: bool,
    pub settings: Settings,
    pub store: Arc<Store>,
    pub blobs: Arc<Blobs>,
    pub uploads: Uploads,
    pub live_logs: LiveLogs,
    pub bulky_requests: BulkyRequests,
    pub signals: Arc<Signals>,
    /// Held for reading from the check that blobs are there until the event that names them is
    /// committed, and for writing while `gc` removes blobs.
    pub pins: RwLock<()>,
    /// The same for long readers, such as `verify` and a backup. `gc` takes this one first, so that it does not
    /// wait for them while it keeps receipts out. It never queues for it, since new readers would queue behind it.
    pub long_pins: RwLock<()>,
    /// A job is steered by one task at a time, under the lock that its number picks.
    pub job_locks: [tokio::sync::Mutex<()>; 16],
    pub stop: Notify,
    /// Why it must stop, once it has met another coordinator to which it gives way.
    pub fenced: watch::Sender<Option<Refusal>>,
    tasks: mpsc::Sender<Task>,
    last_request: Mutex<Instant>,
}

fn stopping() -> Refusal {
    Refusal::unavailable("the coordinator is stopping", "try again")
}

impl Pool {
    pub fn open(
        home: Home,
        settings: Settings,
        is_local: bool,
    ) -> anyhow::Result<(Arc<Pool>, mpsc::Receiver<Notice>)> {
        let signing_key = home.signing_key()?;
        let token = home.secret(home::TOKEN)?;
        let key = PoolKey(signing_key.verifying_key().to_bytes());
        let store = Arc::new(Store::open(&home.folder).map_err(Refusal::from)?);
        let blobs = Arc::new(Blobs::open(&home.folder, store.clone()).map_err(Refusal::from)?);
        let (notices, notice_receiver) = mpsc::channel(WAITING_NOTICES);
        let signals = Arc::new(Signals::new(notices));
        let decider = Decider {
            history: History::open(&home.folder, store.clone(), blobs.clone())?,
            key: signing_key,
            lease_ms: settings.lease_ms,
            is_local,
            signals: signals.clone(),
        };
        let first = decider.open().map_err(Refusal::from)?;
        let (tasks, task_receiver) = mpsc::channel(WAITING_TASKS);
        std::thread::Builder::new()
            .name("decider".to_owned())
            .spawn(move || decider.run(first, task_receiver))?;
        let pool = Pool {
            live_logs: LiveLogs::new(home.folder.join("logs")),
            home,
            key,
            token,
            visit_token: hex::encode(home::random::<32>()?),
            is_local,
            settings,
            store,
            blobs,
            uploads: Uploads::default(),
            bulky_requests: BulkyRequests::default(),
            signals,
            pins: RwLock::new(()),
            long_pins: RwLock::new(()),
            job_locks: Default::default(),
            stop: Notify::new(),
            fenced: watch::Sender::new(None),
            tasks,
            last_request: Mutex::new(Instant::now()),
        };
        Ok((Arc::new(pool), notice_receiver))
    }

    /// Runs `task` on the decider. Its answer comes only once all that it could see is durable.
    pub async fn decide<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Transaction) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (sender, receiver) = oneshot::channel();
        let task: Task = Box::new(move |transaction| {
            let answer = transaction.and_then(task);
            Box::new(move |committed| drop(sender.send(committed.and(answer))))
        });
        self.tasks.send(task).await.map_err(|_| stopping())?;
        receiver.await.map_err(|_| stopping())?
    }

    /// Runs `work` on a thread where it may wait for the disk.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Pool) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let pool = self.clone();
        Ok(tokio::task::spawn_blocking(move || work(&pool))
            .await
            .map_err(|_| stopping())??)
    }

    /// A cluster's home is marked as one. While such a home has unfinished jobs it cannot become a
    /// local pool, which would let their leases expire and run them again here.
    pub async fn mark_home(&self) -> anyhow::Result<()> {
        let mark = self.home.folder.join(home::CLUSTER_MARK);
        if !self.is_local {
            return Ok(disk::write_durably(&mark, b"")?);
        }
        if mark.exists()
            && self
                .decide(|transaction| {
                    Ok(transaction
                        .queue
                        .state()
                        .jobs
                        .values()
                        .any(|job| job.is_live()))
                })
                .await?
        {
            let remedy = format!(
                "start `muster coordinator` again; or remove {} to run them here",
                mark.display()
            );
            return Err(Refusal::unavailable(
                "this home's coordinator is not running, and has unfinished jobs",
                remedy,
            )
            .into());
        }
        Ok(disk::if_found(std::fs::remove_file(mark)).map(drop)?)
    }

    pub fn head(&self) -> Head {
        *self.signals.head.borrow()
    }

    pub fn wake(&self, worker: WorkerName) {
        self.signals.notices.try_send(Notice::Wake(worker)).ok();
    }

    pub fn note_request(&self) {
        *self
            .last_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub fn last_request(&self) -> Instant {
        *self
            .last_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn close(self: &Arc<Self>) {
        let close = |pool: &Pool| {
            pool.store.close();
            Ok(())
        };
        self.blocking(close).await.ok();
    }
}
