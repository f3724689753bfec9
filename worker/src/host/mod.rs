//! The real implementation of [`Host`]. It gives attempts to slots, keeps their receipts until they
//! are confirmed, and reports on GPUs and bulky files.

mod bulky;
mod contact;
mod disk;
mod events;
mod slots;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::ids::{HomeId, PoolKey, SealingKey};
use muster_proto::ledger::Bookmark;
use muster_proto::machine::Machine;
use muster_proto::wire::{Grant, LeaseRenewal, Report, Stop, Sync, SyncReply};
use muster_proto::{Hash, Token, text};

pub use contact::report_wrong_keys;
pub use events::{Event, Events};

use crate::Worker;
use crate::attempt::secrets::Secrets;
use crate::attempt::{InheritedAttempt, gpu_record, remove_old_environments};
use crate::session::{Granted, Host, Instruction, Recovered};
use crate::slot::{Control, Task};
use crate::storage::outbox::FinishedAttempt;
use bulky::BulkyFiles;
use contact::LastContact;
use disk::DiskWatch;
use slots::Slots;

/// How often the pool may find a receipt's files missing before they count as lost.
const UPLOAD_ROUNDS: u32 = 5;
/// How long units wait for the next worker in a restart, unless `--linger` is longer.
const RESTART_LINGER: Duration = Duration::from_secs(300);

/// An attempt that has no receipt ready.
struct RunningAttempt {
    control: Arc<Control>,
    /// The number of its slot. Absent while its files are only being uploaded again.
    slot: Option<usize>,
}

/// The [`Host`] that runs attempts in slots on this machine.
pub struct WorkerHost {
    worker: Arc<Worker>,
    events: Events,
    running: HashMap<Token, RunningAttempt>,
    finished: HashMap<Token, FinishedAttempt>,
    /// How often the files of each receipt have been uploaded again.
    upload_rounds: HashMap<Token, u32>,
    slots: Slots,
    bulky: BulkyFiles,
    disk: DiskWatch,
    last_contact: LastContact,
    /// The public half of the home's key.
    sealing_key: Option<SealingKey>,
}

impl WorkerHost {
    /// Creates the host, with the receipts that an earlier worker on this home could not deliver,
    /// and the attempts that it left.
    pub fn recover(
        worker: Arc<Worker>,
        events: Events,
        inherited: Vec<InheritedAttempt>,
    ) -> io::Result<(WorkerHost, Recovered)> {
        let mut host = WorkerHost {
            running: HashMap::new(),
            finished: HashMap::new(),
            upload_rounds: HashMap::new(),
            slots: Slots::new(worker.clone(), events.clone()),
            bulky: BulkyFiles::new(worker.clone(), events.clone()),
            disk: DiskWatch::start(&worker, events.clone()),
            last_contact: LastContact::new(worker.clone()),
            sealing_key: worker.home.identity.key.as_ref().map(|key| key.public()),
            worker,
            events,
        };
        let mut recovered = Recovered {
            lease_ms: host.worker.home.lease_ms(),
            ..Recovered::default()
        };
        let unfinished: Vec<Token> = inherited
            .iter()
            .map(|attempt| attempt.grant.token)
            .collect();
        for finished in FinishedAttempt::recover(&host.worker, &unfinished)? {
            recovered.finished.insert(finished.report.token);
            host.finished.insert(finished.report.token, finished);
        }
        for attempt in inherited {
            let grant = &attempt.grant;
            if !host.finished.contains_key(&grant.token) {
                recovered.running.insert(grant.token, grant.spec.ask.cpus);
                host.take_over(attempt)?;
            }
        }
        Ok((host, recovered))
    }

    fn take_over(&mut self, inherited: InheritedAttempt) -> io::Result<()> {
        self.slots.reserve(inherited.slot)?;
        let grant = inherited.grant.clone();
        tracing::info!(
            "taking over {}/{} from the last worker on this home",
            grant.job,
            grant.unit
        );
        let granted = Granted {
            grant,
            shell: None,
            claimed: Instant::now(),
        };
        self.assign(inherited.slot, granted, Some(inherited))
    }

    /// Gives an attempt to a reserved slot.
    fn assign(
        &mut self,
        slot: usize,
        granted: Granted,
        inherited: Option<InheritedAttempt>,
    ) -> io::Result<()> {
        let Granted {
            grant,
            shell,
            claimed,
        } = granted;
        let config = &self.worker.config;
        let key = self.worker.home.identity.key.as_ref();
        let secrets = Secrets::of_grant(&grant, key, &config.secrets, shell.as_deref());
        let grace = grant
            .spec
            .grace_ms
            .map_or(config.grace, Duration::from_millis);
        let control = Control::new(grant.token, grace);
        if grant.node.is_some() {
            control.update_node(|news| *news = Default::default());
        }
        if let Some(inherited) = &inherited {
            // Before the first request, which decides whether an expired lease is reinstated.
            inherited.connect(&control, config.linger);
        }
        let running = RunningAttempt {
            control: control.clone(),
            slot: Some(slot),
        };
        self.running.insert(grant.token, running);
        let task = Task {
            grant,
            claimed,
            shell,
            secrets,
            control,
            inherited,
        };
        self.slots.send(slot, task)
    }

    /// Writes to disk what the next worker on this home needs. Call it when the session has ended.
    pub fn close(&mut self) -> io::Result<()> {
        self.save_receipts();
        for (&token, running) in &self.running {
            if let Some(number) = running.slot {
                let measured = self.worker.gpus.measured(token);
                gpu_record::save(&self.worker.home.slot(number), &measured);
            }
        }
        self.last_contact.flush()
    }

    fn control(&self, token: Token) -> &Control {
        &self.running[&token].control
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
    fn hand_back_from_dead_cards(&self) {
        for (token, timeout) in self.worker.gpus.attempts_on_dead_cards() {
            let Some(RunningAttempt { control, .. }) = self.running.get(&token) else {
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
        let slot = self.slots.reserve_any()?;
        let grant = &granted.grant;
        tracing::debug!(job = %grant.job, unit = grant.unit, attempt = grant.attempt, "starting");
        self.assign(slot, granted, None)
    }

    fn tell(&mut self, token: Token, instruction: Instruction) {
        let control = self.control(token);
        match instruction {
            Instruction::Stop(reason) => control.stop(reason),
            Instruction::Renewed { left, lease_ms } => control.renew(left, lease_ms),
            Instruction::Answer(number, response) => control.answer(number, response),
            Instruction::HandOver => {
                control.prepare_handover(RESTART_LINGER.max(self.worker.config.linger))
            }
            Instruction::Meet(meeting) => control.set_meeting(meeting),
            Instruction::CheckpointLost => control.set_checkpoint(None),
        }
    }

    fn handle_event(&mut self, event: Event) -> Option<Token> {
        match event {
            Event::Finished(finished) => {
                let token = finished.report.token;
                if let Some(slot) = self.running.remove(&token)?.slot {
                    self.slots.release(slot);
                }
                self.finished.insert(token, *finished);
                return Some(token);
            }
            Event::BulkyUploadEnded { hash, has_arrived } => {
                self.bulky.end_upload(hash, has_arrived)
            }
            Event::StatusChanged => {}
        }
        None
    }

    fn report(&self, token: Token) -> (&Report, &BTreeMap<Hash, Vec<u8>>) {
        let finished = &self.finished[&token];
        (&finished.report, &finished.blobs.attached)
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
        control.begin_upload(&finished.report, finished.is_saved);
        let running = RunningAttempt {
            control: control.clone(),
            slot: None,
        };
        self.running.insert(token, running);
        std::thread::spawn(move || {
            finished.upload(&worker, &control);
            events.send(Event::Finished(Box::new(finished)));
        });
    }

    fn discard(&mut self, token: Token, is_recorded: bool) {
        let Some(mut finished) = self.finished.remove(&token) else {
            return;
        };
        self.upload_rounds.remove(&token);
        let receipt = &finished.report.receipt;
        let job = receipt.job;
        let unit = &receipt.unit;
        if is_recorded {
            if let Some(stopwatch) = &mut finished.stopwatch {
                stopwatch.lap("commit");
            }
            tracing::debug!(%job, unit, "ended: {}", receipt.ending());
        } else {
            tracing::warn!(%job, unit, "claim_lost: its lease was lost, so its attempt here does not count");
        }
        if finished.blobs.is_on_disk() {
            let worker = self.worker.clone();
            tokio::task::spawn_blocking(move || finished.remove_files(&worker, is_recorded));
        }
    }

    fn hold(&self, token: Token) -> LeaseRenewal {
        LeaseRenewal {
            vram: self.worker.gpus.live(token),
            gpu_use: self.worker.gpus.live_use(token),
            ..self.control(token).hold()
        }
    }

    fn is_at_work(&self, token: Token) -> bool {
        self.control(token).is_at_work()
    }

    fn can_be_handed_over(&self, token: Token) -> bool {
        self.control(token).can_be_handed_over()
    }

    /// Returns the secrets that are not set here, so that the unit goes to another worker. A local
    /// pool has no other worker, so there this returns none, and an attempt that lacks a secret
    /// fails.
    fn lacking_secrets(&self, grant: &Grant) -> Vec<String> {
        if self.worker.is_local {
            return Vec::new();
        }
        let mut lacking = Secrets::find(
            &grant.spec.secrets,
            &BTreeSet::new(),
            None,
            Default::default(),
        )
        .lacking;
        if let Some(personal) = &grant.secrets {
            lacking.retain(|name| !personal.names.contains(name));
        }
        lacking
    }

    fn save_receipts(&mut self) {
        for finished in self.finished.values_mut() {
            if !finished.is_saved {
                // A receipt that cannot be saved is still delivered from memory.
                finished.save().ok();
            }
        }
    }

    fn bookmark(&self, pool: PoolKey) -> Option<Bookmark> {
        self.worker.home.bookmark(pool)
    }

    fn describe(&mut self, sync: &mut Sync) {
        self.hand_back_from_dead_cards();
        self.worker.gpus.describe(sync);
        let starts = &self.worker.home.identity.starts;
        // The earlier starts matter only when the worker joins, which is when it describes its machine.
        let wanted = if sync.machine.is_some() {
            starts.len()
        } else {
            1
        };
        sync.starts = starts.iter().take(wanted).copied().collect();
        sync.key = self.sealing_key;
        sync.lacks = self.bulky.take_failed();
        sync.data_sets = self.worker.data_copies.held();
        self.disk.describe(sync);
    }

    /// Notes the bookmark, and uploads or removes what the reply asks for. The bulky files of the
    /// receipts that this reply confirms are still pinned at this point.
    fn observe_reply(&mut self, pool: PoolKey, reply: &mut SyncReply, is_first: bool) {
        if is_first {
            self.log_joined();
            let worker = self.worker.clone();
            let lease_ms = reply.lease_ms;
            if worker.home.lease_ms() != Some(lease_ms) {
                tokio::task::spawn_blocking(move || worker.home.save_lease_ms(lease_ms));
            }
        }
        self.last_contact.record(pool, reply.bookmark(), is_first);
        if reply.has_calls {
            self.worker.call_targets.note_waiting_calls();
        }
        self.disk.ask(reply.measure_home);
        if reply.collects_garbage {
            let worker = self.worker.clone();
            std::thread::spawn(move || {
                if let Err(error) = worker.data_copies.remove_old(None) {
                    tracing::warn!("cannot remove old copies of data sets: {error}");
                }
                if let Err(error) = remove_old_environments(&worker) {
                    tracing::warn!("cannot remove old environments: {error}");
                }
            });
        }
        self.bulky.upload_and_drop(
            std::mem::take(&mut reply.wanted),
            std::mem::take(&mut reply.dropped),
        );
    }
}
