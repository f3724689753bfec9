//! The local pool: a coordinator on a socket, which keeps one worker running, and exits when it is idle.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use muster_client::local_pool::STOPPED_MARK;
use muster_coordinator::home::Home;
use muster_coordinator::{Bus, Coordinator, Settings};
use muster_net::otlp::Otlp;
use muster_proto::{Refusal, disk, text};
use rustix::process::{Pid, Signal};

use super::worker::MachineArgs;
use crate::Outcome;
use crate::serve::{self, LogArgs};

const WORKER: &str = "local";
const CHECK: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// It exits after this long with no work and no request
    #[arg(long, env = "MUSTER_IDLE", default_value = "5m", value_parser = text::parse_duration)]
    idle: u64,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    log: LogArgs,
}

pub fn run(args: &Args) -> Outcome {
    // Its own session, so that closing the terminal does not end it.
    rustix::process::setsid().ok();
    // Checked here, where the command that started the pool is still listening.
    args.machine
        .config(WORKER.parse().map_err(anyhow::Error::msg)?)?;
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
    serve::run(args.log, async {
        let signalled = serve::on_signal()?;
        let collector = Otlp::start("muster-coordinator").map(Otlp::into_collector);
        let coordinator = Coordinator::start(
            home,
            Bus::Local,
            Settings {
                collector,
                ..Settings::default()
            },
        )
        .await?;
        tracing::info!("the local pool serves at {}", coordinator.endpoint.url);
        tokio::select! {
            result = keep_a_worker(&root, program, started_in) => result?,
            result = await_idleness(&coordinator, Duration::from_millis(args.idle)) => result?,
            () = coordinator.asked_to_stop() => std::fs::write(STOPPED_MARK, "")?,
            () = signalled => {}
        }
        // A command that comes now waits for the lock, and then starts a new pool.
        coordinator.withdraw();
        stop_worker(&root).await;
        coordinator.close().await;
        Ok(())
    })
}

/// The worker of a coordinator that was killed is still there, with its units, and is left to reconnect.
async fn keep_a_worker(root: &Path, program: PathBuf, started_in: PathBuf) -> std::io::Result<()> {
    loop {
        if muster_worker::home::holder(root).is_none() {
            let mut command = tokio::process::Command::new(&program);
            // Paths in its environment are relative to where the user was.
            command
                .args(["worker", "--local", "--name", WORKER])
                .current_dir(if started_in.is_dir() {
                    &started_in
                } else {
                    root
                });
            let status = command.stdout(Stdio::null()).spawn()?.wait().await?;
            tracing::warn!("the worker ended ({status}), and is started again");
        }
        tokio::time::sleep(CHECK).await;
    }
}

async fn await_idleness(coordinator: &Coordinator, period: Duration) -> anyhow::Result<()> {
    let mut busy = tokio::time::Instant::now();
    loop {
        tokio::time::sleep(CHECK).await;
        if !coordinator.is_idle(CHECK).await {
            busy = tokio::time::Instant::now();
        } else if busy.elapsed() >= period {
            // A command that has just found the pool must not leave a job in one that is exiting.
            coordinator.withdraw();
            tokio::time::sleep(CHECK * 2).await;
            if coordinator.is_idle(CHECK * 2).await {
                tracing::info!("idle, so it stops");
                return Ok(());
            }
            coordinator.announce()?;
        }
    }
}

async fn stop_worker(root: &Path) {
    let mut told = None;
    while let Some(pid) =
        muster_worker::home::holder(root).filter(|_| !muster_worker::home::serves_a_cluster(root))
    {
        if let Some(process) = Pid::from_raw(pid as i32).filter(|_| told.replace(pid) != Some(pid))
        {
            rustix::process::kill_process(process, Signal::TERM).ok();
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
