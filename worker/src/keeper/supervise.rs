//! Supervises one command in the keeper, from its start until no process of it is left.

use std::io::BufReader;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use muster_proto::wire::Rung;
use rustix::process::Signal;

use super::channels::Channels;
use super::linger::Linger;
use super::output::Output;
use super::spawn::{Launch, Streams};
use super::stopping::Stopping;
use super::{
    Ended, KeeperMessage, LeaseDeadlines, Order, Run, StopCause, WorkerConnection, poll, spawn,
};
use crate::container::Watch;
use crate::os::{self, Reaped};
use crate::slurm;

/// How long the processes that a command leaves behind, such as a `tee`, have to end by themselves.
const LEFTOVERS_END_WITHIN: Duration = Duration::from_millis(200);
const KILL_EVERY: Duration = Duration::from_millis(20);
/// How often it is checked whether a main program that got TERM has ended.
const STOPPING_CHECK_EVERY: Duration = Duration::from_millis(20);
const MEMORY_CHECK_EVERY: Duration = Duration::from_millis(500);
/// How long an attempt that has ended waits for clients to fetch the last output, unless it is a shell that ended by itself.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(2);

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
    /// The id of the command's first process.
    leader: u32,
    started: Instant,
    leader_has_ended: bool,
    has_children: bool,
    container: Option<Watch>,
    /// Whether its worker has ordered a stop, also after the command had ended.
    is_told_to_stop: bool,
    /// Whether Slurm has sent TERM to every process, so that none must get a second.
    has_term_from_slurm: bool,
    phase: Phase,
    stopping: Stopping,
    linger: Linger<'a>,
    channels: Channels<'a>,
    next_memory_check: Option<Instant>,
    /// Every rung so far, which a later worker is told again.
    rungs: Vec<Rung>,
    lease_deadlines: Option<LeaseDeadlines>,
    frozen_since: Option<Instant>,
    /// The length of the earlier pauses for reviews, which do not count towards the timeout.
    frozen_for: Duration,
    cpu_us: u64,
    ended: Ended,
}

/// Runs a command, and carries out the worker's orders, until no process of the command is left.
pub(super) fn run(run: &Arc<Run>, connection: &mut WorkerConnection) -> Ended {
    connection.terminated.store(false, Ordering::Relaxed);
    if run
        .lease_deadlines
        .is_some_and(|lease| lease.term_ms <= os::monotonic_ms())
    {
        return Ended {
            stopped: Some(StopCause::LeaseEnded),
            ..Ended::default()
        };
    }
    let mut output = Output::new(run);
    let started = Instant::now();
    let launch = Launch {
        argv: &[&run.activation[..], &run.argv].concat(),
        streams: match run.console() {
            None => Streams::Log,
            Some(console) if console.is_piped => Streams::Pipes,
            Some(console) => Streams::Terminal(console.window),
        },
        term: None,
        beside: None,
    };
    let mut spawned = match spawn::spawn(run, &launch) {
        Ok(spawned) => spawned,
        Err(error) => return spawn::not_started(launch.argv, &error),
    };
    let mut supervisor = Supervisor::new(run, spawned.leader, started);
    supervisor.ended.warnings.extend(spawned.warning.take());
    let writers = spawned.writers.take();
    if launch.streams == Streams::Log {
        output.connect(spawned.pipes);
    } else if let Err(error) = supervisor.channels.connect_console(spawned, launch.streams) {
        supervisor
            .ended
            .warnings
            .push(format!("nobody can attach to it: {error}"));
        supervisor.stop(StopCause::Unused);
    }
    while !supervisor.step(connection, &mut output) {}
    if slurm::has_stopped(&supervisor.ended, &connection.terminated) {
        supervisor.ended.stopped = Some(StopCause::Ordered);
    }
    drop(writers);
    output.drain();
    supervisor.serve_last_output(connection, &mut output);

    let mut ended = supervisor.ended;
    ended.cpu_ms = supervisor.cpu_us / 1000;
    if let Some(container) = supervisor.container {
        container.finish(&mut ended);
    }
    supervisor.channels.finish(&mut ended);
    connection.send_rungs(&output.finish(&mut ended));
    ended.is_recorded = supervisor.linger.record_end(&ended);
    ended
}

/// Returns the processes of the command, without those of its container's runtime.
fn processes(container: &mut Option<Watch>) -> Vec<u32> {
    match container {
        Some(container) => container.programs(),
        None => os::descendants(std::process::id(), &[]),
    }
}

impl<'a> Supervisor<'a> {
    fn new(run: &'a Arc<Run>, leader: u32, started: Instant) -> Self {
        Supervisor {
            run,
            leader,
            started,
            leader_has_ended: false,
            has_children: true,
            container: run.container.as_ref().map(Watch::new),
            is_told_to_stop: false,
            has_term_from_slurm: false,
            phase: Phase::Running,
            stopping: Stopping::default(),
            linger: Linger::new(run.handover.as_ref(), started),
            channels: Channels::new(run, leader),
            next_memory_check: run.memory_mib.map(|_| started + MEMORY_CHECK_EVERY),
            rungs: Vec::new(),
            lease_deadlines: run.lease_deadlines,
            frozen_since: None,
            frozen_for: Duration::ZERO,
            cpu_us: 0,
            ended: Ended::default(),
        }
    }

    /// Waits for something to happen and deals with it. Returns whether all processes are gone.
    fn step(&mut self, connection: &mut WorkerConnection, output: &mut Output) -> bool {
        let readable = poll::wait(
            connection,
            &self.linger,
            output,
            &self.channels,
            self.next_deadline(output),
        );
        let rungs = output.read(readable.pipes);
        connection.send_rungs(&rungs);
        self.rungs.extend(rungs);
        // This comes before reaping. A TERM to the whole service may already have ended the command,
        // which has then not finished.
        if connection.terminated.load(Ordering::Relaxed) {
            self.has_term_from_slurm = slurm::is_in_job();
            self.stop(StopCause::Ordered);
        }
        if readable.signal {
            // The bytes mean nothing. Reading them only resets the alarm.
            rustix::io::read(&connection.signals, &mut [0; 64]).ok();
            self.has_children = !self.reap();
        }
        // A container can outlive its client.
        if !self.has_children
            && self
                .container
                .as_mut()
                .is_none_or(|it| it.processes().is_empty())
        {
            return true;
        }
        self.serve_worker(&readable, connection);
        let now = Instant::now();
        self.linger.write_record_if_due(now);
        // Without its socket a unit runs all the same, and only `exec` cannot reach it.
        self.channels.listen_if_due().ok();
        self.check_deadlines(now);
        self.check_memory(now);
        if let Some(container) = &mut self.container {
            container.measure_if_due(now);
        }
        self.send_due_signals(now);
        false
    }

    /// Takes the order, the call or the new worker that has come.
    fn serve_worker(&mut self, readable: &poll::Readable, connection: &mut WorkerConnection) {
        if readable.order {
            match connection.next_order() {
                Some(order) => self.handle_order(order),
                None => self.linger.lose_worker(self.frozen_since.is_some()),
            }
        }
        if readable.call {
            self.channels.accept(connection.orders.get_ref());
        }
        if readable.new_worker {
            self.greet_new_worker(connection);
        }
    }

    /// Goes on taking calls after the last process has ended, until clients have their output and exit codes.
    fn serve_last_output(&mut self, connection: &mut WorkerConnection, output: &mut Output) {
        let deadline = Instant::now() + LAST_OUTPUT_WAIT;
        while self.channels.is_any_command_watched() && !self.linger.is_worker_gone() {
            let is_hurried = self.is_told_to_stop || connection.terminated.load(Ordering::Relaxed);
            if deadline <= Instant::now() && (is_hurried || !self.channels.is_console_watched()) {
                return;
            }
            let next_check = Some(Instant::now() + STOPPING_CHECK_EVERY);
            let readable = poll::wait(connection, &self.linger, output, &self.channels, next_check);
            connection.send_rungs(&output.read(readable.pipes));
            rustix::io::read(&connection.signals, &mut [0; 64]).ok();
            self.serve_worker(&readable, connection);
        }
    }

    fn handle_order(&mut self, order: Order) {
        match order {
            Order::Renew(deadlines) => self.lease_deadlines = Some(deadlines),
            Order::Freeze => self.freeze(),
            Order::Thaw => self.thaw(),
            Order::Linger(millis) => self.linger.set_period(Duration::from_millis(millis)),
            Order::Stop | Order::Run(_) => {
                self.is_told_to_stop = true;
                self.stop(StopCause::Ordered);
            }
        }
    }

    fn freeze(&mut self) {
        if let Phase::Running = self.phase {
            self.frozen_since.get_or_insert_with(Instant::now);
            // Repeated, for a process that was started while the first signals were sent.
            for _ in 0..3 {
                self.signal(Signal::STOP);
            }
        }
    }

    fn thaw(&mut self) {
        if let Some(since) = self.frozen_since.take() {
            self.frozen_for += since.elapsed();
        }
        self.signal(Signal::CONT);
    }

    /// Sends a signal to every process of the command.
    fn signal(&mut self, signal: Signal) {
        match &mut self.container {
            Some(container) if signal == Signal::KILL => container.kill(self.leader),
            Some(container) => os::signal(&container.programs(), signal),
            None => os::signal_unit(self.leader, signal),
        }
    }

    fn greet_new_worker(&mut self, connection: &mut WorkerConnection) {
        let Some(socket) = self.linger.accept_worker() else {
            return;
        };
        connection.orders = BufReader::new(socket);
        connection.was_taken_over = true;
        connection.send(&KeeperMessage::Greeting).ok();
        connection.send_rungs(&self.rungs);
    }

    /// Returns when the command's `timeout` ends. It stands still while the command is frozen.
    fn timeout_at(&self) -> Option<Instant> {
        if self.frozen_since.is_some() {
            return None;
        }
        let timeout = Duration::from_millis(self.run.timeout_ms?);
        self.started.checked_add(timeout + self.frozen_for)
    }

    /// Returns when the end of the lease next calls for a signal.
    fn lease_signal_at(&self) -> Option<Instant> {
        let lease = self.lease_deadlines?;
        let due_ms = match self.phase {
            Phase::Running => lease.term_ms,
            Phase::Term(_) | Phase::Kill(_) => lease.kill_ms,
        };
        Some(Instant::now() + Duration::from_millis(due_ms.saturating_sub(os::monotonic_ms())))
    }

    /// Returns when there is next something to do, even if no input comes.
    fn next_deadline(&self, output: &Output) -> Option<Instant> {
        let mut deadlines = vec![
            self.lease_signal_at(),
            output.next_tick(),
            self.linger.next_deadline(),
            self.channels.next_deadline(),
            self.container
                .as_ref()
                .map(|container| container.next_check),
        ];
        match self.phase {
            Phase::Running => deadlines.extend([self.timeout_at(), self.next_memory_check]),
            Phase::Term(due) | Phase::Kill(due) => deadlines.push(Some(due)),
        }
        if self.stopping.is_waiting() {
            deadlines.push(Some(Instant::now() + STOPPING_CHECK_EVERY));
        }
        deadlines.into_iter().flatten().min()
    }

    /// Reaps the children that have ended. Returns whether no child is left.
    fn reap(&mut self) -> bool {
        loop {
            match self.channels.reap() {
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
                    if pid == self.leader && !self.leader_has_ended {
                        self.handle_end_of_leader(status);
                    }
                }
            }
        }
    }

    fn handle_end_of_leader(&mut self, status: ExitStatus) {
        self.leader_has_ended = true;
        self.ended.exit_code = status.code();
        self.ended.signal = status.signal();
        self.ended.duration_ms = self.started.elapsed().as_millis() as u64;
        if let Phase::Running = self.phase {
            self.phase = Phase::Term(Instant::now() + LEFTOVERS_END_WITHIN);
        }
        // Without a subreaper, the processes that are left could not be waited for.
        if !cfg!(target_os = "linux") {
            os::signal_unit(self.leader, Signal::KILL);
        }
    }

    /// Begins to stop the command, unless it is already ending.
    fn stop(&mut self, cause: StopCause) {
        if let Phase::Running = self.phase {
            self.ended.stopped = Some(cause);
            self.phase = if cause == StopCause::Memory {
                Phase::Kill(Instant::now())
            } else if cause == StopCause::Ordered && slurm::is_in_job() {
                Phase::Term(Instant::now() + slurm::TERM_SPREADS_WITHIN)
            } else {
                Phase::Term(Instant::now())
            };
        }
    }

    /// Stops the command if it has had no worker for too long, or its timeout or its lease has ended.
    fn check_deadlines(&mut self, now: Instant) {
        if self.linger.take_expiry(now) {
            self.stop(StopCause::Abandoned);
        }
        if self.timeout_at().is_some_and(|due| due <= now) {
            self.stop(StopCause::Timeout);
        }
        if self.channels.check_limits(self.timeout_at()) {
            self.stop(StopCause::Unused);
        }
        if let Some(lease) = self.lease_deadlines {
            let now_ms = os::monotonic_ms();
            if lease.term_ms <= now_ms {
                self.stop(StopCause::LeaseEnded);
            }
            if lease.kill_ms <= now_ms {
                self.lease_deadlines = None;
                self.phase = Phase::Kill(now);
            }
        }
    }

    /// Measures the command's memory if that is due, and stops the command if it uses too much.
    fn check_memory(&mut self, now: Instant) {
        if self.next_memory_check.is_none_or(|due| due > now) {
            return;
        }
        let used_mib = os::memory_kib(&processes(&mut self.container)) >> 10;
        // Measuring a large process takes a while, and holds it up meanwhile.
        self.next_memory_check = Some(Instant::now() + MEMORY_CHECK_EVERY.max(now.elapsed() * 50));
        if self.run.memory_mib.is_some_and(|limit| used_mib > limit) {
            self.stop(StopCause::Memory);
        }
    }

    fn send_due_signals(&mut self, now: Instant) {
        match self.phase {
            Phase::Term(due) if due <= Instant::now() => {
                self.advance_stopping();
                self.phase = Phase::Kill(now + Duration::from_millis(self.run.grace_ms));
            }
            // Again and again, for processes that were started while the last signals were sent.
            Phase::Kill(due) if due <= now => {
                self.signal(Signal::KILL);
                self.phase = Phase::Kill(now + KILL_EVERY);
            }
            Phase::Kill(_) if self.stopping.is_waiting() => self.advance_stopping(),
            _ => {}
        }
    }

    /// Sends the next round of TERM. Shells on terminals are hung up last, since they pass that on to their jobs.
    fn advance_stopping(&mut self) {
        self.channels.refuse_new_commands();
        let is_outside_slurm = self
            .container
            .as_ref()
            .is_some_and(Watch::is_under_a_daemon);
        if self.has_term_from_slurm && !is_outside_slurm {
            self.stopping.note_all_terminated();
        } else {
            self.stopping
                .advance(self.leader, || processes(&mut self.container));
        }
        if !self.stopping.is_waiting() {
            self.channels.hang_up();
        }
    }
}
