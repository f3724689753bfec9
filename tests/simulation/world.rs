//! Time, the bus, and the processes on it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use muster_engine::queue::{JobUpdate, ping_period};
use muster_proto::api::JobState;
use muster_proto::machine::{Gpu, Machine};
use muster_proto::wire::{Request, SyncReply};
use muster_proto::{Code, Hash, JobId, Refusal, Timestamp, WorkerName};
use muster_worker::session::{Host, Reply, Session};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::coordinator::{Coordinator, Disk, KEY};
use crate::judge::Judge;
use crate::machine::Computer;
use crate::scripted::Store;
use crate::users::UserAction;
use crate::{Sabotage, Tally};

/// All times are milliseconds.
pub const LEASE: u64 = 4_000;
const STORM: u64 = 10 * LEASE;
const DEADLINE: u64 = 150 * LEASE;
pub const NAMES: [&str; 3] = ["a", "b", "c"];

/// What outlasts every process.
pub struct Shared {
    pub now: u64,
    origin: Instant,
    is_traced: bool,
    pub rng: ChaCha8Rng,
    pub disk: Disk,
    pub store: Store,
    pub judge: Judge,
    pub sabotage: Option<Sabotage>,
}

impl Shared {
    pub fn instant(&self) -> Instant {
        self.origin + Duration::from_millis(self.now)
    }

    pub fn wall(&self) -> Timestamp {
        Timestamp::from_millisecond(1_800_000_000_000 + self.now as i64).unwrap()
    }

    pub fn is_stormy(&self) -> bool {
        self.now < STORM
    }

    pub fn tell(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:>7} {}", self.now, line());
        }
    }
}

pub struct Node {
    pub name: WorkerName,
    /// One of these two has its computer.
    pub session: Option<Session<Computer>>,
    halted: Option<Computer>,
    /// The number of its request that is on its way, and when it gives that up.
    asking: Option<(u64, u64)>,
    pub frozen_until: u64,
    pub cut_until: u64,
    pub lossy_until: u64,
}

/// For the coordinator.
pub enum Input {
    Ping,
    Request(usize, u64, Request),
    UserAction(UserAction),
    JobUpdate(Box<(JobId, Hash, JobUpdate)>),
}

pub enum Happening {
    Input(Input),
    Batch,
    Reply(usize, u64, Result<Option<Box<SyncReply>>, Refusal>),
    Wake(usize),
    StartWorker(usize),
    StartCoordinator,
    PingTime,
    FaultTime,
}

pub struct World {
    pub shared: Rc<RefCell<Shared>>,
    agenda: BTreeMap<(u64, u64), Happening>,
    numbers: u64,
    pub nodes: Vec<Node>,
    coordinator: Option<Coordinator>,
    inbox: Vec<Input>,
    /// The jobs whose next move is being worked out.
    thinking: BTreeSet<JobId>,
    pub frozen_until: u64,
    pub bus_down_until: u64,
    /// The next commit fails, and this says whether it is durable all the same.
    pub next_commit: Option<bool>,
}

fn unavailable() -> Refusal {
    Refusal::unavailable("no coordinator answers", "try again")
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> World {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        let is_traced = std::env::var_os("TRACE").is_some();
        let (disk, store, judge) = Default::default();
        let shared = Rc::new(RefCell::new(Shared {
            now: 0,
            origin: Instant::now(),
            is_traced,
            rng,
            disk,
            store,
            judge,
            sabotage,
        }));
        let node = |(name, cards): (&str, u32)| {
            let card = |at| Gpu {
                uuid: format!("GPU-{at}"),
                name: "H100".to_owned(),
                memory_mib: 80_000,
            };
            let machine = Machine {
                slots: 3,
                gpus: (0..cards).map(card).collect(),
                ..Machine::default()
            };
            let halted = Some(Computer::new(name, machine, shared.clone()));
            Node {
                name: name.parse().unwrap(),
                session: None,
                halted,
                asking: None,
                frozen_until: 0,
                cut_until: 0,
                lossy_until: 0,
            }
        };
        let nodes = NAMES.into_iter().zip([2, 1, 0]).map(node).collect();
        let (agenda, inbox, thinking) = Default::default();
        World {
            shared,
            agenda,
            numbers: 0,
            nodes,
            coordinator: None,
            inbox,
            thinking,
            frozen_until: 0,
            bus_down_until: 0,
            next_commit: None,
        }
    }

    pub fn now(&self) -> u64 {
        self.shared.borrow().now
    }

    pub fn draw(&self, range: Range<u64>) -> u64 {
        self.shared.borrow_mut().rng.random_range(range)
    }

    pub fn at(&mut self, time: u64, happening: Happening) -> u64 {
        self.numbers += 1;
        self.agenda.insert((time, self.numbers), happening);
        self.numbers
    }

    fn send(&mut self, node: usize, message: impl Fn() -> Happening) {
        self.delays(node)
            .into_iter()
            .for_each(|delay| _ = self.at(self.now() + delay, message()));
    }

    pub fn run(mut self) -> Tally {
        let firsts = [
            Happening::StartCoordinator,
            Happening::PingTime,
            Happening::FaultTime,
        ];
        firsts
            .into_iter()
            .chain((0..NAMES.len()).map(Happening::StartWorker))
            .for_each(|it| _ = self.at(0, it));
        let special = [
            UserAction::Study,
            UserAction::Campaign,
            UserAction::Submit,
            UserAction::Submit,
        ][self.draw(0..4) as usize];
        [UserAction::Submit, UserAction::Submit, special]
            .into_iter()
            .for_each(|it| _ = self.at(0, Happening::Input(Input::UserAction(it))));
        while !self.is_over() {
            let next = (0..self.nodes.len())
                .filter_map(|node| self.due(node))
                .chain(self.agenda.keys().next().map(|key| key.0));
            let now = next.min().unwrap().max(self.now());
            self.shared.borrow_mut().now = now;
            // Keepers first: nothing may start at the instant at which a lock lapses, before that has had its effect.
            (0..self.nodes.len()).for_each(|node| self.step(node));
            while let Some(entry) = self
                .agenda
                .first_entry()
                .filter(|entry| entry.key().0 <= now)
            {
                let happening = entry.remove();
                self.take(happening);
            }
        }
        let shared = &mut *self.shared.borrow_mut();
        self.coordinator
            .iter()
            .for_each(|it| it.assert_is_as_replayed(&shared.judge.state));
        shared.judge.finish();
        for status in shared
            .judge
            .state
            .jobs
            .values()
            .map(|job| job.status())
            .collect::<Vec<_>>()
        {
            assert!(
                status
                    .study
                    .as_ref()
                    .is_none_or(|it| it.closed && it.accepted),
                "faults changed a study's outcome"
            );
            let kinds = [
                status.study.map(|_| "study closed"),
                status.campaign.map(|_| "campaign ended"),
                Some("job done"),
            ];
            kinds
                .into_iter()
                .flatten()
                .for_each(|what| shared.judge.count(what));
        }
        std::mem::take(&mut shared.judge.tally)
    }

    fn is_over(&self) -> bool {
        let shared = self.shared.borrow();
        let jobs = || shared.judge.state.jobs.values();
        assert!(
            shared.now < DEADLINE,
            "the work does not finish: {:?}",
            jobs()
                .map(|it| it.status())
                .find(|it| it.state != JobState::Done)
        );
        let is_quiet = |node: &Node| {
            node.session
                .as_ref()
                .is_some_and(|it| it.host.due(true).is_none())
        };
        !shared.is_stormy()
            && jobs().all(|job| job.state() == JobState::Done)
            && self.nodes.iter().all(is_quiet)
    }

    fn due(&self, node: usize) -> Option<u64> {
        let it = &self.nodes[node];
        let shared = self.shared.borrow();
        let Some(session) = &it.session else {
            return it.halted.as_ref()?.due(false);
        };
        if shared.now < it.frozen_until {
            return session
                .host
                .due(false)
                .into_iter()
                .chain([it.frozen_until])
                .min();
        }
        let own = session
            .due()
            .map(|due| (due - shared.origin).as_nanos().div_ceil(1_000_000) as u64);
        [
            own,
            it.asking.map(|(_, deadline)| deadline),
            session.host.due(true),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn step(&mut self, node: usize) {
        let now = self.now();
        let it = &mut self.nodes[node];
        it.halted
            .iter_mut()
            .for_each(|computer| _ = computer.step(false));
        let (is_awake, Some(session)) = (now >= it.frozen_until, &mut it.session) else {
            return;
        };
        session
            .host
            .step(is_awake)
            .into_iter()
            .for_each(|token| session.handle_event(token));
        if !is_awake {
            return;
        }
        if let Some(outgoing) = session.step().unwrap() {
            self.numbers += 1;
            let number = self.numbers;
            it.asking = Some((number, now + outgoing.timeout.as_millis() as u64));
            self.send(node, || {
                Happening::Input(Input::Request(node, number, outgoing.request.clone()))
            });
        } else if let Some((number, _)) = it.asking.filter(|(_, deadline)| *deadline <= now) {
            self.take(Happening::Reply(
                node,
                number,
                Err(Refusal {
                    code: Code::TimedOut,
                    ..unavailable()
                }),
            ));
        }
    }

    /// A restart in place, in contact with the coordinator, is no excuse for losing an attempt.
    pub fn end_worker(&mut self, node: usize, until: u64, is_restart: bool) {
        let it = &mut self.nodes[node];
        let Some(mut computer) = it.session.take().map(|session| session.host) else {
            return;
        };
        let taken_up = computer.crash();
        self.shared
            .borrow()
            .tell(|| format!("{} ends, until {until}", it.name));
        it.halted = Some(computer);
        it.asking = None;
        it.frozen_until = 0;
        if is_restart {
            self.shared.borrow_mut().judge.handed_over.extend(taken_up);
        } else {
            self.shared.borrow_mut().judge.trouble(&it.name, until);
            self.shared
                .borrow_mut()
                .judge
                .worker_dies(&it.name, &taken_up);
        }
        self.at(until, Happening::StartWorker(node));
    }

    pub fn end_coordinator(&mut self, until: u64) {
        if self.coordinator.take().is_some() {
            self.inbox.clear();
            self.at(until, Happening::StartCoordinator);
        }
    }

    fn take(&mut self, happening: Happening) {
        let now = self.now();
        match happening {
            Happening::Reply(node, ..) | Happening::Wake(node)
                if now < self.nodes[node].frozen_until =>
            {
                self.at(self.nodes[node].frozen_until, happening);
            }
            Happening::Reply(node, number, reply) => {
                let it = &mut self.nodes[node];
                let Some(session) = it
                    .asking
                    .take_if(|(own, _)| *own == number)
                    .and(it.session.as_mut())
                else {
                    return;
                };
                let is_in_contact = reply.is_ok();
                if session
                    .handle_reply(reply.map(|it| it.map_or(Reply::Greeted(KEY), Reply::Synced)))
                    .unwrap()
                {
                    session.host.save_receipts();
                    let is_restart = session.is_restarting() && is_in_contact;
                    self.end_worker(
                        node,
                        now + self.draw(1..if is_restart { 50 } else { LEASE }),
                        is_restart,
                    );
                }
                self.step(node);
            }
            Happening::Wake(node) => self.nodes[node].session.iter_mut().for_each(Session::wake),
            Happening::StartWorker(node) => {
                let mut computer = self.nodes[node].halted.take().unwrap();
                let recovered = computer.boot();
                let line = || {
                    format!(
                        "{} starts, taking over {:?}, with receipts {:?}",
                        computer.name, recovered.running, recovered.finished
                    )
                };
                self.shared.borrow().tell(line);
                self.nodes[node].session = Some(Session::new(computer, recovered));
            }
            Happening::StartCoordinator => {
                self.coordinator = Some(Coordinator::start(&mut self.shared.borrow_mut()));
                self.thinking.clear();
            }
            Happening::Input(Input::Request(node, number, _)) if self.coordinator.is_none() => {
                self.send(node, || Happening::Reply(node, number, Err(unavailable())))
            }
            Happening::Input(input) => {
                if self.inbox.is_empty() {
                    self.at(now + self.draw(0..3), Happening::Batch);
                }
                self.inbox.extend(self.coordinator.as_ref().map(|_| input));
            }
            Happening::Batch if now < self.frozen_until => {
                _ = self.at(self.frozen_until, happening)
            }
            Happening::Batch => self.run_batch(),
            Happening::PingTime => {
                self.at(now + ping_period(LEASE).as_millis() as u64, happening);
                if now >= self.bus_down_until.max(self.frozen_until) {
                    self.take(Happening::Input(Input::Ping));
                }
            }
            Happening::FaultTime => {
                self.at(now + self.draw(1..LEASE / 2), happening);
                if now < STORM {
                    self.strike()
                } else {
                    self.take(Happening::Input(Input::UserAction(UserAction::Mend)))
                }
            }
        }
    }

    fn run_batch(&mut self) {
        let cell = self.shared.clone();
        let now = self.now();
        let mut replies = Vec::new();
        let Some(coordinator) = &mut self.coordinator else {
            return;
        };
        let mut shared = cell.borrow_mut();
        coordinator.begin_batch(&shared);
        for input in self.inbox.drain(..) {
            match input {
                Input::Ping => coordinator.record_ping(&shared),
                Input::Request(node, number, Request::Sync(sync)) => {
                    let name = &self.nodes[node].name;
                    let holds = sync.holds.iter().map(|hold| hold.token);
                    shared.tell(|| {
                        format!(
                            "{name} asks, {}.{}, holding {:?}",
                            sync.incarnation,
                            sync.seq,
                            holds.collect::<Vec<_>>()
                        )
                    });
                    replies.push((
                        node,
                        number,
                        coordinator
                            .sync(name, *sync, &mut shared)
                            .map(Box::new)
                            .map(Some),
                    ));
                }
                Input::Request(node, number, _) => replies.push((node, number, Ok(None))),
                Input::UserAction(action) => _ = coordinator.apply_user_action(action, &mut shared),
                Input::JobUpdate(next) => {
                    let (id, from, next) = *next;
                    self.thinking.remove(&id);
                    coordinator.load(id, &shared).unwrap();
                    let refusal = coordinator.queue.steer(id, from, next).err();
                    assert!(
                        refusal
                            .as_ref()
                            .is_none_or(|it| it.code == Code::WrongState),
                        "a move was refused: {refusal:?}"
                    );
                }
            }
        }
        let has_failed = coordinator.commit(self.next_commit.unwrap_or(true), &mut shared)
            && self.next_commit.take().is_some();
        if has_failed {
            shared.judge.count("commit failed");
            drop(shared);
            replies.into_iter().for_each(|(node, number, _)| {
                self.send(node, || Happening::Reply(node, number, Err(unavailable())))
            });
            return self.end_coordinator(now + 500);
        }
        let head = shared.disk.head();
        let moves = coordinator.think(|id| !self.thinking.contains(&id), &mut shared);
        let mut woken = coordinator.queue.workers_to_wake();
        woken.extend(
            coordinator
                .queue
                .offers()
                .into_iter()
                .flat_map(|offer| offer.invited),
        );
        drop(shared);
        for (node, number, mut reply) in replies {
            reply
                .iter_mut()
                .flatten()
                .for_each(|reply| reply.head = Some(head));
            self.send(node, || Happening::Reply(node, number, reply.clone()));
        }
        for node in woken
            .iter()
            .filter_map(|name| NAMES.iter().position(|it| *it == name.as_str()))
        {
            self.send(node, || Happening::Wake(node));
        }
        for next in moves {
            self.thinking.insert(next.0);
            self.at(
                now + self.draw(0..100),
                Happening::Input(Input::JobUpdate(Box::new(next))),
            );
        }
    }
}
