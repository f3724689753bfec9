//! A coordinator's process: the real decider and the real fence, on the simulated disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use muster_engine::decider::commands::{MakeMove, RecordPing, SyncWorker};
use muster_engine::decider::{Command, Commit, Config, Decider, Notice, Request};
use muster_engine::driver;
use muster_engine::fence::{Epoch, Fence, PingMeaning};
use muster_engine::queue::Queue;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::Event;
use muster_proto::wire::{Sync, SyncReply};
use muster_proto::{Code, JobId, Refusal, Token, WorkerName};
use rand::RngExt;

use crate::node::RequestId;
use crate::shared::{LEASE, Sabotage, Shared};

pub const KEY: PoolKey = PoolKey([1; 32]);

/// What the coordinator sends out after a step.
pub enum Output {
    Reply(RequestId, Result<Box<SyncReply>, Refusal>),
    Wake(WorkerName),
    /// A driver's next move, which takes a while to work out.
    Move(Box<MakeMove<()>>),
}

/// A reply of the decider that matters to the simulation.
enum Answer {
    Sync {
        request: RequestId,
        /// The leases that the request has named.
        renewed: Vec<Token>,
        reply: Result<Box<SyncReply>, Refusal>,
    },
    Move(JobId, Result<(), Refusal>),
    /// The refusal of a worker that runs on a copy of another's home, if it was refused.
    Copy(Option<Refusal>),
}

/// How a commit fails.
#[derive(Clone, Copy)]
pub struct CommitFailure {
    /// Whether it has reached the disk all the same.
    pub is_durable: bool,
}

pub struct Coordinator {
    decider: Decider,
    pub fence: Fence,
    /// The commands for the next step.
    inbox: Vec<Request>,
    answer_to: mpsc::Sender<Answer>,
    answers: mpsc::Receiver<Answer>,
    /// The jobs whose next move is being worked out.
    moving: BTreeSet<JobId>,
}

impl Coordinator {
    pub fn start(shared: &mut Shared) -> Coordinator {
        let config = Config {
            key: KEY,
            lease_ms: LEASE,
            is_local: false,
            secret_names: BTreeSet::new(),
            // So few that jobs are unloaded and loaded again all the time.
            idle_jobs_kept: shared.draw(0..3) as usize,
            seed: shared.rng.random(),
        };
        let epoch = if shared.has(Sabotage::NoEpochs) {
            Epoch {
                number: 0,
                tie_break: 0,
            }
        } else {
            Epoch::after(0, shared.wall(), shared.rng.random())
        };
        let (answer_to, answers) = mpsc::channel();
        Coordinator {
            decider: Decider::open(config, &shared.disk, shared.time()).unwrap(),
            fence: Fence::new(KEY, epoch, LEASE),
            inbox: Vec::new(),
            answer_to,
            answers,
            moving: BTreeSet::new(),
        }
    }

    /// Returns the queue, unless a commit has failed and it has not been read back yet.
    pub fn queue(&self) -> Option<&Queue> {
        self.decider.queue()
    }

    fn ask<C: Command>(
        &mut self,
        command: C,
        answer: impl FnOnce(Result<C::Reply, Refusal>) -> Answer + Send + 'static,
    ) {
        let answer_to = self.answer_to.clone();
        self.inbox.push(Request::new(command, move |reply| {
            answer_to.send(answer(reply)).unwrap()
        }));
    }

    /// Takes a command whose reply nobody waits for.
    pub fn receive(&mut self, request: Request) {
        self.inbox.push(request);
    }

    /// Takes its own ping, which has come back over the bus.
    pub fn receive_ping(&mut self, shared: &Shared) {
        if let PingMeaning::Echo(_) = self.fence.read_ping(&self.fence.ping(0), shared.instant()) {
            self.receive(Request::new(RecordPing, drop));
        }
    }

    pub fn receive_sync(
        &mut self,
        request: RequestId,
        worker: WorkerName,
        sync: Sync,
        shared: &Shared,
    ) {
        let mut renewed: Vec<Token> = sync.holds.iter().map(|hold| hold.token).collect();
        shared.trace(|| {
            format!(
                "{worker} asks, {}.{}, holding {renewed:?}",
                sync.incarnation, sync.seq
            )
        });
        let mut incomplete = BTreeMap::new();
        for report in &sync.reports {
            if shared.judge.lacks_files(report.token) {
                incomplete.insert(report.token, Vec::new());
                renewed.push(report.token);
            }
        }
        let command = SyncWorker {
            secret_names: Default::default(),
            worker,
            sync,
            attached: Vec::new(),
            incomplete,
        };
        self.ask(command, move |outcome| Answer::Sync {
            request,
            renewed,
            reply: outcome.map(|outcome| Box::new(outcome.reply)),
        });
    }

    /// Takes the first request of a worker on a copy of a home. It goes first, while the original is known to be there.
    pub fn receive_copy(&mut self, worker: WorkerName, sync: Sync) {
        let command = SyncWorker {
            secret_names: Default::default(),
            worker,
            sync,
            attached: Vec::new(),
            incomplete: BTreeMap::new(),
        };
        self.ask(command, |outcome| Answer::Copy(outcome.err()));
        self.inbox.rotate_right(1);
    }

    pub fn receive_move(&mut self, command: MakeMove<()>) {
        let job = command.job;
        self.ask(command, move |result| Answer::Move(job, result));
    }

    /// Runs one step of the decider. If it has something to write, it meets the `next_failure`.
    pub fn step(
        &mut self,
        next_failure: &mut Option<CommitFailure>,
        shared: &mut Shared,
    ) -> Vec<Output> {
        if let Some(queue) = self.decider.queue_mut() {
            queue.is_unfenced = shared.has(Sabotage::NoFencing);
            queue.never_reinstates = shared.has(Sabotage::NoReinstating);
        }
        let step = self
            .decider
            .step(&shared.disk, shared.time(), std::mem::take(&mut self.inbox));
        let has_changes = !step.commit().is_empty();
        let failure = next_failure.take_if(|_| has_changes);
        let written = write(step.commit(), failure, shared);
        let (effects, answers) = step.finish(written);
        answers.send();
        let mut outputs = self.take_answers(shared);
        let Some(effects) = effects else {
            return outputs;
        };
        if has_changes && shared.rng.random_ratio(1, 4) {
            self.assert_is_as_on_disk(shared);
        }
        for notice in effects.notices {
            match notice {
                Notice::Wake(worker) => outputs.push(Output::Wake(worker)),
                Notice::Offer(offer) => outputs.extend(offer.invited.into_iter().map(Output::Wake)),
            }
        }
        for job in effects.due_jobs {
            if self.moving.insert(job) {
                outputs.push(Output::Move(Box::new(self.next_move(job, shared))));
            }
        }
        outputs
    }

    fn take_answers(&mut self, shared: &mut Shared) -> Vec<Output> {
        let mut outputs = Vec::new();
        for answer in self.answers.try_iter() {
            match answer {
                Answer::Sync {
                    request,
                    renewed,
                    reply,
                } => {
                    if reply.is_ok() {
                        shared.judge.leases_renewed(&renewed, shared.now);
                    }
                    outputs.push(Output::Reply(request, reply));
                }
                Answer::Move(job, result) => {
                    self.moving.remove(&job);
                    let is_expected =
                        |it: &Refusal| matches!(it.code, Code::WrongState | Code::Unavailable);
                    assert!(
                        result.as_ref().err().is_none_or(is_expected),
                        "a move was refused: {result:?}"
                    );
                }
                Answer::Copy(refusal) => {
                    assert!(
                        refusal.is_some(),
                        "promise 12: a copy of a worker was admitted beside its original"
                    );
                    shared.judge.count("copy of a worker refused");
                }
            }
        }
        outputs
    }

    fn next_move(&self, id: JobId, shared: &mut Shared) -> MakeMove<()> {
        let job = self.queue().unwrap().job(id).unwrap();
        let now = shared.wall();
        MakeMove {
            job: id,
            from: job.steering.as_ref().unwrap().state,
            update: driver::next_move(job, &mut shared.store, now)
                .unwrap()
                .unwrap(),
            shell: None,
            reply: (),
        }
    }

    /// Checks that a start would find the state that this process has in memory.
    pub fn assert_is_as_on_disk(&self, shared: &Shared) {
        shared.disk.assert_tables_are_right();
        let Some(queue) = self.queue() else { return };
        queue.check_consistency().unwrap();
        let own = queue.state();
        let replayed = &shared.disk.replayed;
        let is_same =
            own.pool == replayed.pool && own.jobs.iter().all(|(id, job)| *job == replayed.jobs[id]);
        assert!(
            is_same,
            "promise 1: the ledger does not replay to the queue's state"
        );
    }
}

/// Writes a commit to the disk, and shows its events to the judge.
fn write(
    commit: &Commit,
    failure: Option<CommitFailure>,
    shared: &mut Shared,
) -> Result<(), Refusal> {
    if failure.is_none_or(|failure| failure.is_durable) {
        for line in &commit.lines {
            shared.trace(|| format!("{:.260}", String::from_utf8_lossy(&line.bytes)));
        }
        let Shared {
            disk,
            store,
            judge,
            now,
            ..
        } = shared;
        disk.write(commit, |entry, before| {
            if let Event::Receipt { receipt, .. } = &entry.event {
                store.receipts.insert(entry.seq, (**receipt).clone());
            }
            judge.check_event(entry, before, *now);
        });
    }
    if failure.is_none() {
        return Ok(());
    }
    shared.trace(|| "the commit fails".to_owned());
    shared.judge.count("commit failed");
    Err(Refusal::unavailable("the disk is full", "make room"))
}
