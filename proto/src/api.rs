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
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant),*
        }

        impl $name {
            /// Every variant, in the order of its declaration.
            pub const ALL: &[$name] = &[$($name::$variant),*];

            /// The word by which the variant is shown and serialised.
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
        UnitState::ALL
            .iter()
            .for_each(|&state| self[state] += more[state]);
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

/// What a pool says of itself, in answer to `GET /pool`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolInfo {
    /// The release of muster that the coordinator runs.
    pub version: String,
    /// The pool's public key, which is its identity.
    pub key: PoolKey,
    /// The newest event of the ledger.
    pub head: Head,
    /// Whether it is a local pool, which started by itself and has no workers but its own.
    pub local: bool,
    /// The process id of the coordinator.
    pub pid: u32,
    /// When the pool was last restored from a backup, if ever.
    pub restored: Option<Timestamp>,
    /// Whose token the request carried.
    #[serde(default = "Caller::admin")]
    pub caller: Caller,
    /// What the coordinator can do that an older release cannot. See [`crate::features`].
    #[serde(default)]
    pub features: BTreeSet<String>,
}

/// The coordinator's address, which it leaves in its home for the commands that run there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// The URL at which commands on this machine reach the API.
    pub url: String,
    /// The address for browsers and other machines, if that has TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub public: Option<String>,
    /// The process id of the coordinator.
    pub pid: u32,
}

fn admin() -> String {
    ADMIN.to_owned()
}

/// A job's state and progress, as `muster status` shows them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    /// The job's id.
    pub job: JobId,
    /// The name that its plan gives it.
    pub name: String,
    /// The name of the token that submitted it.
    #[serde(default = "admin")]
    pub owner: String,
    /// Where the job stands as a whole.
    pub state: JobState,
    /// How many of its units are in each state.
    pub counts: Counts,
    /// When it was submitted.
    pub submitted: Timestamp,
    /// When it last changed.
    pub updated: Timestamp,
    /// Why the job is held, so that no more of it starts. It is absent unless the job is held.
    pub held: Option<String>,
    /// How many cancelled attempts have processes that are not yet known to be gone.
    pub stopping: u32,
    /// The job's newest snapshot. It is absent if the job has no code.
    pub snapshot: Option<Hash>,
    /// The folder in which that snapshot was taken.
    pub folder: Option<String>,
    /// The metric by which its results are best shown, if its plan has one.
    pub objective: Option<Objective>,
    /// How far the study has come, if the job is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub study: Option<Summary>,
    /// How far the campaign has come, if the job is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<crate::campaign::view::Summary>,
    /// For each group that its units name, how many of them are in each state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: BTreeMap<String, Counts>,
    /// Some of the requests for a review that wait for an answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviews: Vec<OpenReview>,
    /// The trace to which the job's spans belong.
    pub trace: Option<Trace>,
    /// Remarks on the job that its owner would want to see.
    pub notes: Vec<String>,
}

impl JobStatus {
    /// Whether the job is a study or a campaign, and so adds its own units.
    pub fn is_steered(&self) -> bool {
        self.study.is_some() || self.campaign.is_some()
    }

    /// Whether nothing of the job can move, and no cancelled attempt is still stopping.
    pub fn at_rest(&self) -> bool {
        self.state != JobState::Running && self.stopping == 0
    }
}

/// A request to make a job of a plan, or to add a plan to a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    /// The hash of the resolved plan, which must have been uploaded.
    pub plan: Hash,
    /// The hash of the uploaded tree of the code. It is absent for a plan that has no code.
    #[serde(default)]
    pub snapshot: Option<Hash>,
    /// The folder in which the snapshot was taken.
    #[serde(default)]
    pub folder: Option<String>,
    /// The git commit that the folder was on, if it is in a repository.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// The submitter's environment, which the units get on a local pool.
    #[serde(default)]
    pub shell: Option<Shell>,
}

/// A request to run a job's failed and blocked units again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    /// The unit or matrix to retry. If it is absent, the whole job is retried.
    pub unit: Option<String>,
    /// Whether cancelled units run again too.
    pub cancelled: bool,
    /// New code for the job's pending units. If it is absent, they keep their code.
    pub snapshot: Option<Hash>,
    /// The folder in which the new snapshot was taken.
    pub folder: Option<String>,
    /// The git commit that the folder was on.
    #[serde(skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// Whether the new code is handed the checkpoints that the old code left.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_checkpoint: bool,
    /// Whether the units that run again start without their checkpoints.
    #[serde(skip_serializing_if = "is_default")]
    pub drop_checkpoint: bool,
    /// New settings for the units that run again.
    pub set: Option<Box<Patch>>,
    /// The hash of an uploaded roles file that replaces a study's own.
    pub roles: Option<Hash>,
    /// The caller's environment, which replaces the job's on a local pool.
    pub shell: Option<Shell>,
}

/// A request to let a held job go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resume {
    /// The caller's environment. Only a job that has none takes it, as after a restore.
    pub shell: Option<Shell>,
}

/// A request to cancel a job, or a part of one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cancel {
    /// The unit or matrix to cancel. If it is absent, the whole job is cancelled.
    pub unit: Option<String>,
}

/// A request that a worker be given no more units.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Drain {
    /// Whether its running units are handed back at once, and not left to finish.
    pub now: bool,
}

/// The answer to any change of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    /// The job that was made or changed.
    pub job: JobId,
    /// How many units the change touched.
    pub units: u64,
    /// Remarks on the change, for the person who asked for it.
    pub notes: Vec<String>,
}

/// One entry in the list of a job's units.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitRow {
    /// The unit's name, such as `prep` or `train.3`.
    pub id: String,
    /// The unit's type, by which workers choose it.
    #[serde(rename = "type")]
    pub kind: String,
    /// Where the unit stands.
    pub state: UnitState,
    /// The parameters of its cell. They are empty for a unit outside a matrix.
    pub params: Params,
    /// The metrics that it has reported.
    pub metrics: Metrics,
    /// How many attempts it has had.
    pub attempts: u32,
    /// The worker that runs it, or that ran it last.
    pub worker: Option<WorkerName>,
    /// Why it is in its state, where there is something to say.
    pub reason: Option<String>,
    /// The snapshot that it ran, or will run.
    pub snapshot: Option<Hash>,
    /// How long the command of its newest receipt ran.
    pub duration_ms: Option<u64>,
    /// The number of the event that holds its newest receipt.
    pub receipt: Option<u64>,
}

/// An explanation of a unit's state, as `muster why` prints it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Why {
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: String,
    /// Where the unit stands.
    pub state: UnitState,
    /// How many attempts it has had.
    pub attempts: u32,
    /// What keeps it waiting, or what brought it to its state, in words for people.
    pub reasons: Vec<String>,
}

/// A receipt, with what the pool knows about it besides.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredReceipt {
    /// The unit that the receipt stands for. With `reuse`, that is not the unit that ran.
    pub name: String,
    /// The number of the event that holds the receipt.
    pub event: u64,
    /// Whether `gc` has dropped its artifacts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: bool,
    /// How long the attempt waited and was leased, by the coordinator's clock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<Times>,
    /// The receipt itself.
    #[serde(flatten)]
    pub receipt: Receipt,
}

/// All that it takes to run a unit again as it ran, or as it will run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: String,
    /// Its command and its settings.
    pub spec: Arc<Spec>,
    /// The parameters of its cell.
    pub params: Params,
    /// The keys of its matrix that this cell lacks.
    pub absent: Vec<String>,
    /// The tree of its code, if it has any.
    pub snapshot: Option<Hash>,
    /// The folder in which the snapshot was taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folder: Option<String>,
    /// The git commit that the folder was on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// How its environment is prepared, if its plan says so.
    pub setup: Option<Setup>,
    /// The hash of the stored list of its [`crate::receipt::Input`]s, if it has one.
    pub inputs: Option<Hash>,
}

/// One entry in the list of a pool's workers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerRow {
    /// The worker's name.
    pub name: WorkerName,
    /// Whether it is given units.
    pub state: WorkerState,
    /// How many attempts it holds.
    pub running: u32,
    /// Some of the units that it holds, as `JOB/UNIT`.
    pub units: Vec<String>,
    /// Why it is in its state, where there is something to say.
    pub reason: Option<String>,
    /// How many of its slots its attempts take.
    pub slots_used: u32,
    /// The load on each of its GPUs, in the order of [`Machine::gpus`].
    pub gpu_use: Vec<GpuLoad>,
    /// What the worker has to offer.
    #[serde(flatten)]
    pub machine: Machine,
}

/// How much of one GPU is in use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuLoad {
    /// How many of the pool's units are on it.
    pub units: u32,
    /// The memory that those units are promised. It is all of it if a unit has the GPU alone.
    pub promised_mib: u64,
    /// The memory that processes outside the pool use.
    pub outside_mib: u64,
    /// The memory in use on the whole card, as NVML last reported it.
    pub used_mib: Option<u64>,
    /// The card's load in percent, as NVML last reported it.
    pub utilisation: Option<u32>,
    /// Why units are not given it, as the end of a sentence that begins with the GPU's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problem: Option<String>,
    /// What limits the GPU's use although it is healthy, in the same form as `problem`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
}

/// The headers that go with a part of a log.
pub mod log_header {
    /// The header that says where the part begins in the attempt's output. If that is past the
    /// offset that was asked for, the bytes between were cut.
    pub const OFFSET: &str = "muster-offset";
    /// The header with the number of the attempt whose log it is.
    pub const ATTEMPT: &str = "muster-attempt";
    /// The header that is `true` if the attempt has ended and this part reaches the end of its log.
    pub const COMPLETE: &str = "muster-complete";
}

/// The header that says up to which event a page of events reaches.
pub const REACHED_HEADER: &str = "muster-reached";

/// The result of checking every stored file against its hash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audit {
    /// How many files match their hashes.
    pub files: u64,
    /// The size of those files together.
    pub bytes: u64,
    /// How many bulky files were not checked, because they are on workers.
    pub on_workers: u64,
    /// How many artifacts were not checked, because `gc` dropped them.
    pub dropped: u64,
    /// How many files are missing or altered.
    pub bad: u64,
    /// The first of the missing or altered files, if there is any.
    pub first_bad: Option<BadFile>,
}

/// A stored file that is missing, or that does not match its hash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BadFile {
    /// The number of the first event that names the file.
    pub event: u64,
    /// What the file is, in words for people.
    pub what: String,
    /// The hash that the file should have.
    pub sha256: Hash,
    /// Whether the file is gone. Otherwise its content has changed.
    pub missing: bool,
}

/// A request to free disk space, as `muster gc` sends it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Collect {
    /// The job whose artifacts may go. If it is absent, only files that nothing names are removed.
    pub job: Option<JobId>,
    /// The units of that job whose artifacts may go.
    pub units: Vec<String>,
    /// Whether to only count what would be removed.
    pub dry_run: bool,
}

/// What `gc` has removed, or in a dry run would remove.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    /// How many units had their artifacts dropped.
    pub units: u64,
    /// How many units were spared because an unfinished unit needs them.
    pub needed: u64,
    /// How many stored files were removed.
    pub files: u64,
    /// The size of the removed files together.
    pub bytes: u64,
    /// How many bulky files workers were told to drop.
    pub on_workers: u64,
    /// The size of the abandoned uploads and of the lost attempts' logs that were removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leftover_bytes: u64,
    /// By how much the store's file has shrunk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store_bytes: u64,
}
