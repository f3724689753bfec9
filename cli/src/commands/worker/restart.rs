//! Replacing a running worker with the binary that is now on disk. Its units go on meanwhile.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use muster_proto::Refusal;
use muster_worker::home;
use rustix::process::{Pid, Signal, kill_process};

/// A worker that has only just started needs a moment before it can be restarted.
const START_PATIENCE: Duration = Duration::from_secs(3);
/// Units that cannot be taken over are handed back first, with their checkpoints.
const RESTART_PATIENCE: Duration = Duration::from_secs(300);

/// How this process was started.
pub struct Invocation {
    program: PathBuf,
    folder: Option<PathBuf>,
}

impl Invocation {
    /// Call it before the binary can have been replaced. A link to the binary is not resolved, so that
    /// an upgrade may point it at another file.
    pub fn of_this_process() -> io::Result<Invocation> {
        let running = env::current_exe()?;
        let named = PathBuf::from(env::args_os().next().unwrap_or_default());
        // After a restart that failed, the path no longer leads to the binary that runs.
        if named.is_absolute() {
            return Ok(Invocation {
                program: named,
                folder: env::current_dir().ok(),
            });
        }
        let search_path = env::var_os("PATH").unwrap_or_default();
        let mut places = env::split_paths(&search_path)
            .map(|folder| folder.join(&named))
            .chain([named.clone()]);
        let found = places.find(|place| place.canonicalize().is_ok_and(|file| file == running));
        Ok(Invocation {
            program: std::path::absolute(found.unwrap_or(running))?,
            folder: env::current_dir().ok(),
        })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Starts again in this process, so that a service manager sees no change. It returns only if that fails.
    pub fn repeat(&self) -> io::Error {
        let start = |program: &Path| {
            let mut command = Command::new(program);
            self.folder
                .iter()
                .filter(|folder| folder.exists())
                .for_each(|folder| _ = command.current_dir(folder));
            command
                .arg0(&self.program)
                .args(env::args_os().skip(1))
                .exec()
        };
        let error = start(&self.program);
        tracing::warn!(
            "cannot start {}: {error}; the same version goes on",
            self.program.display()
        );
        start(&muster_proto::disk::own_program())
    }
}

/// Has the worker on `root` restart, and waits until it has. Returns its process.
pub fn restart(root: &Path) -> Result<u32, Refusal> {
    let holder = home::holder(root)
        .and_then(|pid| Pid::from_raw(pid as i32))
        .ok_or_else(|| {
            let message = format!("no worker runs on {}", root.display());
            Refusal::wrong_state(
                message,
                "set MUSTER_HOME to the worker's home, or start one with `muster worker`",
            )
        })?;
    let pid = holder.as_raw_nonzero().get() as u32;
    let before = wait_for(START_PATIENCE, || home::restartable_incarnation(root)).ok_or_else(|| {
        let message = format!(
            "the worker on {} (process {pid}) is too old to restart in place, or has not yet reached NATS",
            root.display()
        );
        Refusal::wrong_state(
            message,
            "if its log says that it waits for NATS, mend that; otherwise stop it with TERM, or `muster stop`, and start it again",
        )
    })?;
    kill_process(holder, Signal::USR2).map_err(|error| {
        Refusal::wrong_state(
            format!("cannot signal the worker (process {pid}): {error}"),
            "run this as the worker's user",
        )
    })?;
    let has_restarted =
        || home::restartable_incarnation(root).is_some_and(|incarnation| incarnation > before);
    let has_ended = || rustix::process::test_kill_process(holder).is_err();
    match wait_for(RESTART_PATIENCE, || {
        has_restarted()
            .then_some(true)
            .or_else(|| has_ended().then_some(false))
    }) {
        Some(true) if runs_another_binary_than_named(pid) => Err(Refusal::wrong_state(
            "the worker could not start the binary that is now on disk, so the same version goes on",
            "see that the file is there and is executable, and run this again; the worker's log has the cause",
        )),
        Some(true) => Ok(pid),
        Some(false) => Err(Refusal::unavailable(
            "the worker has ended instead of restarting",
            "read its log, and start it again within 5 minutes: its units wait for that long",
        )),
        None => Err(Refusal::unavailable(
            "the worker has not restarted yet",
            "its log says what it waits for",
        )),
    }
}

/// A worker that has restarted has the path of the binary that it tried as its first argument.
fn runs_another_binary_than_named(pid: u32) -> bool {
    let Ok(arguments) = fs::read(format!("/proc/{pid}/cmdline")) else {
        return false;
    };
    let named = OsStr::from_bytes(
        arguments
            .split(|byte| *byte == 0)
            .next()
            .unwrap_or_default(),
    );
    let inode = |path: &Path| path.metadata().ok().map(|found| found.ino());
    inode(Path::new(named)) != inode(Path::new(&format!("/proc/{pid}/exe")))
}

fn wait_for<T>(patience: Duration, look: impl Fn() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + patience;
    loop {
        match look() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
}
