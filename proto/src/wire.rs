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

/// The version of the wire format, which is the first byte of every message.
pub const VERSION: u8 = 1;

/// Makes the frame of `message`, with `bytes` as its raw bytes.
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
        let message = format!(
            "a message has wire format {:?}, and this release speaks {VERSION}",
            frame.first()
        );
        return Err(Refusal::new(Code::NotAllowed, message, remedy));
    };
    let end = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
    let message = serde_json::from_slice(&rest[..end]).map_err(|error| {
        Refusal::bad_input(format!("a message cannot be read: {error}"), remedy)
    })?;
    Ok((message, rest.get(end + 1..).unwrap_or_default()))
}

/// The framing of messages on the local socket. On the local socket, messages are framed by their
/// length and begin with an 8-byte number that pairs an answer with its request. A worker's first
/// frame is its name.
pub mod local {
    /// The socket's path, relative to `MUSTER_HOME`, in which both sides run. A socket's path has
    /// only about 100 bytes.
    pub const SOCKET: &str = "pool/bus.sock";
    /// The number of a frame that answers nothing, and tells the worker to ask now.
    pub const WAKE: u64 = 0;

    /// Puts `number` before a message. The length is not included.
    pub fn frame(number: u64, message: &[u8]) -> Vec<u8> {
        [&number.to_be_bytes(), message].concat()
    }

    /// The number and the message of a frame, or nothing if the frame is too short.
    pub fn split(frame: &[u8]) -> Option<(u64, &[u8])> {
        frame
            .split_first_chunk()
            .map(|(number, message)| (u64::from_be_bytes(*number), message))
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

/// The refusal of bytes that do not have the hash under which they were sent.
pub fn altered(hash: Hash) -> Refusal {
    Refusal::new(
        Code::EvidenceAltered,
        format!("the bytes given for {hash:.12} do not have that hash"),
        "if a file changed while it was sent, try again; `muster verify` checks the pool's own copies",
    )
}

/// What a worker can ask of the coordinator. Every answer is a `Result<_, Refusal>` of the type
/// that its variant names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Asks which pool this is. The answer is a [`Hello`].
    Hello,
    /// Renews leases, reports attempts and claims units. The answer is a [`SyncReply`]. The raw
    /// bytes are those of `attached`.
    Sync(Box<Sync>),
    /// Asks for a leased unit's inputs. The answer is the [`struct@Hash`] of their list, with its
    /// bytes if it is small.
    Inputs {
        /// The unit's lease.
        token: Token,
    },
    /// Sends the next part of a running attempt's log, in the raw bytes. The answer is empty.
    Log {
        /// The attempt's lease.
        token: Token,
        /// Whether it is the log of `setup`, and not of the command.
        setup: bool,
        /// Where the part begins in the output.
        offset: u64,
    },
    /// Sends the next part of a running attempt's series, in the raw bytes. The answer is empty.
    Series {
        /// The attempt's lease.
        token: Token,
        /// Where the part begins in the series.
        offset: u64,
    },
    /// Asks which blobs must be uploaded. The answer lists those of the hashes that the pool lacks.
    Missing {
        /// The blobs that the worker could upload.
        hashes: Vec<Hash>,
    },
    /// Asks how many bytes of blobs the coordinator's disk can still take.
    Room,
    /// Uploads whole blobs, in the raw bytes. The answer is empty, and comes once they are durable.
    PutPack {
        /// The hash and the size of each blob.
        pack: Pack,
    },
    /// Uploads one part of a large blob, in the raw bytes. Parts may come in any order. The answer
    /// is empty.
    PutPart {
        /// The hash of the whole blob.
        hash: Hash,
        /// Where the part begins in the blob.
        offset: u64,
    },
    /// Says that all parts of a blob were sent. The answer is whether the blob is durable yet, and
    /// the worker asks again until it is.
    Seal {
        /// The hash of the whole blob.
        hash: Hash,
    },
    /// Downloads whole blobs. The answer is a [`Pack`] of as many as fit, in order.
    GetPack {
        /// The blobs that are wanted.
        hashes: Vec<Hash>,
    },
    /// Downloads one part of a blob. The answer is the blob's size, with the part in the raw bytes.
    /// It is `null` while the blob is being fetched from `holder`.
    GetPart {
        /// The hash of the whole blob.
        hash: Hash,
        /// Where the part begins in the blob.
        offset: u64,
        /// The worker that has the blob, if it is a bulky file.
        holder: Option<WorkerName>,
    },
}

/// The coordinator's answer to [`Request::Hello`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The pool's public key, which is its identity.
    pub key: PoolKey,
}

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
    /// The request's number among those of this incarnation. One that was overtaken is ignored.
    pub seq: u64,
    /// What the worker has to offer. It is sent until it has been answered once, and again whenever
    /// the worker's GPUs have changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: Option<Machine>,
    /// Whether the worker wants more units.
    #[serde(default, skip_serializing_if = "is_default")]
    pub intent: Intent,
    /// The leases that it holds, besides those in `reports` and `returned`. Only those named are renewed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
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
    /// The memory in use and the load of each GPU. They are only shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readings: BTreeMap<String, GpuReading>,
    /// By GPU, what decides whether it can be granted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_status: BTreeMap<String, GpuStatus>,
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
pub struct Hold {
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

impl Hold {
    /// Makes a hold that renews a lease and brings no news.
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
        Hold {
            progress: Some(report.progress()),
            ..Hold::new(report.token)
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
    /// Bulky files to upload.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wanted: Vec<Hash>,
    /// Bulky files that `gc` has dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Hash>,
    /// Whether `gc` has run, so that the worker removes the environments that it has no room for.
    #[serde(skip_serializing_if = "is_default")]
    pub collects_garbage: bool,
    /// By job, the environment of the shell that submitted it. Only the local worker gets these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shells: Vec<(JobId, Arc<Shell>)>,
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
pub type Shell = BTreeMap<String, String>;
/// The variable of a [`Shell`] that names those of its secrets which a restart has lost.
pub const LOST_VARIABLES: &str = "MUSTER_LOST_VARIABLES";
/// The variable of a [`Shell`] that holds its umask and its resource limits, as JSON.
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
}

/// The coordinator's message that units can be claimed. It grants nothing, so a stale one is
/// harmless.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The type of the units.
    #[serde(rename = "type")]
    pub kind: String,
    /// A word that stands for the resources that the units ask for.
    pub shape: String,
    /// A job that has such units.
    pub job: JobId,
    /// How many units are ready.
    pub ready: u64,
    /// The workers that should claim now. They are just enough to take the units, so that one offer
    /// does not bring a thousand claims. The others claim with their next heartbeat.
    pub invited: Vec<WorkerName>,
}
