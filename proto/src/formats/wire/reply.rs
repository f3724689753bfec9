//! The coordinator's answer to a worker's sync: new leases, attempts to stop, and what became of
//! each report.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::formats::attention::Response;
use crate::formats::is_default;
use crate::formats::ledger::{Bookmark, Head};
use crate::formats::nodes::{Meeting, Node};
use crate::formats::plan::{Params, Setup, Spec};
use crate::formats::secrets::GrantedSecrets;
use crate::formats::trace::Trace;
use crate::{Hash, JobId, Timestamp, Token};

/// The coordinator's answer to a [`Sync`](struct@Sync).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncReply {
    /// New leases for the worker. Each is repeated until the worker names it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// The attempts to stop, and why. Each is repeated for as long as the worker names it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<(Token, Stop)>,
    /// What became of each report.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confirmed: Vec<(Token, Confirmation)>,
    /// The answers to requests for a review, each with its lease and the request's number. A
    /// request that only informs gets no response.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<(Token, u32, Option<Response>)>,
    /// Leases whose newest checkpoint the pool does not have whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unsaved: Vec<Token>,
    /// For each node of a multi-node attempt whose nodes are all prepared, what it must know of the others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub meetings: Vec<(Token, Meeting)>,
    /// Whether a multi-node unit waits for more workers like this one, which should therefore not exit as idle.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_peers: bool,
    /// Bulky files to upload.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wanted: Vec<Hash>,
    /// Bulky files that `gc` has dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Hash>,
    /// Whether `gc` has run, so that the worker removes the environments that it has no room for.
    #[serde(skip_serializing_if = "is_default")]
    pub collects_garbage: bool,
    /// Whether users' calls wait for the worker, which should ask for them.
    #[serde(skip_serializing_if = "is_default")]
    pub has_calls: bool,
    /// Asks the worker to measure its home, for `muster disk`. The number is repeated until it is answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub measure_home: Option<u64>,
    /// By job, the environment of the shell that submitted it. Only the local worker gets these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shells: Vec<(JobId, Arc<ShellEnv>)>,
    /// Whether the reply was full, so that the worker should ask again at once.
    #[serde(skip_serializing_if = "is_default")]
    pub more: bool,
    /// How long a lease lasts if it is not renewed.
    pub lease_ms: u64,
    /// The newest event of the ledger, for the worker to remember.
    pub head: Option<Head>,
    /// When the pool was last restored from a backup, if ever.
    #[serde(skip_serializing_if = "is_default")]
    pub restored: Option<Timestamp>,
}

impl SyncReply {
    /// What the worker should remember of the ledger, if the reply names a head.
    pub fn bookmark(&self) -> Option<Bookmark> {
        self.head.map(|head| Bookmark {
            head,
            restored: self.restored,
        })
    }
}

/// The environment of a user's shell. It stays out of the ledger.
pub type ShellEnv = BTreeMap<String, String>;
/// The variable of a [`ShellEnv`] that names those of its secrets which a restart has lost.
pub const LOST_VARIABLES: &str = "MUSTER_LOST_VARIABLES";
/// The variable of a [`ShellEnv`] that holds its umask and its resource limits, as JSON.
pub const SHELL_LIMITS: &str = "MUSTER_SHELL_LIMITS";

/// Why a worker must stop an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The lease is lost, so nothing that the attempt reports will count.
    ClaimLost,
    /// The unit was cancelled.
    Cancelled,
    /// `stop_early` found the unit behind the other cells.
    Outranked,
    /// The worker was drained with `--now`.
    HandBack,
}

/// What the coordinator did with a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confirmation {
    /// The receipt is in the ledger.
    Recorded,
    /// The lease was lost, so the receipt does not count.
    ClaimLost,
    /// The pool lacks these blobs of the receipt. The lease is renewed, and the worker uploads them
    /// and reports again.
    Missing(Vec<Hash>),
}

/// A lease, with all that the worker needs to make the attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    /// The lease's token, which every write for the attempt must carry.
    pub token: Token,
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: String,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// Whether the lease was granted before a slot was free. It is returned if none comes free
    /// soon.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ahead: bool,
    /// The UUIDs of the GPUs that the attempt gets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: Vec<String>,
    /// The attempt's share of each GPU's memory. It is absent if the GPUs are the attempt's alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vram_mib: Option<u64>,
    /// The unit's command and settings.
    pub spec: Arc<Spec>,
    /// The parameters of the unit's cell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: Params,
    /// The tree of the code to run in. It is absent if the unit has no code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: Option<Hash>,
    /// Where the snapshot was taken. Search paths that lead into this folder are led into the snapshot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folder: Option<String>,
    /// How the environment is prepared, if the plan says so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: Option<Setup>,
    /// Whether the unit has inputs, which are in `inputs` or must be asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_inputs: bool,
    /// The list of its inputs, if that is short. It saves a request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<String>,
    /// The tree of the checkpoint to start from, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Hash>,
    /// The series of the unit's last attempt that did not finish it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_series: Option<Hash>,
    /// How many bytes are uploaded of what the unit writes in its working folder. If it is absent,
    /// those files are not kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_bytes: Option<u64>,
    /// The trace to which the attempt's spans belong.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<Trace>,
    /// The owner of the unit's job. It is empty if the coordinator is of an older release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: String,
    /// The owner's own secrets that the unit names, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets: Option<GrantedSecrets>,
    /// Its place among the nodes, if the unit has several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<Node>,
}
