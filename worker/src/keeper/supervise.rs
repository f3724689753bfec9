//! Supervises one command in the keeper, from its start until no process of it is left.

use std::io::{self, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use muster_proto::wire::{Rung, SHELL_LIMITS};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use super::output::Output;
use super::stopping::Stopping;
use super::{
    Ended, KeeperMessage, LeaseDeadlines, Order, Run, ShellLimits, StopCause, WorkerConnection,
    send,
};
use crate::os::{self, Reaped};

/// How long the processes that a command leaves behind, such as a `tee`, have to end by themselves.
const LINGER: Duration = Duration::from_millis(200);
/// A command that has run this long is worth a record for a later worker.
const RECORD_AFTER: Duration = Duration::from_millis(200);
const KILL_EVERY: Duration = Duration::from_millis(20);
/// How often it is checked whether a main program that got TERM has ended.
const LOOK_EVERY: Duration = Duration::from_millis(20);
const MEMORY_CHECK_EVERY: Duration = Duration::from_millis(500);

/// The stage of stopping a command: the next signal, and when it is due.
#[derive(Clone, Copy)]
enum Phase {
    Running,
    Term(Instant),
    Kill(Instant),
}

/// The state of the keeper's event loop for one command.
struct Supervisor<'a> {
    run: &'a Run,
    leader: u32,
    started: Instant,
    leader_has_ended: bool,
    phase: Phase,
    stopping: Stopping,
    next_memory_check: Option<Instant>,
    worker_is_gone: bool,
    /// When the record for a later worker is to be written. Absent once that has been tried.
    record_at: Option<Instant>,
    /// Where a later worker calls, once there is a record.
    listener: Option<UnixListener>,
    /// How long the command goes on without a worker, and when that time ends if the worker is gone.
    linger: Duration,
    abandoned_at: Option<Instant>,
    /// Every rung so far, which a later worker is told again.
    rungs: Vec<Rung>,
    lapse: Option<LeaseDeadlines>,
    frozen_since: Option<Instant>,
    frozen_for: Duration,
    cpu_us: u64,
    ended: Ended,
}

pub(super) fn run(run: &Run, connection: &mut WorkerConnection) -> Ended {
    connection.terminated.store(false, Ordering::Relaxed);
    if run
        .lapse
        .is_some_and(|lapse| lapse.term_ms <= os::steady_ms())
    {
        return Ended {
            stopped: Some(StopCause::Lapsed),
            ..Ended::default()
        };
    }
    let mut output = Output::new(run);
    let mut warnings = Vec::new();
    let started = Instant::now();
    let (leader, pipes) = match spawn(run, &mut warnings) {
        Ok(spawned) => spawned,
        Err(error) => return not_started(run, &error),
    };
    output.connect(pipes);
    let mut supervisor = Supervisor {
        run,
        leader,
        started,
        leader_has_ended: false,
        phase: Phase::Running,
        stopping: Stopping::default(),
        next_memory_check: run.memory_mib.map(|_| started + MEMORY_CHECK_EVERY),
        worker_is_gone: false,
        record_at: run.handover.as_ref().map(|_| started + RECORD_AFTER),
        listener: None,
        linger: Duration::from_millis(
            run.handover
                .as_ref()
                .map_or(0, |handover| handover.linger_ms),
        ),
        abandoned_at: None,
        rungs: Vec::new(),
        lapse: run.lapse,
        frozen_since: None,
        frozen_for: Duration::ZERO,
        cpu_us: 0,
        ended: Ended {
            warnings,
            ..Ended::default()
        },
    };
    while !supervisor.step(connection, &mut output) {}
    output.drain();
    let mut ended = Ended {
        cpu_ms: supervisor.cpu_us / 1000,
        ..supervisor.ended
    };
    tell_rungs(connection, &output.finish(&mut ended));
    if let Some(handover) = run
        .handover
        .as_ref()
        .filter(|_| supervisor.listener.is_some())
    {
        ended.is_recorded = handover.end(&ended).is_ok();
    }
    ended
}

fn spawn(run: &Run, warnings: &mut Vec<String>) -> io::Result<(u32, [Option<OwnedFd>; 2])> {
    let (program, arguments) = run.argv.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    if let Some(shell) = &run.shell {
        command
            .env_clear()
            .envs(shell.iter())
            .env_remove(SHELL_LIMITS);
        warnings.extend(
            shell
                .get(SHELL_LIMITS)
                .and_then(|limits| ShellLimits::impose(limits, &mut command)),
        );
    }
    run.withheld
        .iter()
        .for_each(|name| _ = command.env_remove(name));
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
    Ok((
        child.id(),
        [
            child.stdout.take().map(Into::into),
            child.stderr.take().map(Into::into),
        ],
    ))
}

fn not_started(run: &Run, error: &io::Error) -> Ended {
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

fn tell_rungs(connection: &WorkerConnection, rungs: &[Rung]) {
    for &rung in rungs {
        // A worker that is gone shows as a closed socket.
        send(connection.orders.get_ref(), &KeeperMessage::Rung(rung)).ok();
    }
}

impl Supervisor<'_> {
    /// Waits for something to happen and deals with it. Returns whether all processes are gone.
    fn step(&mut self, connection: &mut WorkerConnection, output: &mut Output) -> bool {
        let [has_order, has_caller, has_signal, readable @ ..] = self.wait(connection, output);
        let rungs = output.read(readable);
        tell_rungs(connection, &rungs);
        self.rungs.extend(rungs);
        // First: a TERM to the whole service may already have ended the command, which has then not finished.
        if connection.terminated.load(Ordering::Relaxed) {
            self.stop(StopCause::Ordered);
        }
        if has_signal {
            // The bytes mean nothing. Reading them only resets the alarm.
            rustix::io::read(&connection.signals, &mut [0; 64]).ok();
            if self.reap() {
                return true;
            }
        }
        if has_order {
            self.handle_order(connection.order());
        }
        if has_caller {
            self.greet_new_worker(connection);
        }
        self.check_deadlines();
        false
    }

    fn handle_order(&mut self, order: Option<Order>) {
        match (order, self.phase) {
            (Some(Order::Renew(lapse)), _) => self.lapse = Some(lapse),
            (Some(Order::Freeze), Phase::Running) => {
                self.frozen_since.get_or_insert_with(Instant::now);
                // Again, for a process that was started while the first signals were sent.
                (0..3).for_each(|_| os::signal_unit(self.leader, Signal::STOP));
            }
            (Some(Order::Freeze), _) => {}
            (Some(Order::Thaw), _) => {
                self.frozen_for += self
                    .frozen_since
                    .take()
                    .map_or(Duration::ZERO, |since| since.elapsed());
                os::signal_unit(self.leader, Signal::CONT);
            }
            (Some(Order::Linger(millis)), _) => {
                self.linger = Duration::from_millis(millis);
                self.write_record();
            }
            (Some(Order::Stop | Order::Run(_)), _) => self.stop(StopCause::Ordered),
            (None, _) => {
                self.worker_is_gone = true;
                self.write_record();
                // Only the worker that froze a unit knows which review it waits for.
                let can_be_taken_over = self.listener.is_some() && self.frozen_since.is_none();
                self.abandoned_at = Some(
                    Instant::now()
                        + if can_be_taken_over {
                            self.linger
                        } else {
                            Duration::ZERO
                        },
                );
            }
        }
    }

    /// Writes the record for a later worker, unless that has been tried. If it fails, as on a full
    /// disk, the command goes on but cannot be taken over.
    fn write_record(&mut self) {
        if self.record_at.take().is_some() {
            self.listener = self
                .run
                .handover
                .as_ref()
                .and_then(|handover| handover.begin().ok());
        }
    }

    fn greet_new_worker(&mut self, connection: &mut WorkerConnection) {
        let Some(Ok((socket, _))) = self.listener.as_ref().map(UnixListener::accept) else {
            return;
        };
        connection.orders = BufReader::new(socket);
        connection.was_taken_over = true;
        self.worker_is_gone = false;
        self.abandoned_at = None;
        send(connection.orders.get_ref(), &KeeperMessage::Greeting).ok();
        tell_rungs(connection, &self.rungs);
    }

    fn timeout(&self) -> Option<Instant> {
        let millis = self
            .run
            .timeout_ms
            .filter(|_| self.frozen_since.is_none())?;
        self.started
            .checked_add(Duration::from_millis(millis) + self.frozen_for)
    }

    /// When the lapse of its lease next calls for a signal.
    fn lapse_due(&self) -> Option<Instant> {
        let lapse = self.lapse?;
        let due_ms = if matches!(self.phase, Phase::Running) {
            lapse.term_ms
        } else {
            lapse.kill_ms
        };
        Some(Instant::now() + Duration::from_millis(due_ms.saturating_sub(os::steady_ms())))
    }

    /// Waits for input or for the next deadline. Returns which of these can be read: orders, a new
    /// worker's connection, signals, and the three pipes of the output.
    fn wait(&self, connection: &WorkerConnection, output: &Output) -> [bool; 6] {
        if !connection.orders.buffer().is_empty() {
            return [true, false, false, false, false, false];
        }
        let due = match self.phase {
            Phase::Running => self
                .timeout()
                .into_iter()
                .chain(self.next_memory_check)
                .min(),
            Phase::Term(due) | Phase::Kill(due) => Some(due),
        };
        let next_look = self
            .stopping
            .is_waiting()
            .then(|| Instant::now() + LOOK_EVERY);
        let due = [
            due,
            self.lapse_due(),
            next_look,
            output.next_tick(),
            self.record_at,
            self.abandoned_at,
        ]
        .into_iter()
        .flatten()
        .min();
        let timeout = due.map(|due| {
            due.saturating_duration_since(Instant::now())
                .min(Duration::from_secs(3600))
        });
        let [out, err, listeners] = output.pipes();
        let sources = [
            (!self.worker_is_gone).then(|| connection.orders.get_ref().as_fd()),
            self.listener
                .as_ref()
                .filter(|_| self.worker_is_gone)
                .map(AsFd::as_fd),
            Some(connection.signals.as_fd()),
            out,
            err,
            listeners,
        ];
        let mut polled: Vec<PollFd<'_>> = sources
            .iter()
            .flatten()
            .map(|fd| PollFd::new(fd, PollFlags::IN))
            .collect();
        // A signal interrupts the wait, and then its pipe ends the next.
        rustix::event::poll(
            &mut polled,
            timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref(),
        )
        .ok();
        let mut events = polled.iter().map(|polled| !polled.revents().is_empty());
        sources.map(|source| source.is_some() && events.next().unwrap_or(false))
    }

    /// Reaps the children that have ended. Returns whether no child is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match os::reap() {
                Reaped::NoneYet => return false,
                Reaped::NoChildren => return true,
                Reaped::Child {
                    pid,
                    status,
                    cpu_us,
                    peak_kib,
                } => {
                    self.cpu_us += cpu_us;
                    self.ended.peak_memory_kib = self.ended.peak_memory_kib.max(peak_kib);
                    (pid, status)
                }
            };
            if pid == self.leader && !std::mem::replace(&mut self.leader_has_ended, true) {
                self.ended.exit_code = status.code();
                self.ended.signal = status.signal();
                self.ended.duration_ms = self.started.elapsed().as_millis() as u64;
                if let Phase::Running = self.phase {
                    self.phase = Phase::Term(Instant::now() + LINGER);
                }
                if !cfg!(target_os = "linux") {
                    os::signal_unit(self.leader, Signal::KILL);
                }
            }
        }
    }

    fn stop(&mut self, cause: StopCause) {
        if let Phase::Running = self.phase {
            self.ended.stopped = Some(cause);
            self.phase = if cause == StopCause::Memory {
                Phase::Kill(Instant::now())
            } else {
                Phase::Term(Instant::now())
            };
        }
    }

    fn check_deadlines(&mut self) {
        let now = Instant::now();
        if self.record_at.is_some_and(|due| due <= now) {
            self.write_record();
        }
        if self.abandoned_at.take_if(|due| *due <= now).is_some() {
            self.stop(StopCause::Abandoned);
        }
        if self.timeout().is_some_and(|timeout| timeout <= now) {
            self.stop(StopCause::Timeout);
        }
        if self
            .lapse
            .is_some_and(|lapse| lapse.term_ms <= os::steady_ms())
        {
            self.stop(StopCause::Lapsed);
        }
        if self
            .lapse
            .take_if(|lapse| lapse.kill_ms <= os::steady_ms())
            .is_some()
        {
            self.phase = Phase::Kill(now);
        }
        if self.next_memory_check.is_some_and(|due| due <= now) {
            let used_mib = os::memory_kib(&os::descendants(std::process::id(), &[])) >> 10;
            // Measuring a large process takes a while, and holds it up meanwhile.
            self.next_memory_check =
                Some(Instant::now() + MEMORY_CHECK_EVERY.max(now.elapsed() * 50));
            if self.run.memory_mib.is_some_and(|limit| used_mib > limit) {
                self.stop(StopCause::Memory);
            }
        }
        match self.phase {
            Phase::Term(due) if due <= Instant::now() => {
                self.stopping.advance(self.leader);
                self.phase = Phase::Kill(now + Duration::from_millis(self.run.grace_ms));
            }
            // Again and again, for processes that were started while the last signals were sent.
            Phase::Kill(due) if due <= now => {
                os::signal_unit(self.leader, Signal::KILL);
                self.phase = Phase::Kill(now + KILL_EVERY);
            }
            Phase::Kill(_) if self.stopping.is_waiting() => self.stopping.advance(self.leader),
            _ => {}
        }
    }
}
