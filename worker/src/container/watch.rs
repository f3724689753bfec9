//! Follows a running container from its keeper.
//!
//! Docker's containers are children of its daemon, and a signal to a client does not reach them. They run as the worker's
//! user, so the keeper finds their processes in `/proc`, and measures and signals those as it does any others.
//! The client is left alone, so that it brings the last output and the exit code.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Container, RuntimeKind};
use crate::keeper::Ended;
use crate::os::{self, containers};

/// A container is measured this often at its start, so that a short command is seen too.
const FIRST_INTERVAL: Duration = Duration::from_millis(50);
const LAST_INTERVAL: Duration = Duration::from_millis(500);
/// How long a client has to end by itself after its container was killed.
const CLIENT_ENDS_WITHIN: Duration = Duration::from_secs(5);

/// What a keeper knows of the container that it runs.
pub(crate) struct Watch {
    kind: RuntimeKind,
    name: String,
    started: Instant,
    /// When the container is next to be measured.
    pub next_check: Instant,
    /// Whether any process of the container has been found yet.
    has_started: bool,
    first_kill: Option<Instant>,
    peak_kib: u64,
    cpu_ms: u64,
}

impl Watch {
    /// Begins to watch a container whose client has just been started.
    pub fn new(container: &Container) -> Watch {
        let started = Instant::now();
        Watch {
            kind: container.runtime.kind,
            name: container.name(),
            started,
            next_check: started + FIRST_INTERVAL,
            has_started: false,
            first_kill: None,
            peak_kib: 0,
            cpu_ms: 0,
        }
    }

    /// Whether the container's processes belong to a daemon, so that no signal to the worker's processes reaches them.
    pub fn is_under_a_daemon(&self) -> bool {
        self.kind == RuntimeKind::Docker
    }

    /// Returns all processes in the container.
    pub fn processes(&mut self) -> Vec<u32> {
        let mut pids = os::descendants(std::process::id(), &[]);
        for pid in containers::processes(|name| name == self.name) {
            if !pids.contains(&pid) {
                pids.push(pid);
            }
        }
        pids.retain(|&pid| containers::inner_id(pid).is_some() && os::is_running(pid));
        self.has_started |= !pids.is_empty();
        pids
    }

    /// Returns the processes that are asked to stop or to pause. The container's init would only repeat a signal.
    /// Until the container has started, these are the runtime's own processes.
    pub fn programs(&mut self) -> Vec<u32> {
        let mut pids = self.processes();
        if !self.has_started {
            return os::descendants(std::process::id(), &[]);
        }
        pids.retain(|&pid| containers::inner_id(pid) != Some(1));
        pids
    }

    /// Measures the container, if that is due.
    pub fn measure_if_due(&mut self, now: Instant) {
        if now < self.next_check {
            return;
        }
        let mut cpu_ms = 0;
        for usage in self.processes().into_iter().filter_map(os::usage) {
            self.peak_kib = self.peak_kib.max(usage.peak_kib);
            cpu_ms += usage.cpu_ms;
        }
        self.cpu_ms = self.cpu_ms.max(cpu_ms);
        let interval = (self.started.elapsed() / 10).clamp(FIRST_INTERVAL, LAST_INTERVAL);
        self.next_check = Instant::now() + interval;
    }

    /// Kills the container's processes, and the runtime's own if those do not follow.
    pub fn kill(&mut self, leader: u32) {
        os::signal(&self.processes(), Signal::KILL);
        let since = *self.first_kill.get_or_insert_with(Instant::now);
        if !self.has_started || since.elapsed() > CLIENT_ENDS_WITHIN {
            os::signal_unit(leader, Signal::KILL);
        }
    }

    /// Removes what the runtime may have left of the container, and adds the measurements to `ended`.
    pub fn finish(self, ended: &mut Ended) {
        if self.is_under_a_daemon() {
            // The keeper has reaped only the client.
            ended.peak_memory_kib = 0;
            ended.cpu_ms = 0;
        }
        ended.peak_memory_kib = ended.peak_memory_kib.max(self.peak_kib);
        ended.cpu_ms = ended.cpu_ms.max(self.cpu_ms);
        let has_ended_by_itself = ended.exit_code == Some(0) && ended.stopped.is_none();
        if self.kind != RuntimeKind::Apptainer && !has_ended_by_itself {
            // This fails if `--rm` has come first, as it usually has.
            self.kind.ask(&["rm", "--force", &self.name]).ok();
        }
    }
}
