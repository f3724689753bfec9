//! The request with which a worker renews its leases, reports its attempts and claims units.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Pack;
use crate::formats::attention::Review;
use crate::formats::ids::{HomeId, PoolKey, SealingKey};
use crate::formats::is_default;
use crate::formats::ledger::Head;
use crate::formats::machine::Machine;
use crate::formats::nodes::NodeNews;
use crate::formats::receipt::{Metric, Outcome, Receipt};
use crate::util::space::DiskSpace;
use crate::{Hash, JobId, Timestamp, Token};

/// The one request behind claims, heartbeats and receipts. A worker has one in flight at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sync {
    /// The pool that the worker believes it is in.
    pub pool: PoolKey,
    /// The newest head that it has seen of that pool's ledger, by which a rollback is noticed.
    pub head: Option<Head>,
    /// The newest restore that it has been told of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored: Option<Timestamp>,
    /// The id of the worker's home.
    pub home: HomeId,
    /// How many times a worker has started on this home.
    pub incarnation: u64,
    /// The random number of this start, followed by those of the last starts on this home if
    /// `machine` is sent. A copy of a home has the same `home` and counts its starts alike, but
    /// draws other numbers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts: Vec<u64>,
    /// The key of the worker's home, to which the secrets of its leases are sealed. Every request
    /// names it, so that no lease which it claims is sealed to another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<SealingKey>,
    /// The request's number among those of this incarnation. One that was overtaken is ignored.
    pub seq: u64,
    /// What the worker has to offer. It is sent until it has been answered once, and again whenever
    /// the worker's GPUs have changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: Option<Machine>,
    /// Whether the worker wants more units.
    #[serde(default, skip_serializing_if = "is_default")]
    pub intent: Intent,
    /// How long it will still run units, if it has a lifetime.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_left_ms: Option<u64>,
    /// Why it ends, if nobody has told it to stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ends_because: Option<String>,
    /// The leases that it holds, besides those in `reports` and `returned`. Only those named are renewed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<LeaseRenewal>,
    /// The attempts that have ended, and whose receipts are not yet confirmed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports: Vec<Report>,
    /// Leases under which it started nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub returned: Vec<Token>,
    /// The small blobs that the reports name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attached: Pack,
    /// By GPU, the MiB that processes outside the pool use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside_mib: BTreeMap<String, u64>,
    /// Bulky files that it was asked for and no longer has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks: Vec<Hash>,
    /// Secrets that units have named and that its environment does not hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_secrets: BTreeSet<String>,
    /// The stored data sets of which it has a copy, or is fetching one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data_sets: BTreeSet<Hash>,
    /// The memory in use and the load of each GPU. They are only shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readings: BTreeMap<String, GpuReading>,
    /// By GPU, what decides whether it can be granted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_status: BTreeMap<String, GpuStatus>,
    /// The disk that the worker's home is on, as it was last measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk: Option<DiskSpace>,
    /// The answer to the last reply's `measure_home`, once the worker has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub home_parts: Option<HomeParts>,
}

impl Sync {
    /// Makes a request that only claims.
    pub fn new(pool: PoolKey, (home, incarnation): (HomeId, u64), seq: u64) -> Sync {
        Sync {
            pool,
            head: None,
            restored: None,
            home,
            incarnation,
            starts: Vec::new(),
            key: None,
            seq,
            machine: None,
            intent: Intent::Claim,
            time_left_ms: None,
            ends_because: None,
            holds: Vec::new(),
            reports: Vec::new(),
            returned: Vec::new(),
            attached: Vec::new(),
            outside_mib: BTreeMap::new(),
            lacks: Vec::new(),
            lacks_secrets: BTreeSet::new(),
            data_sets: BTreeSet::new(),
            readings: BTreeMap::new(),
            gpu_status: BTreeMap::new(),
            disk: None,
            home_parts: None,
        }
    }
}

/// What takes the space in a worker's home.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HomeParts {
    /// The number with which the coordinator asked for this measurement.
    pub number: u64,
    /// The bytes in each part of the home, such as `cache`.
    pub bytes: BTreeMap<String, u64>,
}

/// What the driver says of a GPU at this moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuStatus {
    /// Why no unit can run on it, as the end of a sentence that begins with the GPU's name.
    #[serde(skip_serializing_if = "is_default")]
    pub unusable: Option<String>,
    /// Its compute mode lets only one process use it at a time.
    #[serde(skip_serializing_if = "is_default")]
    pub is_exclusive: bool,
    /// The part of `outside_mib` that is nobody's computation, such as a desktop or the driver's reserve.
    #[serde(skip_serializing_if = "is_default")]
    pub background_mib: u64,
}

/// A measurement of a whole GPU, whoever uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuReading {
    /// The memory that is in use.
    pub used_mib: u64,
    /// The load in percent. A MIG slice reports none.
    pub utilisation: Option<u32>,
}

/// Whether a worker wants more units, or is on its way out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// It takes as many units as it has room for.
    #[default]
    Claim,
    /// It is stopping, and takes nothing new.
    Finish,
    /// This is its last request.
    Leave,
}

/// A lease that a worker asks to renew, with news of its attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseRenewal {
    /// The lease's token.
    pub token: Token,
    /// The value of the `stop_early` metric at each rung that the attempt has reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rungs: Vec<Rung>,
    /// The GPU memory that the attempt has used so far, if that has been measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vram: Option<LiveVram>,
    /// The newest checkpoint that it has uploaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Hash>,
    /// The attempt's request for a review. It is repeated until it is answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<Review>,
    /// How long it has printed nothing, in whole seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub silent_s: u64,
    /// How far the attempt has come. It is absent until its command has started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Option<Progress>,
    /// What has been measured so far of each of the attempt's GPUs, by UUID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_use: BTreeMap<String, LiveGpuUse>,
    /// What it says as one node of a multi-node attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<NodeNews>,
}

/// How far an attempt has come. Where two attempts of one unit run, the one that is further on is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The attempt's job, which the coordinator may have to load if the lease has expired.
    pub job: JobId,
    /// How long its command has run.
    pub ran_ms: u64,
    /// The highest step of any of its metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<u64>,
    /// Whether its command has succeeded, so that only its files are still to be uploaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_succeeded: bool,
}

impl LeaseRenewal {
    /// Makes a hold that renews a lease and brings no news.
    pub fn new(token: Token) -> Self {
        LeaseRenewal {
            token,
            rungs: Vec::new(),
            vram: None,
            checkpoint: None,
            review: None,
            silent_s: 0,
            progress: None,
            gpu_use: BTreeMap::new(),
            node: None,
        }
    }

    /// The hold that keeps a receipt's lease while its files are still on their way.
    pub fn of_report(report: &Report) -> Self {
        LeaseRenewal {
            progress: Some(report.progress()),
            ..LeaseRenewal::new(report.token)
        }
    }
}

/// An attempt's result at one of the steps where `stop_early` compares cells.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rung {
    /// The step.
    pub step: u64,
    /// The value of the compared metric there.
    pub value: Metric,
}

/// The GPU memory that a running attempt has been seen to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveVram {
    /// The most that it has used so far.
    pub peak_mib: u64,
    /// Whether the peak has stopped growing, so that it may stand for the unit's need.
    pub steady: bool,
}

/// How a running attempt has used one of its GPUs so far. What the driver does not report is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveGpuUse {
    /// The card's mean load in percent, as in a receipt.
    pub utilisation: Option<f64>,
    /// The attempt's part of the card's energy, as in a receipt.
    pub energy_joules: Option<f64>,
    /// For how long the attempt has not computed on the card.
    pub unused_ms: Option<u64>,
}

/// A worker's report that an attempt has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The token of the attempt's lease.
    pub token: Token,
    /// The record of the attempt.
    pub receipt: Box<Receipt>,
    /// A request for a review that the attempt left as it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<Review>,
    /// The name and the bytes of the artifact that lists its follow-ups. The coordinator reads it.
    #[serde(skip)]
    pub next: Option<(String, Vec<u8>)>,
    /// The value of the `stop_early` metric at each rung that the attempt reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rungs: Vec<Rung>,
    /// The highest step of any of its metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<u64>,
    /// Whether the worker died under the attempt, and a later start has found its checkpoint on the
    /// disk. Nothing else of the receipt then counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_salvage: bool,
}

impl Report {
    /// Makes a report that brings only a receipt.
    pub fn new(token: Token, receipt: Receipt) -> Report {
        let receipt = Box::new(receipt);
        Report {
            token,
            receipt,
            review: None,
            next: None,
            rungs: Vec::new(),
            step: None,
            is_salvage: false,
        }
    }

    /// How far the attempt had come when it ended.
    pub fn progress(&self) -> Progress {
        let has_succeeded = self.receipt.outcome == Outcome::Succeeded;
        Progress {
            job: self.receipt.job,
            ran_ms: self.receipt.duration_ms,
            step: self.step,
            has_succeeded,
        }
    }
}
