//! Finds the coordinator of a home, or starts the local pool there.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use muster_coordinator::home;
use muster_proto::api::WorkerRow;
use muster_proto::{Code, Refusal, disk};
use rustix::io::FdFlags;

use super::{Client, Refused};

/// The hidden command that is the local pool.
pub const COMMAND: &str = "__local-pool";
/// Left by `muster stop`, so that a command which was waiting does not start the pool again.
pub const STOPPED: &str = "stopped";
const LOG: &str = "pool.log";
const LOG_BYTES: u64 = 8 << 20;
/// A store that must be repaired, or a very large live job, takes a while to open.
const START: Duration = Duration::from_secs(300);

pub fn running(root: &Path) -> Option<(String, String)> {
    home::endpoint(root).map(|(endpoint, token)| (endpoint.url, token))
}

pub fn restart(root: &Path) -> Result<(String, String), Refusal> {
    match running(root) {
        None if root.join(STOPPED).exists() => Err(Refusal::unavailable(
            "the local pool was stopped",
            "`muster wait last` starts it again, and the job goes on",
        )),
        found => found.map_or_else(|| start(root), Ok),
    }
}

/// Several commands may do this at once. One pool gets the home's lock, and all then use it.
pub fn start(root: &Path) -> Result<(String, String), Refusal> {
    if crate::home_of_own_worker().is_some() {
        return Err(Refusal::unavailable(
            "this command runs inside a unit, whose pool has no coordinator on this machine just now",
            "set MUSTER_SERVER and MUSTER_TOKEN in the command to reach a cluster; to add units to the job, \
             write them to $MUSTER_OUT/next.yaml",
        ));
    }
    let log = root.join(LOG);
    let failed = |error: io::Error| {
        let message = format!("cannot start the local pool in {}: {error}", root.display());
        Refusal::bad_input(
            message,
            "set MUSTER_HOME to a folder on a local disk that you can write to",
        )
    };
    let (mut pool, started): (Option<Child>, _) = (None, Instant::now());
    while started.elapsed() < START {
        if let Some(found) = running(root) {
            return Ok(found);
        }
        if let Some(mut ended) = pool.take_if(|pool| !matches!(pool.try_wait(), Ok(None))) {
            let mut answer = Vec::new();
            ended
                .stdout
                .take()
                .map(|mut out| out.read_to_end(&mut answer));
            match serde_json::from_slice::<Refused>(&answer).map(|refused| refused.error) {
                Ok(refusal) if refusal.code == Code::WrongState && home::holder(root).is_some() => {
                }
                Ok(refusal) => return Err(refusal),
                Err(_) => {
                    return Err(Refusal::unavailable(
                        "the local pool ended as it started",
                        format!("see {}", log.display()),
                    ));
                }
            }
        }
        if pool.is_none() && home::holder(root).is_none() {
            pool = Some(spawn(root, &log).map_err(failed)?);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Err(Refusal::unavailable(
        "the pool has not started after five minutes",
        format!("see {}", log.display()),
    ))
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

/// A new pool's first job must not be told that there is no worker.
pub fn await_worker(client: &Client) {
    let started = Instant::now();
    while client.is_local()
        && client
            .get::<Vec<WorkerRow>>("/workers", &[])
            .is_ok_and(|workers| workers.is_empty())
    {
        if started.elapsed() > Duration::from_secs(20) {
            tell!("note: the local pool's worker has not joined; `pool.log` in its home says why");
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
