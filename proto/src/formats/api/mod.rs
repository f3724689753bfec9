//! The bodies and headers of the coordinator's HTTP API. docs/http.md lists its routes.

mod activity;
mod disk;
mod extend;
mod job;
mod live;
mod makers;
mod pool;
mod state;
mod storage;
mod unit;
mod usage;

pub use activity::{Activity, CardActivity, CardHolder, NextUnit, QueuedJob};
pub use disk::{
    BackupsKept, BucketUse, DiskReport, HomeDisk, JobDisk, OwnerDisk, Taken, Warning, WarningKind,
};
pub use extend::{Extend, Extended, NewCells};
pub use job::{Cancel, ChangeReply, JobStatus, Resume, Retry, Submission};
pub use live::{RunningUnit, TimeLeft};
pub use makers::{FileMaker, FileMakers};
pub use pool::{Drain, Endpoint, Forget, Forgotten, GpuLoad, PoolInfo, WorkerRow};
pub use state::{Counts, JobState, UnitState, WorkerState};
pub use storage::{Audit, BadFile, GcReport, GcRequest};
pub use unit::{Recipe, StoredReceipt, UnitExplanation, UnitRow};
pub use usage::{Unmeasured, Usage, UsageGrouping, UsageReport, UsageRow};

/// The headers that go with a part of a log.
pub mod log_header {
    /// The header that says where the part begins in the attempt's output. If that is past the
    /// offset that was asked for, the bytes between were cut.
    pub const OFFSET: &str = "muster-offset";
    /// The header with the number of the attempt whose log it is.
    pub const ATTEMPT: &str = "muster-attempt";
    /// The header that is `true` if the attempt has ended and this part reaches the end of its log.
    pub const COMPLETE: &str = "muster-complete";
    /// The header with the number of nodes of the unit, each of which has a log.
    pub const NODES: &str = "muster-nodes";
}

/// The header that says up to which event a page of events reaches.
pub const REACHED_HEADER: &str = "muster-reached";

/// The header of an answer that has the signed address of a blob in place of its bytes.
pub const ADDRESS_HEADER: &str = "muster-address";
