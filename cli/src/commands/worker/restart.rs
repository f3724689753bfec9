//! `muster worker --restart`: has the worker on this home replace itself with the binary that is now on disk.

use std::path::Path;
use std::time::{Duration, Instant};

use muster_proto::Refusal;
use muster_worker::home;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

use crate::commands::print_result;
use crate::{CommandResult, Global, show};

/// A worker that has only just started needs a moment before it can be restarted.
const START_TIMEOUT: Duration = Duration::from_secs(3);
/// Units that cannot be taken over are handed back first, with their checkpoints.
const RESTART_TIMEOUT: Duration = Duration::from_secs(300);
/// A step of the restart that takes longer than this is explained to the user.
const SLOW_STEP: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How far a restart has come.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// The old worker still runs.
    HandingOver,
    /// The new worker has started, and has not yet reached NATS.
    Connecting,
}

impl Step {
    fn explanation(self) -> &'static str {
        match self {
            Step::HandingOver => {
                "waiting for the old worker to end; it first hands back the units that cannot be taken over"
            }
            Step::Connecting => {
                "waiting for the new worker to reach NATS; its units go on, and its log has the cause. Ctrl-C ends only this wait"
            }
        }
    }
}

/// Has the worker on `root` restart, and waits until it has. Its units go on meanwhile.
pub fn run(global: &Global, root: &Path) -> CommandResult {
    let pid = find_worker(root)?;
    let incarnation = await_restartable(root, pid)?;
    kill_process(pid, Signal::USR2).map_err(|error| {
        Refusal::wrong_state(
            format!("cannot signal the worker (process {pid}): {error}"),
            "run this as the worker's user",
        )
    })?;
    await_restart(root, pid, incarnation)?;
    if runs_another_binary_than_named(pid) {
        return Err(Refusal::wrong_state(
            "the worker could not start the binary that is now on disk, so the same version goes on",
            "see that the file is there and is executable, and run this again; the worker's log has the cause",
        )
        .into());
    }
    let summary = json!({"restarted": true, "pid": pid.as_raw_pid()});
    print_result(global, &summary, || {
        Ok(outln!("the worker has restarted (process {pid})")?)
    })
}

fn find_worker(root: &Path) -> Result<Pid, Refusal> {
    let pid = home::holder(root).and_then(|pid| Pid::from_raw(pid as i32));
    pid.ok_or_else(|| {
        Refusal::wrong_state(
            format!("no worker runs on {}", root.display()),
            "set MUSTER_HOME to the worker's home, or start one with `muster worker`",
        )
    })
}

/// Waits until the worker is ready for USR2, and returns which start on its home it is.
fn await_restartable(root: &Path, pid: Pid) -> Result<u64, Refusal> {
    let started = Instant::now();
    while started.elapsed() < START_TIMEOUT {
        if let Some(incarnation) = home::restartable_incarnation(root) {
            return Ok(incarnation);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let message = format!(
        "the worker on {} (process {pid}) is too old to restart in place, or has not yet reached NATS",
        root.display()
    );
    Err(Refusal::wrong_state(
        message,
        "if its log says that it waits for NATS, mend that; otherwise stop it with TERM, or `muster stop`, and start it again",
    ))
}

/// Waits until a start that is later than `old_incarnation` has reached NATS, and says what holds that up.
fn await_restart(root: &Path, pid: Pid, old_incarnation: u64) -> Result<(), Refusal> {
    let started = Instant::now();
    let mut step = Step::HandingOver;
    let mut explain_at = Some(started + SLOW_STEP);
    while started.elapsed() < RESTART_TIMEOUT {
        match home::restartable_incarnation(root) {
            Some(incarnation) if incarnation > old_incarnation => return Ok(()),
            None if step == Step::HandingOver => {
                step = Step::Connecting;
                explain_at = Some(Instant::now() + SLOW_STEP);
            }
            _ => {}
        }
        if explain_at.is_some_and(|time| time <= Instant::now()) {
            show::note(step.explanation());
            explain_at = None;
        }
        if test_kill_process(pid).is_err() {
            return Err(Refusal::unavailable(
                "the worker has ended instead of restarting",
                "read its log, and start it again within 5 minutes: its units wait for that long",
            ));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err(Refusal::unavailable(
        "the worker has not restarted yet",
        "its log says what it waits for",
    ))
}

/// Whether the worker fell back to its old binary. It has the path of the one that it tried as its first argument.
#[cfg(target_os = "linux")]
fn runs_another_binary_than_named(pid: Pid) -> bool {
    use std::os::unix::fs::MetadataExt;

    let Ok(process) = procfs::process::Process::new(pid.as_raw_pid()) else {
        return false;
    };
    let arguments = process.cmdline().unwrap_or_default();
    let (Some(named), Ok(running)) = (arguments.first(), process.open_relative("exe")) else {
        return false;
    };
    let inode = |metadata: std::io::Result<std::fs::Metadata>| Some(metadata.ok()?.ino());
    inode(std::fs::metadata(named)) != inode(running.metadata())
}

#[cfg(not(target_os = "linux"))]
fn runs_another_binary_than_named(_: Pid) -> bool {
    false
}
