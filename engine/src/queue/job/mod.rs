//! The state of one job, which is built by applying the job's events.
//!
//! A job may have a million units, so a [`Unit`] is only a few numbers in a vector. A [`Block`] is
//! one entry of a plan, and holds what the cells of its matrix share. A [`UnitHistory`] exists only
//! for a unit that has needed one, such as after a failure. A dependency is one counter on a block,
//! not an edge for each cell.

mod add_units;
mod apply;
mod follow_ups;
mod imports;
mod leases;
mod names;
mod nodes;
mod notes;
mod overview;
mod parts;
mod queued;
mod ready;
mod receipts;
mod retries;
mod saved;
mod search;
mod unit;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use muster_proto::api::{Counts, UnitState};
use muster_proto::image::Image;
use muster_proto::plan::{self, Cells, Plan, Resources, Spec, When};
use muster_proto::receipt::{Metric, Revision};
use muster_proto::steering::{DriverPhase, DriverStatus};
use muster_proto::trace::Trace;
use muster_proto::{Hash, JobId, Timestamp, WorkerName, limits};
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use crate::driver::JobDriver;

pub(super) use imports::Import;
pub(super) use nodes::NodesRecord;
pub(super) use ready::ReadyClass;
pub(super) use unit::{LeaseRecord, StopCause, Unit, UnitHistory};
pub use view::Needed;

/// A unit's position in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnitIndex(pub(super) u32);

/// A submitted plan with the state of all its units.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The job's id.
    pub id: JobId,
    name: String,
    /// When the job was submitted.
    pub submitted: Timestamp,
    pub(super) updated: Timestamp,
    /// The name of the token with which it was submitted.
    pub owner: String,
    pub(super) trace: Option<Trace>,
    /// The number of times that the job has stopped running.
    rounds: u32,
    /// When the job last began to run. It is `None` while the job is not running.
    moving_since: Option<Timestamp>,
    /// The plan with which it was submitted. Its caps hold for added units too.
    #[serde(skip, default = "saved::no_plan")]
    pub plan: Arc<Plan>,
    pub(super) blocks: Vec<Block>,
    blocks_by_id: Arc<HashMap<String, u32>>,
    /// The units and matrices of other jobs that its plans need.
    pub(super) imports: Vec<Import>,
    /// The jobs that need units of this one.
    pub(super) dependants: BTreeSet<JobId>,
    #[serde(skip)]
    pub(super) units: Vec<Unit>,
    #[serde(rename = "extras")]
    pub(super) histories: BTreeMap<UnitIndex, UnitHistory>,
    /// The specs of its units, each with its position in `shapes`.
    specs: Vec<(Arc<Spec>, u32)>,
    /// Whether `retry --set` has given any unit other settings than its block has.
    has_patched_specs: bool,
    pub(super) shapes: Vec<Shape>,
    #[serde(with = "saved::pairs")]
    shapes_by_ask: HashMap<ShapeKey, u32>,
    /// The snapshots of its code, oldest first.
    snapshots: Vec<Option<Hash>>,
    /// Where each snapshot was taken, by its position in `snapshots`.
    sources: BTreeMap<u32, Source>,
    folder: Option<String>,
    pub(super) counts: Counts,
    /// The units that could be granted now.
    #[serde(with = "saved::pairs")]
    pub(super) ready: BTreeMap<ReadyClass, BTreeSet<UnitIndex>>,
    /// Units that would be ready, but for which an earlier receipt may stand in.
    #[serde(rename = "unchecked")]
    pub(super) awaiting_reuse_check: BTreeSet<UnitIndex>,
    pub(super) leases: BTreeMap<UnitIndex, LeaseRecord>,
    /// The slots of all its leases.
    pub(super) leased_slots: u64,
    /// The GPUs of all its leases.
    pub(super) leased_gpus: u64,
    /// The event that last granted the job a lease.
    #[serde(rename = "turn")]
    pub(super) last_grant_seq: u64,
    /// The event that last granted a lease to each class of its units.
    #[serde(rename = "turns", with = "saved::pairs")]
    pub(super) last_grant_by_class: BTreeMap<ReadyClass, u64>,
    /// The workers that hold its bulky files.
    pub(super) holders: Vec<WorkerName>,
    /// What the name of each of its container images stands for.
    pub(super) images: BTreeMap<String, Image>,
    /// Why the job is held, if it is.
    pub held: Option<String>,
    pub(super) cancelled: bool,
    /// The record of its driver's newest move.
    pub steering: Option<DriverStatus>,
    /// How many of the units that its driver added are pending or running.
    steered_open: u32,
    /// The number of times that a unit added by its driver, or a cell of its search, has ended.
    pub steered_ends: u64,
    /// What moves the job by adding units to it, unless it is a plain job.
    pub driver: Option<JobDriver>,
    /// The cells that its search has drawn, and those that it has yet to draw.
    draws: search::Draws,
    /// How many of its units are follow-ups.
    pub(super) follow_ups: u64,
    pub(super) groups: BTreeMap<String, Counts>,
    /// Whether a person has been told that it is stuck, with nothing happening since.
    #[serde(rename = "is_called_stuck")]
    pub(super) was_reported_stuck: bool,
    /// Why its `notify` failed.
    #[serde(rename = "undelivered")]
    pub(super) notify_failure: Option<String>,
    /// The receipts whose artifacts `gc` dropped.
    dropped: BTreeSet<u64>,
    /// The bytes that the pool has stored of what its units wrote in their working folders.
    uploaded_kept_bytes: u64,
    findings: notes::Findings,
}

/// Where a snapshot was taken, as its submitter says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The folder on the submitter's machine.
    pub folder: Option<String>,
    /// The Git revision of that folder.
    pub git: Option<Revision>,
}

/// One entry of a plan's `units`. A job may have 100,000, whose lists are mostly empty, so each list is one pointer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Block {
    #[serde(skip, default = "saved::no_plan")]
    plan: Arc<Plan>,
    position: u32,
    #[serde(skip)]
    pub cells: Option<Arc<Cells>>,
    pub units: Range<u32>,
    /// The first part of its matrix. That is the block itself, unless it extends another.
    pub matrix: u32,
    /// The blocks that extend this one, in order.
    later_parts: ThinVec<u32>,
    pub needs: ThinVec<u32>,
    pub each: Option<u32>,
    /// What it needs of other jobs, as positions in the job's `imports`.
    pub imports: ThinVec<u32>,
    /// The import that it follows with `each`.
    each_import: Option<u32>,
    /// The blocks that name this one in `needs`.
    dependants: ThinVec<u32>,
    /// The blocks that name this one in `each`.
    followers: ThinVec<u32>,
    /// The unit that added this block as a follow-up.
    pub emitter: Option<UnitIndex>,
    /// The blocks that this block's units added as follow-ups.
    follow_ups: ThinVec<u32>,
    /// Cells that followed its emitter with `each`.
    waiting_cells: ThinVec<UnitIndex>,
    /// How many of `needs` are not yet satisfied.
    pub open_needs: u32,
    pub counts: Counts,
    /// Whether any of its units that ran to the end reported a metric. Absent until one has.
    has_metrics: Option<bool>,
    /// Absent until one of its units has run.
    measured: Option<Box<Measurements>>,
}

/// What the runs of a block's units have shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Measurements {
    /// The most GPU memory that a whole run of one of its cells has used.
    pub peak_vram_mib: Option<u64>,
    /// The value that each cell had at each step, for `stop_early`.
    pub rungs: BTreeMap<u64, BTreeMap<UnitIndex, Metric>>,
    /// The size of its largest bulky output, and the worker that has it, as a position in
    /// `holders`.
    bulkiest: Option<(u64, u16)>,
    /// How long the last finished cells of its matrix took, from which the time left is estimated. Only the first part has them.
    pub recent_run_ms: VecDeque<u64>,
}

impl Block {
    pub fn measured(&self) -> &Measurements {
        static NONE: LazyLock<Measurements> = LazyLock::new(Measurements::default);
        self.measured.as_deref().unwrap_or(&NONE)
    }

    fn measured_mut(&mut self) -> &mut Measurements {
        self.measured.get_or_insert_default()
    }

    pub fn source(&self) -> &plan::Block {
        &self.plan.units[self.position as usize]
    }

    pub fn unit_indexes(&self) -> impl Iterator<Item = UnitIndex> + use<> {
        self.units.clone().map(UnitIndex)
    }

    pub fn satisfies(&self, when: When) -> bool {
        let accepted = UnitState::ALL
            .iter()
            .filter(|&&state| satisfies(state, when));
        accepted.map(|&state| self.counts[state]).sum::<u32>() as usize == self.units.len()
    }
}

pub(super) fn satisfies(state: UnitState, when: When) -> bool {
    match state {
        UnitState::Done | UnitState::Skipped => true,
        UnitState::Failed | UnitState::Cancelled => when == When::Finished,
        UnitState::Pending | UnitState::Running | UnitState::Blocked => false,
    }
}

/// All that decides where and when a unit can run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct ShapeKey {
    kind: String,
    ask: Resources,
    priority: i32,
    preemptible: bool,
    locks: BTreeSet<String>,
    features: Vec<String>,
    /// It decides whether a worker with a lifetime may take the unit.
    unbroken_ms: Option<u64>,
}

/// The units of a job that have the same [`ShapeKey`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Shape {
    /// The first spec that had this shape.
    pub spec: Arc<Spec>,
    pub pending: u32,
    /// How many of its attempts in a row were very short.
    pub quick_runs: u32,
    /// How long those attempts took in all.
    #[serde(default)]
    pub quick_ms: u64,
}

impl Shape {
    /// Starts the count of very short attempts again.
    fn forget_quick_runs(&mut self) {
        self.quick_runs = 0;
        self.quick_ms = 0;
    }
}

/// Returns the milliseconds from `earlier_ms` to `now`, or 0 if the wall clock was set back.
pub(super) fn millis_since(earlier_ms: i64, now: Timestamp) -> u64 {
    (now.as_millisecond() - earlier_ms).max(0) as u64
}

impl Job {
    pub(super) fn unit(&self, index: UnitIndex) -> &Unit {
        &self.units[index.0 as usize]
    }

    fn unit_mut(&mut self, index: UnitIndex) -> &mut Unit {
        &mut self.units[index.0 as usize]
    }

    pub(super) fn block_of(&self, index: UnitIndex) -> &Block {
        &self.blocks[self.unit(index).block as usize]
    }

    pub(super) fn history(&self, index: UnitIndex) -> &UnitHistory {
        static NONE: LazyLock<UnitHistory> = LazyLock::new(UnitHistory::default);
        self.histories.get(&index).unwrap_or(&NONE)
    }

    /// Returns a unit's settings. A job's plans are [packed](Plan::packed), so they may lack its command.
    pub fn spec(&self, index: UnitIndex) -> &Arc<Spec> {
        &self.specs[self.unit(index).spec as usize].0
    }

    /// Returns a unit's settings with its command.
    pub fn whole_spec(&self, index: UnitIndex) -> Arc<Spec> {
        self.block_of(index).source().with_command(self.spec(index))
    }

    /// Returns the hash of the code that a unit runs, if it has a snapshot.
    pub fn snapshot(&self, index: UnitIndex) -> Option<Hash> {
        self.snapshots[self.unit(index).snapshot as usize]
    }

    /// Where the snapshot of a unit was taken.
    pub fn source(&self, index: UnitIndex) -> Source {
        let own = self
            .sources
            .get(&self.unit(index).snapshot)
            .cloned()
            .unwrap_or_default();
        Source {
            folder: own.folder.or_else(|| self.folder.clone()),
            git: own.git,
        }
    }

    /// How much the pool stores of what a unit writes in its working folder, if that is kept at all.
    /// The unfinished units share what is left of the job's limit equally, so together they keep to it.
    pub(super) fn keep_bytes(&self, index: UnitIndex) -> Option<u64> {
        let spec = self.spec(index);
        let has_no_say = spec.outputs.is_empty() && !spec.no_outputs && spec.role.is_none();
        let left = limits::KEPT_BYTES_PER_JOB.saturating_sub(self.uploaded_kept_bytes);
        let unfinished = u64::from(self.counts.pending + self.counts.running).max(1);
        let share = (left / unfinished).min(limits::KEPT_BYTES_PER_UNIT);
        (self.block_of(index).plan.keep_changes && has_no_say).then_some(share)
    }

    /// Whether the plan of a unit keeps working folders. Its follow-ups do the same.
    pub(super) fn keeps_changes(&self, index: UnitIndex) -> bool {
        self.block_of(index).plan.keep_changes
    }

    /// Returns a unit's current state.
    pub fn unit_state(&self, index: UnitIndex) -> UnitState {
        self.unit(index).state
    }

    pub(super) fn is_unfinished(&self, index: UnitIndex) -> bool {
        matches!(
            self.unit_state(index),
            UnitState::Pending | UnitState::Running
        )
    }

    /// Returns the index of every unit, in order.
    pub fn unit_indexes(&self) -> impl Iterator<Item = UnitIndex> + use<> {
        (0..self.units.len() as u32).map(UnitIndex)
    }

    /// Whether the job can make progress without a person, or could if it were not held.
    pub fn is_live(&self) -> bool {
        self.has_work() || self.is_due() || self.wake_at().is_some()
    }

    /// Whether any unit is leased, is ready, could be drawn, or waits for a search for a receipt to reuse or for a running job.
    pub fn has_work(&self) -> bool {
        !(self.leases.is_empty() && self.ready.is_empty() && self.awaiting_reuse_check.is_empty())
            || self.waits_for_running_job()
            || self.has_cell_to_draw()
    }

    /// Returns the jobs whose units it needs.
    pub fn sources(&self) -> BTreeSet<JobId> {
        self.imports.iter().map(|import| import.job).collect()
    }

    /// Returns the jobs that need units of this one.
    pub fn dependants(&self) -> BTreeSet<JobId> {
        self.dependants.clone()
    }

    /// Returns when the job's driver moves next, or `None` for a plain job.
    pub fn driver_phase(&self) -> Option<DriverPhase> {
        self.steering.as_ref().map(|steering| steering.course)
    }

    /// Whether the job's driver has a move to make because of how its units stand.
    pub fn is_due(&self) -> bool {
        match self.driver_phase().filter(|_| !self.cancelled) {
            Some(_) if self.plan.search.is_some() => {
                self.has_unseen_ends() || (self.held.is_none() && self.has_cell_to_draw())
            }
            Some(DriverPhase::Going) => self.steered_open == 0,
            Some(DriverPhase::Closing) => !self.has_work(),
            Some(DriverPhase::Searching) => self.has_unseen_ends(),
            Some(DriverPhase::Blocked) => {
                let driver = self.driver.as_ref();
                driver.is_some_and(|driver| driver.moves_while_blocked()) && self.has_unseen_ends()
            }
            _ => false,
        }
    }

    /// Whether a unit that the driver added has ended since its newest move was worked out.
    fn has_unseen_ends(&self) -> bool {
        self.steering
            .as_ref()
            .is_some_and(|newest| newest.seen < self.steered_ends)
    }

    /// Returns the time at which the job's driver must next move, even if no unit ends.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.steering.as_ref()?.wake_at.filter(|_| !self.cancelled)
    }

    /// Whether the job is due for a move, or has reached its wake-up time by `now`.
    pub fn is_due_at(&self, now: Timestamp) -> bool {
        self.is_due() || self.wake_at().is_some_and(|at| at <= now)
    }

    /// Whether the job has a driver that adds units, and that deals with their failures.
    pub fn adds_own_units(&self) -> bool {
        self.driver.is_some() && self.plan.search.is_none()
    }

    /// Whether the job's driver added this unit.
    pub fn is_steered(&self, index: UnitIndex) -> bool {
        self.block_of(index).plan.steered
    }
}
