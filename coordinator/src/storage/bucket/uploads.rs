//! Leads an upload into the bucket, without trusting the uploader.
//!
//! There are two ways. A blob is put whole under its hash, at an address with which the store takes no other bytes.
//! Or it is put in parts under a name that is used once, and the coordinator reads it back. The second way can be
//! resumed, and is taken after a break, for a blob that is too large for one request, and at a store that checks no
//! hashes. Neither lets anybody change an object that the index names.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use muster_net::s3::Part;
use muster_proto::disk::{self, if_found};
use muster_proto::files::to_json;
use muster_proto::wire::{Piece, Upload, UploadStep};
use muster_proto::{Hash, Refusal, limits, text};
use serde::{Deserialize, Serialize};

use super::{Bucket, Entry, read_json};
use crate::storage::error::{Result, altered};
use crate::storage::home::random;

/// The most that S3 takes in one request.
const WHOLE_BYTES: u64 = 5 * limits::GIB;
/// A break costs the parts that were on their way. S3 wants at least 5 MiB.
const SMALLEST_PART_BYTES: u64 = 16 * limits::MIB;
/// The most parts that S3 joins.
const MOST_PARTS: u64 = 10_000;
/// The parts that one step gives addresses for.
const PARTS_PER_STEP: usize = 32;

/// A multipart upload, as its file records it. With that, it goes on after a restart, and `gc` can end it.
#[derive(Serialize, Deserialize)]
pub(super) struct Multipart {
    /// The name of the object that it will make.
    pub name: String,
    /// The id that the store has given it.
    pub id: String,
    size: u64,
}

impl Bucket {
    /// Says what `uploader` does next to get a blob into the bucket.
    pub fn next_step(
        self: &Arc<Self>,
        uploader: &str,
        hash: Hash,
        upload: Upload,
    ) -> Result<UploadStep> {
        if !(1..=limits::BUCKET_BLOB_BYTES).contains(&upload.size) {
            return Ok(UploadStep::NoAddress);
        }
        let record = self.record_path(uploader, hash);
        if self.checks.poll(&record)? {
            return Ok(UploadStep::Checking);
        }
        if self.entry(hash)?.is_some() {
            return Ok(UploadStep::Stored);
        }
        let begun: Option<Multipart> = read_json(&record)?;
        if begun.is_none() && self.checks_hashes && upload.size <= WHOLE_BYTES {
            let name = hash.to_string();
            if self.admit(hash, &name, false)? {
                return Ok(UploadStep::Stored);
            }
            if !upload.has_broken_off {
                let whole = self.s3.sign_whole(&self.path(&name), hash, upload.size);
                return Ok(self.send(vec![whole]));
            }
        }
        self.next_parts(&record, hash, upload.size, begun)
    }

    /// Each uploader has its own upload of a blob, so that one's fault cannot spoil another's.
    fn record_path(&self, uploader: &str, hash: Hash) -> PathBuf {
        let uploader = Hash::of(uploader.as_bytes());
        self.uploads.join(format!("{hash}.{uploader:.16}"))
    }

    fn send(&self, pieces: Vec<Piece>) -> UploadStep {
        UploadStep::Send {
            route: self.s3.route(),
            pieces,
        }
    }

    fn next_parts(
        self: &Arc<Self>,
        record: &Path,
        hash: Hash,
        size: u64,
        begun: Option<Multipart>,
    ) -> Result<UploadStep> {
        if let Some(multipart) = begun {
            let path = self.path(&multipart.name);
            File::open(record)?.set_modified(SystemTime::now())?;
            match self.s3.parts(&path, &multipart.id)? {
                Some(parts) if multipart.size == size => {
                    let pieces = self.lacking_pieces(&multipart, &parts);
                    if !pieces.is_empty() {
                        return Ok(self.send(pieces));
                    }
                    return Ok(self.start_check(record, hash, multipart, Some(parts)));
                }
                // An earlier check has joined the parts, and was cut short.
                None if self.head(&multipart.name)?.is_some() => {
                    return Ok(self.start_check(record, hash, multipart, None));
                }
                _ => self.s3.abort_upload(&path, &multipart.id)?,
            }
        }
        let name = format!("{hash}.{}", hex::encode(random::<8>()?));
        let id = self.s3.begin_upload(&self.path(&name))?;
        let multipart = Multipart { name, id, size };
        disk::write_durably(record, &to_json(&multipart))?;
        Ok(self.send(self.lacking_pieces(&multipart, &[])))
    }

    /// Signs addresses for the first parts that have not arrived whole.
    fn lacking_pieces(&self, multipart: &Multipart, parts: &[Part]) -> Vec<Piece> {
        let Multipart { name, id, size } = multipart;
        let part_bytes = size.div_ceil(MOST_PARTS).max(SMALLEST_PART_BYTES);
        let mut pieces = Vec::new();
        for (start, number) in (0..*size).step_by(part_bytes as usize).zip(1..) {
            let end = (start + part_bytes).min(*size);
            let found = parts.binary_search_by_key(&number, |part| part.number);
            if !found.is_ok_and(|at| parts[at].size == end - start) {
                pieces.push(self.s3.sign_part(&self.path(name), id, number, start..end));
            }
            if pieces.len() == PARTS_PER_STEP {
                break;
            }
        }
        pieces
    }

    fn start_check(
        self: &Arc<Self>,
        record: &Path,
        hash: Hash,
        multipart: Multipart,
        to_join: Option<Vec<Part>>,
    ) -> UploadStep {
        let (bucket, owned_record) = (self.clone(), record.to_owned());
        self.checks.start(record, move || {
            let path = bucket.path(&multipart.name);
            if let Some(parts) = to_join {
                bucket.s3.join_parts(&path, &multipart.id, &parts)?;
            }
            let is_right = bucket.has_hash(&multipart, hash)?;
            // If another uploader was first, this object is left to `gc`.
            let is_stored = bucket.entry(hash)?.is_some()
                || (is_right && bucket.admit(hash, &multipart.name, true)?);
            if_found(fs::remove_file(owned_record))?;
            if !is_stored {
                bucket.s3.remove(&path)?;
                return Err(altered(hash));
            }
            Ok(())
        });
        UploadStep::Checking
    }

    /// Reads back the object that a multipart upload has made.
    fn has_hash(self: &Arc<Self>, multipart: &Multipart, hash: Hash) -> Result<bool> {
        let Some(object) = self.head(&multipart.name)? else {
            let size = text::bytes(multipart.size);
            let message = format!("{} has lost an upload of {size}", self.url());
            return Err(Refusal::unavailable(message, "try again").into());
        };
        let entry = Entry {
            name: multipart.name.clone(),
            size: object.size,
            tag: object.tag,
        };
        Ok(Hash::of_reader(self.read(hash, entry, 0, u64::MAX)?)?.0 == hash)
    }
}
