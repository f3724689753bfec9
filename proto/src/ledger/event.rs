//! Every change of a pool's state. An event records a decision, never the rule that led to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::access::NewToken;
use crate::api::JobState;
use crate::attention::{Call, Response, Review};
use crate::ids::{HomeId, PoolKey, Signature};
use crate::machine::Machine;
use crate::plan::{Patch, Plan};
use crate::receipt::{Metric, Receipt, Revision};
use crate::steering::{Course, Steering};
use crate::trace::Trace;
use crate::{Hash, JobId, Token, WorkerName, is_default};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    PoolCreated {
        format: u32,
        key: PoolKey,
    },
    /// A worker has started, or has found other GPUs than it had before.
    WorkerJoined {
        worker: WorkerName,
        home: HomeId,
        incarnation: u64,
        machine: Box<Machine>,
        /// The random number of this start of the worker.
        #[serde(default, skip_serializing_if = "is_default")]
        start: Option<u64>,
    },
    WorkerDrained {
        worker: WorkerName,
        /// Its running units are handed back, not left to finish.
        now: bool,
    },
    /// Ends a drain or a quarantine.
    WorkerUndrained {
        worker: WorkerName,
    },
    WorkerQuarantined {
        worker: WorkerName,
        reason: String,
    },
    /// An operator put back an earlier state. What happened between that and now is lost.
    Restored {
        /// The leases that the events after this one void.
        leases: u64,
    },
    TokenCreated {
        #[serde(flatten)]
        token: NewToken,
    },
    TokenRevoked {
        name: String,
    },
    JobSubmitted {
        job: JobId,
        name: String,
        units: u64,
        plan: PlanRef,
        snapshot: Option<Hash>,
        /// Where the submitter says that the snapshot was taken.
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        git: Option<Revision>,
        #[serde(default, skip_serializing_if = "is_default")]
        owner: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        trace: Option<Trace>,
    },
    /// Nothing of the job can move any more.
    JobSettled {
        job: JobId,
        state: JobState,
        /// From 1. A job that is retried or resumed settles again.
        round: u32,
        /// How long it had been moving.
        moved_ms: u64,
    },
    UnitsAdded {
        job: JobId,
        units: u64,
        plan: PlanRef,
        snapshot: Option<Hash>,
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        git: Option<Revision>,
        /// They are the follow-ups of this unit, whose receipt is the next event.
        #[serde(default, skip_serializing_if = "is_default")]
        emitter: Option<String>,
    },
    Steered {
        job: JobId,
        /// What was decided, for people.
        notes: Vec<String>,
        #[serde(flatten)]
        steering: Box<Steering>,
        /// A tree of the stored files that its state has come to name.
        keeps: Hash,
    },
    ReviewRequested {
        job: JobId,
        unit: String,
        attempt: u32,
        #[serde(flatten)]
        review: Box<Review>,
    },
    ReviewAnswered {
        job: JobId,
        unit: String,
        #[serde(flatten)]
        response: Response,
        /// Absent: the plan's time for an answer ran out.
        by: Option<String>,
    },
    /// It changes no unit.
    Attention {
        job: JobId,
        call: Call,
        #[serde(default, skip_serializing_if = "is_default")]
        unit: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        group: Option<String>,
        message: String,
    },
    /// The job has come to have units of `group` that are not done, or no longer has any.
    Grouped {
        job: JobId,
        group: String,
        done: bool,
    },
    Leased {
        job: JobId,
        unit: String,
        #[serde(flatten)]
        lease: Lease,
    },
    /// The worker started nothing under the lease, so the attempt's number is used again.
    LeaseReturned {
        job: JobId,
        unit: String,
    },
    LeaseExpired {
        job: JobId,
        unit: String,
        attempt: u32,
        worker: WorkerName,
        /// Whether it counts towards blocking the unit.
        counted: bool,
        /// The attempt may still be running, and counts if its worker returns before the unit is finished.
        #[serde(default, skip_serializing_if = "is_default")]
        may_return: bool,
        verdict: Verdict,
        reason: String,
        #[serde(default, skip_serializing_if = "is_default")]
        gpus: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        times: Option<Times>,
    },
    Receipt {
        verdict: Verdict,
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        times: Option<Times>,
        /// A study deals with what went wrong, so no person need.
        #[serde(default, skip_serializing_if = "is_default")]
        handled: bool,
        receipt: Box<Receipt>,
    },
    /// A running attempt uploaded `$MUSTER_CHECKPOINT`.
    ProgressSaved {
        job: JobId,
        unit: String,
        tree: Hash,
    },
    RungReached {
        job: JobId,
        unit: String,
        step: u64,
        value: Metric,
        /// Why it is stopped here, if it is.
        #[serde(default, skip_serializing_if = "is_default")]
        stop: Option<String>,
    },
    /// The unit is done by the receipt in event `receipt`.
    Reused {
        job: JobId,
        unit: String,
        receipt: u64,
        attempt: u32,
        /// The job and unit that ran.
        from: String,
    },
    NothingToReuse {
        job: JobId,
        unit: String,
    },
    /// A failure on a worker or a GPU that turned out to be broken is struck out.
    FailureVoided {
        job: JobId,
        unit: String,
        worker: WorkerName,
        /// Present if only this GPU of the worker is broken.
        #[serde(default, skip_serializing_if = "is_default")]
        gpu: Option<String>,
    },
    /// Failed and blocked units return to pending: all, or those of `unit`.
    Retried {
        job: JobId,
        #[serde(default, skip_serializing_if = "is_default")]
        unit: Option<String>,
        /// Cancelled units return too.
        #[serde(default, skip_serializing_if = "is_default")]
        cancelled: bool,
        /// New code for every unit of the job that is now pending.
        #[serde(default, skip_serializing_if = "is_default")]
        snapshot: Option<Hash>,
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        git: Option<Revision>,
        /// The new code is handed the checkpoints that the old code left.
        #[serde(default, skip_serializing_if = "is_default")]
        keep_checkpoint: bool,
        /// The units that return start without their checkpoints.
        #[serde(default, skip_serializing_if = "is_default")]
        drop_checkpoint: bool,
        /// New settings for the units that return, and for the pending ones of `unit`.
        #[serde(default, skip_serializing_if = "is_default")]
        set: Option<Box<Patch>>,
    },
    /// Pending, running and blocked units are cancelled: all, or those of `unit`.
    Cancelled {
        job: JobId,
        #[serde(default, skip_serializing_if = "is_default")]
        unit: Option<String>,
    },
    Held {
        job: JobId,
        reason: String,
        /// The pool held it, not a person.
        #[serde(default, skip_serializing_if = "is_default")]
        automatic: bool,
    },
    Resumed {
        job: JobId,
    },
    /// `gc` dropped this job's claim on the artifacts of these receipts.
    ArtifactsDropped {
        job: JobId,
        receipts: Vec<u64>,
    },
    /// The last line of an export. It is not part of the stored chain.
    Checkpoint {
        key: PoolKey,
        signature: Signature,
    },
}

impl Event {
    /// The job that it changes. A job's state follows from its own events alone.
    pub fn job(&self) -> Option<JobId> {
        match self {
            Event::PoolCreated { .. }
            | Event::WorkerJoined { .. }
            | Event::WorkerDrained { .. }
            | Event::WorkerUndrained { .. }
            | Event::WorkerQuarantined { .. }
            | Event::Restored { .. }
            | Event::TokenCreated { .. }
            | Event::TokenRevoked { .. }
            | Event::Checkpoint { .. } => None,
            Event::Receipt { receipt, .. } => Some(receipt.job),
            Event::JobSubmitted { job, .. }
            | Event::UnitsAdded { job, .. }
            | Event::JobSettled { job, .. }
            | Event::Steered { job, .. }
            | Event::ReviewRequested { job, .. }
            | Event::ReviewAnswered { job, .. }
            | Event::Attention { job, .. }
            | Event::Grouped { job, .. }
            | Event::Leased { job, .. }
            | Event::LeaseReturned { job, .. }
            | Event::LeaseExpired { job, .. }
            | Event::ProgressSaved { job, .. }
            | Event::RungReached { job, .. }
            | Event::Reused { job, .. }
            | Event::NothingToReuse { job, .. }
            | Event::FailureVoided { job, .. }
            | Event::Retried { job, .. }
            | Event::Cancelled { job, .. }
            | Event::Held { job, .. }
            | Event::Resumed { job }
            | Event::ArtifactsDropped { job, .. } => Some(*job),
        }
    }

    /// Whether a person should look at it.
    pub fn needs_attention(&self) -> bool {
        match self {
            Event::Receipt { verdict, handled: false, .. } | Event::LeaseExpired { verdict, .. } => {
                matches!(verdict, Verdict::Failed | Verdict::Blocked)
            }
            Event::Held { automatic, .. } => *automatic,
            Event::ReviewRequested { review, .. } => review.pauses(),
            Event::Steered { steering, notes, .. } => steering
                .campaign
                .as_ref()
                .map_or(steering.course == Course::Blocked && !notes.is_empty(), |record| {
                    record.needs_a_person()
                }),
            // Whatever blocked or cancelled it has had its own event.
            Event::JobSettled { state, .. } => matches!(state, JobState::Done | JobState::Failed),
            Event::WorkerQuarantined { .. } | Event::Attention { .. } => true,
            _ => false,
        }
    }

    /// What a study or a campaign has decided in it, for people.
    pub fn decisions(&self) -> Vec<String> {
        let Event::Steered { notes, steering, .. } = self else { return Vec::new() };
        notes
            .iter()
            .cloned()
            .chain(steering.campaign.iter().flat_map(|record| &record.verdicts).map(ToString::to_string))
            .collect()
    }

    pub fn plan_mut(&mut self) -> Option<&mut PlanRef> {
        match self {
            Event::JobSubmitted { plan, .. } | Event::UnitsAdded { plan, .. } => Some(plan),
            _ => None,
        }
    }
}

/// A resolved plan. The ledger holds its hash, and whoever replays the event loads the body.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PlanRef {
    pub hash: Hash,
    #[serde(skip)]
    pub body: Option<Arc<Plan>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub attempt: u32,
    pub worker: WorkerName,
    pub incarnation: u64,
    pub token: Token,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: Vec<String>,
    /// Its share of each GPU. Absent: they are its alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vram_mib: Option<u64>,
    /// Granted before a slot was free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ahead: bool,
    /// Nothing else runs on the worker meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    /// It had expired, and its worker has come back with the attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reinstated: bool,
}

/// An attempt by the coordinator's clock. Its lease ended with the event that holds these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    /// From when the unit could have started until it was leased.
    pub waited_ms: u64,
    pub leased_ms: u64,
}

/// What the end of an attempt means for its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Done,
    Failed,
    Blocked,
    Skipped,
    /// Pending again, with one of its `retries` spent.
    Retry,
    /// Pending again, with no retry spent. So are the three that follow.
    Again,
    HandedBack,
    /// On another worker, to see whether this one is broken.
    Elsewhere,
    MoreRoom(Room),
    /// The unit was cancelled meanwhile, so the attempt changes nothing.
    Void,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Room {
    Mib(u64),
    WholeGpu,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Verdict::Done => "done",
            Verdict::Failed => "failed",
            Verdict::Blocked => "blocked",
            Verdict::Skipped => "skipped",
            Verdict::Void => "ended, cancelled,",
            _ => "pending again",
        })
    }
}
