//! Starts the first process of a command in the keeper, or explains why it cannot be started.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use muster_proto::channel::Window;
use muster_proto::wire::SHELL_LIMITS;

use super::{Ended, Run, ShellLimits, terminal};
use crate::container::Inner;
use crate::os;
use crate::os::namespace::{self, Steps};

/// The keeper's environment, which never changes.
static OWN_VARIABLES: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| std::env::vars_os().collect());

/// What a command's standard input, output and error are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Streams {
    /// It has no input, and its output goes to the unit's log.
    Log,
    /// All three are pipes to a client.
    Pipes,
    Terminal(Window),
}

/// A command to start in a unit's folder and environment: the unit's own, or one of `muster exec`.
pub(super) struct Launch<'a> {
    pub argv: &'a [String],
    pub streams: Streams,
    /// The value of `TERM`, in place of the unit's.
    pub term: Option<&'a str>,
    /// The unit's first process, if this command is started beside it.
    pub beside: Option<u32>,
}

/// A command that has just been started.
pub(super) struct Spawned {
    /// The id of its first process, which leads a new process group.
    pub leader: u32,
    /// Its standard input, if it has one.
    pub input: Option<OwnedFd>,
    /// Its standard output and standard error. A terminal has both in the first.
    pub pipes: [Option<OwnedFd>; 2],
    /// The other ends of those pipes. While the keeper holds them, a command that ends wakes it once, and not three times.
    pub writers: Option<[PipeWriter; 2]>,
    /// Says which limit of the submitting shell the command could not be given, if any.
    pub warning: Option<String>,
}

/// Why a command could not be isolated. That is the machine's fault, and the command is not started.
#[derive(Debug, thiserror::Error)]
#[error("it could not be isolated: {0}")]
struct NotIsolated(String);

/// Starts a command with the environment, the folder and the limits of `run`.
pub(super) fn spawn(run: &Run, launch: &Launch<'_>) -> io::Result<Spawned> {
    if is_plain(run, launch)
        && let Some(spawned) = spawn_plain(run, launch)
    {
        return Ok(spawned);
    }
    let (program, arguments) = launch.argv.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = match &run.container {
        Some(container) => container.command(&in_container(run, launch)),
        None => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
    };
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
    if run.container.is_none() {
        command.envs(run.env.iter().cloned());
        command.envs(launch.term.map(|term| ("TERM", term)));
    }
    command.current_dir(&run.folder);
    let master = connect_streams(&mut command, run, launch.streams)?;
    let steps = isolate(&mut command, run, launch, master.as_ref())
        .map_err(|error| io::Error::other(NotIsolated(error.to_string())))?;
    let explain = |error: io::Error| match steps.and_then(|steps| steps.explain(&error)) {
        Some(why) => io::Error::other(NotIsolated(why)),
        None => error,
    };
    #[allow(
        clippy::zombie_processes,
        reason = "`os::reap` collects it, with every other child"
    )]
    let mut child = command.spawn().map_err(explain)?;
    let second_master = master.as_ref().map(OwnedFd::try_clone).transpose()?;
    Ok(Spawned {
        leader: child.id(),
        input: master.or(child.stdin.take().map(Into::into)),
        pipes: [
            second_master.or(child.stdout.take().map(Into::into)),
            child.stderr.take().map(Into::into),
        ],
        writers: None,
        warning,
    })
}

/// Whether a command needs nothing of its own but variables, a folder and pipes to its log.
fn is_plain(run: &Run, launch: &Launch<'_>) -> bool {
    let limits = run.shell.as_ref().and_then(|shell| shell.get(SHELL_LIMITS));
    launch.streams == Streams::Log
        && launch.term.is_none()
        && run.container.is_none()
        && run.view.is_none()
        && limits.is_none_or(|limits| ShellLimits::if_different(limits).is_none())
}

/// Starts a plain command in the cheapest way. If that gives nothing, the command has not run.
fn spawn_plain(run: &Run, launch: &Launch<'_>) -> Option<Spawned> {
    let input = File::open("/dev/null").ok()?;
    let (output, output_writer) = io::pipe().ok()?;
    let (errors, errors_writer) = io::pipe().ok()?;
    let streams = [input.as_fd(), output_writer.as_fd(), errors_writer.as_fd()];
    let leader = os::spawn_quickly(launch.argv, &variables(run), &run.folder, streams)?;
    Some(Spawned {
        leader,
        input: None,
        pipes: [Some(output.into()), Some(errors.into())],
        writers: Some([output_writer, errors_writer]),
        warning: None,
    })
}

/// Returns the whole environment of a plain command.
fn variables(run: &Run) -> BTreeMap<&OsStr, &OsStr> {
    let mut variables: BTreeMap<&OsStr, &OsStr> = match &run.shell {
        Some(shell) => {
            let passed_on = shell.iter().filter(|(name, _)| *name != SHELL_LIMITS);
            passed_on
                .map(|(name, value)| (name.as_ref(), value.as_ref()))
                .collect()
        }
        None => {
            let own = OWN_VARIABLES.iter();
            own.map(|(name, value)| (&**name, &**value)).collect()
        }
    };
    for name in &run.hidden_variables {
        variables.remove(OsStr::new(name));
    }
    for (name, value) in &run.env {
        variables.insert(name.as_ref(), value.as_ref());
    }
    variables
}

/// Describes a command for the container in which it is to run.
fn in_container<'a>(run: &'a Run, launch: &Launch<'a>) -> Inner<'a> {
    let has_terminal = matches!(launch.streams, Streams::Terminal(_));
    let history = run.history_file.as_deref().filter(|_| has_terminal);
    let own = run.env.iter().map(|(name, value)| (&**name, &**value));
    Inner {
        argv: launch.argv,
        folder: &run.folder,
        variables: own
            .chain(launch.term.map(|term| ("TERM", term)))
            .chain(history.map(|path| ("HISTFILE", path)))
            .collect(),
        has_input: launch.streams != Streams::Log,
        has_terminal,
        is_beside: launch.beside.is_some(),
    }
}

/// Has the command start isolated, if its unit is. One of `exec` enters the unit's own namespaces, so that it
/// shares the unit's `/dev/shm`, and a debugger may read the unit's processes.
fn isolate(
    command: &mut Command,
    run: &Run,
    launch: &Launch<'_>,
    terminal: Option<&OwnedFd>,
) -> io::Result<Option<Steps>> {
    match (&run.view, launch.beside) {
        (None, _) => Ok(None),
        (Some(_), Some(leader)) => namespace::join(command, leader, &run.folder).map(Some),
        (Some(view), None) => namespace::confine(command, view, &run.folder, terminal).map(Some),
    }
}

/// Gives a command its streams and a process group. Returns the master of its terminal, if it gets one.
fn connect_streams(
    command: &mut Command,
    run: &Run,
    streams: Streams,
) -> io::Result<Option<OwnedFd>> {
    let input = match streams {
        Streams::Log => Stdio::null(),
        Streams::Pipes => Stdio::piped(),
        Streams::Terminal(window) => {
            command.envs(run.history_file.iter().map(|path| ("HISTFILE", path)));
            return terminal::start_on_terminal(command, window).map(Some);
        }
    };
    command
        .process_group(0)
        .stdin(input)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok(None)
}

/// Returns the report for a command that [`spawn`] could not start.
pub(super) fn not_started(argv: &[String], error: &io::Error) -> Ended {
    if error
        .get_ref()
        .is_some_and(|inner| inner.is::<NotIsolated>())
    {
        return Ended {
            fault: Some(error.to_string()),
            ..Ended::default()
        };
    }
    let program = argv.first().map_or("", String::as_str);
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
