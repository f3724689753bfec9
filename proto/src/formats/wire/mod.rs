//! The messages between workers and the coordinator, on NATS and on the local socket alike.
//!
//! A worker asks and the coordinator answers. Any request may be lost, delayed or repeated, and each
//! is safe to repeat.

mod direct;
mod frame;
mod reply;
mod sync;

use serde::{Deserialize, Serialize};

pub use direct::{
    Download, LISTENER_NAME, Listener, Piece, Route, Upload, UploadStep, goes_directly,
};
pub use frame::{Pack, VERSION, altered, decode, encode, local, unpack};
pub use reply::{Confirmation, Grant, LOST_VARIABLES, SHELL_LIMITS, ShellEnv, Stop, SyncReply};
pub use sync::{
    GpuReading, GpuStatus, HomeParts, Intent, LeaseRenewal, LiveGpuUse, LiveVram, Progress, Report,
    Rung, Sync,
};

use crate::formats::ids::PoolKey;
use crate::formats::image::Image;
use crate::{Hash, JobId, Token, WorkerName};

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
    /// Asks which image a leased unit must run. The answer is the [`Image`] that its job has pinned, or `null`.
    Image {
        /// The unit's lease.
        token: Token,
        /// What the worker has found under the image's name. The job pins that, unless it has pinned another.
        found: Option<Image>,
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
    /// Asks the same for a worker that reaches the signed addresses. A bucket has room for anything.
    DirectRoom,
    /// Asks how a large blob's upload to signed addresses goes on. The answer is an [`UploadStep`].
    Upload {
        /// The hash of the whole blob.
        hash: Hash,
        /// Its size, and how the upload has fared.
        upload: Upload,
    },
    /// Asks for a signed address of a blob. The answer is a [`Download`], or `null` if there is none.
    Locate {
        /// The blob that is wanted.
        hash: Hash,
    },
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
    /// Asks for users' calls to this worker's attempts, and waits a while if there are none. The
    /// answer is a [`Calls`](crate::formats::channel::Calls).
    Calls {
        /// The `relay` of the last answer. If it is not this coordinator's, `after` does not count.
        relay: u64,
        /// The number of the last call that the worker has received.
        after: u64,
    },
    /// Brings a keeper's answer to a call, in the raw bytes. The answer is empty.
    Answer {
        /// The `relay` with which the call came.
        relay: u64,
        /// The call's number.
        call: u64,
    },
}

/// The coordinator's answer to [`Request::Hello`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The pool's public key, which is its identity.
    pub key: PoolKey,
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
