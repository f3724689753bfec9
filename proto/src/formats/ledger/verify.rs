//! Checks an export of the ledger line by line, and names the first event that is wrong.

use std::fmt;
use std::io::{self, BufRead};

use serde::Deserialize;

use super::{Entry, Event, Head};
use crate::Hash;
use crate::formats::ids::PoolKey;

/// The first bad event of an export, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The event's number.
    pub seq: u64,
    /// What is wrong with it, for people.
    pub what: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event {}: {}", self.seq, self.what)
    }
}

fn fault<T>(seq: u64, what: impl Into<String>) -> Result<T, Fault> {
    Err(Fault {
        seq,
        what: what.into(),
    })
}

/// What is known of an export that has passed every check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified {
    /// Its last event before the signed checkpoint.
    pub head: Head,
    /// The key that signed it.
    pub key: PoolKey,
}

/// All that the chain needs of a line, so that kinds of a later release pass too.
#[derive(Deserialize)]
struct Link {
    seq: u64,
    kind: String,
    prev: Hash,
}

/// A check of an export in progress, which is given one line at a time.
pub struct Verifier {
    key: Option<PoolKey>,
    remembered: Option<Head>,
    head: Head,
    /// The key that the first event names.
    created_with: Option<PoolKey>,
    signed_by: Option<PoolKey>,
}

impl Verifier {
    /// Starts a check that expects the pool's `key`, and a head that was seen earlier. Without
    /// `key`, a forger can sign with a key of their own. Without `remembered`, an older export
    /// passes for the newest.
    pub fn new(key: Option<PoolKey>, remembered: Option<Head>) -> Self {
        Verifier {
            key,
            remembered,
            head: Head::EMPTY,
            created_with: None,
            signed_by: None,
        }
    }

    /// Checks `line`. The line after it, if any, tells which of two neighbours was changed.
    pub fn line(&mut self, line: &[u8], next: Option<&[u8]>) -> Result<(), Fault> {
        let seq = self.head.seq + 1;
        if self.signed_by.is_some() {
            return fault(
                seq + 1,
                "it comes after the signed checkpoint, which must be the last line",
            );
        }
        let link: Link = match serde_json::from_slice(line) {
            Ok(link) => link,
            Err(error) if error.is_eof() && next.is_none() => {
                return fault(seq, "its line is cut off");
            }
            Err(error) => return fault(seq, format!("its line is not an event ({error})")),
        };
        if link.seq != seq || link.prev != self.head.hash {
            let next = next.and_then(|next| serde_json::from_slice(next).ok());
            return self.explain_break(line, &link, next);
        }
        if link.kind == "checkpoint" {
            return self.checkpoint(line);
        }
        if seq == 1 {
            let Ok(Entry {
                event: Event::PoolCreated { key, .. },
                ..
            }) = serde_json::from_slice(line)
            else {
                return fault(1, "it is not `pool_created`");
            };
            self.created_with = Some(key);
        }
        self.head = Head {
            seq,
            hash: Hash::of(line),
        };
        if self
            .remembered
            .is_some_and(|head| head.seq == seq && head != self.head)
        {
            return fault(
                seq,
                "it is not the remembered head, so it or an event before it was rewritten",
            );
        }
        Ok(())
    }

    /// Works out which event is to blame for a `line` that does not follow the head.
    fn explain_break(&self, line: &[u8], link: &Link, next: Option<Link>) -> Result<(), Fault> {
        let seq = self.head.seq + 1;
        if link.seq == seq {
            // Had this line's `prev` been edited, the next link would be broken too.
            if seq == 1 || next.is_some_and(|next| next.prev != Hash::of(line)) {
                return fault(
                    seq,
                    "it was edited: its `prev` is not the hash of the line before it",
                );
            }
            return fault(
                seq - 1,
                format!("it was edited: event {seq} names another hash for it"),
            );
        }
        let found = link.seq;
        if link.prev == self.head.hash {
            fault(seq, format!("it was edited to say seq {found}"))
        } else if next.is_some_and(|next| next.seq == seq) {
            fault(seq, format!("it was swapped with event {found}"))
        } else {
            fault(
                seq,
                format!("it is missing or out of order; event {found} stands in its place"),
            )
        }
    }

    fn checkpoint(&mut self, line: &[u8]) -> Result<(), Fault> {
        let seq = self.head.seq + 1;
        let Ok(Entry {
            event: Event::Checkpoint { key, signature },
            at,
            ..
        }) = serde_json::from_slice(line)
        else {
            return fault(seq, "the checkpoint lacks its key or its signature");
        };
        if !self.head.is_signed(at, key, signature) {
            return fault(
                seq,
                "the checkpoint's signature does not match, so the chain before it was recomputed",
            );
        }
        if let Some(expected) = self
            .key
            .into_iter()
            .chain(self.created_with)
            .find(|&expected| expected != key)
        {
            return fault(
                seq,
                format!(
                    "the checkpoint is signed by {key:.12}, not by the pool's key {expected:.12}"
                ),
            );
        }
        self.signed_by = Some(key);
        Ok(())
    }

    /// Ends the check. It refuses an export that is not signed, or that ends before the remembered
    /// head.
    pub fn finish(self) -> Result<Verified, Fault> {
        let seq = self.head.seq + 1;
        let Some(key) = self.signed_by else {
            return fault(
                seq,
                "the ledger is cut off here: it does not end in a signed checkpoint",
            );
        };
        match self.remembered {
            Some(head) if head.seq >= seq => fault(
                seq,
                format!(
                    "the ledger was rolled back: it ends here, and once reached event {}",
                    head.seq
                ),
            ),
            _ => Ok(Verified {
                head: self.head,
                key,
            }),
        }
    }
}

/// The lines of an export. An editor or a transfer may have added a byte order mark, carriage returns
/// or blank lines. None of these can be part of an event.
pub fn lines(source: impl BufRead) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let bare = |line: Vec<u8>| {
        line.strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii_end()
            .to_vec()
    };
    source
        .split(b'\n')
        .map(move |line| line.map(bare))
        .filter(|line| !line.as_ref().is_ok_and(Vec::is_empty))
}

/// Checks a whole export. The outer error is one of reading.
pub fn check<E>(
    lines: impl Iterator<Item = Result<Vec<u8>, E>>,
    key: Option<PoolKey>,
    head: Option<Head>,
) -> Result<Result<Verified, Fault>, E> {
    let mut verifier = Verifier::new(key, head);
    let mut lines = lines.peekable();
    while let Some(line) = lines.next() {
        if let Err(fault) =
            verifier.line(&line?, lines.peek().and_then(|next| next.as_deref().ok()))
        {
            return lines.next().transpose().map(|_| Err(fault));
        }
    }
    Ok(verifier.finish())
}
