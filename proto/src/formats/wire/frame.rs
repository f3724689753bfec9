//! How a message becomes bytes: one byte of version, one line of JSON, and then raw bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Code, Hash, Refusal};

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

/// The framing of messages on the local socket. There each message is framed by its
/// length, and begins with an 8-byte number that pairs an answer with its request. A worker's first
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
