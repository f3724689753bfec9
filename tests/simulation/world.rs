//! The simulation's loop: it moves the time on, and carries messages between the processes.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use muster_engine::decider::commands::MakeMove;
use muster_engine::queue::ping_period;
use muster_proto::Refusal;
use muster_proto::api::JobState;
use muster_proto::machine::{Gpu, Machine};
use muster_proto::wire::{Request, SyncReply};
use muster_worker::session::Reply;

use crate::coordinator::{CommitFailure, Coordinator, KEY, Output};
use crate::judge::Tally;
use crate::machine::Computer;
use crate::node::{Node, RequestId};
use crate::replaced::{Absence, ReplacedCoordinator};
use crate::shared::{LEASE, NAMES, Sabotage, Shared};
use crate::users::{self, UserAction};

/// All work must have finished by this time.
const DEADLINE: u64 = 150 * LEASE;
/// The GPUs of each worker.
const GPUS: [u32; 3] = [2, 1, 0];

/// Something that happens at a given time.
pub enum Happening {
    /// A worker's request arrives at the coordinator.
    Request(RequestId, Request),
    /// A reply arrives at a worker. The reply to `Hello` has no content.
    Reply(RequestId, Result<Option<Box<SyncReply>>, Refusal>),
    /// An offer or a wake-up arrives at this worker.
    Wake(usize),
    User(UserAction),
    /// A driver has worked out its move.
    Move(Box<MakeMove<()>>),
    /// The decider takes the commands that wait.
    Step,
    StartCoordinator,
    /// A second coordinator starts on a copy of the first one's home. The first is back at this time.
    ReplaceCoordinator(Absence, u64),
    /// The coordinator's connection to the bus is back.
    Reconnect,
    Ping,
    /// A fault strikes, or after the storm, a user mends what needs it.
    Fault,
}

pub struct World {
    shared: Rc<RefCell<Shared>>,
    /// What is to happen, by its time and then in the order in which it was planned.
    agenda: BTreeMap<(u64, u64), Happening>,
    planned: u64,
    pub nodes: Vec<Node>,
    pub coordinator: Option<Coordinator>,
    has_step_planned: bool,
    pub replaced: Option<ReplacedCoordinator>,
    /// Whether a second coordinator is about to start.
    pub awaits_successor: bool,
    /// Until when the coordinator is frozen.
    pub frozen_until: u64,
    pub bus_down_until: u64,
    pub next_commit_failure: Option<CommitFailure>,
    /// The worker of whose home a copy joins in the next step.
    pub copied_worker: Option<usize>,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> World {
        let shared = Rc::new(RefCell::new(Shared::new(seed, sabotage)));
        let gpu = |number| Gpu {
            uuid: format!("GPU-{number}"),
            name: "H100".to_owned(),
            memory_mib: 80_000,
        };
        let mut nodes = Vec::new();
        for (name, gpus) in NAMES.into_iter().zip(GPUS) {
            let machine = Machine {
                slots: 3,
                address: Some(name.to_owned()),
                gpus: (0..gpus).map(gpu).collect(),
                features: muster_proto::features::of_worker(),
                ..Machine::default()
            };
            nodes.push(Node::new(
                nodes.len(),
                Computer::new(name, machine, shared.clone()),
            ));
        }
        World {
            shared,
            agenda: BTreeMap::new(),
            planned: 0,
            nodes,
            coordinator: None,
            has_step_planned: false,
            replaced: None,
            awaits_successor: false,
            frozen_until: 0,
            bus_down_until: 0,
            next_commit_failure: None,
            copied_worker: None,
        }
    }

    pub fn shared(&self) -> RefMut<'_, Shared> {
        self.shared.borrow_mut()
    }

    pub fn now(&self) -> u64 {
        self.shared.borrow().now
    }

    pub fn at(&mut self, time: u64, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((time, self.planned), happening);
    }

    /// Plays the seed to its end, and returns how often each kind of thing has happened.
    pub fn run(mut self) -> Tally {
        self.at(0, Happening::StartCoordinator);
        let first_actions = users::first_actions(&mut self.shared());
        for action in first_actions {
            self.at(0, Happening::User(action));
        }
        self.at(0, Happening::Ping);
        self.at(0, Happening::Fault);
        while !self.is_over() {
            self.advance();
        }
        let shared = &mut *self.shared();
        if let Some(coordinator) = &self.coordinator {
            coordinator.assert_is_as_on_disk(shared);
        }
        shared.judge.finish(&shared.disk.replayed)
    }

    fn is_over(&self) -> bool {
        let shared = self.shared.borrow();
        if shared.is_stormy() {
            return false;
        }
        let mut jobs = shared.disk.replayed.jobs.values();
        let unfinished = jobs.find(|job| job.state() != JobState::Done);
        assert!(
            shared.now < DEADLINE,
            "the work does not finish: {:?}",
            unfinished.map(|job| job.status())
        );
        // A campaign can be done while a trial that it has cancelled still has a lease.
        unfinished.is_none() && !shared.judge.has_leases() && self.nodes.iter().all(Node::is_idle)
    }

    /// Moves the time on to the next thing that happens, and has all happen that is due then.
    fn advance(&mut self) {
        let before = self.now();
        let next_planned = self.agenda.keys().next().map(|(time, _)| *time);
        let dues = self.nodes.iter().filter_map(|node| node.due(before));
        let now = dues.chain(next_planned).min().unwrap().max(before);
        self.shared().now = now;
        // Keepers first: nothing may start at the instant at which a lock lapses, before that has had its effect.
        for node in 0..self.nodes.len() {
            self.step_node(node);
        }
        while let Some(entry) = self
            .agenda
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            let happening = entry.remove();
            self.handle(happening);
        }
        let shared = &mut *self.shared.borrow_mut();
        if self
            .replaced
            .take_if(|replaced| replaced.step(shared))
            .is_some()
        {
            shared.judge.count("coordinator gave way");
        }
    }

    fn step_node(&mut self, node: usize) {
        let now = self.now();
        if let Some((id, request)) = self.nodes[node].step(now) {
            self.send(node, || Happening::Request(id, request.clone()));
        }
    }

    /// Sends a message to or from a worker. It may arrive late, twice or never.
    fn send(&mut self, node: usize, message: impl Fn() -> Happening) {
        for time in self.arrivals(node) {
            self.at(time, message());
        }
    }

    fn handle(&mut self, happening: Happening) {
        let now = self.now();
        match happening {
            Happening::Reply(RequestId { node, .. }, _) | Happening::Wake(node)
                if now < self.nodes[node].frozen_until =>
            {
                self.at(self.nodes[node].frozen_until, happening);
            }
            Happening::Reply(id, reply) => {
                let reply = reply.map(|it| it.map_or(Reply::Greeted(KEY), Reply::Synced));
                self.nodes[id.node].receive_reply(id, reply);
                self.step_node(id.node);
            }
            Happening::Wake(node) => {
                if let Some(session) = self.nodes[node].session() {
                    session.wake();
                }
            }
            Happening::Request(id, request) => self.deliver_request(id, request),
            Happening::User(action) => self.give_input(|coordinator, shared| {
                for request in users::requests(action, shared) {
                    coordinator.receive(request);
                }
            }),
            Happening::Move(command) => {
                self.give_input(|coordinator, _| coordinator.receive_move(*command))
            }
            Happening::Step if now < self.frozen_until => self.at(self.frozen_until, happening),
            Happening::Step => self.step_coordinator(),
            Happening::StartCoordinator => self.start_coordinator(),
            Happening::ReplaceCoordinator(absence, back_at) => {
                self.replace_coordinator(absence, back_at)
            }
            Happening::Reconnect => {
                let now = self.shared().instant();
                if let Some(coordinator) = &mut self.coordinator {
                    coordinator.fence.note_reconnection(now);
                }
            }
            Happening::Ping => {
                self.at(now + ping_period(LEASE).as_millis() as u64, happening);
                if now >= self.bus_down_until.max(self.frozen_until) {
                    self.publish_ping();
                }
            }
            Happening::Fault => {
                let next = self.shared().draw_time(1..LEASE / 2);
                self.at(next, happening);
                if self.shared().is_stormy() {
                    self.strike();
                } else {
                    self.handle(Happening::User(UserAction::Mend));
                }
            }
        }
    }

    /// Gives the coordinator something for its next step, if it runs.
    fn give_input(&mut self, give: impl FnOnce(&mut Coordinator, &mut Shared)) {
        let Some(coordinator) = &mut self.coordinator else {
            return;
        };
        give(coordinator, &mut self.shared.borrow_mut());
        if !std::mem::replace(&mut self.has_step_planned, true) {
            let time = self.shared().draw_time(0..3);
            self.at(time, Happening::Step);
        }
    }

    fn deliver_request(&mut self, id: RequestId, request: Request) {
        if let Some(replaced) = &mut self.replaced {
            replaced.receive_request(&self.shared.borrow());
        }
        let Some(coordinator) = &self.coordinator else {
            let nobody = || Refusal::unavailable("no coordinator answers", "try again");
            return self.send(id.node, || Happening::Reply(id, Err(nobody())));
        };
        let listens_until = coordinator.fence.listens_until(self.shared().instant());
        let reads_at = listens_until
            .map_or(0, |until| self.shared().time_of(until))
            .max(self.frozen_until);
        match request {
            _ if self.now() < reads_at => self.at(reads_at, Happening::Request(id, request)),
            Request::Sync(sync) => {
                let worker = self.nodes[id.node].name.clone();
                self.give_input(|coordinator, shared| {
                    coordinator.receive_sync(id, worker, *sync, shared)
                });
            }
            _ => self.send(id.node, || Happening::Reply(id, Ok(None))),
        }
    }

    fn publish_ping(&mut self) {
        if let (Some(coordinator), Some(replaced)) = (&self.coordinator, &mut self.replaced) {
            replaced.receive_ping(coordinator.fence.ping(0), &self.shared.borrow());
        }
        self.give_input(|coordinator, shared| coordinator.receive_ping(shared));
    }

    fn start_coordinator(&mut self) {
        let coordinator = Coordinator::start(&mut self.shared());
        self.coordinator = Some(coordinator);
        self.publish_ping();
    }

    fn replace_coordinator(&mut self, absence: Absence, back_at: u64) {
        let first = self.coordinator.take().unwrap();
        self.replaced = Some(ReplacedCoordinator::new(first.fence, absence, back_at));
        self.awaits_successor = false;
        self.start_coordinator();
    }

    fn step_coordinator(&mut self) {
        self.has_step_planned = false;
        self.add_copied_worker();
        let Some(coordinator) = &mut self.coordinator else {
            return;
        };
        let outputs =
            coordinator.step(&mut self.next_commit_failure, &mut self.shared.borrow_mut());
        for output in outputs {
            match output {
                Output::Reply(id, reply) => {
                    self.send(id.node, || Happening::Reply(id, reply.clone().map(Some)))
                }
                Output::Wake(worker) => {
                    let node = self
                        .nodes
                        .iter()
                        .position(|node| node.name == worker)
                        .unwrap();
                    self.send(node, || Happening::Wake(node));
                }
                Output::Move(command) => {
                    let time = self.shared().draw_time(0..100);
                    self.at(time, Happening::Move(command));
                }
            }
        }
    }

    /// A copy may rightly take the place of a worker that is lost, so it joins only beside one that is not.
    fn add_copied_worker(&mut self) {
        let Some(node) = self.copied_worker.take() else {
            return;
        };
        let name = self.nodes[node].name.clone();
        if let Some(coordinator) = &mut self.coordinator
            && coordinator
                .queue()
                .is_some_and(|queue| queue.is_present(&name))
            && let Some(session) = self.nodes[node].session()
        {
            coordinator.receive_copy(name, session.host.request_of_a_copy(KEY));
        }
    }
}
