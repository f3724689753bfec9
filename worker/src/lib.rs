//! Runs units under leases.
//!
//! One async task, the session, talks to the coordinator and never waits for a disk or a unit. Each
//! slot is a thread with a keeper process: the thread prepares and collects an attempt, and the
//! keeper owns its processes. A worker shares no files with the coordinator.

mod attempt;
mod cache;
mod control;
pub mod gpu;
pub mod here;
pub mod home;
pub mod keeper;
mod link;
mod locks;
mod os;
mod outbox;
mod secrets;
pub mod session;
mod slot;
mod station;
mod stopwatch;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::WorkerName;
use muster_proto::machine::{Gpu, Machine};
use muster_proto::trace::Collector;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

pub use link::{Bus, Link};
pub use os::{host_name, memory_mib};

pub struct Config {
    pub name: WorkerName,
    /// None listed means all.
    pub types: BTreeSet<String>,
    pub except_types: BTreeSet<String>,
    pub slots: u32,
    pub memory_mib: u64,
    pub labels: BTreeMap<String, String>,
    pub data: BTreeMap<String, PathBuf>,
    /// Its GPUs, in place of those that NVML finds.
    pub inventory: Option<Vec<Gpu>>,
    /// Between TERM and KILL.
    pub grace: Duration,
    pub cache_bytes: u64,
    /// It exits when it has had no coordinator and no work for this long.
    pub exit_when_alone: Option<Duration>,
    /// Variables that only the units which name them get, and that are masked for all.
    pub secrets: BTreeSet<String>,
    pub collector: Option<Arc<dyn Collector>>,
}

/// What the session and the slots share.
struct Worker {
    config: Config,
    host: String,
    is_local: bool,
    home: home::Home,
    link: Link,
    cache: cache::Cache,
    gpus: Arc<gpu::Monitor>,
    setups: attempt::Setups,
    data_sets: attempt::DataSets,
    keepers: keeper::Keepers,
    runtime: tokio::runtime::Handle,
}

impl Worker {
    fn machine(&self) -> Machine {
        let found = self.gpus.found();
        Machine {
            host: self.host.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            types: self.config.types.clone(),
            except_types: self.config.except_types.clone(),
            slots: self.config.slots,
            memory_mib: self.config.memory_mib,
            gpus: found.gpus,
            host_cards: found.host_cards,
            no_gpus: found.none_because,
            labels: self.config.labels.clone(),
            data: self.config.data.keys().cloned().collect(),
            features: muster_proto::features::of_worker(),
        }
    }
}

/// Works until TERM or INT, then hands its units back.
pub async fn run(config: Config, home: home::Home, bus: Bus) -> anyhow::Result<()> {
    let keepers = keeper::Keepers::take_over(&home.folder)?;
    home.clear_slots()?;
    // Anything may ask the session to sync now: an offer, a reconnection, a change on a GPU.
    let wake = Arc::new(Notify::new());
    let gpus = gpu::Monitor::start(config.inventory.clone(), wake.clone())?;
    let worker = Arc::new(Worker {
        host: host_name(),
        is_local: matches!(bus, Bus::Local),
        link: Link::open(bus, &config.name, &config.types, wake.clone()).await?,
        cache: cache::Cache::open(&home.folder, config.cache_bytes)?,
        gpus,
        setups: Default::default(),
        data_sets: Default::default(),
        runtime: tokio::runtime::Handle::current(),
        keepers,
        config,
        home,
    });
    let (sender, events) = mpsc::channel(1024);
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (station, finished) = station::Station::recover(worker.clone(), station::Events(sender))?;
    let mut session = session::Session::new(station, finished);
    session.exit_when_alone = worker.config.exit_when_alone;
    let signalled = async || tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} };
    session::drive(&mut session, (&worker.link, &wake), events, signalled).await?;
    Ok(session.host.close()?)
}
