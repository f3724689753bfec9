//! The leases that a worker holds, each from its grant until the coordinator confirms its end.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use muster_proto::files::to_json;
use muster_proto::wire::{Confirmation, Grant, Hold, Shell, Stop, Sync, SyncReply};
use muster_proto::{Hash, Token, limits};
use tokio::time::Instant;

use super::{Event, Events};
use crate::Worker;
use crate::control::Control;
use crate::outbox::Finished;
use crate::secrets::Secrets;
use crate::slot::{self, Task};
use crate::transfer::Transfer;

/// A lease that was granted ahead and has not started by then is given back for another worker.
const AHEAD_FOR: Duration = Duration::from_secs(1);
/// How often the pool may find a receipt's files missing before they count as lost.
const UPLOAD_ROUNDS: u32 = 5;

struct Running {
    control: Arc<Control>,
    /// Its slot, and the slots that it counts for. Absent while only its files are uploaded again.
    slot: Option<(usize, u32)>,
    /// If it has locks: the request that was granted it. Each later one names it.
    locked_since: Option<std::time::Instant>,
}

pub struct Leases {
    worker: Arc<Worker>,
    events: Events,
    /// In the order of their grants.
    waiting: VecDeque<(Task, Instant)>,
    running: BTreeMap<Token, Running>,
    finished: BTreeMap<Token, Finished>,
    returned: BTreeSet<Token>,
    upload_rounds: HashMap<Token, u32>,
    slots: Vec<mpsc::Sender<Task>>,
    free_slots: Vec<usize>,
    /// Bulky files that are being uploaded, and those that could not be.
    supplying: BTreeSet<Hash>,
    lacks: Vec<Hash>,
    lacks_secrets: BTreeSet<String>,
}

impl Leases {
    /// Takes up the receipts that an earlier start of this worker could not deliver.
    pub fn recover(worker: Arc<Worker>, events: Events) -> io::Result<Leases> {
        let finished = Finished::recover(&worker)?.into_iter().map(|it| (it.report.token, it)).collect();
        Ok(Leases {
            worker,
            events,
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
            finished,
            returned: BTreeSet::new(),
            upload_rounds: HashMap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            supplying: BTreeSet::new(),
            lacks: Vec::new(),
            lacks_secrets: BTreeSet::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.finished.is_empty()
    }

    /// Whether a command of any attempt may still be running.
    pub fn is_running_any(&self) -> bool {
        self.running.values().any(|running| running.control.is_at_work())
    }

    /// Whether the slots have work for longer than a request takes.
    pub fn has_plenty_waiting(&self) -> bool {
        self.waiting.len() >= 2 * self.worker.config.slots as usize
    }

    pub fn next_return(&self) -> Option<Instant> {
        self.waiting.front().map(|(_, since)| *since + AHEAD_FOR)
    }

    pub fn start_what_fits(&mut self) -> io::Result<()> {
        let mut used: u32 =
            self.running.values().filter_map(|running| running.slot).map(|(_, cpus)| cpus).sum();
        while let Some((task, _)) =
            self.waiting.pop_front_if(|(task, _)| !task.grant.ahead || used < self.worker.config.slots)
        {
            let number = self.free_slots.pop().unwrap_or(self.slots.len());
            if number == self.slots.len() {
                self.slots.push(slot::start(self.worker.clone(), number, self.events.clone())?);
            }
            let cpus = task.grant.spec.ask.cpus;
            used += cpus;
            tracing::debug!(
                "starting {}/{}, attempt {}",
                task.grant.job,
                task.grant.unit,
                task.grant.attempt
            );
            self.running.insert(
                task.grant.token,
                Running {
                    control: task.control.clone(),
                    slot: Some((number, cpus)),
                    locked_since: (!task.grant.spec.locks.is_empty()).then_some(task.claimed),
                },
            );
            self.slots[number].send(task).map_err(|_| io::Error::other("a slot's thread has ended"))?;
        }
        Ok(())
    }

    /// Gives back the leases that have waited too long, and says whether there were any.
    pub fn return_stale(&mut self) -> bool {
        let before = self.returned.len();
        while let Some((task, _)) = self.waiting.pop_front_if(|(_, since)| since.elapsed() >= AHEAD_FOR) {
            self.returned.insert(task.grant.token);
        }
        self.returned.len() > before
    }

    pub fn finish(&mut self, finished: Finished) {
        let Some(running) = self.running.remove(&finished.report.token) else { return };
        self.free_slots.extend(running.slot.map(|(number, _)| number));
        match running.control.is_lost() {
            true => self.discard(finished, false),
            false => drop(self.finished.insert(finished.report.token, finished)),
        }
    }

    /// Returns how many attempts were running.
    pub fn stop_all(&mut self, reason: Stop) -> usize {
        self.returned.extend(self.waiting.drain(..).map(|(task, _)| task.grant.token));
        self.running.values().for_each(|running| running.control.stop(reason));
        self.running.len()
    }

    /// For when receipts will have to wait.
    pub fn save_all(&mut self) {
        for finished in self.finished.values_mut().filter(|finished| !finished.is_saved) {
            finished.save().ok();
        }
    }

    /// Names every lease in `sync`. Returns the attached bytes, and whether every receipt found room.
    pub fn describe(&mut self, sync: &mut Sync) -> (Vec<u8>, bool) {
        sync.holds.extend(self.waiting.iter().map(|(task, _)| Hold::new(task.grant.token)));
        sync.holds.extend(
            self.running
                .iter()
                .map(|(token, it)| Hold { vram: self.worker.gpus.live(*token), ..it.control.hold() }),
        );
        sync.returned.extend(&self.returned);
        sync.lacks = std::mem::take(&mut self.lacks);
        sync.lacks_secrets.clone_from(&self.lacks_secrets);
        let (mut bytes, mut size) = (Vec::new(), 0);
        for (token, Finished { report, parcel, .. }) in &self.finished {
            size +=
                to_json(report).len() + parcel.attached.values().map(|blob| blob.len() + 80).sum::<usize>();
            if size > limits::PART_BYTES && !sync.reports.is_empty() {
                sync.holds.push(Hold::new(*token));
                continue;
            }
            sync.reports.push(report.clone());
            for (hash, blob) in &parcel.attached {
                sync.attached.push((*hash, blob.len() as u64));
                bytes.extend_from_slice(blob);
            }
        }
        (bytes, sync.reports.len() == self.finished.len())
    }

    /// Takes in a reply. Returns whether there is something new to tell at once.
    pub fn accept(
        &mut self,
        reply: SyncReply,
        asked: Instant,
        returned: &[Token],
        takes_grants: bool,
    ) -> bool {
        self.returned.retain(|token| !returned.contains(token));
        // First, while the files of the receipts that this reply confirms are still pinned.
        self.tend_bulky(reply.wanted, reply.dropped);
        for (token, confirmation) in reply.confirmed {
            let Some(finished) = self.finished.remove(&token) else { continue };
            match confirmation {
                Confirmation::Missing(_) => self.upload_again(finished),
                confirmation => self.discard(finished, confirmation == Confirmation::Recorded),
            }
        }
        for (token, reason) in reply.stop {
            if let Some(running) = self.running.get(&token) {
                running.control.stop(reason);
            } else if let Some(at) = self.waiting.iter().position(|(task, _)| task.grant.token == token) {
                self.waiting.remove(at);
                self.returned.insert(token);
            }
        }
        for running in self.running.values().filter(|it| {
            it.locked_since.is_some_and(|since| since < asked.into_std()) && !it.control.is_lost()
        }) {
            running.control.renew(asked.elapsed(), reply.lease_ms, self.worker.config.grace);
        }
        for (token, number, response) in reply.answers {
            self.running.get(&token).into_iter().for_each(|it| it.control.answer(number, response.clone()));
        }
        // A grant may be an old one that is repeated, so a unit with locks starts only on a renewal.
        let needs_renewal = reply.grants.iter().any(|grant| !grant.spec.locks.is_empty());
        for grant in reply.grants {
            let token = grant.token;
            let is_waiting = self.returned.contains(&token)
                || self.waiting.iter().any(|(task, _)| task.grant.token == token);
            if !takes_grants {
                self.returned.insert(token);
            } else if !(is_waiting || self.running.contains_key(&token) || self.finished.contains_key(&token))
            {
                let shell =
                    reply.shells.iter().find(|(job, _)| *job == grant.job).map(|(_, shell)| shell.clone());
                self.take(grant, shell, asked);
            }
        }
        for running in reply.unsaved.iter().filter_map(|token| self.running.get(token)) {
            running.control.set_checkpoint(None);
        }
        needs_renewal || !self.returned.is_empty()
    }

    fn take(&mut self, grant: Grant, shell: Option<Arc<Shell>>, asked: Instant) {
        let secrets = Secrets::find(&grant.spec.secrets, &self.worker.config.secrets, shell.as_deref());
        // Another worker may have them. In a local pool the next job's shell may, so the attempt fails.
        if !secrets.lacking.is_empty() && !self.worker.is_local {
            tracing::warn!(
                "{}/{} names the secret {}, which is not set here",
                grant.job,
                grant.unit,
                secrets.lacking[0]
            );
            self.lacks_secrets.extend(secrets.lacking);
            self.returned.insert(grant.token);
            return;
        }
        let at = if grant.ahead {
            self.waiting.len()
        } else {
            self.waiting.partition_point(|(it, _)| !it.grant.ahead)
        };
        let task =
            Task { control: Control::new(grant.token), claimed: asked.into_std(), grant, shell, secrets };
        self.waiting.insert(at, (task, Instant::now()));
    }

    fn discard(
        &mut self,
        Finished { report, parcel, is_recovered, stopwatch, .. }: Finished,
        is_recorded: bool,
    ) {
        stopwatch.filter(|_| is_recorded).map(|mut stopwatch| stopwatch.lap("commit"));
        self.upload_rounds.remove(&report.token);
        let receipt = report.receipt;
        match is_recorded {
            true => tracing::debug!("{}/{} ended: {}", receipt.job, receipt.unit, receipt.ending()),
            false => tracing::warn!(
                "claim_lost: the lease of {}/{} was lost, so its attempt here does not count",
                receipt.job,
                receipt.unit
            ),
        }
        if parcel.is_on_disk() {
            let worker = self.worker.clone();
            tokio::task::spawn_blocking(move || {
                parcel.discard((is_recorded && !is_recovered).then_some(&worker.cache))
            });
        }
    }

    fn upload_again(&mut self, mut finished: Finished) {
        let token = finished.report.token;
        let rounds = self.upload_rounds.entry(token).or_default();
        *rounds += 1;
        if *rounds > UPLOAD_ROUNDS {
            finished.lose_files("the pool did not get its files");
        }
        let (worker, events, control) = (self.worker.clone(), self.events.clone(), Control::new(token));
        control.end_work();
        self.running.insert(token, Running { control: control.clone(), slot: None, locked_since: None });
        std::thread::spawn(move || {
            finished.upload(&Transfer { worker: &worker, gives_up: &|| control.is_lost() });
            events.send(Event::Finished(Box::new(finished)));
        });
    }

    fn tend_bulky(&mut self, mut wanted: Vec<Hash>, dropped: Vec<Hash>) {
        wanted.retain(|hash| self.supplying.insert(*hash));
        if wanted.is_empty() && dropped.is_empty() {
            return;
        }
        let (worker, events) = (self.worker.clone(), self.events.clone());
        // Renaming is quick, while removing a large file is not.
        let set_aside = |hash| {
            let (kept, aside) =
                (worker.home.bulky(hash), worker.home.folder.join(format!("slots/dropped-{hash}")));
            worker.cache.pins.unless_pinned(hash, || std::fs::rename(kept, &aside))?.ok().map(|()| aside)
        };
        let dropped: Vec<_> = dropped.into_iter().filter_map(set_aside).collect();
        std::thread::spawn(move || {
            dropped.into_iter().for_each(|path| drop(std::fs::remove_file(path)));
            for hash in wanted {
                let sent = Transfer { worker: &worker, gives_up: &|| false }
                    .upload(&[hash], |hash| worker.home.bulky(hash));
                events.send(Event::Supplied(hash, sent.is_ok()));
            }
        });
    }

    pub fn supplied(&mut self, hash: Hash, has_arrived: bool) {
        self.supplying.remove(&hash);
        self.lacks.extend((!has_arrived).then_some(hash));
    }
}
