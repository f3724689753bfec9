//! `checkpoint_every` on several nodes: saves their folders in rounds, so that the shards are of one step.
//!
//! Round `r` has two barriers, which the coordinator relays. At `2r` the nodes gather. Each then copies its folder, and
//! waits at `2r + 1` until all have. After a pause it checks that its folder has not changed since the copy began. If
//! that holds on every node, all folders were as copied during that whole pause, whatever the machines' clocks say.
//! The coordinator joins only folders of the same round.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_proto::nodes::{Barriers, SavedRound};

use super::periodic::{CheckpointSaver, ROUNDS_BEFORE_WARNING, SaveOutcome};
use crate::host::{Event, Events};
use crate::link::Transfer;
use crate::slot::Control;

/// For how long all folders must stand still. Nodes begin one save at slightly different moments.
const QUIET_FOR: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The ways in which a node waits. Each ends at once when the command has.
struct Waits<'a> {
    control: &'a Control,
    events: &'a Events,
    is_over: &'a AtomicBool,
}

impl Waits<'_> {
    fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    fn pause(&self, length: Duration) {
        let end = Instant::now() + length;
        while !self.is_over() && Instant::now() < end {
            std::thread::park_timeout(end.saturating_duration_since(Instant::now()));
        }
    }

    /// Waits until every node has reached `barrier`.
    fn until_all_reach(&self, barrier: u64) -> Option<Barriers> {
        while !self.is_over() {
            let barriers = self.control.meeting().and_then(|meeting| meeting.barriers);
            if barriers.is_some_and(|barriers| barriers.by_all >= barrier) {
                return barriers;
            }
            std::thread::park_timeout(POLL_INTERVAL);
        }
        None
    }

    fn pass(&self, barrier: u64) {
        self.control.update_node(|news| news.barrier = barrier);
        self.events.send(Event::StatusChanged);
        self.until_all_reach(barrier);
    }
}

impl CheckpointSaver<'_> {
    /// Saves with the other nodes until `is_over`. Returns a warning if it could not for a long time. The command
    /// started at `started_ms`, under an earlier worker if it `is_taken_over`.
    pub fn run_in_rounds(
        mut self,
        every: Duration,
        events: &Events,
        is_over: &AtomicBool,
        started_ms: i64,
        mut is_taken_over: bool,
    ) -> Option<String> {
        let control = &*self.task.control;
        let waits = Waits {
            control,
            events,
            is_over,
        };
        let transfer = Transfer {
            worker: self.worker,
            should_stop: &|| waits.is_over(),
        };
        let mut round = 0;
        let mut blocked_rounds = 0;
        let mut warning = None;
        loop {
            waits.pause(every);
            let Some(barriers) = waits.until_all_reach(0) else {
                return warning;
            };
            // The earlier worker may have taken part in the newest round, which must not be copied twice.
            let newest = barriers.by_any / 2 + u64::from(std::mem::take(&mut is_taken_over));
            round = newest.max(round + 1);
            waits.pass(2 * round);
            let outcome = self.save(&transfer, &|| {
                waits.pass(2 * round + 1);
                waits.pause(QUIET_FOR);
            });
            let tree = match outcome.unwrap_or_else(|error| SaveOutcome::Blocked(error.to_string()))
            {
                _ if waits.is_over() => return warning,
                SaveOutcome::Saved(tree) => Some(tree),
                SaveOutcome::NothingNew => control.hold().checkpoint,
                SaveOutcome::Blocked(why) => {
                    waits.pass(2 * round + 1);
                    blocked_rounds += 1;
                    if blocked_rounds == ROUNDS_BEFORE_WARNING {
                        warning = Some(self.warn(&why));
                    }
                    continue;
                }
            };
            if tree.is_none() && self.has_saved_files() {
                // The pool has lost the folder during this round.
                continue;
            }
            blocked_rounds = 0;
            warning = None;
            let saved = SavedRound {
                round,
                has_files: tree.is_some(),
                has_written: tree.is_some()
                    && self.place.saved_at_ms().is_ok_and(|at| at >= started_ms),
            };
            control.set_saved_round(saved, tree);
            events.send(Event::StatusChanged);
        }
    }
}
