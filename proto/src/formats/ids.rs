//! Names and hashes. Each is checked when it is parsed, so it is safe in a path or a subject.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::formats::limits;

/// Serialises a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Defines a fixed number of bytes that is written in hexadecimal.
macro_rules! hex_bytes {
    ($(#[$doc:meta])* $name:ident, $len:literal, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $len]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut digits = [0; $len * 2];
                hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
                f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{self:.12}")
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let mut bytes = [0; $len];
                hex::decode_to_slice(text, &mut bytes)
                    .map_err(|_| format!("`{text}` is not {}: that is {} hexadecimal digits", $what, $len * 2))?;
                Ok(Self(bytes))
            }
        }

        serde_as_text!($name);
    };
}

hex_bytes!(
    /// A W3C trace id.
    TraceId, 16, "a trace id"
);
hex_bytes!(
    /// A W3C span id.
    SpanId, 8, "a span id"
);
hex_bytes!(
    /// The SHA-256 of a blob or of a line of the ledger.
    Hash, 32, "a SHA-256 hash"
);
hex_bytes!(
    /// The random name of one lease. Every write for an attempt must carry it.
    Token, 16, "a lease token"
);
hex_bytes!(
    /// A pool's public Ed25519 key, which is also its identity.
    PoolKey, 32, "a pool's key"
);
hex_bytes!(
    /// A public X25519 key, to which [secrets](super::secrets) are sealed.
    SealingKey, 32, "a sealing key"
);
hex_bytes!(
    /// An Ed25519 signature.
    Signature, 64, "a signature"
);
hex_bytes!(
    /// The random name of a worker's home. It tells a restart from a second worker of the same name.
    HomeId, 8, "a home's id"
);

impl Hash {
    /// What the first event has as its `prev`.
    pub const ZERO: Hash = Hash([0; 32]);

    /// The SHA-256 of `bytes`.
    pub fn of(bytes: &[u8]) -> Hash {
        Hash(Sha256::digest(bytes).into())
    }

    /// The hash and the length of all that `reader` gives.
    pub fn of_reader(reader: impl Read) -> io::Result<(Hash, u64)> {
        let mut hashing = Hashing::new(io::sink());
        io::copy(
            &mut io::BufReader::with_capacity(1 << 16, reader),
            &mut hashing,
        )?;
        Ok(hashing.finish())
    }
}

/// A writer that hashes what passes through it.
pub struct Hashing<W> {
    inner: W,
    hasher: Sha256,
    size: u64,
}

impl<W: Write> Hashing<W> {
    /// Wraps `inner`, with nothing hashed yet.
    pub fn new(inner: W) -> Self {
        Hashing {
            inner,
            hasher: Sha256::new(),
            size: 0,
        }
    }

    /// The length of all that was written so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The hash and the length of all that was written.
    pub fn finish(self) -> (Hash, u64) {
        (Hash(self.hasher.finalize().into()), self.size)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// A job's number in its pool, written `j1`, `j2`, ….
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "j{}", self.0)
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix('j').unwrap_or(text);
        number
            .parse()
            .map(JobId)
            .map_err(|_| format!("`{text}` is not a job id such as j3"))
    }
}

serde_as_text!(JobId);

/// Whether `text` may be a unit's id, a type, a worker's name or a pool's name.
pub fn is_name(text: &str) -> bool {
    (1..=limits::NAME_BYTES).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
}

/// Returns `text` if it is a name, or says what a name is.
pub fn parse_name(text: &str) -> Result<String, String> {
    if is_name(text) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "`{text}` is not a name: use 1 to {} letters, digits, `_` and `-`",
        limits::NAME_BYTES
    ))
}

/// A worker's name, which has passed [`is_name`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerName(Arc<str>);

impl WorkerName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for WorkerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for WorkerName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_name(text).map(|name| WorkerName(name.into()))
    }
}

serde_as_text!(WorkerName);
