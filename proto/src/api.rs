//! The bodies of the HTTP API.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::access::{ADMIN, Caller};
use crate::attention::OpenReview;
use crate::ids::PoolKey;
use crate::ledger::{Head, Times};
use crate::machine::Machine;
use crate::plan::{Objective, Params, Patch, Setup, Spec};
use crate::receipt::{Metrics, Receipt, Revision};
use crate::study::Summary;
use crate::trace::Trace;
use crate::wire::Shell;
use crate::{Hash, JobId, Timestamp, WorkerName, is_default};

/// Defines an enum of states, each with the one word by which it is shown and serialised.
macro_rules! states {
    ($name:ident { $($variant:ident = $word:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),*
        }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $($name::$variant => $word),*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().copied().find(|state| state.as_str() == text);
                found.ok_or_else(|| crate::text::suggest(text, [$($word),*]))
            }
        }
    };
}

pub(crate) use states;

states!(UnitState {
    Pending = "pending",
    Running = "running",
    Done = "done",
    Failed = "failed",
    Blocked = "blocked",
    Skipped = "skipped",
    Cancelled = "cancelled"
});
states!(JobState { Running = "running", Done = "done", Failed = "failed", Blocked = "blocked", Cancelled = "cancelled" });
states!(WorkerState { Up = "up", Draining = "draining", Quarantined = "quarantined", Lost = "lost" });

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub pending: u32,
    pub running: u32,
    pub done: u32,
    pub failed: u32,
    pub blocked: u32,
    pub skipped: u32,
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
        UnitState::ALL.iter().for_each(|&state| self[state] += more[state]);
    }
}

impl Counts {
    /// Whether every unit satisfies a need.
    pub fn are_all_done(&self) -> bool {
        self.done + self.skipped == self.total()
    }

    pub fn total(&self) -> u32 {
        UnitState::ALL.iter().map(|&state| self[state]).sum()
    }
}

/// `8 done, 1 failed`.
impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use UnitState::*;
        let states = [Done, Skipped, Failed, Blocked, Cancelled, Running, Pending].into_iter();
        let parts = states.filter(|&state| self[state] > 0).map(|state| format!("{} {state}", self[state]));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolInfo {
    pub version: String,
    pub key: PoolKey,
    pub head: Head,
    /// It started by itself, and has no workers but its own.
    pub local: bool,
    pub pid: u32,
    /// When it was last restored from a backup.
    pub restored: Option<Timestamp>,
    #[serde(default = "Caller::admin")]
    pub caller: Caller,
    /// See [`crate::features`].
    #[serde(default)]
    pub features: BTreeSet<String>,
}

/// What a coordinator leaves in its home, for the commands that run there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    /// The address for browsers and other machines, if that has TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub public: Option<String>,
    pub pid: u32,
}

fn admin() -> String {
    ADMIN.to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub job: JobId,
    pub name: String,
    #[serde(default = "admin")]
    pub owner: String,
    pub state: JobState,
    pub counts: Counts,
    pub submitted: Timestamp,
    /// When it last changed.
    pub updated: Timestamp,
    /// Why no more of it starts.
    pub held: Option<String>,
    /// Cancelled attempts whose processes are not yet known to be gone.
    pub stopping: u32,
    /// Its newest code, and where that was taken.
    pub snapshot: Option<Hash>,
    pub folder: Option<String>,
    pub objective: Option<Objective>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub study: Option<Summary>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<crate::campaign::view::Summary>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: BTreeMap<String, Counts>,
    /// Some of the requests that wait for an answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviews: Vec<OpenReview>,
    pub trace: Option<Trace>,
    /// What its owner would want to be told.
    pub notes: Vec<String>,
}

impl JobStatus {
    pub fn is_steered(&self) -> bool {
        self.study.is_some() || self.campaign.is_some()
    }

    pub fn at_rest(&self) -> bool {
        self.state != JobState::Running && self.stopping == 0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    /// An uploaded resolved plan.
    pub plan: Hash,
    #[serde(default)]
    pub snapshot: Option<Hash>,
    #[serde(default)]
    pub folder: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    #[serde(default)]
    pub shell: Option<Shell>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    pub unit: Option<String>,
    pub cancelled: bool,
    pub snapshot: Option<Hash>,
    pub folder: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// The new code is handed the checkpoints that the old code left.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_checkpoint: bool,
    /// The units that run again start without their checkpoints.
    #[serde(skip_serializing_if = "is_default")]
    pub drop_checkpoint: bool,
    pub set: Option<Box<Patch>>,
    /// For a study: an uploaded roles file that replaces its own.
    pub roles: Option<Hash>,
    pub shell: Option<Shell>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resume {
    /// Taken only by a job that has none, as after a restore.
    pub shell: Option<Shell>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cancel {
    pub unit: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Drain {
    pub now: bool,
}

/// The answer to any change of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    pub job: JobId,
    /// How many units it touched.
    pub units: u64,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitRow {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub state: UnitState,
    pub params: Params,
    pub metrics: Metrics,
    pub attempts: u32,
    pub worker: Option<WorkerName>,
    pub reason: Option<String>,
    /// The code that it ran, or will run.
    pub snapshot: Option<Hash>,
    pub duration_ms: Option<u64>,
    /// The event that holds its newest receipt.
    pub receipt: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Why {
    pub job: JobId,
    pub unit: String,
    pub state: UnitState,
    pub attempts: u32,
    pub reasons: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredReceipt {
    /// The unit that it stands for. With `reuse`, that is not the one that ran.
    pub name: String,
    /// Its place in the ledger.
    pub event: u64,
    /// `gc` has dropped its artifacts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<Times>,
    #[serde(flatten)]
    pub receipt: Receipt,
}

/// All that it takes to run a unit again as it ran, or as it will run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub job: JobId,
    pub unit: String,
    pub spec: Arc<Spec>,
    pub params: Params,
    /// The keys of its matrix that this cell lacks.
    pub absent: Vec<String>,
    pub snapshot: Option<Hash>,
    /// Where the snapshot was taken, and at which commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folder: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    pub setup: Option<Setup>,
    pub inputs: Option<Hash>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerRow {
    pub name: WorkerName,
    pub state: WorkerState,
    /// How many attempts it holds.
    pub running: u32,
    /// Some of them, as `JOB/UNIT`.
    pub units: Vec<String>,
    pub reason: Option<String>,
    pub slots_used: u32,
    /// In the order of `gpus`.
    pub gpu_use: Vec<GpuLoad>,
    #[serde(flatten)]
    pub machine: Machine,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuLoad {
    pub units: u32,
    pub promised_mib: u64,
    pub outside_mib: u64,
    /// What NVML last said of the whole card.
    pub used_mib: Option<u64>,
    pub utilisation: Option<u32>,
    /// Why units are not given it, as the end of a sentence that begins with the GPU's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problem: Option<String>,
    /// What limits its use although it is healthy, in the same form.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
}

/// The headers that go with a part of a log.
pub mod log_header {
    /// Where the part begins in the attempt's output. Past the offset asked for, bytes were cut.
    pub const OFFSET: &str = "muster-offset";
    pub const ATTEMPT: &str = "muster-attempt";
    /// `true` if the attempt has ended and this part reaches the end of its log.
    pub const COMPLETE: &str = "muster-complete";
}

/// The header that says up to which event a page of events reaches.
pub const REACHED_HEADER: &str = "muster-reached";

/// The check of every stored file against its hash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audit {
    pub files: u64,
    pub bytes: u64,
    /// Bulky files, which were not checked because they are on workers.
    pub on_workers: u64,
    /// Artifacts that `gc` dropped.
    pub dropped: u64,
    pub bad: u64,
    pub first_bad: Option<BadFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BadFile {
    /// The first event that names it.
    pub event: u64,
    pub what: String,
    pub sha256: Hash,
    pub missing: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Collect {
    /// A job, and the units of it whose artifacts may go.
    pub job: Option<JobId>,
    pub units: Vec<String>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    /// The units whose artifacts were dropped.
    pub units: u64,
    /// Units that were spared because an unfinished unit needs them.
    pub needed: u64,
    pub files: u64,
    pub bytes: u64,
    /// Bulky files that workers were told to drop.
    pub on_workers: u64,
    /// The size of the abandoned uploads and of the lost attempts' logs that were removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leftover_bytes: u64,
    /// By how much the store's file has shrunk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store_bytes: u64,
}
