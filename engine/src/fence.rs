//! Decides which of two coordinators serves a pool.
//!
//! A coordinator that starts asks whether another answers, and refuses to start if one does. One that is
//! stalled or cut off cannot answer. So each start also takes a higher epoch, which it names in the pings
//! that it publishes. A coordinator that hears a higher epoch of its pool has been replaced, and stops.
//!
//! Two rules keep it silent until it has heard that ping. After a lost connection, it only listens for
//! a while. And it ignores the requests of workers that name a higher epoch. A worker's word does no
//! more than that, so no worker can stop a coordinator.

use std::time::{Duration, Instant};

use muster_proto::Timestamp;
use muster_proto::files::to_json;
use muster_proto::ids::PoolKey;
use serde::{Deserialize, Serialize};

use crate::queue::ping_period;

/// After a lost connection, a coordinator listens for this many ping periods before it answers.
const PINGS_TO_LISTEN: u32 = 3;

/// One start of a coordinator. A later start compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    /// The number that workers learn.
    pub number: u64,
    /// A random number, which decides between two copies of a home that took the same `number`.
    pub tie_break: u64,
}

impl Epoch {
    /// Returns the epoch of a start at `now`, on a home whose last epoch had the number `last`.
    pub fn after(last: u64, now: Timestamp, tie_break: u64) -> Epoch {
        // An old copy or a backup does not know of later starts. The clock puts it after them all the same.
        let now = u64::try_from(now.as_millisecond()).unwrap_or(0);
        Epoch {
            number: now.max(last.saturating_add(1)),
            tie_break,
        }
    }
}

/// What a coordinator publishes to itself, and so to any other on the same subjects.
#[derive(Serialize, Deserialize)]
struct Ping {
    key: PoolKey,
    epoch: Epoch,
    /// Counts the pings of this epoch.
    number: u64,
}

/// Another coordinator, to which this one must give way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rival {
    /// It has the same key, so it runs on a copy or a backup of this home, and it started later.
    Successor,
    /// It has another key, and had these subjects first.
    OtherPool,
    /// It knows no epochs, so it would not give way itself.
    OlderRelease,
}

/// What a ping means to the coordinator that has received it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PingMeaning {
    /// Its own ping with this number has come back, so it can hear its workers.
    Echo(u64),
    /// It must stop.
    GiveWay(Rival),
    /// There is nothing to do.
    Nothing,
}

/// One coordinator's view of whether it may answer workers.
#[derive(Clone, Copy)]
pub struct Fence {
    key: PoolKey,
    epoch: Epoch,
    listening_time: Duration,
    reconnected_at: Option<Instant>,
}

impl Fence {
    /// Makes the fence of a coordinator that has just started.
    pub fn new(key: PoolKey, epoch: Epoch, lease_ms: u64) -> Fence {
        Fence {
            key,
            epoch,
            listening_time: ping_period(lease_ms) * PINGS_TO_LISTEN,
            reconnected_at: None,
        }
    }

    /// Returns this coordinator's epoch.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Returns the message of this coordinator's ping with this number.
    pub fn ping(&self, number: u64) -> Vec<u8> {
        to_json(&Ping {
            key: self.key,
            epoch: self.epoch,
            number,
        })
    }

    /// Notes that the connection was lost and is back. A successor's pings may have been missed.
    pub fn note_reconnection(&mut self, now: Instant) {
        self.reconnected_at = Some(now);
    }

    /// Returns the time until which requests must wait, if they must.
    pub fn listens_until(&self, now: Instant) -> Option<Instant> {
        let until = self.reconnected_at? + self.listening_time;
        (now < until).then_some(until)
    }

    /// Whether a worker that names this epoch follows a later coordinator, and must get no answer.
    pub fn is_behind(&self, worker_epoch: u64) -> bool {
        worker_epoch > self.epoch.number
    }

    /// Reads a ping that has arrived at `now`.
    pub fn read_ping(&self, message: &[u8], now: Instant) -> PingMeaning {
        if serde_json::from_slice::<u64>(message).is_ok() {
            return PingMeaning::GiveWay(Rival::OlderRelease);
        }
        let Ok(ping) = serde_json::from_slice::<Ping>(message) else {
            return PingMeaning::Nothing;
        };
        if ping.key == self.key && ping.epoch > self.epoch {
            PingMeaning::GiveWay(Rival::Successor)
        } else if ping.key != self.key && ping.epoch < self.epoch {
            PingMeaning::GiveWay(Rival::OtherPool)
        } else if ping.epoch == self.epoch && self.listens_until(now).is_none() {
            // No lease time may pass while workers get no answers.
            PingMeaning::Echo(ping.number)
        } else {
            PingMeaning::Nothing
        }
    }
}
