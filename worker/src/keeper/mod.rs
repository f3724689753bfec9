//! The keeper: a small process for each slot that owns the processes of its attempts.
//!
//! A process group is not enough, because children call `setsid` and the worker itself can be killed.
//! The keeper is a subreaper, so whatever a unit starts stays below it. When the unit ends, is stopped
//! or times out, or when the socket to the worker closes, it sends them TERM, the main program
//! first, waits out the grace period, sends KILL, and reaps. It answers only once it has no child left.
//! Where it has been told to linger, it first waits for another worker to [take the unit over](handover).

pub(crate) mod channels;
mod handle;
pub(crate) mod handover;
mod limits;
mod linger;
pub(crate) mod metrics;
mod output;
mod poll;
mod spawn;
mod stopping;
mod supervise;
pub mod terminal;

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use muster_proto::channel::Exec;
use muster_proto::files::to_json;
use muster_proto::receipt::Metrics;
use muster_proto::wire::{Rung, ShellEnv};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGTERM, SIGUSR1};

use crate::attempt::{remove_temporary_folder, unused_temporary_folder};
pub(crate) use handle::{HOME_VARIABLE, Keeper, Keepers, kill_with_variable};
pub use limits::ShellLimits;

/// The hidden first argument with which the `muster` binary becomes a keeper.
pub const ARGUMENT: &str = "__keeper";

/// A message from a worker to its keeper, sent as a line of JSON. All but `Run` may come from a
/// [later release](handover).
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Run(Box<Run>),
    /// Stops the command. This order and those below are ignored if nothing runs.
    Stop,
    /// Pauses the command's processes, and its timeout, until `Thaw`.
    Freeze,
    /// Lets a frozen command go on.
    Thaw,
    /// Moves the deadlines of a unit with locks.
    Renew(LeaseDeadlines),
    /// From now on, the command goes on for this many milliseconds without a worker.
    Linger(u64),
}

/// The times at which a unit with locks gets TERM and KILL unless its lease is renewed, by
/// [`crate::os::monotonic_ms`]. The keeper enforces them because the worker itself may be frozen.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LeaseDeadlines {
    pub term_ms: u64,
    pub kill_ms: u64,
}

/// A command for a keeper to run, with its environment and its limits.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub argv: Vec<String>,
    /// The words before `argv`, and before each command of `exec`, that activate the environment of `setup`.
    pub activation: Vec<String>,
    pub folder: PathBuf,
    /// The environment of the submitting shell, which replaces the keeper's own.
    pub shell: Option<Arc<ShellEnv>>,
    /// Variables that are set on top of the inherited environment.
    pub env: Vec<(String, String)>,
    /// The names of variables that the command must not inherit.
    #[serde(rename = "withheld")]
    pub hidden_variables: Vec<String>,
    /// The values that are masked in the command's output.
    pub secrets: Vec<String>,
    pub timeout_ms: Option<u64>,
    pub grace_ms: u64,
    /// The deadlines from the last renewal of the lease, if the unit has locks.
    #[serde(rename = "lapse")]
    pub lease_deadlines: Option<LeaseDeadlines>,
    pub memory_mib: Option<u64>,
    /// The folder to which the command's output is written.
    pub log: PathBuf,
    /// How to read the command's metrics. If absent, none are read.
    pub metrics: Option<metrics::Settings>,
    /// A link to its temporary folder. The keeper removes that, since the worker may be gone by then.
    pub temporary_folder: Option<PathBuf>,
    /// What to leave for a later worker. If absent, no later worker takes the command over.
    pub handover: Option<handover::Handover>,
    /// How to take calls from `attach` and `exec`. If absent, none are taken.
    pub channels: Option<channels::Settings>,
    /// The value of `HISTFILE` for a command on a terminal.
    pub history_file: Option<String>,
    /// The files that the command sees, if it is isolated.
    pub view: Option<crate::isolation::View>,
    /// The container in which the command runs, if it has one.
    pub container: Option<crate::container::Container>,
}

/// A message from a keeper to its worker, sent as a line of JSON.
#[derive(Serialize, Deserialize)]
pub(crate) enum KeeperMessage {
    /// The first message to a worker that takes the command over.
    Greeting,
    /// The command has reached a rung of `stop_early`.
    Rung(Rung),
    /// No process of the command is left.
    Ended(Box<Ended>),
}

/// The reason why a keeper stopped a command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum StopCause {
    /// Its worker sent [`Order::Stop`], or the keeper got TERM.
    Ordered,
    Timeout,
    /// It used more than its `memory`.
    Memory,
    /// It holds locks, and its lease was not renewed in time.
    #[serde(rename = "Lapsed")]
    LeaseEnded,
    /// Its worker went away, and none came in time.
    Abandoned,
    /// It is interactive, and nobody has used it for too long.
    Unused,
}

/// A keeper's report of how a command ended, what it used, and which metrics it gave.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ended {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Why the keeper stopped it, if it did so before the command had ended by itself.
    pub stopped: Option<StopCause>,
    /// The command could not be started, through the plan's fault.
    pub not_started: Option<String>,
    /// What went wrong, if the machine failed.
    pub fault: Option<String>,
    pub duration_ms: u64,
    pub cpu_ms: u64,
    pub peak_memory_kib: u64,
    pub log_bytes: u64,
    /// The metrics that the command printed on standard output, or that a pattern matched.
    pub metrics: Metrics,
    /// The metrics from all other sources.
    pub captured: Metrics,
    pub has_series: bool,
    pub warnings: Vec<String>,
    /// The commands that `muster exec` ran beside it.
    pub execs: Vec<Exec>,
    /// Whether this report has also been written to disk for a later worker.
    pub is_recorded: bool,
}

/// Writes a message as one line of JSON.
fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = to_json(message);
    line.push(b'\n');
    socket.write_all(&line)
}

/// The keeper's end of the socket to its worker, together with the signals that the keeper
/// receives.
struct WorkerConnection {
    orders: BufReader<UnixStream>,
    /// Readable after SIGCHLD or TERM.
    signals: UnixStream,
    /// Whether the keeper has got TERM.
    terminated: Arc<AtomicBool>,
    /// Whether `orders` comes from a later worker than the one that started this keeper.
    was_taken_over: bool,
}

impl WorkerConnection {
    /// Reads the next order. Returns `None` once the worker is gone, or if the order cannot be
    /// parsed.
    fn next_order(&mut self) -> Option<Order> {
        let mut line = String::new();
        self.orders.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    fn send(&self, message: &KeeperMessage) -> io::Result<()> {
        send(self.orders.get_ref(), message)
    }

    fn send_rungs(&self, rungs: &[Rung]) {
        for &rung in rungs {
            // A worker that is gone shows as a closed socket.
            self.send(&KeeperMessage::Rung(rung)).ok();
        }
    }
}

/// Runs this process as a keeper, which carries out the orders from the socket on standard input
/// until that closes.
pub fn main() -> io::Result<()> {
    // Out of the worker's session, so that Ctrl-C reaches only the worker, which then hands units back.
    rustix::process::setsid()?;
    crate::os::become_subreaper()?;
    let (signals, alarm) = UnixStream::pair()?;
    signals.set_nonblocking(true)?;
    let terminated = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, terminated.clone())?;
    // A USR1 to a whole job is meant for the worker, and must not end its keepers.
    signal_hook::flag::register(SIGUSR1, Arc::default())?;
    signal_hook::low_level::pipe::register(SIGTERM, alarm.try_clone()?)?;
    signal_hook::low_level::pipe::register(SIGCHLD, alarm)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut connection = WorkerConnection {
        orders: BufReader::new(socket),
        signals,
        terminated,
        was_taken_over: false,
    };
    let mut unused_folder = None;
    while let Some(order) = connection.next_order() {
        let Order::Run(run) = order else { continue };
        let run = Arc::<Run>::from(run);
        let ended = supervise::run(&run, &mut connection);
        if let Some(link) = &run.temporary_folder {
            unused_folder = unused_temporary_folder(link);
            if unused_folder.is_none() {
                remove_temporary_folder(link);
            }
        }
        let sent = connection.send(&KeeperMessage::Ended(Box::new(ended)));
        // A worker that has taken the command over may be of another release, and starts its own keepers.
        if sent.is_err() || connection.was_taken_over {
            break;
        }
    }
    // The slot has kept this for its next attempt, and may have removed it since.
    if let Some(folder) = unused_folder {
        std::fs::remove_dir(folder).ok();
    }
    Ok(())
}
