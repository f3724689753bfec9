//! The worker of a pool: it claims units from the coordinator, runs them, and reports their
//! receipts.
//!
//! One async task, the session, talks to the coordinator and never waits for a disk or a unit. Each
//! slot is a thread with a keeper process: the thread prepares and collects an attempt, and the
//! keeper owns its processes. A worker shares no files with the coordinator.

#![warn(missing_docs)]

mod attempt;
mod container;
pub mod gpu;
mod host;
pub mod isolation;
pub mod keeper;
mod link;
mod mutex;
mod os;
pub mod session;
mod slot;
pub mod slurm;
pub mod standalone;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_net::direct::Direct;
use muster_proto::WorkerName;
use muster_proto::machine::{Gpu, Machine};
use muster_proto::trace::Collector;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

pub use container::RuntimeKind;
pub use link::{Bus, Link, LinkError};
pub use os::network::default_address;
pub use os::{host_name, machine_id, memory_mib};
pub use storage::home;

use session::Signal;
use storage::cache::Cache;
use storage::data_sets::DataCopies;
use storage::shared_inputs::SharedInputs;

/// A worker's settings, which do not change while it runs.
pub struct Config {
    /// The name by which the pool knows this worker.
    pub name: WorkerName,
    /// The address at which the other nodes of a multi-node unit reach this worker.
    pub address: Option<String>,
    /// The host at which the worker reaches NATS. A coordinator that runs that server takes large files there too.
    pub nats_host: Option<String>,
    /// Whether the worker reaches NATS through a forwarded port, such as that of an SSH tunnel.
    pub is_nats_forwarded: bool,
    /// The unit types that the worker accepts. An empty set means all types.
    pub types: BTreeSet<String>,
    /// The unit types that the worker does not accept.
    pub except_types: BTreeSet<String>,
    /// The number of slots that the worker offers. A unit uses one for each of its `cpus`.
    pub slots: u32,
    /// The memory that the worker offers to units, in MiB.
    pub memory_mib: u64,
    /// The labels by which a plan can select this worker.
    pub labels: BTreeMap<String, String>,
    /// The path of each data set on this machine, by the data set's name.
    pub data: BTreeMap<String, PathBuf>,
    /// A declared list of GPUs, which replaces those that NVML finds.
    pub inventory: Option<Vec<Gpu>>,
    /// The time between TERM and KILL, for units that do not set their own.
    pub grace: Duration,
    /// How long units keep running after the worker has crashed, so that the next worker on the
    /// same home can take them over.
    pub linger: Duration,
    /// The size limit of the blob cache. The `setup` environments and the copies of data sets each
    /// have a separate limit of the same size.
    pub cache_bytes: u64,
    /// If set, the worker exits when it has had no coordinator and no work for this long.
    pub exit_when_alone: Option<Duration>,
    /// When the worker ends by itself.
    pub term: session::Term,
    /// The names of environment variables that hold secrets. Only a unit that names one gets it,
    /// and its value is masked for every unit.
    pub secrets: BTreeSet<String>,
    /// The container runtimes that the worker may use, in the order of preference.
    pub container_runtimes: Vec<RuntimeKind>,
    /// What is hidden from units, if they are isolated.
    pub isolation: Option<isolation::Isolation>,
    /// The receiver of trace spans, if traces are exported.
    pub collector: Option<Arc<dyn Collector>>,
}

/// The settings and services that the session and the slots share.
struct Worker {
    config: Config,
    host: String,
    is_local: bool,
    home: home::Home,
    link: Link,
    direct: Direct,
    cache: Cache,
    gpus: Arc<gpu::Monitor>,
    environments: attempt::Environments,
    images: attempt::Images,
    data_sets: attempt::DataSets,
    data_copies: DataCopies,
    shared_inputs: SharedInputs,
    keepers: keeper::Keepers,
    runtime: tokio::runtime::Handle,
    call_targets: link::CallTargets,
}

impl Worker {
    /// Returns the description of this machine for the coordinator.
    fn machine(&self) -> Machine {
        let found = self.gpus.found();
        let runtimes = self.config.container_runtimes.iter();
        Machine {
            host: self.host.clone(),
            address: self.config.address.clone(),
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
            container_runtimes: runtimes.map(|it| it.program().to_owned()).collect(),
            isolated: self.config.isolation.is_some(),
            temporary: self.config.term.is_limited(),
            features: muster_proto::features::of_worker(),
        }
    }
}

/// A locked home, on which no process of an earlier worker runs except the attempts that this
/// worker will finish.
pub struct TakenOver {
    /// The locked home directory.
    pub home: home::Home,
    keepers: keeper::Keepers,
    inherited: Vec<attempt::InheritedAttempt>,
}

/// Takes over from the last worker on `home`. Call it before connecting, which may take longer than units linger.
pub fn take_over(home: home::Home) -> anyhow::Result<TakenOver> {
    let inherited = attempt::InheritedAttempt::find_all(&home.folder);
    let adopted = inherited
        .iter()
        .filter_map(attempt::InheritedAttempt::keeper)
        .collect();
    let keepers = keeper::Keepers::take_over(&home.folder, adopted)?;
    let slots_in_use: Vec<usize> = inherited.iter().map(|attempt| attempt.slot).collect();
    home.clear_slots(&slots_in_use)?;
    Ok(TakenOver {
        home,
        keepers,
        inherited,
    })
}

/// The reason why [`run`] returned.
pub enum Exit {
    /// The worker got TERM, INT or USR1, reached the end of its [`Config::term`], or was without a coordinator for [`Config::exit_when_alone`].
    Stopped,
    /// The worker got USR2. Its units keep running, and wait for the worker that replaces it.
    Restart,
}

/// Runs the worker until it stops or is told to restart.
pub async fn run(config: Config, taken_over: TakenOver, bus: Bus) -> anyhow::Result<Exit> {
    let TakenOver {
        home,
        keepers,
        inherited,
    } = taken_over;
    // Anything may ask the session to sync now: an offer, a reconnection, a change on a GPU.
    let wake = Arc::new(Notify::new());
    let gpus = gpu::Monitor::start(config.inventory.clone(), wake.clone())?;
    let worker = Arc::new(Worker {
        host: host_name(),
        is_local: matches!(bus, Bus::Local),
        link: Link::open(bus, &config.name, &config.types, wake.clone()).await?,
        direct: Direct::new(config.nats_host.clone(), config.is_nats_forwarded),
        cache: Cache::open(&home.folder, config.cache_bytes)?,
        gpus,
        environments: Default::default(),
        images: Default::default(),
        data_sets: Default::default(),
        data_copies: DataCopies::open(&home.folder, config.cache_bytes)?,
        shared_inputs: SharedInputs::open(&home.folder)?,
        runtime: tokio::runtime::Handle::current(),
        call_targets: Default::default(),
        keepers,
        config,
        home,
    });
    tokio::spawn(link::serve_calls(worker.clone()));
    tokio::spawn(host::report_wrong_keys(worker.clone()));
    let (sender, events) = mpsc::channel(1024);
    let mut term = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut usr1 = signal(SignalKind::user_defined1())?;
    let mut usr2 = signal(SignalKind::user_defined2())?;
    if let Err(error) = worker.home.mark_as_restartable() {
        tracing::warn!("`muster worker --restart` will refuse this worker: {error}");
    }
    let (host, recovered) =
        host::WorkerHost::recover(worker.clone(), host::Events(sender), inherited)?;
    let mut session = session::Session::new(host, recovered);
    session.exit_when_alone = worker.config.exit_when_alone;
    session.term = worker.config.term;
    let signalled = async || {
        tokio::select! {
            _ = term.recv() => Signal::Stop,
            _ = interrupt.recv() => Signal::Stop,
            _ = usr1.recv() => Signal::Drain,
            _ = usr2.recv() => Signal::Restart,
        }
    };
    session::drive(&mut session, (&worker.link, &wake), events, signalled).await?;
    session.host.close()?;
    Ok(if session.is_restarting() {
        Exit::Restart
    } else {
        Exit::Stopped
    })
}
