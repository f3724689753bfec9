//! What outlasts every simulated process: the time, the seed's generator, the disk and the judge.

use std::ops::Range;
use std::time::{Duration, Instant};

use muster_engine::decider::Time;
use muster_proto::Timestamp;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::disk::Disk;
use crate::judge::Judge;
use crate::scripted::Store;

/// The period of a lease. All times are milliseconds.
pub const LEASE: u64 = 4_000;
/// Faults strike until this time.
const STORM: u64 = 10 * LEASE;
/// The names of the workers.
pub const NAMES: [&str; 3] = ["a", "b", "c"];

/// A safeguard that is switched off, to show that the simulation notices.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    /// A receipt counts whatever its lease.
    NoFencing,
    /// An expired lease stays expired.
    NoReinstating,
    /// Commands end with their worker, even if it restarts in place.
    NoTakeOver,
    /// A new worker ignores the checkpoints on its disk.
    NoSalvage,
    /// A worker sends no heartbeat while it uploads.
    UploadsBlockHeartbeats,
    /// A coordinator answers as soon as its connection is back.
    NoListening,
    /// Every coordinator has the same epoch.
    NoEpochs,
    /// Workers do not say which starts their home remembers.
    NoStartNumbers,
}

pub struct Shared {
    pub now: u64,
    origin: Instant,
    is_traced: bool,
    pub rng: ChaCha8Rng,
    pub disk: Disk,
    /// The files of studies and campaigns.
    pub store: Store,
    pub judge: Judge,
    sabotage: Option<Sabotage>,
}

impl Shared {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Shared {
        Shared {
            now: 0,
            origin: Instant::now(),
            is_traced: std::env::var_os("TRACE").is_some(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            disk: Disk::default(),
            store: Store::default(),
            judge: Judge::default(),
            sabotage,
        }
    }

    pub fn has(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    pub fn draw(&mut self, range: Range<u64>) -> u64 {
        self.rng.random_range(range)
    }

    /// Returns a time that is a random number of milliseconds from now.
    pub fn draw_time(&mut self, delay: Range<u64>) -> u64 {
        self.now + self.draw(delay)
    }

    pub fn instant(&self) -> Instant {
        self.origin + Duration::from_millis(self.now)
    }

    /// Returns the first simulated time that is not before `instant`.
    pub fn time_of(&self, instant: Instant) -> u64 {
        (instant - self.origin).as_nanos().div_ceil(1_000_000) as u64
    }

    pub fn wall(&self) -> Timestamp {
        Timestamp::from_millisecond(1_800_000_000_000 + self.now as i64).unwrap()
    }

    pub fn time(&self) -> Time {
        Time {
            wall: self.wall(),
            monotonic: self.instant(),
        }
    }

    pub fn is_stormy(&self) -> bool {
        self.now < STORM
    }

    /// Prints a line of the story, if `TRACE` is set.
    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:>7} {}", self.now, line());
        }
    }
}
