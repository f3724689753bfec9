//! The faults that the simulation injects during its first phase, which it calls the storm.

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::coordinator::CommitFailure;
use crate::replaced::Absence;
use crate::shared::LEASE;
use crate::users::UserAction;
use crate::world::{Happening, World};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Worker(WorkerFault),
    Coordinator(CoordinatorFault),
    User(UserAction),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum WorkerFault {
    Killed,
    Stopped,
    Frozen,
    CutOff,
    /// Its messages are lost, repeated and delayed.
    Lossy,
    Restarted,
    /// A second worker is started on a copy of its home.
    Copied,
}

#[derive(Clone, Copy, Debug)]
enum CoordinatorFault {
    Killed,
    Frozen,
    BusDown,
    CommitFails,
    /// It is away for so long that a second is started.
    Replaced,
}

/// Each is as likely as the others.
const FAULTS: [Fault; 20] = [
    Fault::Worker(WorkerFault::Killed),
    Fault::Worker(WorkerFault::Stopped),
    Fault::Worker(WorkerFault::Frozen),
    Fault::Worker(WorkerFault::CutOff),
    Fault::Worker(WorkerFault::Lossy),
    Fault::Worker(WorkerFault::Lossy),
    Fault::Worker(WorkerFault::Restarted),
    Fault::Worker(WorkerFault::Copied),
    Fault::Coordinator(CoordinatorFault::Killed),
    Fault::Coordinator(CoordinatorFault::Frozen),
    Fault::Coordinator(CoordinatorFault::BusDown),
    Fault::Coordinator(CoordinatorFault::CommitFails),
    Fault::Coordinator(CoordinatorFault::Replaced),
    Fault::User(UserAction::Submit),
    Fault::User(UserAction::Cancel),
    Fault::User(UserAction::Hold),
    Fault::User(UserAction::Drain),
    Fault::User(UserAction::SetQuota),
    Fault::User(UserAction::Mend),
    Fault::User(UserAction::Mend),
];

impl World {
    /// Makes one fault, which the seed picks.
    pub fn strike(&mut self) {
        let mut shared = self.shared();
        let fault = *FAULTS.choose(&mut shared.rng).unwrap();
        let node = shared.rng.random_range(0..self.nodes.len());
        let longest = *[LEASE / 10, LEASE, 3 * LEASE]
            .choose(&mut shared.rng)
            .unwrap();
        let until = shared.draw_time(1..longest);
        shared.trace(|| format!("{fault:?}: {} until {until}", self.nodes[node].name));
        shared.judge.count("fault or user's request");
        drop(shared);
        match fault {
            Fault::Worker(fault) => self.strike_worker(node, fault, until),
            // A replaced coordinator learns of its successor only if that one can publish its pings.
            Fault::Coordinator(_) if self.awaits_successor || self.replaced.is_some() => {}
            Fault::Coordinator(fault) => self.strike_coordinator(fault, until),
            Fault::User(action) => self.at(self.now(), Happening::User(action)),
        }
    }

    fn strike_worker(&mut self, index: usize, fault: WorkerFault, until: u64) {
        if !matches!(fault, WorkerFault::Restarted | WorkerFault::Copied) {
            self.shared()
                .judge
                .worker_has_fault(&self.nodes[index].name, until);
        }
        let node = &mut self.nodes[index];
        match fault {
            WorkerFault::Killed => node.end_worker(until, false),
            WorkerFault::Frozen => node.frozen_until = until,
            WorkerFault::CutOff => node.cut_until = until,
            WorkerFault::Lossy => node.lossy_until = until,
            WorkerFault::Copied => self.copied_worker = Some(index),
            WorkerFault::Stopped => {
                if let Some(session) = node.session() {
                    session.begin_to_stop();
                }
            }
            WorkerFault::Restarted => {
                if let Some(session) = node.session() {
                    session.begin_to_restart();
                }
            }
        }
    }

    fn strike_coordinator(&mut self, fault: CoordinatorFault, until: u64) {
        match fault {
            CoordinatorFault::Killed => {
                if self.coordinator.take().is_some() {
                    self.at(until, Happening::StartCoordinator);
                }
            }
            CoordinatorFault::Frozen => self.frozen_until = until.max(self.frozen_until),
            CoordinatorFault::BusDown => self.cut_bus(until),
            CoordinatorFault::CommitFails => {
                let is_durable = self.shared().rng.random();
                self.next_commit_failure = Some(CommitFailure { is_durable });
            }
            CoordinatorFault::Replaced => self.plan_replacement(until),
        }
    }

    fn cut_bus(&mut self, until: u64) {
        self.bus_down_until = until.max(self.bus_down_until);
        self.at(self.bus_down_until, Happening::Reconnect);
    }

    /// Takes the coordinator away, and starts a second at `until`. The first comes back later.
    fn plan_replacement(&mut self, until: u64) {
        if self.coordinator.is_none() {
            return;
        }
        let start = until.max(self.frozen_until).max(self.bus_down_until);
        let back_at = start + self.shared().draw(1..LEASE);
        let is_frozen = self.shared().rng.random();
        let absence = if is_frozen {
            Absence::Frozen
        } else {
            Absence::CutOff
        };
        match absence {
            Absence::Frozen => self.frozen_until = start,
            Absence::CutOff => self.bus_down_until = start,
        }
        self.awaits_successor = true;
        self.at(start, Happening::ReplaceCoordinator(absence, back_at));
    }

    /// Returns when each copy of a message to or from a worker arrives.
    pub fn arrivals(&self, node: usize) -> Vec<u64> {
        let shared = &mut *self.shared();
        let node = &self.nodes[node];
        let cut_until = node.cut_until.max(self.bus_down_until);
        let is_cut = shared.now < cut_until;
        let is_lossy = shared.now < node.lossy_until;
        match shared.draw(0..10) {
            // What a client has buffered is sent when it is connected again.
            0..3 if is_cut => vec![cut_until + shared.draw(0..200)],
            _ if is_cut => Vec::new(),
            0..3 if is_lossy => Vec::new(),
            3..5 if is_lossy => vec![shared.draw_time(0..20), shared.draw_time(0..3 * LEASE)],
            5..7 if is_lossy => vec![shared.draw_time(0..2 * LEASE)],
            _ => vec![shared.draw_time(0..8)],
        }
    }
}
