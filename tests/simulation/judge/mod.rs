//! Checks the promises of docs/architecture.md. It is told what really happens on each machine, which is
//! checked here, and it sees each event that reaches the disk, which `events.rs` checks.

mod events;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_engine::campaign::CampaignVerifier;
use muster_engine::queue::State;
use muster_proto::api::UnitState;
use muster_proto::ledger::Lease;
use muster_proto::nodes::NodeEnd;
use muster_proto::plan::{Block, When};
use muster_proto::wire::{Grant, Report};
use muster_proto::{Hash, JobId, Token, WorkerName};

/// How often each kind of thing has happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// A job, and the name of a unit or a matrix in it.
type Unit = (JobId, String);

#[derive(Default)]
pub struct Judge {
    tally: Tally,
    campaigns: CampaignVerifier,
    /// How many plans users have submitted.
    submissions: u64,

    // What the ledger says.
    blocks: BTreeMap<Unit, Arc<Block>>,
    leases: BTreeMap<Unit, Lease>,
    done: BTreeSet<Unit>,
    /// The leases that have ended with a receipt.
    recorded: BTreeSet<Token>,
    /// The checkpoints that the pool has taken.
    saved_checkpoints: BTreeSet<Hash>,
    /// The lease of each unit that has expired, while the unit has not been given to another, nor cancelled or retried.
    untaken: BTreeMap<Unit, Token>,
    /// The unit whose lease the last event has ended in favour of another. That other must follow at once.
    displaced: Option<Unit>,

    /// How the nodes of attempts have ended.
    node_ends: BTreeMap<Token, NodeEnd>,
    /// The nodes that the ledger has called ready to start.
    ready_nodes: BTreeSet<Token>,

    // What really happens.
    /// The leases whose commands were stopped before their ends.
    cut_short: BTreeSet<Token>,
    /// The lease of each attempt. A receipt's `cpu_ms` is its place here.
    attempts: Vec<Token>,
    running: BTreeMap<Token, (WorkerName, Grant)>,
    /// The leases whose workers no longer want them.
    given_up: BTreeSet<Token>,
    /// The checkpoints that new workers have found on their disks.
    found_checkpoints: BTreeMap<Token, Hash>,
    /// The leases whose receipts name a file that the pool lacks.
    lacking_files: BTreeSet<Token>,
    /// When the coordinator last renewed each lease.
    renewed_at: BTreeMap<Token, u64>,
    /// Until when each worker has had a fault of its own.
    faulty_until: BTreeMap<WorkerName, u64>,
}

impl Judge {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn job_is_submitted(&mut self) {
        self.submissions += 1;
    }

    pub fn worker_has_fault(&mut self, worker: &WorkerName, until: u64) {
        let known = self.faulty_until.entry(worker.clone()).or_default();
        *known = until.max(*known);
    }

    pub fn leases_renewed(&mut self, tokens: &[Token], now: u64) {
        self.renewed_at
            .extend(tokens.iter().map(|&token| (token, now)));
    }

    /// Returns the number of the attempt.
    pub fn attempt_begins(&mut self, token: Token) -> u64 {
        assert!(
            !self.attempts.contains(&token),
            "promise 2: two attempts were made under one lease"
        );
        self.attempts.push(token);
        self.attempts.len() as u64 - 1
    }

    pub fn attempt_is_given_up(&mut self, token: Token) {
        self.given_up.insert(token);
    }

    pub fn command_starts(&mut self, worker: &WorkerName, grant: &Grant) {
        self.check_node_may_start(grant);
        for (other_worker, other) in self.running.values() {
            let is_of_same_attempt = grant.node.is_some()
                && (grant.job, &grant.unit, grant.attempt)
                    == (other.job, &other.unit, other.attempt);
            let both = || {
                format!(
                    "{}/{} started beside {}/{}",
                    grant.job, grant.unit, other.job, other.unit
                )
            };
            assert!(
                is_of_same_attempt || grant.spec.locks.is_disjoint(&other.spec.locks),
                "promise 4: {}, with its lock",
                both()
            );
            let shares_a_gpu =
                other_worker == worker && grant.gpus.iter().any(|gpu| other.gpus.contains(gpu));
            assert!(!shares_a_gpu, "promise 4: {}, on its GPU", both());
        }
        self.running
            .insert(grant.token, (worker.clone(), grant.clone()));
        self.count("command");
    }

    pub fn command_ends(&mut self, token: Token) {
        self.running.remove(&token);
    }

    pub fn checkpoint_is_found(&mut self, token: Token, checkpoint: Hash) {
        self.found_checkpoints.insert(token, checkpoint);
    }

    pub fn has_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    pub fn has_saved(&self, checkpoint: Hash) -> bool {
        self.saved_checkpoints.contains(&checkpoint)
    }

    pub fn files_are_lost(&mut self, token: Token) {
        self.lacking_files.insert(token);
    }

    pub fn files_are_stored(&mut self, token: Token) {
        self.lacking_files.remove(&token);
    }

    pub fn lacks_files(&self, token: Token) -> bool {
        self.lacking_files.contains(&token)
    }

    /// A worker has been told to give up an attempt that runs, a result or a checkpoint.
    pub fn work_is_thrown_away(&self, token: Token, state: &State) {
        let Some((unit, _)) = self.untaken.iter().find(|(_, expired)| **expired == token) else {
            return;
        };
        // A unit whose inputs are being made again must run again.
        assert!(
            self.unmet_need(unit, state).is_some(),
            "promises 9 and 10: the work of {unit:?} was thrown away, and nobody else has taken its unit"
        );
    }

    /// A worker lets go of a receipt.
    pub fn receipt_is_discarded(&mut self, report: &Report, is_recorded: bool) {
        let token = report.token;
        // Of a salvaged attempt, the ledger takes only the checkpoint.
        let is_told_truly = report.is_salvage || is_recorded == self.recorded.contains(&token);
        assert!(
            is_told_truly,
            "promise 1: a worker was told wrongly of its receipt"
        );
        assert!(
            self.node_ends.contains_key(&token)
                || self
                    .leases
                    .values()
                    .flat_map(Lease::nodes)
                    .all(|lease| lease.token != token),
            "promise 1: a good receipt was thrown away"
        );
        self.given_up.insert(token);
        self.count(if is_recorded {
            "receipt confirmed"
        } else {
            "receipt refused"
        });
    }

    fn block_of(&self, (job, unit): &Unit) -> &Block {
        let name = unit.split('.').next().unwrap();
        &self.blocks[&(*job, name.to_owned())]
    }

    /// Returns a unit that `unit` needs, and that has not come far enough.
    fn unmet_need(&self, unit: &Unit, state: &State) -> Option<String> {
        let block = self.block_of(unit);
        let job = &state.jobs[&unit.0];
        let cell = unit.1.split_once('.').map_or("", |(_, cell)| cell);
        let own_cell = block.each.iter().map(|matrix| format!("{matrix}.{cell}"));
        let is_met = |index| {
            let is_over = matches!(
                job.unit_state(index),
                UnitState::Failed | UnitState::Cancelled
            );
            self.done.contains(&(job.id, job.unit_name(index)))
                || (is_over && block.when == When::Finished)
        };
        let mut needs = block.needs.iter().cloned().chain(own_cell);
        needs.find(|need| !job.select(need).unwrap().into_iter().all(is_met))
    }

    /// Checks the state in which a run ends, and returns its tally.
    pub fn finish(&mut self, state: &State) -> Tally {
        assert!(
            self.running.is_empty() && self.leases.is_empty(),
            "promise 4: something is left running"
        );
        for (id, unit) in &self.done {
            let job = &state.jobs[id];
            assert!(
                job.unit_state(job.find(unit).unwrap()) == UnitState::Done,
                "promise 5: {id}/{unit} was undone"
            );
        }
        let plain_jobs = state
            .jobs
            .values()
            .filter(|job| job.driver.is_none())
            .count();
        assert!(
            plain_jobs as u64 <= self.submissions,
            "promise 2: a repeated submission has made a second job"
        );
        for status in state.jobs.values().map(|job| job.status()) {
            self.count("job done");
            if let Some(study) = status.study {
                assert!(
                    study.closed && study.accepted,
                    "faults changed a study's outcome"
                );
                self.count("study closed");
            }
            if status.campaign.is_some() {
                self.count("campaign ended");
            }
        }
        std::mem::take(&mut self.tally)
    }
}
