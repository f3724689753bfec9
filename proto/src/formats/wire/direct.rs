//! The short-lived signed addresses at which a large blob is put or got over HTTP, and not in parts over the bus.
//!
//! An address leads to the pool's S3 bucket, or to the coordinator's listener for transfers. It is only an offer:
//! whoever cannot reach it sends or fetches the blob through the coordinator.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use crate::formats::limits;

/// The host in the addresses of the coordinator's listener, and the name in its certificate. It is never looked up.
pub const LISTENER_NAME: &str = "coordinator.invalid";

/// How the server of an address is reached and trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// Where to connect, if the server is the coordinator. Otherwise the address says so itself.
    pub listener: Option<Listener>,
    /// The only certificates to trust, as PEM. If it is absent, the system's authorities are trusted.
    pub certificates: Option<String>,
}

/// The coordinator's listener for transfers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    /// Its host. If it is absent, it is the host at which the worker reaches NATS.
    pub host: Option<String>,
    /// Its port.
    pub port: u16,
    /// Whether the port is drawn anew at each start, so that nobody can have forwarded it.
    #[serde(default)]
    pub is_port_random: bool,
}

/// Where a blob can be fetched with `GET`, whole or from an offset.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    /// The way to the server.
    pub route: Route,
    /// The signed address.
    pub url: String,
    /// The size of the blob.
    pub size: u64,
}

/// What an uploader says of its blob, each time that it asks for the next [`UploadStep`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Upload {
    /// The size of the blob.
    pub size: u64,
    /// Whether a try has broken off, so that the next should be one that can be resumed.
    #[serde(default)]
    pub has_broken_off: bool,
}

/// What an uploader does next. Unless that ends the upload, it then asks again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UploadStep {
    /// Nothing: the blob is checked and durable.
    Stored,
    /// Wait: all bytes have arrived, and are being checked.
    Checking,
    /// Send these pieces, in any order.
    Send {
        /// The way to their server.
        route: Route,
        /// The first of the pieces that are lacking.
        pieces: Vec<Piece>,
    },
    /// Send the blob through the coordinator.
    NoAddress,
    /// The same, but ask again after a while: the pool has a bucket, which does not answer now.
    BucketIsAway,
}

/// A range of a blob, and where to send it with `PUT`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Where it begins in the blob.
    pub offset: u64,
    /// How many bytes it has.
    pub length: u64,
    /// The signed address.
    pub url: String,
    /// The headers that are signed with it, beside `content-length`.
    pub headers: Vec<(String, String)>,
}

/// How a list of files, a resolved plan and a list of inputs begin, without their white space.
const DOCUMENT_STARTS: [&[u8]; 3] = [br#"{"files":["#, br#"{"format":"#, br#"[{"unit":"#];

/// Whether a blob may be moved at a signed address, and so be kept in a bucket. Small blobs are not. Nor are the
/// lists and plans that the coordinator reads while a heartbeat waits, which no outage of a bucket may hold up.
pub fn goes_directly(size: u64, content: impl Read) -> io::Result<bool> {
    if size <= limits::LARGE_BLOB_BYTES {
        return Ok(false);
    }
    let mut start = Vec::new();
    content.take(64).read_to_end(&mut start)?;
    start.retain(|byte| !byte.is_ascii_whitespace());
    let may_be_document = size <= limits::LIST_BYTES.max(limits::RESOLVED_PLAN_BYTES)
        && DOCUMENT_STARTS.iter().any(|it| start.starts_with(it));
    Ok(!may_be_document)
}
