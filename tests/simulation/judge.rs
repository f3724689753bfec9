//! Checks the promises of docs/architecture.md. It knows what really runs, and what has reached the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_engine::campaign::CampaignVerifier;
use muster_engine::queue::State;
use muster_proto::api::UnitState;
use muster_proto::ledger::{Entry, Event, Lease, Verdict};
use muster_proto::plan::{Block, When};
use muster_proto::receipt::Outcome;
use muster_proto::wire::Grant;
use muster_proto::{JobId, Token, WorkerName};

use crate::Tally;
use crate::world::LEASE;

type Unit = (JobId, String);

#[derive(Default)]
pub struct Judge {
    /// What replaying the disk gives.
    pub state: State,
    pub tally: Tally,
    recheck: CampaignVerifier,
    blocks: BTreeMap<Unit, Arc<Block>>,
    leases: BTreeMap<Unit, Lease>,
    done: BTreeSet<Unit>,
    recorded: BTreeSet<Token>,
    /// A receipt's `cpu_ms` is the place here of the lease under which it was made.
    attempts: Vec<Token>,
    running: BTreeMap<Token, (WorkerName, Grant)>,
    /// When the coordinator last renewed each lease, and until when each worker has had a fault of its own.
    renewed: BTreeMap<Token, u64>,
    troubled: BTreeMap<WorkerName, u64>,
    /// Leases whose worker has restarted in place.
    pub handed_over: BTreeSet<Token>,
    /// Leases whose worker has died.
    orphans: BTreeSet<Token>,
    /// By unit: the lease that has expired, while the unit has not been given to another, nor cancelled or retried.
    untaken: BTreeMap<Unit, Token>,
    /// The last lease that the coordinator has ended in favour of another, and that other must follow at once.
    displaced: Option<Unit>,
    /// Receipts of which no file can be trusted to be stored.
    pub incomplete: BTreeSet<Token>,
}

impl Judge {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn trouble(&mut self, worker: &WorkerName, until: u64) {
        let known = self.troubled.entry(worker.clone()).or_default();
        *known = until.max(*known);
    }

    pub fn worker_dies(&mut self, worker: &WorkerName, taken_up: &[Token]) {
        let own = self
            .leases
            .values()
            .filter(|lease| lease.worker == *worker)
            .map(|lease| lease.token);
        self.orphans
            .extend(own.filter(|token| !taken_up.contains(token)));
    }

    pub fn is_orphaned(&mut self, token: Token) {
        self.orphans.insert(token);
    }

    /// A worker is told to give up an attempt that runs, or a result.
    pub fn throws_away(&mut self, token: Token) {
        let untaken = self.untaken.iter().find(|(_, expired)| **expired == token);
        // A unit whose inputs are being made again must run again.
        let untaken = untaken.filter(|(unit, _)| self.unmet_need(unit).is_none());
        assert!(
            untaken.is_none(),
            "promise 9: {untaken:?} was thrown away, and nobody else has taken its unit"
        );
    }

    pub fn renew(&mut self, token: Token, now: u64) {
        self.renewed.insert(token, now);
    }

    pub fn attempt(&mut self, token: Token) -> u64 {
        assert!(
            !self.attempts.contains(&token),
            "promise 2: two attempts were made under one lease"
        );
        self.attempts.push(token);
        self.attempts.len() as u64 - 1
    }

    pub fn command_starts(&mut self, worker: &WorkerName, grant: &Grant) {
        for (place, other) in self.running.values() {
            let names = || {
                format!(
                    "{}/{} started beside {}/{}",
                    grant.job, grant.unit, other.job, other.unit
                )
            };
            assert!(
                grant.spec.locks.is_disjoint(&other.spec.locks),
                "promise 4: {}, with its lock",
                names()
            );
            let shares_a_card =
                place == worker && grant.gpus.iter().any(|gpu| other.gpus.contains(gpu));
            assert!(!shares_a_card, "promise 4: {}, on its GPU", names());
        }
        self.running
            .insert(grant.token, (worker.clone(), grant.clone()));
        self.count("command");
    }

    pub fn command_ends(&mut self, token: Token) {
        self.running.remove(&token);
    }

    /// A worker lets go of a receipt.
    pub fn discards(&mut self, token: Token, is_recorded: bool) {
        assert_eq!(
            is_recorded,
            self.recorded.contains(&token),
            "promise 1: a worker was told wrongly of its receipt"
        );
        assert!(
            self.leases.values().all(|lease| lease.token != token),
            "promise 1: a good receipt was thrown away"
        );
        self.count(if is_recorded {
            "receipt confirmed"
        } else {
            "receipt refused"
        });
    }

    fn has_locks(&self, (job, unit): &Unit) -> bool {
        let block = unit.split('.').next().unwrap();
        !self.blocks[&(*job, block.to_owned())].spec.locks.is_empty()
    }

    /// A unit that `unit` needs, and that has not come far enough.
    fn unmet_need(&self, (id, unit): &Unit) -> Option<String> {
        let (name, cell) = unit.split_once('.').unwrap_or((unit, ""));
        let block = &self.blocks[&(*id, name.to_owned())];
        let job = &self.state.jobs[id];
        for need in block
            .needs
            .iter()
            .cloned()
            .chain(block.each.iter().map(|led| format!("{led}.{cell}")))
        {
            for index in job.select(&need).unwrap() {
                let is_over = matches!(
                    job.unit_state(index),
                    UnitState::Failed | UnitState::Cancelled
                );
                let is_met = self.done.contains(&(*id, job.unit_name(index)))
                    || (is_over && block.when == When::Finished);
                if !is_met {
                    return Some(need);
                }
            }
        }
        None
    }

    /// The event is durable, and its plan is loaded.
    pub fn event(&mut self, mut entry: Entry, now: u64) {
        if let Some((job, plan)) = entry.event.job().zip(entry.event.plan_mut()) {
            let blocks = plan.body.iter().flat_map(|plan| &plan.units);
            self.blocks
                .extend(blocks.map(|block| ((job, block.id.clone()), Arc::new(block.clone()))));
        }
        if let Some(displaced) = self.displaced.take() {
            let is_replaced = matches!(&entry.event, Event::Leased { job, unit, lease } if lease.reinstated && (*job, unit) == (displaced.0, &displaced.1));
            assert!(
                is_replaced,
                "promise 3: {displaced:?} lost its lease to nobody"
            );
        }
        match &entry.event {
            Event::Cancelled { job, .. } | Event::Retried { job, .. } => {
                self.untaken.retain(|unit, _| unit.0 != *job)
            }
            Event::Leased { job, unit, lease } => {
                let unit = (*job, unit.clone());
                self.untaken.remove(&unit);
                if lease.reinstated {
                    assert!(
                        !self.has_locks(&unit),
                        "promise 4: {unit:?} has locks, and was reinstated"
                    );
                    self.count("lease reinstated");
                }
                assert!(
                    !self.done.contains(&unit),
                    "promise 5: {unit:?} was leased after it was done"
                );
                assert_eq!(
                    self.unmet_need(&unit),
                    None,
                    "promise 5: {unit:?} was leased too early"
                );
                self.renew(lease.token, now);
                assert!(
                    self.leases.insert(unit, lease.clone()).is_none(),
                    "promise 2: a unit has two leases"
                );
            }
            Event::Receipt {
                verdict, receipt, ..
            } => {
                let unit = (receipt.job, receipt.unit.clone());
                let token = self.attempts[receipt.cpu_ms as usize];
                let lease = self.leases.remove(&unit).map(|lease| lease.token);
                assert!(
                    lease == Some(token),
                    "promise 2: a receipt from a lost lease has counted, for {unit:?}"
                );
                assert!(
                    !self.running.contains_key(&token),
                    "promise 4: an attempt has ended, and its command has not"
                );
                assert!(
                    !self.incomplete.contains(&token),
                    "promise 6: a receipt has counted without its files"
                );
                self.recorded.insert(token);
                if *verdict == Verdict::Done {
                    assert!(
                        receipt.outcome == Outcome::Succeeded && self.done.insert(unit),
                        "promise 2: done twice"
                    );
                }
            }
            Event::LeaseExpired {
                job, unit, reason, ..
            } if reason.contains("was further on") => {
                self.displaced = self
                    .leases
                    .remove_entry(&(*job, unit.clone()))
                    .map(|(unit, _)| unit);
                self.count("attempt displaced");
            }
            Event::LeaseExpired {
                job,
                unit,
                worker,
                verdict,
                reason,
                ..
            } => {
                let key = (*job, unit.clone());
                let lease = self.leases.remove(&key).unwrap();
                // After a reinstatement, the unit may have the checkpoint of another attempt that was further on.
                if *verdict == Verdict::Again && !self.has_locks(&key) && !lease.reinstated {
                    self.untaken.insert(key, lease.token);
                }
                // A request that its fault has delayed may be what renewed it last.
                let is_excused = self
                    .troubled
                    .get(worker)
                    .is_some_and(|until| until + LEASE >= self.renewed[&lease.token]);
                // The request that reinstated a lease may be a late one of a worker that has died since.
                let is_excused = is_excused || lease.reinstated;
                // A new worker does not know how short leases are, and may wait too long for its first answer.
                let is_excused = is_excused
                    || (self.handed_over.contains(&lease.token)
                        && reason.contains("stopped answering"));
                // A request of a worker that has died since can be granted a lease of which nobody hears.
                let is_running =
                    self.attempts.contains(&lease.token) && !self.orphans.contains(&lease.token);
                assert!(
                    is_excused || !is_running,
                    "promise 3: {job}/{unit} lost its lease, and {worker} had no fault of its own"
                );
                self.count("lease expired");
            }
            Event::LeaseReturned { job, unit } => {
                let lease = self.leases.remove(&(*job, unit.clone())).unwrap();
                assert!(
                    !self.attempts.contains(&lease.token),
                    "promise 3: {job}/{unit} was taken back after it began"
                );
            }
            _ => {}
        }
        self.state.apply(entry.at, &entry.event).unwrap();
        self.recheck
            .take(entry)
            .unwrap_or_else(|fault| panic!("promise 8: {fault}"));
    }

    pub fn finish(&self) {
        assert!(
            self.running.is_empty() && self.leases.is_empty(),
            "promise 4: something is left running"
        );
        for (id, unit) in &self.done {
            let job = &self.state.jobs[id];
            assert!(
                job.unit_state(job.find(unit).unwrap()) == UnitState::Done,
                "promise 5: {id}/{unit} was undone"
            );
        }
    }
}
