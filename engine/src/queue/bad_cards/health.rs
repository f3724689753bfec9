//! The record of failures on one GPU (a card), with the times for which the card is backed off or
//! set aside.

use crate::queue::UnitIndex;
use muster_proto::JobId;
use std::collections::{BTreeMap, BTreeSet};

/// The first backoff of a suspect card, which keeps it from failing a whole matrix in a moment. Each
/// later backoff is twice as long.
const FIRST_BACKOFF_MS: u64 = 2_000;

const LONGEST_BACKOFF_MS: u64 = 60_000;

/// How long a card is first set aside after a hardware fault. The time doubles with each repeat.
const ASIDE_AFTER_HARDWARE_ERROR_MS: u64 = 600_000;

/// How long a card is first set aside after another error. It is shorter, since the unit may just
/// have been flaky.
const ASIDE_AFTER_OTHER_ERROR_MS: u64 = 120_000;

const LONGEST_ASIDE_MS: u64 = 3_600_000;

/// What has gone wrong on a card since its last success. Times are on the lease clock.
#[derive(Clone, Debug, Default)]
pub(in crate::queue) struct CardHealth {
    pub(super) failures: BTreeMap<JobId, BTreeSet<UnitIndex>>,
    /// The ledger's newest event at the time of the last failure.
    pub(super) failed_at_seq: u64,
    /// The newest CUDA error among them that may be the card's fault.
    pub error: Option<String>,
    pub has_hardware_fault: bool,
    /// The unit that is tried elsewhere to tell about failures with no CUDA error.
    pub(super) probe: Option<(JobId, UnitIndex)>,
    pub(super) times_cleared: u32,
    backoffs: u32,
    backoff_until: u64,
    /// Why it was last set aside. This stays when its time is up.
    pub(super) aside_because: Option<String>,
    times_set_aside: u32,
    aside_until: u64,
}

impl CardHealth {
    /// Returns why the card is set aside and for how many more milliseconds, if it is.
    pub fn aside(&self, now: u64) -> Option<(&str, u64)> {
        self.aside_because
            .as_deref()
            .filter(|_| now < self.aside_until)
            .map(|why| (why, self.aside_until - now))
    }

    /// Whether the card is in a backoff for `job`. That applies only to jobs that failed on it,
    /// since the fault may be theirs.
    pub fn is_backing_off_for(&self, job: JobId, now: u64) -> bool {
        now < self.backoff_until && self.failures.contains_key(&job)
    }

    pub(super) fn has_failed(&self, job: JobId, index: UnitIndex) -> bool {
        self.failures
            .get(&job)
            .is_some_and(|units| units.contains(&index))
    }

    pub(super) fn failure_count(&self) -> usize {
        self.failures.values().map(BTreeSet::len).sum()
    }

    pub(super) fn back_off(&mut self, now: u64) {
        // Units that shared the card fail together, and that is one event.
        if now >= self.backoff_until {
            self.backoff_until =
                now + (FIRST_BACKOFF_MS << self.backoffs.min(16)).min(LONGEST_BACKOFF_MS);
            self.backoffs += 1;
        }
    }

    pub(super) fn set_aside(&mut self, reason: String, now: u64) {
        if now >= self.aside_until {
            let first_ms = if self.has_hardware_fault {
                ASIDE_AFTER_HARDWARE_ERROR_MS
            } else {
                ASIDE_AFTER_OTHER_ERROR_MS
            };
            self.aside_until =
                now + (first_ms << self.times_set_aside.min(16)).min(LONGEST_ASIDE_MS);
            self.times_set_aside += 1;
            self.aside_because = Some(reason);
        }
    }

    pub(super) fn drop_suspicion(&mut self) {
        self.error = None;
        self.has_hardware_fault &= self.aside_because.is_some();
        self.probe = None;
        self.backoff_until = 0;
    }
}
