//! Starts the first process of a command in the keeper, or explains why it cannot be started.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use muster_proto::wire::SHELL_LIMITS;

use super::{Ended, Run, ShellLimits};

/// A command that has just been started.
pub(super) struct Spawned {
    /// The id of its first process, which leads a new process group.
    pub leader: u32,
    /// Its standard output and standard error.
    pub pipes: [Option<OwnedFd>; 2],
    /// Says which limit of the submitting shell the command could not be given, if any.
    pub warning: Option<String>,
}

/// Starts `run` with its environment, its folder and the limits of its shell.
pub(super) fn spawn(run: &Run) -> io::Result<Spawned> {
    let (program, arguments) = run.argv.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    let mut warning = None;
    if let Some(shell) = &run.shell {
        command
            .env_clear()
            .envs(shell.iter())
            .env_remove(SHELL_LIMITS);
        if let Some(limits) = shell.get(SHELL_LIMITS) {
            warning = ShellLimits::impose(limits, &mut command);
        }
    }
    for name in &run.hidden_variables {
        command.env_remove(name);
    }
    command
        .args(arguments)
        .envs(run.env.iter().cloned())
        .current_dir(&run.folder)
        .process_group(0);
    #[allow(
        clippy::zombie_processes,
        reason = "`os::reap` collects it, with every other child"
    )]
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    Ok(Spawned {
        leader: child.id(),
        pipes: [
            child.stdout.take().map(Into::into),
            child.stderr.take().map(Into::into),
        ],
        warning,
    })
}

/// Returns the report for a command that [`spawn`] could not start.
pub(super) fn not_started(run: &Run, error: &io::Error) -> Ended {
    let program = run.argv.first().map_or("", String::as_str);
    let hint = match error.kind() {
        io::ErrorKind::NotFound if program.contains('/') => {
            "it, or the interpreter on its first line, is not there"
        }
        io::ErrorKind::NotFound => {
            "it is not on the worker's PATH; for a file of the snapshot, write ./NAME"
        }
        io::ErrorKind::PermissionDenied => {
            "it is not executable; use chmod +x, or name its interpreter"
        }
        io::ErrorKind::OutOfMemory | io::ErrorKind::WouldBlock => {
            return Ended {
                fault: Some(format!("no process can be started: {error}")),
                ..Ended::default()
            };
        }
        _ => &error.to_string(),
    };
    Ended {
        not_started: Some(format!("cannot start `{program:.100}`: {hint}")),
        ..Ended::default()
    }
}
