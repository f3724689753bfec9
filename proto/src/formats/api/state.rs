//! The states of units, jobs and workers, and the counts of units by state.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::formats::states;

states!(
    /// Where a unit stands.
    UnitState {
        /// It waits for its needs or for a worker.
        Pending = "pending",
        /// A worker holds a lease on it.
        Running = "running",
        /// It has succeeded, and its files are stored. This is final.
        Done = "done",
        /// It has failed, and has no retries left.
        Failed = "failed",
        /// It cannot go on until a person acts.
        Blocked = "blocked",
        /// It was stopped by `stop_early`. It still satisfies the units that need it.
        Skipped = "skipped",
        /// It was cancelled before it could finish.
        Cancelled = "cancelled"
    }
);

states!(
    /// Where a job stands as a whole.
    JobState {
        /// Some of it can still move.
        Running = "running",
        /// It has finished with success.
        Done = "done",
        /// Nothing more can run, and a unit has failed.
        Failed = "failed",
        /// It is held, or needs a person before it can go on.
        Blocked = "blocked",
        /// Its remaining work was cancelled.
        Cancelled = "cancelled"
    }
);

states!(
    /// Whether a worker is given units.
    WorkerState {
        /// It is in touch with the coordinator, and takes units.
        Up = "up",
        /// It has been drained, and takes no new units.
        Draining = "draining",
        /// The pool holds it to be broken, and gives it no units.
        Quarantined = "quarantined",
        /// The coordinator no longer hears from it.
        Lost = "lost"
    }
);

/// How many units are in each [`UnitState`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The units that wait for their needs or for a worker.
    pub pending: u32,
    /// The units that are leased to a worker.
    pub running: u32,
    /// The units that have succeeded.
    pub done: u32,
    /// The units that have failed and have no retries left.
    pub failed: u32,
    /// The units that need a person.
    pub blocked: u32,
    /// The units that `stop_early` has stopped.
    pub skipped: u32,
    /// The units that were cancelled.
    pub cancelled: u32,
}

/// The field of a [`Counts`] for a state, borrowed in the way given.
macro_rules! count_of {
    ($counts:ident, $state:ident, $($borrow:tt)+) => {
        match $state {
            UnitState::Pending => $($borrow)+ $counts.pending,
            UnitState::Running => $($borrow)+ $counts.running,
            UnitState::Done => $($borrow)+ $counts.done,
            UnitState::Failed => $($borrow)+ $counts.failed,
            UnitState::Blocked => $($borrow)+ $counts.blocked,
            UnitState::Skipped => $($borrow)+ $counts.skipped,
            UnitState::Cancelled => $($borrow)+ $counts.cancelled,
        }
    };
}

impl Index<UnitState> for Counts {
    type Output = u32;

    fn index(&self, state: UnitState) -> &u32 {
        count_of!(self, state, &)
    }
}

impl IndexMut<UnitState> for Counts {
    fn index_mut(&mut self, state: UnitState) -> &mut u32 {
        count_of!(self, state, &mut)
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Counts) {
        for &state in UnitState::ALL {
            self[state] += more[state];
        }
    }
}

impl Counts {
    /// Whether every unit is done or skipped, which are the states that satisfy a need.
    pub fn are_all_done(&self) -> bool {
        self.done + self.skipped == self.total()
    }

    /// The number of units in all states together.
    pub fn total(&self) -> u32 {
        UnitState::ALL.iter().map(|&state| self[state]).sum()
    }
}

/// Lists the states that have units, as in `8 done, 1 failed`.
impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use UnitState::*;
        let states = [Done, Skipped, Failed, Blocked, Cancelled, Running, Pending].into_iter();
        let parts = states
            .filter(|&state| self[state] > 0)
            .map(|state| format!("{} {state}", self[state]));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}
