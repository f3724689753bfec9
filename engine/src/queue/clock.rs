//! The lease clock, by which leases expire. It advances only while the coordinator can hear its
//! workers.

use std::time::{Duration, Instant};

use muster_proto::Timestamp;

use super::{Now, Queue};

/// How often the coordinator pings itself, through the bus and its own loop.
pub fn ping_period(lease_ms: u64) -> Duration {
    Duration::from_millis((lease_ms / 10).clamp(20, 500))
}

/// A clock that advances only while the coordinator's pings to itself keep coming back.
#[derive(Default)]
pub struct LeaseClock {
    millis: u64,
    last_ping: Option<Instant>,
}

impl LeaseClock {
    /// Returns the current time: this clock's reading, with the wall time `wall`.
    pub fn now(&self, wall: Timestamp) -> Now {
        Now {
            wall,
            lease_clock: self.millis,
        }
    }

    /// Advances the clock for a ping that came back at `at`, and expires overdue leases.
    ///
    /// Time passes only between pings that follow each other closely, so it stands still while the
    /// bus, the loop or the whole process does. After a longer gap every lease gets a full period.
    pub fn record_ping(&mut self, queue: &mut Queue, at: Instant, wall: Timestamp) {
        let gap = self
            .last_ping
            .replace(at)
            .map(|last| at - last)
            .filter(|gap| *gap <= ping_period(queue.lease_ms) * 4);
        self.millis += gap.map_or(0, |gap| gap.as_millis() as u64);
        queue.at(self.now(wall));
        if gap.is_some() {
            queue.tick()
        } else {
            queue.extend_all_leases()
        }
    }
}
