//! The ledger's format: one line of JSON for each event, each naming the hash of the line before.

mod describe;
mod event;
mod lease;
mod verify;

use std::fmt;
use std::str::FromStr;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

pub use event::{Event, NeededUnit, PlanRef};
pub use lease::{Lease, LeaseTimes, RetryVram, Verdict};
pub use verify::{Fault, Verified, Verifier, check, lines};

use crate::formats::files::to_json;
use crate::formats::ids::{PoolKey, Signature, serde_as_text};
use crate::{Hash, Timestamp};

/// The format of events, written in the first of them.
pub const FORMAT: u32 = 1;

/// The newest event of a ledger, written `SEQ:HASH`. It vouches for all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The event's number. The first event has 1.
    pub seq: u64,
    /// The hash of the event's line.
    pub hash: Hash,
}

impl Head {
    /// The head of a ledger that has no events yet.
    pub const EMPTY: Head = Head {
        seq: 0,
        hash: Hash::ZERO,
    };

    /// Gives the line that `event` becomes after this head, and moves the head on to that line.
    pub fn append(&mut self, at: Timestamp, event: &Event) -> Vec<u8> {
        let line = to_json(&Entry {
            seq: self.seq + 1,
            at,
            event,
            prev: self.hash,
        });
        *self = Head {
            seq: self.seq + 1,
            hash: Hash::of(&line),
        };
        line
    }

    fn signed_text(self, at: Timestamp) -> String {
        format!("muster checkpoint {} {} {at}", self.seq + 1, self.hash)
    }

    /// The signed line that ends an export of the ledger up to this head.
    pub fn checkpoint(mut self, at: Timestamp, key: &SigningKey) -> Vec<u8> {
        let signature = Signature(key.sign(self.signed_text(at).as_bytes()).to_bytes());
        self.append(
            at,
            &Event::Checkpoint {
                key: PoolKey(key.verifying_key().to_bytes()),
                signature,
            },
        )
    }

    fn is_signed(self, at: Timestamp, key: PoolKey, signature: Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&key.0).is_ok_and(|key| {
            key.verify_strict(self.signed_text(at).as_bytes(), &signature)
                .is_ok()
        })
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash)
    }
}

impl FromStr for Head {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("`{text}` is not a head: write SEQ:HASH, as `muster verify` prints it");
        let (seq, hash) = text.split_once(':').ok_or_else(wrong)?;
        Ok(Head {
            seq: seq.parse().map_err(|_| wrong())?,
            hash: hash.parse().map_err(|_| wrong())?,
        })
    }
}

serde_as_text!(Head);

/// What is remembered of a pool's ledger, so as to notice when it is rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    /// The newest head that has been seen.
    pub head: Head,
    /// The newest restore that the ledger had recorded by then.
    pub restored: Option<Timestamp>,
}

impl Bookmark {
    /// Whether a ledger whose newest restore is `restored` may lack this head. Each restore excuses
    /// only once, so that a later rollback is noticed again.
    pub fn is_excused_by(&self, restored: Option<Timestamp>) -> bool {
        restored > self.restored
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.head)?;
        if let Some(at) = self.restored {
            writeln!(f, "{at}")?;
        }
        Ok(())
    }
}

impl FromStr for Bookmark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let head = words.next().unwrap_or_default().parse()?;
        Ok(Bookmark {
            head,
            restored: words.next().and_then(|at| at.parse().ok()),
        })
    }
}

/// One line of the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry<E = Event> {
    /// The event's number. The first event has 1.
    pub seq: u64,
    /// When it was recorded, by the coordinator's clock.
    pub at: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub event: E,
    /// The hash of the line before, or [`Hash::ZERO`] in the first line.
    pub prev: Hash,
}
