//! A worker's machine: what slots, keepers and the outbox do for a session, with time in place of processes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::Bookmark;
use muster_proto::machine::Machine;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::{Grant, LeaseRenewal, Progress, Report, Stop, SyncReply};
use muster_proto::{Hash, Token, WorkerName};
use muster_worker::session::{Granted, Host, Instruction, Recovered};
use rand::RngExt;

use crate::Sabotage;
use crate::users::behave;
use crate::world::{LEASE, Shared};

/// Between TERM and KILL.
const GRACE: u64 = 1_500;
/// How long a command goes on without a worker, if it does.
const LINGER: u64 = 2 * LEASE;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Preparing,
    Running,
    Uploading,
}

struct Attempt {
    grant: Grant,
    number: u64,
    phase: Phase,
    /// When its phase ends, if nothing stops it.
    until: u64,
    /// Why it is stopped, and when its processes are gone.
    stop: Option<(Stop, u64)>,
    /// When its keeper kills it, unless its lease is renewed.
    lapse: Option<u64>,
    /// When its command started.
    started: u64,
    /// It goes on for a while if its worker goes away.
    lingers: bool,
    /// When its keeper stops waiting for the next worker.
    abandoned_at: Option<u64>,
}

impl Attempt {
    fn can_be_taken_over(&self) -> bool {
        self.phase == Phase::Running && self.stop.is_none() && self.grant.spec.locks.is_empty()
    }
}

pub struct Computer {
    pub name: WorkerName,
    pub incarnation: u64,
    /// Whether its worker runs with `--linger`.
    lingers: bool,
    machine: Machine,
    shared: Rc<RefCell<Shared>>,
    attempts: BTreeMap<Token, Attempt>,
    /// Each with whether it is on disk.
    outbox: BTreeMap<Token, (Report, bool)>,
    uploads: BTreeMap<Token, u64>,
    bookmark: Option<Bookmark>,
}

impl Computer {
    pub fn new(name: &str, machine: Machine, shared: Rc<RefCell<Shared>>) -> Computer {
        let (attempts, outbox, uploads) = Default::default();
        Computer {
            name: name.parse().unwrap(),
            incarnation: 0,
            lingers: name == "b",
            machine,
            shared,
            attempts,
            outbox,
            uploads,
            bookmark: None,
        }
    }

    /// The worker's process is gone. Its keepers end their commands, or wait for the next worker.
    /// Gives the leases that the next worker can take up.
    pub fn crash(&mut self) -> Vec<Token> {
        let shared = &mut *self.shared.borrow_mut();
        self.attempts
            .retain(|_, attempt| attempt.phase == Phase::Running);
        for attempt in self.attempts.values_mut() {
            if attempt.lingers
                && attempt.can_be_taken_over()
                && shared.sabotage != Some(Sabotage::NoTakeOver)
            {
                attempt.abandoned_at = Some(shared.now + LINGER);
            } else {
                attempt.stop.get_or_insert((
                    Stop::ClaimLost,
                    shared.now + shared.rng.random_range(0..GRACE),
                ));
            }
        }
        self.outbox.retain(|_, (_, is_saved)| *is_saved);
        self.uploads.clear();
        let lingering = self
            .attempts
            .iter()
            .filter(|(_, attempt)| attempt.abandoned_at.is_some());
        lingering
            .map(|(token, _)| *token)
            .chain(self.outbox.keys().copied())
            .collect()
    }

    /// Takes over the commands that linger, ends the others, and finds the receipts that are on disk.
    pub fn boot(&mut self) -> Recovered {
        let judge = &mut self.shared.borrow_mut().judge;
        for (token, _) in self
            .attempts
            .extract_if(.., |_, attempt| attempt.abandoned_at.take().is_none())
        {
            judge.command_ends(token);
        }
        self.attempts
            .keys()
            .for_each(|_| judge.count("attempt taken over"));
        self.incarnation += 1;
        Recovered {
            finished: self.outbox.keys().copied().collect(),
            running: self
                .attempts
                .iter()
                .map(|(token, attempt)| (*token, attempt.grant.spec.ask.cpus))
                .collect(),
        }
    }

    /// Only keepers go on while the worker is not awake.
    pub fn due(&self, is_awake: bool) -> Option<u64> {
        let of = |it: &Attempt| match it.phase {
            Phase::Running => [
                Some(it.until),
                it.stop.map(|(_, at)| at),
                it.lapse,
                it.abandoned_at,
            ]
            .into_iter()
            .flatten()
            .min(),
            Phase::Preparing
                if !it.grant.spec.locks.is_empty() && it.lapse.is_none() && it.stop.is_none() =>
            {
                None
            }
            _ => is_awake.then_some(it.until),
        };
        self.attempts
            .values()
            .filter_map(of)
            .chain(self.uploads.values().copied().filter(|_| is_awake))
            .min()
    }

    /// Gives the leases whose receipts have become ready.
    pub fn step(&mut self, is_awake: bool) -> Vec<Token> {
        let shared = &mut *self.shared.borrow_mut();
        let now = shared.now;
        let mut ready = Vec::new();
        for (&token, it) in &mut self.attempts {
            if it.abandoned_at.take_if(|at| *at <= now).is_some() {
                it.stop = Some((Stop::ClaimLost, now));
                shared.judge.is_orphaned(token);
            }
            let is_stopped = it.stop.is_some_and(|(_, at)| at <= now);
            let has_lapsed = it.lapse.is_some_and(|at| at <= now);
            let may_start =
                it.grant.spec.locks.is_empty() || it.lapse.is_some() || it.stop.is_some();
            let outcome = match it.phase {
                Phase::Preparing if !(is_awake && may_start && it.until <= now) => continue,
                Phase::Preparing if it.stop.is_none() && !has_lapsed => {
                    shared.judge.command_starts(&self.name, &it.grant);
                    it.started = now;
                    it.phase = Phase::Running;
                    it.until = now + crate::users::duration(&it.grant, &mut shared.rng);
                    continue;
                }
                Phase::Running if !(is_stopped || has_lapsed || it.until <= now) => continue,
                Phase::Uploading => {
                    ready.extend((is_awake && it.until <= now).then_some(token));
                    continue;
                }
                _ if has_lapsed || it.stop.is_some_and(|(why, _)| why == Stop::HandBack) => {
                    Outcome::HandedBack
                }
                _ if it.stop.is_some() => Outcome::Stopped,
                _ => Outcome::Succeeded,
            };
            shared.judge.command_ends(token);
            if has_lapsed {
                shared.judge.count("lock lapsed");
            }
            let blank = Receipt::blank(
                it.grant.job,
                it.grant.unit.clone(),
                it.grant.attempt,
                self.name.clone(),
                shared.wall(),
            );
            let mut receipt = Box::new(Receipt {
                outcome,
                cpu_ms: it.number,
                snapshot: it.grant.snapshot,
                ..blank
            });
            if outcome == Outcome::Succeeded {
                behave(&it.grant, &mut receipt, shared);
            }
            // A keeper writes down how a command has ended, for the next worker.
            let is_saved =
                it.abandoned_at.take().is_some() || (is_awake && receipt.duration_ms >= 100);
            if it.stop.is_none_or(|(why, _)| why != Stop::ClaimLost) || is_awake {
                let report = Report::new(token, *receipt);
                self.outbox.insert(token, (report, is_saved));
            }
            // As when `gc` takes a file between its upload and its receipt.
            if shared.rng.random_ratio(1, 20) {
                shared.judge.incomplete.insert(token);
            }
            it.phase = Phase::Uploading;
            it.until = now + shared.rng.random_range(0..20);
        }
        self.attempts.retain(|token, _| !ready.contains(token));
        for (token, _) in self
            .uploads
            .extract_if(.., |_, until| is_awake && *until <= now)
        {
            shared.judge.incomplete.remove(&token);
            ready.push(token);
        }
        ready
    }
}

impl Host for Computer {
    type Event = Token;

    fn now(&self) -> Instant {
        self.shared.borrow().instant()
    }

    fn random(&mut self) -> f64 {
        self.shared.borrow_mut().rng.random()
    }

    fn identity(&self) -> (HomeId, u64) {
        (
            HomeId([self.name.as_str().as_bytes()[0]; 8]),
            self.incarnation,
        )
    }

    fn machine(&self) -> Machine {
        self.machine.clone()
    }

    fn start(&mut self, Granted { grant, .. }: Granted) -> std::io::Result<()> {
        let shared = &mut *self.shared.borrow_mut();
        let number = shared.judge.attempt(grant.token);
        let until = shared.now + shared.rng.random_range(0..30);
        self.attempts.insert(
            grant.token,
            Attempt {
                grant,
                number,
                phase: Phase::Preparing,
                until,
                stop: None,
                lapse: None,
                started: 0,
                lingers: self.lingers,
                abandoned_at: None,
            },
        );
        Ok(())
    }

    fn tell(&mut self, token: Token, instruction: Instruction) {
        let (shared, Some(attempt)) = (
            &mut *self.shared.borrow_mut(),
            self.attempts.get_mut(&token),
        ) else {
            return;
        };
        match instruction {
            Instruction::HandOver if attempt.can_be_taken_over() => attempt.lingers = true,
            Instruction::HandOver => {
                _ = attempt.stop.get_or_insert((
                    Stop::HandBack,
                    shared.now + shared.rng.random_range(0..GRACE),
                ))
            }
            Instruction::Stop(why) => {
                if why == Stop::ClaimLost
                    && attempt.phase == Phase::Running
                    && attempt.stop.is_none()
                {
                    shared.judge.throws_away(token);
                }
                _ = attempt
                    .stop
                    .get_or_insert((why, shared.now + shared.rng.random_range(0..GRACE)))
            }
            Instruction::Renewed { left, .. } => {
                attempt.lapse = Some(shared.now + left.as_millis() as u64)
            }
            Instruction::Answer(..) | Instruction::CheckpointLost => {}
        }
    }

    fn handle_event(&mut self, token: Token) -> Option<Token> {
        Some(token)
    }

    fn report(&self, token: Token) -> (&Report, &BTreeMap<Hash, Vec<u8>>) {
        static NOTHING: BTreeMap<Hash, Vec<u8>> = BTreeMap::new();
        (&self.outbox[&token].0, &NOTHING)
    }

    fn upload_again(&mut self, token: Token) {
        let shared = &mut *self.shared.borrow_mut();
        self.uploads
            .insert(token, shared.now + shared.rng.random_range(0..2_000));
    }

    fn discard(&mut self, token: Token, is_recorded: bool) {
        let judge = &mut self.shared.borrow_mut().judge;
        let outcome = self
            .outbox
            .remove(&token)
            .map(|(report, _)| report.receipt.outcome);
        if !is_recorded && outcome == Some(Outcome::Succeeded) {
            judge.throws_away(token);
        }
        judge.discards(token, is_recorded);
    }

    fn hold(&self, token: Token) -> LeaseRenewal {
        match (self.outbox.get(&token), self.attempts.get(&token)) {
            (Some((report, _)), _) => LeaseRenewal::of_report(report),
            (None, Some(attempt)) if attempt.phase == Phase::Running => {
                let ran_ms = self.shared.borrow().now - attempt.started;
                let progress = Progress {
                    job: attempt.grant.job,
                    ran_ms,
                    step: None,
                    has_succeeded: false,
                };
                LeaseRenewal {
                    progress: Some(progress),
                    ..LeaseRenewal::new(token)
                }
            }
            _ => LeaseRenewal::new(token),
        }
    }

    fn can_be_handed_over(&self, token: Token) -> bool {
        let is_saved = self
            .outbox
            .get(&token)
            .is_some_and(|(_, is_saved)| *is_saved);
        is_saved
            || self
                .attempts
                .get(&token)
                .is_some_and(Attempt::can_be_taken_over)
    }

    fn is_at_work(&self, token: Token) -> bool {
        self.attempts
            .get(&token)
            .is_some_and(|attempt| attempt.phase != Phase::Uploading)
    }

    fn save_receipts(&mut self) {
        let ready = self
            .outbox
            .iter_mut()
            .filter(|(token, _)| !self.attempts.contains_key(token));
        ready.for_each(|(_, (_, is_saved))| *is_saved = true);
    }

    fn bookmark(&self, _: PoolKey) -> Option<Bookmark> {
        self.bookmark
    }

    fn observe_reply(&mut self, _: PoolKey, reply: &mut SyncReply, _: bool) {
        self.bookmark = reply.bookmark();
    }
}
