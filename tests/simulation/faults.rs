//! What goes wrong while the storm lasts.

use muster_worker::session::Session;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::users::UserAction;
use crate::world::{Happening, Input, LEASE, World};

impl World {
    pub fn strike(&mut self) {
        let now = self.now();
        let node = self.draw(0..3) as usize;
        let kind = self.draw(0..17);
        let longest = *[LEASE / 10, LEASE, 3 * LEASE]
            .choose(&mut self.shared.borrow_mut().rng)
            .unwrap();
        let until = now + self.draw(1..longest);
        let what = match kind {
            0 => {
                self.end_worker(node, until, false);
                "worker killed"
            }
            1 => {
                self.nodes[node]
                    .session
                    .iter_mut()
                    .for_each(|session| _ = session.begin_to_stop());
                "worker stopped"
            }
            2 => {
                self.nodes[node].frozen_until = until;
                "worker frozen"
            }
            3 => {
                self.nodes[node].cut_until = until;
                "worker cut off"
            }
            4 | 5 => {
                self.nodes[node].lossy_until = until;
                "worker's messages lost, repeated and delayed"
            }
            6 => {
                self.end_coordinator(until);
                "coordinator killed"
            }
            7 => {
                self.frozen_until = until;
                "coordinator frozen"
            }
            8 => {
                self.bus_down_until = until;
                "bus down"
            }
            9 => {
                self.next_commit = Some(self.shared.borrow_mut().rng.random());
                "commit doomed"
            }
            16 => {
                self.nodes[node]
                    .session
                    .iter_mut()
                    .for_each(Session::begin_to_restart);
                "worker restarted"
            }
            _ => {
                let actions = [
                    UserAction::Submit,
                    UserAction::Cancel,
                    UserAction::Hold,
                    UserAction::Drain,
                    UserAction::Mend,
                    UserAction::Mend,
                ];
                self.at(
                    now,
                    Happening::Input(Input::UserAction(actions[kind as usize - 10])),
                );
                "user's request"
            }
        };
        let shared = &mut *self.shared.borrow_mut();
        if kind <= 5 {
            shared.judge.trouble(&self.nodes[node].name, until);
        }
        shared.tell(|| format!("{what}: {} until {until}", self.nodes[node].name));
        shared.judge.count(what);
    }

    /// After how long each copy of a message to or from a worker arrives.
    pub fn delays(&mut self, node: usize) -> Vec<u64> {
        let now = self.now();
        let it = &self.nodes[node];
        let cut_until = it.cut_until.max(self.bus_down_until);
        let is_lossy = now < it.lossy_until;
        match self.draw(0..10) {
            // What a client has buffered is sent when it is connected again.
            0..3 if now < cut_until => vec![cut_until - now + self.draw(0..200)],
            _ if now < cut_until => Vec::new(),
            0..3 if is_lossy => Vec::new(),
            3..5 if is_lossy => vec![self.draw(0..20), self.draw(0..3 * LEASE)],
            5..7 if is_lossy => vec![self.draw(0..2 * LEASE)],
            _ => vec![self.draw(0..8)],
        }
    }
}
