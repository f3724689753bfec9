//! Every change of a pool's state. An event records a decision, never the rule that led to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Lease, LeaseTimes, Verdict};
use crate::formats::access::NewToken;
use crate::formats::api::{JobState, UnitState};
use crate::formats::attention::{AlertKind, Response, Review};
use crate::formats::data::DataSet;
use crate::formats::ids::{HomeId, PoolKey, SealingKey, Signature};
use crate::formats::image::Image;
use crate::formats::is_default;
use crate::formats::machine::Machine;
use crate::formats::nodes::NodeEnd;
use crate::formats::plan::{Patch, Plan};
use crate::formats::quota::Quota;
use crate::formats::receipt::{Metric, Receipt, Revision};
use crate::formats::steering::DriverStatus;
use crate::formats::trace::Trace;
use crate::{Hash, JobId, Timestamp, WorkerName};

/// One change of a pool's state, as the ledger records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// The pool was created. This is the first event of every ledger.
    PoolCreated {
        /// The [`FORMAT`](super::FORMAT) of the ledger's events.
        format: u32,
        /// The pool's public key, with which its exports are checked.
        key: PoolKey,
    },
    /// A worker has started, or has found other GPUs than it had before.
    WorkerJoined {
        /// The worker's name.
        worker: WorkerName,
        /// The id of the home that it runs on.
        home: HomeId,
        /// How many times a worker has started on that home.
        incarnation: u64,
        /// What it has to offer.
        machine: Box<Machine>,
        /// The random number of this start of the worker.
        #[serde(default, skip_serializing_if = "is_default")]
        start: Option<u64>,
        /// The key to which the secrets of its leases are sealed. An older worker has none.
        #[serde(default, skip_serializing_if = "is_default")]
        key: Option<SealingKey>,
    },
    /// A worker is given no more units.
    WorkerDrained {
        /// The worker's name.
        worker: WorkerName,
        /// Whether its running units are handed back, and not left to finish.
        now: bool,
    },
    /// A worker's drain or quarantine has ended.
    WorkerUndrained {
        /// The worker's name.
        worker: WorkerName,
    },
    /// A worker seems to be broken, and is given no more units.
    WorkerQuarantined {
        /// The worker's name.
        worker: WorkerName,
        /// What made it seem broken.
        reason: String,
    },
    /// A worker was told to stop or has ended by itself, and has said goodbye.
    WorkerStopped {
        /// The worker's name.
        worker: WorkerName,
        /// Why it ended, if nobody told it to stop.
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Option<String>,
    },
    /// An admin has removed a worker that is gone from the list of workers.
    WorkerForgotten {
        /// The worker's name.
        worker: WorkerName,
        /// How many bulky files had their only copy on it.
        #[serde(default, skip_serializing_if = "is_default")]
        bulky_files: u64,
    },
    /// An operator put back an earlier state. What happened between that and now is lost.
    Restored {
        /// How many leases the events after this one void.
        leases: u64,
    },
    /// A token for the API was created.
    TokenCreated {
        /// Its name, its role and its hash.
        #[serde(flatten)]
        token: NewToken,
    },
    /// A token for the API is no longer accepted.
    TokenRevoked {
        /// The token's name.
        name: String,
    },
    /// An invite was handed out for the first time, or was given another expiry. Its password is not recorded.
    InviteCreated {
        /// The one worker that it admits. If it is absent, it admits any name.
        #[serde(default, skip_serializing_if = "is_default")]
        worker: Option<WorkerName>,
        /// The name of the token that asked for it.
        by: String,
        /// When it ends by itself.
        #[serde(default, skip_serializing_if = "is_default")]
        expires: Option<Timestamp>,
    },
    /// An invite admits nobody any more.
    InviteRevoked {
        /// The one worker that it admitted. If it is absent, it admitted any name.
        #[serde(default, skip_serializing_if = "is_default")]
        worker: Option<WorkerName>,
        /// The name of the token that revoked it. It is absent if the invite has expired.
        by: Option<String>,
    },
    /// A scheduled backup has failed, and the one before it had not.
    BackupFailed {
        /// Why, for people.
        reason: String,
    },
    /// A data set was stored, or was given new content.
    DataSetAdded {
        /// The data set.
        #[serde(flatten)]
        set: DataSet,
        /// The name of the token that added this content.
        by: String,
    },
    /// A data set was removed.
    DataSetRemoved {
        /// Its name.
        name: String,
        /// The name of the token that removed it.
        by: String,
    },
    /// A quota was set or changed.
    QuotaSet {
        /// Whose it is. It is absent for the default quota.
        #[serde(default, skip_serializing_if = "is_default")]
        owner: Option<String>,
        /// All the terms that it now sets.
        #[serde(flatten)]
        quota: Quota,
    },
    /// A quota was removed.
    QuotaRemoved {
        /// Whose it was. It is absent for the default quota.
        #[serde(default, skip_serializing_if = "is_default")]
        owner: Option<String>,
    },
    /// A person's recent use of GPUs was written down, so that it outlasts a restart.
    UseRecorded {
        /// The person.
        owner: String,
        /// Their use until now in GPU milliseconds, with its decay.
        gpu_ms: u64,
    },
    /// A plan was submitted, and has become a job.
    JobSubmitted {
        /// The id that the job was given.
        job: JobId,
        /// The job's name.
        name: String,
        /// How many units the plan has.
        units: u64,
        /// The resolved plan.
        plan: PlanRef,
        /// The tree of the job's code, if it has any.
        snapshot: Option<Hash>,
        /// Where the submitter says that the snapshot was taken.
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<String>,
        /// The git commit that the folder was on.
        #[serde(default, skip_serializing_if = "is_default")]
        git: Option<Revision>,
        /// The name of the token that submitted it. If it is absent, the admin owns the job.
        #[serde(default, skip_serializing_if = "is_default")]
        owner: Option<String>,
        /// The trace to which the job's spans belong.
        #[serde(default, skip_serializing_if = "is_default")]
        trace: Option<Trace>,
    },
    /// Nothing of the job can move any more.
    JobSettled {
        /// The job that has come to rest.
        job: JobId,
        /// The state in which it rests.
        state: JobState,
        /// How many times the job has settled, from 1. A job that is retried or resumed settles
        /// again.
        round: u32,
        /// How long the job had been moving.
        moved_ms: u64,
    },
    /// Units were added to a job that exists.
    UnitsAdded {
        /// The job that gets them.
        job: JobId,
        /// How many units were added.
        units: u64,
        /// The resolved plan that lists them.
        plan: PlanRef,
        /// The tree of their code, if they have any.
        snapshot: Option<Hash>,
        /// The folder in which the snapshot was taken.
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<String>,
        /// The git commit that the folder was on.
        #[serde(default, skip_serializing_if = "is_default")]
        git: Option<Revision>,
        /// The unit whose follow-ups they are, if they are follow-ups. Its receipt is the next
        /// event.
        #[serde(default, skip_serializing_if = "is_default")]
        emitter: Option<String>,
    },
    /// A study or a campaign has made a move.
    Steered {
        /// The job of the study or the campaign.
        job: JobId,
        /// What was decided, for people.
        notes: Vec<String>,
        /// Where it stands after the move.
        #[serde(flatten)]
        steering: Box<DriverStatus>,
        /// A tree of the stored files that its state has come to name.
        keeps: Hash,
    },
    /// A running unit has asked for a review.
    ReviewRequested {
        /// The unit's job.
        job: JobId,
        /// The unit that asks.
        unit: String,
        /// The number of the attempt that asks.
        attempt: u32,
        /// What it asks.
        #[serde(flatten)]
        review: Box<Review>,
    },
    /// A request for a review was answered.
    ReviewAnswered {
        /// The unit's job.
        job: JobId,
        /// The unit that had asked.
        unit: String,
        /// The answer.
        #[serde(flatten)]
        response: Response,
        /// Who answered. It is absent if the plan's time for an answer ran out.
        by: Option<String>,
    },
    /// A job calls for a person. This changes no unit.
    Attention {
        /// The job that calls.
        job: JobId,
        /// Why it calls.
        call: AlertKind,
        /// The unit that the call is about, if it is about one.
        #[serde(default, skip_serializing_if = "is_default")]
        unit: Option<String>,
        /// The group that the call is about, if it is about one.
        #[serde(default, skip_serializing_if = "is_default")]
        group: Option<String>,
        /// What the person is told.
        message: String,
    },
    /// The job has come to have units of `group` that are not done, or no longer has any.
    Grouped {
        /// The job whose units are in the group.
        job: JobId,
        /// The group's label.
        group: String,
        /// Whether all of the job's units in the group are now done.
        done: bool,
    },
    /// A worker was granted an attempt of a unit.
    Leased {
        /// The unit's job.
        job: JobId,
        /// The unit that was leased.
        unit: String,
        /// The terms of the lease.
        #[serde(flatten)]
        lease: Lease,
    },
    /// The worker started nothing under the lease, so the attempt's number is used again.
    LeaseReturned {
        /// The unit's job.
        job: JobId,
        /// The unit that was leased.
        unit: String,
    },
    /// A lease was lost before its attempt had a receipt.
    LeaseExpired {
        /// The unit's job.
        job: JobId,
        /// The unit that was leased.
        unit: String,
        /// The number of the attempt.
        attempt: u32,
        /// The worker that held the lease.
        worker: WorkerName,
        /// Whether it counts towards blocking the unit.
        counted: bool,
        /// Whether the attempt may still be running. It then counts if its worker returns before
        /// the unit is finished.
        #[serde(default, skip_serializing_if = "is_default")]
        may_return: bool,
        /// What this means for the unit.
        verdict: Verdict,
        /// How the lease was lost, for people.
        reason: String,
        /// The UUIDs of the GPUs that the attempt had.
        #[serde(default, skip_serializing_if = "is_default")]
        gpus: Vec<String>,
        /// How long the attempt waited and was leased.
        #[serde(default, skip_serializing_if = "is_default")]
        times: Option<LeaseTimes>,
    },
    /// An attempt has ended, and its worker has reported it.
    Receipt {
        /// What this means for the unit.
        verdict: Verdict,
        /// Why the verdict is what it is, where there is something to say.
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Option<String>,
        /// How long the attempt waited and was leased.
        #[serde(default, skip_serializing_if = "is_default")]
        times: Option<LeaseTimes>,
        /// Whether a study deals with what went wrong, so that no person needs to.
        #[serde(default, skip_serializing_if = "is_default")]
        handled: bool,
        /// What the worker reported.
        receipt: Box<Receipt>,
    },
    /// Every node of a multi-node attempt is prepared, so their commands may start.
    NodesReady {
        /// The unit's job.
        job: JobId,
        /// The unit that was leased.
        unit: String,
        /// The port at which they meet on node 0.
        port: u16,
    },
    /// One node has uploaded its checkpoint folder. It counts only once it is joined with those of the others.
    NodeSaved {
        /// The unit's job.
        job: JobId,
        /// The unit that was leased.
        unit: String,
        /// The node's number.
        node: u32,
        /// The tree of its folder. It is absent if that holds nothing to resume from.
        tree: Option<Hash>,
        /// Whether its command has written any of that.
        has_written: bool,
    },
    /// One node has ended. The end of the last is followed by the event that ends the attempt's lease.
    NodeEnded {
        /// The unit's job.
        job: JobId,
        /// The unit that was leased.
        unit: String,
        /// The node's number.
        node: u32,
        /// How it has ended.
        end: NodeEnd,
    },
    /// A running attempt is to be handed back, because a unit with a better claim waits for its GPUs.
    Preempted {
        /// The unit's job.
        job: JobId,
        /// The unit that makes room.
        unit: String,
        /// For whom it does, for people.
        reason: String,
    },
    /// An attempt has found what an image's name stands for. All units of the job with that name run this image.
    ImagePinned {
        /// The job that uses the image.
        job: JobId,
        /// Its name and its digest.
        image: Image,
    },
    /// A running attempt uploaded `$MUSTER_CHECKPOINT`.
    ProgressSaved {
        /// The unit's job.
        job: JobId,
        /// The unit whose checkpoint it is.
        unit: String,
        /// The tree of the checkpoint's files.
        tree: Hash,
    },
    /// A running unit has reached a step at which `stop_early` compares cells.
    RungReached {
        /// The unit's job.
        job: JobId,
        /// The unit that has reached the step.
        unit: String,
        /// The step.
        step: u64,
        /// The value of the compared metric at that step.
        value: Metric,
        /// Why the unit is stopped here, if it is.
        #[serde(default, skip_serializing_if = "is_default")]
        stop: Option<String>,
    },
    /// A unit with `reuse` is done without running, because an earlier receipt stands in.
    Reused {
        /// The unit's job.
        job: JobId,
        /// The unit that is done.
        unit: String,
        /// The number of the event that holds the earlier receipt.
        receipt: u64,
        /// The number of the attempt that the earlier receipt records.
        attempt: u32,
        /// The job and unit that ran.
        from: String,
    },
    /// No earlier receipt matches a unit with `reuse`, so the unit must run.
    NothingToReuse {
        /// The unit's job.
        job: JobId,
        /// The unit that must run.
        unit: String,
    },
    /// Another job has come to need units of this one.
    Needed {
        /// The job whose units are needed.
        job: JobId,
        /// The job that needs them.
        by: JobId,
    },
    /// Units that a job needs of another job have ended or are pending again, or that job has stopped or started.
    NeedChanged {
        /// The job that needs them.
        job: JobId,
        /// The need, such as `j3/train`.
        need: String,
        /// Its position among the imports of all of the job's plans.
        position: u32,
        /// Whether the other job is running.
        moving: bool,
        /// The units that have changed.
        units: Vec<NeededUnit>,
    },
    /// A failure on a worker or a GPU that turned out to be broken is struck out.
    FailureVoided {
        /// The unit's job.
        job: JobId,
        /// The unit whose failure does not count.
        unit: String,
        /// The worker on which it failed.
        worker: WorkerName,
        /// The GPU that is broken, if the rest of the worker is not.
        #[serde(default, skip_serializing_if = "is_default")]
        gpu: Option<String>,
    },
    /// Failed and blocked units return to pending: all, or those of `unit`.
    Retried {
        /// The job that is retried.
        job: JobId,
        /// The unit or matrix that is retried. It is absent if the whole job is.
        #[serde(default, skip_serializing_if = "is_default")]
        unit: Option<String>,
        /// Whether cancelled units return too.
        #[serde(default, skip_serializing_if = "is_default")]
        cancelled: bool,
        /// New code for every unit of the job that is now pending.
        #[serde(default, skip_serializing_if = "is_default")]
        snapshot: Option<Hash>,
        /// The folder in which the snapshot was taken.
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<String>,
        /// The git commit that the folder was on.
        #[serde(default, skip_serializing_if = "is_default")]
        git: Option<Revision>,
        /// Whether the new code is handed the checkpoints that the old code left.
        #[serde(default, skip_serializing_if = "is_default")]
        keep_checkpoint: bool,
        /// Whether the units that return start without their checkpoints.
        #[serde(default, skip_serializing_if = "is_default")]
        drop_checkpoint: bool,
        /// New settings for the units that return, and for the pending ones of `unit`.
        #[serde(default, skip_serializing_if = "is_default")]
        set: Option<Box<Patch>>,
    },
    /// Pending, running and blocked units are cancelled: all, or those of `unit`.
    Cancelled {
        /// The job whose units are cancelled.
        job: JobId,
        /// The unit or matrix that is cancelled. It is absent if the whole job is.
        #[serde(default, skip_serializing_if = "is_default")]
        unit: Option<String>,
    },
    /// A job is held, so that no more of its units start.
    Held {
        /// The job that is held.
        job: JobId,
        /// Why it is held.
        reason: String,
        /// Whether the pool held it, and not a person.
        #[serde(default, skip_serializing_if = "is_default")]
        automatic: bool,
    },
    /// A held job may go on.
    Resumed {
        /// The job that was held.
        job: JobId,
    },
    /// `gc` dropped a job's claim on the artifacts of some receipts.
    ArtifactsDropped {
        /// The job that gives them up.
        job: JobId,
        /// The numbers of the events that hold those receipts.
        receipts: Vec<u64>,
    },
    /// The last line of an export. It is not part of the stored chain.
    Checkpoint {
        /// The public key of the pool that signed the export.
        key: PoolKey,
        /// The signature over the head before this line, and the time of the export.
        signature: Signature,
    },
}

impl Event {
    /// The job that the event changes, if any. A job's state follows from its own events alone.
    pub fn job(&self) -> Option<JobId> {
        match self {
            Event::PoolCreated { .. }
            | Event::WorkerJoined { .. }
            | Event::WorkerDrained { .. }
            | Event::WorkerUndrained { .. }
            | Event::WorkerQuarantined { .. }
            | Event::WorkerStopped { .. }
            | Event::WorkerForgotten { .. }
            | Event::Restored { .. }
            | Event::TokenCreated { .. }
            | Event::TokenRevoked { .. }
            | Event::InviteCreated { .. }
            | Event::InviteRevoked { .. }
            | Event::BackupFailed { .. }
            | Event::DataSetAdded { .. }
            | Event::DataSetRemoved { .. }
            | Event::QuotaSet { .. }
            | Event::QuotaRemoved { .. }
            | Event::UseRecorded { .. }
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
            | Event::NodesReady { job, .. }
            | Event::NodeSaved { job, .. }
            | Event::NodeEnded { job, .. }
            | Event::Preempted { job, .. }
            | Event::ImagePinned { job, .. }
            | Event::ProgressSaved { job, .. }
            | Event::RungReached { job, .. }
            | Event::Reused { job, .. }
            | Event::NothingToReuse { job, .. }
            | Event::Needed { job, .. }
            | Event::NeedChanged { job, .. }
            | Event::FailureVoided { job, .. }
            | Event::Retried { job, .. }
            | Event::Cancelled { job, .. }
            | Event::Held { job, .. }
            | Event::Resumed { job }
            | Event::ArtifactsDropped { job, .. } => Some(*job),
        }
    }

    /// The plan that the event brings, if it brings one, so that its body can be filled in.
    pub fn plan_mut(&mut self) -> Option<&mut PlanRef> {
        match self {
            Event::JobSubmitted { plan, .. } | Event::UnitsAdded { plan, .. } => Some(plan),
            _ => None,
        }
    }
}

/// One unit of a need in another job: its position in that need, its state, and the event with its receipt.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NeededUnit(pub u32, pub UnitState, pub Option<u64>);

/// A resolved plan. The ledger holds its hash, and whoever replays the event loads the body.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PlanRef {
    /// The hash under which the plan is stored.
    pub hash: Hash,
    /// The plan itself. It is absent in an event that was read, until it has been loaded.
    #[serde(skip)]
    pub body: Option<Arc<Plan>>,
}
