//! The messages between workers and the coordinator, on NATS and on the local socket alike.
//!
//! A worker asks and the coordinator answers. Any request may be lost, delayed or repeated, and each
//! is safe to repeat. A message is one byte of version, one line of JSON, and then raw bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::attention::{Response, Review};
use crate::ids::{HomeId, PoolKey};
use crate::ledger::{Bookmark, Head};
use crate::machine::Machine;
use crate::plan::{Params, Setup, Spec};
use crate::receipt::{Metric, Outcome, Receipt};
use crate::trace::Trace;
use crate::{Code, Hash, JobId, Refusal, Timestamp, Token, WorkerName, is_default};

pub const VERSION: u8 = 1;

pub fn encode(message: &impl Serialize, bytes: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(1024 + bytes.len());
    frame.push(VERSION);
    serde_json::to_writer(&mut frame, message).expect("messages have only text as keys");
    frame.push(b'\n');
    frame.extend_from_slice(bytes);
    frame
}

/// The message in `frame`, and the raw bytes that follow it.
pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<(T, &[u8]), Refusal> {
    let remedy = "run the same release of muster on the coordinator and the workers";
    let Some((&VERSION, rest)) = frame.split_first() else {
        let message =
            format!("a message has wire format {:?}, and this release speaks {VERSION}", frame.first());
        return Err(Refusal::new(Code::NotAllowed, message, remedy));
    };
    let end = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
    let message = serde_json::from_slice(&rest[..end])
        .map_err(|error| Refusal::bad_input(format!("a message cannot be read: {error}"), remedy))?;
    Ok((message, rest.get(end + 1..).unwrap_or_default()))
}

/// On the local socket, messages are framed by their length and begin with an 8-byte number that
/// pairs an answer with its request. A worker's first frame is its name.
pub mod local {
    /// Relative to `MUSTER_HOME`, in which both sides run: a socket's path has only about 100 bytes.
    pub const SOCKET: &str = "pool/bus.sock";
    /// The number of a frame that answers nothing, and tells the worker to ask now.
    pub const WAKE: u64 = 0;

    pub fn frame(number: u64, message: &[u8]) -> Vec<u8> {
        [&number.to_be_bytes(), message].concat()
    }

    pub fn split(frame: &[u8]) -> Option<(u64, &[u8])> {
        frame.split_first_chunk().map(|(number, message)| (u64::from_be_bytes(*number), message))
    }
}

/// Whole blobs laid end to end in a message's raw bytes: the hash and the size of each.
pub type Pack = Vec<(Hash, u64)>;

/// The blobs of a pack, each checked against its hash.
pub fn unpack<'a>(pack: &Pack, mut bytes: &'a [u8]) -> Result<Vec<(Hash, &'a [u8])>, Refusal> {
    let mut blobs = Vec::with_capacity(pack.len());
    for &(hash, size) in pack {
        match bytes.split_at_checked(size as usize) {
            Some((blob, rest)) if Hash::of(blob) == hash => {
                blobs.push((hash, blob));
                bytes = rest;
            }
            _ => return Err(altered(hash)),
        }
    }
    Ok(blobs)
}

pub fn altered(hash: Hash) -> Refusal {
    Refusal::new(
        Code::EvidenceAltered,
        format!("the bytes given for {hash:.12} do not have that hash"),
        "if a file changed while it was sent, try again; `muster verify` checks the pool's own copies",
    )
}

/// Every answer is a `Result<_, Refusal>` of the type named here.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answer: [`Hello`].
    Hello,
    /// Answer: [`SyncReply`]. The raw bytes are those of `attached`.
    Sync(Box<Sync>),
    /// What a leased unit needs. Answer: the [`Hash`] of the list of inputs, with its bytes if it is small.
    Inputs { token: Token },
    /// The next part of a running attempt's log, in the raw bytes. Answer: nothing.
    Log { token: Token, setup: bool, offset: u64 },
    /// The same for the series of its metrics.
    Series { token: Token, offset: u64 },
    /// Answer: those of the hashes that the pool lacks.
    Missing { hashes: Vec<Hash> },
    /// Answer: how many bytes of blobs the coordinator's disk can still take.
    Room,
    /// Answer: nothing, once they are durable.
    PutPack { pack: Pack },
    /// One part of a large blob. Parts may come in any order. Answer: nothing.
    PutPart { hash: Hash, offset: u64 },
    /// All parts were sent. Answer: whether the blob is durable yet; ask again until it is.
    Seal { hash: Hash },
    /// Answer: a [`Pack`] of as many of these as fit, in order.
    GetPack { hashes: Vec<Hash> },
    /// Answer: the blob's size, with one part in the raw bytes. It is `null` while the blob is
    /// being fetched from `holder`.
    GetPart { hash: Hash, offset: u64, holder: Option<WorkerName> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub key: PoolKey,
}

/// The one request behind claims, heartbeats and receipts. A worker has one in flight at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sync {
    /// The pool that the worker believes it is in, and the newest head that it has seen of it.
    pub pool: PoolKey,
    pub head: Option<Head>,
    /// The newest restore that it has been told of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored: Option<Timestamp>,
    pub home: HomeId,
    /// Counts the starts of a worker on this home.
    pub incarnation: u64,
    /// A random number for this start. With `machine`, those of the last starts on this home follow it.
    /// A copy of a home has the same `home` and counts its starts alike, but draws other numbers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts: Vec<u64>,
    /// Counts this incarnation's requests. One that was overtaken is ignored.
    pub seq: u64,
    /// Sent until it has been answered once, and again whenever the worker's GPUs have changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: Option<Machine>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub intent: Intent,
    /// The leases that it holds, besides those in `reports` and `returned`. Only those named are renewed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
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
    /// By GPU. They are only shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readings: BTreeMap<String, GpuReading>,
    /// By GPU, what decides whether it can be granted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_status: BTreeMap<String, GpuStatus>,
}

impl Sync {
    /// One that only claims.
    pub fn new(pool: PoolKey, (home, incarnation): (HomeId, u64), seq: u64) -> Sync {
        Sync {
            pool,
            head: None,
            restored: None,
            home,
            incarnation,
            starts: Vec::new(),
            seq,
            machine: None,
            intent: Intent::Claim,
            holds: Vec::new(),
            reports: Vec::new(),
            returned: Vec::new(),
            attached: Vec::new(),
            outside_mib: BTreeMap::new(),
            lacks: Vec::new(),
            lacks_secrets: BTreeSet::new(),
            readings: BTreeMap::new(),
            gpu_status: BTreeMap::new(),
        }
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuReading {
    pub used_mib: u64,
    /// In percent. A MIG slice reports none.
    pub utilisation: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    #[default]
    Claim,
    /// It is stopping, and takes nothing new.
    Finish,
    /// This is its last request.
    Leave,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub token: Token,
    /// The value of the `stop_early` metric at each rung that the attempt has reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rungs: Vec<Rung>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub vram: Option<LiveVram>,
    /// The newest checkpoint that it has uploaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Hash>,
    /// Named until it is answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<Review>,
    /// How long it has printed nothing, in whole seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub silent_s: u64,
    /// Absent until its command has started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Option<Progress>,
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
    /// Its command has succeeded, and only its files are still to be uploaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_succeeded: bool,
}

impl Hold {
    pub fn new(token: Token) -> Self {
        Hold {
            token,
            rungs: Vec::new(),
            vram: None,
            checkpoint: None,
            review: None,
            silent_s: 0,
            progress: None,
        }
    }

    /// The hold that keeps a receipt's lease while its files are still on their way.
    pub fn of_report(report: &Report) -> Self {
        Hold { progress: Some(report.progress()), ..Hold::new(report.token) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rung {
    pub step: u64,
    pub value: Metric,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveVram {
    pub peak_mib: u64,
    /// The peak has stopped growing, so it may stand for the unit's need.
    pub steady: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub token: Token,
    pub receipt: Box<Receipt>,
    /// A request that the attempt left as it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<Review>,
    /// The name and the bytes of the artifact that lists its follow-ups. The coordinator reads it.
    #[serde(skip)]
    pub next: Option<(String, Vec<u8>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rungs: Vec<Rung>,
    /// The highest step of any of its metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<u64>,
    /// The worker died under the attempt, and a later start has found its checkpoint on the disk.
    /// Nothing else of the receipt counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_salvage: bool,
}

impl Report {
    pub fn new(token: Token, receipt: Receipt) -> Report {
        let receipt = Box::new(receipt);
        Report { token, receipt, review: None, next: None, rungs: Vec::new(), step: None, is_salvage: false }
    }

    pub fn progress(&self) -> Progress {
        let has_succeeded = self.receipt.outcome == Outcome::Succeeded;
        Progress { job: self.receipt.job, ran_ms: self.receipt.duration_ms, step: self.step, has_succeeded }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncReply {
    /// Repeated until the worker names them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// Repeated for as long as the worker names them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<(Token, Stop)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confirmed: Vec<(Token, Confirmation)>,
    /// To the request of each number. One that only informs gets no response.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<(Token, u32, Option<Response>)>,
    /// Leases whose newest checkpoint the pool does not have whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unsaved: Vec<Token>,
    /// Bulky files to upload.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wanted: Vec<Hash>,
    /// Bulky files that `gc` has dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Hash>,
    /// `gc` has run, so the worker removes the environments that it has no room for.
    #[serde(skip_serializing_if = "is_default")]
    pub collects_garbage: bool,
    /// For the local worker: by job, the environment of the shell that submitted it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shells: Vec<(JobId, Arc<Shell>)>,
    /// The reply was full: ask again at once.
    #[serde(skip_serializing_if = "is_default")]
    pub more: bool,
    pub lease_ms: u64,
    pub head: Option<Head>,
    #[serde(skip_serializing_if = "is_default")]
    pub restored: Option<Timestamp>,
}

impl SyncReply {
    pub fn bookmark(&self) -> Option<Bookmark> {
        self.head.map(|head| Bookmark { head, restored: self.restored })
    }
}

/// The environment of a user's shell. It stays out of the ledger.
pub type Shell = BTreeMap<String, String>;
/// The variable of a [`Shell`] that names those of its secrets which a restart has lost.
pub const LOST_VARIABLES: &str = "MUSTER_LOST_VARIABLES";
/// The variable of a [`Shell`] that holds its umask and its resource limits, as JSON.
pub const SHELL_LIMITS: &str = "MUSTER_SHELL_LIMITS";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Nothing that the attempt reports will count.
    ClaimLost,
    Cancelled,
    /// By `stop_early`.
    Outranked,
    /// By `drain --now`.
    HandBack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confirmation {
    Recorded,
    ClaimLost,
    /// The lease is renewed. Upload these, and report again.
    Missing(Vec<Hash>),
}

/// A lease, with all that the worker needs to make the attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub token: Token,
    pub job: JobId,
    pub unit: String,
    pub attempt: u32,
    /// It waits for a slot, and is returned if none comes free soon.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ahead: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: Vec<String>,
    /// Its share of each GPU. Absent: they are its alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vram_mib: Option<u64>,
    pub spec: Arc<Spec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: Params,
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: Option<Hash>,
    /// Where the snapshot was taken. Search paths that lead into this folder are led into the snapshot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folder: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: Option<Setup>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_inputs: bool,
    /// The list of its inputs, if that is short. It saves a request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Hash>,
    /// The series of the unit's last attempt that did not finish it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_series: Option<Hash>,
    /// Present: what the unit writes in its working folder is kept, and up to this much of it is uploaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<Trace>,
}

/// Says that units can be claimed. It grants nothing, so a stale one is harmless.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    #[serde(rename = "type")]
    pub kind: String,
    /// Stands for the resources asked.
    pub shape: String,
    pub job: JobId,
    pub ready: u64,
    /// Just enough workers to take them, so that one offer does not bring a thousand claims.
    /// The others claim with their next heartbeat.
    pub invited: Vec<WorkerName>,
}
