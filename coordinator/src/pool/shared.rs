//! Defines [`Pool`], the shared state through which every task of a running coordinator reaches the store, the
//! blobs and the decider.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use muster_engine::allocator::Allocator;
use muster_engine::decider::commands::HasLiveJobs;
use muster_engine::decider::{Config, Notice};
use muster_proto::ids::PoolKey;
use muster_proto::ledger::Head;
use muster_proto::{Refusal, disk};
use tokio::sync::{Notify, RwLock, mpsc, watch};

use super::bulky_requests::BulkyRequests;
use super::catalogue::Catalogue;
use super::disks::Disks;
use super::job_locks::JobLocks;
use super::relay::Relay;
use super::settings::Settings;
use super::uploads::Uploads;
use super::usage::UsageBookmarks;
use crate::decider::{self, DeciderHandle, Disk, Signals, stopping};
use crate::network::tickets::Tickets;
use crate::storage::blobs::Blobs;
use crate::storage::bucket::Bucket;
use crate::storage::error::Result;
use crate::storage::home::{self, Home};
use crate::storage::live_logs::LiveLogs;
use crate::storage::saved_jobs::SavedJobs;
use crate::storage::secrets::SecretsFile;
use crate::storage::store::{Store, Writer};

/// How many jobs that cannot move stay in memory.
const IDLE_JOBS_KEPT: usize = 8;

/// The parts of a running coordinator.
pub struct Pool {
    /// Its folder.
    pub home: Home,
    /// The public key that identifies the pool.
    pub key: PoolKey,
    /// The admin's token, which commands on this home use.
    pub token: String,
    /// An admin's token that ends with this process, for a browser on the local pool. The page goes
    /// on asking when the pool has exited, and then anyone may be listening on its port.
    pub visit_token: String,
    /// Whether this is the local pool, and not a cluster.
    pub is_local: bool,
    /// What it was started with.
    pub settings: Settings,
    /// The way to the queue, and to every write of the store.
    pub decider: DeciderHandle,
    /// The news of each commit.
    pub signals: Arc<Signals>,
    /// The store, for reading.
    pub store: Arc<Store>,
    /// The stored files.
    pub blobs: Arc<Blobs>,
    /// The signer of the addresses of the listener for transfers, once there is one.
    pub tickets: OnceLock<Tickets>,
    /// People's own secrets.
    pub secrets: SecretsFile,
    /// The blobs that are being uploaded.
    pub uploads: Uploads,
    /// The logs of attempts that have no receipt.
    pub live_logs: LiveLogs,
    /// What workers are to be asked about the files on their disks.
    pub bulky_requests: BulkyRequests,
    /// Users' calls on their way to running attempts.
    pub relay: Relay,
    /// What is known of the workers' disks, and of the scheduled backups.
    pub disks: Disks,
    /// Held while an invite is made or ended, which changes both the ledger and the broker.
    pub invites_lock: tokio::sync::Mutex<()>,
    /// Notified when an invite is handed out, since it may be the next to expire.
    pub invite_made: Notify,
    /// Held for reading from the check that blobs are there until the event that names them is
    /// committed, and for writing while `gc` removes blobs.
    pub gc_lock: RwLock<()>,
    /// The same for long readers, such as `verify` and a backup. `gc` takes this one first, so that it does not
    /// wait for them while it keeps receipts out. It never queues for it, since new readers would queue behind it.
    pub long_gc_lock: RwLock<()>,
    /// Lets one move of each job be worked out at a time.
    pub job_locks: JobLocks,
    /// The allocators. The lock is held while Slurm is called for one.
    pub allocators: tokio::sync::Mutex<Vec<Allocator>>,
    /// Notified by `muster stop`.
    pub stop: Notify,
    /// Why it must stop, once it has met another coordinator to which it gives way.
    pub fenced: watch::Sender<Option<Refusal>>,
    pub(super) catalogue: Catalogue,
    pub(super) usage_bookmarks: UsageBookmarks,
    last_request: Mutex<Instant>,
}

impl Pool {
    /// Opens the store and starts the decider. Also returns the notices for workers.
    pub fn open(
        home: Home,
        settings: Settings,
        is_local: bool,
    ) -> anyhow::Result<(Arc<Pool>, mpsc::Receiver<Notice>)> {
        let signing_key = home.signing_key()?;
        let token = home.secret(home::TOKEN)?;
        let key = PoolKey(signing_key.verifying_key().to_bytes());
        let bucket = Bucket::open(&home.folder, &settings.blobs).map_err(Refusal::from)?;
        let writer = Writer::open(&home.folder).map_err(Refusal::from)?;
        let store = writer.store().clone();
        let blobs = Blobs::open(&home.folder, store.clone(), bucket).map_err(Refusal::from)?;
        let blobs = Arc::new(blobs);
        let secrets = SecretsFile::open(&home.folder)?;
        let secret_names = std::env::var("MUSTER_SECRETS").unwrap_or_default();
        let config = Config {
            key,
            lease_ms: settings.lease_ms,
            is_local,
            secret_names: secret_names.split(',').map(str::to_owned).collect(),
            idle_jobs_kept: IDLE_JOBS_KEPT,
            seed: home::random()?,
        };
        let disk = Disk {
            writer,
            blobs: blobs.clone(),
            saved_jobs: SavedJobs::open(&home.folder)?,
            signing_key,
        };
        let (signals, notices) = Signals::new();
        let signals = Arc::new(signals);
        let pool = Pool {
            decider: decider::start(config, disk, signals.clone())?,
            live_logs: LiveLogs::new(home.folder.join("logs")),
            home,
            key,
            token,
            visit_token: hex::encode(home::random::<32>()?),
            is_local,
            settings,
            signals,
            store,
            blobs,
            tickets: OnceLock::new(),
            secrets,
            uploads: Uploads::default(),
            bulky_requests: BulkyRequests::default(),
            relay: Relay::new(u64::from_be_bytes(home::random()?)),
            disks: Disks::default(),
            invites_lock: Default::default(),
            invite_made: Notify::new(),
            gc_lock: RwLock::new(()),
            long_gc_lock: RwLock::new(()),
            job_locks: JobLocks::default(),
            allocators: Default::default(),
            stop: Notify::new(),
            fenced: watch::Sender::new(None),
            catalogue: Catalogue::default(),
            usage_bookmarks: UsageBookmarks::default(),
            last_request: Mutex::new(Instant::now()),
        };
        Ok((Arc::new(pool), notices))
    }

    /// Runs `work` on a thread where it may wait for the disk.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Pool) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let pool = self.clone();
        let result = tokio::task::spawn_blocking(move || work(&pool)).await;
        Ok(result.map_err(|_| stopping())??)
    }

    /// Marks a cluster's home as one. While such a home has unfinished jobs it cannot become a
    /// local pool, which would let their leases expire and run them again here.
    pub async fn mark_home(&self) -> anyhow::Result<()> {
        let mark = self.home.folder.join(home::CLUSTER_MARK);
        if !self.is_local {
            return Ok(disk::write_durably(&mark, b"")?);
        }
        if mark.exists() && self.decider.ask(HasLiveJobs).await? {
            let message = "this home's coordinator is not running, and has unfinished jobs";
            let remedy = format!(
                "start `muster coordinator` again; or remove {} to run them here",
                mark.display()
            );
            return Err(Refusal::unavailable(message, remedy).into());
        }
        disk::if_found(std::fs::remove_file(mark))?;
        Ok(())
    }

    /// Returns the head of the ledger.
    pub fn head(&self) -> Head {
        *self.signals.head.borrow()
    }

    /// Notes that a user has asked something, so that a local pool does not exit as idle.
    pub fn note_request(&self) {
        *self
            .last_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    /// Returns when a user last asked something.
    pub fn last_request(&self) -> Instant {
        *self
            .last_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes the store for good.
    pub async fn close(&self) {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || store.close())
            .await
            .ok();
    }
}
