//! Finds the coordinator of a home, or starts the local pool there.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use muster_coordinator::home;
use muster_proto::api::{WorkerRow, WorkerState};
use muster_proto::{Code, Refusal, disk};
use rustix::io::FdFlags;

use crate::Client;
use crate::api::Address;
use crate::api::response::ErrorBody;
use crate::home::home_of_own_worker;
use crate::terminal::note;

/// The name of the hidden command that is the local pool.
pub const COMMAND: &str = "__local-pool";
/// The file that `muster stop` leaves in the home, so that a command which was waiting does not start the pool again.
pub const STOPPED_MARK: &str = "stopped";
const LOG: &str = "pool.log";
/// A larger log is set aside when the pool starts.
const LOG_BYTES: u64 = 8 << 20;
/// A store that must be repaired, or a very large live job, takes a while to open.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const WORKER_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Returns the address of the coordinator that serves on `root`, be it the local pool's or a cluster's.
pub(crate) fn find_coordinator(root: &Path) -> Option<Address> {
    let (endpoint, token) = home::endpoint(root)?;
    Some(Address {
        url: endpoint.url,
        token,
    })
}

/// Returns the address of the local pool, which is started again if it has gone, unless a user stopped it.
pub(crate) fn find_or_restart(root: &Path) -> Result<Address, Refusal> {
    if let Some(address) = find_coordinator(root) {
        return Ok(address);
    }
    if root.join(STOPPED_MARK).exists() {
        return Err(Refusal::unavailable(
            "the local pool was stopped",
            "`muster wait last` starts it again, and the job goes on",
        ));
    }
    start(root)
}

/// Starts the local pool, and waits until it serves. Several commands may do this at once: one pool gets the
/// home's lock, and all then use it.
pub(crate) fn start(root: &Path) -> Result<Address, Refusal> {
    if home_of_own_worker().is_some() {
        return Err(Refusal::unavailable(
            "this command runs inside a unit, whose pool has no coordinator on this machine just now",
            "set MUSTER_SERVER and MUSTER_TOKEN in the command to reach a cluster; to add units to the job, \
             write them to $MUSTER_OUT/next.yaml",
        ));
    }
    let log = root.join(LOG);
    let cannot_start = |error: io::Error| {
        Refusal::bad_input(
            format!("cannot start the local pool in {}: {error}", root.display()),
            "set MUSTER_HOME to a folder on a local disk that you can write to",
        )
    };
    let started = Instant::now();
    let mut pool: Option<Child> = None;
    while started.elapsed() < START_TIMEOUT {
        if let Some(address) = find_coordinator(root) {
            return Ok(address);
        }
        if let Some(ended) = pool.take_if(|pool| !matches!(pool.try_wait(), Ok(None))) {
            check_lost_the_race(ended, root)?;
        }
        if pool.is_none() && home::holder(root).is_none() {
            pool = Some(spawn(root, &log).map_err(cannot_start)?);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err(Refusal::unavailable(
        "the pool has not started after five minutes",
        format!("see {}", log.display()),
    ))
}

/// Passes on why a pool ended as it started, unless that is because another one got the home's lock first.
fn check_lost_the_race(ended: Child, root: &Path) -> Result<(), Refusal> {
    let mut printed = Vec::new();
    if let Some(mut stdout) = ended.stdout {
        stdout.read_to_end(&mut printed).ok();
    }
    match serde_json::from_slice(&printed) {
        Ok(ErrorBody { error })
            if error.code == Code::WrongState && home::holder(root).is_some() =>
        {
            Ok(())
        }
        Ok(ErrorBody { error }) => Err(error),
        Err(_) => Err(Refusal::unavailable(
            "the local pool ended as it started",
            format!("see {}", root.join(LOG).display()),
        )),
    }
}

fn spawn(root: &Path, log: &Path) -> io::Result<Child> {
    disk::private_folder(root)?;
    if log.metadata().is_ok_and(|found| found.len() > LOG_BYTES) {
        std::fs::rename(log, log.with_extension("log.old"))?;
    }
    close_inherited_descriptors_on_exec()?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args([COMMAND, "--json"])
        .env("MUSTER_HOME", root)
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    command
        .stderr(File::options().create(true).append(true).open(log)?)
        .spawn()
}

/// The pool outlives the shell that starts it. It must not keep that shell's pipes open, or its locks held.
#[allow(unsafe_code)]
fn close_inherited_descriptors_on_exec() -> io::Result<()> {
    for entry in std::fs::read_dir("/dev/fd")? {
        let number = entry?
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        if let Some(number) = number.filter(|&number: &RawFd| number > 2) {
            // SAFETY: the descriptor is only flagged. If it has been closed meanwhile, that fails and does no harm.
            rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC)
                .ok();
        }
    }
    Ok(())
}

/// Waits until the worker of a local pool that has just started has joined, so that the first command is not told
/// that there is none. Until then, the worker of an earlier start is listed as lost.
pub(crate) fn await_worker(client: &Client) {
    let started = Instant::now();
    let is_lost = |worker: &WorkerRow| worker.state == WorkerState::Lost;
    while client
        .workers()
        .is_ok_and(|workers| workers.iter().all(is_lost))
    {
        if started.elapsed() > WORKER_TIMEOUT {
            note("the local pool's worker has not joined; `pool.log` in its home says why");
            return;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
