//! The process that keeps a host's worker running, in a session of its own.
//!
//! A login, a tunnel and cron may each start it, and a lock lets only one stay. It starts the worker again whenever
//! that ends, until it gets TERM. It holds no unit, so an upgrade leaves it as it is.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use muster_proto::{Refusal, disk};
use muster_worker::home as worker_home;
use rustix::process::{Pid, Signal};

use super::{BINARY, COMMAND, INVITE, SEARCH_PATH, SETTINGS, STOPPED_MARK, Settings, relay};
use crate::CommandResult;
use crate::commands::hosts::ssh::last_lines;
use crate::service::{self, LogArgs};

const LOCK: &str = "supervisor.lock";
const LOG: &str = "worker.log";
/// The supervisor writes this file each time that its worker ends.
const ENDED_MARK: &str = "ended";
/// A larger log is set aside when the supervisor starts.
const LOG_BYTES: u64 = 8 << 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CONTACT_TIMEOUT: Duration = Duration::from_secs(30);
/// Units that are handed back may take this long to save their checkpoints.
const STOP_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Starts a supervisor, unless one runs, or the host has been stopped or is not set up yet.
pub fn start_unless_stopped(home: &Path) -> anyhow::Result<()> {
    let is_wanted = home.join(SETTINGS).exists() && !home.join(STOPPED_MARK).exists();
    if !is_wanted || disk::lock_holder(&home.join(LOCK)).is_some() {
        return Ok(());
    }
    let path = home.join(LOG);
    if path.metadata().is_ok_and(|found| found.len() > LOG_BYTES) {
        fs::rename(&path, path.with_extension("log.old"))?;
    }
    let log = File::options().create(true).append(true).open(path)?;
    Command::new(home.join(BINARY))
        .args([COMMAND, "supervise"])
        .env("PATH", fs::read_to_string(home.join(SEARCH_PATH))?)
        .env("MUSTER_HOME", home)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()?;
    Ok(())
}

/// Waits until the pool has answered the worker, after `since`.
pub fn await_contact(home: &Path, since: Instant) -> anyhow::Result<()> {
    let ended = home.join(ENDED_MARK);
    disk::if_found(fs::remove_file(&ended))?;
    while worker_home::last_contact(home).is_none_or(|age| age > since.elapsed()) {
        if ended.exists() || since.elapsed() > CONTACT_TIMEOUT {
            let log = last_lines(&fs::read(home.join(LOG)).unwrap_or_default());
            let message = format!("the worker has not joined: {log}");
            return Err(
                Refusal::unavailable(message, "mend what its log names, and try again").into(),
            );
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Ends the supervisor and then the worker, and keeps them from being started again. Each gets one TERM, since a
/// second would cut the worker's units short.
pub fn stop(home: &Path) -> anyhow::Result<()> {
    disk::write_durably(&home.join(STOPPED_MARK), b"")?;
    let started = Instant::now();
    let mut signalled = None;
    while let Some(pid) = disk::lock_holder(&home.join(LOCK)).or_else(|| worker_home::holder(home))
    {
        if signalled.replace(pid) != Some(pid) {
            terminate(pid);
        }
        if started.elapsed() > STOP_TIMEOUT {
            return Err(Refusal::unavailable(
                "the worker is still stopping",
                "wait, and try again",
            )
            .into());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn terminate(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        rustix::process::kill_process(pid, Signal::TERM).ok();
    }
}

/// Is the supervisor, until TERM.
pub fn run(home: &Path, log: LogArgs) -> CommandResult {
    rustix::process::setsid().ok();
    let Some(_lock) = disk::lock(&home.join(LOCK))? else {
        return Ok(ExitCode::SUCCESS);
    };
    if home.join(STOPPED_MARK).exists() {
        return Ok(ExitCode::SUCCESS);
    }
    let settings: Settings = serde_json::from_slice(&fs::read(home.join(SETTINGS))?)?;
    service::run(log, async {
        let signalled = service::on_signal()?;
        if settings.tunnel {
            relay::start(home).await?;
        }
        let mut child = None;
        tokio::select! {
            result = keep_a_worker(home, &settings.flags, &mut child) => result?,
            () = signalled => {}
        }
        // The relay stays for as long as the worker hands its units back.
        let own_worker = child.as_ref().and_then(tokio::process::Child::id);
        if let Some(pid) = own_worker.or_else(|| worker_home::holder(home)) {
            terminate(pid);
        }
        if let Some(child) = &mut child {
            child.wait().await?;
        }
        while worker_home::holder(home).is_some() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    })
}

/// Starts the worker whenever there is none, and leaves the newest in `child`.
async fn keep_a_worker(
    home: &Path,
    flags: &[String],
    child: &mut Option<tokio::process::Child>,
) -> std::io::Result<()> {
    let mut pause = FIRST_PAUSE;
    loop {
        if worker_home::holder(home).is_none() {
            let started = Instant::now();
            let mut command = tokio::process::Command::new(home.join(BINARY));
            let invite = format!("@{}", home.join(INVITE).display());
            command.arg("worker").args(flags).env("MUSTER_JOIN", invite);
            let status = child.insert(command.spawn()?).wait().await?;
            fs::write(home.join(ENDED_MARK), "").ok();
            pause = if started.elapsed() > LONGEST_PAUSE {
                FIRST_PAUSE
            } else {
                (pause * 2).min(LONGEST_PAUSE)
            };
            tracing::warn!("the worker ended ({status})");
        }
        tokio::time::sleep(pause).await;
    }
}
