//! Simulates a worker's machine by implementing the session's `Host` trait. It holds the attempts, and the receipts
//! that wait to be confirmed.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::Bookmark;
use muster_proto::machine::Machine;
use muster_proto::receipt::Outcome;
use muster_proto::wire::{LeaseRenewal, Report, Stop, Sync, SyncReply};
use muster_proto::{Hash, Token, WorkerName};
use muster_worker::session::{Granted, Host, Instruction, Recovered};
use rand::RngExt;

use crate::attempt::{Attempt, Phase};
use crate::shared::{Sabotage, Shared};

/// A receipt that the coordinator has not confirmed.
struct Unconfirmed {
    report: Report,
    /// Whether it would outlast the worker's process.
    is_on_disk: bool,
}

pub struct Computer {
    pub name: WorkerName,
    machine: Machine,
    /// Whether its worker runs with `--linger`.
    lingers: bool,
    shared: Rc<RefCell<Shared>>,
    /// The random number of each start of a worker, with the newest first.
    starts: Vec<u64>,
    attempts: BTreeMap<Token, Attempt>,
    outbox: BTreeMap<Token, Unconfirmed>,
    /// When each repeated upload ends.
    repeated_uploads: BTreeMap<Token, u64>,
    /// Whether a node has become ready, which its worker says at once.
    pub has_news: bool,
    bookmark: Option<Bookmark>,
    /// The period of a lease, once a worker on this home has learnt it.
    lease_ms: Option<u64>,
}

impl Computer {
    pub fn new(name: &str, machine: Machine, shared: Rc<RefCell<Shared>>) -> Computer {
        Computer {
            name: name.parse().unwrap(),
            machine,
            lingers: name == "b",
            shared,
            starts: Vec::new(),
            attempts: BTreeMap::new(),
            outbox: BTreeMap::new(),
            repeated_uploads: BTreeMap::new(),
            has_news: false,
            bookmark: None,
            lease_ms: None,
        }
    }

    pub fn shared(&self) -> RefMut<'_, Shared> {
        self.shared.borrow_mut()
    }

    /// The worker's process is gone. Its keepers end their commands, or wait for the next worker.
    pub fn lose_worker(&mut self, is_restart: bool) {
        let shared = &mut *self.shared.borrow_mut();
        self.repeated_uploads.clear();
        for (token, _) in self.outbox.extract_if(.., |_, it| !it.is_on_disk) {
            shared.judge.attempt_is_given_up(token);
        }
        self.attempts.retain(|&token, attempt| {
            if attempt.phase == Phase::Preparing {
                shared.judge.attempt_is_given_up(token);
            }
            matches!(attempt.phase, Phase::Running | Phase::Salvaging)
        });
        for attempt in self
            .attempts
            .values_mut()
            .filter(|it| it.phase == Phase::Running)
        {
            if attempt.lingers && attempt.can_be_taken_over() && !shared.has(Sabotage::NoTakeOver) {
                attempt.linger(shared);
            } else {
                assert!(
                    !is_restart,
                    "promise 3: a restart in place has stopped {}",
                    attempt.grant.unit
                );
                attempt.orphan(shared);
            }
        }
    }

    /// A new worker takes over the commands that linger, and ends the others. It finds their
    /// checkpoints, and the receipts that are on the disk.
    pub fn boot(&mut self) -> Recovered {
        let shared = &mut *self.shared.borrow_mut();
        self.starts.insert(0, shared.rng.random());
        self.attempts.retain(|&token, attempt| {
            if attempt.phase == Phase::Uploading {
                return false;
            }
            if attempt.abandoned_at.take().is_some() {
                shared.judge.count("attempt taken over");
                return true;
            }
            if attempt.phase == Phase::Running {
                attempt.end_orphan(shared);
            }
            attempt.until = shared.draw_time(0..300);
            if let Some(checkpoint) = attempt.checkpoint() {
                shared.judge.checkpoint_is_found(token, checkpoint);
            }
            attempt.grant.spec.locks.is_empty() && !shared.has(Sabotage::NoSalvage)
        });
        let recovered = Recovered {
            finished: self.outbox.keys().copied().collect(),
            running: self
                .attempts
                .iter()
                .map(|(token, it)| (*token, it.grant.spec.ask.cpus))
                .collect(),
            lease_ms: self.lease_ms,
        };
        shared.trace(|| {
            format!(
                "{} starts, with {:?} and receipts {:?}",
                self.name, recovered.running, recovered.finished
            )
        });
        recovered
    }

    /// Returns the first request of a worker that is started on a copy of this home, as it is now.
    pub fn request_of_a_copy(&self, pool: PoolKey) -> Sync {
        let (home, incarnation) = self.identity();
        let mut sync = Sync::new(pool, (home, incarnation), 1);
        sync.machine = Some(self.machine());
        if !self.shared().has(Sabotage::NoStartNumbers) {
            sync.starts = vec![self.shared().rng.random()];
        }
        // Its own count of starts may have passed that of the original.
        sync.incarnation += self.shared().draw(0..3);
        sync
    }

    pub fn holds_up_heartbeats(&self) -> bool {
        self.shared().has(Sabotage::UploadsBlockHeartbeats)
            && self
                .attempts
                .values()
                .any(|it| it.phase == Phase::Uploading)
    }

    /// Returns when something next happens here. Only keepers go on while the worker is not awake.
    pub fn due(&self, is_awake: bool) -> Option<u64> {
        let uploads = self.repeated_uploads.values().copied().filter(|_| is_awake);
        self.attempts
            .values()
            .filter_map(|attempt| attempt.due(is_awake))
            .chain(uploads)
            .min()
    }

    /// Does what is due, and returns the leases whose receipts have become ready.
    pub fn step(&mut self, is_awake: bool) -> Vec<Token> {
        let shared = &mut *self.shared.borrow_mut();
        let now = shared.now;
        let mut ready = Vec::new();
        for (&token, attempt) in &mut self.attempts {
            if attempt.due(is_awake).is_none_or(|due| now < due) {
                continue;
            }
            if attempt.phase == Phase::Uploading {
                ready.push(token);
            } else if attempt.becomes_ready() {
                self.has_news = true;
            } else if let Some(report) = attempt.end_phase(shared) {
                // A keeper writes down how a command has ended, for the next worker. A quick result is not worth a write.
                let has_no_worker = attempt.abandoned_at.take().is_some();
                let is_on_disk = has_no_worker
                    || report.is_salvage
                    || (is_awake && report.receipt.duration_ms >= 100);
                self.outbox
                    .insert(token, Unconfirmed { report, is_on_disk });
            }
        }
        self.attempts.retain(|token, _| !ready.contains(token));
        for (token, _) in self
            .repeated_uploads
            .extract_if(.., |_, until| is_awake && *until <= now)
        {
            shared.judge.files_are_stored(token);
            ready.push(token);
        }
        ready
    }
}

impl Host for Computer {
    type Event = Token;

    fn now(&self) -> Instant {
        self.shared().instant()
    }

    fn random(&mut self) -> f64 {
        self.shared().rng.random()
    }

    fn identity(&self) -> (HomeId, u64) {
        let home = HomeId([self.name.as_str().as_bytes()[0]; 8]);
        (home, self.starts.len() as u64)
    }

    fn machine(&self) -> Machine {
        self.machine.clone()
    }

    fn start(&mut self, Granted { grant, .. }: Granted) -> std::io::Result<()> {
        let attempt = Attempt::new(grant, self.name.clone(), self.lingers, &mut self.shared());
        self.attempts.insert(attempt.grant.token, attempt);
        Ok(())
    }

    fn tell(&mut self, token: Token, instruction: Instruction) {
        let shared = &mut *self.shared.borrow_mut();
        let Some(attempt) = self.attempts.get_mut(&token) else {
            return;
        };
        match instruction {
            Instruction::HandOver if attempt.can_be_taken_over() => attempt.lingers = true,
            Instruction::HandOver => attempt.begin_to_stop(Stop::HandBack, shared),
            Instruction::Stop(why) => {
                if why == Stop::ClaimLost && attempt.can_be_taken_over() {
                    shared
                        .judge
                        .work_is_thrown_away(token, &shared.disk.replayed);
                }
                if why == Stop::ClaimLost {
                    shared.judge.attempt_is_given_up(token);
                }
                attempt.begin_to_stop(why, shared);
            }
            Instruction::Renewed { left, .. } => {
                attempt.lapse = Some(shared.now + left.as_millis() as u64)
            }
            Instruction::Meet(_) => attempt.has_met = true,
            Instruction::Answer(..) | Instruction::CheckpointLost => {}
        }
    }

    fn handle_event(&mut self, token: Token) -> Option<Token> {
        Some(token)
    }

    fn report(&self, token: Token) -> (&Report, &BTreeMap<Hash, Vec<u8>>) {
        static NOTHING: BTreeMap<Hash, Vec<u8>> = BTreeMap::new();
        (&self.outbox[&token].report, &NOTHING)
    }

    fn upload_again(&mut self, token: Token) {
        let until = self.shared().draw_time(0..2_000);
        self.repeated_uploads.insert(token, until);
    }

    fn discard(&mut self, token: Token, is_recorded: bool) {
        let Shared { judge, disk, .. } = &mut *self.shared.borrow_mut();
        let report = self.outbox.remove(&token).unwrap().report;
        let has_unsaved_checkpoint = report
            .receipt
            .checkpoint
            .is_some_and(|it| !judge.has_saved(it));
        if !is_recorded && (report.receipt.outcome == Outcome::Succeeded || has_unsaved_checkpoint)
        {
            judge.work_is_thrown_away(token, &disk.replayed);
        }
        judge.receipt_is_discarded(&report, is_recorded);
    }

    fn hold(&self, token: Token) -> LeaseRenewal {
        match self.outbox.get(&token) {
            Some(unconfirmed) => LeaseRenewal::of_report(&unconfirmed.report),
            None => self.attempts[&token].renewal(self.shared().now),
        }
    }

    fn can_be_handed_over(&self, token: Token) -> bool {
        self.outbox.get(&token).is_some_and(|it| it.is_on_disk)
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
        for (token, unconfirmed) in &mut self.outbox {
            unconfirmed.is_on_disk |= !self.attempts.contains_key(token);
        }
    }

    fn bookmark(&self, _: PoolKey) -> Option<Bookmark> {
        self.bookmark
    }

    fn describe(&mut self, sync: &mut Sync) {
        if !self.shared().has(Sabotage::NoStartNumbers) {
            sync.starts.clone_from(&self.starts);
        }
    }

    fn observe_reply(&mut self, _: PoolKey, reply: &mut SyncReply, _: bool) {
        self.bookmark = reply.bookmark();
        self.lease_ms = Some(reply.lease_ms);
    }
}
