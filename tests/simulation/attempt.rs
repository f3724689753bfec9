//! One attempt on a simulated machine: what its slot and its keeper do, with time in place of processes.

use muster_proto::nodes::NodeNews;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::{Grant, LeaseRenewal, Progress, Report, Stop};
use muster_proto::{Hash, WorkerName};
use rand::RngExt;

use crate::shared::{LEASE, Shared};
use crate::users;

/// The longest time between TERM and the end of a command.
const GRACE: u64 = 1_500;
/// How long a command goes on without a worker, if it does.
const LINGER: u64 = 2 * LEASE;
/// A long command saves a checkpoint this often.
const CHECKPOINT_EVERY: u64 = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Preparing,
    Running,
    /// Its command was stopped with its worker. The next worker packs its checkpoint.
    Salvaging,
    Uploading,
}

pub struct Attempt {
    pub grant: Grant,
    worker: WorkerName,
    /// The number by which the judge knows it.
    number: u64,
    pub phase: Phase,
    /// When its phase ends, if nothing stops it.
    pub until: u64,
    /// Why it is stopped, and when its processes are gone.
    pub stop: Option<(Stop, u64)>,
    /// For a unit with locks: when its keeper kills it, unless its lease is renewed.
    pub lapse: Option<u64>,
    /// When its command started.
    started: u64,
    /// How long its command had run at its last checkpoint.
    checkpoint_ms: u64,
    /// Whether it goes on for a while if its worker goes away.
    pub lingers: bool,
    /// When its keeper stops waiting for the next worker.
    pub abandoned_at: Option<u64>,
    /// Whether its command is stopped because its worker is gone.
    is_orphaned: bool,
    /// For one of several nodes: whether it is prepared.
    is_ready: bool,
    /// For one of several nodes: whether it has been told that all are.
    pub has_met: bool,
}

impl Attempt {
    pub fn new(grant: Grant, worker: WorkerName, lingers: bool, shared: &mut Shared) -> Attempt {
        Attempt {
            number: shared.judge.attempt_begins(grant.token),
            grant,
            worker,
            phase: Phase::Preparing,
            until: shared.draw_time(0..30),
            stop: None,
            lapse: None,
            started: 0,
            checkpoint_ms: 0,
            lingers,
            abandoned_at: None,
            is_orphaned: false,
            is_ready: false,
            has_met: false,
        }
    }

    pub fn can_be_taken_over(&self) -> bool {
        self.phase == Phase::Running && self.stop.is_none() && self.grant.spec.locks.is_empty()
    }

    pub fn begin_to_stop(&mut self, why: Stop, shared: &mut Shared) {
        if self.stop.is_none() {
            self.stop = Some((why, shared.draw_time(0..GRACE)));
        }
    }

    /// Its keeper waits for the next worker.
    pub fn linger(&mut self, shared: &Shared) {
        self.abandoned_at = Some(shared.now + LINGER);
    }

    /// Its keeper stops the command, because no worker will take it over.
    pub fn orphan(&mut self, shared: &mut Shared) {
        self.is_orphaned = true;
        self.begin_to_stop(Stop::HandBack, shared);
        shared.judge.attempt_is_given_up(self.grant.token);
    }

    /// Ends the command of an orphan now, and leaves its checkpoint on the disk.
    pub fn end_orphan(&mut self, shared: &mut Shared) {
        self.end_command(shared);
        self.phase = Phase::Salvaging;
    }

    /// Returns the checkpoint that it has on its machine's disk. A unit with locks leaves none to a later worker.
    pub fn checkpoint(&self) -> Option<Hash> {
        let has_one = self.checkpoint_ms > 0 && self.grant.spec.locks.is_empty();
        has_one.then(|| Hash::of(format!("{} {}", self.number, self.checkpoint_ms).as_bytes()))
    }

    /// A unit with locks starts only once its lease has been renewed.
    fn awaits_renewal(&self) -> bool {
        !self.grant.spec.locks.is_empty() && self.lapse.is_none() && self.stop.is_none()
    }

    /// Notes that a node whose preparation is due is ready. Returns false if it already was, or is no node.
    pub fn becomes_ready(&mut self) -> bool {
        self.grant.node.is_some()
            && self.phase == Phase::Preparing
            && !std::mem::replace(&mut self.is_ready, true)
    }

    fn awaits_other_nodes(&self) -> bool {
        self.is_ready && !self.has_met && self.stop.is_none()
    }

    /// Returns when its phase ends. Only keepers go on while the worker is not awake.
    pub fn due(&self, is_awake: bool) -> Option<u64> {
        match self.phase {
            Phase::Running => {
                let ends = [
                    Some(self.until),
                    self.stop.map(|(_, at)| at),
                    self.lapse,
                    self.abandoned_at,
                ];
                ends.into_iter().flatten().min()
            }
            Phase::Preparing if self.awaits_renewal() || self.awaits_other_nodes() => None,
            _ => is_awake.then_some(self.until),
        }
    }

    /// Returns what the worker says of it in a heartbeat, while it has no receipt.
    pub fn renewal(&self, now: u64) -> LeaseRenewal {
        let progress = Progress {
            job: self.grant.job,
            ran_ms: now - self.started,
            step: None,
            has_succeeded: false,
        };
        LeaseRenewal {
            progress: (self.phase != Phase::Preparing).then_some(progress),
            node: self.grant.node.as_ref().map(|_| NodeNews {
                port: self.is_ready.then_some(20_000),
                is_handed_back: matches!(self.stop, Some((Stop::HandBack, _))),
                ..NodeNews::default()
            }),
            ..LeaseRenewal::new(self.grant.token)
        }
    }

    /// Ends a phase before the upload, which is due. Returns the report, if that was the last of them.
    pub fn end_phase(&mut self, shared: &mut Shared) -> Option<Report> {
        let now = shared.now;
        let has_lapsed = self.lapse.is_some_and(|at| at <= now);
        match self.phase {
            Phase::Preparing if self.stop.is_none() && !has_lapsed => {
                shared.judge.command_starts(&self.worker, &self.grant);
                self.phase = Phase::Running;
                self.started = now;
                self.until = now + users::duration(&self.grant, shared);
                return None;
            }
            Phase::Running if self.abandoned_at.take_if(|at| *at <= now).is_some() => {
                self.orphan(shared);
                return None;
            }
            Phase::Running if self.is_orphaned => {
                self.end_orphan(shared);
                return None;
            }
            Phase::Running => self.end_command(shared),
            _ => {}
        }
        if has_lapsed {
            shared.judge.count("lock lapsed");
        }
        let report = self.report(has_lapsed, shared);
        self.begin_upload(shared);
        Some(report)
    }

    fn end_command(&mut self, shared: &mut Shared) {
        shared.judge.command_ends(self.grant.token);
        if self.stop.is_some() {
            shared.judge.command_is_cut_short(self.grant.token);
        }
        if users::saves_checkpoints(&self.grant) {
            let ran_ms = shared.now - self.started;
            self.checkpoint_ms = ran_ms - ran_ms % CHECKPOINT_EVERY;
        }
    }

    fn report(&self, has_lapsed: bool, shared: &mut Shared) -> Report {
        let grant = &self.grant;
        let outcome = match self.stop {
            _ if has_lapsed => Outcome::HandedBack,
            Some((Stop::HandBack, _)) => Outcome::HandedBack,
            Some(_) if self.is_orphaned => Outcome::HandedBack,
            Some(_) => Outcome::Stopped,
            // As in a collective whose peer has gone.
            None if shared.judge.has_broken_peer(grant) => Outcome::Failed,
            None => Outcome::Succeeded,
        };
        let mut receipt = Receipt {
            outcome,
            cpu_ms: self.number,
            snapshot: grant.snapshot,
            ..Receipt::blank(
                grant.job,
                grant.unit.clone(),
                grant.attempt,
                self.worker.clone(),
                shared.wall(),
            )
        };
        if outcome == Outcome::Succeeded {
            users::fill_in_receipt(grant, &mut receipt, shared);
        } else if outcome == Outcome::HandedBack {
            receipt.checkpoint = self.checkpoint();
            receipt.duration_ms = self.checkpoint_ms;
        }
        Report {
            is_salvage: self.is_orphaned,
            ..Report::new(grant.token, receipt)
        }
    }

    fn begin_upload(&mut self, shared: &mut Shared) {
        // As when `gc` takes a file between its upload and its receipt.
        if shared.rng.random_ratio(1, 20) {
            shared.judge.files_are_lost(self.grant.token);
        }
        self.phase = Phase::Uploading;
        self.until = shared.draw_time(0..20);
        if shared.is_stormy() && shared.rng.random_ratio(1, 60) {
            shared.judge.count("upload outlasted a lease");
            self.until = shared.draw_time(LEASE..2 * LEASE);
        }
    }
}
