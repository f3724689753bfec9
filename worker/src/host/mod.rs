//! The real implementation of [`Host`]. It gives attempts to slots, keeps their receipts until they
//! are confirmed, and reports on GPUs and bulky files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::Bookmark;
use muster_proto::machine::Machine;
use muster_proto::wire::{Grant, Hold, Report, Stop, Sync, SyncReply};
use muster_proto::{Hash, Token, text};

use crate::Worker;
use crate::attempt::secrets::Secrets;
use crate::attempt::{Inherited, remove_old_environments};
use crate::link::Transfer;
use crate::session::{Granted, Host, Instruction, Recovered};
use crate::slot::Control;
use crate::slot::{self, Task};
use crate::storage::outbox::Finished;

/// How often the pool may find a receipt's files missing before they count as lost.
const UPLOAD_ROUNDS: u32 = 5;
/// The bookmark, and the sign of contact, are written to disk this often at most.
const NOTE_EVERY: Duration = Duration::from_secs(2);
/// How long units wait for the next worker in a restart, unless `--linger` is longer.
const RESTART_LINGER: Duration = Duration::from_secs(300);

/// A message from a slot or a helper thread to the session.
pub enum Event {
    Finished(Box<Finished>),
    /// A running attempt has something to report.
    StatusChanged,
    /// An upload of a bulky file has ended, and whether it arrived.
    Supplied(Hash, bool),
}

/// The sending end of the session's channel of events, for threads that may block.
#[derive(Clone)]
pub struct Events(pub tokio::sync::mpsc::Sender<Event>);

impl Events {
    pub fn send(&self, event: Event) {
        // The session ends only with the process.
        self.0.blocking_send(event).ok();
    }
}

/// The [`Host`] that runs attempts in slots on this machine.
pub struct WorkerHost {
    worker: Arc<Worker>,
    events: Events,
    /// The attempts that have no receipt ready. Each has its slot's number, unless only its files
    /// are uploaded again.
    running: HashMap<Token, (Arc<Control>, Option<usize>)>,
    finished: HashMap<Token, Finished>,
    upload_rounds: HashMap<Token, u32>,
    slots: Vec<mpsc::Sender<Task>>,
    free_slots: Vec<usize>,
    /// Bulky files that are being uploaded, and those that could not be.
    supplying: BTreeSet<Hash>,
    lacks: Vec<Hash>,
    /// The newest bookmark from the coordinator. `bookmark_saved` is the last one sent to the disk.
    bookmark: Option<(PoolKey, Bookmark)>,
    bookmark_saved: Option<(PoolKey, Bookmark)>,
    noted: Instant,
}

impl WorkerHost {
    /// Takes up the receipts that an earlier start of this worker could not deliver, and the attempts that it left.
    pub fn recover(
        worker: Arc<Worker>,
        events: Events,
        mut inherited: Vec<Inherited>,
    ) -> io::Result<(WorkerHost, Recovered)> {
        let unfinished: Vec<Token> = inherited
            .iter()
            .map(|attempt| attempt.grant.token)
            .collect();
        let finished: HashMap<_, _> = Finished::recover(&worker, &unfinished)?
            .into_iter()
            .map(|it| (it.report.token, it))
            .collect();
        inherited.retain(|attempt| !finished.contains_key(&attempt.grant.token));
        let recovered = Recovered {
            finished: finished.keys().copied().collect(),
            running: inherited
                .iter()
                .map(|attempt| (attempt.grant.token, attempt.grant.spec.ask.cpus))
                .collect(),
        };
        let mut host = WorkerHost {
            worker,
            events,
            running: HashMap::new(),
            finished,
            upload_rounds: HashMap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            supplying: BTreeSet::new(),
            lacks: Vec::new(),
            bookmark: None,
            bookmark_saved: None,
            noted: Instant::now(),
        };
        inherited
            .into_iter()
            .try_for_each(|attempt| host.take_over(attempt))?;
        Ok((host, recovered))
    }

    fn take_over(&mut self, inherited: Inherited) -> io::Result<()> {
        while self.slots.len() <= inherited.slot {
            self.add_slot()?;
        }
        self.free_slots.retain(|number| *number != inherited.slot);
        let grant = inherited.grant.clone();
        tracing::info!(
            "taking over {}/{} from the last worker on this home",
            grant.job,
            grant.unit
        );
        self.assign(
            inherited.slot,
            Granted {
                grant,
                shell: None,
                claimed: Instant::now(),
            },
            Some(inherited),
        )
    }

    fn add_slot(&mut self) -> io::Result<()> {
        let number = self.slots.len();
        self.slots.push(slot::start(
            self.worker.clone(),
            number,
            self.events.clone(),
        )?);
        self.free_slots.push(number);
        Ok(())
    }

    fn assign(
        &mut self,
        number: usize,
        granted: Granted,
        inherited: Option<Inherited>,
    ) -> io::Result<()> {
        let Granted {
            grant,
            shell,
            claimed,
        } = granted;
        let secrets = Secrets::find(
            &grant.spec.secrets,
            &self.worker.config.secrets,
            shell.as_deref(),
        );
        let grace = grant
            .spec
            .grace_ms
            .map_or(self.worker.config.grace, Duration::from_millis);
        let control = Control::new(grant.token, grace);
        if let Some(inherited) = &inherited {
            // Before the first request, which decides whether an expired lease is reinstated.
            inherited.connect(&control, self.worker.config.linger);
        }
        self.running
            .insert(grant.token, (control.clone(), Some(number)));
        let sent = self.slots[number].send(Task {
            grant,
            claimed,
            shell,
            secrets,
            control,
            inherited,
        });
        sent.map_err(|_| io::Error::other("a slot's thread has ended"))
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.save_receipts();
        self.bookmark.map_or(Ok(()), |(pool, bookmark)| {
            self.worker.home.remember(pool, bookmark)
        })
    }

    fn note_contact(&mut self) {
        let is_new = std::mem::replace(&mut self.bookmark_saved, self.bookmark) != self.bookmark;
        let worker = self.worker.clone();
        let unsaved = self.bookmark.filter(|_| is_new);
        self.noted = Instant::now();
        tokio::task::spawn_blocking(move || {
            unsaved.map_or(Ok(()), |(pool, bookmark)| {
                worker.home.remember(pool, bookmark)
            })?;
            worker.home.note_contact()
        });
    }

    fn log_joined(&self) {
        let machine = self.worker.machine();
        let cards = machine
            .gpus
            .iter()
            .map(|gpu| format!("{} ({})", gpu.name, text::mib(gpu.memory_mib)));
        let gpus = machine
            .no_gpus
            .as_ref()
            .map_or_else(|| text::some_of(cards, 8), |why| format!("no GPU ({why})"));
        let slots = text::count(machine.slots, "slot");
        tracing::info!(
            "joined as {}, with {slots} and {gpus}",
            self.worker.config.name
        );
    }

    /// Hands back the silent attempts on dead GPUs. A program on a dead GPU can block for good
    /// without failing.
    fn hand_back_stranded(&self) {
        for (token, timeout) in self.worker.gpus.stranded() {
            let Some((control, _)) = self.running.get(&token) else {
                continue;
            };
            if control.stopped().is_none() && control.hold().silent_s >= timeout.as_secs() {
                tracing::warn!(
                    "a unit is handed back, because its GPU does not answer and it prints nothing"
                );
                control.stop(Stop::HandBack);
            }
        }
    }

    fn upload_and_drop_bulky(&mut self, mut wanted: Vec<Hash>, dropped: Vec<Hash>) {
        wanted.retain(|hash| self.supplying.insert(*hash));
        if wanted.is_empty() && dropped.is_empty() {
            return;
        }
        let worker = self.worker.clone();
        let events = self.events.clone();
        // Renaming is quick, while removing a large file is not.
        let set_aside = |hash| {
            let kept = worker.home.bulky(hash);
            let aside = worker.home.folder.join(format!("slots/dropped-{hash}"));
            worker
                .cache
                .pins
                .unless_pinned(hash, || std::fs::rename(kept, &aside))?
                .ok()
                .map(|()| aside)
        };
        let dropped: Vec<_> = dropped.into_iter().filter_map(set_aside).collect();
        std::thread::spawn(move || {
            dropped
                .into_iter()
                .for_each(|path| drop(std::fs::remove_file(path)));
            for hash in wanted {
                let sent = Transfer {
                    worker: &worker,
                    gives_up: &|| false,
                }
                .upload(&[hash], |hash| worker.home.bulky(hash));
                events.send(Event::Supplied(hash, sent.is_ok()));
            }
        });
    }
}

impl Host for WorkerHost {
    type Event = Event;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn random(&mut self) -> f64 {
        f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX)
    }

    fn identity(&self) -> (HomeId, u64) {
        (
            self.worker.home.identity.id,
            self.worker.home.identity.incarnation,
        )
    }

    fn machine(&self) -> Machine {
        self.worker.machine()
    }

    fn machine_revision(&self) -> u64 {
        self.worker.gpus.revision()
    }

    fn start(&mut self, granted: Granted) -> io::Result<()> {
        if self.free_slots.is_empty() {
            self.add_slot()?;
        }
        let number = self.free_slots.pop().unwrap_or_default();
        let grant = &granted.grant;
        tracing::debug!(job = %grant.job, unit = grant.unit, attempt = grant.attempt, "starting");
        self.assign(number, granted, None)
    }

    fn tell(&mut self, token: Token, instruction: Instruction) {
        let control = &self.running[&token].0;
        match instruction {
            Instruction::Stop(reason) => control.stop(reason),
            Instruction::Renewed { left, lease_ms } => control.renew(left, lease_ms),
            Instruction::Answer(number, response) => control.answer(number, response),
            Instruction::HandOver => {
                control.prepare_handover(RESTART_LINGER.max(self.worker.config.linger))
            }
            Instruction::CheckpointLost => control.set_checkpoint(None),
        }
    }

    fn handle_event(&mut self, event: Event) -> Option<Token> {
        match event {
            Event::Finished(finished) => {
                let token = finished.report.token;
                self.free_slots.extend(self.running.remove(&token)?.1);
                self.finished.insert(token, *finished);
                return Some(token);
            }
            Event::Supplied(hash, has_arrived) => {
                self.supplying.remove(&hash);
                self.lacks.extend((!has_arrived).then_some(hash));
            }
            Event::StatusChanged => {}
        }
        None
    }

    fn report(&self, token: Token) -> (&Report, &BTreeMap<Hash, Vec<u8>>) {
        (
            &self.finished[&token].report,
            &self.finished[&token].blobs.attached,
        )
    }

    fn upload_again(&mut self, token: Token) {
        let Some(mut finished) = self.finished.remove(&token) else {
            return;
        };
        let rounds = self.upload_rounds.entry(token).or_default();
        *rounds += 1;
        if *rounds > UPLOAD_ROUNDS {
            finished.lose_files("the pool did not get its files");
        }
        let worker = self.worker.clone();
        let events = self.events.clone();
        let control = Control::new(token, Duration::ZERO);
        control.end_work(&finished.report, finished.is_saved);
        self.running.insert(token, (control.clone(), None));
        std::thread::spawn(move || {
            finished.upload(&worker, &control);
            events.send(Event::Finished(Box::new(finished)));
        });
    }

    fn discard(&mut self, token: Token, is_recorded: bool) {
        let Some(Finished {
            report,
            mut blobs,
            is_recovered,
            stopwatch,
            ..
        }) = self.finished.remove(&token)
        else {
            return;
        };
        stopwatch
            .filter(|_| is_recorded)
            .map(|mut stopwatch| stopwatch.lap("commit"));
        self.upload_rounds.remove(&token);
        let job = report.receipt.job;
        let unit = &report.receipt.unit;
        match is_recorded {
            true => tracing::debug!(%job, unit, "ended: {}", report.receipt.ending()),
            false => {
                tracing::warn!(%job, unit, "claim_lost: its lease was lost, so its attempt here does not count")
            }
        }
        if blobs.is_on_disk() {
            let worker = self.worker.clone();
            tokio::task::spawn_blocking(move || {
                if !is_recorded {
                    blobs.withdraw_bulky(&worker);
                }
                blobs.discard((is_recorded && !is_recovered).then_some(&worker.cache))
            });
        }
    }

    fn hold(&self, token: Token) -> Hold {
        Hold {
            vram: self.worker.gpus.live(token),
            ..self.running[&token].0.hold()
        }
    }

    fn is_at_work(&self, token: Token) -> bool {
        self.running[&token].0.is_at_work()
    }

    fn can_be_handed_over(&self, token: Token) -> bool {
        self.running[&token].0.can_be_handed_over()
    }

    /// Returns the secrets that are not set here, so that the unit goes to another worker. A local
    /// pool has no other worker, so there this returns none, and an attempt that lacks a secret
    /// fails.
    fn lacking_secrets(&self, grant: &Grant) -> Vec<String> {
        let find = || Secrets::find(&grant.spec.secrets, &BTreeSet::new(), None).lacking;
        if self.worker.is_local {
            Vec::new()
        } else {
            find()
        }
    }

    fn save_receipts(&mut self) {
        self.finished
            .values_mut()
            .filter(|it| !it.is_saved)
            .for_each(|it| _ = it.save());
    }

    fn bookmark(&self, pool: PoolKey) -> Option<Bookmark> {
        self.worker.home.bookmark(pool)
    }

    fn describe(&mut self, sync: &mut Sync) {
        self.hand_back_stranded();
        self.worker.gpus.describe(sync);
        let starts = &self.worker.home.identity.starts;
        sync.starts = starts
            .iter()
            .take(if sync.machine.is_some() {
                starts.len()
            } else {
                1
            })
            .copied()
            .collect();
        sync.lacks = std::mem::take(&mut self.lacks);
    }

    /// Notes the bookmark, and uploads or removes what the reply asks for. The bulky files of the
    /// receipts that this reply confirms are still pinned at this point.
    fn observe_reply(&mut self, pool: PoolKey, reply: &mut SyncReply, is_first: bool) {
        if is_first {
            self.log_joined();
        }
        self.bookmark = reply.bookmark().map(|bookmark| (pool, bookmark));
        if is_first || self.noted.elapsed() > NOTE_EVERY {
            self.note_contact();
        }
        if reply.collects_garbage {
            let worker = self.worker.clone();
            std::thread::spawn(move || {
                if let Err(error) = remove_old_environments(&worker) {
                    tracing::warn!("cannot remove old environments: {error}");
                }
            });
        }
        self.upload_and_drop_bulky(
            std::mem::take(&mut reply.wanted),
            std::mem::take(&mut reply.dropped),
        );
    }
}
