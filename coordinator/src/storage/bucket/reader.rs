//! Reads an object through the coordinator, for whoever cannot use a signed address.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use muster_proto::{Hash, Refusal};

use super::{Bucket, Entry};
use crate::storage::error::{Result, missing};

/// A range of an object. When its connection breaks, it goes on with a new one, for as long as each gets further.
pub struct ObjectReader {
    bucket: Arc<Bucket>,
    hash: Hash,
    entry: Entry,
    body: Box<dyn Read + Send>,
    /// What is still to be read.
    rest: Range<u64>,
    /// Where the present connection began.
    opened_at: u64,
}

impl Bucket {
    /// Opens up to `most` bytes of a blob, from `offset` on.
    pub fn read(
        self: &Arc<Self>,
        hash: Hash,
        entry: Entry,
        offset: u64,
        most: u64,
    ) -> Result<ObjectReader> {
        let mut reader = ObjectReader {
            bucket: self.clone(),
            hash,
            body: Box::new(io::empty()),
            rest: offset..entry.size.min(offset.saturating_add(most)),
            opened_at: offset,
            entry,
        };
        if !reader.rest.is_empty() {
            reader.open()?;
        }
        Ok(reader)
    }
}

impl ObjectReader {
    fn open(&mut self) -> Result<()> {
        let path = self.bucket.path(&self.entry.name);
        let end = Some(self.rest.end).filter(|end| *end < self.entry.size);
        let body = self.bucket.s3.read(&path, self.rest.start, end)?;
        self.body = body.ok_or_else(|| missing(self.hash))?;
        self.opened_at = self.rest.start;
        Ok(())
    }
}

/// An error holds the [`Refusal`] that explains it.
impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let left = self.rest.end.saturating_sub(self.rest.start);
            match self.body.by_ref().take(left).read(buffer) {
                Ok(length) => {
                    self.rest.start += length as u64;
                    return Ok(length);
                }
                Err(_) if self.rest.start > self.opened_at => self
                    .open()
                    .map_err(|error| io::Error::other(Refusal::from(error)))?,
                Err(error) => {
                    return Err(io::Error::other(Refusal::unavailable(
                        format!("a download from {} broke off: {error}", self.bucket.url()),
                        "check the S3 store, and try again",
                    )));
                }
            }
        }
    }
}
