//! The state of one unit: the few numbers that every unit has, the history that only some have, and
//! the lease of a running attempt.

use super::millis_since;
use super::nodes::{NodesRecord, ReportedNode};
use crate::queue::bad_cards::CardId;
use muster_proto::api::UnitState;
use muster_proto::attention::{AlertKind, Response, Review};
use muster_proto::ledger::{Lease, LeaseTimes, RetryVram, Verdict};
use muster_proto::plan::Spec;
use muster_proto::{Hash, Timestamp, WorkerName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::queue) struct Unit {
    pub state: UnitState,
    pub block: u32,
    pub(super) spec: u32,
    pub(super) snapshot: u32,
    pub attempts: u32,
    /// The attempt and the event of its newest receipt.
    pub(super) receipt: Option<(u32, u64)>,
    /// The worker that has its bulky files.
    pub(super) holder: Option<u16>,
    /// The worker that has the bulky files which it needs. It is set when the unit becomes ready.
    pub(super) preferred_worker: Option<u16>,
    /// Whether a search for a receipt to reuse has found none.
    pub(super) is_reuse_checked: bool,
    /// When it last became ready, in milliseconds since 1970.
    pub(super) ready_ms: i64,
}

/// The state that only some units need, such as failures and checkpoints. It is kept apart so that
/// [`Unit`] stays small.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::queue) struct UnitHistory {
    pub reason: Option<String>,
    pub failures: u16,
    pub expiries: u8,
    pub free_attempts: u8,
    pub hand_backs: u8,
    /// How often it has made room for a better claim. Those are not among its `hand_backs`.
    pub preemptions: u32,
    /// Whether it has lost a lease. If so, it is never granted ahead.
    #[serde(rename = "lost")]
    pub has_lost_lease: bool,
    #[serde(rename = "avoid")]
    pub avoided_worker: Option<WorkerName>,
    /// The GPUs of each attempt since its last counted failure that failed at no cost.
    pub failed_on: Vec<Vec<CardId>>,
    #[serde(rename = "room")]
    pub retry_vram: Option<RetryVram>,
    /// The most GPU memory that it had taken when it ran out.
    pub outgrown_mib: u64,
    pub checkpoint: Option<Hash>,
    /// Whether earlier code made that checkpoint. If so, the unit's receipt must not be reused as a
    /// clean run.
    pub has_checkpoint_of_other_code: bool,
    /// How long attempts had worked when that checkpoint was saved.
    pub checkpoint_work_ms: u64,
    /// Its expired leases whose attempts may still be running, each with whether it counted against the unit.
    pub(super) expired: Vec<(LeaseRecord, bool)>,
    /// The series of its last attempt that had one.
    pub series: Option<Hash>,
    pub(super) earlier_receipts: Vec<(u32, u64)>,
    /// The follow-ups of the cell that it follows.
    #[serde(rename = "waits")]
    pub(super) awaited_follow_ups: Vec<u32>,
    /// The nodes of all its attempts that have been reported, if it has several nodes.
    #[serde(default)]
    pub(super) reported_nodes: Vec<ReportedNode>,
    /// Those of its nodes that are known to write a part of its checkpoint.
    #[serde(default)]
    pub saving_nodes: BTreeSet<u32>,
}

/// A lease, with the state of the attempt that runs under it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::queue) struct LeaseRecord {
    pub lease: Lease,
    /// The event that granted it.
    pub seq: u64,
    /// The unit's spec at the time of the grant. `retry --set` may have changed the unit's own
    /// since.
    pub spec: Arc<Spec>,
    #[serde(rename = "ending")]
    pub stop_cause: Option<StopCause>,
    /// For whom the attempt is being handed back, if it has been pre-empted. Its work still counts.
    pub preemption: Option<String>,
    pub at: Timestamp,
    pub(super) waited_ms: u64,
    /// The working time that is already in the checkpoint from which the attempt starts.
    pub head_start_ms: u64,
    /// The event in which it expired, if it has.
    pub expired_in: u64,
    /// The number of its newest request for a review.
    pub reviews: u32,
    /// The request for a review that waits for an answer, and when it was made.
    pub open_review: Option<(Review, Timestamp)>,
    /// The answer to its newest request for a review.
    pub response: Option<Response>,
    /// The last notification that the attempt was silent, and its time.
    pub silence: Option<(AlertKind, Timestamp)>,
    /// Whether its owner has been told that it holds a GPU without using it, and it has not used that GPU since.
    pub was_reported_idle_gpu: bool,
    /// The state of its nodes, if it has several.
    #[serde(default)]
    pub nodes: Option<Box<NodesRecord>>,
}

impl LeaseRecord {
    /// Returns the lease of one of its nodes. An ordinary attempt has only node 0.
    pub fn node(&self, rank: u32) -> &Lease {
        match rank.checked_sub(1) {
            Some(peer) => &self.lease.peers[peer as usize],
            None => &self.lease,
        }
    }

    /// Returns how long the unit has taken so far, with the work in the checkpoint from which the attempt began.
    pub fn worked_ms(&self, now: Timestamp) -> u64 {
        self.head_start_ms + self.times(now).leased_ms
    }

    pub fn times(&self, now: Timestamp) -> LeaseTimes {
        LeaseTimes {
            waited_ms: self.waited_ms,
            leased_ms: millis_since(self.at.as_millisecond(), now),
        }
    }
}

/// Why a running attempt is being stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::queue) enum StopCause {
    Cancelled,
    Outranked(String),
}

impl UnitHistory {
    /// Gives a unit that is retried a fresh start. What it has made so far stays.
    pub(super) fn forget_failures(&mut self) {
        let before = std::mem::take(self);
        *self = UnitHistory {
            checkpoint: before.checkpoint,
            has_checkpoint_of_other_code: before.has_checkpoint_of_other_code,
            checkpoint_work_ms: before.checkpoint_work_ms,
            expired: before
                .expired
                .into_iter()
                .map(|(leased, _)| (leased, false))
                .collect(),
            series: before.series,
            earlier_receipts: before.earlier_receipts,
            has_lost_lease: before.has_lost_lease,
            awaited_follow_ups: before.awaited_follow_ups,
            reported_nodes: before.reported_nodes,
            saving_nodes: before.saving_nodes,
            ..UnitHistory::default()
        };
    }

    pub(super) fn apply_verdict(
        &mut self,
        verdict: Verdict,
        reason: Option<String>,
        worker: WorkerName,
        was_preempted: bool,
    ) {
        self.reason = reason;
        self.avoided_worker = (verdict == Verdict::Elsewhere).then_some(worker);
        match verdict {
            Verdict::Retry | Verdict::Failed => {
                self.failures += 1;
                self.failed_on.clear();
            }
            Verdict::Again | Verdict::Elsewhere => {
                self.free_attempts = self.free_attempts.saturating_add(1)
            }
            Verdict::HandedBack if was_preempted => self.preemptions += 1,
            Verdict::HandedBack => self.hand_backs = self.hand_backs.saturating_add(1),
            Verdict::MoreRoom(room) => self.retry_vram = Some(room),
            Verdict::Done | Verdict::Skipped | Verdict::Blocked | Verdict::Void => {}
        }
    }
}
