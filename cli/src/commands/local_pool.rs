//! The hidden command that is the local pool: a coordinator which keeps one worker running, and exits when it is idle.
//!
//! A pool that has [hosts](super::hosts) also runs a nats-server on loopback for them, and stays. When the first one
//! is added, the coordinator starts again in this process. Its worker and the running units are left alone.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use muster_client::local_pool::STOPPED_MARK;
use muster_coordinator::broker::Broker;
use muster_coordinator::home::Home;
use muster_coordinator::{Bus, Coordinator, Settings};
use muster_engine::LOCAL_WORKER;
use muster_net::nats::{Security, Server};
use muster_net::otlp::Otlp;
use muster_proto::subjects::Subjects;
use muster_proto::{Refusal, disk, text};
use rustix::process::{Pid, Signal};

use super::worker::{IsolationArgs, MachineArgs};
use super::{coordinator, hosts};
use crate::CommandResult;
use crate::service::{self, LogArgs};

const HOSTS_INTERVAL: Duration = Duration::from_millis(100);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// It exits after this long with no work and no request
    #[arg(long, env = "MUSTER_IDLE", default_value = "5m", value_parser = text::parse_duration)]
    idle: u64,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    isolation: IsolationArgs,
    #[command(flatten)]
    disk_warning: coordinator::DiskWarningArgs,
    #[command(flatten)]
    log: LogArgs,
}

pub fn run(args: &Args) -> CommandResult {
    // Its own session, so that closing the terminal does not end it.
    rustix::process::setsid().ok();
    // Checked here, where the command that started the pool is still listening.
    args.machine
        .config(LOCAL_WORKER.parse().map_err(anyhow::Error::msg)?)?;
    args.isolation.check()?;
    let root = muster_client::home()?;
    let program = std::env::current_exe()?;
    let started_in = std::env::current_dir()?;
    if muster_worker::home::serves_a_cluster(&root) {
        let message = format!(
            "{} is the home of a cluster's worker, and no coordinator runs on it",
            root.display()
        );
        return Err(Refusal::unavailable(
            message,
            "set MUSTER_SERVER and MUSTER_TOKEN to reach that cluster",
        )
        .into());
    }
    let home = Home::lock(&root)?;
    std::env::set_current_dir(&root)?;
    disk::if_found(std::fs::remove_file(STOPPED_MARK))?;
    service::run(args.log, async {
        let worker = keep_a_worker(&root, program.clone(), started_in.clone());
        match serve(home, &root, args, worker).await? {
            Ending::Stopped => Ok(()),
            Ending::GainedHosts => {
                std::env::set_current_dir(&started_in).ok();
                let mut again = std::process::Command::new(&program);
                Err(again.args(std::env::args_os().skip(1)).exec().into())
            }
        }
    })
}

/// Why the coordinator has closed.
enum Ending {
    Stopped,
    GainedHosts,
}

/// Starts a nats-server on a free port of loopback, and the hosts' tunnels to it.
async fn open_to_hosts(home: &Home, root: &Path, settings: &mut Settings) -> anyhow::Result<Bus> {
    let listen = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let subjects: Subjects = "default".parse().map_err(anyhow::Error::msg)?;
    let broker = Broker::start(home, listen, &muster_worker::host_name(), subjects.clone()).await?;
    let server = Server::at(&broker.url(), Some(broker.pin))?;
    settings.broker = Some(broker);
    let security = Security {
        authority: None,
        client_certificate: None,
        credentials_file: None,
        allows_open_server: false,
    };
    let nats = coordinator::connect(&subjects, security, &server).await?;
    tokio::spawn(hosts::keep_tunnels(root.to_owned(), listen));
    Ok(Bus::LocalAnd(Box::new(nats)))
}

async fn await_first_host(root: &Path) {
    while !hosts::any_on(root) {
        tokio::time::sleep(HOSTS_INTERVAL).await;
    }
}

/// Runs the coordinator and `worker`, until the pool is idle or is told to stop.
async fn serve(
    home: Home,
    root: &Path,
    args: &Args,
    worker: impl Future<Output = std::io::Result<()>>,
) -> anyhow::Result<Ending> {
    let idle_period = Duration::from_millis(args.idle);
    let signalled = service::on_signal()?;
    let mut settings = Settings {
        collector: Otlp::start("muster-coordinator").map(Otlp::into_collector),
        low_disk_bytes: args.disk_warning.bytes(),
        ..Settings::default()
    };
    let has_hosts = hosts::any_on(root);
    let bus = if has_hosts {
        open_to_hosts(&home, root, &mut settings).await?
    } else {
        Bus::Local
    };
    let coordinator = Coordinator::start(home, bus, settings).await?;
    tracing::info!("the local pool serves at {}", coordinator.endpoint.url);
    tokio::select! {
        result = worker => result?,
        result = await_idleness(&coordinator, root, idle_period) => result?,
        () = await_first_host(root), if !has_hosts => {
            coordinator.close().await;
            return Ok(Ending::GainedHosts);
        }
        () = coordinator.asked_to_stop() => std::fs::write(STOPPED_MARK, "")?,
        () = signalled => {}
    }
    // A command that comes now waits for the lock, and then starts a new pool.
    coordinator.withdraw();
    stop_worker(root).await;
    coordinator.close().await;
    Ok(Ending::Stopped)
}

/// Starts the worker whenever there is none.
/// The worker of a coordinator that was killed is still there, with its units, and is left to reconnect.
async fn keep_a_worker(root: &Path, program: PathBuf, started_in: PathBuf) -> std::io::Result<()> {
    loop {
        if muster_worker::home::holder(root).is_none() {
            let mut command = tokio::process::Command::new(&program);
            // Paths in its environment are relative to where the user was.
            command
                .args(["worker", "--local", "--name", LOCAL_WORKER])
                .current_dir(if started_in.is_dir() {
                    &started_in
                } else {
                    root
                });
            let status = command.stdout(Stdio::null()).spawn()?.wait().await?;
            tracing::warn!("the worker ended ({status}), and is started again");
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

/// Returns once the pool has had no host, no work and no request for `period`.
async fn await_idleness(
    coordinator: &Coordinator,
    root: &Path,
    period: Duration,
) -> anyhow::Result<()> {
    let mut last_busy = tokio::time::Instant::now();
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if hosts::any_on(root) || !coordinator.is_idle(CHECK_INTERVAL).await {
            last_busy = tokio::time::Instant::now();
        } else if last_busy.elapsed() >= period {
            // A command that has just found the pool must not leave a job in one that is exiting.
            coordinator.withdraw();
            tokio::time::sleep(CHECK_INTERVAL * 2).await;
            if coordinator.is_idle(CHECK_INTERVAL * 2).await {
                tracing::info!("idle, so it stops");
                return Ok(());
            }
            coordinator.announce()?;
        }
    }
}

/// Sends TERM to the local pool's worker, and waits until it has ended. A second TERM would cut its units short.
async fn stop_worker(root: &Path) {
    let mut signalled = None;
    while let Some(pid) = muster_worker::home::holder(root)
        && !muster_worker::home::serves_a_cluster(root)
    {
        if signalled != Some(pid)
            && let Some(process) = Pid::from_raw(pid as i32)
        {
            rustix::process::kill_process(process, Signal::TERM).ok();
            signalled = Some(pid);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
