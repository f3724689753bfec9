//! A coordinator that was frozen or cut off for so long that a second was started on a copy of its home.
//!
//! It does not know that yet. Its fence must make it give way before it answers any worker.

use muster_engine::fence::{Fence, PingMeaning, Rival};

use crate::shared::{Sabotage, Shared};

/// Why the first coordinator has not answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    /// Its process is stopped. What is sent to it waits in its socket.
    Frozen,
    /// It has lost its connection. What is sent to it is lost.
    CutOff,
}

pub struct ReplacedCoordinator {
    fence: Fence,
    absence: Absence,
    /// When it is back. This is `None` once it is.
    back_at: Option<u64>,
    unread_pings: Vec<Vec<u8>>,
    has_unread_request: bool,
}

impl ReplacedCoordinator {
    pub fn new(fence: Fence, absence: Absence, back_at: u64) -> ReplacedCoordinator {
        ReplacedCoordinator {
            fence,
            absence,
            back_at: Some(back_at),
            unread_pings: Vec::new(),
            has_unread_request: false,
        }
    }

    fn receives(&self, shared: &Shared) -> bool {
        self.absence == Absence::Frozen || self.back_at.is_none_or(|back_at| shared.now >= back_at)
    }

    pub fn receive_ping(&mut self, ping: Vec<u8>, shared: &Shared) {
        if self.receives(shared) {
            self.unread_pings.push(ping);
        }
    }

    pub fn receive_request(&mut self, shared: &Shared) {
        self.has_unread_request |= self.receives(shared);
    }

    /// Reads what has arrived, with the pings first. Returns whether it has given way.
    pub fn step(&mut self, shared: &Shared) -> bool {
        if self.back_at.is_some_and(|back_at| shared.now < back_at) {
            return false;
        }
        let now = shared.instant();
        let has_reconnected = self.back_at.take().is_some() && self.absence == Absence::CutOff;
        if has_reconnected && !shared.has(Sabotage::NoListening) {
            self.fence.note_reconnection(now);
        }
        for ping in self.unread_pings.drain(..) {
            if self.fence.read_ping(&ping, now) == PingMeaning::GiveWay(Rival::Successor) {
                return true;
            }
        }
        let answers = self.has_unread_request && self.fence.listens_until(now).is_none();
        assert!(
            !answers,
            "promise 12: a replaced coordinator has answered a worker"
        );
        false
    }
}
